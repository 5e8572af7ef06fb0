//! Loads, stores, and the addresses that relocations give.

use kopsc_elf::{RelocKind, Target};
use kopsc_isa::{AluOp, Operand, Size, Width};
use kopsc_lower::ARM64_KERNEL_BIT;
use kopsc_lower::direct::Place;
use kopsc_platform::Import;

use crate::asm::Asm;
use crate::inst::{Access, Addend, Arith, Inst, Mode, Offset, Test};
use crate::registers::{OTHER, VALUE};
use crate::{X, machine_register};

/// How one instruction reaches a place from its base, if one can.
pub(crate) fn mode(size: Size, place: Place) -> Option<Mode> {
    let Some((index, shift)) = place.index else {
        return Offset::new(size, place.offset.into()).map(Mode::Offset);
    };
    let is_scaled = shift != 0;
    let fits = place.offset == 0 && (!is_scaled || u32::from(shift) == size.bytes().ilog2());
    fits.then(|| Mode::Index { rm: machine_register(index), is_scaled })
}

impl Asm {
    /// A far offset goes through [`OTHER`].
    pub fn access(&mut self, access: Access, size: Size, rt: X, rn: X, offset: i64) {
        let mode = Offset::new(size, offset).map(Mode::Offset).unwrap_or_else(|| Mode::Index {
            rm: self.hold(Size::B8, offset, OTHER),
            is_scaled: false,
        });
        self.push(Inst::Single { access, size, rt, rn, mode });
    }

    fn access_place(&mut self, access: Access, size: Size, rt: X, place: Place) {
        let rn = machine_register(place.base);
        match (mode(size, place), place.index) {
            (Some(mode), _) => self.push(Inst::Single { access, size, rt, rn, mode }),
            (None, None) => self.access(access, size, rt, rn, place.offset.into()),
            (None, Some(_)) => unreachable!("{place:?} was not offered"),
        }
    }

    pub fn load(&mut self, size: Size, signed: bool, rt: X, from: Place) {
        let access = if signed && size != Size::B8 { Access::LoadSigned } else { Access::Load };
        self.access_place(access, size, rt, from);
    }

    /// A load that a fault skips.
    pub fn probe(&mut self, size: Size, signed: bool, rt: X, mut rn: X, offset: i16) {
        if rn == rt {
            self.mov(Width::W64, VALUE, rn);
            rn = VALUE;
        }
        let done = self.label();
        self.constant(rt, 0);
        self.branch(Test::Bit { rt: rn, bit: ARM64_KERNEL_BIT, is_set: false }, done);
        let access = if signed && size != Size::B8 { Access::LoadSigned } else { Access::Load };
        self.access(access, size, rt, rn, offset.into());
        self.skip_on_fault();
        self.bind(done);
    }

    pub fn store(&mut self, size: Size, to: Place, src: Operand) {
        let rt = self.operand(size, src, VALUE);
        self.access_place(Access::Store, size, rt, to);
    }

    /// A register with the low bytes of an operand, which may be `scratch`.
    pub fn operand(&mut self, size: Size, operand: Operand, scratch: X) -> X {
        match operand {
            Operand::Reg(reg) => machine_register(reg),
            Operand::Imm(imm) => self.hold(size, imm.into(), scratch),
        }
    }

    pub fn cell(&mut self, rd: X, import: Import) {
        let (target, mode) = (Target::Import(import), Mode::Offset(Offset::ZERO));
        self.push_relocated(Inst::Adrp { rd }, RelocKind::Page21, target, 0);
        let load = Inst::Single { access: Access::Load, size: Size::B8, rt: rd, rn: rd, mode };
        self.push_relocated(load, RelocKind::LoadLow12 { shift: 3 }, target, 0);
    }

    pub fn address(&mut self, rd: X, target: Target, offset: u32) {
        self.push_relocated(Inst::Adrp { rd }, RelocKind::Page21, target, offset.into());
        let add =
            Inst::ArithImm { op: Arith::Add, width: Width::W64, rd, rn: rd, imm: Addend::ZERO };
        self.push_relocated(add, RelocKind::AddLow12, target, offset.into());
    }

    pub fn add_cpu_offset(&mut self, reg: X) {
        self.push(Inst::CpuOffset { rt: VALUE });
        self.with_register(AluOp::Add, Width::W64, reg, reg, VALUE.into());
    }
}
