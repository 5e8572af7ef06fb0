//! Gives each program a copy of the functions that it calls.

use std::collections::HashMap;

use kopsc_btf::Btf;
use kopsc_isa::{Id, InsnId, Slot};
use kopsc_platform::ProgramType;

use super::code::Code;
use super::file::{File, Place, damaged};
use super::functions::{Function, Functions};
use super::struct_ops::Members;
use super::{MAX_LINKED_INSNS, ReadError, Result, signature};
use crate::{Param, Program, Signature, Unlinked, debug};

pub(super) struct Linker<'a> {
    file: &'a File<'a>,
    code: &'a Code,
    functions: &'a Functions,
    btf: &'a Btf,
    members: &'a Members,
    /// The functions that may be callbacks.
    named: HashMap<&'a str, Place>,
    room: usize,
}

/// A program in the making.
struct Linked {
    program: Program,
    starts: HashMap<Place, InsnId>,
    /// The instructions that name a function and lack its distance, last first.
    calls: Vec<(InsnId, Place)>,
}

impl<'a> Linker<'a> {
    pub fn new(
        file: &'a File,
        code: &'a Code,
        functions: &'a Functions,
        btf: &'a Btf,
        members: &'a Members,
    ) -> Self {
        let mut named: Vec<_> = functions.by_start.iter().filter(|(_, f)| !f.is_program).collect();
        // Of several with one name, the last counts.
        named.sort_by_key(|(_, function)| function.is_global);
        let named = named.iter().map(|&(&place, function)| (&*function.name, place)).collect();
        Self { file, code, functions, btf, members, named, room: MAX_LINKED_INSNS }
    }

    pub fn programs(mut self) -> Result<Vec<Program>> {
        let entries = self.functions.by_start.iter().filter(|(_, function)| function.is_program);
        entries.map(|(&place, function)| self.program(place, function)).collect()
    }

    fn program(&mut self, place: Place, entry: &Function) -> Result<Program> {
        let section = self.file.sections[place.0].plain_name();
        let program = Program {
            name: entry.name.clone(),
            section: section.into(),
            big_endian: self.file.big_endian,
            signature: entry.ty.map(|ty| signature::of(self.btf, ty)).transpose()?.flatten(),
            has_function_types: entry.ty.is_some(),
            ..Program::default()
        };
        let mut linked = Linked { program, starts: HashMap::new(), calls: Vec::new() };
        self.append_with_callees(place, &mut linked)?;
        if let Some(ty) = entry.ty {
            let named = |prefix| signature::callbacks(self.btf, ty, prefix);
            let (on_throw, on_cancel) = (named("exception_callback:")?, named("kflex_on_cancel:")?);
            self.add_exception_callback(&on_throw, &mut linked)?;
            self.add_cancel_callback(on_cancel, &mut linked)?;
        }
        let mut program = linked.program;
        program.set_type(section);
        if program.hook.is_some_and(|hook| hook.program_type == ProgramType::StructOps) {
            self.set_member(place, &mut program);
        }
        Ok(program)
    }

    fn add_exception_callback(&mut self, names: &[&str], linked: &mut Linked) -> Result<()> {
        let message = match *names {
            [] => return Ok(()),
            [name] => match self.named.get(name) {
                Some(&place) if self.functions.by_start[&place].is_global => {
                    let start = self.append_with_callees(place, linked)?;
                    linked.program.exception_callback = Some(start);
                    return Ok(());
                }
                _ => format!("the exception callback `{name}` is not a global function"),
            },
            _ => "the program has several exception callbacks".into(),
        };
        refuse(&mut linked.program, message, "name one global function in `__exception_cb`");
        Ok(())
    }

    fn add_cancel_callback(&mut self, mut names: Vec<&str>, linked: &mut Linked) -> Result<()> {
        names.dedup();
        let message = match (&*names, names.first().and_then(|name| self.named.get(name))) {
            ([], _) => return Ok(()),
            ([name], None) => {
                format!("the object has no function `{name}` to call on cancellation")
            }
            ([name], Some(&place)) => {
                let ty = self.functions.by_start[&place].ty;
                let found = ty.map(|ty| signature::of(self.btf, ty)).transpose()?.flatten();
                if found == Some(Signature { params: vec![Param::Number], is_void: false }) {
                    linked.program.cancel_callback = Some(self.append_with_callees(place, linked)?);
                    return Ok(());
                }
                format!("the cancel callback `{name}` does not take and return a number")
            }
            _ => "the program has several cancel callbacks".into(),
        };
        let help = "name one function `int f(int verdict)` in `kflex_on_cancel`; the compiler \
                    drops a static one unless it is `__attribute__((used))`";
        refuse(&mut linked.program, message, help);
        Ok(())
    }

    /// What follows the slash of a struct_ops section means nothing: the variables decide.
    fn set_member(&self, place: Place, program: &mut Program) {
        let mut members = self.members.get(&place).into_iter().flatten();
        program.target = members.next().cloned().unwrap_or_default();
        if let Some(other) = members.next() {
            let message = format!("the program implements both `{}` and `{other}`", program.target);
            refuse(program, message, "give each member a program of its own");
        }
    }

    /// Functions are appended depth first, as by libbpf, so that instruction numbers agree with
    /// those in the kernel's log.
    fn append_with_callees(&mut self, place: Place, linked: &mut Linked) -> Result<InsnId> {
        let first = self.append(place, linked)?;
        while let Some((at, callee)) = linked.calls.pop() {
            if self.functions.by_start.contains_key(&callee) {
                let start = self.append(callee, linked)?;
                linked.program.slots[at.index()].imm = start.0 as i32 - at.next().0 as i32;
            } else if linked.program.slots[at.index()].opcode == Slot::CALL {
                return Err(damaged("a call does not lead to the start of a function"));
            } else {
                let why = Unlinked::Unsupported("the address of a label".into());
                linked.program.unlinked.insert(at, why);
            }
        }
        Ok(first)
    }

    /// Appends a function unless the program has it already, and returns its start.
    fn append(&mut self, place: Place, linked: &mut Linked) -> Result<InsnId> {
        if let Some(&start) = linked.starts.get(&place) {
            return Ok(start);
        }
        let (function, code) = (&self.functions.by_start[&place], &self.code[&place.0]);
        let (program, own) = (&mut linked.program, || function.slots.clone());
        self.room = self.room.checked_sub(own().len()).ok_or(ReadError::TooMuchCode)?;
        let start = InsnId::new(program.slots.len());
        let moved = |index: &usize| InsnId::new(start.index() + index - function.slots.start);
        program.slots.extend(&code.slots[own()]);
        program.unlinked.extend(code.unlinked.range(own()).map(|(i, why)| (moved(i), why.clone())));
        program.relocated.extend(code.relocated.range(own()).map(moved));
        program.heap_addresses.extend(code.heap_addresses.range(own()).map(moved));
        program.needs_kernel_types |= code.from_kernel.range(own()).next().is_some();
        program.sources.functions.push((start, function.name.clone()));
        program.sources.addresses.push((start, debug::address(place.0, place.1)));
        if let Some(ty) = function.ty.filter(|_| function.is_global && start != InsnId(0)) {
            match signature::of(self.btf, ty)? {
                Some(found) => drop(program.globals.insert(start, found)),
                None => drop(program.unfit_globals.insert(start)),
            }
        }
        let lines = code.lines.range(own());
        program.sources.lines.extend(lines.map(|(i, source)| (moved(i), source.clone())));
        linked.calls.extend(code.callees.range(own()).rev().map(|(i, &callee)| (moved(i), callee)));
        linked.starts.insert(place, start);
        Ok(start)
    }
}

/// Makes a whole program an error, at its first instruction.
fn refuse(program: &mut Program, message: String, help: &str) {
    program.unlinked.insert(InsnId(0), Unlinked::Missing { message, help: help.into() });
}
