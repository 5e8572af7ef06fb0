//! Wrong transfer functions, each of which must fail the claim about it.

use crate::domain::rust::source::Origin;
use crate::domain::{Domain, FailureKind};

/// Each fault is a claim, some text that the file has once, and what takes its place.
fn catch(file: &str, faults: &[(&str, &str, &str)]) {
    for &(claim, right, wrong) in faults {
        let mut domain = Domain::shipped();
        let mut files = domain.files.iter_mut();
        let (.., text) = files.find(|it| it.1 == Origin::Product && it.0.ends_with(file)).unwrap();
        assert_eq!(text.matches(right).count(), 1, "`{right}` in {file}");
        *text = text.replace(right, wrong);
        let failure = domain.prove(claim).unwrap().failure;
        let kind = failure.as_ref().map(|failure| failure.kind);
        let is_caught = matches!(kind, Some(FailureKind::Refuted | FailureKind::Unproven));
        assert!(is_caught, "`{wrong}` in {claim}: {failure:?}");
    }
}

#[test]
fn in_bits() {
    let faults = [
        ("bits_between", "(min ^ max).leading_zeros()", "(min ^ max).leading_zeros() + 1"),
        ("bits_join", "other.unknown | self.ones ^ other.ones)\n", "other.unknown)\n"),
        ("bits_meet", "!(self.unknown | other.unknown)", "!self.unknown"),
        ("bits_add", "wrapping_add(other.possible())", "wrapping_add(other.ones)"),
        (
            "bits_sub",
            "self.ones.wrapping_sub(other.possible())",
            "self.ones.wrapping_sub(other.ones)",
        ),
        ("bitwise_bits", "self.ones & other.ones;", "self.ones & other.possible();"),
        ("bits_mul", "row.join(Self::constant(0))", "row"),
        ("bits_mul", "checked_shl(first_left_out)", "checked_shl(first_left_out + 1)"),
        ("bits_mul", "rows(short).min(MOST_ROWS)", "MOST_ROWS"),
    ];
    catch("bits.rs", &faults);
}

#[test]
fn in_ranges() {
    let faults = [
        ("range_add", "self.hi + other.hi", "self.hi + other.lo"),
        ("range_sub", "self.lo - other.hi", "self.lo - other.lo"),
        ("range_mul", "product(self.hi, other.lo)?,", ""),
        ("range_meet_modulo", "inside <= span", "inside < span"),
        ("range_meet_modulo", "outside) + 1", "outside) + 2"),
    ];
    catch("range.rs", &faults);
}

#[test]
fn in_sets() {
    let faults = [
        ("parts_congruent", "let bits = bits.min(32);", ""),
        ("ranges_from_bits", "view.read(possible & !sign)", "view.read(possible)"),
        ("small", "i32::MAX as i128", "u32::MAX as i128"),
        ("finish", ".forget(u64::MAX << 32)", ""),
        ("includes", "&& holds(self.s32, other.s32)", ""),
        ("of_bytes", "..4 => own", "..5 => own"),
        ("join", "self.range(view).join(other.range(view))", "self.range(view)"),
        ("widen", "stop >= new.hi", "stop >= old.hi"),
        (
            "meet",
            "if other.includes(self) {\n            return Some(*self);",
            "if other.includes(self) { return None;",
        ),
        ("within", "self.range(view).meet(range)?", "self.signed().meet(range)?"),
    ];
    catch("scalar.rs", &faults);
}

#[test]
fn in_arithmetic() {
    let faults = [
        ("ring", "parts.congruent(exact, view.bits())", "parts.congruent(exact, 64)"),
        ("bitwise", "Range::new(a.lo.max(b.lo), a.hi + b.hi)", "Range::new(0, a.hi.max(b.hi))"),
        ("divide", "y.hi - 1", "y.hi - 2"),
        ("divide_signed", "_ if has_zero => x.join(Range::point(0)),", ""),
        ("shift_left", "view.bits() + counts.lo as u32", "view.bits() + counts.hi as u32"),
        ("shift_right", "x.lo >> counts.lo, x.lo >> counts.hi", "x.lo >> counts.lo"),
        (
            "shift_counts",
            "masked.range(View::U64).meet(Range::new(0, most.into()))",
            "Some(masked.range(View::U64))",
        ),
        (
            "truncate",
            "parts.congruent(self.range(low), size.bits())",
            "parts.congruent(self.range(low), 32)",
        ),
        ("alu", "wide.unwrap_or(Self::ANY).truncate(size)", "wide.unwrap_or(Self::ANY)"),
        ("unary", "whole.join(&Self::constant(0))", "whole"),
    ];
    catch("alu.rs", &faults);
}

#[test]
fn in_branches() {
    let faults = [
        (
            "refine",
            "(Order::Above { gap: 0 }, Order::Below { gap: 1 })",
            "(Order::Above { gap: 1 }, Order::Below { gap: 1 })",
        ),
        ("refine", "Cond::Gt | Cond::Ge | Cond::Set)", "Cond::Ge | Cond::Set)"),
        ("refine", "bits.forget(unseen)", "bits"),
        ("refine", "other.range(view).single()", "Some(other.range(view).lo)"),
        ("refine", "unknown: !other.bits().ones", "unknown: !other.bits().possible()"),
    ];
    catch("compare.rs", &faults);
}
