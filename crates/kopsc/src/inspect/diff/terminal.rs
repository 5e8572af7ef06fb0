//! A comparison for a terminal, in the manner of `diff -u`.

use anstyle::Style;

use super::{Diff, LineDiff, Row};
use crate::inspect::Machine;
use crate::inspect::paint::{BAD, FAINT, GOOD, HEADING, PLACE, PLAIN, Painter};

/// How many like rows of a line are shown on each side of a change.
const CONTEXT: usize = 3;

impl Diff<'_> {
    /// The lines of source whose code differs, and then the summary.
    pub fn render(&self, color: bool) -> String {
        let mut out = self.headed(color);
        for program in &self.programs {
            for function in program.functions.iter().filter(|function| !function.same) {
                let only = match function.size.into_array() {
                    [_, None] => " (only on the left)",
                    [None, _] => " (only on the right)",
                    _ => "",
                };
                out.blank();
                out.line(&[
                    (HEADING, &format!("function {}", program.title(function))),
                    (PLAIN, only),
                ]);
                let changed = function.lines.iter().filter(|line| !line.same);
                changed.for_each(|line| write_line(&mut out, line));
            }
        }
        self.summarised(out)
    }

    /// The two sides, the sizes of each function, and whether anything differs.
    pub fn render_summary(&self, color: bool) -> String {
        self.summarised(self.headed(color))
    }

    fn headed(&self, color: bool) -> Painter {
        let mut out = Painter::new(color);
        for (style, mark, side) in
            [(BAD, "---", &self.sides.left), (GOOD, "+++", &self.sides.right)]
        {
            let name = format!("{mark} {}", side.name);
            out.line(&[(style.bold(), &name), (PLAIN, &format!(" ({})", side.about))]);
        }
        out
    }

    fn summarised(&self, mut out: Painter) -> String {
        let heading =
            ["function", "instructions: left", "right", "change", "bytes: left", "right", "change"];
        let mut rows = vec![heading.map(String::from)];
        rows.extend(self.sizes().into_iter().map(|(name, size)| {
            let [a, b, c, d, e, f] = size.cells();
            [name, a, b, c, d, e, f]
        }));
        out.blank();
        out.table(&rows);
        out.blank();
        out.line(&[(PLAIN, self.verdict())]);
        out.text
    }
}

fn write_line(out: &mut Painter, line: &LineDiff) {
    let mut sources: Vec<_> = line.source.into_array().into_iter().flatten().collect();
    sources.sort_by_key(|source| source.line.is_none());
    sources.dedup_by(|next, first| next.text == first.text);
    for source in &sources {
        out.line(&[
            (PLACE, &format!("@@ {}  ", source.place()).replace("@@   ", "@@ ")),
            (PLAIN, &source.text),
        ]);
    }
    if sources.is_empty() {
        out.line(&[(PLACE, "@@")]);
    }
    let runs: Vec<_> = line.rows.chunk_by(|a, b| a.same == b.same).collect();
    for (index, run) in runs.iter().enumerate() {
        if run[0].same {
            let after = if index > 0 { CONTEXT } else { 0 };
            write_context(out, run, after, if index + 1 < runs.len() { CONTEXT } else { 0 });
        } else {
            run.iter().for_each(|row| write_row(out, BAD, '-', [row.code.left, None]));
            run.iter().for_each(|row| write_row(out, GOOD, '+', [None, row.code.right]));
        }
    }
}

/// The first and the last rows of a run that both sides have.
fn write_context(out: &mut Painter, run: &[Row], first: usize, last: usize) {
    let write = |out: &mut Painter, rows: &[Row]| {
        rows.iter().for_each(|row| write_row(out, PLAIN, ' ', row.code.into_array()));
    };
    match run.len().checked_sub(first + last) {
        None | Some(0 | 1) => write(out, run),
        Some(hidden) => {
            write(out, &run[..first]);
            out.line(&[(FAINT, &format!("{:14}... {hidden} the same", ""))]);
            write(out, &run[first + hidden..]);
        }
    }
}

fn write_row(out: &mut Painter, style: Style, mark: char, code: [Option<&Machine>; 2]) {
    let Some(machine) = code[0].or(code[1]) else { return };
    let [left, right] = code.map(|it| it.map(|it| format!("{:x}", it.offset)).unwrap_or_default());
    let offsets = format!("{left:>5} {right:>5}  ");
    out.line(&[(style, &mark.to_string()), (FAINT, &offsets), (style, &machine.text)]);
}
