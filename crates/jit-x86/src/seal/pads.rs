//! The way from a cancellation point down to a gate.
//!
//! A *pad* sets the point, and drops its function's frame by the depth that the survey has found.
//! That leaves the return address on top, for the function's *unwinder*: it drops that and the
//! caller's frame, and goes on with the caller's unwinder, or with a gate's landing. Where callers or
//! their depths differ, it tells them apart by comparing the return address with the known ones. So
//! the code grows with the number of sites and calls, not of chains, and a run that is not cancelled
//! keeps nothing up to date for it.
//!
//! The poll is one more function that is unwound, and its return address tells the point as well.
//! Callers come before callees, so every jump is to code that is written already.

use std::collections::{BTreeMap, HashMap};

use iced_x86::Register::{self, R8, R9, R10, R11, RAX, RCX, RDI, RDX, RSI, RSP};
use iced_x86::{Code, Instruction, MemoryOperand};
use kopsc_isa::{AluOp, Size, Width};
use kopsc_lower::sealing::{Function, Kind, Sealing, Site};
use kopsc_platform::Import;
use kopsc_platform::cancel::{Point, Service, run};

use super::{POINT, RECORD, Sealer, WORD, word_at};

const CALLER_SAVED: [Register; 9] = [RAX, RCX, RDX, RSI, RDI, R8, R9, R10, R11];
const COLD_ALIGN: usize = 16;

/// One call of a function that can be cancelled.
#[derive(Clone, Copy)]
pub(super) struct Caller {
    /// The return address.
    pub after: u32,
    /// What is to be dropped besides that, before unwinding goes on.
    pub depth: u32,
    /// Where it goes on.
    pub onward: u32,
    /// The point, if the callee is the poll.
    pub point: Option<Point>,
}

impl Sealer {
    /// `entries` has the place of each body, with its gate's call of it.
    pub(super) fn pads(&mut self, program: &Sealing, entries: Vec<(u32, Caller)>) {
        let mut callers: HashMap<u32, Vec<Caller>> = HashMap::new();
        for (body, caller) in entries {
            callers.entry(body).or_default().push(caller);
        }
        let can_cancel = |function: &&Function| {
            function.sites.iter().any(|site| !matches!(site.kind, Kind::Callback(_)))
        };
        let mut functions = program.functions.iter().filter(can_cancel).peekable();
        if functions.peek().is_none() {
            return;
        }
        let (start, mut polls) = (self.align(COLD_ALIGN), Vec::new());
        for function in functions {
            let onward = self.unwinder(callers.remove(&function.start).unwrap_or_default());
            self.pads_of(function, onward);
            for site in &function.sites {
                let caller = |point| Caller { after: site.end, depth: site.depth, onward, point };
                match site.kind {
                    Kind::Call(callee) => callers.entry(callee).or_default().push(caller(None)),
                    Kind::Poll(point) => polls.push(caller(Some(point))),
                    _ => {}
                }
            }
        }
        let cancel = (!polls.is_empty()).then(|| self.unwinder(polls));
        self.name(start, program.pads_symbol(), None);
        if let Some(cancel) = cancel {
            self.poll(program, cancel);
        }
    }

    /// Returns its place.
    fn unwinder(&mut self, mut callers: Vec<Caller>) -> u32 {
        let start = self.here();
        callers.sort_by_key(|caller| caller.after);
        let way = |caller: &Caller| (caller.depth, caller.onward, caller.point);
        let mut runs = callers.chunk_by(|one, next| way(one) == way(next)).peekable();
        while let Some([.., last]) = runs.next() {
            let is_later = runs.peek().map(|_| {
                let after = MemoryOperand::with_base_displ(Register::RIP, last.after.into());
                self.asm.lea(Width::W64, RCX, after);
                self.asm.put(Instruction::with2(Code::Cmp_rm64_r64, word_at(RSP, 0), RCX));
                self.asm.skip(Code::Ja_rel8_64)
            });
            if let Some(point) = last.point {
                self.asm.set(POINT, point.encode().into());
            }
            self.move_stack(AluOp::Add, WORD + last.depth);
            self.jump(last.onward);
            if let Some(jump) = is_later {
                self.asm.land(jump);
            }
        }
        start
    }

    /// The pads of one depth share what drops the frame, and the sites of one point share a pad.
    fn pads_of(&mut self, function: &Function, unwinder: u32) {
        let mut depths: BTreeMap<u32, BTreeMap<u32, Vec<&Site>>> = BTreeMap::new();
        for site in &function.sites {
            if let Kind::Fault(point) | Kind::Cancel(point) = site.kind {
                depths.entry(site.depth).or_default().entry(point.encode()).or_default().push(site);
            }
        }
        for (depth, points) in depths {
            let mut tail = None;
            for (point, sites) in points {
                sites.into_iter().for_each(|site| self.bind(site, self.here()));
                self.asm.set(POINT, point.into());
                let onward = tail.unwrap_or_else(|| {
                    tail = Some(self.here());
                    self.move_stack(AluOp::Add, depth);
                    unwinder
                });
                self.jump(onward);
            }
        }
    }

    fn poll(&mut self, program: &Sealing, unwinder: u32) {
        let start = self.align(COLD_ALIGN);
        self.push(&CALLER_SAVED);
        self.control(RDI, program);
        self.asm.mov(Width::W64, RSI, RECORD);
        self.call_import(Import::Service(Service::Poll));
        self.asm.store(Size::B8, word_at(RECORD, run::COUNTDOWN), RAX);
        self.asm.compare_with(Width::W64, RAX, 0);
        self.pop(&CALLER_SAVED);
        let is_cancelled = self.asm.skip(Code::Js_rel8_64);
        self.leave();
        self.asm.land(is_cancelled);
        self.jump(unwinder);
        self.name(start, program.poll_symbol(), None);
        for site in program.sites().filter(|site| matches!(site.kind, Kind::Poll(_))) {
            self.bind(site, start);
        }
    }
}
