//! What has run on which engine, and the file from which a hunt goes on.

use std::collections::BTreeMap;
use std::io::{ErrorKind, Write};
use std::ops::Range;
use std::path::Path;
use std::{fmt, fs};

use anyhow::{Context, Result, ensure};
use kopsc::printable;
use serde::{Deserialize, Serialize};

use super::engines::Verdict;

/// The first row. A program that agrees there is one that is accepted, and runs without a fault.
pub const INTERPRETER: &str = "interpreter";

#[derive(Debug, Default, Serialize, Deserialize)]
struct Row {
    /// By family.
    agreed: BTreeMap<String, u64>,
    failed: u64,
    /// By reason.
    skipped: BTreeMap<String, u64>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Tally {
    /// Those that are done.
    pub seeds: Range<u64>,
    /// Of wall time.
    pub seconds: f64,
    rows: Vec<(String, Row)>,
    /// The line that was printed for each program that failed.
    pub failures: Vec<String>,
}

impl Tally {
    pub fn new(first_seed: u64, engines: impl Iterator<Item = String>) -> Self {
        let rows = [INTERPRETER.into()].into_iter().chain(engines).map(|it| (it, Row::default()));
        Self { seeds: first_seed..first_seed, seconds: 0.0, rows: rows.collect(), failures: vec![] }
    }

    fn engines(&self) -> String {
        Vec::from_iter(self.rows.iter().skip(1).map(|row| row.0.as_str())).join(",")
    }

    /// That of the file, which must be of the same hunt. If there is none, this one is written.
    pub fn resumed(self, path: &Path) -> Result<Self> {
        let stored: Self = match fs::read(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                return self.save(path).map(|()| self);
            }
            bytes => serde_json::from_slice(&bytes?).context("it is no record of a hunt")?,
        };
        ensure!(
            (stored.seeds.start, stored.engines()) == (self.seeds.start, self.engines()),
            "it is the record of `--seeds {}.. --engines {}`; give those, or another file",
            stored.seeds.start,
            printable(&stored.engines())
        );
        Ok(stored)
    }

    /// The file is replaced whole.
    pub fn save(&self, path: &Path) -> Result<()> {
        let mut draft = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
        writeln!(draft, "{}", serde_json::to_string_pretty(self)?)?;
        draft.persist(path)?;
        Ok(())
    }

    pub fn count(&mut self, engine: &str, family: &str, verdict: &Verdict) {
        let row = self.rows.iter_mut().find(|row| row.0 == engine);
        let row = &mut row.expect("each engine has a row").1;
        *match verdict {
            Verdict::Agrees => row.agreed.entry(family.into()).or_default(),
            Verdict::Skipped(reason, _) => row.skipped.entry((*reason).into()).or_default(),
            Verdict::Fails(..) => &mut row.failed,
        } += 1;
    }

    /// An engine on which nothing has run.
    pub fn idle_engine(&self) -> Option<&str> {
        let idle = self.rows.iter().find(|(_, row)| row.agreed.is_empty() && row.failed == 0);
        idle.map(|row| row.0.as_str())
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (engine, Row { agreed, failed, skipped }) in &self.rows {
            let each = agreed.iter().map(|(family, count)| format!("{count} {family}"));
            let (all, each) = (agreed.values().sum::<u64>(), Vec::from_iter(each).join(", "));
            let each = if all == 0 { each } else { format!(" ({})", printable(&each)) };
            writeln!(f, "{}: {all} pass{each}, {failed} fail", printable(engine))?;
            for (reason, count) in skipped {
                writeln!(f, "  {count} skipped: {}", printable(reason))?;
            }
        }
        if !self.seeds.is_empty() {
            let rate = (self.seeds.end - self.seeds.start) as f64 / self.seconds;
            write!(f, "seeds {:?} in {:.0} s, {rate:.1} a second; ", self.seeds, self.seconds)?;
        }
        write!(f, "{} programs fail", self.failures.len())
    }
}
