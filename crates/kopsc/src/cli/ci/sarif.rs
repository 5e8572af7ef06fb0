//! SARIF 2.1.0, for code scanning.

use std::collections::{BTreeSet, HashMap};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use kopsc::{Diagnostic, Lint, Location, Page, ProgramReport, Severity, printable};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use serde_json::{Value, json};

use super::{column, lasting_text, source_file};
use crate::cli::paths;
use crate::cli::verdicts::ObjectReport;

const SCHEMA: &str =
    "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json";

/// The name of the working folder, from which relative URIs start.
const BASE: &str = "%SRCROOT%";

const ESCAPED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// The log of one run. With a baseline, each result says whether it is new.
pub fn log(reports: &[ObjectReport], has_baseline: bool) -> Value {
    let programs = reports.iter().flat_map(|report| &report.programs);
    let codes = programs.flat_map(|program| &program.diagnostics).map(|found| found.code.as_str());
    let codes = Vec::from_iter(codes.collect::<BTreeSet<_>>());

    let (mut results, mut repeats) = (Vec::new(), HashMap::new());
    for report in reports {
        let object = paths::local(&report.path);
        for program in &report.programs {
            for diagnostic in &program.diagnostics {
                let mut result = result(&object, program, diagnostic);
                result["ruleIndex"] =
                    codes.partition_point(|code| **code < *diagnostic.code).into();
                let hash = fingerprint(&object, program, diagnostic);
                let repeat = repeats.entry(hash).and_modify(|count| *count += 1).or_insert(1);
                result["partialFingerprints"] =
                    json!({"kopsc/v1": format!("{hash:016x}:{repeat}")});
                if has_baseline {
                    result["baselineState"] =
                        if diagnostic.known { "unchanged" } else { "new" }.into();
                }
                results.push(result);
            }
        }
    }
    let failures: Vec<Value> = reports.iter().filter_map(notification).collect();
    let rules: Vec<Value> = codes.into_iter().map(rule).collect();
    let mut run = json!({
        "tool": {"driver": {"name": "kopsc", "version": env!("CARGO_PKG_VERSION"), "rules": rules}},
        "columnKind": "unicodeCodePoints",
        "invocations": [
            {"executionSuccessful": failures.is_empty(), "toolExecutionNotifications": failures}
        ],
        "results": results,
    });
    if let Ok(folder) = std::env::current_dir() {
        run["originalUriBaseIds"] = json!({BASE: artifact(&folder.join(""))});
    }
    json!({"$schema": SCHEMA, "version": "2.1.0", "runs": [run]})
}

fn rule(code: &str) -> Value {
    let lint = Lint::find(code);
    let level = if lint.is_some() { "warning" } else { "error" };
    let mut rule = json!({"id": code, "defaultConfiguration": {"level": level}});
    if let Some(lint) = lint {
        rule["name"] = lint.name().into();
    }
    if let Some(page) = Page::of(code) {
        rule["shortDescription"] = message(page.title());
        rule["fullDescription"] = message(page.title());
        rule["help"] = json!({"text": page.text, "markdown": page.text});
    }
    rule
}

fn result(object: &Path, program: &ProgramReport, diagnostic: &Diagnostic) -> Value {
    let mut place = location(object, &diagnostic.location);
    place["logicalLocations"] = json!([{"name": printable(&program.name), "kind": "function"}]);
    let related = diagnostic.notes.iter().enumerate().map(|(id, note)| {
        let mut place = location(object, &note.location);
        (place["id"], place["message"]) = (id.into(), message(&note.message));
        place
    });
    let help = diagnostic.help.iter().map(|help| format!("; help: {help}"));
    let notes = diagnostic.witness_notes().into_iter().map(|note| format!("; note: {note}"));
    let command = diagnostic.witness.iter().map(|it| format!("; to see the fault: {}", it.command));
    let help = help.chain(notes).chain(command);
    json!({
        "ruleId": diagnostic.code,
        "level": if diagnostic.severity == Severity::Error { "error" } else { "warning" },
        "message": message(&(diagnostic.message.clone() + &help.collect::<String>())),
        "analysisTarget": artifact(object),
        "locations": [place],
        "relatedLocations": related.collect::<Value>(),
    })
}

fn fingerprint(object: &Path, program: &ProgramReport, diagnostic: &Diagnostic) -> u64 {
    let text = lasting_text(&diagnostic.location);
    let [program, code, text] = [&program.name, &diagnostic.code, &text].map(String::as_bytes);
    paths::stable_hash(&[object.as_os_str().as_bytes(), program, code, text])
}

fn notification(report: &ObjectReport) -> Option<Value> {
    let place =
        json!({"physicalLocation": {"artifactLocation": artifact(&paths::local(&report.path))}});
    Some(
        json!({"level": "error", "message": message(report.error.as_ref()?), "locations": [place]}),
    )
}

/// The line of source, or else the object.
fn location(object: &Path, location: &Location) -> Value {
    let mut physical = json!({"artifactLocation": artifact(object)});
    if let Some((file, line)) = source_file(object, location) {
        physical = json!({"artifactLocation": artifact(&file), "region": {"startLine": line}});
        if let Some(column) = column(location) {
            physical["region"]["startColumn"] = column.into();
        }
    }
    json!({"physicalLocation": physical, "properties": {"insn": location.insn}})
}

fn artifact(path: &Path) -> Value {
    // A relative reference may not climb out of its base.
    let outside = path.starts_with("..").then(|| path.canonicalize().ok()).flatten();
    let path = outside.as_deref().unwrap_or(path);
    let encoded = percent_encode(path.as_os_str().as_bytes(), ESCAPED);
    match path.is_absolute() {
        true => json!({"uri": format!("file://{encoded}")}),
        false => json!({"uri": encoded.to_string(), "uriBaseId": BASE}),
    }
}

/// In a message, braces are placeholders and `[text](target)` is a link.
fn message(text: &str) -> Value {
    json!({"text": printable(text).replace('{', "{{").replace('}', "}}").replace("](", "] (")})
}
