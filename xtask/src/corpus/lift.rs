//! Changes an object so that libbpf opens it where other loaders do. No instruction changes.

use goblin::elf::Elf;
use goblin::elf::sym::{STB_GLOBAL, STB_LOCAL, STT_FUNC, sym64};
use kopsc_btf::{Btf, Kind, Place};

/// Where `st_info` lies in a symbol.
const SYMBOL_INFO: usize = 4;

/// Makes static programs global, and takes `pinning` out of the maps' declarations.
pub fn refusals(file: Vec<u8>) -> Vec<u8> {
    let Ok(elf) = Elf::parse(&file) else { return file };
    let mut lifted = file.clone();
    for section in &elf.section_headers {
        let Some(bytes) = section.file_range().and_then(|range| lifted.get_mut(range)) else {
            continue;
        };
        if section.sh_type == goblin::elf::section_header::SHT_SYMTAB {
            export_programs(&elf, bytes);
        } else if elf.shdr_strtab.get_at(section.sh_name) == Some(".BTF") {
            // libbpf will say what is wrong with BTF that cannot be read.
            let _ = forget_pinning(bytes);
        }
    }
    lifted
}

fn export_programs(elf: &Elf, table: &mut [u8]) {
    for (symbol, entry) in elf.syms.iter().zip(table.chunks_exact_mut(sym64::SIZEOF_SYM)) {
        let section = elf.section_headers.get(symbol.st_shndx);
        let name = section.and_then(|section| elf.shdr_strtab.get_at(section.sh_name));
        if symbol.is_function() && symbol.st_bind() == STB_LOCAL && name != Some(".text") {
            entry[SYMBOL_INFO] = STB_GLOBAL << 4 | STT_FUNC;
        }
    }
}

/// The member becomes a second copy of `type`, so that nothing moves. Its own type may be shared,
/// and so must stay as it is.
fn forget_pinning(bytes: &mut [u8]) -> Result<(), kopsc_btf::Error> {
    let btf = Btf::parse(bytes)?;
    let Some((_, section)) = btf.find(".maps", |kind| matches!(kind, Kind::Section { .. })) else {
        return Ok(());
    };
    for map in btf.variables(&section)? {
        let members: Vec<Place> = btf.resolve(map.ty)?.places().collect();
        let named = |name| members.iter().position(|place| btf.string(place.name) == Ok(name));
        let (Some(pinning), Some(map_type)) = (named("pinning"), named("type")) else { continue };
        let mut changed = members.clone();
        changed[pinning] = Place { bit_offset: members[pinning].bit_offset, ..members[map_type] };
        let (old, new) = (encode(&members), encode(&changed));
        if let Some(at) = bytes.windows(old.len()).position(|window| window == old) {
            bytes[at..][..new.len()].copy_from_slice(&new);
        }
    }
    Ok(())
}

fn encode(members: &[Place]) -> Vec<u8> {
    let words = members.iter().flat_map(|place| [place.name, place.ty.0, place.bit_offset]);
    words.flat_map(u32::to_le_bytes).collect()
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use crate::host;
    use crate::libbpf::OpenObject;

    #[test]
    fn libbpf_opens_what_it_refused() {
        let dir = tempfile::tempdir().unwrap();
        for fault in ["-DSTATIC=static", "-DPINNING=16"] {
            let object = dir.path().join("prog.o");
            let mut clang = Command::new(host::program("clang-19", "clang-19").unwrap());
            clang.args(["-O2", "-g", "-target", "bpf", "-c", fault, "-o"]).arg(&object);
            clang.args(["-idirafter", "/usr/include/x86_64-linux-gnu"]);
            host::output(clang.arg(host::workspace().join("xtask/tests/foreign_loader.c")))
                .unwrap();
            let file = std::fs::read(object).unwrap();
            assert!(OpenObject::new(file.clone()).is_err(), "{fault}");
            let mut lifted = OpenObject::new(super::refusals(file)).unwrap();
            lifted.pick("entry", "xdp/entry").unwrap();
            assert!(lifted.pick("other", "xdp").is_err());
        }
    }
}
