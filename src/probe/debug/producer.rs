//! Which compiler made a function, and from which language. Each has its own habits.

use crate::binary::Die;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Language {
    /// Or C++.
    C,
    Rust,
    Go,
    Assembly,
    Other,
}

pub struct Producer {
    pub language: Language,
    /// As against C++.
    pub is_plain_c: bool,
    /// With its version, and often its options.
    text: String,
}

impl Producer {
    pub fn of(function: Die) -> Self {
        use gimli::*;
        const OF_C: [DwLang; 5] = [DW_LANG_C89, DW_LANG_C, DW_LANG_C99, DW_LANG_C11, DW_LANG_C17];
        const OF_CPP: [DwLang; 6] = [
            DW_LANG_C_plus_plus,
            DW_LANG_C_plus_plus_03,
            DW_LANG_C_plus_plus_11,
            DW_LANG_C_plus_plus_14,
            DW_LANG_C_plus_plus_17,
            DW_LANG_C_plus_plus_20,
        ];
        let root = function.root();
        let code = match root.own(DW_AT_language) {
            Some(AttributeValue::Language(code)) => code,
            _ => DwLang(0),
        };
        let language = match code {
            _ if OF_C.contains(&code) || OF_CPP.contains(&code) => Language::C,
            gimli::DW_LANG_Rust => Language::Rust,
            gimli::DW_LANG_Go => Language::Go,
            gimli::DW_LANG_Mips_Assembler => Language::Assembly,
            _ => Language::Other,
        };
        let text = String::from_utf8_lossy(root.text(gimli::DW_AT_producer).unwrap_or_default());
        Self { language, is_plain_c: OF_C.contains(&code), text: text.into_owned() }
    }

    pub fn is_gcc(&self) -> bool {
        self.text.starts_with("GNU ")
    }

    pub fn has_option(&self, option: &str) -> bool {
        self.text.split(' ').any(|word| word == option)
    }

    fn number_after(&self, mark: &str) -> Option<u32> {
        self.text
            .split_once(mark)?
            .1
            .split(|next: char| !next.is_ascii_digit())
            .next()?
            .parse()
            .ok()
    }

    /// The 65 of 1.65.
    pub fn rust_release(&self) -> Option<u32> {
        self.number_after("rustc version 1.")
    }

    /// The 19 of 1.19.
    pub fn go_release(&self) -> Option<u32> {
        self.number_after(" go1.")
    }

    /// Since LLVM 15, a function whose result was dropped has `DW_CC_nocall`.
    pub fn marks_dropped_results(&self) -> bool {
        self.rust_release() >= Some(65) || self.number_after("clang version ") >= Some(15)
    }
}

pub fn is_assembly(function: Die) -> bool {
    Producer::of(function).language == Language::Assembly
}
