//! `kopsc cfi`

use std::fmt::Write as _;
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Context;
use kopsc::cfi::{self, Calls, Graph, GraphCounts, NamedSite, Policy, Scope, Status};
use kopsc::{printable, printable_json};
use serde::Serialize;
use serde_json::json;

use super::common::{Format, Outcome, note};
use super::load::reused_map;
use super::{interrupt, text_file};

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,

    /// The form of the report
    #[arg(long, value_enum, default_value_t, global = true)]
    format: Format,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    /// List the running kernel's indirect calls and jumps
    Sites(ScopeArgs),
    /// Load a policy, and have it check the calls in some functions
    #[command(mut_arg("patterns", |arg| arg.required(true)))]
    Attach {
        #[command(flatten)]
        policy: PolicyArgs,
        #[command(flatten)]
        scope: ScopeArgs,
    },
    /// Put another policy or graph in the place of the one that is attached
    Swap(PolicyArgs),
    /// Restore every site, and unload the policy
    Detach,
    /// Say what is attached, and count its sites and calls
    Status,
    /// List the chosen sites that are not checked, with the reasons
    Uncovered,
    /// Print the calls that were logged, as a graph
    Log {
        /// Start an empty log
        #[arg(long)]
        clear: bool,
    },
    /// Merge graphs or logs, and print each edge once. It needs no root
    Graph {
        /// Text with one `SOURCE -> TARGET` a line
        #[arg(value_name = "FILE", required = true)]
        files: Vec<PathBuf>,
    },
}

#[derive(Debug, clap::Args)]
struct ScopeArgs {
    /// Take the functions that match, such as `vfs_*`, `veth:*` or `*`, or each line of `@FILE` (repeatable)
    #[arg(long = "in", value_name = "PATTERN", value_parser = patterns)]
    patterns: Vec<Patterns>,

    /// The file of a loaded module, whose sites count too (repeatable)
    #[arg(long = "module", value_name = "FILE")]
    modules: Vec<PathBuf>,

    /// The running kernel's image, or a root with it in boot/ [default: the one in /boot]
    #[arg(long, value_name = "DIR")]
    kernel: Option<PathBuf>,
}

#[derive(Debug, clap::Args)]
struct PolicyArgs {
    /// A module that kopsc wrote, whose one program is in section `ekcfi`
    #[arg(value_name = "POLICY")]
    path: PathBuf,

    /// The calls to allow: one `SOURCE -> TARGET` a line (repeatable)
    #[arg(long = "graph", value_name = "FILE")]
    graphs: Vec<PathBuf>,

    /// Use the frozen map that is pinned at PIN, and not an empty one (repeatable)
    #[arg(long = "map", value_name = "NAME=PIN", value_parser = reused_map)]
    maps: Vec<(String, PathBuf)>,
}

#[derive(Clone, Debug)]
struct Patterns(Vec<String>);

fn patterns(value: &str) -> Result<Patterns, String> {
    match text_file::parse_each(value, |pattern| Ok(pattern.into()))? {
        // No pattern at all would mean every site.
        patterns if patterns.is_empty() => Err("the file has no pattern".into()),
        patterns => Ok(Patterns(patterns)),
    }
}

impl ScopeArgs {
    fn scope(&self) -> Scope {
        let mut scope = Scope::default();
        scope.kernel.clone_from(&self.kernel);
        scope.modules.clone_from(&self.modules);
        scope.patterns = self.patterns.iter().flat_map(|it| it.0.clone()).collect();
        scope
    }
}

impl PolicyArgs {
    fn read(&self) -> anyhow::Result<Policy> {
        let mut policy = Policy::default();
        policy.module =
            kopsc::read_file(&self.path).with_context(|| self.path.display().to_string())?;
        policy.graph = (!self.graphs.is_empty()).then(|| read_graph(&self.graphs)).transpose()?;
        policy.maps.clone_from(&self.maps);
        Ok(policy)
    }
}

fn read_graph(files: &[PathBuf]) -> anyhow::Result<Graph> {
    let mut graph = Graph::default();
    for file in files {
        let name = file.display().to_string();
        graph.add(&name, &text_file::read(file).with_context(|| name.clone())?)?;
    }
    Ok(graph)
}

pub fn run(&Args { ref command, format }: &Args) -> anyhow::Result<Outcome> {
    let status = match command {
        Command::Sites(scope) => return list(format, "sites", &cfi::sites(&scope.scope())?, site),
        Command::Uncovered => return list(format, "sites", &cfi::uncovered()?, site),
        Command::Graph { files } => {
            let graph = read_graph(files)?;
            return list(format, "edges", &Vec::from_iter(graph.edges()), ToString::to_string);
        }
        Command::Log { clear } => return log(format, *clear),
        Command::Attach { policy, scope } => {
            let policy = policy.read()?;
            interrupt::held_off(|| cfi::attach(&policy, &scope.scope()))?
        }
        Command::Swap(policy) => {
            let policy = policy.read()?;
            interrupt::held_off(|| cfi::swap(&policy))?
        }
        Command::Detach => interrupt::held_off(cfi::detach)?,
        Command::Status => cfi::status()?,
    };
    match format {
        Format::Json => print_json(&status),
        Format::Human => print(describe(&status)?.lines().map(String::from)),
    }
}

fn log(format: Format, clears: bool) -> anyhow::Result<Outcome> {
    let dropped = cfi::status()?.calls.dropped;
    if dropped > 0 {
        note(format!("since the attachment, {} found no room in the log", count(dropped, "call")));
    }
    list(format, "edges", &cfi::log(clears)?, |it| {
        format!("{}  # {}", it.edge, count(it.calls, "call"))
    })
}

fn site(NamedSite { site, register, reason, .. }: &NamedSite) -> String {
    let reason = reason.map(|reason| format!(", {}", reason.describe())).unwrap_or_default();
    format!("{site}  # through {register}{reason}")
}

fn list<T: Serialize>(
    format: Format,
    key: &str,
    items: &[T],
    line: impl Fn(&T) -> String,
) -> anyhow::Result<Outcome> {
    match format {
        Format::Json => print_json(&json!({ key: items })),
        Format::Human => print(items.iter().map(line)),
    }
}

fn print(mut lines: impl Iterator<Item = String>) -> anyhow::Result<Outcome> {
    let mut out = io::BufWriter::new(io::stdout().lock());
    lines.try_for_each(|line| writeln!(out, "{}", printable(&line)))?;
    out.flush()?;
    Ok(Outcome::Fine)
}

fn print_json(body: &impl Serialize) -> anyhow::Result<Outcome> {
    #[derive(Serialize)]
    struct Report<T> {
        version: u32,
        #[serde(flatten)]
        body: T,
    }
    let json = serde_json::to_string(&Report { version: 1, body })?;
    writeln!(io::stdout(), "{}", printable_json(&json))?;
    Ok(Outcome::Fine)
}

fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

fn describe(Status { policy, sites, calls, graph, .. }: &Status) -> anyhow::Result<String> {
    let mut text = String::new();
    if let Some(policy) = policy {
        let (program, module) = (printable(&policy.program), printable(&policy.module));
        writeln!(text, "policy  {program} of {module} (id {})", policy.id)?;
        writeln!(text, "sites   {} of {} are checked", sites.covered, sites.chosen)?;
    } else {
        writeln!(text, "no policy is attached")?;
    }
    for (reason, number) in &sites.uncovered {
        writeln!(text, "        {number} {}", reason.describe())?;
    }
    if let &Some(GraphCounts { edges, sources, elsewhere, .. }) = graph {
        let (edges, sources) = (count(edges as u64, "edge"), count(sources as u64, "site"));
        writeln!(text, "graph   {edges} from {sources}")?;
        if elsewhere > 0 {
            writeln!(text, "        {elsewhere} left out, from functions with no chosen site")?;
        }
    }
    let Calls { checked, logged, dropped, unchecked, .. } = *calls;
    writeln!(text, "calls   {checked} checked, {logged} logged, {unchecked} unchecked")?;
    if dropped > 0 {
        writeln!(text, "        {dropped} found no room in the log")?;
    }
    Ok(text)
}
