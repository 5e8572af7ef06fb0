//! The command line.

// These macros panic on a closed pipe.
#![warn(clippy::print_stdout, clippy::print_stderr)]

mod cli;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use crate::cli::common::Outcome;

/// Verifies an eBPF object and compiles it to a native kernel module.
#[derive(Debug, Parser)]
#[command(
    version,
    args_conflicts_with_subcommands = true,
    subcommand_negates_reqs = true,
    arg_required_else_help = true
)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,

    #[command(flatten)]
    compile: cli::compile::Args,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    /// Verify objects, with no root, kernel or LLVM
    Check(cli::check::Args),
    /// Print the page of a code, or the whole story of a rejection
    Explain(cli::explain::Args),
    /// Print, sort and compare figures on programs, as veristat does
    Stat(cli::stat::Args),
    /// Run a program on packets in user space, with no root
    Run(cli::run::Args),
    /// Show source, bytecode, idioms, guards and machine code together
    Dump(cli::dump::Args),
    /// Compare the machine code of objects, modules and the kernel's JIT
    Diff(cli::diff::Args),
    /// Check the machine code of a finished module
    Audit(cli::audit::Args),
    /// Prove with Z3 the code of each EInsn operation, or the verifier's arithmetic
    Prove(cli::prove::Args),
    /// Insert a module, and pin its programs and maps
    Load(cli::load::Args),
    /// Remove a module and its pins
    Unload(cli::unload::Args),
    /// List the modules that are loaded
    Status(cli::status::Args),
    /// Run a command under a system-call filter
    Sandbox(cli::sandbox::Args),
    /// Check the kernel's indirect calls with a policy
    Cfi(cli::cfi::Args),
    /// Count the hits of a loaded module's source lines, or run a handler there
    Probe(cli::probe::Args),
    /// Say what this machine can do, and what to install for the rest
    Doctor(cli::doctor::Args),
    /// Print kflex.h, the C header for heaps, complete in one file
    Header(cli::files::HeaderArgs),
    /// Write the source of the loader, kops.ko, for DKMS or Kbuild
    Loader(cli::files::LoaderArgs),
    /// Print a script of completions for a shell
    Completions(cli::files::CompletionsArgs),
    /// Write the man pages
    Man(cli::files::FolderArgs),
}

impl Cli {
    fn run(&self) -> anyhow::Result<Outcome> {
        let Some(command) = &self.command else { return cli::compile::run(&self.compile) };
        match command {
            Command::Check(args) => cli::check::run(args),
            Command::Explain(args) => cli::explain::run(args),
            Command::Stat(args) => cli::stat::run(args),
            Command::Run(args) => cli::run::run(args),
            Command::Dump(args) => cli::dump::run(args),
            Command::Diff(args) => cli::diff::run(args),
            Command::Audit(args) => cli::audit::run(args),
            Command::Prove(args) => cli::prove::run(args),
            Command::Load(args) => cli::load::run(args),
            Command::Unload(args) => cli::unload::run(args),
            Command::Status(args) => cli::status::run(args),
            Command::Sandbox(args) => cli::sandbox::run(args),
            Command::Cfi(args) => cli::cfi::run(args),
            Command::Probe(args) => cli::probe::run(args),
            Command::Doctor(args) => cli::doctor::run(args),
            Command::Header(args) => cli::files::header(args),
            Command::Loader(args) => cli::files::loader(args),
            Command::Completions(args) => cli::files::completions(args, Self::command()),
            Command::Man(args) => cli::files::man(args, Self::command()),
        }
    }
}

fn main() -> ExitCode {
    cli::failure::describe_panics();
    cli::interrupt::install();
    let outcome = match std::panic::catch_unwind(|| Cli::parse().run()) {
        Ok(outcome) => outcome.inspect_err(cli::failure::report).ok(),
        Err(_) => None,
    };
    ExitCode::from(outcome.unwrap_or(Outcome::Failed) as u8)
}
