//! Finding the places in a file that a function's name, or a source line, stands for.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use anyhow::{Context as _, Result, anyhow, bail, ensure};

use super::left_out::LeftOut;
use super::library::{Files, ProbeFile};
use super::pattern::{Form, Pattern};
use super::point::{CodePoint, Described, Linkage, Role};
use super::target::{MOST_PLACES, Target, check_count};
use super::{debug, folding};
use crate::arch;
use crate::binary::{Binary, Dynamic, Symbol, readable_name};
use crate::error::{note, suggestion};
use crate::model::FileAddress;
use crate::spec::FileRef;

/// The C library sends these to the vDSO, which is no file and cannot be probed.
const IN_VDSO: [&str; 3] = ["time", "gettimeofday", "__gettimeofday"];

/// An instruction that is wanted, before it is known whether a probe may go there.
struct WantedPoint {
    address: FileAddress,
    function: String,
    role: Role,
    described: Described,
}

impl WantedPoint {
    fn new(address: FileAddress, function: String, role: Role) -> Self {
        Self { address, function, role, described: Described::AtItsAddress }
    }
}

pub(super) fn find(
    files: &mut Files<'_>,
    reference: &FileRef,
    text: &str,
    left_out: &mut LeftOut,
) -> Result<Vec<(String, Target)>> {
    let candidates = files.find(reference)?;
    let mut search = |file: &Rc<ProbeFile>, named: &ProbeFile| -> Result<Vec<_>> {
        let found = points(file, text, left_out)?.into_iter();
        Ok(found
            .map(|(label, point)| {
                (format!("{}:{label}", named.group(reference)), Target::Code(point))
            })
            .collect())
    };
    let found = candidates.iter().map(|file| search(file, file)).collect::<Result<Vec<_>>>()?;
    let (found, named): (Vec<_>, _) = (found.into_iter().flatten().collect(), &candidates[0]);
    if !found.is_empty() {
        return Ok(found);
    }

    let form = Form::parse(text)?;
    let pattern = Pattern::new(form.name);
    let exports = |file: &Rc<ProbeFile>| {
        file.binary
            .own_symbols()
            .all()
            .iter()
            .any(|symbol| symbol.is_exported && pattern.matches(symbol.name).is_some())
    };
    let loaded = files.loaded();
    let Some(holder) = files
        .open_all(loaded.into_iter())
        .into_iter()
        .find(|file| !Rc::ptr_eq(file, named) && exports(file))
    else {
        bail!("{}", missing(named, &form));
    };
    // glibc has folded several of its libraries into libc, and left empty ones behind.
    let depends = Dynamic::of(&named.binary.elf).needed.contains(&holder.name().as_bytes());
    let is_shell = named
        .binary
        .symbols()
        .all()
        .iter()
        .any(|symbol| symbol.name.ends_with(b"_version_placeholder"));
    if !(depends && is_shell) {
        bail!(
            "{} has no such function, but {} has: write {}:{text}",
            named.name(),
            holder.name(),
            holder.group(&FileRef::Path("".into()))
        );
    }
    note(format_args!(
        "{} has moved from {} to {}; probing it there",
        form.name,
        named.name(),
        holder.name()
    ));
    search(&holder, named)
}

fn missing(file: &ProbeFile, form: &Form<'_>) -> String {
    let symbols = file.binary.symbols().all();
    let versions = symbols
        .iter()
        .filter(|symbol| symbol.name == form.name.as_bytes() && !symbol.version.is_empty());
    let versions: BTreeSet<_> =
        versions.map(|symbol| String::from_utf8_lossy(symbol.version)).collect();
    if form.version.is_some() && !versions.is_empty() {
        return format!(
            "{} has it only in the versions {}",
            file.name(),
            versions.into_iter().collect::<Vec<_>>().join(", ")
        );
    }
    let near = suggestion(form.name, symbols.iter().map(|symbol| readable_name(symbol.name)));
    let is_stripped = near.is_empty() && symbols.iter().all(|symbol| symbol.is_exported);
    format!(
        "{} has no such function{near}{}",
        file.name(),
        if is_stripped { "; it is stripped, so install its debug symbols" } else { "" }
    )
}

/// Each with the part of its event's name that follows the colon.
pub(super) fn points(
    file: &Rc<ProbeFile>,
    text: &str,
    left_out: &mut LeftOut,
) -> Result<Vec<(String, CodePoint)>> {
    let binary = &file.binary;
    // A function can really be called x__return.
    let is_literal = text.ends_with("__return")
        && binary.symbols().all().iter().any(|symbol| symbol.name == text.as_bytes());
    let form = if is_literal {
        Form { name: text, version: None, offset: 0, line: None, only_return: false }
    } else {
        Form::parse(text)?
    };
    let pattern = Pattern::new(form.name);
    let places = match (form.line, form.address()) {
        (Some(line), _) => debug::line_addresses(file, form.name, line)?
            .into_iter()
            .map(|address| at_address(binary, address))
            .collect(),
        (_, Some(address)) => vec![at_given_address(binary, address)?],
        _ => by_name(file, &form, &pattern, left_out)?,
    };
    check_count(places.len())?;

    let mut points = Vec::new();
    for WantedPoint { address: wanted, function, role, described } in places {
        let label = if form.line.is_some() || form.address().is_some() {
            text.into()
        } else {
            form.label(&function)
        };
        match binary.code_around(wanted).and_then(|code| code.safe_place(wanted)) {
            Some((address, keeps_registers)) => {
                points.push((
                    label,
                    CodePoint {
                        file: file.clone(),
                        address,
                        function,
                        only_return: form.only_return,
                        role,
                        described,
                        moved: (address != wanted).then_some(keeps_registers),
                        is_optional: pattern.is_glob(),
                    },
                ));
            }
            None if matches!(role, Role::Inlined(_)) && pattern.is_glob() => {
                left_out.inlined_copies += 1
            }
            None if matches!(role, Role::Inlined(_)) => note(format_args!(
                "leaving out the inlined copy of {function} at {:#x}: it cannot be probed safely",
                wanted.0
            )),
            None if pattern.is_glob() => left_out.add(&function),
            None if binary.elf.bytes_at(wanted).is_some_and(arch::is_syscall) => bail!(
                "the instruction at {:#x} makes a system call, and a probe on it would crash the target; trace that call with -k, or probe the instruction before it",
                wanted.0
            ),
            None => bail!("the kernel cannot safely probe the instruction at {:#x}", wanted.0),
        }
    }
    Ok(points)
}

fn by_name(
    file: &ProbeFile,
    form: &Form<'_>,
    pattern: &Pattern,
    left_out: &mut LeftOut,
) -> Result<Vec<WantedPoint>> {
    /// A glob can match many that are folded.
    const MOST_NOTES: usize = 10;
    /// A glob that has more inlined copies than this does without them.
    const MOST_COPIES: usize = 4096;
    let (mut symbols, mut places, mut notes) =
        (matching_symbols(&file.binary, pattern, form), Vec::new(), 0..MOST_NOTES);
    symbols.retain(|address, _| {
        let aliases = file.binary.symbols().at(*address);
        !aliases.iter().any(|alias| left_out.excludes(Some(file), alias.name))
    });
    check_count(symbols.len())?;
    for (symbol, name) in symbols.into_values() {
        let folded = folding::find(file, symbol);
        if let Some(folded) = &folded
            && notes.next().is_some()
        {
            let more = if folded.others.len() > 3 {
                format!(" and {} more", folded.others.len() - 3)
            } else {
                String::new()
            };
            let others = folded.others[..folded.others.len().min(3)].join(", ");
            note(format_args!(
                "{name} was folded into one body with {others}{more}, so their calls cannot be told apart"
            ));
        }
        let described = folded.map_or(Described::AtItsAddress, |found| found.described);
        match symbol_places(&file.binary, symbol, name, form) {
            Ok(found) => {
                places.extend(found.into_iter().map(|place| WantedPoint { described, ..place }))
            }
            Err(_) if pattern.is_glob() => left_out.add(&readable_name(symbol.name)),
            Err(error) => return Err(error),
        }
    }
    if form.offset == 0 && form.version.is_none() {
        let mut copies = debug::inlined_copies(file, pattern, 64 * MOST_PLACES);
        copies.retain(|(_, name, _)| !left_out.excludes(Some(file), name.as_bytes()));
        if pattern.is_glob() && copies.len() > MOST_COPIES {
            left_out.inlined_copies += std::mem::take(&mut copies).len();
        }
        let copies = copies.into_iter();
        places.extend(
            copies
                .map(|(address, name, copy)| WantedPoint::new(address, name, Role::Inlined(copy))),
        );
    }
    Ok(places)
}

fn at_address(binary: &Binary, address: FileAddress) -> WantedPoint {
    let symbol = binary.symbols().containing(address);
    let function = symbol.map(|symbol| readable_name(symbol.name)).unwrap_or_default();
    match symbol.filter(|symbol| symbol.address == address) {
        Some(symbol) => entry(binary, address, function, symbol),
        None => WantedPoint::new(address, function, Role::Inside),
    }
}

/// A probe inside an instruction would change it, so the function is decoded from its start.
fn at_given_address(binary: &Binary, address: FileAddress) -> Result<WantedPoint> {
    ensure!(
        binary.elf.is_code(address),
        "the file has no code at that address; give it as nm or objdump shows it"
    );
    let code = binary.bounded_code_around(address).context("no symbol or unwind data covers that address, so it is not known where its instructions start")?;
    match code.instruction_at(address) {
        Some(start) if start == address => {}
        Some(start) => bail!("no instruction starts there; it is inside the one at {:#x}", start.0),
        None => bail!(
            "the code before that address cannot be decoded, so it is not known where its instructions start"
        ),
    }
    if binary.symbols().containing(address).is_some() {
        return Ok(at_address(binary, address));
    }
    // A part that was split off a function starts with that function's frame.
    let is_entry = code.start == address && !super::returns::has_frame(binary, address);
    let role = if is_entry {
        Role::Entry { start: address, linkage: Linkage::default() }
    } else {
        Role::Inside
    };
    Ok(WantedPoint::new(address, format!("{:#x}", address.0), role))
}

/// One for each address, under its most public name.
fn matching_symbols<'a>(
    binary: &'a Binary,
    pattern: &Pattern,
    form: &Form<'_>,
) -> BTreeMap<FileAddress, (&'a Symbol<'a>, String)> {
    let mut found = BTreeMap::new();
    for symbol in binary.symbols().all() {
        let is_asked_for = symbol.name == form.name.as_bytes();
        // Calls do not enter a function by the parts that the compiler split off it.
        let is_entry = symbol.is_function && !symbol.is_part();
        if (is_asked_for || is_entry)
            && form.version.is_none_or(|version| symbol.version == version.as_bytes())
            && let Some(name) = pattern.matches(symbol.name)
        {
            found.entry(symbol.address).or_insert((symbol, name));
        }
    }
    // In Go, an instance for one type only passes the call on to that for the type's shape.
    let is_shaped = |symbol: &Symbol| symbol.name.windows(9).any(|part| part == b"go.shape.");
    let shaped: BTreeSet<_> = found
        .values()
        .filter(|(symbol, _)| is_shaped(symbol))
        .map(|(_, name)| name.clone())
        .collect();
    found.retain(|_, (symbol, name)| is_shaped(symbol) || !shaped.contains(name));
    found
}

fn symbol_places(
    binary: &Binary,
    symbol: &Symbol,
    name: String,
    form: &Form<'_>,
) -> Result<Vec<WantedPoint>> {
    let code = binary.code_around(symbol.address).context("it has no code in this file")?;
    if symbol.is_resolver {
        if form.offset > 0 || IN_VDSO.contains(&name.as_str()) {
            bail!(
                "it stands for code that is chosen at load time{}",
                if form.offset > 0 {
                    ", so it has no offsets"
                } else {
                    " from the vDSO, which cannot be probed"
                }
            );
        }
        // Callers reach only the implementation that the resolver chose, so all can be probed.
        let is_function = |address: &FileAddress| {
            binary.elf.is_code(*address)
                && binary.code_around(*address).is_some_and(|code| code.start == *address)
        };
        let found: BTreeSet<_> = code.addresses_taken().into_iter().filter(is_function).collect();
        if found.is_empty() {
            bail!(
                "it is chosen at load time, by code that rtrace cannot follow; probe an implementation by its own name"
            );
        }
        return Ok(found
            .into_iter()
            .map(|start| entry(binary, start, name.clone(), symbol))
            .collect());
    }
    if form.offset == 0 {
        return Ok(vec![entry(binary, symbol.address, name, symbol)]);
    }
    let address = FileAddress(symbol.address.0.saturating_add(form.offset));
    let start = if symbol.contains(address) { code.instruction_at(address) } else { None };
    match start.ok_or_else(|| anyhow!("the function is only {} bytes long", symbol.size))? {
        start if start == address => Ok(vec![WantedPoint::new(address, name, Role::Inside)]),
        start => {
            bail!("that is inside the instruction that starts at +{}", start.0 - symbol.address.0)
        }
    }
}

fn entry(binary: &Binary, start: FileAddress, name: String, symbol: &Symbol) -> WantedPoint {
    let address = binary.function_starting_at(start).and_then(|code| {
        match binary.is_go_function(start) {
            true => code.past_stack_check(),
            // Without unwind data, only a function's very first instruction tells where its caller is.
            false if symbol.is_function => binary.frame_row(start).and(code.cheaper_entry()),
            false => None,
        }
    });
    let role = if symbol.is_function {
        Role::Entry {
            start,
            linkage: Linkage { is_global: symbol.is_global, is_changed: symbol.is_changed_copy() },
        }
    } else {
        Role::Inside
    };
    WantedPoint::new(address.unwrap_or(start), name, role)
}
