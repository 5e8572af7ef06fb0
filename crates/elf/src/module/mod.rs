//! Kernel modules, written without Kbuild. `docs/module-format.md` describes them.

mod description;
mod entries;
mod map_types;
mod table;
#[cfg(test)]
mod tests;

use kopsc_platform::{Export, Import, ModuleLayout, Profile, is_gpl_compatible};
use object::elf::R_X86_64_PLT32;
use object::write::SectionId;
use object::{SectionKind, SymbolScope};

pub use description::{Description, Module, ModuleMap, ModuleProgram, NotAModule};
pub use map_types::LockTypes;

use crate::write::{Place, Writer};
use crate::{Native, Object, Reloc, RelocKind, Target};

/// The most programs in one module, which is how many kfuncs Linux lets a module have.
pub const MAX_MODULE_PROGRAMS: usize = 256;

/// The section that tells `kopsc dump` where a module's code came from. Loading does not need it.
pub const LISTING_SECTION: &str = ".kops.listing";

/// The loader's exports, with the CRCs that Kbuild gives their prototypes.
const ADD_MODULE: (&str, u32) = ("kops_add_module", 0x617a_ee6e);
const REMOVE_MODULE: (&str, u32) = ("kops_remove_module", 0x0007_c5e0);

const ENDBR64: [u8; 4] = [0xf3, 0x0f, 0x1e, 0xfa];
const CALL: u8 = 0xe8;
const JUMP: u8 = 0xe9;
const TRAP: u8 = 0xcc;

/// A module cannot be written.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs)]
pub enum ModuleError {
    #[error("a module holds at most {MAX_MODULE_PROGRAMS} programs, and the object has {0}")]
    TooManyPrograms(usize),
    #[error("the program `{0}` has no native code; this is a bug in kopsc")]
    NoEntry(String),
    #[error(
        "the native code at {0:#x} uses `{1}` in a way that a module cannot; this is a bug in kopsc"
    )]
    BadImport(u32, Import),
    #[error("the kernel profile has no CRC for `{0}`")]
    NoCrc(String),
    #[error(transparent)]
    Unfit(#[from] crate::Unfit),
}

/// `text` as part of a symbol, of at most `limit` bytes.
fn identifier(text: &str, limit: usize) -> String {
    text.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '_' }).take(limit).collect()
}

/// The name that the kernel knows a module by, given the stem of its file.
pub fn module_name(stem: &str) -> String {
    match identifier(stem, ModuleLayout::NAME_BYTES - 1) {
        name if name.bytes().all(|byte| byte == b'_') => "prog".into(),
        // The loader and the kernel itself have these names.
        name if name == "kops" || name == "vmlinux" => name + "_prog",
        name => name,
    }
}

/// Writes the module for an object whose programs were compiled to `native`.
///
/// `name` goes through [`module_name`]. `cpu_features` are the flags of `/proc/cpuinfo` that the
/// code needs. `listing` becomes the [`LISTING_SECTION`].
pub fn write_module(
    name: &str,
    object: &Object,
    native: &Native,
    cpu_features: &[String],
    profile: &Profile,
    listing: &[u8],
) -> Result<Vec<u8>, ModuleError> {
    object.fit_to_compile()?;
    if object.programs.len() > MAX_MODULE_PROGRAMS {
        return Err(ModuleError::TooManyPrograms(object.programs.len()));
    }
    let module = Module::describe(module_name(name), object, native, cpu_features, profile)?;
    let description = &module.description;
    // With call-depth tracking, the JIT reads the bytes before each function that a stub calls. The
    // page before the first one is not mapped.
    let mut writer = Writer::new(native, &[TRAP; Native::ALIGN]);
    entries::write(&mut writer, description, native)?;
    let (table, imports) = table::write(&mut writer, description);
    link(&mut writer, native, &description.imports, imports)?;
    this_module(&mut writer, &description.name, profile.module, table);
    modinfo(&mut writer, description, profile);
    versions(&mut writer, profile)?;
    module.write(&mut writer);
    if !listing.is_empty() {
        writer.section(LISTING_SECTION, SectionKind::Other, listing, 1);
    }
    Ok(writer.finish())
}

/// The start of the five-byte call or jump that holds a relocation.
fn branch(native: &Native, reloc: &Reloc, opcode: u8) -> Option<u64> {
    let start = reloc.offset.checked_sub(1)?;
    (native.text.get(start as usize) == Some(&opcode) && reloc.addend == -4).then_some(start.into())
}

/// Relocates the code, and lists the returns and calls that the kernel must patch.
fn link(
    writer: &mut Writer,
    native: &Native,
    imports: &[Import],
    section: SectionId,
) -> Result<(), ModuleError> {
    let (mut returns, mut calls) = (Vec::new(), Vec::new());
    for reloc in &native.relocs {
        let Target::Import(import) = reloc.target else {
            writer.native_reloc(reloc);
            continue;
        };
        let bad = ModuleError::BadImport(reloc.offset, import);
        let text = writer.text;
        match imports.binary_search(&import).map(|index| (section, table::slot(index))) {
            Ok(cell) if import.is_cell() => {
                writer.refer((text, reloc.offset.into()), reloc.kind, cell, reloc.addend);
            }
            Ok(key) => calls.extend([(text, branch(native, reloc, CALL).ok_or(bad)?), key]),
            Err(_) => {
                if import == Import::Export(Export::ReturnThunk) {
                    returns.push((text, branch(native, reloc, JUMP).ok_or(bad)?));
                }
                writer.native_reloc(reloc);
            }
        }
    }
    distances(writer, ".return_sites", SectionKind::ReadOnlyData, &returns);
    // The kernel sorts these in place.
    distances(writer, ".static_call_sites", SectionKind::Data, &calls);
    Ok(())
}

/// Adds a section of 32-bit words, each the distance from itself to a place.
fn distances(writer: &mut Writer, name: &str, kind: SectionKind, places: &[Place]) {
    let section = writer.section(name, kind, &vec![0; 4 * places.len()], 4);
    for (index, &place) in (0..).zip(places) {
        writer.refer((section, 4 * index), RelocKind::Relative32, place, 0);
    }
}

/// Adds the `struct module`, whose `init` and `exit` hand the module to the loader.
fn this_module(writer: &mut Writer, name: &str, layout: ModuleLayout, table: SectionId) {
    const LEA_RDI: [u8; 7] = [0x48, 0x8d, 0x3d, 0, 0, 0, 0];
    const LEA_RSI: [u8; 7] = [0x48, 0x8d, 0x35, 0, 0, 0, 0];
    const JUMP_AND_TRAP: [u8; 6] = [JUMP, 0, 0, 0, 0, TRAP];
    let mut bytes = vec![0; layout.size as usize];
    bytes[layout.name as usize..][..name.len()].copy_from_slice(name.as_bytes());
    let module = writer.section(".gnu.linkonce.this_module", SectionKind::Data, &bytes, 64);
    writer.define("__this_module", (module, 0), layout.size.into(), SymbolScope::Dynamic);
    let code = [&ENDBR64[..], &LEA_RDI, &LEA_RSI, &JUMP_AND_TRAP].concat();
    for (section, symbol, member, callee) in [
        (".init.text", "init_module", layout.init, ADD_MODULE.0),
        (".exit.text", "cleanup_module", layout.exit, REMOVE_MODULE.0),
    ] {
        let section = writer.section(section, SectionKind::Text, &code, 16);
        writer.define(symbol, (section, 0), code.len() as u64, SymbolScope::Dynamic);
        writer.refer((section, 7), RelocKind::Relative32, (module, 0), -4);
        writer.refer((section, 14), RelocKind::Relative32, (table, 0), -4);
        let callee = writer.import(callee);
        writer.relocate((section, 19), R_X86_64_PLT32, callee, -4);
        writer.pointer((module, member.into()), section);
    }
}

fn modinfo(writer: &mut Writer, description: &Description, profile: &Profile) {
    // The kernel logs a licence that it does not know, so that one must be plain text.
    let plain = |c: char| if c == ' ' || c.is_ascii_graphic() { c } else { '?' };
    let license = match description.license.as_str() {
        "" => "unspecified".into(),
        license if is_gpl_compatible(license) => license.into(),
        license => license.chars().map(plain).take(128).collect::<String>(),
    };
    let fields = [
        ("license", license.as_str()),
        ("description", "eBPF programs, compiled by kopsc"),
        ("depends", "kops"),
        // Native code has no indirect branch at all.
        ("retpoline", "Y"),
        ("name", &description.name),
        ("vermagic", &profile.vermagic),
    ];
    let text: String = fields.iter().map(|(key, value)| format!("{key}={value}\0")).collect();
    writer.section(".modinfo", SectionKind::ReadOnlyData, text.as_bytes(), 1);
}

/// Adds a `struct modversion_info` for each undefined symbol.
fn versions(writer: &mut Writer, profile: &Profile) -> Result<(), ModuleError> {
    const ENTRY_BYTES: usize = 64;
    if profile.crcs.is_empty() {
        return Ok(());
    }
    let mut bytes = Vec::new();
    for name in writer.undefined.keys().map(String::as_str).chain([Profile::MODULE_LAYOUT]) {
        let loaders = [ADD_MODULE, REMOVE_MODULE].into_iter().find(|export| export.0 == name);
        let crc = loaders.map(|export| export.1).or(profile.crcs.get(name).copied());
        bytes.extend(u64::from(crc.ok_or_else(|| ModuleError::NoCrc(name.into()))?).to_le_bytes());
        bytes.extend(name.bytes());
        bytes.resize(bytes.len().next_multiple_of(ENTRY_BYTES), 0);
    }
    writer.section("__versions", SectionKind::ReadOnlyData, &bytes, 8);
    Ok(())
}

fn words(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}
