//! The interpreter stops each kind of unsafe step, at its instruction.

use kopsc_elf::Object;
use kopsc_isa::{InsnId, Reg};
use kopsc_runtime::FaultKind::{self, *};
use kopsc_runtime::Region::{self, *};
use kopsc_runtime::{Fault, Interpreter, Lacking, Machine};

const MAPS: &str = ".map table array key=4 value=12 max=2
.map locked array key=4 value=8 max=1 lock=4
.map ring ringbuf max=4096
.map sockets sockmap key=4 value=4 max=1
.rodata constants 01020304
";
const RESERVE: &str =
    "lddw %r1, map ring; mov %r2, 8; mov %r3, 0; call ringbuf_reserve; mov %r6, %r0";
const LOCK: &str = "lddw %r1, value locked+4; call spin_lock";

/// Runs statements that `;` separates, on a packet of 20 bytes.
fn run(text: &str) -> (Result<u64, Fault>, Object, Machine) {
    let object =
        Object::from_text("test", &format!("{MAPS}{}\nexit", text.replace(';', "\n"))).unwrap();
    let mut machine = Machine::new(&object).unwrap();
    machine.set_packet(&[7; 20]).unwrap();
    let interpreter = Interpreter::new(&object.programs[0]).unwrap().with_step_limit(1000);
    (interpreter.run(&mut machine), object, machine)
}

/// The fault of the statement that starts with `!`.
#[track_caller]
fn fault(text: &str) -> FaultKind {
    let (result, object, _) = run(&text.replace('!', "\t"));
    let fault = result.unwrap_err();
    let line = &object.programs[0].sources.source(fault.at).unwrap().text;
    assert!(line.contains('\t'), "{fault} in `{line}`");
    fault.kind
}

fn outside(region: Region, offset: i64, size: u64) -> FaultKind {
    OutOfBounds { region, offset, size }
}

fn lookup(map: &str) -> String {
    format!("lddw %r1, map {map}; mov %r2, %r10; add %r2, -4; call map_lookup_elem")
}

#[test]
fn the_last_byte_of_each_region_is_its_last() {
    assert_eq!(fault("ldxb %r0, [%r10-512]; !ldxb %r0, [%r10-513]"), outside(Stack, -513, 1));
    assert_eq!(fault("stdw [%r10-8], 1; !stdw [%r10-7], 1"), outside(Stack, -7, 8));
    let packet = "ldxw %r1, [%r1+0]; ldxw %r0, [%r1+16]";
    assert_eq!(fault(&format!("{packet}; !ldxw %r0, [%r1+17]")), outside(Packet, 17, 4));
    assert_eq!(fault(&format!("{packet}; !stb [%r1-1], 0")), outside(Packet, -1, 1));
    let value = lookup("table");
    assert_eq!(
        fault(&format!("{value}; stb [%r0+11], 1; !stb [%r0+12], 1")),
        outside(Value, 12, 1)
    );
    assert_eq!(
        fault(&format!("{RESERVE}; stb [%r0+7], 1; !stb [%r0+8], 1")),
        outside(Record, 8, 1)
    );
    assert_eq!(fault(&format!("{RESERVE}; !stb [%r0-1], 1")), outside(Record, -1, 1));
}

#[test]
fn numbers_are_no_addresses() {
    assert_eq!(fault("mov %r1, 0; !ldxb %r0, [%r1+8]"), WildPointer(8));
    assert_eq!(fault("mov %r1, -1; !stb [%r1+0], 0"), WildPointer(u64::MAX));
    assert!(matches!(fault("mov32 %r1, %r10; !stb [%r1-1], 0"), WildPointer(_)));
    assert!(matches!(fault("call ktime_get_ns; !ldxw %r0, [%r1+0]"), WildPointer(_)));
}

#[test]
fn pointers_end_with_their_regions() {
    let moved = "ldxw %r6, [%r1+0]; mov %r2, 0; call xdp_adjust_tail; !ldxb %r0, [%r6+0]";
    assert_eq!(fault(moved), Stale(Packet));
    let submit = "mov %r1, %r6; mov %r2, 0; call ringbuf_submit";
    assert_eq!(fault(&format!("{RESERVE}; {submit}; !stb [%r6+0], 1")), Stale(Record));
    let twice = format!("{RESERVE}; {submit}; mov %r1, %r6; !call ringbuf_discard");
    assert!(matches!(fault(&twice), BadArgument { number: 1, .. }));
    let dead = "call local leak; mov %r1, %r0; call local use; exit; \
                leak:; mov %r0, %r10; exit; use:; !stb [%r1-1], 1";
    assert_eq!(fault(dead), Stale(Stack));
}

#[test]
fn some_memory_has_rules() {
    assert_eq!(fault("!stw [%r1+0], 0"), Forbidden(Context));
    assert_eq!(fault("!ldxh %r0, [%r1+0]"), Forbidden(Context));
    assert_eq!(fault("!ldxw %r0, [%r1+20]"), Forbidden(Context));
    assert_eq!(fault("lddw %r1, map table; !stb [%r1+0], 0"), Forbidden(Map));
    assert_eq!(
        fault("lddw %r1, value constants+0; ldxb %r0, [%r1+3]; !stb [%r1+0], 0"),
        Forbidden(Value)
    );
    assert_eq!(
        fault("lddw %r1, value locked+0; stw [%r1+0], 0; !stw [%r1+1], 0"),
        Forbidden(Value)
    );
    assert_eq!(fault("lock add32 [%r10-4], %r0; !lock add [%r10-12], %r0"), Misaligned);
}

#[test]
fn arguments_of_helpers_are_checked() {
    let load = "mov %r2, 0; mov %r3, %r10; add %r3, -8";
    assert_eq!(fault(&format!("{load}; mov %r4, 9; !call xdp_load_bytes")), outside(Stack, -8, 9));
    let huge = outside(Stack, -8, u64::MAX);
    assert_eq!(fault(&format!("{load}; mov %r4, -1; !call xdp_load_bytes")), huge);
    assert_eq!(
        fault("lddw %r1, map table; mov %r2, %r10; !call map_lookup_elem"),
        outside(Stack, 0, 4)
    );
    for (text, argument) in [
        (format!("{load}; mov %r4, 0; !call xdp_load_bytes"), 4),
        ("add %r1, 4; !call xdp_get_buff_len".into(), 1),
        (lookup("ring").replace("call", "!call"), 1),
        ("lddw %r1, map constants; !call map_delete_elem".into(), 1),
        ("lddw %r1, value locked+0; !call spin_lock".into(), 1),
        ("lddw %r1, value locked+4; !call spin_unlock".into(), 1),
    ] {
        assert!(matches!(fault(&text), BadArgument { number, .. } if number == argument), "{text}");
    }
    assert_eq!(fault(&format!("{LOCK}; {}", LOCK.replace("call", "!call"))), Deadlock);
}

#[test]
fn runs_end() {
    assert_eq!(fault("again:; !ja again"), StepLimit(1000));
    assert_eq!(fault("call local f; exit; f:; !call local f"), TooDeep);
}

#[test]
fn what_the_runtime_lacks_is_named() {
    let lacking = fault("mov %r2, %r10; add %r2, -64; mov %r3, 64; !call fib_lookup");
    assert_eq!(lacking, FaultKind::Lacking(Lacking::Result("bpf_fib_lookup")));
    assert!(lacking.to_string().contains("`bpf_fib_lookup`"));
    let message = fault(&lookup("sockets").replace("call", "!call")).to_string();
    assert!(message.contains("`sockets`") && message.contains("only redirect"), "{message}");
}

#[test]
fn globals_that_the_kernel_manages_stop_only_the_run_that_uses_them() {
    let text = format!("{MAPS}mov %r0, 0\nlddw %r1, value constants+0\nexit");
    let mut object = Object::from_text("test", &text).unwrap();
    let constants = object.maps.values_mut().iter_mut().find(|map| map.data.is_some()).unwrap();
    constants.def.special = kopsc_platform::Special::Unmodelled("a `bpf_timer`".into());
    let mut machine = Machine::new(&object).unwrap();
    let fault = Interpreter::new(&object.programs[0]).unwrap().run(&mut machine).unwrap_err();
    assert!(fault.at == InsnId(1) && fault.to_string().contains("bpf_timer"), "{fault}");
}

#[test]
fn the_current_task_is_process_1_unless_a_scenario_says_otherwise() {
    assert_eq!(run("call get_current_pid_tgid").0, Ok(1 << 32 | 1));
}

#[test]
fn held_records_and_locks_are_counted() {
    assert_eq!(run(&format!("{RESERVE}; {LOCK}")).2.leaked(), 2);
    let release = "mov %r1, %r6; call ringbuf_discard; lddw %r1, value locked+4; call spin_unlock";
    assert_eq!(run(&format!("{RESERVE}; {LOCK}; {release}")).2.leaked(), 0);
}

#[test]
fn a_callee_has_a_zeroed_frame_and_reaches_its_callers() {
    let text = "mov %r6, 1; mov %r1, %r10; call local f; mov %r1, %r10; call local f; \
                ldxdw %r0, [%r10-8]; add %r0, %r6; exit; \
                f:; ldxdw %r6, [%r10-8]; add %r6, 20; stxdw [%r10-8], %r6; lock add [%r1-8], %r6";
    assert_eq!(run(text).0, Ok(41));
}

#[test]
fn the_observer_sees_the_registers_before_each_instruction() {
    let object = Object::from_text("test", "lddw %r0, 5\nadd %r0, 1\nexit").unwrap();
    let (mut machine, mut seen) = (Machine::new(&object).unwrap(), Vec::new());
    let interpreter = Interpreter::new(&object.programs[0]).unwrap();
    interpreter.observe(&mut machine, |at, regs| seen.push((at, regs[Reg::R0]))).unwrap();
    assert_eq!(seen, [(InsnId(0), 0), (InsnId(2), 5), (InsnId(3), 6)]);
}
