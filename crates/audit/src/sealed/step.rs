//! What an instruction does, in terms that both architectures share.

use kopsc_platform::Import;

/// The number that instructions have for a general register or the stack pointer.
pub(crate) type Reg = usize;

/// The roles of an architecture's registers. A set has a bit for each.
pub(crate) struct Convention {
    pub sp: Reg,
    pub stack_align: i64,
    pub result: Reg,
    pub first_argument: Reg,
    pub fourth_argument: Reg,
    /// That in which a body gets the record.
    pub record: Reg,
    /// That in which unwinding carries the point.
    pub point: Reg,
    /// Those that a C function keeps.
    pub saved: u32,
    pub kept_by_poll: u32,
    /// The frame pointer and the link register, which a function that calls must store as a pair.
    pub frame_record: Option<[Reg; 2]>,
}

pub(crate) struct Step {
    pub size: u32,
    pub is_landing_pad: bool,
    /// In order.
    pub effects: Vec<Effect>,
    pub flow: Flow,
}

#[derive(Clone, Copy)]
pub(crate) struct Place {
    pub base: Reg,
    pub offset: i64,
}

#[derive(Clone, Copy)]
pub(crate) enum Source {
    Reg(Reg),
    Number(u64),
}

/// `None` stands for what is not known, or does not matter.
#[derive(Clone, Copy)]
pub(crate) enum Effect {
    Add { to: Reg, from: Reg, amount: i64 },
    Set { to: Reg, number: Option<u64> },
    Load { to: Option<Reg>, from: Option<Place> },
    Store { to: Option<Place>, bytes: u32, from: Option<Source> },
    Sign(Reg),
    Authenticate(Reg),
}

/// Targets are offsets in the text.
#[derive(Clone, Copy)]
pub(crate) enum Flow {
    Next,
    Jump(i64),
    Branch {
        to: i64,
        /// If it only tests whether a register is 0: that register, and whether it is taken then.
        on_zero: Option<(Reg, bool)>,
    },
    Call(i64),
    Import(Import),
    Return,
}

impl Convention {
    /// The set of the registers that a frame record keeps.
    pub fn in_frame_record(&self) -> u32 {
        self.frame_record.map_or(0, |[fp, link]| 1 << fp | 1 << link)
    }
}
