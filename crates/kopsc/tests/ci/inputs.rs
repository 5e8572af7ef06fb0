//! Folders, lists, jobs and shards.

use crate::{KOPSC, Project, Ran, SAFE, UNSAFE, savings};

#[test]
fn the_report_is_the_same_for_any_number_of_jobs_and_goes_past_a_bad_file() {
    let project = Project::new();
    let steps = "if (bpf_get_prandom_u32() & 1) sum += bpf_get_prandom_u32();".repeat(500);
    project.build("a", &format!("SEC(\"xdp\") int slow() {{ int sum = 0; {steps} return sum; }}"));
    project.build("b", UNSAFE).write("c.o", "junk").build("d/0", SAFE);
    (1..20).for_each(|index| _ = project.copy("d/0.o", &format!("d/{index}.o")));
    let serial = project.run("check . -j1").exits(2).says("./c.o: this is not an ELF file");
    assert!(serial.out.starts_with("./a.o: slow: accepted\n"));
    let totals = "files: 22 read, 1 unreadable; programs: 21 accepted, 1 rejected, 0 unsupported\n";
    assert!(serial.err.ends_with(totals), "{serial:?}");
    for jobs in ["-j2", "-j64", ""] {
        assert_eq!(project.run(&format!("check . {jobs}")), serial);
    }
    project.run("check . -j0").exits(2);
}

#[test]
fn a_list_names_files_and_folders_however_it_was_saved() {
    let project = Project::new();
    project.build("a", SAFE).copy("a.o", "sp ace é.o").copy("a.o", "d/b.o");
    for list in savings("sp ace é.o \n\n# a comment\n  d\n./a.o\na.o\n") {
        assert_eq!(
            project.write("list", list).checked("@list d/b.o"),
            ["sp ace é.o", "d/b.o", "./a.o"]
        );
    }
    project.run("check @none a.o").exits(2).says("@none: No such file").says("a.o: pass: accepted");
    project.run("check @a.o").exits(2).says("line 1 is not UTF-8 text");
    project.run("check @/dev/zero").exits(2).says("limit of 64 MiB");
    project.write("list", "").run("check @list").exits(0).says("files: 0 read");
}

#[test]
fn each_file_is_in_one_shard_whatever_else_is_checked_and_however_it_is_named() {
    let project = Project::new();
    project.build("d/0", SAFE);
    (1..8).for_each(|index| _ = project.copy("d/0.o", &format!("d/{index}.o")));
    let shards = [1, 2, 3].map(|index| project.checked(&format!("d --shard {index}/3")));
    assert_eq!(
        shards.each_ref().map(|shard| shard.join(" ")),
        ["d/2.o d/7.o", "d/0.o d/1.o d/3.o d/4.o d/6.o", "d/5.o"]
    );
    let absolute = project.path(&shards[1][0]).display().to_string();
    assert_eq!(project.checked(&format!("{absolute} --shard 2/3")), [absolute.as_str()]);
    project.run(&format!("check {absolute} --shard 1/3")).exits(0).says("files: 0 read");
    for bad in ["0/3", "4/3", "1/0", "1", "a/b"] {
        project.run(&format!("check d --shard {bad}")).exits(2).says("from 1 to N");
    }
    for shard in ["1/2", "2/2"] {
        project.run(&format!("check @none --shard {shard}")).exits(2);
    }
}

#[test]
fn a_terminal_gets_a_progress_bar() {
    let project = Project::new();
    project.build("a", SAFE).copy("a.o", "b.o");
    let mut script = project.command("script");
    script.env("KOPSC", KOPSC).env("TERM", "xterm");
    Ran::of(script.args(["-qec", "\"$KOPSC\" check .", "/dev/null"])).exits(0).says("/2 files");
    assert!(!project.run("check .").err.contains("/2 files"));
}
