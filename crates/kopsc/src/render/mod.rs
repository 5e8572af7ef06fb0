//! Diagnostics for people, in the manner of rustc.

mod path;
mod snippet;

use annotate_snippets::{AnnotationKind, Group, Level, Origin, Renderer};

use self::snippet::Mark;
use crate::{Diagnostic, Location, Page, Severity, printable};

impl Diagnostic {
    /// The diagnostic with its source lines, over several lines of text.
    pub fn render(&self, color: bool) -> String {
        let level = if self.severity == Severity::Error { Level::ERROR } else { Level::WARNING };
        let mut group =
            Group::with_title(level.primary_title(printable(&self.message)).id(&self.code));
        if let (Some(file), Some(line), None) =
            (&self.location.file, self.location.line, self.location.source_text())
        {
            group = group.element(Origin::path(printable(file)).line(line as usize));
        }
        group = group.elements(snippet::merged(self.marks()));
        group = group.elements(self.location.caveats().map(|caveat| Level::NOTE.message(caveat)));
        group = group.elements(self.witness_notes().into_iter().map(|it| Level::NOTE.message(it)));
        group = group.elements(self.help.iter().map(|help| Level::HELP.message(printable(help))));
        if let Some(page) = Page::of(&self.code) {
            let pointer = format!("for more, run `kopsc explain {}`", page.code);
            group = group.element(Level::NOTE.message(pointer));
        }
        let renderer = if color { Renderer::styled() } else { Renderer::plain() };
        let mut report = renderer.render(&[group]);
        if let Some(witness) = &self.witness {
            report += &format!("\n\nTo see the fault:\n\n    {}", witness.command);
        }
        match self.path.as_deref() {
            None | Some([]) => report,
            Some(entries) => format!("{report}\n\n{}", path::render(entries)),
        }
    }

    fn marks(&self) -> Vec<Mark<'_>> {
        let primary = &self.location;
        let mut marks = vec![Mark::new(primary, AnnotationKind::Primary, primary.label.as_deref())];
        let context =
            |location, label: &str| Mark::new(location, AnnotationKind::Context, Some(label));
        marks.extend(self.notes.iter().map(|note| context(&note.location, &note.message)));
        let calls = primary.inlined.iter().filter(|call| call.location.source_text().is_some());
        marks.extend(
            calls.map(|call| {
                context(&call.location, &format!("in this call of `{}`", call.function))
            }),
        );
        marks
    }
}

impl Location {
    /// What the snippet cannot show.
    fn caveats(&self) -> impl Iterator<Item = String> {
        let unseen = self.inlined.iter().filter(|call| call.location.source_text().is_none());
        let calls = unseen
            .map(|call| format!("in the call of `{}` at {}", call.function, call.location.place()));
        let precision = match &self.inside {
            Some(function) => Some(format!("the instruction is inside `{function}`")),
            None if self.is_exact => None,
            None => Some(format!(
                "instruction {} has no line in your source; this is the nearest",
                self.insn
            )),
        };
        let text = match (self.line, self.source_text()) {
            (None, _) => Some("build with `-g` to see source lines here"),
            (_, None) => {
                Some("the object does not hold the text of this line, and no file here matches it")
            }
            _ => None,
        };
        calls.chain(precision).chain(text.map(Into::into)).map(|text| printable(&text).into_owned())
    }
}
