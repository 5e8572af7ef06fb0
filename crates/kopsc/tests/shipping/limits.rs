//! Files past a limit are refused by a process that has little memory and time.
//!
//! `cargo xtask scale` does the same for the limits on what an object holds.

use crate::project::Project;

/// The address space in KiB, and the seconds of CPU time.
const CAP: &str = "ulimit -v 3000000 -t 20";

#[test]
fn a_file_that_is_too_large_or_never_ends_is_refused() {
    let project = Project::with_firewall();
    project.shell("truncate -s 20G huge").exits(0);
    let cases = [
        ("check FILE", "256 MiB"),
        ("dump FILE", "256 MiB"),
        ("audit FILE", "256 MiB"),
        ("check @FILE", "64 MiB"),
        ("check prog.o --config FILE", "64 MiB"),
        ("check prog.o --baseline FILE", "64 MiB"),
        ("check prog.o -G @FILE", "64 MiB"),
        ("stat -R FILE", "64 MiB"),
        ("prog.o --profile FILE", "64 MiB"),
        ("run prog.o --scenario FILE", "64 MiB"),
        ("run prog.o --maps FILE", "64 MiB"),
        ("run prog.o --pcap FILE", "256 MiB"),
        ("run prog.o --packet FILE", "bytes"),
        ("prog.o --kernel FILE", "1024 MiB"),
    ];
    for (line, limit) in cases {
        for file in ["huge", "/dev/zero"] {
            project
                .shell(&format!("{CAP}; kopsc {}", line.replace("FILE", file)))
                .exits(2)
                .says(limit);
        }
    }
}
