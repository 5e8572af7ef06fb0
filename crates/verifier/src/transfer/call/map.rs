//! Arguments that are maps, their keys, and the timers in their values.

use kopsc_elf::Map;
use kopsc_isa::{MapId, Size};
use kopsc_platform::managed::FieldKind;
use kopsc_platform::{Access, Helper, MapOp, MapType};

use super::Call;
use crate::domain::View;
use crate::state::{Number, Pointer, Region, Value};
use crate::transfer::{Result, Step};
use crate::{ErrorCode, Finding, Memory};

impl<'a> Step<'a> {
    pub(super) fn map_of(&self, call: &Call) -> Result<(MapId, &'a Map)> {
        match call.map.map(|pointer| pointer.region) {
            Some(Region::Map(id)) => Ok((id, &self.subject.object.maps[id])),
            _ => Err(Finding::unsupported(self.at, "this helper without a map")),
        }
    }

    pub(super) fn map_argument(
        &mut self,
        value: &Value,
        types: &[MapType],
        access: Access,
        call: &mut Call,
    ) -> Result<()> {
        let pointer = self.base(value, "a map", |region| matches!(region, Region::Map(_)));
        let pointer = pointer.map_err(|finding| match finding.code {
            ErrorCode::Argument => {
                finding.help("pass `&name`, where `name` is declared with `SEC(\".maps\")`")
            }
            _ => finding,
        })?;
        if call.map.replace(pointer).is_some_and(|holder| !holder.same_base(&pointer)) {
            return Err(self.wrong("this may not be the map whose value holds the timer"));
        }
        let (id, Map { name, def, fields, .. }) = self.map_of(call)?;
        if !types.contains(&def.map_type) {
            let message =
                format!("`{name}` is a {}, which this helper does not take", def.map_type);
            let names: Vec<_> = types.iter().take(3).map(ToString::to_string).collect();
            let more = if types.len() > names.len() { " and others" } else { "" };
            let help = format!(
                "it takes {}{more}; change the map's type, or use the helper for this one",
                names.join(", ")
            );
            return Err(self.wrong(message).help(help));
        }
        // An inner map has not been named, and so not been checked.
        self.hook().may_use_map(def.map_type).map_err(|why| {
            self.error(ErrorCode::Forbidden, format!("cannot use `{name}`: {why}")).help(
                "give the inner maps another type, or use them where the program cannot sleep",
            )
        })?;
        if def.map_type.storage().is_some() && def.key_size != 4 {
            return Err(self.wrong(format!("`{name}` is an array, so its key must have 4 bytes")));
        }
        if access.writes() && !def.is_writable() {
            let message = format!("the program may not change map `{name}`");
            return Err(self.error(ErrorCode::Forbidden, message));
        }
        // Changing an entry takes its lock, and ends its timers and lists.
        let mut kinds = fields.iter().flatten().map(|field| field.kind);
        let locked =
            kinds.find(|kind| !matches!(kind, FieldKind::Kptr { .. } | FieldKind::Refcount));
        if let Some(kind) = locked.filter(|_| access.writes() && self.subject.hook.is_tracing()) {
            let field = kind.name();
            let message =
                format!("tracing programs may not change `{name}`, which holds a `{field}`");
            let help = "keep what this program changes in a map of plain values";
            return Err(self.error(ErrorCode::Forbidden, message).help(help));
        }
        self.facts.see_map(self.function(), self.at, id);
        Ok(())
    }

    /// A lookup in an array that the program names is inlined, so there the instruction reads the key itself.
    pub(super) fn key(&mut self, row: &Helper, value: &Value, call: &mut Call) -> Result<()> {
        let (id, map) = self.map_of(call)?;
        let is_named_array =
            map.def.map_type.storage().is_some() && !self.subject.inner_maps.contains(&id);
        let size = Number::constant(map.def.key_size.into());
        if row.map_op != Some(MapOp::Lookup) || !is_named_array {
            return self.buffer(row, value, &size, Access::Read, call);
        }
        if let Some(address) = self.heap_address(value) {
            self.see_base(&address);
            self.facts.see_memory(self.function(), self.at, Some(Memory::Heap));
            return self.heap_buffer(row, value, &size, call);
        }
        let pointer = self.real_pointer(value)?;
        self.check_alive(&pointer)?;
        let span = self.span(&pointer, &size, Access::Read)?;
        self.see_access(&span, 4, Access::Read)?;
        let key = self.contents(&pointer, &span, Size::B4);
        call.key_is_present = key.bits().scalar.range(View::U64).hi < map.def.max_entries.into();
        Ok(())
    }

    /// A timer, or else a work queue.
    pub(super) fn timer(&self, value: &Value, is_timer: bool, call: &mut Call) -> Result<()> {
        let (kind, what) = match is_timer {
            true => (FieldKind::Timer, "the `struct bpf_timer` of a map value"),
            false => (FieldKind::Workqueue, "the `struct bpf_wq` of a map value"),
        };
        let pointer = self.pointer_to(value, what)?;
        let (Region::Value(map), Some(_)) =
            (pointer.region, self.field_at(&pointer).filter(|field| field.kind == kind))
        else {
            return Err(self.wrong(format!("this is not {what}")));
        };
        if self.subject.hook.is_tracing() {
            return Err(self.error(ErrorCode::Helper, "tracing programs may not use timers"));
        }
        let holder = Pointer::to(Region::Map(map), Number::constant(0), self.at);
        call.map = Some(Pointer { identity: pointer.owner, ..holder });
        Ok(())
    }
}
