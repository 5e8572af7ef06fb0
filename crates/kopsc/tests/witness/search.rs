//! Faults get witnesses that replay, and safe programs get none.

use std::fs;
use std::path::PathBuf;

use kopsc_smt::witness::{Goal, Hazard, search};
use serde_json::Value;

use crate::{CASES, Folder};

const PROVISO: &str = "cannot prove this safe, and found no input";

impl Folder {
    /// Copies in the cases of one kind.
    fn cases(&self, kind: &str) -> Vec<PathBuf> {
        let copy = |entry: fs::DirEntry| {
            let path = self.0.path().join(entry.file_name());
            fs::copy(entry.path(), &path).unwrap();
            path
        };
        fs::read_dir(format!("{CASES}/{kind}")).unwrap().map(Result::unwrap).map(copy).collect()
    }

    /// The first diagnostic of each program.
    #[track_caller]
    fn errors(&self, arguments: &str) -> Vec<(String, Value)> {
        let report = self.json(&format!("kopsc check --witness {arguments}"), 1);
        let programs = report["objects"][0]["programs"].as_array().unwrap().iter();
        programs.map(|it| (it["name"].to_string(), it["diagnostics"][0].clone())).collect()
    }

    /// Runs the witness's own command, which must fault where and as it says.
    #[track_caller]
    fn replay(&self, name: &str, error: &Value) {
        let witness = &error["witness"];
        assert_eq!(witness["confirmed"], true, "{name}: {error}");
        let fault = &self.json(witness["command"].as_str().unwrap(), 1)["fault"];
        assert_eq!(
            (&fault["insn"], &fault["message"]),
            (&error["insn"], &witness["fault"]),
            "{name}"
        );
    }
}

#[test]
fn each_unsafe_case_that_can_run_has_a_witness() {
    let (folder, mut confirmed) = (Folder::new(""), 0);
    for path in folder.cases("unsafe") {
        let (_, error) = &folder.errors(&format!("'{}'", path.display()))[0];
        if error["code"] == "K0002" {
            assert!(error["witness"].is_null());
            continue;
        }
        let line = fs::read_to_string(&path).unwrap().lines().position(|it| it.contains("FAULT"));
        assert_eq!(error["line"], line.unwrap() + 1);
        folder.replay(&path.display().to_string(), error);
        confirmed += 1;
    }
    assert_eq!(confirmed, 12);
}

#[test]
fn each_unsafe_case_keeps_its_fault_and_its_witness_with_a_heap() {
    let folder = Folder::new("");
    let paths = folder.cases("unsafe");
    assert!(paths.len() >= 13);
    for path in paths {
        let name = format!("'{}'", path.display());
        let (_, plain) = &folder.errors(&name)[0];
        let source = fs::read_to_string(&path).unwrap();
        fs::write(&path, source + "#include <kflex.h>\nkflex_heap(1);\n").unwrap();
        let (_, error) = &folder.errors(&name)[0];
        for key in ["code", "line", "message"] {
            assert_eq!(error[key], plain[key], "{name}");
        }
        if !plain["witness"].is_null() {
            folder.replay(&name, error);
        }
    }
}

#[test]
fn a_witness_passes_through_the_heap_and_its_locks() {
    let source = r#"
#include <kflex.h>
kflex_heap(1);
ARRAY_MAP(table, struct block);
kflex_spinlock_t lock;
volatile __u64 saved, step = STEP;

SEC("xdp") int prog(struct xdp_md *ctx)
{
	__u32 key = 0;
	__u8 *p = packet_start(ctx);
	struct block *b = bpf_map_lookup_elem(&table, &key);
	if (!b || p + 1 > packet_end(ctx))
		return XDP_DROP;
	kflex_spin_lock(&lock);
	saved = p[0] & 31;
	kflex_spin_unlock(&lock);
	b->bytes[saved + step] = 1;
	return XDP_PASS;
}
"#;
    for (step, can_fault) in [(32, false), (33, true)] {
        let folder = Folder::new(&format!("#define STEP {step}{source}"));
        let (name, error) = &folder.errors("prog.c")[0];
        assert_eq!((&error["code"], !error["witness"].is_null()), (&"K0102".into(), can_fault));
        if can_fault {
            folder.replay(name, error);
        }
    }
}

/// The search is aimed at accesses and calls, with no replay to catch its mistakes.
#[test]
fn nothing_is_found_in_the_safe_cases() {
    use Hazard::*;
    let hazards =
        &[Bounds, Null, Wild, Stale, Forbidden, Misaligned, Managed, Unset, Argument, Leak];
    let folder = Folder::new("");
    for path in [folder.cases("safe"), folder.cases("gap")].concat() {
        let object = kopsc::read_object(&path).unwrap();
        let (program, mut goals) = (&object.programs[0], Vec::new());
        for (at, insn) in program.code().unwrap().insns().iter() {
            use kopsc_isa::Insn::*;
            if matches!(insn, Load { .. } | Store { .. } | Atomic { .. } | CallHelper(_)) {
                goals.push(at);
            }
        }
        assert!(!goals.is_empty(), "{path:?}");
        // A long program repeats itself.
        for &at in goals.iter().rev().step_by(goals.len().div_ceil(4)) {
            let found = search(&object, program, Goal { at, hazards }, Some).unwrap();
            assert!(found.is_none(), "{path:?}, instruction {at}: {found:?}");
        }
    }
}

/// Each program indexes 64 bytes, and is unsafe if and only if `MORE` is 1.
const EDGES: &str = r#"
ARRAY_MAP(table, struct block);
HASH_MAP(seen, __u64);
#define PROGRAM(section, name, context, ...) SEC(section) int name(context *c) { \
    __u32 key = 0; __u64 i; struct block *b = bpf_map_lookup_elem(&table, &key); \
    if (!b) return 0; __VA_ARGS__; opaque(i); b->bytes[i] = 1; return 0; }
PROGRAM("xdp", random, void, i = ((long (*)(void))7)(); i = (i >> 26) + MORE)
PROGRAM("tc", protocol, struct __sk_buff, i = (c->protocol >> 10) + MORE)
PROGRAM("tc", length, struct __sk_buff, i = packet_end(c) - packet_start(c) - c->len + 63 + MORE)
PROGRAM("tc", loaded, struct __sk_buff, __u8 x;
    if (bpf_skb_load_bytes(c, 99, &x, 1)) return 0; i = c->len; if (i > 163 + MORE) return 0; i -= 100)
PROGRAM("kprobe/x", same_task, void, i = bpf_get_current_pid_tgid() - bpf_get_current_pid_tgid() + 63 + MORE)
PROGRAM("xdp", clock, void, __u64 t = bpf_ktime_get_ns(); i = bpf_ktime_get_ns() - t;
    if ((long)i > 63 + MORE) return 0)
PROGRAM("xdp", stored, void, __u64 v = 63 + MORE, *p;
    if (bpf_map_update_elem(&seen, &key, &v, 0) || !(p = bpf_map_lookup_elem(&seen, &key))) return 0; i = *p)
PROGRAM("kprobe/x", text, __u64, char s[8]; long n = bpf_probe_read_user_str(s, 8, (void *)*c);
    if (n < 8) return 0; i = *(volatile __u8 *)&s[7 - MORE])
"#;

#[test]
fn inputs_are_only_those_that_the_kernel_can_give() {
    let safe = Folder::new(&format!("#define MORE 0\n{EDGES}"));
    for (name, error) in safe.errors("prog.c") {
        assert!(error["code"] == "K0102" && error["witness"].is_null(), "{name}: {error}");
    }
    let report = safe.shell("kopsc check --witness prog.c").stdout;
    assert!(report.matches(PROVISO).count() == 8 && !report.contains("is unsafe"), "{report}");
    let faulty = Folder::new(&format!("#define MORE 1\n{EDGES}"));
    let errors = faulty.errors("prog.c");
    assert_eq!(errors, faulty.errors("prog.c"));
    errors.iter().for_each(|(name, error)| faulty.replay(name, error));
}

#[test]
fn nothing_rests_on_an_address_or_on_an_unknown_or_impossible_result() {
    let folder = Folder::new(
        r#"#define WILD *(volatile char *)8
        SEC("tc") int cookie(void *c) { return bpf_get_socket_cookie(c) >> 63 ? WILD : 0; }
        SEC("tc") int zero(void *c) { return bpf_get_socket_cookie(c) ? 0 : WILD; }
        SEC("tc") int field(struct __sk_buff *c) { return c->vlan_present > 1 ? WILD : 0; }
        SEC("tc") int address(void *c) { return (long)c >> 63 ? 0 : WILD; }
        SEC("tc") int full(void *c) {
            struct bpf_sock_tuple t = {}; struct bpf_sock *sk = bpf_sk_lookup_tcp(c, &t, 12, -1, 0);
            if (!sk) return 0;
            int mark = bpf_sk_fullsock(sk)->mark;
            return bpf_sk_release(sk) + mark;
        }
        SEC("xdp") int unmoved(struct xdp_md *c) {
            __u8 *p = packet_start(c);
            return p + 1 > packet_end(c) || !bpf_xdp_adjust_head(c, -9999) ? 0 : *p;
        }"#,
    );
    for (name, error) in folder.errors("prog.c") {
        assert!(error["code"].is_string() && error["witness"].is_null(), "{name}: {error}");
    }
}

#[test]
fn maps_globals_dynptrs_and_calls_lead_to_faults() {
    let folder = Folder::new(
        r#"HASH_MAP(slots, __u64); RING_MAP(ring);
        struct { __uint(type, BPF_MAP_TYPE_QUEUE); __uint(max_entries, 2); __type(value, int); } queue SEC(".maps");
        char bytes[8]; int mode = 5;
        static __attribute__((noinline)) int pick(long i) { return bytes[i]; }
        SEC("tc") int keyed(struct __sk_buff *c) {
            __u32 key = c->mark * 3; __u64 *v = bpf_map_lookup_elem(&slots, &key);
            return v && key == 21 && mode == 9 ? pick(*v) : 0;
        }
        SEC("xdp") int queued(void *c) { int i; return bpf_map_pop_elem(&queue, &i) ? 0 : bytes[i]; }
        SEC("tp/a/b") int event(long *c) { return c[2] == 77 ? bytes[c[3] & 15] : 0; }
        SEC("raw_tp") int slice(void *c) {
            struct bpf_dynptr p; bpf_ringbuf_reserve_dynptr(&ring, 8, 0, &p);
            volatile char *d = bpf_dynptr_data(&p, 0, 8); bpf_ringbuf_submit_dynptr(&p, 0);
            return d ? *d : 0;
        }
        SEC("tc") int grown(struct __sk_buff *c) {
            __u8 *p = packet_start(c);
            return p + 1 > packet_end(c) || bpf_skb_change_tail(c, 99, 0) ? 0 : *p;
        }"#,
    );
    let errors = folder.errors("prog.c");
    errors.iter().for_each(|(name, error)| folder.replay(name, error));
    let assumed =
        errors.iter().filter_map(|(_, error)| error["witness"]["assumptions"][0].as_str());
    assert!(assumed.eq(["`bpf_skb_change_tail` can succeed with these arguments"]));
}

#[test]
fn the_printed_command_carries_the_flags_and_survives_the_shell() {
    let folder = Folder::new(
        r#"const volatile int on = 0;
        SEC("my own") int f(struct xdp_md *c) { return on ? packet_start(c)[20] : 0; }"#,
    );
    assert_eq!(folder.shell(r#"mv prog.c "./-it's \$(a).c""#).status, 0);
    let check = r#"kopsc check --no-config --type 'my own=xdp' -G on=1 "./-it's \$(a).c""#;
    let report = folder.shell(&format!("{check} --witness")).stdout;
    let command = report.lines().find(|line| line.trim().starts_with("kopsc run")).unwrap();
    let output = folder.shell(command);
    assert!(output.stdout.contains("offset 20 is outside the packet"), "{}", output.stderr);
    assert!(output.status == 1 && output.stdout.contains("(a).c:3,"), "{}", output.stdout);
    assert!(
        folder.json(check, 1)["objects"][0]["programs"][0]["diagnostics"][0]["witness"].is_null()
    );
}

#[test]
fn only_the_flag_needs_z3() {
    let folder =
        Folder::new(r#"SEC("xdp") int f(struct xdp_md *c) { return packet_start(c)[20]; }"#);
    assert_eq!(folder.shell("KOPSC_Z3=absent.so kopsc check prog.c").status, 1);
    let output = folder.shell("KOPSC_Z3=absent.so kopsc check --witness prog.c");
    assert!(output.status == 2 && output.stderr.contains("libz3-4"), "{}", output.stderr);
}
