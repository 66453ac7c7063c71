//! Seeded random programs in four languages, whose functions are each called once with known values.

use proptest::prelude::RngExt;
use proptest::test_runner::{RngAlgorithm, TestRng};

use crate::support::*;

const FUNCTIONS: usize = 40;

#[derive(Clone, Copy, PartialEq)]
pub enum Language {
    C,
    Cpp,
    Rust,
    Go,
}
use Language::*;

struct Known {
    kind: String,
    literal: String,
    json: Value,
    /// A number that is made from it, with `@` for its name.
    usage: &'static str,
    is_integer: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Treatment {
    Used,
    Unused,
    Changed,
    Counted,
}

pub struct Function {
    parameters: Vec<(Known, Treatment)>,
    result: Known,
    is_private: bool,
}

fn known(random: &mut TestRng, language: Language) -> Known {
    let pick = |all: [&'static str; 3]| all[[0, 0, 1, 2][language as usize]];
    let numbers: [i32; 4] = std::array::from_fn(|_| random.random_range(-9999..9999));
    let text: String =
        (0..random.random_range(2..25)).map(|_| random.random_range('a'..='z')).collect();
    let (list, quoted) = (numbers.map(|number| number.to_string()).join(", "), format!("{text:?}"));
    let plain = |kind: &str, literal, json, usage| Known {
        kind: kind.into(),
        literal,
        json,
        usage,
        is_integer: false,
    };
    match (random.random_range(0..11), language) {
        (0 | 1, _) => plain(
            pick(["const char *", "&'static str", "string"]),
            quoted,
            json!(text),
            pick(["*++@", "@.as_bytes()[1]", "@[1]"]),
        ),
        (2, _) => {
            let literal = format!("{}.5", numbers[0]);
            plain(
                pick(["double", "f64", "float64"]),
                literal.clone(),
                json!(literal.parse::<f64>().unwrap()),
                "@",
            )
        }
        (which @ 3..=5, _) => {
            let (name, fields) = [("Pair", "ab"), ("Two", "ab"), ("Big", "abcd")][which - 3];
            let given: Vec<_> = fields
                .chars()
                .zip(numbers)
                .map(|(field, number)| {
                    pick([".F = N", "F: N", "F: N"])
                        .replace('F', &field.to_string())
                        .replace('N', &number.to_string())
                })
                .collect();
            let json = fields
                .chars()
                .zip(numbers)
                .map(|(field, number)| (field.to_string(), json!(number)))
                .collect();
            let literal = format!(
                "{}{{{}}}",
                if matches!(language, C | Cpp) { "" } else { name },
                given.join(", ")
            );
            plain(
                name,
                literal,
                Value::Object(json),
                if fields == "ab" { "(@.a ^ @.b)" } else { "(@.a ^ @.b ^ @.c ^ @.d)" },
            )
        }
        (6, Cpp) => plain("std::string_view", quoted, json!(text), "@[0] + @.size()"),
        (7, Cpp) => plain("std::vector<int>", format!("{{{list}}}"), json!(numbers), "@[0]"),
        (6, Rust) => {
            plain("String", format!("String::from({quoted})"), json!(text), "@.as_bytes()[1]")
        }
        (7, Rust) => plain(
            "Option<i64>",
            format!("Some({})", numbers[0]),
            json!({"Some": numbers[0]}),
            "@.unwrap_or(0)",
        ),
        (6 | 7, Go) => plain("[]int32", format!("[]int32{{{list}}}"), json!(numbers), "@[1]"),
        _ => {
            let (bits, is_signed) = (8 << random.random_range(0..4), random.random_bool(0.5));
            let number =
                random.random_range(0..=i64::MAX >> (64 - bits)) * if is_signed { -1 } else { 1 };
            let kind =
                pick(if is_signed { ["intN_t", "iN", "intN"] } else { ["uintN_t", "uN", "uintN"] })
                    .replace('N', &bits.to_string());
            Known {
                kind,
                literal: number.to_string(),
                json: json!(number),
                usage: "@",
                is_integer: true,
            }
        }
    }
}

/// C's structures that the conventions have rules of their own for, or that compilers pass in different ways.
const ODD_SHAPES: &str = "typedef int loose __attribute__((aligned(1)));
    typedef struct { signed char a; loose b; } Loose; typedef struct __attribute__((packed)) { signed char a; int b; } Packed;
    typedef struct { float a; int : 32; float b; } Holed; typedef struct { long : 64; long a; } Gap;
    typedef struct { double a; int : 8; } Tail; typedef struct { float a; int : 0; float b; } Parted;
    typedef struct { _Atomic int a; int b; } Atomic; typedef struct { long a; long rest[]; } Flexible;
    typedef struct { long a; } __attribute__((aligned(16))) Aligned; typedef struct { double a; int b; } Mixed;
    typedef struct { int a : 7; float b; } Bits;\n";

/// Each shape's name, and its fields: a capital for a float.
const ODD_FIELDS: [(&str, &str); 11] = [
    ("Loose", "ab"),
    ("Packed", "ab"),
    ("Holed", "AB"),
    ("Gap", "a"),
    ("Tail", "A"),
    ("Parted", "AB"),
    ("Atomic", "ab"),
    ("Flexible", "a"),
    ("Aligned", "a"),
    ("Mixed", "Ab"),
    ("Bits", "aB"),
];

fn odd_or_plain(random: &mut TestRng, language: Language) -> Known {
    let Some((name, fields)) = ODD_FIELDS.get(random.random_range(0..2 * ODD_FIELDS.len())) else {
        return known(random, language);
    };
    let (mut json, mut given) = (serde_json::Map::new(), Vec::new());
    for field in fields.chars() {
        let (name, number) = (field.to_ascii_lowercase(), random.random_range(1..60));
        json.insert(
            name.into(),
            if field == name { json!(number) } else { json!(f64::from(number)) },
        );
        given.push(format!(".{name} = {number}"));
    }
    if *name == "Flexible" {
        json.insert("rest".into(), json!([]));
    }
    let usage = if fields.len() == 1 { "@.a" } else { "@.a + @.b" };
    Known {
        kind: (*name).into(),
        literal: format!("{{{}}}", given.join(", ")),
        json: json.into(),
        usage,
        is_integer: false,
    }
}

type Maker = fn(&mut TestRng, Language) -> Known;

fn function(random: &mut TestRng, language: Language, known: Maker) -> Function {
    use Treatment::*;
    let count = [1, 2, 2, 3, 4, 6, 9][random.random_range(0..7)];
    let parameter = |_| {
        let value = known(random, language);
        let treatments = [Used, Used, Used, Unused, Changed, Changed, Counted];
        let treatment = treatments[random.random_range(0..if value.is_integer { 7 } else { 4 })];
        (value, treatment)
    };
    let parameters = (0..count).map(parameter).collect();
    Function { parameters, result: known(random, language), is_private: random.random_bool(0.4) }
}

fn body(function: &Function, forms: [&str; 4]) -> String {
    let statement = |(index, (value, treatment)): (usize, &(Known, Treatment))| {
        forms[*treatment as usize].replace("USE", value.usage).replace('@', &format!("p{index}"))
    };
    function.parameters.iter().enumerate().map(statement).collect()
}

fn source(functions: &[Function], language: Language) -> String {
    let (mut text, mut calls) = (String::new(), String::new());
    text += match language {
        C | Cpp => "#include <stdint.h>
            #ifdef __cplusplus\n#include <string_view>\n#include <vector>\n#endif
            typedef struct { int a, b; } Pair; typedef struct { long a, b; } Two; typedef struct { long a, b, c, d; } Big;
            volatile long sink; static void store(long n) { sink = n; } void (*volatile keep)(long) = store;\n",
        Rust => "#![allow(warnings)] use std::hint::black_box; #[inline(never)] fn keep(n: i64) { black_box(n); }
            struct Pair { a: i32, b: i32 } struct Two { a: i64, b: i64 } struct Big { a: i64, b: i64, c: i64, d: i64 }\n",
        Go => "package main\ntype Pair struct { a, b int32 }\ntype Two struct { a, b int64 }\ntype Big struct { a, b, c, d int64 }
            var sink int64\n//go:noinline\nfunc keep(n int64) { sink = n }\n",
    };
    if language == C {
        text += ODD_SHAPES;
    }
    for (n, function) in functions.iter().enumerate() {
        let each = |form: &str, between: &str| {
            let spell = |(index, (value, _)): (usize, &(Known, _))| {
                form.replace('@', &format!("p{index}"))
                    .replace('#', &format!("g{n}_{index}"))
                    .replace("KIND", &value.kind)
                    .replace("VALUE", &value.literal)
            };
            function.parameters.iter().enumerate().map(spell).collect::<Vec<_>>().join(between)
        };
        let Known { kind, literal, .. } = &function.result;
        let (definition, call) = match language {
            C | Cpp => {
                let body = body(
                    function,
                    [
                        "keep(USE);",
                        "",
                        "@ += 5; keep(@);",
                        "while (@ & 3) { sink = @; @ ^= @ & -@; }",
                    ],
                );
                let (globals, private) =
                    (each("KIND # = VALUE;", " "), if function.is_private { "static" } else { "" });
                let head = format!(
                    "__attribute__((noinline)) {private} {kind} fn_{n}({})",
                    each("KIND @", ", ")
                );
                (
                    format!(
                        "{globals} {kind} r{n} = {literal}; {kind} out{n}; {head} {{ {body} sink = {n}; return r{n}; }}"
                    ),
                    format!("out{n} = fn_{n}({});", each("#", ", ")),
                )
            }
            Rust => {
                let body = body(
                    function,
                    [
                        "keep(USE as i64);",
                        "",
                        "@ = @.wrapping_add(5); keep(@ as i64);",
                        "while @ & 3 != 0 { keep(@ as i64); @ &= @.wrapping_sub(1); }",
                    ],
                );
                let callee = if function.is_private {
                    format!("fn_{n}")
                } else {
                    format!("black_box(fn_{n} as fn({}) -> _)", each("KIND", ", "))
                };
                (
                    format!(
                        "#[inline(never)] fn fn_{n}({}) -> {kind} {{ {body} keep({n}); black_box({literal}) }}",
                        each("mut @: KIND", ", ")
                    ),
                    format!("black_box({callee}({}));", each("black_box(VALUE)", ", ")),
                )
            }
            Go => {
                let body = body(
                    function,
                    [
                        "keep(int64(USE));",
                        "",
                        "@ += 5; keep(int64(@));",
                        "for @&3 != 0 { sink = int64(@); @ &= @ - 1 };",
                    ],
                );
                let head = format!("//go:noinline\nfunc fn_{n}({}) {kind}", each("@ KIND", ", "));
                (
                    format!(
                        "{}\nvar r{n} {kind} = {literal}\n{head} {{ {body} return r{n} }}",
                        each("var # KIND = VALUE", "\n")
                    ),
                    format!("fn_{n}({})", each("#", ", ")),
                )
            }
        };
        (text, calls) = (text + &definition + "\n", calls + &call + "\n");
    }
    format!(
        "{text}{} {{\n{calls}}}\n",
        ["int main(void)", "int main()", "fn main()", "func main()"][language as usize]
    )
}

/// None where it is not wholly known, and no known part of it is false.
pub fn is_right(expected: &Value, found: &Value) -> Option<bool> {
    match (expected, found) {
        _ if found["unknown"] == true => None,
        (Value::Object(fields), Value::Object(shown)) if fields.keys().eq(shown.keys()) => {
            let parts: Vec<_> =
                fields.iter().map(|(name, field)| is_right(field, &shown[name])).collect();
            if parts.contains(&Some(false)) {
                Some(false)
            } else {
                parts.into_iter().try_fold(true, |_, part| part)
            }
        }
        _ => Some(expected == found),
    }
}

/// The path of the program, and its functions.
pub fn generate(compiler: &str, language: Language) -> (String, Vec<Function>) {
    generate_with(compiler, language, known)
}

fn generate_with(compiler: &str, language: Language, known: Maker) -> (String, Vec<Function>) {
    let seed =
        std::array::from_fn::<u8, 32, _>(|at| compiler.as_bytes().get(at).copied().unwrap_or(0));
    let mut random = TestRng::from_seed(RngAlgorithm::ChaCha, &seed);
    let functions: Vec<_> =
        (0..FUNCTIONS).map(|_| function(&mut random, language, known)).collect();
    let (file, text) = (
        ["prog.c", "prog.cc", "prog.rs", "prog.go"][language as usize],
        source(&functions, language),
    );
    let script = format!(
        "cat > {file} <<'END'\n{text}END\nGOCACHE=$PWD/../go-cache {compiler} -o prog {file}"
    );
    (build(&script) + "/prog", functions)
}

pub fn assert_known(
    compiler: &str,
    functions: &[Function],
    events: &[Value],
    reads_floats: bool,
    least_share: usize,
) {
    let (mut right, mut unknown) = (0, Vec::new());
    for (n, function) in functions.iter().enumerate() {
        let is_own = |event: &&Value| {
            event["name"].as_str().is_some_and(|name| name.ends_with(&format!("fn_{n}")))
        };
        let [_, returned] = events.iter().filter(is_own).collect::<Vec<_>>()[..] else {
            panic!("{compiler}: fn_{n} is not one call and its return")
        };
        let given = function.parameters.iter().enumerate();
        let given = given.map(|(index, (value, treatment))| {
            (value, &returned["args"][format!("p{index}")], *treatment == Treatment::Unused)
        });
        // A function that leaves by a tail call has neither a duration nor a result.
        let unseen = json!({"unknown": true});
        let result = if returned["duration_ns"].is_null() { &unseen } else { &returned["value"] };
        for (value, found, may_be_dropped) in
            given.chain([(&function.result, result, function.is_private)])
        {
            match is_right(&value.json, found) {
                Some(false) => panic!(
                    "{compiler}: {} {} of fn_{n} is shown as {found}",
                    value.kind, value.json
                ),
                _ if may_be_dropped || (value.json.is_f64() && !reads_floats) => {}
                Some(true) => right += 1,
                None => unknown.push(format!("{} of fn_{n}: {found}", value.kind)),
            }
        }
    }
    assert!(
        100 * right >= least_share * (right + unknown.len())
            && 100 * right > 2 * least_share * FUNCTIONS,
        "{compiler}: {right} are right, but not {unknown:#?}"
    );
}

fn check(language: Language, compilers: &[&str]) {
    for compiler in compilers {
        let (program, functions) = generate(compiler, language);
        let spec = format!(
            "uprobe:{program}:{}fn_*/return/",
            ["", "", "prog::", "main."][language as usize]
        );
        assert_known(
            compiler,
            &functions,
            &trace(&["--no-syscalls", "-e", &spec, &program]).events,
            uses_ptrace(),
            95,
        );
    }
}

#[test]
fn no_value_of_c_is_false_and_nearly_all_are_known() {
    needs!("clang");
    check(
        C,
        &[
            "gcc -g -O0",
            "gcc -g -Og",
            "gcc -g -O2",
            "gcc -g -Os -gdwarf-4",
            "clang -g -O0",
            "clang -g -O2",
            "clang -g -Os",
        ],
    );
}

#[test]
fn no_value_beside_an_odd_shape_is_false() {
    needs!("clang");
    let others = std::env::var("RTRACE_OTHER_CC").unwrap_or_default();
    for compiler in ["gcc", "clang"].into_iter().chain(others.split_terminator(';')) {
        for level in ["-O0", "-O1", "-O2"] {
            let compiler = format!("LEVEL={level} {compiler} -w -g {level}");
            let (program, functions) = generate_with(&compiler, C, odd_or_plain);
            let trace = trace(&[
                "--no-syscalls",
                "-e",
                &format!("uprobe:{program}:fn_*/return/"),
                &program,
            ]);
            assert_known(&compiler, &functions, &trace.events, uses_ptrace(), 30);
        }
    }
}

#[test]
fn no_value_of_cpp_is_false_and_nearly_all_are_known() {
    needs!("g++", "clang++");
    check(Cpp, &["g++ -g -O0", "g++ -g -O3", "clang++ -g -O2 -std=c++17"]);
}

#[test]
fn no_value_of_rust_is_false_and_nearly_all_are_known() {
    needs!("rustc");
    check(Rust, &["rustc -g", "rustc -g -O"]);
}

#[test]
fn no_value_of_go_is_false_and_nearly_all_are_known() {
    needs!("go");
    check(Go, &["go build", "go build -gcflags=-N"]);
}
