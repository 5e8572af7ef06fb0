//! The commands and links of the README and the manual.

use std::fs;
use std::path::PathBuf;

use crate::project::{Project, repository};

/// A command with one of these needs a kernel, a key or a corpus, and guests run its like. Here its
/// flags are parsed, and it is not run.
const ELSEWHERE: [&str; 13] = [
    " cfi ",
    " load ",
    " unload ",
    " status",
    " --for ",
    " id:",
    "--kernel",
    "--btf",
    "--sign-key",
    "cilium-core",
    " prove",
    "tracer.c",
    "exec_policy.c",
];

fn pages() -> Vec<(PathBuf, String)> {
    let manual = fs::read_dir(repository("docs")).unwrap().map(|entry| entry.unwrap().path());
    let others = ["README.md", "examples/memcached/README.md"].map(repository);
    let pages = manual.chain(others).filter(|path| path.is_file());
    pages.map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

/// It has the files that the manual speaks of.
fn project() -> Project {
    let project = Project::with_firewall();
    project.import("examples");
    let script = "set -e; mkdir build; for name in old filter build/a; do cp prog.o $name.o; done
        kopsc old.o -O1; kopsc prog.o -O1 -o new.ko; cp examples/traffic.pcap .; echo '{\"version\": 1, \"maps\": {}}' >entries.json
        kopsc stat --as-linux 6.12 -o csv build/a.o >old.csv";
    project.shell(script).exits(0);
    project
}

#[test]
fn each_command_runs() {
    let (project, mut count) = (project(), 0);
    for (path, text) in pages() {
        let blocks = text.split("```sh\n").skip(1).filter_map(|rest| rest.split("```").next());
        for line in blocks.flat_map(str::lines).filter(|line| line.starts_with("kopsc ")) {
            let command = line.split(" #").next().unwrap();
            let is_elsewhere = ELSEWHERE.iter().any(|word| command.contains(word));
            let ran = project.shell(&format!(
                "{{ {command} {}; }} >/dev/null",
                if is_elsewhere { "--help" } else { "" }
            ));
            let may_find = command.contains(" diff ") || command.contains("short_check");
            assert!(ran.status == 0 || ran.status == 1 && may_find, "{path:?}: {line}: {ran:?}");
            count += usize::from(!is_elsewhere);
        }
    }
    assert!(count > 40, "only {count} commands were found");
}

/// As GitHub makes it of a heading.
fn anchor(heading: &str) -> String {
    let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
    words.replace(|c: char| !c.is_alphanumeric() && c != '-' && c != '_', "")
}

#[test]
fn each_link_leads_somewhere() {
    let mut broken = Vec::new();
    for (path, text) in pages() {
        let links = text.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        for link in links.filter(|link| !link.contains("://")) {
            let (file, part) = link.split_once('#').map_or((link, None), |it| (it.0, Some(it.1)));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            let text = fs::read_to_string(&target).unwrap_or_default();
            let mut anchors = text.lines().filter(|line| line.starts_with('#')).map(anchor);
            if !target.exists() || part.is_some_and(|part| !anchors.any(|it| it == part)) {
                broken.push(format!("{}: {link}", path.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}
