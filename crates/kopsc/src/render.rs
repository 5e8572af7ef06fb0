//! Diagnostics for people, in the manner of rustc.

use std::ops::Range;

use annotate_snippets::{Annotation, AnnotationKind, Group, Level, Renderer, Snippet};

use crate::{Diagnostic, Location, printable};

impl Diagnostic {
    /// The diagnostic with its source lines, over several lines of text.
    pub fn render(&self, color: bool) -> String {
        let is_error = self.severity == crate::Severity::Error;
        let level = if is_error { Level::ERROR } else { Level::WARNING };
        let title = level.primary_title(printable(&self.message)).id(&self.code);
        let mut group = Group::with_title(title).element(snippet(
            &self.location,
            AnnotationKind::Primary,
            None,
        ));
        for note in &self.notes {
            group = group.element(snippet(
                &note.location,
                AnnotationKind::Context,
                Some(&note.message),
            ));
        }
        if let Some(help) = &self.help {
            group = group.element(Level::HELP.message(printable(help)));
        }
        if self.location.line.is_none() {
            group = group.element(Level::NOTE.message("build with `-g` to see source lines here"));
        }
        let renderer = if color { Renderer::styled() } else { Renderer::plain() };
        renderer.render(&[group])
    }
}

fn snippet<'a>(
    location: &'a Location,
    kind: AnnotationKind,
    label: Option<&'a str>,
) -> Snippet<'a, Annotation<'a>> {
    let text = printable(&location.text);
    let column = location.column.filter(|_| text == location.text);
    let annotation = kind.span(underlined(&text, column)).label(label.map(printable));
    let path = location.file.as_deref().map_or("bytecode".into(), printable);
    let line = location.line.unwrap_or(location.insn) as usize;
    Snippet::source(text).path(path).line_start(line).annotation(annotation)
}

/// The word at a column, or else the whole line without its indentation.
fn underlined(text: &str, column: Option<u32>) -> Range<usize> {
    let from_column =
        column.and_then(|column| text.get(column as usize - 1..)).filter(|rest| !rest.is_empty());
    let Some(rest) = from_column else {
        let start = text.len() - text.trim_start().len();
        return start..text.trim_end().len().max(start);
    };
    let word = rest.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(rest.len());
    let start = text.len() - rest.len();
    start..start + word.max(rest.chars().next().map_or(0, char::len_utf8))
}
