//! What the binary carries, what it says of the machine, and its Debian package.

use serde_json::Value;

use crate::project::{KOPSC, Project, Ran, repository};

#[test]
fn the_loader_comes_out_whole_and_replaces_nothing() {
    let project = Project::new();
    let tracked = "git ls-files --cached --others --exclude-standard 2>/dev/null || ls";
    let script = format!("for name in $({tracked}); do cmp $name \"$0/$name\" || exit; done");
    let compare = |flags: &str, source, name: &str| {
        project.run(&format!("loader src/{name} {flags}")).exits(0);
        let mut shell = project.command("sh");
        shell.current_dir(source).args(["-c", &script]).arg(project.path("src").join(name));
        Ran::of(&mut shell).exits(0);
    };
    compare("", repository("loader"), "kops");
    for folder in std::fs::read_dir(repository("modules")).unwrap().map(Result::unwrap) {
        let name = folder.file_name().into_string().unwrap();
        compare(&name.replace("kops_", "--module="), folder.path(), &name);
    }
    project.run("loader src/kops").exits(0);
    project
        .write("src/kops/Kbuild", "mine")
        .run("loader src/kops")
        .exits(2)
        .says("exists and differs");
    assert_eq!(project.read("src/kops/Kbuild"), b"mine");
}

#[test]
fn bash_completes_commands_and_their_flags() {
    let complete = "source <(kopsc completions bash); COMP_WORDS=(kopsc check --as-l); COMP_CWORD=2
        _kopsc kopsc --as-l check; echo ${COMPREPLY[@]}";
    assert_eq!(Project::with_firewall().shell(complete).exits(0).out, "--as-linux\n");
}

#[test]
fn the_doctor_tells_what_is_there_from_what_to_install() {
    let project = Project::new();
    let remedies = |command: &mut std::process::Command| {
        let report = Ran::of(command.args(["doctor", "--format=json"])).exits(0).json();
        ["compile", "c", "prove"].map(|name| {
            let found = report["abilities"]
                .as_array()
                .unwrap()
                .iter()
                .find(|it| it["name"] == name)
                .unwrap();
            assert_eq!(found["ready"], found["remedy"].is_null());
            found["remedy"].clone()
        })
    };
    assert_eq!(remedies(&mut project.command(KOPSC)), [const { Value::Null }; 3]);
    let mut bare = project.command(KOPSC);
    bare.env("PATH", "").env("KOPSC_LLVM", "none.so").env("KOPSC_Z3", "none.so");
    let packages = ["libllvm19", "clang-19 libbpf-dev linux-libc-dev", "libz3-4"];
    assert_eq!(remedies(&mut bare), packages.map(|it| Value::from(format!("apt install {it}"))));
}

#[test]
fn the_package_has_all_its_parts_and_compiles_from_anywhere() {
    let project = Project::with_firewall();
    let mut packager = project.command(repository("packaging/deb").to_str().unwrap());
    Ran::of(packager.args([KOPSC, "."])).exits(0);
    let version = env!("CARGO_PKG_VERSION");
    let script = format!(
        "set -e; dpkg-deb -R kopsc_{version}_*.deb root; sh -n root/DEBIAN/postinst; grep -r @ root/DEBIAN && exit 1
         root/usr/bin/kopsc prog.c; root/usr/bin/kopsc audit prog.ko; cd root/usr
         grep -x 'PACKAGE_VERSION=\"{version}\"' src/kops-{version}/dkms.conf; zgrep -q 'as\\\\-linux' share/man/man1/kopsc-check.1.gz
         ls share/man/man1/kopsc.1.gz share/bash-completion/completions/kopsc share/zsh/*/_kopsc share/fish/*/kopsc.fish"
    );
    project.shell(&script).exits(0);
}
