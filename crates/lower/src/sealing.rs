//! What the emitters of gates and pads are told of the code that a back end has made.
//!
//! Every place is an offset in the text, and a set of registers has a bit for each, by the number
//! that instructions have for it.

use kopsc_platform::cancel::{Gate, Point, Release, run};

/// What follows a gate's symbol and a dot, in that of its program's poll.
pub const POLL: &str = "poll";
/// Likewise, for its pads.
pub const PADS: &str = "pads";

/// One program that gets a gate.
#[derive(Clone, Debug)]
pub struct Sealing<'a> {
    /// What its back end has asked for.
    pub gate: &'a Gate,
    /// The body of its entry.
    pub body: Body,
    /// The bodies of [`Gate::callbacks`], but for those that no path hands to a helper.
    pub callbacks: Vec<Option<Body>>,
    /// The place of [`Gate::on_cancel`].
    pub on_cancel: Option<u32>,
    /// The functions that the bodies reach, each before those that it calls.
    pub functions: Vec<Function>,
}

/// A body, with all that it reaches by calls.
#[derive(Clone, Copy, Debug)]
pub struct Body {
    /// Its place.
    pub start: u32,
    /// The registers that they write.
    pub written: u32,
    /// Whether the record must be there while they run.
    pub needs_record: bool,
    /// Whether they can be cancelled.
    pub can_cancel: bool,
}

/// A function behind a gate.
#[derive(Clone, Debug)]
pub struct Function {
    /// Its place.
    pub start: u32,
    /// In the order of the text.
    pub sites: Vec<Site>,
}

/// An instruction that sealing is concerned with.
#[derive(Clone, Copy, Debug)]
pub struct Site {
    /// Its place.
    pub start: u32,
    /// That of the next.
    pub end: u32,
    /// How far the stack pointer is below that of its function's start.
    pub depth: u32,
    /// What it does.
    pub kind: Kind,
}

/// What a [`Site`] does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// It may fault.
    Fault(Point),
    /// It calls `Pad::Poll`.
    Poll(Point),
    /// It calls `Pad::Cancel`.
    Cancel(Point),
    /// It refers to `Pad::Callback`.
    Callback(usize),
    /// It calls the function at this place, which can be cancelled.
    Call(u32),
}

impl Sealing<'_> {
    /// The sites of all functions.
    pub fn sites(&self) -> impl Iterator<Item = &Site> {
        self.functions.iter().flat_map(|function| &function.sites)
    }

    /// Each slot, with its offset in the record.
    pub fn slots(&self) -> impl Iterator<Item = (Release, u32)> {
        self.gate.slots.iter().scan(run::SLOTS, |end, &slot| {
            *end += slot.bytes();
            Some((slot, *end - slot.bytes()))
        })
    }

    /// The symbol of the function that stands for `Pad::Poll`.
    pub fn poll_symbol(&self) -> String {
        format!("{}.{POLL}", self.gate.symbol)
    }

    /// The symbol of the function that has the pads.
    pub fn pads_symbol(&self) -> String {
        format!("{}.{PADS}", self.gate.symbol)
    }
}
