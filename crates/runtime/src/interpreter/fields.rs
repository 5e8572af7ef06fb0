//! Loads and stores. Those of a context, a socket or a kernel struct go field by field.

use std::collections::HashMap;

use kopsc_elf::Kernel;
use kopsc_isa::{MapId, Size};
use kopsc_platform::typed::{self, Held, Trust};
use kopsc_platform::{Access, ContextField, FieldValue};
use kopsc_scenario::Reading;

use super::loan::Lent;
use super::memory::Pointer;
use super::script::Script;
use super::{Run, read, write};
use crate::{FaultKind, Lacking, Region};

const FORBIDDEN: FaultKind = FaultKind::Forbidden(Region::Context);

/// The context as bytecode sees it.
pub(super) struct Context {
    pub bytes: Vec<u8>,
    /// The pointers that were loaded so far, by the address of their field.
    pointers: HashMap<u64, u64>,
}

impl Context {
    pub fn new(script: &Script) -> Self {
        Self { bytes: script.context.clone(), pointers: HashMap::new() }
    }

    fn at(&mut self, offset: i64, size: Size) -> &mut [u8] {
        &mut self.bytes[offset as usize..][..size.bytes() as usize]
    }
}

impl Run<'_> {
    #[inline]
    pub(super) fn load(
        &mut self,
        address: u64,
        size: Size,
        signed: bool,
    ) -> Result<u64, FaultKind> {
        match Pointer::of(address) {
            Some(Pointer { region: Region::Context, number: 0, offset }) => {
                self.load_context(address, offset, size, signed)
            }
            Some(pointer @ Pointer { region: Region::Socket | Region::Kernel, .. }) => {
                self.load_lent(address, pointer, size)
            }
            Some(Pointer { region: Region::Map, number, offset }) => {
                let map = self.machine.maps.get(MapId(number));
                let map = map.ok_or(FaultKind::WildPointer(address))?;
                let what = self.named(map.def().map_type.kernel_struct(), Trust::Walked);
                self.load_member(address, what, offset as u64, size)
            }
            _ => self.bytes(address, size, Access::Read).map(|bytes| read(bytes)),
        }
    }

    #[inline]
    pub(super) fn store(&mut self, address: u64, size: Size, value: u64) -> Result<(), FaultKind> {
        match Pointer::of(address) {
            Some(Pointer { region: Region::Context, number: 0, offset }) => {
                self.field(offset, size, Access::Write)?;
                match self.machine.framing {
                    Some(_) => self.machine.skb.fields.store(offset as usize, size, value),
                    None => write(self.context.at(offset, size), value),
                }
            }
            Some(Pointer { region: Region::Kernel, .. }) => {
                self.memory.loans.find(address, &self.memory.held)?;
                return Err(Lacking::Model("a store to a struct of the kernel".into()).into());
            }
            _ => write(self.bytes(address, size, Access::Write)?, value),
        }
        Ok(())
    }

    /// Whether a load that has succeeded, and not from a frame, gave a pointer.
    pub(super) fn field_holds_pointer(&self, address: u64, at: Pointer, size: Size) -> bool {
        let is_packet = |field: &ContextField| {
            matches!(
                field.value,
                FieldValue::PacketStart | FieldValue::PacketEnd | FieldValue::PacketMeta
            )
        };
        at.region == Region::Context
            && self.field(at.offset, size, Access::Read).is_ok_and(is_packet)
            || size == Size::B8 && self.context.pointers.contains_key(&address)
    }

    fn field(
        &self,
        at: i64,
        size: Size,
        access: Access,
    ) -> Result<&'static ContextField, FaultKind> {
        self.settings
            .script
            .record
            .access(self.hook, at as u64, size, access)
            .map_err(|_| FORBIDDEN)
    }

    fn load_context(
        &mut self,
        address: u64,
        offset: i64,
        size: Size,
        signed: bool,
    ) -> Result<u64, FaultKind> {
        if self.hook.has_typed_context() {
            return self.load_argument(address, offset, size);
        }
        let field = self.field(offset, size, Access::Read)?;
        let is_skb = self.machine.framing.is_some();
        let stored = match is_skb {
            true => self.machine.skb.fields.load(offset as usize, size),
            false => read(self.context.at(offset, size)),
        };
        let (what, nullable) = match field.value {
            FieldValue::Number if is_skb => return Ok(stored),
            FieldValue::Number if Reading::of(self.hook, field) == Reading::PacketLength => {
                let length = self.machine.packet.data().len() as u64;
                return Ok(size.truncate(length >> (8 * (offset - i64::from(field.offset)))));
            }
            FieldValue::Number => return Ok(stored),
            _ if signed => return Err(FORBIDDEN),
            FieldValue::View { view, nullable } => (Lent::Socket(view), nullable),
            FieldValue::Kernel { name, trust, nullable } => (self.named(name, trust), nullable),
            FieldValue::Buffer { size } => (Lent::Buffer { size, writable: true }, false),
            value => return Ok(self.memory.packet_pointer(self.machine, value)),
        };
        if nullable && stored == 0 { Ok(0) } else { self.pointer_at(address, what) }
    }

    fn load_argument(&mut self, address: u64, offset: i64, size: Size) -> Result<u64, FaultKind> {
        let slots = self.settings.script.slots.as_ref().map_err(Clone::clone)?;
        let slot = slots.get(offset as usize / 8).filter(|_| offset % 8 == 0).ok_or(FORBIDDEN)?;
        let stored = read(self.context.at(offset, size));
        let (what, nullable) = match *slot {
            Held::Pointer { ty, trust, nullable } if size == Size::B8 => {
                (Lent::Struct(Some(ty), trust), nullable)
            }
            Held::Buffer { size: bytes, writable, nullable } if size == Size::B8 => {
                (Lent::Buffer { size: bytes, writable }, nullable)
            }
            _ => return Ok(stored),
        };
        if nullable && stored == 0 { Ok(0) } else { self.pointer_at(address, what) }
    }

    fn load_lent(&mut self, address: u64, pointer: Pointer, size: Size) -> Result<u64, FaultKind> {
        let (offset, loan) =
            (pointer.offset as u64, self.memory.loans.find(address, &self.memory.held)?);
        let what = loan.what;
        let Lent::Socket(view) = what else { return self.load_member(address, what, offset, size) };
        let field = view.record().access(self.hook, offset, size, Access::Read);
        field.map_err(|_| FaultKind::Forbidden(Region::Socket))?;
        Ok(read(&loan.bytes[offset as usize..][..size.bytes() as usize]))
    }

    fn load_member(
        &mut self,
        address: u64,
        what: Lent,
        offset: u64,
        size: Size,
    ) -> Result<u64, FaultKind> {
        let (Lent::Struct(Some(ty), trust), Some(btf)) = (what, self.settings.kernel.types())
        else {
            return Err(Lacking::Model("the kernel's structs without its BTF".into()).into());
        };
        let held = typed::load(btf, ty, trust, true, offset, size.bytes());
        match held.map_err(|_| FaultKind::Forbidden(Region::Kernel))? {
            Held::Pointer { ty, trust, .. } => {
                self.pointer_at(address, Lent::Struct(Some(ty), trust))
            }
            _ => Ok(0),
        }
    }

    /// The kernel's struct with this name.
    pub(super) fn named(&self, name: &str, trust: Trust) -> Lent {
        Lent::Struct(self.settings.kernel.types().and_then(|btf| btf.find_struct(name)), trust)
    }

    /// The pointer in the field at `address`. It is the same each time.
    fn pointer_at(&mut self, address: u64, what: Lent) -> Result<u64, FaultKind> {
        if let Some(&known) = self.context.pointers.get(&address) {
            return Ok(known);
        }
        let (pointer, loan) = self.memory.loans.lend(what)?;
        if matches!(what, Lent::Socket(_)) && self.machine.framing.is_some() {
            loan.bytes.copy_from_slice(&self.machine.skb.sock.0);
        }
        self.context.pointers.insert(address, pointer);
        Ok(pointer)
    }
}
