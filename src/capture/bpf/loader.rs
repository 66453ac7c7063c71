//! Loading the compiled program: `aya-obj` parses and links it, and the kernel's BTF gives the
//! offsets of the fields that it reads.

use std::collections::HashMap;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use aya_obj::btf::BtfFeatures;
use aya_obj::generated::{
    BPF_F_MMAPABLE, BPF_PSEUDO_KFUNC_CALL, bpf_attach_type, bpf_func_id, bpf_insn, bpf_prog_type,
};
use object::{Object, ObjectSymbol};

use super::layouts::{DISABLE_PREEMPTION, ENABLE_PREEMPTION};
use super::prune::{Constants, plain, prune};
use super::switches;
use super::sys::{self, Map};
use crate::os::btf::KernelTypes;

#[repr(C, align(8))]
struct Aligned<T: ?Sized>(T);
#[cfg(target_arch = "aarch64")]
static COMPILED: &Aligned<[u8]> = &Aligned(*include_bytes!("program/aarch64.o"));
#[cfg(not(target_arch = "aarch64"))]
static COMPILED: &Aligned<[u8]> = &Aligned(*include_bytes!("program/x86_64.o"));

/// Structures and fields that a kernel has only with IPv6, Unix sockets, io_uring or seccomp,
/// or with the scheduler's groups.
const OPTIONAL: [&str; 8] = [
    "unix_",
    "sock_common__skc_v6",
    "io_",
    "trace_event_raw_io_",
    "task_struct__seccomp",
    "cfs_rq__",
    "task_struct__se__cfs_rq",
    "task_struct__thread_info__preempt",
];
/// Those that it has only with uprobes.
const OF_UPROBES: [&str; 3] = ["uprobe_", "trace_uprobe", "task_struct__utask"];
const MISSING: u32 = u32::MAX;
const CONSTANTS: &str = ".rodata";

#[derive(Clone, Copy)]
pub enum Kind {
    /// A raw one.
    Tracepoint,
    TraceEvent,
    /// It may sleep.
    Uprobe,
    /// The same, for those that are attached in bulk.
    Uprobes,
    Kprobe,
    /// At the returns of many kernel functions.
    KernelReturns,
    /// At a counter's overflow.
    Sample,
    /// Over all tasks.
    Iterator,
    /// It is run by a call of ours, and may sleep.
    #[cfg(test)]
    Called,
}

pub enum MapSize<'a> {
    AsDeclared,
    /// Another loader's map stands in for it.
    Existing(&'a Map),
    Entries(u32),
    /// Entries, and the size of each.
    Values(u32, u32),
    /// The settings rule out every path to it.
    Unused,
}

/// The program as it fits this kernel, which is the same for every run and every instance.
pub struct Compiled {
    object: aya_obj::Object,
    btf: Arc<OwnedFd>,
    pub kernel: Arc<KernelTypes>,
}

pub struct Loader {
    object: aya_obj::Object,
    maps: HashMap<String, Map>,
    /// What the map of constants holds.
    constants: Vec<u8>,
    btf: Arc<OwnedFd>,
    kernel: Arc<KernelTypes>,
}

/// The symbols by which the program asks for the offsets of fields.
fn offset_symbols() -> Result<Vec<&'static str>> {
    let elf = object::File::parse(&COMPILED.0)?;
    let names = elf.symbols().filter_map(|symbol| symbol.name().ok());
    Ok(names.filter(|name| name.starts_with("offset_")).collect())
}

fn kernel_types(symbols: &[&str]) -> Result<KernelTypes> {
    let structures: Vec<_> = symbols.iter().filter_map(|name| path_of(name).next()).collect();
    let functions = [
        "bpf_iter_task",
        "bpf_preempt_disable",
        "bpf_preempt_enable",
        super::bulk::SIGN_OF_SOUND_LINKS,
        super::origins::SIGN_OF_SUPPORT,
        switches::SIGN_OF_EXIT_TRACEPOINT,
        super::tracepoints::SIGN_OF_PREEMPTED_CALLS,
    ];
    KernelTypes::read(
        &[&structures[..], &switches::STRUCTURES].concat(),
        &[&functions[..], &URING_TRACEPOINTS, &switches::VARIABLES].concat(),
    )
}

/// The functions by which the kernel runs a program at them.
const URING_TRACEPOINTS: [&str; 2] =
    ["__bpf_trace_io_uring_submit_req", "__bpf_trace_io_uring_complete"];

/// The tracepoint of submissions, and the program that fits that of completions.
pub fn uring_hooks(kernel: &KernelTypes) -> Result<[&'static str; 2]> {
    for symbol in offset_symbols()?.into_iter().filter(|symbol| is_among(symbol, &["io_"])) {
        ensure!(
            offset_of(kernel, symbol)? != MISSING,
            "{}; --io-uring needs CONFIG_IO_URING",
            lacks(symbol)
        );
    }
    let [submission, completion] = URING_TRACEPOINTS.map(|name| kernel.parameter_count(name));
    Ok([
        if submission.is_some() { "io_uring_submit_req" } else { "io_uring_submit_sqe" },
        match completion.context("this kernel has no tracepoint io_uring_complete")? {
            ..=4 => "io_uring_complete",
            _ => "io_uring_complete_by_fields",
        },
    ])
}

pub fn check_uprobe_fields(kernel: &KernelTypes) -> Result<()> {
    for symbol in offset_symbols()?.into_iter().filter(|symbol| is_among(symbol, &OF_UPROBES)) {
        ensure!(offset_of(kernel, symbol)? != MISSING, lacks(symbol));
    }
    Ok(())
}

impl Compiled {
    pub fn new() -> Result<Self> {
        let fields = offset_symbols()?;
        let kernel = Arc::new(kernel_types(&fields)?);
        let mut object = aya_obj::Object::parse(&COMPILED.0)?;
        let offsets = fields
            .iter()
            .map(|name| Ok(offset_of(&kernel, name)?.to_le_bytes()))
            .collect::<Result<Vec<_>>>()?;
        let constants = fields.iter().zip(&offsets);
        object
            .patch_map_data(constants.map(|(name, value)| (*name, (&value[..], true))).collect())?;

        // Linux 6.1 has every feature that is asked about here.
        let features = BtfFeatures::new(true, true, true, false, true, true, true, true);
        let btf = object
            .fixup_and_sanitize_btf(&features)?
            .context("the BPF program has no types")?
            .to_bytes();
        let btf = Arc::new(sys::load_btf(&btf).context("cannot use BPF")?);
        // The kernel has the types now, and is given no lines. Without them a copy is cheap.
        (object.btf, object.btf_ext) = (None, None);
        object.functions.values_mut().for_each(|it| it.line_info = Default::default());
        Ok(Self { object, btf, kernel })
    }
}

impl Loader {
    /// Creates the maps, and links the named programs against them.
    pub fn new<'a>(
        settings: &[u8],
        programs: &[&str],
        compiled: &Compiled,
        size_of: impl Fn(&str) -> MapSize<'a>,
    ) -> Result<Self> {
        let mut object = compiled.object.clone();
        object.programs.retain(|name, _| programs.contains(&name.as_str()));
        object.patch_map_data([("settings", (settings, true))].into_iter().collect())?;
        let mut definitions = std::mem::take(&mut object.maps);
        let mut maps = HashMap::new();
        for (name, map) in &mut definitions {
            match size_of(name) {
                MapSize::Unused => continue,
                MapSize::Existing(map) => {
                    maps.insert(name.clone(), map.clone());
                    continue;
                }
                MapSize::AsDeclared => {}
                MapSize::Entries(count) => map.set_max_entries(count),
                MapSize::Values(count, size) => {
                    map.set_max_entries(count);
                    map.set_value_size(size);
                }
            }
            let created = Map::create(map, if name == ".bss" { BPF_F_MMAPABLE } else { 0 });
            let created = created.with_context(|| format!("cannot create the BPF map {name}"))?;
            if name.starts_with(".rodata") {
                created.update(&[0_u32], map.data())?;
                created.freeze()?;
            }
            maps.insert(name.clone(), created);
        }

        let stand_in = maps.get("ring_0").context("the BPF program has no ring")?;
        let code = object.functions.keys().map(|(section, _)| *section).collect();
        let linked = definitions.iter().map(|(name, map)| {
            (name.as_str(), maps.get(name).unwrap_or(stand_in).as_fd().as_raw_fd(), map)
        });
        object.relocate_maps(linked, &code)?;
        object.relocate_calls(&code)?;
        let constants = definitions.get(CONSTANTS).context("there are no settings")?.data().into();
        let (btf, kernel) = (compiled.btf.clone(), compiled.kernel.clone());
        Ok(Self { object, maps, constants, btf, kernel })
    }

    pub fn map(&self, name: &str) -> Result<&Map> {
        self.maps.get(name).with_context(|| format!("the BPF program has no map {name}"))
    }

    pub fn program(&self, name: &str, kind: Kind) -> Result<OwnedFd> {
        let function = self
            .object
            .programs
            .get(name)
            .and_then(|program| self.object.functions.get(&program.function_key()))
            .with_context(|| format!("there is no BPF program {name}"))?;
        let mut program = sys::Program {
            instructions: function.instructions.clone(),
            functions: function.func_info.func_info.clone(),
            kind: bpf_prog_type::BPF_PROG_TYPE_KPROBE,
            may_sleep: false,
            bulk_kind: match kind {
                Kind::Uprobes => Some(bpf_attach_type::BPF_TRACE_UPROBE_MULTI),
                Kind::KernelReturns => Some(bpf_attach_type::BPF_TRACE_KPROBE_MULTI),
                _ => None,
            },
            license: &self.object.license,
            btf: self.btf.as_fd(),
            iterator: None,
        };
        match kind {
            Kind::Tracepoint => program.kind = bpf_prog_type::BPF_PROG_TYPE_RAW_TRACEPOINT,
            Kind::TraceEvent => program.kind = bpf_prog_type::BPF_PROG_TYPE_TRACEPOINT,
            Kind::Uprobe | Kind::Uprobes => program.may_sleep = true,
            Kind::Kprobe | Kind::KernelReturns => {}
            Kind::Sample => program.kind = bpf_prog_type::BPF_PROG_TYPE_PERF_EVENT,
            Kind::Iterator => {
                let iterator = self.kernel.function_id("bpf_iter_task");
                program.iterator = Some(iterator.context("the kernel cannot list its tasks")?);
                program.kind = bpf_prog_type::BPF_PROG_TYPE_TRACING;
            }
            #[cfg(test)]
            Kind::Called => {
                (program.kind, program.may_sleep) = (bpf_prog_type::BPF_PROG_TYPE_SYSCALL, true)
            }
        }
        for instruction in &mut program.instructions {
            self.resolve(instruction, kind, program.may_sleep);
        }
        let constants =
            Constants { map: self.map(CONSTANTS)?.as_fd().as_raw_fd(), bytes: &self.constants };
        prune(&mut program.instructions, &mut program.functions, constants);
        if program.may_sleep {
            keep_on_task_stack(&mut program);
        }
        sys::load_program(&program)
            .with_context(|| format!("the kernel refused the BPF program {name}"))
    }

    /// Turns a call of what only newer kernels have into one of their function, or into nothing.
    /// The verifier also refuses a call that sleeps, even where the settings rule it out.
    fn resolve(&self, instruction: &mut bpf_insn, kind: Kind, may_sleep: bool) {
        const CALL: u8 = 0x85;
        const SET_RESULT: u8 = 0xb7;
        const READ_TASK: i32 = bpf_func_id::BPF_FUNC_copy_from_user_task as i32;
        let function = match (instruction.code, instruction.src_reg(), instruction.imm) {
            (CALL, 0, DISABLE_PREEMPTION | ENABLE_PREEMPTION)
                if matches!(kind, Kind::TraceEvent | Kind::Sample) =>
            {
                None
            }
            (CALL, 0, DISABLE_PREEMPTION) => self.kernel.function_id("bpf_preempt_disable"),
            (CALL, 0, ENABLE_PREEMPTION) => self.kernel.function_id("bpf_preempt_enable"),
            (CALL, 0, READ_TASK) if !may_sleep => None,
            _ => return,
        };
        match function {
            Some(id) => {
                instruction.set_src_reg(BPF_PSEUDO_KFUNC_CALL as u8);
                instruction.imm = id as i32;
            }
            None => (instruction.code, instruction.imm) = (SET_RESULT, -1),
        }
    }
}

/// From Linux 6.13 a program's stack is one for each CPU. A uprobe's program can sleep or be
/// preempted, and the next hit on that CPU then overwrites its variables. Only a program with a tail
/// call stays on its task's stack, so this puts one at the start, where it is never reached.
fn keep_on_task_stack(program: &mut sys::Program<'_>) {
    const SET: u8 = 0xb7;
    const JUMP_IF_EQUAL: u8 = 0x15;
    const CALL: u8 = 0x85;
    let tail_call = bpf_func_id::BPF_FUNC_tail_call as i32;
    let start = [plain(SET, 0, 0, 0), plain(JUMP_IF_EQUAL, 0, 1, 0), plain(CALL, 0, 0, tail_call)];
    program.instructions.splice(..0, start);
    for function in program.functions.iter_mut().skip(1) {
        function.insn_off += start.len() as u32;
    }
}

/// `offset_a__b__c` is the field `b.c` of `struct a`.
fn path_of(symbol: &str) -> impl Iterator<Item = &str> {
    symbol.trim_start_matches("offset_").split("__")
}

fn offset_of(kernel: &KernelTypes, symbol: &str) -> Result<u32> {
    let parts: Vec<_> = path_of(symbol).collect();
    let (structure, fields) = parts.split_first().context("an offset has no name")?;
    // The kernel marks a field as internal with leading underscores, which would end a part here.
    let internal = || match fields {
        [only] => kernel.offset(structure, [format!("__{only}").as_str()]),
        _ => None,
    };
    match kernel.offset(structure, fields.iter().copied()).or_else(internal) {
        Some(offset) => Ok(offset),
        None if is_among(symbol, &OPTIONAL) || is_among(symbol, &OF_UPROBES) => Ok(MISSING),
        None => bail!(lacks(symbol)),
    }
}

fn is_among(symbol: &str, prefixes: &[&str]) -> bool {
    prefixes.iter().any(|prefix| symbol["offset_".len()..].starts_with(prefix))
}

fn lacks(symbol: &str) -> String {
    format!("this kernel has no field {}", path_of(symbol).collect::<Vec<_>>().join("."))
}

#[cfg(test)]
mod tests {
    use object::ObjectSection;

    use super::*;

    #[test]
    fn the_compiled_program_is_that_of_the_current_source() {
        let folder =
            std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/src/capture/bpf/program"))
                .unwrap();
        let mut sources: Vec<_> = folder.map(|entry| entry.unwrap().path()).collect();
        sources.retain(|path| path.extension().is_some_and(|kind| kind == "c" || kind == "h"));
        sources.sort_by_key(|path| (path.extension().unwrap().to_owned(), path.clone()));
        let text: Vec<u8> = sources.iter().flat_map(|path| std::fs::read(path).unwrap()).collect();

        let elf = object::File::parse(&COMPILED.0).unwrap();
        let stored = elf.section_by_name("checksum").unwrap().data().unwrap();
        assert_eq!(
            stored,
            crc32fast::hash(&text).to_le_bytes(),
            "run src/capture/bpf/program/build.sh"
        );
    }
}
