//! Which fields the kernel manages, and which types it refuses.

#[path = "../../btf/tests/common/mod.rs"]
mod common;

use kopsc_btf::{Btf, Kind, TypeId};
use kopsc_platform::managed::{self, Field, FieldError, FieldKind};

fn compile(source: &str) -> Btf {
    common::compile(&[include_str!("../../../fixtures/types/managed.h"), source].concat(), "bpfel")
        .0
}

fn show(btf: &Btf, fields: Result<Vec<Field>, FieldError>) -> String {
    let name = |ty| btf.get(ty).unwrap().name;
    let show = |Field { offset, kind, .. }| match kind {
        FieldKind::Root { element, node_offset, .. } => {
            format!("{offset} {} {}+{node_offset}", kind.name(), name(element))
        }
        FieldKind::Kptr { pointee, .. } => format!("{offset} {} {}", kind.name(), name(pointee)),
        _ => format!("{offset} {}", kind.name()),
    };
    fields.map_or_else(
        |error| error.to_string(),
        |all| all.into_iter().map(show).collect::<Vec<_>>().join(", "),
    )
}

/// Checks structs with the given members, as map values or as allocated objects.
fn check(prelude: &str, is_object: bool, cases: &[(&str, &str)]) {
    let structs =
        cases.iter().enumerate().map(|(n, case)| format!("struct s{n} {{ {} }} v{n};\n", case.0));
    let btf = compile(&format!("{prelude}\n{}", structs.collect::<String>()));
    for (n, (members, expected)) in cases.iter().enumerate() {
        let ty = btf.find_struct(&format!("s{n}")).unwrap();
        let fields = if is_object {
            managed::object_fields(&btf, ty)
        } else {
            managed::fields(&btf, [(0, ty)])
        };
        assert_eq!(show(&btf, fields), *expected, "{members}");
    }
}

#[test]
fn fields_are_found() {
    check(
        "typedef struct bpf_timer timer_t;",
        false,
        &[
            ("int a : 3, b : 3; struct task TAG(rcu) *p;", ""),
            (
                "int n; LOCK; struct bpf_timer t; struct bpf_wq w;",
                "4 bpf_spin_lock, 8 bpf_timer, 24 bpf_wq",
            ),
            ("long n; struct { int m; LOCK; } inner[1];", "12 bpf_spin_lock"),
            ("timer_t t; union { LOCK; }; struct bpf_wq none[0];", ""),
            ("struct task TAG(kptr) *volatile a;", "0 __kptr task"),
            (
                "struct task TAG(kptr_untrusted) *a; struct task TAG(percpu_kptr) *b;",
                "0 __kptr_untrusted task, 8 __percpu_kptr task",
            ),
            (
                "struct { long n; struct task TAG(kptr) *p; } all[2][1];",
                "8 __kptr task, 24 __kptr task",
            ),
            (
                "LOCK; struct bpf_list_head h[2] CONTAINS(item, list);",
                "0 bpf_spin_lock, 8 bpf_list_head item+8, 24 bpf_list_head item+8",
            ),
            (
                "struct bpf_rb_root r CONTAINS(item, tree); LOCK;",
                "0 bpf_rb_root item+32, 16 bpf_spin_lock",
            ),
        ],
    );
}

#[test]
fn what_linux_refuses_is_an_error() {
    check(
        "struct bpf_task_work { long opaque; };",
        false,
        &[
            ("LOCK; struct { LOCK; } inner;", "it has more than one `bpf_spin_lock`"),
            ("struct bpf_timer t[2];", "it has an array of `bpf_timer`"),
            ("struct task TAG(kptr) *p[12];", "it has more than 11 fields that the kernel manages"),
            (
                "char c; LOCK __attribute__((packed));",
                "its `bpf_spin_lock` is not aligned to 4 bytes",
            ),
            ("LOCK; int a : 3, b : 3;", "it has both managed fields and the bit field `b`"),
            (
                "LOCK; struct task TAG(rcu) *p;",
                "it has both managed fields and a pointer with the tag `rcu`",
            ),
            (
                "struct task TAG(kptr_ref) *p;",
                "it has a `__kptr_ref`, which Linux 6.4 renamed to `__kptr`",
            ),
            (
                "int TAG(kptr) *p;",
                "its `__kptr` does not point straight to a struct whose definition is in the object",
            ),
            ("struct task TAG(uptr) *p;", "it has a `__uptr`, which is newer than Linux 6.12"),
            ("struct bpf_task_work w;", "it has a `bpf_task_work`, which is newer than Linux 6.12"),
            (
                "LOCK; struct bpf_list_head h;",
                "its `bpf_list_head` needs exactly one `__contains(STRUCT, MEMBER)`",
            ),
            (
                "struct bpf_list_head h CONTAINS(item, list);",
                "it has a `bpf_list_head` and no `bpf_spin_lock`",
            ),
            (
                "LOCK; struct bpf_list_head h CONTAINS(gone, list);",
                "it has `__contains(gone, list)`, but the object defines no `struct gone`",
            ),
            (
                "LOCK; struct bpf_list_head h CONTAINS(item, tree);",
                "it has `__contains(item, tree)`, but that member is no `struct bpf_list_node`",
            ),
        ],
    );
}

#[test]
fn objects_have_rules_of_their_own() {
    let nodes = "struct bpf_list_node l; struct bpf_rb_node r;";
    let no_count = "it has a list node and a tree node, and no `bpf_refcount`";
    check(
        "",
        true,
        &[
            (
                &format!("{nodes} struct bpf_refcount n;"),
                "0 bpf_list_node, 24 bpf_rb_node, 56 bpf_refcount",
            ),
            (nodes, no_count),
            (
                "struct s1 TAG(kptr) *p;",
                &format!("it holds a `struct s1` that Linux refuses: {no_count}"),
            ),
            ("LOCK; struct bpf_timer t;", "0 bpf_spin_lock"),
            ("struct { LOCK; } inner;", ""),
        ],
    );
}

#[test]
fn ownership_must_end() {
    let endless = &FieldError::Ownership.to_string();
    let links = (1..=8).map(|n| format!("struct o{n} {{ struct o{} TAG(kptr) *p; }} o{n};", n - 1));
    let chain = format!("struct o0 {{ LOCK; }} o0; {}", links.collect::<String>());
    check(
        &chain,
        true,
        &[
            ("LOCK; struct bpf_list_node n; struct bpf_list_head h CONTAINS(s0, n);", endless),
            ("struct s1 TAG(kptr) *next;", endless),
            ("struct s2 TAG(kptr_untrusted) *next;", "0 __kptr_untrusted s2"),
            ("struct o6 TAG(kptr) *p;", "0 __kptr o6"),
            ("struct o7 TAG(kptr) *p;", endless),
        ],
    );
    check(
        &chain,
        false,
        &[
            ("struct o7 TAG(kptr) *p;", "0 __kptr o7"),
            ("struct o7 TAG(kptr) *p; struct o8 TAG(kptr) *q;", endless),
        ],
    );
}

#[test]
fn variables_are_fields_themselves() {
    let btf = compile("LOCK; struct bpf_list_head head CONTAINS(item, list);");
    let variable = |name| btf.find(name, |kind| matches!(kind, Kind::Variable(_))).unwrap().0;
    let at = |lock, head| {
        show(&btf, managed::fields(&btf, [(lock, variable("lock")), (head, variable("head"))]))
    };
    assert_eq!(at(16, 0), "0 bpf_list_head item+8, 16 bpf_spin_lock");
    assert_eq!(at(12, 0), FieldError::Overlaps("bpf_list_head").to_string());
}

#[test]
fn damaged_types_end() {
    let mut types = common::Builder::default();
    let cycle = types.record("cycle", 4, &[("inner", TypeId(1))]);
    let array = types.array(TypeId(2), 1);
    let arrays = types.record("arrays", 4, &[("inner", array)]);
    let (int, lock) = (types.int(), types.record("bpf_spin_lock", 4, &[]));
    let (plain, locks) = (types.doubling("plain", int, 32), types.doubling("locks", lock, 30));
    let deep = types.record("deep", 4, &[("inner", plain)]);
    let small = types.record("small", 2, &[("lock", lock)]);
    let timer = types.record("bpf_timer", 8, &[]);
    let timer = types.record("timer", 8, &[("timer", timer)]);
    let btf = types.finish();
    let fields = |ty| managed::fields(&btf, [(0, ty)]);
    for ty in [cycle, arrays, deep] {
        assert_eq!(fields(ty), Err(FieldError::TooNested));
    }
    assert_eq!(fields(plain), Ok(Vec::new()));
    assert_eq!(fields(locks), Err(FieldError::TooMany));
    assert_eq!(fields(small), Err(FieldError::Overlaps("bpf_spin_lock")));
    assert_eq!(fields(timer), Err(FieldError::Misshapen { name: "bpf_timer", size: 16 }));
}
