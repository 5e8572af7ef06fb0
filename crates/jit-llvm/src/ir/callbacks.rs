//! The functions of a program that no instruction calls by name.

use kopsc_isa::{FuncId, InsnId, Operand, Reg, Size};
use kopsc_lower::{BAD_LOOP_FLAGS, MAX_LOOPS, TOO_MANY_LOOPS};
use kopsc_platform::Import;
use kopsc_platform::cancel::{Pad, run};

use super::builder::{Val, def, put};
use super::function::Function;
use super::memory::OF_RUN;
use super::regs::Kind;

impl Function<'_, '_> {
    /// `bpf_loop`, which gives the number of rounds that it made.
    pub fn repeat(&mut self, at: InsnId, callback: Option<FuncId>) {
        let [count, _, data, flags, _] = Reg::ARGS;
        let count = self.read(Operand::Reg(count), Size::B4);
        let count = self.out.widen(count, Size::B4, false);
        let (data, flags) = (self.get(data, Kind::Ptr), self.get(flags, Kind::Int));
        let has_flags = def!(self.out, "icmp ne i64 {flags}, 0");
        let is_long = def!(self.out, "icmp ugt i64 {count}, {MAX_LOOPS}");
        let error = def!(self.out, "select i1 {is_long}, i64 {TOO_MANY_LOOPS}, i64 0");
        let error = def!(self.out, "select i1 {has_flags}, i64 {BAD_LOOP_FLAGS}, i64 {error}");
        let Some(callback) = callback else { return self.regs.set(Reg::R0, Kind::Int, error) };

        let (label, made) = (self.out.fresh(), Val::Temp(self.out.fresh()));
        let is_refused = def!(self.out, "icmp ne i64 {error}, 0");
        let is_empty = def!(self.out, "icmp eq i64 {count}, 0");
        let is_idle = def!(self.out, "or i1 {is_refused}, {is_empty}");
        put!(self.out, "br label %start{label}");
        put!(self.out, "start{label}:");
        put!(self.out, "br i1 {is_idle}, label %end{label}, label %round{label}");
        put!(self.out, "round{label}:");
        let index = def!(self.out, "phi i64 [0, %start{label}], [{made}, %latch{label}]");
        let result =
            self.call_function(callback, &[(Kind::Int, index), (Kind::Ptr, data)], Kind::Int);
        put!(self.out, "{made} = add i64 {index}, 1");
        let goes_on = def!(self.out, "icmp eq i64 {result}, 0");
        let has_more = def!(self.out, "icmp ult i64 {made}, {count}");
        let repeats = def!(self.out, "and i1 {goes_on}, {has_more}");
        put!(self.out, "br i1 {repeats}, label %again{label}, label %end{label}");
        put!(self.out, "again{label}:");
        self.confined.polls.back_to(at).into_iter().for_each(|poll| self.poll(poll));
        put!(self.out, "br label %latch{label}");
        put!(self.out, "latch{label}:");
        put!(self.out, "br label %round{label}");
        put!(self.out, "end{label}:");
        let result = def!(self.out, "phi i64 [{error}, %start{label}], [{made}, %round{label}]");
        self.regs.set(Reg::R0, Kind::Int, result);
    }

    /// `bpf_for_each_map_elem`. A cancelled callback has only made it return.
    pub fn for_each(&mut self, import: Import, callback: FuncId) {
        let [map, _, data, flags, _] = Reg::ARGS;
        let (map, data) = (self.get(map, Kind::Ptr), self.get(data, Kind::Ptr));
        let flags = self.get(flags, Kind::Int);
        let gate = Import::Pad(Pad::Callback(self.confined.callback_number(callback)));
        self.declare(gate, || format!("@{gate} = external hidden constant i8"));
        let gate = def!(self.out, "getelementptr i8, ptr @{gate}, i64 0");
        let word = self.in_record(run::DATA);
        put!(self.out, "store ptr {data}, ptr {word}, {OF_RUN}");
        let pointers = [map, gate, self.in_record(0)].map(|value| (Kind::Ptr, value));
        let arguments = [&pointers[..], &[(Kind::Int, flags)]].concat();
        let result =
            self.lending_countdown(true, |this| this.call_import(import, &arguments, Kind::Int));
        let word = self.in_record(run::POINT);
        let point = def!(self.out, "load i64, ptr {word}, {OF_RUN}");
        let is_cancelled = def!(self.out, "icmp ne i64 {point}, 0");
        self.cancel_if(is_cancelled);
        self.regs.set(Reg::R0, Kind::Int, result);
    }

    /// The body by which a helper calls this function. A walk inside it leaves other data behind.
    pub fn behind_helper(mut self, symbol: &str) -> String {
        let poll = self.confined.polls.before_callback(self.id);
        self.counts = poll.is_some();
        let (mut arguments, parameters) = self.begin(symbol, &[Kind::Ptr; 3], true);
        self.declare_counters();
        poll.into_iter().for_each(|poll| self.poll(poll));
        let word = self.in_record(run::DATA);
        let data = def!(self.out, "load ptr, ptr {word}, {OF_RUN}");
        arguments.push(data);
        let arguments: Vec<_> = arguments.into_iter().map(|value| (Kind::Ptr, value)).collect();
        let result = self.call_function(self.id, &arguments, Kind::Int);
        put!(self.out, "store ptr {data}, ptr {word}, {OF_RUN}");
        self.store_countdown();
        put!(self.out, "ret i64 {result}");
        self.finish(&format!("hidden i64 @{symbol}({parameters})"), true)
    }

    /// The C function by which a gate calls this one with a verdict.
    pub fn after_cancellation(mut self, symbol: &str) -> String {
        let (arguments, parameters) = self.begin(symbol, &[Kind::Int], false);
        let result = self.call_function(self.id, &[(Kind::Int, arguments[0])], Kind::Int);
        put!(self.out, "ret i64 {result}");
        self.finish(&format!("hidden i64 @{symbol}({parameters})"), false)
    }
}
