//! `kopsc prog.o -o prog.ko`.

use std::io::{self, Write};
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, anyhow, bail, ensure};
use kopsc::{CompileError, Emit, Level, Progress, printable};

use super::codegen::CodegenArgs;
use super::common::{Format, ObjectArgs, Outcome, ensure_known, verify};
use super::output;
use super::parallel::progress_bar;
use super::signing::SigningArgs;
use super::verdicts::{self, ObjectReport};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// An eBPF object, or a C file to compile with clang
    #[arg(required = true)]
    input: Option<PathBuf>,

    /// Where to write, or `-` for standard output [default: the input's name, in this folder]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,

    /// What to write
    #[arg(long, value_enum, default_value_t)]
    emit: Emit,

    #[command(flatten)]
    codegen: CodegenArgs,

    #[command(flatten)]
    object: ObjectArgs,

    #[command(flatten)]
    signing: SigningArgs,

    /// The form of the verdicts
    #[arg(long, value_enum, default_value_t)]
    format: Format,

    /// Give LLVM this many programs at once; the output is the same [default: one for each CPU]
    #[arg(short, long, value_name = "N")]
    jobs: Option<NonZero<usize>>,
}

pub fn run(args: &Args) -> anyhow::Result<Outcome> {
    let input = args.input.as_deref().context("no input was given")?;
    let (mut options, kernel) = args.codegen.resolve(args.object.kernel()?)?;
    let output = args.output.clone().unwrap_or_else(|| default_output(input, args.emit));
    let kernel = Arc::new(kernel.for_modules());
    let mut object = args.object.open(input, &kernel)?;
    args.codegen.tuning.guide(&mut object)?;
    ensure!(
        !output::is_same_file(input, &output),
        "{}: the output would replace the input",
        output.display()
    );
    ensure!(
        args.format == Format::Human || !output::is_stdout(&output),
        "`--format json` and `-o -` both need standard output"
    );
    ensure!(args.emit == Emit::Ko || !args.signing.is_asked(), "only a module can be signed");
    ensure_known(input, object.fit_to_compile())?;
    let Some(verified) = verify(input, &object, &kernel, args.format)? else {
        return Ok(Outcome::Refused);
    };
    // Only verifying shows whether a program needs the kernel's structs.
    ensure_known(input, object.fit_to_compile())?;
    let target = kernel.target().map_err(|error| anyhow!("{error}"))?;
    let signer = args.signing.signer(&kernel, &target.profile.release, &output)?;
    let named_after = if output::is_stdout(&output) { input } else { &output };
    let name = named_after.file_stem().unwrap_or_default().to_string_lossy();
    let bar = progress_bar(object.programs.len(), "programs", options.level == Level::Direct);
    options.jobs = args.jobs;
    options.progress = Progress::new({
        let bar = bar.clone();
        move |done, _| bar.set_position(done as u64)
    });
    let bytes = kopsc::compile(&verified, &name, &options, &target.profile, args.emit);
    bar.finish_and_clear();
    let bytes = match bytes {
        Ok(bytes) => bytes,
        Err(
            error @ (CompileError::Stack { .. }
            | CompileError::Misaligned { .. }
            | CompileError::Unfit(_)),
        ) => {
            writeln!(
                io::stderr(),
                "error: {}",
                printable(&format!("{}: {error}", input.display()))
            )?;
            return Ok(Outcome::Refused);
        }
        Err(error) => bail!(error),
    };
    let bytes = match signer {
        Some(signer) => signer.sign(&bytes)?,
        None => bytes,
    };
    output::write(&output, &bytes).with_context(|| format!("cannot write {}", output.display()))?;
    if let Some(note) = &target.note {
        writeln!(io::stderr(), "note: {}", printable(note))?;
    }
    if args.format == Format::Json {
        verdicts::print_json(&[ObjectReport::new(input, &object, verified.reports().to_vec())])?;
    }
    Ok(Outcome::Fine)
}

fn default_output(input: &Path, emit: Emit) -> PathBuf {
    let extension = match emit {
        Emit::Obj => "native.o",
        Emit::Asm => "s",
        Emit::LlvmIr => "ll",
        Emit::Tables => "tables",
        _ => "ko",
    };
    Path::new(input.file_name().unwrap_or_default()).with_extension(extension)
}
