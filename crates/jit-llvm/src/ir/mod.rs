//! Writes verified programs as LLVM IR.
//!
//! eBPF has no undefined behaviour, so the IR has no flag or attribute that the verifier has not
//! proven: no `inbounds`, no `nsw`, no `mustprogress`, and no value that may be `undef`.

mod alu;
mod blocks;
mod builder;
mod bulk;
mod callbacks;
mod calls;
mod copy_loop;
mod cuts;
mod formula;
mod function;
mod heap;
mod lines;
mod memory;
mod pieces;
mod regs;
mod run;
mod table;
mod tail;

use std::collections::{BTreeSet, HashMap};
use std::fmt::Write;

use kopsc_isa::{FuncId, IdVec, MapId};
use kopsc_platform::{Export, Import, MissingField};
use kopsc_sfi::{Confined, Run};

use self::function::{Function, Signature, Unit};
use self::regs::Kind;
use crate::Settings;
use crate::target::Target;

/// An object's programs as IR.
pub(crate) struct Module {
    pub text: String,
    /// Every symbol that the code may leave undefined.
    pub imports: BTreeSet<Import>,
    /// The program that each entry symbol stands for.
    pub entries: HashMap<String, String>,
}

/// What functions refer to, which is declared once after them.
#[derive(Default)]
struct Uses {
    imports: BTreeSet<Import>,
    /// The kinds of the arguments and of the result of each imported function.
    signatures: HashMap<Import, (Vec<Kind>, Kind)>,
    declarations: BTreeSet<String>,
    constants: BTreeSet<MapId>,
    lines: lines::Lines,
}

pub(crate) fn translate(
    programs: &[Confined],
    only: Option<usize>,
    settings: Settings,
    target: &Target,
) -> Result<Module, MissingField> {
    let mut text = target.heading();
    let (mut uses, mut entries) = (Uses::default(), HashMap::new());
    let chosen = programs.iter().enumerate().filter(|it| only.is_none_or(|only| only == it.0));
    for (index, confined) in chosen {
        for run in confined.runs() {
            text += &translate_run(confined, index, run, settings, &mut uses)?;
            if !confined.is_gated() {
                entries
                    .insert(confined.entry_symbol(index, run.root), confined.entry_name(run.root));
            }
        }
    }
    // One program leaves the object's constants undefined, and still knows what they hold.
    let linkage = if only.is_some() { "available_externally" } else { "" };
    for (program, &map) in
        programs.first().into_iter().flat_map(|p| uses.constants.iter().map(move |map| (p, map)))
    {
        let bytes = program.original().object().maps[map].constants().unwrap_or_default();
        constants(&mut text, linkage, map, bytes);
        uses.imports.insert(Import::Storage(map));
    }
    uses.declarations.iter().for_each(|line| text += &format!("{line}\n"));
    text += &target.attributes(settings.small_frames);
    text += &uses.lines.metadata();
    text += &memory::metadata();
    text += bulk::METADATA;
    text += run::METADATA;
    uses.imports.extend(Export::of(target.arch).iter().copied().map(Import::Export));
    Ok(Module { text, imports: uses.imports, entries })
}

fn translate_run(
    confined: &Confined,
    index: usize,
    run: &Run,
    settings: Settings,
    uses: &mut Uses,
) -> Result<String, MissingField> {
    let (program, mut text) = (confined.lowered(), String::new());
    let signature = |id| Signature::of(program, id, confined.symbol(index, run.root, id));
    let signatures: IdVec<_, _> = program.code().functions().ids().map(signature).collect();
    let keeps_loops = bulk::may_copy_stack(confined);
    let unit = Unit { confined, index, signatures: &signatures, settings, keeps_loops };
    for &id in &run.functions {
        text += &Function::new(unit, id, uses).translate()?;
    }
    if run.root != FuncId::ENTRY {
        text += &Function::new(unit, run.root, uses).later(&confined.entry_symbol(index, run.root));
    }
    let Some(gate) = confined.gate(index, run.root) else { return Ok(text) };
    for callback in gate.callbacks.iter().filter(|it| run.functions.contains(&it.function)) {
        text += &Function::new(unit, callback.function, uses).behind_helper(callback);
    }
    if let Some((id, symbol)) = confined.on_cancel().zip(gate.on_cancel) {
        text += &Function::new(unit, id, uses).after_cancellation(&symbol);
    }
    Ok(text)
}

fn constants(text: &mut String, linkage: &str, map: MapId, bytes: &[u8]) {
    let (name, size) = (Import::Storage(map), bytes.len());
    let _ = write!(text, "@{name} = {linkage} hidden constant [{size} x i8] c\"");
    for byte in bytes {
        let _ = write!(text, "\\{byte:02x}");
    }
    text.push_str("\", align 8\n");
}
