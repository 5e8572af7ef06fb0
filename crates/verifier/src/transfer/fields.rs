//! Loads and stores that go by fields rather than by bytes: contexts, sockets, the kernel's
//! structs, and kptrs.

use kopsc_btf::TypeId;
use kopsc_isa::Size;
use kopsc_platform::managed::{FieldKind, KptrKind};
use kopsc_platform::stub::ContextAccess;
use kopsc_platform::typed::{self, Held, Trust};
use kopsc_platform::{Access, ContextField, FieldValue, Hook, ProgramType, Record, Returns};

use super::{Result, Step};
use crate::domain::{Range, Scalar, View};
use crate::state::{Number, Pointer, Region, Resource, Slice, Tenure, Value, Voided};
use crate::{ErrorCode, Finding, Memory};

/// The most slots that a typed context has: twelve arguments and a result.
const MAX_SLOTS: u64 = 13;

/// What would make an access to a context's field right: another size, or another section.
#[cold]
fn field_advice(
    record: &'static Record,
    hook: Hook,
    offset: u64,
    size: Size,
    access: Access,
) -> Option<String> {
    let allows = |hook, size| record.access(hook, offset, size, access).is_ok();
    if [Size::B4, Size::B8].into_iter().any(|size| allows(hook, size)) {
        return Some("use the field by its name and its own type; if the compiler merged or split the access, make it `volatile`".into());
    }
    let others = Hook::sections().filter(|row| row.1.context() == record && allows(row.1, size));
    let mut others: Vec<_> = others.collect();
    others.dedup_by_key(|row| row.1.program_type);
    let names: Vec<_> = others.iter().take(3).map(|row| row.0).collect();
    let help =
        format!("do without it, or use a section that allows it, such as `{}`", names.join("`, `"));
    (!names.is_empty()).then_some(help)
}

fn number(size: Size) -> Value {
    Scalar::of_bytes(size.bytes()).into()
}

/// What a load gives from the kernel's memory when no type says.
pub(super) fn untyped(size: Size) -> Value {
    if size == Size::B8 { Value::Void(Voided::Untyped) } else { number(size) }
}

impl Step<'_> {
    /// The value of a load, if its memory goes by fields.
    pub(super) fn load_field(
        &mut self,
        pointer: &Pointer,
        size: Size,
        signed: bool,
    ) -> Result<Option<Value>> {
        Ok(Some(match pointer.region {
            Region::Context if self.subject.hook.has_typed_context() => self.slot(pointer, size)?,
            Region::Context => self.record_value(self.subject.context(), pointer, size, signed)?,
            Region::View(view) => self.record_value(view.record(), pointer, size, signed)?,
            Region::Kernel { ty, trust } => self.member(pointer, (ty, trust), size)?,
            Region::Map(map) => {
                let name = self.subject.object.maps[map].def.map_type.kernel_struct();
                self.member(pointer, (self.subject.types.named(name), Trust::Walked), size)?
            }
            Region::Object { tenure: Tenure::Lapsed, .. } => {
                self.facts.insns[self.at].may_fault = true;
                return Ok(None);
            }
            Region::Value(_) | Region::Object { .. } => return self.load_kptr(pointer, size),
            _ => return Ok(None),
        }))
    }

    /// Checks a store, and says so, if its memory goes by fields.
    pub(super) fn store_field(
        &mut self,
        pointer: &Pointer,
        size: Size,
        value: &Value,
    ) -> Result<bool> {
        match pointer.region {
            Region::Context if self.subject.hook.has_typed_context() => {
                return Err(
                    self.error(ErrorCode::ContextAccess, "the program may not write its arguments")
                );
            }
            Region::Context => {
                self.field(self.subject.context(), pointer, size, Access::Write)?;
            }
            Region::View(view) => _ = self.field(view.record(), pointer, size, Access::Write)?,
            Region::Kernel { ty, trust } => self.store_member(pointer, (ty, trust), size)?,
            Region::Value(_) | Region::Object { .. } => {
                return self.store_kptr(pointer, size, value);
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn fixed_offset(&self, pointer: &Pointer, code: ErrorCode) -> Result<u64> {
        let message =
            || format!("{} is used at an offset that varies", self.describe(pointer.region));
        pointer.offset.scalar.as_constant().ok_or_else(|| self.error(code, message()))
    }

    pub(super) fn new_pointer(&mut self, region: Region, nullable: bool) -> Value {
        let pointer = Pointer::to(region, Number::constant(0), self.at);
        Value::Pointer(Pointer { identity: self.names.identity(), ..pointer }.or_null(nullable))
    }

    fn field(
        &mut self,
        record: &'static Record,
        pointer: &Pointer,
        size: Size,
        access: Access,
    ) -> Result<&'static ContextField> {
        let offset = self.fixed_offset(pointer, ErrorCode::ContextAccess)?;
        let field = record.access(self.subject.hook, offset, size, access);
        let field = field.map_err(|message| {
            let help = field_advice(record, self.subject.hook, offset, size, access);
            Finding { help, ..self.error(ErrorCode::ContextAccess, message) }
        })?;
        self.facts.insns[self.at].record_offset.see(offset as u32);
        if pointer.region == Region::Context {
            let (offset, bytes, writes) = (offset as u32, size.bytes(), access.writes());
            self.facts.hook.context.insert(ContextAccess { offset, bytes, writes });
        }
        self.see_memory(Some(Memory::Context(field))).map(|()| field)
    }

    fn record_value(
        &mut self,
        record: &'static Record,
        pointer: &Pointer,
        size: Size,
        signed: bool,
    ) -> Result<Value> {
        let field = self.field(record, pointer, size, Access::Read)?;
        if signed && field.value != FieldValue::Number {
            let message = format!("`{}` is a pointer, so it may not be sign-extended", field.name);
            return Err(self.error(ErrorCode::ContextAccess, message));
        }
        let in_packet = |offset| Value::Pointer(Pointer::to(Region::Packet, offset, self.at));
        Ok(match field.value {
            FieldValue::Number => number(size),
            FieldValue::PacketStart => in_packet(Number::constant(0)),
            FieldValue::PacketEnd => in_packet(self.state.packet_end),
            FieldValue::PacketMeta => in_packet(self.state.packet_meta),
            FieldValue::View { view, nullable } => self.new_pointer(Region::View(view), nullable),
            FieldValue::Buffer { size } => {
                self.new_pointer(Region::Slice(Slice::plain(size, true)), false)
            }
            FieldValue::Kernel { name, trust, nullable } => self.new_pointer(
                Region::Kernel { ty: self.subject.types.named(name), trust },
                nullable,
            ),
        })
    }

    fn slot(&mut self, pointer: &Pointer, size: Size) -> Result<Value> {
        let offset = self.fixed_offset(pointer, ErrorCode::ContextAccess)?;
        let slots = self.subject.arguments.as_ref().map(|arguments| &arguments.slots);
        let count = slots.map_or(MAX_SLOTS, |slots| slots.len() as u64);
        if offset % 8 != 0 || offset / 8 >= count {
            let (target, offset) = (&self.subject.program.target, offset as i64);
            let message = format!("`{target}` has no argument at offset {offset} of the context");
            return Err(self
                .error(ErrorCode::ContextAccess, message)
                .help(format!("it has {count} slots of 8 bytes")));
        }
        self.see_memory(None)?;
        let index = offset as usize / 8;
        Ok(match (&self.subject.arguments, self.subject.returns) {
            (None, _) => untyped(size),
            // What the program before this one returned.
            (Some(own), Returns::Within { least, most, .. })
                if own.verdict == Some(index) && size >= Size::B4 =>
            {
                let verdict = Scalar::of_bytes(size.bytes())
                    .within(View::S32, Range::new(least.into(), most.into()));
                verdict.map_or(number(size), Value::from)
            }
            (Some(own), _) if size == Size::B8 => self.typed_value(own.slots[index], size),
            (Some(_), _) => number(size),
        })
    }

    fn typed_value(&mut self, held: Held, size: Size) -> Value {
        match held {
            Held::Number => number(size),
            Held::Pointer { ty, trust, nullable } => {
                self.new_pointer(Region::Kernel { ty, trust }, nullable)
            }
            Held::Buffer { size, writable, nullable } => {
                self.new_pointer(Region::Slice(Slice::plain(size, writable)), nullable)
            }
        }
    }

    fn member(
        &mut self,
        pointer: &Pointer,
        (ty, trust): (TypeId, Trust),
        size: Size,
    ) -> Result<Value> {
        let types = &self.subject.types;
        let offset = self.fixed_offset(pointer, ErrorCode::KernelAccess)?;
        self.see_memory(None)?;
        self.facts.insns[self.at].may_fault = true;
        // A program declares only the members that it uses, and may do so in several ways.
        if types.are_stand_ins() {
            return Ok(untyped(size));
        } else if types.is_opaque(ty) {
            let what = format!("`struct {}`, which the kernel's BTF lacks", types.name(ty));
            return Err(Finding::unsupported(self.at, what));
        }
        if !kopsc_platform::is_gpl_compatible(&self.subject.object.license) {
            let message =
                "only programs under a GPL-compatible licence may read the kernel's structs";
            return Err(self
                .error(ErrorCode::KernelAccess, message)
                .help("declare one in `SEC(\"license\")`"));
        }
        let in_rcu = self.state.is_in_rcu(self.scope.sleepable);
        let held = typed::load(types.btf(), ty, trust, in_rcu, offset, size.bytes());
        let held = held.map_err(|message| {
            self.error(ErrorCode::KernelAccess, message).help(match trust {
                Trust::User => "copy it with `bpf_probe_read_user`",
                Trust::PerCpu => "get its address with `bpf_this_cpu_ptr` or `bpf_per_cpu_ptr`",
                _ => "read whole members of this struct; a cast to another needs `BPF_CORE_READ`",
            })
        })?;
        let mut value = self.typed_value(held, size);
        // What is trusted because its holder is lives no longer than that.
        if let Value::Pointer(
            member @ Pointer { region: Region::Kernel { trust: Trust::Trusted, .. }, .. },
        ) = &mut value
        {
            match self.state.owner_of(pointer) {
                Some(held) if held.resource == Resource::Socket => {}
                _ => member.owner = pointer.owner,
            }
        }
        Ok(value)
    }

    fn store_member(
        &mut self,
        pointer: &Pointer,
        (ty, trust): (TypeId, Trust),
        size: Size,
    ) -> Result<()> {
        let (types, program) = (&self.subject.types, self.subject.program);
        let offset = self.fixed_offset(pointer, ErrorCode::KernelAccess)?;
        if types.are_stand_ins() {
            return Err(self.not_a_pointer(&untyped(Size::B8)));
        }
        // A store has no exception entry. Operations reach what they write by plain members too.
        let is_operation = self.subject.hook.program_type == ProgramType::StructOps;
        let is_alive =
            matches!(trust, Trust::Trusted | Trust::Rcu) || trust == Trust::Walked && is_operation;
        if !is_alive
            || types.is_opaque(ty)
            || !typed::may_store(
                types.btf(),
                self.subject.hook,
                &program.target,
                ty,
                offset,
                size.bytes(),
            )
        {
            let message =
                format!("the program may not write this part of `struct {}`", types.name(ty));
            return Err(self.error(ErrorCode::KernelAccess, message));
        }
        self.see_memory(None)
    }

    fn kptr_at(&self, pointer: &Pointer, size: Size) -> Option<(KptrKind, TypeId)> {
        match self.field_at(pointer).filter(|_| size == Size::B8)?.kind {
            FieldKind::Kptr { kind, pointee } => Some((kind, pointee)),
            _ => None,
        }
    }

    /// The kernel's struct that a kptr leads to, unless that is one of the object's own.
    pub(super) fn kptr_target(&self, kind: KptrKind, pointee: TypeId) -> Result<Option<TypeId>> {
        let types = &self.subject.types;
        match types.of_kptr(pointee).filter(|_| kind != KptrKind::PerCpu) {
            Some(ty) if kind == KptrKind::Referenced && !typed::has_destructor(&types.name(ty)) => {
                let message = format!("a kptr cannot own a `struct {}`", types.name(ty));
                Err(self.error(ErrorCode::Managed, message).help("make it `__kptr_untrusted`"))
            }
            target => Ok(target),
        }
    }

    fn load_kptr(&mut self, pointer: &Pointer, size: Size) -> Result<Option<Value>> {
        let Some((kind, pointee)) = self.kptr_at(pointer, size) else { return Ok(None) };
        let (types, per_cpu) = (&self.subject.types, kind == KptrKind::PerCpu);
        let is_kept = kind != KptrKind::Unreferenced && self.state.is_in_rcu(self.scope.sleepable);
        let region = match self.kptr_target(kind, pointee)? {
            Some(ty) if is_kept && typed::is_rcu_protected(&types.name(ty)) => {
                Region::Kernel { ty, trust: Trust::Rcu }
            }
            Some(ty) => Region::Kernel { ty, trust: Trust::Untrusted },
            None => {
                let tenure = if is_kept { Tenure::Rcu } else { Tenure::Lapsed };
                Region::Object { ty: self.own_struct(pointee)?, tenure, per_cpu }
            }
        };
        self.see_memory(None)?;
        Ok(Some(self.new_pointer(region, true)))
    }

    /// Only a kptr that keeps no reference may be stored to, and its readers trust nothing of it.
    fn store_kptr(&mut self, pointer: &Pointer, size: Size, value: &Value) -> Result<bool> {
        let Some((KptrKind::Unreferenced, pointee)) = self.kptr_at(pointer, size) else {
            return Ok(false);
        };
        let types = &self.subject.types;
        let fits = |stored: &Pointer| match (
            stored.region,
            stored.offset.scalar.as_constant(),
            types.of_kptr(pointee),
        ) {
            (Region::Kernel { ty, .. }, Some(offset), Some(wanted)) => {
                types.holds_at(ty, offset, wanted, false)
            }
            _ => false,
        };
        if !(value.is_zero()
            || *value == Value::Void(Voided::Untyped)
            || value.pointer().is_some_and(fits))
        {
            return Err(self.error(
                ErrorCode::Managed,
                "a kptr may hold only NULL or a pointer of its own type",
            ));
        }
        self.see_memory(None).map(|()| true)
    }
}
