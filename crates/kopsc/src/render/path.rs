//! The path to a fault, one source line after another.

use crate::{Location, PathEntry, PathLine, printable};

/// Calls that are deeper are not indented further.
const MAX_INDENT: usize = 8;

pub fn render(path: &[PathEntry]) -> String {
    let lines = path.iter().filter_map(|entry| match entry {
        PathEntry::Line(line) => Some(number(&line.location).to_string().len()),
        _ => None,
    });
    let width = lines.max().unwrap_or(0);
    let (mut rows, mut file) = (vec!["path from the entry:".to_owned()], None);
    for entry in path {
        let line = match entry {
            PathEntry::Line(line) => line,
            PathEntry::Rounds { count } => {
                rows.push(format!("... {count} more round{}", if *count == 1 { "" } else { "s" }));
                continue;
            }
            PathEntry::Skipped { count } => {
                rows.push(format!("... {count} more lines"));
                continue;
            }
        };
        let own = line.location.file.as_deref().unwrap_or("bytecode");
        if file.replace(own) != Some(own) {
            rows.push(format!("{:width$}--> {}", "", printable(own)));
        }
        let indent = "  ".repeat(line.depth.min(MAX_INDENT));
        let text = printable(line.location.excerpt.text.trim()).replace('\t', " ");
        rows.push(format!("{:width$} | {indent}{text}", number(&line.location)));
        let facts =
            facts(line).map(|fact| format!("{:width$} | {indent}    // {}", "", printable(&fact)));
        rows.extend(facts);
    }
    rows.join("\n")
}

fn number(location: &Location) -> u32 {
    location.line.unwrap_or(location.insn)
}

fn facts(line: &PathLine) -> impl Iterator<Item = String> {
    let values = line.values.iter().map(|own| format!("{}: {}", own.name, own.value));
    let branch = line.branch.iter().map(|branch| match branch.to.line {
        Some(_) if branch.to.file != line.location.file => format!("goes to {}", branch.to.place()),
        Some(to) if Some(to) == line.location.line => "goes on in this line".into(),
        Some(to) => format!("goes to line {to}"),
        None if branch.taken => format!("jumps to {}", branch.to.insn),
        None => "does not jump".into(),
    });
    values.chain(branch)
}
