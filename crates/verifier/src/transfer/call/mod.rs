//! Calls to helpers and kfuncs. All that differs between them is in their rows of the platform's
//! tables. Every argument is checked before the call has any effect.

mod buffer;
mod callback;
mod effect;
mod global;
mod graph;
mod heap;
mod hidden;
mod kernel;
mod map;
mod resident;
mod result;

use kopsc_btf::TypeId;
use kopsc_elf::Extern;
use kopsc_isa::{FuncId, Insn, Reg};
use kopsc_platform::{
    Arg, Callback, Effect, Helper, Hook, Ret, helpers, is_gpl_compatible, kfuncs,
};

pub(crate) use self::callback::Round;
pub(crate) use self::global::Given;
use super::memory::Span;
use super::{Next, Result, Step};
use crate::limits::MAX_HELD;
use crate::state::{Held, Identity, Number, Pointer, Region, Resident, Resource, Value};
use crate::{ErrorCode, Finding};

/// What the arguments that have been checked say of a call.
#[derive(Default)]
struct Call {
    /// The map argument, or the map whose value holds the timer.
    map: Option<Pointer>,
    /// Whether the key is known to be in the map.
    key_is_present: bool,
    /// The first size of a buffer.
    size: Option<Number>,
    record_size: Option<u32>,
    /// What the call may write, which is forgotten.
    written: Vec<Span>,
    /// Whether a buffer is a slice that may lie in the packet.
    takes_slice: bool,
    moves_packet: bool,
    /// The index of the argument that is being checked.
    index: usize,
    /// What that is, if it is a plain buffer.
    buffer: Option<heap::Buffer>,
    /// What the first argument lives by.
    first_owner: Option<Identity>,
    released: Option<Identity>,
    /// The dynptr or iterator that is used, and where it lies if that is on the stack.
    resident: Option<(Pointer, Option<(u8, i32)>)>,
    /// A new dynptr or iterator, and the place for it.
    housed: Option<(Resident, u8, i32)>,
    /// The stack bytes that a slice may be copied to.
    copy: Option<(u8, i16)>,
    /// What the result points to, where an argument decides that.
    result: Option<Region>,
    /// The type of a root's elements, and the offset of their nodes.
    element: Option<(TypeId, u32)>,
    /// Whether what is released goes into a list or a tree.
    is_inserted: bool,
    /// Whether it is a per-CPU object that goes into a map.
    published: bool,
    cannot_fail: bool,
    /// The value whose lock is taken, or else released.
    lock: Option<(Pointer, bool)>,
    callback: Option<(FuncId, &'static Callback)>,
}

impl Step<'_> {
    pub(super) fn call(&mut self) -> Result<Next> {
        let (row, call) = self.check_call()?;
        for span in &call.written {
            self.forget(span);
            self.overwritten(span, row.gives_addresses);
        }
        self.effect_on_residents(row, &call);
        self.effect_on_graphs(&call);
        self.defer(&call)?;
        if let Some(owner) = call.released {
            self.state.release(owner, self.at);
        }
        if call.moves_packet {
            self.move_packet();
        }
        let mut next = self.effect(row.effect)?;
        self.spoil_arguments();
        // A node lies at an offset in its object, so no one value stands for it and for NULL.
        if let Ret::Node { .. } = row.ret {
            self.state[Reg::R0] = Value::constant(0);
            next = Next::Twice(self.state.clone().into());
        }
        self.state[Reg::R0] = self.result(row, &call)?;
        self.check_few_held()?;
        Ok(match (next, call.resident) {
            (Next::Instruction, Some((word, _))) if matches!(row.args, [Arg::NextOf(_)]) => {
                self.advance(&word)
            }
            (next, _) => next,
        })
    }

    fn check_call(&mut self) -> Result<(&'static Helper, Call)> {
        let row = self.row()?;
        if row.gpl_only && !is_gpl_compatible(&self.subject.object.license) {
            let message =
                format!("only programs under a GPL-compatible licence may call `{}`", row.c_name());
            let finding = self.error(ErrorCode::Helper, message).because_of("licence");
            self.tolerate(Err(
                finding.help("declare one: `char LICENSE[] SEC(\"license\") = \"GPL\";`")
            ))?;
        }
        if helpers::needs_heap(row.id) && !self.subject.has_heap() {
            let message = format!("`{}` needs a heap, and the object has none", row.c_name());
            let finding = self.error(ErrorCode::Helper, message).because_of("heap");
            return Err(finding.help("declare one, as with `kflex_heap(1);`"));
        }
        if !row.under_lock {
            self.tolerate(self.check_unlocked(|| format!("`{}`", row.c_name())))?;
        }
        if row.sleeps {
            self.check_may_sleep(|| format!("`{}`", row.c_name()))?;
        }
        if row.needs_run {
            self.check_in_run(|| format!("`{}`", row.c_name()))?;
        }
        let mut call = Call::default();
        for (index, &arg) in row.args.iter().enumerate() {
            self.argument(row, index, arg, &mut call).map_err(|mut finding| {
                let (number, name) = (index + 1, row.c_name());
                finding.message = format!("argument {number} of `{name}`: {}", finding.message);
                finding.about(self.at, Reg::ARGS[index])
            })?;
        }
        // A tail call that fails has moved nothing, and a dynptr's kind decides for it.
        call.moves_packet = row.moves_packet
            && row.effect != Effect::TailCall
            && call.resident.is_none_or(|(dynptr, _)| resident::may_be_skb(&dynptr));
        self.check_apart(row, &call)?;
        self.see_hidden(row, &call);
        Ok((row, call))
    }

    fn row(&mut self) -> Result<&'static Helper> {
        let insn = self.subject.code[self.at];
        // A helper's form goes by the program, also in a callback that differs from it.
        let is_helper = matches!(insn, Insn::CallHelper(_));
        let sleepable = if is_helper { self.subject.hook.sleepable } else { self.scope.sleepable };
        if let Some(row) = self.subject.row(&insn, sleepable) {
            let target = &self.subject.program.target;
            if matches!(insn, Insn::CallHelper(id) if !helpers::allows_target(self.hook(), target, id))
            {
                let message = format!("programs on `{target}` may not call `{}`", row.c_name());
                return Err(self.error(ErrorCode::Helper, message));
            }
            return Ok(self.for_map(insn).unwrap_or(row));
        }
        let (hook, program) = (self.hook(), self.subject.program);
        if let Some(row) = self.subject.row(&insn, true) {
            self.check_may_sleep(|| format!("`{}`", row.c_name()))?;
        }
        let forbidden = |name: &str| {
            let message =
                format!("programs in section `{}` may not call `{name}`", program.section);
            self.error(ErrorCode::Helper, message)
        };
        Err(match insn {
            Insn::CallHelper(id) => match (helpers::name(id), helpers::hooks_with(id)) {
                (None, _) => {
                    let message = format!("Linux 6.12 has no helper number {}", id.0 as i32);
                    self.error(ErrorCode::Helper, message)
                }
                (Some(name), _) if helpers::unmodelled(hook, id).is_some() => {
                    Finding::unsupported(self.at, format_args!("`bpf_{name}`"))
                }
                (Some(name), _) if hook.program_type.is_own() => {
                    let why = helpers::why_withheld(hook, id);
                    forbidden(&format!("bpf_{name}"))
                        .help(why.unwrap_or("only Linux's hooks have it"))
                }
                (Some(name), hooks) if hooks.is_empty() => forbidden(&format!("bpf_{name}")),
                (Some(name), hooks) => {
                    let more = if hooks.len() > 4 { " and others" } else { "" };
                    let some = hooks[..hooks.len().min(4)].join("`, `");
                    let kin = helpers::kin(hook, name)
                        .map(|own| format!("; this program has `{}`", own.c_name()));
                    let help = format!("it is for `{some}`{more}{}", kin.unwrap_or_default());
                    forbidden(&format!("bpf_{name}")).help(help)
                }
            },
            Insn::CallKernel(id) => match self.subject.object.externs.get(id) {
                Some(Extern::Function(name)) => match kfuncs::find(hook, &program.target, name) {
                    Err(kfuncs::Absent::NotForHook) => forbidden(name),
                    _ => Finding::unsupported(self.at, format_args!("the kfunc `{name}`")),
                },
                _ => self.error(ErrorCode::Undefined, "this call names no function of the kernel"),
            },
            _ => unreachable!("only calls have rows"),
        })
    }

    /// The row of a helper that takes other arguments with some types of map.
    fn for_map(&self, insn: Insn) -> Option<&'static Helper> {
        match (insn, self.state[Reg::ARGS[0]].pointer()?.region) {
            (Insn::CallHelper(id), Region::Map(map)) => {
                helpers::find_for_map(self.hook(), id, self.subject.object.maps[map].def.map_type)
            }
            _ => None,
        }
    }

    pub(super) fn hook(&self) -> Hook {
        Hook { sleepable: self.scope.sleepable, ..self.subject.hook }
    }

    fn check_unlocked(&self, callee: impl Fn() -> String) -> Result<()> {
        self.state.lock().map_or(Ok(()), |lock| {
            let message = format!("{} is called while a spin lock is held", callee());
            Err(self
                .error(ErrorCode::Lock, message)
                .blame(lock.since, "the lock is taken here")
                .help("make the call before taking the lock, or after releasing it"))
        })
    }

    fn check_may_sleep(&mut self, callee: impl Fn() -> String) -> Result<()> {
        self.scope.effects.sleeps = Some(self.at);
        let error =
            |why: &str| self.error(ErrorCode::Sleep, format!("{} may sleep, {why}", callee()));
        if !self.scope.sleepable {
            return Err(error(&format!("and this {} may not", self.scope.noun))
                .help("use a sleepable section, such as `uprobe.s`, `fentry.s` or `lsm.s`"));
        }
        self.state.held.iter().find(|held| held.forbids_sleep()).map_or(Ok(()), |held| {
            let noun = if held.is_callback() { "walk over a hash" } else { held.resource.noun() };
            Err(error(&format!("and the {noun} forbids that")).note(held.since, "it starts here"))
        })
    }

    fn check_in_run(&mut self, callee: impl Fn() -> String) -> Result<()> {
        self.scope.effects.needs_run = true;
        if self.scope.is_after_run {
            let message = format!("{} works only while the program's hook runs", callee());
            return Err(self.error(ErrorCode::Helper, message).help("call it before the callback"));
        }
        Ok(())
    }

    fn argument(&mut self, row: &Helper, index: usize, arg: Arg, call: &mut Call) -> Result<()> {
        let value = match arg {
            Arg::Unused | Arg::Optional | Arg::CallbackData => self.state[Reg::ARGS[index]],
            _ => self.read(Reg::ARGS[index])?,
        };
        if index == 0 && arg != Arg::Unused {
            let owned = value.pointer().filter(|p| !matches!(p.region, Region::Value(_)));
            call.first_owner = owned.map(|pointer| pointer.owner);
        }
        (call.index, call.buffer) = (index, None);
        self.check_argument(row, index, arg, &value, call)?;
        self.see_argument(row, call)
    }

    fn check_argument(
        &mut self,
        row: &Helper,
        index: usize,
        arg: Arg,
        value: &Value,
        call: &mut Call,
    ) -> Result<()> {
        match arg {
            // A size is checked with the buffer before it.
            Arg::Unused | Arg::CallbackData | Arg::Size(_) => Ok(()),
            Arg::Number | Arg::Optional => {
                self.expose(value);
                Ok(())
            }
            Arg::Zero if value.is_zero() => Ok(()),
            Arg::Zero => Err(self.wrong("it must be 0")),
            Arg::OrNull(inner) => value
                .unless_null()
                .map_or(Ok(()), |v| self.check_argument(row, index, *inner, &v, call)),
            Arg::Context => {
                self.base(value, "the context", |region| region == Region::Context).map(drop)
            }
            Arg::Map(types, access) => self.map_argument(value, types, access, call),
            Arg::Key => self.key(row, value, call),
            Arg::Value(access) => {
                let is_in_heap = self.heap_address(value).is_some();
                let size = self.map_of(call)?.1.def.value_buffer_size(is_in_heap);
                self.buffer(row, value, &Number::constant(size), access, call)
            }
            Arg::Timer | Arg::Workqueue => self.timer(value, arg == Arg::Timer, call),
            Arg::Buffer(access) => self.sized_buffer(row, index, value, access, call),
            Arg::BufferOrNull(access) => self.optional_buffer(row, index, value, access, call),
            Arg::Word(access) => self.fixed_buffer(row, value, (4, 4), access, call),
            Arg::Fixed { size, align, access } => {
                self.fixed_buffer(row, value, (size, align), access, call)
            }
            Arg::Text => self.text(value),
            Arg::RecordSize => self.constant_size(value).map(|size| call.record_size = Some(size)),
            Arg::ReleaseRecord => {
                let record =
                    self.base(value, "a reserved record", |r| matches!(r, Region::Record(_)))?;
                self.give_back(&record, Resource::Record, call)
            }
            Arg::Socket { full } => self.socket(value, full),
            Arg::AnySocket => self.any_socket(value),
            Arg::ReleaseSocket => {
                self.any_socket(value)?;
                self.give_back(&self.base(value, "a socket", |_| true)?, Resource::Socket, call)
            }
            Arg::Kernel { name, needs } => self.kernel_argument(value, name, needs),
            Arg::ReleaseKernel(name) => {
                self.kernel_reference(value, self.subject.types.named(name), call)
            }
            Arg::PerCpu => self.per_cpu(value, call),
            Arg::KernelType => self.kernel_type(value, call),
            Arg::Kptr => self.kptr(value, call),
            Arg::NewKptr => self.new_kptr(value, call),
            Arg::OwnType => {
                self.own_type(value, matches!(row.ret, Ret::NewObject { per_cpu: true }), call)
            }
            Arg::Lock | Arg::Unlock => self.lock(value, arg == Arg::Lock, call),
            Arg::Root(graph) => self.root(value, graph, call),
            Arg::InsertNode(_) => self.inserted_node(value, call),
            Arg::RemoveNode(_) => self.removed_node(value, call),
            Arg::DropObject { per_cpu } => self.dropped_object(value, per_cpu, call),
            Arg::Refcounted => self.refcounted(value, call),
            Arg::DynptrSource => self.dynptr_source(row, index, value, call),
            Arg::NewDynptr(kind) => self.lodging(value, Resident::Dynptr(kind), call),
            Arg::CloneDynptr => self.dynptr_clone(value, call),
            Arg::Dynptr(_) => self.any_dynptr(value, call).map(drop),
            Arg::ReleaseDynptr => self.released_dynptr(value, call),
            Arg::SliceBuffer => self.slice_buffer(index, value, call),
            Arg::NewIterator(kind) => self.new_iterator(value, kind, call),
            Arg::NextOf(kind) => self.iterator(value, kind, false, call),
            Arg::EndIterator(kind) => self.iterator(value, kind, true, call),
            Arg::Callback(callback) => self.callback(value, callback, call),
            Arg::HeapWord => self.heap_word(index, value),
            Arg::HeapValue => self.check_storable(value),
            Arg::Heap => self.heap_map(value, call),
        }
    }

    fn wrong(&self, message: impl Into<String>) -> Finding {
        self.error(ErrorCode::Argument, message)
    }

    fn expected(&self, what: &str, found: Region) -> Finding {
        self.wrong(format!("expected {what}, found a pointer to {}", self.describe(found)))
    }

    /// The value as a pointer that is not NULL.
    fn pointer_to(&self, value: &Value, what: &str) -> Result<Pointer> {
        match value {
            Value::Number(_) => {
                let found = match self.heap_address(value) {
                    _ if value.is_zero() => "NULL",
                    Some(_) => "a number or a pointer to the heap",
                    None => "a number",
                };
                Err(self.wrong(format!("expected {what}, found {found}")))
            }
            _ => self.real_pointer(value),
        }
    }

    /// The value as a pointer to the very start of a region of the `wanted` kind.
    fn base(&self, value: &Value, what: &str, wanted: impl Fn(Region) -> bool) -> Result<Pointer> {
        let pointer = self.pointer_to(value, what)?;
        if !wanted(pointer.region) {
            return Err(self.expected(what, pointer.region));
        }
        if pointer.offset.scalar.as_constant() != Some(0) {
            return Err(
                self.wrong(format!("expected {what}, found an address at an offset from it"))
            );
        }
        Ok(pointer)
    }

    /// Checks that the program holds what `pointer` lives by, which the call then takes over.
    fn give_back(&self, pointer: &Pointer, resource: Resource, call: &mut Call) -> Result<()> {
        if self.state.owner_of(pointer).is_none_or(|held| held.resource != resource) {
            let message = format!("the program may not own this {}", resource.noun());
            return Err(self
                .error(ErrorCode::NotHeld, message)
                .note(pointer.origin, "it comes from here"));
        }
        call.released = Some(pointer.owner);
        Ok(())
    }

    /// A loop with no bound could take ever more, and unwinding needs a place for each.
    fn check_few_held(&self) -> Result<()> {
        let held = &self.state.held;
        let is_past = held.len() > MAX_HELD && self.subject.object.cancels();
        held.last().filter(|_| is_past).map_or(Ok(()), |latest| {
            let (noun, (_, how)) = (latest.resource.noun(), latest.resource.ending());
            let message = format!("with this {noun}, more than {MAX_HELD} resources may be held");
            Err(self
                .error(ErrorCode::Leak, message)
                .help(format!("in a loop, {how} in each round")))
        })
    }

    fn hold(&mut self, resource: Resource) -> Identity {
        let identity = self.names.identity();
        self.state.held.push(Held { resource, identity, since: self.at });
        identity
    }

    pub fn spoil_arguments(&mut self) {
        Reg::ARGS.into_iter().for_each(|reg| self.state[reg] = Value::Unset);
    }
}
