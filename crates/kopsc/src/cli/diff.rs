//! `kopsc diff`.

use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail, ensure};
use clap::Parser;
use kopsc::inspect::{Diff, Dump};
use kopsc::{Arch, printable_json};
use serde::Serialize;

use super::common::{Outcome, note, use_color};
use super::dumps::{BuildArgs, Builder};
use super::{inputs, output};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    /// For a terminal
    #[default]
    Human,
    /// For programs
    Json,
    /// One page, side by side
    Html,
}

#[derive(Debug, Parser)]
#[command(args_override_self = true)]
pub struct Args {
    /// An eBPF object, a C file, a module, a loaded program (`id:42` or its pin), or a file with the
    /// output of `bpftool prog dump jited` (`-` is standard input)
    #[arg(value_name = "A")]
    a: PathBuf,

    /// The same [default: A, under the flags of --right]
    #[arg(value_name = "B")]
    b: Option<PathBuf>,

    /// More flags for A alone, such as '-O1 --einsn none'
    #[arg(long, value_name = "FLAGS", allow_hyphen_values = true)]
    left: Option<String>,

    /// More flags for B alone
    #[arg(long, value_name = "FLAGS", allow_hyphen_values = true)]
    right: Option<String>,

    /// Print only the sizes, and whether anything differs
    #[arg(long)]
    totals: bool,

    /// The form of the report
    #[arg(long, value_enum, default_value_t)]
    format: Format,

    /// Where to write the report
    #[arg(short, long, value_name = "FILE", default_value = "-")]
    output: PathBuf,

    #[command(flatten)]
    build: BuildArgs,
}

/// What `--left` and `--right` may hold.
#[derive(Parser)]
#[command(no_binary_name = true, args_override_self = true, disable_help_flag = true)]
struct SideFlags {
    #[command(flatten)]
    build: BuildArgs,
}

#[derive(Serialize)]
struct Document<'a> {
    version: u32,
    #[serde(flatten)]
    diff: &'a Diff<'a>,
}

struct Side<'a> {
    path: &'a Path,
    /// The path, with the side's own flags.
    name: String,
    build: BuildArgs,
    /// The dump, unless it has yet to be compiled.
    finished: Option<Dump>,
}

pub fn run(args: &Args) -> anyhow::Result<Outcome> {
    ensure!(
        args.b.is_some() || args.left.is_some() || args.right.is_some(),
        "give a second input, or flags for one side, as in `--left=-O1`"
    );
    ensure!(!args.totals || args.format != Format::Html, "`--totals` is not for `--format html`");
    let paths = [&args.a, args.b.as_ref().unwrap_or(&args.a)];
    ensure!(!paths.iter().all(|path| is_stdin(path)), "only one side can be standard input");
    ensure!(
        !paths.iter().any(|path| output::is_same_file(path, &args.output)),
        "{}: the report would replace an input",
        args.output.display()
    );
    let left = Side::open(paths[0], "--left", args.left.as_deref())?;
    let right = Side::open(paths[1], "--right", args.right.as_deref())?;
    let arch = left.finished.as_ref().or(right.finished.as_ref()).map(|dump| dump.arch);
    let (left, right) = (left.finish(arch)?, right.finish(arch)?);
    let mut diff = Diff::new((&left.0, &left.1), (&right.0, &right.1))?;
    diff.notes.iter().filter(|_| args.format == Format::Human).for_each(note);
    let color = output::is_stdout(&args.output) && use_color();
    let report = match args.format {
        Format::Human if args.totals => diff.render_summary(color),
        Format::Human => diff.render(color),
        Format::Html => diff.html(),
        Format::Json => {
            let functions = diff.programs.iter_mut().flat_map(|program| &mut program.functions);
            functions.filter(|_| args.totals).for_each(|function| function.lines.clear());
            printable_json(&serde_json::to_string(&Document { version: 1, diff: &diff })?) + "\n"
        }
    };
    output::write(&args.output, report.as_bytes())?;
    Ok(if diff.same { Outcome::Fine } else { Outcome::Refused })
}

fn is_stdin(path: &Path) -> bool {
    path == Path::new("-")
}

impl<'a> Side<'a> {
    fn open(path: &'a Path, flag: &str, flags: Option<&str>) -> anyhow::Result<Self> {
        let flags = flags.map(str::trim).filter(|flags| !flags.is_empty());
        let build =
            build_args(flags.unwrap_or_default()).with_context(|| format!("in `{flag}`"))?;
        let mut finished = read_finished(path).with_context(|| path.display().to_string())?;
        if let Some(dump) = &mut finished {
            ensure!(
                flags.is_none(),
                "{} is compiled already, so `{flag}` cannot change it",
                path.display()
            );
            // The kernel's program is the one that is meant, whatever it is called.
            let wanted = build
                .object
                .program
                .as_ref()
                .filter(|_| dump.maker != kopsc::inspect::Maker::Kernel);
            wanted
                .map_or(Ok(()), |it| dump.select(it))
                .with_context(|| path.display().to_string())?;
        }
        let name = flags.iter().fold(path.display().to_string(), |name, it| format!("{name} {it}"));
        Ok(Self { path, name, build, finished })
    }

    /// Its name and its dump. `arch` is that of the other side's finished code.
    fn finish(self, arch: Option<Arch>) -> anyhow::Result<(String, Dump)> {
        if let Some(dump) = self.finished {
            return Ok((self.name, dump));
        }
        let builder = Builder::new(&self.build, arch)?;
        let dump = builder.dump(self.path);
        builder.ensure_kernel()?;
        builder.print_notes();
        Ok((self.name, dump.with_context(|| self.path.display().to_string())?))
    }
}

/// The flags of the command line, and after them those of one side, which so take their place.
fn build_args(flags: &str) -> anyhow::Result<BuildArgs> {
    let words = shlex::split(flags).context("a quote is not closed")?;
    let complaint = |error: clap::Error| {
        let text = error.to_string();
        anyhow!("{}", text.lines().next().unwrap_or_default().trim_start_matches("error: "))
    };
    SideFlags::try_parse_from(&words).map_err(complaint)?;
    let mut line: Vec<OsString> = std::env::args_os().skip(1).collect();
    let end = line.iter().position(|word| word == "--").unwrap_or(line.len());
    line.splice(end..end, words.into_iter().map(OsString::from));
    Ok(Args::try_parse_from(line).map_err(complaint)?.build)
}

/// The dump of whatever is not to be compiled.
fn read_finished(path: &Path) -> anyhow::Result<Option<Dump>> {
    let text = path.to_str().filter(|_| !path.exists()).unwrap_or_default();
    let id = text.strip_prefix("id:");
    let bytes = match id.unwrap_or(text).parse() {
        Ok(id) => return Ok(Some(Dump::of_program_id(id)?)),
        Err(_) if id.is_some() => bail!("a program's id is a number, as `bpftool prog` prints it"),
        Err(_) if is_stdin(path) => kopsc::read_file("/dev/stdin".as_ref())?,
        Err(_) if !path.is_dir() && Dump::is_pin(path) => return Ok(Some(Dump::of_pinned(path)?)),
        Err(_) if is_to_compile(path) => return Ok(None),
        Err(_) => kopsc::read_file(path)?,
    };
    Ok(Some(match bytes.starts_with(goblin::elf::header::ELFMAG) {
        true => Dump::of_module(&bytes)?,
        false => Dump::of_bpftool(&String::from_utf8_lossy(&bytes))?,
    }))
}

/// A pipe cannot be looked into and then read, so an object must be a file.
fn is_to_compile(path: &Path) -> bool {
    let mut magic = [0; 4];
    let mut is_elf = || {
        File::open(path).and_then(|mut file| file.read_exact(&mut magic)).is_ok()
            && magic == *goblin::elf::header::ELFMAG
    };
    let is_c = path.extension().is_some_and(|extension| extension == "c");
    path.is_file() && (is_c || is_elf() && !inputs::is_for_another_machine(path))
}
