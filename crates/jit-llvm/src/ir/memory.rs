//! Loads, stores and atomic operations.
//!
//! Each kind of memory has an alias class of its own, so a store to the packet cannot change the
//! stack. Bytecode has lost `volatile`, so every access to memory that others share has it again.

use std::fmt::{self, Display};

use kopsc_elf::Native;
use kopsc_isa::{Address, AtomicOp, InsnId, Operand, Reg, Size, Width};
use kopsc_lower::{ARM64_KERNEL_BIT, X86_KERNEL_END};
use kopsc_platform::{Arch, Feature};
use kopsc_sfi::Guard;
use kopsc_verifier::Memory;

use super::builder::{Val, def, int, put};
use super::function::Function;
use super::regs::Kind;

const CLASSES: [&str; 8] =
    ["stack", "context", "packet", "value", "constants", "record", "heap", "run"];

/// The alias class of the run's record.
pub(super) const OF_RUN: &str = "!tbaa !7";

/// Marks a load of memory that never changes while a program runs.
pub(super) const INVARIANT: &str = "!invariant.load !{}";

/// The type-based alias classes. Class `n` has the tag `!n`.
pub(super) fn metadata() -> String {
    let classes = CLASSES.iter().enumerate().map(|(tag, name)| {
        let node = tag + 10;
        format!("!{tag} = !{{!{node}, !{node}, i64 0}}\n!{node} = !{{!\"{name}\", !20, i64 0}}\n")
    });
    classes.collect::<String>() + "!20 = !{!\"kopsc\"}\n"
}

/// Where an instruction's memory is. `None` is any memory at all.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub address: Val,
    pub memory: Option<Memory>,
}

impl Place {
    pub fn is_volatile(&self) -> bool {
        matches!(self.memory, None | Some(Memory::Value | Memory::Heap))
    }

    pub fn is_stack(&self) -> bool {
        matches!(self.memory, Some(Memory::Frame { .. } | Memory::Stack))
    }

    fn volatile(&self) -> &'static str {
        if self.is_volatile() { "volatile " } else { "" }
    }
}

/// The end of a load or a store: its address, alignment and alias class.
impl Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ptr {}, align 1", self.address)?;
        let class = match self.memory {
            None => return Ok(()),
            Some(Memory::Frame { .. } | Memory::Stack) => 0,
            Some(Memory::Context(_)) => 1,
            Some(Memory::Packet) => 2,
            Some(Memory::Value) => 3,
            Some(Memory::Constants) => 4,
            Some(Memory::Record) => 5,
            Some(Memory::Heap) => 6,
        };
        write!(f, ", !tbaa !{class}")
    }
}

impl Function<'_, '_> {
    pub fn frame_address(&mut self, offset: i32) -> Val {
        let (name, bottom) = match self.frame.is_shared(offset) {
            true => ("shared", self.frame.memory.start),
            false => ("private", self.private),
        };
        def!(self.out, "getelementptr i8, ptr %{name}, i64 {}", offset - bottom)
    }

    pub fn place(&mut self, at: InsnId, address: Address) -> Place {
        let memory = self.facts(at).memory.one();
        let address = match memory {
            Some(Memory::Frame { offset, .. }) => self.frame_address(offset),
            Some(Memory::Heap) => self.heap_address(address, self.guard(at)),
            _ => {
                let base = self.get(address.base, Kind::Ptr);
                self.out.offset(base, Val::Int(address.offset.into()))
            }
        };
        Place { address, memory }
    }

    /// As [`place`](Self::place), for a key or a run of bytes, which has no guard planned for it.
    pub fn place_of_many(&mut self, at: InsnId, address: Address) -> Place {
        match self.facts(at).memory.one() {
            memory @ Some(Memory::Heap) => {
                Place { address: self.heap_address(address, Guard::Masked), memory }
            }
            _ => self.place(at, address),
        }
    }

    pub fn load_from(&mut self, place: Place, ty: &str) -> Val {
        def!(self.out, "load {}{ty}, {place}", place.volatile())
    }

    pub fn load(&mut self, at: InsnId, size: Size, signed: bool, dst: Reg, address: Address) {
        let (kind, value) = if self.facts(at).may_fault {
            let value = self.probe(size, address);
            (Kind::Int, self.out.narrow(value, size))
        } else {
            let (place, kind) = (self.place(at, address), self.kinds(at)[0]);
            let is_pointer = kind == Kind::Ptr && size == Size::B8;
            (
                Kind::of(is_pointer),
                self.load_from(place, if is_pointer { "ptr" } else { int(size) }),
            )
        };
        let value = if kind == Kind::Int { self.out.widen(value, size, signed) } else { value };
        self.regs.set(dst, kind, value);
    }

    /// A load of the kernel's memory that a fault skips, as 64 bits. It is assembly, since only that
    /// can name the very instruction.
    fn probe(&mut self, size: Size, Address { base, offset }: Address) -> Val {
        let width = size.bytes().ilog2() as usize;
        let (check, load, spoiled) = match self.settings.cpu.arch() {
            Arch::X86_64 => {
                let (load, part) =
                    [("movzbl", ":k"), ("movzwl", ":k"), ("movl", ":k"), ("movq", "")][width];
                (
                    format!("xorl ${{0:k}}, ${{0:k}}\\0Acmpq $${X86_KERNEL_END}, $1\\0Ajge 2f"),
                    format!("{load} {offset}($1), ${{0{part}}}"),
                    ",~{flags}",
                )
            }
            Arch::Aarch64 => {
                let (load, part) =
                    [("ldrb", ":w"), ("ldrh", ":w"), ("ldr", ":w"), ("ldr", "")][width];
                let units = i32::from(offset) >> width;
                let fits = units << width == i32::from(offset) && (0..4096).contains(&units);
                let check = format!("mov $0, xzr\\0Atbz $1, #{ARM64_KERNEL_BIT}, 2f");
                match fits {
                    true => (check, format!("{load} ${{0{part}}}, [$1, #{offset}]"), ""),
                    false => (
                        format!("{check}\\0Amov x17, #{offset}"),
                        format!("{load} ${{0{part}}}, [$1, x17]"),
                        ",~{x17}",
                    ),
                }
            }
        };
        let entry = format!(".pushsection {}\\0A.quad 1b, 2b\\0A.popsection", Native::PROBES);
        let base = self.get(base, Kind::Ptr);
        def!(
            self.out,
            r#"call i64 asm sideeffect "{check}\0A1: {load}\0A2:\0A{entry}", "=&r,r,~{{memory}}{spoiled}"(ptr {base}) nounwind"#
        )
    }

    pub fn store(&mut self, at: InsnId, size: Size, address: Address, src: Operand) {
        let place = self.place(at, address);
        let (ty, value) = match (src, size, self.kinds(at)[0]) {
            (Operand::Reg(reg), Size::B8, Kind::Ptr) => ("ptr", self.get(reg, Kind::Ptr)),
            _ => (int(size), self.read(src, size)),
        };
        self.store_to(place, ty, value);
    }

    pub fn store_to(&mut self, place: Place, ty: &str, value: Val) {
        put!(self.out, "store {}{ty} {value}, {place}", place.volatile());
    }

    /// Even one on the stack is volatile, since programs make one there to get a barrier.
    pub fn atomic(&mut self, at: InsnId, op: AtomicOp, width: Width, address: Address, src: Reg) {
        let (size, place) = (width.size(), self.place(at, address));
        let (ty, to) = (int(size), place.address);
        let (value, align) = (self.read(Operand::Reg(src), size), size.bytes());
        let (order, needs_fence) = self.ordering(op.result(src).is_some());
        let old = match op {
            AtomicOp::CompareExchange => {
                let expected = self.read(Operand::Reg(Reg::R0), size);
                let on_failure = if needs_fence { "monotonic" } else { order };
                let pair = def!(
                    self.out,
                    "cmpxchg volatile ptr {to}, {ty} {expected}, {ty} {value} {order} {on_failure}, align {align}"
                );
                def!(self.out, "extractvalue {{{ty}, i1}} {pair}, 0")
            }
            AtomicOp::Exchange => def!(
                self.out,
                "atomicrmw volatile xchg ptr {to}, {ty} {value} {order}, align {align}"
            ),
            AtomicOp::Modify { op, .. } => {
                def!(
                    self.out,
                    "atomicrmw volatile {} ptr {to}, {ty} {value} {order}, align {align}",
                    op.mnemonic()
                )
            }
        };
        if needs_fence {
            put!(self.out, "fence seq_cst");
        }
        if let Some(result) = op.result(src) {
            self.write(result, size, old);
        }
    }

    /// The ordering of an atomic operation, and whether a fence follows it. In Linux, one that has
    /// a result is a full barrier and any other is none. On ARM64, a `seq_cst` loop of exclusive
    /// accesses would be less than a full barrier.
    pub fn ordering(&self, has_result: bool) -> (&'static str, bool) {
        match self.settings.cpu {
            cpu if cpu.arch() == Arch::X86_64 => ("seq_cst", false),
            _ if !has_result => ("monotonic", false),
            cpu if cpu.has(Feature::Lse) => ("seq_cst", false),
            _ => ("release", true),
        }
    }
}
