//! The optimising back end: verified bytecode and its facts become LLVM IR, and then kernel code.
//!
//! The IR is written as text, in safe Rust. LLVM itself is a shared library that is opened on first
//! use, so a program that never compiles never loads it.

mod ir;
mod llvm;
mod shield;
mod target;

use kopsc_elf::{Native, NativeError};
use kopsc_platform::{Arch, Cpu, Layouts, MissingField};
use kopsc_sfi::Confined;

use crate::llvm::{FileType, Session};
use crate::target::Target;

/// Why no code was made.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum Error {
    #[error(
        "-O2 needs LLVM 19 to 22, and none was found ({0}); give -O1, or install one, as `libllvm19` on Debian"
    )]
    NoLlvm(String),
    #[error("the installed LLVM was built without {0}; use -O1, or another LLVM")]
    NoTarget(Arch),
    #[error(transparent)]
    Layout(#[from] MissingField),
    #[error("internal error: LLVM says: {0}")]
    Llvm(String),
    #[error("internal error: {0}")]
    Native(NativeError),
}

/// That of the LLVM in use, such as `19.1.7`.
pub fn version() -> Result<String, Error> {
    llvm::version().map(|[major, minor, patch]| format!("{major}.{minor}.{patch}"))
}

/// What to compile for.
#[derive(Clone, Copy, Debug)]
pub struct Settings<'a> {
    /// The target.
    pub cpu: Cpu,
    /// The target kernel's layouts.
    pub layouts: &'a Layouts,
    /// Whether to keep functions apart, which makes slower code with smaller frames.
    pub small_frames: bool,
    /// Whether to hide guards, polls, slots and the frame from the optimiser, which makes slower code
    /// that the audit can follow.
    pub is_pinned: bool,
    /// Whether loops and long runs that copy or fill may become words, in any order.
    pub merges_copies: bool,
}

/// The programs of one object, or one of them, as IR. Any thread may go on with it.
pub struct Translated {
    target: Target,
    module: ir::Module,
}

/// The same, optimised.
pub struct Optimised {
    session: Session,
    module: ir::Module,
}

/// Translates the programs of one object, or `only` the one with that place. Its code is the same
/// either way, and the code of all can be [joined](Native::join).
pub fn translate(
    programs: &[Confined],
    only: Option<usize>,
    settings: Settings,
) -> Result<Translated, Error> {
    let target = Target::new(settings.cpu, programs.iter().any(Confined::is_gated))?;
    Ok(Translated { module: ir::translate(programs, only, settings, &target)?, target })
}

impl Translated {
    /// Runs LLVM's passes.
    pub fn optimise(self) -> Result<Optimised, Error> {
        let Self { target, mut module } = self;
        let source = std::mem::take(&mut module.text);
        let optimised = |ir: &str| {
            let mut session = Session::new(&target, ir)?;
            session.run_passes(PASSES).map(|()| session)
        };
        let mut session = optimised(&source)?;
        if target.arch == Arch::X86_64 {
            let mut text = session.print();
            if target::has_table_of_addresses(&text) {
                session = optimised(&target::without_tables(&source))?;
                text = session.print();
            }
            if let Some(shielded) = shield::shield(&text) {
                session = Session::new(&target, &shielded)?;
            }
        }
        Ok(Optimised { session, module })
    }
}

/// Registers become values first, and the unused half of each (see `ir::regs`) is dropped before
/// anything asks whether a stack address escapes.
const PASSES: &str = "function(mem2reg,adce),default<O2>";

impl Optimised {
    /// The IR, as text.
    pub fn llvm_ir(&self) -> String {
        self.session.print()
    }

    /// The machine code, as assembly text.
    pub fn assembly(self) -> Result<String, Error> {
        Ok(String::from_utf8_lossy(&self.session.emit(FileType::Assembly)?).into_owned())
    }

    /// The machine code.
    pub fn native(self) -> Result<Native, Error> {
        let object = self.session.emit(FileType::Object)?;
        let mut native = Native::from_object(&object, self.module.imports, &self.module.entries)
            .map_err(Error::Native)?;
        target::clear_padding(&mut native);
        Ok(native)
    }
}
