//! The loads and stores that [`kopsc_lower::WideLoads`] has joined.

use kopsc_isa::{Address, InsnId, Reg};
use kopsc_lower::{Assembled, Slice};

use super::builder::{Val, def, int};
use super::function::Function;
use super::memory::Place;
use super::regs::Kind;

impl Function<'_, '_> {
    pub fn part_of_wide_load(&mut self, at: InsnId, dst: Reg, address: Address) {
        let slice = self.wide.loads[&at];
        if slice.first == at {
            let place = self.place_before(at, address, slice.start);
            let whole = self.load_from(place, int(slice.whole));
            let whole = self.out.widen(whole, slice.whole, false);
            self.fetched.insert(at, whole);
        }
        let value = self.slice(slice);
        self.write(dst, slice.size, value);
    }

    pub fn assembled(&mut self, at: InsnId, dst: Reg) {
        let assembled = self.wide.results[&at];
        let value = self.in_order(assembled);
        let value = self.out.widen(value, assembled.slice.size, false);
        let value = def!(self.out, "shl i64 {value}, {}", assembled.shift);
        self.regs.set(dst, Kind::Int, value);
    }

    pub fn part_of_wide_store(&mut self, at: InsnId, address: Address) {
        if let Some((assembled, before)) = self.wide.stores[&at] {
            let (place, value) = (self.place_before(at, address, before), self.in_order(assembled));
            self.store_to(place, int(assembled.slice.size), value);
        }
    }

    fn place_before(&mut self, at: InsnId, address: Address, bytes: u32) -> Place {
        let mut place = self.place(at, address);
        place.address = self.out.offset(place.address, Val::Int(-i64::from(bytes)));
        place
    }

    fn in_order(&mut self, Assembled { slice, swapped, .. }: Assembled) -> Val {
        let value = self.slice(slice);
        if swapped { self.swap(slice.size, value) } else { value }
    }

    fn slice(&mut self, slice: Slice) -> Val {
        let shifted =
            def!(self.out, "lshr i64 {}, {}", self.fetched[&slice.first], slice.start * 8);
        self.out.narrow(shifted, slice.size)
    }
}
