//! What a slot of a program array points to: as much of a `struct bpf_prog` as leads to its id.

use kopsc_elf::Object;
use kopsc_platform::Layouts;
use kopsc_platform::members::{PROGRAM_AUX, PROGRAM_ID};

/// The `aux` of one struct, and the `id` of the one that it points to.
type Stub = [u64; 2];

/// One for each program, by its number.
pub(crate) struct Stubs {
    all: Vec<Stub>,
    /// The offset of `aux` in its struct.
    aux: u64,
}

impl Stubs {
    /// There is one more for each first entry of a map, which may name a program that is absent.
    pub fn new(object: &Object, layouts: &Layouts) -> Self {
        // No code is compiled that reads what the layouts lack.
        let [aux, id] = [PROGRAM_AUX, PROGRAM_ID].map(|it| layouts.offset(it).unwrap_or(0).into());
        let entries: usize = object.maps.values().iter().map(|map| map.entries.len()).sum();
        let mut all = vec![Stub::default(); object.programs.len() + entries];
        for (number, stub) in all.iter_mut().enumerate() {
            stub[1] = Self::id(number);
            stub[0] = (&raw const stub[1] as u64).wrapping_sub(id);
        }
        Self { all, aux }
    }

    pub fn id(number: usize) -> u64 {
        number as u64 + 1
    }

    pub fn address(&self, number: usize) -> u64 {
        (&raw const self.all[number] as u64).wrapping_sub(self.aux)
    }

    #[inline]
    pub fn number(&self, address: u64) -> usize {
        (address + self.aux - self.all.as_ptr() as u64) as usize / size_of::<Stub>()
    }
}
