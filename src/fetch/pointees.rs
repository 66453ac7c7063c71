//! Copying the memory that a value leads to, as far as its type says.
//!
//! Each copy is a slot with the value's tag, which decode/composite.rs finds by its address.

use super::values::Fetcher;
use super::{
    Builder, LARGEST_OBJECT, Label, MOST_BYTES, Number, Op, Sequence, Type, Variants, View,
};
use crate::model::{Home, Piece};

/// The most items that are visited of one list, and of all the lists within that together.
const MOST_ITEMS: usize = 1024;
/// One level of a type takes no more variables than this, unless it counts its own.
const VARIABLES_PER_LEVEL: usize = 6;
const VARIABLES_FOR_TEXT: usize = 4;

#[derive(Clone, Copy)]
pub(super) struct Allowance {
    /// The most bytes of a string, and items of a list.
    pub limit: usize,
    /// How often the loops around this part can run.
    pub repeats: usize,
    /// Within a loop, the variable that counts down the items of all those within the outermost.
    items_left: Option<Number>,
}

impl Allowance {
    pub fn new(limit: usize) -> Self {
        Self { limit, repeats: 1, items_left: None }
    }

    pub fn most_items(self) -> usize {
        self.limit.min(MOST_ITEMS)
    }

    /// That for the items of a loop of up to `most`, and how often that can run for each of these repeats.
    pub fn for_loop(self, builder: &mut Builder, most: usize) -> (Self, usize) {
        let items_left = self
            .items_left
            .unwrap_or_else(|| builder.compute(Op::Add, Number::ZERO, MOST_ITEMS + most));
        let share = most.min(MOST_ITEMS / self.repeats).max(1);
        (Self { repeats: self.repeats * share, items_left: Some(items_left), ..self }, share)
    }

    pub fn count_item(self, builder: &mut Builder, if_spent: Label) {
        if let Some(left) = self.items_left {
            builder.jump_if(Op::JumpIfEqual, left, 0, if_spent);
            builder.set(left, Op::Subtract, left, 1);
        }
    }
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
        // Text leads no further, and so needs fewer.
        let is_text = matches!(kind, Type::Sequence(sequence) if sequence.item.is_none())
            || matches!(kind, Type::Text(_) | Type::PackedString(_) | Type::PrefixedText(_));
        let needed = if is_text { VARIABLES_FOR_TEXT } else { VARIABLES_PER_LEVEL };
        if !kind.reaches_further() || self.builder.free_variables() < needed {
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
                    let most = (*count).min(allowance.most_items());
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
            Type::PrefixedText(word) => {
                let first = this.evaluate(&home.read(0, *word));
                let length =
                    this.builder.load(first.plus((3 * *word as u64).wrapping_neg()), *word);
                this.builder.bytes(first.plus((3 * *word as u64).wrapping_neg()), *word, *word);
                this.builder.bytes(first, length, allowance.limit);
            }
            Type::Function { size, .. } => {
                let closure = this.evaluate(&home.read(0, *size));
                this.builder.bytes(closure, *size, *size);
            }
            Type::Collection(collection) => this.copy_collection(collection, home, allowance),
            Type::Interface(interface) => this.copy_interface(interface, home, allowance),
            Type::View(view) => this.follow(&view.kind, &home_of_view(view, home), allowance),
            Type::Styled(_, inner) => this.follow(inner, home, allowance),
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
        let (address, (inner, share)) = (self.address, allowance.for_loop(&mut self.builder, most));
        self.builder.for_at_most(most.into(), share, |builder, index, end| {
            let at = builder.variable();
            builder.set(at, Op::Multiply, index, stride);
            builder.jump_if(Op::JumpIfUnknown, size, first, end);
            builder.jump_if(Op::JumpIfNotBelow, at, size, end);
            inner.count_item(builder, end);
            let home = Home::Memory(builder.set(at, Op::Add, at, first).as_operand());
            Self::within(builder, address, |this| this.follow(item, &home, inner));
        });
    }

    fn follow_variant(&mut self, variants: &Variants, home: &Home, allowance: Allowance) {
        let mask = Type::Unsigned(variants.tag_size).mask() & variants.tag_mask;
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
        let most = if nested.is_some() { allowance.most_items() } else { allowance.limit };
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
}

fn home_of_view(view: &View, whole: &Home) -> Home {
    let Some((added, word)) = view.displacement else {
        return whole.part(view.offset, view.kind.size());
    };
    let piece = |offset, added| Piece {
        offset,
        size: word,
        operand: whole.read(view.offset + offset, word).plus(added),
    };
    // A pointer to a slice has a length after it.
    Home::of_pieces([piece(0, added as i64), piece(word, 0)])
}
