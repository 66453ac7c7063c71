//! The part of a variable that `->field`, `.field`, `[N]` and `*` lead to.

use anyhow::{Context, Result, bail, ensure};

use super::members::{self, is_pointer, peel, size_of};
use crate::binary::Die;
use crate::error::suggestion;
use crate::model::{Home, Operand, Reason, parse_integer};

const MOST_STEPS: usize = 16;

#[derive(Clone)]
pub struct Variable<'a> {
    pub name: String,
    pub kind: Option<Die<'a>>,
    pub home: Home,
    /// As a member has them.
    pub bits: Option<(usize, usize)>,
}

/// How to tell that a Rust enum is in one of its cases.
pub struct CaseTest {
    pub tag: Operand,
    /// The tag's value then. Without one, it is any but the others.
    pub own: Option<u64>,
    pub others: Vec<u64>,
}

impl<'a> Variable<'a> {
    pub fn new(name: String, kind: Option<Die<'a>>, home: Home) -> Self {
        Self { name, kind, home, bits: None }
    }

    /// `text` is all that names the part, and `find` gives the variable that it starts from.
    pub fn select(text: &str, find: impl FnOnce(&str) -> Result<Self>) -> Result<Self> {
        let path = text.trim_start_matches('*');
        let (stars, path) = (text.len() - path.len(), path.replace("->", ".").replace('[', ".["));
        let mut steps = path.split('.');
        let whole = find(steps.next().unwrap_or_default())?;
        if steps.clone().count() + stars > MOST_STEPS {
            bail!("it has more than {MOST_STEPS} parts");
        }
        let part = steps.try_fold(whole, Self::step_into)?;
        (0..stars).try_fold(part, |pointer, _| {
            let name = format!("*{}", pointer.name);
            Ok(Self { name, ..pointer.pointee()? })
        })
    }

    /// `path` has names of fields with dots between them, or none.
    pub fn part(&self, path: &str) -> Option<Self> {
        path.split_terminator('.').try_fold(self.clone(), Self::step_into).ok()
    }

    /// The fields that a Rust enum has in that case.
    pub fn case(&self, name: &str) -> Option<(Self, CaseTest)> {
        let (tag, cases) = members::cases(members::defined(self.kind)?)?;
        let ((offset, size), case) = (tag?, cases.iter().find(|case| case.name == name)?);
        let test = CaseTest {
            tag: Some(self.home.read(offset, size)).filter(|tag| *tag != Operand::Unknown)?,
            own: case.tag,
            others: cases.iter().filter(|it| it.name != name).filter_map(|it| it.tag).collect(),
        };
        Some((Self::new(name.into(), Some(case.fields), self.home.clone()), test))
    }

    /// What a pointer points to, or an array's first item.
    fn pointee(self) -> Result<Self> {
        let kind = peel(self.kind).0.context("it has no type")?;
        let is_array = kind.tag() == gimli::DW_TAG_array_type && kind.children().len() == 1;
        ensure!(
            is_array || is_pointer(kind),
            "{} is no pointer, and no array of one dimension",
            self.name
        );
        let home = match self.home {
            Home::Memory(_) | Home::Pieces(_) if !is_array => {
                match self.home.read(0, size_of(kind).unwrap_or(0)) {
                    Operand::Unknown => Home::Nowhere(Reason::OptimisedOut),
                    address => Home::Memory(address),
                }
            }
            home => home,
        };
        let inner = peel(kind.kind()).0.with_context(|| format!("{} points to void", self.name))?;
        Ok(Self::new(self.name, Some(inner), home))
    }

    /// Moves to a field or an item, through a pointer if there is one.
    fn step_into(mut self, step: &str) -> Result<Self> {
        let index =
            step.strip_prefix('[').and_then(|index| parse_integer(index.strip_suffix(']')?));
        // Only C's pointers, whose types have no names, stand for arrays.
        let is_followed = |kind: Die| {
            index.is_none() || kind.tag() != gimli::DW_TAG_pointer_type || kind.name().is_some()
        };
        if peel(self.kind).0.is_some_and(|kind| is_pointer(kind) && is_followed(kind)) {
            self = self.pointee()?;
        }
        let kind = members::defined(self.kind).context("it has no type")?;
        match index {
            Some(index) => {
                let first = self.pointee()?;
                let size = first.kind.and_then(size_of).context("its items have no size")?;
                Ok(Self {
                    home: first.home.part((index as usize).wrapping_mul(size), size),
                    ..first
                })
            }
            None if kind.own(gimli::DW_AT_declaration).is_some() => {
                bail!("the debug info here only declares the type of {}", self.name)
            }
            None => {
                let all = members::members(kind);
                let member = all.iter().find(|member| member.name == step).with_context(|| {
                    format!(
                        "{} has no field {step}{}",
                        self.name,
                        suggestion(step, all.iter().map(|member| &member.name))
                    )
                })?;
                let home = self
                    .home
                    .part(member.offset.context("the field has no fixed place")?, usize::MAX);
                Ok(Self { bits: member.bits, ..Self::new(step.into(), member.kind, home) })
            }
        }
    }
}
