//! Both levels and targets against the interpreter, where the rules of LLVM or of the machine differ
//! from eBPF's. Operands come from the packet, so that nothing is folded.

#![cfg(target_arch = "x86_64")]

use kopsc::{Arch, CompileError, Cpu, Emit, Level, Object, Options};
use kopsc_isa::AluOp;
use kopsc_platform::Profile;
use kopsc_runner::Input;

const LEVELS: [Level; 2] = [Level::Direct, Level::Optimised];

const EDGES: [u64; 12] = [
    0,
    1,
    7,
    31,
    32,
    64,
    1 << 31,
    u32::MAX as u64,
    1 << 32,
    1 << 63,
    u64::MAX,
    0x8877_6655_4433_2211,
];

/// A program whose `body` has the packet's 64 checked bytes at `r6`, and its first words in `r0`
/// and `r7`.
fn program(body: &str) -> Object {
    let text = format!(
        "ldxw %r6, [%r1+0]\n ldxw %r2, [%r1+4]\n sub %r2, %r6\n mov %r0, 0\n jlt %r2, 64, exit\n\
         ldxdw %r0, [%r6+0]\n ldxdw %r7, [%r6+8]\n{}\n exit",
        body.replace(';', "\n")
    );
    Object::from_text("test", &text).unwrap()
}

/// Compares all engines on all pairs of edge values, and returns the size of the code of `-O2` for
/// x86-64.
fn agree(body: &str) -> usize {
    agree_at(Level::Direct, body);
    agree_at(Level::Optimised, body)
}

fn agree_at(level: Level, body: &str) -> usize {
    agree_on(Cpu::baseline(Arch::Aarch64), level, body);
    agree_on(Cpu::default(), level, body)
}

#[allow(unsafe_code)]
fn agree_on(cpu: Cpu, level: Level, body: &str) -> usize {
    let (object, options) = (program(body), Options::new(cpu, level));
    let native = kopsc::codegen(&kopsc::verify(&object).unwrap(), &options).unwrap().native;
    let pairs = EDGES.iter().flat_map(|a| EDGES.map(|b| [a.to_le_bytes(), b.to_le_bytes()]));
    let packet = |pair: [[u8; 8]; 2]| Vec::from_iter(pair.into_iter().flatten().chain(16..64));
    let inputs: Vec<Input> = pairs.map(packet).map(Input::packet).collect();
    let expected = kopsc_runner::interpret(&object, &inputs).unwrap();
    // SAFETY: the compiler has just made this code for this object, and for a CPU at hand.
    let found = unsafe { kopsc_runner::execute(&object, &native, &options.layouts, &inputs) };
    for ((found, expected), input) in found.unwrap().iter().zip(&expected).zip(&inputs) {
        assert_eq!(found, expected, "{}, {level:?}: {body} on {}", cpu.name(), input.packet);
    }
    native.text.len()
}

#[test]
fn every_operation_is_total() {
    for width in ["", "32"] {
        for op in AluOp::all() {
            agree(&format!("{}{width} %r0, %r7", op.mnemonic()));
        }
        for cond in "jeq jne jgt jge jlt jle jsgt jsge jslt jsle jset".split(' ') {
            agree(&format!("{cond}{width} %r0, %r7, exit; mov %r0, 99"));
        }
        for op in "add,fetch add,fetch and,fetch or,fetch xor,xchg,cmpxchg".split(',') {
            agree(&format!(
                "stxdw [%r10-8], %r7; mov %r1, -3; lock {op}{width} [%r10-8], %r1; \
                 ldxdw %r2, [%r10-8]; stxdw [%r6+0], %r1; stxdw [%r6+8], %r2"
            ));
        }
    }
}

/// LLVM's x86 back end frees such a value while it still needs it.
#[test]
fn a_shifted_index_may_also_be_the_operand_of_its_access() {
    let indices = [
        "rsh %r0, 58; and %r0, 56",
        "rsh %r0, 61; lsh %r0, 3",
        "rsh %r0, 6; and %r0, 28",
        "rsh32 %r0, 27; and32 %r0, 30",
        "rsh %r0, 60; mul %r0, 2",
        "and %r0, 0x380; rsh %r0, 4",
        "be64 %r0; and %r0, 56",
        "arsh %r0, 20; and %r0, 24",
    ];
    let uses = [
        "stxdw [%r1+0], %r0",
        "stxw [%r1+0], %r0",
        "ldxdw %r2, [%r1+0]; xor %r0, %r2",
        "ldxdw %r2, [%r1+0]; add %r2, %r0; stxdw [%r1+0], %r2",
        "ldxdw %r2, [%r1+0]; jgt %r2, %r0, exit; mov %r0, 99",
    ];
    for (index, used) in indices.iter().flat_map(|index| uses.map(|used| (index, used))) {
        let body = format!("{index}; mov %r1, %r6; add %r1, %r0; {used}");
        agree_on(Cpu::default(), Level::Optimised, &body);
    }
}

#[test]
fn stack_that_was_never_written_is_zero_and_cannot_void_a_check() {
    agree("ldxdw %r0, [%r10-8]; jgt %r0, 63, exit; add %r6, %r0; ldxb %r0, [%r6+0]");
    agree(
        "and %r0, 15; add %r0, %r10; stb [%r10-9], 5; ldxb %r0, [%r0-16]; jgt %r0, 63, exit; add %r6, %r0; ldxb %r0, [%r6+0]",
    );
}

#[test]
fn fixed_and_varying_accesses_to_the_stack_see_each_other() {
    agree("stxdw [%r10-20], %r7; and %r0, 3; add %r0, %r10; stb [%r0-14], 9; ldxdw %r0, [%r10-20]");
    agree(
        "stxdw [%r10-8], %r7; mov %r1, %r10; call local bump; ldxdw %r0, [%r10-8]; exit; bump:; stb [%r1-7], 1",
    );
}

/// Assembles `r0` from single bytes at these offsets, lowest first, with `between` after each load.
fn from_bytes(offsets: &[u32], between: &str) -> String {
    let byte = |(place, offset)| {
        format!("ldxb %r2, [%r6+{offset}]; {between}; lsh %r2, {}; or %r0, %r2;", place * 8)
    };
    let rest: String = (1..).zip(&offsets[1..]).map(byte).collect();
    format!("ldxb %r0, [%r6+{}]; {rest}", offsets[0])
}

#[test]
fn only_consecutive_unchanged_bytes_become_one_load() {
    let whole = agree("ldxdw %r0, [%r6+3]");
    assert_eq!(
        agree(&from_bytes(&[3, 4, 5, 6, 7, 8, 9, 10], "stxdw [%r10-8], %r2; ldxdw %r2, [%r10-8]")),
        whole
    );
    for offsets in
        [&[7, 6, 5, 4][..], &[0, 1, 2], &[0, 1, 3, 4], &[1, 0, 3, 2], &[0, 1, 0, 1], &[62, 63]]
    {
        agree(&from_bytes(offsets, ""));
        agree(&from_bytes(offsets, "stxb [%r6+2], %r7; add %r7, %r2"));
    }
    agree(&from_bytes(&[0, 1, 2, 3], "mov %r3, %r6; add %r6, 1"));
    agree("ldxh %r0, [%r6+0]; ldxh %r2, [%r6+2]; lsh %r0, 16; add %r0, %r2");
    agree("ldxw %r0, [%r6+0]; and %r0, 255; ldxb %r2, [%r6+1]; lsh32 %r2, 40; xor %r0, %r2");
}

#[test]
fn only_a_copy_that_nothing_observes_halfway_becomes_one_store() {
    let copy = |base: &str, pairs: &[(u32, u32)], between: &str| {
        let byte = |(from, to): &(u32, u32)| {
            format!("ldxb %r2, [%r6+{from}]; stxb [{base}+{to}], %r2; {between};")
        };
        let bytes: String = pairs.iter().map(byte).collect();
        let finish = "ldxdw %r2, [%r8+0]; stxdw [%r6+48], %r2; stdw [%r8+0], 0";
        agree(&format!(".data out 0000000000000000; lddw %r8, value out; {bytes} {finish}"))
    };
    let forwards: Vec<_> = (0..8).rev().map(|byte| (byte + 3, byte)).collect();
    assert!(copy("%r8", &forwards, "") < copy("%r8", &[(0, 0), (2, 1), (4, 2)], ""));
    let others = [
        &[(0, 3), (1, 2), (2, 1), (3, 0)][..],
        &[(0, 0), (1, 1), (2, 1), (3, 2)],
        &[(0, 1), (1, 2), (2, 3), (3, 4)],
    ];
    for pairs in others.into_iter().chain([&forwards[..]]) {
        for between in ["", "ldxw %r3, [%r8+0]; add %r0, %r3", "stb [%r8+1], 9", "stb [%r6+2], 9"] {
            copy("%r8", pairs, between);
            copy("%r6", pairs, between);
        }
    }
    agree(
        "ldxb %r2, [%r6+0]; ldxb %r3, [%r6+1]; stxb [%r6+1], %r2; stxb [%r6+0], %r3; ldxb %r0, [%r6+1]",
    );
    agree(
        "ldxb %r2, [%r6+0]; ldxb %r3, [%r6+1]; stxb [%r6+8], %r2; ldxh %r0, [%r6+8]; stxb [%r6+9], %r3",
    );
}

#[test]
fn only_operations_whose_upper_half_is_unread_become_narrow() {
    let rotate =
        "add %r0, %r7; lddw %r2, 0xfe000000; and %r2, %r0; rsh %r2, 25; lsh %r0, 7; or %r0, %r2;";
    let spill = "stxdw [%r10-8], %r0; mov %r0, 0; jeq %r7, 5, +0; ldxdw %r0, [%r10-8];";
    let narrow = "add32 %r0, %r7; mov32 %r2, %r0; rsh32 %r2, 25; lsh32 %r0, 7; or32 %r0, %r2;";
    assert_eq!(
        agree(&format!("{rotate} {spill} {rotate} lsh %r0, 32; rsh %r0, 32")),
        agree(&narrow.repeat(2))
    );
    let readers = [
        "",
        "rsh %r0, 8; mov32 %r0, %r0",
        "stxdw [%r10-8], %r0; ldxw %r0, [%r10-6]",
        "stxdw [%r10-8], %r0; and %r7, 7; add %r7, %r10; ldxb %r0, [%r7-8]",
        "mov %r1, %r0; call local upper; exit; upper:; mov %r0, %r1; be64 %r0; mov32 %r0, %r0",
        "mov %r2, %r0; mov %r0, 0; jgt %r2, %r7, exit; mov %r0, 1",
        "mov %r3, 0; again:; mov %r2, %r7; rsh %r2, 40; mov %r7, %r0; mul %r0, 3; add %r3, 1; jlt %r3, 3, again; mov %r0, %r2",
    ];
    for reader in readers {
        agree(&format!("{rotate} {spill} {reader}"));
    }
}

/// A binary search on `r0` among `keys`, whose leaf for each runs `leaf` and goes to `done`.
fn search(keys: std::ops::Range<u64>, leaf: &dyn Fn(u64) -> String) -> String {
    let (first, middle) = (keys.start, keys.start.midpoint(keys.end));
    if first == middle {
        return format!("jne32 %r0, {first}, done; {}; ja done;", leaf(first));
    }
    let (below, above) = (search(first..middle, leaf), search(middle..keys.end, leaf));
    format!("jge %r0, {middle}, from{middle}; {below} from{middle}:; {above}")
}

#[test]
fn only_a_search_that_picks_constants_becomes_a_table() {
    let finish = "done:; stxdw [%r6+0], %r3; stxdw [%r6+8], %r7";
    let with = |leaf: &dyn Fn(u64) -> String| {
        agree(&format!("mov %r3, -5; {} {finish}", search(0..40, leaf)))
    };
    let table = with(&|key| format!("mov %r3, {}", key * key % 251));
    let tree = with(&|key| format!("add %r7, {}", key * key % 251));
    assert!(table * 3 < tree, "{table} and {tree} bytes");
    with(&|key| if key == 7 { "mov %r7, 1".into() } else { format!("mov %r3, -{key}") });
    with(&|key| {
        if key == 31 { "stb [%r6+20], 1".into() } else { format!("mov %r3, %r0; lsh %r3, {key}") }
    });
}

#[test]
fn the_stack_limit_is_on_the_frames_that_are_emitted() {
    let chain = |frames: usize| {
        let frame = |index| {
            format!(
                "mov %r1, %r0; call local f{index}; \
                 and %r0, 511; add %r0, %r10; ldxb %r0, [%r0-512]; exit; \
                 f{index}:; and %r1, 511; mov %r0, %r1; add %r1, %r10; stb [%r1-512], 7;"
            )
        };
        (0..frames).map(frame).collect::<String>()
    };
    agree(&chain(3));
    let object = program(&chain(7));
    for (arch, level) in Arch::ALL.iter().flat_map(|&a| LEVELS.map(|level| (a, level))) {
        let options = Options::new(Cpu::baseline(arch), level);
        let error = kopsc::codegen(&kopsc::verify(&object).unwrap(), &options).unwrap_err();
        assert!(matches!(error, CompileError::Stack { bytes: 2049.., .. }), "{error}");
    }
}

#[test]
fn tracing_programs_get_half_the_stack() {
    let frames = "call local a\n exit\n a:\n call local b\n exit\n b:\n call local c\n exit\n c:\n mov %r0, 0\n exit";
    let filled = frames.replace(
        ":\n",
        ":\n mov %r1, %r10\n add %r1, -512\n mov %r2, 512\n mov %r3, 0\n call probe_read_kernel\n",
    );
    let limit = |section: &str| {
        let object =
            Object::from_text("test", &format!(".section {section}\n.license GPL\n{filled}"))
                .unwrap();
        let options = Options::new(Cpu::default(), Level::Direct);
        match kopsc::codegen(&kopsc::verify(&object).unwrap(), &options) {
            Err(CompileError::Stack { limit, .. }) => Some(limit),
            other => other.map(|_| None).unwrap(),
        }
    };
    assert_eq!(["tc", "kprobe"].map(limit), [None, Some(1024)]);
}

#[test]
fn what_unwinding_cannot_release_is_not_held_at_a_cancellation_point() {
    let compile = |held: &str, after: &str| {
        let text = format!(
            ".heap; .global word 8; .map ring ringbuf max=4096; lddw %r6, heap word; \
             lddw %r1, map ring; mov %r2, 8; mov %r3, 0; mov %r4, %r10; add %r4, -16; call ringbuf_reserve_dynptr; {held}; \
             mov %r1, %r10; add %r1, -16; mov %r2, 0; call ringbuf_discard_dynptr; {after}; exit"
        );
        let object = Object::from_text("test", &text.replace(';', "\n")).unwrap();
        let options = Options::new(Cpu::default(), Level::Direct);
        kopsc::codegen(&kopsc::verify(&object).unwrap(), &options).err().map(|it| it.to_string())
    };
    let (access, nothing) = ("ldxdw %r0, [%r6+0]", "mov %r0, 0");
    assert_eq!(compile(nothing, access), None);
    assert!(
        compile(access, nothing)
            .unwrap()
            .contains("cannot release what `bpf_ringbuf_reserve_dynptr`")
    );
}

#[test]
fn a_socket_from_a_map_has_a_slot() {
    let text = ".heap; .global word 8; .map sockets sockmap key=4 value=8 max=1; stw [%r10-4], 0; \
        lddw %r1, map sockets; mov %r2, %r10; add %r2, -4; call map_lookup_elem; jeq %r0, 0, exit; \
        lddw %r2, heap word; stdw [%r2+0], 1; mov %r1, %r0; call sk_release; exit";
    let object = Object::from_text("test", &text.replace(';', "\n")).unwrap();
    let (options, profile) =
        (Options::new(Cpu::default(), Level::Direct), Profile::built_in(Arch::X86_64));
    let tables =
        kopsc::compile(&kopsc::verify(&object).unwrap(), "m", &options, &profile, Emit::Tables);
    let tables = String::from_utf8(tables.unwrap()).unwrap();
    assert!(tables.contains("in slot +40, released by bpf_sk_release"), "{tables}");
}

/// What the facts show to be needless leaves no code behind.
#[test]
fn direct_code_uses_the_facts() {
    let size = |body| agree_at(Level::Direct, body);
    let alike = [
        ("and %r0, 15; jgt %r0, 15, exit; add %r0, %r7", "and %r0, 15; add %r0, %r7"),
        ("ldxw %r0, [%r6+0]; lsh %r0, 32; rsh %r0, 32", "ldxw %r0, [%r6+0]"),
        ("ldxb %r0, [%r6+0]; and %r0, 255; le16 %r0", "ldxb %r0, [%r6+0]"),
        (
            "add %r0, %r7; lsh %r0, 32; rsh %r0, 32; stxw [%r6+0], %r0; mov %r0, 1",
            "add32 %r0, %r7; stxw [%r6+0], %r0; mov %r0, 1",
        ),
        ("mov %r1, %r6; add %r1, 9; ldxb %r0, [%r1+2]", "ldxb %r0, [%r6+11]"),
        (
            "stxdw [%r10-8], %r7; jeq %r0, 1, +1; mul %r0, %r0; ldxdw %r7, [%r10-8]; add %r0, %r7",
            "jeq %r0, 1, +1; mul %r0, %r0; add %r0, %r7",
        ),
    ];
    for (longer, shorter) in alike {
        assert_eq!(size(longer), size(shorter), "{longer}");
    }
    assert!(size("or %r7, 1; div %r0, %r7") < size("or %r7, %r0; div %r0, %r7"));
    assert!(size("rsh %r7, 1; sdiv %r0, %r7") < size("arsh %r7, 1; sdiv %r0, %r7"));
}

/// Copies `bytes` from `[r8+0]` to `[r9+0]`, in pieces of `size` bytes.
fn copy_in_pieces(bytes: usize, suffix: &str, size: usize) -> String {
    let piece = |at| format!("ldx{suffix} %r2, [%r8+{at}]; stx{suffix} [%r9+{at}], %r2;");
    (0..bytes).step_by(size).map(piece).collect()
}

#[test]
fn large_copies_and_fills_are_small_at_both_levels() {
    let ramp: String = (0..1000).map(|byte| format!("{:02x}", byte * 7 % 251)).collect();
    let data = format!(".data from {ramp}; .rodata frozen {ramp}; .data to {}", "00".repeat(1000));
    let fill =
        |bytes| (0..bytes).step_by(4).map(|at| format!("stw [%r9+{at}], 0x5a5a5a5a;")).collect();
    let (value, stack) = ("lddw %r9, value to", "mov %r9, %r10; add %r9, -500");
    let cases: [(&str, &str, String); 5] = [
        ("from", value, copy_in_pieces(1000, "dw", 8)),
        ("from", value, copy_in_pieces(997, "b", 1)),
        ("frozen", stack, copy_in_pieces(500, "w", 4)),
        ("from", value, fill(996)),
        ("from", stack, fill(500)),
    ];
    for (from, to, bulk) in cases {
        let last = if to == stack { 492 } else { 992 };
        let body = format!(
            "{data}; lddw %r8, value {from}; {to}; {bulk} ldxdw %r1, [%r9+{last}]; stxdw [%r6+0], %r1; \
             and %r0, 255; add %r9, %r0; ldxdw %r0, [%r9+200]"
        );
        let (direct, optimised) =
            (agree_at(Level::Direct, &body), agree_at(Level::Optimised, &body));
        assert!(optimised < 400, "{optimised} bytes from `{from}`, with `{to}`");
        assert!(to == stack || direct < 200, "{direct} bytes from `{from}`");
    }
}

#[test]
fn a_global_may_be_named_by_an_address_far_outside_it() {
    let data = ".rodata first 0102030405060708; .rodata frozen 11121314; .data plain 21222324";
    for name in ["frozen", "plain"] {
        for far in [1_u32 << 29, 1 << 31, u32::MAX] {
            agree(&format!(
                "{data}; lddw %r2, value first; and %r7, 7; add %r2, %r7; ldxb %r2, [%r2+0]; \
                 lddw %r1, value {name}+{far}; stxdw [%r10-8], %r1; mov %r1, %r10; call local back; \
                 exit; back:; ldxdw %r1, [%r1-8]; lddw %r0, {far}; sub %r1, %r0; ldxb %r0, [%r1+3]"
            ));
        }
    }
}

/// Another CPU may write the packet, and a check of one copy must hold for a copy of that copy.
#[test]
fn a_copy_of_a_copy_does_not_read_the_packet_again() {
    let in_a_loop = |name: &str| {
        format!(
            "{name}:; mov %r0, 0; {name}_again:; mov %r3, %r1; add %r3, %r0; ldxb %r4, [%r3+0]; \
             mov %r3, %r2; add %r3, %r0; stxb [%r3+0], %r4; add %r0, 1; jlt %r0, 200, {name}_again"
        )
    };
    let call = |name: &str| format!("mov %r1, %r8; mov %r2, %r9; call local {name};");
    let words = copy_in_pieces(256, "dw", 8);
    let cases = [
        (words.clone(), words, "dw", String::new()),
        (
            call("first"),
            call("second"),
            "b",
            format!("exit; {}; exit; {}", in_a_loop("first"), in_a_loop("second")),
        ),
    ];
    for ((first, second, suffix, functions), arch) in
        cases.iter().flat_map(|it| Arch::ALL.map(|arch| (it, arch)))
    {
        let object = program(&format!(
            "jlt %r2, 256, exit; and %r7, 255; mov %r8, %r6; mov %r9, %r10; add %r9, -256; {first} \
             jeq %r7, 1, exit; mov %r8, %r9; add %r9, -256; {second} \
             add %r7, %r10; ldxb %r0, [%r7-256]; ldxb %r1, [%r7-512]; add %r0, %r1; \
             ldx{suffix} %r1, [%r10-256]; jgt %r1, 10, exit; \
             ldx{suffix} %r1, [%r10-512]; lsh %r1, 4; add %r6, %r1; stb [%r6+0], 1; {functions}"
        ));
        let mut options = Options::new(Cpu::baseline(arch), Level::Optimised);
        options.einsn = "all".parse().unwrap();
        let (verified, profile) = (kopsc::verify(&object).unwrap(), Profile::built_in(arch));
        let ir = kopsc::compile(&verified, "test", &options, &profile, Emit::LlvmIr).unwrap();
        let ir = String::from_utf8(ir).unwrap();
        let copies = ir.lines().filter(|line| line.contains("call void @llvm.memcpy"));
        let sources: Vec<_> =
            copies.map(|line| line.split(", ").nth(1).unwrap().rsplit(' ').next()).collect();
        assert!(!matches!(sources[..], [a, b] if a == b), "{ir}");
        let has_calls = functions.is_empty() && arch == Arch::Aarch64;
        assert_eq!(sources.len(), if has_calls { 2 } else { 0 }, "{ir}");
    }
}

/// Each is one step away from a rewrite of `-O1`, in a way that generated programs seldom are.
#[test]
fn direct_code_leaves_what_only_looks_needless() {
    let bodies = [
        // A mask of all 32 bits still clears the rest.
        "and32 %r0, -1",
        // The test after a lookup is of another value.
        ".map array array key=4 value=8 max=3; and %r7, 3; stxw [%r10-4], %r7; mov %r2, %r10; \
         add %r2, -4; lddw %r1, map array; call map_lookup_elem; ldxdw %r0, [%r6+0]; \
         jeq %r0, 0, exit; stb [%r6+20], 1",
        // A shift by a register brings up low bits.
        "and %r0, -256; lsh %r0, %r7; and %r0, 0xff00",
        // A narrow load must not spoil the register that holds its slot.
        "stxdw [%r10-8], %r7; jeq %r0, 1, +1; mul %r0, %r0; ldxb %r7, [%r10-8]; add %r0, %r7; \
         jeq %r0, 3, +1; mul %r0, %r0; ldxdw %r7, [%r10-8]; add %r0, %r7",
        // A load passes no call, and no store in either direction.
        "ldxdw %r8, [%r6+16]; mov %r1, %r6; call local poke; add %r0, %r8; exit; \
         poke:; stb [%r1+16], 9; ldxb %r0, [%r1+0]",
        "and %r7, 7; mov %r1, %r6; add %r1, %r7; ldxb %r7, [%r6+20]; stb [%r6+1], 9; \
         ldxb %r2, [%r1+0]; stxb [%r6+21], %r7; stxb [%r6+22], %r2",
        "lock add [%r10-8], %r0; ldxdw %r1, [%r10-8]; stxdw [%r10-8], %r7; add %r0, %r1; \
         lock add [%r10-8], %r0; ldxdw %r0, [%r10-8]",
        // The first constant is doubled.
        "add %r0, 1; add %r0, %r0; add %r0, 2",
        // The sign is not that of what was loaded.
        "ldxh %r0, [%r6+0]; movsx864 %r0, %r0",
        // The offset alone lies outside the bytes that are reached.
        "stxdw [%r10-8], %r7; and %r0, 7; or %r0, 32; add %r0, %r10; ldxb %r0, [%r0-40]",
        // Only the callee reads the last arguments.
        "mov %r4, %r0; mov %r5, %r7; call local last; exit; last:; mov %r0, %r4; sub %r0, %r5",
    ];
    for body in bodies {
        agree_at(Level::Direct, body);
    }
}
