//! Gives the bodies of an object's programs their points.

use std::collections::BTreeMap;

use kopsc_elf::{Native, NativeFunction, ProbeLine, ProbePoints, Program, Source};
use kopsc_isa::InsnId;
use kopsc_jit_x86::probes::{Sources, add_probe_points};
use kopsc_platform::{Arch, ProgramType};
use kopsc_sfi::Confined;

use crate::CompileError;
use crate::inspect::SourceLine;

/// Whether the programs can have points.
pub(crate) fn check(programs: &[Confined], arch: Arch) -> Result<(), CompileError> {
    let is_policy = |it: &Confined| it.lowered().hook().program_type == ProgramType::Ekcfi;
    match arch {
        _ if programs.iter().any(is_policy) => Err(CompileError::ProbedPolicy),
        Arch::Aarch64 => Err(CompileError::NoTraplessProbes),
        Arch::X86_64 if sources(programs).next().is_none() => Err(CompileError::NoLines),
        Arch::X86_64 => Ok(()),
    }
}

/// A module that `has_gates` refuses kprobes in all its functions.
pub(crate) fn add_points(
    bodies: &mut Native,
    programs: &[Confined],
    has_gates: bool,
) -> Result<(), CompileError> {
    let lines = BTreeMap::from_iter(sources(programs).map(|it| ((&*it.file, it.line), &*it.text)));
    let mut found = ProbePoints::default();
    for in_file in Vec::from_iter(&lines).chunk_by(|a, b| a.0.0 == b.0.0) {
        let path = found.paths.len();
        found.paths.push(SourceLine::clip(in_file[0].0.0).into());
        found.lines.extend(in_file.iter().map(|&(&(_, line), text)| ProbeLine {
            path,
            line,
            text: SourceLine::clip(text).into(),
        }));
    }
    let programs = Programs { programs, has_gates, lines: lines.into_keys().collect() };
    found.points =
        add_probe_points(bodies, &programs).map_err(|it| CompileError::Immovable(it.offset))?;
    bodies.probes = Some(found);
    Ok(())
}

/// Those of the instructions that can be reached.
fn sources<'a>(programs: &'a [Confined]) -> impl Iterator<Item = &'a Source> {
    programs.iter().map(|it| it.original()).flat_map(|verified| {
        let reached = verified.facts().insns.iter().filter(|(_, facts)| facts.reached);
        reached.filter_map(|(at, _)| source(verified.program(), at))
    })
}

/// BTF gives code that has no line, such as a reload, the line of whatever lies before it.
fn source(program: &Program, at: InsnId) -> Option<&Source> {
    program.sources.source(at).filter(|_| !program.sources.lacks_line(at))
}

struct Programs<'a> {
    programs: &'a [Confined<'a>],
    has_gates: bool,
    /// The path and the number of each line, ascending.
    lines: Vec<(&'a str, u32)>,
}

impl Programs<'_> {
    fn owner(&self, function: &NativeFunction) -> Option<&Confined<'_>> {
        self.programs.get(function.program()?)
    }
}

impl Sources for Programs<'_> {
    fn line(&self, function: &NativeFunction, at: InsnId) -> Option<usize> {
        let source = source(self.owner(function)?.original().program(), at)?;
        self.lines.binary_search(&(&source.file, source.line)).ok()
    }

    /// The kernel calls no kprobe's handler from inside another's.
    fn takes_kprobes(&self, function: &NativeFunction) -> bool {
        let is_handler = |it: &Confined| it.original().hook().program_type == ProgramType::Kprobe;
        !self.has_gates && !self.owner(function).is_some_and(is_handler)
    }
}
