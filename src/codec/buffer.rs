//! When a reused buffer gives its memory back.

/// A buffer up to this many bytes is always kept.
pub(crate) const ALWAYS_KEPT: usize = 64 << 10;
/// A buffer past this many bytes is never kept.
const NEVER_KEPT: usize = 4 << 20;
/// One in between goes after this many small uses in a row. Freeing it after every use would
/// make a run of big replies several times as costly.
const SMALL_USES: u8 = 16;

/// Remembers how much of one buffer was needed lately.
#[derive(Debug, Default)]
pub(crate) struct BufferUsage {
    small_uses: u8,
}

impl BufferUsage {
    /// Empties `buffer`, and frees it if it is larger than recent use justifies.
    #[inline]
    pub fn clear<T>(&mut self, buffer: &mut Vec<T>) {
        let held = buffer.capacity() * size_of::<T>();
        if held > ALWAYS_KEPT {
            let small = buffer.len() < buffer.capacity() / 4;
            self.small_uses = if small { self.small_uses + 1 } else { 0 };
            if held > NEVER_KEPT || self.small_uses >= SMALL_USES {
                *buffer = Vec::new();
                self.small_uses = 0;
            }
        }
        buffer.clear();
    }
}
