//! A stack whose frames are named.

use std::sync::Arc;

use super::{FileOffset, ProcessAddress};

#[derive(Clone, Debug)]
pub struct Stack {
    /// Innermost first.
    pub frames: Vec<Frame>,
    pub end: StackEnd,
}

impl Stack {
    pub fn new(frames: Vec<Frame>, end: StackEnd) -> Self {
        Self { frames, end }
    }

    /// The frame to show where there is room for one: the innermost of the program's own.
    pub fn site(&self) -> Option<&Place> {
        const RUNTIMES: [&str; 7] =
            ["libc.so", "libc-", "ld-", "libpthread", "libstdc++", "libssl", "libcrypto"];
        let named =
            || self.frames.iter().map(|frame| &*frame.place).filter(|it| it.symbol.is_some());
        let is_of_runtime = |place: &Place| {
            let name =
                place.module.as_deref().and_then(|path| path.rsplit(|&byte| byte == b'/').next());
            let is_in = |folder: &str| {
                place.file.as_deref().is_some_and(|it| it.starts_with(folder.as_bytes()))
            };
            RUNTIMES.iter().any(|start| name.unwrap_or_default().starts_with(start.as_bytes()))
                || ["/rustc/", "/usr/include/"].into_iter().any(is_in)
        };
        (named().find(|place| place.language.is_some() && !place.is_of_library()))
            .or_else(|| named().find(|place| place.language.is_some()))
            .or_else(|| named().find(|place| !is_of_runtime(place)))
    }

    /// The same for two stacks just if they read the same, wherever their files are mapped.
    pub fn identity(&self) -> Vec<u8> {
        let mut bytes = vec![self.end.number() as u8];
        for place in self.frames.iter().map(|frame| &frame.place) {
            bytes.extend(place.file_offset.0.to_le_bytes());
            bytes.extend(place.line.unwrap_or(0).to_le_bytes());
            for text in [place.symbol.as_deref(), place.module.as_deref(), place.file.as_deref()] {
                bytes.extend_from_slice(text.unwrap_or_default());
                bytes.push(0);
            }
        }
        bytes
    }
}

/// A stack that is not named: the addresses of its frames, innermost first.
pub struct CallChain {
    pub addresses: Vec<u64>,
    pub end: StackEnd,
    /// The bytes of a `Frames` slot, where a copied stack has been unwound.
    pub frames: Option<Vec<u8>>,
    /// Any slot that has the frames which were read from a runtime.
    pub walked: Vec<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StackEnd {
    Complete,
    MaxStack,
    Truncated,
    NoUnwindInfo,
    /// A frame-pointer walk reached code that keeps none.
    NoFramePointer,
    /// The code has switched stacks, and its callers are on one that was not copied.
    OtherStack,
}

impl StackEnd {
    /// Recordings number them by this.
    const ALL: [Self; 6] = [
        Self::Complete,
        Self::MaxStack,
        Self::Truncated,
        Self::NoUnwindInfo,
        Self::NoFramePointer,
        Self::OtherStack,
    ];

    /// Counted from one.
    pub fn number(self) -> u32 {
        Self::ALL.iter().position(|known| *known == self).map_or(0, |at| at as u32 + 1)
    }

    pub fn numbered(number: u32) -> Option<Self> {
        Self::ALL.get(number.checked_sub(1)? as usize).copied()
    }
}

#[derive(Clone, Debug)]
pub struct Frame {
    pub address: ProcessAddress,
    pub place: Arc<Place>,
    /// For an address from a call chain, how far it lies past the instruction that is its place.
    pub past: u8,
}

/// What is known of one code address; the same for every process that maps the file.
#[derive(Clone, Debug, Default)]
pub struct Place {
    pub symbol: Option<Vec<u8>>,
    /// From the start of the symbol, where the frame is not an inlined one.
    pub symbol_offset: Option<u64>,
    pub module: Option<Arc<[u8]>>,
    pub file_offset: FileOffset,
    pub file: Option<Vec<u8>>,
    pub line: Option<u32>,
    pub inlined: bool,
    /// Set for interpreted code, which has no address and no module.
    pub language: Option<&'static str>,
}

impl Place {
    /// The last part of the source file's path. For interpreted code, a library's has its package
    /// too, so that it is not taken for the user's own.
    pub fn file_name(&self) -> Option<&[u8]> {
        let path = self.file.as_deref()?;
        let name = &path[memchr::memrchr(b'/', path).map_or(0, |slash| slash + 1)..];
        if self.language.is_none() {
            return Some(name);
        } else if path.starts_with(b"node:") {
            return Some(path);
        }
        let parts = path.rsplit(|&byte| byte == b'/').skip(1);
        let stands_for_folder = name.starts_with(b"__");
        let folders = parts.clone().position(is_library_root);
        let kept = parts.take(folders.unwrap_or(stands_for_folder.into()));
        Some(&path[path.len() - kept.map(|folder| folder.len() + 1).sum::<usize>() - name.len()..])
    }

    /// For interpreted code: whether it is of the language's own library, or of an installed package.
    fn is_of_library(&self) -> bool {
        let path = self.file.as_deref().unwrap_or_default();
        let is_java_s = [&b"java."[..], b"jdk.", b"sun."]
            .iter()
            .any(|it| self.symbol.as_deref().is_some_and(|name| name.starts_with(it)));
        is_java_s
            || path.starts_with(b"node:")
            || path.starts_with(b"<") && path != b"<string>"
            || path.split(|&byte| byte == b'/').rev().skip(1).any(is_library_root)
    }

    /// What stands in brackets after its name.
    pub fn origin(&self) -> Option<&[u8]> {
        let kind = self.language.or(self.inlined.then_some("inlined"));
        kind.map(str::as_bytes).or(self.module.as_deref())
    }
}

fn is_library_root(folder: &[u8]) -> bool {
    folder.ends_with(b"-packages")
        || folder == b"node_modules"
        || folder.strip_prefix(b"python3.").is_some_and(|it| !it.is_empty())
}
