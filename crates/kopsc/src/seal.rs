//! Sealing: from bodies to code that can be entered and cancelled, as
//! [the contract](kopsc_platform::cancel) states.
//!
//! It works on finished machine code, so it is the same after both back ends, and the optimiser
//! never sees an edge that only a fault takes. The audit's survey tells what each function does, this
//! module picks what concerns each gate, and the target's emitter appends gates and pads. The bodies
//! stay where they are: only their references to pads are rewritten.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashSet};

use kopsc_audit::{SiteKind, Summary};
use kopsc_elf::{Native, NativeFunction, RelocKind, Section, Target};
use kopsc_isa::FuncId;
use kopsc_lower::sealing::{Body, Function, Kind, Sealing, Site};
use kopsc_platform::cancel::{Cause, Gate, Pad, Point};
use kopsc_platform::{Arch, Cpu, Import};

use crate::CompileError;

/// Adds the gates, pads and exception entries of the programs that have `gates`. Any access of
/// theirs `may_fault` if the object has a heap.
pub(crate) fn seal(
    mut native: Native,
    gates: &[Gate],
    may_fault: bool,
    cpu: Cpu,
) -> Result<Native, CompileError> {
    if gates.is_empty() {
        return Ok(native);
    }
    let summaries = kopsc_audit::survey(&native).map_err(CompileError::Audit)?;
    let survey = Survey { native: &native, summaries, may_fault };
    let programs: Result<Vec<_>, _> = gates.iter().map(|gate| survey.program(gate)).collect();
    let programs = programs.and_then(|programs| survey.check_ungated(gates).map(|()| programs));
    let programs = programs.map_err(CompileError::Seal)?;
    match native.arch {
        Arch::X86_64 => kopsc_jit_x86::seal(&mut native, &programs, cpu),
        Arch::Aarch64 => kopsc_jit_arm64::seal(&mut native, &programs, cpu)?,
    }
    native.faults.sort_by_key(|fault| fault.offset);
    Ok(native)
}

/// Resolves the references to the entries of callbacks, whose names `entry_name` gives.
pub(crate) fn link_entries(native: &mut Native, entry_name: impl Fn(u32, FuncId) -> String) {
    let mut relocs = std::mem::take(&mut native.relocs);
    relocs.retain_mut(|reloc| {
        let Target::Import(Import::Pad(Pad::Later(program, root))) = reloc.target else {
            return true;
        };
        // The audit refuses a reference that is left.
        let Some(entry) = native.entry(&entry_name(program, root)) else { return true };
        let place = i64::from(entry.offset) + reloc.addend;
        if reloc.kind == RelocKind::Relative32 {
            let distance = (place - i64::from(reloc.offset)) as i32;
            native.text[reloc.offset as usize..][..4].copy_from_slice(&distance.to_le_bytes());
            return false;
        }
        (reloc.target, reloc.addend) = (Target::Section(Section::Text), place);
        true
    });
    native.relocs = relocs;
}

/// A function is named by its index.
struct Survey<'a> {
    native: &'a Native,
    summaries: Vec<Summary>,
    may_fault: bool,
}

impl Survey<'_> {
    fn find(&self, symbol: &str) -> Result<usize, String> {
        let found = self.native.functions.iter().position(|function| function.name == symbol);
        found.ok_or_else(|| format!("it has no function `{symbol}`"))
    }

    fn start(&self, function: usize) -> u32 {
        self.native.functions[function].offset
    }

    fn reached(&self, root: usize) -> Vec<usize> {
        kopsc_audit::reached(root, |function| &self.summaries[function])
    }

    fn pads(&self, function: usize) -> impl Iterator<Item = Pad> {
        self.summaries[function].sites.iter().filter_map(|site| match site.kind {
            SiteKind::Pad(pad) => Some(pad),
            _ => None,
        })
    }

    /// The emitters drop the references to pads that no body reaches, so nothing else may.
    fn check_ungated(&self, gates: &[Gate]) -> Result<(), String> {
        let functions = &self.native.functions;
        let is_root = |function: &NativeFunction| {
            function.entry_of.is_some()
                || gates.iter().any(|gate| gate.on_cancel.as_ref() == Some(&function.name))
        };
        let mut roots = (0..functions.len()).filter(|&index| is_root(&functions[index]));
        let has_pad = |function| self.pads(function).any(|pad| !matches!(pad, Pad::Later(..)));
        match roots.find(|&root| self.reached(root).into_iter().any(has_pad)) {
            Some(root) => Err(format!("`{}` reaches a pad, and has no gate", functions[root].name)),
            None => Ok(()),
        }
    }

    fn program<'g>(&self, gate: &'g Gate) -> Result<Sealing<'g>, String> {
        let entry = self.find(&gate.body)?;
        // The callbacks that were found, and the functions with callees before their callers.
        let (mut callbacks, mut order) = (BTreeMap::new(), Vec::new());
        let (mut pending, mut seen) = (vec![entry], HashSet::new());
        while let Some(body) = pending.pop() {
            for function in self.reached(body).into_iter().rev().filter(|&it| seen.insert(it)) {
                self.check_owner(function, gate)?;
                order.push(function);
                for pad in self.pads(function) {
                    let Pad::Callback(number) = pad else { continue };
                    let callback = gate.callbacks.get(number as usize);
                    let callback = callback.ok_or(format!("it has no callback {number}"))?;
                    let body = self.find(&callback.body)?;
                    pending
                        .extend(callbacks.insert(number as usize, body).is_none().then_some(body));
                }
            }
        }
        let (mut functions, mut cancelling) = (Vec::new(), HashSet::new());
        for function in order {
            let sites = self.sites(function, &cancelling);
            if sites.iter().any(|site| !matches!(site.kind, Kind::Callback(_))) {
                cancelling.insert(function);
            }
            functions.push(Function { start: self.start(function), sites });
        }
        functions.reverse();
        let mut body = self.body(entry, &cancelling);
        body.needs_record |= !gate.slots.is_empty() || !callbacks.is_empty();
        let callback = |number| callbacks.get(&number).map(|&body| self.body(body, &cancelling));
        let on_cancel = gate.on_cancel.as_deref().map(|symbol| self.find(symbol)).transpose()?;
        Ok(Sealing {
            gate,
            body,
            callbacks: (0..gate.callbacks.len()).map(callback).collect(),
            on_cancel: on_cancel.map(|function| self.start(function)),
            functions,
        })
    }

    /// Pads belong to one program, so no function can serve two.
    fn check_owner(&self, function: usize, gate: &Gate) -> Result<(), String> {
        let function = &self.native.functions[function];
        match function.program() == Some(gate.program as usize) {
            true => Ok(()),
            false => Err(format!("`{}` is behind the gate of another program", function.name)),
        }
    }

    fn body(&self, function: usize, cancelling: &HashSet<usize>) -> Body {
        let behind = self.reached(function);
        let polls = |function| self.pads(function).any(|pad| pad == Pad::Poll);
        Body {
            start: self.start(function),
            written: behind.iter().fold(0, |all, &it| all | self.summaries[it].written),
            needs_record: behind.iter().any(|&it| self.summaries[it].reads_record || polls(it)),
            can_cancel: cancelling.contains(&function),
        }
    }

    /// `cancelling` has those of its callees that can be cancelled.
    fn sites(&self, function: usize, cancelling: &HashSet<usize>) -> Vec<Site> {
        let sites = self.summaries[function].sites.iter().filter_map(|site| {
            let point = |cause| self.point(cause, function, site.offset);
            let kind = match site.kind {
                SiteKind::Access if self.may_fault && !self.is_probe(site.offset) => {
                    Kind::Fault(point(Cause::Fault))
                }
                SiteKind::Pad(Pad::Poll) => Kind::Poll(point(Cause::Time)),
                SiteKind::Pad(Pad::Cancel(cause)) => Kind::Cancel(point(cause)),
                SiteKind::Pad(Pad::Callback(number)) => Kind::Callback(number as usize),
                SiteKind::Call(callee) if cancelling.contains(&callee) => {
                    Kind::Call(self.start(callee))
                }
                _ => return None,
            };
            Some(Site { start: site.offset, end: site.end, depth: site.depth, kind })
        });
        sites.collect()
    }

    fn is_probe(&self, offset: u32) -> bool {
        self.native.faults.binary_search_by_key(&offset, |fault| fault.offset).is_ok()
    }

    fn point(&self, cause: Cause, function: usize, offset: u32) -> Point {
        let origins = &self.native.origins;
        let earlier = &origins[..origins.partition_point(|origin| origin.offset <= offset)];
        let origin = earlier.last().filter(|origin| origin.offset >= self.start(function));
        Point { cause, insn: origin.and_then(|origin| origin.insn) }
    }
}
