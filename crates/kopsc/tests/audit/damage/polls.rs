//! Polls that never come.

use std::collections::BTreeSet;

use kopsc::inspect::Machine;

use super::{Patch, Subject, mnemonic};

/// Each poll loses its call, the branch to that, or what it takes from the countdown.
pub fn removed(subject: &Subject) -> Vec<Patch> {
    let mut patches = Vec::new();
    for (index, call) in subject.code.iter().map(|item| &item.machine).enumerate() {
        if !call.text.ends_with(" <poll>") || call.insn.is_none() {
            continue;
        }
        patches.push(subject.erase(call));
        let leading = subject.before(index).take_while(|it| it.machine.target.is_none()).take(3);
        let starts = Vec::from_iter(leading.map(|it| it.machine.offset).chain([call.offset]));
        for (index, branch) in subject.code.iter().map(|item| &item.machine).enumerate() {
            let is_sign = ["js", "jl", "b.mi", "tbnz"].contains(&mnemonic(branch));
            let leads_there = branch.target.is_some_and(|to| starts.contains(&to));
            if is_sign && leads_there && is_on_cycle(subject, index) {
                patches.push(subject.erase(branch));
                let own = subject.before(index).take(6).filter(|it| it.machine.insn == call.insn);
                patches.extend(own.filter_map(|it| weightless(subject, &it.machine)).next());
            }
        }
    }
    patches
}

/// LLVM may copy a poll to where its loop is entered. Without that one, each round still has its own.
fn is_on_cycle(subject: &Subject, start: usize) -> bool {
    let place = |offset| subject.code.binary_search_by_key(&offset, |it| it.machine.offset).ok();
    let (mut pending, mut seen) = (vec![start], BTreeSet::new());
    while let Some(index) = pending.pop() {
        let machine = &subject.code[index].machine;
        let jump = machine.target.filter(|_| !["call", "bl"].contains(&mnemonic(machine)));
        let falls =
            !["jmp", "b", "ret"].contains(&mnemonic(machine)) && index + 1 < subject.code.len();
        let next = jump.and_then(place).into_iter().chain(falls.then_some(index + 1));
        pending.extend(next.filter(|&next| seen.insert(next)));
    }
    seen.contains(&start)
}

/// A subtraction of a constant, with 0 for that.
fn weightless(subject: &Subject, machine: &Machine) -> Option<Patch> {
    ["add", "sub", "subs"].contains(&mnemonic(machine)).then_some(())?;
    if !subject.is_x86() {
        let word = subject.word(machine);
        return (word >> 24 & 0x1f == 0x11)
            .then(|| subject.patch_word(machine, word & !(0xfff << 10)));
    }
    let mut bytes = subject.bytes(machine).to_vec();
    let immediate = match bytes[..] {
        [_, 0x81 | 0x83, 0xc0..=0xff, ..] => 3,
        [_, 0x05 | 0x2d, ..] => 2,
        _ => return None,
    };
    bytes[immediate..].fill(0);
    Some(subject.patch(machine, &bytes))
}
