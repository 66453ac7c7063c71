//! Code that a breakpoint would break, because its program reads it.

use std::ffi::OsString;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;

use super::{Location, Plan};
use crate::binary::Binary;
use crate::model::FileAddress;

/// The symbols around the code that a FIPS module hashes as it starts: BoringSSL's and AWS-LC's,
/// Go's own, wolfSSL's, and that of OpenSSL before version 3. A build may put a prefix on them.
const CHECKED: [(&str, &str); 4] = [
    ("BORINGSSL_bcm_text_start", "BORINGSSL_bcm_text_end"),
    ("go:textfipsstart", "go:textfipsend"),
    ("wolfCrypt_FIPS_first", "wolfCrypt_FIPS_last"),
    ("FIPS_text_start", "FIPS_text_end"),
];

pub(super) fn checked_code(binary: &Binary) -> Vec<Range<FileAddress>> {
    let address_of = |name: &str| {
        let mut symbols = binary.symbols().all().iter();
        symbols.find(|symbol| symbol.name.ends_with(name.as_bytes())).map(|symbol| symbol.address)
    };
    CHECKED.iter().filter_map(|(start, end)| Some(address_of(start)?..address_of(end)?)).collect()
}

impl Location {
    pub(super) fn is_in_checked_code(&self) -> bool {
        matches!(self, Self::User { file, address, .. } if file.checks_itself(*address))
    }
}

impl Plan {
    /// Whether a command with these arguments and variables has node move probed code.
    pub fn will_be_moved<'a>(&self, mut words: impl Iterator<Item = &'a OsString>) -> bool {
        const OPTIONS: [&str; 2] = ["use-largepages", "use_largepages"];
        const MOVER: &[u8] = b"_ZN4node25MapStaticCodeToLargePagesEv";
        let asks_for_it = |word: &OsString| {
            let has = |text: &str| memchr::memmem::find(word.as_bytes(), text.as_bytes()).is_some();
            OPTIONS.iter().any(|option| has(option) && !has(&format!("{option}=off")))
        };
        let can_move = |binary: &Binary| binary.symbols().all().iter().any(|it| it.name == MOVER);
        words.any(asks_for_it) && self.files().iter().any(|file| can_move(&file.binary))
    }
}
