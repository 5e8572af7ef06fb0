//! One state that stands for several, where paths meet.
//!
//! A bit that is the same on both paths stays. The others get new variables, and two places get the
//! same one if they are equal on each path. That is all that ties the machine's registers and stack
//! to the bytecode's, so nothing need be told about where values live.

use foldhash::HashMap;

use super::path::{Path, Side};
use crate::circuit::{Bit, Circuit, Known};

/// A loop changes the bits of a counter one after another. So a change of one is taken to spread to
/// the constants above it, up to a multiple of this.
const LANE: usize = 32;

/// The bits of a place on both paths, and its place within its lane.
type Visit<'a> = dyn FnMut(&mut Bit, Bit, usize) + 'a;

/// Drops what only the first knows of, and says whether there was any.
fn each_bit(own: &mut Side, other: &Side, visit: &mut Visit) -> bool {
    for (own, other) in own.registers.iter_mut().zip(&other.registers) {
        (0..64).for_each(|at| visit(&mut own[at], other[at], at % LANE));
    }
    let before = own.frame.len();
    own.frame.retain(|offset, cell| {
        let Some(theirs) = other.frame.get(offset) else { return false };
        cell.place = theirs.place;
        let first = usize::from(cell.place) * 8;
        (0..8).for_each(|at| visit(&mut cell.bits[at], theirs.bits[at], (first + at) % LANE));
        true
    });
    own.frame.len() != before
}

fn each_bit_of_both(own: &mut Path, other: &Path, visit: &mut Visit) -> bool {
    each_bit(&mut own.bytecode, &other.bytecode, visit)
        | each_bit(&mut own.machine, &other.machine, visit)
}

/// What a place holds on both paths, with the first not inverted, and whether it was.
fn key(known: [&Known; 2], a: Bit, b: Bit) -> ([Bit; 2], bool) {
    let pair = [known[0].resolve(a), known[1].resolve(b)];
    (pair.map(|bit| bit.inverted_if(pair[0].is_inverse())), pair[0].is_inverse())
}

/// Whether all that `other` stands for is among what `head` does. The variables from `first` on are
/// the head's own: they are in no assumption and no other node of it, so they may be given any value.
pub(super) fn covers(head: &Path, first: usize, other: &Path) -> bool {
    let (mut copy, mut values, mut holds) = (head.clone(), HashMap::default(), true);
    let has_lost = each_bit_of_both(&mut copy, other, &mut |&mut own, theirs, _| {
        let theirs = other.known.resolve(theirs);
        holds &= if own.node() >= first {
            let value = theirs.inverted_if(own.is_inverse());
            *values.entry(own.node()).or_insert(value) == value
        } else {
            other.known.resolve(own) == theirs
        };
    });
    copy.known.meet(&other.known);
    holds && !has_lost && copy.known.len() == head.known.len()
}

/// Makes `own` stand for `other` too. If that comes round a loop, it also guesses what later rounds change.
pub(super) fn merge(circuit: &mut Circuit, own: &mut Path, other: &Path, is_round: bool) {
    let before = std::mem::take(&mut own.known);
    let (known, mut merged) = ([&before, &other.known], HashMap::default());
    each_bit_of_both(own, other, &mut |&mut a, b, _| {
        let (pair, inverts) = key(known, a, b);
        if a == b && pair != [Bit::ZERO; 2] {
            merged.entry((pair, 0)).or_insert(a.inverted_if(inverts));
        }
    });
    let mut spreads = false;
    each_bit_of_both(own, other, &mut |own, theirs, place| {
        let (pair, inverts) = key(known, *own, theirs);
        spreads = is_round && (pair[0] != pair[1] || spreads && place != 0);
        let guess = if spreads && pair == [Bit::ZERO; 2] { 1 + place % 8 } else { 0 };
        if guess == 0 && *own == theirs {
            return;
        }
        let bit = match guess == 0 && pair == [Bit::ZERO; 2] {
            true => Bit::ZERO,
            false => *merged.entry((pair, guess)).or_insert_with(|| circuit.variable()),
        };
        *own = bit.inverted_if(inverts);
    });
    own.known = before;
    own.known.meet(&other.known);
}
