//! From a file to its dump, for `dump` and `diff`.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::anyhow;
use kopsc::inspect::Dump;
use kopsc::kernel::LazyKernel;
use kopsc::{Arch, Options};

use super::codegen::CodegenArgs;
use super::common::{ObjectArgs, ensure_read};
use super::{inputs, verdicts};

/// The flags that say how an object is read and compiled.
#[derive(Debug, clap::Args)]
pub struct BuildArgs {
    #[command(flatten)]
    codegen: CodegenArgs,

    #[command(flatten)]
    pub object: ObjectArgs,
}

/// Compiles objects as `kopsc prog.o` would, so that each has the dump of its module.
pub struct Builder<'a> {
    args: &'a BuildArgs,
    options: Options,
    kernel: Arc<LazyKernel>,
    lacked_types: AtomicBool,
}

impl<'a> Builder<'a> {
    /// `arch` is the target unless the flags name one.
    pub fn new(args: &'a BuildArgs, arch: Option<Arch>) -> anyhow::Result<Self> {
        let codegen = CodegenArgs { target: args.codegen.target.or(arch), ..args.codegen.clone() };
        let (options, kernel) = codegen.resolve(args.object.kernel()?)?;
        let kernel = Arc::new(kernel.for_modules());
        Ok(Self { args, options, kernel, lacked_types: false.into() })
    }

    /// Of an object, a C file or a module. The error does not name the file.
    pub fn dump(&self, path: &Path) -> anyhow::Result<Dump> {
        if inputs::is_for_another_machine(path) {
            let mut dump = Dump::of_module(&kopsc::read_file(path)?)?;
            self.args.object.program.iter().try_for_each(|wanted| dump.select(wanted))?;
            return Ok(dump);
        }
        let mut object = self.args.object.read(path, &self.kernel)?;
        self.args.codegen.tuning.guide(&mut object)?;
        let mut options = self.options.clone();
        options.layouts = self.kernel.target().map_err(|e| anyhow!("{e}"))?.profile.layouts.clone();
        let dump = Dump::of_object(&object, &options);
        self.lacked_types.fetch_or(object.kernel.lacked_types(), Ordering::Relaxed);
        Ok(dump?)
    }

    /// Fails if the dumps so far are void.
    pub fn ensure_kernel(&self) -> anyhow::Result<()> {
        ensure_read(&self.kernel)
    }

    /// Says what the dumps so far rest on.
    pub fn print_notes(&self) {
        if self.lacked_types.load(Ordering::Relaxed) {
            verdicts::note_own_types();
        }
    }
}
