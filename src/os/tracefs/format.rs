//! A trace event's `format` file (Documentation/trace/events.rst), and the values that it describes.

use std::cell::OnceCell;

use super::expression::{Fields, Operand};
use super::print::{KernelSymbols, Printer};
use crate::model::{ByteStyle, Field, Value, little_endian, sign_extend, until_nul};

/// Far more than any event has.
const MOST_FIELDS: usize = 1024;

pub struct Format {
    pub id: u64,
    /// Without its group.
    pub name: String,
    pub text: String,
    fields: Vec<Member>,
    printer: OnceCell<Option<Printer>>,
}

struct Member {
    name: String,
    offset: usize,
    size: usize,
    storage: Storage,
    /// The C type of it, or of each of its items.
    item: String,
    signed: bool,
    /// Every event has it.
    is_common: bool,
    /// Every probe has it.
    is_of_probe: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Storage {
    Single,
    /// How many items, where the declaration says so as a number.
    Array(Option<usize>),
    /// An offset and a length, of bytes that follow the fixed fields.
    Located,
    /// The same, with the offset counted from the end of this field.
    Relative,
}

impl Format {
    pub fn parse(text: &str) -> Option<Self> {
        let line = |key| text.lines().find_map(|line| line.strip_prefix(key)).map(str::trim);
        Some(Self {
            id: line("ID:")?.parse().ok()?,
            name: line("name:").unwrap_or_default().into(),
            text: text.into(),
            fields: text.lines().filter_map(Member::parse).take(MOST_FIELDS).collect(),
            printer: OnceCell::new(),
        })
    }

    /// For a recording that lacks the format: one field, with all the bytes after the common ones.
    pub fn unknown(id: u64) -> Self {
        let fields = Member::parse("field:u8 raw[]; offset:8; size:0;").into_iter().collect();
        Self { id, name: String::new(), text: String::new(), fields, printer: OnceCell::new() }
    }

    /// The event as the kernel would print it. None where that needs more than the format says.
    pub fn print(&self, raw: &[u8], symbols: &mut KernelSymbols<'_>) -> Option<Vec<u8>> {
        self.printer()?.print(&Values { fields: &self.fields, raw }, symbols)
    }

    fn printer(&self) -> Option<&Printer> {
        let parse = || {
            let (_, text) = self.text.split_once("\nprint fmt:")?;
            Printer::parse(text, &|name| self.fields.iter().position(|field| field.name == name))
        };
        self.printer.get_or_init(parse).as_ref()
    }

    /// With the names that the `print fmt` gives that field's number.
    fn spelled(&self, index: usize, raw: &[u8], value: &Value) -> Option<Value> {
        let number = match *value {
            Value::Int(number) => number,
            Value::Uint(number) => number.try_into().ok()?,
            _ => return None,
        };
        let names = self.printer()?.names(index, &Values { fields: &self.fields, raw })?;
        Some(Value::Spelled(number, Box::new(Value::Name(names.into()))))
    }

    /// Whether it is a kprobe or a uprobe.
    #[inline]
    pub fn is_probe(&self) -> bool {
        self.fields.iter().any(|field| field.is_of_probe)
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.fields.iter().map(|field| field.name.as_str())
    }

    /// For a probe, the address that was probed.
    pub fn probed_address(&self, raw: &[u8]) -> Option<u64> {
        let field = self
            .fields
            .iter()
            .find(|field| field.name == "__probe_ip" || field.name == "__probe_func")?;
        field.bytes(raw).map(little_endian)
    }

    pub fn decode(&self, raw: &[u8]) -> Vec<Field> {
        let own = self
            .fields
            .iter()
            .enumerate()
            .filter(|(_, field)| !field.is_common && !field.is_of_probe);
        let is_probe = self.is_probe();
        let decode = |(index, field): (usize, &Member)| {
            let mut value = field.value(raw).unwrap_or(Value::NOT_RECORDED);
            if let Value::Bytes(text) = &mut value {
                text.truncated = is_probe && field.fills_page(raw);
            }
            Field::owned(&field.name, self.spelled(index, raw, &value).unwrap_or(value))
        };
        own.map(decode).collect()
    }
}

struct Values<'a> {
    fields: &'a [Member],
    raw: &'a [u8],
}

impl Fields for Values<'_> {
    fn whole(&self, field: usize) -> Option<Operand<'_>> {
        let (field, bytes) = (&self.fields[field], self.fields[field].bytes(self.raw)?);
        Some(match field.storage {
            Storage::Single if bytes.len() <= 8 => Operand::Number(field.integer(bytes)),
            _ => Operand::Bytes(bytes.into()),
        })
    }

    fn item(&self, field: usize, index: usize) -> Option<i128> {
        let (field, bytes) = (&self.fields[field], self.fields[field].bytes(self.raw)?);
        let Storage::Array(Some(count)) = field.storage else { return None };
        let size = bytes.len().checked_div(count).filter(|size| (1..=8).contains(size))?;
        bytes.chunks_exact(size).nth(index).map(|item| field.integer(item))
    }
}

impl Member {
    fn integer(&self, bytes: &[u8]) -> i128 {
        let bits = little_endian(bytes);
        if self.signed { sign_extend(bits, bytes.len()).into() } else { bits.into() }
    }

    /// `field:unsigned long args[6]; offset:16; size:48; signed:0;`
    fn parse(line: &str) -> Option<Self> {
        let part = |key: &str| line.split(';').find_map(|part| part.trim().strip_prefix(key));
        let declaration = part("field:")?.trim();
        let (declaration, count) =
            match declaration.strip_suffix(']').and_then(|rest| rest.rsplit_once('[')) {
                Some((rest, count)) => (rest, Some(count.parse().ok())),
                None => (declaration, None),
            };
        let (kind, name) = declaration.split_at(declaration.rfind([' ', '*'])? + 1);
        let (storage, item) =
            match (kind.strip_prefix("__data_loc"), kind.strip_prefix("__rel_loc")) {
                (Some(item), _) => (Storage::Located, item),
                (_, Some(item)) => (Storage::Relative, item),
                _ => (count.map_or(Storage::Single, Storage::Array), kind),
            };
        Some(Self {
            name: name.into(),
            offset: part("offset:")?.parse().ok()?,
            size: part("size:")?.parse().ok()?,
            storage,
            item: item.trim().trim_end_matches("[]").trim_start_matches("const ").trim().into(),
            signed: part("signed:") == Some("1"),
            is_common: name.starts_with("common_"),
            is_of_probe: name.starts_with("__probe_"),
        })
    }

    fn bytes<'a>(&self, raw: &'a [u8]) -> Option<&'a [u8]> {
        let fixed = raw.get(self.offset..)?;
        // An array without a size runs to the end.
        let fixed = if self.size == 0 { fixed } else { fixed.get(..self.size)? };
        let base = match self.storage {
            Storage::Located => 0,
            Storage::Relative => self.offset + self.size,
            _ => return Some(fixed),
        };
        let location = little_endian(fixed) as usize;
        raw.get(base + (location & 0xffff)..)?.get(..location >> 16 & 0xffff)
    }

    /// A probe's values share one page, so a string that reaches its end may have been cut.
    fn fills_page(&self, raw: &[u8]) -> bool {
        /// The page, less a few bytes that kernels differ on.
        const FULL: usize = 4080;
        let location =
            raw.get(self.offset..).and_then(|rest| rest.get(..4)).map_or(0, little_endian);
        self.storage == Storage::Located
            && (location & 0xffff) as usize + (location >> 16) as usize >= FULL
    }

    fn value(&self, raw: &[u8]) -> Option<Value> {
        let bytes = self.bytes(raw)?;
        Some(match self.storage {
            Storage::Single if (1..=8).contains(&bytes.len()) => self.number(bytes),
            // A string that could not be fetched lacks even its NUL.
            _ if self.item == "char" => {
                Value::text(until_nul(Some(bytes).filter(|bytes| !bytes.is_empty())?))
            }
            Storage::Array(Some(count @ 1..)) if matches!(bytes.len() / count, 1 | 2 | 4 | 8) => {
                Value::list(bytes.chunks_exact(bytes.len() / count).map(|item| self.number(item)))
            }
            _ => Value::bytes(bytes, false, ByteStyle::Binary),
        })
    }

    fn number(&self, bytes: &[u8]) -> Value {
        const KERNEL_HALF: u64 = 0xffff_8000_0000_0000;
        const SMALL_NEGATIVE: u64 = 0xffff_ffff_ffff_0000;
        match little_endian(bytes) {
            bits if self.item.ends_with('*') => Value::Address(bits),
            bits if self.signed => Value::Int(sign_extend(bits, bytes.len())),
            bits @ KERNEL_HALF..SMALL_NEGATIVE => Value::Hex(bits),
            bits => Value::Uint(bits),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const SAMPLE: &str = "ID: 7\nformat:\n\
        \tfield:int common_pid;\toffset:0;\tsize:4;\tsigned:1;\n\
        \tfield:short level;\toffset:4;\tsize:2;\tsigned:1;\n\
        \tfield:u8 pair[2];\toffset:6;\tsize:2;\tsigned:0;\n\
        \tfield:__data_loc char[] name;\toffset:8;\tsize:4;\tsigned:0;\n\
        \tfield:__rel_loc char[] tail;\toffset:12;\tsize:4;\tsigned:0;\n";

    #[test]
    fn each_kind_of_field_is_decoded() {
        let raw = b"\0\0\0\0\xfe\xff\x01\x02\x10\0\x03\0\x03\0\x02\0ab\0c\0";
        let values: Vec<_> = Format::parse(SAMPLE)
            .unwrap()
            .decode(raw)
            .into_iter()
            .map(|field| field.value)
            .collect();
        assert_eq!(
            values,
            [
                Value::Int(-2),
                Value::list([Value::Uint(1), Value::Uint(2)]),
                Value::text(b"ab"),
                Value::text(b"c")
            ]
        );
    }

    #[test]
    fn a_probes_string_that_fills_its_page_is_marked_as_cut() {
        let own = "\tfield:unsigned long __probe_ip;\toffset:0;\tsize:8;\tsigned:0;\n";
        let is_cut = |format: &str, size: u32| {
            let location = (size << 16 | 16).to_le_bytes();
            let raw =
                [&[0; 8][..], &location, &[0; 4], &vec![b'a'; size as usize - 1], &[0]].concat();
            let fields = Format::parse(format).unwrap().decode(&raw);
            matches!(&fields[2].value, Value::Bytes(text) if text.truncated)
        };
        let probe = format!("{SAMPLE}{own}");
        assert_eq!(
            [is_cut(&probe, 4000), is_cut(&probe, 4080), is_cut(SAMPLE, 4080)],
            [false, true, false]
        );
    }

    #[test]
    fn a_number_has_the_name_that_its_format_gives_it() {
        let level = |print: &str| {
            let format = Format::parse(&format!("{SAMPLE}\nprint fmt: \"%s\", {print}\n")).unwrap();
            format.decode(b"\0\0\0\0\x03\0").swap_remove(0).value
        };
        let spelled = |name: &'static str| Value::Spelled(3, Box::new(Value::Name(name.into())));
        assert_eq!(level(r#"__print_symbolic(REC->level, { 3, "HIGH" })"#), spelled("HIGH"));
        let flags =
            r#"REC->level ? __print_flags((u8)REC->level, "|", { 1, "A" }, { 2, "B" }) : "no""#;
        assert_eq!(level(flags), spelled("A|B"));
        assert_eq!(level(r#"__print_symbolic(REC->level, { 4, "HIGH" })"#), Value::Int(3));
        assert_eq!(level(r#"__print_symbolic(REC->level & 1, { 1, "ODD" })"#), Value::Int(3));
    }

    fn printed(print: &str) -> Option<String> {
        let raw = b"\0\0\0\0\xfe\xff\x01\x02\x10\0\x03\0\x03\0\x02\0ab\0c\0";
        let format = Format::parse(&format!("{SAMPLE}\nprint fmt: {print}\n"))?;
        format
            .print(raw, &mut |_| Default::default())
            .map(|text| String::from_utf8_lossy(&text).into())
    }

    #[test]
    fn a_format_is_printed_as_c_would_or_not_at_all() {
        let print = r#""%-4d|%#06x|%hu|%3s|%s", REC->level, REC->pair[1] << 4 | 1, (u8)REC->level + 2 * 3, __get_str(name), REC->level < 0 ? __print_flags(7, "+", { 1, "A" }, { 2, "B" }) : "no""#;
        assert_eq!(printed(print).as_deref(), Some("-2  |0x0021|260| ab|A+B+0x4"));
        for unknown in [
            r#""%d", HZ"#,
            r#""%d", 1 / 0"#,
            r#""%s", REC->level"#,
            r#""%d""#,
            &format!(r#""%d", {}1"#, "(".repeat(9999)),
        ] {
            assert_eq!(printed(unknown), None);
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(3000))]

        #[test]
        fn any_print_format_gives_a_short_text_or_none(print in r#""(%|%[-0#]?[0-9*]{0,3}(\.[0-9*])?l?[dxspc]|a){0,3}"(, (REC->(level|pair|name)|[-()~!?:*/<\[\]{},1]|<<|99999999999|\(u8\)|__print_(flags|symbolic|hex)\(|"é"){1,6}){0,3}"#) {
            prop_assert!(printed(&print).is_none_or(|text| text.len() < 1000));
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(1000))]

        #[test]
        fn any_bytes_give_every_field(raw in prop::collection::vec(any::<u8>(), 0..24)) {
            prop_assert_eq!(Format::parse(SAMPLE).unwrap().decode(&raw).len(), 4);
        }
    }
}
