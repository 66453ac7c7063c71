//! Reading little-endian fields in turn.

/// The bytes that are left.
#[derive(Clone, Copy)]
pub struct Cursor<'a>(pub &'a [u8]);

impl<'a> Cursor<'a> {
    #[inline]
    pub fn bytes(&mut self, size: usize) -> Option<&'a [u8]> {
        self.0.split_off(..size)
    }

    #[inline]
    pub fn array<const SIZE: usize>(&mut self) -> Option<[u8; SIZE]> {
        self.bytes(SIZE)?.try_into().ok()
    }

    #[inline]
    pub fn int(&mut self) -> Option<u32> {
        self.array().map(u32::from_le_bytes)
    }

    #[inline]
    pub fn word(&mut self) -> Option<u64> {
        self.array().map(u64::from_le_bytes)
    }

    #[inline]
    pub fn words(&mut self, count: u64) -> Option<&'a [u8]> {
        self.bytes((count as usize).checked_mul(8)?)
    }

    /// Up to the next NUL, which is passed too.
    pub fn c_string(&mut self) -> Option<&'a [u8]> {
        let size = self.0.iter().position(|&byte| byte == 0)?;
        self.bytes(size + 1).map(|text| &text[..size])
    }
}
