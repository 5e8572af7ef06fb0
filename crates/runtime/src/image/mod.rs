//! Native code in this process: the bytes that a module holds, with the runtime as its kernel.
//!
//! One mapping holds the code and its thunks (executable), then the constants, then the cells
//! (read-only). No page is ever both writable and executable.

mod arm64;
mod faults;
mod filter;
mod stream;
mod stub;
mod trap;
mod x86;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::time::Duration;

use kopsc_elf::{Native, Section, Target};
use kopsc_isa::MapId;
use kopsc_platform::stub::TailCall;
use kopsc_platform::{Arch, Export, Hook, Import, MapOp, MapType, ProgramType, helpers as table};
use kopsc_scenario::Framing;
use libc::{PROT_EXEC, PROT_READ, PROT_WRITE};

use self::faults::Table;
use self::stub::Entry;
use self::trap::Trap;
use crate::pages::{PAGE, Pages};
use crate::stubs::Stubs;
use crate::{Ending, Error, Lacking, Machine, Map, helpers};

static ZEROS: [u8; PAGE] = [0; PAGE];
const THUNK_SIZE: usize = 64;
const IS_X86: bool = cfg!(target_arch = "x86_64");

/// The programs of a [`Native`], bound to the maps of one [`Machine`].
#[derive(Debug)]
pub struct Image {
    pages: Pages,
    /// The size of the executable part.
    code_bytes: usize,
    /// By their places in the object.
    programs: Vec<Option<Program>>,
    faults: Table,
    machine_id: u64,
    /// Where thunks find the machine during a run.
    machine: Box<Cell<*mut Machine>>,
}

#[derive(Debug)]
struct Program {
    entry: Entry,
    hook: Option<Hook>,
    /// Whether it has a gate, which a cancellation closes.
    has_gate: bool,
    tail_calls: Vec<TailCall>,
}

/// The outcome of some runs in a row.
#[derive(Clone, Copy, Debug)]
pub struct Timed {
    /// The `r0` of the last.
    pub result: u64,
    /// The time of all together.
    pub elapsed: Duration,
    /// How many there were. Those of a stopped program do not count.
    pub runs: u32,
}

/// What stands behind an import.
enum Supply {
    Cell(u64),
    Function(*const ()),
    /// A function that needs no thunk, and fits in the place of one.
    Code(&'static [u8]),
    Return,
}

fn supply(machine: &Machine, import: Import) -> Result<Supply, Error> {
    let unknown = || Error::BadCode(format!("needs `{import}`, which the object does not have"));
    let map =
        |id: MapId| -> Result<&Map, Error> { Ok(machine.usable_map(id).ok_or_else(unknown)??) };
    let heap = |id| machine.heap().filter(|heap| heap.map() == id);
    let is_by_thread = |id| {
        let has_filter =
            machine.hooks.iter().flatten().any(|it| it.program_type == ProgramType::Seccomp);
        has_filter
            && machine.maps.get(id).is_some_and(|map| map.def().map_type == MapType::TASK_STORAGE)
    };
    Ok(match import {
        Import::Map(id) if heap(id).is_some() || is_by_thread(id) => {
            Supply::Cell(helpers::handle(id))
        }
        Import::Map(id) => Supply::Cell(map(id).map(|_| helpers::handle(id))?),
        Import::Storage(id) => Supply::Cell(match heap(id) {
            Some(heap) => heap.storage() as u64,
            None => map(id)?.storage().ok_or_else(unknown)? as u64,
        }),
        Import::MapOp(id, MapOp::ForEach) => {
            Supply::Function(map(id).map(|_| helpers::for_each as _)?)
        }
        Import::Function(function) => {
            Supply::Function(helpers::of_kernel_function(function.name())? as _)
        }
        Import::Symbol(_) | Import::Aux(_) | Import::Meta(_) => {
            return Err(Lacking::Model(format!("the kernel's own data, such as `{import}`")).into());
        }
        Import::Helper(program, id) => {
            let hook =
                machine.hooks.get(program as usize).copied().flatten().ok_or_else(unknown)?;
            let row = table::find(hook, id).ok_or(Lacking::Helper(id))?;
            let own =
                helpers::caller::find(id).filter(|_| hook.program_type == ProgramType::Seccomp);
            Supply::Function(own.map_or_else(|| helpers::of_row(hook, row), Ok)? as _)
        }
        Import::MapOp(id, op) => {
            map(id)?.serves(Some(op))?;
            let helper = helpers::of_map_op(op).ok_or_else(unknown)?;
            Supply::Function(helpers::find(helper)? as _)
        }
        Import::Control(program) => {
            Supply::Cell(machine.watch.control(program as usize).ok_or_else(unknown)? as u64)
        }
        // Of all that it holds, a program that can run here reads only the number of its CPU.
        Import::Hot => Supply::Cell(ZEROS.as_ptr() as u64),
        Import::StubId(program) => Supply::Cell(Stubs::id(program as usize)),
        Import::Service(service) => Supply::Function(helpers::of_service(service) as _),
        Import::Pad(_) => {
            return Err(Error::BadCode(format!("is not sealed: it needs `{import}`")));
        }
        Import::Export(Export::ReturnThunk) => Supply::Return,
        // A process's GS base is 0, and per-CPU pointers are plain addresses here.
        Import::Export(Export::ThisCpuOffset) => Supply::Cell(0),
        Import::Export(Export::Memcpy) if IS_X86 => Supply::Code(x86::MEMCPY),
        Import::Export(Export::Memset) if IS_X86 => Supply::Code(x86::MEMSET),
        Import::Export(Export::Memcpy) => Supply::Function(libc::memcpy as _),
        Import::Export(Export::Memmove) => Supply::Function(libc::memmove as _),
        Import::Export(Export::Memset) => Supply::Function(libc::memset as _),
    })
}

impl Image {
    /// Places and links native code.
    ///
    /// # Safety
    ///
    /// The code came from the verifying compiler, for the object and the layouts that `machine`
    /// was made from, and for a CPU whose features this host has. No [`Map`] of the machine is
    /// swapped for another while the image is in use.
    pub unsafe fn load(native: &Native, machine: &Machine) -> Result<Self, Error> {
        Self::link(native, machine, PROT_READ)
    }

    /// As [`load`](Self::load), but the code may write [`Native::rodata`]. This serves C that is
    /// compiled straight to native code, and keeps its variables there.
    ///
    /// # Safety
    ///
    /// The code keeps to the contract of [`Import`] and to the helpers' rows, and touches only
    /// memory that a verified program may touch.
    pub unsafe fn load_with_variables(native: &Native, machine: &Machine) -> Result<Self, Error> {
        Self::link(native, machine, PROT_READ | PROT_WRITE)
    }

    fn link(native: &Native, machine: &Machine, data_protection: i32) -> Result<Self, Error> {
        if Arch::HOST != Some(native.arch) {
            return Err(Lacking::Host(native.arch).into());
        }
        let is_x86 = native.arch == Arch::X86_64;
        let thunk = if is_x86 { x86::thunk } else { arm64::thunk };
        let relocate = if is_x86 { x86::relocate } else { arm64::relocate };
        let imports = native.imports();
        let thunks = native.text.len().next_multiple_of(THUNK_SIZE);
        let rodata = (thunks + imports.len() * THUNK_SIZE).next_multiple_of(PAGE);
        let cells = (rodata + native.rodata.len()).next_multiple_of(PAGE);
        let end = cells + PAGE.max(imports.len() * 8);
        let mut places = native.faults.iter().flat_map(|site| [site.offset, site.fixup]);
        if let Some(place) = places.find(|&place| place as usize >= native.text.len()) {
            return Err(Error::BadCode(format!("has an exception entry past its end, {place:#x}")));
        }
        let pages = Pages::new(end)?;
        let program = |(place, &hook): (usize, &Option<Hook>)| {
            let start = pages.at(native.entry(machine.watch.name(place))?.offset as usize);
            Some(Program {
                // SAFETY: an entry is a function of this type, by the contract of `load`.
                entry: unsafe { std::mem::transmute::<*mut u8, Entry>(start) },
                hook,
                has_gate: imports.contains(&Import::Control(place as u32)),
                tail_calls: native.stubs.get(place).map_or(vec![], |it| it.tail_calls.clone()),
            })
        };
        let programs: Vec<_> = machine.hooks.iter().enumerate().map(program).collect();
        for call in programs.iter().flatten().flat_map(|program| &program.tail_calls) {
            supply(machine, Import::Storage(call.map))?;
        }
        let mut image = Self {
            faults: Table::new(pages.at(0), &native.faults),
            pages,
            code_bytes: rodata,
            programs,
            machine_id: machine.id,
            machine: Box::new(Cell::new(std::ptr::null_mut())),
        };
        image.pages.write(0, &native.text);
        image.pages.write(rodata, &native.rodata);
        let mut places = BTreeMap::new();
        for (index, import) in imports.into_iter().enumerate() {
            let (place, bytes) = match supply(machine, import)? {
                Supply::Cell(value) => (cells + index * 8, value.to_le_bytes().into()),
                Supply::Function(f) => {
                    (thunks + index * THUNK_SIZE, thunk(f, image.machine.as_ptr()))
                }
                Supply::Code(code) => (thunks + index * THUNK_SIZE, code.into()),
                Supply::Return => continue,
            };
            image.pages.write(place, &bytes);
            places.insert(import, place);
        }
        for reloc in &native.relocs {
            let target = match reloc.target {
                Target::Section(Section::Text) => Some(0),
                Target::Section(Section::Rodata) => Some(rodata),
                Target::Import(import) => places.get(&import).copied(),
            };
            relocate(image.pages.bytes_mut(0..native.text.len()), reloc, target).ok_or_else(
                || Error::BadCode(format!("has a bad relocation at {:#x}", reloc.offset)),
            )?;
        }
        if !is_x86 {
            arm64::zero_cpu_offset(native, image.pages.bytes_mut(0..rodata));
            arm64::flush(image.pages.bytes_mut(0..rodata));
        }
        image.pages.protect(0..rodata, PROT_READ | PROT_EXEC)?;
        image.pages.protect(rodata..cells, data_protection)?;
        image.pages.protect(cells..end, PROT_READ)?;
        Ok(image)
    }

    /// For tests: makes the heap fault once in each later call of [`run`](Self::run), at the
    /// instruction of one of [`Native::faults`]. If that touches other memory, the next access of the
    /// heap faults. `None` takes that back.
    pub fn trap(&mut self, site: Option<usize>) -> Result<(), Error> {
        let unknown = |site| Error::BadCode(format!("has no exception entry {site}"));
        let site = site.map(|site| self.faults.sites.get(site).ok_or(unknown(site))).transpose()?;
        let code = std::ptr::slice_from_raw_parts_mut(self.pages.at(0), self.code_bytes);
        // SAFETY: the image owns both the pages and the trap, and the entry is that of an instruction.
        self.faults.trap = site.map(|site| unsafe { Trap::new(code, site.offset as usize) });
        Table::catch_traps();
        Ok(())
    }

    /// The one with this name, and its place in the object.
    fn program(&self, name: &str, machine: &Machine) -> Result<(usize, &Program), Error> {
        if machine.id != self.machine_id {
            return Err(Error::BadCode("was loaded for another machine".into()));
        }
        let unknown = || Error::BadCode(format!("has no program `{name}`"));
        let place = machine.watch.place_of(name).ok_or_else(unknown)?;
        Ok((place, self.programs[place].as_ref().ok_or_else(unknown)?))
    }

    /// Runs a program on the machine's packet, and returns all of `r0`.
    pub fn run(&self, program: &str, machine: &mut Machine) -> Result<u64, Error> {
        self.repeat(program, machine, 1).map(|timed| timed.result)
    }

    /// Runs a program `count` times, or once if that is 0. As with `BPF_PROG_TEST_RUN`, nothing is
    /// reset in between: each run sees the packet as the one before left it. The runs end once the
    /// program is stopped.
    pub fn repeat(&self, program: &str, machine: &mut Machine, count: u32) -> Result<Timed, Error> {
        let (place, program) = self.program(program, machine)?;
        let control = program.has_gate.then_some(place);
        let hook = program.hook.filter(|&hook| Framing::of(hook).is_some());
        let section = || Lacking::Section(program.hook.map_or("?".into(), |hook| hook.to_string()));
        machine.begin(hook.ok_or_else(section)?)?;
        let context = match machine.framing {
            Some(framing) => machine.skb.export(&machine.packet, framing, &machine.layouts)?,
            None => machine.packet.context.address(),
        };
        let was_stopped = control.is_some_and(|place| machine.watch.is_stopped(place));
        let word = control.and_then(|place| machine.watch.control(place));
        let word = word.map_or(&0_i64 as *const i64, |word| word.cast());
        self.machine.set(machine);
        // SAFETY: the contract of `load`, and this is the machine that the code was bound to.
        let run =
            || self.faults.cover(|| unsafe { self.time(program, context, count.max(1), word) });
        let timed = match &self.faults.trap {
            // SAFETY: only helpers borrow the machine meanwhile.
            Some(trap) => unsafe { trap.cover(self.machine.get(), run) },
            None => run(),
        }?;
        if machine.framing.is_some() {
            machine.skb.import();
        }
        if let Some(lacking) = machine.held.lacking.take() {
            return Err(lacking.into());
        }
        if let Some(misuse) = machine.held.misuse {
            return Err(Error::BadCode(misuse.into()));
        }
        if was_stopped {
            machine.watch.ending = Ending::Skipped;
            return Ok(Timed { result: timed.result, elapsed: Duration::ZERO, runs: 0 });
        }
        Ok(timed)
    }
}
