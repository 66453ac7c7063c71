//! Runs of bytes, by what they hold.

use super::Decoder;
use super::memory::{Memory, Raw, set_bits, string, unreadable};
use crate::abi::Content;
use crate::abi::constants::system;
use crate::abi::layouts::BPF_INSTRUCTION;
use crate::model::{ByteStyle, Value, until_nul};

const LONGEST_HANDLE: usize = 128;

impl<'a> Decoder<'a> {
    pub(super) fn buffer(
        &self,
        content: Content,
        address: u64,
        size: usize,
        memory: Memory<'a>,
    ) -> Option<Value> {
        let limit = self.options.limit;
        Some(match content {
            Content::NameList if self.registers.windows(2).any(|pair| pair == [address, 0]) => {
                Value::Address(address)
            }
            Content::Data | Content::NameList | Content::CloneArguments | Content::RingProbe => {
                memory.bytes(address, size, limit, ByteStyle::Text)
            }
            Content::String => {
                let is_ended =
                    memory.exactly(address, size).is_some_and(|data| data.ends_with(&[0]));
                memory.bytes(address, size - usize::from(is_ended), limit, ByteStyle::Text)
            }
            Content::Terminated => match memory.up_to(address, size.min(limit.saturating_add(1))) {
                [] if size > 0 => unreadable(address),
                [] => Value::text(&[]),
                data => string(data, limit),
            },
            Content::Binary => memory.bytes(address, size, limit, ByteStyle::Binary),
            Content::FileHandle => {
                match memory.bytes(address, size, LONGEST_HANDLE, ByteStyle::Binary) {
                    missing @ Value::Unreadable(_) => missing.written("???".into()),
                    handle => handle,
                }
            }
            Content::Path => Value::text(until_nul(memory.exactly(address, size)?)),
            Content::SocketData => self.socket_data(address, size, memory),
            Content::SocketAddress => self.socket_address(address, size, memory),
            Content::SocketOption => self.socket_option(address, size, memory),
            Content::CpuSet => {
                let members =
                    set_bits(memory.exactly(address, size)?).map(|cpu| Value::Uint(cpu as u64));
                Value::Set { members: members.collect(), inverted: false }
            }
            Content::FdSet => {
                Value::Set { members: self.fd_set(address, memory)?, inverted: false }
            }
            Content::Directory | Content::Directory64 => {
                self.directory(content, address, size, memory)
            }
            Content::Instructions => self.list(&BPF_INSTRUCTION, address, size / 8, memory)?,
            Content::Capabilities => {
                super::process::capabilities(Raw(memory.exactly(address, size)?))
            }
            Content::KeyFeatures => {
                let tables = [&system::KEY_FEATURES, &system::MORE_KEY_FEATURES];
                let byte = |(index, &bits): (usize, &u8)| match tables.get(index) {
                    Some(names) => Value::Flags(bits.into(), names),
                    None => Value::Hex(bits.into()),
                };
                let bytes = memory.exactly(address, size)?.iter().take(self.most_items());
                Value::Array(bytes.enumerate().map(byte).collect(), size > self.most_items())
            }
            Content::MountStatus => self.mount_status(address, size, memory)?,
            Content::RingWorkers => self.ring_workers(address, size, memory)?,
            Content::SecurityContext => self.security_context(memory.exactly(address, size)?)?,
            Content::SecurityContexts => self.security_contexts(memory.exactly(address, size)?)?,
            Content::SignalSet if size == 0 => return None,
            Content::SignalSet => super::signal::set(memory.exactly(address, size)?),
            Content::SyscallInfo => self.syscall_info(memory.exactly(address, size)?, memory)?,
        })
    }
}
