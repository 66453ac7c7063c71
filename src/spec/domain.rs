//! Telling a filter that can never match, from what each of its names can be.

use super::condition::{Comparison, Condition, ERRNO, Literal};
use crate::abi::{self, Content, Style, errno};
use crate::model::Names;

/// The values that a name can have. In doubt it is `Any`.
#[derive(Clone, Debug)]
pub enum Domain {
    /// From the least to the greatest, some of which have these names.
    Numbers(i128, i128, Vec<String>),
    Flags(&'static Names),
    Text,
    /// That of a system call, as `ret` or as `errno`.
    Result,
    /// A structure, or a value that is never known.
    Nothing,
    Any,
}

impl Domain {
    pub fn of_integer(size: usize, is_signed: bool) -> Self {
        let count = 1_i128 << (8 * size.clamp(1, 8));
        let least = if is_signed { -count / 2 } else { 0 };
        Self::Numbers(least, least + count - 1, Vec::new())
    }

    pub fn of_pointer() -> Self {
        Self::Numbers(0, u64::MAX.into(), vec!["NULL".into()])
    }

    pub fn of_names(names: impl IntoIterator<Item = impl ToString>) -> Self {
        Self::Numbers(
            i128::MIN,
            i128::MAX,
            names.into_iter().map(|name| name.to_string()).collect(),
        )
    }

    pub(super) fn of_argument(kind: &abi::Type) -> Self {
        use abi::Type::{Buffer, Int, Label, Labelled, Path, Text, When};
        match kind {
            Int(_, Style::Signed | Style::Fd) => Self::of_integer(8, true),
            Int(_, Style::Unsigned | Style::Hex) => Self::of_integer(8, false),
            Int(_, Style::Address) => Self::of_pointer(),
            Int(_, Style::Enum(names)) => Self::of_names(names.0.iter().map(|name| name.text)),
            Int(_, Style::Flags(names)) => Self::Flags(names),
            Path | Text | Label | Buffer(_, _, Content::Data | Content::String) => Self::Text,
            When(_, _, inner) | Labelled(inner) => Self::of_argument(inner),
            _ => Self::Any,
        }
    }

    /// Whether one of its values makes all of the comparisons come out as wanted.
    fn allows(&self, tests: &[(&Comparison, bool)]) -> bool {
        let is_numeric = |(test, _): &&(&Comparison, bool)| {
            matches!(test.literal, Literal::Number(_)) && test.operator != "&"
        };
        let numeric: Vec<_> = tests.iter().filter(is_numeric).collect();
        // What decides between numbers changes only at those that are named.
        let near = |(test, _): &&(&Comparison, bool)| match test.literal {
            Literal::Number(number) => [number.saturating_sub(1), number, number.saturating_add(1)],
            Literal::Text(_) => [0; 3],
        };
        match self {
            Self::Any => true,
            Self::Nothing => false,
            Self::Result => {
                let all = |result: i64| {
                    tests.iter().all(|(test, wanted)| test.holds_of_result(result) == Some(*wanted))
                };
                let has_mask = tests.iter().any(|(test, _)| {
                    test.operator == "&" && matches!(test.literal, Literal::Number(_))
                });
                let named =
                    numeric.iter().flat_map(near).filter_map(|number| i64::try_from(number).ok());
                has_mask || (-4095..=0).chain(named).any(all)
            }
            Self::Numbers(least, greatest, _) => {
                let all = |number| {
                    numeric
                        .iter()
                        .all(|(test, wanted)| test.compare(number, test.number()) == Some(*wanted))
                };
                let mut candidates = numeric.iter().flat_map(near).chain([*least, *greatest]);
                tests.iter().all(|&(test, wanted)| self.allows_alone(test, wanted))
                    && candidates
                        .any(|number| (*least..=*greatest).contains(&number) && all(number))
            }
            _ => tests.iter().all(|&(test, wanted)| self.allows_alone(test, wanted)),
        }
    }

    fn allows_alone(&self, test: &Comparison, wanted: bool) -> bool {
        let Literal::Text(text) = &test.literal else { return test.operator != "~" };
        match self {
            Self::Numbers(.., names) => {
                // Any number may be one without a name.
                let another = if names.is_empty() { None } else { Some("") };
                let mut all = names.iter().map(String::as_str).chain(another);
                all.any(|name| test.compare_text(name.as_bytes(), text) == Some(wanted))
            }
            Self::Flags(names) => {
                test.operator != "~" && names.0.iter().any(|name| name.text == text)
            }
            _ => matches!(test.operator, "==" | "!=" | "~"),
        }
    }
}

impl Comparison {
    fn number(&self) -> i128 {
        if let Literal::Number(number) = self.literal { number } else { 0 }
    }
}

impl Condition {
    /// Why it matches no values of these domains. A name may have several, as in several calls.
    pub fn obstacle(&self, domains: &impl Fn(&str) -> Vec<Domain>) -> Option<String> {
        let tests = self.impossible_tests(true, domains)?;
        let spelled: Vec<_> = tests
            .iter()
            .map(|(test, wanted)| {
                let text = format!("{} {} {}", test.name, test.operator, test.literal);
                if *wanted { text } else { format!("!({text})") }
            })
            .collect();
        let hint = match tests[..] {
            [(Comparison { name, literal: Literal::Text(text), .. }, _)]
                if name != ERRNO && errno::named(text).is_some() =>
            {
                format!("; for an error, write errno == {text}")
            }
            _ => String::new(),
        };
        Some(format!("this filter can never match: no value gives {}{hint}", spelled.join(" and ")))
    }

    /// Comparisons that it needs to come out as `wanted`, and that cannot all hold.
    fn impossible_tests(
        &self,
        wanted: bool,
        domains: &impl Fn(&str) -> Vec<Domain>,
    ) -> Option<Vec<(&Comparison, bool)>> {
        let mut needed = Vec::new();
        if let Some(impossible) = self.gather(wanted, domains, &mut needed) {
            return Some(impossible);
        }
        needed.iter().find_map(|(first, _)| {
            let alike: Vec<_> =
                needed.iter().copied().filter(|(test, _)| test.name == first.name).collect();
            (!domains(&first.name).iter().any(|domain| domain.allows(&alike))).then_some(alike)
        })
    }

    /// Adds the comparisons that must all hold. Returns those of a choice in which nothing can.
    fn gather<'a>(
        &'a self,
        wanted: bool,
        domains: &impl Fn(&str) -> Vec<Domain>,
        needed: &mut Vec<(&'a Comparison, bool)>,
    ) -> Option<Vec<(&'a Comparison, bool)>> {
        match (self, wanted) {
            (Self::Compare(test), _) => {
                needed.push((test, wanted));
                None
            }
            (Self::Not(inner), _) => inner.gather(!wanted, domains, needed),
            (Self::All(parts), true) | (Self::Any(parts), false) => {
                parts.iter().find_map(|part| part.gather(wanted, domains, needed))
            }
            (Self::All(parts) | Self::Any(parts), _) => {
                let each: Option<Vec<_>> =
                    parts.iter().map(|part| part.impossible_tests(wanted, domains)).collect();
                each?.into_iter().next()
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn can_match(text: &str) -> bool {
        let domains = |name: &str| {
            vec![match name {
                "byte" => Domain::of_integer(1, false),
                "colour" => Domain::of_names(["RED", "GREEN"]),
                "path" => Domain::Text,
                _ => Domain::Result,
            }]
        };
        Condition::parse(text).unwrap().obstacle(&domains).is_none()
    }

    #[test]
    fn only_what_no_value_satisfies_is_refused() {
        let possible = [
            "byte == 255",
            "byte > 3 && byte < 5",
            "byte & 4 && byte > 100",
            "byte == 300 || path == a",
            "colour ~ 'GR*'",
            "colour != RED && colour != GREEN",
            "ret == -1 && ret == -13",
            "errno == EIO",
            "!(byte > 0)",
            "ret > 100000",
        ];
        let impossible = [
            "byte == 256",
            "byte < 0",
            "byte == 1 && byte == 2",
            "byte > 3 && !(byte > 2)",
            "byte == one",
            "byte ~ 1",
            "colour == BLUE",
            "path < b",
            "ret == EACCES",
            "errno == EWHAT",
            "errno == -13",
            "ret == -2 && ret == -EIO",
            "byte == 300 || colour == BLUE",
        ];
        assert_eq!(possible.into_iter().find(|text| !can_match(text)), None);
        assert_eq!(impossible.into_iter().find(|text| can_match(text)), None);
    }
}
