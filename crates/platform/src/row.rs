//! The notation in which rows of helpers and kfuncs are written.

use kopsc_isa::HelperId;

use crate::hook_set::HookSet;
use crate::rewrite::{Hidden, Inline, Rewrite};
use crate::typed::Trust;
use crate::{Arg, Effect, Helper, Link, MapOp, Ret, View};

/// A table of helpers. A row is `number name(arguments) -> result, hooks, flags;`.
macro_rules! helpers {
    ($($id:literal $name:ident $args:tt -> $ret:ident $(($($of:expr),*))?, $hooks:expr
        $(, $flag:ident $(($with:expr))?)*;)*) => {
        &[$($crate::Helper::new(
            $id,
            concat!("bpf_", stringify!($name)),
            $crate::row::list!$args,
            $crate::Ret::$ret$(($($of),*))?,
            $hooks,
        )$(.$flag($($with)?))*),*]
    };
}

/// A table of kfuncs, whose rows have no number. Each needs a GPL-compatible licence.
macro_rules! kfuncs {
    ($($name:ident $args:tt -> $ret:ident $(($($of:expr),*))?, $hooks:expr
        $(, $flag:ident $(($with:expr))?)*;)*) => {
        &[$($crate::Helper::new(
            0,
            stringify!($name),
            $crate::row::list!$args,
            $crate::Ret::$ret$(($($of),*))?,
            $hooks,
        ).gpl()$(.$flag($($with)?))*),*]
    };
}

macro_rules! list {
    ($($item:expr),*) => { &[$($item),*] };
}

pub(crate) use {helpers, kfuncs, list};

impl Helper {
    pub(crate) const fn new(
        id: u32,
        c_name: &'static str,
        args: &'static [Arg],
        ret: Ret,
        hooks: HookSet,
    ) -> Self {
        Self {
            id: HelperId(id),
            args,
            ret,
            effect: Effect::None,
            gpl_only: false,
            takes_packet: false,
            moves_packet: false,
            sleeps: false,
            needs_run: false,
            under_lock: false,
            gives_addresses: false,
            follows_addresses: false,
            map_op: None,
            rewrite: Rewrite::None,
            c_name,
            hooks,
            if_sleepable: None,
        }
    }

    pub(crate) const fn if_sleepable(self, sleepable: bool) -> Self {
        Self { if_sleepable: Some(sleepable), ..self }
    }

    pub(crate) const fn sleeps(self) -> Self {
        Self { sleeps: true, ..self }
    }

    pub(crate) const fn in_run(self) -> Self {
        Self { needs_run: true, ..self }
    }

    pub(crate) const fn effect(self, effect: Effect) -> Self {
        Self { effect, ..self }
    }

    pub(crate) const fn locked(self) -> Self {
        Self { under_lock: true, ..self }
    }

    pub(crate) const fn addresses(self) -> Self {
        Self { gives_addresses: true, ..self }
    }

    pub(crate) const fn follows(self) -> Self {
        Self { follows_addresses: true, ..self }
    }

    pub(crate) const fn gpl(self) -> Self {
        Self { gpl_only: true, ..self }
    }

    pub(crate) const fn packet(self) -> Self {
        Self { takes_packet: true, ..self }
    }

    pub(crate) const fn moves(self) -> Self {
        Self { moves_packet: true, ..self }
    }

    pub(crate) const fn op(self, op: MapOp) -> Self {
        Self { map_op: Some(op), ..self }
    }

    pub(crate) const fn rewrite(self, rewrite: Rewrite) -> Self {
        Self { rewrite, ..self }
    }

    /// These follow the arguments that the function reads.
    pub(crate) const fn hides(self, hidden: &'static [Hidden]) -> Self {
        let mut kept = 0;
        while kept < self.args.len() && !matches!(self.args[kept], Arg::Unused | Arg::OwnType) {
            kept += 1;
        }
        self.rewrite(Rewrite::Hides(kept as u8, hidden))
    }

    pub(crate) const fn inline(self, inline: Inline) -> Self {
        self.rewrite(Rewrite::Inline(inline))
    }

    /// It may allocate local storage.
    pub(crate) const fn allocates(self) -> Self {
        self.hides(&[Hidden::AllocationFlags])
    }
}

/// A kernel struct as helpers take it: anything but an untrusted pointer.
pub(crate) const fn kernel(name: &'static str) -> Arg {
    Arg::Kernel { name, needs: Trust::Walked }
}

pub(crate) const TASK: Arg = kernel("task_struct");

impl Ret {
    pub(crate) const fn walked(name: &'static str, nullable: bool) -> Self {
        Self::Kernel { name, trust: Trust::Walked, nullable, link: Link::None }
    }

    pub(crate) const fn trusted(name: &'static str) -> Self {
        Self::Kernel { name, trust: Trust::Trusted, nullable: false, link: Link::None }
    }

    /// NULL, or the first argument as a larger struct.
    pub(crate) const fn cast(name: &'static str) -> Self {
        Self::Kernel { name, trust: Trust::Walked, nullable: true, link: Link::SharesFirst }
    }

    pub(crate) const fn view(view: View, link: Link) -> Self {
        Self::View { view, link }
    }

    pub(crate) const fn per_cpu(nullable: bool) -> Self {
        Self::PerCpu { nullable }
    }

    pub(crate) const fn slice(writable: bool, may_copy: bool) -> Self {
        Self::Slice { writable, may_copy }
    }
}
