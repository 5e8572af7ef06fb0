//! Arguments that lie in the heap, and the calls that serve it.

use kopsc_isa::Reg;
use kopsc_platform::{Access, Arg, Helper, MapType};

use super::Call;
use crate::limits::{MAX_CLAIMS, MAX_HEAP_BUFFER};
use crate::state::{Held, Number, Region, Resource, Value};
use crate::transfer::{Next, Result, Step};
use crate::{Agreed, ErrorCode, Finding};

const COPY: &str = "copy the bytes to a local variable or a map value, and pass that";

/// An argument that a back end may have to guard.
#[derive(Clone, Copy)]
pub(super) enum Buffer {
    /// At least and at most so many bytes of the heap.
    Heap(u64, u64),
    /// NULL with a size of 0, for which any address may stand.
    Absent,
}

impl Step<'_> {
    pub(super) fn heap_buffer(
        &mut self,
        row: &Helper,
        value: &Value,
        size: &Number,
        call: &mut Call,
    ) -> Result<()> {
        let (arg, sizes) = (row.args[call.index], self.state.bounds(size));
        if value.is_zero() {
            return Err(self.not_a_pointer(value));
        }
        if !row.takes_heap(call.index, self.map_of(call).ok().map(|map| map.1.def.map_type)) {
            return Err(self.wrong("it may not lie in the heap").help(COPY));
        }
        if matches!(arg, Arg::OrNull(_)) && value.bits().scalar.contains(0) {
            return Err(self
                .error(ErrorCode::MaybeNull, "this pointer to the heap may be NULL")
                .help("compare it with NULL, and make a call of its own for each case"));
        }
        if sizes.hi > MAX_HEAP_BUFFER.into() {
            return Err(self
                .wrong(format!("a buffer in the heap may have at most {MAX_HEAP_BUFFER} bytes"))
                .help("first check the size against a constant"));
        }
        call.buffer = Some(Buffer::Heap(sizes.lo.max(0) as u64, sizes.hi.max(0) as u64));
        Ok(())
    }

    /// The heap starts at a page, so an address in it is aligned as its number is.
    pub(super) fn check_aligned_in_heap(&self, address: &Number, align: u32) -> Result<()> {
        if address.scalar.bits().possible().is_multiple_of(align.max(1).into()) {
            return Ok(());
        }
        Err(self
            .wrong(format!("this address in the heap may not be a multiple of {align}"))
            .help(COPY))
    }

    /// Notes whether the argument that was just checked lies in the heap, on which all paths must
    /// agree.
    pub(super) fn see_argument(&mut self, row: &Helper, call: &Call) -> Result<()> {
        if !self.subject.has_heap() {
            return Ok(());
        }
        let key = (self.at, Reg::ARGS[call.index]);
        let mut seen = self.facts.arguments.get(&key).copied().unwrap_or_default();
        let (least, most) = match call.buffer {
            Some(Buffer::Heap(least, most)) => (least, most),
            Some(Buffer::Absent) | None => (0, 0),
        };
        if !matches!(call.buffer, Some(Buffer::Absent)) {
            seen.in_heap.see(call.buffer.is_some());
        }
        let has_size = matches!(row.args.get(call.index + 1), Some(Arg::Size(_)));
        seen.size = has_size.then(|| Reg::ARGS[call.index + 1]);
        let all = seen.bytes.map_or((least, most), |old| (old.0.min(least), old.1.max(most)));
        seen.bytes = Some(all);
        match seen.in_heap {
            Agreed::Several => return Err(self.mixed("it is in")),
            Agreed::One(true) if !has_size && all.0 != all.1 => {
                let what = "a buffer in the heap whose size goes by which of several maps is given";
                return Err(Finding::unsupported(self.at, what).help(COPY));
            }
            _ => self.facts.arguments.insert(key, seen),
        };
        Ok(())
    }

    pub(super) fn heap_word(&mut self, index: usize, value: &Value) -> Result<()> {
        if self.touches_heap(Reg::ARGS[index])? {
            return Ok(());
        }
        let found = self.real_pointer(value)?.region;
        Err(self.expected("a word of the heap", found).help(
            "keep a `kflex_spinlock_t` in a global variable, or in memory from `kflex_malloc`",
        ))
    }

    pub(super) fn heap_map(&mut self, value: &Value, call: &mut Call) -> Result<()> {
        self.map_argument(value, &[MapType::ARENA], Access::Read, call)?;
        let own = self.subject.object.heap.as_ref().map(|heap| Region::Map(heap.map));
        self.base(value, "the object's arena", |region| Some(region) == own).map(drop)
    }

    /// Parts off the path on which a claim fails.
    pub(super) fn claim(&mut self) -> Result<Next> {
        if self.state.held.iter().filter(|held| held.is_claim()).count() == MAX_CLAIMS {
            let message = format!("more than {MAX_CLAIMS} kflex locks may be held at once");
            let latest = self.state.held.iter().rfind(|held| held.is_claim());
            return Err(Finding::new(
                ErrorCode::Lock,
                latest.map_or(self.at, Held::blamed),
                message,
            )
            .help("in a loop, release as many locks in each round as it takes"));
        }
        let word = self.state[Reg::ARGS[0]].bits().scalar.as_constant();
        self.spoil_arguments();
        self.state[Reg::R0] = Value::constant(0);
        let failed = self.state.clone();
        self.hold(Resource::Claim { call: self.at, word });
        Ok(Next::Twice(failed.into()))
    }

    pub(super) fn settle(&mut self) -> Result<()> {
        let latest = self.state.held.iter().rposition(Held::is_claim).ok_or_else(|| {
            self.error(ErrorCode::NotHeld, "this releases a kflex lock, and none may be held")
                .help("unlock once for each lock that was taken, and after `kflex_spin_trylock` only if it succeeded")
        })?;
        // What is left takes over the latest's story, if this is the word of an earlier one.
        let given = self.state[Reg::ARGS[0]].bits().scalar.as_constant();
        let is_its =
            |held: &Held| matches!(held.resource, Resource::Claim { word, .. } if word == given);
        let meant = self.state.held.iter().rposition(is_its).unwrap_or(latest);
        self.state.held[meant].resource = self.state.held[latest].resource;
        self.state.held.remove(latest);
        Ok(())
    }
}
