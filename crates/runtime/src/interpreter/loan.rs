//! The sockets, structs and buffers that the kernel lends a program.

use std::collections::BTreeMap;

use kopsc_btf::TypeId;
use kopsc_platform::typed::Trust;
use kopsc_platform::{Access, View};

use super::memory::{Pointer, address};
use crate::{FaultKind, Lacking, Region};

/// The most memory that the loans of one run take. That also keeps their numbers apart.
const MAX_BYTES: usize = 256 << 20;

#[derive(Clone, Copy)]
pub(super) enum Lent {
    Socket(View),
    /// Its numbers read as 0. It has no type if the kernel's types are not at hand.
    Struct(Option<TypeId>, Trust),
    Buffer {
        size: u32,
        writable: bool,
    },
}

pub(super) struct Loan {
    pub what: Lent,
    pub bytes: Vec<u8>,
    /// The address of the reference that keeps it alive.
    pub owner: Option<u64>,
}

impl Loan {
    /// Its bytes, if they are plain memory that allows this access.
    pub fn memory(&mut self, access: Access) -> Option<&mut [u8]> {
        let Lent::Buffer { writable, .. } = self.what else { return None };
        (writable || !access.writes()).then_some(&mut self.bytes)
    }
}

#[derive(Default)]
pub(super) struct Loans {
    all: Vec<Loan>,
    bytes: usize,
}

impl Loans {
    /// Lends something that is all zeros, and returns its address.
    pub fn lend(&mut self, what: Lent) -> Result<(u64, &mut Loan), FaultKind> {
        let (region, size) = match what {
            Lent::Socket(view) => {
                let last = view.record().fields.last();
                (Region::Socket, last.map_or(0, |field| field.offset + field.length))
            }
            Lent::Struct(..) => (Region::Kernel, 0),
            Lent::Buffer { size, .. } => (Region::Buffer, size),
        };
        self.bytes += size as usize + size_of::<Loan>();
        if self.bytes > MAX_BYTES {
            let what = format!("more than {} MiB of kernel objects in one run", MAX_BYTES >> 20);
            return Err(Lacking::Model(what).into());
        }
        let number = self.all.len();
        self.all.push(Loan { what, bytes: vec![0; size as usize], owner: None });
        Ok((address(region, number as u32, 0), &mut self.all[number]))
    }

    /// What `address` points into. `held` has the references that are alive.
    pub fn find<T>(
        &mut self,
        address: u64,
        held: &BTreeMap<u64, T>,
    ) -> Result<&mut Loan, FaultKind> {
        let wild = FaultKind::WildPointer(address);
        let Some(Pointer { region, number, .. }) = Pointer::of(address) else { return Err(wild) };
        let loan = self.all.get_mut(number as usize).ok_or(wild.clone())?;
        match (region, loan.what) {
            (Region::Socket, Lent::Socket(_))
            | (Region::Kernel, Lent::Struct(..))
            | (Region::Buffer, Lent::Buffer { .. }) => {}
            _ => return Err(wild),
        }
        if loan.owner.is_some_and(|owner| !held.contains_key(&owner)) {
            return Err(FaultKind::Stale(region));
        }
        Ok(loan)
    }
}
