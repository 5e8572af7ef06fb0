//! `--btf`, `--kernel` and `--type`.

use std::fs;
use std::process::Command;

use serde_json::Value;

use crate::{Build, clang, kernel, kernel_types};

/// `in.o` asks things of the kernel under `root`, whose BTF is also in `types.btf`.
fn folder() -> Build {
    let build = Build::new(&clang("kernel_user.c", &[]));
    fs::create_dir_all(build.0.path().join("root/boot")).unwrap();
    build
        .with("root/boot/vmlinuz-1", &clang("kernel.c", &[]))
        .with("root/boot/config-1", kernel::CONFIG.as_bytes())
        .with("types.btf", kernel_types().bytes())
}

/// The exit status, standard output and standard error.
pub fn kopsc(build: &Build, args: &str) -> (i32, String, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_kopsc"));
    let output = command.current_dir(build.0.path()).args(args.split(' ')).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.code().unwrap(), text(output.stdout), text(output.stderr))
}

#[track_caller]
pub fn fails(build: &Build, args: &str, cause: &str) {
    let (status, out, error) = kopsc(build, args);
    assert!(
        status == 2 && out.is_empty() && error.contains(cause),
        "{args}: {status} {out}{error}"
    );
}

#[test]
fn the_kernel_is_a_root_or_any_file_with_its_btf() {
    let build = folder();
    for kernel in ["--kernel root", "--btf types.btf", "--btf root/boot/vmlinuz-1"] {
        let (status, out, error) = kopsc(&build, &format!("check in.o --program gone {kernel}"));
        assert!(status == 1 && out.contains("has no member `gone`") && error.is_empty(), "{out}");
    }
    let run = "run in.o -O0 --format json --program version";
    assert!(kopsc(&build, &format!("{run} --kernel root")).1.contains(r#""return":396297"#));
    fails(&build, &format!("{run} --btf types.btf"), "`LINUX_KERNEL_VERSION` is not known");
}

#[test]
fn the_types_in_a_kernels_headers_serve_only_for_the_same_build() {
    let headers = "root/usr/src/linux-headers-1";
    // A boot image with a banner and nothing to unpack.
    let mut image = vec![0; 0x300];
    image[0x202..0x206].copy_from_slice(b"HdrS");
    image[0x20e..0x210].copy_from_slice(&0x100_u16.to_le_bytes());
    image.extend(b"1 (builder@host) #2 SMP (date)\0");
    let root = |version: &str, types: &[u8]| {
        let build = folder().with("root/boot/vmlinuz-1", &image);
        fs::create_dir_all(build.0.path().join(headers).join("include/generated")).unwrap();
        let definition = format!("#define UTS_VERSION \"{version}\"\n");
        build
            .with(&format!("{headers}/include/generated/utsversion.h"), definition.as_bytes())
            .with(&format!("{headers}/vmlinux"), types)
    };
    let (check, types) = ("check in.o --program gone --kernel root", clang("kernel.c", &[]));
    let (status, out, error) = kopsc(&root("#2 SMP (date)", &types), check);
    assert!(status == 1 && out.contains("has no member `gone`"), "{out}{error}");
    fails(&root("#1 SMP (date)", &types), check, "vmlinuz-1: it is compressed in a way");
    fails(&root("#2 SMP (date)", b"junk"), check, "vmlinuz-1: it is compressed in a way");
}

#[test]
fn a_missing_or_damaged_kernel_is_an_error() {
    let whole = kernel_types().bytes().to_vec();
    let mut bad_kind = whole.clone();
    bad_kind[24 + 7] = 0x1f;
    let build = folder()
        .with("short.btf", &whole[..whole.len() - 1])
        .with("bad.btf", &bad_kind)
        .with("plain.o", &clang("portable.c", &["-g0", "-DLEGACY"]));
    fails(&build, "check plain.o --btf none.btf", "none.btf: No such file");
    fails(&build, "check plain.o --btf short.btf", "short.btf: its BTF cannot be read: it is cut");
    fails(&build, "check plain.o --btf root/boot/config-1", "magic number");
    fails(&build, "check plain.o --btf plain.o", "it has no `.BTF` section");
    fails(&build, "check plain.o --kernel root/boot", "expected a folder with a kernel image");
    for command in ["check in.o", "run in.o --program guarded", "in.o"] {
        fails(&build, &format!("{command} --btf bad.btf"), "bad.btf: its BTF cannot be read");
    }
    assert_eq!(kopsc(&build, "check plain.o --program sums --btf bad.btf").0, 0);
}

#[test]
fn standing_in_for_the_kernel_is_said_once_and_never_compiled() {
    let build = folder().with("root/boot/vmlinuz-1", &clang("kernel.c", &["-g0"]));
    let build = build.with("plain.o", &clang("portable.c", &[])).with("junk.o", b"junk");
    let build = build.with("twin", &clang("kernel_user.c", &[]));
    let (status, out, error) = kopsc(&build, "check . twin --kernel root --format json");
    assert_eq!((status, error.matches("own types stood in").count()), (2, 1));
    let report: Value = serde_json::from_str(&out).unwrap();
    let objects = report["objects"].as_array().unwrap().iter();
    let found = objects.map(|object| (object["own_types"] == true, object["error"].is_null()));
    assert_eq!(Vec::from_iter(found), [(true, true), (false, false), (false, true), (true, true)]);
    fails(&build, "in.o --program guarded --kernel root", "the target kernel's BTF is not at hand");
}

#[test]
fn an_unusual_section_asks_for_its_type() {
    let build = Build::new(&clang("functions.c", &[]));
    let (status, out, _) = kopsc(&build, "check in.o --program unusual");
    assert!(status == 1 && out.contains("--type mine="), "{out}");
    assert_eq!(kopsc(&build, "check in.o --program unusual --type mine=BPF_PROG_TYPE_XDP").0, 0);
    assert_eq!(kopsc(&build, "check in.o --program plainly_xdp").0, 0);
    fails(&build, "check in.o --type mine=nonsense", "a type is a section name of libbpf");
}
