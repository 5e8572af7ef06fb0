//! What the loader is handed. The audit of the code goes by the description, and the loader by the
//! table, so the two must agree on each import and on the heap.

use goblin::elf::reloc::{
    R_AARCH64_ADD_ABS_LO12_NC, R_AARCH64_ADR_PREL_PG_HI21, R_AARCH64_JUMP26, R_X86_64_PC32,
    R_X86_64_PLT32,
};
use kopsc_elf::Description;
use kopsc_platform::{Arch, Import};

use super::code::IMPORT_BYTES;
use super::file::{File, IMPORTS, Link, Place, THIS_MODULE, bytes_of};
use super::kernel::{ENDBR64, pointer};
use crate::{Problem, Violation};

const TABLE: &str = ".kops.table";
const DISAGREES: Problem = "disagrees with the description";

pub(super) fn check(file: &File, module: &Description) -> Result<(), Violation> {
    check_hand_over(file, ".init.text", "kops_add_module")?;
    check_hand_over(file, ".exit.text", "kops_remove_module")?;
    check_this_module(file, module)?;
    check_head(file, module)?;
    let rows = file.section(IMPORTS).bytes.chunks(IMPORT_BYTES as usize);
    let pairs = rows.zip(&module.imports);
    let right = pairs.take_while(|&(row, &import)| is_row_of(row, import, module)).count();
    match right == module.imports.len() {
        true => Ok(()),
        false => Err(Violation::outside(IMPORTS, right as u32 * IMPORT_BYTES as u32, DISAGREES)),
    }
}

/// Checks that a function only jumps to the loader, with the module and its table.
fn check_hand_over(file: &File, name: &str, callee: &str) -> Result<(), Violation> {
    let link = |offset, r_type, to| Link { offset, r_type, to };
    let (code, links) = match file.arch {
        // lea rdi; lea rsi; jmp; int3
        Arch::X86_64 => (
            [&ENDBR64[..], b"\x48\x8d\x3d\0\0\0\0\x48\x8d\x35\0\0\0\0\xe9\0\0\0\0\xcc"].concat(),
            vec![
                link(7, R_X86_64_PC32, Place::In(THIS_MODULE, -4)),
                link(14, R_X86_64_PC32, Place::In(TABLE, -4)),
                link(19, R_X86_64_PLT32, Place::Export(callee, -4)),
            ],
        ),
        // bti c; adrp x0; add x0; adrp x1; add x1; b
        Arch::Aarch64 => (
            bytes_of(&[0xd503_245f, 0x9000_0000, 0x9100_0000, 0x9000_0001, 0x9100_0021, 5 << 26]),
            vec![
                link(4, R_AARCH64_ADR_PREL_PG_HI21, Place::In(THIS_MODULE, 0)),
                link(8, R_AARCH64_ADD_ABS_LO12_NC, Place::In(THIS_MODULE, 0)),
                link(12, R_AARCH64_ADR_PREL_PG_HI21, Place::In(TABLE, 0)),
                link(16, R_AARCH64_ADD_ABS_LO12_NC, Place::In(TABLE, 0)),
                link(20, R_AARCH64_JUMP26, Place::Export(callee, 0)),
            ],
        ),
    };
    file.expect(name, (&code, &links), "does other than hand the module to the loader")
}

/// Where its members lie depends on the kernel.
fn check_this_module(file: &File, module: &Description) -> Result<(), Violation> {
    let section = file.section(THIS_MODULE);
    let pointers = section.links.iter().map(|link| (link.r_type, link.to));
    let own = [".init.text", ".exit.text"].map(|name| (pointer(file.arch), Place::In(name, 0)));
    let name = section.bytes.iter().copied().filter(|&byte| byte != 0);
    match pointers.eq(own) && name.eq(module.name.bytes()) {
        true => Ok(()),
        false => Err(Violation::outside(THIS_MODULE, 0, "has more than a name, `init` and `exit`")),
    }
}

fn check_head(file: &File, module: &Description) -> Result<(), Violation> {
    let counts = [module.programs.len(), module.maps.len(), module.imports.len()];
    let mut bytes = bytes_of(&[1, counts[0] as u32, counts[1] as u32, counts[2] as u32]);
    let heap = module.heap.as_ref().map_or([0; 7], |heap| {
        let kind = if heap.kind == kopsc_elf::HeapKind::Kflex { 1 } else { 2 };
        let (usable, fixed) = (heap.usable(), &heap.fixed);
        [heap.map.0.into(), kind, heap.base, usable.start, usable.end, fixed.start, fixed.end]
    });
    bytes.extend([0; 3].into_iter().chain(heap).flat_map(u64::to_le_bytes));
    let arrays = [(16, ".kops.programs"), (24, ".kops.maps"), (32, IMPORTS)];
    let r_type = pointer(file.arch);
    let links = arrays.map(|(offset, name)| Link { offset, r_type, to: Place::In(name, 0) });
    file.expect(TABLE, (&bytes, &links), DISAGREES)
}

fn is_row_of(row: &[u8], import: Import, module: &Description) -> bool {
    const NO_MAP: u32 = u32::MAX;
    let Some((fields, [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0])) = row.split_at_checked(16)
    else {
        return false;
    };
    let [kind, map, program, number] =
        std::array::from_fn(|word| u32::from_le_bytes(fields.as_chunks().0[word]));
    match (import, kind) {
        (Import::Map(id), 1) | (Import::Storage(id), 2) => map == id.0,
        (Import::MapOp(id, op), 4) => (map, number) == (id.0, op as u32),
        (Import::MapOp(id, op), 7) => {
            let outer = module.maps.get(map as usize);
            number == op as u32 && outer.is_some_and(|outer| outer.inner == Some(id))
        }
        _ if map != NO_MAP => false,
        (Import::Helper(owner, helper), 3) => (program, number) == (owner, helper.0),
        (Import::Control(owner), 5) | (Import::Aux(owner), 10) => program == owner,
        (Import::Service(service), 6) => number == service as u32,
        (Import::Function(_), 8) | (Import::Symbol(_) | Import::StubId(_) | Import::Hot, 9) => true,
        (Import::Meta(ty), 11) => number == ty.0,
        _ => false,
    }
}
