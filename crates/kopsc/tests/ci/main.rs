//! `kopsc check` and `kopsc stat` as a CI job runs them.

mod baseline;
mod config;
mod formats;
mod hooks;
mod hostile;
mod inputs;
#[path = "../support/project.rs"]
mod project;
mod stat;
mod warnings;

use project::{KOPSC, Project, Ran, repository};

const SAFE: &str = "SEC(\"xdp\") int pass(struct xdp_md *ctx) { return XDP_PASS; }\n";

/// With the headers, it gets K0201 on line 8, and a note on line 7.
const UNSAFE: &str = r#"struct { __uint(type, BPF_MAP_TYPE_HASH); __uint(max_entries, 1);
         __type(key, int); __type(value, int); } seen SEC(".maps");
SEC("xdp") int look(struct xdp_md *ctx) {
    int key = 0;
    int *value = bpf_map_lookup_elem(&seen, &key);
    return *value;
}
"#;

/// With the headers, it gets W0001 on line 5.
const COSTLY: &str = r#"struct { long words[32]; } from, to;
SEC("xdp") int copy(struct xdp_md *ctx) {
    to = from;
    return XDP_PASS;
}
"#;

impl Project {
    /// The paths of the objects that `check` reports on.
    fn checked(&self, line: &str) -> Vec<String> {
        let report = self.run(&format!("check --format=json {line}")).json();
        let objects = report["objects"].as_array().unwrap().iter();
        objects.map(|object| object["path"].as_str().unwrap().into()).collect()
    }
}

/// A text as editors and shells save it.
fn savings(text: &str) -> [Vec<u8>; 5] {
    let marked = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let utf16 = |bytes: fn(u16) -> [u8; 2]| marked.encode_utf16().flat_map(bytes).collect();
    let (little, big) = (utf16(u16::to_le_bytes), utf16(u16::to_be_bytes));
    [text.trim_end().into(), text.replace('\n', "\r").into(), marked.into(), little, big]
}
