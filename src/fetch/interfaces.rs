//! Copying the value in a Go interface, whose type is known only at the hit.
//!
//! The program follows Go's own description of that type, and copies each piece of it along with the
//! value, for decode/go_values.rs. One loop visits the value's parts, depth first.

use super::go_type::{self, Offsets};
use super::pointees::Allowance;
use super::values::Fetcher;
use super::{Builder, Interface, Label, Number, Op};
use crate::model::{FileAddress, Home, Operand};

/// How many parts of all the interfaces in one value are visited, and the least for each of those.
const MOST_PARTS: usize = 64;
const LEAST_PARTS: usize = 8;
const MOST_LEVELS: usize = 3;
/// Those of `Visit`, and the loop's own.
const FIXED_VARIABLES: usize = 5;
/// Of a larger object, only this many bytes are copied.
const LARGEST_PART: usize = 512;

/// An object whose fields or items are being visited: its type, its address, the next one and their number.
type Level = [Number; 4];

struct Visit {
    interface: Interface,
    offsets: Offsets,
    limit: usize,
    /// Where the descriptions start in the process.
    types: Number,
    /// The type and the address of the part in hand.
    kind: Number,
    address: Number,
    count: Number,
    spare: Number,
    /// The innermost first. One without a type is not in use.
    levels: Vec<Level>,
}

impl Fetcher {
    pub(super) fn copy_interface(
        &mut self,
        interface: &Interface,
        home: &Home,
        allowance: Allowance,
    ) {
        let word = interface.word;
        let levels = (self.builder.free_variables() - FIXED_VARIABLES) / 4;
        let levels = if interface.pointers > 0 { levels.min(MOST_LEVELS) } else { 0 };
        let [kind, address] = [0, word].map(|offset| self.variable_with(&home.read(offset, word)));
        let types = self.evaluate(&Operand::Static(FileAddress(interface.types[0])));
        let builder = &mut self.builder;
        let visit = Visit {
            interface: *interface,
            offsets: Offsets::new(word),
            limit: allowance.limit,
            types,
            kind,
            address,
            count: builder.variable(),
            spare: builder.variable(),
            levels: (0..levels).map(|_| [(); 4].map(|()| builder.variable())).collect(),
        };
        let end = builder.label();
        builder.jump_if(Op::JumpIfEqual, kind, 0, end);
        builder.value(types, builder.tag + 1);
        if interface.has_methods {
            visit.pass_method_table(builder);
        }
        if visit.levels.is_empty() {
            visit.copy_type(builder, end);
        } else {
            visit.all_parts(builder, (MOST_PARTS / allowance.repeats).max(LEAST_PARTS));
        }
        builder.place(end);
    }
}

impl Visit {
    fn all_parts(&self, builder: &mut Builder, most: usize) {
        for [kind, ..] in &self.levels {
            builder.assign(*kind, 0);
        }
        builder.for_at_most(most.into(), most, |builder, turn, end| {
            let [open, look, pointee, next] = [(); 4].map(|()| builder.label());
            builder.jump_if(Op::JumpIfEqual, turn, 0, open);
            builder.jump_if(Op::JumpIfEqual, self.levels[0][0], 0, end);
            self.take_next_part(builder);
            self.load_kind(builder);
            builder.jump_if(Op::JumpIfDifferent, self.spare, go_type::INTERFACE as usize, look);
            self.load_interface(builder, next);
            builder.place(open);
            self.copy_type(builder, next);
            self.copy_content(builder, pointee);
            builder.place(look);
            self.look_into(builder, pointee, next);
            builder.place(next);
        });
    }

    /// Leaves it in `spare`.
    fn load_kind(&self, builder: &mut Builder) {
        builder.load_into(self.spare, self.kind.at(self.offsets.kind), 1);
        builder.set(self.spare, Op::And, self.spare, go_type::KIND_MASK as usize);
    }

    fn load(&self, builder: &mut Builder, to: Number, address: Number) -> Number {
        builder.load_into(to, address, self.interface.word)
    }

    /// The first word of an interface with methods leads to a table, whose second is the type.
    fn pass_method_table(&self, builder: &mut Builder) {
        let word = self.interface.word;
        builder.bytes(self.kind.at(word), word, word);
        self.load(builder, self.kind, self.kind.at(word));
    }

    /// Replaces the part in hand by the two words of the interface that it is.
    fn load_interface(&self, builder: &mut Builder, if_nil: Label) {
        let methods = self.load(builder, self.count, self.kind.at(self.offsets.count));
        self.load(builder, self.kind, self.address);
        self.load(builder, self.address, self.address.at(self.interface.word));
        builder.jump_if(Op::JumpIfEqual, self.kind, 0, if_nil);
        builder.unless(Op::JumpIfEqual, methods, 0, |builder| self.pass_method_table(builder));
    }

    /// Its description and its name.
    fn copy_type(&self, builder: &mut Builder, if_foreign: Label) {
        let ([start, end], name) = (self.interface.types, self.spare);
        // A type that reflection made, or one of a plugin, has its name elsewhere.
        builder.set(name, Op::Subtract, self.kind, self.types);
        builder.jump_if(
            Op::JumpIfNotBelow,
            name,
            Number::constant(end.wrapping_sub(start)),
            if_foreign,
        );
        builder.bytes(self.kind, self.offsets.end, self.offsets.end);
        builder.load_into(name, self.kind.at(self.offsets.name), 4);
        builder.set(name, Op::Add, name, self.types);
        builder.bytes(name, go_type::LONGEST_NAME, go_type::LONGEST_NAME);
    }

    /// The interface's second word is a pointer to its value, or else the value itself.
    fn copy_content(&self, builder: &mut Builder, if_pointer: Label) {
        let is_direct = builder.load_into(self.count, self.kind.at(self.offsets.flags), 4);
        builder.set(is_direct, Op::And, is_direct, go_type::IS_DIRECT as usize);
        self.load_kind(builder);
        builder.jump_if(Op::JumpIfEqual, self.spare, go_type::POINTER as usize, if_pointer);
        builder.unless(Op::JumpIfEqual, is_direct, 0, |builder| {
            builder.assign(self.address, Number::UNKNOWN);
        });
        let size = self.load(builder, self.count, self.kind);
        builder.bytes(self.address, size, LARGEST_PART);
    }

    /// Copies what the part in hand leads to, and notes any parts of its own. `spare` has its kind.
    fn look_into(&self, builder: &mut Builder, pointee: Label, next: Label) {
        let Self { kind, address, count, spare, offsets, .. } = *self;
        let [items, trim, note] = [(); 3].map(|()| builder.label());
        let is = |builder: &mut Builder, wanted: u64, label| {
            builder.jump_if(Op::JumpIfEqual, spare, wanted as usize, label)
        };
        builder.jump_if(Op::JumpIfUnknown, spare, 0, next);
        builder.unless(Op::JumpIfEqual, spare, go_type::STRUCT as usize, |builder| {
            builder.unless(Op::JumpIfEqual, spare, go_type::ARRAY as usize, |builder| {
                builder.jump_if(Op::JumpIfBelow, spare, go_type::POINTER as usize, next);
                self.load(builder, count, address.at(self.interface.word));
                self.load(builder, address, address);
                is(builder, go_type::SLICE, items);
                if self.interface.pointers > 1 {
                    is(builder, go_type::POINTER, pointee);
                }
                builder.jump_if(Op::JumpIfDifferent, spare, go_type::STRING as usize, next);
                builder.bytes(address, count, self.limit);
                builder.jump(next);
            });
        });
        self.load(builder, count, kind.at(offsets.count));
        is(builder, go_type::STRUCT, note);
        builder.jump(trim);

        builder.place(pointee);
        builder.assign(count, 1);
        builder.place(items);
        builder.jump_if(Op::JumpIfEqual, address, 0, next);
        self.load(builder, spare, kind.at(offsets.item));
        self.load(builder, spare, spare);
        builder.set(spare, Op::Multiply, spare, count);
        builder.bytes(address, spare, self.limit.max(LARGEST_PART));

        builder.place(trim);
        builder.set(count, Op::Smaller, count, self.limit.max(1));
        self.load(builder, spare, kind.at(offsets.item));
        self.load(builder, spare, spare.at(offsets.pointer_bytes));
        // One of them is enough to learn the type of items that lead nowhere.
        builder.jump_if(Op::JumpIfDifferent, spare, 0, note);
        builder.set(count, Op::Smaller, count, 1);

        builder.place(note);
        builder.jump_if(Op::JumpIfUnknown, count, 0, next);
        builder.jump_if(Op::JumpIfEqual, count, 0, next);
        builder.jump_if(Op::JumpIfDifferent, self.levels[self.levels.len() - 1][0], 0, next);
        for pair in self.levels.windows(2).rev() {
            copy_level(builder, pair[1], pair[0]);
        }
        copy_level(builder, self.levels[0], [kind, address, Number::ZERO, count]);
    }

    /// The level is given up as its last part is taken, so a chain of wrapped errors needs only one.
    fn take_next_part(&self, builder: &mut Builder) {
        let Self { kind, address, spare, offsets, .. } = *self;
        let (word, [whole, start, index, count]) = (self.interface.word, self.levels[0]);
        let [is_item, found] = [(); 2].map(|()| builder.label());
        builder.assign(kind, whole);
        self.load_kind(builder);
        builder.jump_if(Op::JumpIfDifferent, spare, go_type::STRUCT as usize, is_item);
        let field = builder.set(address, Op::Multiply, index, 3 * word);
        self.load(builder, spare, whole.at(offsets.fields));
        builder.set(field, Op::Add, field, spare);
        builder.bytes(field, 3 * word, 3 * word);
        let name = self.load(builder, spare, field);
        builder.bytes(name, go_type::LONGEST_FIELD_NAME, go_type::LONGEST_FIELD_NAME);
        self.load(builder, kind, field.at(word));
        self.load(builder, address, field.at(2 * word));
        builder.set(address, Op::ShiftRight, address, usize::from(self.interface.offset_shift));
        builder.jump(found);

        builder.place(is_item);
        self.load(builder, kind, whole.at(offsets.item));
        self.load(builder, address, kind);
        builder.set(address, Op::Multiply, address, index);

        builder.place(found);
        builder.set(address, Op::Add, address, start);
        builder.bytes(kind, offsets.end, offsets.end);
        builder.set(index, Op::Add, index, 1);
        builder.unless(Op::JumpIfBelow, index, count, |builder| {
            for pair in self.levels.windows(2) {
                copy_level(builder, pair[0], pair[1]);
            }
            builder.assign(self.levels[self.levels.len() - 1][0], 0);
        });
    }
}

fn copy_level(builder: &mut Builder, to: Level, from: Level) {
    for (to, from) in to.into_iter().zip(from) {
        builder.assign(to, from);
    }
}
