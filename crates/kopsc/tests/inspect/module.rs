//! Dumps of modules: whole, stored, stripped and damaged.

use std::fs;

use kopsc::inspect::{Diff, Dump, InspectError};
use kopsc::{Arch, Emit, Object};
use kopsc_elf::{Native, NativeFunction};
use kopsc_platform::Profile;
use serde_json::{Value, json};

use crate::{Project, back_ends, code, fixture};

/// The code that `listing-1.json` describes.
const TEXT: &str = "f30f1efa8b07c1c00d85f6740431d2f7f6e800000000e900000000";

pub fn stored_listing() -> Value {
    serde_json::from_slice(&fs::read(fixture("listing-1.json")).unwrap()).unwrap()
}

pub fn stored_module(listing: &Value) -> Vec<u8> {
    let (name, entry_of) = ("kops_0_prog".into(), Some("prog".into()));
    let functions = vec![NativeFunction { name, offset: 0, size: 27, entry_of }];
    let native = Native { text: hex::decode(TEXT).unwrap(), functions, ..Native::default() };
    let object = Object::from_text("prog.s", "exit").unwrap();
    let (profile, listing) = (Profile::built_in(Arch::X86_64), listing.to_string());
    kopsc_elf::write_module("prog", &object, &native, &[], &profile, listing.as_bytes()).unwrap()
}

fn without_listing(mut module: Vec<u8>) -> Vec<u8> {
    let name = module.windows(13).position(|name| name == b".kops.listing").unwrap();
    module[name] = b'_';
    module
}

#[test]
fn a_listing_of_version_1_opens_whole() {
    let project = Project::new();
    fs::write(project.path("prog.ko"), stored_module(&stored_listing())).unwrap();
    insta::assert_snapshot!("dump", project.kopsc("dump prog.ko").exits(0).out);
    let document = project.kopsc("dump prog.ko --format json").exits(0).json();
    let object = &document["objects"][0];
    assert_eq!([&document["totals"], &object["programs"][0]["totals"]], [&object["totals"]; 2]);
    let division = json!({
        "source": {"file": "src/prog.c", "line": 11, "text": "turned /= parts;"},
        "bytecode": [{"insn": 4, "text": "div32 %r0, %r2", "dead": false, "idioms": [], "cancellation": [],
            "guard": {"kind": "division", "may_be_zero": true, "may_be_minus_one": false}}],
        "code": [
            {"offset": 9, "size": 2, "bytes": "85f6", "text": "test %esi, %esi", "target": null, "insn": 4},
            {"offset": 11, "size": 2, "bytes": "7404", "text": "je 0x11", "target": 17, "insn": 4},
            {"offset": 13, "size": 2, "bytes": "31d2", "text": "xor %edx, %edx", "target": null, "insn": 4},
            {"offset": 15, "size": 2, "bytes": "f7f6", "text": "div %esi", "target": null, "insn": 4},
        ],
    });
    assert_eq!(object["programs"][0]["functions"][0]["lines"][1], division);
    let about =
        ["path", "error", "arch", "maker", "level", "cpu"].map(|field| object[field].clone());
    assert_eq!(json!(about), json!(["prog.ko", null, "x86_64", "kopsc", 1, "x86-64"]));
    let left = json!({"found": 1, "applied": 0, "proof": 0, "left": 1, "reasons": {"it would save nothing": 1}});
    assert_eq!(object["totals"]["idioms"]["swap"], left);
}

#[test]
fn a_module_has_the_dump_of_its_object() {
    let project = Project::with_count();
    let object = kopsc::read_object(&project.path("count.o")).unwrap();
    let verified = kopsc::verify(&object).unwrap();
    for mut options in back_ends() {
        let profile = Profile::built_in(options.cpu.arch());
        options.layouts = profile.layouts.clone();
        let compile = |emit| kopsc::compile(&verified, "count", &options, &profile, emit).unwrap();
        let (module, dump) = (compile(Emit::Ko), Dump::of_object(&object, &options).unwrap());
        assert_eq!(Dump::of_module(&module).unwrap(), dump);
        assert_eq!(module, compile(Emit::Ko));
        let unlisted = Dump::of_module(&without_listing(module)).unwrap();
        let diff = Diff::new(("whole", &dump), ("unlisted", &unlisted)).unwrap();
        assert!(diff.same && unlisted.totals.bytecode == 0, "{}", diff.render(false));
        let plain = Dump::of_module(&compile(Emit::Obj)).unwrap();
        assert_eq!(
            (plain.programs[0].name.as_str(), plain.totals.code),
            ("count", dump.totals.code)
        );
    }
}

#[test]
fn a_stripped_module_gives_plain_machine_code() {
    let project = Project::with_count();
    project.kopsc("count.o -O1 --target x86_64 -o count.ko").exits(0);
    let read = |flags: &[&str]| {
        project.run("objcopy", &[flags, &["count.ko", "stripped.ko"]].concat()).exits(0);
        Dump::of_module(&fs::read(project.path("stripped.ko")).unwrap()).unwrap()
    };
    let whole = read(&[]);
    assert_eq!(read(&["--strip-all"]), whole);
    let bytes = |dump: &Dump| code(dump).iter().map(|it| it.bytes.clone()).collect::<Vec<_>>();
    let nameless = read(&["-R", ".kops.listing", "--strip-all"]);
    assert!(bytes(&nameless).ends_with(&bytes(&whole)[bytes(&whole).len() - 3..]));
    let plain = read(&["-R", ".kops.listing"]);
    assert_eq!((bytes(&plain), plain.totals.bytecode), (bytes(&whole), 0));
    let diff = Diff::new(("whole", &whole), ("plain", &plain)).unwrap();
    assert!(diff.same, "{}", diff.render(false));
    let ran = project.kopsc("dump stripped.ko").exits(0);
    assert!(ran.err.contains("has no listing") && ran.out.contains("function mix: "), "{ran:?}");
}

#[test]
fn a_listing_that_is_out_of_range_is_named() {
    let changes = [
        ("/routines/0/size", json!(28), "`routines`"),
        ("/routines/0/offset", json!(u32::MAX), "`routines`"),
        ("/routines/0/program", json!(1), "`routines`"),
        ("/routines/0/insn", json!(9), "`routines`"),
        ("/origins/1/0", json!(99), "`origins`"),
        ("/relocations/0/0", json!(99), "`relocations`"),
        ("/programs/0/functions", json!([]), "`functions`"),
        ("/programs/0/lines/0/3", json!(5), "`lines`"),
        ("/programs/0/lines/3/0", json!(9), "`lines`"),
        ("/programs/0/bytecode", json!(7), "invalid type"),
        ("/version", json!(2), "version 2, which needs a later kopsc"),
    ];
    for (field, value, cause) in changes {
        let mut listing = stored_listing();
        *listing.pointer_mut(field).unwrap() = value;
        let error = Dump::of_module(&stored_module(&listing)).unwrap_err().to_string();
        assert!(error.contains(cause), "{field}: {error}");
    }
}

#[test]
fn no_damage_causes_a_panic() {
    let listed = stored_module(&stored_listing());
    let unlisted = without_listing(listed.clone());
    let (mut random, mut outcomes) = (fastrand::Rng::with_seed(5), [0, 0]);
    for round in 0..3000 {
        let mut bytes = [&listed, &unlisted][round % 2].clone();
        for _ in 0..random.usize(1..12) {
            let at = random.usize(..bytes.len());
            let is_digit = bytes[at].is_ascii_digit();
            bytes[at] = if is_digit { random.u8(b'0'..=b'9') } else { random.u8(..) };
        }
        bytes.truncate(if round % 50 == 0 { random.usize(..bytes.len()) } else { usize::MAX });
        let dump = Dump::of_module(&bytes);
        outcomes[usize::from(dump.is_ok())] += 1;
        if let Ok(dump) = dump {
            dump.render("", false);
            assert!(Diff::new(("", &dump), ("", &dump)).unwrap().same);
        }
    }
    assert!(outcomes.iter().all(|&count| count > 100), "{outcomes:?}");
}

#[test]
fn other_files_are_refused() {
    assert!(matches!(Dump::of_module(b""), Err(InspectError::Foreign)));
    let project = Project::new();
    project.kopsc("dump /bin/true").fails_with("not a module that kopsc wrote");
    let module = stored_module(&stored_listing());
    fs::write(project.path("cut.ko"), &module[..module.len() / 2]).unwrap();
    project.kopsc("dump cut.ko").fails_with("cut.ko: the module is damaged");
    fs::write(project.path("prog.ko"), module).unwrap();
    project.kopsc("dump prog.ko --program other").fails_with("no program `other`; there is prog");
}
