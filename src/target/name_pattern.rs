//! A glob for the names of processes, in a form that the BPF program can match in a few instructions.

/// The kernel keeps no more of a name.
const LONGEST_NAME: usize = 15;

/// An automaton whose states are bits. Bit N says that N characters of the glob have been matched.
#[derive(Clone, Debug)]
pub struct NamePattern {
    pub text: String,
    /// For each byte, the states that it leads into.
    pub steps: [u16; 256],
    /// The states that a `*` follows, which any byte keeps.
    pub stars: u16,
    pub last: u16,
}

impl NamePattern {
    /// Letter case makes no difference.
    pub fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if text.is_empty() || text.starts_with('/') {
            return Err("give a program's name without its folder, or a glob".into());
        }
        let mut glob = text.as_bytes();
        if glob.len() > LONGEST_NAME && !glob[..LONGEST_NAME].contains(&b'*') {
            glob = &glob[..LONGEST_NAME];
        }
        let mut pattern = Self { text: text.into(), steps: [0; 256], stars: 0, last: 1 };
        for &wanted in glob {
            if wanted == b'*' {
                pattern.stars |= pattern.last;
                continue;
            }
            pattern.last = pattern.last.checked_mul(2).ok_or_else(|| {
                format!("the kernel keeps only the first {LONGEST_NAME} characters of a name")
            })?;
            for byte in
                (1..=u8::MAX).filter(|it| wanted == b'?' || it.eq_ignore_ascii_case(&wanted))
            {
                pattern.steps[usize::from(byte)] |= pattern.last;
            }
        }
        Ok(pattern)
    }

    /// As `has_wanted_name` in the BPF program.
    pub fn matches(&self, name: &[u8]) -> bool {
        let step = |states: u16, byte: &u8| {
            (states << 1 & self.steps[usize::from(*byte)]) | (states & self.stars)
        };
        name.iter().take(LONGEST_NAME).fold(1, step) & self.last != 0
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use wildmatch::WildMatch;

    use super::NamePattern;

    proptest! {
        #![proptest_config(crate::testing::seeded(5))]

        #[test]
        fn it_agrees_with_a_glob_library(glob in "[aAb*?]{1,8}", name in "[abB]{0,8}") {
            let expected = WildMatch::new_case_insensitive(&glob).matches(&name);
            assert_eq!(NamePattern::parse(&glob).unwrap().matches(name.as_bytes()), expected);
        }
    }

    #[test]
    fn a_long_name_matches_what_the_kernel_keeps_of_it() {
        assert!(NamePattern::parse("systemd-journald").unwrap().matches(b"systemd-journal"));
        assert!(NamePattern::parse("*systemd-journald").is_err());
    }
}
