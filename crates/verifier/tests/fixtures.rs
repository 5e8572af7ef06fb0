//! Runs the cases in `fixtures/verifier`, which are eBPF text (`*.s`) or C (`*.c`).
//!
//! A file starts with declarations that all its cases share. A case starts at `=== accept: WHY`, or
//! at `=== CODE: WHY`, with a code for each error, and then has `FAULT` in a comment on the line of
//! the first. The file's snapshot has the message, notes and help of each.
//!
//! `=== linux CODE: WHY` is a case that kopsc accepts, with the verdict of every release of Linux.
//! With `linux 6.1 CODE` it is that release's alone, and 6.12 accepts; and so the other way.
//!
//! With a heap, a verdict must stay the same but for loops, unless the line of its fault says
//! `with a heap: CODE`.
//!
//! In C that heading is a `//` comment, and each case defines one program. It is checked against
//! `include/kernel.c`, unless the file has the line `// .no-kernel`.

use std::fmt::Write;
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, LazyLock};

use kopsc_btf::Btf;
use kopsc_elf::{Heap, Object, Program};
use kopsc_platform::Linux;
use kopsc_verifier::linux::predict;
use kopsc_verifier::{ErrorCode, Finding, diagnose_within, limits, verify_within};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../fixtures/verifier");

/// Enough for every case, and soon spent by a loop that does not end.
const BUDGET: u64 = limits::BASE_BUDGET / 10;

static KERNEL: LazyLock<Arc<Btf>> = LazyLock::new(|| {
    let object = Object::read(&compile(&Path::new(FOLDER).join("include/kernel.c")));
    Arc::new(object.unwrap().types)
});

/// It is put into objects that have been read, so their globals stay where they are.
static HEAP: LazyLock<Option<Heap>> =
    LazyLock::new(|| Object::from_text("heap", ".heap\nexit").unwrap().heap);

fn compile(path: &Path) -> Vec<u8> {
    let mut clang = Command::new("clang-19");
    clang.args(["-target", "bpfel", "-mcpu=v3", "-O2", "-g", "-Werror", "-c", "-o", "-"]);
    // A fault keeps its line only if its code is not shared with another's.
    clang.args(["-mllvm", "-simplifycfg-sink-common=false", "-mllvm", "-enable-tail-merge=false"]);
    let output = clang.arg(path).output().expect("these tests need clang-19");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}

/// What the cases of one file gave.
#[derive(Default)]
struct Outcome {
    messages: String,
    wrong: Vec<String>,
}

impl Outcome {
    fn check(&mut self, title: &str, object: &Object, program: &Program) {
        let expected = title.split(':').next().unwrap();
        let findings = diagnose_within(object, program, BUDGET).err().unwrap_or_default();
        if !object.cancels() {
            self.compare_with_heap(title, object, program, findings.first());
        }
        let Some(expected) = expected.strip_prefix("linux ") else {
            return self.compare(title, expected, program, &findings);
        };
        self.compare(&format!("natively, {title}"), "accept", program, &findings);
        let (old, new) = match expected.split_once(' ') {
            Some(("6.1", old)) => (old, "accept"),
            Some(("6.12", new)) => ("accept", new),
            _ => (expected, expected),
        };
        for (linux, expected) in Linux::ALL.into_iter().zip([old, new]) {
            self.compare(title, expected, program, &predict(object, program, linux).findings);
        }
    }

    fn compare(&mut self, title: &str, expected: &str, program: &Program, findings: &[Finding]) {
        let line = |at| program.sources.source(at).map_or("", |source| source.text.trim());
        let is_on_its_line = findings.first().is_none_or(|first| line(first.at).contains("FAULT"));
        findings.first().into_iter().for_each(|_| writeln!(self.messages, "{title}").unwrap());
        for finding in findings {
            writeln!(self.messages, "    {} at `{:.48}`", finding.message, line(finding.at))
                .unwrap();
            for note in &finding.notes {
                writeln!(self.messages, "      `{:.48}`: {}", line(note.at), note.message).unwrap();
            }
            finding
                .help
                .iter()
                .for_each(|help| writeln!(self.messages, "      help: {help}").unwrap());
        }
        let codes: Vec<_> = findings.iter().map(|finding| finding.code.to_string()).collect();
        let verdict = if codes.is_empty() { "accept".into() } else { codes.join(" ") };
        let found = (verdict != expected || !is_on_its_line).then(|| {
            let each = findings.iter().map(|own| format!("{} at {}", own.message, line(own.at)));
            format!("{verdict} {:?}", each.collect::<Vec<_>>())
        });
        self.wrong.extend(found.map(|found| format!("{title}: {found}")));
    }

    /// A heap must not turn a fault into an access to it, unless the case says that it does.
    fn compare_with_heap(
        &mut self,
        title: &str,
        object: &Object,
        program: &Program,
        own: Option<&Finding>,
    ) {
        let code = own.map(|own| own.code);
        if code == Some(ErrorCode::Limit) {
            return;
        }
        let object = Object { heap: HEAP.clone(), ..object.clone() };
        let found = verify_within(&object, program, BUDGET).err().map(|finding| finding.code);
        let source = own.and_then(|own| program.sources.source(own.at));
        let line = source.map_or("", |source| &source.text);
        let is_right = match line.split_once("with a heap: ") {
            Some((_, wanted)) => {
                wanted.starts_with(&found.map_or("accept".into(), |c| c.to_string()))
            }
            None if code == Some(ErrorCode::Unbounded) => found != code,
            None => found == code,
        };
        self.wrong
            .extend((!is_right).then(|| format!("{title}: with a heap, {found:?} at {line}")));
    }

    fn check_text(&mut self, text: &str) {
        let mut parts = text.split("\n=== ");
        let shared = parts.next().unwrap();
        for (title, body) in parts.map(|case| case.split_once('\n').unwrap()) {
            let object = Object::from_text("case", &format!("{shared}\n{body}"));
            let object = object.unwrap_or_else(|error| panic!("{title}: {error}"));
            self.check(title, &object, &object.programs[0]);
        }
    }

    fn check_c(&mut self, path: &Path, text: &str) {
        let object = match text.contains("\n// .no-kernel\n") {
            true => Object::read(&compile(path)),
            false => Object::read_for(&compile(path), KERNEL.clone()),
        };
        let object = object.unwrap_or_else(|error| panic!("{}: {error}", path.display()));
        let mut parts = text.split("\n// === ");
        let mut lines = 0..parts.next().unwrap().split('\n').count() + 1;
        for case in parts {
            lines = lines.end..lines.end + case.split('\n').count();
            let title = case.lines().next().unwrap();
            let is_its = |program: &&Program| match program.name.strip_prefix("line_") {
                Some(line) => lines.contains(&line.parse().unwrap()),
                None => case.contains(&format!(" {}(", program.name)),
            };
            let own: Vec<_> = object.programs.iter().filter(is_its).collect();
            assert_eq!(own.len(), 1, "the programs of {title}");
            self.check(title, &object, own[0]);
        }
    }
}

#[test]
fn every_case_gets_its_verdict_and_every_code_has_a_case() {
    let (mut all, mut wrong, mut snapshots) = (String::new(), Vec::new(), Vec::new());
    insta::glob!(FOLDER, "*.[sc]", |path| {
        let (text, mut outcome) = (std::fs::read_to_string(path).unwrap(), Outcome::default());
        match path.extension().is_some_and(|extension| extension == "c") {
            true => outcome.check_c(path, &text),
            false => outcome.check_text(&text),
        }
        let name = path.file_stem().unwrap().to_str().unwrap().to_owned();
        wrong.extend(outcome.wrong.iter().map(|line| format!("{name}: {line}")));
        all += &outcome.messages;
        snapshots.push((name, outcome.messages));
    });
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    let mut settings = insta::Settings::new();
    settings.set_snapshot_path(FOLDER);
    settings.set_prepend_module_to_snapshot(false);
    settings.set_omit_expression(true);
    for (name, messages) in snapshots {
        settings.bind(|| insta::assert_snapshot!(name, messages));
    }
    for code in ErrorCode::ALL {
        assert!(all.contains(&format!("{code}: ")), "no case has {code}");
    }
}
