//! Panics, hints and refusals, on small programs.

use crate::domain::FailureKind::{self, Refuted, Unproven, Unsupported};
use crate::domain::rust::source::Origin;
use crate::domain::{Domain, Failure};

/// The failure of the claim `it`.
fn failure(code: &str, claims: &str) -> Option<Failure> {
    let mut domain = Domain::shipped();
    domain.files.retain(|file| file.1 == Origin::Prelude);
    domain.files.push(("code.rs", Origin::Product, code.into()));
    domain.files.push(("claims.rs", Origin::Claims, claims.into()));
    domain.prove("it").unwrap().failure
}

#[track_caller]
fn assert_fails(code: &str, claims: &str, kind: FailureKind, cause: &str) {
    let failure = failure(code, claims).unwrap_or_else(|| panic!("proven: {code} {claims}"));
    assert!(failure.kind == kind && failure.message.contains(cause), "{code} {claims} {failure:?}");
}

#[test]
fn each_panic_is_found_exactly_where_it_is() {
    for (ty, body, is_safe) in [
        ("u8", "a + b", "a <= 255 - b"),
        ("u8", "a - b", "b <= a"),
        ("u8", "a * b", "a as u32 * b as u32 <= 255"),
        ("u8", "a % b", "b != 0"),
        ("u8", "a << b", "b < 8"),
        ("i8", "a + b", "(a + b) as i32 == a as i32 + b as i32"),
        ("i8", "a - b", "(a - b) as i32 == a as i32 - b as i32"),
        ("i8", "a / b", "b != 0 && (a != i8::MIN || b + 1 != 0)"),
        ("i8", "a >> b", "0 <= b && b < 8"),
        ("i8", "a.abs()", "a != i8::MIN"),
    ] {
        let code = format!("fn f(a: {ty}, b: {ty}) -> {ty} {{ {body} }}");
        let claim = |only: &str| {
            let head = format!("#[claim(bits_with_products)] fn it(a: {ty}, b: {ty})");
            format!("{head} {{ require({only}); f(a, b); }}")
        };
        assert_eq!(failure(&code, &claim(is_safe)), None, "{code}");
        assert_fails(&code, &claim(&format!("!({is_safe})")), Refuted, "panics");
    }
}

#[test]
fn a_counterexample_names_its_inputs() {
    let claim = "#[claim(integers)] fn it(x: i64, y: bool) { ensure(!y || x + 7 != 0); }";
    assert_eq!(
        failure("", claim).unwrap().to_string(),
        "what it ensures is false\nx = -7\ny = true"
    );
}

#[test]
fn a_claim_stands_in_for_a_function_only_as_far_as_it_goes() {
    let code = "fn half(x: u32) -> u32 { x >> 1 } fn f(x: u32) -> u32 { half(x) }";
    let claims = |only: &str, goal: &str| {
        "#[claim(bits)] #[about(half)] fn less(x: u32) { require(x != 0); ensure(half(x) < x); }"
            .to_owned()
            + &format!(
                "#[claim(bits)] fn it(x: u32) {{ require({only}); given(less, || ()); {goal}; }}"
            )
    };
    assert_eq!(failure(code, &claims("x > 0", "ensure(f(x) < x)")), None);
    assert_fails(code, &claims("x > 0", "ensure(f(x) == x >> 1)"), Unproven, "ensures");
    assert_fails(code, &claims("true", "f(x)"), Unproven, "requires");
}

#[test]
fn no_claim_rests_on_itself_or_a_later_one() {
    for used in ["it", "later"] {
        let claims = format!(
            "#[claim(bits)] fn it(x: u8) {{ lemma({used}, x); ensure(x == 1); }}
             #[claim(bits)] fn later(x: u8) {{ ensure(x == 1); }}"
        );
        assert_fails("", &claims, Unsupported, "no earlier claim");
    }
}

#[test]
fn cases_leave_no_number_out() {
    for odd_one in ["0", "3", "4", "i8::MIN"] {
        let claim =
            format!("#[claim(bits)] fn it(#[cases(3)] x: i8) {{ ensure(x != {odd_one}); }}");
        assert_fails("", &claim, Refuted, "false");
    }
}

#[test]
fn a_loop_needs_a_bound_or_a_true_invariant() {
    let code = "fn f(n: u32) -> u32 { let mut sum = 0u32; for _ in 0..n { sum += 1; } sum }";
    let claim =
        |hint: &str| format!("#[claim(integers)] fn it(n: u32) {{ {hint}; ensure(f(n) == n); }}");
    assert_eq!(failure(code, &claim("require(n <= 64)")), None);
    assert_eq!(failure(code, &claim("invariant(|round, mut sum| sum == round)")), None);
    for (hint, kind, cause) in [
        ("require(n <= 65)", Unproven, "unrolled"),
        ("invariant(|mut sum| sum == n)", Unproven, "at the start"),
        ("invariant(|mut sum| sum == 0)", Unproven, "a round may break"),
        ("invariant(|mut sum| true)", Unproven, "ensures"),
        ("invariant(|sum| sum == 0)", Unsupported, "leaves out"),
    ] {
        assert_fails(code, &claim(hint), kind, cause);
    }
}

#[test]
fn what_has_no_model_is_refused() {
    let claim = "#[claim(bits)] fn it(x: u8) { f(x); }";
    for (code, cause) in [
        ("fn f(x: u8) { while x > 0 {} }", "a loop that is no `for`, in `f`"),
        ("fn f(x: u8) { x.rotate_left(1); }", "`rotate_left`"),
        ("fn f(x: u8) { assert!(x > 0); }", "a macro"),
        ("fn f(x: u8) { f(x) }", "recursion"),
        ("fn f(x: u8) { [x][x as usize]; }", "an index"),
        ("fn f(x: u8) -> u8 { 1 << x }", "not known to be a `u8`"),
        ("fn f(mut x: u8) { [x].iter().map(|_| x = 1); }", "a lazy closure"),
        ("fn f(x: u8) { let mut i = [x].iter(); i.all(|_| true); i.all(|_| true); }", "`all`"),
        ("#[cfg(test)] fn f(x: u8) {}", "conditional compilation"),
        ("use g as f; fn g(x: u8) {}", "plain import"),
        ("fn f(x: u8) {} fn f(x: u8) {}", "a second `f`"),
        ("impl PartialEq for S {} struct S { x: u8 } fn f(x: u8) {}", "a trait of `S`"),
    ] {
        assert_fails(code, claim, Unsupported, cause);
    }
}
