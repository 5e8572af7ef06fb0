//! `kopsc.toml`.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use globset::{GlobBuilder, GlobSet, GlobSetBuilder};
use serde::Deserialize;
use toml::{Spanned, Value};

use super::levels::{Layer, Level, Lints};
use super::numbers::number;
use super::{paths, text_file, types};

const NAME: &str = "kopsc.toml";

#[derive(Debug, clap::Args)]
pub struct ConfigArgs {
    /// Take settings from this file [default: the nearest kopsc.toml, from this folder upward]
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,

    /// Read no kopsc.toml
    #[arg(long, conflicts_with = "config")]
    pub no_config: bool,
}

/// The file as it is written.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
struct Document {
    exclude: Vec<Spanned<String>>,
    cancel: bool,
    heap_address: Option<u64>,
    no_translate: bool,
    types: BTreeMap<String, Spanned<String>>,
    globals: BTreeMap<String, Spanned<Value>>,
    lints: BTreeMap<String, Spanned<Level>>,
}

/// A project's settings. Without a file they are empty.
#[derive(Debug, Default)]
pub struct Config {
    /// The file, as messages name it.
    pub path: PathBuf,
    /// Each section of an object, with the section name of libbpf that gives its type.
    pub types: Vec<(String, String)>,
    pub globals: Vec<(String, i128)>,
    pub cancel: bool,
    pub heap_address: Option<u64>,
    pub no_translate: bool,
    pub lints: Layer,
    excluded: GlobSet,
}

impl ConfigArgs {
    pub fn load(&self) -> Result<Config> {
        let nearest = || {
            let here = std::env::current_dir().ok().filter(|_| !self.no_config)?;
            let mut candidates = here.ancestors().map(|folder| folder.join(NAME));
            candidates.find(|path| path.symlink_metadata().is_ok()).map(|path| paths::local(&path))
        };
        self.config.clone().or_else(nearest).map_or_else(|| Ok(Config::default()), Config::read)
    }
}

impl Config {
    fn read(path: PathBuf) -> Result<Self> {
        let text = text_file::read(&path).with_context(|| path.display().to_string())?;
        let at = |span: Range<usize>, problem: &dyn Display| {
            let line = text_file::line_of(text.as_bytes(), span.start);
            anyhow!("{}:{line}: {problem}", path.display())
        };
        let document: Document = toml::from_str(&text)
            .map_err(|error| at(error.span().unwrap_or_default(), &error.message().trim_end()))?;
        let named = |name: &str, span, problem: String| at(span, &format!("`{name}`: {problem}"));

        let Document { cancel, heap_address, no_translate, .. } = document;
        let mut config = Self { cancel, heap_address, no_translate, ..Self::default() };
        for (section, name) in document.types {
            let ty = types::section_name(name.get_ref());
            config.types.push((section.clone(), ty.map_err(|e| named(&section, name.span(), e))?));
        }
        for (name, value) in document.globals {
            let number = global(value.get_ref()).map_err(|e| named(&name, value.span(), e))?;
            config.globals.push((name, number));
        }
        for (name, level) in document.lints {
            let lints = Lints::parse(&name).map_err(|e| named(&name, level.span(), e))?;
            config.lints.set(lints, *level.get_ref()).map_err(|e| at(level.span(), &e))?;
        }
        let mut excluded = GlobSetBuilder::new();
        for pattern in document.exclude {
            let glob =
                GlobBuilder::new(&anchored(pattern.get_ref())).literal_separator(true).build();
            let problem = |e: globset::Error| e.kind().to_string();
            excluded.add(glob.map_err(|e| named(pattern.get_ref(), pattern.span(), problem(e)))?);
        }
        config.excluded = excluded.build().with_context(|| path.display().to_string())?;
        Ok(Self { path, ..config })
    }

    /// The file's folder, or else the working folder.
    pub fn root(&self) -> &Path {
        self.path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(".".as_ref())
    }

    /// Whether a pattern matches a path, or a folder on the way to it.
    pub fn excludes(&self, path: &Path) -> bool {
        let matches = |part: &Path| !part.as_os_str().is_empty() && self.excluded.is_match(part);
        !self.excluded.is_empty() && paths::name(self.root(), path).ancestors().any(matches)
    }
}

/// As in `.gitignore`, a pattern with no slash before its end matches at any depth.
fn anchored(pattern: &str) -> String {
    let pattern = pattern.trim_end_matches('/');
    match pattern.contains('/') {
        true => pattern.trim_start_matches("./").trim_start_matches('/').into(),
        false => format!("**/{pattern}"),
    }
}

/// A string holds what is too large for an integer of TOML.
fn global(value: &Value) -> Result<i128, String> {
    match value {
        Value::Integer(value) => Ok((*value).into()),
        Value::Boolean(value) => Ok((*value).into()),
        other => number(other.as_str().unwrap_or_default()),
    }
}
