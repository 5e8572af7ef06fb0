//! An image of the kernel's `struct xdp_buff` and of the structs that it points to.

use kopsc_platform::{FieldValue, KernelField, Layouts, ProgramType, Quantity};

use crate::Error;
use crate::pages::Pages;

/// The loopback device, on whose first queue `BPF_PROG_TEST_RUN` receives every packet.
pub(crate) const IFINDEX: u32 = 1;

/// A size that holds every member that native code may touch, whatever its struct.
pub(crate) fn room_for_any_struct(layouts: &Layouts) -> usize {
    /// No member that is an array is longer.
    const LONGEST: usize = 64;
    let offsets = Layouts::quantities().into_iter().filter(|it| matches!(it, Quantity::Offset(_)));
    let last = offsets.filter_map(|member| layouts.get(member).ok()).max().unwrap_or(0);
    (last as usize + LONGEST).next_multiple_of(4096)
}

/// The value of a context field that is a number.
fn number(path: &[KernelField]) -> u32 {
    if path.last().is_some_and(|field| field.member == "ifindex") { IFINDEX } else { 0 }
}

#[derive(Debug)]
pub(crate) struct Context {
    /// The structs, one after another. The context's own is the first.
    memory: Pages,
    /// Where each pointer into the packet lies.
    pointers: Vec<(FieldValue, usize)>,
}

impl Context {
    pub fn new(layouts: &Layouts) -> Result<Self, Error> {
        let fields = ProgramType::Xdp.context().fields;
        let (mut records, mut room) = (Vec::new(), 0);
        for &member in fields.iter().flat_map(|field| field.path) {
            room = room.max((layouts.offset(member)? as usize + 8).next_multiple_of(64));
            if !records.contains(&member.record) {
                records.push(member.record);
            }
        }
        let start = |record| records.iter().take_while(|&&other| other != record).count() * room;
        let place = |member: KernelField| {
            layouts.offset(member).map(|offset| start(member.record) + offset as usize)
        };
        let (mut memory, mut pointers) = (Pages::new(records.len() * room)?, Vec::new());
        for field in fields {
            for link in field.path.windows(2) {
                let next = memory.at(start(link[1].record)) as u64;
                memory.write(place(link[0])?, &next.to_le_bytes());
            }
            let Some(&last) = field.path.last() else { continue };
            match field.value {
                FieldValue::Number => memory.write(place(last)?, &number(field.path).to_le_bytes()),
                pointer => pointers.push((pointer, place(last)?)),
            }
        }
        Ok(Self { memory, pointers })
    }

    pub fn address(&self) -> *mut u8 {
        self.memory.at(0)
    }

    /// Sets each pointer into the packet.
    pub fn point(&mut self, address: impl Fn(FieldValue) -> u64) {
        for &(value, place) in &self.pointers {
            self.memory.write(place, &address(value).to_le_bytes());
        }
    }
}
