//! What differs by processor. Each folder offers the same items, and depends on `model` only.

#[cfg(not(all(target_os = "linux", target_arch = "x86_64")))]
compile_error!("rtrace supports Linux on x86-64 only");

#[cfg(target_arch = "x86_64")]
mod x86_64;
#[cfg(target_arch = "x86_64")]
pub use x86_64::*;
