//! Text from an input stays text in each report.

use std::fs;

use kopsc::inspect::{Diff, Dump};
use serde_json::{Value, json};

use crate::Project;
use crate::diff::jited;
use crate::module::{stored_listing, stored_module};

const EVIL: &str = "\"><script>&amp;\x1b[2J\u{202e}\n::error::##[group]";

fn poison(value: &mut Value) {
    match value {
        Value::String(text) if !["left", "proof", "applied"].contains(&text.as_str()) => {
            text.push_str(EVIL)
        }
        Value::Array(items) => items.iter_mut().for_each(poison),
        Value::Object(fields) => fields.values_mut().for_each(poison),
        _ => {}
    }
}

fn poisoned_module() -> Vec<u8> {
    let mut listing = stored_listing();
    poison(&mut listing);
    stored_module(&listing)
}

#[track_caller]
fn assert_inert(report: &str) {
    assert!(report.contains("script"), "{report}");
    assert!(!report.contains(['\x1b', '\u{202e}']) && !report.contains("##["), "{report}");
    assert!(!report.lines().any(|line| line.trim_start().starts_with("::")), "{report}");
}

#[test]
fn no_report_acts_on_a_terminal_or_a_log() {
    let project = Project::new();
    let name = format!("{EVIL}.ko");
    fs::write(project.path(&name), poisoned_module()).unwrap();
    fs::write(project.path("jit"), jited(&["x;\x1b[2J<script>", "ff c0"])).unwrap();
    for command in
        [&["dump"][..], &["dump", "--totals"], &["diff", "jit"], &["diff", "jit", "--totals"]]
    {
        for format in ["human", "json"] {
            let arguments = [command, &[&name, "--format", format]].concat();
            let ran = project.run(env!("CARGO_BIN_EXE_kopsc"), &arguments);
            assert_inert(&(ran.out.clone() + &ran.err));
            assert_eq!(ran.status, i32::from(command[0] == "diff"));
            if format == "json" {
                assert!(ran.json().to_string().contains(json!(EVIL).to_string().trim_matches('"')));
            }
        }
    }
}

#[test]
fn the_page_has_only_its_own_markup() {
    let left = Dump::of_module(&poisoned_module()).unwrap();
    let right = Dump::of_bpftool(&jited(&["<script>", "ff c0"])).unwrap();
    let page = Diff::new((EVIL, &left), (EVIL, &right)).unwrap().html();
    assert_inert(&page);
    assert!(page.contains("&quot;&gt;&lt;script&gt;&amp;amp;"));
    assert_eq!(page.matches("script").count(), page.matches("&lt;script&gt;").count());
    assert!(!page.contains("http:") && !page.contains("https:") && !page.contains("url("));
}

#[test]
fn colour_adds_only_its_own_escapes() {
    let left = Dump::of_module(&poisoned_module()).unwrap();
    let right = Dump::of_bpftool(&jited(&["ff c0"])).unwrap();
    let diff = Diff::new(("left", &left), ("right", &right)).unwrap();
    let reports = |color| left.render("", color) + &left.totals.render(color) + &diff.render(color);
    let coloured = reports(true);
    let mut pieces = coloured.split('\x1b');
    let first = pieces.next().unwrap().to_owned();
    let plain = pieces.fold(first, |text, piece| text + piece.split_once('m').unwrap().1);
    assert!(plain == reports(false) && plain != coloured);
}
