//! The loads that [`kopsc_lower::WideLoads`] has joined.

use kopsc_isa::{Address, InsnId, Reg};
use kopsc_lower::{Assembled, Slice};

use super::builder::{Val, def, int};
use super::function::Function;
use super::regs::Kind;

impl Function<'_> {
    pub fn part_of_wide_load(&mut self, at: InsnId, dst: Reg, address: Address) {
        let slice = self.wide.loads[&at];
        if slice.first == at {
            let mut place = self.place(at, address);
            place.address = self.out.offset(place.address, Val::Int(-i64::from(slice.start)));
            let whole = self.load_from(place, int(slice.whole));
            let whole = self.out.widen(whole, slice.whole, false);
            self.fetched.insert(at, whole);
        }
        let value = self.slice(slice);
        self.write(dst, slice.size, value);
    }

    pub fn assembled(&mut self, at: InsnId, dst: Reg) {
        let Assembled { slice, swapped, shift } = self.wide.results[&at];
        let value = self.slice(slice);
        let value = if swapped { self.swap(slice.size, value) } else { value };
        let value = self.out.widen(value, slice.size, false);
        let value = def!(self.out, "shl i64 {value}, {shift}");
        self.regs.set(dst, Kind::Int, value);
    }

    fn slice(&mut self, slice: Slice) -> Val {
        let shifted =
            def!(self.out, "lshr i64 {}, {}", self.fetched[&slice.first], slice.start * 8);
        self.out.narrow(shifted, slice.size)
    }
}
