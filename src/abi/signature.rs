//! The arguments of a call, which may depend on its command.

use super::{Call, Command, Member, Returns, Type, Width};
use crate::model::Abi;

/// The arguments and result of a call, once its command is known.
#[derive(Clone, Copy, Debug)]
pub struct Signature {
    shared: &'static [Member],
    specific: &'static [Member],
    row: Option<usize>,
    pub result: Returns,
    pub command: Option<&'static str>,
}

impl Signature {
    /// Each argument with the position of its first register.
    #[inline]
    pub fn args(&self, abi: Abi) -> impl Iterator<Item = (usize, &'static Member)> + use<> {
        self.shared.iter().chain(self.specific).scan(0, move |next, member| {
            let position = if let Type::At(position, _) = member.kind { position } else { *next };
            *next += member.kind.registers(abi);
            Some((position, member))
        })
    }

    /// Whether both are from one row of a call's commands, and so differ only in their names.
    pub fn is_beside(&self, other: &Self) -> bool {
        self.row.is_some() && self.row == other.row
    }

    /// A bit for each register that holds a number as wide as itself.
    pub fn long_arguments(&self, abi: Abi) -> u8 {
        let long =
            self.args(abi).filter(|(_, member)| matches!(member.kind, Type::Int(Width::Long, _)));
        long.fold(0, |bits, (position, _)| bits | 1 << position)
    }
}

impl Call {
    /// For a command that the table does not list, or a call that has none.
    pub fn general(&self) -> Signature {
        Signature {
            shared: self.args,
            specific: &[],
            row: None,
            result: self.result,
            command: None,
        }
    }

    /// Each listed command's number and signature.
    pub fn specific(&self) -> impl Iterator<Item = (u64, Signature)> {
        self.commands.into_iter().flat_map(move |commands| {
            let shared = &self.args[..commands.shared];
            commands.list.iter().enumerate().flat_map(
                move |(row, Command { names, args, result })| {
                    names.0.iter().map(move |name| {
                        let (row, command) = (Some(row), Some(name.text));
                        (
                            name.value,
                            Signature { shared, specific: args, row, result: *result, command },
                        )
                    })
                },
            )
        })
    }

    pub fn signature(&self, registers: &[u64; 6]) -> Signature {
        let found = self.commands.and_then(|commands| {
            let command = registers[commands.position] & u64::from(commands.mask);
            self.specific().find(|(number, _)| *number == command)
        });
        found.map_or_else(|| self.general(), |(_, signature)| signature)
    }

    pub fn starts_program(&self) -> bool {
        matches!(self.name, "execve" | "execveat")
    }

    pub fn awaits(&self) -> crate::model::Awaits {
        use crate::model::Awaits;
        let first = self.general().args(Abi::Native).next().map(|(_, member)| &member.kind);
        match self.name {
            "futex" | "futex_time64" | "futex_wait" => Awaits::Futex,
            "poll" | "ppoll" | "ppoll_time64" => Awaits::PollList,
            // Its number may be another file's by the time that it sleeps.
            "close" => Awaits::Nothing,
            _ if matches!(first, Some(super::Type::Int(_, super::Style::Fd))) => Awaits::Descriptor,
            _ => Awaits::Nothing,
        }
    }

    pub fn writes_text(&self) -> bool {
        matches!(self.name, "write" | "writev")
    }

    /// Whether it can change what its thread's later calls are allowed.
    pub fn changes_surroundings(&self) -> bool {
        const NAMES: [&str; 10] = [
            "capset",
            "chroot",
            "pivot_root",
            "unshare",
            "setns",
            "setrlimit",
            "prlimit64",
            "prctl",
            "seccomp",
            "landlock_restrict_self",
        ];
        let sets_ids = self.name.starts_with("set") && self.classes.overlaps(super::Classes::CREDS);
        sets_ids || NAMES.contains(&self.name)
    }

    pub fn replaces_registers(&self) -> bool {
        self.starts_program()
            || matches!(self.name, "sigreturn" | "rt_sigreturn" | "uprobe" | "uretprobe")
    }
}
