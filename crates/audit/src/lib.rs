//! Checks finished x86-64 code from its bytes alone, sharing nothing with what emitted it.
//!
//! Following every path from each function's start, it shows that the code decodes, stays inside
//! its function, uses only general-purpose unprivileged instructions, branches only directly, calls
//! only its own functions and imports, returns through the kernel's thunk, and keeps its stack
//! balanced with nothing below the stack pointer. It measures the stack that each entry can take.

mod features;
mod function;

use std::collections::{BTreeMap, BTreeSet};

use kopsc_elf::Native;

use crate::function::Summary;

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

/// Checks all of the code.
pub fn audit(native: &Native) -> Result<Report, Violation> {
    let summaries = native.functions.iter().map(|function| function::check(native, function));
    let summaries: Vec<Summary> = summaries.collect::<Result<_, _>>()?;
    // After n passes, each figure covers the chains of up to n calls. Only recursion never settles.
    let mut depths = vec![0; summaries.len()];
    for pass in 0.. {
        let deeper: Vec<u32> = summaries.iter().map(|summary| summary.depth(&depths)).collect();
        let Some(index) = deeper.iter().zip(&depths).position(|(new, old)| new != old) else {
            break;
        };
        if pass == summaries.len() {
            let function = native.functions[index].name.clone();
            return Err(Violation { function, offset: 0, problem: "reaches a recursive call" });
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
