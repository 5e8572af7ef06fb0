//! Which of the calls that a filter serialises may go on. `modules/kops_seccomp/turn.c` has the same
//! rule.

const GROUPS: u8 = 64;
const ALONE: u8 = 3;

/// The data of an allowing verdict.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Side {
    group: u8,
    side: u8,
}

impl Side {
    pub fn new(data: u16) -> Option<Self> {
        let [group, side] = data.to_le_bytes();
        (group < GROUPS && (1..=ALONE).contains(&side)).then_some(Self { group, side })
    }

    fn excludes(self, other: Self) -> bool {
        self.group == other.group && (self.side != other.side || self.side == ALONE)
    }
}

#[derive(Debug)]
pub(super) struct Turn {
    pub thread: u32,
    pub call: u32,
    pub side: Side,
    /// The notification, until it is answered.
    pub waiting: Option<u64>,
}

/// Oldest first.
#[derive(Debug, Default)]
pub(super) struct Turns(pub Vec<Turn>);

impl Turns {
    pub fn end(&mut self, thread: u32) {
        self.0.retain(|turn| turn.thread != thread);
    }

    pub fn has_waiting(&self) -> bool {
        self.0.iter().any(|turn| turn.waiting.is_some())
    }

    /// Starts a turn that is due, and gives its notification. An older turn counts even while it
    /// waits, so no side starves.
    pub fn start_next(&mut self) -> Option<u64> {
        let is_due = |&at: &usize| {
            let turn = &self.0[at];
            turn.waiting.is_some()
                && !self.0[..at].iter().any(|older| older.side.excludes(turn.side))
        };
        let at = (0..self.0.len()).find(is_due)?;
        self.0[at].waiting.take()
    }
}

#[test]
fn a_side_waits_for_the_others_of_its_group_in_order() {
    let mut turns = Turns::default();
    for (thread, data) in (0..).zip([0x100, 0x100, 0x200, 0x100, 0x301, 0x301]) {
        let side = Side::new(data).unwrap();
        turns.0.push(Turn { thread, call: 0, side, waiting: Some(thread.into()) });
    }
    let mut after = |ended| {
        turns.end(ended);
        Vec::from_iter(std::iter::from_fn(|| turns.start_next()))
    };
    assert_eq!([9, 0, 1, 2, 4].map(&mut after), [vec![0, 1, 4], vec![], vec![2], vec![3], vec![5]]);
    assert_eq!([0x001, 0x140, 0x400].map(Side::new), [None; 3]);
}
