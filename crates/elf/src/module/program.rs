//! What a module says of each program.

use std::collections::BTreeSet;

use kopsc_platform::stub::Needs;
use kopsc_platform::{Attach, Hook, Import, ProgramType, Returns, typed};
use serde::{Deserialize, Serialize};

use super::{ModuleError, SourceLines};
use crate::{Native, Object, Target};

/// A program of a module.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ModuleProgram {
    /// The name of its entry function.
    pub name: String,
    /// Its section.
    pub section: String,
    /// What that selects.
    pub hook: Hook,
    /// The function, tracepoint, security hook or iterator that it is for, or "".
    pub target: String,
    /// The least and the most that the kernel lets it return, if there is such a range.
    pub returns: Option<(i32, i32)>,
    /// What the kernel must know of it.
    pub needs: Needs,
    /// The places among the module's imports of those that its code uses, ascending.
    pub imports: Vec<usize>,
    /// If it can be cancelled.
    pub lines: Option<SourceLines>,
}

impl ModuleProgram {
    /// `imports` are the module's.
    pub(super) fn describe_all(
        object: &Object,
        native: &Native,
        imports: &[Import],
    ) -> Result<Vec<Self>, ModuleError> {
        let used = used_imports(native, imports, object.programs.len());
        let programs = object.programs.iter().zip(used).enumerate();
        let programs = programs.map(|(index, (program, used))| {
            let name = program.name.clone();
            let Some(hook) = program.hook else { return Err(ModuleError::NoEntry(name)) };
            let is_cancelled = imports.contains(&Import::Control(index as u32));
            Ok(Self {
                name,
                section: program.section.clone(),
                hook,
                target: program.target.clone(),
                returns: returns(object, hook, &program.target),
                needs: native.stubs.get(index).cloned().unwrap_or_default(),
                imports: used.into_iter().collect(),
                lines: is_cancelled.then(|| SourceLines::of(program)),
            })
        });
        programs.collect()
    }

    /// The `prog_flags` of `bpf(2)` that its stub has.
    pub fn flags(&self) -> u32 {
        const SLEEPABLE: u32 = 1 << 4;
        const XDP_HAS_FRAGS: u32 = 1 << 5;
        let flag = |is_set, flag| if is_set { flag } else { 0 };
        flag(self.hook.sleepable, SLEEPABLE) | flag(self.hook.fragments, XDP_HAS_FRAGS)
    }

    /// The name that the kernel's BTF has for its target, if it is attached by BTF. That of a
    /// tracepoint is a typedef's, and any other is a function's.
    pub fn target_type(&self) -> Option<String> {
        let prefix = match self.hook.attach {
            Attach::TraceFentry | Attach::TraceFexit | Attach::ModifyReturn => "",
            Attach::TraceRawTp => "btf_trace_",
            Attach::TraceIter => "bpf_iter_",
            Attach::LsmMac | Attach::LsmCgroup => "bpf_lsm_",
            _ => return None,
        };
        Some(format!("{prefix}{}", self.target))
    }
}

/// Only a security hook's range depends on its target.
fn returns(object: &Object, hook: Hook, target: &str) -> Option<(i32, i32)> {
    let by_target = || typed::arguments(object.kernel_types()?, hook, target).ok()?.returns;
    let by_target = (hook.program_type == ProgramType::Lsm).then(by_target).flatten();
    match by_target.unwrap_or(hook.returns()) {
        Returns::Within { least, most, .. } => Some((least, most)),
        Returns::Nothing | Returns::Any => None,
    }
}

/// By program. What lies in no program's function counts for all.
fn used_imports(native: &Native, imports: &[Import], programs: usize) -> Vec<BTreeSet<usize>> {
    let mut used = vec![BTreeSet::new(); programs];
    for reloc in &native.relocs {
        let Target::Import(import) = reloc.target else { continue };
        let Ok(place) = imports.binary_search(&import) else { continue };
        let before = native.functions.partition_point(|function| function.offset <= reloc.offset);
        let owner = native.functions[..before].last().and_then(|function| function.program());
        match owner.filter(|&owner| owner < programs) {
            Some(owner) => _ = used[owner].insert(place),
            None => used.iter_mut().for_each(|used| _ = used.insert(place)),
        }
    }
    used
}
