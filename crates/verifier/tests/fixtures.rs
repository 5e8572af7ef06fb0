//! Runs the cases in `fixtures/verifier`.
//!
//! A file starts with declarations that all its cases share. A case starts at `=== accept: WHY`, or
//! at `=== CODE: WHY`, and then marks the instruction at fault with `# FAULT`. The file's snapshot
//! has the message of each rejection.

use std::fmt::Write;

use kopsc_elf::Object;
use kopsc_verifier::{ErrorCode, verify};

/// Appends the message of a rejection, and says what is wrong with the verdict.
fn check(shared: &str, case: &str, messages: &mut String) -> Option<String> {
    let (title, body) = case.split_once('\n').unwrap();
    let object = Object::from_text("case", &format!("{shared}\n{body}"));
    let object = object.unwrap_or_else(|error| panic!("{title}: {error}"));
    let program = &object.programs[0];
    let expected = title.split(':').next().unwrap();
    match verify(&object, program) {
        Ok(_) => (expected != "accept").then(|| format!("{title}: accepted")),
        Err(finding) => {
            let line = &program.sources.source(finding.at).unwrap().text;
            writeln!(messages, "{title}\n    {}", finding.message).unwrap();
            let is_right = finding.code.to_string() == expected && line.contains("# FAULT");
            (!is_right).then(|| format!("{title}: {} {} at {line}", finding.code, finding.message))
        }
    }
}

#[test]
fn every_case_gets_its_verdict_and_every_code_has_a_case() {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../../fixtures/verifier");
    let (mut all, mut wrong) = (String::new(), Vec::new());
    insta::glob!(folder, "*.s", |path| {
        let text = std::fs::read_to_string(path).unwrap();
        let mut parts = text.split("\n=== ");
        let (shared, mut messages) = (parts.next().unwrap(), String::new());
        wrong.extend(parts.filter_map(|case| check(shared, case, &mut messages)));
        all += &messages;
        let name = path.file_stem().unwrap().to_str().unwrap();
        let mut settings = insta::Settings::new();
        settings.set_snapshot_path(folder);
        settings.set_prepend_module_to_snapshot(false);
        settings.bind(|| insta::assert_snapshot!(name, messages));
    });
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    for code in ErrorCode::ALL {
        assert!(all.contains(&format!("{code}: ")), "no case has {code}");
    }
}
