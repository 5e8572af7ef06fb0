//! The commands that hand out files which the binary carries: `header`, `loader`, `completions` and `man`.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::builder::PossibleValuesParser;
use kopsc::Header;
use kopsc::load::{LOADER_SOURCE, OPTIONAL_SOURCES};

use super::common::Outcome;
use super::output;

#[derive(Debug, clap::Args)]
pub struct HeaderArgs {
    /// Print kflex_user.h, for processes that share a heap
    #[arg(long, group = "header")]
    user: bool,

    /// Print kops_seccomp.h, for system-call filters
    #[arg(long, group = "header")]
    seccomp: bool,

    /// Print kops_cfi.h, for control-flow policies
    #[arg(long, group = "header")]
    cfi: bool,
}

#[derive(Debug, clap::Args)]
pub struct FolderArgs {
    /// Where to write. It is created if need be
    #[arg(value_name = "DIR")]
    folder: PathBuf,
}

#[derive(Debug, clap::Args)]
pub struct LoaderArgs {
    #[command(flatten)]
    place: FolderArgs,

    /// Write the source of this optional module instead
    #[arg(long, value_name = "NAME", value_parser = PossibleValuesParser::new(OPTIONAL_SOURCES.iter().map(|it| it.0)))]
    module: Option<String>,
}

#[derive(Debug, clap::Args)]
pub struct CompletionsArgs {
    /// The shell that will read it
    #[arg(ignore_case = true)]
    shell: clap_complete::Shell,
}

fn print(bytes: &[u8]) -> Result<Outcome> {
    let mut out = io::stdout().lock();
    out.write_all(bytes).and_then(|()| out.flush())?;
    Ok(Outcome::Fine)
}

pub fn header(args: &HeaderArgs) -> Result<Outcome> {
    let others =
        [(args.user, Header::User), (args.seccomp, Header::Seccomp), (args.cfi, Header::Cfi)];
    let header = others.into_iter().find(|it| it.0).map_or(Header::Program, |it| it.1);
    print(header.text().as_bytes())
}

pub fn completions(args: &CompletionsArgs, mut command: clap::Command) -> Result<Outcome> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut command, "kopsc", &mut script);
    print(&script)
}

/// A file that is there already, and differs, may be the user's own.
pub fn loader(LoaderArgs { place: FolderArgs { folder }, module }: &LoaderArgs) -> Result<Outcome> {
    let optional = OPTIONAL_SOURCES.iter().find(|it| Some(it.0) == module.as_deref());
    let files = optional.map_or(LOADER_SOURCE, |it| it.1);
    for (name, text) in files {
        let path = folder.join(name);
        let is_free = fs::read(&path).map_or(true, |old| old == text.as_bytes());
        ensure!(is_free, "{} exists and differs; give an empty folder", path.display());
    }
    write_all(folder, files.iter().copied())
}

pub fn man(FolderArgs { folder }: &FolderArgs, command: clap::Command) -> Result<Outcome> {
    let mut command = command.disable_help_subcommand(true);
    command.build();
    let page = |command: &clap::Command| {
        let source = concat!("kopsc ", env!("CARGO_PKG_VERSION"));
        let (page, mut text) = (clap_mangen::Man::new(command.clone()).source(source), Vec::new());
        page.render(&mut text).map(|()| (page.get_filename(), text))
    };
    let pages = [&command].into_iter().chain(command.get_subcommands()).map(page);
    write_all(folder, pages.collect::<io::Result<Vec<_>>>()?)
}

fn write_all(
    folder: &Path,
    files: impl IntoIterator<Item = (impl AsRef<Path>, impl AsRef<[u8]>)>,
) -> Result<Outcome> {
    fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))?;
    files
        .into_iter()
        .try_for_each(|(name, bytes)| output::write(&folder.join(name), bytes.as_ref()))?;
    Ok(Outcome::Fine)
}
