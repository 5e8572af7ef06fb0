//! Applies CO-RE relocations to instructions.

use std::collections::HashMap;

use kopsc_btf::core::{Access, Failure, Patch, Relocator};
use kopsc_btf::{Btf, CoreKind, Ext};
use kopsc_isa::Slot;

use super::code::{Code, SLOT};
use super::file::{File, damaged};
use super::{ReadError, Result};
use crate::{Kernel, Unlinked};

pub(super) fn relocate(
    code: &mut Code,
    file: &File,
    btf: &Btf,
    ext: &Ext,
    kernel: &dyn Kernel,
) -> Result<()> {
    let needs_kernel = |kind| kind != CoreKind::LocalTypeId;
    let mut records = ext.sections.values().flat_map(|info| &info.relocations);
    let target = records.any(|record| needs_kernel(record.kind)).then(|| kernel.types());
    let mut relocator = Relocator::new(btf, target.flatten().unwrap_or(btf), file.big_endian);
    let mut pending = ext
        .sections
        .iter()
        .map(|(&name, info)| (name, &info.relocations))
        .collect::<HashMap<_, _>>();
    for (&index, section) in code.iter_mut() {
        for record in pending.remove(file.sections[index].name).into_iter().flatten() {
            let at = record.offset as usize / Slot::BYTES;
            if u64::from(record.offset) % SLOT != 0 || at >= section.slots.len() {
                return Err(damaged("a CO-RE relocation is at no instruction"));
            }
            section.relocated.extend(record.kind.is_of_field().then_some(at));
            section.from_kernel.extend(needs_kernel(record.kind).then_some(at));
            let outcome = match relocator.resolve(record) {
                Ok(patch) => apply(&mut section.slots[at..], patch)?,
                Err(Failure::Btf(error)) => return Err(error.into()),
                Err(failure @ Failure::Malformed { .. }) => return Err(damaged(failure)),
                Err(Failure::TooComplex) => return Err(ReadError::TooManyRelocations),
                Err(failure) => Some(missing(&failure)),
            };
            section.unlinked.extend(outcome.map(|why| (at, why)));
        }
    }
    // Left as they are, these instructions would read the wrong fields.
    match pending.into_iter().filter(|(_, records)| !records.is_empty()).map(|e| e.0).min() {
        Some(name) => {
            Err(damaged(format!("it has CO-RE relocations for `{name}`, and no such code")))
        }
        None => Ok(()),
    }
}

fn missing(failure: &Failure) -> Unlinked {
    let help = match failure {
        Failure::OtherSize { .. } => "read it with `BPF_CORE_READ_BITFIELD`, which takes any size",
        _ if failure.is_missing() => {
            "test for it first with `bpf_core_field_exists`, `bpf_core_type_exists` or \
             `bpf_core_enum_value_exists`, or name the right kernel with `--btf`"
        }
        _ => "start the access from a named type that only one of the kernel's fits",
    };
    Unlinked::Missing { message: failure.to_string(), help: help.into() }
}

/// Patches the first slot, or says why it must never run.
fn apply(slots: &mut [Slot], patch: Patch) -> Result<Option<Unlinked>> {
    // The low bits of an opcode are its class, and for arithmetic the next one means a register.
    let is_immediate = |slot: &Slot| matches!(slot.opcode & 0xf, 4 | 7);
    let is_access = |slot: &Slot| matches!(slot.opcode & 7, 1..=3);
    let check = |held: u64| match patch.original {
        Some(original) if original != held => Err(damaged(format!(
            "an instruction holds {held} where its CO-RE relocation expects {original}"
        ))),
        _ => Ok(()),
    };
    match slots {
        [low, high, ..] if low.opcode == Slot::LOAD_WIDE && low.src == 0 => {
            check(u64::from(high.imm as u32) << 32 | u64::from(low.imm as u32))?;
            (low.imm, high.imm) = (patch.value as i32, (patch.value >> 32) as i32);
        }
        [slot, ..] if is_immediate(slot) => {
            check(i64::from(slot.imm) as u64)?;
            slot.imm = patch.value as i32;
        }
        [slot, ..] if is_access(slot) => {
            check(i64::from(slot.offset) as u64)?;
            return access(slot, patch);
        }
        _ => return Err(damaged("a CO-RE relocation is on an instruction that cannot take one")),
    }
    Ok(None)
}

fn access(slot: &mut Slot, patch: Patch) -> Result<Option<Unlinked>> {
    const SIZE_BITS: u8 = 0x18;
    let size_bits = |bytes| [4, 2, 1, 8].iter().position(|&n| n == bytes).map(|at| (at as u8) << 3);
    let Ok(offset) = i16::try_from(patch.value) else {
        return Ok(Some(Unlinked::Missing {
            message: format!("the kernel has the field at offset {}, out of reach", patch.value),
            help: "read it with `BPF_CORE_READ`".into(),
        }));
    };
    slot.offset = offset;
    match patch.access {
        Access::Same => {}
        Access::Refused(failure) => return Ok(Some(missing(&failure))),
        Access::Resized { from, to } => match size_bits(to) {
            Some(bits) if size_bits(from) == Some(slot.opcode & SIZE_BITS) => {
                slot.opcode = slot.opcode & !SIZE_BITS | bits;
            }
            _ => {
                return Ok(Some(Unlinked::Missing {
                    message: format!(
                        "the field has {from} bytes in the program and {to} in the kernel, and \
                         this access cannot be resized"
                    ),
                    help: "read the whole field, or use `BPF_CORE_READ`".into(),
                }));
            }
        },
    }
    Ok(None)
}
