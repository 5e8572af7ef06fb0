//! The words that go ahead of a [`CopyLoop`].

use kopsc_isa::{BlockId, Size};
use kopsc_lower::copy_loop::{Base, CopyLoop, Cursor, Element, Limit, Sum};

use super::blocks::predicate;
use super::builder::{Val, def, put};
use super::function::Function;
use super::memory::Place;
use super::regs::Kind;

const WORD: u32 = 8;

impl Function<'_, '_> {
    /// The way into the loop's head from outside.
    pub fn run_ahead(&mut self, head: BlockId, copy: &CopyLoop) {
        put!(self.out, "ahead{head}:");
        self.stand_for(self.program.flow(self.id).blocks[head].first);
        let (to, rounds_per_word) = (self.cursor(copy.to), i64::from(WORD / copy.size.bytes()));
        let mut rounds =
            copy.limits.iter().fold(Val::Int(-1), |most, &limit| self.within(most, limit));
        let source = match copy.contents {
            Element::Copy(from) => Ok(self.cursor(from)),
            Element::Fill(number) => Err(self.repeated(number, copy.size)),
        };
        if let Some(from) = source.ok().filter(|from| from.memory == to.memory) {
            let [from, to] =
                [from, to].map(|it| Kind::Ptr.convert(&mut self.out, it.address, Kind::Int));
            let distance = def!(self.out, "sub i64 {to}, {from}");
            let is_apart = def!(self.out, "icmp uge i64 {distance}, {WORD}");
            rounds = def!(self.out, "select i1 {is_apart}, i64 {rounds}, i64 0");
        }
        let words = def!(self.out, "udiv i64 {rounds}, {rounds_per_word}");
        let (before, next) = (self.out.next_block(), Val::Temp(self.out.fresh()));
        let is_idle = def!(self.out, "icmp eq i64 {words}, 0");
        put!(self.out, "br i1 {is_idle}, label %behind{head}, label %word{head}");
        put!(self.out, "word{head}:");
        let done = def!(self.out, "phi i64 [0, %{before}], [{next}, %word{head}]");
        let offset = def!(self.out, "mul i64 {done}, {WORD}");
        let mut moved = |it: Place| Place { address: self.out.offset(it.address, offset), ..it };
        let (to, source) = (moved(to), source.map(moved));
        let value = source.map_or_else(|word| word, |from| self.load_from(from, "i64"));
        self.store_to(to, "i64", value);
        put!(self.out, "{next} = add i64 {done}, 1");
        let has_more = def!(self.out, "icmp ult i64 {next}, {words}");
        put!(self.out, "br i1 {has_more}, label %word{head}, label %behind{head}");
        put!(self.out, "behind{head}:");
        for &(reg, step) in &copy.steps {
            let by = def!(self.out, "mul i64 {words}, {}", step * rounds_per_word);
            self.regs.advance(&mut self.out, reg, by);
        }
        self.regs.flush(&mut self.out);
        put!(self.out, "br label %b{head}");
    }

    fn sum(&mut self, sum: Sum) -> Val {
        sum.terms().fold(Val::Int(sum.constant), |total, (reg, factor)| {
            let value = self.get(reg, Kind::Int);
            let term = def!(self.out, "mul i64 {value}, {factor}");
            def!(self.out, "add i64 {total}, {term}")
        })
    }

    fn cursor(&mut self, Cursor { base, offset, memory }: Cursor) -> Place {
        let start = match base {
            Base::Reg(reg) => self.get(reg, Kind::Ptr),
            Base::Global(map) => self.global_start(map),
        };
        let offset = self.sum(offset);
        Place { address: self.out.offset(start, offset), memory: Some(memory) }
    }

    /// The lesser of `most` and of the rounds that a limit allows.
    fn within(&mut self, most: Val, limit: Limit) -> Val {
        let (low, high, step, is_ordered) = match limit {
            Limit::Closing { low, high, step, is_ordered } => (low, high, step, is_ordered),
            Limit::Fixed(a, cond, b) => {
                let (a, b) = (self.sum(a), self.sum(b));
                let holds = def!(self.out, "icmp {} i64 {a}, {b}", predicate(cond));
                return def!(self.out, "select i1 {holds}, i64 {most}, i64 0");
            }
        };
        let (low, high) = (self.sum(low), self.sum(high));
        let gap = match is_ordered {
            true => self.intrinsic("usub.sat", high, low),
            false => def!(self.out, "sub i64 {high}, {low}"),
        };
        let rounds = def!(self.out, "udiv i64 {gap}, {}", step as i64);
        self.intrinsic("umin", most, rounds)
    }

    fn intrinsic(&mut self, name: &str, a: Val, b: Val) -> Val {
        self.uses.declarations.insert(format!("declare i64 @llvm.{name}.i64(i64, i64)"));
        def!(self.out, "call i64 @llvm.{name}.i64(i64 {a}, i64 {b})")
    }

    /// A word full of the low bytes of a number.
    fn repeated(&mut self, number: Sum, size: Size) -> Val {
        let (number, mask) = (self.sum(number), size.truncate(u64::MAX));
        let element = def!(self.out, "and i64 {number}, {mask}");
        def!(self.out, "mul i64 {element}, {}", u64::MAX / mask)
    }
}
