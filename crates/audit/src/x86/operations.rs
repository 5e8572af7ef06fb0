//! An x86-64 instruction of an ordinary function, as [operations](Op) on values.

use iced_x86::Mnemonic as M;
use iced_x86::{
    Code, ConditionCode, Decoder, DecoderOptions, Instruction, InstructionInfoFactory, OpAccess,
    OpKind, Register,
};
use kopsc_elf::{Native, Reloc};

use super::CONVENTION;
use super::insn;
use crate::Problem;
use crate::flow::op::{Binary, Condition, Lifted, Op, Ops, SPOIL_FLAGS, Source, Symbols, number};
use crate::sealed::step::Flow;

const SP: Source = Source::Reg(CONVENTION.sp);
const BIT: Source = Source::Within(0, 1);
const HALF: Source = Source::Within(0, u32::MAX as i64);

struct Lifter<'a> {
    insn: &'a Instruction,
    /// Whether its operand in memory is the whole cell of the heap.
    reads_heap_cell: bool,
    ops: &'a mut Ops,
}

/// `at` has passed its walk.
pub(crate) fn operations(
    native: &Native,
    at: u32,
    symbols: Symbols,
    info: &mut InstructionInfoFactory,
    ops: &mut Ops,
) -> Result<Lifted, Problem> {
    let bytes = &native.text[at as usize..];
    let insn = Decoder::with_ip(64, bytes, at.into(), DecoderOptions::NONE).decode();
    let flow = insn::transfer(native, &insn)?.flow();
    if !matches!(flow, Flow::Call(_) | Flow::Import(_) | Flow::Return) {
        let is_heap =
            |reloc: &Reloc| symbols.is_heap(reloc) && u64::from(reloc.offset) < insn.next_ip();
        let next_reloc = || native.relocs.get(native.relocs.partition_point(|it| it.offset < at));
        let reads_heap_cell = insn.is_ip_rel_memory_operand()
            && insn.memory_size().size() == 8
            && next_reloc().is_some_and(is_heap);
        ops.list.extend((insn.rflags_modified() != 0).then_some(SPOIL_FLAGS));
        let mut lifter = Lifter { insn: &insn, reads_heap_cell, ops };
        if lifter.exactly().is_none() {
            lifter.roughly(info);
        }
    }
    let condition = condition(insn.condition_code()).filter(|_| insn.is_jcc_short_or_near());
    Ok(Lifted { size: insn.len() as u32, flow, condition })
}

fn condition(code: ConditionCode) -> Option<Condition> {
    let (is_inclusive, is_taken_if_low) = match code {
        ConditionCode::s | ConditionCode::l => (false, true),
        ConditionCode::ns | ConditionCode::ge => (false, false),
        ConditionCode::le => (true, true),
        ConditionCode::g => (true, false),
        _ => return None,
    };
    Some(Condition { register: None, is_inclusive, is_taken_if_low })
}

fn is_high_byte(register: Register) -> bool {
    matches!(register, Register::AH | Register::BH | Register::CH | Register::DH)
}

impl Lifter<'_> {
    fn bits(&self, operand: u32) -> u32 {
        match self.insn.op_kind(operand) {
            OpKind::Register => 8 * self.insn.op_register(operand).size() as u32,
            _ => 8 * self.insn.memory_size().size() as u32,
        }
    }

    /// Zero-extended.
    fn register(&mut self, register: Register) -> Source {
        match register {
            Register::None => number(0),
            _ if is_high_byte(register) => Source::Within(0, 0xff),
            _ if !register.is_gpr() => Source::Unknown,
            _ => {
                let whole = Source::Reg(register.full_register().number());
                self.ops.zero_extend(whole, 8 * register.size() as u32)
            }
        }
    }

    fn sum(&mut self, base: Register, index: Register, scale: u32, displacement: u64) -> Source {
        let mut sum = self.register(base);
        if index != Register::None {
            let index = self.register(index);
            let scaled = self.ops.binary(Binary::ShiftLeft, index, number(scale.ilog2().into()));
            sum = self.ops.binary(Binary::Add, sum, scaled);
        }
        let sum = self.ops.binary(Binary::Add, sum, number(displacement as i64));
        self.ops.zero_extend(sum, if base.is_gpr32() || index.is_gpr32() { 32 } else { 64 })
    }

    fn address(&mut self) -> Source {
        let (insn, scale) = (self.insn, self.insn.memory_index_scale());
        self.sum(insn.memory_base(), insn.memory_index(), scale, insn.memory_displacement64())
    }

    /// Zero-extended, unless it is an immediate.
    fn read(&mut self, operand: u32) -> Source {
        match (self.insn.op_kind(operand), self.insn.try_immediate(operand)) {
            (_, Ok(immediate)) => number(immediate as i64),
            (OpKind::Register, _) => self.register(self.insn.op_register(operand)),
            _ if self.insn.is_ip_rel_memory_operand() => {
                let is_heap = self.reads_heap_cell;
                let value = self.ops.compute(|to| Op::Constant { to, is_heap, page: None });
                self.ops.zero_extend(value, self.bits(operand))
            }
            _ => {
                let at = self.address();
                self.ops.load(at, self.bits(operand) / 8)
            }
        }
    }

    fn signed(&mut self, operand: u32) -> Source {
        let value = self.read(operand);
        self.ops.sign_extend(value, self.bits(operand))
    }

    /// To the first operand.
    fn write(&mut self, value: Source) {
        let (register, bits) = (self.insn.op0_register(), self.bits(0));
        if self.insn.op0_kind() != OpKind::Register {
            let at = self.address();
            return self.ops.store(at, bits / 8, value);
        }
        let whole = register.full_register().number();
        let value = match bits {
            _ if is_high_byte(register) => {
                self.ops.binary(Binary::Insert(16), Source::Reg(whole), Source::Unknown)
            }
            8 | 16 => self.ops.binary(Binary::Insert(bits as u8), Source::Reg(whole), value),
            _ => self.ops.zero_extend(value, bits),
        };
        self.ops.set(whole, value);
    }

    /// Of its last two operands.
    fn binary(&mut self, op: Binary) -> Source {
        let last = self.insn.op_count() - 1;
        let a = if op == Binary::ShiftRightSigned {
            self.signed(last - 1)
        } else {
            self.read(last - 1)
        };
        let mut b = self.read(last);
        if matches!(op, Binary::ShiftLeft | Binary::ShiftRight | Binary::ShiftRightSigned) {
            b = self.ops.zero_extend(b, if self.bits(0) == 64 { 6 } else { 5 });
        }
        self.ops.binary(op, a, b)
    }

    fn move_stack(&mut self, by: i64) {
        let top = self.ops.binary(Binary::Add, SP, number(by));
        self.ops.set(CONVENTION.sp, top);
    }

    /// It adds nothing if it does not know the instruction.
    fn exactly(&mut self) -> Option<()> {
        let (insn, count) = (self.insn, self.insn.op_count());
        let is_twice = count == 2
            && insn.op0_register().is_gpr()
            && insn.op0_register() == insn.op1_register();
        let is_conditional =
            insn.condition_code() != ConditionCode::None && insn.op0_kind() != OpKind::NearBranch64;
        let value = match insn.mnemonic() {
            M::Nop | M::Endbr64 | M::Jmp | M::Prefetcht0 => return Some(()),
            _ if insn.is_jcc_short_or_near() => return Some(()),
            M::Push | M::Pop => return self.push_or_pop(),
            M::Cmp | M::Test => {
                self.compare(is_twice);
                return Some(());
            }
            M::Mov | M::Movzx => self.read(1),
            M::Movsx | M::Movsxd => self.signed(1),
            M::Lea => self.address(),
            M::Xor | M::Sub if is_twice => number(0),
            M::Sbb if is_twice => Source::Within(-1, 0),
            M::Add => self.binary(Binary::Add),
            M::Sub => self.binary(Binary::Sub),
            M::Adc | M::Sbb => {
                let op = if insn.mnemonic() == M::Adc { Binary::Add } else { Binary::Sub };
                let without_carry = self.binary(op);
                self.ops.binary(op, without_carry, BIT)
            }
            M::Inc | M::Dec => {
                let old = self.read(0);
                self.ops.binary(
                    Binary::Add,
                    old,
                    number(if insn.mnemonic() == M::Inc { 1 } else { -1 }),
                )
            }
            M::Neg | M::Not => {
                let old = self.read(0);
                self.ops.binary(Binary::Sub, number(-i64::from(insn.mnemonic() == M::Not)), old)
            }
            M::Imul if count > 1 => self.binary(Binary::Mul),
            M::And => self.binary(Binary::And),
            M::Or => self.binary(Binary::Or),
            M::Xor => self.binary(Binary::Xor),
            M::Shl | M::Shlx => self.binary(Binary::ShiftLeft),
            M::Shr | M::Shrx => self.binary(Binary::ShiftRight),
            M::Sar | M::Sarx => self.binary(Binary::ShiftRightSigned),
            M::Bzhi => self.binary(Binary::ZeroExtend),
            M::Bextr => {
                let [_, control] = [1, 2].map(|operand| self.read(operand));
                let length = self.ops.binary(Binary::ShiftRight, control, number(8));
                self.ops.binary(Binary::ZeroExtend, Source::Unknown, length)
            }
            M::Lzcnt | M::Tzcnt | M::Popcnt => {
                self.read(1);
                Source::Within(0, 64)
            }
            // A `setcc`, and a `cmovcc`.
            _ if is_conditional && count == 1 => BIT,
            _ if is_conditional && count == 2 => self.binary(Binary::Either),
            _ => return None,
        };
        self.write(value);
        if matches!(insn.mnemonic(), M::Add | M::Sub | M::Dec) && self.bits(0) == 64 {
            self.ops.list.push(Op::Compare { value, with: 0 });
        }
        Some(())
    }

    fn push_or_pop(&mut self) -> Option<()> {
        match self.insn.code() {
            Code::Push_r64 | Code::Push_rm64 | Code::Pushq_imm8 | Code::Pushq_imm32 => {
                let from = self.read(0);
                let from = self.ops.compute(|to| Op::Copy { to, from });
                self.move_stack(-8);
                self.ops.store(SP, 8, from);
            }
            Code::Pop_r64 => {
                let value = self.ops.load(SP, 8);
                self.move_stack(8);
                self.write(value);
            }
            _ => return None,
        }
        Some(())
    }

    fn compare(&mut self, is_twice: bool) {
        let [value, other] = [0, 1].map(|operand| self.read(operand));
        match (self.insn.mnemonic(), other) {
            (M::Test, _) if is_twice => self.ops.list.push(Op::Compare { value, with: 0 }),
            (M::Cmp, Source::Within(with, _)) => self.ops.list.push(Op::Compare { value, with }),
            _ => {}
        }
    }

    /// Whatever it writes becomes unknown, but for the upper half that a write of 32 bits clears.
    fn roughly(&mut self, info: &mut InstructionInfoFactory) {
        let (insn, info) = (self.insn, info.info(self.insn));
        let memory = info.used_memory().iter().filter(|it| it.access() != OpAccess::NoMemAccess);
        for used in
            memory.filter(|it| it.base() != Register::None || !insn.is_ip_rel_memory_operand())
        {
            let at = self.sum(used.base(), used.index(), used.scale(), used.displacement());
            let (at, bytes) = self.extent(at);
            match insn::is_write(used.access()) {
                true => self.ops.list.push(Op::Store { at, bytes, from: Source::Unknown }),
                false => drop(self.ops.compute(|to| Op::Load { to, at, bytes })),
            }
        }
        for register in insn::written(info) {
            match register {
                Register::RSP => self.move_stack(insn.stack_pointer_increment().into()),
                _ => self.ops.set(register.number(), Source::Unknown),
            }
        }
        // These leave their result alone if their operand is 0.
        let is_scan = matches!(insn.mnemonic(), M::Bsf | M::Bsr);
        let is_set =
            |&it: &u32| matches!(info.op_access(it), OpAccess::Write | OpAccess::ReadWrite);
        let named = (0..insn.op_count()).filter(is_set).map(|operand| insn.op_register(operand));
        let implied: &[Register] = match insn.code() {
            Code::Mul_rm32 | Code::Imul_rm32 | Code::Div_rm32 | Code::Idiv_rm32 => {
                &[Register::EAX, Register::EDX]
            }
            Code::Cwde => &[Register::EAX],
            Code::Cdq => &[Register::EDX],
            _ => &[],
        };
        for register in named.chain(implied.iter().copied()).filter(|it| it.is_gpr32() && !is_scan)
        {
            self.ops.set(register.number(), HALF);
        }
    }

    /// Where an access starts, and its size. A string instruction goes upwards, since `std` is refused.
    fn extent(&mut self, at: Source) -> (Source, Source) {
        let insn = self.insn;
        let unit = match insn.memory_size().size() as i64 {
            0 => Source::Unknown,
            bytes => number(bytes),
        };
        let is_bit_test = matches!(insn.mnemonic(), M::Bt | M::Btc | M::Btr | M::Bts);
        if is_bit_test && insn.op1_kind() == OpKind::Register {
            let bit = self.signed(1);
            let count = number(self.bits(1).ilog2().into());
            let words = self.ops.binary(Binary::ShiftRightSigned, bit, count);
            let distance = self.ops.binary(Binary::Mul, words, unit);
            return (self.ops.binary(Binary::Add, at, distance), unit);
        }
        match insn.is_string_instruction() && (insn.has_rep_prefix() || insn.has_repne_prefix()) {
            true => (at, self.ops.binary(Binary::Mul, Source::Reg(Register::RCX.number()), unit)),
            false => (at, unit),
        }
    }
}
