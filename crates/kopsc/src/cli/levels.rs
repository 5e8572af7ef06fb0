//! Which warnings are hidden, shown or made errors.

use std::collections::HashMap;

use anyhow::bail;
use kopsc::{Lint, ProgramReport, Severity};
use serde::Deserialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Allow,
    Warn,
    Deny,
}

/// What a level is set for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Lints {
    All,
    One(Lint),
}

impl Lints {
    pub fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let is_error_code = text
            .strip_prefix(['K', 'k'])
            .is_some_and(|rest| rest.len() == 4 && rest.bytes().all(|byte| byte.is_ascii_digit()));
        match Lint::find(text) {
            Some(lint) => Ok(Self::One(lint)),
            None if text == "warnings" => Ok(Self::All),
            None if is_error_code => Err(format!(
                "{text} is the code of an error, and only warnings have levels; \
                 `--baseline` lets CI pass while known errors are mended"
            )),
            None => {
                let names =
                    Lint::ALL.iter().map(|lint| format!("{} ({})", lint.name(), lint.code()));
                let names = names.collect::<Vec<_>>().join(", ");
                Err(format!("there is no such warning; there are {names}, and `warnings` for all"))
            }
        }
    }
}

/// The levels that one source sets. One lint's own level comes before that of all.
#[derive(Clone, Debug, Default)]
pub struct Layer(HashMap<Lints, Level>);

impl Layer {
    pub fn set(&mut self, lints: Lints, level: Level) -> anyhow::Result<()> {
        if self.0.insert(lints, level).is_some_and(|old| old != level) {
            let name = if let Lints::One(lint) = lints { lint.name() } else { "warnings" };
            bail!("`{name}` is given two levels");
        }
        Ok(())
    }

    fn level(&self, lint: Lint) -> Option<Level> {
        self.0.get(&Lints::One(lint)).or(self.0.get(&Lints::All)).copied()
    }
}

#[derive(Debug, clap::Args)]
pub struct LevelArgs {
    /// Hide a warning, by name or code, or all `warnings`
    #[arg(long, value_name = "LINT", value_delimiter = ',', value_parser = Lints::parse)]
    allow: Vec<Lints>,

    /// Show a warning without failing
    #[arg(long, value_name = "LINT", value_delimiter = ',', value_parser = Lints::parse)]
    warn: Vec<Lints>,

    /// Fail on a warning
    #[arg(long, value_name = "LINT", value_delimiter = ',', value_parser = Lints::parse)]
    deny: Vec<Lints>,
}

/// The levels of the flags, over those of the configuration.
#[derive(Debug)]
pub struct Levels([Layer; 2]);

impl Levels {
    pub fn new(args: &LevelArgs, configured: &Layer) -> anyhow::Result<Self> {
        let mut flags = Layer::default();
        let lists =
            [(&args.allow, Level::Allow), (&args.warn, Level::Warn), (&args.deny, Level::Deny)];
        for (list, level) in lists {
            list.iter().try_for_each(|&lints| flags.set(lints, level))?;
        }
        Ok(Self([flags, configured.clone()]))
    }

    /// Drops the allowed warnings, and makes errors of the denied ones. No verdict changes.
    pub fn apply(&self, program: &mut ProgramReport) {
        program.diagnostics.retain_mut(|diagnostic| {
            let level = Lint::find(&diagnostic.code)
                .and_then(|lint| self.0.iter().find_map(|layer| layer.level(lint)));
            if level == Some(Level::Deny) {
                diagnostic.severity = Severity::Error;
            }
            level != Some(Level::Allow)
        });
    }
}
