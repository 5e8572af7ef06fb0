//! What counts as a difference, and the command line.

use std::fmt::Write;
use std::fs;

use kopsc::inspect::{Diff, Dump};
use kopsc::{Cpu, Level, Options};
use serde_json::json;

use crate::module::{stored_listing, stored_module};
use crate::{Project, dump_text};

/// x86-64 code as bpftool would print it. Each item is a line of source, or an instruction's bytes.
pub fn jited(items: &[&str]) -> String {
    let (mut text, mut pc) = (String::from("int prog(void * ctx):\n"), 0);
    for item in ["55"].iter().chain(items).chain(&["c3"]) {
        match hex::decode(item.replace(' ', "")) {
            Err(_) => writeln!(text, "; {item}").unwrap(),
            Ok(bytes) => {
                let name = if *item == "c3" { "ret" } else { "push %rbp" };
                writeln!(text, "{pc:4x}:\t{name}\n\t{item}").unwrap();
                pc += bytes.len();
            }
        }
    }
    text
}

/// The text of the rows that differ.
fn changes(left: &Dump, right: &Dump) -> Vec<[String; 2]> {
    let diff = Diff::new(("left", left), ("right", right)).unwrap();
    let lines = diff.programs.iter().flat_map(|it| &it.functions).flat_map(|it| &it.lines);
    let rows = lines.flat_map(|line| &line.rows).filter(|row| !row.same);
    let texts = rows.map(|row| [row.code.left, row.code.right]);
    let texts: Vec<_> =
        texts.map(|row| row.map(|it| it.map(|it| it.text.clone()).unwrap_or_default())).collect();
    assert_eq!(diff.same, texts.is_empty() && !diff.constants_differ);
    texts
}

fn jited_changes(left: &[&str], right: &[&str]) -> Vec<[String; 2]> {
    let [left, right] = [left, right].map(|items| Dump::of_bpftool(&jited(items)).unwrap());
    changes(&left, &right)
}

const INC: &str = "ff c0";
const DEC: &str = "ff c8";
const NEG: &str = "f7 d8";

#[test]
fn a_branch_differs_only_if_it_leads_elsewhere() {
    assert_eq!(jited_changes(&["74 02", INC, DEC], &["74 04", INC, NEG, DEC]), [["", "neg %eax"]]);
    assert_eq!(jited_changes(&["74 02", INC, DEC], &["74 04", INC, DEC]), [["je 0x5", "je 0x7"]]);
    assert!(jited_changes(&["74 02", INC, DEC], &["0f 84 02 00 00 00", INC, DEC]).is_empty());
}

#[test]
fn the_kernels_addresses_are_ignored_and_its_constants_are_not() {
    let differ = |left, right| !jited_changes(&[left], &[right]).is_empty();
    assert!(!differ("48 bf 00 3c a7 dc dd 8d ff ff", "48 bf 00 10 00 01 80 88 ff ff"));
    assert!(!differ("e8 10 00 00 80", "e8 20 00 00 90"));
    assert!(!differ("65 48 03 05 10 00 00 70", "65 48 03 05 20 00 00 60"));
    assert!(differ("48 bf 00 3c a7 dc dd 8d ff ff", "48 be 00 3c a7 dc dd 8d ff ff"));
    assert!(differ("48 bf 01 00 00 00 01 00 00 00", "48 bf 02 00 00 00 01 00 00 00"));
    assert!(differ("48 bf 00 00 00 00 00 00 ff ff", "48 bf 00 00 00 00 00 f0 ff ff"));
}

#[test]
fn lines_arrange_the_report_and_decide_nothing() {
    assert!(jited_changes(&["x++;", INC, "y--;", DEC], &["z++; y--;", INC, DEC]).is_empty());
    // Without lines, the first `inc` of each side would be a pair.
    let left = ["x++;", INC, "y++;", INC, NEG];
    let [left, right] = [&left[..], &left[2..]].map(|it| Dump::of_bpftool(&jited(it)).unwrap());
    let diff = Diff::new(("left", &left), ("right", &right)).unwrap();
    let changed = diff.programs[0].functions[0].lines.iter().filter(|line| !line.same);
    let sources: Vec<_> =
        changed.map(|line| (&*line.source.left.unwrap().text, line.source.right)).collect();
    assert_eq!(sources, [("x++;", None)]);
}

#[test]
fn the_same_lines_in_another_order_differ() {
    let mut listing = stored_listing();
    // The load and the rotate change places, and belong to two lines.
    listing["programs"][0]["lines"] = json!([[0, 0, 10, 1], [3, 0, 9, 2], [4, 0, 11, 2]]);
    let left = Dump::of_module(&stored_module(&listing)).unwrap();
    listing["origins"] = json!([[0, null], [4, 3], [7, 0], [9, 4], [17, 7], [22, 8]]);
    let mut right = stored_module(&listing);
    let at = right.windows(5).position(|code| code == [0x8b, 0x07, 0xc1, 0xc0, 0x0d]).unwrap();
    right[at..at + 5].rotate_left(2);
    assert_eq!(changes(&left, &Dump::of_module(&right).unwrap()).len(), 2);
}

#[test]
fn constants_count_and_the_numbers_of_maps_do_not() {
    let program = |declarations: &str| {
        let text = format!(
            "{declarations}\n lddw %r1, map state\n mov %r2, %r10\n add %r2, -4\n stw [%r2+0], 0\n \
             call map_delete_elem\n and %r0, 3\n lddw %r1, value table+0\n add %r1, %r0\n \
             ldxb %r0, [%r1+0]\n and %r0, 3\n exit"
        );
        dump_text(&text, &Options::new(Cpu::default(), Level::Direct))
    };
    let (map, table) = (".map state hash key=4 value=4 max=1", ".rodata table 00010203");
    let first = program(&format!("{map}\n{table}"));
    assert!(changes(&first, &program(&format!("{table}\n{map}"))).is_empty());
    let other = program(&format!("{map}\n.rodata table 00010202"));
    let diff = Diff::new(("first", &first), ("other", &other)).unwrap();
    assert!(!diff.same && diff.constants_differ && diff.programs[0].same);
}

#[test]
fn long_programs_get_just_their_changes() {
    let mut random = fastrand::Rng::with_seed(1);
    let adds = (0..30_000).map(|_| format!("83 c{} {:02x}", random.u8(..4), random.u8(..)));
    let adds: Vec<_> = adds.collect();
    let left: Vec<_> = adds.iter().map(String::as_str).collect();
    let right = [&[INC], &left[..10_000], &[NEG; 2000], &left[10_000..], &[DEC]].concat();
    assert_eq!(jited_changes(&left, &right).len(), 2002);
}

#[test]
fn the_reports_show_the_same_comparison() {
    let project = Project::new();
    let same = [DEC; 9].join("|");
    let left = format!(
        "if (x) [file:src/a.c line_num:3 line_col:1]|74 02|x++; [file:src/a.c line_num:4 line_col:1]|{INC}|{same}"
    );
    let right = format!(
        "if (x) [file:src/a.c line_num:5 line_col:1]|74 04|x = -x + 1; [file:src/a.c line_num:6 line_col:1]|{NEG}|{INC}|{same}"
    );
    for (name, items) in [("left", left), ("right", right)] {
        fs::write(project.path(name), jited(&Vec::from_iter(items.split('|')))).unwrap();
    }
    insta::assert_snapshot!("diff", project.kopsc("diff left right").exits(1).out);
    project.kopsc("diff left right --format html -o page.html").exits(1);
    let page = fs::read_to_string(project.path("page.html")).unwrap();
    insta::assert_snapshot!("page", page.split_once("<body>").unwrap().1);

    let mut document = project.kopsc("diff left right --format json").exits(1).json();
    let line = document["programs"][0]["functions"][0]["lines"].take()[2].take();
    let added = json!({"offset": 3, "size": 2, "bytes": "f7d8", "text": "neg %eax", "target": null, "insn": null});
    assert_eq!(line["rows"][0], json!({"same": false, "left": null, "right": added}));
    assert_eq!(line["left"], json!({"file": "src/a.c", "line": 4, "text": "x++;"}));
    let [left, right] = [(13, 24), (14, 26)].map(|it| json!({"instructions": it.0, "bytes": it.1}));
    let function =
        json!({"name": "prog", "same": false, "left": left, "right": right, "lines": null});
    let expected = json!({
        "version": 1, "same": false, "constants_differ": false, "notes": document["notes"],
        "left": {"name": "left", "arch": "x86_64", "maker": "kernel", "instructions": 13, "bytes": 24},
        "right": {"name": "right", "arch": "x86_64", "maker": "kernel", "instructions": 14, "bytes": 26},
        "programs": [{"name": "prog", "same": false, "left": left, "right": right, "functions": [function]}],
    });
    assert_eq!(document, expected);
}

#[test]
fn each_side_takes_the_common_flags_and_then_its_own() {
    let project = Project::with_count();
    project.kopsc("diff -O1 count.o count.o").exits(0);
    project.kopsc("diff -O2 --einsn none count.o --left=-O1 --right '-O 1'").exits(0);
    let out =
        project.kopsc("diff -O1 --einsn none --right '--einsn rotate' -- count.o").exits(1).out;
    assert!(out.lines().any(|line| line.starts_with('+') && line.contains("  ro")), "{out}");
    assert!(!out.contains("bpf_map_lookup_elem"), "{out}");
    // An object is compiled for the target of the module beside it.
    project.kopsc("count.o -O1 --target aarch64 -o count.ko").exits(0);
    project.kopsc("diff -O1 count.o count.ko").exits(0);
    project.kopsc("diff count.ko count.ko --totals").exits(0);
    project.kopsc("diff -O1 count.o count.ko --target x86_64").exits(1);
}

#[test]
fn programs_are_paired_by_name() {
    let project = Project::new();
    let program =
        |name, result| format!("SEC(\"xdp\") int {name}(void *ctx) {{ return {result}; }}\n");
    project.build("old", &(program("gone", 1) + &program("prog", 2)));
    project.build("new", &(program("prog", 2) + &program("added", 3)));
    let document = project.kopsc("diff -O1 old.o new.o --format json --totals").exits(1).json();
    let programs = document["programs"].as_array().unwrap().iter();
    let states = programs
        .map(|it| json!([it["name"], it["same"], it["left"].is_null(), it["right"].is_null()]));
    let expected = json!([
        ["gone", false, false, true],
        ["prog", true, false, false],
        ["added", false, true, false]
    ]);
    assert_eq!(json!(states.collect::<Vec<_>>()), expected);
    project.kopsc("diff -O1 old.o new.o --program prog").exits(0);

    fs::write(project.path("prog.txt"), jited(&[])).unwrap();
    let document = project.kopsc("diff -O1 old.o prog.txt --format json").exits(1).json();
    assert_eq!(
        (&document["programs"][0]["name"], &document["programs"][1]),
        (&json!("prog"), &json!(null))
    );
    fs::write(project.path("other.txt"), jited(&[]).replace("prog", "other")).unwrap();
    project
        .kopsc("diff -O1 other.txt old.o")
        .fails_with("old.o has no program named as the kernel's `other`");
    project.kopsc("diff -O1 other.txt old.o --program gone").exits(1);
}

#[test]
fn trouble_exits_2_and_names_its_cause() {
    let project = Project::with_count();
    project.build("lirc", "SEC(\"lirc_mode2\") int other(void *sample) { return 0; }");
    fs::write(project.path("prog.ko"), stored_module(&stored_listing())).unwrap();
    fs::write(project.path("empty"), "").unwrap();
    let causes = [
        ("count.o", "give a second input"),
        ("count.o missing.o", "missing.o: No such file"),
        ("count.o .", "folder"),
        ("count.o empty", "empty: this is neither an ELF file nor"),
        ("count.o /bin/true", "not a module that kopsc wrote"),
        ("count.o id:first", "id is a number"),
        ("count.o id:4000000000", "id:4000000000: "),
        ("count.o lirc.o", "lirc.o: `other` has no machine code to compare: kopsc cannot compile"),
        ("count.o --left=-O7", "in `--left`: invalid value '7'"),
        ("count.o --right=--totals", "in `--right`: unexpected argument '--totals'"),
        ("count.o --right \"'\"", "a quote is not closed"),
        ("count.o prog.ko --right=-O1", "prog.ko is compiled already"),
        ("count.o prog.ko -o prog.ko", "would replace an input"),
        ("count.o prog.ko -o nowhere/page", "cannot write nowhere/page"),
        ("- -", "only one side"),
    ];
    for (arguments, cause) in causes {
        project.kopsc(&format!("diff -O1 {arguments}")).fails_with(cause);
    }
}
