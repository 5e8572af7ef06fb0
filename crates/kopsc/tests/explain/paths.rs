//! `kopsc explain prog.o`.

use serde_json::{Value, json};

use crate::Project;

const PROGRAM: &str = r#"#include <linux/bpf.h>
#include <bpf/bpf_helpers.h>

int totals[8];

static __noinline int count(int slot)
{
	totals[slot] += 1;
	return 0;
}

SEC("xdp") int prog(struct xdp_md *ctx)
{
	if (ctx->rx_queue_index > 3)
		return XDP_PASS;
#pragma nounroll
	for (int i = 0; i <= 8; i++)
		count(i);
	return XDP_DROP;
}

SEC("xdp") int fine(struct xdp_md *ctx)
{
	return XDP_PASS;
}
"#;

#[test]
fn the_path_has_branches_values_calls_and_folded_rounds() {
    let project = Project::new();
    project.build(PROGRAM, &[]);
    let (status, story, _) = project.kopsc(&["explain", "prog.o"]);
    assert_eq!(status, 1);
    insta::assert_snapshot!(story);

    let (_, document, _) = project.kopsc(&["explain", "--format=json", "prog.o"]);
    let document: Value = serde_json::from_str(&document).unwrap();
    let path = document["objects"][0]["programs"][0]["diagnostics"][0]["path"].as_array().unwrap();
    let last = path.last().unwrap();
    assert_eq!(json!([last["kind"], last["line"], last["depth"]]), json!(["line", 8, 1]));
    let fork = path.iter().find(|entry| !entry["branch"].is_null()).unwrap();
    assert_eq!(json!([fork["line"], fork["branch"]["taken"]]), json!([14, false]));
}

#[test]
fn an_accepted_program_has_nothing_to_explain() {
    let project = Project::new();
    project.build(PROGRAM, &[]);
    let outcome = project.kopsc(&["explain", "prog.c", "--program", "fine"]);
    assert_eq!(outcome, (0, "prog.c: fine: accepted\n".into(), String::new()));
    let (status, _, error) = project.kopsc(&["explain", "other.o"]);
    assert!(status == 2 && error.starts_with("error: other.o: No such file"), "{error}");
}
