//! Checks finished machine code from its bytes alone, sharing nothing with what emitted it.
//!
//! Following every path from each function's start, it shows that the code decodes, stays inside
//! its function, uses only general-purpose unprivileged instructions, branches only directly, calls
//! only its own functions and imports, returns as the kernel asks, and keeps its stack balanced
//! with nothing below the stack pointer. It measures the stack that each entry can take.
//! [`Import`](kopsc_platform::Import) states the rules for each architecture.

mod arm64;
mod summary;
mod x86;

use std::collections::{BTreeMap, BTreeSet};

use kopsc_elf::{Native, NativeFunction};
use kopsc_platform::Arch;

use crate::summary::Summary;

/// What is wrong with an instruction, as the end of a sentence about it.
type Problem = &'static str;

/// What the code needs of the machine that runs it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Report {
    /// For each program, the most stack that its own functions take, return addresses included.
    pub stack: BTreeMap<String, u32>,
    /// The CPU features beyond the baseline, by their names in `/proc/cpuinfo`.
    pub cpu_features: BTreeSet<&'static str>,
}

/// Code that must not run in a kernel.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{function}+{offset:#x} {problem}")]
pub struct Violation {
    /// The function's symbol.
    pub function: String,
    /// The instruction's offset in it.
    pub offset: u32,
    /// What is wrong.
    pub problem: &'static str,
}

impl Violation {
    fn new(function: &NativeFunction, offset: u32, problem: Problem) -> Self {
        Self { function: function.name.clone(), offset, problem }
    }
}

/// Checks all of the code.
pub fn audit(native: &Native) -> Result<Report, Violation> {
    let check = match native.arch {
        Arch::X86_64 => x86::check,
        Arch::Aarch64 => arm64::check_text(native).map(|()| arm64::check)?,
    };
    let summaries = native.functions.iter().map(|function| check(native, function));
    let summaries: Vec<Summary> = summaries.collect::<Result<_, _>>()?;
    // After n passes, each figure covers the chains of up to n calls. Only recursion never settles.
    let mut depths = vec![0; summaries.len()];
    for pass in 0.. {
        let deeper: Vec<u32> = summaries.iter().map(|summary| summary.depth(&depths)).collect();
        let Some(index) = deeper.iter().zip(&depths).position(|(new, old)| new != old) else {
            break;
        };
        if pass == summaries.len() {
            return Err(Violation::new(&native.functions[index], 0, "reaches a recursive call"));
        }
        depths = deeper;
    }
    let entries = native.functions.iter().zip(depths);
    Ok(Report {
        stack: entries
            .filter_map(|(function, depth)| Some((function.entry_of.clone()?, depth)))
            .collect(),
        cpu_features: summaries.into_iter().flat_map(|summary| summary.cpu_features).collect(),
    })
}
