//! `kopsc prog.o -o prog.ko`.

use std::io::{self, Write};
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, anyhow, bail, ensure};
use kopsc::kernel::LazyKernel;
use kopsc::{Clang, CompileError, Emit, Level, Progress, printable};

use super::codegen::CodegenArgs;
use super::common::{Format, ObjectArgs, Outcome, ensure_known, note, verify};
use super::parallel::progress_bar;
use super::signing::SigningArgs;
use super::verdicts::{self, ObjectReport};
use super::{depfile, interrupt, output, paths};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// An eBPF object, or a C file to compile with clang
    #[arg(required = true)]
    input: Option<PathBuf>,

    /// Where to write, or `-` for standard output [default: the input's name, in this folder]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,

    /// Also write the files that the output is made of, as a rule for make or Ninja
    #[arg(long, value_name = "FILE")]
    depfile: Option<PathBuf>,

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
    let sources = args.sources(input, &kernel)?;
    args.ensure_free(&output, &sources)?;
    let rule = |path| anyhow::Ok((path, depfile::rule(&output, &sources)?));
    let rule = args.depfile.as_deref().map(rule).transpose()?;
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
        Some(signer) => interrupt::held_off(|| signer.sign(&bytes))?,
        None => bytes,
    };
    // An output is never newer than the list of what it is made of.
    rule.iter().try_for_each(|(path, rule)| output::write(path, rule))?;
    output::write(&output, &bytes)?;
    target.note.iter().for_each(note);
    if args.format == Format::Json {
        verdicts::print_json(&[ObjectReport::new(input, &object, verified.reports().to_vec())])?;
    }
    Ok(Outcome::Fine)
}

impl Args {
    /// The files that the output depends on, with the input first. Headers count only for a depfile.
    fn sources(&self, input: &Path, kernel: &LazyKernel) -> anyhow::Result<Vec<PathBuf>> {
        let mut sources = vec![input.to_owned()];
        if self.depfile.is_some() && Clang::takes(input) {
            let found = interrupt::held_off(|| self.object.clang().sources(input));
            sources = found.with_context(|| input.display().to_string())?;
        }
        let config = Some(self.object.config()?.path.clone()).filter(|path| path.is_file());
        sources.extend(config.into_iter().chain(self.codegen.tuning.profiles.clone()));
        sources.extend(kernel.files().map(Into::into));
        Ok(sources)
    }

    /// Fails if two things would go to one place, or one would replace what it is made of.
    fn ensure_free(&self, output: &Path, sources: &[PathBuf]) -> anyhow::Result<()> {
        for path in [output].into_iter().chain(self.depfile.as_deref()) {
            let name = path.display();
            let replaced = sources.iter().position(|source| output::is_same_file(source, path));
            let which = if replaced == Some(0) { "the" } else { "an" };
            ensure!(replaced.is_none(), "{name}: the output would replace {which} input");
            ensure!(
                self.format == Format::Human || !output::is_stdout(path),
                "`--format json` and `-o -` both need standard output"
            );
        }
        if let Some(depfile) = &self.depfile {
            ensure!(
                !output::is_stdout(output),
                "a depfile needs the name of a file; give `-o` one"
            );
            let is_same = paths::local(depfile) == paths::local(output);
            ensure!(
                !is_same && !output::is_same_file(depfile, output),
                "{}: the depfile would replace the output",
                output.display()
            );
        }
        Ok(())
    }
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
