//! From perf's records to ours.

use std::borrow::Cow;
use std::collections::HashMap;

use anyhow::{Result, anyhow, bail, ensure};
use perf_event_open_sys::bindings as perf;
use prost::Message;
use rustc_hash::FxHashMap;

use super::deferred::{self, Deferred};
use super::migrations::{ShortStructures, version1};
use super::notes::{self, Channel, Content, Extra, Fact, Note, Outline, Role};
use super::pieces::Pieces;
use super::{Catalog, Input, header, kinds};
use crate::arch;
use crate::capture::wire::{self, Layout, Parts, Stamp};
use crate::model::{
    Abi, Body, CallEntry, CallExit, Comm, Cursor, Death, FileIdentity, Noted, Privilege,
    ProcessAddress, Record, RecordedCall, Sample, SlotKind, Slots, StackEnd, Tid, Timestamp,
    little_endian,
};

const UNREADABLE: &str = "holds details that cannot be read";
const MOST_BUILDS: usize = 1 << 18;

/// Which event each record belongs to, and so how it is laid out.
#[derive(Default)]
pub struct Layouts {
    layouts: Vec<Layout>,
    by_id: FxHashMap<u64, usize>,
}

impl Layouts {
    pub fn new(input: &Input) -> Self {
        let events = &input.header.events;
        let ids = events
            .iter()
            .enumerate()
            .flat_map(|(index, event)| event.ids.iter().map(move |id| (*id, index)));
        let layouts = events.iter().map(|event| super::attr::Attr::parse(&event.attr).layout);
        Self { layouts: layouts.collect(), by_id: ids.collect() }
    }

    /// For one of the kernel's kinds. Those that perf made up have no id, and the first one's layout.
    #[inline]
    pub fn of(&self, record: &[u8]) -> Result<(usize, &Layout)> {
        if let [only] = &self.layouts[..] {
            return Ok((0, only));
        }
        let index = match self.layouts[0].id(record).filter(|&id| id != 0) {
            Some(id) if wire::kind(record) == perf::PERF_RECORD_SAMPLE => *self
                .by_id
                .get(&id)
                .ok_or_else(|| anyhow!("belongs to no event: it has the id {id}"))?,
            id => id.and_then(|id| self.by_id.get(&id).copied()).unwrap_or(0),
        };
        Ok((index, &self.layouts[index]))
    }

    /// None for the kinds that have no place in time.
    #[inline(always)]
    pub fn stamp(&self, record: &[u8]) -> Result<Option<Stamp>> {
        let stamp = match wire::kind(record) {
            perf::PERF_RECORD_SAMPLE => self.of(record)?.1.stamp(record),
            perf::PERF_RECORD_MMAP..=perf::PERF_RECORD_LOST_SAMPLES
            | perf::PERF_RECORD_KSYMBOL
            | perf::PERF_RECORD_CALLCHAIN_DEFERRED => {
                self.of(record)?.1.split_trailer(record).map(|(_, stamp)| stamp)
            }
            _ => {
                let note = notes::read(record).filter(|(_, role, _)| *role != Role::Piece);
                return Ok(note.map(|(stamp, ..)| stamp));
            }
        };
        stamp.ok_or_else(too_short).map(Some)
    }
}

#[derive(Default)]
pub struct Decoder {
    pub layouts: Layouts,
    channels: Vec<Channel>,
    /// For each event, whether its stacks are to be unwound.
    unwinds: Vec<bool>,
    pieces: Pieces,
    is_version_1: bool,
    /// None for a recording that is too new to have any.
    short_structures: Option<ShortStructures>,
    with_values: bool,
    clock_lead: i64,
    builds: HashMap<Vec<u8>, FileIdentity>,
    /// What notes have held so far for the next note or sample.
    parts: Vec<u8>,
    /// That of the latest sample. Its buffers serve the next one too.
    extra: Extra,
    call_chain: Vec<u64>,
    deferred: Deferred,
    /// How many samples have never had their program's frames, and how many are of a virtual machine.
    pub unjoined: u64,
    pub elsewhere: u64,
    /// The sums of the two kinds of loss record, which count the same samples.
    lost: [u64; 2],
    pub was_throttled: bool,
    /// When the trace ended and the recorder's warnings, if it finished.
    pub ending: Option<(Timestamp, Vec<String>)>,
}

impl Decoder {
    pub fn new(input: &Input, catalog: &Catalog, with_values: bool) -> Self {
        let unwinds = catalog.plan.sources.iter().map(|source| {
            catalog.same_machine && source.call_graph.is_some_and(|graph| !graph.frame_pointers)
        });
        Self {
            layouts: Layouts::new(input),
            channels: catalog.channels.clone(),
            unwinds: unwinds.collect(),
            is_version_1: catalog.version == 1,
            short_structures: (catalog.version < 3).then(ShortStructures::default),
            with_values,
            clock_lead: catalog.clock.lead,
            builds: input
                .header
                .build_ids()
                .take(MOST_BUILDS)
                .map(|(path, id)| (path.into(), id))
                .collect(),
            ..Self::default()
        }
    }

    /// Takes in a record that has no place in time.
    pub fn learn(&mut self, record: &[u8]) {
        if wire::kind(record) == kinds::BUILD_ID && self.builds.len() < MOST_BUILDS {
            self.builds.extend(header::build_id(record).map(|(path, id)| (path.into(), id)));
        } else if let Some((_, Role::Piece, piece)) = notes::read(record) {
            self.pieces.add(piece);
        }
    }

    pub fn decode(&mut self, record: &[u8], each: &mut impl FnMut(&Record<'_>)) -> Result<()> {
        let lead = self.clock_lead;
        if wire::kind(record) == perf::PERF_RECORD_SAMPLE {
            return self.sample(record, None, each);
        }
        let mut emit = |stamp: Stamp, body: Body<'_>| each(&stamped(stamp, lead, body));
        if let Some((stamp, role, bytes)) = notes::read(record) {
            let time = Timestamp(stamp.time.0.saturating_sub_signed(lead));
            return self.note(time, role, bytes, |body| emit(stamp, body));
        }
        let (_, &layout) = self.layouts.of(record)?;
        match wire::kind(record) {
            perf::PERF_RECORD_CALLCHAIN_DEFERRED => {
                let (mut body, stamp) = layout.split_trailer(record).ok_or_else(too_short)?;
                let (cookie, count) = body.word().zip(body.word()).ok_or_else(too_short)?;
                let frames = body.words(count).ok_or_else(too_short)?;
                self.join(stamp.tid, Some((cookie, frames)), each)?;
            }
            kind @ (perf::PERF_RECORD_LOST | perf::PERF_RECORD_LOST_SAMPLES) => {
                let (mut body, stamp) = layout.split_trailer(record).ok_or_else(too_short)?;
                let is_total = kind == perf::PERF_RECORD_LOST_SAMPLES;
                let count = body
                    .words(u64::from(!is_total))
                    .and_then(|_| body.word())
                    .ok_or_else(too_short)?;
                let (before, sum) =
                    (self.lost[0].max(self.lost[1]), &mut self.lost[usize::from(is_total)]);
                *sum = sum.saturating_add(count);
                if *sum > before {
                    emit(stamp, Body::LostEvents(*sum - before));
                }
            }
            perf::PERF_RECORD_THROTTLE => self.was_throttled = true,
            _ => {
                let Some(Record { time, cpu, pid, tid, mut body }) =
                    wire::context(&layout, record).ok_or_else(too_short)?
                else {
                    return Ok(());
                };
                if let Body::Mapping(mapping) = &mut body
                    && mapping.identity.build_id().is_none()
                    && self.channels.is_empty()
                {
                    mapping.identity =
                        self.builds.get(mapping.path).copied().unwrap_or(mapping.identity);
                }
                if matches!(body, Body::Gone | Body::Renamed { by_exec: true, .. }) {
                    self.join(tid, None, each)?;
                }
                each(&stamped(Stamp { pid, tid, time, cpu, id: 0 }, lead, body));
            }
        }
        Ok(())
    }

    /// Passes on a thread's samples that have waited, with the frames that have come under their cookie.
    fn join(
        &mut self,
        tid: Tid,
        frames: Option<(u64, &[u8])>,
        each: &mut impl FnMut(&Record<'_>),
    ) -> Result<()> {
        for (cookie, record) in self.deferred.release(tid) {
            let own = frames
                .filter(|(theirs, _)| *theirs == cookie)
                .map_or(&[][..], |(_, frames)| frames);
            self.sample(&record, Some(own), each)?;
        }
        Ok(())
    }

    /// No more records follow.
    pub fn finish(&mut self, each: &mut impl FnMut(&Record<'_>)) -> Result<()> {
        self.deferred.threads().into_iter().try_for_each(|tid| self.join(tid, None, each))
    }

    /// The bytes of the message that ends with these.
    #[inline]
    fn whole<'b>(&mut self, last: &'b [u8]) -> Cow<'b, [u8]> {
        if self.parts.is_empty() {
            return last.into();
        }
        [&std::mem::take(&mut self.parts), last].concat().into()
    }

    fn note(
        &mut self,
        time: Timestamp,
        role: Role,
        bytes: &[u8],
        mut emit: impl FnMut(Body<'_>),
    ) -> Result<()> {
        match role {
            Role::Note => {}
            Role::Part => {
                self.parts.extend_from_slice(bytes);
                ensure!(
                    self.parts.len() <= notes::LARGEST,
                    "is part of something larger than 16 MiB"
                );
                return Ok(());
            }
            Role::Manifest | Role::ManifestPart | Role::Piece => return Ok(()),
        }
        let mut note: Note = message(&self.whole(bytes))?;
        self.pieces.restore(&mut note.copied)?;
        let comm = Comm::new(&note.comm);
        match note.fact {
            Some(Fact::Signal(info)) => {
                emit(Body::Signal { comm, info: &info, copied: Slots(&note.copied) })
            }
            Some(Fact::Switch(is_outsider)) => {
                emit(Body::Switch { comm, is_outsider, copied: Slots(&note.copied) })
            }
            Some(Fact::Exchange(exchange)) => {
                emit(Body::Exchange { comm, exchange: &exchange, copied: Slots(&note.copied) })
            }
            Some(Fact::Exec(former)) => emit(Body::Exec { comm, former_tid: Tid(former) }),
            Some(Fact::Death(notes::Death {
                status,
                process_status,
                last_thread,
                in_call,
                cpu_time,
            })) => emit(Body::Death(Death {
                comm,
                status,
                process_status,
                last_thread,
                in_call,
                cpu_time,
            })),
            Some(Fact::JitNames(lines)) => emit(Body::JitNames(&lines)),
            Some(Fact::LostContext(count)) => emit(Body::LostContext(count)),
            Some(Fact::Submission(stored)) => emit(Body::Submission(stored.read(comm))),
            Some(Fact::Completion(stored)) => emit(Body::Completion(stored.read())),
            Some(Fact::Machine(machine)) => emit(Body::Machine(&machine)),
            Some(Fact::Running(running)) => emit(Body::Running {
                parent: running.parent.map(crate::model::Pid),
                command: &running.command,
            }),
            Some(Fact::Suspension(notes::Suspension { age, is_abandoned })) => {
                let entered = Timestamp(time.0.saturating_sub(age));
                emit(Body::Suspension(crate::model::Suspension { entered, is_abandoned }))
            }
            Some(Fact::End(end)) => self.ending = Some((time, end.warnings)),
            None => {}
        }
        Ok(())
    }

    /// `joined` are the program's frames for a sample that has waited for them. They may not have come.
    fn sample(
        &mut self,
        record: &[u8],
        joined: Option<&[u8]>,
        each: &mut impl FnMut(&Record<'_>),
    ) -> Result<()> {
        let (index, &layout) = self.layouts.of(record)?;
        let parts = layout.split(record).ok_or_else(too_short)?;
        if let (Some(cookie), None) = (deferred::cookie(parts.call_chain), joined)
            && self.deferred.hold(parts.stamp.tid, cookie, record)
        {
            return Ok(());
        }
        let lead = self.clock_lead;
        let mut emit = |body: Body<'_>| each(&stamped(parts.stamp, lead, body));
        let stack = parts.stack().ok_or_else(too_short)?;
        let (mut raw, mut noted) = (parts.raw, None);
        if let Some(content) =
            self.channels.get(index).map(|channel| Content::try_from(channel.content))
        {
            let added;
            (raw, added) = notes::split_raw(raw).ok_or_else(too_short)?;
            let added = self.whole(added);
            let is_plain = content == Ok(Content::Kernel)
                || (content == Ok(Content::Probe) && !self.with_values);
            let extra = &mut self.extra;
            extra.clear();
            if is_plain {
                let Outline { depth, stack_end, stack_slots } = message(&added)?;
                (extra.depth, extra.stack_end, extra.stack_slots) = (depth, stack_end, stack_slots);
            } else {
                extra.read(&added).ok_or_else(|| anyhow!(UNREADABLE))?;
            }
            if layout.has(perf::PERF_SAMPLE_CALLCHAIN) {
                self.pieces.restore(&mut extra.copied)?;
                self.pieces.restore(&mut extra.stack_slots)?;
            }
            match content {
                Ok(content @ (Content::CallEntry | Content::CallExit)) => {
                    return self
                        .call(content, parts.stamp.tid, raw, [parts.call_chain, stack], emit)
                        .ok_or_else(too_short);
                }
                Ok(content) => {
                    let (depth, stack_end) =
                        (extra.depth as usize, StackEnd::numbered(extra.stack_end));
                    let stack_slots = std::mem::take(&mut extra.stack_slots);
                    if self.is_version_1 && !is_plain {
                        extra.copied = version1::slots(&message(&added)?);
                    }
                    let call = (!is_plain).then(|| RecordedCall {
                        is_return: content != Content::Probe,
                        duration: extra.duration,
                        copied: std::mem::take(&mut extra.copied),
                    });
                    noted = Some(Noted { depth, stack_end, stack_slots, call });
                }
                Err(_) => bail!("is of a kind that only a newer rtrace can read"),
            }
        }
        let has_call_sites = layout.has_call_branches() && !parts.branches.is_empty();
        self.fill_call_chain(&parts, has_call_sites, joined.unwrap_or_default());
        let privilege = wire::privilege(record);
        self.elsewhere += u64::from(privilege == Privilege::Elsewhere);
        let registers = match parts.registers {
            Some((abi, words)) if self.unwinds[index] => {
                our_registers(layout.sample_regs_user, words).map(|ours| (abi, ours))
            }
            _ => None,
        };
        emit(Body::Sample(Sample {
            source: index,
            ip: ProcessAddress(parts.ip),
            privilege,
            has_call_sites,
            data_address: parts.data_address,
            period: parts.period,
            raw,
            call_chain: &self.call_chain,
            registers: registers.as_ref().map(|(abi, words)| (*abi, &words[..])),
            stack,
            noted: noted.as_ref(),
            repeats: 0,
        }));
        Ok(())
    }

    #[inline]
    fn fill_call_chain(&mut self, parts: &Parts<'_>, has_call_sites: bool, joined: &[u8]) {
        let chain = &mut self.call_chain;
        chain.resize(parts.call_chain.len() / 8, 0);
        bytemuck::cast_slice_mut(chain).copy_from_slice(parts.call_chain);
        if deferred::cookie(parts.call_chain).is_some() {
            chain.pop();
            if joined.is_empty() {
                self.unjoined += 1;
            } else {
                chain.pop();
                chain.push(perf::PERF_CONTEXT_USER);
                let frames = joined.chunks_exact(8).map(little_endian);
                chain.extend(frames.filter(|&entry| entry != perf::PERF_CONTEXT_USER));
            }
        }
        if has_call_sites
            && let Some(mark) = chain.iter().position(|&entry| entry == perf::PERF_CONTEXT_USER)
        {
            chain.truncate(mark + 2);
            chain.extend(parts.branches.chunks_exact(24).map(|branch| little_endian(&branch[..8])));
        }
    }

    #[inline]
    fn call(
        &mut self,
        content: Content,
        tid: Tid,
        raw: &[u8],
        [chain, stack]: [&[u8]; 2],
        mut emit: impl FnMut(Body<'_>),
    ) -> Option<()> {
        let (mut fields, extra) = (Cursor(raw), &mut self.extra);
        let (_common, number) = (fields.word()?, fields.word()?);
        if !stack.is_empty() {
            Slots::append(&mut extra.copied, SlotKind::Stack, extra.stack_pointer, stack);
        }
        // A system call's chain has only the program's part, after that part's marker.
        if let Some(addresses) = chain.get(8..) {
            Slots::append(&mut extra.copied, SlotKind::Chain, extra.stack_end.into(), addresses);
        }
        if content == Content::CallExit {
            if let Some(short) = &mut self.short_structures {
                short.complete_exit(tid, &mut extra.copied);
            }
            let (result, copied) = (fields.word()? as i64, Slots(&extra.copied));
            emit(Body::CallExit(CallExit { result, killed: extra.killed, copied }));
            return Some(());
        }
        let abi = if extra.is_compat { Abi::Compat } else { Abi::Native };
        let (number, registers) = (number as u32, bytemuck::pod_read_unaligned(fields.words(6)?));
        if let Some(short) = &mut self.short_structures {
            short.complete_entry(tid, (abi, number), &registers, &mut extra.copied);
        }
        emit(Body::CallEntry(CallEntry {
            abi,
            number,
            registers,
            stack_pointer: extra.stack_pointer,
            comm: Comm::new(&extra.comm),
            entered_earlier: extra.entered_earlier,
            depth: extra.depth as usize,
            copied: Slots(&extra.copied),
        }));
        Some(())
    }
}

#[cold]
fn too_short() -> anyhow::Error {
    anyhow!("is too short for what it says that it holds")
}

#[inline]
fn message<M: Message + Default>(bytes: &[u8]) -> Result<M> {
    M::decode(bytes).map_err(|_| anyhow!(UNREADABLE))
}

#[inline]
fn stamped(
    Stamp { pid, tid, time, cpu, .. }: Stamp,
    clock_lead: i64,
    body: Body<'_>,
) -> Record<'_> {
    let time = Timestamp(if time.0 == 0 { 0 } else { time.0.saturating_sub_signed(clock_lead) });
    Record { time, cpu, pid, tid, body }
}

/// The words that our own mask would have given. None if any is missing.
fn our_registers(mask: u64, words: &[u8]) -> Option<Vec<u8>> {
    let bits = (0..u64::BITS).filter(|bit| mask >> bit & 1 == 1);
    let wanted =
        bits.zip(words.chunks_exact(8)).filter(|(bit, _)| arch::PERF_REGISTER_MASK >> bit & 1 == 1);
    (mask & arch::PERF_REGISTER_MASK == arch::PERF_REGISTER_MASK)
        .then(|| wanted.map(|(_, word)| word).collect::<Vec<_>>().concat())
}
