//! Finished machine code, before it is placed in a module or in memory.

use std::collections::HashMap;

use goblin::elf::header::{EM_AARCH64, EM_X86_64};
use goblin::elf::section_header::{SHF_ALLOC, SHF_EXECINSTR, SHF_WRITE, SHT_NOBITS, SHT_NOTE};
use goblin::elf::{Elf, RelocSection, Sym};
use kopsc_isa::{FuncId, InsnId};
use kopsc_platform::stub::Needs;
use kopsc_platform::{Arch, Import};

use crate::{Claims, ProbePoints, RelocKind};

/// The machine code of an object's programs. [`Import`] states what it expects of its host.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Native {
    /// The instruction set.
    pub arch: Arch,
    /// The code, to be placed at a multiple of [`ALIGN`](Self::ALIGN).
    pub text: Vec<u8>,
    /// Its constants, aligned likewise. They hold no addresses.
    pub rodata: Vec<u8>,
    /// The functions in `text`, by ascending offset.
    pub functions: Vec<NativeFunction>,
    /// The places in `text` that refer to something outside it. Each has zero in the field
    /// that it fills.
    pub relocs: Vec<Reloc>,
    /// The bytecode behind each run of `text`, by ascending offset.
    pub origins: Vec<Origin>,
    /// The instructions that may fault, by ascending offset.
    pub faults: Vec<FaultSite>,
    /// What each program needs of its stub, in the order of the object.
    pub stubs: Vec<Needs>,
    /// What the audit has found for backtraces through x86-64 code, by ascending offset.
    pub frames: Vec<FrameRun>,
    /// The offsets of the functions whose addresses, as the audit has found, the code never takes.
    pub only_called: Vec<u32>,
    /// What the audit of its module is told.
    pub claims: Claims,
    /// Where its lines can be probed, if it was made for that.
    pub probes: Option<ProbePoints>,
}

/// The start of a run of [`Native::text`] that has one frame, or no known one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct FrameRun {
    pub offset: u32,
    pub frame: Option<Frame>,
}

/// The stack before an x86-64 instruction, in bytes below the return address.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Frame {
    /// The stack pointer.
    pub depth: u32,
    /// The caller's `rbp`, if it has been saved.
    pub saved_rbp: Option<u32>,
}

/// An exception entry: a fault of one instruction goes on at another, with every register kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct FaultSite {
    pub offset: u32,
    pub fixup: u32,
}

/// The start of a run of [`Native::text`], which lasts until the next or the end of its function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Origin {
    /// Its offset.
    pub offset: u32,
    /// The instruction that it stands for, of its function's [program](NativeFunction::program) as
    /// the object has it. Code that a back end adds has none.
    pub insn: Option<InsnId>,
}

/// A function of [`Native::text`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NativeFunction {
    /// Its symbol.
    pub name: String,
    /// Its offset.
    pub offset: u32,
    /// Its size in bytes.
    pub size: u32,
    /// The name of the program whose entry it is, if any. A callback that runs later is an entry too,
    /// under a name that no program has.
    pub entry_of: Option<String>,
}

impl NativeFunction {
    /// The symbol of a function of the object's `program`th program. It serves backtraces and
    /// profiles, is unique, and is plain whatever the object holds.
    pub fn symbol(program: usize, function: FuncId, name: &str) -> String {
        let plain = |c: char| if c.is_ascii_alphanumeric() { c } else { '_' };
        let name: String = name.chars().take(64).map(plain).collect();
        match function {
            FuncId::ENTRY => format!("kops_{program}_{name}"),
            _ => format!("kops_{program}_{name}.{function}"),
        }
    }

    /// The place among the object's programs of the one that it is part of.
    pub fn program(&self) -> Option<usize> {
        self.name.strip_prefix("kops_")?.split('_').next()?.parse().ok()
    }
}

/// One of the two parts of [`Native`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Section {
    Text,
    Rodata,
}

/// What a relocation refers to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    /// The start of one of the code's own sections.
    Section(Section),
    /// Something that the host supplies.
    Import(Import),
}

/// A place in [`Native::text`] that needs an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Reloc {
    pub offset: u32,
    pub kind: RelocKind,
    pub target: Target,
    pub addend: i64,
}

/// A back end wrote an object that a module could not hold. This is a bug in kopsc.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the native object {0}")]
pub struct NativeError(String);

impl Native {
    /// The alignment of both sections.
    pub const ALIGN: usize = 64;

    /// The section in which a back end's object lists its exception entries, as pairs of addresses.
    pub const PROBES: &str = ".kops.probes";

    /// What lies between functions: `int3`, or a part of `udf #0`.
    pub(crate) fn trap(arch: Arch) -> u8 {
        if arch == Arch::X86_64 { 0xcc } else { 0 }
    }

    /// The entry of the program with this name.
    pub fn entry(&self, program: &str) -> Option<&NativeFunction> {
        self.functions.iter().find(|function| function.entry_of.as_deref() == Some(program))
    }

    /// Every import that the code uses, once each and in order.
    pub fn imports(&self) -> Vec<Import> {
        let imports = self.relocs.iter().filter_map(|reloc| match reloc.target {
            Target::Import(import) => Some(import),
            Target::Section(_) => None,
        });
        imports.collect::<std::collections::BTreeSet<_>>().into_iter().collect()
    }

    /// The offset of each `mrs xN, tpidr_el1`, which a host must adapt.
    pub fn cpu_offset_reads(&self) -> impl Iterator<Item = u32> {
        let words = if self.arch == Arch::Aarch64 { self.text.as_chunks().0 } else { &[] };
        let is_read = |word: [u8; 4]| u32::from_le_bytes(word) & !31 == 0xd538_d080;
        (0..).step_by(4).zip(words).filter_map(move |(at, &word)| is_read(word).then_some(at))
    }

    /// Gathers the sections of a relocatable object that uses only `imports`.
    /// `entries` gives the program that each entry symbol stands for.
    pub fn from_object(
        bytes: &[u8],
        imports: impl IntoIterator<Item = Import>,
        entries: &HashMap<String, String>,
    ) -> Result<Self, NativeError> {
        let elf =
            Elf::parse(bytes).map_err(|error| NativeError(format!("is unreadable: {error}")))?;
        let arch = match elf.header.e_machine {
            EM_X86_64 => Arch::X86_64,
            EM_AARCH64 => Arch::Aarch64,
            machine => return Err(NativeError(format!("is for machine {machine}"))),
        };
        let mut native = Self { arch, ..Self::default() };
        let places = native.gather_sections(&elf, bytes)?;
        let imports: HashMap<String, Import> =
            imports.into_iter().map(|i| (i.to_string(), i)).collect();
        let name = |symbol: &Sym| elf.strtab.get_at(symbol.st_name).unwrap_or_default();
        for symbol in elf.syms.iter().filter(Sym::is_function) {
            if let Some(&(Section::Text, base)) = places.get(&symbol.st_shndx) {
                native.functions.push(NativeFunction {
                    name: name(&symbol).into(),
                    offset: base + symbol.st_value as u32,
                    size: symbol.st_size as u32,
                    entry_of: entries.get(name(&symbol)).cloned(),
                });
            }
        }
        native.functions.sort_by_key(|function| function.offset);
        for (index, table) in &elf.shdr_relocs {
            let section = elf.section_headers[*index].sh_info as usize;
            let base = match places.get(&section) {
                Some(&(Section::Text, base)) => base,
                Some((Section::Rodata, _)) => {
                    return Err(NativeError("has addresses in its data".into()));
                }
                None if section_name(&elf, section) == Self::PROBES => {
                    native.faults = probes(&elf, table, &places)?;
                    continue;
                }
                None => continue,
            };
            for reloc in table {
                let Some(kind) = RelocKind::from_elf(arch, reloc.r_type) else {
                    return Err(NativeError(format!("has a relocation of type {}", reloc.r_type)));
                };
                let symbol = elf.syms.get(reloc.r_sym).unwrap_or_default();
                let (target, start) =
                    match (places.get(&symbol.st_shndx), imports.get(name(&symbol))) {
                        (Some(&(section, base)), _) => {
                            (Target::Section(section), i64::from(base) + symbol.st_value as i64)
                        }
                        (None, Some(&import)) => (Target::Import(import), 0),
                        (None, None) => {
                            return Err(NativeError(format!("needs `{}`", name(&symbol))));
                        }
                    };
                let (offset, addend) =
                    (base + reloc.r_offset as u32, start + reloc.r_addend.unwrap_or(0));
                native.relocs.push(Reloc { offset, kind, target, addend });
            }
        }
        native.relocs.sort_by_key(|reloc| reloc.offset);
        native.origins = crate::origins::read(&elf, bytes)
            .map_err(|error| NativeError(format!("has an unreadable line table: {error}")))?;
        Ok(native)
    }

    /// Returns where each section that takes memory went, by its index.
    fn gather_sections(
        &mut self,
        elf: &Elf,
        bytes: &[u8],
    ) -> Result<HashMap<usize, (Section, u32)>, NativeError> {
        let trap = Self::trap(self.arch);
        let mut places = HashMap::new();
        for (index, header) in elf.section_headers.iter().enumerate() {
            let has = |flag: u32| header.sh_flags & u64::from(flag) != 0;
            if !has(SHF_ALLOC) || header.sh_size == 0 || header.sh_type == SHT_NOTE {
                continue;
            }
            let contents = header.file_range().and_then(|range| bytes.get(range));
            let is_plain = !has(SHF_WRITE) && header.sh_type != SHT_NOBITS;
            let Some(contents) =
                contents.filter(|_| is_plain && header.sh_addralign <= Self::ALIGN as u64)
            else {
                let name = elf.shdr_strtab.get_at(header.sh_name).unwrap_or_default();
                return Err(NativeError(format!("has a section `{name}` that cannot be placed")));
            };
            let (section, out, padding) = if has(SHF_EXECINSTR) {
                (Section::Text, &mut self.text, trap)
            } else {
                (Section::Rodata, &mut self.rodata, 0)
            };
            out.resize(out.len().next_multiple_of(header.sh_addralign.max(1) as usize), padding);
            places.insert(index, (section, out.len() as u32));
            out.extend_from_slice(contents);
        }
        Ok(places)
    }
}

fn section_name<'a>(elf: &Elf<'a>, index: usize) -> &'a str {
    let header = elf.section_headers.get(index);
    header.and_then(|header| elf.shdr_strtab.get_at(header.sh_name)).unwrap_or_default()
}

/// Reads [`Native::PROBES`] from its relocations.
fn probes(
    elf: &Elf,
    table: &RelocSection,
    places: &HashMap<usize, (Section, u32)>,
) -> Result<Vec<FaultSite>, NativeError> {
    let mut relocs = Vec::from_iter(table);
    relocs.sort_by_key(|reloc| reloc.r_offset);
    let addresses = relocs.iter().map(|reloc| {
        let symbol = elf.syms.get(reloc.r_sym)?;
        let &(Section::Text, base) = places.get(&symbol.st_shndx)? else { return None };
        Some(base + symbol.st_value as u32 + reloc.r_addend? as u32)
    });
    let addresses: Option<Vec<u32>> = addresses.collect();
    let addresses = addresses.ok_or_else(|| NativeError("has a probe outside its code".into()))?;
    let pairs = addresses.as_chunks().0.iter();
    let mut faults = Vec::from_iter(pairs.map(|&[offset, fixup]| FaultSite { offset, fixup }));
    faults.sort_by_key(|fault| fault.offset);
    Ok(faults)
}
