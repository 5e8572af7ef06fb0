//! A table of another verifier's verdicts, and where kopsc differs from it.

use std::path::Path;
use std::{fmt, fs};

use anyhow::{Context, Result, bail, ensure};
use kopsc::printable;

use super::ObjectRow;

pub struct Row {
    /// The end of the object's path, with or without `.o`.
    pub object: String,
    pub program: String,
    pub is_accepted: bool,
    pub insns_processed: Option<u32>,
}

impl Row {
    pub fn is_of(&self, path: &Path) -> bool {
        path.ends_with(&self.object) || path.ends_with(format!("{}.o", self.object))
    }
}

/// It leaves out the programs that never reached the verifier.
pub struct Table(pub Vec<Row>);

#[derive(Default)]
pub struct Comparison {
    agreed: usize,
    /// Rows whose objects are in none of the folders.
    elsewhere: usize,
    /// What the table accepts and kopsc does not.
    pub refused: Vec<String>,
    /// What only kopsc accepts.
    accepted: Vec<String>,
}

impl Table {
    pub fn read(path: &Path) -> Result<Self> {
        let text = fs::read_to_string(path)?;
        let mut lines = (1..).zip(text.trim_start_matches('\u{feff}').lines());
        let (_, header) = lines.next().context("the table is empty")?;
        let column = |name| {
            let index = header.split('\t').position(|title| title == name);
            index.with_context(|| format!("the table has no column `{name}`"))
        };
        let columns = [column("object")?, column("program")?, column("verdict")?];
        let insns = column("insns_processed").ok();
        let has_verdict =
            |line: &str| !line.is_empty() && line.split('\t').nth(columns[2]) != Some("unloadable");
        let rows = lines.filter(|(_, line)| has_verdict(line)).map(|(number, line)| {
            let cells = columns.map(|index| line.split('\t').nth(index));
            let [Some(object), Some(program), Some(verdict @ ("accepted" | "rejected"))] = cells
            else {
                bail!("line {number} needs an object, a program, and `accepted` or `rejected`");
            };
            let is_accepted = verdict == "accepted";
            let insns_processed = insns.and_then(|index| line.split('\t').nth(index)?.parse().ok());
            Ok(Row { object: object.into(), program: program.into(), is_accepted, insns_processed })
        });
        rows.collect::<Result<_>>().map(Self)
    }

    pub(super) fn compare(&self, objects: &[ObjectRow]) -> Result<Comparison> {
        let mut comparison = Comparison::default();
        let paths = objects.iter().map(|object| std::path::absolute(&object.found.path));
        let paths = paths.collect::<Result<Vec<_>, _>>()?;
        for row in &self.0 {
            let meant: Vec<_> = objects.iter().zip(&paths).filter(|(_, p)| row.is_of(p)).collect();
            comparison.elsewhere += usize::from(meant.is_empty());
            for (object, _) in meant {
                let name = format!("{} {}", object.found.path.display(), row.program);
                match (refusal(object, &row.program), row.is_accepted) {
                    (Some(reason), true) => comparison.refused.push(format!("{name}: {reason}")),
                    (None, false) => comparison.accepted.push(name),
                    _ => comparison.agreed += 1,
                }
            }
        }
        ensure!(comparison.elsewhere < self.0.len(), "the table names none of these objects");
        Ok(comparison)
    }
}

/// Why kopsc does not accept a program.
fn refusal(object: &ObjectRow, program: &str) -> Option<String> {
    let Some(row) = object.programs.iter().find(|row| row.kopsc.name == program) else {
        return Some(object.error.clone().unwrap_or("kopsc finds no such program".into()));
    };
    let cause = row.kopsc.diagnostics.first().map(|d| format!("{} ({})", d.message, d.code));
    (!row.is_accepted()).then(|| cause.unwrap_or_default())
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for line in &self.accepted {
            writeln!(f, "only kopsc accepts {}", printable(line))?;
        }
        for line in &self.refused {
            writeln!(f, "FAILED {}", printable(line))?;
        }
        let (accepted, refused) = (self.accepted.len(), self.refused.len());
        write!(
            f,
            "{} agree, {accepted} only kopsc accepts, {refused} only the table",
            self.agreed
        )?;
        write!(f, " accepts, {} are of other objects", self.elsewhere)
    }
}
