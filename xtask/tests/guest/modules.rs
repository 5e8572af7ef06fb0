//! What a kernel expects of any module: backtraces, tables for patching, and signatures.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use goblin::elf::Elf;
use kopsc::Arch::{self, Aarch64, X86_64};
use kopsc::{Cpu, Emit, Level, Options};

use crate::guest::{Guest, KOPSC, Kernel, fixture};
use crate::{PLAIN, host};

const SIGNING: &str = "--sign-key key.pem --sign-cert cert.pem";

fn run(folder: &Path, program: impl AsRef<Path>, arguments: &str) -> anyhow::Result<String> {
    host::output(Command::new(program.as_ref()).current_dir(folder).args(arguments.split(' ')))
}

fn make_key(folder: &Path) {
    let arguments =
        "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -keyout key.pem -out cert.pem";
    run(folder, host::program("openssl", "openssl").unwrap(), arguments).unwrap();
}

/// A guest with `signed.o`, a `signed.ko` that is not signed yet, and a key.
fn signing_guest(arch: Arch) -> Guest {
    let guest = Guest::new(arch, "-O1");
    guest.program_from(&fixture("../inspect/count.c"), "signed");
    make_key(&guest.path(""));
    guest
}

fn compile(guest: &Guest, arguments: &str) -> anyhow::Result<String> {
    let mut kopsc = Command::new(&*KOPSC);
    kopsc.current_dir(guest.path("")).args(["signed.o", "-O1", "--kernel"]).arg(&guest.kernel.root);
    host::output(kopsc.args(arguments.split(' ')))
}

#[test]
fn backtraces_and_signatures_reach_an_x86_64_kernel() {
    in_a_kernel(X86_64);
}

#[test]
fn backtraces_and_signatures_reach_an_aarch64_kernel() {
    in_a_kernel(Aarch64);
}

fn in_a_kernel(arch: Arch) {
    let guest = signing_guest(arch);
    compile(&guest, SIGNING).unwrap();
    guest.program_at(&fixture("programs/frames.c"), "frames", &["O1", "O2"], &[]);
    if arch == X86_64 {
        fs::write(guest.path("frames_plain.ko"), with_plain_returns(&guest)).unwrap();
    }
    guest.tool("run");
    guest.tool("sample");
    guest.passes_all(&["backtraces.sh", "signatures.sh"], PLAIN);
}

/// Debian has no kernel without return thunks, but one with them can run such a module.
fn with_plain_returns(guest: &Guest) -> Vec<u8> {
    let mut profile = guest.kernel.profile.clone();
    profile.has_plain_returns = profile.crcs.remove("__x86_return_thunk").is_some();
    let object = kopsc::read_object(&guest.path("frames.o")).unwrap();
    let (verified, options) =
        (kopsc::verify(&object).unwrap(), Options::new(Cpu::default(), Level::Direct));
    let module = kopsc::compile(&verified, "frames_plain", &options, &profile, Emit::Ko).unwrap();
    assert_eq!(relocations(&Elf::parse(&module).unwrap(), ".return_sites"), []);
    module
}

#[test]
fn a_signature_covers_the_module_and_hides_nothing_of_it() {
    let guest = signing_guest(X86_64);
    let (folder, plain) = (guest.path(""), fs::read(guest.path("signed.ko")).unwrap());
    let inspect =
        || ["dump signed.ko", "diff signed.ko signed.ko"].map(|it| run(&folder, &*KOPSC, it));
    let before = inspect().map(Result::unwrap);
    compile(&guest, SIGNING).unwrap();
    assert_eq!(inspect().map(Result::unwrap), before);

    // The signature, and then a `struct module_signature` and a marker.
    let signed = fs::read(guest.path("signed.ko")).unwrap();
    fs::write(guest.path("signature"), &signed[plain.len()..signed.len() - 12 - 28]).unwrap();
    fs::write(guest.path("plain"), &signed[..plain.len()]).unwrap();
    let openssl =
        |arguments| run(&folder, "openssl", &format!("cms -inform DER -in signature {arguments}"));
    openssl("-verify -binary -content plain -certfile cert.pem -CAfile cert.pem").unwrap();
    assert!(openssl("-cmsout -print").unwrap().contains("algorithm: sha256"));
}

#[test]
fn a_failure_to_sign_changes_no_file() {
    let guest = signing_guest(X86_64);
    let files = || ["signed.ko", "key.pem", "cert.pem"].map(|it| fs::read(guest.path(it)).unwrap());
    let before = files();
    for (arguments, cause) in [
        ("--sign-key absent --sign-cert cert.pem", "absent: No such file"),
        ("--sign-key cert.pem --sign-cert cert.pem", "sign-file has not signed the module: "),
        ("--sign-key key.pem", "--sign-cert"),
        (&format!("{SIGNING} --sign-hash none"), "sign-file has not signed the module: "),
        (&format!("{SIGNING} --sign-file /bin/true"), "/bin/true has not signed the module"),
        (&format!("{SIGNING} --sign-file /absent"), "/absent: No such file"),
        (&format!("{SIGNING} --emit obj -o signed.ko"), "only a module can be signed"),
        (&format!("{SIGNING} -o key.pem"), "would replace the key"),
    ] {
        let error = compile(&guest, arguments).unwrap_err().to_string();
        assert!(error.contains("status: 2") && error.contains(cause), "{arguments}: {error}");
        assert!(files() == before, "{arguments}");
    }
}

/// Each relocation of a section: its offset, the name of its symbol, and its addend.
fn relocations<'a>(elf: &Elf<'a>, section: &str) -> Vec<(i64, &'a str, i64)> {
    let name = |index: usize| elf.shdr_strtab.get_at(elf.section_headers[index].sh_name).unwrap();
    let table = elf.shdr_relocs.iter().find(|it| name(it.0) == format!(".rela{section}"));
    let relocations = table.into_iter().flat_map(|it| &it.1).map(|it| {
        let symbol = elf.strtab.get_at(elf.syms.get(it.r_sym).unwrap().st_name).unwrap();
        (it.r_offset as i64, symbol, it.r_addend.unwrap())
    });
    relocations.collect()
}

/// No emulator checks landing pads, so this reads the file.
#[test]
fn an_x86_64_module_lists_what_the_kernel_patches() {
    let guest = Guest::new(X86_64, "");
    guest.program_at(&fixture("programs/landings.c"), "frames", &["O1", "O2"], &[]);
    for module in ["frames_O1.ko", "frames_O2.ko"] {
        let bytes = fs::read(guest.path(module)).unwrap();
        let elf = Elf::parse(&bytes).unwrap();
        let listed = |table| BTreeSet::from_iter(relocations(&elf, table).iter().map(|it| it.2));
        let text = relocations(&elf, ".text");
        let returns = text.iter().filter(|it| it.1 == "__x86_return_thunk").map(|it| it.0 - 1);
        assert_eq!(listed(".return_sites"), returns.collect());

        let (sealed, mut open) = (listed(".ibt_endbr_seal"), Vec::new());
        for symbol in elf.syms.iter().filter(|symbol| symbol.is_function()) {
            let (name, offset) = (&elf.strtab[symbol.st_name], symbol.st_value);
            let start = (elf.section_headers[symbol.st_shndx].sh_offset + offset) as usize;
            let has_pad = bytes[start..].starts_with(&[0xf3, 0x0f, 0x1e, 0xfa]);
            let is_sealed = !name.ends_with("_module") && sealed.contains(&(offset as i64));
            assert!(symbol.st_size > 0 && (has_pad || !is_sealed), "{name}");
            assert!(is_sealed || !name.starts_with("kops__"), "{name}");
            open.extend((has_pad && !is_sealed).then_some(name));
        }
        // The gates of a helper's callback and of a timer's, and the functions in `struct module`.
        assert!(open.len() == 4 && open.ends_with(&["init_module", "cleanup_module"]), "{open:?}");
    }
}

#[test]
fn dkms_builds_and_signs_the_loader() {
    let folder = tempfile::tempdir().unwrap();
    let (folder, Kernel { root, profile, .. }) = (folder.path(), Kernel::get(X86_64));
    let headers = root.join(format!("usr/src/linux-headers-{}", profile.release));
    make_key(folder);
    let trees = ["dkmstree", "sourcetree", "installtree"];
    trees.iter().for_each(|tree| fs::create_dir(folder.join(tree)).unwrap());
    let dkms = |action: &str, what: &Path| {
        let mut dkms = Command::new(host::program("dkms", "dkms").unwrap());
        dkms.env_remove("MAKEFLAGS").env("sign_file", headers.join("scripts/sign-file"));
        dkms.env("mok_signing_key", folder.join("key.pem"));
        dkms.env("mok_certificate", folder.join("cert.pem"));
        dkms.arg(action)
            .arg(what)
            .args(["-k", &profile.release, "--kernelsourcedir"])
            .arg(&headers);
        trees.iter().for_each(|tree| _ = dkms.arg(format!("--{tree}")).arg(folder.join(tree)));
        host::output(&mut dkms).unwrap()
    };
    let package = Path::new("kops").join(env!("CARGO_PKG_VERSION"));
    dkms("add", &host::workspace().join("loader"));
    let said = dkms("build", &package);
    let built = folder.join("dkmstree").join(package).join(&profile.release).join("x86_64/module");
    let module = fs::read(built.join("kops.ko")).expect(&said);
    let vermagic = format!("vermagic={}", profile.vermagic);
    assert!(module.windows(vermagic.len()).any(|text| text == vermagic.as_bytes()));
    assert!(module.ends_with(b"~Module signature appended~\n"), "{said}");
}

#[test]
fn with_a_kernel_named_nothing_of_this_machines_is_read() {
    let guest = Guest::new(X86_64, "");
    guest.object(&host::workspace().join("examples/tracer/tracer.c"), "tracer");
    let (root, object, log) = (&guest.kernel.root, guest.path("tracer.o"), guest.path("log"));
    let mut strace = Command::new(host::program("strace", "strace").unwrap());
    strace.args(["-f", "-e", "trace=%file,uname", "-o"]).arg(&log).arg(&*KOPSC).arg(&object);
    strace.args(["--no-config", "-j1", "-o", "/dev/null", "--kernel"]).arg(root);
    host::output(strace.env_remove("LD_LIBRARY_PATH").env_remove("PWD")).unwrap();
    let log = fs::read_to_string(log).unwrap();
    let paths = Vec::from_iter(
        log.lines()
            .skip(1)
            .filter(|line| !line.contains("getcwd("))
            .filter_map(|line| line.split('"').nth(1)),
    );
    let is_given =
        |path: &Path| path.starts_with(root) || path == object || path == Path::new("/dev/null");
    let is_own = |path: &str| {
        path.is_empty()
            || path.contains(".so")
            || path.contains("-linux-gnu/")
            || path == "/proc/self/maps"
    };
    let others = Vec::from_iter(paths.iter().filter(|it| !is_given(it.as_ref()) && !is_own(it)));
    assert!(paths.len() > 5 && others.is_empty() && !log.contains("uname("), "{others:?}");
}

#[test]
fn the_doctor_knows_whether_a_kernel_can_load() {
    let script = "kopsc doctor | grep '^load  *yes' && rmmod kops && kopsc doctor | grep 'help: .*modprobe kops'";
    let output = Guest::new(X86_64, "").run(&[], script);
    assert!(output.status.success(), "{output:?}");
}
