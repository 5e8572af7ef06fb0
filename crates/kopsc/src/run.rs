//! Runs a program's machine code on packets, in this process.

use kopsc_runtime::{BadPacket, Ending, Image, Machine, Map};

use crate::{CompileError, Options, Unrunnable, Verified};

/// The machine code of an object's XDP, tc or socket programs, with maps and a heap that last from one
/// run to the next. The [crate's page](crate#run) has an example.
pub struct Runner {
    image: Image,
    machine: Machine,
}

/// What one run did.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Run {
    /// What the program returned, as the kernel reads it.
    pub verdict: u32,
    /// The packet afterwards.
    pub packet: Vec<u8>,
    /// Whether the run was cancelled, so that the verdict is its hook's default.
    pub cancelled: bool,
}

/// Why a program did not run.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum RunError {
    #[error(transparent)]
    Unrunnable(#[from] Box<Unrunnable>),
    #[error(transparent)]
    Compile(#[from] CompileError),
    #[error(transparent)]
    Packet(#[from] BadPacket),
    #[error(transparent)]
    Runtime(#[from] kopsc_runtime::Error),
}

impl Runner {
    /// Compiles an object, and creates its maps. The options must be for this machine's architecture.
    pub fn new(verified: &Verified, options: &Options) -> Result<Self, RunError> {
        verified.fit_for_user_space()?;
        let machine = Machine::with_layouts(verified.object, options.layouts.clone())?;
        let compiled = crate::codegen(verified, options)?;
        compiled.check_host_cpu()?;
        // SAFETY: the compiler has just made this code for this object, these layouts and this CPU.
        #[allow(unsafe_code)]
        let image = unsafe { Image::load(&compiled.native, &machine) }?;
        Ok(Self { image, machine })
    }

    /// Runs the program with this name on an Ethernet frame.
    pub fn run(&mut self, program: &str, packet: &[u8]) -> Result<Run, RunError> {
        self.machine.set_packet(packet)?;
        let verdict = self.image.run(program, &mut self.machine)? as u32;
        let cancelled = matches!(self.machine.ending(), Ending::Cancelled(_));
        Ok(Run { verdict, packet: self.machine.packet().into(), cancelled })
    }

    /// The map with this name, or a section of global data such as `.bss`.
    pub fn map(&mut self, name: &str) -> Result<&mut Map, RunError> {
        Ok(self.machine.held_map(name)?)
    }
}
