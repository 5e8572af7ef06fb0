//! Calls to helpers. All that differs between helpers is in their rows of the platform's table.

use kopsc_isa::{FRAME_SIZE, HelperId, MapId, Reg, Size};
use kopsc_platform::{
    Access, Arg, Helper, MapDef, MapOp, MapType, Ret, Special, helpers, is_gpl_compatible,
};

use super::memory::Span;
use super::{Result, Step};
use crate::domain::{Range, View};
use crate::state::{Held, Number, Pointer, Region, Value, Voided};
use crate::{ErrorCode, Finding};

/// Helpers take sizes as 32-bit numbers, some of them signed. Linux has the same limit.
const MAX_SIZE: i128 = 1 << 29;

/// What the arguments that have been checked say of a call.
#[derive(Default)]
struct Call {
    map: Option<MapId>,
    /// Whether the key is known to be in the map.
    key_is_present: bool,
    record_size: Option<u32>,
    /// What the helper may write, which is forgotten once every argument has been checked.
    written: Vec<Span>,
    released: Option<Pointer>,
}

impl Step<'_> {
    pub(super) fn call_helper(&mut self, id: HelperId) -> Result<()> {
        let helper = self.helper(id)?;
        let lock = self.state.held.iter().find(|held| held.is_lock());
        if let Some(lock) = lock.filter(|_| helper.args != [Arg::Unlock]) {
            let message = format!("`bpf_{}` is called while a spin lock is held", helper.name());
            return Err(self
                .error(ErrorCode::Lock, message)
                .note(lock.since, "the lock is taken here"));
        }
        let mut call = Call::default();
        for index in 0..helper.args.len() {
            self.argument(helper, index, &mut call).map_err(|mut finding| {
                finding.message = format!(
                    "argument {} of `bpf_{}`: {}",
                    index + 1,
                    helper.name(),
                    finding.message
                );
                finding
            })?;
        }
        for span in &call.written {
            self.stack_of(span).into_iter().for_each(|stack| stack.forget(span.frame_bytes()));
        }
        if let Some(record) = call.released {
            self.state.held.retain(|held| !held.is_behind(&record));
            // After a merge, a pointer that is tied to no record may be to this one.
            let held = self.state.held.clone();
            self.state.void(Voided::Released(self.at), |pointer| {
                matches!(pointer.region, Region::Record(_))
                    && !held.iter().any(|held| held.is_behind(pointer))
            });
        }
        if helper.moves_packet {
            self.state
                .void(Voided::PacketMoved(self.at), |pointer| pointer.region == Region::Packet);
            self.state.forget_packet(self.names);
        }
        Reg::ARGS.into_iter().for_each(|reg| self.state[reg] = Value::Unset);
        self.state[Reg::R0] = self.result(helper, &call)?;
        Ok(())
    }

    fn helper(&self, id: HelperId) -> Result<&'static Helper> {
        let Some(helper) = helpers::find_native(self.subject.hook, id) else {
            return Err(match helpers::name(id) {
                Some(name) => Finding::unsupported(
                    self.at,
                    format_args!("`bpf_{name}` in this type of program"),
                ),
                None => self.error(
                    ErrorCode::Helper,
                    format!("Linux 6.12 has no helper number {}", id.0 as i32),
                ),
            });
        };
        if helper.gpl_only && !is_gpl_compatible(&self.subject.object.license) {
            let message = format!(
                "only programs under a GPL-compatible licence may call `bpf_{}`",
                helper.name()
            );
            return Err(self
                .error(ErrorCode::Helper, message)
                .help("declare one in `SEC(\"license\")`"));
        }
        Ok(helper)
    }

    fn wrong(&self, message: impl Into<String>) -> Finding {
        self.error(ErrorCode::Argument, message)
    }

    fn map_of(&self, call: &Call) -> Result<(MapId, &MapDef)> {
        let map =
            call.map.ok_or_else(|| Finding::unsupported(self.at, "this helper without a map"))?;
        Ok((map, &self.subject.object.maps[map].def))
    }

    fn argument(&mut self, helper: &Helper, index: usize, call: &mut Call) -> Result<()> {
        let arg = helper.args[index];
        if arg == Arg::Optional {
            self.expose(self.state[Reg::ARGS[index]]);
            return Ok(());
        }
        let value = self.read(Reg::ARGS[index])?;
        let fixed = |size: u32| Number::constant(size.into());
        match arg {
            // A size is checked with the buffer before it.
            Arg::Number | Arg::Optional | Arg::Size(_) => Ok(()),
            Arg::Context => {
                self.base(&value, "the context", |region| region == Region::Context).map(drop)
            }
            Arg::Map(types, access) => {
                self.map_argument(&value, types, access).map(|map| call.map = Some(map))
            }
            Arg::Key => self.key(helper, &value, call),
            Arg::Value(access) => {
                self.buffer(helper, &value, &fixed(self.map_of(call)?.1.value_size), access, call)
            }
            Arg::Buffer(access) | Arg::BufferOrNull(access) => {
                let size = self.size(helper, index + 1)?;
                let is_zero = |number: &Number| number.scalar.as_constant() == Some(0);
                if matches!(arg, Arg::BufferOrNull(_)) && is_zero(value.bits()) && is_zero(&size) {
                    return Ok(());
                }
                self.buffer(helper, &value, &size, access, call)
            }
            Arg::Word(access) => {
                self.check_aligned(&self.real_pointer(&value)?, Size::B4, ErrorCode::Argument)?;
                self.buffer(helper, &value, &fixed(4), access, call)
            }
            Arg::RecordSize => {
                let size =
                    value.bits().scalar.as_constant().filter(|&size| i128::from(size) < MAX_SIZE);
                call.record_size =
                    Some(size.ok_or_else(|| self.wrong("the size must be a constant"))? as u32);
                Ok(())
            }
            Arg::ReleaseRecord => {
                let record = self.base(&value, "a reserved record", |region| {
                    matches!(region, Region::Record(_))
                })?;
                let is_held = self.state.held.iter().any(|held| held.is_behind(&record));
                call.released = Some(record);
                if is_held { Ok(()) } else { Err(self.wrong("cannot tell which record this is")) }
            }
            Arg::Lock | Arg::Unlock => self.lock(&value, arg == Arg::Lock),
            _ => Err(Finding::unsupported(self.at, "this argument")),
        }
    }

    /// The helper may read from this address on, so any stack bytes there must really be in memory.
    fn expose(&mut self, value: Value) {
        let bottom = -(FRAME_SIZE as i128);
        let (depths, from) = match value {
            Value::Pointer(Pointer { region: Region::Stack(depth), offset, .. }) => {
                (depth..=depth, offset.scalar.signed().lo.clamp(bottom, 0))
            }
            Value::Void(Voided::Mixed | Voided::Mangled(_)) => {
                (0..=self.state.depth() as u8, bottom)
            }
            Value::Pointer(_) | Value::Number(_) | Value::Void(_) | Value::Unset => return,
        };
        for depth in depths {
            let span = Span { region: Region::Stack(depth), start: Range::point(from), end: 0 };
            self.see_stack(&span, Access::Read, true);
        }
    }

    /// The value as a pointer to the very start of a region of the `wanted` kind.
    fn base(&self, value: &Value, what: &str, wanted: impl Fn(Region) -> bool) -> Result<Pointer> {
        if matches!(value, Value::Number(_)) {
            return Err(self.wrong(format!("expected {what}, found a number")));
        }
        let pointer = self.real_pointer(value)?;
        if !wanted(pointer.region) {
            return Err(self.wrong(format!(
                "expected {what}, found a pointer to {}",
                self.describe(pointer.region)
            )));
        }
        if pointer.offset.scalar.as_constant() != Some(0) {
            return Err(
                self.wrong(format!("expected {what}, found an address at an offset from it"))
            );
        }
        Ok(pointer)
    }

    fn map_argument(&mut self, value: &Value, types: &[MapType], access: Access) -> Result<MapId> {
        let Region::Map(id) =
            self.base(value, "a map", |region| matches!(region, Region::Map(_)))?.region
        else {
            unreachable!("`base` checked the region")
        };
        let (name, def) = (&self.subject.object.maps[id].name, &self.subject.object.maps[id].def);
        if !def.map_type.is_native() && types.contains(&def.map_type) {
            return Err(Finding::unsupported(self.at, def.map_type));
        }
        if let Special::Unmodelled(what) = &def.special {
            return Err(Finding::unsupported(
                self.at,
                format_args!("maps whose values hold {what}"),
            ));
        }
        if !types.contains(&def.map_type) {
            return Err(self.wrong(format!(
                "`{name}` is a {}, which this helper does not take",
                def.map_type
            )));
        }
        if def.map_type.storage().is_some() && def.key_size != 4 {
            return Err(self.wrong(format!("`{name}` is an array, so its key must have 4 bytes")));
        }
        if access.writes() && !def.is_writable() {
            return Err(self
                .error(ErrorCode::Forbidden, format!("the program may not change map `{name}`")));
        }
        self.facts.see_map(self.function(), self.at, id);
        Ok(id)
    }

    /// An array lookup is inlined, so there the instruction reads the key itself.
    fn key(&mut self, helper: &Helper, value: &Value, call: &mut Call) -> Result<()> {
        let def = self.map_of(call)?.1;
        let (size, entries) = (Number::constant(def.key_size.into()), def.max_entries);
        if helper.map_op != Some(MapOp::Lookup) || def.map_type.storage().is_none() {
            return self.buffer(helper, value, &size, Access::Read, call);
        }
        let pointer = self.real_pointer(value)?;
        let span = self.span(&pointer, &size, Access::Read)?;
        self.see_access(&span, 4, Access::Read)?;
        let key = self.contents(&pointer, &span, Size::B4);
        call.key_is_present = key.bits().scalar.range(View::U64).hi < entries.into();
        Ok(())
    }

    /// The argument at `index`, narrowed to the sizes that it is proven to have.
    fn size(&self, helper: &Helper, index: usize) -> Result<Number> {
        let Some(&Arg::Size(least)) = helper.args.get(index) else {
            return Err(Finding::unsupported(self.at, "a buffer without a size"));
        };
        let size = *self.read(Reg::ARGS[index])?.bits();
        let bounds = self.state.bounds(&size);
        if !Range::new(0, MAX_SIZE).includes(bounds) {
            return Err(self
                .wrong("its size may be negative or huge")
                .help("check the size against a constant first"));
        }
        if bounds.lo < least.into() {
            return Err(self.wrong("its size may be 0").help("check that the size is not 0 first"));
        }
        Ok(Number { scalar: size.scalar.within(View::S64, bounds).unwrap_or(size.scalar), ..size })
    }

    fn buffer(
        &mut self,
        helper: &Helper,
        value: &Value,
        size: &Number,
        access: Access,
        call: &mut Call,
    ) -> Result<()> {
        let pointer = self.real_pointer(value)?;
        if pointer.region == Region::Packet && !helper.takes_packet {
            return Err(self.wrong("this helper does not take a pointer into the packet"));
        }
        let span = self.span(&pointer, size, access)?;
        // A helper that fails leaves its buffer as it was, so a write never counts as the first.
        self.see_stack(&span, access, true);
        call.written.extend(access.writes().then_some(span));
        Ok(())
    }

    fn lock(&mut self, value: &Value, takes: bool) -> Result<()> {
        let pointer = self.real_pointer(value)?;
        let offset =
            pointer.offset.scalar.as_constant().and_then(|offset| u32::try_from(offset).ok());
        let is_lock = matches!((pointer.region, offset), (Region::Value(map), Some(offset)) if {
            let def = &self.subject.object.maps[map].def;
            let fits = u64::from(offset) + u64::from(Special::LOCK_SIZE) <= def.value_size.into();
            def.special == Special::Lock(offset) && fits && offset % Special::LOCK_SIZE == 0 && def.is_writable()
        });
        if !is_lock {
            return Err(self.error(
                ErrorCode::Lock,
                "this is not the `struct bpf_spin_lock` of a writable map value",
            ));
        }
        let held = &mut self.state.held;
        if takes {
            held.push(Held { region: pointer.region, identity: pointer.identity, since: self.at });
        } else if let Some(index) = held.iter().position(|held| held.is_behind(&pointer)) {
            held.remove(index);
        } else {
            return Err(self.error(ErrorCode::Lock, "this lock may not be held"));
        }
        Ok(())
    }

    fn result(&mut self, helper: &Helper, call: &Call) -> Result<Value> {
        let region = match helper.ret {
            Ret::Nothing => return Ok(Value::Unset),
            Ret::Number | Ret::Cpu => return Ok(Value::Number(Number::ANY)),
            Ret::ValueOrNull => match self.map_of(call)? {
                (_, def) if def.map_type.lookup() != kopsc_platform::Lookup::Value => {
                    Region::Object
                }
                (map, _) => Region::Value(map),
            },
            Ret::RecordOrNull => Region::Record(call.record_size.unwrap_or(0)),
            _ => return Err(Finding::unsupported(self.at, "this result")),
        };
        let identity = self.names.identity();
        if helper.ret == Ret::RecordOrNull {
            self.state.held.push(Held { region, identity, since: self.at });
        }
        let pointer = Pointer::to(region, Number::constant(0), self.at);
        Ok(Value::Pointer(Pointer { identity, nullable: !call.key_is_present, ..pointer }))
    }
}
