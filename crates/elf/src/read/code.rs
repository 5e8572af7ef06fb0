//! Decodes the sections of code, and resolves their ELF relocations in place.

use std::collections::{BTreeMap, BTreeSet};

use kopsc_isa::Slot;

use super::externs::{Externs, Resolved};
use super::file::{File, Place, Section, SectionIndex, Symbol, damaged};
use super::globals::ARENA_SECTION;
use super::maps::Maps;
use super::{MAX_LINKED_INSNS, ReadError, Result, gas, heap};
use crate::heap::helper_for;
use crate::{Source, Unlinked};

pub(super) const SLOT: u64 = Slot::BYTES as u64;

/// What LLVM calls for a trap, from version 21.
const TRAP: &str = "__bpf_trap";

pub(super) type Code = BTreeMap<SectionIndex, CodeSection>;

/// The slots of a section, and what is known of some of them, by index.
#[derive(Default)]
pub(super) struct CodeSection {
    pub slots: Vec<Slot>,
    /// Calls and loads of a function's address. Their distances differ in each program.
    pub callees: BTreeMap<usize, Place>,
    pub unlinked: BTreeMap<usize, Unlinked>,
    /// Those with a CO-RE relocation of a field.
    pub relocated: BTreeSet<usize>,
    /// Those that load an address in the heap.
    pub heap_addresses: BTreeSet<usize>,
    /// Those that rest on the kernel's types.
    pub from_kernel: BTreeSet<usize>,
    /// The first of each run that shares a source.
    pub lines: BTreeMap<usize, Source>,
}

pub(super) fn relocate(
    file: &File,
    maps: &mut Maps,
    externs: &mut Externs,
    heap: Option<&heap::Linked>,
) -> Result<Code> {
    let sections = file.sections.iter().filter(|section| section.is_code);
    let total: usize = sections.clone().map(|section| section.bytes.len() / Slot::BYTES).sum();
    if total > MAX_LINKED_INSNS {
        return Err(ReadError::TooMuchCode);
    }
    let doubled = gas::counts_symbols_twice(file);
    let mut relocator = Relocator { file, maps, externs, heap, doubled };
    sections.map(|section| Ok((section.index, relocator.section(section)?))).collect()
}

/// What becomes of a call or a wide load.
enum Link {
    Done,
    InHeap,
    Callee(Place),
    Failed(Unlinked),
}

fn unsupported(what: impl Into<String>) -> Link {
    Link::Failed(Unlinked::Unsupported(what.into()))
}

/// Where a distance in slots leads from the instruction at `base`.
fn landing(base: Place, distance: i32) -> Link {
    Link::Callee((base.0, base.1.wrapping_add_signed((i64::from(distance) + 1) * SLOT as i64)))
}

struct Relocator<'r, 'a> {
    file: &'r File<'r>,
    maps: &'r mut Maps,
    externs: &'r mut Externs<'a>,
    heap: Option<&'r heap::Linked>,
    /// Whether each addend includes its symbol's value.
    doubled: bool,
}

impl Relocator<'_, '_> {
    fn section(&mut self, section: &Section) -> Result<CodeSection> {
        let slots = section.bytes.as_chunks().0.iter().map(|&bytes| self.file.slot(bytes));
        let mut code = CodeSection { slots: slots.collect(), ..CodeSection::default() };
        let mut relocations = section.relocations.iter().peekable();
        for index in 0..code.slots.len() {
            let place = (section.index, index as u64 * SLOT);
            let link = match relocations.next_if(|&(&at, _)| at == place.1) {
                None => unrelocated(code.slots[index], place),
                Some((_, &symbol)) => {
                    self.relocated(&mut code, index, self.file.symbols[symbol])?
                }
            };
            match link {
                Link::Done => {}
                Link::InHeap => _ = code.heap_addresses.insert(index),
                Link::Callee(callee) => _ = code.callees.insert(index, callee),
                Link::Failed(why) => _ = code.unlinked.insert(index, why),
            }
        }
        match relocations.next() {
            Some(_) => {
                Err(damaged(format!("a relocation of `{}` is at no instruction", section.name)))
            }
            None => Ok(code),
        }
    }

    fn relocated(&mut self, code: &mut CodeSection, index: usize, symbol: Symbol) -> Result<Link> {
        let is_extern = symbol.section == 0;
        if is_extern && symbol.name == TRAP && code.slots[index].opcode == Slot::CALL {
            return Ok(Link::Failed(Unlinked::Trap));
        }
        let helper = helper_for(symbol.name).filter(|_| is_extern && self.heap.is_some());
        if is_extern && helper.is_none() && self.externs.is_typed(symbol.name) {
            code.from_kernel.insert(index);
        }
        let slot = &mut code.slots[index];
        // Such a function exists, so its address is not 0.
        if let (Some(helper), Slot::CALL | Slot::LOAD_WIDE) = (helper, slot.opcode) {
            (slot.src, slot.offset, slot.imm) = (0, 0, helper.0 as i32);
            return Ok(Link::Done);
        }
        match &mut code.slots[index..] {
            [call, ..] if call.opcode == Slot::CALL && is_extern => {
                Ok(match self.externs.function(symbol, self.maps)? {
                    Ok(id) => {
                        (call.src, call.offset, call.imm) = (Slot::SRC_KERNEL_CALL, 0, id.0 as i32);
                        Link::Done
                    }
                    Err(why) => Link::Failed(why),
                })
            }
            [call, ..] if call.opcode == Slot::CALL => {
                call.src = Slot::SRC_LOCAL_CALL;
                let is_doubled = self.doubled && !symbol.is_section;
                Ok(landing(symbol.place(), if is_doubled { -1 } else { call.imm }))
            }
            [low, high, ..] if low.opcode == Slot::LOAD_WIDE && is_extern => {
                self.extern_address(low, high, symbol)
            }
            [low, high, ..] if low.opcode == Slot::LOAD_WIDE => self.address(low, high, symbol),
            _ => Err(damaged(format!("`{}` is used by neither a call nor a load", symbol.name))),
        }
    }

    fn extern_address(&mut self, low: &mut Slot, high: &mut Slot, symbol: Symbol) -> Result<Link> {
        (low.src, low.imm, high.imm) = match self.externs.address(symbol, self.maps)? {
            Resolved::Value(map) => (Slot::SRC_MAP_VALUE, map.0 as i32, low.imm),
            Resolved::Failed(why) => return Ok(Link::Failed(why)),
            _ if low.imm != 0 => {
                return Ok(unsupported(format!("an offset from `{}`", symbol.name)));
            }
            Resolved::Kernel(id) => (Slot::SRC_EXTERN, id.0 as i32, 0),
            Resolved::Absent(_) => (0, 0, 0),
        };
        Ok(Link::Done)
    }

    /// Points a wide load at a map, a global variable or a function.
    fn address(&self, low: &mut Slot, high: &mut Slot, symbol: Symbol) -> Result<Link> {
        let Some(section) = self.file.sections.get(symbol.section) else {
            let name = symbol.name;
            return Err(damaged(format!("`{name}` is in no section; build with `-fno-common`")));
        };
        let base = if self.doubled { 0 } else { symbol.offset };
        if let Some(start) = self.heap.and_then(|heap| heap.address_of(section.index)) {
            // LLVM's addend is an unsigned offset in the section, and gcc's may be negative.
            let offset = base.wrapping_add(u64::from(low.imm as u32));
            let is_inside = high.imm == 0 && offset <= section.size;
            let offset = if is_inside { offset } else { base.wrapping_add_signed(low.imm.into()) };
            let address = start.wrapping_add(offset);
            (low.src, low.imm, high.imm) = (0, address as i32, (address >> 32) as i32);
            return Ok(Link::InHeap);
        }
        let (offset, name) = (base.wrapping_add_signed(low.imm.into()), section.name);
        if let Some(map) = self.maps.declared.get(&(section.index, offset)) {
            (low.src, low.imm, high.imm) = (Slot::SRC_MAP, map.0 as i32, 0);
            return Ok(self.maps.unmodelled.get(map).map_or(Link::Done, unsupported));
        }
        Ok(match self.maps.data.get(&section.index) {
            Some(_) if offset > section.size => {
                return Err(damaged(format!("an address lies outside section `{name}`")));
            }
            Some(map) => {
                (low.src, low.imm, high.imm) = (Slot::SRC_MAP_VALUE, map.0 as i32, offset as i32);
                Link::Done
            }
            None if section.is_code => {
                (low.src, high.imm) = (Slot::SRC_FUNCTION, 0);
                Link::Callee((section.index, offset))
            }
            None if name == ARENA_SECTION => Link::Failed(Unlinked::Missing {
                message: "this variable is in address space 1, but there is no arena".into(),
                help: "declare a map of type `BPF_MAP_TYPE_ARENA`".into(),
            }),
            None if name == ".jumptables" => unsupported("a jump table (see `-fno-jump-tables`)"),
            None => unsupported(format!(
                "data in section `{name}` (data goes in `.data`, `.rodata`, `.bss` or `.data.NAME`)"
            )),
        })
    }
}

/// An instruction with no relocation must not pass for one that names a map or an extern by index.
fn unrelocated(slot: Slot, place: Place) -> Link {
    match (slot.opcode, slot.src) {
        _ if slot.is_local_call() || slot.is_function_address() => landing(place, slot.imm),
        (Slot::CALL, Slot::SRC_KERNEL_CALL) | (Slot::LOAD_WIDE, Slot::SRC_EXTERN) => {
            unsupported("a kernel symbol that is given by its BTF id")
        }
        (Slot::LOAD_WIDE, Slot::SRC_MAP | Slot::SRC_MAP_VALUE) => {
            unsupported("a map that is given by its index")
        }
        _ => Link::Done,
    }
}
