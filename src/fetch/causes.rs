//! What is copied only to tell why a call failed.

use super::{Builder, Number, Op};
use crate::abi::{Content, Signature, Style, Type};
use crate::model::{Abi, ROOT_FD, SlotKind};

/// A traceback can come in one write, with the error at its end.
const LONGEST_MESSAGE: u64 = 8 << 10;

/// Where the call's descriptors lead, and the folders that its paths start from.
pub fn whereabouts(builder: &mut Builder, signature: Signature, abi: Abi) {
    let (mut has_descriptor, mut has_folder, mut has_path) = (false, false, false);
    for (at, member) in signature.args(abi) {
        match member.kind {
            Type::Int(_, style @ (Style::Fd | Style::DirFd)) => {
                builder.describe_as(SlotKind::Whereabouts, Number::input(at));
                has_descriptor = true;
                has_folder |= matches!(style, Style::DirFd);
            }
            Type::Path | Type::Buffer(.., Content::SocketAddress) => has_path = true,
            _ => {}
        }
    }
    if has_path && !has_folder {
        builder.describe_as(SlotKind::Whereabouts, Number::constant(libc::AT_FDCWD as u64));
    }
    if has_path || has_descriptor {
        builder.describe_as(SlotKind::Whereabouts, Number::constant(ROOT_FD as u64));
    }
}

/// The most bytes of a write, which is more than `usual` for standard error.
pub fn message_limit(builder: &mut Builder, usual: Number) -> Number {
    let limit = builder.compute(Op::Add, usual, 0);
    builder.unless(
        Op::JumpIfDifferent,
        Number::input(0),
        libc::STDERR_FILENO as usize,
        |builder| {
            builder.assign(limit, limit.plus(LONGEST_MESSAGE));
        },
    );
    limit
}
