//! The context that a program sees, and the kernel structures that stand behind it.

use kopsc_isa::Size;

use crate::{Attach, Hook, ProgramType};

/// A member of a kernel struct, whose offset depends on the kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KernelField {
    /// The struct's name.
    pub record: &'static str,
    /// The member's name.
    pub member: &'static str,
    /// The member's size, which native code relies on.
    pub size: Size,
}

/// What a load of a context field gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FieldValue {
    /// Any number of the field's size.
    Number,
    /// The address of the packet's first byte.
    PacketStart,
    /// The address after the packet's last byte.
    PacketEnd,
    /// The address of the metadata in front of the packet, or `data + 1` if the driver keeps none.
    PacketMeta,
}

/// A field of a context. Programs may only load it, and only whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ContextField {
    /// Its name in C.
    pub name: &'static str,
    /// Its offset in the context that bytecode sees.
    pub offset: u32,
    /// Its size there.
    pub size: Size,
    /// What it holds.
    pub value: FieldValue,
    /// The only attach type that has it, if not all do.
    pub only: Option<Attach>,
    /// The loads that lead from the kernel's own context to the value.
    pub path: &'static [KernelField],
}

const fn pointer(record: &'static str, member: &'static str) -> KernelField {
    KernelField { record, member, size: Size::B8 }
}

const fn word(record: &'static str, member: &'static str) -> KernelField {
    KernelField { record, member, size: Size::B4 }
}

const fn field(
    name: &'static str,
    offset: u32,
    value: FieldValue,
    path: &'static [KernelField],
) -> ContextField {
    ContextField { name, offset, size: Size::B4, value, only: None, path }
}

const RXQ: KernelField = pointer("xdp_buff", "rxq");
const IFINDEX: KernelField = word("net_device", "ifindex");

#[rustfmt::skip]
const XDP_MD: &[ContextField] = &[
    field("data", 0, FieldValue::PacketStart, &[pointer("xdp_buff", "data")]),
    field("data_end", 4, FieldValue::PacketEnd, &[pointer("xdp_buff", "data_end")]),
    field("data_meta", 8, FieldValue::PacketMeta, &[pointer("xdp_buff", "data_meta")]),
    field("ingress_ifindex", 12, FieldValue::Number, &[RXQ, pointer("xdp_rxq_info", "dev"), IFINDEX]),
    field("rx_queue_index", 16, FieldValue::Number, &[RXQ, word("xdp_rxq_info", "queue_index")]),
    ContextField {
        only: Some(Attach::XdpDevmap),
        ..field("egress_ifindex", 20, FieldValue::Number,
            &[pointer("xdp_buff", "txq"), pointer("xdp_txq_info", "dev"), IFINDEX])
    },
];

impl ProgramType {
    /// Every modelled type.
    pub const ALL: [Self; 1] = [Self::Xdp];

    /// The name of its context's struct.
    pub fn context_name(self) -> &'static str {
        match self {
            Self::Xdp => "xdp_md",
        }
    }

    /// The fields of its context, for any attach type.
    pub fn context(self) -> &'static [ContextField] {
        match self {
            Self::Xdp => XDP_MD,
        }
    }
}

impl ContextField {
    /// Whether programs on `hook` have this field.
    pub fn exists_on(&self, hook: Hook) -> bool {
        self.only.is_none_or(|attach| attach == hook.attach)
    }
}
