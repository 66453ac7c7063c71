//! Going through a container whose items are not side by side.
//!
//! The program marks the walk's start, the address of each item, and why it ends, so the decoder
//! needs to know no layout. Every loop is bounded, so a damaged container costs only its own value.

mod hashed;
mod linked;

use super::pointees::Allowance;
use super::values::Fetcher;
use super::{Builder, Collection, Label, Number, Op};
use crate::model::{Arithmetic, Home, Operand, SlotKind, WalkEnd};

/// A container that claims more items is not one.
const IMPOSSIBLE_COUNT: usize = 1 << 40;
/// How many steps from one slot or group of slots to the next all the tables of one value may take,
/// and the least for each of those. Each item that is found allows some more.
const MOST_PROBES: usize = 4096;
const LEAST_PROBES: usize = 64;

/// Offsets are in bytes: in the container itself where they end in `_at`, and else in its nodes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Walk {
    pub route: Route,
    pub count_at: Option<usize>,
    pub keys: Column,
    pub items: Column,
}

/// Where a node or a block has its items, one after another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Column {
    pub offset: usize,
    pub stride: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    /// A list. A circular one ends at the link in the container itself, and any other at null.
    Chain { first_at: usize, next: usize, is_circular: bool },
    /// A binary tree, from its leftmost node on.
    Tree { first_at: usize, left: usize, right: usize, parent: usize },
    /// Rust's. An inner node has its children after all that a leaf has.
    BTree {
        root_at: usize,
        height_at: usize,
        parent: usize,
        place: usize,
        length: usize,
        children: usize,
    },
    /// One buffer, whose items wrap around its end.
    Ring { buffer_at: usize, capacity_at: usize, head_at: usize },
    /// libc++'s deque: a list of blocks, and the index of the first item.
    Blocks { blocks_at: usize, start_at: usize, block_size: usize },
    /// libstdc++'s: pointers to the first item, to the two ends of its block and to that in the list of blocks.
    Cursors { item_at: usize, bounds_at: [usize; 2], block_at: usize, end_at: usize },
    /// hashbrown's table: a control byte for each slot, with the slots ahead of those in reverse.
    Controls { controls_at: usize, last_at: usize },
    /// Go's map before 1.24, which is a pointer to a header.
    GoBuckets {
        flags: usize,
        order: usize,
        buckets: [usize; 2],
        bucket_size: usize,
        overflow: usize,
    },
    /// Go's map since. Its header has one group of slots, or a directory of tables that have many.
    GoGroups {
        directory: usize,
        length: usize,
        place: usize,
        groups: usize,
        last: usize,
        group_size: usize,
    },
}

impl Route {
    fn is_go_map(self) -> bool {
        matches!(self, Self::GoBuckets { .. } | Self::GoGroups { .. })
    }

    /// How many variables it keeps from one item to the next, beside the node.
    fn state_size(self) -> usize {
        match self {
            Self::Chain { .. } | Self::Tree { .. } => 0,
            Self::Ring { .. } => 1,
            Self::BTree { .. }
            | Self::Blocks { .. }
            | Self::Cursors { .. }
            | Self::Controls { .. } => 2,
            Self::GoBuckets { .. } => 3,
            Self::GoGroups { .. } => 4,
        }
    }

    /// Whether the first of those is the item's index in the node.
    fn has_index(self) -> bool {
        self.is_go_map() || matches!(self, Self::Ring { .. } | Self::BTree { .. })
    }
}

/// Writes the instructions that move on to a container's next item.
struct Stepper<'a> {
    fetcher: &'a mut Fetcher,
    home: &'a Home,
    word: usize,
    /// The size of an item, or of a key with its value.
    stride: usize,
    /// How many items came before.
    turn: Number,
    node: Number,
    state: &'a [Number],
    most_probes: usize,
    /// There is no next item; there is one, but it is too far to seek; the links make no sense.
    exhausted: Label,
    too_far: Label,
    broken: Label,
}

impl Stepper<'_> {
    fn builder(&mut self) -> &mut Builder {
        &mut self.fetcher.builder
    }

    /// A word of the container itself, in a new variable.
    fn own(&mut self, offset: usize) -> Number {
        self.fetcher.variable_with(&self.home.read(offset, self.word))
    }

    /// Runs one of the two, as this is the first item or not.
    fn first_or_later(
        &mut self,
        first: impl FnOnce(&mut Builder),
        later: impl FnOnce(&mut Builder),
    ) {
        let turn = self.turn;
        self.builder().unless(Op::JumpIfDifferent, turn, 0, first);
        self.builder().unless(Op::JumpIfEqual, turn, 0, later);
    }

    fn step(&mut self, route: Route) {
        match route {
            Route::Chain { first_at, next, is_circular } => self.chain(first_at, next, is_circular),
            Route::Tree { first_at, left, right, parent } => {
                self.tree(first_at, [left, right], parent)
            }
            Route::BTree { root_at, height_at, parent, place, length, children } => {
                self.b_tree([root_at, height_at], [parent, place], length, children)
            }
            Route::Ring { buffer_at, capacity_at, head_at } => {
                self.ring(buffer_at, capacity_at, head_at)
            }
            Route::Blocks { blocks_at, start_at, block_size } => {
                self.blocks(blocks_at, start_at, block_size)
            }
            Route::Cursors { item_at, bounds_at, block_at, end_at } => {
                self.cursors(item_at, bounds_at, block_at, end_at)
            }
            Route::Controls { controls_at, last_at } => self.controls(controls_at, last_at),
            Route::GoBuckets { flags, order, buckets, bucket_size, overflow } => {
                self.go_buckets([flags, order], buckets, bucket_size, overflow)
            }
            Route::GoGroups { directory, length, place, groups, last, group_size } => {
                self.go_groups([directory, length], [place, groups, last], group_size)
            }
        }
    }
}

impl Fetcher {
    pub(super) fn copy_collection(
        &mut self,
        collection: &Collection,
        home: &Home,
        allowance: Allowance,
    ) {
        /// The two counts, the turn and the node, and what a step takes for itself.
        const VARIABLES: usize = 4 + 5;
        let (Some(walk), word) = (&collection.walk, collection.word) else { return };
        if self.builder.free_variables() < VARIABLES + walk.route.state_size() {
            return;
        }
        self.scoped(|this| {
            let [first, second] = collection.identity.map(|offset| home.read(offset, word));
            let mixed = second.compute(Arithmetic::Multiply, Operand::Constant(Collection::MIXER));
            let identity = this.evaluate(&mixed.compute(Arithmetic::Add, first));
            this.builder.mark(SlotKind::Walk, identity);
        });
        let ends = [WalkEnd::Cut, WalkEnd::Whole, WalkEnd::Broken, WalkEnd::Nil];
        let labels @ [cut, whole, broken, nil] = ends.map(|_| self.builder.label());
        let count = walk.count_at.map(|offset| {
            let mut header = home.clone();
            if walk.route.is_go_map() {
                self.scoped(|this| {
                    let pointer = this.evaluate(&home.read(0, word));
                    this.builder.jump_if(Op::JumpIfEqual, pointer, 0, nil);
                });
                header = Home::Memory(home.read(0, word));
            }
            let count = self.evaluate(&header.read(offset, word));
            self.builder.jump_if(Op::JumpIfUnknown, count, 0, broken);
            self.builder.jump_if(Op::JumpIfNotBelow, count, IMPOSSIBLE_COUNT, broken);
            count
        });
        self.copy_items(collection, walk, home, count, [cut, whole, broken], allowance);
        let done = self.builder.label();
        for (label, end) in labels.into_iter().zip(ends) {
            self.builder.place(label);
            self.builder.mark(SlotKind::WalkEnd, end as usize);
            self.builder.jump(done);
        }
        self.builder.place(done);
    }

    fn copy_items(
        &mut self,
        collection: &Collection,
        walk: &Walk,
        home: &Home,
        count: Option<Number>,
        [cut, whole, broken]: [Label; 3],
        allowance: Allowance,
    ) {
        let (address, most) = (self.address, allowance.most_items());
        let (inner, share) = allowance.for_loop(&mut self.builder, most);
        let node = self.builder.variable();
        let state: Vec<_> = (0..walk.route.state_size()).map(|_| self.builder.variable()).collect();
        // The last turn only finds out whether there are more.
        self.builder.for_at_most((most + 1).into(), share + 1, |builder, turn, _| {
            if let Some(count) = count {
                builder.jump_if(Op::JumpIfEqual, turn, count, whole);
            }
            Self::within(builder, address, |this| {
                this.scoped(|fetcher| {
                    let mut stepper = Stepper {
                        fetcher,
                        home,
                        word: collection.word,
                        stride: walk.items.stride,
                        turn,
                        node,
                        state: &state,
                        most_probes: (MOST_PROBES / allowance.repeats).max(LEAST_PROBES),
                        exhausted: if count.is_some() { broken } else { whole },
                        too_far: cut,
                        broken,
                    };
                    stepper.step(walk.route);
                });
                this.builder.jump_if(Op::JumpIfUnknown, node, 0, broken);
                this.builder.jump_if(Op::JumpIfEqual, node, 0, broken);
                this.builder.jump_if(Op::JumpIfEqual, turn, most, cut);
                inner.count_item(&mut this.builder, cut);
                let keys = collection.key.as_ref().map(|key| (key, walk.keys));
                for (kind, column) in keys.into_iter().chain([(&collection.item, walk.items)]) {
                    this.scoped(|this| {
                        let item = match walk.route.has_index() {
                            true => this.builder.item(node, state[0], column.stride),
                            false => node,
                        };
                        this.builder.mark(SlotKind::Item, item.at(column.offset));
                        this.copy_object(kind, item.at(column.offset), inner);
                    });
                }
            });
        });
    }
}
