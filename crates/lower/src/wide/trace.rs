//! Follows addresses and loaded bytes through one block.

use std::collections::HashMap;

use kopsc_isa::{Address, AluOp, Block, Insn, InsnId, Operand, Reg, Size, UnaryOp, Width};
use kopsc_verifier::{Memory, Verified};

/// A narrow load of memory that nothing else changes while the program runs.
pub(super) struct Load {
    pub at: InsnId,
    pub size: Size,
    pub offset: i64,
    /// Loads with the same view have the same base address, and no store between them.
    view: (u32, Memory, u32),
}

/// A narrow store of loaded bytes.
#[derive(Clone, Copy)]
pub(super) struct Store {
    pub at: InsnId,
    pub offset: i64,
    size: Size,
    bytes: Bytes,
}

/// Consecutive bytes of memory, which an operation puts together or some stores put side by side.
pub(super) struct Assembly {
    /// The operation, or the last of the stores.
    pub at: InsnId,
    /// The stores, if any. Nothing else touches their kind of memory between them.
    pub stores: Vec<Store>,
    /// The loads that gave the bytes, all of which lie wholly inside.
    pub parts: Vec<usize>,
    pub offset: i64,
    pub size: Size,
    pub swapped: bool,
    pub shift: u32,
}

/// For each byte of a value, lowest first: a load and one of its bytes, or `None` for zero.
type Bytes = [Option<(usize, u8)>; 8];

/// A value is `base + offset`, where equal bases are equal numbers. It may be loaded bytes too.
#[derive(Clone, Copy)]
struct Value {
    base: u32,
    offset: i64,
    bytes: Option<Bytes>,
}

#[derive(Default)]
pub(super) struct Trace {
    pub loads: Vec<Load>,
    pub assemblies: Vec<Assembly>,
    regs: [Option<Value>; Reg::COUNT],
    /// Whole registers in the frame, by offset.
    spills: Vec<(i32, Value)>,
    sums: HashMap<(u32, u32), u32>,
    bases: u32,
    /// How many instructions so far may have written the packet, a record, and the stack.
    writes: [u32; 3],
    /// The latest stores, while they have one base address and one kind of memory.
    run: Option<(u32, Memory, Vec<Store>)>,
}

impl Trace {
    pub fn new(program: &Verified, block: &Block) -> Self {
        let mut trace = Self::default();
        for at in block.insns().take_while(|&at| program.facts().insns[at].reached) {
            trace.step(at, &program.code()[at], program.facts().insns[at].memory.one());
        }
        trace
    }

    fn fresh(&mut self, bytes: Option<Bytes>) -> Value {
        self.bases += 1;
        Value { base: self.bases, offset: 0, bytes }
    }

    fn get(&mut self, reg: Reg) -> Value {
        let value = self.regs[reg.index()].unwrap_or_else(|| self.fresh(None));
        *self.regs[reg.index()].insert(value)
    }

    fn step(&mut self, at: InsnId, insn: &Insn, memory: Option<Memory>) {
        let touches_run = match *insn {
            Insn::Load { .. } => {
                memory.is_none() || self.run.as_ref().is_some_and(|run| Some(run.1) == memory)
            }
            _ => matches!(insn, Insn::Atomic { .. } | Insn::CallHelper(_) | Insn::CallLocal(_)),
        };
        self.run.take_if(|_| touches_run);
        let result = match *insn {
            Insn::Unary { op: UnaryOp::ZeroExtend(Size::B8), src, .. } => Some(self.get(src)),
            Insn::Unary { op: UnaryOp::ZeroExtend(size), src, .. } => {
                let bytes = self.get(src).bytes.map(|bytes| truncate(bytes, size));
                Some(self.fresh(bytes))
            }
            Insn::Alu { op, width, dst, src } => Some(self.alu(at, op, width, dst, src)),
            Insn::Load { size, signed: false, address, .. } => self.load(at, size, address, memory),
            Insn::Store { size, src, address } => {
                let value = src.reg().map(|reg| self.get(reg));
                self.extend_run(at, size, address, memory, value.and_then(|value| value.bytes));
                return self.store(memory, value.filter(|_| size == Size::B8));
            }
            Insn::Atomic { .. } | Insn::CallHelper(_) | Insn::CallLocal(_) => {
                self.store(None, None);
                None
            }
            _ => None,
        };
        let written = insn.writes();
        Reg::all()
            .filter(|&reg| written.contains(reg))
            .for_each(|reg| self.regs[reg.index()] = result);
    }

    fn address(&mut self, address: Address) -> Option<(u32, i64)> {
        let pointer = self.get(address.base);
        let offset = pointer.offset.checked_add(address.offset.into())?;
        (offset.unsigned_abs() < 1 << 40).then_some((pointer.base, offset))
    }

    /// Notes a store, and the copies that it completes. The stack has no runs, and ends none.
    fn extend_run(
        &mut self,
        at: InsnId,
        size: Size,
        address: Address,
        memory: Option<Memory>,
        bytes: Option<Bytes>,
    ) {
        if matches!(memory, Some(Memory::Frame { .. } | Memory::Stack)) {
            return;
        }
        let run = self.run.take();
        let (Some(memory), Some(bytes), Some((base, offset))) =
            (memory, bytes, self.address(address))
        else {
            return;
        };
        let mut stores =
            run.filter(|run| (run.0, run.1) == (base, memory)).map_or(Vec::new(), |run| run.2);
        stores.push(Store { at, offset, size, bytes });
        for count in 2..=stores.len().min(8) {
            let copy = self.copy(&stores[stores.len() - count..]);
            self.assemblies.extend(copy);
        }
        self.run = Some((base, memory, stores));
    }

    /// The stores as one, if they fill 2, 4 or 8 bytes exactly once each.
    fn copy(&self, stores: &[Store]) -> Option<Assembly> {
        let lowest = stores.iter().map(|store| store.offset).min()?;
        let mut bytes: Bytes = [None; 8];
        for store in stores {
            for byte in 0..store.size.bytes() as usize {
                let place = bytes.get_mut((store.offset - lowest) as usize + byte)?;
                place.replace(store.bytes[byte]?).is_none().then_some(())?;
            }
        }
        Some(Assembly { stores: stores.to_vec(), ..self.assembly(stores.last()?.at, &bytes)? })
    }

    fn store(&mut self, memory: Option<Memory>, whole: Option<Value>) {
        let is_stack = memory.map(|memory| matches!(memory, Memory::Frame { .. } | Memory::Stack));
        self.writes[0] += u32::from(matches!(memory, None | Some(Memory::Packet)));
        self.writes[1] += u32::from(matches!(memory, None | Some(Memory::Record)));
        self.writes[2] += u32::from(is_stack != Some(false));
        if let Some(Memory::Frame { offset, size }) = memory {
            self.spills.retain(|spill| spill.0 + 8 <= offset || offset + size <= spill.0);
            self.spills.extend(whole.map(|value| (offset, value)));
        } else if is_stack != Some(false) {
            self.spills.clear();
        }
    }

    fn load(
        &mut self,
        at: InsnId,
        size: Size,
        address: Address,
        memory: Option<Memory>,
    ) -> Option<Value> {
        let (memory, writes) = match memory? {
            Memory::Frame { offset, size: 8 } => {
                if !self.spills.iter().any(|spill| spill.0 == offset) {
                    let value = self.fresh(None);
                    self.spills.push((offset, value));
                }
                return self.spills.iter().find(|spill| spill.0 == offset).map(|spill| spill.1);
            }
            memory @ Memory::Packet => (memory, self.writes[0]),
            memory @ Memory::Record => (memory, self.writes[1]),
            memory @ Memory::Stack => (memory, self.writes[2]),
            memory @ Memory::Constants => (memory, 0),
            Memory::Frame { .. } | Memory::Context(_) | Memory::Value => return None,
        };
        let (base, offset) = self.address(address)?;
        let bytes = std::array::from_fn(|byte| Some((self.loads.len(), byte as u8)));
        self.loads.push(Load { at, size, offset, view: (base, memory, writes) });
        Some(self.fresh(Some(truncate(bytes, size))))
    }

    fn alu(&mut self, at: InsnId, op: AluOp, width: Width, dst: Reg, src: Operand) -> Value {
        let a = self.get(dst);
        let bytes = match src {
            Operand::Imm(imm) if (op, width) == (AluOp::Add, Width::W64) => {
                return Value { offset: a.offset.wrapping_add(imm.into()), bytes: None, ..a };
            }
            Operand::Imm(imm) => {
                a.bytes.and_then(|bytes| rearrange(op, width, truncate(bytes, width.size()), imm))
            }
            Operand::Reg(src) => {
                let b = self.get(src);
                let bytes = a.bytes.zip(b.bytes).and_then(|(a, b)| combine(op, a, b));
                if bytes.is_none() && (op, width) == (AluOp::Add, Width::W64) {
                    let fresh = self.fresh(None).base;
                    let base =
                        *self.sums.entry((a.base.min(b.base), a.base.max(b.base))).or_insert(fresh);
                    return Value { base, offset: a.offset.wrapping_add(b.offset), bytes: None };
                }
                bytes
            }
        };
        let bytes = bytes.map(|bytes| truncate(bytes, width.size()));
        let assembly =
            bytes.filter(|_| src.reg().is_some()).and_then(|bytes| self.assembly(at, &bytes));
        self.assemblies.extend(assembly);
        self.fresh(bytes)
    }

    fn assembly(&self, at: InsnId, bytes: &Bytes) -> Option<Assembly> {
        let (low, high) =
            (bytes.iter().position(Option::is_some)?, bytes.iter().rposition(Option::is_some)?);
        let run: Vec<(usize, u8)> = bytes[low..=high].iter().copied().collect::<Option<_>>()?;
        let size = Size::ALL.into_iter().find(|size| size.bytes() as usize == run.len())?;
        let offsets: Vec<i64> =
            run.iter().map(|&(load, byte)| self.loads[load].offset + i64::from(byte)).collect();
        let step = [1, -1]
            .into_iter()
            .find(|&step| offsets.windows(2).all(|pair| pair[1] - pair[0] == step))?;
        let offset = *offsets.iter().min()?;
        let mut parts: Vec<usize> = run.iter().map(|source| source.0).collect();
        parts.sort_unstable();
        parts.dedup();
        let is_inside = |load: &Load| {
            load.view == self.loads[parts[0]].view
                && offset <= load.offset
                && load.offset + i64::from(load.size.bytes()) <= offset + i64::from(size.bytes())
        };
        let is_whole = parts.len() > 1 && parts.iter().all(|&load| is_inside(&self.loads[load]));
        is_whole.then_some(Assembly {
            at,
            stores: Vec::new(),
            parts,
            offset,
            size,
            swapped: step < 0,
            shift: low as u32 * 8,
        })
    }
}

fn truncate(bytes: Bytes, size: Size) -> Bytes {
    std::array::from_fn(|byte| bytes[byte].filter(|_| byte < size.bytes() as usize))
}

/// A shift or a mask that treats every byte as a whole.
fn rearrange(op: AluOp, width: Width, bytes: Bytes, imm: i32) -> Option<Bytes> {
    let count = imm as usize % width.bits() as usize;
    let mask = i64::from(imm).to_le_bytes();
    match op {
        AluOp::Lsh if count.is_multiple_of(8) => {
            Some(std::array::from_fn(|byte| bytes[byte.checked_sub(count / 8)?]))
        }
        AluOp::Rsh if count.is_multiple_of(8) => {
            Some(std::array::from_fn(|byte| *bytes.get(byte + count / 8)?))
        }
        AluOp::And if mask.iter().all(|byte| matches!(byte, 0 | 0xff)) => {
            Some(std::array::from_fn(|byte| bytes[byte].filter(|_| mask[byte] != 0)))
        }
        _ => None,
    }
}

/// Where no two bytes meet, these operations all just put them side by side.
fn combine(op: AluOp, a: Bytes, b: Bytes) -> Option<Bytes> {
    let is_apart = a.iter().zip(&b).all(|(a, b)| a.is_none() || b.is_none());
    (is_apart && matches!(op, AluOp::Or | AluOp::Add | AluOp::Xor))
        .then(|| std::array::from_fn(|byte| a[byte].or(b[byte])))
}
