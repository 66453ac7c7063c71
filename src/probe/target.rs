//! What an event spec comes down to.

use std::rc::Rc;

use anyhow::{Context, Result, bail};

use super::Argument;
use super::kernel::{self, KernelPoint};
use super::left_out::LeftOut;
use super::libcall::{self, LibraryCall};
use super::library::{Files, ProbeFile};
use super::point::CodePoint;
use super::replacement::LastingPoint;
use super::{Location, function, marker, notation};
use crate::binary::Marker;
use crate::model::{Abi, FileAddress};
use crate::os::tracefs::{Format, Tracefs};
use crate::spec::{Counter, EventSpec, FileRef, Selector, Terms};

pub const MOST_PLACES: usize = 100_000;

pub struct Wanted {
    /// As it is shown, unless a term renames it.
    pub name: String,
    pub target: Target,
    pub terms: Terms,
}

pub enum Target {
    Code(CodePoint),
    Call(LibraryCall),
    Marker(Rc<ProbeFile>, Marker),
    Kernel(KernelPoint),
    /// A tracepoint, or a probe that someone has defined.
    Defined(Rc<Format>),
    Lasting(LastingPoint),
    Counter(Counter),
}

/// Equal where two specs cover one event.
#[derive(PartialEq, Eq, Hash)]
pub(super) enum Identity {
    User(*const ProbeFile, FileAddress, Option<String>, bool),
    Kernel(String, bool),
    Defined(u64),
    Lasting((u64, usize)),
    Counter(&'static str),
}

impl Target {
    pub(super) fn identity(&self) -> Identity {
        match self {
            Self::Code(point) => Identity::User(
                Rc::as_ptr(&point.file),
                point.address,
                point.is_inlined().then(|| point.function.clone()),
                point.only_return,
            ),
            Self::Call(call) => {
                let name = Some(format!("libcall:{}", call.callee.name));
                Identity::User(Rc::as_ptr(&call.file), call.site.address, name, false)
            }
            Self::Marker(file, marker) => {
                Identity::User(Rc::as_ptr(file), marker.address, Some(marker.event_name()), false)
            }
            Self::Kernel(point) => Identity::Kernel(point.place.clone(), point.only_return),
            Self::Defined(format) => Identity::Defined(format.id),
            Self::Lasting(point) => Identity::Lasting(point.identity),
            Self::Counter(counter) => Identity::Counter(counter.names[0]),
        }
    }

    /// None for what the kernel has ready-made.
    pub fn location(&self) -> Option<Location> {
        match self {
            Self::Code(point) => Some(Location::in_file(&point.file, point.address)),
            Self::Call(call) => Some(Location::in_file(&call.file, call.site.address)),
            Self::Marker(file, marker) => Some(Location::User {
                file: file.clone(),
                address: marker.address,
                semaphore: marker.semaphore,
                on_return: false,
            }),
            Self::Kernel(point) => Some(point.location(false)),
            Self::Lasting(point) => Some(point.location.clone()),
            Self::Defined(_) | Self::Counter(_) => None,
        }
    }

    pub fn function(&self) -> Option<&str> {
        match self {
            Self::Code(point) => Some(&point.function),
            Self::Call(call) => Some(&call.callee.name),
            Self::Kernel(point) => Some(&point.function),
            Self::Lasting(point) => point.function.as_deref(),
            _ => None,
        }
    }

    pub fn only_return(&self) -> bool {
        matches!(
            self,
            Self::Code(CodePoint { only_return: true, .. })
                | Self::Kernel(KernelPoint { only_return: true, .. })
        )
    }

    fn context(&self, deref: Option<u8>) -> notation::Context<'_> {
        match self {
            Self::Code(point) => point.context(deref),
            Self::Call(call) => call.context(deref),
            Self::Marker(file, marker) => notation::Context {
                parameters: marker::arguments(&file.binary, marker),
                binary: Some(&file.binary),
                ..notation::Context::bare(file.binary.elf.abi, false)
            },
            Self::Kernel(point) => notation::Context::bare(Abi::Native, point.is_entry),
            Self::Lasting(point) => notation::Context {
                parameters: point.arguments.clone(),
                ..notation::Context::bare(point.location.abi(), false)
            },
            Self::Defined(_) | Self::Counter(_) => notation::Context::bare(Abi::Native, false),
        }
    }

    /// Those that `asked` names, or else those that it is known to have.
    pub fn arguments(&self, asked: Option<&str>, deref: Option<u8>) -> Result<Vec<Argument>> {
        let found = match (asked, self) {
            (Some(text), _) => notation::parse(text, &self.context(deref)),
            (None, Self::Call(call)) => Ok(call.parameters(deref)),
            (None, _) => Ok(self.context(deref).parameters),
        };
        found.map(|found| self.at_probe(found))
    }

    fn at_probe(&self, arguments: Vec<Argument>) -> Vec<Argument> {
        let Self::Call(call) = self else { return arguments };
        arguments.into_iter().map(|argument| call.before_call(argument)).collect()
    }

    /// What `after=` names.
    pub fn read_at_return(
        &self,
        asked: &str,
        deref: Option<u8>,
        has_result: bool,
    ) -> Result<Vec<Argument>> {
        let context = notation::Context { has_result, ..self.context(deref) };
        notation::parse(asked, &context).map(|found| self.at_probe(found))
    }
}

/// A probe that perf or `rtrace probe` has defined under the spec's name, unless the terms need
/// one of our own.
pub(super) fn find_defined(spec: &EventSpec) -> Result<Option<Vec<Wanted>>> {
    let (group, name) = match &spec.selector {
        _ if spec.terms.args.is_some() || spec.terms.returns || spec.terms.deref.is_some() => {
            return Ok(None);
        }
        Selector::Function { file: FileRef::Short(file), function } => {
            (format!("probe_{file}"), function)
        }
        Selector::Kernel { function, may_be_defined: true } => ("probe".into(), function),
        Selector::Marker { file: None, provider, name } => (format!("sdt_{provider}"), name),
        _ => return Ok(None),
    };
    let Ok(tracefs) = Tracefs::open() else { return Ok(None) };
    let wanted = |format| Wanted {
        name: format!("{group}:{name}"),
        target: Target::Defined(Rc::new(format)),
        terms: spec.terms.clone(),
    };
    Ok(tracefs.format(&group, name).map(|format| vec![wanted(format)]))
}

pub fn find(spec: &EventSpec, files: &mut Files<'_>) -> Result<Vec<Wanted>> {
    let mut left_out = LeftOut::default();
    find_noting(spec, files, &mut left_out).inspect(|_| left_out.report())
}

pub(super) fn find_noting(
    spec: &EventSpec,
    files: &mut Files<'_>,
    left_out: &mut LeftOut,
) -> Result<Vec<Wanted>> {
    let (mut terms, is_call) =
        (spec.terms.clone(), matches!(spec.selector, Selector::LibraryCall { .. }));
    if terms.from.is_some() && !is_call {
        return Err(spec.span.error("from is only for libcall events"));
    }
    terms.returns |= is_call;
    let found = match &spec.selector {
        Selector::LibraryCall { function } => {
            libcall::find(files, function, terms.from.as_deref(), left_out)
                .with_context(|| format!("cannot trace calls to {function}"))?
        }
        Selector::Calls { .. } | Selector::Signals { .. } => Vec::new(),
        Selector::Function { file, function } => function::find(files, file, function, left_out)
            .with_context(|| format!("cannot probe {function}"))?,
        Selector::Kernel { function, .. } => {
            kernel::functions(function).with_context(|| format!("cannot probe {function}"))?
        }
        Selector::Marker { file, provider, name } => {
            marker::find(files, file.as_deref(), provider, name)?
        }
        Selector::Tracepoint { group, name } => kernel::tracepoints(group, name)?,
        Selector::Counter(counter) => vec![(counter.names[0].into(), Target::Counter(*counter))],
    };
    check_count(found.len()).with_context(|| format!("cannot probe {}", spec.span.as_str()))?;
    Ok(found
        .into_iter()
        .map(|(name, target)| Wanted { name, target, terms: terms.clone() })
        .collect())
}

pub(super) fn check_count(places: usize) -> Result<()> {
    if places > MOST_PLACES {
        bail!(
            "that is {places} places, and the limit is {MOST_PLACES}; narrow the glob, or leave some out with !"
        );
    }
    Ok(())
}
