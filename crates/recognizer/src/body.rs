//! One function of a verified program, and what its facts say of each instruction's effects.

use std::ops::Range;

use kopsc_isa::{Flow, FuncId, Insn, InsnId, Reg, RegSet, Wide};
use kopsc_platform::{Hook, helpers};
use kopsc_verifier::{FrameBytes, InsnFacts, Memory, Verified};

#[derive(Clone, Copy)]
pub(crate) struct Body<'a> {
    pub program: &'a Verified<'a>,
    pub function: FuncId,
}

impl<'a> Body<'a> {
    pub fn flow(self) -> &'a Flow {
        self.program.flow(self.function)
    }

    pub fn insns(self) -> impl Iterator<Item = InsnId> + use<> {
        self.program.code().functions()[self.function].insns()
    }

    pub fn insn(self, at: InsnId) -> &'a Insn {
        &self.program.code()[at]
    }

    pub fn facts(self, at: InsnId) -> &'a InsnFacts {
        &self.program.facts().insns[at]
    }

    pub fn shared(self) -> &'a FrameBytes {
        &self.program.facts().frames[self.function].shared
    }

    /// The bytes of the frame that an instruction touches, if they are always the same.
    pub fn frame_bytes(self, at: InsnId) -> Option<Range<i32>> {
        match self.facts(at).memory.one()? {
            Memory::Frame { offset, size } => Some(offset..offset + size),
            _ => None,
        }
    }

    /// The same, if no pointer reaches any of them. They are then a spill slot.
    pub fn private_bytes(self, at: InsnId) -> Option<Range<i32>> {
        self.frame_bytes(at).filter(|bytes| !self.shared().overlaps(bytes.clone()))
    }

    /// Whether an instruction does nothing but set its register.
    pub fn is_pure(self, at: InsnId) -> bool {
        use Memory::{Constants, Frame, Packet, Record, Stack};
        match self.insn(at) {
            Insn::Alu { .. } | Insn::Unary { .. } | Insn::Set { value: Wide::Const(_), .. } => true,
            Insn::Load { .. } => matches!(
                self.facts(at).memory.one(),
                Some(Frame { .. } | Stack | Packet | Constants | Record)
            ),
            _ => false,
        }
    }
}

/// The registers that an instruction may read, with the arguments of a call. `program` is one that
/// has not been rewritten.
pub(crate) fn reads(program: &Verified, insn: &Insn) -> RegSet {
    let declared = |callee| {
        let signature = program.program().globals.get(&program.code().functions()[callee].start);
        signature.map_or(0, |signature| signature.params.len())
    };
    let count = match *insn {
        // A callback may differ from its program in whether it can sleep.
        Insn::CallHelper(id) => [false, true]
            .into_iter()
            .filter_map(|sleepable| helpers::find(Hook { sleepable, ..program.hook() }, id))
            .map(|row| row.args.len())
            .max(),
        Insn::CallKernel(_) => None,
        Insn::CallLocal(callee) => Some(program.argument_count(callee).max(declared(callee))),
        _ => return insn.reads(),
    };
    Reg::ARGS.into_iter().take(count.unwrap_or(Reg::ARGS.len())).collect()
}
