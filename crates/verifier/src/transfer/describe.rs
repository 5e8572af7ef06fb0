//! Words for what a value is, and for why it cannot be followed.

use kopsc_platform::typed::Trust;

use super::{Result, Step};
use crate::state::{Number, Pointer, Region, Value, Voided};
use crate::subject::Subject;
use crate::{ErrorCode, Finding};

impl Step<'_> {
    /// The value as a pointer that is not NULL.
    pub(super) fn real_pointer(&self, value: &Value) -> Result<Pointer> {
        match *value {
            Value::Pointer(pointer) if !pointer.nullable => Ok(pointer),
            _ => Err(self.not_a_pointer(value)),
        }
    }

    #[cold]
    pub(super) fn not_a_pointer(&self, value: &Value) -> Finding {
        let stale = |message: &str, at, note| self.error(ErrorCode::Stale, message).blame(at, note);
        match *value {
            Value::Pointer(pointer) => {
                let is_call = matches!(
                    self.subject.code[pointer.origin],
                    kopsc_isa::Insn::CallHelper(_) | kopsc_isa::Insn::CallKernel(_)
                );
                self.error(ErrorCode::MaybeNull, "this pointer may be NULL")
                    .blame(
                        pointer.origin,
                        if is_call { "this call may return NULL" } else { "it comes from here" },
                    )
                    .help("compare the pointer with NULL before using it")
            }
            Value::Number(Number { taint: Some(taint), .. })
                if self.subject.has_heap() && value.taint().is_some() =>
            {
                self.not_in_heap(taint)
            }
            Value::Void(Voided::Mixed) if self.subject.has_heap() => self
                .error(
                    ErrorCode::MixedMemory,
                    "this pointer leads to different kinds of memory on different paths",
                )
                .help("keep each pointer to one kind of memory"),
            _ if value.is_zero() => self.error(ErrorCode::MaybeNull, "this pointer is NULL"),
            Value::Number(_) if self.subject.has_heap() => {
                self.error(ErrorCode::Argument, "it may not lie in the heap").help(
                    "keep it in a local variable or a map value; with `kflex_heap`, plain globals are in the heap",
                )
            }
            Value::Void(Voided::PacketMoved(at)) => stale(
                "this pointer is from before the packet moved",
                at,
                "this call may move the packet",
            )
            .help("read `data` and `data_end` again after the call, and check the length again"),
            Value::Void(Voided::Released(what, at)) => {
                stale(&format!("this pointer outlives its {what}"), at, "which ends here")
            }
            Value::Void(Voided::Unlocked(at)) => {
                stale("this object may have left its list or tree", at, "the lock is released here")
            }
            Value::Void(Voided::FrameEnded(at)) => stale(
                "this points into the stack of a function that has returned",
                at,
                "it returns here",
            ),
            Value::Void(Voided::Mangled(at)) => self
                .error(ErrorCode::NotAPointer, "a number is used as an address")
                .blame(at, "only adding or subtracting a number keeps a pointer; this does not"),
            Value::Void(Voided::Untyped) => Finding::unsupported(
                self.at,
                "this use of a kernel pointer without the kernel's types",
            )
            .help("name the kernel with `--btf` or `--kernel`"),
            Value::Number(_) | Value::Void(Voided::Mixed | Voided::Faulted) | Value::Unset => {
                self.error(ErrorCode::NotAPointer, "a number is used as an address")
            }
        }
    }

    pub(super) fn describe(&self, region: Region) -> String {
        self.subject.describe(region)
    }
}

impl Subject<'_> {
    pub fn describe(&self, region: Region) -> String {
        let object = self.object;
        match region {
            Region::Context => "the context".into(),
            Region::Stack(_) => "the stack".into(),
            Region::Packet => "the packet".into(),
            Region::PacketLowHalf => "an address that was cut to 32 bits".into(),
            Region::Map(map) => format!("map `{}`", object.maps[map].name),
            Region::Value(map) if object.maps[map].data.is_some() => {
                format!("the globals in `{}`", object.maps[map].name)
            }
            Region::Value(map) => format!("a value of map `{}`", object.maps[map].name),
            Region::Record(_) => "a ring-buffer record".into(),
            Region::Slice(slice) => format!("a buffer of {} bytes", slice.size),
            Region::PerCpu(_) => "a per-CPU variable".into(),
            Region::View(view) => format!("a `struct {}`", view.record().name),
            Region::Kernel { ty, trust } => {
                let kind = match trust {
                    Trust::PerCpu => "per-CPU ",
                    Trust::User => "user-space ",
                    _ => "",
                };
                format!("a {kind}`struct {}`", self.types.name(ty))
            }
            Region::Object { ty, per_cpu, .. } => {
                let name = object.types.get(ty).map_or("", |ty| ty.name);
                format!("{} `struct {name}`", if per_cpu { "a per-CPU" } else { "an allocated" })
            }
            Region::Function(_) => "a function".into(),
            Region::LentDynptr => "a dynptr".into(),
            Region::Resident(resident) => resident.noun().into(),
        }
    }
}
