//! A compiled method's name, and the line of each part of its code.

use crate::dump::Line;
use crate::jvm::{self, Jvm, Location, MethodId, Names, RecordHeader};

const INLINING: i32 = 2;

#[repr(C)]
struct Inlining {
    header: RecordHeader,
    count: i32,
    stacks: *const InlinedStack,
}

/// The methods that are running at an address, innermost first.
#[repr(C)]
struct InlinedStack {
    address: u64,
    count: i32,
    methods: *const MethodId,
    bytecodes: *const i32,
}

pub struct Described {
    pub name: Vec<u8>,
    pub file: Vec<u8>,
    pub lines: Vec<Line>,
}

/// Where the code of each of the method's own bytecodes ends. Inlined code counts for its call.
///
/// # Safety
/// The arguments are those of a callback for a compiled method.
pub unsafe fn points(
    method: MethodId,
    map: &[Location],
    mut records: *const RecordHeader,
) -> Vec<Location> {
    // SAFETY: the records form a list, and the kind of each says what it is.
    unsafe {
        while let Some(record) = records.as_ref() {
            if record.kind == INLINING {
                let Inlining { count, stacks, .. } = *records.cast();
                let outermost = |stack: &InlinedStack| {
                    jvm::slice(stack.methods, stack.count)
                        .last()
                        .filter(|last| **last == method)?;
                    let bytecode = (*jvm::slice(stack.bytecodes, stack.count).last()?).into();
                    Some(Location { address: stack.address, bytecode })
                };
                return jvm::slice(stacks, count).iter().filter_map(outermost).collect();
            }
            records = record.next;
        }
    }
    map.iter().map(|found| Location { ..*found }).collect()
}

/// # Safety
/// Call only from a callback, with a method that it was given.
pub unsafe fn describe(
    jvm: Jvm,
    method: MethodId,
    mut start: u64,
    points: &[Location],
) -> Described {
    // SAFETY: the caller vouches for the method.
    let (names, starts) = unsafe { (jvm.names(method), jvm.lines(method).unwrap_or_default()) };
    let Some(Names { signature, name, file }) = names else {
        return Described {
            name: b"[unnamed Java method]".into(),
            file: Vec::new(),
            lines: Vec::new(),
        };
    };
    // `Ljava/lang/String;` has the package java/lang.
    let class =
        signature.strip_prefix(b"L").and_then(|rest| rest.strip_suffix(b";")).unwrap_or(&signature);
    let package = &class[..class.iter().rposition(|&byte| byte == b'/').map_or(0, |at| at + 1)];
    let dotted = class.iter().map(|&byte| if byte == b'/' { b'.' } else { byte });
    let mut lines = Vec::new();
    for point in points.iter().filter(|_| file.is_some()) {
        let holder = starts
            .iter()
            .filter(|line| line.bytecode <= point.bytecode.max(0))
            .max_by_key(|line| line.bytecode);
        if let Some(holder) = holder.filter(|_| point.address > start) {
            lines.push(Line { address: start, number: holder.line as u32 });
            start = point.address;
        }
    }
    // What follows the last point is of no known line.
    lines.extend((!lines.is_empty()).then_some(Line { address: start, number: 0 }));
    Described {
        name: dotted.chain([b'.']).chain(name).collect(),
        file: [package, &file.unwrap_or_default()].concat(),
        lines,
    }
}
