//! Safe programs that the back ends must not be given.

use kopsc_elf::Object;
use kopsc_verifier::{ErrorCode, verify};

const JUMPS: &str = ".map jumps prog_array key=4 value=4 max=4\n";
const TAIL_CALL: &str = "lddw %r2, map jumps\nmov %r3, 1\ncall 12\n";

fn refusal(text: &str) -> Option<String> {
    let object = Object::from_text("case", text).unwrap();
    let program = verify(&object, &object.programs[0]).unwrap();
    let finding = kopsc_lower::check_native(&program).err()?;
    assert_eq!(finding.code, ErrorCode::Unsupported);
    Some(finding.message)
}

#[test]
fn a_tail_call_in_a_subprogram_is_refused() {
    let text = format!("{JUMPS}call local inner\nexit\ninner:\n{TAIL_CALL}mov %r0, 2\nexit\n");
    assert!(refusal(&text).unwrap().contains("a tail call inside a subprogram"));
}

#[test]
fn what_is_live_across_a_tail_call_must_fit_the_stubs_stack() {
    let with_words = |count: u32| {
        let each = |line: fn(u32) -> String| String::from_iter((1..=count).map(|n| line(8 * n)));
        let stores = each(|offset| format!("stdw [%r10-{offset}], 1\n"));
        let loads = each(|offset| format!("ldxdw %r0, [%r10-{offset}]\n"));
        refusal(&format!("{JUMPS}{stores}{TAIL_CALL}{loads}exit\n"))
    };
    assert_eq!(with_words(63), None);
    assert!(with_words(64).unwrap().contains("512 bytes of stack and registers"));
}

#[test]
fn a_cancel_callback_shares_no_function_that_throws() {
    let text = ".heap\n.on-cancel verdict\nldxw %r1, [%r1+16]\ncall local check\nexit\n\
        verdict:\nmov %r1, 0\ncall local check\nexit\n\
        check:\nmov %r0, 2\njeq %r1, 0, +2\nmov %r1, 1\ncall kfunc bpf_throw\nexit\n";
    assert!(refusal(text).unwrap().contains("shares a function with `bpf_throw`"));
}
