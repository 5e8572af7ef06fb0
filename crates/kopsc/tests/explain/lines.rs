//! Where a report's lines, calls and names come from, with each kind of debug information.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use crate::Project;

const PARSER: &str = "
struct header { unsigned char kind, length; unsigned short port; };

static __always_inline int port_of(struct header *header)
{
	return header->port;
}
";

const PROGRAM: &str = r#"#include <linux/bpf.h>
#include <bpf/bpf_helpers.h>
#include "parser.h"

static __always_inline int is_web(void *start)
{
	return port_of(start) == 80;
}

SEC("xdp") int prog(struct xdp_md *ctx)
{
	void *data = (void *)(long)ctx->data;

	if (data + 2 > (void *)(long)ctx->data_end)
		return XDP_PASS;
	if (is_web(data))
		return XDP_DROP;
	return XDP_PASS;
}
"#;

impl Project {
    fn with_parser(flags: &[&str]) -> Self {
        let project = Self::new();
        fs::write(project.path("parser.h"), PARSER).unwrap();
        project.build(PROGRAM, flags);
        project
    }

    fn strip(&self, sections: &str) {
        let mut objcopy = Command::new("bpf-objcopy");
        objcopy.args(["--remove-section", sections]).arg(self.path("prog.o"));
        assert!(objcopy.status().expect("these tests need binutils-bpf").success());
    }

    fn report(&self) -> String {
        let (status, report, errors) = self.kopsc(&["check", "prog.o"]);
        assert_eq!(status, 1, "{report}{errors}");
        report
    }

    fn diagnostic(&self) -> Value {
        let (_, report, _) = self.kopsc(&["check", "--format=json", "prog.o"]);
        let mut report: Value = serde_json::from_str(&report).unwrap();
        report["objects"][0]["programs"][0]["diagnostics"][0].take()
    }
}

#[test]
fn dwarf_gives_the_inlined_calls() {
    for flags in [&["-gdwarf-5"][..], &["-gdwarf-4"], &["-target", "bpfeb"]] {
        let diagnostic = Project::with_parser(flags).diagnostic();
        let place =
            |own: &Value| json!([own["file"], own["line"], own["column"], own["end_column"]]);
        assert_eq!(place(&diagnostic), json!(["./parser.h", 6, 9, 21]), "{flags:?}");
        let calls = diagnostic["inlined"].as_array().unwrap().iter();
        let calls: Vec<_> = calls.map(|call| json!([call["function"], call["line"]])).collect();
        assert_eq!(calls, [json!(["port_of", 7]), json!(["is_web", 16])], "{flags:?}");
        assert_eq!(diagnostic["variable"], "header");
    }
}

#[test]
fn a_report_makes_do_with_what_the_object_has() {
    let project = Project::with_parser(&[]);
    let mut reports = vec![("everything", project.report())];
    project.strip("*.BTF*");
    reports.push(("DWARF and the files", project.report()));
    fs::remove_file(project.path("parser.h")).unwrap();
    fs::write(project.path("prog.c"), format!("// Changed.\n{PROGRAM}")).unwrap();
    reports.push(("DWARF alone", project.report()));
    project.strip("*.debug*");
    reports.push(("nothing", project.report()));
    let project = Project::with_parser(&[]);
    project.strip("*.debug*");
    fs::remove_file(project.path("prog.c")).unwrap();
    reports.push(("BTF alone", project.report()));
    let reports = reports.iter().map(|(name, report)| format!("== {name}\n{report}"));
    insta::assert_snapshot!(reports.collect::<String>());
}

#[test]
fn a_file_is_shown_only_if_the_object_knows_its_contents() {
    let source = |name| format!("#line 2 \"{name}\"\nint prog(char *p) {{ return p[500]; }}\n");
    for name in ["notes.txt", "other.c", "pipe.c"] {
        let project = Project::new();
        match name {
            "pipe.c" => {
                assert!(Command::new("mkfifo").arg(project.path(name)).status().unwrap().success())
            }
            _ => fs::write(project.path(name), "private\n\nprivate\n").unwrap(),
        }
        // The compiler itself would copy the lines of a file that exists.
        let padded = format!("{name:\0<9}");
        project.build(&format!("__attribute__((section(\"xdp\")))\n{}", source("#########")), &[]);
        let mut object = fs::read(project.path("prog.o")).unwrap();
        while let Some(at) = object.windows(9).position(|bytes| bytes == b"#########") {
            object[at..at + 9].copy_from_slice(padded.as_bytes());
        }
        fs::write(project.path("prog.o"), object).unwrap();
        let report = project.report();
        assert!(report.contains(&format!("{name}:2")) && !report.contains("private"), "{report}");
    }
}

#[test]
fn a_file_must_match_its_checksum_or_its_lines_and_be_named_as_source() {
    // No instruction has this line, so only the file can give it.
    let source = PROGRAM.replace("\t\treturn XDP_PASS;", "\t\treturn XDP_PASS; // Between.");
    let source = source.replace("is_web(data)", "((char *)data)[2]");
    let shows = |name: &str, strip: &str, edit: fn(&str) -> String| {
        let project = Project::with_parser(&[]);
        fs::write(project.path(name), &source).unwrap();
        project.clang(&["-xc", name, "-o", "prog.o"]);
        project.strip(strip);
        fs::write(project.path(name), edit(&source)).unwrap();
        project.report().contains("Between.")
    };
    for strip in ["*.BTF*", "*.debug*"] {
        assert!(shows("prog.c", strip, str::to_owned), "{strip}");
        assert!(!shows("prog.txt", strip, str::to_owned), "{strip}");
        assert!(!shows("prog.c", strip, |text| text.replace("+ 2", "+ 3")), "{strip}");
    }
}

#[test]
fn a_fault_in_a_library_or_a_macro_leads_to_the_users_line() {
    let project = Project::new();
    let source = r#"#include <linux/bpf.h>
#include <bpf/bpf_helpers.h>
#include <bpf/bpf_tracing.h>
int jumps;
SEC("raw_tp/sys_enter") int BPF_PROG(prog, long number)
{
	bpf_tail_call_static(ctx, &jumps, 1);
	return 0;
}"#;
    project.build(source, &[]);
    let diagnostic = project.diagnostic();
    assert_eq!(
        json!([diagnostic["file"], diagnostic["line"], diagnostic["inlined"]]),
        json!(["./prog.c", 7, []])
    );
    assert!(project.report().contains("the instruction is inside `bpf_tail_call_static`"));
    project.strip("*.debug*");
    assert_eq!(project.diagnostic()["file"], "./prog.c");
}

#[test]
fn a_kflex_lock_that_is_kept_is_reported_once_where_the_user_takes_it() {
    let project = Project::new();
    let source = r#"#include <kflex.h>
kflex_heap(1);
kflex_spinlock_t first, second;
__attribute__((section("xdp"))) int prog(void *ctx)
{
	kflex_spin_lock(&first);
	kflex_spin_lock(&second);
	kflex_spin_unlock(&first);
	return 2;
}"#;
    project.build(source, &[]);
    let diagnostic = project.diagnostic();
    assert_eq!(
        json!([diagnostic["code"], diagnostic["file"], diagnostic["line"]]),
        json!(["K0401", "./prog.c", 7])
    );
    assert_eq!(project.report().matches("error[").count(), 1);
}

#[test]
fn stack_variables_are_named_without_the_source() {
    let project = Project::new();
    let source = r#"#include <linux/bpf.h>
#include <bpf/bpf_helpers.h>
SEC("xdp") int prog(struct xdp_md *ctx)
{
	struct { int kind; char name[6]; } first = {};
	char second[3];
	bpf_xdp_load_bytes(ctx, 0, second, 3);
	return bpf_xdp_load_bytes(ctx, 0, first.name, 64);
}"#;
    project.build(source, &[]);
    assert_eq!(project.diagnostic()["variable"], "first.name");
    project.strip("*.BTF*");
    fs::remove_file(project.path("prog.c")).unwrap();
    assert_eq!(project.diagnostic()["variable"], "&first.name");
}

#[test]
fn damaged_debug_information_leaves_the_verdict() {
    let whole = fs::read(Project::with_parser(&[]).path("prog.o")).unwrap();
    let elf = goblin::elf::Elf::parse(&whole).unwrap();
    let range = |wanted: fn(&str) -> bool| {
        let headers =
            elf.section_headers.iter().filter(|own| wanted(&elf.shdr_strtab[own.sh_name]));
        headers.flat_map(|header| header.file_range().unwrap()).collect::<Vec<_>>()
    };
    let (dwarf, ext) = (range(|name| name.contains(".debug")), range(|name| name == ".BTF.ext"));
    let word = |at: usize| u32::from_le_bytes(whole[ext[at]..][..4].try_into().unwrap()) as usize;
    let lines = &ext[word(4) + word(16)..][..word(20)];
    let mut rng = fastrand::Rng::with_seed(1);
    for round in 0..1500 {
        let (mut bytes, places) = (whole.clone(), if round % 3 == 0 { lines } else { &dwarf });
        for _ in 0..rng.usize(1..4) {
            bytes[*rng.choice(places).unwrap()] = rng.u8(..);
        }
        let object = kopsc::Object::read(&bytes).unwrap_or_else(|error| panic!("{round}: {error}"));
        let report = kopsc::explain(&object)[0].diagnostics[0].render(false);
        assert!(report.starts_with("error[K0101]"), "{round}: {report}");
    }
}

#[test]
fn so_does_an_index_whose_offset_overflows() {
    let whole = fs::read(Project::with_parser(&[]).path("prog.o")).unwrap();
    let elf = goblin::elf::Elf::parse(&whole).unwrap();
    let [abbreviations, unit] = [".debug_abbrev", ".debug_info"].map(|name| {
        let header = elf.section_headers.iter().find(|it| &elf.shdr_strtab[it.sh_name] == name);
        header.unwrap().sh_offset as usize
    });
    // `DW_AT_low_pc` as `DW_FORM_addrx`, and `DW_AT_name` as `DW_FORM_strx`.
    for [attribute, form] in [[0x11, 0x1b], [0x03, 0x1a]] {
        let mut bytes = whole.clone();
        bytes[abbreviations..][..8].copy_from_slice(&[1, 0x11, 0, attribute, form, 0, 0, 0]);
        // After the header comes the unit's own entry, with an index of all ones.
        bytes[unit + 12..][..11].copy_from_slice(&[&[1][..], &[0xff; 9], &[1]].concat());
        let object = kopsc::Object::read(&bytes).unwrap();
        assert!(
            kopsc::explain(&object)[0].diagnostics[0].render(false).starts_with("error[K0101]")
        );
    }
}

#[test]
fn source_text_stays_text() {
    let project = Project::new();
    project.build(
        &PROGRAM
            .replace("#include \"parser.h\"", &PARSER.replace("return", "/* \x1b[2J */ return")),
        &[],
    );
    let (_, story, _) = project.kopsc(&["explain", "prog.o"]);
    let mut lines = story.lines().skip_while(|line| !line.contains("\\u{1b}[2J"));
    assert_eq!(lines.next().unwrap().find("header->"), lines.next().unwrap().find('^'));
    assert!(!story.contains('\x1b'));
}
