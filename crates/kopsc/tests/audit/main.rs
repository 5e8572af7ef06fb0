//! `kopsc audit`, on modules as they are written and after damage.

mod command;
mod damage;
mod sections;

use std::ops::Range;
use std::path::Path;

use goblin::elf::Elf;
use kopsc::{Arch, Cpu, Emit, Level, Object, Options};
use kopsc_audit::{Refusal, Violation, audit_module};
use kopsc_platform::Profile;

/// Reads a C file of the repository.
fn object(path: &str) -> Object {
    kopsc::read_object(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)).unwrap()
}

/// A `;` parts instructions.
fn assemble(text: &str) -> Object {
    Object::from_text("prog", &text.replace(';', "\n")).unwrap()
}

fn compile_for(object: &Object, profile: &Profile, level: Level) -> Vec<u8> {
    let options = Options::new(Cpu::baseline(profile.arch), level);
    kopsc::compile(&kopsc::verify(object).unwrap(), "prog", &options, profile, Emit::Ko).unwrap()
}

fn compile(object: &Object, arch: Arch, level: Level) -> Vec<u8> {
    compile_for(object, &Profile::built_in(arch), level)
}

/// Where a section lies in a module's file.
fn section(module: &[u8], name: &str) -> Range<usize> {
    let elf = Elf::parse(module).unwrap();
    let mut headers = elf.section_headers.iter();
    let header = headers.find(|header| elf.shdr_strtab.get_at(header.sh_name) == Some(name));
    header.unwrap_or_else(|| panic!("it has no `{name}`")).file_range().unwrap_or_default()
}

/// The module with the first `old` replaced, which is as long as `new`.
fn replaced(module: &[u8], old: &str, new: &str) -> Vec<u8> {
    let at = memchr::memmem::find(module, old.as_bytes()).unwrap_or_else(|| panic!("no `{old}`"));
    [&module[..at], new.as_bytes(), &module[at + old.len()..]].concat()
}

#[track_caller]
fn violation(module: &[u8]) -> Violation {
    match audit_module(module).map(drop) {
        Err(Refusal::Violation(violation)) => violation,
        other => panic!("{other:?}"),
    }
}
