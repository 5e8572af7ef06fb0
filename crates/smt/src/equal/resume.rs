//! A request for a tail call, and the way back into the entry if it fails.

use kopsc_isa::FuncId;
use kopsc_platform::stub::Entering;

use super::code::origin;
use super::memory::Address;
use super::path::Path;
use super::prover::{Progress, Prover, mismatch};
use super::source::{Callee, Op, STATE, Slot, Value};
use crate::circuit::constant;
use crate::prove::lift::Flow;

/// The bytes of the state count as private ones of the machine's frame, from this offset on.
const STATE_CELLS: i64 = 1 << 32;

impl Prover<'_> {
    /// The private byte that an address in the state is. Where the bytecode makes a request, its slot
    /// has the state's address, however little is still known of that.
    pub fn in_state(&mut self, path: &Path, at: Address) -> Option<i64> {
        let (source, size) = (&self.task.source, self.task.pair.needs.state_bytes);
        source.has_requests.then_some(())?;
        let is_asking = matches!(source.ops[path.bytecode.at], Op::Call(_, Callee::Stub(_), _));
        let state = if is_asking {
            Value::Slot(STATE)
        } else {
            Value::First(self.convention.argument(1, true))
        };
        let state = self.value(&path.bytecode, state);
        let start = self.names.address(&self.circuit, &state);
        let offset = at.offset.checked_sub(start.offset).filter(|_| at.root == start.root)?;
        (0..size.into()).contains(&offset).then(|| STATE_CELLS + offset)
    }

    /// The machine is at a return. Leaves a path in `open` for each reason to enter it again, on which
    /// the bytecode has the reason in `dst` and has come to the step `back`.
    pub fn request(
        &mut self,
        path: &mut Path,
        (request, dst, back): (Value, Slot, usize),
        open: &mut Vec<Path>,
    ) -> Progress {
        self.leave(path, request)?;
        let (asked, known) = (path.clone(), self.circuit.known.clone());
        let convention = self.convention;
        let mut same = vec![convention.stack_pointer()];
        same.extend([0, 1].map(|place| convention.argument(place, true)));
        same.extend(self.task.gating.map(|_| convention.record()));
        for entering in [Entering::Resume, Entering::Finish].map(|it| constant(it as u64)) {
            *path = asked.clone();
            self.turn_to(known.clone());
            for (reg, word) in path.machine.registers.iter_mut().enumerate() {
                *word = if same.contains(&reg) { self.first[reg] } else { self.circuit.word(64) };
            }
            path.machine.registers[convention.argument(2, true)] = entering;
            self.note_what_to_restore(path);
            path.machine.frame.retain(|&offset, _| offset >= STATE_CELLS);
            (path.machine.at, path.flags) = (self.task.start as usize, None);
            (path.has_moved, path.has_left) = (true, false);
            (path.bytecode.registers[dst], path.bytecode.at) = (entering, path.bytecode.at + 1);
            self.zero_shared_bytes(path);
            self.advance(path, &|at| at == back)?;
            self.pass_prologue(path)?;
            open.push(Path { known: self.circuit.known.clone(), ..path.clone() });
        }
        Ok(())
    }

    /// Runs the code that is said to stand for the first instruction or for none, while its way is clear.
    fn pass_prologue(&mut self, path: &mut Path) -> Progress {
        let pair = self.task.pair;
        let first = pair.program.code().functions()[FuncId::ENTRY].start;
        while origin(pair.native, path.machine.at as u32).is_none_or(|insn| insn == first) {
            let insn = self.instruction(path.machine.at)?;
            if !matches!(insn.flow, Flow::Next | Flow::Jump(_) | Flow::Branch(..)) {
                break;
            }
            if let (Some(jumps), Flow::Branch(_, target)) = (self.machine_step(path)?, insn.flow) {
                let Some(jumps) = self.decide(jumps)? else {
                    return mismatch("the code may not go on where it has asked for a tail call");
                };
                path.machine.at = if jumps { target } else { insn.next } as usize;
            }
        }
        Ok(())
    }
}
