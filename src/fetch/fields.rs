//! Copying what the fields of a system call's structures lead to: pointers, trailing arrays and
//! descriptors.

use super::arguments::Copier;
use super::{Builder, Moment, Number, Op};
use crate::abi::{self, Count, Direction, Formula, Member, Selector, Style, Type};
use crate::model::Abi;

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
        let is_read_again = |it: &Type| match self.moment {
            Moment::Success => {
                matches!(it, Type::Returned(_) | Type::Changing(_)) || it.is_output()
            }
            Moment::Failure => matches!(it, Type::Changing(_)),
            Moment::Entry | Moment::Retry => false,
        };
        self.is_due(direction) || target.holds(&is_read_again)
    }

    /// The known part is copied by itself too, since the rest may be unreadable.
    pub(super) fn extensible(
        &self,
        builder: &mut Builder,
        address: Number,
        kind: &Type,
        size: Count,
    ) {
        let own_size = match (size, kind) {
            (Count::Field(name), Type::Struct(members)) => {
                abi::field_place(members, name, self.abi)
            }
            _ => None,
        };
        let size = match (size, own_size) {
            (Count::Field(_), Some((at, size))) => {
                builder.bytes(address, at + size, at + size);
                let (size, is_stated) =
                    (builder.load(address.plus(at as u64), size), builder.label());
                if kind.growth().has_default {
                    builder.jump_if(Op::JumpIfDifferent, size, 0, is_stated);
                    builder.set(size, Op::Add, size, kind.growth().least);
                }
                builder.place(is_stated);
                size
            }
            _ => self.count(builder, size),
        };
        let (known, is_whole) = (kind.size(self.abi), builder.label());
        builder.bytes(address, size, known);
        let may_lack_fd = kind.holds(&Type::has_versions)
            && kind.holds(&|it| matches!(it, Type::Int(_, Style::Fd)));
        if self.copying.descriptors && self.moment == Moment::Entry && may_lack_fd {
            // A descriptor that lies past the structure's end counts as zero.
            let is_complete = builder.label();
            builder.jump_if(Op::JumpIfNotBelow, size, known, is_complete);
            builder.describe(Number::ZERO);
            builder.place(is_complete);
        }
        builder.jump_if(Op::JumpIfBelow, size, known + 1, is_whole);
        builder.bytes(address, size, LARGEST_EXTENSIBLE);
        builder.place(is_whole);
    }

    fn leads_further(&self, kind: &Type) -> bool {
        kind.holds(&|it| match it {
            Type::Int(_, Style::Fd | Style::DirFd | Style::FdOr(_)) => self.copying.descriptors,
            Type::Int(_, Style::Special(abi::Notation::WideFd)) => self.copying.descriptors,
            _ => it.is_followed() || matches!(it, Type::Tail(..) | Type::Ioctl(_)),
        })
    }

    /// For a pointer of this type: all that lies further than what it points to.
    pub(super) fn copy_beyond(&self, builder: &mut Builder, address: Number, pointer: &Type) {
        let stored = |direction| Stored { address, direction, siblings: (&[], address) };
        match *pointer {
            Type::Extensible(Direction::Left, target, _)
            | Type::Pointer(Direction::Left, target) => {
                self.visit(builder, stored(Direction::Left), target)
            }
            Type::List(direction, ..)
                if self.moment == Moment::Failure && direction != Direction::Left => {}
            Type::Pointer(..) | Type::Extensible(..) if self.moment == Moment::Failure => {}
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
        let count = builder.compute(Op::Smaller, count, self.most_items.min(MOST_FOLLOWED));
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

    fn compute(&self, builder: &mut Builder, stored: Stored<'_>, formula: &Formula) -> Number {
        let mut value = |formula| self.compute(builder, stored, formula);
        let (op, a, b) = match *formula {
            Formula::Field(name) => return self.sibling(builder, stored, name),
            Formula::Constant(number) => return Number::constant(number),
            Formula::Plus(a, added) => return value(a).plus(added),
            Formula::Times(a, b) => (Op::Multiply, value(a), value(b)),
            Formula::AtMost(a, most) => (Op::Smaller, value(a), Number::constant(most)),
            Formula::Bytes(bits) => (Op::ShiftRight, value(bits).plus(7), Number::constant(3)),
            Formula::Minus(a, b) => {
                let (a, b) = (value(a), value(b));
                (Op::Subtract, a, builder.compute(Op::Smaller, a, b))
            }
        };
        builder.compute(op, a, b)
    }

    fn visit_members(&self, builder: &mut Builder, stored: Stored<'_>, members: &[Member]) {
        for (at, member) in abi::offsets(members, self.abi) {
            let field = Stored { address: stored.address.plus(at as u64), ..stored };
            builder.scoped(|builder| self.visit(builder, field, &member.kind));
        }
    }

    fn visit(&self, builder: &mut Builder, stored: Stored<'_>, kind: &Type) {
        // Nothing is copied before the call for a value that only the call writes.
        if !self.leads_further(kind)
            || (stored.direction == Direction::Out && self.moment != Moment::Success)
        {
            return;
        }
        let Stored { address, direction, .. } = stored;
        let counted = match kind.formula() {
            Some(formula) => Some(self.compute(builder, stored, formula)),
            None => kind.counting_field().map(|name| self.sibling(builder, stored, name)),
        };
        let counting = Self::counting(*self, counted);
        match *kind {
            Type::Int(..) if self.is_due(direction) && self.moment != Moment::Retry => {
                let (fd, is_negative) = (builder.load(address, 4), builder.label());
                if !matches!(kind, Type::Int(_, Style::DirFd)) {
                    builder.jump_if(Op::JumpIfNotBelow, fd, 1 << 31, is_negative);
                }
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
            Type::When(_, _, inner)
            | Type::IfSet(inner)
            | Type::Unabridged(inner)
            | Type::Changing(inner)
            | Type::Ordered(inner, _)
            | Type::Only(inner, _)
            | Type::Located(inner)
            | Type::Unaligned(inner) => self.visit(builder, stored, inner),
            Type::Returned(inner) => {
                self.visit(builder, Stored { direction: Direction::Out, ..stored }, inner)
            }
            Type::Switch(..) | Type::Choice(..) | Type::Either(..) | Type::PerAbi(..) => {
                let select =
                    |builder: &mut Builder, selector| self.select(builder, stored, selector);
                self.for_case(builder, kind, select, |builder, case| match case {
                    Type::Struct(members) => self.visit_members(builder, stored, members),
                    _ => self.visit(builder, stored, case),
                })
            }
            Type::Inline(pointer) => counting.copy(builder, address, pointer),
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

    fn select(&self, builder: &mut Builder, stored: Stored<'_>, selector: Selector) -> Number {
        let (bits, mask) = match selector {
            Selector::Argument(at, mask) => (Number::input(at), mask),
            Selector::Field(name, mask) => (self.sibling(builder, stored, name), mask),
            Selector::Inode(name, _) if self.moment == Moment::Entry => {
                let fd = self.sibling(builder, stored, name);
                builder.describe(fd);
                return Number::UNKNOWN;
            }
            _ => return Number::UNKNOWN,
        };
        builder.compute(Op::And, bits, Number::constant(mask))
    }

    /// Has `copy` write the code for each case of a union, of which the program runs the one that
    /// applies. It runs both where only the decoder can tell.
    pub(super) fn for_case(
        &self,
        builder: &mut Builder,
        kind: &Type,
        select: impl Fn(&mut Builder, Selector) -> Number,
        copy: impl Fn(&mut Builder, &Type),
    ) {
        let copy =
            |builder: &mut Builder, case: &Type| builder.scoped(|builder| copy(builder, case));
        let clear;
        let (selector, cases, other) = match *kind {
            Type::PerAbi(native, _) if self.abi == Abi::Native => return copy(builder, native),
            Type::PerAbi(_, compat) => return copy(builder, compat),
            Type::Either(Selector::StraceMode, _, ours) => return copy(builder, ours),
            Type::Either(Selector::Unabridged, whole, abridged) => {
                return copy(builder, if self.copying.is_unabridged { whole } else { abridged });
            }
            Type::Either(
                selector @ (Selector::Success
                | Selector::Error(_)
                | Selector::Above(..)
                | Selector::Inode(..)),
                first,
                second,
            ) => {
                builder.scoped(|builder| _ = select(builder, selector));
                copy(builder, first);
                return copy(builder, second);
            }
            Type::Either(selector, set, &if_clear) => {
                clear = [(0, if_clear)];
                (selector, &clear[..], set)
            }
            Type::Choice(selector, cases, other) => (selector, cases, other),
            Type::Switch(name, cases, other) => (Selector::Field(name, u64::MAX), cases, other),
            _ => return,
        };
        let (selector, end) = (select(builder, selector), builder.label());
        let is_unknown = builder.label();
        builder.jump_if(Op::JumpIfUnknown, selector, 0, is_unknown);
        for (value, case) in cases {
            let is_another = builder.label();
            builder.jump_if(Op::JumpIfDifferent, selector, Number::constant(*value), is_another);
            copy(builder, case);
            builder.jump(end);
            builder.place(is_another);
        }
        builder.place(is_unknown);
        copy(builder, other);
        builder.place(end);
    }
}
