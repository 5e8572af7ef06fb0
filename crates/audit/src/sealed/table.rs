//! An entry's gate against its object table: each slot starts empty, and unwinding hands each that is
//! not to its own function before it reports the cancellation.

use kopsc_elf::{Native, Slot};
use kopsc_platform::Import;
use kopsc_platform::cancel::{Service, run};

use super::state::{State, Value};
use super::step::{Convention, Effect, Reg};
use crate::Problem;

const WORD: u32 = 8;

/// That of the gate which starts at this offset in the text.
pub(crate) fn table(native: &Native, gate: u32) -> Option<&[Slot]> {
    native.claims.tables.iter().find(|table| table.gate == gate).map(|table| &table.slots[..])
}

/// Before the call of the body, which may fill any slot.
pub(super) fn lend(
    slots: &[Slot],
    convention: &Convention,
    state: &mut State,
) -> Result<(), Problem> {
    let mut end = run::SLOTS;
    for slot in slots {
        let record = state.registers[convention.record];
        let (true, Value::At((base, start))) = (slot.offset == end, record) else {
            return Err("has an object table that is not the rest of its record");
        };
        end = slot.end();
        for offset in (slot.offset..end).step_by(WORD as usize) {
            let word = (base, start + i64::from(offset));
            if base != convention.sp || state.word(word) != Value::Number(0) {
                return Err("calls its body with a slot that is not empty");
            }
            state.set_word(word, Value::Held(offset));
        }
    }
    Ok(())
}

/// On the side of a branch where a register is 0.
pub(super) fn find_empty(state: &mut State, register: Reg) {
    if let Value::Held(offset) = state.registers[register] {
        state.owed.remove(&offset);
    }
}

/// Before an effect, which pays a debt if it stores to the debt's word with its amount at hand.
pub(super) fn pay(slots: &[Slot], state: &mut State, effect: Effect) {
    let Effect::Store { to: Some(place), .. } = effect else { return };
    let (Value::Held(offset), 0) = (state.registers[place.base], place.offset) else { return };
    if slots.contains(&Slot { offset, release: None })
        && state.registers.contains(&Value::Held(offset + WORD))
    {
        state.owed.remove(&offset);
    }
}

/// Before a call of an import.
pub(super) fn release(
    slots: &[Slot],
    convention: &Convention,
    state: &mut State,
    import: Import,
) -> Result<(), Problem> {
    let is_released = match (import, state.registers[convention.first_argument]) {
        (Import::Service(Service::Cancelled), _) if state.owed.is_empty() => true,
        (Import::Service(Service::Cancelled), _) => {
            return Err("reports a cancellation before it has released each slot");
        }
        (_, Value::Held(offset)) => {
            slots.contains(&Slot { offset, release: Some(import) }) && state.owed.remove(&offset)
        }
        _ => false,
    };
    is_released.then_some(()).ok_or("releases other than what its object table says")
}
