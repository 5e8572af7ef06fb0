//! Calls, inlined lookups, and the addresses that come from the host.

use kopsc_isa::{Address, FuncId, InsnId, MapId, Reg, Size};
use kopsc_lower::{Callback, HelperCall, rewrite};
use kopsc_platform::cancel::{Release, Service};
use kopsc_platform::rewrite::{Inline, Rewrite};
use kopsc_platform::{Arch, Arg, Export, Helper, Import, MissingField, Ret, Storage};
use kopsc_verifier::Memory;

use super::builder::{Val, def, put};
use super::function::Function;
use super::memory::INVARIANT;
use super::regs::Kind;

/// LLVM's address space for `%gs`.
const PER_CPU: &str = "addrspace(256)";

fn argument_kind(arg: Arg) -> Kind {
    Kind::of(!matches!(arg, Arg::Number | Arg::Size(_) | Arg::RecordSize))
}

impl Function<'_, '_> {
    pub fn declare(&mut self, import: Import, declaration: impl FnOnce() -> String) {
        if self.uses.imports.insert(import) {
            self.uses.declarations.insert(declaration());
        }
    }

    pub fn cell(&mut self, import: Import) -> Val {
        self.declare(import, || format!("@{import} = external hidden constant ptr, align 8"));
        // A per-CPU variable may be the first.
        let may_be_null =
            matches!(import, Import::Meta(_) | Import::Symbol(_) | Import::StubId(_) | Import::Hot);
        let nonnull = if may_be_null { "" } else { ", !nonnull !{}" };
        def!(self.out, "load ptr, ptr @{import}, align 8, {INVARIANT}{nonnull}")
    }

    pub fn map_address(&mut self, dst: Reg, map: MapId) {
        let address = self.cell(Import::Map(map));
        self.regs.set(dst, Kind::Ptr, address);
    }

    pub fn global_address(&mut self, dst: Reg, map: MapId, offset: u32) {
        let start = self.global_start(map);
        let address = self.out.offset(start, Val::Int(offset.into()));
        self.regs.set(dst, Kind::Ptr, address);
    }

    /// The address of a map's only value.
    pub fn global_start(&mut self, map: MapId) -> Val {
        if self.program.object().maps[map].constants().is_none() {
            return self.cell(Import::Storage(map));
        }
        self.uses.constants.insert(map);
        def!(self.out, "getelementptr i8, ptr @{}, i64 0", Import::Storage(map))
    }

    fn arguments(&mut self, kinds: &[Kind]) -> Vec<(Kind, Val)> {
        Reg::ARGS.into_iter().zip(kinds).map(|(reg, &kind)| (kind, self.get(reg, kind))).collect()
    }

    pub fn call_local(&mut self, callee: FuncId) {
        let signature = &self.signatures[callee];
        let arguments = self.arguments(&signature.arguments);
        let result = self.call_function(callee, &arguments, signature.result);
        self.regs.set(Reg::R0, signature.result, result);
        if self.confined.throws(callee) {
            self.pass_on_exception();
        }
    }

    /// Calls a function of the program, and touches no register. An argument that is not given is 0.
    pub fn call_function(&mut self, callee: FuncId, given: &[(Kind, Val)], wanted: Kind) -> Val {
        let signature = &self.signatures[callee];
        let mut arguments = Vec::new();
        for (index, &kind) in signature.arguments.iter().enumerate() {
            let (from, value) = given.get(index).copied().unwrap_or((kind, kind.zero()));
            arguments.push(format!("{} {}", kind.ty(), from.convert(&mut self.out, value, kind)));
        }
        arguments.extend(self.record_argument());
        let (ty, arguments) = (signature.result.ty(), arguments.join(", "));
        let result = self.lending_countdown(self.confined.polls.counts(callee), |this| {
            def!(this.out, "call {ty} @{}({arguments})", signature.symbol)
        });
        signature.result.convert(&mut self.out, result, wanted)
    }

    pub fn call_helper(&mut self, at: InsnId) -> Result<(), MissingField> {
        match HelperCall::new(self.program, at) {
            HelperCall::ArrayLookup { map, storage } => self.array_lookup(at, map, storage),
            HelperCall::Call { row, callback } => self.call_plain(at, row, callback)?,
            HelperCall::Service { service, arguments } => self.call_service(service, arguments),
            HelperCall::Tail => self.tail_call(at),
            HelperCall::Throw => self.throw(),
            HelperCall::Cancel(cause) => {
                let always = def!(self.out, "icmp eq i64 0, 0");
                self.cancel_with(cause, always);
            }
            HelperCall::Loop(callback) => self.repeat(at, callback),
            HelperCall::Claim => self.claim(at),
            HelperCall::Settle => self.settle(at),
            HelperCall::Relax => self.relax(),
        }
        Ok(())
    }

    fn call_plain(
        &mut self,
        at: InsnId,
        row: &'static Helper,
        callback: Option<Callback>,
    ) -> Result<(), MissingField> {
        let formula =
            rewrite::call(self.program, self.index as u32, at, row, self.settings.layouts)?;
        callback.into_iter().for_each(|callback| self.pass_callback(callback));
        self.buffers(at).iter().for_each(|buffer| self.lend_buffer(buffer));
        let mut kinds = Vec::from_iter(row.args.iter().copied().map(argument_kind));
        kinds.resize(Reg::ARGS.len(), Kind::Int);
        let kind = Kind::of(matches!(row.ret, Ret::ValueOrNull | Ret::RecordOrNull));
        let (arguments, slots) = (self.arguments(&kinds), self.confined.slots.of(at));
        let held = slots.as_ref().map(|slots| match slots.kind {
            Release::Section(_) => Val::Int(1),
            _ => self.get(Reg::ARGS[0], Kind::Int),
        });
        let slots = slots.zip(held);
        if let Some((slots, held)) = slots.as_ref().filter(|it| !it.0.takes) {
            self.replace_slot(slots, *held, Val::Int(0));
        }
        let is_lent = matches!(callback, Some(Callback::Lent { data: Some(_), .. }));
        // An iterator is on the stack, where nothing else changes it.
        let is_count = matches!(
            row.rewrite,
            Rewrite::Inline(Inline::StartCount | Inline::NextCount | Inline::EndCount)
        );
        let memory = is_count.then_some(Memory::Stack);
        let result = self
            .lending_countdown(is_lent, |this| this.formula(&formula, &arguments, memory, kind));
        self.regs.set(Reg::R0, kind, result);
        if let Some((slots, held)) = slots.filter(|it| it.0.takes) {
            let is_given = matches!(slots.kind, Release::Lock | Release::Section(_));
            let resource = if is_given { held } else { self.get(Reg::R0, Kind::Int) };
            self.replace_slot(&slots, Val::Int(0), resource);
        }
        if is_lent {
            self.cancel_after_callback();
        }
        Ok(())
    }

    /// If the packet has no such bytes, the function returns 0.
    pub fn load_packet(
        &mut self,
        size: Size,
        index: Option<Reg>,
        offset: i32,
    ) -> Result<(), MissingField> {
        let index = index.map_or(Val::Int(0), |index| self.get(index, Kind::Int));
        let place = def!(self.out, "add i64 {index}, {offset}");
        let inputs = [(Kind::Ptr, self.get(Reg::R6, Kind::Ptr)), (Kind::Int, place)];
        let formula = rewrite::load_packet(size, self.settings.layouts)?;
        let value = self.formula(&formula, &inputs, None, Kind::Int);
        let is_missing = def!(self.out, "icmp slt i64 {value}, 0");
        self.return_if(is_missing, |this| this.signatures[this.id].result.zero());
        self.regs.set(Reg::R0, Kind::Int, value);
        Ok(())
    }

    fn call_service(&mut self, service: Service, count: usize) {
        let mut arguments = self.arguments(&vec![Kind::Int; count]);
        arguments[0] = (Kind::Ptr, self.cell(Import::Control(self.index as u32)));
        let result = self.call_import(Import::Service(service), &arguments, Kind::Int);
        self.regs.set(Reg::R0, Kind::Int, result);
    }

    pub fn call_import(&mut self, import: Import, arguments: &[(Kind, Val)], result: Kind) -> Val {
        // Calls may differ in which of their numbers are pointers, and the first decides.
        let own = || (arguments.iter().map(|argument| argument.0).collect(), result);
        let (kinds, declared) = self.uses.signatures.entry(import).or_insert_with(own).clone();
        assert_eq!(kinds.len(), arguments.len(), "all calls of `{import}` have as many arguments");
        self.declare(import, || {
            let types: Vec<&str> = kinds.iter().map(|kind| kind.ty()).collect();
            format!("declare hidden {} @{import}({}) nounwind", declared.ty(), types.join(", "))
        });
        let each = arguments.iter().zip(kinds).map(|(&(from, value), kind)| {
            format!("{} {}", kind.ty(), from.convert(&mut self.out, value, kind))
        });
        let arguments = each.collect::<Vec<_>>().join(", ");
        let value = def!(self.out, "call {} @{import}({arguments})", declared.ty());
        declared.convert(&mut self.out, value, result)
    }

    fn array_lookup(&mut self, at: InsnId, map: MapId, storage: Storage) {
        let def = &self.program.object().maps[map].def;
        let key = Address { base: Reg::ARGS[1], offset: 0 };
        let place = self.place_of_many(at, key);
        let key = self.load_from(place, "i32");
        let index = def!(self.out, "zext i32 {key} to i64");
        let is_present = def!(self.out, "icmp ult i64 {index}, {}", def.max_entries);
        let label = self.out.fresh();
        put!(self.out, "br i1 {is_present}, label %present{label}, label %absent{label}");
        put!(self.out, "present{label}:");
        let base = self.cell(Import::Storage(map));

        let value = match storage {
            Storage::Flat => {
                def!(self.out, "getelementptr [{} x i8], ptr {base}, i64 {index}", def.stride())
            }
            Storage::PerCpu => self.this_cpu_value(base, index),
        };
        // The index is in range here.
        self.assume_real(value);
        put!(self.out, "br label %found{label}");
        put!(self.out, "absent{label}:");
        put!(self.out, "br label %found{label}");
        put!(self.out, "found{label}:");
        let result = def!(self.out, "phi ptr [{value}, %present{label}], [null, %absent{label}]");
        self.regs.set(Reg::R0, Kind::Ptr, result);
    }

    /// Says that a pointer is not NULL.
    pub fn assume_real(&mut self, pointer: Val) {
        let is_real = def!(self.out, "icmp ne ptr {pointer}, null");
        self.uses.declarations.insert("declare void @llvm.assume(i1)".into());
        put!(self.out, "call void @llvm.assume(i1 {is_real})");
    }

    fn this_cpu_value(&mut self, pointers: Val, index: Val) -> Val {
        let slot = def!(self.out, "getelementptr ptr, ptr {pointers}, i64 {index}");
        let pointer = def!(self.out, "load i64, ptr {slot}, align 8, {INVARIANT}");
        let offset = self.this_cpu_offset();
        let address = def!(self.out, "add i64 {pointer}, {offset}");
        def!(self.out, "inttoptr i64 {address} to ptr")
    }

    /// A program does not migrate while it runs, so its CPU's offset never changes.
    pub fn this_cpu_offset(&mut self) -> Val {
        match self.settings.cpu.arch() {
            Arch::X86_64 => {
                let import = Import::Export(Export::ThisCpuOffset);
                self.declare(import, || {
                    format!("@{import} = external hidden {PER_CPU} global i64, align 8")
                });
                def!(self.out, "load i64, ptr {PER_CPU} @{import}, align 8, {INVARIANT}")
            }
            Arch::Aarch64 => {
                self.uses.declarations.insert("declare ptr @llvm.thread.pointer()".into());
                let register = def!(self.out, "call ptr @llvm.thread.pointer()");
                def!(self.out, "ptrtoint ptr {register} to i64")
            }
        }
    }
}
