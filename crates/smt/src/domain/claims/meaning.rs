//! Which numbers each kind of set has, and which sets are well formed. A valid set may be empty.

impl Bits {
    fn is_valid(self) -> bool {
        self.ones & self.unknown == 0
    }

    fn has(self, x: u64) -> bool {
        x & !self.unknown == self.ones
    }

    /// Whether it is valid, and has `x` if it must.
    fn keeps(self, must: bool, x: u64) -> bool {
        self.is_valid() && (!must || self.has(x))
    }
}

impl Range {
    fn is_valid(self) -> bool {
        self.lo <= self.hi
    }

    fn has(self, x: i128) -> bool {
        self.lo <= x && x <= self.hi
    }

    /// Whether it is a valid part of what 64 bits can be read as.
    fn is_of_words(self) -> bool {
        self.is_valid() && i64::MIN as i128 <= self.lo && self.hi <= u64::MAX as i128
    }
}

impl Scalar {
    fn is_valid(self) -> bool {
        self.bits.is_valid() && View::ALL.iter().all(|view| self.range(view).is_valid())
    }

    fn has(self, x: u64) -> bool {
        self.bits.has(x) && View::ALL.iter().all(|view| self.range(view).has(view.read(x)))
    }

    fn keeps(self, must: bool, x: u64) -> bool {
        self.is_valid() && (!must || self.has(x))
    }
}

impl Parts {
    fn is_valid(self) -> bool {
        let fits = |range: Range, full: Range| {
            range.is_valid() && full.has(range.lo) && full.has(range.hi)
        };
        self.bits.is_valid()
            && View::ALL.iter().all(|view| fits(self.ranges[view as usize], view.full()))
    }

    fn has(self, x: u64) -> bool {
        self.bits.has(x)
            && View::ALL.iter().all(|view| self.ranges[view as usize].has(view.read(x)))
    }
}

/// As `Scalar::keeps`, where `None` is the empty set.
fn keeps(set: Option<Scalar>, must: bool, x: u64) -> bool {
    set.map_or(!must, |set| set.keeps(must, x))
}

/// The low bits, of which there may be 64 or more.
fn low(bits: u32) -> u64 {
    !u64::MAX.checked_shl(bits).unwrap_or(0)
}

/// Whether two numbers are equal modulo `2^bits`.
fn alike(x: u64, y: i128, bits: u32) -> bool {
    x & low(bits) == y as u64 & low(bits)
}

fn wide(op: AluOp, x: u64, y: u64) -> u64 {
    eval::alu(op, Width::W64, x, y)
}
