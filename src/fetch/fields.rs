//! Copying what the fields of a system call's structures lead to: pointers, trailing arrays and
//! descriptors.

use super::arguments::Copier;
use super::{Builder, Moment, Number, Op};
use crate::abi::{self, Count, Direction, Member, Style, Type};

const LARGEST_EXTENSIBLE: usize = 4096;
/// The most items of one list whose own fields are followed.
const MOST_FOLLOWED: usize = 1024;

/// A value in the target's memory.
#[derive(Clone, Copy)]
struct Stored<'a> {
    address: Number,
    /// That of the pointer which led to it.
    direction: Direction,
    /// The fields that its counts and selectors name, and where they start.
    siblings: (&'a [Member], Number),
}

impl Copier {
    /// Whether what a pointer leads to is copied at this moment.
    pub(super) fn needs(&self, direction: Direction, target: &Type) -> bool {
        self.is_due(direction)
            || (self.moment == Moment::Success
                && target.holds(&|it| matches!(it, Type::Returned(_))))
    }

    /// The known part is copied by itself too, since the rest may be unreadable.
    pub(super) fn extensible(
        &self,
        builder: &mut Builder,
        address: Number,
        kind: &Type,
        size: Count,
    ) {
        let size = match (size, kind) {
            (Count::Field(name), Type::Struct(members)) => {
                let Some((at, size)) = abi::field_place(members, name, self.abi) else { return };
                builder.bytes(address, at + size, at + size);
                builder.load(address.plus(at as u64), size)
            }
            _ => self.count(builder, size),
        };
        let (known, is_whole) = (kind.size(self.abi), builder.label());
        builder.bytes(address, size, known);
        builder.jump_if(Op::JumpIfBelow, size, known + 1, is_whole);
        builder.bytes(address, size, LARGEST_EXTENSIBLE);
        builder.place(is_whole);
    }

    fn leads_further(&self, kind: &Type) -> bool {
        kind.holds(&|it| match it {
            Type::Int(_, Style::Fd | Style::DirFd) => self.copying.descriptors,
            _ => it.is_followed() || matches!(it, Type::Tail(..)),
        })
    }

    /// For a pointer of this type: all that lies further than what it points to.
    pub(super) fn copy_beyond(&self, builder: &mut Builder, address: Number, pointer: &Type) {
        let stored = |direction| Stored { address, direction, siblings: (&[], address) };
        match *pointer {
            _ if self.moment == Moment::Failure => {}
            Type::Pointer(direction, target) | Type::Extensible(direction, target, _) => {
                self.visit(builder, stored(direction), target)
            }
            Type::List(direction, item, count) if self.leads_further(item) => {
                let count = self.count(builder, count);
                self.visit_items(builder, stored(direction), item, count)
            }
            _ => {}
        }
    }

    fn visit_items(&self, builder: &mut Builder, first: Stored<'_>, item: &Type, count: Number) {
        let count = builder.compute(Op::Smaller, count, self.limit.min(MOST_FOLLOWED));
        builder.for_each(count, |builder, index, _| {
            let address = builder.item(first.address, index, item.size(self.abi));
            self.visit(builder, Stored { address, ..first }, item);
        });
    }

    fn sibling(&self, builder: &mut Builder, stored: Stored<'_>, name: &str) -> Number {
        let (members, start) = stored.siblings;
        let place = abi::field_place(members, name, self.abi);
        place.map_or(Number::UNKNOWN, |(at, size)| builder.load(start.plus(at as u64), size))
    }

    fn visit_members(&self, builder: &mut Builder, stored: Stored<'_>, members: &[Member]) {
        for (at, member) in abi::offsets(members, self.abi) {
            let field = Stored { address: stored.address.plus(at as u64), ..stored };
            builder.scoped(|builder| self.visit(builder, field, &member.kind));
        }
    }

    fn visit(&self, builder: &mut Builder, stored: Stored<'_>, kind: &Type) {
        if !self.leads_further(kind) {
            return;
        }
        let Stored { address, direction, .. } = stored;
        let counted = kind.counting_field().map(|name| self.sibling(builder, stored, name));
        let counting = Self::counting(*self, counted);
        match *kind {
            Type::Int(..) if self.is_due(direction) && self.moment != Moment::Retry => {
                let (fd, is_negative) = (builder.load(address, 4), builder.label());
                builder.jump_if(Op::JumpIfNotBelow, fd, 1 << 31, is_negative);
                builder.describe(fd);
                builder.place(is_negative);
            }
            Type::Struct(members) => self.visit_members(
                builder,
                Stored { siblings: (members, address), ..stored },
                members,
            ),
            Type::Array(item, count) => self.visit_items(builder, stored, item, count.into()),
            Type::Unabridged(_) if !self.copying.is_unabridged => {}
            Type::When(_, _, inner) | Type::IfSet(inner) | Type::Unabridged(inner) => {
                self.visit(builder, stored, inner)
            }
            Type::Returned(inner) => {
                self.visit(builder, Stored { direction: Direction::Out, ..stored }, inner)
            }
            Type::Switch(selector, cases, other) => {
                self.visit_case(builder, stored, selector, cases, other)
            }
            Type::Tail(item, count) => {
                counting.copy(builder, address, &Type::List(direction, item, count))
            }
            Type::Wide(pointer) => {
                let target = builder.load(address, 8);
                counting.copy(builder, target, pointer)
            }
            _ if kind.is_followed() => {
                let target = builder.load(address, self.abi.word_size());
                counting.copy(builder, target, kind)
            }
            _ => {}
        }
    }

    fn counting(mut self, count: Option<Number>) -> Self {
        self.field = count.unwrap_or(Number::UNKNOWN);
        self
    }

    fn visit_case(
        &self,
        builder: &mut Builder,
        stored: Stored<'_>,
        selector: &str,
        cases: &[(u64, Type)],
        other: &Type,
    ) {
        let (selector, end) = (self.sibling(builder, stored, selector), builder.label());
        let visit = |builder: &mut Builder, case: &Type| match case {
            Type::Struct(members) => self.visit_members(builder, stored, members),
            _ => builder.scoped(|builder| self.visit(builder, stored, case)),
        };
        for (value, case) in cases {
            let is_another = builder.label();
            builder.jump_if(Op::JumpIfDifferent, selector, Number::constant(*value), is_another);
            visit(builder, case);
            builder.jump(end);
            builder.place(is_another);
        }
        visit(builder, other);
        builder.place(end);
    }
}
