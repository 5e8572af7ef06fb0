//! The pads and the poll. The sites of one point share a pad, wherever in the program they are.

use std::collections::BTreeMap;

use kopsc_isa::Width;
use kopsc_lower::sealing::{Kind, Sealing, Site};
use kopsc_platform::Import;
use kopsc_platform::cancel::{Point, Service, run};

use super::frame::Frame;
use super::gate::is_negative;
use super::{POINT, RECORD, Sealer, TEMPORARY};
use crate::X;
use crate::asm::Label;
use crate::inst::{Inst, MoveWide};

/// The sites of each encoded point.
type Points = BTreeMap<u32, Vec<Site>>;

fn points(program: &Sealing, point: impl Fn(Kind) -> Option<Point>) -> Points {
    let mut points = Points::new();
    for (point, &site) in program.sites().filter_map(|site| Some((point(site.kind)?, site))) {
        points.entry(point.encode()).or_default().push(site);
    }
    points
}

impl Sealer {
    /// `landing` is that of the entry's gate.
    pub(super) fn pads(&mut self, program: &Sealing, landing: Label) {
        let faults = points(program, |kind| match kind {
            Kind::Fault(point) | Kind::Cancel(point) => Some(point),
            _ => None,
        });
        let polls = points(program, |kind| match kind {
            Kind::Poll(point) => Some(point),
            _ => None,
        });
        if faults.is_empty() && polls.is_empty() {
            return;
        }
        let unwind = self.asm.here();
        self.unwind(program, landing);
        self.set_points(faults, unwind);
        self.name(unwind, program.pads_symbol(), None);
        if !polls.is_empty() {
            let start = self.asm.here();
            self.poll(program, unwind);
            self.set_points(polls, start);
            self.name(start, program.poll_symbol(), None);
        }
    }

    /// Makes each site go to `onward` with its point, by two instructions of the point's own: those
    /// with the same high half share what sets that.
    fn set_points(&mut self, points: Points, onward: Label) {
        let half = |op, half, imm| Inst::MoveWide { op, width: Width::W32, rd: POINT, imm, half };
        let mut tail: Option<(u16, Label)> = None;
        for (point, sites) in points {
            let (start, high) = (self.asm.here(), (point >> 16) as u16);
            self.targets.extend(sites.into_iter().map(|site| (site, start)));
            self.asm.push(half(MoveWide::Movz, 0, point as u16));
            if let Some((_, tail)) = tail.filter(|tail| tail.0 == high) {
                self.asm.jump(tail);
                continue;
            }
            tail = Some((high, self.asm.here()));
            self.asm.push(half(MoveWide::Movk, 1, high));
            self.asm.jump(onward);
        }
    }

    /// It is entered with the point.
    fn poll(&mut self, program: &Sealing, unwind: Label) {
        let (frame, is_cancelled) =
            (Frame::new((0..=POINT.0).map(X).collect(), 0), self.asm.label());
        self.enter(&frame);
        self.save(&frame);
        self.asm.cell(X(0), Import::Control(program.gate.program));
        self.asm.mov(Width::W64, X(1), RECORD);
        self.call_import(Import::Service(Service::Poll));
        self.store(X(0), RECORD, run::COUNTDOWN);
        self.asm.mov(Width::W64, TEMPORARY, X(0));
        self.restore(&frame);
        self.close(&frame);
        self.asm.branch(is_negative(TEMPORARY), is_cancelled);
        self.asm.push(Inst::Ret);
        self.asm.bind(is_cancelled);
        self.asm.jump(unwind);
    }
}
