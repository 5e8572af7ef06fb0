//! What a program must give back: references, locks and sections.

use kopsc_isa::InsnId;

use super::{Identity, Pointer, Region, State, Value, Voided};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Resource {
    Record,
    Dynptr,
    Iterator,
    Socket,
    /// A reference to a struct of the kernel's.
    Kernel,
    Object,
    /// The spin lock in this region, at the base that the identity names.
    Lock(Region),
    Rcu,
    Preemption,
    /// A debt to a word of the heap, which is how a kflex lock is held. All are alike, so the
    /// fields serve only messages.
    Claim {
        /// The outermost call that has returned with it.
        call: InsnId,
        /// Its word, if that is at a constant address.
        word: Option<u64>,
    },
    /// The helper that runs the current callback, and what it lends.
    Callback {
        may_sleep: bool,
    },
}

impl Resource {
    /// What a message calls it.
    pub fn noun(self) -> &'static str {
        match self {
            Self::Record | Self::Dynptr => "ring-buffer record",
            Self::Iterator => "iterator",
            Self::Socket => "socket",
            Self::Kernel => "reference",
            Self::Object => "object",
            Self::Lock(_) => "lock",
            Self::Rcu => "RCU section",
            Self::Preemption => "section without preemption",
            Self::Claim { .. } => "kflex lock",
            Self::Callback { .. } => "callback",
        }
    }

    /// What a message calls giving it back, and how that is done.
    pub fn ending(self) -> (&'static str, &'static str) {
        match self {
            Self::Record => ("given back", "call `bpf_ringbuf_submit` or `bpf_ringbuf_discard`"),
            Self::Dynptr => (
                "given back",
                "even if reserving failed, call `bpf_ringbuf_submit_dynptr` or `bpf_ringbuf_discard_dynptr`",
            ),
            Self::Iterator => ("destroyed", "call the iterator's `_destroy` function"),
            Self::Socket => ("released", "call `bpf_sk_release`"),
            Self::Kernel => ("released", "release it, or put it in a map with `bpf_kptr_xchg`,"),
            Self::Object => ("dropped", "drop it, or put it in a list, a tree or a map,"),
            Self::Lock(_) => ("released", "call `bpf_spin_unlock`"),
            Self::Rcu => ("ended", "call `bpf_rcu_read_unlock`"),
            Self::Preemption => ("ended", "call `bpf_preempt_enable`"),
            Self::Claim { .. } => ("released", "call `kflex_spin_unlock`"),
            Self::Callback { .. } => ("left", "return from the callback"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Held {
    pub resource: Resource,
    /// The `owner` of the pointers that live by it.
    pub identity: Identity,
    /// The call that took it.
    pub since: InsnId,
}

impl Held {
    pub fn is_lock(&self) -> bool {
        matches!(self.resource, Resource::Lock(_))
    }

    pub fn is_callback(&self) -> bool {
        matches!(self.resource, Resource::Callback { .. })
    }

    pub fn is_claim(&self) -> bool {
        matches!(self.resource, Resource::Claim { .. })
    }

    /// The call that a message names as the one that took it.
    pub fn blamed(&self) -> InsnId {
        if let Resource::Claim { call, .. } = self.resource { call } else { self.since }
    }

    pub fn forbids_sleep(&self) -> bool {
        use Resource::*;
        matches!(self.resource, Lock(_) | Rcu | Preemption | Callback { may_sleep: false })
    }

    /// Whether this is the lock of the value or object that `pointer` leads into.
    pub fn is_lock_of(&self, pointer: &Pointer) -> bool {
        self.resource == Resource::Lock(pointer.region) && self.identity == pointer.identity
    }
}

impl State {
    pub fn lock(&self) -> Option<&Held> {
        self.held.iter().find(|held| held.is_lock())
    }

    /// The reference that a pointer lives by, if it is known.
    pub fn owner_of(&self, pointer: &Pointer) -> Option<&Held> {
        let owned = pointer.owner != Identity::ONLY;
        self.held.iter().find(|held| owned && held.identity == pointer.owner && !held.is_lock())
    }

    /// Whether the two hold the same resources, without which they cannot be merged at all.
    pub fn holds_same(&self, other: &Self) -> bool {
        let key = |held: &Held| (!held.is_claim()).then_some((held.resource, held.since));
        self.held.iter().map(key).eq(other.held.iter().map(key))
    }

    /// Tells the pointers that may live by a reference. After a merge, so may one whose owner is
    /// none of those that are held.
    pub fn may_live_by(&self, owner: Identity) -> impl Fn(&Pointer) -> bool + use<> {
        let others = self.held.iter().filter(|held| !held.is_lock() && held.identity != owner);
        let others: Vec<Identity> = others.map(|held| held.identity).collect();
        move |pointer| {
            pointer.owner != Identity::ONLY
                && !matches!(pointer.region, Region::Value(_))
                && !others.contains(&pointer.owner)
        }
    }

    /// Gives back a reference, and voids what may live by it.
    pub fn release(&mut self, owner: Identity, at: InsnId) {
        if let Some(index) = self.held.iter().position(|h| h.identity == owner && !h.is_lock()) {
            let why = Voided::Released(self.held.remove(index).resource.noun(), at);
            self.void(why, &self.may_live_by(owner));
        }
    }

    /// Whether the program is in an RCU section, which one that cannot sleep always is.
    pub fn is_in_rcu(&self, sleepable: bool) -> bool {
        !sleepable || self.held.iter().any(|held| held.is_lock() || held.resource == Resource::Rcu)
    }

    /// Changes every pointer that is `affected`.
    pub fn change(
        &mut self,
        affected: impl Fn(&Pointer) -> bool + Copy,
        change: impl Fn(&mut Pointer),
    ) {
        for value in self.values_mut(move |value| value.pointer().is_some_and(affected)) {
            if let Value::Pointer(pointer) = value {
                change(pointer);
            }
        }
    }
}
