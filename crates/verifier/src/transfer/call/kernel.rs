//! Arguments that point to the kernel's structs, and the kptrs that keep references to them.

use kopsc_btf::TypeId;
use kopsc_platform::View;
use kopsc_platform::managed::{FieldKind, KptrKind};
use kopsc_platform::typed::Trust;

use super::Call;
use crate::state::{Pointer, Region, Resource, Slice, Tenure, Value, Voided};
use crate::transfer::{Result, Step};
use crate::{ErrorCode, Finding};

const UNTYPED: Value = Value::Void(Voided::Untyped);

/// How surely its object is alive. One in another address space is no object at all.
fn rank(trust: Trust) -> Option<u8> {
    match trust {
        Trust::Untrusted => Some(0),
        Trust::Walked => Some(1),
        Trust::Rcu => Some(2),
        Trust::Trusted => Some(3),
        Trust::PerCpu | Trust::User => None,
    }
}

/// The kernel's struct behind a view.
fn behind(view: View) -> &'static str {
    match view {
        View::SocketCommon => "sock_common",
        View::Socket => "sock",
        View::TcpSocket => "tcp_sock",
        View::XdpSocket => "xdp_sock",
    }
}

impl Step<'_> {
    pub(super) fn socket(&self, value: &Value, full: bool) -> Result<()> {
        let what = if full { "a full socket" } else { "a socket" };
        let fits = |region| matches!(region, Region::View(view) if !full || view == View::Socket);
        self.base(value, what, fits).map(drop)
    }

    pub(super) fn any_socket(&self, value: &Value) -> Result<()> {
        match value {
            Value::Pointer(Pointer { region: Region::Kernel { .. }, .. }) | &UNTYPED => {
                self.kernel_argument(value, "sock_common", Trust::Walked)
            }
            _ => self.socket(value, false),
        }
    }

    /// A pointer to the struct `name`, or to any struct if that is empty.
    pub(super) fn kernel_argument(&self, value: &Value, name: &str, needs: Trust) -> Result<()> {
        if *value == UNTYPED || name.is_empty() && needs == Trust::Untrusted {
            return Ok(());
        }
        let (types, what) = (&self.subject.types, format!("a `struct {name}`"));
        let copied = |finding: Finding| {
            match finding.code {
            ErrorCode::Argument => finding.help(
                "pass the kernel's own pointer, not a copy or a number: one from an argument of the hook or from a call such as `bpf_get_current_task_btf`, followed with `->` rather than `BPF_CORE_READ`",
            ),
            _ => finding,
        }
        };
        let pointer = self.pointer_to(value, &what).map_err(copied)?;
        let (ty, trust) = match (pointer.region, self.subject.hook.kernel_context()) {
            (Region::Kernel { ty, trust: Trust::Walked }, _)
                if self.state.owner_of(&pointer).is_some() =>
            {
                (ty, Trust::Trusted)
            }
            (Region::Kernel { ty, trust }, _) => (ty, trust),
            (Region::Map(_), _) => (types.named("bpf_map"), Trust::Trusted),
            (Region::View(view), _) => (types.named(behind(view)), Trust::Trusted),
            (Region::Context, Some(context)) if context == name => {
                (types.named(name), Trust::Trusted)
            }
            (region, _) => return Err(copied(self.expected(&what, region))),
        };
        let fits = |offset| match name {
            "" => offset == 0,
            _ => types.holds_at(ty, offset, types.named(name), false),
        };
        if !pointer.offset.scalar.as_constant().is_some_and(fits) || rank(trust).is_none() {
            // If the type is right, this gives the fault of the offset.
            self.base(value, &what, |_| fits(0))?;
            return Err(self.expected(&what, pointer.region));
        }
        if rank(trust) >= rank(needs) {
            return Ok(());
        }
        let help = match (trust, needs) {
            (Trust::Untrusted, Trust::Walked | Trust::Rcu) => {
                "read it and use it between `bpf_rcu_read_lock` and `bpf_rcu_read_unlock`"
            }
            _ => "pass an argument of the program, or a pointer that you hold a reference to",
        };
        Err(self
            .error(
                ErrorCode::Untrusted,
                format!("nothing is known to keep this `struct {name}` alive"),
            )
            .note(pointer.origin, "it comes from here")
            .help(help))
    }

    /// A reference to exactly a `wanted`, which the call takes over.
    pub(super) fn kernel_reference(
        &self,
        value: &Value,
        wanted: TypeId,
        call: &mut Call,
    ) -> Result<()> {
        let types = &self.subject.types;
        let fits =
            |r| matches!(r, Region::Kernel { ty, .. } if types.holds_at(ty, 0, wanted, true));
        let pointer = self.base(value, &format!("a `struct {}`", types.name(wanted)), fits)?;
        // What is read from an owned struct lives by that reference, but is not that reference.
        let own = if pointer.identity == pointer.owner { pointer } else { pointer.unowned() };
        self.give_back(&own, Resource::Kernel, call)
    }

    pub(super) fn per_cpu(&self, value: &Value, call: &mut Call) -> Result<()> {
        let local = |region| match region {
            Region::PerCpu(size) => Some(Region::Slice(Slice::plain(size, false))),
            Region::Kernel { ty, trust: Trust::PerCpu } => {
                Some(Region::Kernel { ty, trust: Trust::Walked })
            }
            Region::Object {
                ty,
                tenure: tenure @ (Tenure::Owned | Tenure::Rcu),
                per_cpu: true,
            } => {
                // A CPU's share lives by the whole, but can be neither dropped nor linked.
                let tenure = if tenure == Tenure::Owned { Tenure::Share } else { tenure };
                Some(Region::Object { ty, tenure, per_cpu: false })
            }
            _ => None,
        };
        call.result = local(self.base(value, "a per-CPU pointer", |r| local(r).is_some())?.region);
        Ok(())
    }

    pub(super) fn kernel_type(&self, value: &Value, call: &mut Call) -> Result<()> {
        let id = value.bits().scalar.as_constant().and_then(|id| u32::try_from(id).ok());
        let found = id.and_then(|id| self.subject.types.btf().strip(TypeId(id)).ok());
        let (ty, _) = found
            .filter(|found| found.1.is_record())
            .ok_or_else(|| self.wrong("this is not the number of one of the kernel's structs"))?;
        call.result = Some(Region::Kernel { ty, trust: Trust::Untrusted });
        Ok(())
    }

    pub(super) fn kptr(&self, value: &Value, call: &mut Call) -> Result<()> {
        let pointer = self.pointer_to(value, "the address of a kptr")?;
        let Some(FieldKind::Kptr { kind, pointee }) = self.field_at(&pointer).map(|f| f.kind)
        else {
            return Err(
                self.wrong("this is not the address of a `__kptr` in a map value or an object")
            );
        };
        let per_cpu = kind == KptrKind::PerCpu;
        call.result = Some(match (kind, self.kptr_target(kind, pointee)?) {
            (KptrKind::Unreferenced, _) => {
                return Err(self.wrong("a `__kptr_untrusted` keeps no reference to exchange"));
            }
            (KptrKind::Referenced, Some(ty)) => Region::Kernel { ty, trust: Trust::Trusted },
            _ => Region::Object { ty: self.own_struct(pointee)?, tenure: Tenure::Owned, per_cpu },
        });
        Ok(())
    }

    pub(super) fn new_kptr(&mut self, value: &Value, call: &mut Call) -> Result<()> {
        // Only the pointer that was acquired is NULL exactly when there is no reference.
        let is_acquired = value.pointer().is_none_or(|p| p.identity == p.owner);
        let Some(value) = (if is_acquired { value.unless_null() } else { Some(*value) }) else {
            return Ok(());
        };
        match call.result {
            Some(Region::Kernel { ty, .. }) => self.kernel_reference(&value, ty, call),
            kept => {
                let what = "an object of the kptr's type";
                let pointer = self.base(&value, what, |region| Some(region) == kept)?;
                self.give_back(&pointer, Resource::Object, call)?;
                call.published = matches!(pointer.region, Region::Object { per_cpu: true, .. });
                Ok(())
            }
        }
    }
}
