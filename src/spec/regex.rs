//! POSIX extended regular expressions. The C library's are used, since strace's users know those.

use std::ffi::{CStr, CString};

pub struct Regex(Box<libc::regex_t>);

impl Regex {
    /// The error is the C library's message.
    pub fn new(pattern: &str) -> Result<Self, String> {
        let pattern = CString::new(pattern).map_err(|error| error.to_string())?;
        // SAFETY: the structure holds only numbers and pointers, and regcomp fills it in.
        let mut compiled: Box<libc::regex_t> = Box::new(unsafe { std::mem::zeroed() });
        let flags = libc::REG_EXTENDED | libc::REG_NOSUB;
        // SAFETY: the structure and the string are live.
        let code = unsafe { libc::regcomp(&mut *compiled, pattern.as_ptr(), flags) };
        if code == 0 {
            return Ok(Self(compiled));
        }
        let mut message = [0_u8; 128];
        // SAFETY: the buffer is as long as stated.
        unsafe { libc::regerror(code, &*compiled, message.as_mut_ptr().cast(), message.len()) };
        Err(CStr::from_bytes_until_nul(&message).unwrap_or_default().to_string_lossy().into())
    }

    pub fn matches(&self, text: &str) -> bool {
        let Ok(text) = CString::new(text) else { return false };
        // SAFETY: the expression is compiled, and no places of matches are asked for.
        unsafe { libc::regexec(&*self.0, text.as_ptr(), 0, std::ptr::null_mut(), 0) == 0 }
    }
}

impl Drop for Regex {
    fn drop(&mut self) {
        // SAFETY: the expression is compiled, and is not used again.
        unsafe { libc::regfree(&mut *self.0) }
    }
}
