//! A shared object that holds one JIT function, with its name, its lines and its unwind data.

use std::collections::HashMap;

use anyhow::Result;
use gimli::write::{
    Address, AttributeValue, DwarfUnit, EndianVec, LineProgram, LineString, Sections,
};
use object::elf;
use object::write::elf::{FileHeader, ProgramHeader, SectionHeader, Sym, Writer};

use crate::arch;
use crate::recording::encode::Put;
use crate::symbols::jit::{Code, Details};

/// Past the headers. Each loaded byte's address is its offset.
pub const CODE_OFFSET: u64 = 0x100;

pub struct Image {
    pub bytes: Vec<u8>,
    pub build_id: [u8; 20],
    /// The code, and the unwind data that an unwinder looks for behind it.
    pub mapped_size: u64,
}

struct Section {
    name: &'static str,
    kind: u32,
    flags: u32,
    alignment: usize,
    bytes: Vec<u8>,
}

pub fn build(code: &Code, details: &Details) -> Result<Image> {
    let section = |name, flags, alignment, bytes: &[u8]| Section {
        name,
        kind: elf::SHT_PROGBITS,
        flags,
        alignment,
        bytes: bytes.into(),
    };
    let mut sections = vec![section(
        ".text",
        elf::SHF_ALLOC | elf::SHF_EXECINSTR,
        CODE_OFFSET as usize,
        &details.code,
    )];
    if let Some(unwinding) = &details.unwinding {
        sections.push(section(".eh_frame", elf::SHF_ALLOC, 8, &unwinding.frames));
        sections.push(section(".eh_frame_hdr", elf::SHF_ALLOC, 1, &unwinding.index));
    }
    sections.extend(
        line_sections(code, details)?.iter().map(|(name, bytes)| section(name, 0, 1, bytes)),
    );
    let mut hash = sha1_smol::Sha1::from(&code.name);
    for section in &sections {
        hash.update(&section.bytes);
    }
    let (build_id, mut note) = (hash.digest().bytes(), Vec::new());
    note.int(4).int(20).int(elf::NT_GNU_BUILD_ID).bytes(b"GNU\0").bytes(&build_id);
    sections.push(Section { kind: elf::SHT_NOTE, ..section(".note.gnu.build-id", 0, 4, &note) });

    let (bytes, loaded_size) = link(&sections, code)?;
    let is_mapped = details.unwinding.as_ref().is_some_and(|found| found.is_mapped);
    Ok(Image {
        bytes,
        build_id,
        mapped_size: if is_mapped { loaded_size.max(code.size) } else { code.size },
    })
}

/// Also returns the size of the loaded sections.
fn link(sections: &[Section], code: &Code) -> Result<(Vec<u8>, u64)> {
    let mut bytes = Vec::new();
    let mut writer = Writer::new(object::Endianness::Little, true, &mut bytes);
    let index = sections.iter().position(|section| section.name == ".eh_frame_hdr");
    writer.reserve_file_header();
    writer.reserve_program_headers(1 + u32::from(index.is_some()));
    writer.reserve_null_section_index();
    let mut placed = Vec::new();
    for section in sections {
        let offset = writer.reserve(section.bytes.len(), section.alignment) as u64;
        placed.push((
            writer.add_section_name(section.name.as_bytes()),
            writer.reserve_section_index(),
            offset,
        ));
    }
    let name = writer.add_string(if code.name.is_empty() { b"?" } else { &code.name });
    writer.reserve_null_symbol_index();
    writer.reserve_symbol_index(Some(placed[0].1));
    writer.reserve_symtab_section_index();
    writer.reserve_strtab_section_index();
    writer.reserve_shstrtab_section_index();
    writer.reserve_symtab();
    writer.reserve_strtab();
    writer.reserve_shstrtab();
    writer.reserve_section_headers();

    let (os_abi, abi_version, e_flags, e_machine) = (0, 0, 0, arch::ELF_KINDS[0].0);
    writer.write_file_header(&FileHeader {
        os_abi,
        abi_version,
        e_type: elf::ET_DYN,
        e_machine,
        e_entry: 0,
        e_flags,
    })?;
    writer.write_align_program_headers();
    let span = |at: usize| placed[at].2..placed[at].2 + sections[at].bytes.len() as u64;
    let loaded = 0..span(index.unwrap_or(0)).end;
    let segments = [(elf::PT_LOAD, loaded.clone())]
        .into_iter()
        .chain(index.map(|at| (elf::PT_GNU_EH_FRAME, span(at))));
    for (p_type, std::ops::Range { start, end }) in segments {
        writer.write_program_header(&ProgramHeader {
            p_type,
            p_flags: elf::PF_R | elf::PF_X,
            p_offset: start,
            p_vaddr: start,
            p_paddr: start,
            p_filesz: end - start,
            p_memsz: end - start,
            p_align: 1,
        });
    }
    for (section, (.., offset)) in sections.iter().zip(&placed) {
        writer.pad_until(*offset as usize);
        writer.write(&section.bytes);
    }
    writer.write_null_symbol();
    writer.write_symbol(&Sym {
        name: Some(name),
        section: Some(placed[0].1),
        st_info: elf::STB_GLOBAL << 4 | elf::STT_FUNC,
        st_other: 0,
        st_shndx: 0,
        st_value: CODE_OFFSET,
        st_size: code.size,
    });
    writer.write_strtab();
    writer.write_shstrtab();
    writer.write_null_section_header();
    for (section, &(name, _, offset)) in sections.iter().zip(&placed) {
        writer.write_section_header(&SectionHeader {
            name: Some(name),
            sh_type: section.kind,
            sh_flags: section.flags.into(),
            sh_addr: if section.flags == 0 { 0 } else { offset },
            sh_offset: offset,
            sh_size: section.bytes.len() as u64,
            sh_link: 0,
            sh_info: 0,
            sh_addralign: section.alignment as u64,
            sh_entsize: 0,
        });
    }
    writer.write_symtab_section_header(1);
    writer.write_strtab_section_header();
    writer.write_shstrtab_section_header();
    Ok((bytes, loaded.end - CODE_OFFSET))
}

/// The DWARF sections that give the function's lines, by name.
fn line_sections(code: &Code, details: &Details) -> Result<Vec<(&'static str, Vec<u8>)>> {
    let Some(first) = details.lines.first() else { return Ok(Vec::new()) };
    let text =
        |name: &[u8]| LineString::String(if name.is_empty() { b"?".into() } else { name.into() });
    let encoding = gimli::Encoding { address_size: 8, format: gimli::Format::Dwarf32, version: 4 };
    let mut program =
        LineProgram::new(encoding, Default::default(), text(b"."), None, text(&first.file), None);
    let (folder, mut files) = (program.default_directory(), HashMap::new());
    program.begin_sequence(Some(Address::Constant(CODE_OFFSET)));
    for line in &details.lines {
        let file = *files
            .entry(&line.file)
            .or_insert_with(|| program.add_file(text(&line.file), folder, None));
        let row = program.row();
        (row.address_offset, row.file, row.line) = (line.offset, file, line.number.into());
        program.generate_row();
    }
    program.end_sequence(code.size);
    let mut dwarf = DwarfUnit::new(encoding);
    dwarf.unit.line_program = program;
    let root = dwarf.unit.get_mut(dwarf.unit.root());
    root.set(gimli::DW_AT_name, AttributeValue::String(first.file.to_vec()));
    root.set(gimli::DW_AT_low_pc, AttributeValue::Address(Address::Constant(CODE_OFFSET)));
    root.set(gimli::DW_AT_high_pc, AttributeValue::Udata(code.size));
    let (mut sections, mut found) =
        (Sections::new(EndianVec::new(gimli::LittleEndian)), Vec::new());
    dwarf.write(&mut sections)?;
    sections.for_each(|id, data| {
        if !data.slice().is_empty() {
            found.push((id.name(), data.slice().to_vec()));
        }
        anyhow::Ok(())
    })?;
    Ok(found)
}
