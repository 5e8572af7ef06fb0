//! Spin locks, allocated objects, and the lists and trees that the locks guard.

use kopsc_btf::{Kind, TypeId};
use kopsc_platform::ProgramType;
use kopsc_platform::managed::{FieldKind, Graph};

use super::Call;
use crate::ErrorCode;
use crate::state::{Held, Identity, Pointer, Region, Resource, Tenure, Value, Voided};
use crate::transfer::{Result, Step};

impl Step<'_> {
    pub(super) fn lock(&self, value: &Value, takes: bool, call: &mut Call) -> Result<()> {
        let pointer = self.real_pointer(value)?;
        let error = |message| Err(self.error(ErrorCode::Lock, message));
        if self.field_at(&pointer).is_none_or(|field| field.kind != FieldKind::Lock) {
            return error(
                "this is not the `struct bpf_spin_lock` of a writable map value or object",
            );
        }
        let hook = self.subject.hook;
        if hook.is_tracing() || hook.program_type == ProgramType::SocketFilter {
            return error("programs of this type may not use spin locks");
        }
        match self.state.lock() {
            Some(held) if takes => {
                let finding =
                    self.error(ErrorCode::Lock, "only one spin lock may be held at a time");
                return Err(finding.note(held.since, "the other is taken here"));
            }
            held if !takes && !held.is_some_and(|held| held.is_lock_of(&pointer)) => {
                return error("this lock may not be held");
            }
            _ => self.check_not_comparing()?,
        }
        call.lock = Some((pointer, takes));
        Ok(())
    }

    /// A tree calls its comparison in the middle of an insertion, so that must leave it alone.
    fn check_not_comparing(&self) -> Result<()> {
        let mut since_lock = self.state.held.iter().skip_while(|held| !held.is_lock());
        if since_lock.any(Held::is_callback) {
            let message = "a tree's comparison may not touch its lock, or any list or tree";
            return Err(self.error(ErrorCode::Lock, message));
        }
        Ok(())
    }

    /// A struct of the object's own BTF.
    pub(in crate::transfer) fn own_struct(&self, id: TypeId) -> Result<TypeId> {
        match self.subject.object.types.strip(id) {
            Ok((ty, Kind::Struct { .. })) => {
                let fields = self.subject.types.fields(ty);
                fields.map(|_| ty).map_err(|why| self.error(ErrorCode::Managed, why))
            }
            _ => Err(self.wrong("this is not the number of one of the object's structs")),
        }
    }

    pub(super) fn own_type(&self, value: &Value, per_cpu: bool, call: &mut Call) -> Result<()> {
        /// The largest size that the kernel's per-CPU allocator serves.
        const MOST_PER_CPU: i128 = 512;
        let id = value.bits().scalar.as_constant().and_then(|id| u32::try_from(id).ok());
        let ty = self.own_struct(TypeId(id.unwrap_or(0)))?;
        let region = Region::Object { ty, tenure: Tenure::Owned, per_cpu };
        if per_cpu
            && (self.size_of(region) > Some(MOST_PER_CPU) || !self.fields_of(region).is_empty())
        {
            return Err(self
                .wrong(format!("a per-CPU object is at most {MOST_PER_CPU} bytes of plain data")));
        }
        call.result = Some(region);
        Ok(())
    }

    pub(super) fn dropped_object(
        &self,
        value: &Value,
        per_cpu: bool,
        call: &mut Call,
    ) -> Result<()> {
        let what =
            if per_cpu { "what `bpf_percpu_obj_new` gave" } else { "what `bpf_obj_new` gave" };
        let fits = |r| matches!(r, Region::Object { per_cpu: own, .. } if own == per_cpu);
        self.owned(&self.base(value, what, fits)?, call)
    }

    fn owned(&self, object: &Pointer, call: &mut Call) -> Result<()> {
        let is_owned = matches!(object.region, Region::Object { tenure: Tenure::Owned, .. });
        self.give_back(&if is_owned { *object } else { object.unowned() }, Resource::Object, call)
    }

    pub(super) fn refcounted(&self, value: &Value, call: &mut Call) -> Result<()> {
        let what = "a live object with a `struct bpf_refcount`";
        let fits = |region| {
            matches!(region, Region::Object { tenure, per_cpu: false, .. } if tenure != Tenure::Lapsed)
                && self.fields_of(region).iter().any(|field| field.kind == FieldKind::Refcount)
        };
        if let Region::Object { ty, tenure, per_cpu } = self.base(value, what, fits)?.region {
            call.result = Some(Region::Object { ty, tenure: Tenure::Owned, per_cpu });
            call.cannot_fail = tenure == Tenure::Owned;
        }
        Ok(())
    }

    pub(super) fn root(&self, value: &Value, graph: Graph, call: &mut Call) -> Result<()> {
        let what = if graph == Graph::List {
            "a `struct bpf_list_head`"
        } else {
            "a `struct bpf_rb_root`"
        };
        let pointer = self.pointer_to(value, what)?;
        match self.field_at(&pointer).map(|field| field.kind) {
            Some(FieldKind::Root { graph: own, element, node_offset }) if own == graph => {
                call.element = Some((self.own_struct(element)?, node_offset));
            }
            _ => return Err(self.wrong(format!("this is not {what} in a map value or an object"))),
        }
        if !self.state.lock().is_some_and(|lock| lock.is_lock_of(&pointer)) {
            return Err(self.error(ErrorCode::Lock, "the spin lock beside it may not be held"));
        }
        self.check_not_comparing()
    }

    /// The node by which the root in an earlier argument links its elements.
    fn node(&self, value: &Value, call: &Call) -> Result<(Pointer, Tenure)> {
        let what = "the node that the root's `__contains` names";
        let pointer = self.pointer_to(value, what)?;
        let offset = pointer.offset.scalar.as_constant().and_then(|at| u32::try_from(at).ok());
        match (pointer.region, offset) {
            (Region::Object { ty, tenure, per_cpu: false }, Some(at))
                if call.element == Some((ty, at)) =>
            {
                Ok((pointer, tenure))
            }
            _ => Err(self.wrong(format!("this is not {what}"))),
        }
    }

    pub(super) fn inserted_node(&self, value: &Value, call: &mut Call) -> Result<()> {
        call.is_inserted = true;
        self.owned(&self.node(value, call)?.0, call)
    }

    /// The kernel checks that the node is in this tree, so it need only be alive.
    pub(super) fn removed_node(&self, value: &Value, call: &Call) -> Result<()> {
        match self.node(value, call)?.1 {
            Tenure::Linked | Tenure::Rcu => Ok(()),
            _ => Err(self.wrong("this node is not known to be in a tree")),
        }
    }

    /// What a list, a tree or a map has taken over stays usable for a while.
    pub(super) fn effect_on_graphs(&mut self, call: &Call) {
        let is_in_rcu = self.state.is_in_rcu(self.scope.sleepable);
        let heir = match () {
            () if call.is_inserted => Some(Tenure::Linked),
            () => (call.published && is_in_rcu).then_some(Tenure::Rcu),
        };
        if let Some((heir, owner)) = heir.zip(call.released) {
            let is_its =
                |p: &Pointer| p.owner == owner && matches!(p.region, Region::Object { .. });
            self.state.change(is_its, |pointer| {
                if let Region::Object { tenure, .. } = &mut pointer.region {
                    (*tenure, pointer.owner) = (heir, Identity::ONLY);
                }
            });
        }
        match call.lock {
            Some((Pointer { region, identity, .. }, true)) => {
                self.state.held.push(Held {
                    resource: Resource::Lock(region),
                    identity,
                    since: self.at,
                });
            }
            Some((_, false)) => {
                self.state.held.retain(|held| !held.is_lock());
                let is_linked = |r| matches!(r, Region::Object { tenure: Tenure::Linked, .. });
                self.state.void(Voided::Unlocked(self.at), |pointer| is_linked(pointer.region));
                self.lapse();
            }
            None => {}
        }
    }
}
