//! Calls to helpers, and the use of what they return.

use crate::writer::{AREA, CONTEXT_SLOT, SCRATCH, Writer, emit};

impl Writer {
    pub fn helper_call(&mut self) {
        match self.rng.u8(..11) {
            0..3 if !self.reserved.contains(&"%r9") => self.reserving("%r9", Self::use_value),
            3 | 4 if !self.reserved.contains(&"%r9") => self.reserving("%r9", Self::use_record),
            5 if !self.reserved.contains(&"%r9") => self.reserving("%r9", Self::use_lock),
            6 | 7 => self.move_packet(),
            8 => self.update(),
            9 => self.print(),
            _ => self.copy_bytes(),
        }
    }

    /// Sets `r1` and `r2` to a map and a key, which may be past an array's end.
    fn map_and_key(&mut self, map: &str) {
        let mask = self.pick(&[1, 3, 3, 4, 7]);
        emit!(self, "and %r3, {mask}; stxw [%r10-4], %r3");
        emit!(self, "lddw %r1, map {map}; mov %r2, %r10; add %r2, -4");
    }

    fn look_up(&mut self, map: &str) {
        self.map_and_key(map);
        emit!(self, "call map_lookup_elem; mov %r9, %r0");
        self.refill(&SCRATCH);
    }

    fn check_null(&mut self, skip: &str) {
        if !self.slips() {
            emit!(self, "mov %r1, %r9; jeq {}, 0, {skip}", self.pick(&["%r1", "%r9"]));
        }
    }

    pub fn index_result(&mut self) {
        self.index_into(|writer| {
            emit!(writer, "mov %r1, %r9");
            true
        });
    }

    /// The value comes from one lookup, or from either of two, or is NULL on one path.
    fn use_value(&mut self) {
        let (chosen, skip) = (self.label(), self.label());
        let maps = ["array", "percpu", "hash"];
        let map = self.pick(&maps);
        self.look_up(map);
        if self.rng.bool() {
            self.branch(&chosen);
            match self.pick(&[None, Some(map), Some("array")]) {
                Some(map) => self.look_up(map),
                None => emit!(self, "mov %r9, {}", self.mostly(0, &[1])),
            }
            emit!(self, "{chosen}:");
        }
        self.statements(1);
        self.check_null(&skip);
        self.index_result();
        emit!(self, "{skip}:");
    }

    /// Calls a helper that gives back what `r1` points to. By a slip, some path does not.
    fn release(&mut self, helper: &str) {
        let missed = self.label();
        if self.slips() {
            self.branch(&missed);
        }
        emit!(self, "mov %r2, 0; call {helper}; {missed}:");
        self.refill(&SCRATCH);
    }

    fn use_record(&mut self) {
        let (skip, size) = (self.label(), self.about(AREA));
        emit!(self, "lddw %r1, map ring; mov %r2, {size}; mov %r3, {}", self.pick(&[0, 0, 0, 1]));
        emit!(self, "call ringbuf_reserve; mov %r9, %r0");
        self.refill(&SCRATCH);
        self.statements(1);
        self.check_null(&skip);
        // A new record has what the ring had there, and Linux's headers are not the runtime's.
        if self.is_for_linux() {
            (0..AREA).step_by(8).for_each(|at| emit!(self, "stdw [%r9+{at}], {at}"));
        }
        self.index_result();
        emit!(self, "mov %r1, %r9");
        let helper = self.pick(&["ringbuf_submit", "ringbuf_discard"]);
        self.release(helper);
        if self.slips() {
            self.index_result();
        }
        emit!(self, "{skip}:");
    }

    fn use_lock(&mut self) {
        let skip = self.label();
        self.look_up("locked");
        self.check_null(&skip);
        emit!(self, "mov %r1, %r9; add %r1, {AREA}; call spin_lock");
        self.refill(&SCRATCH);
        self.is_locked = !self.slips();
        self.index_result();
        self.is_locked = false;
        emit!(self, "mov %r1, %r9; add %r1, {AREA}");
        self.release("spin_unlock");
        emit!(self, "{skip}:");
    }

    fn move_packet(&mut self) {
        let helper = self.pick(&["head", "tail", "meta", "meta"]);
        let by = self.pick(&[-32, -16, -8, -4, 4, 14]);
        emit!(self, "ldxdw %r1, {CONTEXT_SLOT}; mov %r2, {by}; call xdp_adjust_{helper}");
        self.refill(&SCRATCH[1..]);
    }

    fn update(&mut self) {
        let map = self.pick(&["hash", "hash", "array"]);
        self.map_and_key(map);
        let step = if self.is_for_linux() { "add %r3, -" } else { "sub %r3, " };
        emit!(self, "mov %r3, %r10; {step}{}; mov %r4, 0", self.about(AREA));
        emit!(
            self,
            "call {}",
            self.pick(&["map_update_elem", "map_update_elem", "map_delete_elem"])
        );
        self.refill(&SCRATCH[1..]);
    }

    /// Only the format says that the helper reads through this pointer.
    fn print(&mut self) {
        self.area();
        emit!(self, "mov %r3, %r1; add %r3, {}", AREA - 4 * self.rng.i64(1..5));
        emit!(self, "lddw %r1, value format+0; mov %r2, 5; call trace_printk");
        self.refill(&SCRATCH[1..]);
    }

    /// Between the packet and a part of an area, whose start and length are checked as a sum.
    fn copy_bytes(&mut self) {
        let skip = self.label();
        emit!(self, "and %r5, 63; and %r4, 63; jeq %r4, 0, {skip}; mov %r3, %r4; add %r3, %r5");
        emit!(self, "jgt %r3, {}, {skip}", self.about(AREA));
        if self.is_for_linux() {
            emit!(self, "jgt %r4, {0}, {skip}; jgt %r5, {0}, {skip}", AREA / 2);
        }
        let helper = if self.area() { self.pick(&["load", "load", "store"]) } else { "store" };
        emit!(self, "mov %r3, %r1; add %r3, %r5; ldxdw %r1, {CONTEXT_SLOT}");
        emit!(self, "mov %r2, {}; call xdp_{helper}_bytes", self.rng.u8(..20));
        self.refill(&SCRATCH[1..]);
        emit!(self, "{skip}:");
    }
}
