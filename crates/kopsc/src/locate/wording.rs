//! Puts the user's names into the verifier's findings, and labels the place of each.

use kopsc_isa::{Insn, InsnId, Reg};
use kopsc_verifier::{ErrorCode, Finding};

use super::Locator;
use super::names::access;
use crate::{Location, Note};

/// The verifier's ways to speak of a finding's subject, and the same with a name for `{}`.
const PHRASES: [(&str, &str); 8] = [
    ("this pointer", "{}"),
    ("this object", "{}"),
    ("this points", "{} points"),
    ("the pointer", "{}"),
    ("its size may", "its size, {}, may"),
    ("a number is used as an address", "{} is a number, and is used as an address"),
    ("where this is", "where {} is"),
    ("this check lets through", "this check lets {} be"),
];

fn named(message: &str, name: Option<&str>) -> String {
    let phrase = PHRASES.iter().find(|phrase| message.contains(phrase.0));
    match (phrase, name) {
        (Some((old, new)), Some(name)) => {
            message.replacen(old, &new.replace("{}", &format!("`{name}`")), 1)
        }
        _ => message.into(),
    }
}

/// The function in "argument 2 of `f`: ...".
fn callee(message: &str) -> Option<&str> {
    message.strip_prefix("argument ")?.split('`').nth(1)
}

/// A finding, in the user's terms.
pub struct Worded {
    pub message: String,
    pub location: Location,
    pub notes: Vec<Note>,
    pub help: Option<String>,
}

impl Locator<'_> {
    pub fn word(&mut self, finding: &Finding) -> Worded {
        let mut location = self.about(finding.at, finding.subject, &finding.message);
        location.label = Some(self.label(finding, &location));
        // Any instruction of a loop stands for it.
        location.is_exact |= finding.code == ErrorCode::Unbounded;
        let name = location.variable.as_deref();
        let is_overrun =
            finding.code == ErrorCode::StackBounds && finding.message.contains("past the end");
        let buffer = name.filter(|_| is_overrun).and_then(|name| self.stack_size(finding.at, name));
        let notes = finding.notes.iter().map(|note| {
            let location = self.about(note.at, note.subject, &note.message);
            Note { message: named(&note.message, location.variable.as_deref()), location }
        });
        let is_null = finding.code == ErrorCode::MaybeNull;
        // The verifier knows only the frame, and its advice would allow the variables next to this.
        let help = match buffer {
            Some((variable, size)) => Some(format!(
                "first check that the index and the size stay within the {} of `{variable}`",
                bytes(size)
            )),
            None => finding.help.as_ref().map(|help| named(help, name.filter(|_| is_null))),
        };
        Worded {
            message: match (finding.code, finding.subject, name) {
                (ErrorCode::Unset, Some(reg), Some(name)) => {
                    finding.message.replace(&format!("{reg} may"), &format!("`{name}` may"))
                }
                _ => named(&finding.message, name),
            },
            help,
            notes: notes.collect(),
            location,
        }
    }

    fn about(&mut self, at: InsnId, subject: Option<Reg>, message: &str) -> Location {
        let location = self.locate(at);
        let variable = subject.and_then(|reg| self.name(&location, reg, callee(message)));
        Location { variable, ..location }
    }

    fn label(&self, finding: &Finding, location: &Location) -> String {
        let name = location.variable.as_deref();
        match (finding.code, self.insn(finding.at), name) {
            (ErrorCode::Leak, ..) => "taken here".into(),
            (ErrorCode::Unbounded, ..) => "in this loop".into(),
            (ErrorCode::Limit, ..) => "here".into(),
            (_, Some(Insn::Exit), _) => "it returns here".into(),
            (_, Some(insn), _) if access(insn).is_some() => self.access_label(insn, location),
            (_, _, Some(name)) if callee(&finding.message).is_some() => {
                format!("`{name}` is passed here")
            }
            (_, Some(Insn::CallHelper(_) | Insn::CallKernel(_) | Insn::CallLocal(_)), _) => {
                "in this call".into()
            }
            _ => "here".into(),
        }
    }

    fn access_label(&self, insn: Insn, location: &Location) -> String {
        let verb = match insn {
            Insn::Load { .. } => "reads",
            Insn::Store { .. } => "writes",
            _ => "updates",
        };
        let size = bytes(access(insn).map_or(0, |access| access.1));
        // Where the source shows the pointer, it shows the field too, and better.
        let is_shown = location.expression().is_some_and(|text| text.contains(['>', '[', '*']));
        let field = self.field(InsnId(location.insn)).filter(|_| !is_shown);
        match (field, &location.variable) {
            (Some(field), _) => format!("{verb} {size} of `{field}`"),
            (None, Some(name)) => format!("{verb} {size} through `{name}`"),
            (None, None) => format!("{verb} {size}"),
        }
    }
}

fn bytes(count: u64) -> String {
    format!("{count} byte{}", if count == 1 { "" } else { "s" })
}
