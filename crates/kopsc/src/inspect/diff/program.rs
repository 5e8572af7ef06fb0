//! Compares the code of two programs.
//!
//! Two are the same if their instructions are, in the order of their offsets, and each branch leads
//! to the same one. Functions and lines only arrange the report, so editing a comment, or stripping
//! a module, changes nothing.

use std::collections::HashMap;

use kopsc_platform::Arch;

use super::align::{Step, align};
use super::key::Keys;
use super::pair::{self, Pair};
use super::{FunctionDiff, LineDiff, ProgramDiff, Row, Sides};
use crate::inspect::dump::by_offset;
use crate::inspect::{FunctionDump, Line, Machine, ProgramDump, SourceLine};

pub(super) fn compare<'a>(
    keys: &mut Keys,
    arch: Sides<Arch>,
    programs: Pair<'a, ProgramDump>,
) -> ProgramDiff<'a> {
    let mut comparer = Comparer { keys, arch };
    let program = programs.either().expect("a pair has a side");
    let code = programs.map(|program| program.map(ProgramDump::code).unwrap_or_default());
    let same = programs.both().is_some() && comparer.is_same(code.as_ref().map(Vec::as_slice));
    let mut functions: Vec<_> = match programs.both().filter(|_| same) {
        Some(programs) => mirror(programs, &code),
        None => pair::functions(programs).into_iter().map(|it| comparer.function(it)).collect(),
    };
    settle(&mut functions);
    if !same && functions.iter().all(|function| function.same) {
        // Each line has the same code, so it is laid out in another order.
        let lines = vec![comparer.line(Sides::new(None, None), code)];
        let size = programs.map(|program| Some(program?.totals.code));
        functions = vec![FunctionDiff { name: &program.name, same, size, lines }];
        settle(&mut functions);
    }
    functions.retain(|function| !function.lines.is_empty());
    let size = programs.map(|program| Some(program?.totals.code));
    ProgramDiff { name: &program.name, same, size, functions }
}

struct Comparer<'k> {
    keys: &'k mut Keys,
    arch: Sides<Arch>,
}

impl Comparer<'_> {
    fn keys(&mut self, code: Sides<&[&Machine]>) -> Sides<Vec<u32>> {
        let mut key = |arch, machine| self.keys.of_instruction(arch, machine);
        self.arch.zip(code).map(|(arch, code)| code.iter().map(|it| key(arch, it)).collect())
    }

    fn is_same(&mut self, code: Sides<&[&Machine]>) -> bool {
        let keys = self.keys(code);
        let rank = |(code, to): (&[&Machine], u32)| code.binary_search_by_key(&to, |it| it.offset);
        keys.left == keys.right
            && code.left.iter().zip(code.right).all(|(left, right)| {
                let targets = Sides::new(left.target, right.target).both();
                targets.map(|to| code.zip(to).map(rank)).is_none_or(|it| it.left == it.right)
            })
    }

    fn function<'a>(&mut self, functions: Pair<'a, FunctionDump>) -> FunctionDiff<'a> {
        let lines = functions.map(|function| function.map_or(&[][..], |function| &function.lines));
        let lacks_sources =
            |lines: &[Line]| !lines.is_empty() && lines.iter().all(|it| it.source.is_none());
        let mut diffs = if lacks_sources(lines.left) || lacks_sources(lines.right) {
            vec![self.line(Sides::new(None, None), lines.map(by_offset))]
        } else {
            self.lines(lines)
        };
        diffs.retain(|line| !line.rows.is_empty());
        FunctionDiff {
            name: functions.either().map_or("", |function| &function.name),
            same: false,
            size: functions.map(|function| function.map(FunctionDump::size)),
            lines: diffs,
        }
    }

    /// Lines are known by their texts, which outlast an edit elsewhere, if both sides have those.
    fn lines<'a>(&mut self, lines: Sides<&'a [Line]>) -> Vec<LineDiff<'a>> {
        let has_text = |line: &Line| line.source.as_ref().is_some_and(|it| !it.text.is_empty());
        let by_text = lines.into_array().iter().all(|lines| lines.iter().any(has_text));
        let mut key = |line: &Line| self.keys.of_line(line.source.as_ref(), by_text);
        let keys: Sides<Vec<_>> = lines.map(|lines| lines.iter().map(&mut key).collect());
        let each = |step: Step| {
            let pair = lines.zip(step.at).map(|(lines, at)| Some(&lines[at?]));
            self.line(pair.map(|line| line?.source.as_ref()), pair.map(by_offset))
        };
        align(&keys.left, &keys.right).into_iter().map(each).collect()
    }

    fn line<'a>(
        &mut self,
        source: Sides<Option<&'a SourceLine>>,
        code: Sides<Vec<&'a Machine>>,
    ) -> LineDiff<'a> {
        let code = code.as_ref().map(Vec::as_slice);
        let keys = self.keys(code);
        let row = |step: Step| Row {
            same: step.is_equal,
            code: code.zip(step.at).map(|(code, at)| Some(code[at?])),
        };
        let rows = align(&keys.left, &keys.right).into_iter().map(row).collect();
        LineDiff { same: false, source, rows }
    }
}

/// The functions of the left side, beside the same code of the right.
fn mirror<'a>(
    programs: Sides<&'a ProgramDump>,
    code: &Sides<Vec<&'a Machine>>,
) -> Vec<FunctionDiff<'a>> {
    let lines = programs.right.functions.iter().flat_map(|function| &function.lines);
    let sources: HashMap<_, _> = lines
        .flat_map(|line| line.code.iter().map(|machine| (machine.offset, line.source.as_ref())))
        .collect();
    let twin = |left: &Machine| code.right[code.left.partition_point(|it| it.offset < left.offset)];
    let row = |left| Row { same: true, code: Sides::new(Some(left), Some(twin(left))) };
    let line = |line: &'a Line| {
        let source = Sides::new(line.source.as_ref(), sources[&twin(line.code.first()?).offset]);
        Some(LineDiff { same: true, source, rows: line.code.iter().map(row).collect() })
    };
    let function = |function: &'a FunctionDump| {
        let right = function.lines.iter().flat_map(|line| &line.code).map(twin).sum();
        let size = Sides::new(Some(function.size()), Some(right));
        let lines = function.lines.iter().filter_map(line).collect();
        FunctionDiff { name: &function.name, same: true, size, lines }
    };
    programs.left.functions.iter().map(function).collect()
}

/// Tells apart the branches that are alike but lead to different places, and sums up.
///
/// A place is the count of like rows before it. So a branch to the start of a changed run is the
/// same on both sides, and a change is reported once and not at every branch that leads to it.
fn settle(functions: &mut [FunctionDiff]) {
    let (mut places, mut count) = ([HashMap::new(), HashMap::new()], 0u32);
    for row in functions.iter().flat_map(|it| &it.lines).flat_map(|line| &line.rows) {
        for (places, machine) in places.iter_mut().zip(row.code.into_array()) {
            places.extend(machine.map(|machine| (machine.offset, count)));
        }
        count += u32::from(row.same);
    }
    let leads_apart = |row: &Row| {
        let targets = row.code.map(|machine| machine?.target).both();
        targets.is_some_and(|to| places[0].get(&to.left) != places[1].get(&to.right))
    };
    for function in functions {
        for line in &mut function.lines {
            line.rows.iter_mut().for_each(|row| row.same &= !leads_apart(row));
            line.same = line.rows.iter().all(|row| row.same);
        }
        function.same = function.lines.iter().all(|line| line.same);
    }
}
