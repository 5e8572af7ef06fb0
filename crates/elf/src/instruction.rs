//! Native code as text: what the disassemblers of both targets take and give.

use crate::RelocKind;

/// A machine instruction, or bytes that are none.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Instruction {
    /// Its offset in the code.
    pub offset: u32,
    /// Its size in bytes.
    pub size: u32,
    /// It as the GNU assembler spells it. With a `target`, this ends where that operand starts.
    pub text: String,
    /// The offset that it branches to, calls or takes the address of, unless a [`Reference`] names
    /// that. It may lie outside the code.
    pub target: Option<i64>,
    /// The text that follows the `target`.
    pub rest: String,
}

/// A relocation, with its target by name.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Reference {
    pub offset: u32,
    pub kind: RelocKind,
    pub symbol: String,
    pub addend: i64,
}

impl Instruction {
    /// Bytes that are no instruction.
    pub fn data(offset: u32, bytes: &[u8]) -> Self {
        let numbers: Vec<_> = bytes.iter().map(|byte| format!("{byte:#04x}")).collect();
        let text = format!(".byte {}", numbers.join(", "));
        Self { offset, size: bytes.len() as u32, text, target: None, rest: String::new() }
    }
}

impl Reference {
    /// The first of `references`, which ascend, that lies in `size` bytes from `offset`.
    pub fn within(references: &[Self], offset: u32, size: u32) -> Option<&Self> {
        let next = references.get(references.partition_point(|it| it.offset < offset))?;
        (next.offset.checked_sub(offset)? < size).then_some(next)
    }

    /// The address `further` bytes past its value, as an assembler's expression.
    pub fn expression(&self, further: i64) -> String {
        match self.addend.wrapping_add(further) {
            0 => self.symbol.clone(),
            addend @ 1.. => format!("{}+{addend:#x}", self.symbol),
            addend => format!("{}-{:#x}", self.symbol, addend.unsigned_abs()),
        }
    }
}
