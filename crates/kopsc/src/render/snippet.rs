//! Merges the marks in each file into one snippet, in the order of their lines.
//!
//! Only scattered lines of a file are known. The others are left blank, and the renderer folds them
//! away.

use std::collections::BTreeMap;
use std::ops::Range;

use annotate_snippets::{Annotation, AnnotationKind, Snippet};

use crate::report::Excerpt;
use crate::{Location, printable};

/// Marks that are further apart get a snippet each, so that a damaged line number costs nothing.
const MAX_LINES_APART: u32 = 1 << 16;

pub struct Mark<'a> {
    /// None for bytecode.
    file: Option<&'a str>,
    excerpt: &'a Excerpt,
    kind: AnnotationKind,
    label: Option<String>,
}

impl<'a> Mark<'a> {
    pub fn new(location: &'a Location, kind: AnnotationKind, label: Option<&str>) -> Self {
        let excerpt = &location.excerpt;
        let label = label.map(|label| match location.line.is_some() && !excerpt.is_source {
            true if kind != AnnotationKind::Primary => format!("{label} ({})", location.place()),
            _ => label.into(),
        });
        Self { file: location.file.as_deref().filter(|_| excerpt.is_source), excerpt, kind, label }
    }

    /// Its span in the printable form of its line.
    fn span(&self) -> Range<usize> {
        let Excerpt { text, span, .. } = self.excerpt;
        let [start, end] = [span.start, span.end].map(|at| printable(&text[..at]).len());
        let shown = printable(text);
        if shown.get(start..end).is_some() { start..end } else { 0..shown.len() }
    }
}

/// The snippet of the first mark comes first.
pub fn merged(marks: Vec<Mark<'_>>) -> Vec<Snippet<'static, Annotation<'static>>> {
    let mut groups: Vec<Vec<Mark>> = Vec::new();
    for mark in marks {
        let is_near = |first: &Mark| {
            first.file == mark.file
                && first.excerpt.line.abs_diff(mark.excerpt.line) < MAX_LINES_APART
        };
        match groups.iter_mut().find(|group| is_near(&group[0])) {
            Some(group) => group.push(mark),
            None => groups.push(vec![mark]),
        }
    }
    groups.iter().map(|marks| snippet(marks)).collect()
}

fn snippet(marks: &[Mark]) -> Snippet<'static, Annotation<'static>> {
    let around = marks.iter().flat_map(|mark| &mark.excerpt.around).map(|(n, text)| (*n, text));
    let own = marks.iter().map(|mark| (mark.excerpt.line, &mark.excerpt.text));
    let lines: BTreeMap<u32, &String> = around.chain(own).collect();
    let first = lines.keys().next().copied().unwrap_or(0);
    let (mut source, mut ranges, mut next) = (String::new(), BTreeMap::new(), u64::from(first));
    for (&number, text) in &lines {
        // A gap of one line is not folded, and must not pass for a blank line.
        match u64::from(number) - next {
            1 => source += "...\n",
            gap => source.extend((0..gap).map(|_| '\n')),
        }
        let start = source.len();
        source += &printable(text);
        ranges.insert(number, start..source.len());
        source.push('\n');
        next = u64::from(number) + 1;
    }
    let annotations = marks.iter().map(|mark| {
        let (start, span) = (ranges[&mark.excerpt.line].start, mark.span());
        let label = mark.label.as_deref().map(|label| printable(label).into_owned());
        mark.kind.span(start + span.start..start + span.end).label(label)
    });
    let context =
        marks.iter().filter(|mark| mark.file.is_none() && mark.kind == AnnotationKind::Primary);
    let context = context.flat_map(|mark| &mark.excerpt.around);
    let context = context.map(|(number, _)| AnnotationKind::Visible.span(ranges[number].clone()));
    let path = marks[0].file.map_or("bytecode".into(), |file| printable(file).into_owned());
    Snippet::source(source)
        .path(path)
        .line_start(first as usize)
        .annotations(annotations.chain(context))
}
