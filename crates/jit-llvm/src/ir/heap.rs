//! The heap: guards, buffers for helpers, and the calls that locks are made of.

use kopsc_isa::{Address, AluOp, Insn, InsnId, Operand, Reg, Size};
use kopsc_platform::heap::PAGE_BYTES;
use kopsc_platform::{Arch, Import};
use kopsc_sfi::{Confinement, Guard, Guards};
use kopsc_verifier::{HeapBuffer, Memory};

use super::builder::{Val, def, put};
use super::function::Function;
use super::memory::{OF_RUN, Place};
use super::regs::Kind;

const WORD: Address = Address { base: Reg::ARGS[0], offset: 0 };

impl<'a> Function<'a, '_> {
    fn guards(&self) -> &'a Guards {
        self.confined.guards.as_ref().expect("only an object with a heap touches one")
    }

    pub fn guard(&self, at: InsnId) -> Guard {
        self.guards().of(at).expect("each access that is reached has a guard")
    }

    pub fn buffers(&self, at: InsnId) -> &'a [HeapBuffer] {
        self.program.facts().cancel.buffers.get(&at).map_or(&[], Vec::as_slice)
    }

    /// The host's address of a place in the heap.
    pub fn heap_address(&mut self, address: Address, guard: Guard) -> Val {
        let Confinement { map, base, mask } = self.guards().heap;
        let (value, offset) = (self.get(address.base, Kind::Int), i64::from(address.offset));
        let heap = self.cell(Import::Storage(map));
        let (heap, value) = (self.pin(Kind::Ptr, heap), self.pin(Kind::Int, value));
        // A twin may always be set anew.
        let guard =
            if guard == Guard::Carried && self.settings.is_pinned { Guard::Masked } else { guard };
        let (origin, start, offset) = match guard {
            Guard::Proven { base } => (heap, def!(self.out, "sub i64 {value}, {base}"), offset),
            Guard::Carried => {
                let twin = self.regs.twin(&mut self.out, address.base);
                let twin = twin.expect("a function that carries guards has twins");
                return self.out.offset(twin, Val::Int(offset));
            }
            Guard::Masked => (heap, self.masked(value, mask), offset),
            Guard::Whole(size) => {
                let sum = def!(self.out, "add i64 {value}, {offset}");
                (heap, self.masked(sum, mask & !u64::from(size.bytes() - 1)), 0)
            }
            Guard::Unguarded => {
                let is_wild = def!(self.out, "icmp ugt i64 {value}, {}", base + mask);
                self.cancel_if(is_wild);
                (self.out.offset(heap, Val::Int(-(base as i64))), value, offset)
            }
        };
        let start = self.pin(Kind::Int, start);
        let is_followed = matches!(guard, Guard::Masked | Guard::Unguarded);
        if is_followed && self.settings.cpu.arch() == Arch::X86_64 {
            // With the heap added last, two fields share no sum that would have to be made before
            // either load. It also makes the heap the index: it tends to live in `rbp`, which as a
            // base needs a displacement. Each of these costs a chain of loads a cycle.
            let start = Kind::Int.convert(&mut self.out, start, Kind::Ptr);
            let origin = Kind::Ptr.convert(&mut self.out, origin, Kind::Int);
            let field = self.out.offset(start, Val::Int(offset));
            return self.out.offset(field, origin);
        }
        let pointer = self.out.offset(origin, start);
        self.out.offset(pointer, Val::Int(offset))
    }

    /// LLVM may make a wide mask a `bzhi`, whose count is a byte of an unknown register.
    fn masked(&mut self, value: Val, mask: u64) -> Val {
        let plain = Val::Int(mask as i64);
        let mask = if mask > u32::MAX.into() { self.pin(Kind::Int, plain) } else { plain };
        def!(self.out, "and i64 {value}, {mask}")
    }

    /// The register that a sum is about to write and its new twin, if that follows the sum.
    pub fn twin_of_sum(&mut self, at: InsnId) -> Option<(Reg, Val)> {
        let anchor = self.confined.guards.as_ref()?.anchor(at)?;
        let Insn::Alu { op: op @ (AluOp::Add | AluOp::Sub), dst, src, .. } =
            self.program.code()[at]
        else {
            return None;
        };
        let twin = self.regs.twin(&mut self.out, anchor)?;
        let by = self.read(if anchor == dst { src } else { Operand::Reg(dst) }, Size::B8);
        let by = if op == AluOp::Sub { def!(self.out, "sub i64 0, {by}") } else { by };
        Some((dst, self.out.offset(twin, by)))
    }

    /// A helper cannot be cancelled, so each page of its buffer is touched first. They go in order,
    /// and so reach the guard pages before anything past them.
    pub fn lend_buffer(&mut self, buffer: &HeapBuffer) {
        let start = self.heap_address(Address { base: buffer.reg, offset: 0 }, Guard::Masked);
        let size = buffer.size.map_or(Val::Int(buffer.most as i64), |reg| self.get(reg, Kind::Int));
        let (label, next) = (self.out.fresh(), Val::Temp(self.out.fresh()));
        let is_empty = def!(self.out, "icmp eq i64 {size}, 0");
        put!(self.out, "br i1 {is_empty}, label %lent{label}, label %first{label}");
        put!(self.out, "first{label}:");
        let last = def!(self.out, "sub i64 {size}, 1");
        if buffer.most <= PAGE_BYTES {
            self.touch(start, Val::Int(0));
        } else {
            put!(self.out, "br label %page{label}");
            put!(self.out, "page{label}:");
            let done = def!(self.out, "phi i64 [0, %first{label}], [{next}, %page{label}]");
            self.touch(start, done);
            put!(self.out, "{next} = add i64 {done}, {PAGE_BYTES}");
            let has_more = def!(self.out, "icmp ult i64 {next}, {last}");
            put!(self.out, "br i1 {has_more}, label %page{label}, label %last{label}");
            put!(self.out, "last{label}:");
        }
        self.touch(start, last);
        put!(self.out, "br label %lent{label}");
        put!(self.out, "lent{label}:");
        self.regs.set(buffer.reg, Kind::Ptr, start);
    }

    fn touch(&mut self, start: Val, offset: Val) {
        let address = self.out.offset(start, offset);
        self.load_from(Place { address, memory: Some(Memory::Heap) }, "i8");
    }

    pub fn claim(&mut self, at: InsnId) {
        let word = self.heap_address(WORD, Guard::Whole(Size::B8));
        let [_, old, new, debt, _] = Reg::ARGS.map(|reg| self.get(reg, Kind::Int));
        let (label, (order, needs_fence)) = (self.out.fresh(), self.ordering(true));
        let pair = def!(
            self.out,
            "cmpxchg volatile ptr {word}, i64 {old}, i64 {new} {order} monotonic, align 8"
        );
        let has_won = def!(self.out, "extractvalue {{i64, i1}} {pair}, 1");
        put!(self.out, "br i1 {has_won}, label %won{label}, label %claimed{label}");
        put!(self.out, "won{label}:");
        if needs_fence {
            put!(self.out, "fence seq_cst");
        }
        let slots = self.confined.slots.of(at).expect("a debt always has slots");
        let word = Kind::Ptr.convert(&mut self.out, word, Kind::Int);
        let slot = self.replace_slot(&slots, Val::Int(0), word);
        let amount = self.out.offset(slot, Val::Int(8));
        put!(self.out, "store volatile i64 {debt}, ptr {amount}, {OF_RUN}");
        put!(self.out, "br label %claimed{label}");
        put!(self.out, "claimed{label}:");
        let result = def!(self.out, "zext i1 {has_won} to i64");
        self.regs.set(Reg::R0, Kind::Int, result);
    }

    pub fn settle(&mut self, at: InsnId) {
        let word = self.heap_address(WORD, Guard::Whole(Size::B8));
        let address = Kind::Ptr.convert(&mut self.out, word, Kind::Int);
        let slots = self.confined.slots.of(at).expect("a debt always has slots");
        let (slot, label) = (self.find_slot(&slots, address), self.out.fresh());
        let owed_to = def!(self.out, "load i64, ptr {slot}, {OF_RUN}");
        let is_owed = def!(self.out, "icmp eq i64 {owed_to}, {address}");
        put!(self.out, "br i1 {is_owed}, label %owed{label}, label %settled{label}");
        put!(self.out, "owed{label}:");
        let amount = self.out.offset(slot, Val::Int(8));
        let debt = def!(self.out, "load i64, ptr {amount}, {OF_RUN}");
        def!(self.out, "atomicrmw volatile add ptr {word}, i64 {debt} release, align 8");
        put!(self.out, "store volatile i64 0, ptr {slot}, {OF_RUN}");
        put!(self.out, "br label %settled{label}");
        put!(self.out, "settled{label}:");
    }

    pub fn relax(&mut self) {
        let (declaration, call) = match self.settings.cpu.arch() {
            Arch::X86_64 => ("@llvm.x86.sse2.pause()", "@llvm.x86.sse2.pause()"),
            Arch::Aarch64 => ("@llvm.aarch64.hint(i32)", "@llvm.aarch64.hint(i32 1)"),
        };
        self.uses.declarations.insert(format!("declare void {declaration}"));
        put!(self.out, "call void {call}");
    }
}
