//! How a buffer for replies grows, and when a reused one gives its memory back.

use std::collections::TryReserveError;

use crate::error::{Error, ErrorKind, Result};

/// A buffer up to this many bytes is always kept.
pub(crate) const ALWAYS_KEPT: usize = 64 << 10;
/// A buffer past this many bytes is never kept.
const NEVER_KEPT: usize = 4 << 20;
/// A buffer between those sizes is freed after this many small uses in a row. Freeing it after
/// every use would make a run of big replies several times as costly.
const SMALL_USES: u8 = 16;

/// Makes room for `more` elements. A reply that there is no memory for must not end the process.
#[inline(always)]
pub(crate) fn reserve<T>(buffer: &mut Vec<T>, more: usize) -> Result<()> {
    if buffer.capacity() - buffer.len() >= more {
        return Ok(());
    }
    buffer.try_reserve(more).map_err(no_memory)
}

/// An empty `Vec` with room for `count` elements, if there is the memory.
#[inline]
pub(crate) fn with_room<T>(count: usize) -> Result<Vec<T>> {
    let mut values = Vec::new();
    values.try_reserve_exact(count).map_err(no_memory)?;
    Ok(values)
}

pub(crate) fn copy(bytes: &[u8]) -> Result<Vec<u8>> {
    let mut copy = with_room(bytes.len())?;
    copy.extend_from_slice(bytes);
    Ok(copy)
}

#[cold]
pub(crate) fn no_memory(_: TryReserveError) -> Error {
    Error::new(ErrorKind::TooLarge, "there is not enough memory for the reply")
}

/// Remembers how much of one buffer was needed lately.
#[derive(Debug, Default)]
pub(crate) struct BufferUsage {
    small_uses: u8,
    /// The buffer is freed past [`ALWAYS_KEPT`], however much was needed.
    pub keeps_little: bool,
}

impl BufferUsage {
    #[inline]
    pub fn keeping_little() -> Self {
        Self { small_uses: 0, keeps_little: true }
    }

    /// Empties `buffer`, and frees it if it is larger than recent use justifies.
    #[inline]
    pub fn clear<T>(&mut self, buffer: &mut Vec<T>) {
        let held = buffer.capacity() * size_of::<T>();
        if held > ALWAYS_KEPT {
            let small = buffer.len() < buffer.capacity() / 4;
            self.small_uses = if small { self.small_uses + 1 } else { 0 };
            if self.keeps_little || held > NEVER_KEPT || self.small_uses >= SMALL_USES {
                *buffer = Vec::new();
                self.small_uses = 0;
            }
        }
        buffer.clear();
    }
}
