//! A program's native twin: the same C, compiled straight to x86-64 against the same runtime.
//!
//! A wrapper around the source gives it what kopsc's code has: the kernel's own context, direct
//! calls of helpers, and lookups in arrays without a call.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs;

use anyhow::{Context, Result, ensure};
use goblin::elf::Elf;
use goblin::elf::section_header::{SHF_ALLOC, SHF_EXECINSTR, SHF_WRITE};
use kopsc::{Object, Options};
use kopsc_elf::Native;
use kopsc_platform::cancel::Service;
use kopsc_platform::{
    Arg, Export, FieldValue, Helper, Hook, Import, Layouts, ProgramType, Storage, helpers,
};
use kopsc_scenario::Framing;

use super::case::Case;
use super::clang::Clang;
use super::effect::helpers_of;

const FLAGS: [&str; 7] = [
    "-O2",
    "-mgeneral-regs-only",
    "-fPIE",
    "-fno-stack-protector",
    "-fcf-protection=none",
    "-fno-asynchronous-unwind-tables",
    "-fno-zero-initialized-in-bss",
];

/// What the allocator asks for memory with.
const SUPPLY: [Import; 2] = [Import::Service(Service::Supply), Import::Control(0)];
const HIDDEN: &str = "__attribute__((visibility(\"hidden\")))";

/// Whether an object has a twin: it is one XDP program, whose calls are all the runtime's plain helpers.
pub fn exists(object: &Object) -> Result<bool> {
    let is_plain = |id| helpers::needs_heap(id) || rows().any(|row| row.id == id);
    let is_xdp = matches!(&object.programs[..], [only] if only.hook.and_then(Framing::of) == Some(Framing::Xdp));
    Ok(is_xdp && object.externs.is_empty() && helpers_of(object)?.into_iter().all(is_plain))
}

/// Compiles the twin of `object`. Its variables lie in [`Native::rodata`].
pub fn build(clang: &Clang, case: &Case, object: &Object, options: &Options) -> Result<Native> {
    let source = case.source.to_str().filter(|path| !path.contains(['"', '\n']));
    let source = source.context("C cannot include a file with this path")?;
    let include = format!("#include \"{source}\"\n");
    let text = [context(&options.layouts)?, calls(), heap(object), include, maps(object)];
    let wrapper = clang.write(&format!("{}.native.c", case.name), text.join("\n").as_bytes())?;
    let march = format!("-march={}", options.cpu.name());
    let flags = [&FLAGS[..], &[&march]].concat();
    let path = clang.compile(&wrapper, &format!("{}.native.o", case.name), &flags)?;
    let cells = object.maps.ids().flat_map(|id| [Import::Map(id), Import::Storage(id)]);
    let functions = rows().map(|row| Import::Helper(0, row.id));
    let imports = cells.chain(functions).chain(Export::ALL.map(Import::Export)).chain(SUPPLY);
    let entries: HashMap<_, _> = object
        .programs
        .iter()
        .map(|program| (program.name.clone(), program.name.clone()))
        .collect();
    Ok(Native::from_object(&in_two_parts(fs::read(path)?)?, imports, &entries)?)
}

fn rows() -> impl Iterator<Item = &'static Helper> {
    kopsc_scenario::built_in(Hook::XDP)
}

/// `struct xdp_md`, with the layout of `struct xdp_buff`.
fn context(layouts: &Layouts) -> Result<String> {
    let mut records = BTreeMap::<&str, BTreeSet<String>>::new();
    let mut aliases = String::new();
    for field in ProgramType::Xdp.context().fields {
        for (index, &link) in field.path.iter().enumerate() {
            let ty = match field.path.get(index + 1) {
                Some(next) => format!("struct kops_{} *", next.record),
                None if field.value == FieldValue::Number => "__u32 ".into(),
                None => "void *".into(),
            };
            let (name, offset) = (link.member, layouts.offset(link)?);
            let member = format!("\tstruct {{ char before_{name}[{offset}]; {ty}{name}; }};\n");
            records.entry(link.record).or_default().insert(member);
        }
        let members: Vec<_> = field.path.iter().map(|link| link.member).collect();
        aliases += &format!("#define {} {}\n", field.name, members.join("->"));
    }
    let mut text = "#define xdp_md bpf_xdp_md\n#include <linux/bpf.h>\n#undef xdp_md\n".to_owned();
    text += "#define kops_xdp_buff xdp_md\n";
    for (record, members) in records {
        text +=
            &format!("struct kops_{record} {{ union {{\n{}}}; }};\n", String::from_iter(members));
    }
    Ok(text + &aliases)
}

/// Makes each of libbpf's helpers a call of the runtime's.
fn calls() -> String {
    let each = |line: fn(&str) -> String| rows().map(|row| line(row.name())).collect::<String>();
    let mut text = each(|name| format!("#define bpf_{name} numbered_{name}\n"));
    text += "#include <bpf/bpf_helpers.h>\n";
    text += &each(|name| format!("#undef bpf_{name}\n"));
    text += "static __always_inline void *kops_map(const void *map);\n";
    text += "static __always_inline void *kops_lookup(const void *map, const void *key);\n";
    for row in rows() {
        let (name, symbol) = (row.name(), Import::Helper(0, row.id));
        text +=
            &format!("extern __typeof__(*numbered_{name}) kops_{name} __asm__(\"{symbol}\");\n");
        text += &match row.args.iter().position(|arg| matches!(arg, Arg::Map(..))) {
            _ if row.id == helpers::MAP_LOOKUP_ELEM => format!("#define bpf_{name} kops_lookup\n"),
            None => format!("#define bpf_{name} kops_{name}\n"),
            Some(index) => {
                let before: String = (0..index).map(|i| format!("a{i}, ")).collect();
                let call = format!("kops_{name}({before}kops_map(map), __VA_ARGS__)");
                format!("#define bpf_{name}({before}map, ...) {call}\n")
            }
        };
    }
    text
}

/// Takes the place of `kflex.h`. Blocks come from the machine's heap, and globals stay where they are.
fn heap(object: &Object) -> String {
    let Some(heap) = &object.heap else { return String::new() };
    let ([supply, control], storage) = (SUPPLY, Import::Storage(heap.map));
    format!(
        "extern {HIDDEN} char *const kops_heap __asm__(\"{storage}\");\n\
         extern {HIDDEN} void *const kops_control __asm__(\"{control}\");\n\
         extern __u64 kops_supply(void *control, __u64 end) __asm__(\"{supply}\");\n\
         #define KOPS_HEAP_SIZE {}ULL\n#define KOPS_HEAP_FREE {}ULL\n{}",
        heap.size,
        heap.fixed.end,
        include_str!("native_kflex.h")
    )
}

/// Leads from each map's variable to its cells. The comparisons fold where the map is known.
fn maps(object: &Object) -> String {
    let (mut cells, mut handles, mut lookups) = (String::new(), String::new(), String::new());
    for (id, map) in object.maps.iter().filter(|(_, map)| map.data.is_none()) {
        let (name, def, handle, storage) =
            (&map.name, &map.def, Import::Map(id), Import::Storage(id));
        cells += &format!("extern {HIDDEN} void *const kops_map{id} __asm__(\"{handle}\");\n");
        cells += &format!("extern {HIDDEN} char *const kops_storage{id} __asm__(\"{storage}\");\n");
        handles += &format!("\tif (map == &{name})\n\t\treturn kops_map{id};\n");
        let value = match def.map_type.storage() {
            Some(Storage::Flat) => format!("kops_storage{id} + index * {}UL", def.stride()),
            Some(Storage::PerCpu) => format!("((char **)kops_storage{id})[index]"),
            None => continue,
        };
        lookups += &format!(
            "\tif (map == &{name}) {{\n\t\t__u32 index;\n\t\t__builtin_memcpy(&index, key, 4);\n\
             \t\tif (index >= {}U)\n\t\t\treturn 0;\n\t\tchar *value = {value};\n\
             \t\t__builtin_assume(value != 0);\n\t\treturn value;\n\t}}\n",
            def.max_entries
        );
    }
    let head = "static __attribute__((unused)) __always_inline void *";
    format!(
        "{cells}\n{head}kops_map(const void *map)\n{{\n{handles}\treturn 0;\n}}\n\n\
         {head}kops_lookup(const void *map, const void *key)\n{{\n{lookups}\
         \treturn kops_map_lookup_elem(kops_map(map), key);\n}}\n"
    )
}

/// Marks constants as code and variables as constants. A [`Native`] has only those two parts, and
/// only its code may hold addresses, as a jump table does.
fn in_two_parts(mut bytes: Vec<u8>) -> Result<Vec<u8>> {
    const FLAGS_OFFSET: usize = 8;
    let elf = Elf::parse(&bytes)?;
    ensure!(elf.is_64 && elf.little_endian, "clang did not compile for x86-64");
    let (table, size) = (elf.header.e_shoff as usize, usize::from(elf.header.e_shentsize));
    let all_flags: Vec<u32> = elf.section_headers.iter().map(|h| h.sh_flags as u32).collect();
    for (index, flags) in all_flags.into_iter().enumerate().filter(|(_, f)| f & SHF_ALLOC != 0) {
        let flags = if flags & SHF_WRITE == 0 { flags | SHF_EXECINSTR } else { flags & !SHF_WRITE };
        bytes[table + index * size + FLAGS_OFFSET..][..4].copy_from_slice(&flags.to_le_bytes());
    }
    Ok(bytes)
}
