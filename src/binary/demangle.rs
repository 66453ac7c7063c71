//! Names as their source spells them.

use std::borrow::Cow;
use std::fmt;

/// A short mangled name can stand for an enormous one.
const LONGEST_NAME: usize = 16 * 1024;

/// What compilers append to a changed copy or a split-off part of a function.
const COPY_MARKS: [&str; 9] = [
    ".cold",
    ".constprop",
    ".isra",
    ".part",
    ".lto_priv",
    ".llvm",
    ".localalias",
    ".__uniq",
    ".specialized",
];

/// A Rust or C++ name without its hash, parameters or return type; any other name as it is.
pub fn demangle(symbol: &[u8]) -> Cow<'_, [u8]> {
    let Ok(text) = str::from_utf8(symbol) else { return symbol.into() };
    let text = without_copy_mark(text);
    if !text.starts_with("_Z") && !text.starts_with("_R") {
        return text.as_bytes().into();
    }
    let mut name = Bounded(String::new());
    // Rust's older scheme is also valid C++, but ends in a hash.
    let hashed =
        text.len() > 20 && text.get(text.len() - 20..).is_some_and(|end| end.starts_with("17h"));
    let written = match rustc_demangle::try_demangle(text) {
        Ok(rust) if hashed || text.starts_with("_R") => {
            fmt::write(&mut name, format_args!("{rust:#}"))
        }
        _ => cpp_demangle::Symbol::new(text).map_err(|_| fmt::Error).and_then(|cpp| {
            cpp.structured_demangle(
                &mut name,
                &cpp_demangle::DemangleOptions::new().no_params().no_return_type(),
            )
        }),
    };
    written.map_or(text.as_bytes().into(), |()| name.0.into_bytes().into())
}

/// The same as text, for messages and patterns.
pub fn readable_name(name: &[u8]) -> String {
    String::from_utf8_lossy(&demangle(name)).into_owned()
}

pub fn without_copy_mark(name: &str) -> &str {
    let is_mark = |at: &usize| {
        let rest = |mark: &&str| name[*at..].strip_prefix(mark);
        COPY_MARKS.iter().filter_map(rest).any(|rest| rest.is_empty() || rest.starts_with('.'))
    };
    &name[..name.match_indices('.').map(|(at, _)| at).find(is_mark).unwrap_or(name.len())]
}

struct Bounded(String);

impl fmt::Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.push_str(text);
        if self.0.len() > LONGEST_NAME { Err(fmt::Error) } else { Ok(()) }
    }
}
