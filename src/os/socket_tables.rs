//! The TCP and UDP sockets of a network namespace, as /proc lists them.

use std::net::{IpAddr, SocketAddr};

pub const LISTENING: u8 = 10;

pub struct Socket {
    /// Zero where no process has it.
    pub inode: u64,
    pub local: SocketAddr,
    pub remote: SocketAddr,
    pub state: u8,
}

/// `process` is a thread's id, or `self`, and `protocol` is `tcp` or `udp`.
pub fn read(process: impl std::fmt::Display, protocol: &str) -> Option<Vec<Socket>> {
    let table =
        |version| std::fs::read_to_string(format!("/proc/{process}/net/{protocol}{version}"));
    let text = table("").ok()? + &table("6").unwrap_or_default();
    Some(text.lines().filter_map(row).collect())
}

fn row(line: &str) -> Option<Socket> {
    let words: Vec<_> = line.split_whitespace().collect();
    Some(Socket {
        inode: words.get(9)?.parse().ok()?,
        local: address(words[1])?,
        remote: address(words[2])?,
        state: u8::from_str_radix(words[3], 16).ok()?,
    })
}

/// The kernel writes each 32 bits of an address as a number of this machine.
fn address(text: &str) -> Option<SocketAddr> {
    let (host, port) = text.split_once(':')?;
    let word = |at| Some(u32::from_str_radix(host.get(at..at + 8)?, 16).ok()?.to_ne_bytes());
    let bytes = (0..host.len()).step_by(8).map(word).collect::<Option<Vec<_>>>()?.concat();
    let host = match <[u8; 4]>::try_from(&bytes[..]) {
        Ok(short) => IpAddr::from(short),
        Err(_) => IpAddr::from(<[u8; 16]>::try_from(bytes).ok()?).to_canonical(),
    };
    Some(SocketAddr::new(host, u16::from_str_radix(port, 16).ok()?))
}
