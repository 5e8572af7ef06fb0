//! The functions of a program that no instruction calls by name, and the exceptions that lead to one.

use kopsc_isa::{FuncId, InsnId, Operand, Reg, Size};
use kopsc_lower::{BAD_LOOP_FLAGS, Callback, MAX_LOOPS, TOO_MANY_LOOPS};
use kopsc_platform::Import;
use kopsc_platform::cancel::{self, Pad, run};

use super::builder::{Val, def, put};
use super::function::Function;
use super::memory::OF_RUN;
use super::regs::Kind;
use super::run::RARE;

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

    pub fn pass_callback(&mut self, callback: Callback) {
        let (reg, pad) = match callback {
            Callback::Later { reg, function } => (reg, Pad::Later(self.index as u32, function)),
            Callback::Lent { reg, data, lent } => {
                if let Some(reg) = data {
                    let (data, word) = (self.get(reg, Kind::Ptr), self.in_record(run::DATA));
                    put!(self.out, "store ptr {data}, ptr {word}, {OF_RUN}");
                    let record = self.in_record(0);
                    self.regs.set(reg, Kind::Ptr, record);
                }
                (reg, Pad::Callback(self.confined.callback_number(lent)))
            }
        };
        let gate = Import::Pad(pad);
        self.declare(gate, || format!("@{gate} = external hidden constant i8"));
        let gate = def!(self.out, "getelementptr i8, ptr @{gate}, i64 0");
        self.regs.set(reg, Kind::Ptr, gate);
    }

    fn has_point(&mut self) -> Val {
        let word = self.in_record(run::POINT);
        let point = def!(self.out, "load i64, ptr {word}, {OF_RUN}");
        def!(self.out, "icmp ne i64 {point}, 0")
    }

    /// A cancelled callback has only made its helper return.
    pub fn cancel_after_callback(&mut self) {
        let is_cancelled = self.has_point();
        self.cancel_if(is_cancelled);
    }

    /// Returns, on a path that is seldom taken, what `result` gives. That may touch no register.
    pub fn return_if(&mut self, condition: Val, result: impl FnOnce(&mut Self) -> Val) {
        let label = self.out.fresh();
        put!(self.out, "br i1 {condition}, label %early{label}, label %on{label}, {RARE}");
        put!(self.out, "early{label}:");
        let value = result(self);
        self.ret(value);
        put!(self.out, "on{label}:");
    }

    fn set_in_record(&mut self, offset: u32, value: Val) {
        let word = self.in_record(offset);
        put!(self.out, "store i64 {value}, ptr {word}, {OF_RUN}");
    }

    /// An exception makes each function return, until it is in the entry.
    pub fn throw(&mut self) {
        let cookie = self.get(Reg::ARGS[0], Kind::Int);
        let always = def!(self.out, "icmp eq i64 0, 0");
        self.return_if(always, |this| {
            if this.id == FuncId::ENTRY {
                return this.catch(cookie);
            }
            this.set_in_record(run::DATA, cookie);
            this.set_in_record(run::POINT, Val::Int(1));
            this.signatures[this.id].result.zero()
        });
    }

    /// After a call of a function that may throw.
    pub fn pass_on_exception(&mut self) {
        let is_thrown = self.has_point();
        self.return_if(is_thrown, |this| {
            if this.id != FuncId::ENTRY {
                return this.signatures[this.id].result.zero();
            }
            this.set_in_record(run::POINT, Val::Int(0));
            let word = this.in_record(run::DATA);
            let cookie = def!(this.out, "load i64, ptr {word}, {OF_RUN}");
            this.catch(cookie)
        });
    }

    /// The program's result for a cookie.
    fn catch(&mut self, cookie: Val) -> Val {
        let callback = self.program.exception_callback();
        callback.map_or(cookie, |it| self.call_function(it, &[(Kind::Int, cookie)], Kind::Int))
    }

    /// Defines a function that C calls with up to three pointers, and that gives what `body` does.
    fn wrapper(
        mut self,
        symbol: &str,
        is_body: bool,
        body: impl FnOnce(&mut Self, Vec<(Kind, Val)>) -> Val,
    ) -> String {
        let (arguments, parameters) = self.begin(symbol, &[Kind::Ptr; 3], is_body);
        let result = body(&mut self, arguments.into_iter().map(|it| (Kind::Ptr, it)).collect());
        put!(self.out, "ret i64 {result}");
        self.finish(&format!("hidden i64 @{symbol}({parameters})"), is_body)
    }

    /// The body by which a helper calls this function. A walk inside it leaves other data behind.
    pub fn behind_helper(mut self, callback: &cancel::Callback) -> String {
        let poll = self.confined.polls.before_callback(self.id);
        self.counts = poll.is_some();
        self.wrapper(&callback.body, true, |this, mut arguments| {
            let Some(index) = callback.data else {
                return this.call_function(this.id, &arguments, Kind::Int);
            };
            this.declare_counters();
            poll.into_iter().for_each(|poll| this.poll(poll));
            let word = this.in_record(run::DATA);
            let data = def!(this.out, "load ptr, ptr {word}, {OF_RUN}");
            arguments.insert(index, (Kind::Ptr, data));
            let result = this.call_function(this.id, &arguments[..=index], Kind::Int);
            put!(this.out, "store ptr {data}, ptr {word}, {OF_RUN}");
            this.store_countdown();
            result
        })
    }

    /// The entry or the body by which the kernel calls this function later.
    pub fn later(mut self, symbol: &str) -> String {
        let is_body = self.confined.is_gated();
        self.counts = false;
        self.wrapper(symbol, is_body, |this, arguments| {
            this.call_function(this.id, &arguments, Kind::Int)
        })
    }

    /// The C function by which a gate calls this one with a verdict.
    pub fn after_cancellation(self, symbol: &str) -> String {
        self.wrapper(symbol, false, |this, arguments| {
            let result = this.call_function(this.id, &arguments[..1], Kind::Int);
            this.out.low_half(result)
        })
    }
}
