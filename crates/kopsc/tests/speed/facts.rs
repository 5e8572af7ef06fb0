//! What `-O2` makes of the verifier's facts.

use kopsc::{Arch, Emit, Level};
use kopsc_platform::{Import, Profile};
use kopsc_runner::Input;

use crate::{assemble, compare, emit, options};

/// `r2` and `r3` are words of the packet.
fn program(body: &str) -> String {
    format!(
        "ldxw %r6, [%r1+0]; ldxw %r7, [%r1+4]; mov %r0, 0; mov %r2, %r6; add %r2, 16; jle %r2, %r7, +1; exit
         ldxdw %r2, [%r6+0]; ldxdw %r3, [%r6+8]; {body}; done:; exit"
    )
}

/// The IR of a program that agrees with the interpreter at the edges of its numbers.
fn ir(body: &str) -> String {
    let edges = [0, 1, 2, 999, 1000, 1001, 1 << 31, u32::MAX.into(), 1 << 32, 1 << 63, u64::MAX];
    let input = |a: u64| edges.map(|b| Input::packet([a, b].map(u64::to_le_bytes).concat()));
    compare(&program(body), Arch::X86_64, &edges.map(input).concat());
    let options = options(Arch::X86_64, Level::Optimised);
    String::from_utf8(emit(&assemble(&program(body)), &options, Emit::LlvmIr)).unwrap()
}

#[test]
fn a_cut_to_32_bits_goes_only_where_the_number_fits() {
    let cut = "lsh %r2, 32; rsh %r2, 32; mov %r0, %r2";
    let of_product = |check| ir(&format!("jgt %r2, 1000, done; {check} mul %r2, %r3; {cut}"));
    assert!(!of_product("jgt %r3, 1000, done;").contains("4294967295"));
    assert!(of_product("").contains("4294967295"));
}

#[test]
fn a_division_is_as_narrow_and_as_bare_as_its_operands_allow() {
    for op in ["div", "mod", "sdiv", "smod"] {
        let small =
            ir(&format!("jgt %r2, 1000, done; jgt %r3, 1000, done; {op} %r2, %r3; mov %r0, %r2"));
        assert!(!small.contains("div i64") && !small.contains("rem i64"), "{small}");
        for (width, check) in
            [("", ""), ("32", ""), ("", "jeq %r3, 0, done;"), ("32", "jeq %r3, 0, done;")]
        {
            assert!(
                ir(&format!("{check} {op}{width} %r2, %r3; mov %r0, %r2"))
                    .contains(&op[op.len() - 3..].replace("mod", "rem"))
            );
        }
    }
}

#[test]
fn a_switch_that_picks_an_address_becomes_no_table_of_addresses() {
    for kind in [".rodata", ".data"] {
        let each = |text: &dyn Fn(u32) -> String| String::from_iter((0..6).map(text));
        let sections = each(&|n| format!("{kind} s{n} 0{n}1{n}2{n}3{n};"));
        let tests = each(&|n| format!("jeq %r2, {n}, pick{n};"));
        let picks = each(&|n| format!("pick{n}:; lddw %r1, value s{n}+0; ja read;"));
        let body =
            format!("and %r3, 3; {tests} ja done; {picks} read:; add %r1, %r3; ldxb %r0, [%r1+0]");
        let input = |n: u64| Input::packet([n, n].map(u64::to_le_bytes).concat());
        compare(&(sections + &program(&body)), Arch::X86_64, &Vec::from_iter((0..8).map(input)));
    }
}

#[test]
fn a_rotate_stays_one_where_a_half_could_be_simplified() {
    let body = "mov %r0, %r2; rsh %r0, 5; xor %r0, %r2; mov %r2, %r0; rsh %r2, 60; lsh %r0, 4; or %r0, %r2";
    assert!(ir(body).contains("@llvm.fshl.i64"));
}

#[test]
fn the_task_is_read_in_line_only_where_that_is_sure_to_find_it() {
    let is_inlined = |section: &str, layouts: &str| {
        let mut options = options(Arch::X86_64, Level::Optimised);
        options.layouts = serde_json::from_str(layouts).unwrap();
        let object = assemble(&format!(".section {section}; call 35; mov %r0, 0; exit"));
        let native = kopsc::codegen(&kopsc::verify(&object).unwrap(), &options).unwrap().native;
        native.imports().contains(&Import::Hot)
    };
    let layouts = serde_json::to_string(&Profile::built_in(Arch::X86_64).layouts).unwrap();
    assert!(is_inlined("xdp", &layouts));
    assert!(!is_inlined("netfilter", &layouts));
    assert!(!is_inlined("xdp", &layouts.replace("klp)\":1", "klp)\":0")));
}

#[test]
fn a_value_that_a_loop_looks_for_is_rare_and_its_end_is_no_such_value() {
    let has_odds = |skip: &str| {
        let body = format!(
            "mov %r4, 0; round:; mov %r5, %r2; rsh %r5, %r4; and %r5, 15; {skip}; mul %r0, %r3; xor %r0, %r4
             mul %r0, %r0; stxb [%r6+0], %r0; next:; add %r4, 1; jne %r4, 60, round"
        );
        ir(&body).contains("branch_weights")
    };
    assert!(has_odds("jne %r5, 10, next"));
    assert!(!has_odds("jgt %r5, 10, next"));
}
