//! `kopsc stat`.

use crate::{Project, Ran, SAFE, UNSAFE, savings};

const HEADER: &str = "file_name,prog_name,verdict,duration,total_insns,total_states,peak_states,\
    max_states_per_insn,max_mark_read_len,prog_size,prog_size_jited,prog_type,attach_type,\
    stack_depth,mem_peak";

const BASE: &str = "\
file_name,prog_name,verdict,duration,total_insns,total_states,peak_states,max_states_per_insn,max_mark_read_len
a.o,gone,success,5,10,1,1,0,1
a.o,grew,success,9,200,8,8,2,3
b.o,broke,success,7,0,0,0,0,0
b.o,shrank,success,8,1000,40,30,4,5
";

const NEW: &str = "\
file_name,prog_name,verdict,total_insns,later_column
b.o,shrank,success,500,x
b.o,broke,failure,7,x
a.o,grew,success,210,x
c.o,added,success,30,x
";

fn stored() -> Project {
    let project = Project::new();
    project.write("base.csv", BASE).write("new.csv", NEW);
    project
}

fn rows(ran: Ran) -> String {
    Vec::from_iter(ran.exits(0).out.lines().skip(1)).join(" ")
}

#[test]
fn objects_give_veristats_columns_and_a_rejection_fails() {
    let project = Project::new();
    project.build("d/a", SAFE).build("d/b", UNSAFE).build("d/empty", "").write("list", "d\n");
    let ran = project.run("stat -o csv @list").exits(1).says("note: d/b.o: look: ");
    let lines = Vec::from_iter(ran.out.lines().map(|line| Vec::from_iter(line.split(','))));
    assert_eq!(lines[0].join(","), HEADER);
    assert_eq!(
        [&lines[1][..3], &lines[2][..3]],
        [["a.o", "pass", "success"], ["b.o", "look", "failure"]]
    );
    assert!(lines[1][4].parse::<u32>().unwrap() > 0);
    assert_eq!(lines[1][5..].join(" "), "N/A N/A N/A N/A 2 N/A xdp xdp N/A N/A");

    let quiet = project.run("stat -q d -e file,prog_size,verdict -f !look").exits(0);
    let table = "\
File  Program size  Verdict
----  ------------  -------
a.o              2  success
----  ------------  -------
Done. Processed 2 files, 1 programs. Skipped 1 files, 1 programs.
";
    assert_eq!([quiet.out, quiet.err], [table, ""]);
    project.run("stat d -f verdict=success").exits(1);
    project.run("stat d -f states>1").exits(2).says("no row has a value of `total_states`");
    project
        .write("d/c.o", "junk")
        .run("stat d")
        .exits(2)
        .says("success")
        .says("d/c.o: this is not");
}

#[test]
fn globals_come_from_flags_and_files() {
    let project = Project::new();
    let source = "const volatile int risky = 1;
        SEC(\"xdp\") int f(struct xdp_md *ctx) { return risky ? *(char *)(long)ctx->data : 2; }";
    project.build("a", source).write("presets", "# safe\nrisky = 0\n").run("stat a.o").exits(1);
    project.run("stat a.o -G risky=0").exits(0);
    project.run("stat a.o --set-global-vars @presets").exits(0);
    project.write("presets", "\nrisky").run("stat a.o -G @presets").exits(2).says("line 2");
}

#[test]
fn a_comparison_pairs_programs_and_shows_the_change() {
    let expected = "\
file_name,prog_name,verdict_base,verdict_comp,verdict_diff,total_insns_base,total_insns_comp,total_insns_diff
a.o,gone,success,N/A,N/A,10,N/A,N/A
a.o,grew,success,success,MATCH,200,210,+10 (+5.00%)
b.o,broke,success,failure,MISMATCH,0,7,+7 (+100.00%)
b.o,shrank,success,success,MATCH,1000,500,-500 (-50.00%)
c.o,added,N/A,success,N/A,N/A,30,N/A
";
    let compare = "stat -C base.csv new.csv -e file,prog,verdict,insns";
    assert_eq!(stored().run(&format!("{compare} -o csv")).exits(0).out, expected);
    stored().run(compare).says("Verdict (A)  Verdict (B)  Verdict (DIFF)  Insns (A)  Insns (B)");
}

#[test]
fn rows_are_sorted_filtered_and_cut() {
    let project = stored();
    project.write("filters", "# of b\nb.o/\n!*nk\n");
    let cases = [
        ("-R base.csv -s insns -n 2", "shrank grew"),
        ("-R base.csv -s filev,insns^", "broke shrank gone grew"),
        ("-R base.csv -f g* -f broke", "gone grew broke"),
        ("-R base.csv -f !a.o/gone -f insns<=200", "grew broke"),
        ("-R base.csv -f /*r*e*", "grew broke"),
        ("-R base.csv -f @filters", "broke"),
        ("-R new.csv -f !verdict=success", "broke"),
        ("-C base.csv new.csv -f verdict_diff=mismatch", "broke"),
        ("-C base.csv new.csv -f insns_pct>10", "gone broke shrank added"),
        ("-C base.csv new.csv -s insns_diff -n 3", "grew broke shrank"),
        ("-C base.csv new.csv -s |insns_pct| -n 3", "broke shrank grew"),
        ("-C base.csv new.csv -s insns_a -n 1", "shrank"),
    ];
    for (flags, programs) in cases {
        assert_eq!(rows(project.run(&format!("stat -o csv -e prog {flags}"))), programs, "{flags}");
    }
    project.run("stat -R base.csv -e insn").exits(2).says("there is no column `insn`");
    project.run("stat -R base.csv -f insns>many").exits(2).says("`many` is not a number");
    project.run("stat -C base.csv").exits(2).says("two CSV files");
}

#[test]
fn a_csv_file_is_read_however_it_was_saved_or_is_refused_by_line() {
    let project = stored();
    let replay = || project.run("stat -R base.csv -o csv");
    let expected = replay().exits(0);
    let others = [
        BASE.replace(',', ";"),
        BASE.replace(',', ", "),
        format!("\nsep=,\n{BASE},,\n"),
        BASE.replace("200", "200.0"),
    ];
    for bytes in savings(BASE).into_iter().chain(others.map(Vec::from)) {
        project.write("base.csv", bytes);
        assert_eq!(replay(), expected);
    }
    let cases = [
        (BASE.replace("1000", "1,000"), "line 5: the row has 10 cells"),
        (BASE.replace("200", "2e2"), "line 3: `total_insns` is `2e2`"),
        (BASE.replace("prog_name", "name"), "line 1: expected a header"),
        (BASE.replace("verdict", "verdict_comp"), "this is a comparison"),
        (format!("{BASE}Total,,,29,,,,,"), "line 6: `prog_name` is empty"),
        (String::new(), "base.csv: the file is empty"),
    ];
    for (text, problem) in cases {
        project.write("base.csv", text);
        replay().exits(2).says(problem);
    }
}

#[test]
fn a_release_of_linux_gives_its_own_figures() {
    let project = Project::new();
    project.build("a", &SAFE.replace("return", "volatile long slot = 1; return"));
    let ran = project.run("stat a.o --as-linux 6.12 -o csv -e verdict,insns,states,stack");
    assert_eq!(rows(ran), "success,4,0,16");
}

#[test]
fn json_has_numbers_and_both_sides() {
    let project = Project::new();
    project.write("base.csv", BASE).write("new.csv", NEW);
    let rows = |line| {
        project.run(&format!("stat --format json -e prog,insns {line}")).json()["rows"].take()
    };
    assert_eq!(
        rows("-R new.csv -f grew"),
        serde_json::json!([{"prog_name": "grew", "total_insns": 210}])
    );
    assert_eq!(
        rows("-C base.csv new.csv -f added")[0]["total_insns"],
        serde_json::json!({"base": null, "comp": 30})
    );
}
