//! The forms of `bpftool prog dump jited`. The files are its output for `count.c`.

use std::fs;

use kopsc::inspect::{Diff, Dump};
use kopsc::{Arch, Cpu, Level, Options};

use crate::diff::jited;
use crate::{Project, code, fixture};

fn text(arch: Arch, name: &str) -> String {
    fs::read_to_string(fixture(&format!("jited/{arch}/{name}"))).unwrap()
}

fn forms(arch: Arch) -> Vec<(String, String)> {
    let files = fs::read_dir(fixture(&format!("jited/{arch}"))).unwrap();
    let names = files.map(|file| file.unwrap().file_name().into_string().unwrap());
    let forms: Vec<_> = names.map(|name| (text(arch, &name), name)).collect();
    assert!(forms.len() >= 5);
    forms
}

/// Each file is of another load, with other addresses.
#[test]
fn all_forms_of_one_program_are_the_same() {
    for arch in Arch::ALL {
        let best = Dump::of_bpftool(&text(arch, "bfd-opcodes-linum.txt")).unwrap();
        for (text, name) in forms(arch) {
            let dump = Dump::of_bpftool(&text).unwrap_or_else(|error| panic!("{name}: {error}"));
            let diff = Diff::new(("best", &best), (&name, &dump)).unwrap();
            assert!(diff.same, "{}", diff.render(false));
            let functions: Vec<_> = dump.programs[0].functions.iter().map(|it| &it.name).collect();
            assert_eq!((dump.arch, dump.totals.code), (arch, best.totals.code), "{name}");
            assert_eq!(functions, ["count", "mix"]);
            // As a mail or another system may leave it.
            let mangled = format!("\u{feff}{}", text.replace('\t', "    ").replace('\n', "\r\n"));
            assert_eq!(Dump::of_bpftool(&mangled).unwrap().totals, dump.totals, "{name}");
        }
    }
}

#[test]
fn a_change_is_seen_in_every_form() {
    for (arch, from, to) in [(Arch::X86_64, "%edx", "%ecx"), (Arch::Aarch64, "x29", "x28")] {
        for (text, name) in forms(arch).into_iter().filter(|form| !form.1.contains("opcodes")) {
            let [old, new] =
                [&text, &text.replacen(from, to, 1)].map(|it| Dump::of_bpftool(it).unwrap());
            assert!(!Diff::new(("old", &old), ("new", &new)).unwrap().same, "{name}");
        }
    }
}

/// After 7.5, bpftool counts from an address that it does not print.
#[test]
fn a_branch_has_its_true_target_or_a_note() {
    let mut lost = Vec::new();
    for arch in Arch::ALL {
        let best = Dump::of_bpftool(&text(arch, "bfd-opcodes-linum.txt")).unwrap();
        for (text, name) in forms(arch) {
            let dump = Dump::of_bpftool(&text).unwrap();
            let [ours, truth] = [&dump, &best].map(|it| code(it).into_iter().map(|it| it.target));
            let wrong: Vec<_> = ours.zip(truth).filter(|(ours, truth)| ours != truth).collect();
            let has_note = dump.notes.iter().any(|note| note.contains("where some branches lead"));
            assert!(wrong.iter().all(|(ours, _)| ours.is_none() && has_note), "{name}: {wrong:?}");
            lost.extend(has_note.then(|| format!("{arch}/{name}")));
        }
    }
    let is_ambiguous = |name: &String| {
        name.contains("llvm-linum") || name.ends_with("llvm.json") || name == "x86_64/bfd.json"
    };
    assert!(!lost.is_empty() && lost.iter().all(is_ambiguous), "{lost:?}");
    // Of these, only one address has all branches land.
    let text = "0: push %rbp\n1: je 0xffff000b\n3: jne 0xffff0012\n5: mov\n9: mov\nb: mov\n12: ret";
    let dump = Dump::of_bpftool(text).unwrap();
    assert_eq!(
        code(&dump)[1..3].iter().map(|it| &it.text).collect::<Vec<_>>(),
        ["je 0xb", "jne 0x12"]
    );
}

#[test]
fn our_code_lines_up_with_the_kernels() {
    let object = kopsc::read_object(&Project::with_count().path("count.o")).unwrap();
    for arch in Arch::ALL {
        let ours =
            Dump::of_object(&object, &Options::new(Cpu::baseline(arch), Level::Direct)).unwrap();
        for (text, name) in forms(arch) {
            let theirs = Dump::of_bpftool(&text).unwrap();
            let diff = Diff::new(("ours", &ours), (&name, &theirs)).unwrap();
            let mix = &diff.programs[0].functions[1];
            let divides =
                |it: Option<&kopsc::inspect::Machine>| it.is_some_and(|it| it.text.contains("div"));
            let line =
                mix.lines.iter().find(|line| line.rows.iter().any(|row| divides(row.code.left)));
            assert!(line.unwrap().rows.iter().any(|row| divides(row.code.right)), "{arch} {name}");
        }
    }
}

#[test]
fn what_is_not_one_whole_program_is_refused() {
    let whole = jited(&["ff c0", "ff c8"]);
    let causes = [
        ("hello".into(), "neither an ELF file nor"),
        ("[]".into(), "neither an ELF file nor"),
        ("[{\"pc\": ".into(), "EOF while parsing"),
        (r#"{"error":"No JIT disassembly support"}"#.into(), "it only says `No JIT"),
        ("Error: No JIT disassembly support".into(), "it only says `Error: No JIT"),
        ("   0: (b7) r0 = 2\n   1: (95) exit".into(), "line 1 is bytecode"),
        (r#"[{"disasm":"(95) exit"}]"#.into(), "is bytecode"),
        (format!("42: xdp  name prog  tag 58730f54a2006051  gpl\n{whole}"), "several programs"),
        (format!("{whole}what?"), "line 10 is no instruction"),
        (whole.replace("   3:", "   4:"), "lacks or repeats instructions before 0x4"),
        (whole.replace("\tff c8\n", ""), "lacks the opcodes of the instruction at 0x3"),
        ("   0:\tmov\tx29, sp\n   4:\tldp\tx29\u{fffd}".into(), "stops short at 0x4"),
        ("   0:\tli\ta0, 2\n   4:\tret".into(), "neither x86-64 nor ARM64"),
    ];
    for (text, cause) in causes {
        let error = Dump::of_bpftool(&text).unwrap_err().to_string();
        assert!(error.contains(cause), "{text}: {error}");
    }
}

#[test]
fn no_damage_causes_a_panic() {
    let (mut random, mut read) = (fastrand::Rng::with_seed(3), 0);
    for (text, _) in Arch::ALL.into_iter().flat_map(forms) {
        let whole = Dump::of_bpftool(&text).unwrap();
        for _ in 0..40 {
            let mut chars: Vec<char> = text.chars().collect();
            for _ in 0..random.usize(1..6) {
                let at = random.usize(..chars.len());
                chars[at] = random.choice("0f9x-$%#(),: é".chars().collect::<Vec<_>>()).unwrap();
            }
            if let Ok(dump) = Dump::of_bpftool(&String::from_iter(chars)) {
                Diff::new(("", &whole), ("", &dump)).unwrap().render(false);
                read += 1;
            }
        }
    }
    assert!(read > 50, "{read}");
}
