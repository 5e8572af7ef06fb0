//! SARIF and GitHub's annotations.

use serde_json::{Value, json};

use crate::{COSTLY, Project, Ran, SAFE, UNSAFE};

fn artifact(place: &Value) -> &Value {
    &place["physicalLocation"]["artifactLocation"]
}

#[test]
fn sarif_has_rules_places_and_the_errors_of_files() {
    let project = Project::new();
    project.build("d/a b#é", UNSAFE).build("d/c", COSTLY).write("d/e.o", "");
    let log = project.run("check d --format=sarif").exits(2).json();
    assert_eq!(log["version"], "2.1.0");
    let run = &log["runs"][0];
    let [error, warning] = &run["results"].as_array().unwrap()[..] else { panic!("{run}") };
    for (result, code, level) in [(error, "K0201", "error"), (warning, "W0001", "warning")] {
        let rule = &run["tool"]["driver"]["rules"][result["ruleIndex"].as_u64().unwrap() as usize];
        assert_eq!([&rule["id"], &result["ruleId"], &result["level"]], [code, code, level]);
        assert!(rule["help"]["markdown"].as_str().unwrap().starts_with(&format!("# {code}")));
    }
    let source = json!({"uri": "d/a%20b%23%C3%A9.c", "uriBaseId": "%SRCROOT%"});
    for (places, line) in [("locations", 8), ("relatedLocations", 7)] {
        assert_eq!(artifact(&error[places][0]), &source);
        assert_eq!(error[places][0]["physicalLocation"]["region"]["startLine"], line);
    }
    let root = project.path("").canonicalize().unwrap();
    assert_eq!(
        run["originalUriBaseIds"]["%SRCROOT%"]["uri"],
        format!("file://{}/", root.display())
    );
    let invocation = &run["invocations"][0];
    let failure = &invocation["toolExecutionNotifications"][0];
    assert_eq!(invocation["executionSuccessful"], false);
    assert_eq!(failure["message"]["text"], "the file is empty");
    assert_eq!(artifact(&failure["locations"][0])["uri"], "d/e.o");

    project.build("f/g", SAFE);
    let outside = project.run_in("f", "check ../d/c.o --format=sarif").json();
    let uri = format!("file://{}/d/c.c", root.display());
    assert_eq!(artifact(&outside["runs"][0]["results"][0]["locations"][0]), &json!({"uri": uri}));
    let clean = &project.run("check f --format=sarif").exits(0).json()["runs"][0];
    assert_eq!(clean["results"], json!([]));
    assert_eq!(clean["invocations"][0]["executionSuccessful"], true);
}

#[test]
fn fingerprints_outlast_a_move_and_tell_equal_lines_apart() {
    let project = Project::new();
    let prints = |source: &str| {
        let log = project.build("a", source).run("check a.o --format=sarif").json();
        let results = log["runs"][0]["results"].as_array().unwrap().iter();
        Vec::from_iter(results.map(|result| result["partialFingerprints"].clone()))
    };
    let twice =
        prints(&COSTLY.replace("to = from;", "\nto = from;\nbpf_ktime_get_ns();\nto = from;"));
    assert_eq!(prints(COSTLY), twice[..1]);
    assert_ne!(twice[0], twice[1]);
}

#[test]
fn annotations_point_at_the_source_or_else_at_the_object() {
    let project = Project::new();
    project.build("a,b", &UNSAFE.replace("    return", "/*éé*/ return")).build("c", COSTLY);
    project.write("d.o", "").write(
        "e.c",
        "int f(char *p) __attribute__((section(\"xdp\")));
        int f(char *p) { return p[999]; }",
    );
    Ran::of(project.command("clang-19").args(["--target=bpf", "-O2", "-c", "e.c"])).exits(0);
    let ran = project.run("check . --format=github").exits(2).says("%0Anote: a,b.c:7: ");
    let heads: Vec<_> = ran.out.lines().map(|line| line.split("::").nth(1).unwrap()).collect();
    let expected = [
        "error file=a%2Cb.c,line=8,col=8,title=K0201 in look of a%2Cb.o",
        "warning file=c.c,line=5,col=10,title=W0001 in copy of c.o",
        "error file=d.o,title=kopsc",
        "error file=e.o,title=K0104 in f of e.o",
    ];
    assert_eq!(heads, expected);
}
