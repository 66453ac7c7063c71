//! Copying the memory that a value leads to, as far as its type says.
//!
//! Each copy is a slot with the value's tag, which decode/composite.rs finds by its address.

use super::values::Fetcher;
use super::{LARGEST_OBJECT, MOST_BYTES, Number, Op, Sequence, Type, Variants};
use crate::model::{FileAddress, Home, Operand};

/// The most items of one value whose own pointers are followed, in all of its lists together.
const MOST_ITEMS: usize = 1024;
/// One level of a type takes no more variables than this.
const VARIABLES_PER_LEVEL: usize = 6;

/// The parts of Go's `_type` that lead to its name (internal/abi/type.go).
pub mod go_type {
    pub const fn flags_at(word: usize) -> usize {
        2 * word + 4
    }

    pub const fn name_at(word: usize) -> usize {
        4 * word + 8
    }

    /// The name has a `*` ahead of it that is not its own.
    pub const EXTRA_STAR: u64 = 2;
    /// With its flags and its length.
    pub const LONGEST_NAME: usize = 256;
}

#[derive(Clone, Copy)]
pub(super) struct Allowance {
    /// The most bytes of a string, and items of a list.
    pub limit: usize,
    /// How often the loops around this part can run.
    pub repeats: usize,
}

impl Fetcher {
    /// Copies the object at `address`, and what that leads to.
    pub(super) fn copy_object(&mut self, kind: &Type, address: Number, allowance: Allowance) {
        if *kind == Type::Chars(0) {
            return self.builder.string(address, allowance.limit);
        }
        let size = kind.size().min(LARGEST_OBJECT);
        self.builder.bytes(address, size, size);
        if kind.reaches_further() {
            let end = self.builder.label();
            self.builder.jump_if(Op::JumpIfEqual, address, 0, end);
            self.follow(kind, &Home::Memory(address.as_operand()), allowance);
            self.builder.place(end);
        }
    }

    pub(super) fn follow(&mut self, kind: &Type, home: &Home, allowance: Allowance) {
        if !kind.reaches_further() || self.builder.free_variables() < VARIABLES_PER_LEVEL {
            return;
        }
        self.scoped(|this| match kind {
            Type::Text(size) => {
                let pointer = this.evaluate(&home.read(0, *size));
                this.builder.string(pointer, allowance.limit);
            }
            Type::Followed { size, target } => {
                let pointer = this.evaluate(&home.read(0, *size));
                this.copy_object(target, pointer, allowance);
            }
            Type::Struct { members, .. } | Type::Results { members, .. } => {
                for member in members.iter() {
                    this.follow(
                        &member.kind,
                        &home.part(member.offset, member.kind.size()),
                        allowance,
                    );
                }
            }
            Type::Array { item, stride, count } => match home {
                Home::Memory(address) => {
                    let most = (*count).min(most_items(allowance));
                    let first = this.evaluate(address);
                    this.follow_items(item, *stride, [first, kind.size().into()], most, allowance);
                }
                _ => (0..(*count).min(8)).for_each(|index| {
                    this.follow(item, &home.part(index * stride, *stride), allowance)
                }),
            },
            Type::Variants(variants) => this.follow_variant(variants, home, allowance),
            Type::Sequence(sequence) => this.copy_sequence(sequence, home, allowance),
            Type::PackedString(word) => {
                let (end, mark) = (this.builder.label(), this.evaluate(&home.read(0, 1).masked(1)));
                this.builder.jump_if(Op::JumpIfEqual, mark, 0, end);
                let [length, pointer] =
                    [1, 2].map(|index| this.evaluate(&home.read(index * word, *word)));
                this.builder.bytes(pointer, length, allowance.limit);
                this.builder.place(end);
            }
            Type::Interface { word, has_methods, types } => {
                this.copy_type_name(home.read(0, *word), *word, *has_methods, *types)
            }
            _ => {}
        });
    }

    /// Of the items in the `size` bytes from `first` on.
    fn follow_items(
        &mut self,
        item: &Type,
        stride: usize,
        [first, size]: [Number; 2],
        most: usize,
        allowance: Allowance,
    ) {
        let (address, inner) =
            (self.address, Allowance { repeats: allowance.repeats * most.max(1), ..allowance });
        self.builder.for_at_most(most.into(), most, |builder, index, end| {
            let at = builder.variable();
            builder.set(at, Op::Multiply, index, stride);
            builder.jump_if(Op::JumpIfUnknown, size, first, end);
            builder.jump_if(Op::JumpIfNotBelow, at, size, end);
            let home = Home::Memory(builder.set(at, Op::Add, at, first).as_operand());
            Self::within(builder, address, |this| this.follow(item, &home, inner));
        });
    }

    fn follow_variant(&mut self, variants: &Variants, home: &Home, allowance: Allowance) {
        let mask = Type::Unsigned(variants.tag_size).mask();
        let tag = self.evaluate(&home.read(variants.tag_at, variants.tag_size).masked(mask));
        for case in variants.cases.iter().filter(|case| case.fields.reaches_further()) {
            let next = self.builder.label();
            match case.tag {
                Some(own) => {
                    self.builder.jump_if(Op::JumpIfDifferent, tag, Number::constant(own), next)
                }
                None => variants.cases.iter().filter_map(|other| other.tag).for_each(|other| {
                    self.builder.jump_if(Op::JumpIfEqual, tag, Number::constant(other), next)
                }),
            }
            self.follow(&case.fields, home, allowance);
            self.builder.place(next);
        }
    }

    fn copy_sequence(&mut self, sequence: &Sequence, home: &Home, allowance: Allowance) {
        let Sequence { word, stride, .. } = *sequence;
        let nested = sequence.item.as_ref().filter(|item| item.reaches_further());
        let most = if nested.is_some() { most_items(allowance) } else { allowance.limit };
        let most = most.min(MOST_BYTES / stride.max(1));
        let first = self.evaluate(&home.read(sequence.pointer_at, word));
        let size = self.builder.variable();
        self.scoped(|this| {
            let length = this.evaluate(&home.read(sequence.length_at, word));
            if sequence.has_end {
                this.builder.set(size, Op::Subtract, length, first);
            } else {
                this.builder.set(size, Op::Multiply, length, stride);
            }
        });
        self.builder.bytes(first, size, most * stride);
        if let Some(item) = nested {
            self.follow_items(item, stride, [first, size], most, allowance);
        }
    }

    /// Copies each link from an interface's first word to the name, and gives where the types start.
    fn copy_type_name(
        &mut self,
        first: Operand,
        word: usize,
        has_methods: bool,
        [start, end]: [u64; 2],
    ) {
        let (mut kind, done) = (self.evaluate(&first), self.builder.label());
        let base = self.evaluate(&Operand::Static(FileAddress(start)));
        let builder = &mut self.builder;
        builder.jump_if(Op::JumpIfEqual, kind, 0, done);
        if has_methods {
            builder.bytes(kind.plus(word as u64), word, word);
            kind = builder.load(kind.plus(word as u64), word);
        }
        // A type that reflection made, or one of a plugin, has its name elsewhere.
        let name = builder.compute(Op::Subtract, kind, base);
        builder.jump_if(Op::JumpIfNotBelow, name, Number::constant(end.wrapping_sub(start)), done);
        let size = go_type::name_at(word) + 4;
        builder.bytes(kind, size, size);
        builder.load_into(name, kind.plus(go_type::name_at(word) as u64), 4);
        builder.set(name, Op::Add, name, base);
        builder.bytes(name, go_type::LONGEST_NAME, go_type::LONGEST_NAME);
        builder.value(base, builder.tag + 1);
        builder.place(done);
    }
}

fn most_items(allowance: Allowance) -> usize {
    allowance.limit.min(MOST_ITEMS / allowance.repeats)
}
