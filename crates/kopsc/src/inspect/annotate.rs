//! Puts machine code together with its listing.

use std::collections::HashMap;
use std::sync::Arc;

use kopsc_elf::{Reference, RelocKind};
use kopsc_platform::Arch;

use super::dump::Destination;
use super::listing::{Listing, ProgramListing, Routine};
use super::{
    Bytecode, CancelKind, Dump, FunctionDump, Guard, HeapGuard, Line, Machine, Maker, ProgramDump,
    SourceLine, disassemble,
};

/// How the mnemonics of both targets start that compare a value, or choose by a comparison.
const TESTS: [&str; 9] = ["test", "cmp", "cmov", "cmn", "ccm", "cbz", "cbnz", "csel", "csinc"];

/// LLVM gives these the line of whatever follows them.
const LANDING_PADS: [&str; 3] = ["endbr64", "bti c", "paciasp"];

/// The last row of a table that starts at `at` or before it.
fn row_at<T>(table: &[T], at: u32, start: impl Fn(&T) -> u32) -> Option<&T> {
    table[..table.partition_point(|row| start(row) <= at)].last()
}

impl Listing {
    /// Every index of the listing must be in range.
    pub fn annotate(&self, arch: Arch, text: &[u8], constants: &[u8]) -> Dump {
        let references = self.relocations.iter().filter_map(|(offset, r_type, symbol, addend)| {
            let kind = RelocKind::from_elf(arch, *r_type)?;
            Some(Reference { offset: *offset, kind, symbol: symbol.clone(), addend: *addend })
        });
        let references: Vec<_> = references.collect();
        let mut code = vec![Vec::new(); self.programs.len()];
        let mut parts = vec![Vec::new(); self.programs.len()];
        for routine in &self.routines {
            let decoded = self.decode(arch, text, routine, &references);
            match routine.part.clone() {
                None => code[routine.program].extend(decoded),
                Some(name) => {
                    let lines = vec![Line { code: decoded, ..Line::default() }];
                    parts[routine.program].push(FunctionDump { name, lines });
                }
            }
        }
        let strings: Vec<_> = self.strings.iter().map(|it| SourceLine::clip(it).into()).collect();
        let programs = self.programs.iter().zip(code).zip(parts);
        let programs = programs.map(|((it, code), parts)| it.annotate(&strings, code, parts));
        let maker = Maker::Kopsc { level: self.level, cpu: self.cpu.clone() };
        Dump { constants: Some(constants.into()), ..Dump::new(arch, maker, programs.collect()) }
    }

    /// An instruction with no origin is shown with the one before it.
    fn decode(
        &self,
        arch: Arch,
        text: &[u8],
        routine: &Routine,
        references: &[Reference],
    ) -> Vec<Machine> {
        let slots = self.programs[routine.program].bytecode.len();
        let (bytes, mut beside) =
            (|at: u32, size| &text[at as usize..][..size as usize], routine.insn);
        let code = bytes(routine.offset, routine.size);
        let each = |decoded: kopsc_elf::Instruction| {
            let origin = row_at(&self.origins, decoded.offset, |row| row.0);
            let insn = origin.filter(|row| row.0 >= routine.offset).and_then(|row| row.1);
            let is_own = !LANDING_PADS.contains(&decoded.text.as_str());
            let insn = insn.filter(|&insn| is_own && (insn as usize) < slots);
            beside = insn.unwrap_or(beside);
            let bytes = bytes(decoded.offset, decoded.size);
            Machine { insn, beside, ..Machine::new(decoded, bytes, |to| self.name(routine, to)) }
        };
        disassemble(arch, code, routine.offset, references).into_iter().map(each).collect()
    }

    fn name(&self, from: &Routine, target: i64) -> Destination<'_> {
        let Ok(target) = u32::try_from(target) else { return Destination::Unknown };
        let callee = row_at(&self.routines, target, |routine| routine.offset);
        let other = callee.filter(|it| it.offset != from.offset);
        if let Some(part) = other.and_then(|it| it.part.as_deref()) {
            return Destination::Function(target, part);
        }
        let name = callee
            .filter(|it| it.offset == target && target != from.offset)
            .and_then(|it| row_at(&self.programs[it.program].functions, it.insn, |row| row.0));
        name.map_or(Destination::Offset(target), |row| Destination::Function(target, &row.1))
    }
}

impl ProgramListing {
    /// `parts` stand for no bytecode, and come last.
    fn annotate(
        &self,
        strings: &[Arc<str>],
        mut code: Vec<Machine>,
        parts: Vec<FunctionDump>,
    ) -> ProgramDump {
        let guards = self.guards(&code);
        code.sort_by_key(|machine| machine.beside);
        let mut code = code.into_iter().peekable();
        let mut functions = Vec::<FunctionDump>::new();
        let (mut names, mut runs) =
            (self.functions.iter().peekable(), self.lines.iter().peekable());
        for (at, text) in (0..).zip(&self.bytecode) {
            if let Some((_, name)) = names.next_if(|row| row.0 == at) {
                functions.push(FunctionDump { name: name.clone(), lines: Vec::new() });
            }
            let lines = &mut functions.last_mut().expect("a function starts at 0").lines;
            let source = runs.next_if(|row| row.0 == at).map(|&(_, file, line, text)| SourceLine {
                file: Some(strings[file as usize].clone()),
                line: Some(line),
                text: strings[text as usize].clone(),
            });
            if source.is_some() || lines.is_empty() {
                lines.push(Line { source, ..Line::default() });
            }
            let line = lines.last_mut().expect("there is one now");
            line.bytecode.extend((!text.is_empty()).then(|| self.bytecode(at, &guards)));
            line.code.extend(std::iter::from_fn(|| code.next_if(|machine| machine.beside == at)));
        }
        let lines = functions.iter_mut().flat_map(|function| &mut function.lines);
        lines.for_each(|line| line.code.sort_by_key(|machine| machine.offset));
        functions.extend(parts);
        ProgramDump {
            section: self.section.clone(),
            ..ProgramDump::new(self.name.clone(), functions)
        }
    }

    fn bytecode(&self, insn: u32, guards: &HashMap<u32, Guard>) -> Bytecode {
        let sites = &self.sites[self.sites.partition_point(|row| row.0 < insn)..];
        let points = &self.points[self.points.partition_point(|row| row.0 < insn)..];
        let points = points.iter().take_while(|row| row.0 == insn).map(|row| &row.1);
        let masked = CancelKind::HeapAccess { guard: HeapGuard::Masked };
        let is_masked = points.clone().any(|it| it.kind == masked || it.kind == CancelKind::Call);
        Bytecode {
            insn,
            text: self.bytecode[insn as usize].clone(),
            dead: row_at(&self.dead, insn, |run| run.0).is_some_and(|run| insn < run.1),
            idioms: sites.iter().take_while(|row| row.0 == insn).map(|row| row.1.clone()).collect(),
            guard: guards.get(&insn).copied().or(is_masked.then_some(Guard::Heap)),
            cancellation: points.cloned().collect(),
        }
    }

    /// Only the code tells whether a check was kept: LLVM drops some, and ARM64 needs few.
    fn guards(&self, code: &[Machine]) -> HashMap<u32, Guard> {
        let mut seen = HashMap::<u32, (bool, bool)>::new();
        for machine in code {
            let division = machine.insn.and_then(|insn| {
                row_at(&self.divisions, insn, |row| row.0).filter(|row| row.0 == insn)
            });
            if let Some(&(insn, ..)) = division {
                let (tests, divides) = seen.entry(insn).or_default();
                *tests |= TESTS.iter().any(|test| machine.mnemonic().starts_with(test));
                *divides |= machine.mnemonic().contains("div");
            }
        }
        let guard = |&(insn, may_be_zero, may_be_minus_one)| {
            let &(tests, divides) = seen.get(&insn)?;
            // A constant divisor turns into shifts and comparisons that check nothing.
            let is_kept = tests && (divides || may_be_zero || may_be_minus_one);
            is_kept.then_some((insn, Guard::Division { may_be_zero, may_be_minus_one }))
        };
        self.divisions.iter().filter_map(guard).collect()
    }
}
