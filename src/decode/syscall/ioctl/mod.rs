//! ioctl: the names of requests, and the arguments that a list of fields cannot describe.

pub mod gpio;
mod input;
mod interface;
mod mapper;
pub mod numbers;
mod terminal;

use super::Decoder;
use super::memory::{Memory, Raw};
use crate::abi::ioctl::{Argument, Joint, Request, Stages, request_names};
use crate::abi::layouts::MOUNT_NAMESPACE;
use crate::abi::{Direction, Type};
use crate::model::{ByteStyle, Field, Value};

/// The requests whose names take a size: a family, a number and a name.
const SIZED: [(u8, u8, &str); 20] = [
    (b'E', 0x06, "EVIOCGNAME"),
    (b'E', 0x07, "EVIOCGPHYS"),
    (b'E', 0x08, "EVIOCGUNIQ"),
    (b'E', 0x09, "EVIOCGPROP"),
    (b'E', 0x0a, "EVIOCGMTSLOTS"),
    (b'E', 0x18, "EVIOCGKEY"),
    (b'E', 0x19, "EVIOCGLED"),
    (b'E', 0x1a, "EVIOCGSND"),
    (b'E', 0x1b, "EVIOCGSW"),
    (b'H', 0x04, "HIDIOCGRAWNAME"),
    (b'H', 0x05, "HIDIOCGRAWPHYS"),
    (b'H', 0x08, "HIDIOCGRAWUNIQ"),
    (b'H', 0x12, "HIDIOCGPHYS"),
    (b'j', 0x13, "JSIOCGNAME"),
    (b'U', 44, "UI_GET_SYSNAME"),
    (b'H', 0x06, "HIDIOCGNAME"),
    (b'H', 0x06, "HIDIOCSFEATURE"),
    (b'H', 0x07, "HIDIOCGFEATURE"),
    (b'H', 0x0a, "HIDIOCGINPUT"),
    (b'k', 0x00, "SPI_IOC_MESSAGE"),
];

fn sized_name(request: Request) -> Option<Value> {
    let direction = |name: &str| match name {
        "SPI_IOC_MESSAGE" => Request::WRITES,
        "HIDIOCSFEATURE" | "HIDIOCGFEATURE" | "HIDIOCGINPUT" => Request::BOTH_WAYS,
        _ => Request::READS,
    };
    let found = SIZED.iter().find(|&&(family, number, name)| {
        (family, number, direction(name)) == (request.family, request.number, request.direction)
    });
    Some(Value::Macro(found?.2, vec![Value::Uint(request.size as u64)]))
}

/// Sound mixers number their channels in a family that other drivers use too.
fn mixer_name(request: Request) -> Option<String> {
    let verb = match (request.family, request.direction) {
        (b'M', Request::READS) => "READ",
        (b'M', Request::WRITES) => "WRITE",
        _ => return None,
    };
    Some(format!("MIXER_{verb}({})", request.number))
}

/// A number that goes by `name`, unless `-X` asks for the number.
fn spelled(bits: u64, name: Value) -> Value {
    let verbose = Value::Spelled(bits as i64, Box::new(name.clone()));
    Value::by_style(Value::Hex(bits), name, verbose)
}

/// Text has all the names of a number that several drivers use.
fn ambiguous(likeliest: &'static str, bits: u64, all: String) -> Value {
    spelled(bits, Value::Enumerated(likeliest.into(), bits as i64).written(all))
}

/// A request without a name still states its direction, family, number and size.
fn by_parts(request: Request) -> Value {
    let directions = ["_IOC_NONE", "_IOC_WRITE", "_IOC_READ", "_IOC_READ|_IOC_WRITE"];
    let parts = [request.family.into(), request.number.into(), request.size as u64].map(Value::Hex);
    let direction = Value::name(directions[usize::from(request.direction)]);
    Value::Macro("_IOC", [direction].into_iter().chain(parts).collect())
}

impl<'a> Decoder<'a> {
    pub(super) fn ioctl_request(&self, bits: u64) -> Value {
        let (request, names) = (Request::new(bits as u32), request_names(bits as u32, self.abi));
        if let (Some(mixer), [other]) = (mixer_name(request), &names[..])
            && !other.starts_with("SOUND_")
        {
            return ambiguous(other, bits, format!("{mixer} or {other}"));
        }
        match names[..] {
            [] => {
                let name = |is_in_comment| {
                    input::request_name(request, is_in_comment)
                        .or_else(|| sized_name(request))
                        .unwrap_or_else(|| by_parts(request))
                };
                let verbose = Value::Spelled(bits as i64, Box::new(name(true)));
                Value::by_style(Value::Hex(bits), name(false), verbose)
            }
            [only] => Value::Enumerated(only.into(), bits as i64),
            [first, ..] => ambiguous(self.command().unwrap_or(first), bits, names.join(" or ")),
        }
    }

    pub(super) fn ioctl_argument(&self, argument: Argument, address: u64) -> Value {
        let direction = |is_output| if is_output { Direction::Out } else { Direction::In };
        match argument {
            Argument::Sized => self.sized(address),
            Argument::Staged(stages) => self.staged(stages, address),
            Argument::Bare(kind, direction) => {
                match self.follow(&Type::Pointer(direction, kind), address) {
                    Value::Pointed(number) => *number,
                    other => other,
                }
            }
            Argument::Blank(kind) => {
                let filled = self.follow(&Type::Pointer(Direction::Out, kind), address);
                match self.before.exactly(address, kind.size(self.abi)) {
                    Some(given) if given.iter().any(|&byte| byte != 0) => {
                        self.stored(kind, given, self.before.at(address)).changed_to(filled)
                    }
                    _ => filled,
                }
            }
            Argument::Termios(is_output, size) => {
                self.directed(direction(is_output), address, |memory| {
                    terminal::modes(memory.up_to(address, size), size, self.options.is_unabridged)
                })
            }
            Argument::Interface(is_output, member) => {
                self.interface_request(address, is_output, member)
            }
            Argument::InterfaceList => self.interface_list(address),
            Argument::Mapper => self.mapper_request(address),
            Argument::KvmRegisters(is_output) => {
                self.directed(direction(is_output), address, |memory| {
                    Some(kvm_registers(
                        Raw(memory.exactly(address, 18 * 8)?),
                        self.options.is_unabridged,
                    ))
                })
            }
            Argument::Uuid => self.directed(Direction::Out, address, |memory| {
                let (&length, uuid) = memory.exactly(address, 17)?.split_first()?;
                let uuid =
                    Value::bytes(Raw(uuid).slice(0, length.into()), false, ByteStyle::Binary);
                Some(Value::record([("len", Value::Uint(length.into())), ("uuid", uuid)]))
            }),
            Argument::Entropy => self.directed(Direction::In, address, |memory| {
                let (raw, start) = (Raw(memory.exactly(address, 8)?), address.wrapping_add(8));
                let data = memory.bytes(
                    start,
                    raw.unsigned(4, 4) as usize,
                    self.options.limit,
                    ByteStyle::Text,
                );
                Some(Value::record([
                    ("entropy_count", raw.int(0)),
                    ("buf_size", raw.int(4)),
                    ("buf", data),
                ]))
            }),
        }
    }

    fn staged(&self, stages: &'static Stages, address: u64) -> Value {
        let given = self.follow(&Type::Pointer(Direction::In, &stages.given), address);
        let Value::Struct(fields, _) = &given else { return given };
        let has_answer = match stages.direction {
            Direction::Left => !self.after.up_to(address, 1).is_empty(),
            _ => self.success().is_some(),
        };
        match stages.joint {
            Joint::AlwaysApart if !has_answer && self.result.is_some() => {
                return given.changed_to(Value::Address(address));
            }
            Joint::AfterList(name) if lacks_list(fields, name) => return given,
            _ if !has_answer => return given,
            _ => {}
        }
        match self.follow(&Type::Pointer(stages.direction, &stages.answer), address) {
            Value::Struct(more, false) if more.is_empty() => given,
            Value::Struct(more, is_abridged) if stages.joint == Joint::Within => {
                Value::Struct(continued(fields.clone(), more), is_abridged)
            }
            answer => given.changed_to(answer),
        }
    }

    fn sized(&self, address: u64) -> Value {
        let request = Request::new(self.registers[1] as u32);
        if let Some(value) = self.input_argument(request, address) {
            return value;
        } else if request.asks_for_mount_namespace() {
            let whole = Type::Pointer(Direction::Out, &MOUNT_NAMESPACE);
            let is_whole = request.size >= MOUNT_NAMESPACE.size(self.abi);
            return if is_whole { self.follow(&whole, address) } else { Value::Address(address) };
        }
        let is_left_out = || self.options.is_strace_mode && request.is_of_decoded_family();
        if !self.options.is_unabridged || request.size == 0 || address == 0 || is_left_out() {
            return Value::Hex(address);
        }
        let bytes = |memory: Memory<'a>| {
            memory.bytes(address, request.size, self.options.limit, ByteStyle::Binary)
        };
        // What a call that fails has left is seldom an answer.
        let has_answer =
            self.success().is_some() || (self.options.is_strace_mode && self.result.is_some());
        match (request.direction, has_answer) {
            (Request::READS, true) => bytes(self.after),
            (Request::READS, false) => Value::Hex(address),
            (Request::BOTH_WAYS, true) => match bytes(self.before) {
                given @ Value::Bytes(_) => given.changed_to(bytes(self.after)),
                address => address,
            },
            _ => bytes(self.before),
        }
    }
}

/// Whether the field of this name, at any depth, is other than a whole list with items.
fn lacks_list(fields: &[Field], name: &str) -> bool {
    fields.iter().any(|field| match &field.value {
        Value::Struct(inner, _) => lacks_list(inner, name),
        _ if field.name != name => false,
        Value::Array(items, _) => !matches!(items.last(), Some(Value::Struct(..))),
        _ => true,
    })
}

/// A field that ends the first list and starts the second is one field that has changed.
fn continued(mut given: Vec<Field>, mut left: Vec<Field>) -> Vec<Field> {
    if let Some(first) = left.first_mut()
        && let Some(last) = given.pop_if(|last| last.name == first.name)
    {
        first.value = last.value.changed_to(first.value.clone());
    }
    given.append(&mut left);
    given
}

fn kvm_registers(raw: Raw<'_>, is_unabridged: bool) -> Value {
    const NAMES: [&str; 18] = [
        "rax", "rbx", "rcx", "rdx", "rsi", "rdi", "rsp", "rbp", "r8", "r9", "r10", "r11", "r12",
        "r13", "r14", "r15", "rip", "rflags",
    ];
    let field = |(index, name): (usize, &'static str)| match name {
        "rbx" | "r8" if !is_unabridged => Some(Field::positional("omitted", Value::name("..."))),
        _ if is_unabridged || ["rax", "rsp", "rbp", "rip", "rflags"].contains(&name) => {
            Some(Field::new(name, Value::Hex(raw.unsigned(8 * index, 8))))
        }
        _ => None,
    };
    Value::Struct(NAMES.into_iter().enumerate().filter_map(field).collect(), false)
}
