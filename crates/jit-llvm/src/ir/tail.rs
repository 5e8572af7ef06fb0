//! [Tail calls](kopsc_lower::TailCalls): asking for one, and going on if it has failed.

use kopsc_isa::{InsnId, Reg};
use kopsc_lower::{Saved, TailSite};
use kopsc_platform::Import;
use kopsc_platform::stub::{Entering, TailCall};
use kopsc_verifier::Memory;

use super::builder::{Val, def, int, put};
use super::function::Function;
use super::memory::Place;
use super::regs::Kind;
use super::run::RARE;

impl Function<'_, '_> {
    /// Leads to where the run has stopped, if it has. The variable `%state` is NULL once the stub
    /// makes no more calls.
    pub fn start_or_resume(&mut self, state: Val, entering: Val) {
        put!(self.out, "%state = alloca ptr");
        put!(self.out, "store ptr {state}, ptr %state");
        if self.tails.may_run_out {
            self.uses.declarations.insert("declare void @llvm.assume(i1)".into());
            put!(self.out, r#"call void @llvm.assume(i1 true) ["nonnull"(ptr {state})]"#);
        }
        let is_resumed = def!(self.out, "icmp ne i64 {entering}, {}", Entering::Start as i64);
        put!(self.out, "br i1 {is_resumed}, label %resume, label %start, {RARE}");
        put!(self.out, "resume:");
        if self.tails.may_run_out {
            let is_last = def!(self.out, "icmp eq i64 {entering}, {}", Entering::Finish as i64);
            let left = def!(self.out, "select i1 {is_last}, ptr null, ptr {state}");
            put!(self.out, "store ptr {left}, ptr %state");
        }
        // The state may point into this frame, which LLVM takes for a new one.
        if self.frame.shared.overlaps(self.frame.memory.clone()) {
            put!(self.out, r#"call void asm sideeffect "", "r,~{{memory}}"(ptr %shared) nounwind"#);
        }
        for (index, site) in self.tails.sites.clone().iter().enumerate().rev() {
            if index > 0 {
                let stopped = def!(self.out, "load i64, ptr {state}");
                let is_it = def!(self.out, "icmp eq i64 {stopped}, {index}");
                put!(self.out, "br i1 {is_it}, label %resume{index}, label %before{index}");
                put!(self.out, "resume{index}:");
            }
            self.restore(site, state);
            put!(self.out, "br label %failed{index}");
            put!(
                self.out,
                "{}:",
                if index > 0 { format!("before{index}") } else { "start".into() }
            );
        }
    }

    fn in_frame(&mut self, offset: i32) -> Place {
        Place { address: self.frame_address(offset), memory: Some(Memory::Stack) }
    }

    fn restore(&mut self, site: &TailSite, state: Val) {
        for &(saved, offset) in &site.saved {
            let from = self.out.offset(state, Val::Int(offset.into()));
            match saved {
                Saved::Site(_) => {}
                Saved::Reg(reg) => {
                    let value = def!(self.out, "load i64, ptr {from}");
                    self.regs.set(reg, Kind::Int, value);
                }
                Saved::Bytes(start, size) => {
                    let value = def!(self.out, "load {}, ptr {from}", int(size));
                    let to = self.in_frame(start);
                    self.store_to(to, int(size), value);
                }
            }
        }
        self.regs.flush(&mut self.out);
    }

    /// Goes on at `failed` unless a condition holds.
    fn fail_unless(&mut self, holds: Val, failed: &str) {
        let label = self.out.fresh();
        put!(self.out, "br i1 {holds}, label %on{label}, label %{failed}");
        put!(self.out, "on{label}:");
    }

    pub fn tail_call(&mut self, at: InsnId) {
        let Some((index, site)) = self.tails.at(at).map(|it| (it.0, it.1.clone())) else { return };
        let failed = format!("failed{index}");
        let (map, key) = (self.get(Reg::ARGS[1], Kind::Ptr), self.get(Reg::ARGS[2], Kind::Int));
        let key = self.out.low_half(key);
        self.regs.flush(&mut self.out);
        for &(call, number) in &site.choices {
            let next = format!("other{}", self.out.fresh());
            if site.has_many_maps {
                let own = self.cell(Import::Map(call.map));
                let is_it = def!(self.out, "icmp eq ptr {map}, {own}");
                self.fail_unless(is_it, &next);
            }
            let key = call.index.map_or(key, |index| Val::Int(index.into()));
            self.fail_unless_filled(call, key, &failed);
            self.save(&site, &failed);
            let request = def!(self.out, "or i64 {key}, {}", i64::from(number) << 32);
            put!(self.out, "ret i64 {request}");
            self.regs.forget();
            put!(self.out, "{next}:");
        }
        put!(self.out, "br label %{failed}");
        put!(self.out, "{failed}:");
    }

    fn fail_unless_filled(&mut self, call: TailCall, key: Val, failed: &str) {
        let count = self.program.object().maps[call.map].def.max_entries;
        let is_inside = def!(self.out, "icmp ult i64 {key}, {count}");
        self.fail_unless(is_inside, failed);
        let slots = self.cell(Import::Storage(call.map));
        let address = def!(self.out, "getelementptr ptr, ptr {slots}, i64 {key}");
        let program = self.load_from(Place { address, memory: Some(Memory::Value) }, "ptr");
        let is_filled = def!(self.out, "icmp ne ptr {program}, null");
        self.fail_unless(is_filled, failed);
    }

    fn save(&mut self, site: &TailSite, failed: &str) {
        let state = def!(self.out, "load ptr, ptr %state");
        if self.tails.may_run_out {
            let is_there = def!(self.out, "icmp ne ptr {state}, null");
            self.fail_unless(is_there, failed);
        }
        for &(saved, offset) in &site.saved {
            let (ty, value) = match saved {
                Saved::Site(index) => ("i64", Val::Int(index.into())),
                Saved::Reg(reg) => ("i64", self.get(reg, Kind::Int)),
                Saved::Bytes(start, size) => {
                    let from = self.in_frame(start);
                    (int(size), self.load_from(from, int(size)))
                }
            };
            let to = self.out.offset(state, Val::Int(offset.into()));
            put!(self.out, "store {ty} {value}, ptr {to}");
        }
    }
}
