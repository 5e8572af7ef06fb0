//! Maps and global data.

use kopsc::Object;
use kopsc_elf::{Entry, Map, Unfit};
use kopsc_platform::managed::FieldKind;
use kopsc_platform::{MapDef, MapType, Special};

use crate::{clang, fixture, unlinked};

fn map<'a>(object: &'a Object, name: &str) -> &'a Map {
    object.maps.values().iter().find(|map| map.name == name).unwrap()
}

fn entries<'a>(object: &'a Object, name: &str) -> Vec<(u32, &'a str)> {
    let entries = map(object, name).entries.iter().map(|(key, entry)| match entry {
        Entry::Map(id) => (*key, object.maps[*id].name.as_str()),
        Entry::Program(name) => (*key, name.as_str()),
    });
    entries.collect()
}

fn fields(map: &Map) -> Vec<(u32, FieldKind)> {
    map.fields.iter().flatten().map(|field| (field.offset, field.kind)).collect()
}

#[test]
fn maps_come_from_their_types() {
    let object = kopsc::read_object(&fixture("linked.c")).unwrap();
    let def = |name| &object.maps.values().iter().find(|map| map.name == name).unwrap().def;
    let by_type =
        MapDef { flags: 1, special: Special::Lock(8), ..MapDef::new(MapType::HASH, 2, 16, 7) };
    assert_eq!(def("by_type"), &by_type);
    assert_eq!(def("by_size"), &MapDef::new(MapType::ARRAY, 4, 12, 2));
    assert_eq!(def("old"), &MapDef { flags: 1, ..MapDef::new(MapType::LPM_TRIE, 8, 2, 5) });
    assert!(!def(".rodata").is_writable() && def(".bss").is_writable());
    assert_eq!(object.license, "Dual MIT/GPL");
}

#[test]
fn nested_maps_have_shapes_and_entries_in_either_byte_order() {
    for target in ["--target=bpfel", "--target=bpfeb"] {
        let object = Object::read(&clang("maps.c", &[target])).unwrap();
        let inner = |name| &object.maps[map(&object, name).inner.unwrap()];
        assert!(inner("outer").is_template && !map(&object, "left").is_template);
        assert_eq!(inner("outer").def, map(&object, "left").def);
        assert_eq!(entries(&object, "outer"), [(0, "right"), (3, "left")]);
        assert_eq!(entries(&object, "jumps"), [(1, "uses_nothing")]);
        assert_eq!((&*inner("by_index").name, &*inner("by_id").name), ("second", "with_id"));
        assert_eq!(inner("by_index").def, MapDef::new(MapType::HASH, 4, 6, 1));
        assert_eq!(entries(&object, "by_id"), [(2, "with_id")]);
        assert_eq!(object.fit_to_compile().err(), object.big_endian.then_some(Unfit::BigEndian));
    }
}

#[test]
fn managed_fields_are_found_where_linux_allows_them() {
    let object = Object::read(&clang("maps.c", &[])).unwrap();
    for name in ["left", "outer.inner", "with_id"] {
        assert_eq!(fields(map(&object, name)), [(0, FieldKind::Lock), (8, FieldKind::Timer)]);
        assert_eq!(map(&object, name).def.special, Special::Unmodelled("a `bpf_timer`".into()));
    }
    assert_eq!(map(&object, ".data.locked").def.special, Special::Lock(8));
    let per_cpu = map(&object, "per_cpu");
    assert!(per_cpu.fields.as_ref().unwrap_err().contains("PERCPU_ARRAY cannot hold"));
    assert!(matches!(per_cpu.def.special, Special::Unmodelled(_)));
}

#[test]
fn what_has_no_model_is_unlinked_only_where_it_is_used() {
    let object = Object::read(&clang("maps.c", &[])).unwrap();
    for (program, cause) in
        [("uses_odd", "the attribute `colour`"), ("uses_stray", "data in section `elsewhere`")]
    {
        assert!(unlinked(&object, program).contains(cause), "{program}");
    }
    assert_eq!(unlinked(&object, "uses_nothing"), "");
    let greets = object.programs.iter().find(|it| it.name == "uses_greeting").unwrap();
    let finding = kopsc_verifier::verify(&object, greets).unwrap_err();
    assert!(finding.code.is_unsupported() && finding.message.contains("the addresses that"));
}
