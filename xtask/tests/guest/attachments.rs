//! Attaching by section, and moving attachments to successors. Set `KOPSC_EVERY_REFUSAL` to try each
//! user that cannot be moved.

use std::env;

use kopsc::Arch::{self, Aarch64, X86_64};

use crate::PLAIN;
use crate::guest::{Guest, fixture};

#[test]
fn programs_are_attached_and_replaced_on_x86_64() {
    attach_and_replace(X86_64, "traced_x86_64");
}

#[test]
#[ignore = "`cargo xtask soak` runs it"]
fn programs_are_attached_and_replaced_on_aarch64() {
    attach_and_replace(Aarch64, "traced");
}

fn attach_and_replace(arch: Arch, tracers: &str) {
    let (guest, source) =
        (Guest::new(arch, ""), |name: &str| fixture(&format!("programs/{name}.c")));
    guest.program_at(&source(tracers), "traced", &["O1", "O2"], &[]);
    guest.program_at(&source("moved"), "moved", &["O1"], &[]);
    guest.program_at(&source("moved"), "moved", &["O2"], &["-G", "version=1"]);
    guest.program_at(&source("misplaced"), "misplaced", &["O1"], &[]);
    ["provoke", "hook", "rally"].into_iter().for_each(|tool| guest.tool(tool));
    let is_long = env::var_os("KOPSC_EVERY_REFUSAL").is_some();
    let mut scripts = vec!["attach.sh", "attached.sh"];
    scripts.extend((is_long || arch == X86_64).then_some("undone.sh"));
    scripts.extend(is_long.then_some("immovable.sh"));
    scripts.push("replace.sh");
    guest.passes_all(&scripts, PLAIN);
}
