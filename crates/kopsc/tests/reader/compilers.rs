//! One source gives the same results however it is built.

use kopsc::{Object, Verdict};
use kopsc_elf::Unlinked;
use kopsc_isa::Slot;

use crate::{Build, clang, compile, fixture, program, result};

#[track_caller]
fn check_portable(bytes: &[u8], build: &[&str]) -> Object {
    let object = Object::read(bytes).unwrap_or_else(|error| panic!("{build:?}: {error}"));
    assert_eq!([result(&object, "sums"), result(&object, "finds")], [654_321, 302], "{build:?}");
    let mut verdicts =
        Vec::from_iter(kopsc::check(&object).into_iter().map(|r| (r.name, r.verdict)));
    verdicts.sort_by(|a, b| a.0.cmp(&b.0));
    let expected = [
        ("finds", Verdict::Accepted),
        ("overruns", Verdict::Rejected),
        ("sums", Verdict::Accepted),
    ];
    assert_eq!(verdicts, expected.map(|(name, verdict)| (name.into(), verdict)), "{build:?}");
    object
}

fn marked_line() -> u32 {
    let source = std::fs::read_to_string(fixture("portable.c")).unwrap();
    source.lines().position(|line| line.contains("FAULT")).unwrap() as u32 + 1
}

fn fault_line(object: &Object) -> Option<u32> {
    let location = kopsc::check(object).into_iter().flat_map(|r| r.diagnostics).next()?.location;
    location.line.filter(|_| location.file.unwrap().ends_with("fixtures/reader/portable.c"))
}

#[test]
fn every_compiler_gives_the_same_results() {
    for build in [
        "clang-14 --target=bpf -O1 -mcpu=v1 -g",
        "clang-14 --target=bpf -Os -mcpu=v3 -DLEGACY",
        "clang-19 --target=bpf -O2 -mcpu=v2 -g -DLEGACY",
        "clang-19 --target=bpf -O2 -mcpu=v3 -g -ffunction-sections -fdata-sections",
        "clang-22 --target=bpf -O2 -mcpu=v4 -g",
        "clang-22 --target=bpf -Os -DLEGACY",
        "bpf-gcc -O2 -gbtf -g",
        "bpf-gcc -O1 -g -DLEGACY",
        "bpf-gcc -Os -DLEGACY",
    ] {
        let build: Vec<_> = build.split(' ').collect();
        let object = check_portable(&compile(build[0], "portable.c", &build[1..]), &build);
        assert_eq!(fault_line(&object), build.contains(&"-g").then(marked_line), "{build:?}");
    }
}

#[test]
fn stripping_keeps_the_results_and_either_btf_or_dwarf_gives_lines() {
    let whole = Build::new(&clang("portable.c", &["-DLEGACY"]));
    for (flags, has_lines) in [
        (&["--strip-debug"][..], true),
        (&["-R", ".BTF*"], true),
        (&["--strip-debug", "--discard-all"], true),
        (&["--strip-debug", "--discard-all", "-R", ".BTF*"], false),
    ] {
        let object = check_portable(&whole.strip(flags), flags);
        assert_eq!(fault_line(&object), has_lines.then(marked_line), "{flags:?}");
    }
}

#[test]
fn a_big_endian_object_has_the_same_slots_and_its_own_data() {
    for flags in [&["-mcpu=v3"][..], &["-g0", "-DLEGACY"]] {
        let read =
            |target| Object::read(&clang("portable.c", &[flags, &[target]].concat())).unwrap();
        let (mut little, mut big) = (read("--target=bpfel"), read("--target=bpfeb"));
        assert!(big.big_endian && !little.big_endian);
        for name in ["sums", "finds"] {
            assert_eq!(program(&big, name).slots, program(&little, name).slots);
        }
        let defs =
            |object: &Object| Vec::from_iter(object.maps.values().iter().map(|m| m.def.clone()));
        assert_eq!(defs(&big), defs(&little));
        let data = |object: &mut Object| {
            object.set_global("second", 0x0102).unwrap();
            let map = object.maps.values().iter().find(|map| map.name == ".data").unwrap();
            map.data.as_ref().unwrap().bytes[..8].to_vec()
        };
        assert_eq!(data(&mut little), [1, 0, 0, 0, 2, 1, 0, 0]);
        assert_eq!(data(&mut big), [0, 0, 0, 1, 0, 0, 1, 2]);
    }
}

#[test]
fn strong_symbols_replace_weak_ones_in_a_linked_object() {
    let (weak, strong) = (clang("weak.c", &[]), clang("strong.c", &[]));
    for (first, second) in [(&weak, &strong), (&strong, &weak)] {
        let object = Object::read(&Build::new(first).link(second)).unwrap();
        assert_eq!((object.programs.len(), result(&object, "linked")), (1, 54_321));
        assert!(kopsc::verify(&object).is_ok());
    }
    let alone = Object::read(&weak).unwrap();
    let undefined = ["shared", "elsewhere"].map(|name| Unlinked::Undefined(name.into()));
    assert!(alone.programs[0].unlinked.values().eq(&undefined));
}

#[test]
fn code_with_no_symbols_is_a_program_named_after_its_section() {
    let source = ".Lone: r0 = 1\n exit\n .Ltwo: call .Lone\n r0 += 1\n exit
        .section xdp,\"ax\"\n call .Ltwo\n exit";
    let object = Object::read(&Build::assemble("bpf", source)).unwrap();
    assert_eq!((object.programs.len(), result(&object, "xdp")), (1, 2));
}

#[test]
fn a_slot_in_the_file_cannot_name_a_map_or_an_extern_by_index() {
    let source = ".section xdp,\"ax\"\n .quad 0x2085, 0x3018, 0, 0x5018, 0, 0x6018, 0\n exit";
    assert_eq!(
        Object::read(&Build::assemble("bpf", source)).unwrap().programs[0].unlinked.len(),
        4
    );
}

/// The x86 assembler writes what old LLVM did: tables with addends, and symbols of no type.
#[test]
fn an_object_of_old_llvm_is_read() {
    let read = |addend| {
        let source = format!(
            ".section maps\n table: .long 2, 4, 8, 1\n .section xdp,\"ax\"
            old: .reloc 0, R_X86_64_64, table+{addend}\n .quad 0x0118, 0, 0x02000000b7, 0x95"
        );
        let mut bytes = Build::assemble("x86_64-linux", &source);
        // No machine.
        bytes[18..20].fill(0);
        Object::read(&bytes)
    };
    let object = read(0).unwrap();
    assert_eq!((result(&object, "old"), object.programs[0].slots[0].src), (2, Slot::SRC_MAP));
    assert!(read(4).unwrap_err().to_string().contains("addends"));
}
