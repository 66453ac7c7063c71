//! Finding the places in a file that a function's name, or a source line, stands for.

use std::collections::BTreeMap;
use std::rc::Rc;

use anyhow::{Context as _, Result, anyhow, bail};

use super::debug::{self, Scope};
use super::library::{Files, ProbeFile};
use super::notation::Context;
use super::pattern::{Form, Pattern};
use super::prototypes;
use super::target::{Target, check_count};
use crate::arch;
use crate::binary::{Binary, DieId, Dynamic, Symbol, demangle};
use crate::error::{note, suggestion};
use crate::fetch::Type;
use crate::model::{FileAddress, Operand};
use crate::spec::FileRef;

/// The C library sends these to the vDSO, which is no file and cannot be probed.
const IN_VDSO: [&str; 3] = ["time", "gettimeofday", "__gettimeofday"];

pub struct CodePoint {
    pub file: Rc<ProbeFile>,
    pub address: FileAddress,
    pub function: String,
    pub only_return: bool,
    pub(super) role: Role,
    /// False where the probe had to move past an instruction that changes some.
    keeps_registers: bool,
}

#[derive(Clone, Copy)]
pub(super) enum Role {
    /// The function starts at this address, at the probe or a little before it.
    Entry {
        start: FileAddress,
        follows_abi: bool,
    },
    Inlined(DieId),
    Inside,
}

impl CodePoint {
    pub fn is_inlined(&self) -> bool {
        matches!(self.role, Role::Inlined(_))
    }

    pub fn scope(&self) -> Option<Scope<'_>> {
        Scope::new(&self.file, self.address, self.role)
    }

    /// What `args=` can refer to here, and what is shown without it.
    pub(super) fn context(&self) -> Context<'_> {
        let binary = &self.file.binary;
        let at_entry =
            matches!(self.role, Role::Entry { follows_abi: true, .. }) && self.keeps_registers;
        let scope = self.scope();
        let declared = scope.as_ref().map(Scope::parameters).filter(|found| !found.is_empty());
        let mut parameters =
            declared.or_else(|| Some(self.prototype().filter(|_| at_entry)?.0)).unwrap_or_default();
        if !self.keeps_registers {
            parameters.iter_mut().for_each(|parameter| parameter.operand = Operand::Unknown);
        }
        Context {
            parameters,
            scope,
            binary: Some(binary),
            ..Context::bare(binary.elf.abi, at_entry)
        }
    }

    /// None for a function that returns nothing.
    pub(super) fn result_kind(&self) -> Option<Type> {
        let declared = self.scope().and_then(|scope| scope.result());
        declared
            .or_else(|| Some(self.prototype()?.1))
            .unwrap_or(Some(Type::Hex(self.file.binary.elf.abi.word_size())))
    }

    /// A program's own function called `read` need not be like the C library's.
    fn prototype(&self) -> Option<prototypes::Prototype> {
        let binary = &self.file.binary;
        let is_libc =
            binary.symbols().all().iter().any(|symbol| symbol.name == b"__libc_start_main");
        prototypes::find(&self.function, binary.elf.abi).filter(|_| is_libc)
    }
}

pub(super) fn find(
    files: &mut Files<'_>,
    reference: &FileRef,
    text: &str,
) -> Result<Vec<(String, Target)>> {
    let candidates = files.find(reference)?;
    let search = |file: &Rc<ProbeFile>, named: &ProbeFile| -> Result<Vec<_>> {
        let found = points(file, text)?.into_iter();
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
    let versions: std::collections::BTreeSet<_> =
        versions.map(|symbol| String::from_utf8_lossy(symbol.version)).collect();
    if form.version.is_some() && !versions.is_empty() {
        return format!(
            "{} has it only in the versions {}",
            file.name(),
            versions.into_iter().collect::<Vec<_>>().join(", ")
        );
    }
    let near = suggestion(
        form.name,
        symbols.iter().map(|symbol| String::from_utf8_lossy(&demangle(symbol.name)).into_owned()),
    );
    let is_stripped = near.is_empty() && symbols.iter().all(|symbol| symbol.is_exported);
    format!(
        "{} has no such function{near}{}",
        file.name(),
        if is_stripped { "; it is stripped, so install its debug symbols" } else { "" }
    )
}

/// Each with the part of its event's name that follows the colon.
fn points(file: &Rc<ProbeFile>, text: &str) -> Result<Vec<(String, CodePoint)>> {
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
    let mut places = Vec::new();
    if let Some(line) = form.line {
        for address in debug::line_addresses(file, form.name, line)? {
            let symbol = binary.symbols().containing(address);
            let function = symbol
                .map(|symbol| String::from_utf8_lossy(&demangle(symbol.name)).into_owned())
                .unwrap_or_default();
            places.push(match symbol.filter(|symbol| symbol.address == address) {
                Some(symbol) => entry(binary, symbol.address, function, symbol),
                None => (address, function, Role::Inside),
            });
        }
    } else {
        let symbols = matching_symbols(binary, &pattern, &form);
        check_count(symbols.len())?;
        for (symbol, name) in symbols.into_values() {
            match symbol_places(binary, symbol, name, &form) {
                Ok(found) => places.extend(found),
                Err(error) if pattern.is_glob() => note(format_args!(
                    "leaving out {}: {error}",
                    String::from_utf8_lossy(symbol.name)
                )),
                Err(error) => return Err(error),
            }
        }
        if form.offset == 0 && form.version.is_none() {
            places.extend(
                debug::inlined_copies(file, &pattern)
                    .into_iter()
                    .map(|(address, name, copy)| (address, name, Role::Inlined(copy))),
            );
        }
    }
    check_count(places.len())?;

    let mut points = Vec::new();
    for (wanted, function, role) in places {
        let label = if form.line.is_some() { text.into() } else { form.label(&function) };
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
                        keeps_registers,
                    },
                ));
            }
            None if pattern.is_glob() => note(format_args!(
                "leaving out {function}: its first instruction cannot be probed safely"
            )),
            None if binary.elf.bytes_at(wanted).is_some_and(arch::is_syscall) => bail!(
                "the instruction at {:#x} makes a system call, and a probe on it would crash the target; trace that call with -k, or probe the instruction before it",
                wanted.0
            ),
            None => bail!("the kernel cannot safely probe the instruction at {:#x}", wanted.0),
        }
    }
    Ok(points)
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
    found
}

fn symbol_places(
    binary: &Binary,
    symbol: &Symbol,
    name: String,
    form: &Form<'_>,
) -> Result<Vec<(FileAddress, String, Role)>> {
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
        let found: std::collections::BTreeSet<_> =
            code.addresses_taken().into_iter().filter(is_function).collect();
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
    let start = code.instruction_at(address).filter(|_| symbol.contains(address));
    match start.ok_or_else(|| anyhow!("the function is only {} bytes long", symbol.size))? {
        start if start == address => Ok(vec![(address, name, Role::Inside)]),
        start => {
            bail!("that is inside the instruction that starts at +{}", start.0 - symbol.address.0)
        }
    }
}

fn entry(
    binary: &Binary,
    start: FileAddress,
    name: String,
    symbol: &Symbol,
) -> (FileAddress, String, Role) {
    let address =
        binary.bounded_code_around(start).filter(|code| code.start == start).and_then(|code| {
            match binary.is_go_function(start) {
                true => code.past_stack_check(),
                // Without unwind data, only a function's very first instruction tells where its caller is.
                false => {
                    binary.frame_row(start).and(code.cheaper_entry()).filter(|_| symbol.is_function)
                }
            }
        });
    // A dot marks a copy whose parameters the compiler has changed, or one of Go's.
    let role = if symbol.is_function {
        Role::Entry { start, follows_abi: !symbol.name.contains(&b'.') }
    } else {
        Role::Inside
    };
    (address.unwrap_or(start), name, role)
}
