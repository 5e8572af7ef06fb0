//! The [record](kopsc_platform::cancel::run) of a run: its countdown and its slots.
//!
//! A function that polls keeps the countdown in a variable, and so in a register. It is in the record
//! only while another function has it.

use kopsc_isa::{BlockId, Insn};
use kopsc_lower::MAX_LOOPS;
use kopsc_platform::cancel::{Cause, Pad, run};
use kopsc_platform::{Arch, Import};
use kopsc_sfi::{Poll, SlotOp};

use super::builder::{Val, def, put};
use super::function::Function;
use super::memory::OF_RUN;
use super::regs::Kind;

/// The nodes of a branch that is almost never taken and of a loop to unroll, and their definitions.
pub(super) const RARE: &str = "!prof !31";
const UNROLLED: &str = "!32";
pub(super) const METADATA: &str = "!31 = !{!\"branch_weights\", i32 1, i32 100000}\n\
    !32 = distinct !{!32, !{!\"llvm.loop.unroll.full\"}}\n";

impl Function<'_, '_> {
    /// How a call passes the record on. `swiftself` is LLVM's name for `r13`, and `x28` is reserved.
    pub fn record_argument(&self) -> Option<String> {
        let is_passed = self.confined.is_gated() && self.settings.cpu.arch() == Arch::X86_64;
        is_passed.then(|| format!("ptr swiftself {}", self.record.unwrap_or(Val::Null)))
    }

    /// The address of a word of the record.
    pub fn in_record(&mut self, offset: u32) -> Val {
        let record = match self.settings.cpu.arch() {
            Arch::X86_64 => self.record.expect("the cancel callback has no slots or polls"),
            Arch::Aarch64 => {
                let read = "i64 @llvm.read_register.i64";
                self.uses.declarations.insert(format!("declare {read}(metadata)"));
                let register = def!(self.out, "call {read}(metadata !{{!\"x28\"}})");
                def!(self.out, "inttoptr i64 {register} to ptr")
            }
        };
        self.out.offset(record, Val::Int(offset.into()))
    }

    pub fn declare_counters(&mut self) {
        if self.counts {
            put!(self.out, "%countdown = alloca i64");
            put!(self.out, "%rounds = alloca i32");
            put!(self.out, "store i32 0, ptr %rounds");
            self.load_countdown();
        }
        let (code, function) = (self.program.code(), self.program.code().functions()[self.id]);
        if function.insns().any(|at| matches!(code[at], Insn::MayGoto { .. })) {
            put!(self.out, "%may_goto = alloca i64");
            put!(self.out, "store i64 {MAX_LOOPS}, ptr %may_goto");
        }
    }

    /// Whether a `may_goto` jumps.
    pub fn may_goto(&mut self) -> Val {
        let left = def!(self.out, "load i64, ptr %may_goto");
        let less = def!(self.out, "sub i64 {left}, 1");
        put!(self.out, "store i64 {less}, ptr %may_goto");
        def!(self.out, "icmp slt i64 {less}, 0")
    }

    fn load_countdown(&mut self) {
        let word = self.in_record(run::COUNTDOWN);
        let left = def!(self.out, "load i64, ptr {word}, {OF_RUN}");
        put!(self.out, "store i64 {left}, ptr %countdown");
    }

    pub fn store_countdown(&mut self) {
        if self.counts {
            let word = self.in_record(run::COUNTDOWN);
            let left = def!(self.out, "load i64, ptr %countdown");
            put!(self.out, "store i64 {left}, ptr {word}, {OF_RUN}");
        }
    }

    /// Writes a call. One that `counts` finds the countdown in the record, and leaves it there.
    pub fn lending_countdown(&mut self, counts: bool, call: impl FnOnce(&mut Self) -> Val) -> Val {
        if !(counts && self.counts) {
            return call(self);
        }
        self.store_countdown();
        let result = call(self);
        self.load_countdown();
        result
    }

    /// The ways into the head of a loop with a poll, from outside and from inside. The rounds between
    /// two polls are an inner loop of a known length, which LLVM unrolls. Only innermost loops have
    /// several, so all share one count.
    pub fn loop_head(&mut self, id: BlockId, poll: Poll) {
        put!(self.out, "back{id}:");
        if poll.rounds > 1 && !self.settings.is_pinned {
            let before = def!(self.out, "load i32, ptr %rounds");
            let made = def!(self.out, "add i32 {before}, 1");
            put!(self.out, "store i32 {made}, ptr %rounds");
            let is_early = def!(self.out, "icmp ult i32 {made}, {}", poll.rounds);
            put!(
                self.out,
                "br i1 {is_early}, label %b{id}, label %last{id}.round, !llvm.loop {UNROLLED}"
            );
            put!(self.out, "last{id}.round:");
        }
        self.poll(poll);
        put!(self.out, "br label %enter{id}");
        put!(self.out, "enter{id}:");
        put!(self.out, "store i32 0, ptr %rounds");
        put!(self.out, "br label %b{id}");
    }

    /// The pad keeps more than `preserve_mostcc` promises. Calls that were merged would lose their
    /// lines.
    pub fn poll(&mut self, poll: Poll) {
        self.stand_for(poll.at);
        let (label, import) = (self.out.fresh(), Import::Pad(Pad::Poll));
        let before = def!(self.out, "load i64, ptr %countdown");
        let before = self.pin(Kind::Int, before);
        let left = def!(self.out, "sub i64 {before}, {}", poll.weight);
        let left = self.pin(Kind::Int, left);
        put!(self.out, "store i64 {left}, ptr %countdown");
        let is_due = def!(self.out, "icmp slt i64 {left}, 0");
        put!(self.out, "br i1 {is_due}, label %due{label}, label %polled{label}, {RARE}");
        put!(self.out, "due{label}:");
        let argument = self.record_argument().unwrap_or_default();
        self.declare(import, || {
            let parameter = if argument.is_empty() { "" } else { "ptr swiftself" };
            format!("declare hidden preserve_mostcc void @{import}({parameter}) nounwind nomerge")
        });
        put!(self.out, "call preserve_mostcc void @{import}({argument})");
        self.load_countdown();
        put!(self.out, "br label %polled{label}");
        put!(self.out, "polled{label}:");
    }

    pub fn cancel_if(&mut self, condition: Val) {
        self.cancel_with(Cause::Fault, condition);
    }

    pub fn cancel_with(&mut self, cause: Cause, condition: Val) {
        let (label, import) = (self.out.fresh(), Import::Pad(Pad::Cancel(cause)));
        self.declare(import, || {
            format!("declare hidden void @{import}() nounwind noreturn nomerge")
        });
        put!(self.out, "br i1 {condition}, label %cancel{label}, label %on{label}, {RARE}");
        put!(self.out, "cancel{label}:");
        put!(self.out, "call void @{import}()");
        put!(self.out, "unreachable");
        put!(self.out, "on{label}:");
    }

    /// The address of the first of some slots that holds a value, or else of the last.
    pub fn find_slot(&mut self, slots: &SlotOp, wanted: Val) -> Val {
        let (&last, others) = slots.offsets.split_last().expect("what is held has a slot");
        let last = self.in_record(last);
        let mut found = self.pin(Kind::Ptr, last);
        for &offset in others.iter().rev() {
            let slot = self.in_record(offset);
            let slot = self.pin(Kind::Ptr, slot);
            let held = def!(self.out, "load i64, ptr {slot}, {OF_RUN}");
            let is_it = def!(self.out, "icmp eq i64 {held}, {wanted}");
            found = def!(self.out, "select i1 {is_it}, ptr {slot}, ptr {found}");
        }
        found
    }

    /// The store is volatile, as every access that may fault is, so it keeps its place among them.
    pub fn replace_slot(&mut self, slots: &SlotOp, old: Val, new: Val) -> Val {
        let slot = self.find_slot(slots, old);
        put!(self.out, "store volatile i64 {new}, ptr {slot}, {OF_RUN}");
        slot
    }
}
