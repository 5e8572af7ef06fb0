//! Arguments that are plain memory, and their sizes.

use kopsc_isa::{FRAME_SIZE, Reg};
use kopsc_platform::{Access, Arg, Helper};

use super::Call;
use super::heap::Buffer;
use super::resident::DYNPTR_SIZE;
use crate::domain::{Range, View};
use crate::state::{Number, Pointer, Region, Tenure, Value, Voided};
use crate::transfer::memory::Span;
use crate::transfer::{Result, Step};
use crate::{ErrorCode, Finding};

/// Helpers take sizes as 32-bit numbers, some of them signed. Linux has the same limit.
const MAX_SIZE: i128 = 1 << 29;

impl Step<'_> {
    /// The argument at `index`, narrowed to the sizes that it is proven to have.
    pub(super) fn size(&mut self, row: &Helper, index: usize) -> Result<Number> {
        let Some(&Arg::Size(least)) = row.args.get(index) else {
            return Err(Finding::unsupported(self.at, "a buffer without a size"));
        };
        let size = *self.read_shared(kopsc_isa::Operand::Reg(Reg::ARGS[index]))?.bits();
        let bounds = self.state.bounds(&size);
        if !Range::new(0, MAX_SIZE).includes(bounds) {
            return Err(self
                .wrong("its size may be negative or huge")
                .about(self.at, Reg::ARGS[index])
                .help("keep the size in an unsigned variable, and first check that it is at most the buffer's"));
        }
        if bounds.lo < least.into() {
            return Err(match least {
                1 => self
                    .wrong("its size may be 0")
                    .about(self.at, Reg::ARGS[index])
                    .help("check that the size is not 0 first"),
                _ => self.wrong(format!("its size may be less than {least}")),
            });
        }
        Ok(Number { scalar: size.scalar.within(View::S64, bounds).unwrap_or(size.scalar), ..size })
    }

    pub(super) fn constant_size(&self, value: &Value) -> Result<u32> {
        let size = value.bits().scalar.as_constant().filter(|&size| i128::from(size) < MAX_SIZE);
        Ok(size.ok_or_else(|| {
            self.wrong("the size must be a constant")
                .help("ask for the most that you may need, as with `sizeof`")
        })? as u32)
    }

    pub(super) fn buffer(
        &mut self,
        row: &Helper,
        value: &Value,
        size: &Number,
        access: Access,
        call: &mut Call,
    ) -> Result<()> {
        if self.heap_address(value).is_some() {
            return self.heap_buffer(row, value, size, call);
        }
        let pointer = self.real_pointer(value)?;
        if pointer.region == Region::Packet && !self.subject.hook.passes_packet(row) {
            return Err(self
                .wrong("this helper does not take a pointer into the packet")
                .help("copy the bytes to a local variable, and pass that"));
        }
        call.takes_slice |= matches!(pointer.region, Region::Slice(slice) if slice.in_packet);
        self.lend(&pointer, size, access, call)
    }

    /// Checks that a call does not pull one argument from under another.
    pub(super) fn check_apart(&self, row: &Helper, call: &Call) -> Result<()> {
        let name = row.c_name();
        if call.moves_packet && call.takes_slice {
            return Err(self
                .wrong(format!("`{name}` may move the packet before it uses this slice of it"))
                .help("copy the bytes to the stack first"));
        }
        let Some((_, Some((depth, start)))) = call.resident else { return Ok(()) };
        let is_hit = |span: &Span| {
            let bytes = span.frame_bytes();
            span.region.frame() == Some(depth)
                && bytes.start.max(start) < bytes.end.min(start + DYNPTR_SIZE as i32)
        };
        if call.written.iter().any(is_hit) {
            return Err(self.wrong(format!("`{name}` may write over the dynptr that it is using")));
        }
        Ok(())
    }

    /// Only a load instruction survives a fault, so nothing else may touch what may be freed.
    pub(super) fn check_alive(&self, pointer: &Pointer) -> Result<()> {
        if !matches!(pointer.region, Region::Object { tenure: Tenure::Lapsed, .. }) {
            return Ok(());
        }
        Err(self
            .error(ErrorCode::Untrusted, "nothing is known to keep this object alive")
            .note(pointer.origin, "it comes from here")
            .help("read it and use it between `bpf_rcu_read_lock` and `bpf_rcu_read_unlock`"))
    }

    pub(super) fn lend(
        &mut self,
        pointer: &Pointer,
        size: &Number,
        access: Access,
        call: &mut Call,
    ) -> Result<()> {
        self.check_alive(pointer)?;
        let span = self.span(pointer, size, access)?;
        if self.subject.object.cancels() {
            let most = self.facts.cancel.lent.entry(self.at).or_default();
            *most = (self.state.bounds(size).hi.max(0) as u64).max(*most);
        }
        // A helper that fails leaves its buffer as it was, so a write never counts as the first.
        self.see_stack(&span, access, true);
        call.written.extend((access.writes() && span.region.frame().is_some()).then_some(span));
        Ok(())
    }

    pub(super) fn sized_buffer(
        &mut self,
        row: &Helper,
        index: usize,
        value: &Value,
        access: Access,
        call: &mut Call,
    ) -> Result<()> {
        let size = self.size(row, index + 1)?;
        call.size.get_or_insert(size);
        self.buffer(row, value, &size, access, call)
    }

    pub(super) fn optional_buffer(
        &mut self,
        row: &Helper,
        index: usize,
        value: &Value,
        access: Access,
        call: &mut Call,
    ) -> Result<()> {
        let size = self.size(row, index + 1)?;
        call.size.get_or_insert(size);
        let checked =
            if size.scalar.as_constant() == Some(0) { value.unless_null() } else { Some(*value) };
        call.buffer = checked.is_none().then_some(Buffer::Absent);
        checked.map_or(Ok(()), |value| self.buffer(row, &value, &size, access, call))
    }

    pub(super) fn fixed_buffer(
        &mut self,
        row: &Helper,
        value: &Value,
        (size, align): (u32, u32),
        access: Access,
        call: &mut Call,
    ) -> Result<()> {
        match self.heap_address(value) {
            Some(address) => self.check_aligned_in_heap(&address, align)?,
            None => self.check_aligned(&self.real_pointer(value)?, align, ErrorCode::Argument)?,
        }
        self.buffer(row, value, &Number::constant(size.into()), access, call)
    }

    pub(super) fn text(&self, value: &Value) -> Result<()> {
        let pointer = self.pointer_to(value, "a constant string")?;
        let Region::Value(map) = pointer.region else {
            return Err(self.expected("a constant string", pointer.region));
        };
        let constants = self.subject.object.maps[map].constants();
        let constants =
            constants.ok_or_else(|| self.expected("a constant string", pointer.region))?;
        let starts = self.state.bounds(&pointer.offset);
        let last = usize::try_from(starts.hi).ok().filter(|_| starts.lo >= 0);
        match last.and_then(|last| constants.get(last..)) {
            Some(rest) if rest.contains(&0) => Ok(()),
            _ => Err(self.wrong("the string may not end inside its section")),
        }
    }

    /// The callee may read from this address on, so any stack bytes there must really be in memory.
    pub(in crate::transfer) fn expose(&mut self, value: &Value) {
        let bottom = -(FRAME_SIZE as i128);
        let (depths, from) = match *value {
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
}
