//! Small ELF files for the unit tests.

use object::elf;

/// The code lies from here for `CODE_SIZE` bytes, at the same offsets in the file.
pub const CODE: u64 = 0x1000;
pub const CODE_SIZE: u64 = 0x1000;
pub const FUNCTION_SIZE: u64 = 0x100;

/// Each number with its size in bytes.
fn fields(numbers: &[(u64, usize)]) -> Vec<u8> {
    numbers.iter().flat_map(|(number, size)| number.to_le_bytes().into_iter().take(*size)).collect()
}

fn add_string(table: &mut Vec<u8>, text: &str) -> u64 {
    let start = table.len() as u64;
    table.extend(text.bytes().chain([0]));
    start
}

/// The functions follow each other from the start of the code.
pub fn elf_file(functions: &[&str], others: &[(&str, Vec<u8>)]) -> Vec<u8> {
    const TEXT: u64 = 1;
    const STRINGS: u64 = 3;
    let (mut strings, mut symbols) = (vec![0], vec![0; 24]);
    for (start, name) in (CODE..).step_by(FUNCTION_SIZE as usize).zip(functions) {
        let (name, kind) = (add_string(&mut strings, name), elf::STB_GLOBAL << 4 | elf::STT_FUNC);
        symbols.extend(fields(&[(name, 4), (kind.into(), 2), (TEXT, 2), (start, 8)]));
        symbols.extend(FUNCTION_SIZE.to_le_bytes());
    }
    let names =
        [".text", ".symtab", ".strtab"].into_iter().chain(others.iter().map(|(name, _)| *name));
    let names: Vec<_> = names.map(|name| add_string(&mut strings, name)).collect();
    let mut sections = vec![
        (elf::SHT_PROGBITS, elf::SHF_ALLOC | elf::SHF_EXECINSTR, vec![0; CODE_SIZE as usize]),
        (elf::SHT_SYMTAB, 0, symbols),
        (elf::SHT_STRTAB, 0, strings),
    ];
    sections.extend(others.iter().map(|(_, data)| (elf::SHT_PROGBITS, 0, data.clone())));

    let (mut file, mut table) = (vec![0; CODE as usize], vec![0; 64]);
    for (name, (kind, flags, data)) in names.into_iter().zip(&sections) {
        let (at, size) = (file.len() as u64, data.len() as u64);
        table.extend(fields(&[(name, 4), ((*kind).into(), 4), ((*flags).into(), 8), (at, 8)]));
        table.extend(fields(&[(at, 8), (size, 8), (STRINGS, 4), (0, 4), (8, 8), (0, 8)]));
        file.extend(data);
        file.resize(file.len().next_multiple_of(8), 0);
    }
    let (machine, count) = (crate::arch::ELF_KINDS[0].0.into(), sections.len() as u64 + 1);
    let headers = [
        b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0".to_vec(),
        fields(&[(elf::ET_DYN.into(), 2), (machine, 2), (1, 4), (0, 8), (64, 8)]),
        fields(&[(file.len() as u64, 8), (0, 4), (64, 2), (56, 2), (1, 2), (64, 2)]),
        fields(&[(count, 2), (STRINGS, 2)]),
        fields(&[(elf::PT_LOAD.into(), 4), ((elf::PF_R | elf::PF_X).into(), 4)]),
        [CODE, CODE, CODE, CODE_SIZE, CODE_SIZE, 8].map(u64::to_le_bytes).concat(),
    ]
    .concat();
    file[..headers.len()].copy_from_slice(&headers);
    [file, table].concat()
}
