//! An eBPF object, read and linked.

use kopsc_btf::{Btf, TypeId};
use kopsc_isa::{ExternId, IdVec, MapId};
use kopsc_platform::{Arch, Hook, Record};

use crate::{Entry, Global, Heap, HeapPointer, Kernel, KernelLink, Map, Program};

/// The programs of an object, and the maps that they share.
#[derive(Clone, Debug, Default)]
pub struct Object {
    /// The programs, in the order of the file.
    pub programs: Vec<Program>,
    /// The declared maps, and then those that hold global data.
    pub maps: IdVec<MapId, Map>,
    /// The kernel's functions and variables that the programs name.
    pub externs: IdVec<ExternId, Extern>,
    /// The contents of the `license` section.
    pub license: String,
    /// Its own types, from `.BTF`. Without that section there are none.
    pub types: Btf,
    /// Whether it is for a big-endian machine. Only the bytes of global data keep that order.
    pub big_endian: bool,
    /// The kernel that it was read for.
    pub kernel: KernelLink,
    /// Its heap.
    pub heap: Option<Heap>,
    /// The first contents that change when the heap [moves](Self::place_heap).
    pub heap_pointers: Vec<HeapPointer>,
    /// Whether loops that are not proven to end were asked for, even if it has no heap.
    pub allows_open_loops: bool,
    /// Whether it says that it is safe Rust, so that a packet access which cannot be proven is to be
    /// checked at run time. Nothing is taken on trust for that.
    pub is_safe_rust: bool,
}

/// A symbol of the kernel. A weak, typed one that the kernel lacks is not listed: its address is 0.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Extern {
    /// A function, by the kernel's name for it.
    Function(String),
    /// A variable that is declared with a type.
    Variable {
        /// Its name.
        name: String,
        /// Its type in [`Object::kernel_types`], or in [`Object::types`] if those stand in.
        ty: TypeId,
        /// Whether each CPU has its own.
        per_cpu: bool,
    },
    /// A symbol that is declared with no type. Its address is some number.
    Address {
        /// Its name.
        name: String,
        /// Whether its address is 0 where the kernel lacks it, which only loading can tell.
        is_weak: bool,
    },
}

impl Extern {
    /// The symbol's name.
    pub fn name(&self) -> &str {
        let (Self::Function(name) | Self::Variable { name, .. } | Self::Address { name, .. }) =
            self;
        name
    }
}

/// A global variable cannot be set.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs)]
pub enum GlobalError {
    #[error("the object has no global variable `{0}`")]
    Missing(String),
    #[error("`{name}` has {size} bytes, and only numbers of 1, 2, 4 or 8 bytes can be set")]
    NotANumber { name: String, size: u32 },
    #[error("{value} does not fit in the {size}-byte variable `{name}`")]
    OutOfRange { name: String, size: u32, value: i128 },
}

impl Object {
    /// Whether its programs can be cancelled, so that their loops need no proof.
    pub fn cancels(&self) -> bool {
        self.allows_open_loops || self.heap.is_some()
    }

    /// The most frames that a chain of calls may have.
    pub fn max_frames(&self) -> usize {
        if self.cancels() { kopsc_isa::MAX_CANCELLABLE_FRAMES } else { kopsc_isa::MAX_FRAMES }
    }

    /// The place of the first program with the hook and the target of this one, and so with its helpers.
    pub fn first_like(&self, program: &Program) -> u32 {
        let is_like = |it: &Program| it.hook == program.hook && it.target == program.target;
        self.programs.iter().position(is_like).unwrap_or_default() as u32
    }

    /// The place of the program that a slot of a program array holds from the start.
    pub fn declared_program(&self, map: MapId, key: u32) -> Option<usize> {
        let entries = &self.maps.get(map)?.entries;
        let found = entries.binary_search_by_key(&key, |entry| entry.0).ok()?;
        let Entry::Program(name) = &entries[found].1 else { return None };
        self.programs.iter().position(|program| program.name == *name)
    }

    /// The types of the kernel that it was read for. If none are at hand, its own stand in.
    pub fn kernel_types(&self) -> Option<&Btf> {
        self.kernel.types()
    }

    /// The architecture whose registers its probes see: its kernel's, or else this machine's.
    pub fn arch(&self) -> Arch {
        self.kernel.arch().or(Arch::HOST).unwrap_or_default()
    }

    /// The context of its programs on `hook`.
    pub fn context(&self, hook: Hook) -> &'static Record {
        // Most objects are checked without a look at the kernel's files.
        if hook.program_type.has_registers() {
            hook.context_on(self.arch())
        } else {
            hook.context()
        }
    }

    /// Changes the first value of a global variable, or gives that of a kernel configuration value.
    /// A negative value is stored in two's complement.
    pub fn set_global(&mut self, name: &str, value: i128) -> Result<(), GlobalError> {
        let place = match self.set_in_heap(name, value)? {
            Some(place) => place,
            None => self.set_in_data(name, value)?,
        };
        self.heap_pointers.retain(|&pointer| pointer != place);
        Ok(())
    }

    fn set_in_heap(&mut self, name: &str, value: i128) -> Result<Option<HeapPointer>, GlobalError> {
        let Some(heap) = &mut self.heap else { return Ok(None) };
        let Some(&Global { offset, size, .. }) = heap.global(name) else { return Ok(None) };
        heap.write(offset.into(), &encode_global(name, size, value)?);
        Ok(Some(HeapPointer::InHeap(offset.into())))
    }

    fn set_in_data(&mut self, name: &str, value: i128) -> Result<HeapPointer, GlobalError> {
        let missing = || GlobalError::Missing(name.into());
        let found = (0..).map(MapId).zip(self.maps.values_mut()).find_map(|(id, map)| {
            let is_constant = !map.def.is_writable();
            let data = map.data.as_mut()?;
            let global = data.globals.iter().find(|global| global.name == name)?;
            Some((id, global.offset as usize, global.size, is_constant, data))
        });
        let (id, offset, size, is_constant, data) = found.ok_or_else(missing)?;
        let bytes = data.bytes.get_mut(offset..offset + size as usize).ok_or_else(missing)?;
        bytes.copy_from_slice(&encode_global(name, size, value)?);
        if self.big_endian {
            bytes.reverse();
        }
        data.frozen = is_constant;
        Ok(HeapPointer::InData(id, offset as u64))
    }
}

/// The little-endian bytes of a value for the variable `name`.
pub fn encode_global(name: &str, size: u32, value: i128) -> Result<Vec<u8>, GlobalError> {
    if ![1, 2, 4, 8].contains(&size) {
        return Err(GlobalError::NotANumber { name: name.into(), size });
    }
    if !(-(1 << (size * 8 - 1))..1 << (size * 8)).contains(&value) {
        return Err(GlobalError::OutOfRange { name: name.into(), size, value });
    }
    Ok(value.to_le_bytes()[..size as usize].into())
}
