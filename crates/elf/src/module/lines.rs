//! The source lines by which `kopsc status` tells where a program was cancelled.

use std::collections::HashMap;

use kopsc_isa::InsnId;
use serde::{Deserialize, Serialize};

use crate::Program;

/// The [user's lines](Program::users_lines) of one program.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SourceLines {
    paths: Vec<String>,
    /// The first instruction, the index of the path, and the line of each run, ascending.
    runs: Vec<(u32, usize, u32)>,
}

impl SourceLines {
    pub(super) fn of(program: &Program) -> Self {
        let (mut paths, mut indices) = (Vec::new(), HashMap::new());
        let runs = program.users_lines().into_iter().map(|(at, path, line)| {
            let index = indices.entry(path).or_insert_with(|| {
                paths.push(path.into());
                paths.len() - 1
            });
            (at.0, *index, line)
        });
        Self { runs: runs.collect(), paths }
    }

    /// The path and the line of an instruction.
    pub fn find(&self, at: InsnId) -> Option<(&str, u32)> {
        let &(_, path, line) =
            self.runs[..self.runs.partition_point(|run| run.0 <= at.0)].last()?;
        Some((self.paths.get(path)?, line))
    }
}
