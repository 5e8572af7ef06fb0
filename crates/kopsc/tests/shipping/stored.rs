//! Each release reads what every earlier one wrote, and still writes every field of its reports.
//!
//! `fixtures/formats` has a folder for each version. Nothing in one is ever changed.

use serde_json::Value;

use crate::project::Project;

fn samples() -> Project {
    let project = Project::new();
    project.import("fixtures/formats/1/.");
    project
}

#[test]
fn a_module_is_read_audited_and_proven() {
    let project = samples();
    for name in ["counter-x86_64", "counter-aarch64", "list-x86_64"] {
        let module = project.read(&format!("{name}.ko"));
        let description = kopsc_elf::Module::read(&module).unwrap().description;
        assert_eq!(
            (description.programs.len(), description.heap.is_some()),
            (1, name.starts_with("list"))
        );
        project.run(&format!("audit {name}.ko")).exits(0);
        project.run(&format!("dump {name}.ko")).exits(0).says(if name.starts_with("list") {
            "while (head)"
        } else {
            "++*count"
        });
    }
    project.run("audit counter-x86_64.ko --against counter.o").exits(0).says("proven: count");
}

#[test]
fn a_baseline_a_profile_and_a_configuration_keep_their_meaning() {
    let project = samples();
    project.run("check unsafe.o").exits(1);
    project.run("check unsafe.o --baseline baseline.json").exits(0).says("0 new, 1 known, 0 gone");
    let typed =
        String::from_utf8(project.read("baseline.json")).unwrap().replace("K0101", " k0101 ");
    project.write("typed.json", typed).run("check unsafe.o --baseline typed.json").exits(0);
    let guided = project.run("counter.o --profile counter.profile --emit llvm-ir -o -").exits(0);
    assert!(guided.out.contains("branch_weights") && !guided.err.contains("warning"), "{guided:?}");
    project.run("check . --config settings.toml").exits(0).says("counter.o: count: accepted");
    project
        .run("run counter.o --config settings.toml -O0 --maps maps.json --scenario scenario.json")
        .exits(0)
        .says("XDP_DROP");
    project.run("stat -R stat.csv").exits(0).says("count");
}

/// The paths to the values of `old` that `new` lacks, or has with another type.
fn lost(old: &Value, new: &Value, path: &str) -> Vec<String> {
    match (old, new) {
        (Value::Object(old), Value::Object(new)) => {
            Vec::from_iter(old.iter().flat_map(|(key, old)| {
                let path = format!("{path}.{key}");
                new.get(key).map_or_else(|| vec![path.clone()], |new| lost(old, new, &path))
            }))
        }
        (Value::Array(old), Value::Array(new)) if old.len() <= new.len() => {
            old.iter().zip(new).flat_map(|(old, new)| lost(old, new, path)).collect()
        }
        (Value::Null, _) | (Value::Bool(_), Value::Bool(_)) => Vec::new(),
        (Value::Number(_), Value::Number(_)) | (Value::String(_), Value::String(_)) => Vec::new(),
        _ => vec![path.into()],
    }
}

#[test]
fn a_report_has_every_field_that_it_ever_had() {
    let project = samples();
    let reports: Value = serde_json::from_slice(&project.read("reports.json")).unwrap();
    assert!(reports.as_object().unwrap().len() >= 8);
    for (line, old) in reports.as_object().unwrap() {
        let new = project.run(&format!("{line} --format json")).json();
        assert_eq!((&new["version"], lost(old, &new, "")), (&old["version"], vec![]), "{line}");
    }
    assert_eq!(
        lost(&serde_json::json!({"a": [{"b": 1}]}), &serde_json::json!({"a": [{"b": ""}]}), ""),
        [".a.b"]
    );
}
