//! Gives variables registers as a careless compiler would: with copies, and with spills.

use std::collections::BTreeMap;

use fastrand::Rng;

/// A value that is set once.
pub type Var = usize;

/// Instructions on variables, parted by `; `. `$0` is the result, and `$1` and up are the inputs.
#[derive(Clone)]
pub struct Line {
    pub text: String,
    pub result: Option<Var>,
    pub inputs: Vec<Var>,
    /// Whether the result starts as a copy of the first input.
    pub is_in_place: bool,
}

/// Where a variable is between stretches of code.
#[derive(Clone, Copy, PartialEq)]
pub enum Home {
    Reg(usize),
    Slot(usize),
}

/// Slots lie below the buffer and the loop counter.
const SLOTS: usize = 54;

pub fn slot(index: usize) -> String {
    format!("[%r10-{}]", 80 + 8 * index)
}

pub struct Allocator<'a> {
    rng: &'a mut Rng,
    out: &'a mut Vec<String>,
    /// What each of the registers that may be used holds.
    regs: Vec<Option<Var>>,
    slots: Vec<Option<Var>>,
    /// The last line that needs each variable.
    ends: BTreeMap<Var, usize>,
    now: usize,
}

impl<'a> Allocator<'a> {
    /// Writes `lines`. The variables of `before` start in `homes`, and those of `after` end there.
    pub fn run(
        rng: &'a mut Rng,
        out: &'a mut Vec<String>,
        registers: usize,
        lines: &[Line],
        homes: &[Home],
        [before, after]: [&[Var]; 2],
    ) {
        let uses = lines
            .iter()
            .enumerate()
            .flat_map(|(at, line)| line.inputs.iter().map(move |&v| (v, at)));
        let ends = uses.chain(after.iter().map(|&var| (var, lines.len()))).collect();
        let (regs, slots) = (vec![None; registers], vec![None; SLOTS]);
        let mut own = Self { rng, out, regs, slots, ends, now: 0 };
        for (&home, &var) in homes.iter().zip(before) {
            match home {
                Home::Reg(index) => own.regs[index] = Some(var),
                Home::Slot(index) => own.slots[index] = Some(var),
            }
        }
        for line in lines {
            own.write(line);
            own.now += 1;
        }
        own.go_home(homes, after);
    }

    fn is_needed(&self, held: Option<Var>, from: usize) -> bool {
        held.and_then(|var| self.ends.get(&var)).is_some_and(|&end| end >= from)
    }

    /// Empties a register. The first slots are homes, so spills take the last.
    fn spill(&mut self, reg: usize) {
        let held = self.regs[reg].take();
        if self.is_needed(held, self.now) && !self.slots.contains(&held) {
            let mut free = (0..SLOTS).rev().filter(|&i| !self.is_needed(self.slots[i], self.now));
            let index = free.next().expect("stretches are short");
            self.slots[index] = held;
            self.out.push(format!("stxdw {}, %r{reg}", slot(index)));
        }
    }

    fn free_register(&mut self, kept: &[usize]) -> usize {
        let mut all: Vec<usize> = (0..self.regs.len()).filter(|reg| !kept.contains(reg)).collect();
        self.rng.shuffle(&mut all);
        let reg =
            all.iter().find(|&&reg| !self.is_needed(self.regs[reg], self.now)).unwrap_or(&all[0]);
        self.spill(*reg);
        *reg
    }

    fn fill(&mut self, var: Var, kept: &[usize]) -> usize {
        if let Some(reg) = self.regs.iter().position(|&held| held == Some(var)) {
            return reg;
        }
        let reg = self.free_register(kept);
        let index = self.slots.iter().position(|&held| held == Some(var)).unwrap();
        self.out.push(format!("ldxdw %r{reg}, {}", slot(index)));
        self.regs[reg] = Some(var);
        reg
    }

    fn write(&mut self, line: &Line) {
        if line.text.starts_with("call") {
            (0..self.regs.len().min(6)).for_each(|reg| self.spill(reg));
        }
        let mut used = Vec::new();
        for &var in &line.inputs {
            used.push(self.fill(var, &used));
        }
        let mut text = line.text.clone();
        if line.result.is_some() {
            let reg = self.result_register(line, &used);
            self.regs[reg] = line.result;
            text = text.replace("$0", &format!("%r{reg}"));
        }
        for (index, reg) in used.iter().enumerate() {
            text = text.replace(&format!("${}", index + 1), &format!("%r{reg}"));
        }
        self.out.extend(text.split("; ").map(String::from));
    }

    /// An operation in place works on its input if that is not needed again, or else on either copy.
    fn result_register(&mut self, line: &Line, used: &[usize]) -> usize {
        let is_last =
            used.first().is_some_and(|&reg| !self.is_needed(self.regs[reg], self.now + 1));
        if is_last && self.rng.u8(..8) != 0 {
            return used[0];
        }
        let reg = self.free_register(used);
        if !line.is_in_place {
            return reg;
        }
        self.out.push(format!("mov %r{reg}, %r{}", used[0]));
        if self.rng.bool() {
            return reg;
        }
        self.regs[reg] = self.regs[used[0]];
        used[0]
    }

    /// A variable that has changed is not needed in its old form, so its slot is free.
    fn go_home(&mut self, homes: &[Home], vars: &[Var]) {
        for (&home, &var) in homes.iter().zip(vars) {
            if let Home::Slot(index) = home
                && self.slots[index] != Some(var)
            {
                let reg = self.fill(var, &[]);
                self.out.push(format!("stxdw {}, %r{reg}", slot(index)));
                self.slots[index] = Some(var);
            }
        }
        for (&home, &var) in homes.iter().zip(vars) {
            if let Home::Reg(reg) = home
                && self.regs[reg] != Some(var)
            {
                self.spill(reg);
                let others: Vec<usize> =
                    (0..self.regs.len()).filter(|&other| other != reg).collect();
                let from = self.fill(var, &others);
                self.out.extend((from != reg).then(|| format!("mov %r{reg}, %r{from}")));
                self.regs[reg] = Some(var);
            }
        }
    }
}
