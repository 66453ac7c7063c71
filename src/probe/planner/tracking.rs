//! Planning where an event's calls end, and what is read there.

use std::rc::Rc;

use anyhow::{Context, Result, bail};

use super::{Planner, tagged};
use crate::arch::{self, Returned};
use crate::error::Failure;
use crate::fetch::Type;
use crate::fetch::values::{Argument, RESULT};
use crate::model::{FileAddress, Home};
use crate::probe::point::{Ending, Role};
use crate::probe::programs::ReadAtReturn;
use crate::probe::returns::{self, Exit, ExitKind};
use crate::probe::{Location, ProbeEvent, Target, TrackedCall};
use crate::spec::EventConfig;

type Exits = (FileAddress, Vec<(Location, Exit)>);

impl Planner {
    pub(super) fn track_span(
        &mut self,
        target: &Target,
        until: &str,
        event: &mut ProbeEvent,
    ) -> Result<ReadAtReturn> {
        if event.config.after.is_some() || target.only_return() {
            bail!(Failure::usage("until cannot be combined with after or %return"));
        }
        let position = self.span_ends.iter().position(|(text, _)| text == until);
        let position = position.context("until is a term of one event")?;
        // No code is at such an address.
        let owner = FileAddress(u64::MAX - position as u64);
        for end in self.span_ends[position].1.clone().iter() {
            if end.identity() == target.identity() {
                bail!(Failure::usage("until must name another event"));
            }
            let locations: Vec<_> = if end.only_return() {
                let exits = self.find_exits(end, false)?.into_iter().flat_map(|(_, exits)| exits);
                let returns = exits.filter(|(_, exit)| matches!(exit.kind, ExitKind::Return));
                returns.map(|(location, _)| location).collect()
            } else {
                end.location().into_iter().collect()
            };
            for location in locations {
                self.exits.add(
                    location,
                    Exit { kind: ExitKind::SpanEnd, owners: vec![owner] },
                    None,
                );
            }
        }
        event.call =
            Some(TrackedCall { is_span: true, ..TrackedCall::new(owner, None, Vec::new()) });
        Ok(ReadAtReturn { span: Some(owner), ..ReadAtReturn::default() })
    }

    /// The owner of the target's calls, and where they end. None for an inlined copy.
    pub(super) fn find_exits(
        &mut self,
        target: &Target,
        is_of_heap: bool,
    ) -> Result<Option<Exits>> {
        match target {
            Target::Code(point) => match point.role {
                Role::Entry { start, .. } => {
                    let exits = returns::exits(&point.file, start, is_of_heap)?.into_iter();
                    let locate = |(address, exit)| (Location::in_file(&point.file, address), exit);
                    Ok(Some((start, exits.map(locate).collect())))
                }
                Role::Inlined(_) => {
                    self.inlined.insert(point.function.clone());
                    Ok(None)
                }
                Role::Inside => {
                    bail!(Failure::usage("only a whole function returns, not a line or an offset"))
                }
            },
            Target::Call(call) => {
                let locate =
                    |(at, exit): &(_, Exit)| (Location::in_file(&call.file, *at), exit.clone());
                if self.tags_of_imports.keys().all(|(file, _)| *file != Rc::as_ptr(&call.file)) {
                    call.landings
                        .iter()
                        .map(locate)
                        .for_each(|(at, exit)| self.exits.add(at, exit, None));
                }
                Ok(call
                    .exits
                    .as_ref()
                    .map(|exits| (call.site.slot, exits.iter().map(locate).collect())))
            }
            Target::Kernel(point) if point.is_entry => {
                let owner = FileAddress(self.plan.events.len() as u64);
                let exit = Exit { kind: ExitKind::Return, owners: vec![owner] };
                Ok(Some((owner, vec![(point.location(true), exit)])))
            }
            Target::Kernel(_) => {
                bail!(Failure::usage("only a whole function returns, not an offset"))
            }
            _ => bail!(Failure::usage(
                "a marker does not return; name the event that ends it with until="
            )),
        }
    }

    /// The first of so many that no other event uses.
    pub(super) fn take_tags(&mut self, count: u16) -> Result<u16> {
        let first = self.next_tag_at_return;
        self.next_tag_at_return = first
            .checked_add(count)
            .context("too many values are read at returns, in all functions together")?;
        Ok(first)
    }

    /// Plans the sites at which the event's calls end, and says what is read there. Also gives the
    /// parameters of a function.
    pub(super) fn track(
        &mut self,
        target: &Target,
        (owner, mut exits): Exits,
        event: &mut ProbeEvent,
    ) -> Result<(ReadAtReturn, Vec<Argument>)> {
        let first_free_tag = self.next_tag_at_return;
        if let Target::Call(call) = target {
            let shared = self.tags_of_imports.entry((Rc::as_ptr(&call.file), owner));
            self.next_tag_at_return = *shared.or_insert(first_free_tag);
        }
        let EventConfig { args, after, deref, .. } = &event.config;
        let Ending { result, outputs, parameters } = match target {
            Target::Code(point) => point.ending(*deref),
            Target::Call(call) => call.ending(*deref),
            other => {
                let kind = if let Target::Kernel(point) = other {
                    point.result.clone()
                } else {
                    Some(Type::Hex(8))
                };
                let result = kind.map(|kind| (kind, Returned::At(Home::of_word(arch::RESULT, 8))));
                Ending { result, outputs: Vec::new(), parameters: Vec::new() }
            }
        };
        let arguments = match after {
            Some(text) => target.read_at_return(text, *deref, result.is_some())?,
            None if args.is_none() => outputs,
            None => Vec::new(),
        };
        let mut read = ReadAtReturn::default();
        for argument in arguments {
            let tag = self.take_tags(argument.tag_count())?;
            read.arguments.push(tagged(argument, tag));
        }
        if let Some((kind, place)) = result {
            let home = match place {
                Returned::At(home) => home,
                Returned::Hidden(pointer) => {
                    Home::Memory(read.hidden_pointer.insert(pointer).operand.clone())
                }
            };
            let is_indirect = read.hidden_pointer.is_some() && !matches!(kind, Type::Unknown(_));
            let argument = if is_indirect {
                Argument::new(String::new(), arch::RESULT, Type::Indirect(kind.into()))
            } else {
                Argument::at(String::new(), home, kind)
            };
            let is_usual = argument.operand == arch::RESULT
                && argument.kind.is_word()
                && !matches!(
                    argument.kind,
                    Type::Followed { .. } | Type::Function { is_closure: true, .. }
                );
            let has_no_slot = matches!(argument.kind, Type::Unknown(_));
            read.hidden_pointer.take_if(|_| has_no_slot);
            let tag = if is_usual || has_no_slot { RESULT } else { self.take_tags(2)? };
            read.result = Some(tagged(argument, tag));
        }
        let after = read.arguments.iter().map(|(_, parameter)| parameter.clone()).collect();
        self.next_tag_at_return = self.next_tag_at_return.max(first_free_tag);
        if let (Target::Call(call), [(location, _)]) = (target, &mut exits[..])
            && let Some(place) = call.cheaper_exit
            && read.is_only_a_word()
        {
            *location = Location::in_file(&call.file, place);
        }
        let is_tail_call = matches!(target, Target::Call(call) if call.site.comes_back.is_none());
        let return_addresses = exits.iter().filter_map(|(_, exit)| match exit.kind {
            ExitKind::AfterCall { comes_back, .. } => Some(comes_back),
            _ => None,
        });
        event.call = Some(TrackedCall {
            seen_returns: is_tail_call.then(|| return_addresses.collect()),
            ..TrackedCall::new(owner, read.result.clone().map(|(_, result)| result), after)
        });
        exits.into_iter().for_each(|(location, exit)| self.exits.add(location, exit, Some(&read)));
        Ok((read, parameters))
    }
}
