//! `cargo xtask conformance`: the BPF conformance vectors, on every engine.
//!
//! A vector is a bare function of `(memory, length)`. It runs here as a local function of an XDP
//! program, so it takes the path that every program takes.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, ensure};
use kopsc::{Arch, Object, printable};
use kopsc_isa::text::{NoNames, assemble};
use kopsc_isa::{Insn, Slot, Unmodelled};
use kopsc_runner::{Input, Outcome};
use kopsc_runtime::MIN_PACKET;

use crate::engine::Engine;
use crate::hex;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The folder that holds the `*.data` vectors
    dir: PathBuf,

    /// Compile only for this architecture [default: both]
    #[arg(long, value_name = "ARCH")]
    target: Option<Arch>,
}

const XDP_PASS: u64 = 2;

#[derive(Debug, PartialEq, Eq)]
enum Verdict {
    Passed,
    /// The vector calls through a register, which Linux does not allow.
    Skipped,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let paths = vectors(&args.dir).with_context(|| args.dir.display().to_string())?;
    let mut engines = Vec::new();
    for arch in Arch::ALL.into_iter().filter(|&arch| args.target.is_none_or(|only| only == arch)) {
        engines.extend(Engine::all(arch)?);
    }
    println!("engines:\n  -O0");
    engines.iter().for_each(|engine| println!("  {engine}"));
    let (mut passed, mut failed, mut skipped) = (0, 0, 0);
    for path in paths {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let name = printable(&name);
        match fs::read_to_string(&path).map_err(Into::into).and_then(|text| check(&text, &engines))
        {
            Ok(Verdict::Passed) => passed += 1,
            Ok(Verdict::Skipped) => {
                println!("skipped {name}: it calls through a register");
                skipped += 1;
            }
            Err(error) => {
                println!("FAILED {name}: {}", printable(&format!("{error:#}")));
                failed += 1;
            }
        }
    }
    let skipped = if skipped == 0 { String::new() } else { format!(", {skipped} skipped") };
    println!("{passed} passed, {failed} failed{skipped}");
    Ok(if failed == 0 && passed > 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn vectors(dir: &Path) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(dir)?.map(|entry| entry.map(|entry| entry.path()));
    let mut paths = entries.collect::<Result<Vec<_>, _>>()?;
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "data"));
    paths.sort();
    ensure!(!paths.is_empty(), "the folder has no `*.data` vectors");
    Ok(paths)
}

struct Vector {
    slots: Vec<Slot>,
    memory: Vec<u8>,
    result: u64,
}

impl Vector {
    fn parse(text: &str) -> Result<Self> {
        let mut sections = HashMap::<&str, String>::new();
        let mut name = "";
        for line in text.lines().flat_map(|line| line.split('#').take(1)) {
            match line.strip_prefix("--") {
                Some(heading) => name = heading.trim(),
                None => sections.entry(name).or_default().extend([line, "\n"]),
            }
        }
        let assembled = sections.get("asm").map(|text| assemble(text, &NoNames)).transpose()?;
        let assembled = assembled.map(|assembled| assembled.slots);
        let slot = |word| number(word).map(|word| Slot::from_le_bytes(word.to_le_bytes()));
        let raw = sections.get("raw").map(|text| text.split_whitespace().map(slot).collect());
        let raw: Option<Vec<Slot>> = raw.transpose()?;
        if let (Some(raw), Some(assembled)) = (&raw, &assembled) {
            ensure!(raw == assembled, "`-- asm` does not assemble to `-- raw`");
        }
        Ok(Self {
            slots: raw.or(assembled).context("it has neither `-- asm` nor `-- raw`")?,
            memory: hex::decode(sections.get("mem").map_or("", String::as_str))?,
            result: number(sections.get("result").context("it has no `-- result`")?.trim())?,
        })
    }

    /// An XDP program that calls the vector on the packet, and keeps all of `r0` in a global.
    fn object(&self) -> Result<Object> {
        let length = self.memory.len();
        let text = format!(
            ".data result 0000000000000000
                ldxw %r2, [%r1+4]
                ldxw %r1, [%r1+0]
                mov %r0, 0
                mov %r3, %r1
                add %r3, {length}
                jgt %r3, %r2, done
                mov %r2, {length}
                call local vector
                lddw %r1, value result+0
                stxdw [%r1+0], %r0
                mov %r0, {XDP_PASS}
            done:
                exit
            vector:
                exit"
        );
        let mut object = Object::from_text("vector", &text)?;
        let slots = &mut object.programs[0].slots;
        slots.pop();
        slots.extend(&self.slots);
        Ok(object)
    }

    fn input(&self) -> Input {
        let mut packet = self.memory.clone();
        packet.resize(packet.len().max(MIN_PACKET), 0);
        Input::packet(packet)
    }

    fn expect(&self, outcomes: Result<Vec<Outcome>>) -> Result<()> {
        let Outcome { result: action, maps, .. } = &outcomes?[0];
        ensure!(*action == XDP_PASS, "the program around the vector returned {action:#x}");
        let stored = maps.get("result").and_then(|map| map.first()?.1.0.first_chunk().copied());
        let result = u64::from_le_bytes(stored.context("the result is missing")?);
        ensure!(result == self.result, "r0 is {result:#x}, not {:#x}", self.result);
        Ok(())
    }
}

fn number(word: &str) -> Result<u64> {
    let parsed = match word.strip_prefix("0x").or(word.strip_prefix("0X")) {
        Some(digits) => u64::from_str_radix(digits, 16),
        None => word.parse().or_else(|_| word.parse().map(i64::cast_unsigned)),
    };
    parsed.with_context(|| format!("`{word}` is not a number"))
}

fn check(text: &str, engines: &[Engine]) -> Result<Verdict> {
    let vector = Vector::parse(text)?;
    let object = vector.object()?;
    let program = &object.programs[0];
    if program.code()?.insns().values().contains(&Insn::Unmodelled(Unmodelled::IndirectCall)) {
        return Ok(Verdict::Skipped);
    }
    let inputs = [vector.input()];
    vector.expect(kopsc_runner::interpret(&object, &inputs)).context("-O0")?;
    let proof = kopsc::verify(&object).map_err(|refusal| anyhow!("kopsc refuses it: {refusal}"))?;
    for engine in engines {
        vector.expect(engine.run(&object, &proof, &inputs)).with_context(|| engine.to_string())?;
    }
    Ok(Verdict::Passed)
}

#[cfg(test)]
mod tests {
    use super::{Arch, Engine, Verdict};

    fn check(text: &str) -> anyhow::Result<Verdict> {
        let engines = Arch::ALL.into_iter().flat_map(|arch| Engine::all(arch).unwrap());
        super::check(text, &Vec::from_iter(engines))
    }

    const SUM: &str = "-- asm\nldxb %r0, [%r1+1]\nadd %r0, %r2\nlsh %r0, 40\nexit\n-- mem\n01 05\n";

    fn error(text: &str) -> String {
        format!("{:#}", check(text).unwrap_err())
    }

    #[test]
    fn all_64_bits_of_the_result_count() {
        assert_eq!(check(&format!("{SUM}-- result\n0x70000000000")).unwrap(), Verdict::Passed);
        assert_eq!(error(&format!("{SUM}-- result\n0")), "-O0: r0 is 0x70000000000, not 0x0");
    }

    #[test]
    fn raw_slots_run_and_must_match_the_text() {
        let raw = "-- raw\n0x00000007000000b7\n0x95\n-- result\n7\n";
        assert_eq!(check(raw).unwrap(), Verdict::Passed);
        assert!(error(&format!("{SUM}{raw}")).contains("does not assemble to"));
    }

    #[test]
    fn a_call_through_a_register_is_skipped() {
        assert_eq!(check("-- asm\ncall %r2\nexit\n-- result\n0").unwrap(), Verdict::Skipped);
    }
}
