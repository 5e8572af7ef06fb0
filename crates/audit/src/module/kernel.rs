//! The tables by which the kernel patches, probes and unwinds the code. Each must list just what the
//! audit has found in the code itself.

use goblin::elf::reloc::{R_AARCH64_ABS64, R_AARCH64_PREL32, R_X86_64_64, R_X86_64_PC32};
use kopsc_elf::{Frame, Native, Target};
use kopsc_platform::cancel::Service;
use kopsc_platform::{Arch, Export, Import};

use super::file::{File, Link, Place, TEXT, bytes_of};
use crate::{Problem, Report, Violation};

pub(super) const ENDBR64: [u8; 4] = [0xf3, 0x0f, 0x1e, 0xfa];

pub(super) fn check(file: &File, native: &Native, report: &Report) -> Result<(), Violation> {
    check_kprobes(file, native)?;
    match native.arch {
        Arch::X86_64 => {
            check_sites(file, native, report)?;
            check_orc(file, native, report)?;
            file.expect(".kops.guard", (&[0xcc; Native::ALIGN], &[]), "is not all traps")
        }
        Arch::Aarch64 => check_alternatives(file, native),
    }
}

/// The ELF type of a whole address.
pub(super) fn pointer(arch: Arch) -> u32 {
    if arch == Arch::X86_64 { R_X86_64_64 } else { R_AARCH64_ABS64 }
}

fn text(offset: u32) -> Place<'static> {
    Place::In(TEXT, offset.into())
}

/// Checks that a section has one word of `bytes` for each of these places.
fn expect_list<'a>(
    file: &File,
    (name, r_type, bytes): (&str, u32, usize),
    places: impl Iterator<Item = Place<'a>>,
    problem: Problem,
) -> Result<(), Violation> {
    let offsets = (0..).step_by(bytes);
    let links = Vec::from_iter(offsets.zip(places).map(|(offset, to)| Link { offset, r_type, to }));
    file.expect(name, (&vec![0; bytes * links.len()], &links), problem)
}

fn distances(name: &str) -> (&str, u32, usize) {
    (name, R_X86_64_PC32, 4)
}

/// What an x86-64 section of 32-bit distances points to.
pub(super) fn places<'a>(file: &File<'a>, name: &str) -> Result<Vec<Place<'a>>, Violation> {
    let places = file.section(name).links.iter().map(|link| link.to);
    expect_list(file, distances(name), places.clone(), "is not a list of places")?;
    Ok(places.collect())
}

fn check_kprobes(file: &File, native: &Native) -> Result<(), Violation> {
    let unwinds = native.imports().contains(&Import::Service(Service::Cancelled));
    let starts = native.functions.iter().filter(|_| unwinds).map(|it| text(it.offset));
    let problem = "does not keep kprobes from just the functions that may be unwound";
    expect_list(file, ("_kprobe_blacklist", pointer(native.arch), 8), starts, problem)
}

fn check_sites(file: &File, native: &Native, report: &Report) -> Result<(), Violation> {
    let branches = |exports: &'static [Export]| {
        let is_to =
            move |target| exports.iter().any(|&it| target == Target::Import(Import::Export(it)));
        native.relocs.iter().filter(move |it| is_to(it.target)).map(|it| text(it.offset - 1))
    };
    let returns =
        branches(&[Export::ReturnThunk]).filter(|_| native.claims.plain_returns.is_empty());
    expect_list(file, distances(".return_sites"), returns, "does not list just the returns")?;
    let calls = branches(&[Export::Memcpy, Export::Memmove, Export::Memset]);
    expect_list(file, distances(".call_sites"), calls, "does not list just the calls of exports")?;
    let has_pad = |&&offset: &&u32| native.text[offset as usize..].starts_with(&ENDBR64);
    let idle = report.only_called.iter().filter(has_pad).map(|&offset| text(offset));
    let problem = "does not list just the landing pads that nothing needs";
    expect_list(file, distances(".ibt_endbr_seal"), idle, problem)
}

/// What a `struct orc_entry` says: a frame, or that it knows none.
fn frame([a, b, c, d, bases, kind]: [u8; 6]) -> Option<Option<Frame>> {
    let below_return = |offset: i32| u32::try_from(offset - 8).ok();
    let [sp, rbp] = [[a, b], [c, d]].map(|bytes| i32::from(i16::from_le_bytes(bytes)));
    // `ORC_REG_SP`, with `ORC_REG_PREV_SP` above it or not, and `ORC_TYPE_CALL`.
    let saved_rbp = match (sp, rbp, bases, kind) {
        (0, 0, 0, 0) => return Some(None),
        (_, 0, 0x05, 2) => None,
        (.., 0x15, 2) => Some(below_return(-rbp)?),
        _ => return None,
    };
    Some(Some(Frame { depth: below_return(sp)?, saved_rbp }))
}

fn check_orc(file: &File, native: &Native, report: &Report) -> Result<(), Violation> {
    const PROBLEM: Problem = "does not tell the frame that the code has";
    let mut runs = Vec::from_iter(report.frames.iter().map(|run| (text(run.offset), run.frame)));
    runs.push((text(native.text.len() as u32), None));
    for name in [".init.text", ".exit.text"] {
        let end = Place::In(name, file.section(name).bytes.len() as i64);
        runs.extend([(Place::In(name, 0), Some(Frame::default())), (end, None)]);
    }
    expect_list(file, distances(".orc_unwind_ip"), runs.iter().map(|run| run.0), PROBLEM)?;
    let (entries, rest) = file.section(".orc_unwind").bytes.as_chunks();
    let pairs = entries.iter().zip(&runs);
    let right = pairs.take_while(|&(&entry, run)| frame(entry) == Some(run.1)).count();
    match (right, right, rest.len()) == (runs.len(), entries.len(), 0) {
        true => Ok(()),
        false => Err(Violation::outside(".orc_unwind", 6 * right as u32, PROBLEM)),
    }
}

fn check_alternatives(file: &File, native: &Native) -> Result<(), Violation> {
    /// Two distances; a callback on every system; four bytes, and no replacement.
    const ENTRY: [u32; 3] = [0, 0, 0x0004_8001];
    let (callback, mut links) = (Place::Export("kops_patch_cpu_offset", 0), Vec::new());
    for (row, read) in (0..).step_by(12).zip(crate::arm64::cpu_offset_reads(native)) {
        let fields = [(row, text(read)), (row + 4, callback)];
        links.extend(fields.map(|(offset, to)| Link { offset, r_type: R_AARCH64_PREL32, to }));
    }
    let problem = "does not list just the reads of this CPU's offset";
    file.expect(".altinstructions", (&bytes_of(&ENTRY.repeat(links.len() / 2)), &links), problem)
}
