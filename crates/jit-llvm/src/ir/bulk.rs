//! Large copies and fills, and prefetches: the idioms that LLVM would not find in proof sequences.
//!
//! Given two calls of `memcpy`, where the second copies what the first wrote, LLVM has both read the
//! first source. The verifier takes the two copies for equal, but a packet may change in between.
//! So no `memcpy` from the stack may be one that LLVM can change.

use kopsc_isa::{Address, Insn, Reg, Size};
use kopsc_lower::{CopyRun, LargeBulk};
use kopsc_platform::Arch;
use kopsc_recognizer::{Contents, EInsn, Recognized, Region};
use kopsc_verifier::Memory;

use super::builder::{Val, def, int, put};
use super::function::Function;
use super::memory::Place;
use super::regs::Kind;
use super::run::RARE;

/// The bytes of one round of a loop.
const ROUND: u32 = 64;
/// From here on a string instruction is faster than a loop, on a Zen 5.
const STRING_BYTES: u32 = 768;

/// Whether a loop could copy from the stack: one that a large copy becomes, or one with a load that is
/// not volatile and whose address varies.
pub(super) fn may_copy_stack(recognized: &Recognized) -> bool {
    let program = recognized.lowered();
    let is_large =
        |it: &Region| matches!(it.einsn, EInsn::Bulk(bulk) if bulk.bytes >= LargeBulk::MIN_BYTES);
    recognized.regions().iter().any(is_large)
        || program.code().insns().iter().any(|(at, insn)| {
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
        self.move_bytes(to, source, bulk.bytes);
    }

    /// It goes as a whole if the two stretches are apart, and else pair by pair in its own order.
    pub fn copy_run(&mut self, CopyRun { from, to, memory, bytes, size, descends, .. }: CopyRun) {
        let [from, to] = [from, to].map(|Address { base, offset }| {
            let base = self.get(base, Kind::Ptr);
            Place { address: self.out.offset(base, Val::Int(offset.into())), memory: Some(memory) }
        });
        let [a, b] = [from, to].map(|it| Kind::Ptr.convert(&mut self.out, it.address, Kind::Int));
        let (distance, label) = (def!(self.out, "sub i64 {a}, {b}"), self.out.fresh());
        let shifted = def!(self.out, "add i64 {distance}, {}", bytes - 1);
        let overlaps = def!(self.out, "icmp ult i64 {shifted}, {}", 2 * bytes - 1);
        put!(self.out, "br i1 {overlaps}, label %overlap{label}, label %apart{label}, {RARE}");
        put!(self.out, "overlap{label}:");
        self.rounds(size.bytes(), bytes, |this, done| {
            let highest = bytes - size.bytes();
            let offset = if descends { def!(this.out, "sub i64 {highest}, {done}") } else { done };
            this.piece(to, Ok(from), offset, size);
        });
        put!(self.out, "br label %copied{label}");
        put!(self.out, "apart{label}:");
        self.move_bytes(to, Ok(from), bytes);
        put!(self.out, "br label %copied{label}");
        put!(self.out, "copied{label}:");
    }

    /// `memcpy` may tear a word that another CPU reads or writes, so shared memory goes in words. On
    /// x86-64 all memory does that is too short for the string instruction in `memcpy` to pay.
    fn move_bytes(&mut self, to: Place, source: Result<Place, u8>, bytes: u32) {
        let (is_x86, places) = (self.settings.cpu.arch() == Arch::X86_64, [Ok(to), source]);
        let any = |test: fn(&Place) -> bool| places.iter().flatten().any(test);
        let is_short = is_x86 && bytes < STRING_BYTES;
        let mut done = if !is_short && !any(Place::is_volatile) {
            return self.call_memcpy(to, source, bytes);
        } else if is_x86 && !is_short && !any(|it| it.memory == Some(Memory::Heap)) {
            self.string(to, source, bytes / 8);
            bytes - bytes % 8
        } else {
            self.rounds(ROUND, bytes - bytes % ROUND, |this, done| {
                for word in (0..ROUND).step_by(8) {
                    let offset = def!(this.out, "add i64 {done}, {word}");
                    this.piece(to, source, offset, Size::B8);
                }
            });
            bytes - bytes % ROUND
        };
        while let Some(size) = Size::ALL.into_iter().rfind(|size| done + size.bytes() <= bytes) {
            self.piece(to, source, Val::Int(done.into()), size);
            done += size.bytes();
        }
    }

    fn call_memcpy(
        &mut self,
        Place { address: to, .. }: Place,
        source: Result<Place, u8>,
        bytes: u32,
    ) {
        let (name, source, is_volatile) = match source {
            Ok(from) => ("memcpy.p0.p0", format!("ptr {}", from.address), from.is_stack()),
            Err(byte) => ("memset.p0", format!("i8 {}", byte as i8), false),
        };
        self.uses
            .declarations
            .insert("declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)".into());
        put!(
            self.out,
            "call void @llvm.{name}.i64(ptr {to}, {source}, i64 {bytes}, i1 {is_volatile})"
        );
    }

    /// The processor moves each element of a string as one access.
    fn string(&mut self, Place { address: to, .. }: Place, source: Result<Place, u8>, words: u32) {
        let (name, register, source) = match source {
            Ok(from) => ("movsq", "si", Kind::Ptr.convert(&mut self.out, from.address, Kind::Int)),
            Err(byte) => ("stosq", "ax", Val::Int(i64::from_le_bytes([byte; 8]))),
        };
        let constraints = format!("={{di}},={{{register}}},={{cx}},0,1,2,~{{memory}}");
        def!(
            self.out,
            r#"call {{ptr, i64, i64}} asm sideeffect "rep {name}", "{constraints}"(ptr {to}, i64 {source}, i64 {words}) nounwind"#
        );
    }

    /// A loop that stays one, and whose body is given the bytes that are done.
    fn rounds(&mut self, step: u32, bytes: u32, body: impl FnOnce(&mut Self, Val)) {
        let (label, next) = (self.out.fresh(), Val::Temp(self.out.fresh()));
        let before = self.out.next_block();
        put!(self.out, "br label %round{label}");
        put!(self.out, "round{label}:");
        let done = def!(self.out, "phi i64 [0, %{before}], [{next}, %round{label}]");
        body(self, done);
        put!(self.out, "{next} = add i64 {done}, {step}");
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
