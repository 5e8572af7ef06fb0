//! What keeps an object that can be verified from being run or compiled.

use kopsc_isa::{MapId, Slot};

use crate::Object;

/// An object can be verified, but its code would not do what its source says.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs)]
pub enum Unfit {
    #[error("the object is big-endian, so it can only be checked; build with `-target bpfel`")]
    BigEndian,
    #[error("the kernel's `{0}` is not known; name the kernel with `--kernel`, or give `-G {0}=N`")]
    UnknownValue(String),
    #[error(
        "`{0}` has CO-RE relocations or kernel symbols, and the target kernel's BTF is not at hand; \
         give `--kernel` or `--btf`"
    )]
    NoKernelTypes(String),
    #[error(
        "the object uses the kernel's structs, and the target kernel's BTF is not at hand to check that; \
         give `--kernel` or `--btf`"
    )]
    OwnTypes,
}

impl Object {
    /// Whether its programs can run in user space, if they are safe.
    pub fn fit_to_run(&self) -> Result<(), Unfit> {
        if self.big_endian {
            return Err(Unfit::BigEndian);
        }
        let slots = self.programs.iter().flat_map(|program| &program.slots);
        let unknown = slots
            .filter(|slot| slot.opcode == Slot::LOAD_WIDE && slot.src == Slot::SRC_MAP_VALUE)
            .find_map(|slot| self.maps.get(MapId(slot.imm as u32))?.unknown_value());
        unknown.map_or(Ok(()), |value| Err(Unfit::UnknownValue(value.name.clone())))
    }

    /// Whether its programs can run in the kernel that it was read for, once they have been verified.
    pub fn fit_to_compile(&self) -> Result<(), Unfit> {
        self.fit_to_run()?;
        let dependent = self.programs.iter().find(|program| program.needs_kernel_types);
        if let Some(program) = dependent.filter(|_| self.kernel_types().is_none()) {
            return Err(Unfit::NoKernelTypes(program.name.clone()));
        }
        if self.kernel.lacked_types() { Err(Unfit::OwnTypes) } else { Ok(()) }
    }
}
