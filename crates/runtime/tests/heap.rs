//! Heaps and cancellation in the interpreter, and the services that both engines share.

use std::time::Duration;

use kopsc_elf::Object;
use kopsc_platform::cancel::Cause;
use kopsc_platform::heap::{CLAIM, SETTLE, SUPPLY, UNUSED_BYTES};
use kopsc_runtime::{Ending, Fault, FaultKind, Heap, Interpreter, Machine, NoMemory};

const HEAP: &str = ".heap; .global word 8 2a; .lock lock";
const MAPS: &str = ".map locked array key=4 value=8 max=1 lock=4; .map ring ringbuf max=4096; \
                    .map table hash key=4 value=8 max=8";
const XDP_PASS: u64 = 2;

struct Subject {
    object: Object,
    machine: Machine,
}

impl Subject {
    /// Statements that `;` separates. The one that starts with `!` is marked.
    fn new(text: &str) -> Self {
        let calls = [("claim", CLAIM), ("settle", SETTLE), ("supply", SUPPLY)];
        let numbered =
            |text: String, (name, id)| text.replace(&format!("call {name}"), &format!("call {id}"));
        let text = calls.into_iter().fold(format!("{text}; exit"), numbered);
        let object =
            Object::from_text("test", &text.replace(';', "\n").replace('!', "\t")).unwrap();
        let mut machine = Machine::new(&object).unwrap();
        machine.set_time_limit(Duration::from_micros(10));
        machine.add_socket("udp:53".parse().unwrap()).unwrap();
        Self { object, machine }
    }

    fn try_run(&mut self) -> Result<u64, Fault> {
        Interpreter::new(&self.object.programs[0]).unwrap().strict().run(&mut self.machine)
    }

    #[track_caller]
    fn run(&mut self) -> u64 {
        let result = self.try_run().unwrap();
        assert_eq!(self.machine.ending(), Ending::Returned);
        result
    }

    /// Runs it, and expects a cancellation at the marked statement.
    #[track_caller]
    fn cancelled(&mut self) -> (Cause, u64) {
        let result = self.try_run().unwrap();
        let Ending::Cancelled(point) = self.machine.ending() else { panic!("it gave {result}") };
        let line = &self.object.programs[0].sources.source(point.insn.unwrap()).unwrap().text;
        assert!(line.contains('\t'), "cancelled in `{line}`");
        (point.cause, result)
    }

    fn heap(&mut self) -> &mut Heap {
        self.machine.heap_mut().unwrap()
    }

    fn global(&mut self, name: &str) -> u64 {
        let offset = self.heap().global(name).unwrap().start;
        self.heap().word(offset).unwrap()
    }
}

fn with_heap(text: &str) -> Subject {
    Subject::new(&format!("{HEAP}; {MAPS}; {text}"))
}

const TAKE_LOCK: &str = "lddw %r1, heap lock; mov %r2, 0; mov %r3, 1; mov %r4, -1; call claim";

fn find_socket(port: u16) -> String {
    format!(
        "stdw [%r10-16], 0; sth [%r10-6], {}; mov %r2, %r10; add %r2, -16; mov %r3, 12; \
         mov %r4, -1; mov %r5, 0; call sk_lookup_udp",
        port.swap_bytes()
    )
}

#[test]
fn the_heap_persists_and_only_the_low_bits_of_a_pointer_count() {
    let mut subject = with_heap(
        "lddw %r1, heap word; lddw %r2, 0x7700000000; xor %r1, %r2; mov %r2, 1; \
         lock add [%r1+3], %r2; ldxdw %r0, [%r1+0]",
    );
    assert_eq!([subject.run(), subject.run()], [43, 44]);
    let offset = subject.heap().global("word").unwrap().start;
    subject.heap().write(offset, &[7]).unwrap();
    assert_eq!(subject.run(), 8);
}

#[test]
fn user_space_reaches_only_what_has_memory() {
    let mut subject = with_heap("mov %r0, 0");
    let heap = subject.heap();
    let [fixed] = &heap.backed().collect::<Vec<_>>()[..] else { panic!() };
    assert_eq!(heap.read(fixed.start, 8), Ok(&b"KFLEXHP1"[..]));
    assert_eq!(heap.word(fixed.end - 8), Ok(0));
    for (offset, len) in [(0, 1), (fixed.start - 1, 2), (fixed.end - 7, 8), (u64::MAX, 2)] {
        assert_eq!(heap.read(offset, len), Err(NoMemory { offset, len }));
        assert_eq!(heap.write(offset, &vec![1; len]), Err(NoMemory { offset, len }));
    }
    assert!(heap.read(fixed.start, usize::MAX).is_err() && heap.global("other").is_none());
}

#[test]
fn an_access_without_memory_cancels() {
    for access in [
        "mov %r1, 0; !ldxb %r0, [%r1+8]",
        "mov %r1, -1; !stb [%r1+1], 0",
        "mov %r1, 0; !ldxb %r0, [%r1-1]",
        "mov %r1, 0; mov %r2, 1; !lock add [%r1+0], %r2",
        "mov %r1, 8; mov %r2, 0; mov %r3, 1; mov %r4, 1; !call claim",
        "lddw %r1, map table; mov %r2, 0; !call map_lookup_elem",
        "lddw %r1, map ring; lddw %r2, heap word; mov %r3, 4096; mov %r4, 0; !call ringbuf_output",
    ] {
        assert_eq!(with_heap(access).cancelled(), (Cause::Fault, XDP_PASS), "{access}");
    }
}

#[test]
fn a_number_with_the_bits_of_an_address_is_none() {
    let numbers = [
        "mov %r1, %r10; or %r1, 0",
        "lddw %r2, value locked+0; stxw [%r2+0], %r10; mov %r1, %r10; rsh %r1, 32; lsh %r1, 32",
        "stxdw [%r10-16], %r10; ldxb %r2, [%r10-16]; stxb [%r10-16], %r2; ldxdw %r1, [%r10-16]",
        "mov %r1, %r10; add %r1, %r10; sub %r1, %r10",
    ];
    for number in numbers {
        let text = format!("{number}; !stb [%r1-1], 1");
        assert_eq!(with_heap(&text).cancelled().0, Cause::Fault, "{number}");
    }
    let pointer = "mov %r1, -8; add %r1, %r10; stxdw [%r10-16], %r1; mov %r1, %r10; call local f; \
                   stdw [%r0+0], 5; ldxdw %r0, [%r10-8]; exit; f:; ldxdw %r0, [%r1-16]";
    assert_eq!(with_heap(pointer).run(), 5);
}

#[test]
fn what_is_unsafe_without_a_heap_is_so_with_one() {
    let fault = |text: &str| with_heap(text).try_run().unwrap_err().kind;
    let lookup = "lddw %r1, map table; lddw %r2, heap word; call map_lookup_elem";
    assert_eq!(fault(&format!("{lookup}; ldxb %r0, [%r0+1]")), FaultKind::WildPointer(1));
    assert_eq!(fault("lddw %r1, heap word; stxdw [%r1+0], %r10"), FaultKind::PointerInHeap);
    assert_eq!(fault(TAKE_LOCK), FaultKind::Leaked("lock of the heap"));
    assert!(matches!(fault("ldxw %r1, [%r1+0]; stb [%r1+14], 0"), FaultKind::OutOfBounds { .. }));
    assert!(matches!(fault("or %r1, 0; call xdp_get_buff_len"), FaultKind::BadArgument { .. }));
    let tested = format!("{lookup}; mov %r1, %r0; jne %r0, 0, exit; !ldxb %r0, [%r1+1]");
    assert_eq!(with_heap(&tested).cancelled().0, Cause::Fault);
}

#[test]
fn unwinding_releases_everything_and_only_a_count_of_its_own_says_so() {
    let hold = format!(
        "{}; {TAKE_LOCK}; lddw %r1, map ring; mov %r2, 8; mov %r3, 0; call ringbuf_reserve; \
         lddw %r1, value locked+4; call spin_lock; mov %r0, 0",
        find_socket(53)
    );
    let mut subject = with_heap(&hold);
    Interpreter::new(&subject.object.programs[0]).unwrap().run(&mut subject.machine).unwrap();
    assert_eq!(subject.machine.leaked(), 4);

    let mut subject = with_heap(&format!("{hold}; call local f; exit; f:; again:; !ja again"));
    subject.machine.stop_when_cancelled(false);
    // The ring has room for only 255 records that are not given back.
    for _ in 0..300 {
        assert_eq!(subject.cancelled(), (Cause::Time, XDP_PASS));
        assert_eq!((subject.machine.leaked(), subject.global("lock")), (0, 0));
        assert!(subject.machine.drain_records().is_empty());
    }
}

#[test]
fn a_debt_is_paid_once() {
    let settle = "lddw %r1, heap lock+3; call settle";
    let text = format!("{TAKE_LOCK}; mov %r6, %r0; {TAKE_LOCK}; lsh %r0, 1; or %r6, %r0");
    let mut subject = with_heap(&format!("{text}; {settle}; {settle}; mov %r0, %r6"));
    assert_eq!((subject.run(), subject.global("lock")), (1, 0));
}

#[test]
fn a_cancellation_stops_the_programs_that_share_the_heap() {
    for (declaration, is_shared) in [(".heap", true), (".cancel", false)] {
        let mut subject = Subject::new(&format!("{declaration}; mov %r0, 1; again:; !ja again"));
        let mut other = Subject::new("mov %r0, 1").object.programs.remove(0);
        other.name = "other".into();
        subject.object.programs.push(other.clone());
        subject.machine = Machine::new(&subject.object).unwrap();
        subject.machine.cancel_after_polls(Some(3));
        subject.cancelled();
        assert_eq!((subject.try_run(), subject.machine.ending()), (Ok(XDP_PASS), Ending::Skipped));
        let result = Interpreter::new(&other).unwrap().run(&mut subject.machine);
        assert_eq!(result, Ok(if is_shared { XDP_PASS } else { 1 }));
        assert_eq!(subject.machine.cancellations(), 1);
    }
}

#[test]
fn the_callback_turns_the_verdict_into_another() {
    let text = ".cancel; .on-cancel f; again:; !ja again; f:; mov %r0, %r1; add %r0, 1";
    assert_eq!(Subject::new(text).cancelled(), (Cause::Time, 3));
    let policy = ".cancel; .section lsm/file_open; again:; !ja again";
    let mut subject = Subject::new(policy);
    assert_eq!(subject.cancelled().1 as i32, -1);
    assert!(!subject.machine.is_stopped("prog"));
}

#[test]
fn memory_is_supplied_at_once_and_never_to_the_ends() {
    for gib in [1_u64, 64] {
        let end = (gib << 30) - UNUSED_BYTES;
        let mut subject = Subject::new(&format!(
            ".heap pages={}; mov %r6, 0; again:; add %r6, 0x4000000; mov %r2, %r6; call supply; \
             stb [%r0-1], 9; jeq %r0, %r6, again",
            gib << 18
        ));
        subject.machine.set_time_limit(Duration::from_secs(1));
        assert_eq!(subject.run(), end);
        assert_eq!(subject.heap().read(end - 1, 1), Ok(&[9][..]));
        assert!(subject.heap().backed().eq(Some(UNUSED_BYTES..end)));
    }
}

#[test]
fn more_than_the_system_has_is_supplied_while_it_is_untouched() {
    let mut subject = Subject::new(&format!(".heap pages={}; mov %r2, -1; call supply", 1 << 28));
    assert_eq!(subject.run(), (1 << 40) - (1 << 16));
}

#[test]
fn an_arena_gives_the_lowest_free_pages_or_those_asked_for() {
    let mut subject = Subject::new(
        ".arena pages=8; .global asked 24; lddw %r6, heap asked; lddw %r1, map arena; \
         ldxdw %r2, [%r6+0]; ldxdw %r3, [%r6+8]; ldxdw %r0, [%r6+16]; jne %r0, 0, free; \
         mov %r4, -1; mov %r5, 0; call kfunc bpf_arena_alloc_pages; exit; \
         free:; call kfunc bpf_arena_free_pages; mov %r0, 0",
    );
    let base = subject.heap().pointer(0);
    let page = |number: u64| base + number * 4096;
    let ask = |subject: &mut Subject, arguments: [u64; 3]| {
        let offset = subject.heap().global("asked").unwrap().start;
        subject.heap().write(offset, arguments.map(u64::to_le_bytes).as_flattened()).unwrap();
        subject.run()
    };
    let requests = [
        (0, 2, page(1)),
        (page(4), 1, page(4)),
        (page(3), 2, 0),
        (page(3) + 8, 1, 0),
        (page(7), 2, 0),
        (0, 0, 0),
        (0, 4, 0),
        (0, 3, page(5)),
        (0, 1, page(3)),
        (0, 1, 0),
    ];
    for (pointer, count, expected) in requests {
        assert_eq!(ask(&mut subject, [pointer, count, 0]), expected, "{count} at {pointer:#x}");
    }
    subject.heap().write(5 * 4096, &[1; 3 * 4096]).unwrap();
    ask(&mut subject, [page(6) + 9, 100, 1]);
    assert_eq!(subject.heap().read(6 * 4096 - 1, 2), Ok(&[1, 0][..]));
    subject.heap().write(7 * 4096, &[1]).unwrap();
    assert_eq!(ask(&mut subject, [0, 2, 0]), page(6));
    assert_eq!(subject.heap().word(7 * 4096), Ok(0));
}

#[test]
fn scattered_pages_leave_the_process_its_mappings() {
    let mut subject = Subject::new(
        ".arena pages=1048576; mov %r6, 0; again:; add %r6, 1; lddw %r1, map arena; mov %r2, %r6; \
         lsh %r2, 17; mov %r3, 1; mov %r4, 0; mov %r5, 0; call kfunc bpf_arena_alloc_pages; \
         jne %r0, 0, again; mov %r0, %r6",
    );
    subject.machine.set_time_limit(Duration::from_secs(1));
    assert_eq!(subject.run(), 8193);
}

#[test]
fn a_lookup_finds_only_the_sockets_that_were_given() {
    let port = |text: &str| {
        let read =
            "jeq %r0, 0, exit; ldxw %r6, [%r0+44]; mov %r1, %r0; call sk_release; mov %r0, %r6";
        let mut subject = Subject::new(&format!("{text}; {read}"));
        (subject.run(), subject.machine.leaked())
    };
    let found = find_socket(53);
    assert_eq!(port(&found), (53, 0));
    for (right, wrong) in
        [("udp", "tcp"), ("%r3, 12", "%r3, 14"), ("%r4, -1", "%r4, 0"), ("%r5, 0", "%r5, 1")]
    {
        assert_eq!(port(&found.replace(right, wrong)), (0, 0), "{wrong}");
    }
    assert_eq!(port(&find_socket(54)), (0, 0));
}
