//! Makes the listing of programs and their native code.

use std::collections::HashMap;

use kopsc_elf::{Native, NativeFunction, Object, Program, Section, Target};
use kopsc_isa::{AluOp, Code, Insn, InsnId, MapId, Operand, Wide};
use kopsc_platform::{Import, helpers};
use kopsc_recognizer::{Outcome, Site};
use kopsc_sfi::Confined;

use super::listing::{Listing, ProgramListing, Routine, VERSION};
use super::{IdiomSite, SiteOutcome, SourceLine};
use crate::{Level, Options};

/// The symbol of the constants.
pub(super) const CONSTANTS: &str = ".rodata";

/// The section of a module, for all the programs of an object.
pub(crate) fn listing_section(
    object: &Object,
    programs: &[Confined],
    native: &Native,
    options: &Options,
) -> Vec<u8> {
    let mut recorder = Recorder::new(object, options);
    programs.iter().for_each(|program| recorder.add_verified(program));
    recorder.add_code(native, &Vec::from_iter(0..programs.len()));
    serde_json::to_vec(&recorder.listing).expect("it has no maps")
}

pub(super) struct Recorder<'a> {
    object: &'a Object,
    strings: HashMap<&'a str, u32>,
    pub listing: Listing,
}

impl<'a> Recorder<'a> {
    pub fn new(object: &'a Object, options: &Options) -> Self {
        let level = Some(if options.level == Level::Direct { 1 } else { 2 });
        let cpu = Some(options.cpu.name().into());
        let listing = Listing { version: VERSION, level, cpu, ..Listing::default() };
        Self { object, strings: HashMap::new(), listing }
    }

    /// Adds a program that has no proof.
    pub fn add_refused(&mut self, program: &'a Program) {
        let listed = self.list(program, program.code().ok().as_ref());
        self.listing.programs.push(listed);
    }

    pub fn add_verified(&mut self, confined: &Confined<'a>) {
        let verified = confined.original();
        let mut listed = self.list(verified.program(), Some(verified.code()));
        for (at, insn) in verified.code().insns().iter() {
            let facts = &verified.facts().insns[at];
            match (*insn, listed.dead.last_mut()) {
                (_, Some(run)) if !facts.reached && run.1 == at.0 => run.1 += 1,
                (Insn::Filler, _) => {}
                _ if !facts.reached => listed.dead.push((at.0, at.0 + 1)),
                (Insn::Alu { op, src: Operand::Reg(_), .. }, _) => {
                    let is_signed = matches!(op, AluOp::SDiv | AluOp::SMod);
                    if is_signed || matches!(op, AluOp::Div | AluOp::Mod) {
                        let minus_one = is_signed && facts.may_divide_by_minus_one;
                        listed.divisions.push((at.0, facts.may_divide_by_zero, minus_one));
                    }
                }
                _ => {}
            }
        }
        listed.sites = confined.sites().iter().map(|it| (it.at.0, site(it))).collect();
        listed.sites.sort_by_key(|row| row.0);
        listed.points = super::tables::points(confined);
        self.listing.programs.push(listed);
    }

    /// `compiled` has the index here of each program that `native` was made of.
    pub fn add_code(&mut self, native: &Native, compiled: &[usize]) {
        let routine = |function: &NativeFunction| {
            let program = *compiled.get(function.program()?)?;
            let suffix = function.name.split('.').nth(1);
            let number = suffix.and_then(|it| it.parse().ok());
            let part = suffix.and_then(Routine::part);
            let insn = self.listing.programs[program].functions.get(number.unwrap_or(0))?.0;
            Some(Routine { offset: function.offset, size: function.size, program, insn, part })
        };
        self.listing.routines = native.functions.iter().filter_map(routine).collect();
        let relocations = native.relocs.iter().map(|reloc| {
            (reloc.offset, reloc.kind.to_elf(), self.symbol(reloc.target), reloc.addend)
        });
        self.listing.relocations = relocations.collect();
        self.listing.relocations.sort_by_key(|row| row.0);
        let origins = native.origins.iter().map(|it| (it.offset, it.insn.map(|insn| insn.0)));
        self.listing.origins = origins.collect();
    }

    fn symbol(&self, target: Target) -> String {
        match target {
            Target::Section(Section::Text) => ".text".into(),
            Target::Section(Section::Rodata) => CONSTANTS.into(),
            Target::Import(import) => import_name(import, |map| Some(&self.object.maps[map].name)),
        }
    }

    /// Without `code`, the slots are not a program.
    fn list(&mut self, program: &'a Program, code: Option<&Code>) -> ProgramListing {
        let starts = code.map_or(vec![InsnId(0)], |code| {
            code.functions().values().iter().map(|function| function.start).collect()
        });
        let functions: Vec<_> = (starts.iter().enumerate())
            .map(|(number, &start)| match program.sources.function(start) {
                None | Some("") => (start.0, format!("F{number}")),
                Some(name) => (start.0, name.into()),
            })
            .collect();
        let bytecode = match code {
            Some(code) => {
                code.insns().values().iter().map(|it| self.text(it, &functions)).collect()
            }
            None => program.slots.iter().map(|slot| hex::encode(slot.to_le_bytes())).collect(),
        };
        let (name, section) = (program.name.clone(), Some(program.section.clone()));
        let lines = self.lines(program, &starts);
        ProgramListing { name, section, bytecode, functions, lines, ..ProgramListing::default() }
    }

    fn lines(&mut self, program: &'a Program, starts: &[InsnId]) -> Vec<(u32, u32, u32, u32)> {
        let (mut lines, mut last) = (Vec::new(), None);
        for at in (0..program.slots.len() as u32).map(InsnId) {
            let Some(source) = program.sources.source(at) else { continue };
            let place = Some((source.line, &source.file));
            if std::mem::replace(&mut last, place) != place || starts.binary_search(&at).is_ok() {
                lines.push((
                    at.0,
                    self.string(&source.file),
                    source.line,
                    self.string(&source.text),
                ));
            }
        }
        lines
    }

    fn string(&mut self, text: &'a str) -> u32 {
        let (text, strings) = (SourceLine::clip(text), &mut self.listing.strings);
        *self.strings.entry(text).or_insert_with(|| {
            strings.push(text.into());
            strings.len() as u32 - 1
        })
    }

    /// The text form, with names in the place of numbers.
    fn text(&self, insn: &Insn, functions: &[(u32, String)]) -> String {
        let map = |id| self.object.maps.get(id).map(|map| &map.name);
        let external = |id| self.object.externs.get(id).map(|symbol| symbol.name());
        let function = |id: kopsc_isa::FuncId| functions.get(id.0 as usize).map(|row| &row.1);
        let named = || match *insn {
            Insn::CallHelper(id) => Some(format!("call {}", helpers::c_name(id)?)),
            Insn::CallKernel(id) => Some(format!("call kfunc {}", external(id)?)),
            Insn::CallLocal(id) => Some(format!("call local {}", function(id)?)),
            Insn::Set { dst, value } => Some(match value {
                Wide::Const(_) => return None,
                Wide::Map(id) => format!("lddw %{dst}, map {}", map(id)?),
                Wide::MapValue(id, offset) => format!("lddw %{dst}, value {}+{offset}", map(id)?),
                Wide::Replaced(id, key) => format!("lddw %{dst}, replaced {}[{key}]", map(id)?),
                Wide::Extern(id) => format!("lddw %{dst}, extern {}", external(id)?),
                Wide::Function(id) => format!("lddw %{dst}, function {}", function(id)?),
            }),
            _ => None,
        };
        named().unwrap_or_else(|| insn.to_string())
    }
}

/// Maps go by their names, since their numbers change from one object to the next.
pub(super) fn import_name<'a>(import: Import, name: impl Fn(MapId) -> Option<&'a str>) -> String {
    let symbol = import.to_string();
    let symbol = symbol.strip_prefix("kops.").unwrap_or(&symbol);
    let (Import::Map(map) | Import::Storage(map) | Import::MapOp(map, _)) = import else {
        return symbol.into();
    };
    let name = name(map).map(|name| format!(".{}", SourceLine::clip(name).trim_start_matches('.')));
    name.map_or(symbol.into(), |name| symbol.replacen(&map.to_string(), &name, 1))
}

fn site(site: &Site) -> IdiomSite {
    let (outcome, reason) = match site.outcome {
        Outcome::Applied => (SiteOutcome::Applied, None),
        Outcome::Proof => (SiteOutcome::Proof, None),
        Outcome::Left(reason) => (SiteOutcome::Left, Some(reason.into())),
    };
    let operation = site.einsn.map(|einsn| einsn.to_string());
    IdiomSite { idiom: site.idiom.name().into(), operation, outcome, reason }
}
