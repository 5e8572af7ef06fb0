//! What the walk of one function leaves for the checks of the whole, and for sealing.

use kopsc_platform::cancel::Pad;

/// What a function does on the paths from its start.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Summary {
    /// The general registers that it writes, even if it restores them: a bit for each, by the
    /// number that instructions have for it.
    pub written: u32,
    /// Whether it may read the register in which a body gets its record.
    pub reads_record: bool,
    /// By ascending offset.
    pub sites: Vec<Site>,
    pub(crate) returns: bool,
    /// The most that it moves the stack pointer.
    pub(crate) frame: u32,
    /// The most stack that a call to it takes.
    pub(crate) stack: u32,
}

/// An instruction that may pass control to other code of the object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Site {
    /// Its offset in the text.
    pub offset: u32,
    /// That of the next instruction.
    pub end: u32,
    /// How far the stack pointer is below that of the function's start, before it.
    pub depth: u32,
    /// What it does.
    pub kind: SiteKind,
}

/// A function is named by its index, and a place by its offset in the text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SiteKind {
    /// It touches memory that is not known to be the stack, a cell, a constant or the record.
    Access,
    /// It calls this function.
    Call(usize),
    /// It calls a pad, or takes its address.
    Pad(Pad),
    /// It takes the address of this function, which is the gate of a callback.
    Callback(usize),
    /// It jumps to this place in another function.
    Exit(u32),
}

impl Summary {
    /// Each function that it calls, with the site.
    pub fn calls(&self) -> impl Iterator<Item = (usize, Site)> {
        self.sites.iter().filter_map(|&site| match site.kind {
            SiteKind::Call(callee) => Some((callee, site)),
            _ => None,
        })
    }
}

/// `root` and every function that it reaches by calls, each before those that it calls.
pub fn reached<'a>(root: usize, summary: impl Fn(usize) -> &'a Summary) -> Vec<usize> {
    let (mut order, mut seen) = (Vec::new(), std::collections::HashSet::from([root]));
    let mut path = vec![(root, summary(root).calls())];
    while let Some((function, calls)) = path.last_mut() {
        match calls.find(|call| seen.insert(call.0)) {
            Some((callee, _)) => path.push((callee, summary(callee).calls())),
            None => {
                order.push(*function);
                path.pop();
            }
        }
    }
    order.reverse();
    order
}
