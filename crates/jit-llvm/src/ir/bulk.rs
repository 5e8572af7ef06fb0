//! Large copies and fills, and prefetches: the idioms that LLVM would not find in proof sequences.
//!
//! Given two calls of `memcpy`, where the second copies what the first wrote, LLVM has both read the
//! first source. The verifier takes the two copies for equal, but a packet may change in between.
//! So no `memcpy` from the stack may be one that LLVM can change.

use kopsc_isa::{Address, Insn, Reg, Size};
use kopsc_lower::LargeBulk;
use kopsc_recognizer::{Contents, Recognized};
use kopsc_verifier::Memory;

use super::builder::{Val, def, int, put};
use super::function::Function;
use super::memory::Place;
use super::regs::Kind;

/// The bytes of one round of a loop.
const ROUND: u32 = 64;

/// Whether a loop could copy from the stack, by a load that is not volatile and whose address varies.
pub(super) fn may_copy_stack(recognized: &Recognized) -> bool {
    let program = recognized.lowered();
    program.code().insns().iter().any(|(at, insn)| {
        matches!(insn, Insn::Load { .. })
            && program.facts().insns[at].memory.one() == Some(Memory::Stack)
    })
}

impl Function<'_, '_> {
    pub fn bulk(&mut self, LargeBulk { bulk, load, store, .. }: LargeBulk) {
        let to = self.place_of_many(store, bulk.to);
        let source = match bulk.contents {
            Contents::Copy(from) => Ok(self.place_of_many(load.expect("a copy has loads"), from)),
            Contents::Fill(byte) => Err(byte),
        };
        let (target, bytes) = (to.address, bulk.bytes);
        match source {
            _ if to.is_volatile() || source.is_ok_and(|from| from.is_volatile()) => {
                self.in_rounds(to, source, bytes - bytes % ROUND);
                for (offset, size) in bulk.pieces().filter(|piece| piece.0 >= bytes - bytes % ROUND)
                {
                    self.piece(to, source, Val::Int(offset.into()), size);
                }
            }
            Ok(from) => {
                let (is_volatile, from) = (from.is_stack(), from.address);
                self.uses
                    .declarations
                    .insert("declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)".into());
                put!(
                    self.out,
                    "call void @llvm.memcpy.p0.p0.i64(ptr {target}, ptr {from}, i64 {bytes}, i1 {is_volatile})"
                );
            }
            Err(byte) => {
                put!(
                    self.out,
                    "call void @llvm.memset.p0.i64(ptr {target}, i8 {}, i64 {bytes}, i1 false)",
                    byte as i8
                )
            }
        }
    }

    /// `memcpy` may tear a word that another CPU reads or writes, so shared memory gets a loop.
    fn in_rounds(&mut self, to: Place, source: Result<Place, u8>, bytes: u32) {
        let (label, next) = (self.out.fresh(), Val::Temp(self.out.fresh()));
        put!(self.out, "br label %before{label}");
        put!(self.out, "before{label}:");
        put!(self.out, "br label %round{label}");
        put!(self.out, "round{label}:");
        let done = def!(self.out, "phi i64 [0, %before{label}], [{next}, %round{label}]");
        for word in (0..ROUND).step_by(8) {
            let offset = def!(self.out, "add i64 {done}, {word}");
            self.piece(to, source, offset, Size::B8);
        }
        put!(self.out, "{next} = add i64 {done}, {ROUND}");
        let has_more = def!(self.out, "icmp ne i64 {next}, {bytes}");
        put!(
            self.out,
            "br i1 {has_more}, label %round{label}, label %after{label}, !llvm.loop {ROLLED}"
        );
        put!(self.out, "after{label}:");
    }

    fn piece(&mut self, mut to: Place, source: Result<Place, u8>, offset: Val, size: Size) {
        let value = match source {
            Ok(mut from) => {
                from.address = self.out.offset(from.address, offset);
                self.load_from(from, int(size))
            }
            Err(byte) => Val::Int(size.sign_extend(u64::from_le_bytes([byte; 8]))),
        };
        to.address = self.out.offset(to.address, offset);
        self.store_to(to, int(size), value);
    }

    pub fn prefetch(&mut self, Address { base, offset }: Address) {
        if base != Reg::FP {
            let base = self.get(base, Kind::Ptr);
            let address = self.out.offset(base, Val::Int(offset.into()));
            self.uses
                .declarations
                .insert("declare void @llvm.prefetch.p0(ptr, i32, i32, i32)".into());
            put!(self.out, "call void @llvm.prefetch.p0(ptr {address}, i32 0, i32 3, i32 1)");
        }
    }
}

/// The node that keeps a loop from being unrolled, and its definition.
const ROLLED: &str = "!30";
pub(super) const METADATA: &str = "!30 = distinct !{!30, !{!\"llvm.loop.unroll.disable\"}}\n";
