//! Damaged objects give an error or a verdict, and never a panic.

use std::sync::Arc;

use kopsc::Object;
use kopsc_elf::ReadError;

use crate::{Build, clang, compile, kernel_types};

#[test]
fn damage_gives_an_error_or_a_verdict() {
    let whole = std::fs::read("/usr/lib/x86_64-linux-gnu/bpf/xdpfilt_alw_eth.o").unwrap();
    assert!((0..whole.len()).all(|len| Object::read(&whole[..len]).is_err()));
    let (mut errors, mut refusals) = (0, 0);
    for (at, value) in (0..whole.len()).flat_map(|at| [(at, 0xff), (at, whole[at] ^ 1)]) {
        let mut bytes = whole.clone();
        bytes[at] = value;
        match Object::read(&bytes).map(|object| kopsc::check(&object)) {
            Err(_) => errors += 1,
            Ok(reports) => {
                let diagnostics = reports.iter().flat_map(|report| &report.diagnostics);
                refusals += diagnostics.filter(|d| d.render(false).contains(&d.code)).count();
            }
        }
    }
    assert!(errors > 100 && refusals > 100, "{errors} errors and {refusals} refusals");
}

#[test]
fn random_damage_to_each_kind_of_linking_gives_an_error_or_a_verdict() {
    let (kernel, mut random) = (Arc::new(kernel_types()), fastrand::Rng::with_seed(1));
    // Without DWARF, nearly every byte matters.
    let stripped = ["portable.c", "kernel_user.c", "functions.c", "maps.c", "heap.c", "arena.c"]
        .map(|name| (name, Build::new(&clang(name, &[])).strip(&["--strip-debug"])));
    let with_dwarf = ("gcc", compile("bpf-gcc", "portable.c", &["-O2", "-g", "-DLEGACY"]));
    for (name, whole) in stripped.into_iter().chain([with_dwarf]) {
        let (mut errors, mut verdicts) = (0, 0);
        for _ in 0..3000 {
            let mut bytes = whole.clone();
            for _ in 0..random.usize(1..4) {
                let at = random.usize(..bytes.len());
                let choices = [0, 0xff, random.u8(..32), bytes[at] ^ 1 << random.u8(..8)];
                bytes[at] = choices[random.usize(..choices.len())];
            }
            match Object::read_for(&bytes, kernel.clone()) {
                Ok(object) => verdicts += kopsc::check(&object).len().min(1),
                Err(_) => errors += 1,
            }
        }
        assert!(errors > 100 && verdicts > 100, "{name}: {errors} errors, {verdicts} verdicts");
    }
}

#[test]
fn an_object_that_lost_its_btf_says_so() {
    let without =
        |name, sections| Object::read(&Build::new(&clang(name, &[])).strip(&["-R", sections]));
    assert_eq!(without("portable.c", ".BTF*").unwrap_err(), ReadError::MapsWithoutBtf);
    assert_eq!(without("functions.c", ".BTF*").unwrap_err(), ReadError::StructOpsWithoutBtf);
    assert_eq!(without("kernel_user.c", ".BTF").unwrap_err(), ReadError::ExtWithoutBtf);
    let object = without("kernel_user.c", ".BTF*").unwrap();
    assert!(crate::unlinked(&object, "kfunc").contains("no BTF declares it `__ksym`"));
    assert!(crate::unlinked(&object, "hz").contains("build with `-g`"));
}

#[test]
fn what_is_past_a_limit_is_refused_by_name() {
    let refusal = |source: &str| Object::read(&Build::assemble("bpf", source)).unwrap_err();
    assert_eq!(refusal(".bss\n.zero 300000000"), ReadError::TooMuchData);
    assert_eq!(refusal(&format!(".globl {0}\n{0}: exit", "x".repeat(5000))), ReadError::LongName);
    let programs: String =
        (0..200).map(|n| format!(".globl p{n}\np{n}: call long\nexit\n")).collect();
    let source = format!("long:\n.fill 100000, 8, 0x95\n.section xdp,\"ax\"\n{programs}");
    assert_eq!(refusal(&source), ReadError::TooMuchCode);
}
