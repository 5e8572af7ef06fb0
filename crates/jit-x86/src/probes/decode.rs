//! The instructions of a function, with all that the tables beside the text say of each.

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind};
use kopsc_elf::{Native, NativeFunction, Target};
use kopsc_platform::Import;
use kopsc_platform::cancel::Pad;

use super::{Immovable, Sources, window};

/// Its offsets are those before anything has moved.
pub(super) struct Op {
    pub insn: Instruction,
    pub line: Option<usize>,
    /// The place in the text that it jumps to, calls or takes the address of.
    pub target: Option<u32>,
    pub fixup: Option<u32>,
    /// Whether the next instruction can follow it.
    pub goes_on: bool,
    pub is_boostable: bool,
    /// What is put before it.
    pub has_pad: bool,
    pub prefixes: usize,
}

impl Op {
    pub fn offset(&self) -> u32 {
        self.insn.ip32()
    }

    pub fn end(&self) -> u32 {
        self.insn.next_ip32()
    }

    /// The place other than the next at which its function may go on.
    pub fn branch(&self) -> Option<u32> {
        match self.insn.flow_control() {
            FlowControl::ConditionalBranch | FlowControl::UnconditionalBranch => self.target,
            _ => self.fixup.filter(|&fixup| fixup != self.end()),
        }
    }
}

pub(super) fn decode(
    native: &Native,
    function: &NativeFunction,
    sources: &impl Sources,
) -> Result<Vec<Op>, Immovable> {
    let start = function.offset;
    let bytes = native.text.get(start as usize..(start + function.size) as usize);
    let bytes = bytes.ok_or(Immovable { offset: start })?;
    let op = |insn: Instruction| {
        let (offset, end) = (insn.ip32(), insn.next_ip32());
        if insn.is_invalid() {
            return Err(Immovable { offset });
        }
        let later = &native.relocs[native.relocs.partition_point(|it| it.offset < offset)..];
        let reloc = later.first().filter(|it| it.offset < end).map(|it| it.target);
        let target = match insn.op0_kind() {
            _ if reloc.is_some() => None,
            OpKind::NearBranch64 => Some(insn.near_branch64() as u32),
            _ => insn.is_ip_rel_memory_operand().then(|| insn.ip_rel_memory_address() as u32),
        };
        let origin = native.origins[..native.origins.partition_point(|it| it.offset <= offset)]
            .last()
            .filter(|origin| origin.offset >= start && !is_filler(&insn));
        let fault = native.faults.binary_search_by_key(&offset, |it| it.offset);
        let may_go_on = matches!(
            insn.flow_control(),
            FlowControl::Next | FlowControl::ConditionalBranch | FlowControl::Call
        );
        Ok(Op {
            insn,
            line: origin.and_then(|origin| sources.line(function, origin.insn?)),
            target,
            fixup: fault.ok().map(|index| native.faults[index].fixup),
            goes_on: may_go_on
                && !matches!(reloc, Some(Target::Import(Import::Pad(Pad::Cancel(_))))),
            is_boostable: window::is_boostable(&insn, &native.text[offset as usize..end as usize]),
            has_pad: false,
            prefixes: 0,
        })
    };
    Decoder::with_ip(64, bytes, start.into(), DecoderOptions::NONE).into_iter().map(op).collect()
}

/// These have the origin of whatever comes before them.
fn is_filler(insn: &Instruction) -> bool {
    matches!(insn.mnemonic(), Mnemonic::Nop | Mnemonic::Int3 | Mnemonic::Endbr64)
}
