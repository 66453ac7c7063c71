//! The grammar of `-e`: `EVENT[/TERM,.../][,EVENT...]`.

use std::path::PathBuf;

use anyhow::Result;

use super::cursor::{Cursor, Span};
use super::terms::{self, Terms};
use super::{COUNTERS, Counter};
use crate::error::suggestion;

#[derive(Clone, Debug)]
pub struct EventSpec {
    pub selector: Selector,
    pub terms: Terms,
    /// The event as typed, without its terms.
    pub span: Span,
    /// Set for functions that are to be left out of what the other events match.
    pub is_exclusion: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Selector {
    /// A name, glob or class.
    Calls {
        pattern: String,
        negated: bool,
    },
    Signals {
        pattern: String,
        negated: bool,
    },
    Function {
        file: FileRef,
        function: String,
    },
    /// The calls that a file makes to a function of another.
    LibraryCall {
        function: String,
    },
    /// `probe:NAME` can also be a probe that someone has defined.
    Kernel {
        function: String,
        may_be_defined: bool,
    },
    Marker {
        file: Option<PathBuf>,
        provider: String,
        name: String,
    },
    Tracepoint {
        group: String,
        name: String,
    },
    Counter(Counter),
}

impl Selector {
    /// The name or glob, for the functions of a program or a library.
    pub fn function_mut(&mut self) -> Option<&mut String> {
        match self {
            Self::Function { function, .. } | Self::LibraryCall { function } => Some(function),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum FileRef {
    /// What follows `probe_`.
    Short(String),
    Path(PathBuf),
}

const END_OF_EVENT: &[char] = &['/', ','];

pub fn parse(text: &str) -> Result<Vec<EventSpec>> {
    let mut cursor = Cursor::new(text);
    let signals = parse_qualifier(&mut cursor)?;
    let mut negated = false;
    let mut specs = Vec::new();
    loop {
        let has_mark = cursor.accept("!") || cursor.accept("\\!");
        negated |= has_mark;
        let start = cursor.here();
        let mut selector = match parse_selector(&mut cursor, negated)? {
            Selector::Calls { pattern, negated } if signals => {
                Selector::Signals { pattern, negated }
            }
            selector => selector,
        };
        let span = cursor.since(&start);
        let terms = if cursor.accept("/") { terms::parse(&mut cursor)? } else { Terms::default() };
        let is_exclusion = selector.function_mut().is_some_and(|name| {
            let rest =
                name.trim_start_matches('\\').strip_prefix('!').map(|rest| rest.trim().into());
            rest.map(|rest| *name = rest).is_some() || has_mark
        });
        specs.push(EventSpec { selector, terms, span, is_exclusion });
        if cursor.is_done() {
            return Ok(specs);
        }
        if !cursor.accept(",") {
            return Err(cursor.here().error("expected a , before the next event"));
        }
    }
}

/// Moves past a leading `trace=` or `signal=`, and says whether it was the latter.
fn parse_qualifier(cursor: &mut Cursor) -> Result<bool> {
    let mut ahead = cursor.clone();
    let word = ahead.word(&['=', ':', '/', ',']);
    if !ahead.accept("=") {
        return Ok(false);
    }
    *cursor = ahead;
    let name = word.as_str().to_ascii_lowercase();
    match name.as_str() {
        "trace" | "t" => Ok(false),
        "signal" | "signals" | "s" => Ok(true),
        _ => Err(word.error(format!(
            "no list of events starts with {name}=, and terms go between slashes{}",
            suggestion(&name, ["trace", "signal"])
        ))),
    }
}

fn parse_selector(cursor: &mut Cursor, negated: bool) -> Result<Selector> {
    if cursor.rest().trim_start().trim_start_matches('?').starts_with('/') {
        return Ok(Selector::Calls { pattern: cursor.word(&[',']).as_str().into(), negated });
    }
    let head = cursor.word(&[':', '/', ',']);
    let kind = head.as_str().to_ascii_lowercase();
    if kind.is_empty() {
        return Err(cursor.here().error("expected an event here"));
    }
    if !cursor.accept(":") {
        if kind.starts_with("probe_") {
            return Err(cursor
                .here()
                .error(format!("expected :FUNCTION here, as in {}:main", head.as_str())));
        }
        let counter = COUNTERS.iter().find(|counter| counter.names.contains(&kind.as_str()));
        return Ok(counter.map_or(Selector::Calls { pattern: kind.clone(), negated }, |counter| {
            Selector::Counter(*counter)
        }));
    }
    let after = |prefix: &str| {
        head.as_str()
            .get(prefix.len()..)
            .filter(|rest| kind.starts_with(prefix) && !rest.is_empty())
            .map(String::from)
    };
    let name = |cursor: &mut Cursor| {
        let is_quoted = cursor.rest().starts_with('"');
        let name = required(cursor, END_OF_EVENT, "a name")?;
        // What says where in the function can follow the quotes.
        let has_suffix = is_quoted && cursor.rest().starts_with(['%', '+', ':', '@']);
        anyhow::Ok(if has_suffix { name + cursor.word(END_OF_EVENT).as_str() } else { name })
    };
    Ok(match (kind.as_str(), after("probe_"), after("sdt_").or_else(|| after("%sdt_"))) {
        ("uprobe", ..) => Selector::Function {
            file: FileRef::Path(part(cursor, "a path, as in uprobe:./app:main")?.into()),
            function: name(cursor)?,
        },
        ("libcall", ..) => Selector::LibraryCall { function: name(cursor)? },
        ("usdt", ..) => Selector::Marker {
            file: Some(part(cursor, "a path")?.into()),
            provider: part(cursor, "a provider")?,
            name: name(cursor)?,
        },
        ("probe" | "kprobe", ..) => {
            Selector::Kernel { function: name(cursor)?, may_be_defined: kind == "probe" }
        }
        ("kretprobe", ..) => {
            Selector::Kernel { function: name(cursor)? + "%return", may_be_defined: false }
        }
        (_, Some(file), _) => {
            Selector::Function { file: FileRef::Short(file), function: name(cursor)? }
        }
        (_, _, Some(provider)) => Selector::Marker { file: None, provider, name: name(cursor)? },
        _ => Selector::Tracepoint { group: head.as_str().into(), name: name(cursor)? },
    })
}

/// A part of an event that a colon ends.
fn part(cursor: &mut Cursor, what: &str) -> Result<String> {
    let text = required(cursor, &[':'], what)?;
    if cursor.accept(":") {
        Ok(text)
    } else {
        Err(cursor.here().error(format!("expected a : and a name after {what}")))
    }
}

fn required(cursor: &mut Cursor, stops: &[char], what: &str) -> Result<String> {
    match cursor.value(stops)? {
        (value, span) if value.is_empty() => Err(span.error(format!("expected {what} here"))),
        (value, _) => Ok(value),
    }
}

/// Those of every `-e`, in order.
pub fn parse_all(texts: &[String]) -> Result<Vec<EventSpec>> {
    Ok(texts.iter().map(|text| parse(text)).collect::<Result<Vec<_>>>()?.concat())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn selectors(text: &str) -> Vec<Selector> {
        parse(text).unwrap().into_iter().map(|spec| spec.selector).collect()
    }

    fn calls(pattern: &str, negated: bool) -> Selector {
        Selector::Calls { pattern: pattern.into(), negated }
    }

    /// The text above the first caret.
    fn fault(text: &str) -> String {
        let message = parse(text).unwrap_err().to_string();
        let carets = message.lines().last().unwrap();
        let start = carets.find('^').unwrap() - 4;
        text.chars().skip(start).take(carets.trim().len()).collect()
    }

    #[test]
    fn a_path_ends_at_its_first_colon_and_terms_start_at_the_next_slash() {
        let specs = parse("uprobe:/a b/c.so:ns::f/nr=2/,read").unwrap();
        let file = FileRef::Path("/a b/c.so".into());
        assert_eq!(specs[0].selector, Selector::Function { file, function: "ns::f".into() });
        assert_eq!((specs[0].terms.nr, &specs[1].selector), (Some(2), &calls("read", false)));
    }

    #[test]
    fn quotes_protect_slashes_commas_and_colons() {
        let file = FileRef::Path("./a:b".into());
        assert_eq!(
            selectors(r#"uprobe:"./a:b":"net/http.Get""#),
            [Selector::Function { file, function: "net/http.Get".into() }]
        );
    }

    #[test]
    fn a_suffix_can_follow_a_quoted_name() {
        for suffix in ["%return", "+0x10", ":12", "@GLIBC_2.2.5"] {
            let [outside, inside] = [format!(r#""a/b"{suffix}"#), format!(r#""a/b{suffix}""#)];
            assert_eq!(
                selectors(&format!("probe_c:{outside}/nr=1/")),
                selectors(&format!("probe_c:{inside}"))
            );
        }
    }

    #[test]
    fn a_slash_in_an_unquoted_name_is_explained() {
        for text in ["uprobe:./srv:net/http.Get", "probe_srv:example.org/shop/cart.Add/return/"] {
            let message = parse(text).unwrap_err().to_string();
            assert!(message.contains("needs double quotes"), "{message}");
        }
    }

    #[test]
    fn negation_covers_the_rest_of_the_option() {
        assert_eq!(
            selectors("trace=a,!b,c"),
            [calls("a", false), calls("b", true), calls("c", true)]
        );
    }

    #[test]
    fn case_spaces_and_a_carriage_return_do_no_harm() {
        let specs = parse(" OpenAt / Max_Stack = 3 , CALL-GRAPH=DWARF / , close\r\n").unwrap();
        assert_eq!(
            (specs[0].terms.max_stack, &specs[1].selector),
            (Some(3), &calls("close", false))
        );
    }

    #[test]
    fn the_caret_is_under_the_fault() {
        assert_eq!(fault("read/max-stak=3/"), "max-stak");
        assert_eq!(fault("read/max-stack=three/"), "three");
        assert_eq!(fault("read/nr=1/x"), "x");
        assert_eq!(fault("read,,write"), ",");
        assert_eq!(fault("uprobe:/bin/sh:\"main"), "\"");
        assert_eq!(fault("inject=read"), "inject");
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(2000))]

        #[test]
        fn any_text_parses_or_gets_a_caret(text in r#"(uprobe|probe_|nr|name|é|[a!:/,="\\ %*1]){0,12}"#) {
            match parse(&text) {
                Ok(specs) => prop_assert!(!specs.is_empty()),
                Err(error) => prop_assert!(error.to_string().ends_with('^')),
            }
        }
    }
}
