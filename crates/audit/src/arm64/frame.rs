//! The stack pointer, the frame pointer and the return address, at one instruction.
//!
//! A place on the stack is named by its *depth*: how far it lies below the stack pointer of the
//! function's start.

use super::insn::{Access, Action, FP, Insn, LR, Register, SP};
use crate::Problem;

const STACK_ALIGN: u32 = 16;
/// The bytes of a saved `x29` and `x30`.
const RECORD: i64 = 16;

/// Where the caller's `x29` and `x30` are. The return address is signed with the stack pointer, so
/// each later stage remembers the depth at which that was done.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Link {
    /// In their registers, as the caller left them.
    #[default]
    Untouched,
    /// In their registers.
    Signed { signed_at: u32 },
    /// In a record on the stack. `x29` points to it once it `is_linked`.
    Saved { signed_at: u32, record: i64, is_linked: bool },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Frame {
    /// That of the stack pointer.
    pub depth: u32,
    link: Link,
}

impl Frame {
    pub fn after(mut self, insn: &Insn) -> Result<Self, Problem> {
        match (insn.action, self.link) {
            (Action::Add { to: SP, from: SP, amount }, _) => self.move_by(amount)?,
            (Action::Add { to: FP, from: SP, amount }, Link::Saved { signed_at, record, .. })
                if i64::from(self.depth) - amount == record =>
            {
                self.link = Link::Saved { signed_at, record, is_linked: true };
            }
            (Action::Access(access), _) => self.access(access, insn)?,
            (Action::Sign, Link::Untouched) => self.link = Link::Signed { signed_at: self.depth },
            (Action::Sign, _) => return Err("signs the return address twice"),
            (Action::Authenticate, Link::Signed { signed_at }) if signed_at == self.depth => {
                self.link = Link::Untouched;
            }
            (Action::Authenticate, _) => return Err("authenticates what was not signed so"),
            (Action::Call(_), Link::Saved { is_linked: true, .. }) => {}
            (Action::Call(_), _) => return Err("calls without a frame record"),
            (Action::Return, _) if self.depth != 0 => {
                return Err("returns with its stack unbalanced");
            }
            (Action::Return, Link::Untouched) => {}
            (Action::Return, _) => return Err("returns before it has restored its return address"),
            _ => self.check_results(insn)?,
        }
        match self.link {
            Link::Saved { record, .. } if record > self.depth.into() => {
                Err("pops its frame record")
            }
            _ => Ok(self),
        }
    }

    fn move_by(&mut self, amount: i64) -> Result<(), Problem> {
        let depth = u32::try_from(i64::from(self.depth) - amount);
        self.depth = depth.map_err(|_| "pops more than was pushed")?;
        if self.depth.is_multiple_of(STACK_ALIGN) { Ok(()) } else { Err("misaligns the stack") }
    }

    fn check_results(&self, insn: &Insn) -> Result<(), Problem> {
        insn.results.into_iter().flatten().try_for_each(|register| self.check_write(register))
    }

    fn check_write(&self, register: Register) -> Result<(), Problem> {
        match (register, self.link) {
            (SP, _) => Err("moves the stack pointer by an unknown amount"),
            (FP, _) => Err("uses x29 as other than the frame pointer"),
            (LR, Link::Untouched | Link::Signed { .. }) => Err("destroys the return address"),
            _ => Ok(()),
        }
    }

    /// The depth of an access's lowest byte, if it is known to be on the stack.
    fn place(&self, access: Access) -> Option<i64> {
        let base = match (access.base, self.link) {
            (SP, _) => self.depth.into(),
            (FP, Link::Saved { record, is_linked: true, .. }) => record,
            _ => return None,
        };
        Some(base - access.offset?)
    }

    fn access(&mut self, access: Access, insn: &Insn) -> Result<(), Problem> {
        let (place, before) = (self.place(access), self.depth);
        match access.step {
            Some(step) if access.base == SP => self.move_by(step)?,
            Some(_) => self.check_write(access.base)?,
            None => {}
        }
        let Some(place) = place else { return self.check_results(insn) };
        if place > self.depth.max(before).into() {
            return Err("uses the red zone");
        }
        let (stored, is_record) = (i64::from(access.stored), access.is_record);
        match self.link {
            _ if stored > 0 && place < stored => return Err("writes its caller's frame"),
            Link::Signed { signed_at } if is_record && stored > 0 => {
                self.link = Link::Saved { signed_at, record: place, is_linked: false };
            }
            Link::Saved { signed_at, record, .. }
                if is_record && (stored, place) == (0, record) =>
            {
                self.link = Link::Signed { signed_at };
            }
            Link::Saved { record, .. }
                if stored > 0 && place > record - RECORD && place - stored < record =>
            {
                return Err("overwrites its frame record");
            }
            _ => self.check_results(insn)?,
        }
        Ok(())
    }
}
