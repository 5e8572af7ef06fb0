//! Reading and linking what clang writes, whole and damaged.

use std::path::Path;

use kopsc::{Object, Verdict};
use kopsc_platform::{MapDef, MapType, Special};
use kopsc_runtime::{Interpreter, Machine};

fn fixture(name: &str) -> Object {
    kopsc::read_object(
        &Path::new(env!("CARGO_MANIFEST_DIR")).join("../../fixtures/reader").join(name),
    )
    .unwrap()
}

#[test]
fn maps_come_from_their_types() {
    let object = fixture("linked.c");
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
fn calls_and_globals_are_linked_into_each_program() {
    let mut object = fixture("linked.c");
    object.set_global("scale", 10).unwrap();
    assert!(kopsc::verify(&object).is_ok());
    let mut machine = Machine::new(&object).unwrap();
    let results = object.programs.iter().map(|program| {
        (program.name.as_str(), Interpreter::new(program).unwrap().run(&mut machine).unwrap())
    });
    assert_eq!(Vec::from_iter(results), [("deep", 1001 + 202), ("shallow", 13)]);
    let deep = &object.programs[0];
    let starts =
        deep.code().unwrap().functions().values().iter().map(|f| f.start).collect::<Vec<_>>();
    let names: Vec<_> = starts.iter().map(|&at| deep.sources.function(at).unwrap()).collect();
    assert_eq!(names, ["deep", "middle", "leaf"]);
    assert!(deep.sources.source(starts[2].next()).unwrap().text.contains("x * scale"));
    assert_eq!(
        object.set_global("scale", 1 << 32).unwrap_err().to_string(),
        "4294967296 does not fit in the 4-byte variable `scale`"
    );
}

#[test]
fn linking_that_has_no_model_is_unsupported_where_it_is_reached() {
    let reports = kopsc::check(&fixture("unmodelled.c"));
    let causes = ["CO-RE", "bpf_timer", "bpf_rcu_read_lock", "CONFIG_HZ", "hold addresses"];
    for (report, cause) in reports.iter().zip(causes) {
        assert!(
            report.verdict == Verdict::Unsupported && report.diagnostics[0].message.contains(cause),
            "{report:?}"
        );
    }
    assert_eq!(reports[causes.len()].verdict, Verdict::Accepted);
}

#[test]
fn damage_gives_an_error_or_a_verdict() {
    let whole = std::fs::read("/usr/lib/x86_64-linux-gnu/bpf/xdpfilt_alw_eth.o").unwrap();
    assert!((0..whole.len()).all(|len| Object::read(&whole[..len]).is_err()));
    let (mut errors, mut refusals) = (0, 0);
    for (at, value) in (0..whole.len()).flat_map(|at| [(at, 0xff), (at, whole[at] ^ 1)]) {
        let mut bytes = whole.clone();
        bytes[at] = value;
        match Object::read(&bytes).map(|object| kopsc::check(&object)) {
            Err(_) => errors += 1,
            Ok(reports) => {
                let diagnostics = reports.iter().flat_map(|report| &report.diagnostics);
                refusals += diagnostics.filter(|d| d.render(false).contains(&d.code)).count();
            }
        }
    }
    assert!(errors > 100 && refusals > 100, "{errors} errors and {refusals} refusals");
}
