//! Cancels the examples and the allocator at each of their points in turn.

use kopsc::{Arch, Object, Options};
use kopsc_runner::{Input, Interruption, Setup};

use crate::allocator::{self, Order};
use crate::requests::{self, example};
use crate::{XDP_PASS, XDP_TX, every_native, word};

/// A new machine is slow under QEMU, so only one point in this many is tried there, unless
/// `KOPSC_EVERY_POINT` is set.
const FOREIGN_STEP: usize = 11;

/// Sends `packets` to a new machine for each heap access and each poll that they make, and cancels them there.
/// Then it sends `afterwards`, and gives `check` the replies.
fn cancel_everywhere(
    object: &Object,
    packets: &[Vec<u8>],
    afterwards: &[Vec<u8>],
    check: impl Fn(Vec<Vec<u8>>),
) {
    let (setup, layouts) =
        (Setup { continues: true, ..Setup::default() }, Options::default().layouts);
    for (engine, code) in every_native(object) {
        let cancels = |&at: &Interruption| {
            let interrupted =
                |it: &Vec<u8>| Input { interruption: Some(at), ..Input::packet(&**it) };
            let later = afterwards.iter().cloned().map(Input::packet);
            let inputs = Vec::from_iter(packets.iter().map(interrupted).chain(later));
            // SAFETY: the compiler made this code for this object, these layouts and any CPU.
            let mut outcomes = unsafe { setup.execute(object, &code, &layouts, &inputs) }.unwrap();
            for outcome in &outcomes {
                let verdict = if outcome.cancelled.is_some() { XDP_PASS } else { XDP_TX };
                assert_eq!((outcome.result, outcome.leaked), (verdict, 0), "{engine}, {at:?}");
            }
            let later = outcomes.split_off(packets.len());
            assert!(later.iter().all(|outcome| outcome.cancelled.is_none()), "{engine}, {at:?}");
            check(later.into_iter().map(|outcome| outcome.packet.0).collect());
            outcomes.iter().any(|outcome| outcome.cancelled.is_some())
        };
        let is_whole =
            Arch::HOST == Some(code.arch) || std::env::var_os("KOPSC_EVERY_POINT").is_some();
        let step = if is_whole { 1 } else { FOREIGN_STEP };
        let sites = (0..code.faults.len()).step_by(step);
        let faults = sites.map(Interruption::Fault).filter(cancels).count();
        let polls = (0..).step_by(step).map(Interruption::Poll).take_while(cancels).count();
        assert!(faults > 0 && polls > 0, "{engine}: {faults} faults, {polls} polls");
    }
}

/// A structure may be half changed afterwards, so the next packet only takes the lock.
fn check_example(name: &str) {
    let packets = [requests::packet(&requests::random(5, 24, 140))];
    let empty = [requests::packet(&[])];
    cancel_everywhere(&example(name), &packets, &empty, |replies| {
        assert_eq!(requests::answers(&replies[0]).count(), 0);
    });
}

#[test]
fn the_lists_give_back_their_lock() {
    ["linked_list", "skip_list"].into_iter().for_each(check_example);
}

#[test]
fn the_table_and_the_tree_give_back_their_lock() {
    ["hash_table", "red_black_tree"].into_iter().for_each(check_example);
}

#[test]
fn the_sketches_give_back_their_lock() {
    ["count_min_sketch", "count_sketch"].into_iter().for_each(check_example);
}

#[test]
fn the_allocator_stays_usable() {
    // The last order is too large, so it empties the bins.
    let orders = [
        Order::Grow { count: 40, size: 9000 },
        Order::Shrink { count: 30 },
        Order::Grow { count: 40, size: 9000 },
        Order::Calloc { slot: 0, count: 1, size: 40 },
        Order::Malloc { slot: 1, size: 5 << 20 },
        Order::Free { slot: 0 },
        Order::Free { slot: 1 },
        Order::Malloc { slot: 2, size: (1 << 30) - 1 },
    ];
    let afterwards = [40, 9000, 1 << 17]
        .map(|size| [Order::Grow { count: 50, size }, Order::Shrink { count: 50 }]);
    let afterwards = Vec::from_iter(afterwards.as_flattened().iter().map(|order| order.packet()));
    cancel_everywhere(&allocator::program(1), &orders.map(Order::packet), &afterwards, |replies| {
        assert!(replies.iter().all(|reply| word(reply, 32) == 50));
    });
}
