//! Writes the text anew with its pads and prefixes, and moves all that refers to it.

use iced_x86::{Code, Decoder, DecoderOptions, Encoder, Instruction, OpKind};
use kopsc_elf::{Native, Origin, ProbePoint};

use super::Immovable;
use super::decode::Op;
use super::window::IDLE_PREFIX;
use crate::link::{FUNCTION_ALIGN, INT3, MAX_ROUNDS, length};

struct Placed {
    op: Op,
    /// Its form, if it is a short jump that no longer reaches.
    longer: Option<Code>,
    starts_function: bool,
    /// The new offset of its pad or prefixes, or else its own.
    start: u32,
}

impl Placed {
    fn pad_bytes(&self) -> u32 {
        if self.op.has_pad { ProbePoint::PAD.len() as u32 } else { 0 }
    }

    /// Where the bytes that it had are now.
    fn own_start(&self) -> u32 {
        self.start + self.pad_bytes() + self.op.prefixes as u32
    }

    fn end(&self) -> u32 {
        self.own_start() + self.longer.map_or(self.op.insn.len(), length) as u32
    }
}

/// All instructions, ascending.
struct Layout(Vec<Placed>);

impl Layout {
    /// The one that had the byte at an offset.
    fn holder(&self, offset: u32) -> Option<&Placed> {
        let placed = self.0.get(self.0.partition_point(|it| it.op.end() <= offset))?;
        (placed.op.offset() <= offset).then_some(placed)
    }

    /// The one that started there.
    fn at(&self, offset: u32) -> Result<&Placed, Immovable> {
        self.holder(offset).filter(|it| it.op.offset() == offset).ok_or(Immovable { offset })
    }

    fn place(&mut self) {
        let mut end = 0u32;
        for placed in &mut self.0 {
            let align = if placed.starts_function { FUNCTION_ALIGN as u32 } else { 1 };
            placed.start = end.next_multiple_of(align);
            end = placed.end();
        }
    }

    /// Makes long the jumps that must be.
    fn relax(&mut self) -> Result<(), Immovable> {
        for round in 0.. {
            self.place();
            let mut has_grown = false;
            for index in 0..self.0.len() {
                let placed @ Placed { op, .. } = &self.0[index];
                let is_short = op.insn.is_jcc_short() || op.insn.is_jmp_short();
                let Some(target) = op.target.filter(|_| is_short && placed.longer.is_none()) else {
                    continue;
                };
                let distance = i64::from(self.at(target)?.start) - i64::from(placed.end());
                if i8::try_from(distance).is_err() || round == MAX_ROUNDS {
                    self.0[index].longer = Some(op.insn.code().as_near_branch());
                    has_grown = true;
                }
            }
            if !has_grown {
                break;
            }
        }
        Ok(())
    }

    fn write(&self, old: &[u8]) -> Result<Vec<u8>, Immovable> {
        let mut text = Vec::new();
        for placed @ Placed { op, .. } in &self.0 {
            text.resize(placed.start as usize, INT3);
            text.extend(&ProbePoint::PAD[..placed.pad_bytes() as usize]);
            text.resize(placed.own_start() as usize, IDLE_PREFIX);
            let bytes = &old[op.offset() as usize..op.end() as usize];
            let Some(target) = op.target else {
                text.extend(bytes);
                continue;
            };
            let aimed = aim(placed, bytes, self.at(target)?.start);
            text.extend(aimed.ok_or(Immovable { offset: op.offset() })?);
        }
        Ok(text)
    }
}

/// The bytes of an instruction that refers to a place in the text.
fn aim(placed: &Placed, bytes: &[u8], target: u32) -> Option<Vec<u8>> {
    if let Some(code) = placed.longer {
        let (mut encoder, jump) = (Encoder::new(64), Instruction::with_branch(code, target.into()));
        encoder.encode(&jump.ok()?, placed.own_start().into()).ok()?;
        return Some(encoder.take_buffer());
    }
    let mut decoder = Decoder::new(64, bytes, DecoderOptions::NONE);
    let insn = decoder.decode();
    let fields = decoder.get_constant_offsets(&insn);
    let (start, size) = match insn.op0_kind() {
        OpKind::NearBranch64 => (fields.immediate_offset(), fields.immediate_size()),
        _ => (fields.displacement_offset(), fields.displacement_size()),
    };
    let distance = target.wrapping_sub(placed.end()) as i32;
    let mut bytes = bytes.to_vec();
    bytes[start..start + size].copy_from_slice(&distance.to_le_bytes()[..size]);
    (size == 4 || i8::try_from(distance).is_ok()).then_some(bytes)
}

/// `functions` has the instructions of each of the code's. The result tells where what was put before
/// the instruction at an old offset starts.
pub(super) fn rewrite(
    native: &mut Native,
    functions: Vec<Vec<Op>>,
) -> Result<impl Fn(u32) -> u32 + use<>, Immovable> {
    let ops = functions.into_iter().flat_map(|ops| ops.into_iter().enumerate());
    let placed = |(index, op)| Placed { op, longer: None, starts_function: index == 0, start: 0 };
    let mut layout = Layout(ops.map(placed).collect());
    layout.relax()?;
    native.text = layout.write(&native.text)?;
    let holder = |offset| layout.holder(offset).ok_or(Immovable { offset });
    for function in &mut native.functions {
        let start = layout.at(function.offset)?.start;
        function.size = holder(function.offset + function.size - 1)?.end() - start;
        function.offset = start;
    }
    for reloc in &mut native.relocs {
        let placed = holder(reloc.offset)?;
        reloc.offset = placed.own_start() + (reloc.offset - placed.op.offset());
    }
    for fault in &mut native.faults {
        let placed = layout.at(fault.offset)?;
        fault.offset = placed.start + placed.pad_bytes();
        fault.fixup = layout.at(fault.fixup)?.start;
    }
    let moved = |it: &Origin| Some(Origin { offset: layout.at(it.offset).ok()?.start, ..*it });
    native.origins = native.origins.iter().filter_map(moved).collect();
    Ok(move |offset| layout.at(offset).expect("a point is at an instruction").start)
}
