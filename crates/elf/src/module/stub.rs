//! The BPF program that enters a program's native code. [`kopsc_platform::stub`] is the contract.
//!
//! Its usual path holds only what the kernel's verifier insists on. What that would have recorded of
//! the real program is in the module's table, and the loader records it of the stub.

use kopsc_isa::text::{NoNames, assemble};
use kopsc_isa::{MapId, Slot};
use kopsc_platform::stub::{Entering, MAX_TRIES, TailCall};
use kopsc_platform::{Attach, MapType, ProgramType};

use super::{Description, ModuleProgram};

/// The most maps that one program may name.
const MAX_MAPS: usize = 64;
/// The most tail calls that the kernel turns into direct jumps.
const MAX_DIRECT: usize = 1024;
const BPF_TAIL_CALL: u32 = 12;

/// No context has the address 1, but the verifier cannot tell, and so sees this write to the packet.
/// The kernel then starts each run by making the packet its own.
const SHOW_WRITE: &str = "
    jne %r1, 1, start
    ldxw %r2, [%r1+76]
    ldxw %r3, [%r1+80]
    mov %r4, %r2
    add %r4, 1
    mov %r0, 0
    jgt %r4, %r3, +1
    stxb [%r2+0], %r0
    exit
    start:";

impl Description {
    /// The stub of one of its programs, unless that has more tail calls than jumps can span. Maps
    /// are named by their ids, and a call of the entry has 0 for its id and 1 for its module's BTF.
    pub fn stub(&self, program: &ModuleProgram) -> Option<Vec<Slot>> {
        use ProgramType::{LwtXmit, SchedAct, SchedCls, SkSkb};
        let mut text = Text::default();
        let unshares = matches!(program.hook.program_type, SchedCls | SchedAct | LwtXmit | SkSkb);
        if program.needs.writes_packet && unshares {
            text.line(SHOW_WRITE);
        }
        if program.needs.tail_calls.is_empty() {
            text.line("call kfunc 0");
        } else {
            text.enter_with_tail_calls(program);
        }
        // Only such a program's result is used whole, and a gate or a request leaves it 32 bits.
        let is_narrow = program.lines.is_some() || !program.needs.tail_calls.is_empty();
        if is_narrow && program.hook.attach == Attach::ModifyReturn {
            text.line("movsx3264 %r0, %r0");
        }
        text.name(&self.named_maps(program));
        text.clamp(program.returns);
        text.line("done:\n exit");
        let mut slots = assemble(&text.0, &NoNames).ok()?.slots;
        let is_entry =
            |slot: &&mut Slot| (slot.opcode, slot.src) == (Slot::CALL, Slot::SRC_KERNEL_CALL);
        slots.iter_mut().filter(is_entry).for_each(|call| call.offset = 1);
        Some(slots)
    }

    /// First come those whose naming ties a program to them. An arena would cost a register.
    fn named_maps(&self, program: &ModuleProgram) -> Vec<MapId> {
        use MapType as M;
        let arrays = program.needs.tail_calls.iter().map(|call| call.map);
        let mut maps = program.needs.maps.clone();
        maps.extend(arrays);
        let rank = |id: MapId| {
            let map = self.maps.get(id.0 as usize).filter(|map| !map.is_template)?;
            match map.def.map_type {
                M::ARENA => None,
                M::PROG_ARRAY | M::CGROUP_STORAGE | M::PERCPU_CGROUP_STORAGE => Some(0),
                M::DEVMAP | M::DEVMAP_HASH | M::CPUMAP => Some(1),
                _ => Some(2),
            }
        };
        let mut ranked = Vec::from_iter(maps.into_iter().filter_map(|id| Some((rank(id)?, id))));
        ranked.sort();
        ranked.into_iter().map(|(_, id)| id).take(MAX_MAPS).collect()
    }
}

#[derive(Default)]
struct Text(String);

/// How a stub with tail calls keeps its context.
struct Frame {
    save: String,
    restore: String,
    /// Sets the entry's second argument.
    state: String,
}

impl Frame {
    /// The verifier sizes a frame by its lowest access, so the context lies below the state.
    fn new(state_bytes: u32) -> Self {
        let place = format!("[%r10-{}]", state_bytes + 8);
        match state_bytes {
            0 => Self {
                save: "mov %r6, %r1".into(),
                restore: "mov %r1, %r6".into(),
                state: "".into(),
            },
            _ => Self {
                save: format!("stxdw {place}, %r1"),
                restore: format!("ldxdw %r1, {place}"),
                state: format!("mov %r2, %r10\n add %r2, -{state_bytes}"),
            },
        }
    }
}

impl Text {
    fn line(&mut self, line: impl AsRef<str>) {
        self.0.extend([line.as_ref(), "\n"]);
    }

    /// Each try has code of its own, so no run pays for a counter.
    fn enter_with_tail_calls(&mut self, program: &ModuleProgram) {
        let (frame, calls) = (Frame::new(program.needs.state_bytes), &program.needs.tail_calls);
        let enter =
            |why: Entering| format!("{}\n mov %r3, {}\n call kfunc 0", frame.state, why as u32);
        self.line(&frame.save);
        self.line(enter(Entering::Start));
        for attempt in 1..=MAX_TRIES {
            self.line("mov %r4, %r0\n arsh %r4, 32\n jsle %r4, 0, verdict");
            self.line(&frame.restore);
            let is_direct = attempt == 1 && calls.len() <= MAX_DIRECT;
            let calls = calls.iter().map(|&TailCall { map, index }| TailCall {
                map,
                index: index.filter(|_| is_direct),
            });
            self.dispatch(attempt, &Vec::from_iter((1..).zip(calls)));
            self.line(format!("failed{attempt}:\n {}", frame.restore));
            self.line(enter(if attempt < MAX_TRIES { Entering::Resume } else { Entering::Finish }));
        }
        self.line("verdict:");
    }

    /// A binary search for the request's number, which is in `r4`.
    fn dispatch(&mut self, attempt: u32, calls: &[(usize, TailCall)]) {
        let Some(&(_, first)) = calls.first() else { return };
        if calls.iter().all(|&(_, call)| call == first) {
            self.line(format!("lddw %r2, map {}", first.map.0));
            self.line(first.index.map_or("mov32 %r3, %r0".into(), |at| format!("mov32 %r3, {at}")));
            return self.line(format!("call {BPF_TAIL_CALL}\n ja failed{attempt}"));
        }
        let (lower, upper) = calls.split_at(calls.len() / 2);
        let number = upper[0].0;
        self.line(format!("jsge %r4, {number}, from{number}_{attempt}"));
        self.dispatch(attempt, lower);
        self.line(format!("from{number}_{attempt}:"));
        self.dispatch(attempt, upper);
    }

    /// The verifier takes note of the maps, then finds that the jump is always taken, and drops both.
    fn name(&mut self, maps: &[MapId]) {
        if !maps.is_empty() {
            self.line("jge %r0, 0, named");
            maps.iter().for_each(|map| self.line(format!("lddw %r1, map {}", map.0)));
            self.line("named:");
        }
    }

    /// The result is in its range already, and the verifier must see that.
    fn clamp(&mut self, returns: Option<(i32, i32)>) {
        match returns {
            None => {}
            Some((least, most)) if least == most => self.line(format!("mov %r0, {least}")),
            Some((0, mask @ (1 | 3))) => self.line(format!("and32 %r0, {mask}")),
            // The range of a security hook, whose usual answer is its top, 0.
            Some((least, most)) => self.line(format!(
                "jeq32 %r0, {most}, done\n jsgt32 %r0, {most}, +1\n jsge32 %r0, {least}, done\n \
                 mov %r0, {least}"
            )),
        }
    }
}
