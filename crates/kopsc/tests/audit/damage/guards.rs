//! Guards that are dropped, or that keep too much.
//!
//! Many a guard cuts a number that has 32 bits already, and loses nothing by such damage. So only those
//! count that cut a word of shared memory, which may be anything.

use std::collections::BTreeSet;

use kopsc::inspect::{CancelKind, HeapGuard, Machine};

use super::{Item, Patch, Subject, mnemonic, mod_rm};

/// The names of the registers in a text, less what tells their size.
fn registers(text: &str) -> Vec<&str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '%');
    let names = words.filter_map(|word| match word.strip_prefix('%') {
        Some(name) => Some(name.trim_start_matches(['e', 'r']).trim_end_matches('d')),
        None => word.strip_prefix(['w', 'x']).filter(|number| number.parse::<u8>().is_ok()),
    });
    names.collect()
}

/// The indices of the accesses that have a guard of their own.
fn accesses(subject: &Subject) -> impl Iterator<Item = usize> {
    let is_guarded = |Item { machine, bytecode }: &Item| {
        let mut points = bytecode.iter().flat_map(|it| &it.cancellation);
        points.any(|it| it.kind == CancelKind::HeapAccess { guard: HeapGuard::Masked })
            && subject.native.faults.iter().any(|fault| fault.offset == machine.offset)
    };
    (0..subject.code.len()).filter(move |&index| is_guarded(&subject.code[index]))
}

/// Whether it cuts a register to its low half, and does no more.
fn is_guard(subject: &Subject, machine: &Machine) -> bool {
    match (subject.is_x86(), subject.bytes(machine)) {
        (true, [0x89 | 0x8b, 0xc0..=0xff] | [0x40..0x48, 0x89 | 0x8b, 0xc0..=0xff]) => true,
        (true, _) => false,
        (false, _) => {
            let is_mask = machine.text.starts_with("and x") && machine.text.contains("#0xfffffff");
            subject.word(machine) & 0xffe0_ffe0 == 0x2a00_03e0
                || machine.text.contains("uxtw")
                || is_mask && subject.word(machine) >> 10 & 63 < 32
        }
    }
}

/// The registers of an instruction, with the one that it may write last.
fn operands<'a>(subject: &Subject, machine: &'a Machine) -> Vec<&'a str> {
    let mut named = registers(&machine.text);
    if !subject.is_x86() {
        named.reverse();
    }
    named
}

/// Whether some path to the instruction with this index loads the register from other than the frame,
/// and then only copies it whole.
fn is_wild<'a>(subject: &'a Subject, index: usize, register: &'a str) -> bool {
    let (mut pending, mut seen) = (vec![(index, register)], BTreeSet::new());
    while let Some((index, register)) = pending.pop() {
        let jumps = (0..subject.code.len()).filter(|&it| {
            subject.code[it].machine.target == Some(subject.code[index].machine.offset)
        });
        let previous = subject.before(index).next().map(|_| index - 1);
        for earlier in jumps.chain(previous).filter(|&it| seen.insert((it, register))) {
            let machine = &subject.code[earlier].machine;
            let (text, named) = (&machine.text, operands(subject, machine));
            let is_whole = match subject.is_x86() {
                true => {
                    matches!(subject.bytes(machine), [0x48..0x50, 0x89 | 0x8b, ..])
                        && !text.ends_with(')')
                }
                false => ["mov x", "ldr x", "ldur x"].iter().any(|it| text.starts_with(it)),
            };
            let only_reads = ["cmp", "test", "cbz", "cbnz", "str"].contains(&mnemonic(machine))
                || text.ends_with(')');
            match named[..] {
                _ if ["call", "bl", "ldp"].contains(&mnemonic(machine)) => {}
                _ if only_reads || named.last() != Some(&register) => {
                    pending.push((earlier, register))
                }
                _ if !is_whole || text.contains("sp") || text.contains("x29") => {}
                _ if text.contains(['(', '[']) => return true,
                [source, _] => pending.push((earlier, source)),
                _ => {}
            }
        }
    }
    false
}

/// The guard of an access, if it comes shortly before and cuts what may be anything.
fn guard(subject: &Subject, access: usize) -> Option<&Machine> {
    let index = nearest_guard(subject, access)?;
    let machine = &subject.code[index].machine;
    is_wild(subject, index, operands(subject, machine)[0]).then_some(machine)
}

fn nearest_guard(subject: &Subject, access: usize) -> Option<usize> {
    let own = &subject.code[access].machine;
    if own.text.contains("uxtw") {
        return Some(access);
    }
    let address = own.text.split(['(', '[']).nth(1)?.split([')', ']']).next()?;
    let mut wanted = BTreeSet::from_iter(registers(address));
    let distance = subject.before(access).take(12).position(|Item { machine, .. }| {
        let named = operands(subject, machine);
        let is_wanted = named.last().is_some_and(|result| wanted.remove(result));
        if is_wanted && ["add", "lea"].contains(&mnemonic(machine)) && !machine.text.contains("%e")
        {
            let sources =
                named.len() - usize::from(mnemonic(machine) == "lea" || !subject.is_x86());
            wanted.extend(&named[..sources]);
        }
        is_wanted && is_guard(subject, machine)
    });
    Some(access - 1 - distance?)
}

fn guards(subject: &Subject) -> impl Iterator<Item = &Machine> {
    accesses(subject).filter_map(|access| guard(subject, access))
}

/// The option of an extended register: 3 takes all of it, and 6 extends its sign.
fn with_option(word: u32, option: u32) -> u32 {
    word & !(7 << 13) | option << 13
}

/// Each keeps all 64 bits.
pub fn dropped(subject: &Subject) -> Vec<Patch> {
    let drop = |machine: &Machine| match *subject.bytes(machine) {
        [prefix, opcode, operands] => subject.patch(machine, &[prefix | 8, opcode, operands]),
        // There is no room for a prefix, but for a `push` and a `pop`.
        [opcode, operands] => {
            let fields = [operands >> 3 & 7, operands & 7];
            let [from, to] = if opcode == 0x89 { fields } else { [fields[1], fields[0]] };
            subject.patch(machine, &[0x50 | from, 0x58 | to])
        }
        _ => {
            let word = subject.word(machine);
            let whole = match mnemonic(machine) {
                "mov" => word | 1 << 31,
                "and" => 0x9100_0000 | word & 0x3ff,
                _ => with_option(word, 3),
            };
            subject.patch_word(machine, whole)
        }
    };
    guards(subject).map(drop).collect()
}

/// Each reaches 2 GiB below the heap, or twice as far as it should.
pub fn widened(subject: &Subject) -> Vec<Patch> {
    if !subject.is_x86() {
        let widen = |machine: &Machine| match (mnemonic(machine), subject.word(machine)) {
            // `sxtw`
            ("mov", word) => 0x9340_7c00 | (word >> 16 & 31) << 5 | word & 31,
            ("and", word) => word + (1 << 10),
            (_, word) => with_option(word, 6),
        };
        return guards(subject).map(|it| subject.patch_word(it, widen(it))).collect();
    }
    let scale = |access: usize| {
        let machine = &subject.code[access].machine;
        let (mut bytes, _) = (subject.bytes(machine).to_vec(), guard(subject, access)?);
        let at = mod_rm(&bytes);
        let has_plain_index =
            bytes[at] & 7 == 4 && bytes[at + 1] >> 6 == 0 && machine.text.contains(",%");
        has_plain_index.then(|| {
            bytes[at + 1] |= 1 << 6;
            subject.patch(machine, &bytes)
        })
    };
    accesses(subject).filter_map(scale).collect()
}
