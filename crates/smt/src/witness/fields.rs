//! Loads and stores. Those of a context, a socket or a kernel struct go field by field.

use kopsc_isa::{AluOp, Cond, Reg, Size, UnaryOp, Width};
use kopsc_platform::typed::{self, Held, Trust};
use kopsc_platform::{Access, ContextField, FieldValue};
use kopsc_scenario::{ARGUMENTS, Reading};

use super::Hazard;
use super::memory::{Memory, Source};
use super::path::{Result, Stop};
use super::region::{Kind, Place, Value};
use super::run::{CONTEXT, Run, Spot};
use crate::Term;

fn bytes(size: Size) -> Term {
    Term::Const(size.bytes().into())
}

fn in_context(offset: i64, size: Size) -> Place {
    Place { region: CONTEXT, offset: Term::signed(offset), size: bytes(size) }
}

impl Run<'_> {
    pub fn load(&mut self, pointer: Value, size: Size, signed: bool) -> Result<Value> {
        let value = match self.kind(pointer) {
            Some(Kind::Context) if self.subject.hook.has_typed_context() => {
                self.load_argument(pointer, size)?
            }
            Some(Kind::Context) => self.load_context(pointer, size)?,
            Some(kind @ (Kind::Socket(_) | Kind::Struct(..))) => {
                self.load_lent(pointer, kind, size)?
            }
            Some(Kind::Map(map)) => {
                let name = self.subject.object.maps[map].def.map_type.kernel_struct();
                self.load_lent(pointer, self.named(name, Trust::Walked), size)?
            }
            _ => {
                let place = self.place(pointer, bytes(size), Access::Read)?;
                self.read(place, size)?
            }
        };
        if !signed {
            return Ok(value);
        }
        let number = value.number(&mut self.path.terms);
        Ok(self.path.terms.unary(UnaryOp::SignExtend(size, Width::W64), number).into())
    }

    pub fn store(&mut self, pointer: Value, size: Size, mut value: Value) -> Result<()> {
        let place = match self.kind(pointer) {
            Some(Kind::Context) => {
                let (offset, field) = self.field(pointer, size, Access::Write)?;
                // The kernel may keep only a part of what is written to another field.
                if Reading::of(self.subject.hook, field) != Reading::Any {
                    value = self.path.terms.unknown().into();
                }
                self.inputs.written.insert(field.offset);
                in_context(offset, size)
            }
            Some(Kind::Struct(..)) => return self.follow(pointer).and(Err(Stop::Dead)),
            _ => self.place(pointer, bytes(size), Access::Write)?,
        };
        self.write(place, size, value);
        Ok(())
    }

    /// Follows a pointer, and fixes its offset.
    pub fn spot(&mut self, pointer: Value) -> Result<Spot> {
        Ok((self.follow(pointer)?, self.path.pin(pointer.term)?.cast_signed()))
    }

    fn field(
        &mut self,
        at: Value,
        size: Size,
        access: Access,
    ) -> Result<(i64, &'static ContextField)> {
        let (hook, (_, offset)) = (self.subject.hook, self.spot(at)?);
        let field =
            self.subject.object.context(hook).access(hook, offset.cast_unsigned(), size, access);
        Ok((offset, field.map_err(|_| self.fault(Hazard::Forbidden))?))
    }

    fn load_context(&mut self, pointer: Value, size: Size) -> Result<Value> {
        let (offset, field) = self.field(pointer, size, Access::Read)?;
        let in_packet = |term| Value { region: Some(self.packet.region), term };
        let (kind, nullable) = match field.value {
            FieldValue::Number => return self.load_number(field, offset, size),
            FieldValue::PacketStart => return Ok(in_packet(Term::ZERO)),
            FieldValue::PacketMeta => return Ok(in_packet(self.inputs.metadata)),
            FieldValue::PacketEnd => return Ok(in_packet(self.packet.length)),
            FieldValue::View { view, nullable } => (Kind::Socket(view), nullable),
            FieldValue::Kernel { name, trust, nullable } => (self.named(name, trust), nullable),
            FieldValue::Buffer { size } => (Kind::Buffer { size, writable: true }, false),
        };
        self.pointer_at((CONTEXT, offset), kind, nullable.then(|| field.name.into()))
    }

    fn load_number(
        &mut self,
        field: &'static ContextField,
        offset: i64,
        size: Size,
    ) -> Result<Value> {
        let whole = match Reading::of(self.subject.hook, field) {
            Reading::Any => return self.read(in_context(offset, size), size),
            _ if self.inputs.written.contains(&field.offset) => self.path.terms.unknown(),
            Reading::Unknown => self.path.terms.unknown(),
            Reading::PacketLength => self.packet.length,
            Reading::Within { least, most } => {
                self.inputs.field(&mut self.path.terms, field.name, least, most)
            }
        };
        let skipped = Term::signed(8 * (offset - i64::from(field.offset)));
        let part = self.path.terms.wide(AluOp::Rsh, whole, skipped);
        Ok(self.path.terms.truncate(size, part).into())
    }

    fn load_argument(&mut self, pointer: Value, size: Size) -> Result<Value> {
        let (subject, spot @ (_, offset)) = (self.subject, self.spot(pointer)?);
        let btf = subject.object.kernel_types().ok_or(Stop::Dead)?;
        let arguments = typed::arguments(btf, subject.hook, &subject.program.target);
        let slots = arguments.map_err(|_| Stop::Dead)?.slots;
        let slot = slots.get(offset as usize / 8).filter(|_| offset % 8 == 0);
        let (kind, nullable) = match *slot.ok_or_else(|| self.fault(Hazard::Forbidden))? {
            Held::Pointer { ty, trust, nullable } if size == Size::B8 => {
                (Kind::Struct(Some(ty), trust), nullable)
            }
            Held::Buffer { size: bytes, writable, nullable } if size == Size::B8 => {
                (Kind::Buffer { size: bytes, writable }, nullable)
            }
            _ => return Ok(self.path.terms.unknown().into()),
        };
        self.pointer_at(spot, kind, nullable.then(|| format!("{ARGUMENTS}+{offset}")))
    }

    fn load_lent(&mut self, pointer: Value, kind: Kind, size: Size) -> Result<Value> {
        let spot @ (_, offset) = self.spot(pointer)?;
        let held = match (kind, self.subject.hook) {
            (Kind::Socket(view), hook) => {
                view.record().access(hook, offset as u64, size, Access::Read).map(|_| Held::Number)
            }
            (Kind::Struct(Some(ty), trust), _) => {
                let btf = self.subject.object.kernel_types().ok_or(Stop::Dead)?;
                typed::load(btf, ty, trust, true, offset as u64, size.bytes())
            }
            _ => return Err(Stop::Dead),
        };
        match held.map_err(|_| self.fault(Hazard::Forbidden))? {
            Held::Pointer { ty, trust, .. } => {
                self.inputs
                    .assume(None, "the pointers in the kernel's structs are not NULL".into());
                self.pointer_at(spot, Kind::Struct(Some(ty), trust), None)
            }
            _ => Ok(self.path.terms.unknown().into()),
        }
    }

    /// The kernel's struct with this name.
    pub fn named(&self, name: &str, trust: Trust) -> Kind {
        Kind::Struct(
            self.subject.object.kernel_types().and_then(|btf| btf.find_struct(name)),
            trust,
        )
    }

    /// The pointer in a field. One that may be NULL has the `key` that sets it in a scenario.
    fn pointer_at(&mut self, spot: Spot, kind: Kind, key: Option<String>) -> Result<Value> {
        if let Some(&known) = self.pointers.get(&spot) {
            return Ok(known);
        }
        let mut pointer = Value::NULL;
        if key.is_none() || self.path.choose(true)? {
            self.inputs.fields.extend(key.map(|key| (key, Term::ONE)));
            pointer = self.lend(kind);
        }
        self.pointers.insert(spot, pointer);
        Ok(pointer)
    }

    /// Something of the kernel's, whose contents are not known.
    pub fn lend(&mut self, kind: Kind) -> Value {
        let mut memory = Memory::default();
        memory.fill(Term::ZERO, Term::Const(u32::MAX.into()), Source::Unknown);
        self.add_region(kind, memory).into()
    }

    /// A legacy load. It gives nothing if the packet is too short.
    pub fn load_packet(
        &mut self,
        size: Size,
        index: Option<Reg>,
        offset: i32,
    ) -> Result<Option<Value>> {
        let index =
            index.map_or(Ok(Value::NULL), |reg| self.get(reg))?.number(&mut self.path.terms);
        if !self.subject.hook.has_legacy_loads() || self.get(Reg::R6)? != CONTEXT.into() {
            return Err(self.fault(Hazard::Forbidden));
        }
        let offset =
            self.path.terms.alu(AluOp::Add, Width::W32, index, Term::signed(offset.into()));
        let is_plain = self.is_within(offset, 0, i32::MAX.into());
        self.path.assume(is_plain)?;
        let end = self.path.terms.wide(AluOp::Add, offset, bytes(size));
        let fits = self.path.terms.is(end, Cond::Le, self.packet.length);
        if !self.path.decide(fits, true)? {
            return Ok(None);
        }
        let place = Place { region: self.packet.region, offset, size: bytes(size) };
        let number = self.read(place, size)?.number(&mut self.path.terms);
        Ok(Some(self.path.terms.unary(UnaryOp::Swap(size), number).into()))
    }
}
