//! `libcall:` events: from a function's name to the calls that a file makes to it.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::rc::Rc;

use anyhow::{Result, bail};

use super::call_sites::{CallSite, CallSites};
use super::debug::uses_result;
use super::left_out::LeftOut;
use super::library::{Files, ProbeFile};
use super::notation::Context;
use super::pattern::Pattern;
use super::point::{CodePoint, Described, Ending, Linkage, Role};
use super::returns::{Exit, ExitKind};
use super::target::{Target, check_count};
use super::{Argument, prototypes};
use crate::arch::{self, Returned};
use crate::binary::{Imports, readable_name};
use crate::error::suggestion;
use crate::fetch::Type;
use crate::model::{FileAddress, Home, Operand};

/// The compiler's own start-up code calls these in every file, so a glob passes over them.
const OF_START_UP: [&[u8]; 5] = [
    b"__libc_start_main",
    b"__cxa_finalize",
    b"__gmon_start__",
    b"_ITM_registerTMCloneTable",
    b"_ITM_deregisterTMCloneTable",
];
/// What follows a call of these is other code, which a jump can reach.
const NEVER_RETURN: [&str; 12] = [
    "exit",
    "_exit",
    "_Exit",
    "abort",
    "pthread_exit",
    "longjmp",
    "_longjmp",
    "siglongjmp",
    "__longjmp_chk",
    "__cxa_throw",
    "__cxa_rethrow",
    "_Unwind_Resume",
];
const RETURN_TWICE: [&[u8]; 4] = [b"setjmp", b"_setjmp", b"sigsetjmp", b"__sigsetjmp"];

/// One instruction that calls a function of another file.
pub struct LibraryCall {
    pub file: Rc<ProbeFile>,
    pub(super) site: CallSite,
    pub(super) callee: Rc<Callee>,
    /// None where it returns, but no probe can see that.
    pub(super) exits: Option<Vec<(FileAddress, Exit)>>,
    /// In place of its one exit, where nothing but a word of result is read.
    pub(super) cheaper_exit: Option<FileAddress>,
    /// The places in its file that `longjmp` comes to.
    pub(super) landings: Rc<[(FileAddress, Exit)]>,
}

pub(super) struct Callee {
    pub name: String,
    /// In the library that defines it, if that is known.
    entry: Option<CodePoint>,
    /// These two take long to work out, and are the same for all of its calls.
    parameters: OnceCell<Vec<Argument>>,
    ending: OnceCell<Ending>,
}

pub(super) fn find(
    files: &mut Files<'_>,
    text: &str,
    from: Option<&str>,
    left_out: &mut LeftOut,
) -> Result<Vec<(String, Target)>> {
    let (pattern, callers, loaded) = (Pattern::new(text), files.callers(from)?, files.loaded());
    let libraries = files.open_all(loaded.into_iter());
    let (mut found, mut all_names) = (Vec::new(), Vec::new());
    for file in &callers {
        let imports = Imports::of(&file.binary.elf);
        all_names.extend(imports.names.values().map(|name| readable_name(name)));
        let matching = |(slot, symbol): (&FileAddress, &&'_ [u8])| {
            let is_passed = left_out.excludes(None, symbol)
                || (pattern.is_glob() && OF_START_UP.contains(symbol));
            if is_passed { None } else { Some((*slot, pattern.matches(symbol)?)) }
        };
        let wanted: HashMap<_, _> = imports.names.iter().filter_map(matching).collect();
        if !wanted.is_empty() {
            found.extend(calls_in(file, &imports, wanted, &libraries, left_out));
            check_count(found.len())?;
        }
    }
    let caller = callers.iter().map(|file| file.name()).collect::<Vec<_>>().join(", ");
    if all_names.is_empty() {
        bail!(
            "{caller} is linked statically, and so calls no library; probe its functions with uprobe:PATH:{text}"
        );
    } else if found.is_empty() {
        bail!("{caller} makes no such call{}", suggestion(text, all_names));
    }
    Ok(found
        .into_iter()
        .map(|call| (format!("libcall:{}", call.callee.name), Target::Call(call)))
        .collect())
}

/// `wanted` has the names of the functions, by their slots.
fn calls_in(
    file: &Rc<ProbeFile>,
    imports: &Imports<'_>,
    wanted: HashMap<FileAddress, String>,
    libraries: &[Rc<ProbeFile>],
    left_out: &mut LeftOut,
) -> Vec<LibraryCall> {
    let mut entries = entries(libraries, wanted.keys().map(|slot| imports.names[slot]));
    let callee = |(slot, name): (FileAddress, String)| {
        let entry = entries
            .remove(imports.names[&slot])
            .map(|point| CodePoint { function: name.clone(), ..point });
        (
            slot,
            Rc::new(Callee { name, entry, parameters: OnceCell::new(), ending: OnceCell::new() }),
        )
    };
    let callees: HashMap<_, _> = wanted.into_iter().map(callee).collect();
    let mut all = CallSites::new(&file.binary, imports);
    let sites = std::mem::take(&mut all.sites);
    let exit = |comes_back, owners, is_landing| {
        let kind = ExitKind::AfterCall { comes_back, is_landing };
        Some((all.place_for_return(comes_back)?, Exit { kind, owners }))
    };
    let landings = sites.iter().filter(|site| RETURN_TWICE.contains(&imports.names[&site.slot]));
    let landings: Rc<[_]> =
        landings.filter_map(|site| exit(site.comes_back?, Vec::new(), true)).collect();
    let mut calls = Vec::new();
    for site in sites {
        let Some(callee) = callees.get(&site.slot).cloned() else { continue };
        if !all.can_probe(site.address) {
            left_out.add(&format!("{} at {:#x}", callee.name, site.address.0));
            continue;
        }
        let never_returns = NEVER_RETURN.contains(&callee.name.as_str())
            || site.comes_back.is_some_and(|next| all.never_returns_to(next));
        let addresses =
            if never_returns { Default::default() } else { all.return_addresses(&site) };
        let exits: Vec<_> =
            addresses.into_iter().filter_map(|next| exit(next, vec![site.slot], false)).collect();
        let is_seen = never_returns || site.comes_back.is_none() || !exits.is_empty();
        // A landing at the exact place would end the call first.
        let may_move = !RETURN_TWICE.contains(&imports.names[&site.slot]);
        let cheaper_exit = match site.comes_back {
            Some(next) if may_move => all.cheaper_return(next),
            _ => None,
        };
        let (file, exits, landings) = (file.clone(), is_seen.then_some(exits), landings.clone());
        calls.push(LibraryCall { file, site, callee, exits, cheaper_exit, landings });
    }
    calls
}

/// Each function's entry in the first library that has it, which is the one that the loader takes.
fn entries<'n>(
    libraries: &[Rc<ProbeFile>],
    names: impl Iterator<Item = &'n [u8]>,
) -> HashMap<&'n [u8], CodePoint> {
    let (mut missing, mut found) =
        (std::collections::HashSet::<_>::from_iter(names), HashMap::new());
    for file in libraries {
        let symbols = file.binary.own_symbols();
        let mut definitions = HashMap::<_, Vec<_>>::new();
        for symbol in symbols.all().iter().filter(|symbol| symbol.is_exported) {
            if let Some(name) = missing.get(symbol.name) {
                definitions.entry(*name).or_default().push(symbol);
            }
        }
        for (name, versions) in definitions {
            let start = versions[0].address;
            // The debug info there describes a resolver, or perhaps a version that is not the caller's.
            let is_plain =
                versions.iter().all(|found| !found.is_resolver && found.address == start);
            let linkage = Linkage { is_global: true, is_changed: false };
            let described = match super::folding::find(file, versions[0]) {
                _ if !is_plain => Described::Nowhere,
                Some(folded) => folded.described,
                None => Described::AtItsAddress,
            };
            let point = CodePoint {
                file: file.clone(),
                address: start,
                function: String::new(),
                only_return: false,
                role: Role::Entry { start, linkage },
                described,
                moved: None,
                is_optional: false,
            };
            missing.remove(name);
            found.insert(name, point);
        }
    }
    found
}

impl LibraryCall {
    pub(super) fn context(&self, deref: Option<u8>) -> Context<'_> {
        let abi = self.file.binary.elf.abi;
        let Some(entry) = &self.callee.entry else { return Context::bare(abi, true) };
        let mut context = entry.context(deref);
        if entry.file.is_libc() && deref != Some(0) {
            context.parameters.extend(prototypes::formatted(&self.callee.name, abi));
        }
        context
    }

    pub(super) fn parameters(&self, deref: Option<u8>) -> Vec<Argument> {
        self.callee.parameters.get_or_init(|| self.context(deref).parameters).clone()
    }

    pub(super) fn ending(&self, deref: Option<u8>) -> Ending {
        let word = self.file.binary.elf.abi.word_size();
        let result = Some((Type::Register(word), Returned::At(Home::of_word(arch::RESULT, word))));
        let entry = self.callee.entry.as_ref();
        let mut ending = entry
            .map_or(Ending { result, outputs: Vec::new(), parameters: Vec::new() }, |entry| {
                self.callee.ending.get_or_init(|| entry.ending(deref)).clone()
            });
        ending.outputs =
            ending.outputs.into_iter().map(|output| self.before_call(output)).collect();
        let has_moved = self.exits.iter().flatten().any(|(place, exit)| {
            matches!(exit.kind, ExitKind::AfterCall { comes_back, .. } if comes_back != *place)
        });
        match &mut ending.result {
            Some((kind @ Type::Register(_), _))
                if self.site.comes_back.is_some_and(|next| uses_result(&self.file, next)) =>
            {
                *kind = Type::Hex(word)
            }
            Some((_, Returned::Hidden(pointer))) => {
                pointer.operand = self.at_site(&pointer.operand)
            }
            // A probe moves past vector instructions, which may change a result.
            Some((_, Returned::At(home))) if has_moved => *home = home.clone().without_vectors(),
            _ => {}
        }
        ending
    }

    /// Where an argument is at the call, given where it is at the callee's first instruction.
    pub(super) fn before_call(&self, mut argument: Argument) -> Argument {
        argument.operands_mut().for_each(|operand| *operand = self.at_site(operand));
        argument
    }

    pub(super) fn at_site(&self, operand: &Operand) -> Operand {
        let pushed =
            self.site.comes_back.map_or(0, |_| arch::pushed_by_call(self.file.binary.elf.abi));
        operand.substituted(&|part| match part {
            // It is an address in the callee's file, and the probe knows only where the caller's is.
            Operand::Static(_) => Some(Operand::Unknown),
            _ => (*part == arch::STACK_POINTER).then(|| part.clone().plus(-(pushed as i64))),
        })
    }
}
