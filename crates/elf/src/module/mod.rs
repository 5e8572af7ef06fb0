//! Kernel modules, written without Kbuild. `docs/module-format.md` describes them.

mod arm64;
mod assumptions;
mod claims;
mod description;
mod entries;
mod heap;
mod lines;
mod map;
mod map_types;
mod orc;
mod probes;
mod program;
mod stub;
mod table;
#[cfg(test)]
mod tests;
mod twin;
mod x86;

use kopsc_platform::cancel::Service;
use kopsc_platform::heap::MAX_KERNEL_BYTES;
use kopsc_platform::{Arch, Import, ModuleLayout, Profile, is_gpl_compatible};
use object::write::{SectionId, SymbolId};
use object::{SectionKind, SymbolScope};

pub use arm64::VENEER_BYTES;
pub use assumptions::Assumptions;
pub use claims::{Claims, ClaimsSection, CodeClaims, ObjectTable, Slot};
pub use description::{Description, KernelSymbol, Module, NotAModule};
pub use heap::ModuleHeap;
pub use lines::SourceLines;
pub use map::ModuleMap;
pub use probes::{PointKind, ProbeLine, ProbePoint, ProbePoints};
pub use program::ModuleProgram;
pub use twin::{is_signed, twin, twin_name};

use crate::write::Writer;
use crate::{Native, Object, Target};

/// The most programs in one module, which is how many kfuncs Linux lets a module have.
pub const MAX_MODULE_PROGRAMS: usize = 256;

/// The section that tells `kopsc dump` where a module's code came from. Loading does not need it.
pub const LISTING_SECTION: &str = ".kops.listing";

const THIS_MODULE: &str = ".gnu.linkonce.this_module";

/// The loader's exports, with the CRCs that Kbuild gives their prototypes.
const ADD_MODULE: (&str, u32) = ("kops_add_module", 0x617a_ee6e);
const REMOVE_MODULE: (&str, u32) = ("kops_remove_module", 0x0007_c5e0);
const PATCH_CPU_OFFSET: (&str, u32) = ("kops_patch_cpu_offset", 0xf58a_bc0f);

/// What differs between architectures.
struct Port {
    /// Code that lies just before the native code.
    guard: &'static [u8],
    /// What an entry may start with.
    landing_pads: &'static [[u8; 4]],
    modinfo: &'static [(&'static str, &'static str)],
    /// The last word of an exception entry that only moves the program counter.
    fault_handler: u32,
    /// The ELF type of a 32-bit word that holds the distance from itself to a symbol.
    distance: u32,
    /// Relocates the code, given the imports of the table and their section.
    link: fn(&mut Writer, &Native, &[Import], SectionId) -> Result<(), ModuleError>,
    /// Adds a function, and returns its section and size.
    hand_over: fn(&mut Writer, HandOver) -> (SectionId, usize),
}

/// A function that only jumps to the loader, with the addresses of two sections.
struct HandOver {
    section: &'static str,
    arguments: [SectionId; 2],
    callee: SymbolId,
}

impl Port {
    fn of(arch: Arch) -> Self {
        match arch {
            Arch::X86_64 => x86::PORT,
            Arch::Aarch64 => arm64::PORT,
        }
    }
}

/// A module cannot be written.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs)]
pub enum ModuleError {
    #[error("a module holds at most {MAX_MODULE_PROGRAMS} programs, and the object has {0}")]
    TooManyPrograms(usize),
    #[error(
        "the heap has {} GiB, and a kernel holds at most {} GiB; declare a smaller one, or run the program with `kopsc run`",
        .0.div_ceil(1 << 30),
        MAX_KERNEL_BYTES >> 30
    )]
    HeapTooLarge(u64),
    #[error("the program `{0}` has too many different tail calls for one stub to make")]
    TooManyTailCalls(String),
    #[error("the program `{0}` has no native code; this is a bug in kopsc")]
    NoEntry(String),
    #[error(
        "the native code at {0:#x} uses `{1}` in a way that a module cannot; this is a bug in kopsc"
    )]
    BadImport(u32, Import),
    #[error("the code is for {code}, and the kernel for {kernel}")]
    OtherArch { code: Arch, kernel: Arch },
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
    // A NUL follows it, and in a twin a mark before that.
    match identifier(stem, ModuleLayout::NAME_BYTES - 2) {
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
    if native.arch != profile.arch {
        return Err(ModuleError::OtherArch { code: native.arch, kernel: profile.arch });
    }
    if object.programs.len() > MAX_MODULE_PROGRAMS {
        return Err(ModuleError::TooManyPrograms(object.programs.len()));
    }
    for reloc in &native.relocs {
        if let Target::Import(pad @ Import::Pad(_)) = reloc.target {
            return Err(ModuleError::BadImport(reloc.offset, pad));
        }
    }
    let module = Module::describe(module_name(name), object, native, cpu_features, profile)?;
    let description = &module.description;
    let port = Port::of(native.arch);
    let mut writer = Writer::new(native, port.guard);
    entries::write(&mut writer, description, native)?;
    let (table, imports) = table::write(&mut writer, description)?;
    (port.link)(&mut writer, native, &description.imports, imports)?;
    exception_table(&mut writer, native, &port);
    refuse_kprobes(&mut writer, native);
    let hand_overs = this_module(&mut writer, &description.name, profile, table);
    orc::write(&mut writer, native, &hand_overs);
    modinfo(&mut writer, description, profile);
    versions(&mut writer, profile)?;
    module.write(&mut writer);
    claims::write(&mut writer, description, native);
    if !listing.is_empty() {
        writer.section(LISTING_SECTION, SectionKind::Other, listing, 1);
    }
    Ok(writer.finish())
}

/// Adds a `struct exception_table_entry` for each instruction that may fault.
fn exception_table(writer: &mut Writer, native: &Native, port: &Port) {
    if native.faults.is_empty() {
        return;
    }
    let entry = [0, 0, port.fault_handler];
    let entries = words(&entry.repeat(native.faults.len()));
    let section = writer.section("__ex_table", SectionKind::ReadOnlyData, &entries, 4);
    let text = writer.section_symbol(writer.text);
    for (start, site) in (0..).step_by(size_of_val(&entry)).zip(&native.faults) {
        writer.relocate((section, start), port.distance, text, site.offset.into());
        writer.relocate((section, start + 4), port.distance, text, site.fixup.into());
    }
}

/// A return probe replaces a return address, by which unwinding finds its way.
fn refuse_kprobes(writer: &mut Writer, native: &Native) {
    if !native.imports().contains(&Import::Service(Service::Cancelled)) {
        return;
    }
    let bytes = vec![0; 8 * native.functions.len()];
    let section = writer.section("_kprobe_blacklist", SectionKind::Data, &bytes, 8);
    for (offset, function) in (0..).step_by(8).zip(&native.functions) {
        writer.pointer((section, offset), (writer.text, function.offset.into()));
    }
}

/// Adds the `struct module`, whose `init` and `exit` hand the module to the loader. Returns
/// their sections and sizes.
fn this_module(
    writer: &mut Writer,
    name: &str,
    profile: &Profile,
    table: SectionId,
) -> [(SectionId, usize); 2] {
    let layout = profile.module;
    let mut bytes = vec![0; layout.size as usize];
    bytes[layout.name as usize..][..name.len()].copy_from_slice(name.as_bytes());
    let module = writer.section(THIS_MODULE, SectionKind::Data, &bytes, 64);
    writer.define("__this_module", (module, 0), layout.size.into(), SymbolScope::Dynamic);
    [
        (".init.text", "init_module", layout.init, ADD_MODULE.0),
        (".exit.text", "cleanup_module", layout.exit, REMOVE_MODULE.0),
    ]
    .map(|(section, symbol, member, callee)| {
        let call = HandOver { section, arguments: [module, table], callee: writer.import(callee) };
        let (section, size) = (Port::of(profile.arch).hand_over)(writer, call);
        writer.define(symbol, (section, 0), size as u64, SymbolScope::Dynamic);
        writer.pointer((module, member.into()), (section, 0));
        (section, size)
    })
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
        ("name", &description.name),
        ("vermagic", &profile.vermagic),
    ];
    let fields = fields.iter().chain(Port::of(profile.arch).modinfo);
    let text: String = fields.map(|(key, value)| format!("{key}={value}\0")).collect();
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
        let loaders = [ADD_MODULE, REMOVE_MODULE, PATCH_CPU_OFFSET]
            .into_iter()
            .find(|export| export.0 == name);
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
