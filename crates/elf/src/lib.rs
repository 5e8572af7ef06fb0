//! ELF on both sides of the compiler: eBPF objects in, native code and modules out.

mod cancel;
mod copies;
mod debug;
mod direct_calls;
mod fitness;
mod heap;
mod instruction;
mod join;
mod kernel;
mod map;
mod module;
mod native;
mod object;
mod origins;
mod program;
mod read;
mod reloc;
mod source;
mod split;
mod text;
mod users_lines;
mod write;

pub use cancel::{CHECK_BYTES, Unproven};
pub use debug::{Home, InlinedCall, Layout, SourceFile, Variable};
pub use direct_calls::{DirectCall, Stage};
pub use fitness::Unfit;
pub use heap::{Heap, HeapError, HeapKind, HeapPointer, MAX_LOCK_RUNS};
pub use instruction::{Instruction, Reference};
pub use kernel::{Kernel, KernelLink};
pub use map::{Entry, Global, Map, MapData};
pub use module::{
    Assumptions, Claims, ClaimsSection, CodeClaims, Description, KernelSymbol, LISTING_SECTION,
    MAX_MODULE_PROGRAMS, Module, ModuleError, ModuleHeap, ModuleMap, ModuleProgram, NotAModule,
    ObjectTable, PointKind, ProbeLine, ProbePoint, ProbePoints, Slot, SourceLines, VENEER_BYTES,
    is_signed, module_name, twin, twin_name, write_module,
};
pub use native::{
    FaultSite, Frame, FrameRun, Native, NativeError, NativeFunction, Origin, Reloc, Section, Target,
};
pub use object::{Extern, GlobalError, Object, encode_global};
pub use program::{BranchCounts, Param, Program, Signature, Unlinked};
pub use read::{MAX_DATA_BYTES, MAX_FILE_BYTES, MAX_LINKED_INSNS, MAX_SYMBOL_LEN, ReadError};
pub use reloc::RelocKind;
pub use source::{Source, SourceMap};
pub use text::TextError;
pub use write::write_object;
