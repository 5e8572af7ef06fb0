//! Every access to every context and socket view, compared with the kernel's own: on the same
//! events, and as formulas with the instructions that the kernel puts in their place.

mod programs;
mod rewritten;

use std::collections::BTreeSet;
use std::fs;

use kopsc::Arch::{self, Aarch64, X86_64};
use kopsc_platform::{Access, Hook, Layouts, ProgramType, View};

use self::programs::Program;
use self::rewritten::Comparison;
use crate::guest::{Guest, fixture};

/// The fields that are 0 in every event here, so that only their formulas are put to the test.
const NEVER_SET: &str = "napi_id migrating_sk skb_hwtstamp lost_out sacked_out retrans_out \
    total_retrans icsk_retransmits dsack_dups delivered_ce bpf_sk_lookup.sk";

#[test]
fn on_x86_64_every_access_gives_what_the_kernels_own_does() {
    compare(X86_64);
}

#[test]
fn on_aarch64_every_access_gives_what_the_kernels_own_does() {
    compare(Aarch64);
}

#[test]
fn the_programs_cover_every_field_of_every_native_type() {
    for arch in Arch::ALL {
        let programs = programs::all(arch);
        let steps = || programs.iter().flat_map(|program| &program.steps);
        let covers = |ty: Option<ProgramType>, record, field, writes| {
            steps().any(|step| {
                step.access.writes == writes
                    && ty.is_none_or(|ty| step.access.hook.program_type == ty)
                    && step.field.is_some_and(|own| std::ptr::eq(own.0, record) && own.1 == field)
            })
        };
        for (section, hook) in Hook::sections().filter(|row| row.1.is_native()) {
            assert!(
                programs.iter().any(|it| it.hook.program_type == hook.program_type),
                "{section}"
            );
            let views = View::ALL.map(|view| (None, view.record()));
            for (ty, record) in
                views.into_iter().chain([(Some(hook.program_type), hook.context_on(arch))])
            {
                for (field, how) in
                    record.fields.iter().flat_map(|f| [(f, Access::Read), (f, Access::Write)])
                {
                    let is_allowed =
                        record.access(hook, field.offset.into(), field.size, how).is_ok();
                    let is_covered = covers(ty, record, field, how.writes());
                    assert!(is_covered || !is_allowed, "{section}: {how:?} of {}", field.name);
                }
            }
        }
    }
}

fn compare(arch: Arch) {
    let (guest, programs) = (Guest::new(arch, ""), programs::all(arch));
    let output = run(&guest, &programs);
    let (mut checked, mut set) = (BTreeSet::new(), BTreeSet::new());
    let layouts = &guest.kernel.profile.layouts;
    let moved = with_lost_out_moved(layouts);
    let (mut right, mut wrong) = (Comparison::new(layouts), Comparison::new(&moved));
    for line in output.lines() {
        let words: Vec<_> = line.split(' ').collect();
        let [kind, program, id, code @ ..] = &words[..] else { panic!("{line}") };
        let (program, id): (usize, usize) = (program.parse().unwrap(), id.parse().unwrap());
        let step = &programs[program].steps[id];
        if *kind == "code" {
            let code: Vec<_> =
                code.iter().map(|word| u64::from_str_radix(word, 16).unwrap()).collect();
            assert_eq!(right.difference(step, &code), None);
            if name(step).is_some_and(|name| name.ends_with(".lost_out")) {
                assert_ne!(wrong.difference(step, &code), None);
            }
            checked.insert((program, id));
        } else if step.is_first {
            set.extend(name(step));
        }
    }
    let steps = || programs.iter().flat_map(|program| &program.steps);
    assert_eq!(checked.len(), steps().count());
    let all: BTreeSet<_> = steps().filter_map(name).collect();
    let is_excused = |name: &str| {
        NEVER_SET.split(' ').any(|end| format!(".{name}").ends_with(&format!(".{end}")))
    };
    let unset: Vec<_> = all.difference(&set).filter(|name| !is_excused(name)).collect();
    assert!(unset.is_empty(), "no event has set {unset:?}");
    println!(
        "{} accesses to {} fields, of which events set {}",
        checked.len(),
        all.len(),
        set.len()
    );
}

/// A mistake that no event here would show.
fn with_lost_out_moved(layouts: &Layouts) -> Layouts {
    let mut json = serde_json::to_value(layouts).unwrap();
    json["tcp_sock.lost_out"] = json["tcp_sock.sacked_out"].clone();
    serde_json::from_value(json).unwrap()
}

fn name(step: &programs::Step) -> Option<String> {
    step.field.map(|(record, field)| format!("{}.{}", record.name, field.name))
}

/// Returns what `fixtures/guest/tools/contexts.c` prints.
fn run(guest: &Guest, programs: &[Program]) -> String {
    let (sources, frame) = (tempfile::tempdir().unwrap(), fixture("programs/contexts.h"));
    let source = |name: &str, first: &str| {
        let (path, rest) = (sources.path().join(name), programs::source(programs));
        fs::write(&path, format!("{first}\n#include {frame:?}\n{rest}")).unwrap();
        path
    };
    guest.program_at(&source("native.c", ""), "contexts", &["O1", "O2"], &[]);
    guest.program_at(&source("own.c", "#define KERNELS_OWN"), "kernels_own", &[], &[]);
    let line = |Program { name, hook, .. }: &Program| {
        format!("{name} {} {}\n", hook.program_type as u32, hook.attach_type())
    };
    fs::write(guest.path("programs.txt"), programs.iter().map(line).collect::<String>()).unwrap();
    fs::remove_file(guest.path("contexts.o")).unwrap();
    guest.tool("contexts");
    for script in ["common.sh", "contexts.sh"] {
        fs::copy(fixture("scripts").join(script), guest.path(script)).unwrap();
    }
    let output = guest.run(&[], ". ./common.sh; . ./contexts.sh");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}
