//! System-call filters, in the kernel and under the notifier.

use std::process::Command;

use kopsc::Arch::{self, Aarch64, X86_64};

use crate::guest::{Guest, Mode, fixture};
use crate::host;

const MODULE: &str = "modules/kops_seccomp";

fn guest(arch: Arch) -> Guest {
    let guest = Guest::new(arch, "-O2");
    let examples = ["two_phase", "limits", "sequence", "serialise"];
    let examples =
        examples.map(|name| host::workspace().join(format!("examples/seccomp/{name}.c")));
    for source in examples.into_iter().chain([fixture("programs/verdicts.c")]) {
        let mut clang = Command::new(host::program("clang-19", "clang-19").unwrap());
        clang.args(["-O2", "-g", "-Wall", "-Werror", "--target=bpf", "-mcpu=v3", "-c"]);
        // The numbers of calls come from the target's headers.
        clang.arg(match arch {
            X86_64 => "-idirafter/usr/include/x86_64-linux-gnu",
            Aarch64 => "-idirafter/usr/aarch64-linux-gnu/include",
        });
        clang.arg("-I").arg(host::workspace().join("include")).arg(&source);
        let object = source.with_extension("o");
        host::output(clang.arg("-o").arg(guest.path("").join(object.file_name().unwrap())))
            .unwrap();
    }
    guest.compile("verdicts", true);
    guest.tool("syscalls");
    guest
}

fn filters_hold(arch: Arch) {
    guest(arch).passes("sandbox.sh", Mode { flags: &["--module", MODULE], proof: "true" });
}

#[test]
fn filters_hold_in_the_kernel_and_under_the_notifier_on_x86_64() {
    filters_hold(X86_64);
}

#[test]
#[ignore = "`cargo xtask soak` runs it"]
fn filters_hold_in_the_kernel_and_under_the_notifier_on_aarch64() {
    filters_hold(Aarch64);
}

#[test]
#[ignore = "`cargo xtask soak` runs it"]
fn the_instructions_of_a_filtered_call() {
    for arch in [X86_64, Aarch64] {
        let mode = Mode { flags: &["--module", MODULE, "--icount"], proof: "uname -m" };
        guest(arch).passes("sandbox_cost.sh", mode);
    }
}
