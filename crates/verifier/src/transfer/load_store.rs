//! Loads, stores and atomic operations.

use std::ops::Range;

use kopsc_isa::{Address, AluOp, AtomicOp, Operand, Reg, Size, UnaryOp, Width};
use kopsc_platform::{Access, MapType};

use super::fields::untyped;
use super::memory::Span;
use super::{Result, Step};
use crate::domain::{Bits, Scalar};
use crate::state::{Number, Pointer, Region, Taint, Value, Voided};
use crate::{Agreed, ErrorCode};

/// A load whose address varies reads every place that it could, if there are at most this many.
const MOST_PLACES: i128 = 256;

impl Step<'_> {
    fn address(&self, address: Address) -> Result<Pointer> {
        let pointer = self.real_pointer(&self.read(address.base)?)?;
        if address.offset == 0 {
            return Ok(pointer);
        }
        let by = Number::constant(i64::from(address.offset) as u64);
        Ok(Pointer {
            offset: self.arithmetic(AluOp::Add, Width::W64, &pointer.offset, &by),
            ..pointer
        })
    }

    /// Checks an access to the stack, and gives the offsets that it may touch.
    pub fn frame_bytes(
        &self,
        address: Address,
        size: Size,
        access: Access,
    ) -> Result<std::ops::Range<i32>> {
        let size = Number::constant(size.bytes().into());
        let span = self.address(address).and_then(|pointer| self.span(&pointer, &size, access));
        Ok(span.map_err(|finding| finding.about(self.at, address.base))?.frame_bytes())
    }

    fn access(&mut self, pointer: &Pointer, size: Size, access: Access) -> Result<Span> {
        let span = match self.span(pointer, &Number::constant(size.bytes().into()), access) {
            Err(finding)
                if finding.code == ErrorCode::PacketBounds && self.subject.notes_unproven =>
            {
                self.facts.unproven.insert(self.at);
                let start = crate::domain::Range::point(0);
                Span { region: pointer.region, start, end: size.bytes().into() }
            }
            span => span?,
        };
        self.see_access(&span, size.bytes(), access)?;
        let facts = &mut self.facts.insns[self.at];
        facts.offsets.see(span.start.lo..span.end);
        facts.offset_bits |= pointer.offset.scalar.bits().possible() as u8;
        match span.region {
            Region::Value(id) if self.subject.inner_maps.contains(&id) => {
                facts.map = Agreed::Several;
            }
            Region::Value(id) => facts.map.see(id),
            _ => {}
        }
        Ok(span)
    }

    pub(super) fn load(
        &mut self,
        size: Size,
        signed: bool,
        dst: Reg,
        address: Address,
    ) -> Result<()> {
        let mut value = if matches!(self.state[address.base], Value::Void(Voided::Untyped)) {
            self.facts.insns[self.at].may_fault = true;
            self.see_memory(None).map(|()| untyped(size))?
        } else if self.touches_heap(address.base)? {
            Scalar::of_bytes(size.bytes()).into()
        } else {
            let pointer = self.address(address)?;
            match self.load_field(&pointer, size, signed)? {
                Some(value) if size == Size::B8 => self.of_kernel(value),
                Some(value) => value,
                None => {
                    let span = self.access(&pointer, size, Access::Read)?;
                    let value = self.contents(&pointer, &span, size);
                    self.filled(&span, value)
                }
            }
        };
        if signed {
            let wide = self.convert(UnaryOp::SignExtend(size, Width::W64), value.bits());
            value = self.converted(&value, Value::Number(wide));
        }
        self.see_pointers([&value, &Value::Unset]);
        self.state[dst] = value;
        Ok(())
    }

    /// What a load gives. Only the stack and constants are known: others can write all the rest.
    pub(super) fn contents(&mut self, pointer: &Pointer, span: &Span, size: Size) -> Value {
        let (bytes, any) = (size.bytes() as usize, Scalar::of_bytes(size.bytes()));
        let last = span.end - bytes as i128;
        let known = pointer.offset.scalar.bits();
        let step: i128 = 1 << known.unknown.trailing_zeros().min(16);
        let first = span.start.lo + (i128::from(known.ones) - span.start.lo).rem_euclid(step);
        let places = (first..=last).step_by(step as usize).map(|at| at as i64);
        let places = places.filter(|&at| known.includes(Bits::constant(at as u64)));
        let is_few = (last - first) / step <= MOST_PLACES;
        let scalar = match span.region {
            Region::Stack(depth) if span.start.lo == last => {
                return self.reload(depth, span.frame_bytes(), size);
            }
            Region::Stack(depth) if is_few => {
                let stack = &self.state.frames[usize::from(depth)].stack;
                let mut each =
                    places.map(|at| stack.read(at as i32..at as i32 + bytes as i32).bits().scalar);
                let first = each.next();
                first.and_then(|first| {
                    each.try_fold(first, |all, one| Some(all.join(&one)).filter(|all| *all != any))
                })
            }
            Region::Value(map) if is_few => {
                self.subject.object.maps[map].constants().and_then(|data| {
                    let word = |at: i64| {
                        let bytes = data[at as usize..][..bytes].iter();
                        let append = |word, &byte| word << 8 | u64::from(byte);
                        match self.subject.object.big_endian {
                            true => bytes.fold(0, append),
                            false => bytes.rev().fold(0, append),
                        }
                    };
                    Scalar::of_values(places.map(word))
                })
            }
            _ => None,
        };
        scalar.unwrap_or(any).into()
    }

    /// The register and the cell get one form, so that what is learnt of one holds of the other.
    fn reload(&mut self, depth: u8, bytes: Range<i32>, size: Size) -> Value {
        let stack = &self.state.frames[usize::from(depth)].stack;
        // A register is spilled whole, and often filled by its low half.
        if let Some(spilled) = stack.with_low_part(bytes.clone()) {
            let whole = self.reload(depth, spilled, Size::B8);
            return Value::Number(self.convert(UnaryOp::ZeroExtend(size), whole.bits()));
        }
        let mut value = stack.read(bytes.clone());
        let is_kept = stack.whole(bytes.clone()).is_some() || stack.is_blank(bytes.clone());
        if size < Size::B8 && !matches!(value, Value::Number(_)) {
            value = Scalar::of_bytes(size.bytes()).into();
        }
        if let Some(number) = value.part_mut().filter(|number| is_kept && number.linear().is_none())
        {
            *number = self.state.named(*number, self.names);
            self.state.frames[usize::from(depth)].stack.remember(bytes, value);
        }
        value
    }

    pub(super) fn store(&mut self, size: Size, address: Address, src: Operand) -> Result<()> {
        let value = self.operand(src)?;
        self.see_pointers([&value, &Value::Unset]);
        if self.touches_heap(address.base)? {
            return self.check_stored(src.reg());
        }
        let pointer = self.address(address)?;
        let is_spill = matches!(pointer.region, Region::Stack(_))
            && size == Size::B8
            && pointer.offset.scalar.as_constant().is_some();
        // Any other store makes a number of an address, at which a helper may later read.
        if !is_spill || self.subject.follows_addresses {
            self.expose(&value);
        }
        if self.store_field(&pointer, size, &value)? {
            return Ok(());
        }
        let span = self.access(&pointer, size, Access::Write)?;
        let Region::Stack(depth) = span.region else {
            self.forget(&span);
            return Ok(());
        };
        self.spilled(&span, size.bytes(), &value);
        let bytes = span.frame_bytes();
        let exact =
            (bytes.len() == size.bytes() as usize).then(|| self.read_shared(src)).transpose()?;
        let stored = exact.map(|value| match size {
            Size::B8 => value,
            _ => Value::Number(self.convert(UnaryOp::ZeroExtend(size), value.bits())),
        });
        let stack = &mut self.state.frames[usize::from(depth)].stack;
        match stored {
            Some(value) => stack.write(bytes, value),
            None => stack.forget(bytes),
        }
        Ok(())
    }

    fn check_stored(&self, src: Option<Reg>) -> Result<()> {
        let Some(src) = src else { return Ok(()) };
        self.check_storable(&self.state[src]).map_err(|finding| finding.about(self.at, src))
    }

    pub(super) fn atomic(
        &mut self,
        op: AtomicOp,
        width: Width,
        address: Address,
        src: Reg,
    ) -> Result<()> {
        let value = self.read(src)?;
        self.expose(&value);
        if op == AtomicOp::CompareExchange {
            self.read(Reg::R0)?;
        }
        let size = width.size();
        if self.touches_heap(address.base)? {
            self.check_stored(Some(src))?;
            if let Some(result) = op.result(src) {
                self.state[result] = Scalar::of_bytes(size.bytes()).into();
            }
            return Ok(());
        }
        let pointer = self.address(address)?;
        if pointer.region.may_be_packet()
            || matches!(pointer.region, Region::Context | Region::View(_))
        {
            let message =
                format!("atomic operations are not allowed on {}", self.describe(pointer.region));
            return Err(self.error(ErrorCode::Atomic, message));
        }
        let old = if let Region::Kernel { .. } = pointer.region {
            self.store_field(&pointer, size, &Value::Unset)?;
            Scalar::of_bytes(size.bytes()).into()
        } else {
            let span = self.access(&pointer, size, Access::ReadWrite)?;
            let old = self.contents(&pointer, &span, size).bits().scalar;
            let old = self.filled(&span, old.into());
            self.forget(&span);
            let stored = if old.taint() >= Some(Taint::Derived) { old } else { self.state[src] };
            self.spilled(&span, size.bytes(), &stored);
            old
        };
        self.check_aligned(&pointer, size.bytes(), ErrorCode::Atomic)?;
        self.facts.insns[self.at].may_be_misaligned |= match pointer.region {
            Region::Slice(_) => true,
            // The value follows the key's bytes, without their length.
            Region::Value(map) => {
                let def = &self.subject.object.maps[map].def;
                def.map_type == MapType::LPM_TRIE && def.key_size % size.bytes() != 4 % size.bytes()
            }
            _ => false,
        };
        if let Some(result) = op.result(src) {
            self.state[result] = old;
        }
        Ok(())
    }

    /// Frames, records and values start at multiples of 8. Slices and the values of an LPM trie may
    /// not, which Linux ignores too: on x86-64 the operation is still atomic, and on ARM64 it
    /// is not compiled.
    pub(super) fn check_aligned(
        &self,
        pointer: &Pointer,
        align: u32,
        code: ErrorCode,
    ) -> Result<()> {
        if pointer.offset.scalar.bits().possible().is_multiple_of(align.max(1).into()) {
            return Ok(());
        }
        Err(self.error(code, format!("this address may not be a multiple of {align}")))
    }
}
