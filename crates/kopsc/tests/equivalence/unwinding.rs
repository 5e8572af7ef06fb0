//! Damage that only a cancelled run would show: to a gate, its pads and its poll.

use kopsc::{Arch, Level, equivalence};
use kopsc_audit::audit_module;
use kopsc_elf::Instruction;

use super::damage::{condition, disassemble};
use super::{TARGETS, compile, fixture, text};

/// The bit of an instruction whose flip changes what a cancelled run does.
fn fatal_bit(arch: Arch, insn: &Instruction) -> Option<usize> {
    let (text, is_branch) = (&insn.text, condition(&insn.text).is_some());
    match arch {
        Arch::X86_64 if is_branch => Some(if insn.size == 2 { 0 } else { 8 }),
        // A point, or the verdict.
        Arch::X86_64 => (text.starts_with("mov $") && text.ends_with("%eax")).then_some(8),
        Arch::Aarch64 if is_branch => Some(24),
        Arch::Aarch64 if text.starts_with("stlxr") => Some(15),
        Arch::Aarch64 => ["mov w16, #", "movk w16, #", "mov w0, #"]
            .iter()
            .any(|it| text.starts_with(it))
            .then_some(5),
    }
}

#[test]
fn a_wrong_branch_point_verdict_or_order_is_caught() {
    for (name, arch) in ["equivalence/heap.c", "unwinding/own_verdict.c"]
        .into_iter()
        .flat_map(|name| TARGETS.map(|arch| (name, arch)))
    {
        let object = kopsc::read_object(&fixture(name)).unwrap();
        let (module, verified) = (compile(&object, arch, Level::Direct), kopsc::verify(&object));
        let is_proven = |module: &[u8]| {
            audit_module(module).is_ok_and(|audited| {
                let report = equivalence::prove(module, &audited, verified.as_ref().unwrap());
                report.unwrap().is_complete()
            })
        };
        assert!(is_proven(&module), "{name}, {arch}");
        // The pads and the poll follow the gate.
        let functions = audit_module(&module).unwrap().native.functions;
        let gate = functions.iter().find(|it| it.entry_of.is_some()).unwrap().offset as usize;
        let code = text(&module).start + gate..text(&module).end;
        let all = disassemble(arch, &module[code.clone()]);
        let sites = Vec::from_iter(all.iter().filter_map(|it| Some((it, fatal_bit(arch, it)?))));
        assert!(sites.len() > 10, "{name}, {arch}");
        for (insn, bit) in sites {
            let mut mutant = module.clone();
            mutant[code.start + insn.offset as usize + bit / 8] ^= 1 << (bit % 8);
            assert!(!is_proven(&mutant), "{name}, {arch}: `{}` at {:#x}", insn.text, insn.offset);
        }
    }
}
