//! Object tables that do not match the code, and exception tables that lack an entry.

use goblin::elf::Elf;
use kopsc_platform::cancel::run;

use super::{Item, Patch, Subject, mnemonic, mod_rm, section};

/// A use of a slot by a body or by unwinding, or its row of the table, is one word further on.
pub fn moved_slots(subject: &Subject) -> Vec<Patch> {
    let claims = section(&subject.module, ".kops.claims");
    let rows = memchr::memmem::find_iter(&subject.module[claims.clone()], "{\"offset\":");
    let rows = rows.filter_map(|row| {
        let at = claims.start + row + "{\"offset\":".len();
        let digits = subject.module[at..].split(|&byte| byte == b',').next()?;
        let moved = (str::from_utf8(digits).ok()?.parse::<u32>().ok()? + 8).to_string();
        (moved.len() == digits.len()).then(|| vec![(at, moved.into_bytes())])
    });
    subject.code.iter().filter_map(|item| moved_use(subject, item)).chain(rows).collect()
}

fn moved_use(subject: &Subject, Item { machine, bytecode }: &Item) -> Option<Patch> {
    let is_of_call = bytecode.as_ref().is_some_and(|it| it.text.starts_with("call"));
    let mut gates = subject.native.functions.iter().filter(|it| it.entry_of.is_some());
    let is_in_gate = gates.any(|it| (it.offset..it.offset + it.size).contains(&machine.offset));
    let text = &machine.text;
    if subject.is_x86() {
        let is_release = is_in_gate && text.starts_with("mov 0x") && text.contains("(%rsp), ");
        (is_release || is_of_call && text.contains("(%r13")).then_some(())?;
        let mut bytes = subject.bytes(machine).to_vec();
        let operands = mod_rm(&bytes);
        (bytes[operands] >> 6 == 1).then_some(())?;
        let at = operands + 1 + usize::from(bytes[operands] & 7 == 4);
        (run::SLOTS..120).contains(&bytes[at].into()).then_some(())?;
        bytes[at] += 8;
        return Some(subject.patch(machine, &bytes));
    }
    let offset = text.split_once("x28, #0x")?.1.trim_end_matches(']');
    (u32::from_str_radix(offset, 16).ok()? >= run::SLOTS).then_some(())?;
    let word_further = match mnemonic(machine) {
        "ldr" if is_of_call || is_in_gate => 1 << 10,
        "str" if is_of_call => 1 << 10,
        "ldp" | "stp" if is_of_call => 1 << 15,
        "add" if is_of_call => 8 << 10,
        _ => return None,
    };
    Some(subject.patch_word(machine, subject.word(machine) + word_further))
}

/// The last entry takes the place of each, and both sections shrink.
pub fn lost_entries(subject: &Subject) -> Vec<Patch> {
    const ENTRY: usize = 12;
    const RELOCATION: usize = 24;
    /// Of `r_addend`, and of `sh_size`.
    const ADDEND: usize = 16;
    const SIZE: usize = 32;
    let (module, elf) = (&subject.module, Elf::parse(&subject.module).unwrap());
    let shrunk = [("__ex_table", ENTRY), (".rela__ex_table", 2 * RELOCATION)].map(|(name, by)| {
        let mut names = elf.section_headers.iter().map(|it| elf.shdr_strtab.get_at(it.sh_name));
        let index = names.position(|it| it == Some(name)).unwrap();
        let header = elf.header.e_shoff as usize + index * usize::from(elf.header.e_shentsize);
        (header + SIZE, ((section(module, name).len() - by) as u64).to_le_bytes().to_vec())
    });
    let relocations = section(module, ".rela__ex_table");
    let last = relocations.end - 2 * RELOCATION;
    let without = |entry: usize| {
        let addends =
            [ADDEND, RELOCATION + ADDEND].map(|at| (entry + at, module[last + at..][..8].to_vec()));
        [addends, shrunk.clone()].concat()
    };
    relocations.step_by(2 * RELOCATION).map(without).collect()
}
