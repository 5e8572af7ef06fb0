//! Heaps and arenas: what moves into them, where, and the flags that change that.

use std::process::Command;

use kopsc::{Object, Selection, Verdict};
use kopsc_elf::{Heap, HeapKind};
use kopsc_isa::{Insn, Size, UnaryOp};
use kopsc_platform::heap::{ALLOC_PAGES, DEFAULT_ADDRESS, FREE_PAGES, UNUSED_BYTES};

use crate::command_line::{fails, kopsc};
use crate::{Build, clang, compile, program, result, unlinked};

const SUM: u32 = 7_654_321;

fn read(name: &str, flags: &[&str]) -> Object {
    Object::read(&clang(name, flags)).unwrap()
}

fn heap(object: &Object) -> &Heap {
    object.heap.as_ref().unwrap()
}

fn offset(object: &Object, name: &str) -> u64 {
    heap(object).global(name).unwrap_or_else(|| panic!("no `{name}`")).offset.into()
}

fn word(object: &Object, offset: u64) -> u64 {
    u64::from_le_bytes(heap(object).read(offset))
}

fn map_names(object: &Object) -> Vec<&str> {
    let mut names = Vec::from_iter(object.maps.values().iter().map(|map| map.name.as_str()));
    names.sort_unstable();
    names
}

#[test]
fn every_compiler_and_address_gives_the_same_result() {
    for build in [
        "clang-14 --target=bpf -O1 -mcpu=v1 -g",
        "clang-19 --target=bpf -O2 -mcpu=v3 -g -fdata-sections",
        "clang-22 --target=bpf -O2 -mcpu=v4 -g",
        "bpf-gcc -O2 -gbtf",
    ] {
        let build: Vec<_> = build.split(' ').collect();
        let mut object = Object::read(&compile(build[0], "heap.c", &build[1..])).unwrap();
        assert_eq!(kopsc::check(&object)[0].verdict, Verdict::Accepted, "{build:?}");
        assert_eq!(map_names(&object), [".data.managed", ".rodata.pointers", "kflex_heap"]);
        let places = [(None, true), (Some(3 << 32), false), (Some(0x7ffe << 32), true)];
        for (address, translates) in places {
            object.place_heap(address, translates).unwrap();
            let address = address.unwrap_or(DEFAULT_ADDRESS);
            let base = if translates { address } else { 0 };
            assert_eq!(
                [2, 3].map(|index| word(&object, UNUSED_BYTES + 8 * index)),
                [address, base]
            );
            assert_eq!(object.maps[heap(&object).map].def.extra, address);
            let nodes = offset(&object, "nodes");
            assert_eq!(word(&object, nodes), base + nodes + 32, "{build:?}");
            assert_eq!(result(&object, "sums"), SUM, "{build:?}");
        }
    }
}

#[test]
fn the_header_lists_every_variable() {
    let object = read("heap.c", &[]);
    let [magic, size, _, _, free, count] = [0, 1, 2, 3, 4, 5].map(|i| word(&object, 65536 + 8 * i));
    assert_eq!((&magic.to_le_bytes(), size), (b"KFLEXHP1", 1 << 30));
    assert_eq!((heap(&object).fixed.clone(), free), (65536..free, 65536 + 4096));
    let mut listed = Vec::from_iter((0..count).map(|index| {
        let [at, size, name] = [0, 8, 16].map(|field| word(&object, 65584 + 24 * index + field));
        let text = heap(&object).read::<32>(name);
        let name = std::ffi::CStr::from_bytes_until_nul(&text).unwrap().to_str().unwrap();
        assert_eq!(at, offset(&object, name));
        format!("{name}:{size}")
    }));
    listed.sort();
    let all = "first:8 head:8 lock:8 nodes:48 rows:120 sentinel:16 square:96 sums.runs:4 zero:4";
    assert_eq!(listed.join(" "), all);
}

#[test]
fn locks_are_found_inside_structs_and_arrays() {
    for bytes in [clang("heap.c", &[]), compile("bpf-gcc", "heap.c", &["-O2", "-gbtf"])] {
        let object = Object::read(&bytes).unwrap();
        let [lock, rows, square] = ["lock", "rows", "square"].map(|name| offset(&object, name));
        let mut expected = vec![lock];
        expected.extend((0..5).flat_map(|row| [8, 16].map(|at| rows + 24 * row + at)));
        expected.extend((0..12).map(|index| square + 8 * index));
        let runs = &heap(&object).locks;
        let each = |&(first, stride, count)| (0..count).map(move |i: u64| first + stride * i);
        let mut found: Vec<u64> = runs.iter().flat_map(each).collect();
        found.sort_unstable();
        expected.sort_unstable();
        assert_eq!((found, runs.len()), (expected, 4));
    }
}

#[test]
fn a_large_bss_takes_no_memory_and_can_be_set() {
    let mut object = read("heap.c", &["-DPAGES=4<<18", "-DLARGE=3UL<<30"]);
    // A static variable is found by its offset in the section, which needs all 32 bits.
    let behind = Object::read(&Build::assemble(
        "bpf",
        ".section maps\n kflex_heap: .long 33, 0, 0, 1 << 20, 1024\n .bss\n .zero 3 << 30
         behind: .zero 8\n .section xdp,\"ax\"\n prog: r0 = behind ll\n exit",
    ));
    assert_eq!(result(&behind.unwrap(), "prog"), (3 << 30) + 65536 + 64);
    assert!(heap(&object).fixed.end > 3 << 30);
    object.set_global("zero", 0x0102_0304).unwrap();
    assert_eq!(heap(&object).read(offset(&object, "zero")), [4, 3, 2, 1]);
    assert!(heap(&object).contents.iter().map(|run| run.1.len()).sum::<usize>() < 1000);
    assert!(heap(&object).contents.is_sorted_by(|a, b| a.0 + a.1.len() as u64 <= b.0));
}

#[test]
fn a_pointer_that_was_set_does_not_move_with_the_heap() {
    let mut object = read("heap.c", &[]);
    object.set_global("head", 0).unwrap();
    let globals = vec![("first".into(), 2), ("zero".into(), 10)];
    Selection { globals, no_translate: true, ..Selection::default() }.apply(&mut object).unwrap();
    assert_eq!(result(&object, "sums"), 7_600_012);
}

#[test]
fn what_cannot_be_a_heap_is_refused_with_its_cause() {
    for (flags, cause) in [
        ("-DPAGES=0", "has a size of 0"),
        ("-DPAGES=1025<<18", "1025 GiB, more than the limit of 1024 GiB"),
        ("-DNAME=arena -DPAGES=(1<<20)+1", "larger than 4 GiB"),
        ("-DSECOND", "two heaps, `kflex_heap` and `second`"),
        ("-DPAGES=32", "needs 135168 bytes to hold its global variables, and it has 131072"),
        ("-DLARGE=1<<30", "to hold its global variables"),
        ("-DPAGES=8<<18 -DLARGE=5UL<<30", "first 4 GiB"),
        ("-DEXTRA=1<<30", "multiple of 0x100000000, and 0x40000000 is not"),
        ("-DPAGES=5<<18 -DEXTRA=1ULL<<32", "multiple of 0x200000000"),
        ("-DEXTRA=1ULL<<47", "below 2^47"),
        ("-DFLAGS=0", "BPF_F_MMAPABLE"),
        ("-DFLAGS=1025", "can have no flags but"),
        ("--target=bpfeb", "big-endian"),
        ("-DOUTSIDE", "`greeting` lives in the heap, and starts with the address of `.rodata.str"),
    ] {
        let error = Object::read(&clang("heap.c", &Vec::from_iter(flags.split(' ')))).unwrap_err();
        assert!(error.to_string().contains(cause), "{flags}: {error}");
    }
    for pages in ["-DPAGES=33", "-DPAGES=1024<<18"] {
        assert!(read("heap.c", &[pages]).heap.is_some());
    }
}

#[test]
fn an_arena_holds_only_its_own_variables_and_casts_as_linux_does() {
    let upper = (DEFAULT_ADDRESS >> 32) as u32;
    for (compiler, flag, to_user) in [
        ("clang-19", "-DNAME=arena", UnaryOp::Rebase(upper)),
        ("clang-22", "-DNAME=arena", UnaryOp::Rebase(upper)),
        ("clang-19", "-DFLAGS=1024|1<<18", UnaryOp::ZeroExtend(Size::B4)),
        ("clang-19", "-DNAME=kflex_heap", UnaryOp::ZeroExtend(Size::B8)),
    ] {
        let is_kflex = flag.ends_with("kflex_heap");
        let pages = if is_kflex { "-DPAGES=64" } else { "-DPAGES=16" };
        let flags = ["--target=bpf", "-O2", "-g", flag, pages];
        let object = Object::read(&compile(compiler, "arena.c", &flags)).unwrap();
        let casts = program(&object, "casts");
        let at = casts.slots.iter().position(|slot| (slot.offset, slot.imm) == (1, 1 << 16));
        let cast = casts.code().unwrap().insns().values()[at.unwrap()];
        assert!(matches!(cast, Insn::Unary { op, .. } if op == to_user), "{flag}: {cast}");
        assert_eq!(result(&object, "casts"), 4300);
        if !is_kflex {
            assert_eq!(
                (heap(&object).kind, heap(&object).fixed.clone()),
                (HeapKind::Arena, 0..4096)
            );
            assert_eq!(
                (offset(&object, "numbers"), map_names(&object)),
                (0, vec![".data", "arena"])
            );
        }
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn every_level_casts_an_offset_to_an_address_and_keeps_null() {
    // The index of the interface is 1. The quad is `r2 = addr_space_cast(r1, 1, 0)`.
    let source = ".section maps\n arena: .long 33, 0, 0, 1, 1024\n .section xdp,\"ax\"
        prog: r6 = *(u32 *)(r1 + 12)\n r1 = r6\n r1 <<= 40\n .quad 0x10000000112bf\n r0 = r2
        r0 >>= 32\n r1 += r6\n .quad 0x10000000112bf\n r0 += r2\n r2 >>= 24\n r0 += r2\n exit";
    let build = Build::new(&Build::assemble("bpf", source));
    for level in ["-O0", "-O1", "-O2"] {
        let args = format!("run in.o {level} --heap-address 0x700000000 --format json");
        let (_, out, error) = kopsc(&build, &args);
        assert!(out.contains(&format!(r#""return":{},"#, 0x701)), "{level}: {out}{error}");
    }
}

#[test]
fn the_kfuncs_of_arenas_are_helpers() {
    let object = read("arena.c", &[]);
    let pages = program(&object, "pages");
    let code = pages.code().unwrap();
    let calls = code.insns().values().iter().filter(|insn| matches!(insn, Insn::CallHelper(_)));
    assert!(calls.eq(&[ALLOC_PAGES, FREE_PAGES].map(Insn::CallHelper)));
    assert!(!pages.needs_kernel_types && object.externs.values().is_empty());
    assert_eq!(result(&object, "pages"), 1);
}

#[test]
fn a_cancel_callback_is_linked_in_as_a_function() {
    let object = read("arena.c", &[]);
    for name in ["own", "exported"] {
        let program = program(&object, &format!("with_{name}"));
        let start = program.cancel_callback.unwrap();
        assert_eq!(program.sources.function(start), Some(name));
        assert!(program.code().unwrap().function_at(start).is_some());
    }
    for (name, cause) in [
        ("with_absent", "no function `absent`"),
        ("with_unfit", "does not take and return a number"),
        ("with_both", "several cancel callbacks"),
    ] {
        assert!(unlinked(&object, name).contains(cause), "{name}");
    }
}

#[test]
fn flags_and_the_configuration_place_the_heap_and_allow_open_loops() {
    let source = "#include <kflex.h>\nkflex_heap(1);\nint x;
        __attribute__((section(\"xdp\"))) int upper(void *ctx) { return (long)&x >> 32; }";
    let open = ".section xdp,\"ax\"\n prog: call 7\n if r0 != 5 goto prog\n exit";
    let build = Build::new(&Build::assemble("bpf", open))
        .with("upper.c", source.as_bytes())
        .with("arena.o", &clang("arena.c", &[]))
        .with("a.toml", b"cancel = true\nheap-address = 0x700000000")
        .with("b.toml", b"no-translate = true");
    for (flags, upper) in [
        ("--no-config", 0x2000),
        ("--heap-address 0x500000000", 5),
        ("--config a.toml", 7),
        ("--config a.toml --heap-address 0x500000000", 5),
        ("--no-translate", 0),
        ("--config b.toml", 0),
    ] {
        let (_, out, error) = kopsc(&build, &format!("run upper.c -O0 --format json {flags}"));
        assert!(out.contains(&format!(r#""return":{upper},"#)), "{flags}: {out}{error}");
    }
    let status = |flags| kopsc(&build, &format!("check in.o {flags}")).0;
    assert_eq!(["--no-config", "--cancel", "--config a.toml"].map(status), [1, 0, 0]);
    fails(&build, "check upper.c --heap-address 0", "non-zero multiple");
    fails(&build, "check upper.c --heap-address 0x1000", "and 0x1000 is not");
    fails(&build, "check upper.c --heap-address 0x7fff00000000", "below 2^47");
    fails(&build, "check upper.c --heap-address=-1", "expected an address");
    fails(&build, "check arena.o --no-translate", "BPF_F_NO_USER_CONV");
}

#[test]
fn each_header_is_printed_whole_and_its_folder_leaves_no_trace() {
    let source = "#include <kflex.h>\nkflex_heap(1);
        __attribute__((section(\"xdp\"))) int prog(void *ctx) { return !kflex_malloc(1); }";
    let build = Build::new(&[]).with("prog.c", source.as_bytes());
    let read = || kopsc::read_object(&build.0.path().join("prog.c")).unwrap();
    let object = read();
    assert_eq!(object.types.bytes(), read().types.bytes());
    assert!(object.programs[0].sources.all().any(|at| &*at.file == "/kopsc/include/kflex_alloc.h"));

    let [program, user] = ["header", "header --user"].map(|args| kopsc(&build, args).1);
    let build = build.with("kflex.h", program.as_bytes()).with("user.h", user.as_bytes());
    let args = ["-target", "bpf", "-O2", "-g", "-I.", "-c", "prog.c", "-o", "out.o"];
    let alone = Object::read(&build.run(Command::new("clang-19").args(args))).unwrap();
    assert_eq!(result(&alone, "prog"), 0);
    let source =
        b"#include \"user.h\"\nint f(struct kflex_heap *h) { return kflex_open(h, \"\"); }";
    let args = ["-Wall", "-Werror", "-c", "user.c", "-o", "out.o"];
    assert!(!build.with("user.c", source).run(Command::new("gcc").args(args)).is_empty());
}

#[test]
fn text_declares_a_heap() {
    let text = ".heap pages=64\n.global a 16 0102\n.lock guard\n.on-cancel late
        lddw %r1, heap a+1\n ldxb %r0, [%r1+0]\n exit\n late:\n mov %r0, 1\n exit";
    let mut object = Object::from_text("heap.s", text).unwrap();
    object.place_heap(None, false).unwrap();
    assert_eq!(result(&object, "prog"), 2);
    assert_eq!(heap(&object).locks, [(offset(&object, "guard"), 8, 1)]);
    assert_eq!(object.programs[0].code().unwrap().functions().len(), 2);
    for (text, error) in [
        (".global a 8\nexit", "line 1: the variable needs `.heap` or `.arena`"),
        (".heap\n.global a 1 0102", "line 2: `.global a 1 0102` is not a declaration"),
        (".heap\nlddw %r1, heap b", "line 2: the heap has no variable `b`"),
        ("exit\n.on-cancel late", "line 2: there is no label `late`"),
    ] {
        assert_eq!(Object::from_text("bad.s", text).unwrap_err().to_string(), error);
    }
}
