//! `kopsc audit --against`: reading the object, and the report on each function.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use kopsc::equivalence::Equivalence;
use kopsc::equivalence::{Coverage, Difference, Function, Obstacle, Standing};
use kopsc::printable;
use kopsc_audit::Audited;

use super::common::{ObjectArgs, ensure_known, ensure_read};

#[derive(Debug, clap::Args)]
pub struct AgainstArgs {
    /// Also prove the code equal to this object, or else test it. Give the flags below as when compiling
    #[arg(long, value_name = "OBJECT")]
    against: Option<PathBuf>,

    #[command(flatten)]
    object: ObjectArgs,
}

impl AgainstArgs {
    /// There is nothing to compare without `--against`.
    pub fn compare(&self, module: &[u8], audited: &Audited) -> anyhow::Result<Option<Equivalence>> {
        self.against.as_deref().map(|path| self.compare_with(path, module, audited)).transpose()
    }

    fn compare_with(
        &self,
        path: &Path,
        module: &[u8],
        audited: &Audited,
    ) -> anyhow::Result<Equivalence> {
        kopsc::ensure_solver()?;
        let kernel = self.object.kernel()?.for_arch(Some(audited.native.arch))?;
        let kernel = Arc::new(kernel.for_modules());
        let object = self.object.open(path, &kernel)?;
        ensure_known(path, object.fit_to_compile())?;
        let verified = kopsc::verify(&object);
        ensure_read(&kernel)?;
        let verified = verified.map_err(|refusal| {
            anyhow::anyhow!("{}: no module can be made of it: {refusal}", path.display())
        })?;
        Ok(kopsc::equivalence::compare(module, audited, &verified)?)
    }
}

pub fn verdict(equivalence: &Equivalence) -> &'static str {
    match equivalence {
        it if it.is_refuted() => "failed",
        it if it.is_complete() => "passed",
        _ => "inconclusive",
    }
}

pub fn print(equivalence: &Equivalence, out: &mut impl Write) -> io::Result<()> {
    if let Some(how) = &equivalence.foreign {
        writeln!(out, "error: the module is not made of this object: {}", printable(how))?;
    }
    equivalence.functions.iter().try_for_each(|function| print_function(function, out))
}

fn print_function(function: &Function, out: &mut impl Write) -> io::Result<()> {
    let Function { program, name, .. } = function;
    let verdict = match function.verdict {
        Standing::Proven => "proven",
        Standing::Tested => "tested",
        Standing::Differs => "differs",
        Standing::Unchecked => "unchecked",
    };
    let title = if program == name { name.clone() } else { format!("{name} in {program}") };
    let is_partial =
        function.cancellable && matches!(function.verdict, Standing::Proven | Standing::Tested);
    let scope = if is_partial { ", on runs that are not cancelled" } else { "" };
    writeln!(out, "{verdict}: {}{scope}", printable(&title))?;
    if let Some(Obstacle { message, insn, offset, .. }) = &function.obstacle {
        let insn = insn.map_or(String::new(), |insn| format!(", near instruction {insn}"));
        let offset = offset.map_or(String::new(), |offset| format!(", at .text+{offset:#x}"));
        writeln!(out, "  not proven: {}{insn}{offset}", printable(message))?;
    }
    if let Some(Coverage { runs, reached, instructions, .. }) = function.test {
        writeln!(out, "  {runs} runs agree, and reach {reached} of {instructions} instructions")?;
    }
    if let Some(Difference { run, message, .. }) = &function.difference {
        writeln!(out, "  in run {run} of its program, {message}; `--format json` has the packet")?;
    }
    function.untested.iter().try_for_each(|why| writeln!(out, "  not tested: {}", printable(why)))
}
