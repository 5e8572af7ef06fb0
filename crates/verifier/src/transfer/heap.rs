//! Accesses to the heap. Its pointers are numbers, which a guard confines at run time, so there is
//! no bound to prove. What is checked is that a back end can tell where to put the guards.

use kopsc_isa::Reg;

use super::{Result, Step};
use crate::domain::View;
use crate::state::{Number, Pointer, Region, Taint, Value, Voided};
use crate::{ErrorCode, Finding, Memory};

impl Step<'_> {
    /// The value as an address in the heap, if it is one.
    pub(super) fn heap_address(&self, value: &Value) -> Option<Number> {
        match value {
            Value::Number(number) if self.subject.has_heap() && value.taint().is_none() => {
                Some(*number)
            }
            _ => None,
        }
    }

    /// Notes an access through `base`, and says so, if it is to the heap.
    pub(super) fn touches_heap(&mut self, base: Reg) -> Result<bool> {
        let Some(address) = self.heap_address(&self.state[base]) else { return Ok(false) };
        self.see_base(&address);
        self.see_memory(Some(Memory::Heap))?;
        Ok(true)
    }

    pub(super) fn see_base(&mut self, address: &Number) {
        let range = self.state.narrowed(address).range(View::U64);
        self.facts.see_base(self.at, (range.lo as u64, range.hi as u64));
        self.facts.insns[self.at].offset_bits = u8::MAX;
    }

    /// Checks a value that may end up in the heap.
    pub(super) fn check_storable(&self, value: &Value) -> Result<()> {
        if value.taint() != Some(Taint::Address) || *value == Value::Void(Voided::Faulted) {
            return Ok(());
        }
        let message = match value.pointer() {
            Some(own) => {
                format!("this stores a pointer to {} in the heap", self.describe(own.region))
            }
            None => "this may store a kernel address in the heap".into(),
        };
        let mut finding = self.error(ErrorCode::Escape, message);
        // A function starts with its frame and its context.
        let is_made = |own: &&Pointer| !matches!(own.region, Region::Stack(_) | Region::Context);
        if let Some(pointer) = value.pointer().filter(is_made) {
            finding = finding.note(pointer.origin, "the pointer comes from here");
        }
        Err(finding
            .help("store a copy of the data, or a key or an offset by which to find it again"))
    }

    /// The fault of something that is in the heap on one path and not on another.
    #[cold]
    pub(super) fn mixed(&self, what: &str) -> Finding {
        let unused = kopsc_platform::heap::PAGE_BYTES;
        if self.facts.cancel.bases.get(&self.at).is_some_and(|base| base.1 < unused) {
            return self
                .error(ErrorCode::MaybeNull, "this pointer may be NULL")
                .help("compare the pointer with NULL before using it");
        }
        let message = format!("{what} the heap on one path, and other memory on another");
        self.error(ErrorCode::MixedMemory, message).help(
            "keep each pointer to one kind of memory: put a local variable that it may lead to in the heap, or mark a function that is given both kinds `__always_inline`",
        )
    }

    /// Why a number with this taint is no address.
    #[cold]
    pub(super) fn not_in_heap(&self, taint: Taint) -> Finding {
        match taint {
            Taint::Null | Taint::FromNull => self
                .error(ErrorCode::MaybeNull, "this pointer is NULL")
                .help("use the pointer only on the side of its check where it is not NULL"),
            Taint::Unwritten => self
                .error(ErrorCode::NotAPointer, "this address was read from stack that is never written")
                .help("give the variable a value first"),
            Taint::Derived | Taint::Address => self
                .error(ErrorCode::NotAPointer, "a number that comes from the kernel is used as an address")
                .help("it is no pointer to the heap; keep a kernel pointer whole and only add to it, or read through it with `bpf_probe_read_kernel`"),
        }
    }
}
