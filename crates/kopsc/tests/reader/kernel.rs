//! CO-RE, kernel symbols and configuration values.

use std::sync::Arc;

use kopsc::{Object, Verdict};
use kopsc_btf::Btf;
use kopsc_elf::{Extern, Kernel, Unfit};
use kopsc_isa::{ExternId, Slot};

use crate::{clang, compile, kernel_types, program, result, unlinked};

pub const CONFIG: &str = "# Linux/x86 6.12.9 Kernel Configuration
CONFIG_HZ=250\nCONFIG_NEGATIVE=-3\nCONFIG_HEX=0xdead000000000000\nCONFIG_BOOL=y\nCONFIG_TRISTATE=m
CONFIG_LETTER=m\nCONFIG_TEXT=\"abcdef\"\n# CONFIG_WEAK is not set\nCONFIG_LARGE=256\n";

#[derive(Debug)]
struct Whole(Btf);

impl Kernel for Whole {
    fn types(&self) -> Option<&Btf> {
        Some(&self.0)
    }

    fn config(&self) -> Option<&str> {
        Some(CONFIG)
    }

    fn version(&self) -> Option<u32> {
        Some(0x06_0c09)
    }
}

fn read(bytes: &[u8]) -> Object {
    Object::read_for(bytes, Arc::new(Whole(kernel_types()))).unwrap()
}

/// The opcode and offset of a program's first load.
fn load(object: &Object, name: &str) -> (u8, i16) {
    let program = program(object, name);
    let slot = program.slots[program.relocated.first().unwrap().0 as usize];
    (slot.opcode, slot.offset)
}

fn symbol<'a>(object: &'a Object, name: &str) -> Option<&'a Extern> {
    let names_extern = |slot: &&Slot| {
        [(Slot::CALL, Slot::SRC_KERNEL_CALL), (Slot::LOAD_WIDE, Slot::SRC_EXTERN)]
            .contains(&(slot.opcode, slot.src))
    };
    let slot = program(object, name).slots.iter().find(names_extern)?;
    Some(&object.externs[ExternId(slot.imm as u32)])
}

fn verdict(object: &Object, name: &str) -> Verdict {
    kopsc::check(object).iter().find(|report| report.name == name).unwrap().verdict
}

const LOAD_WORD: u8 = 0x61;
const LOAD_HALF: u8 = 0x69;

#[test]
fn fields_move_to_where_the_kernel_has_them() {
    for (compiler, target) in [("clang-14", "bpfel"), ("clang-19", "bpfeb"), ("clang-22", "bpfel")]
    {
        let object = read(&compile(compiler, "kernel_user.c", &["-O2", "-g", "-target", target]));
        assert_eq!(load(&object, "moved"), (LOAD_WORD, 28));
        assert_eq!(load(&object, "narrowed"), (LOAD_HALF, 24));
        assert_eq!(program(&object, "enumerator").slots[0].imm, 7);
        assert!(unlinked(&object, "gone").contains("`struct task` has no member `gone`"));
        assert_eq!(verdict(&object, "gone"), Verdict::Rejected);
        assert_eq!(verdict(&object, "guarded"), Verdict::Accepted);
        assert!(!object.kernel.lacked_types());
    }
}

#[test]
fn kernel_symbols_are_found_by_name_and_type() {
    let object = read(&clang("kernel_user.c", &[]));
    let function = |name: &str| Some(Extern::Function(name.into()));
    assert_eq!(symbol(&object, "kfunc").cloned(), function("bpf_rcu_read_lock"));
    assert_eq!(symbol(&object, "new_flavour").cloned(), function("bpf_changed"));
    assert!(unlinked(&object, "old_flavour").contains("has another prototype"));
    assert!(unlinked(&object, "absent_kfunc").contains("no function `bpf_absent`"));
    assert_eq!(
        [result(&object, "old_flavour_address"), result(&object, "absent_variable")],
        [0, 0]
    );
    assert_eq!(
        symbol(&object, "address"),
        Some(&Extern::Address { name: "untyped".into(), is_weak: false })
    );
    for (name, expected) in [("per_cpu", (8, true)), ("typed", (4, false))] {
        let Some(&Extern::Variable { ty, per_cpu, .. }) = symbol(&object, name) else { panic!() };
        assert_eq!((object.kernel_types().unwrap().size_of(ty).unwrap(), per_cpu), expected);
    }
}

#[test]
fn configuration_values_take_their_declared_types() {
    let object = read(&clang("kernel_user.c", &[]));
    for (name, value) in [
        ("version", 0x06_0c09),
        ("cookie", 0),
        ("hz", 250),
        ("negative", -3i32 as u32),
        ("hex", 0xdead_0000),
        ("boolean", 1),
        ("tristate", 2),
        ("letter", 'm'.into()),
        ("text", 'c'.into()),
        ("weak", 0),
    ] {
        assert_eq!(result(&object, name), value, "{name}");
    }
    assert!(object.maps.values().iter().all(|map| map.constants().is_some()));
    assert!(unlinked(&object, "strong").contains("does not set `CONFIG_STRONG`"));
    assert!(unlinked(&object, "large").contains("is 256, which its type cannot hold"));
    let big = read(&clang("kernel_user.c", &["--target=bpfeb"]));
    let hz = big.maps.values().iter().find(|map| map.name == ".kconfig.CONFIG_HZ").unwrap();
    assert_eq!(hz.constants().unwrap(), [0, 0, 0, 250]);
}

#[test]
fn with_no_kernel_the_objects_own_types_stand_in_and_values_are_unknown() {
    let mut object = Object::read(&clang("kernel_user.c", &[])).unwrap();
    assert!(object.kernel.lacked_types());
    assert_eq!(
        [load(&object, "narrowed"), load(&object, "gone")],
        [(LOAD_WORD, 4), (LOAD_WORD, 8)]
    );
    assert!(symbol(&object, "kfunc").is_some() && symbol(&object, "new_flavour").is_none());
    assert!(object.maps.values().iter().all(|map| map.constants().is_none()));
    object.programs.retain(|program| ["moved", "hz"].contains(&program.name.as_str()));
    assert_eq!(object.fit_to_run(), Err(Unfit::UnknownValue("CONFIG_HZ".into())));
    object.set_global("CONFIG_HZ", 100).unwrap();
    assert_eq!(result(&object, "hz"), 100);
    assert_eq!(object.fit_to_compile(), Err(Unfit::NoKernelTypes("moved".into())));
}

#[test]
fn an_object_that_needs_no_kernel_asks_for_none() {
    let object = Object::read(&clang("portable.c", &[])).unwrap();
    kopsc::check(&object);
    assert!(!object.kernel.lacked_types());
}
