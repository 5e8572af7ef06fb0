//! The command line.

mod cli;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;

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
    /// Print kflex.h, the C header for heaps, complete in one file
    Header(cli::header::Args),
    /// Insert a module, and pin its programs and maps
    Load(cli::load::Args),
    /// Remove a module and its pins
    Unload(cli::unload::Args),
    /// List the modules that are loaded
    Status(cli::status::Args),
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    let outcome = match &cli.command {
        None => cli::compile::run(&cli.compile),
        Some(Command::Check(args)) => cli::check::run(args),
        Some(Command::Explain(args)) => cli::explain::run(args),
        Some(Command::Stat(args)) => cli::stat::run(args),
        Some(Command::Run(args)) => cli::run::run(args),
        Some(Command::Dump(args)) => cli::dump::run(args),
        Some(Command::Diff(args)) => cli::diff::run(args),
        Some(Command::Audit(args)) => cli::audit::run(args),
        Some(Command::Prove(args)) => cli::prove::run(args),
        Some(Command::Header(args)) => cli::header::run(args),
        Some(Command::Load(args)) => cli::load::run(args),
        Some(Command::Unload(args)) => cli::unload::run(args),
        Some(Command::Status(args)) => cli::status::run(args),
    };
    let outcome = outcome.unwrap_or_else(|error| {
        let is_closed_pipe =
            error.downcast_ref().is_some_and(|e: &io::Error| e.kind() == io::ErrorKind::BrokenPipe);
        if !is_closed_pipe {
            let _ = writeln!(io::stderr(), "error: {}", kopsc::printable(&format!("{error:#}")));
        }
        Outcome::Failed
    });
    ExitCode::from(outcome as u8)
}
