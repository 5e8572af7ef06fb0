//! Writes verified programs as LLVM IR.
//!
//! eBPF has no undefined behaviour, so the IR has no flag or attribute that the verifier has not
//! proven: no `inbounds`, no `nsw`, no `mustprogress`, and no value that may be `undef`.

mod alu;
mod builder;
mod bulk;
mod calls;
mod function;
mod lines;
mod memory;
mod regs;
mod table;

use std::collections::{BTreeSet, HashMap};
use std::fmt::Write;

use kopsc_elf::NativeFunction;
use kopsc_isa::{FuncId, IdVec, MapId};
use kopsc_platform::{Export, Import, MissingField};
use kopsc_recognizer::Recognized;

use self::function::{Function, Signature};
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
    declarations: BTreeSet<String>,
    constants: BTreeSet<MapId>,
    lines: lines::Lines,
}

pub(crate) fn translate(
    programs: &[Recognized],
    settings: Settings,
    target: &Target,
) -> Result<Module, MissingField> {
    let mut text = target.heading();
    let (mut uses, mut entries) = (Uses::default(), HashMap::new());
    for (index, recognized) in programs.iter().enumerate() {
        let program = recognized.lowered();
        let symbol = |id| NativeFunction::symbol(index, id, program.function_name(id));
        let signatures: IdVec<_, _> = program
            .code()
            .functions()
            .ids()
            .map(|id| Signature::of(program, id, symbol(id)))
            .collect();
        for (id, function) in program.code().functions().iter() {
            if program.facts().insns[function.start].reached {
                text +=
                    &Function::new(recognized, id, &signatures, settings, &mut uses).translate()?;
            }
        }
        entries.insert(signatures[FuncId::ENTRY].symbol.clone(), program.program().name.clone());
    }
    for (program, &map) in
        programs.first().into_iter().flat_map(|p| uses.constants.iter().map(move |map| (p, map)))
    {
        constants(
            &mut text,
            map,
            program.original().object().maps[map].constants().unwrap_or_default(),
        );
    }
    uses.declarations.iter().for_each(|line| text += &format!("{line}\n"));
    text += &target.attributes(settings.small_frames, programs.iter().any(bulk::may_copy_stack));
    text += &uses.lines.metadata();
    text += &memory::metadata();
    text += bulk::METADATA;
    uses.imports.extend(Export::of(target.arch).iter().copied().map(Import::Export));
    Ok(Module { text, imports: uses.imports, entries })
}

fn constants(text: &mut String, map: MapId, bytes: &[u8]) {
    let _ = write!(text, "@constants{map} = private constant [{} x i8] c\"", bytes.len());
    for byte in bytes {
        let _ = write!(text, "\\{byte:02x}");
    }
    text.push_str("\", align 8\n");
}
