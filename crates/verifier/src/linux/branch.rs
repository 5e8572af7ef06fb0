//! What Linux learns from a conditional jump.

use kopsc_isa::{AluOp, Cond, InsnId, Operand, Reg, Width};
use kopsc_platform::Linux;
use kopsc_platform::typed::Trust;

use super::arithmetic::varying;
use super::numbers;
use super::path::{Anchor, Path, Place, Reach, Tag, number};
use super::walk::{Result, Walk};
use crate::domain::{Order, Scalar, Test, View};
use crate::state::{Identity, Pointer, Region, Value, Voided};
use crate::transfer::Comparison;

/// A comparison proves no bytes further into the packet.
pub(super) const MAX_PACKET_OFFSET: i128 = 0xffff;

/// Linux 6.12 passes a bound on to so many linked numbers, and unlinks the rest.
const MOST_LINKED: usize = 6;

struct Branch {
    cond: Cond,
    width: Width,
    regs: [Option<Reg>; 2],
    values: [Value; 2],
    tags: [Tag; 2],
}

impl Branch {
    fn test(&self, holds: bool) -> Test {
        Test::new(self.cond, self.width, holds)
    }

    /// For a pointer that is put in order with the end of its part of the packet: which operand it
    /// is, whether it lies before the end if the outcome `holds`, and whether strictly so or not.
    fn against_end(&self, holds: bool) -> Option<(usize, bool, i64)> {
        let [a, b] =
            [0, 1].map(|side| self.values[side].pointer().filter(|p| p.region == Region::Packet));
        let (pointers, test) = ([a?, b?], self.test(holds));
        let bounds = |own: usize, end: usize| match (self.tags[own].anchor, self.tags[end].anchor) {
            (Anchor::Data, Anchor::End) => true,
            (Anchor::Meta, Anchor::Data) => {
                let start = pointers[end];
                start.identity == Identity::ONLY && start.offset.scalar.as_constant() == Some(0)
            }
            _ => false,
        };
        let side = [0, 1].into_iter().find(|&side| bounds(side, 1 - side))?;
        match test.order {
            Order::Below { gap } if test.view == View::U64 => Some((side, side == 0, gap)),
            Order::Above { gap } if test.view == View::U64 => Some((side, side == 1, gap)),
            _ => None,
        }
    }
}

impl Walk<'_> {
    /// Goes on with the path that falls through, if there is one, and leaves the other for later.
    pub(super) fn branch(
        &mut self,
        path: &mut Path,
        (cond, width): (Cond, Width),
        (lhs, rhs): (Reg, Operand),
        target: InsnId,
    ) -> Result<()> {
        let ((a, left), (b, right)) = (self.read(path, Operand::Reg(lhs))?, self.read(path, rhs)?);
        let regs = [Some(lhs), rhs.reg()];
        let branch = Branch { cond, width, regs, values: [a, b], tags: [left, right] };
        if let Some(never) = [true, false].into_iter().find(|&holds| self.rules_out(&branch, holds))
        {
            [left, right].iter().for_each(|tag| self.history.need(path, tag.source));
            path.at = if never { path.at.next() } else { target };
            return Ok(());
        }
        let linked = self.tie(path, &branch);
        let mut taken = path.clone();
        self.assume(&mut taken, &branch, true, &linked);
        self.assume(path, &branch, false, &linked);
        self.postpone(taken, target)?;
        path.at = path.at.next();
        Ok(())
    }

    fn rules_out(&self, branch: &Branch, holds: bool) -> bool {
        let test = branch.test(holds);
        match &branch.values {
            [Value::Pointer(_), Value::Pointer(_)] => {
                branch.against_end(holds).is_some_and(|(side, is_before, gap)| {
                    let (range, end) = (branch.tags[side].range, branch.tags[1 - side].anchor);
                    let is_past =
                        range == Reach::PastEnd || range == Reach::AtOrPastEnd && gap == 1;
                    is_before && is_past && end == Anchor::End
                })
            }
            [Value::Pointer(pointer), other] | [other, Value::Pointer(pointer)] => {
                other.is_zero()
                    && (test.order, branch.width) == (Order::Equal, Width::W64)
                    && self.is_never_null(pointer)
            }
            [a, b] => numbers::rules_out(
                self.linux,
                test,
                branch.width,
                &a.bits().scalar,
                &b.bits().scalar,
            ),
        }
    }

    fn is_never_null(&self, pointer: &Pointer) -> bool {
        !pointer.nullable
            && match pointer.region {
                Region::Value(_) | Region::View(_) => true,
                Region::Record(_) | Region::Slice(_) | Region::Map(_) => self.linux >= Linux::V6_12,
                Region::Kernel { trust, .. } => {
                    self.linux >= Linux::V6_12 && trust == Trust::Trusted
                }
                _ => false,
            }
    }

    /// The numbers that are linked with an operand. From here on each depends on all the others.
    fn tie(&mut self, path: &mut Path, branch: &Branch) -> Vec<Place> {
        let links = branch.tags.map(|tag| tag.link);
        let mut linked = match links {
            [None, None] => Vec::new(),
            _ => path.places_of(|value, tag| {
                tag.link.is_some() && links.contains(&tag.link) && number(value).is_some()
            }),
        };
        let is_new = self.linux >= Linux::V6_12;
        if is_new && linked.len() > MOST_LINKED {
            linked.sort_by_key(|place| std::cmp::Reverse(place.frame));
            for place in linked.split_off(MOST_LINKED) {
                (path.tag_mut(place).link, path.tag_mut(place).step) = (None, None);
            }
        }
        self.records |= linked.len() > 1;
        let operands =
            branch.regs.into_iter().flatten().filter(|&reg| number(&path.state[reg]).is_some());
        let mut tied: Vec<Place> = operands.map(|reg| path.place(reg)).collect();
        tied.extend(linked.iter().filter(|_| is_new));
        let sources = tied.iter().map(|&place| path.tag(place).source);
        if let Some(source) = sources.reduce(|a, b| self.history.join(a, b)) {
            tied.into_iter().for_each(|place| path.tag_mut(place).source = source);
        }
        linked
    }

    fn assume(&self, path: &mut Path, branch: &Branch, holds: bool, linked: &[Place]) {
        let test = branch.test(holds);
        let is_equality = branch.width == Width::W64 && matches!(branch.cond, Cond::Eq | Cond::Ne);
        match branch.values {
            [Value::Pointer(pointer), zero]
                if pointer.nullable
                    && is_equality
                    && zero.is_zero()
                    && branch.regs[1].is_none() =>
            {
                let jumps_if_null = test.order == Order::Equal;
                let check = Comparison::Null { pointer, jumps_if_null, taints: false };
                if let [Some(state), _] = check.outcomes(path.state.clone()) {
                    path.state = state;
                }
            }
            [Value::Pointer(a), Value::Pointer(b)] if is_equality => {
                let is_typed = [a, b].iter().any(|own| matches!(own.region, Region::Kernel { .. }));
                let learns = test.order == Order::Equal && self.linux >= Linux::V6_12 && !is_typed;
                for (reg, other) in branch.regs.into_iter().flatten().zip([b, a]) {
                    if let Value::Pointer(own) = &mut path.state[reg] {
                        own.nullable &= !(learns && self.is_never_null(&other));
                    }
                }
            }
            [Value::Pointer(_), _] | [_, Value::Pointer(_)] => {
                _ = assume_packet(path, branch, holds)
            }
            [Value::Void(Voided::Untyped), _] if is_equality => {}
            [a, b] => {
                let old = [a, b].map(|value| value.bits().scalar);
                let new = numbers::refine(self.linux, test, branch.width, old);
                for side in [1, 0].into_iter().filter(|&side| old[side] != new[side]) {
                    if let Some(reg) = branch.regs[side] {
                        path.state[reg] = new[side].into();
                        self.spread(path, path.place(reg), &new[side], linked);
                    }
                }
            }
        }
    }

    /// Passes what is known of a number on to those that are linked with it.
    fn spread(&self, path: &mut Path, from: Place, known: &Scalar, linked: &[Place]) {
        let own = path.tag(from);
        for &place in linked.iter().filter(|&&place| place != from) {
            let tag = path.tag(place);
            if tag.link == own.link {
                let scalar =
                    match i64::from(tag.step.unwrap_or(0)) - i64::from(own.step.unwrap_or(0)) {
                        0 => *known,
                        by => numbers::alu(
                            self.linux,
                            AluOp::Add,
                            Width::W64,
                            known,
                            &Scalar::constant(by as u64),
                        ),
                    };
                path.replace(place, scalar.into());
            }
        }
    }
}

/// A pointer that lies before the end proves its fixed offset in bytes, for every pointer that has
/// the same varying part.
fn assume_packet(path: &mut Path, branch: &Branch, holds: bool) -> Option<()> {
    let (side, is_before, gap) = branch.against_end(holds)?;
    let (pointer, tag) = (branch.values[side].pointer()?, branch.tags[side]);
    if !is_before {
        let place = path.place(branch.regs[side]?);
        path.tag_mut(place).range = if gap == 1 { Reach::PastEnd } else { Reach::AtOrPastEnd };
        return Some(());
    }
    let furthest = varying(pointer, &tag).range(View::U64).hi + i128::from(tag.fixed);
    (tag.fixed >= gap as i32 && furthest <= MAX_PACKET_OFFSET).then_some(())?;
    let proven = tag.fixed + gap as i32;
    let is_kin = |value: &Value, own: &Tag| {
        own.anchor == tag.anchor && value.pointer().is_some_and(|own| own.same_base(pointer))
    };
    for place in path.places_of(is_kin) {
        let range = &mut path.tag_mut(place).range;
        *range =
            Reach::Bytes(if let Reach::Bytes(old) = *range { old.max(proven) } else { proven });
    }
    Some(())
}
