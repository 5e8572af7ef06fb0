//! Dumps of objects.

use kopsc::inspect::{Bytecode, Dump, Guard, SiteOutcome};
use kopsc::{Arch, Choice, Cpu, Emit, Level, Object, Options, Policy, Verdict};
use serde_json::json;

use crate::{Project, back_ends, code, dump_text};

/// Leaves unknown numbers in `r6` and `r7`.
const UNKNOWN: &str = "call ktime_get_ns\n mov %r6, %r0\n call ktime_get_ns\n mov %r7, %r0\n";
const ROTATE: &str = "mov %r0, %r6\n lsh %r0, 13\n rsh %r6, 51\n or %r0, %r6\n";
const RETURN: &str = "and %r0, 3\n exit";

fn bytecode(dump: &Dump) -> impl Iterator<Item = &Bytecode> {
    let lines = dump.programs[0].functions.iter().flat_map(|function| &function.lines);
    lines.flat_map(|line| &line.bytecode)
}

fn direct() -> Options {
    Options::new(Cpu::default(), Level::Direct)
}

#[test]
fn every_byte_is_listed_once_and_under_its_own_line() {
    let project = Project::with_count();
    let object = kopsc::read_object(&project.path("count.o")).unwrap();
    for options in back_ends() {
        let native = kopsc::codegen(&kopsc::verify(&object).unwrap(), &options).unwrap().native;
        let dump = Dump::of_object(&object, &options).unwrap();
        let listed = code(&dump).into_iter().map(|it| it.bytes.clone().unwrap());
        let functions = native.functions.iter().map(|it| (it.offset as usize, it.size as usize));
        let emitted = functions.map(|(offset, size)| hex::encode(&native.text[offset..][..size]));
        assert_eq!(listed.collect::<String>(), emitted.collect::<String>());

        let line_of = |needle: &str| {
            let functions = dump.programs[0].functions.iter();
            let mut lines =
                functions.flat_map(|it| it.lines.iter().map(move |line| (&it.name, line)));
            let found = lines.find(|(_, line)| line.code.iter().any(|it| it.text.contains(needle)));
            let (function, line) = found.unwrap_or_else(|| panic!("{}", dump.render("", false)));
            format!("{function}: {}", line.source.as_ref().unwrap().text)
        };
        assert!(line_of("kernel.__htab_map_lookup_elem").starts_with("count: long *value ="));
        assert!(line_of("div").starts_with("mix: return (word << 13"));
    }
}

#[test]
fn an_idiom_is_applied_or_says_why_not() {
    let text = format!("{UNKNOWN}{ROTATE}{RETURN}");
    for (choice, outcome) in
        [(Choice::Always, SiteOutcome::Applied), (Choice::Never, SiteOutcome::Left)]
    {
        let mut options = direct();
        options.einsn = Policy::every(Choice::Never).with(kopsc::Idiom::Rotate, choice);
        let dump = dump_text(&text, &options);
        let last = bytecode(&dump).find(|it| it.text == "or %r0, %r6").unwrap();
        let site = last.idioms.iter().find(|site| site.idiom == "rotate").unwrap();
        let is_applied = outcome == SiteOutcome::Applied;
        assert_eq!((site.outcome, site.reason.is_none()), (outcome, is_applied));
        let has_rotate =
            code(&dump).iter().any(|it| it.text.starts_with("ro") && it.insn == Some(last.insn));
        assert_eq!(has_rotate, is_applied);
        let totals = &dump.totals.idioms["rotate"];
        assert_eq!((totals.found, totals.applied), (1, is_applied.into()));
    }
}

#[test]
fn a_guard_is_shown_only_where_the_code_has_one() {
    let guards = |division: &str, options: &Options| {
        let dump = dump_text(&format!("{UNKNOWN}{division}\n mov %r0, %r6\n{RETURN}"), options);
        bytecode(&dump).filter_map(|it| it.guard).collect::<Vec<_>>()
    };
    let guard = |may_be_zero, may_be_minus_one| [Guard::Division { may_be_zero, may_be_minus_one }];
    for options in back_ends().filter(|options| options.cpu.arch() == Arch::X86_64) {
        assert_eq!(guards("div %r6, %r7", &options), guard(true, false));
        assert_eq!(guards("sdiv %r6, %r7", &options), guard(true, true));
        assert_eq!(guards("and %r7, 255\n or %r7, 1\n div %r6, %r7", &options), []);
        assert_eq!(guards("mov %r7, 8\n sdiv %r6, %r7", &options), []);
    }
    // There, a division by 0 gives 0 by itself.
    assert_eq!(
        guards("div %r6, %r7", &Options::new(Cpu::baseline(Arch::Aarch64), Level::Direct)),
        []
    );
}

#[test]
fn what_never_runs_is_marked() {
    let text = "mov %r0, 2\n lddw %r1, 0x100000000\n jeq %r0, 2, end\n lddw %r0, 0x100000000\n end:\n exit";
    let dump = dump_text(text, &direct());
    let dead: Vec<_> = bytecode(&dump).map(|it| (it.insn, it.dead)).collect();
    assert_eq!(dead, [(0, false), (1, false), (3, false), (4, true), (6, false)]);
}

#[test]
fn a_program_that_cannot_be_compiled_keeps_its_idioms() {
    let dump = dump_text(&format!(".section lirc_mode2\n{UNKNOWN}{ROTATE}{RETURN}"), &direct());
    let program = &dump.programs[0];
    assert_eq!((program.verdict, dump.totals.code.bytes), (Verdict::Accepted, 0));
    assert!(program.no_code.as_ref().unwrap().contains("section `lirc_mode2`"));
    assert_eq!((dump.totals.bytecode, dump.totals.idioms["rotate"].found), (10, 1));
}

#[test]
fn slots_that_are_no_program_are_shown_as_bytes() {
    let mut object = Object::from_text("prog.s", "mov %r0, 2\n exit").unwrap();
    object.programs[0].slots[0].opcode = 0xff;
    let dump = Dump::of_object(&object, &direct()).unwrap();
    assert_eq!(dump.programs[0].verdict, Verdict::Rejected);
    assert_eq!(bytecode(&dump).next().unwrap().text, "ff00000002000000");
}

const THREE: &str = r#"
SEC("lirc_mode2") int other(void *sample) { return 0; }
SEC("xdp") int bad(struct xdp_md *ctx) { return *(char *)(long)ctx->data; }
SEC("xdp") int good(struct xdp_md *ctx) { return XDP_PASS; }
"#;

#[test]
fn each_program_gets_as_far_as_it_can() {
    let project = Project::new();
    project.build("three", THREE);
    let document = project.kopsc("dump -O1 three.o --format json").exits(1).json();
    let programs = document["objects"][0]["programs"].as_array().unwrap().iter();
    let states = programs.map(|it| json!([it["name"], it["verdict"], it["totals"]["bytes"] != 0]));
    let expected = [
        json!(["other", "accepted", false]),
        json!(["bad", "rejected", false]),
        json!(["good", "accepted", true]),
    ];
    assert_eq!(states.collect::<Vec<_>>(), expected);
    let out = project.kopsc("dump -O1 three.o --program bad").exits(1).out;
    assert!(
        out.contains("three.c:5: this may read") && out.contains("(K0101)") && out.contains("ldxb")
    );
    let out = project.kopsc("dump -O1 three.o --program other").exits(0).out;
    assert!(
        out.contains(
            "no machine code: kopsc cannot compile or run programs in section `lirc_mode2`"
        )
    );
}

#[test]
fn totals_add_up_over_a_folder_and_bad_files_stop_nothing() {
    let project = Project::with_count();
    std::fs::copy(project.path("count.o"), project.path("twin.o")).unwrap();
    let flags = "-O1 --einsn all --totals --format json";
    let one = project.kopsc(&format!("dump count.o {flags}")).exits(0).json();
    let all = project.kopsc(&format!("dump . missing.o {flags}")).exits(2).json();
    for count in ["/bytecode", "/bytes", "/guards", "/idioms/rotate/applied", "/idioms/wide/found"]
    {
        let [one, all] =
            [&one, &all].map(|it| it["totals"].pointer(count).unwrap().as_u64().unwrap());
        assert!(one > 0 && all == 2 * one, "{count}");
    }
    assert_eq!(
        (&all["version"], &all["objects"][0]["programs"][0]["functions"]),
        (&json!(1), &json!([]))
    );
    assert!(all["objects"][2]["error"].as_str().unwrap().contains("No such file"));
    let out = project.kopsc("dump -O1 --totals count.o").exits(0).out;
    assert!(out.contains("\nrotate ") && !out.contains("function"), "{out}");
}

#[test]
fn the_direct_emitters_have_no_ir() {
    let object = Object::from_text("prog.s", "mov %r0, 2\n exit").unwrap();
    let profile = kopsc_platform::Profile::built_in(Arch::X86_64);
    let verified = kopsc::verify(&object).unwrap();
    let error = kopsc::compile(&verified, "prog", &direct(), &profile, Emit::LlvmIr).unwrap_err();
    assert!(error.to_string().starts_with("-O1 does not use LLVM"));
    Project::with_count().kopsc("count.o -O1 --emit llvm-ir -o -").fails_with("give -O2");
}

#[test]
fn a_poll_and_pads_are_functions_of_their_own_with_or_without_a_listing() {
    let text = ".heap\n.global head 8\n lddw %r1, heap head\n\
                again:\n ldxdw %r1, [%r1+0]\n jne %r1, 0, again\n mov %r0, 2\n exit";
    let object = Object::from_text("prog.s", text).unwrap();
    for options in back_ends() {
        let native = kopsc::codegen(&kopsc::verify(&object).unwrap(), &options).unwrap().native;
        let stripped = kopsc_elf::write_object(&native);
        let bytes: u32 = native.functions.iter().map(|function| function.size).sum();
        for dump in [dump_text(text, &options), Dump::of_module(&stripped).unwrap()] {
            let names = dump.programs[0].functions.iter().map(|function| &*function.name);
            assert_eq!(Vec::from_iter(names)[1..], ["<pads>", "<poll>"]);
            assert_eq!(code(&dump).iter().map(|it| it.size).sum::<u32>(), bytes);
            assert!(code(&dump).iter().any(|it| matches!(&*it.text, "call <poll>" | "bl <poll>")));
        }
    }
}
