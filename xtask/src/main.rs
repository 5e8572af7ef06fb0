//! Tasks for developers of kopsc: `cargo xtask --help`.

mod apt;
mod bench;
mod child;
mod conformance;
mod corpus;
mod count;
mod differential;
mod engine;
mod hex;
mod host;
mod hunt;
mod initramfs;
mod kernel;
mod libbpf;
mod profile;
mod scale;
mod soak;
mod userland;
mod vm;

use std::process::ExitCode;

use clap::Parser;

#[derive(Debug, Parser)]
#[command(bin_name = "cargo xtask", about = "Tasks for developers of kopsc")]
enum Task {
    /// Unpack the test kernel, and print the folder to give to `kopsc --kernel`
    Kernel(kernel::Args),
    /// Run a shell command in a guest that has the test kernel and the loader
    Vm(vm::Args),
    /// Write the built-in kernel profile from the test kernel
    Profile(kernel::Args),
    /// Run the BPF conformance vectors on every engine
    Conformance(conformance::Args),
    /// Time kopsc beside the kernel's JIT and native C
    Bench(bench::Args),
    /// Count the instructions and bytes of ARM64 code beside those of a guest kernel's JIT
    Count(count::Args),
    /// Count the instructions that a packet takes in two XDP programs, as modules and under the JIT
    PacketCost(count::packet_cost::Args),
    /// Count the lines that `--probe-pads` covers, and the instructions that probes take
    ProbeCost(count::probe_cost::Args),
    /// Give kopsc's verdicts and times beside the kernel's and PREVAIL's
    Corpus(corpus::Args),
    /// Load every program in a guest, and compare its runs with those of the kernel's JIT
    Differential(differential::Args),
    /// Compare every engine with the interpreter on generated programs, and shrink what fails
    Hunt(hunt::Args),
    #[command(hide = true)]
    HuntRunner,
    /// Ask a kernel in a guest about every program, and print a table of its verdicts
    Verdicts(corpus::record::Args),
    #[command(hide = true)]
    VerdictsInGuest,
    /// Measure how well `kopsc check --as-linux` predicts tables of verdicts
    Agreement(corpus::agreement::Args),
    /// Measure how the cost of `kopsc check` grows with a program's size
    Scale(scale::Args),
    /// Run the tests in guests that take too long for `make test`
    Soak,
}

fn main() -> ExitCode {
    let result = match Task::parse() {
        Task::Kernel(args) => kernel::run(&args),
        Task::Vm(args) => vm::run(&args),
        Task::Profile(args) => profile::run(&args),
        Task::Conformance(args) => conformance::run(&args),
        Task::Bench(args) => bench::run(&args),
        Task::Count(args) => count::run(&args),
        Task::PacketCost(args) => count::packet_cost::run(&args),
        Task::ProbeCost(args) => count::probe_cost::run(&args),
        Task::Corpus(args) => corpus::run(&args),
        Task::Differential(args) => differential::run(&args),
        Task::Hunt(args) => hunt::run(&args),
        Task::HuntRunner => kopsc_runner::serve().map(|()| ExitCode::SUCCESS),
        Task::Verdicts(args) => corpus::record::run(&args),
        Task::VerdictsInGuest => corpus::record::run_in_guest(),
        Task::Agreement(args) => corpus::agreement::run(&args),
        Task::Scale(args) => scale::run(&args),
        Task::Soak => soak::run(),
    };
    result.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::from(2)
    })
}
