//! The kernel's own words in a netlink reply that says no, by netlink(7).

use linux_raw_sys::netlink::{NLM_F_ACK_TLVS, NLM_F_CAPPED, NLMSG_ERROR, nlmsgerr_attrs};

use crate::model::{Cause, SlotKind, Slots, Why, little_endian, until_nul};

const HEADER: usize = 16;

/// `received` is what a call has read from a netlink socket.
pub fn message(received: Slots<'_>) -> Option<Why> {
    let words = received.of_kind(SlotKind::Memory).find_map(|(_, bytes)| words_in(bytes))?;
    let words = String::from_utf8_lossy(words);
    Some(Why::new(Cause::Kernel, &*words, format!("the kernel says: {words}")).told_by_kernel())
}

fn words_in(reply: &[u8]) -> Option<&[u8]> {
    let number =
        |at: usize, size: usize| reply.get(at..at + size).map(|bytes| little_endian(bytes) as u32);
    let (kind, flags, error) = (number(4, 2)?, number(6, 2)?, number(HEADER, 4)? as i32);
    if kind != NLMSG_ERROR || flags & NLM_F_ACK_TLVS == 0 || error >= 0 {
        return None;
    }
    // The request is quoted behind the error, whole or only its header.
    let quoted = if flags & NLM_F_CAPPED == 0 { number(HEADER + 4, 4)? as usize } else { HEADER };
    let mut at = HEADER + 4 + quoted.next_multiple_of(4);
    loop {
        let size = number(at, 2)? as usize;
        let payload = reply.get(at + 4..at + size)?;
        if number(at + 2, 2)? == nlmsgerr_attrs::NLMSGERR_ATTR_MSG as u32 {
            return Some(until_nul(payload));
        }
        at += size.next_multiple_of(4);
    }
}
