//! The pages in `docs/errors`.
//!
//! A page has two blocks of C: the first gets its code alone, and the second gets none. If it has
//! the words `kopsc check FLAGS prog.c` in backquotes, both are checked with those flags. The kernel
//! is that of the verifier's cases.

use std::collections::BTreeSet;
use std::fs;

use kopsc::Page;
use kopsc_verifier::ErrorCode;

use crate::{Project, repository};

fn between<'a>(text: &'a str, start: &str, end: &str) -> Vec<&'a str> {
    text.split(start).skip(1).filter_map(|rest| Some(rest.split_once(end)?.0)).collect()
}

/// The codes in a report.
fn codes(report: &str) -> BTreeSet<&str> {
    let titles =
        report.lines().filter_map(|l| l.strip_prefix("error[").or(l.strip_prefix("warning[")));
    titles.filter_map(|title| Some(title.split_once(']')?.0)).collect()
}

#[test]
fn each_page_has_an_example_that_gets_its_code_and_one_that_gets_none() {
    let project = Project::new();
    let kernel = repository("fixtures/verifier/include/kernel.c");
    project.clang(&[kernel.to_str().unwrap(), "-o", "kernel.o"]);
    let (mut wrong, mut reports) = (Vec::new(), Vec::new());
    for page in Page::ALL {
        let text =
            fs::read_to_string(repository(&format!("docs/errors/{}.md", page.code))).unwrap();
        assert!(text.starts_with(&format!("# {}: ", page.code)), "the title of {}", page.code);
        let commands = between(&text, "`kopsc check ", "`");
        let flags = commands.iter().find_map(|command| command.strip_suffix("prog.c"));
        let mut args = vec!["check", "--btf", "kernel.o", "prog.o"];
        args.extend(flags.unwrap_or_default().split_whitespace());
        let examples: [&str; 2] = between(&text, "```c\n", "```").try_into().expect(page.code);
        let [failing, fixed] = examples.map(|example| {
            project.build(example, &[]);
            project.kopsc(&args)
        });
        if codes(&failing.1) != [page.code].into() {
            wrong.push(format!("{} fails thus:\n{}{}", page.code, failing.1, failing.2));
        }
        if fixed.0 != 0 || !codes(&fixed.1).is_empty() {
            wrong.push(format!("{} is not fixed:\n{}{}", page.code, fixed.1, fixed.2));
        }
        reports.push((page.code, failing.1));
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    insta::with_settings!({prepend_module_to_snapshot => false, omit_expression => true}, {
        for (code, report) in reports {
            insta::assert_snapshot!(code, report);
        }
    });
}

#[test]
fn every_code_has_a_page() {
    let codes = ErrorCode::ALL.iter().map(ToString::to_string);
    let missing: Vec<_> = codes.filter(|code| Page::of(code).is_none()).collect();
    assert!(missing.is_empty(), "docs/errors has no page for {missing:?}");
}

#[test]
fn explain_prints_a_page_or_lists_them() {
    let project = Project::new();
    let page = fs::read_to_string(repository("docs/errors/K0101.md")).unwrap();
    assert_eq!(project.kopsc(&["explain", "k0101"]), (0, page, String::new()));
    let (status, list, _) = project.kopsc(&["explain"]);
    assert_eq!((status, list.lines().count()), (0, Page::ALL.len()));
    assert!(list.contains("K0201  A pointer may be NULL\n"), "{list}");
    let error = "error: there is no code `K9999`; `kopsc explain` lists the codes\n";
    assert_eq!(project.kopsc(&["explain", "K9999"]), (2, String::new(), error.into()));
}
