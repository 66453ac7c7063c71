//! Where each library keeps the parts of its containers, as paths (see paths.rs). A type that fits no row of its
//! name is shown as a plain structure.

type Path = &'static str;

pub enum Layout {
    /// Its length can be a pointer to its end. Without an item, it is text.
    Span {
        pointer: Path,
        length: Path,
        item: Option<Path>,
    },
    /// libc++'s string, whose long form has its pointer last.
    PackedString {
        form: Path,
        pointer: Path,
    },
    /// The string of libstdc++'s old ABI.
    PrefixedText {
        pointer: Path,
    },
    /// Only this part is shown.
    Wrapper(Path),
    Optional {
        flag: Path,
        value: Path,
    },
    /// Its cases are in a union of the first one and of another such union.
    Variant {
        index: Path,
        cases: Path,
        first: Path,
        rest: Path,
    },
    /// A pointer that is followed as a reference is.
    Owner(Path),
    /// Rust's counted pointer, whose value follows the counts.
    Counted {
        pointer: Path,
        value: Path,
    },
    /// A Rust enum that is shown without the names of its cases.
    Bare,
    Duration {
        seconds: Path,
        nanos: Path,
    },
    /// A pointer with a tag in its lowest bits, and the enum that it stands for.
    IoError {
        pointer: Path,
        cases: Path,
    },
    Chain {
        first: Path,
        count: Option<Path>,
        node: Node,
        next: Path,
        is_circular: bool,
    },
    Tree {
        first: Path,
        count: Path,
        node: Node,
        links: [Path; 3],
    },
    BTree {
        map: Path,
    },
    Controls {
        table: Path,
    },
    Ring {
        buffer: Path,
        capacity: Path,
        head: Path,
        count: Path,
    },
    Blocks {
        blocks: Path,
        start: Path,
        count: Path,
    },
    Cursors {
        start: Path,
        end: Path,
    },
}

/// How the name of a node's type starts, the part whose allocator names it, and the value in it.
pub struct Node {
    pub name: &'static str,
    pub known_to: Path,
    pub value: Path,
}

/// The names of the templates, and their layout. Those with `map` in their names have keys.
pub type Row = (&'static str, Layout);

use Layout::*;

const fn text(pointer: Path, length: Path) -> Layout {
    Span { pointer, length, item: None }
}

const ORDERED: &str = "map multimap set multiset";
const UNORDERED: &str = "unordered_map unordered_multimap unordered_set unordered_multiset";

pub const LIBSTDCXX: &[Row] = &[
    ("basic_string", text("_M_dataplus._M_p", "_M_string_length")),
    ("basic_string", PrefixedText { pointer: "_M_dataplus._M_p" }),
    ("basic_string_view", Span { pointer: "_M_str", length: "_M_len", item: Some("_M_str.*") }),
    (
        "vector",
        Span {
            pointer: "_M_impl._M_start",
            length: "_M_impl._M_finish",
            item: Some("_M_impl._M_start.*"),
        },
    ),
    ("array", Wrapper("_M_elems")),
    (
        "optional",
        Optional {
            flag: "_M_payload._M_engaged|_M_engaged",
            value: "_M_payload._M_payload:_Storage<._M_value|_M_payload._M_payload",
        },
    ),
    (
        "variant",
        Variant { index: "_M_index", cases: "_M_u", first: "_M_first._M_storage", rest: "_M_rest" },
    ),
    ("unique_ptr", Owner("_M_t._M_t._M_head_impl|_M_t._M_head_impl")),
    ("shared_ptr", Owner("_M_ptr")),
    (
        "list",
        Chain {
            first: "_M_impl._M_node._M_next",
            count: Some("_M_impl._M_node._M_size"),
            node: Node { name: "_List_node<", known_to: "_M_impl", value: "_M_storage|_M_data" },
            next: "_M_next",
            is_circular: true,
        },
    ),
    // That of the old ABI does not know its length.
    (
        "list",
        Chain {
            first: "_M_impl._M_node._M_next",
            count: None,
            node: Node { name: "_List_node<", known_to: "_M_impl", value: "_M_storage|_M_data" },
            next: "_M_next",
            is_circular: true,
        },
    ),
    (
        "forward_list",
        Chain {
            first: "_M_impl._M_head._M_next",
            count: None,
            node: Node { name: "_Fwd_list_node<", known_to: "_M_impl", value: "_M_storage" },
            next: "_M_next",
            is_circular: false,
        },
    ),
    (
        UNORDERED,
        Chain {
            first: "_M_h._M_before_begin._M_nxt",
            count: Some("_M_h._M_element_count"),
            node: Node { name: "_Hash_node<", known_to: "_M_h", value: "_M_storage" },
            next: "_M_nxt",
            is_circular: false,
        },
    ),
    (
        ORDERED,
        Tree {
            first: "_M_t._M_impl._M_header._M_left",
            count: "_M_t._M_impl._M_node_count",
            node: Node {
                name: "_Rb_tree_node<",
                known_to: "_M_t._M_impl",
                value: "_M_storage|_M_value_field",
            },
            links: ["_M_left", "_M_right", "_M_parent"],
        },
    ),
    ("deque", Cursors { start: "_M_impl._M_start", end: "_M_impl._M_finish" }),
];

/// Before LLVM 20, a member that shares its room with an allocator is the first `__value_` of a pair.
pub const LIBCXX: &[Row] = &[
    ("basic_string", PackedString { form: "__r_.^__value_|__rep_", pointer: "__l.__data_" }),
    (
        "basic_string_view",
        Span {
            pointer: "__data|__data_",
            length: "__size|__size_",
            item: Some("__data.*|__data_.*"),
        },
    ),
    ("vector", Span { pointer: "__begin_", length: "__end_", item: Some("__begin_.*") }),
    ("array", Wrapper("__elems_")),
    ("optional", Optional { flag: "__engaged_", value: "__val_" }),
    (
        "variant",
        Variant {
            index: "__impl_.__index|__impl.__index",
            cases: "__impl_.__data|__impl.__data",
            first: "__head.__value",
            rest: "__tail",
        },
    ),
    ("unique_ptr", Owner("__ptr_.^__value_|__ptr_")),
    ("shared_ptr", Owner("__ptr_")),
    (
        "list",
        Chain {
            first: "__end_.__next_",
            count: Some("__size_alloc_.^__value_|__size_"),
            node: Node { name: "__list_node<", known_to: "", value: "__value_" },
            next: "__next_",
            is_circular: true,
        },
    ),
    (
        "forward_list",
        Chain {
            first: "__before_begin_.^__value_.__next_|__before_begin_.__next_",
            count: None,
            node: Node { name: "__forward_list_node<", known_to: "", value: "__value_" },
            next: "__next_",
            is_circular: false,
        },
    ),
    (
        UNORDERED,
        Chain {
            first: "__table_.__p1_.^__value_.__next_|__table_.__first_node_.__next_",
            count: Some("__table_.__p2_.^__value_|__table_.__size_"),
            node: Node {
                name: "__hash_node<",
                known_to: "__table_",
                value: "__value_.__cc_|__value_.__cc|__value_",
            },
            next: "__next_",
            is_circular: false,
        },
    ),
    (
        ORDERED,
        Tree {
            first: "__tree_.__begin_node_",
            count: "__tree_.__pair3_.^__value_|__tree_.__size_",
            node: Node {
                name: "__tree_node<",
                known_to: "__tree_",
                value: "__value_.__cc_|__value_.__cc|__value_",
            },
            links: ["__left_", "__right_", "__parent_"],
        },
    ),
    (
        "deque",
        Blocks { blocks: "__map_.__begin_", start: "__start_", count: "__size_.^__value_|__size_" },
    ),
];

pub const RUST: &[Row] = &[
    ("Vec", Span { pointer: "buf:RawVec<.~ptr", length: "len", item: Some("<0>") }),
    ("String", text("vec:Vec<u8.buf.~ptr", "vec.len")),
    ("OsString", text("inner.inner:Vec<u8.buf.~ptr", "inner.inner.len")),
    ("PathBuf", text("inner:OsString.inner.inner.buf.~ptr", "inner.inner.inner.len")),
    (
        "VecDeque",
        Ring { buffer: "buf:RawVec<.~ptr", capacity: "buf.~cap", head: "head", count: "len" },
    ),
    ("HashMap", Controls { table: "base.table:RawTable<|table:RawTable<" }),
    ("HashSet", Controls { table: "base.map.table:RawTable<|map.table:RawTable<" }),
    ("BTreeMap", BTree { map: "" }),
    ("BTreeSet", BTree { map: "map:BTreeMap<" }),
    ("Rc", Counted { pointer: "ptr:NonNull<alloc::rc::Rc", value: "<0>.value" }),
    ("Arc", Counted { pointer: "ptr:NonNull<alloc::sync::ArcInner<", value: "<0>.data" }),
    ("Cow", Bare),
    ("Duration", Duration { seconds: "secs:u64", nanos: "nanos" }),
    ("Error", IoError { pointer: "repr:Repr.0", cases: "repr.1.<0>:ErrorData<" }),
];
