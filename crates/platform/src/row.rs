//! The notation in which rows of helpers and kfuncs are written.

use kopsc_isa::HelperId;

use crate::hook_set::HookSet;
use crate::{Arg, Effect, Helper, MapOp, Ret};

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

macro_rules! list {
    ($($item:expr),*) => { &[$($item),*] };
}

pub(crate) use {helpers, list};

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
            under_lock: false,
            map_op: None,
            c_name,
            hooks,
        }
    }

    pub(crate) const fn locked(self) -> Self {
        Self { under_lock: true, ..self }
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
}
