use kopsc_elf::PointKind::{Pad, Widened, Window};
use kopsc_elf::{FaultSite, Origin};

use super::*;

/// The line of an instruction is its index.
struct Numbered {
    takes_kprobes: bool,
}

impl Sources for Numbered {
    fn line(&self, _: &NativeFunction, at: InsnId) -> Option<usize> {
        Some(at.0 as usize)
    }

    fn takes_kprobes(&self, _: &NativeFunction) -> bool {
        self.takes_kprobes
    }
}

const ENDBR64: &[u8] = &[0xf3, 0x0f, 0x1e, 0xfa];
const MOV_5: &[u8] = &[0xb8, 1, 0, 0, 0];
const TEST_2: &[u8] = &[0x85, 0xc0];
const LOAD_2: &[u8] = &[0x8b, 0x07];
const MOVBE_5: &[u8] = &[0x0f, 0x38, 0xf0, 0x47, 0x04];
const RET: &[u8] = &[0xc3];

/// One function, from the line and the bytes of each instruction.
fn function(insns: &[(u32, &[u8])]) -> Native {
    let mut native = Native::default();
    for &(line, bytes) in insns {
        native.origins.push(Origin { offset: native.text.len() as u32, insn: Some(InsnId(line)) });
        native.text.extend(bytes);
    }
    let size = native.text.len() as u32;
    native.functions.push(NativeFunction { name: "f".into(), offset: 0, size, entry_of: None });
    native
}

fn points(native: &mut Native, takes_kprobes: bool) -> Vec<(u32, PointKind, Vec<usize>)> {
    let points = add_probe_points(native, &Numbered { takes_kprobes }).unwrap();
    points.into_iter().map(|it| (it.offset, it.kind, it.lines)).collect()
}

#[test]
fn one_window_serves_a_stretch_and_changes_nothing() {
    let mut native = function(&[(1, ENDBR64), (1, MOVBE_5), (2, MOV_5), (3, RET)]);
    let before = native.clone();
    assert_eq!(points(&mut native, true), [(9, Window, vec![1, 2, 3])]);
    assert_eq!(native, before);
}

#[test]
fn a_short_window_is_widened_and_a_lone_jump_gets_a_pad() {
    let mut native = function(&[(1, TEST_2), (1, &[0x74, 2]), (2, &[0x78, 0]), (3, RET)]);
    let expected = [(0, Widened, vec![1]), (7, Pad, vec![2]), (14, Pad, vec![3])];
    assert_eq!(points(&mut native, true), expected);
    let pad = &ProbePoint::PAD[..];
    assert_eq!(native.text, [&[0x3e; 3], TEST_2, &[0x74, 7], pad, &[0x78, 0], pad, RET].concat());
}

#[test]
fn a_window_may_not_end_where_a_jump_lands() {
    let code = [(1, MOV_5), (1, &[0x74, 5]), (2, MOV_5), (3, MOV_5), (3, RET)];
    let expected = [(0, Window, vec![1]), (7, Widened, vec![2]), (13, Window, vec![3])];
    assert_eq!(points(&mut function(&code), true), expected);
}

#[test]
fn a_line_that_goes_on_has_one_point_and_a_loop_counts_its_rounds() {
    let both = [(1, MOV_5), (1, &[0x74, 2]), (1, &[0x78, 0]), (1, RET)];
    assert_eq!(points(&mut function(&both), true), [(0, Window, vec![1])]);
    let tight = [(1, MOV_5), (1, MOV_5), (1, &[0x75, 0xf9]), (1, RET)];
    assert_eq!(points(&mut function(&tight), false), [(0, Pad, vec![1]), (10, Pad, vec![1])]);
    // The step of line 1 starts it anew, so its test at the head does not.
    let stepped =
        [(1, MOV_5), (1, &[0x74, 9]), (2, &[0x78, 0]), (1, MOV_5), (1, &[0xeb, 0xf5]), (1, RET)];
    let lines = points(&mut function(&stepped), false).into_iter().map(|it| it.2);
    assert_eq!(Vec::from_iter(lines), [[1], [2], [1]]);
}

#[test]
fn an_exception_entry_rules_out_windows_and_stays_with_its_load() {
    let mut native = function(&[(1, LOAD_2), (2, MOV_5), (2, RET)]);
    native.faults.push(FaultSite { offset: 0, fixup: 2 });
    assert_eq!(points(&mut native, true), [(0, Pad, vec![1, 2])]);
    assert_eq!(native.faults, [FaultSite { offset: 5, fixup: 7 }]);
}

#[test]
fn a_jump_that_no_longer_reaches_grows() {
    let mut code = vec![(1, &[0x74, 125][..])];
    code.extend([(2, MOV_5); 25].into_iter().chain([(3, RET)]));
    let mut native = function(&code);
    assert_eq!(points(&mut native, false)[2], (141, Pad, vec![3]));
    assert_eq!(native.text[5..11], [0x0f, 0x84, 130, 0, 0, 0]);
    assert_eq!(native.functions[0].size, 147);
}

#[test]
fn a_jump_into_an_instruction_is_refused() {
    let mut native = function(&[(1, &[0x74, 1]), (1, MOV_5), (1, RET)]);
    let outcome = add_probe_points(&mut native, &Numbered { takes_kprobes: true });
    assert_eq!(outcome, Err(Immovable { offset: 3 }));
}
