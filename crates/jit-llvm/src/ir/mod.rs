//! Writes verified programs as LLVM IR.
//!
//! eBPF has no undefined behaviour, so the IR has no flag or attribute that the verifier has not
//! proven: no `inbounds`, no `nsw`, no `mustprogress`, and no value that may be `undef`.

mod alu;
mod builder;
mod calls;
mod function;
mod memory;
mod regs;
mod table;
mod wide;

use std::collections::{BTreeSet, HashMap};
use std::fmt::Write;

use kopsc_isa::{FuncId, IdVec, MapId};
use kopsc_platform::{Export, Import, MissingField};
use kopsc_verifier::Verified;

use self::function::{Function, Signature};
use crate::Settings;

pub(crate) const TRIPLE: &str = "x86_64-unknown-linux-gnu";
const DATA_LAYOUT: &str =
    "e-m:e-p270:32:32-p271:32:32-p272:64:64-i64:64-i128:128-f80:128-n8:16:32:64-S128";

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
    declarations: BTreeSet<String>,
    constants: BTreeSet<MapId>,
}

pub(crate) fn translate(programs: &[Verified], settings: Settings) -> Result<Module, MissingField> {
    let mut text =
        format!("target datalayout = \"{DATA_LAYOUT}\"\ntarget triple = \"{TRIPLE}\"\n\n");
    let (mut uses, mut entries) = (Uses::default(), HashMap::new());
    for (index, program) in programs.iter().enumerate() {
        let signatures: IdVec<_, _> = program
            .code()
            .functions()
            .ids()
            .map(|id| Signature::of(program, id, symbol(program, index, id)))
            .collect();
        for (id, function) in program.code().functions().iter() {
            if program.facts().insns[function.start].reached {
                text +=
                    &Function::new(program, id, &signatures, settings, &mut uses).translate()?;
            }
        }
        entries.insert(signatures[FuncId::ENTRY].symbol.clone(), program.program().name.clone());
    }
    for (program, &map) in
        programs.first().into_iter().flat_map(|p| uses.constants.iter().map(move |map| (p, map)))
    {
        constants(&mut text, map, program.object().maps[map].constants().unwrap_or_default());
    }
    uses.declarations.iter().for_each(|line| text += &format!("{line}\n"));
    text += &attributes(settings);
    text += &memory::metadata();
    uses.imports.extend(Export::ALL.map(Import::Export));
    Ok(Module { text, imports: uses.imports, entries })
}

/// A name for backtraces and profiles that is unique, and plain whatever the object holds.
fn symbol(program: &Verified, index: usize, id: FuncId) -> String {
    let start = program.code().functions()[id].start;
    let name = program.program().sources.function(start).unwrap_or_default();
    let name: String =
        name.chars().take(64).map(|c| if c.is_ascii_alphanumeric() { c } else { '_' }).collect();
    if id == FuncId::ENTRY {
        format!("kops_{index}_{name}")
    } else {
        format!("kops_{index}_{name}.{id}")
    }
}

fn constants(text: &mut String, map: MapId, bytes: &[u8]) {
    let _ = write!(text, "@constants{map} = private constant [{} x i8] c\"", bytes.len());
    for byte in bytes {
        let _ = write!(text, "\\{byte:02x}");
    }
    text.push_str("\", align 8\n");
}

/// What the kernel asks of all its code: no red zone, returns through its thunk, landing pads on
/// entries, and a stack that is aligned to only 8 bytes. Static calls cannot be tail calls.
fn attributes(settings: Settings) -> String {
    let noinline = if settings.small_frames { "noinline" } else { "" };
    let tune = if settings.cpu.starts_with("x86-64") { "generic" } else { settings.cpu };
    format!(
        "attributes #0 = {{ nounwind noredzone fn_ret_thunk_extern {noinline} \
           \"disable-tail-calls\"=\"true\" \"no-realign-stack\" \"tune-cpu\"=\"{tune}\" }}\n\
         !llvm.module.flags = !{{!100, !101}}\n\
         !100 = !{{i32 8, !\"cf-protection-branch\", i32 1}}\n\
         !101 = !{{i32 1, !\"override-stack-alignment\", i32 8}}\n"
    )
}
