//! The calls that have no formula.

use std::process::Command;

use kopsc_elf::Object;
use kopsc_verifier::verify;

const SOURCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../fixtures/rewrite/lacking.c");

#[test]
fn a_call_without_one_rewrite_is_refused_by_name() {
    let mut clang = Command::new("clang-19");
    clang.args(["-target", "bpfel", "-mcpu=v3", "-O2", "-g", "-Werror", "-c", "-o", "-", SOURCE]);
    let output = clang.output().expect("this test needs clang-19");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let object = Object::read(&output.stdout).unwrap();
    let cases = [
        ("plain_types", None),
        ("managed_types", Some("`bpf_obj_drop_impl`, which is given objects of different types")),
        ("sizes", Some("`bpf_obj_new_impl`, which is given objects of different types")),
        ("nodes", Some("`bpf_list_push_back_impl`, which is given different nodes")),
        ("per_cpu_pointers", Some("`bpf_percpu_obj_new_impl`, whose struct holds more than")),
        ("per_cpu_kinds", Some("`bpf_this_cpu_ptr`, which is given an allocation on one path")),
        ("metadata", Some("`bpf_xdp_metadata_rx_timestamp`, which needs a program that is bound")),
    ];
    for (name, expected) in cases {
        let program = object.programs.iter().find(|program| program.name == name).unwrap();
        let program = verify(&object, program).unwrap_or_else(|why| panic!("{name}: {why:?}"));
        match (kopsc_lower::check_native(&program), expected) {
            (Ok(()), None) => {}
            (Err(finding), Some(text)) if finding.message.contains(text) => {}
            (found, _) => panic!("{name}: {found:?}"),
        }
    }
}
