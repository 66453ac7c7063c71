//! Where the plaintext of rustls 0.23 passes, for `--requests`.
//!
//! A connection is moved by value, so it goes by the address of its boxed encrypter. The bytes are taken
//! from the methods that encrypt and decrypt one record: called through a vtable, they are never inlined.
//! The layouts come from the debug information.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::debug::{CaseTest, Variable};
use super::left_out::LeftOut;
use super::point::CodePoint;
use super::returns::{self, ExitKind};
use super::{Location, ProbeFile, Site, function, programs};
use crate::arch;
use crate::binary::readable_name;
use crate::fetch::values::Fetcher;
use crate::fetch::{Label, Number, Op, traffic};
use crate::model::{Abi, FileAddress, Home, Operand, TrafficTag};
use crate::spec::CallGraph;

const ENCRYPT: &str = " as rustls::crypto::cipher::MessageEncrypter>::encrypt";
const DECRYPT: &str = " as rustls::crypto::cipher::MessageDecrypter>::decrypt";
const BEFORE_DECRYPT: &str = "rustls::record_layer::RecordLayer::decrypt_incoming";
const NEW_ENCRYPTER: &str = "AeadAlgorithm>::encrypter";
/// The first byte of the handshake message that announces new keys (RFC 8446, 4).
const KEY_UPDATE: usize = 24;
/// Kept under a decrypter's address, and then under the frame of its call. Kept under a
/// thread, it is the session that is about to get a new encrypter.
const SESSION: u16 = 0xfdfe;
const RESULT_ADDRESS: u16 = 0xfdff;

/// None unless all of them are known, since with a part of a connection's bytes a request could be false.
pub(super) fn sites(file: &Rc<ProbeFile>, graph: Option<CallGraph>) -> Option<Vec<Site>> {
    let functions = own_functions(file);
    let starts = |is_wanted: fn(&str) -> bool| {
        let wanted = functions.iter().filter(|(_, name)| is_wanted(name));
        let mut starts: Vec<_> = wanted.map(|(start, _)| *start).collect();
        tiny_sort::stable::sort(&mut starts);
        starts.dedup();
        (!starts.is_empty()).then_some(starts)
    };
    let points = |name: &str| {
        let found = function::points(file, name, &mut LeftOut::default()).ok()?;
        (!found.is_empty()).then(|| found.into_iter().map(|(_, point)| point))
    };
    let entry = |start: FileAddress| points(&format!("{:#x}", start.0))?.next();

    let mut sites = Vec::new();
    for start in starts(|name| is_provided(name, ENCRYPT))? {
        sites.push(at_encrypt(&entry(start)?, graph)?);
    }
    for start in starts(|name| is_provided(name, DECRYPT))? {
        sites.extend(around_decrypt(&entry(start)?, start)?);
    }
    for point in points(BEFORE_DECRYPT)? {
        sites.push(before_decrypt(&point)?);
    }
    let makers = starts(|name| name.ends_with(NEW_ENCRYPTER))?;
    sites.extend(returns_of(file, &makers)?.into_iter().map(after_new_encrypter));
    // Without these, a connection ends when another takes its address.
    for start in starts(is_drop).unwrap_or_default() {
        sites.extend(entry(start).and_then(|point| at_drop(&point)));
    }
    Some(sites)
}

fn own_functions(file: &ProbeFile) -> Vec<(FileAddress, String)> {
    let finder = memchr::memmem::Finder::new("rustls");
    let symbols = file.binary.own_symbols();
    let own = symbols.all().iter().filter(|it| it.is_function && finder.find(it.name).is_some());
    own.map(|symbol| (symbol.address, readable_name(symbol.name))).collect()
}

/// `rustls::crypto::cipher` has only the stand-ins for a connection without keys.
fn is_provided(name: &str, method: &str) -> bool {
    name.ends_with(method) && !name.starts_with("<rustls::crypto::cipher::")
}

fn is_drop(name: &str) -> bool {
    name.starts_with("core::ptr::drop_") && name.ends_with("<rustls::common_state::CommonState>")
}

fn word(variable: &Variable<'_>, path: &str) -> Option<Operand> {
    Some(variable.part(path)?.home.read(0, 8)).filter(|word| *word != Operand::Unknown)
}

fn require(fetcher: &mut Fetcher, test: &CaseTest, otherwise: Label) {
    fetcher.scoped(|fetcher| {
        let tag = fetcher.evaluate(&test.tag);
        let builder = &mut fetcher.builder;
        builder.jump_if(Op::JumpIfUnknown, tag, 0, otherwise);
        if let Some(own) = test.own {
            builder.jump_if(Op::JumpIfDifferent, tag, Number::constant(own), otherwise);
            return;
        }
        for &other in &test.others {
            builder.jump_if(Op::JumpIfEqual, tag, Number::constant(other), otherwise);
        }
    });
}

/// There is a record unless `fetch` jumps to the label that it is given.
fn site(location: Location, fetch: impl FnOnce(&mut Fetcher, Label)) -> Site {
    let mut fetcher = programs::fetcher(&location);
    let (no_record, end) = (fetcher.builder.label(), fetcher.builder.label());
    fetch(&mut fetcher, no_record);
    fetcher.builder.jump(end);
    fetcher.builder.place(no_record);
    fetcher.builder.discard();
    fetcher.builder.place(end);
    Site::of_plaintext(location, fetcher.builder.finish(), None)
}

fn location(point: &CodePoint) -> Location {
    Location::in_file(&point.file, point.address)
}

/// One slice of bytes.
fn carry(fetcher: &mut Fetcher, direction: TrafficTag, session: Number, slice: &[Operand; 2]) {
    let [data, size] = slice.each_ref().map(|operand| fetcher.evaluate(operand));
    let builder = &mut fetcher.builder;
    traffic::transfer(builder, direction, (session, false), (data, size), |builder, limit| {
        traffic::buffer(builder, data, size, limit)
    });
}

fn slice(variable: &Variable<'_>) -> Option<[Operand; 2]> {
    Some([word(variable, "data_ptr")?, word(variable, "length")?])
}

fn at_encrypt(point: &CodePoint, graph: Option<CallGraph>) -> Option<Site> {
    let scope = point.scope(None)?;
    let (session, message) = (word(scope.parameter(0)?, "")?, scope.parameter(1)?);
    let (_, is_data) = message.part("typ")?.case("ApplicationData")?;
    let (_, is_handshake) = message.part("typ")?.case("Handshake")?;
    let payload = message.part("payload")?;
    let ((single, is_single), (multiple, _)) = (payload.case("Single")?, payload.case("Multiple")?);
    let (single, chunks) = (slice(&single.part("0")?)?, slice(&multiple.part("chunks")?)?);
    let window = [word(&multiple, "start")?, word(&multiple, "end")?];
    let found = site(location(point), |fetcher, no_record| {
        let (session, is_other) = (fetcher.evaluate(&session), fetcher.builder.label());
        require(fetcher, &is_handshake, is_other);
        require(fetcher, &is_single, no_record);
        let message_type = fetcher.evaluate(&single[0].clone().load(1));
        fetcher.builder.jump_if(Op::JumpIfDifferent, message_type, KEY_UPDATE, no_record);
        choose_thread(fetcher);
        fetcher.builder.keep(session, SESSION);
        fetcher.builder.place(is_other);

        require(fetcher, &is_data, no_record);
        let (is_multiple, end) = (fetcher.builder.label(), fetcher.builder.label());
        require(fetcher, &is_single, is_multiple);
        fetcher.scoped(|fetcher| carry(fetcher, TrafficTag::Sent, session, &single));
        fetcher.builder.jump(end);
        fetcher.builder.place(is_multiple);
        let [list, count] = chunks.each_ref().map(|operand| fetcher.evaluate(operand));
        let [from, to] = window.each_ref().map(|operand| fetcher.evaluate(operand));
        traffic::send_window(&mut fetcher.builder, session, (list, count), (from, to));
        fetcher.builder.place(end);
    });
    Some(Site { call_graph: graph, ..found })
}

/// What is kept under this is any thread's of the process.
fn choose_decrypter(fetcher: &mut Fetcher, decrypter: &Operand) {
    let decrypter = fetcher.evaluate(decrypter);
    fetcher.builder.frame([decrypter, Number::ZERO]);
}

fn choose_thread(fetcher: &mut Fetcher) {
    fetcher.builder.frame([Number::ZERO, Number::constant(u64::MAX)]);
}

fn choose_frame(fetcher: &mut Fetcher, location: &Location) {
    let frame = programs::frame(fetcher, location, None);
    fetcher.builder.frame(frame.identity);
}

/// Only the caller of a decrypter knows its connection.
fn before_decrypt(point: &CodePoint) -> Option<Site> {
    let scope = point.scope(None)?;
    let layer = scope.parameter(0)?;
    let session = word(layer, "message_encrypter.pointer")?;
    let decrypter = word(layer, "message_decrypter.pointer")?;
    Some(site(location(point), |fetcher, no_record| {
        choose_decrypter(fetcher, &decrypter);
        let session = fetcher.evaluate(&session);
        fetcher.builder.keep(session, SESSION);
        fetcher.builder.jump(no_record);
    }))
}

fn around_decrypt(point: &CodePoint, start: FileAddress) -> Option<Vec<Site>> {
    let (file, entry) = (&point.file, location(point));
    let decrypter = word(point.scope(None)?.parameter(0)?, "")?;
    let mut sites = vec![site(entry.clone(), |fetcher, no_record| {
        choose_decrypter(fetcher, &decrypter);
        let session = fetcher.builder.recall(SESSION);
        choose_frame(fetcher, &entry);
        fetcher.builder.keep(session, SESSION);
        let result_address = fetcher.evaluate(&arch::hidden_pointer(Abi::Native));
        fetcher.builder.keep(result_address, RESULT_ADDRESS);
        fetcher.builder.jump(no_record);
    })];
    for exit in returns_of(file, &[start])? {
        sites.push(after_decrypt(file, start, exit)?);
    }
    Some(sites)
}

/// Each once, though several functions end in the same code. None if one can leave by a jump that is not followed.
fn returns_of(file: &Rc<ProbeFile>, starts: &[FileAddress]) -> Option<Vec<Location>> {
    let mut found = BTreeSet::new();
    for &start in starts {
        for (address, exit) in returns::exits(file, start, true).ok()? {
            match exit.kind {
                ExitKind::Return => _ = found.insert(address),
                ExitKind::TailCall { followed: true, .. } => {}
                _ => return None,
            }
        }
    }
    Some(found.into_iter().map(|address| Location::in_file(file, address)).collect())
}

fn after_decrypt(file: &ProbeFile, start: FileAddress, exit: Location) -> Option<Site> {
    let kind = file.function_at(start)?.kind();
    let mut is_known = None;
    let found = site(exit.clone(), |fetcher, no_record| {
        choose_frame(fetcher, &exit);
        let [session, address] = [SESSION, RESULT_ADDRESS].map(|tag| fetcher.builder.recall(tag));
        fetcher.builder.jump_if(Op::JumpIfUnknown, session, 0, no_record);
        let result = Variable::new("result".into(), kind, Home::Memory(address.as_operand()));
        is_known = receive(fetcher, session, &result, no_record);
    });
    is_known.map(|()| found)
}

fn receive(
    fetcher: &mut Fetcher,
    session: Number,
    result: &Variable<'_>,
    no_record: Label,
) -> Option<()> {
    let (success, is_success) = result.case("Ok")?;
    let (_, is_data) = success.part("0.typ")?.case("ApplicationData")?;
    require(fetcher, &is_success, no_record);
    require(fetcher, &is_data, no_record);
    carry(fetcher, TrafficTag::Received, session, &slice(&success.part("0.payload")?)?);
    Some(())
}

/// Whichever session had that address before has ended.
fn after_new_encrypter(exit: Location) -> Site {
    site(exit, |fetcher, _| {
        choose_thread(fetcher);
        let (old, new) = (fetcher.builder.recall(SESSION), fetcher.evaluate(&arch::RESULT));
        traffic::mark(&mut fetcher.builder, TrafficTag::Freed, new);
        fetcher.builder.unless(Op::JumpIfUnknown, old, 0, |builder| {
            traffic::mark(builder, TrafficTag::Moved, old)
        });
    })
}

fn at_drop(point: &CodePoint) -> Option<Site> {
    let scope = point.scope(None)?;
    let session = word(scope.parameter(0)?, "record_layer.message_encrypter.pointer")?;
    Some(site(location(point), |fetcher, _| {
        let session = fetcher.evaluate(&session);
        traffic::mark(&mut fetcher.builder, TrafficTag::Freed, session);
    }))
}
