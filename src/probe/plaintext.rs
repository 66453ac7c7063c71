//! The places in TLS libraries where a connection's plaintext passes, for `--requests`.

use std::rc::Rc;

use super::returns::{self, ExitKind};
use super::{Files, Location, ProbeFile, Site, programs, rustls};
use crate::arch;
use crate::fetch::values::Fetcher;
use crate::fetch::{Number, Op, Program, traffic};
use crate::model::{Abi, FileAddress, Operand, TrafficTag};
use crate::spec::CallGraph;

/// Each takes its session first, and then any buffer.
#[derive(Clone, Copy)]
enum Role {
    /// It returns how many bytes it has moved.
    Moves(TrafficTag),
    /// It returns 1, and stores that number through this argument.
    Stores(TrafficTag, usize),
    Frees,
}

const FUNCTIONS: [(&str, Role); 12] = [
    ("SSL_read", Role::Moves(TrafficTag::Received)),
    ("SSL_read_ex", Role::Stores(TrafficTag::Received, 3)),
    ("SSL_write", Role::Moves(TrafficTag::Sent)),
    ("SSL_write_ex", Role::Stores(TrafficTag::Sent, 3)),
    ("SSL_write_ex2", Role::Stores(TrafficTag::Sent, 4)),
    ("SSL_free", Role::Frees),
    ("gnutls_record_recv", Role::Moves(TrafficTag::Received)),
    ("gnutls_record_send", Role::Moves(TrafficTag::Sent)),
    ("gnutls_deinit", Role::Frees),
    ("crypto/tls.(*Conn).Read", Role::Moves(TrafficTag::Received)),
    ("crypto/tls.(*Conn).Write", Role::Moves(TrafficTag::Sent)),
    ("crypto/tls.(*Conn).Close", Role::Frees),
];
/// An interpreter loads these only when it needs them.
const LIBRARIES: [&str; 2] = ["libssl.so", "libgnutls.so"];
/// Each function keeps its arguments under tags of its own, since two can share their returns.
const FIRST_KEPT: u16 = 0xfe00;

pub(super) fn sites(files: &mut Files<'_>, graph: Option<CallGraph>) -> Vec<Site> {
    let mut sites = Vec::new();
    for file in files.loaded_or_loadable(&LIBRARIES) {
        if file.binary.elf.abi != Abi::Native {
            continue;
        }
        let symbols = file.binary.own_symbols();
        let named = symbols.all().iter().filter(|symbol| symbol.is_function);
        let mut found: Vec<_> = named
            .filter_map(|symbol| {
                Some((
                    FUNCTIONS.iter().position(|(name, _)| name.as_bytes() == symbol.name)?,
                    symbol.address,
                ))
            })
            .collect();
        tiny_sort::stable::sort(&mut found);
        found.dedup();
        for (index, address) in found {
            let kept = FIRST_KEPT + 4 * index as u16;
            sites.extend(sites_of(&file, address, FUNCTIONS[index].1, kept, graph));
        }
        sites.extend(rustls::sites(&file, graph).unwrap_or_default());
    }
    sites
}

/// None for a function whose returns cannot be found. Its connections are then counted as unreadable.
fn sites_of(
    file: &Rc<ProbeFile>,
    start: FileAddress,
    role: Role,
    kept: u16,
    graph: Option<CallGraph>,
) -> Vec<Site> {
    let site = Site::of_plaintext;
    let entry = Location::in_file(file, start);
    if entry.is_in_checked_code() {
        return Vec::new();
    }
    let sends = matches!(role, Role::Moves(TrafficTag::Sent) | Role::Stores(TrafficTag::Sent, _));
    let mut sites = vec![site(
        entry.clone(),
        at_entry(&entry, role, kept, sends),
        if sends { graph } else { None },
    )];
    if !matches!(role, Role::Frees) {
        let Ok(exits) = returns::exits(file, start, true) else { return Vec::new() };
        for (address, _) in exits.iter().filter(|(_, exit)| matches!(exit.kind, ExitKind::Return)) {
            let location = Location::in_file(file, *address);
            sites.push(site(location.clone(), at_return(&location, role, kept), None));
        }
    }
    sites
}

fn argument(fetcher: &mut Fetcher, location: &Location, position: usize) -> Number {
    let registers =
        if location.is_in_go() { &arch::GO_REGISTERS[..] } else { &arch::ARGUMENT_REGISTERS };
    fetcher.evaluate(&Operand::Register(registers[position]))
}

/// Names the frame for what is kept, and tells of any goroutine.
fn in_frame(location: &Location) -> Fetcher {
    let mut fetcher = programs::fetcher(location);
    fetcher.scoped(|fetcher| {
        let frame = programs::frame(fetcher, location, None);
        fetcher.builder.frame(frame.identity);
        if let Some(goroutine) = frame.goroutine {
            traffic::mark(&mut fetcher.builder, TrafficTag::Goroutine, goroutine);
        }
    });
    fetcher
}

/// Only a send and a free have a record here.
fn at_entry(location: &Location, role: Role, kept: u16, sends: bool) -> Program {
    let mut fetcher = in_frame(location);
    let positions: &[usize] = match role {
        Role::Moves(_) => &[0, 1],
        Role::Stores(_, count) => &[0, 1, count],
        Role::Frees => &[],
    };
    for (tag, &position) in (kept..).zip(positions) {
        let value = argument(&mut fetcher, location, position);
        fetcher.builder.keep(value, tag);
    }
    let session = argument(&mut fetcher, location, 0);
    match role {
        Role::Frees => traffic::mark(&mut fetcher.builder, TrafficTag::Freed, session),
        _ if sends => traffic::mark(&mut fetcher.builder, TrafficTag::Session, session),
        _ => fetcher.builder.discard(),
    }
    fetcher.builder.finish()
}

/// A send has a record even if it has moved nothing, since its entry has one.
fn at_return(location: &Location, role: Role, kept: u16) -> Program {
    let mut fetcher = in_frame(location);
    let result = fetcher.evaluate(&arch::RESULT);
    let builder = &mut fetcher.builder;
    let [session, data] = [kept, kept + 1].map(|tag| builder.recall(tag));
    let (moved_nothing, is_another_s, end) = (builder.label(), builder.label(), builder.label());
    builder.jump_if(Op::JumpIfUnknown, session, 0, is_another_s);
    let size = builder.compute(Op::And, result, u32::MAX as usize);
    let direction = match role {
        Role::Stores(direction, _) => {
            let count = builder.recall(kept + 2);
            builder.jump_if(Op::JumpIfDifferent, size, 1, moved_nothing);
            builder.load_into(size, count, 8);
            direction
        }
        Role::Moves(direction) => direction,
        Role::Frees => TrafficTag::Freed,
    };
    builder.jump_if(Op::JumpIfNotBelow, size.plus(u64::MAX), i32::MAX as usize, moved_nothing);
    traffic::transfer(builder, direction, (session, false), (data, size), |builder, limit| {
        traffic::buffer(builder, data, size, limit)
    });
    builder.jump(end);
    builder.place(moved_nothing);
    if direction == TrafficTag::Sent {
        builder.jump(end);
    }
    builder.place(is_another_s);
    builder.discard();
    builder.place(end);
    fetcher.builder.finish()
}
