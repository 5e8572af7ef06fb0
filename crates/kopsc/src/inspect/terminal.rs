//! A dump for people: each line of source, and under it bytecode beside machine code.

use super::paint::{BAD, FAINT, GOOD, HEADING, NOTABLE, PLACE, PLAIN, Painter};
use super::totals::count;
use super::{Bytecode, Dump, Guard, IdiomTotals, Line, Machine, ProgramDump, SiteOutcome, Totals};
use crate::Verdict;

/// Of the column of bytecode. Longer text pushes its own row to the right.
const BYTECODE_WIDTH: usize = 34;

impl Dump {
    /// The listing of each program, over many lines. `name` is the input's.
    pub fn render(&self, name: &str, color: bool) -> String {
        let mut out = Painter::new(color);
        for program in &self.programs {
            self.heading(&mut out, name, program);
            let has_code = program.no_code.is_none();
            for function in &program.functions {
                out.blank();
                let size = if has_code { format!(": {}", function.size()) } else { String::new() };
                out.line(&[(HEADING, &format!("function {}", function.name)), (PLAIN, &size)]);
                function.lines.iter().for_each(|line| write_line(&mut out, line, has_code));
            }
            out.blank();
        }
        out.text
    }

    /// Two lines for each program.
    pub fn render_summary(&self, name: &str, color: bool) -> String {
        let mut out = Painter::new(color);
        self.programs.iter().for_each(|program| self.heading(&mut out, name, program));
        out.text
    }

    fn heading(&self, out: &mut Painter, name: &str, program: &ProgramDump) {
        let section = program.section.iter().map(|section| format!("{section}, "));
        let about = format!(" ({}{})", section.collect::<String>(), self.describe());
        out.line(&[(HEADING, &format!("{name}: {}", program.name)), (PLAIN, &about)]);
        let bytecode = format!("  {}; ", count(program.totals.bytecode, "eBPF instruction"));
        let (style, code) = match (&program.no_code, program.verdict) {
            (None, _) => (PLAIN, format!("machine code: {}", program.totals.code)),
            (Some(why), Verdict::Accepted) => (NOTABLE, format!("no machine code: {why}")),
            (Some(why), Verdict::Rejected) => (BAD, format!("rejected: {why}")),
            (Some(why), Verdict::Unsupported) => (BAD, format!("unsupported: {why}")),
        };
        out.line(&[
            (PLAIN, if program.totals.bytecode > 0 { &bytecode } else { "  " }),
            (style, &code),
        ]);
    }
}

fn write_line(out: &mut Painter, line: &Line, has_code: bool) {
    if let Some(source) = &line.source {
        out.line(&[(PLACE, &format!("{}  ", source.place())), (HEADING, &source.text)]);
    }
    let mut code: Vec<_> = line.code.iter().collect();
    code.sort_by_key(|machine| machine.beside);
    let mut rest = &code[..];
    for bytecode in &line.bytecode {
        let own;
        (own, rest) = rest.split_at(rest.partition_point(|it| it.beside <= bytecode.insn));
        // A prologue comes before the instruction that it is listed with.
        let prologue = own.iter().take_while(|machine| machine.insn.is_none()).count();
        own[..prologue].iter().for_each(|machine| write_row(out, None, Some(machine), has_code));
        let mut own = own[prologue..].iter().copied();
        write_row(out, Some(bytecode), own.next(), has_code);
        own.for_each(|machine| write_row(out, None, Some(machine), has_code));
        write_remarks(out, bytecode);
    }
    rest.iter().for_each(|machine| write_row(out, None, Some(machine), has_code));
}

fn write_row(
    out: &mut Painter,
    bytecode: Option<&Bytecode>,
    code: Option<&Machine>,
    has_code: bool,
) {
    let is_dead = bytecode.is_some_and(|bytecode| bytecode.dead);
    let index = bytecode.map(|bytecode| bytecode.insn.to_string()).unwrap_or_default();
    let left = bytecode.map_or("", |bytecode| &bytecode.text);
    let bar = match code {
        Some(Machine { insn: None, .. }) => ":",
        _ if has_code => "|",
        _ => " ",
    };
    let (margin, right) = match code {
        Some(machine) => (format!("{bar} {:5x}  ", machine.offset), machine.text.as_str()),
        None if is_dead => (format!("{bar}        never runs"), ""),
        None => (bar.into(), ""),
    };
    out.line(&[
        (FAINT, &format!("{index:>7}  ")),
        (if is_dead { FAINT } else { PLAIN }, &format!("{left:<BYTECODE_WIDTH$} ")),
        (FAINT, &margin),
        (PLAIN, right),
    ]);
}

fn write_remarks(out: &mut Painter, bytecode: &Bytecode) {
    for site in &bytecode.idioms {
        let style = if site.outcome == SiteOutcome::Applied { GOOD } else { NOTABLE };
        out.line(&[(style, &format!("         = idiom {site}"))]);
    }
    // A cancellation point tells of its own guard.
    if let Some(guard) = bytecode.guard.filter(|&guard| guard != Guard::Heap) {
        out.line(&[(NOTABLE, &format!("         = guard: {guard}"))]);
    }
    for point in &bytecode.cancellation {
        out.line(&[(NOTABLE, &format!("         = cancellation point: {}", point.kind))]);
        point
            .held
            .iter()
            .for_each(|held| out.line(&[(PLAIN, &format!("           holds {held}"))]));
    }
}

impl Totals {
    /// The sizes, a table by idiom, and the reasons why sites were left.
    pub fn render(&self, color: bool) -> String {
        let mut out = Painter::new(color);
        let (bytecode, guards) =
            (count(self.bytecode, "eBPF instruction"), count(self.guards, "guard"));
        let sizes = format!(" {bytecode}; machine code: {}, {guards}", self.code);
        out.line(&[(HEADING, "total:"), (PLAIN, &sizes)]);
        let mut all = IdiomTotals::default();
        self.idioms.values().for_each(|idiom| all.add(idiom));
        if all.found == 0 {
            out.line(&[(PLAIN, "no idioms were found")]);
            return out.text;
        }
        let row = |name: &str, it: &IdiomTotals| {
            let [found, applied, proof, left] =
                [it.found, it.applied, it.proof, it.left].map(|number| number.to_string());
            [name.into(), found, applied, proof, left]
        };
        let mut rows = vec![["idiom", "found", "applied", "as proof", "left"].map(String::from)];
        rows.extend(self.idioms.iter().map(|(name, idiom)| row(name, idiom)));
        rows.push(row("all", &all));
        out.blank();
        out.table(&rows);
        if all.left > 0 {
            out.blank();
        }
        for (name, idiom) in &self.idioms {
            for (reason, sites) in &idiom.reasons {
                out.line(&[(PLAIN, &format!("left: {sites} of {name}: {reason}"))]);
            }
        }
        out.text
    }
}
