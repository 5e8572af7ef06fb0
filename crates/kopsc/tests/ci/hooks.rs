//! The commands of the GitHub Action and of the pre-commit hook.

use std::fs;
use std::path::Path;

use crate::{COSTLY, KOPSC, Project, Ran, SAFE, UNSAFE, repository};

/// The value of the only line of a YAML text that has this key.
fn value<'a>(yaml: &'a str, key: &str) -> &'a str {
    let values = yaml.lines().filter_map(|line| line.trim().strip_prefix(key)?.strip_prefix(": "));
    let [value] = Vec::from_iter(values)[..] else { panic!("no single `{key}`") };
    value
}

/// Runs the action's step as a runner does.
fn action(project: &Project, inputs: &[(&str, &str)]) -> Ran {
    let yaml = fs::read_to_string(repository("action.yml")).unwrap();
    let mut bash = project.command("bash");
    for line in yaml.lines().filter(|line| line.contains("${{")) {
        let (variable, input) =
            line.trim().split_once(": ${{ inputs.").expect("only `env` has inputs");
        let input = input.strip_suffix(" }}").unwrap();
        assert!(variable.starts_with("KOPSC_") && yaml.contains(&format!("\n  {input}:\n")));
        let given =
            inputs.iter().chain(&[("kopsc", KOPSC)]).find(|it| it.0 == input).map(|it| it.1);
        bash.env(variable, given.unwrap_or(""));
    }
    Ran::of(bash.env("GITHUB_ACTION_PATH", repository("")).args(["-ec", value(&yaml, "run")]))
}

#[test]
fn the_action_annotates_writes_sarif_and_passes_on_its_inputs() {
    let project = Project::new();
    project.build("a b", UNSAFE).build("c", COSTLY).write("other.toml", "exclude = ['a *']");
    let paths = ("paths", "a b.o\r\n\n  c.o\n");
    action(&project, &[paths, ("sarif", "out.sarif")]).exits(1).says("::error file=a b.c,line=8");
    let log: serde_json::Value = serde_json::from_slice(&project.read("out.sarif")).unwrap();
    assert_eq!(log["runs"][0]["results"][1]["ruleId"], "W0001");

    let config = ("config", "other.toml");
    action(&project, &[paths, config]).exits(0).says("::warning file=c.c");
    action(&project, &[paths, config, ("deny", "warnings")]).exits(1);
    assert_eq!(action(&project, &[paths, config, ("allow", "W0001,W0002")]).exits(0).out, "");
    project.run("check . --baseline known --update-baseline");
    action(&project, &[paths, ("baseline", "known")]).exits(0);
    for input in ["as-linux", "btf", "shard"] {
        action(&project, &[paths, (input, "nonsense")]).exits(2).says("nonsense");
    }
    action(&project, &[]).exits(2).says("names nothing");
}

#[test]
fn an_input_of_the_action_is_never_code_or_a_flag() {
    let project = Project::new();
    let code = "$(touch ran)\"; touch ran; \"`touch ran`";
    action(&project, &[("paths", code), ("baseline", code)]).exits(2).says("touch ran");
    action(&project, &[("paths", "--help")]).exits(2).says("--help: No such file");
    assert!(!project.path("ran").exists());
}

#[test]
fn the_hook_checks_the_files_that_it_is_given() {
    let yaml = fs::read_to_string(repository(".pre-commit-hooks.yaml")).unwrap();
    let project = Project::new();
    project.build("a.bpf", SAFE).build("b.bpf", UNSAFE).copy("a.bpf.c", "-a.bpf.c");
    let path = format!(
        "{}:{}",
        Path::new(KOPSC).parent().unwrap().display(),
        std::env::var("PATH").unwrap()
    );
    let hook = |files: &[&str]| {
        let mut command = project.command("env");
        command.env("PATH", &path).args(value(&yaml, "entry").split(' '));
        Ran::of(command.args(value(&yaml, "args").trim_matches(['[', ']']).split(", ")).args(files))
    };
    hook(&["-a.bpf.c", "a.bpf.o"]).exits(0);
    hook(&["a.bpf.c", "b.bpf.c"]).exits(1).says("b.bpf.c: look: rejected");
}
