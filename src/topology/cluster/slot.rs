//! From a key to its hash slot.

pub(super) const SLOTS: usize = 16_384;

/// CRC-16/XMODEM of each byte.
static CRC: [u16; 256] = {
    let mut table = [0; 256];
    let mut step = 0;
    while step < 256 * 8 {
        let crc = if step % 8 == 0 { (step / 8) as u16 * 256 } else { table[step / 8] };
        table[step / 8] = (crc << 1) ^ if crc & 0x8000 == 0 { 0 } else { 0x1021 };
        step += 1;
    }
    table
};

#[inline]
pub(crate) fn slot_of(key: &[u8]) -> u16 {
    let add = |crc: u16, byte: &u8| (crc << 8) ^ CRC[usize::from((crc >> 8) as u8 ^ byte)];
    hash_tag(key).unwrap_or(key).iter().fold(0, add) % SLOTS as u16
}

/// What is between the first `{` and the first `}` after it, unless that is nothing.
#[inline]
fn hash_tag(key: &[u8]) -> Option<&[u8]> {
    let rest = &key[key.iter().position(|&byte| byte == b'{')? + 1..];
    Some(&rest[..rest.iter().position(|&byte| byte == b'}')?]).filter(|tag| !tag.is_empty())
}
