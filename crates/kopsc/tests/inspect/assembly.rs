//! `--emit asm` at `-O1`, as an assembler takes it.

use std::fs;

use kopsc::inspect::{Diff, Dump};

use crate::Project;

/// Constants, a per-CPU array, a helper and a loop, beside what `count.c` has.
const MORE: &str = r#"
struct { __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY); __uint(max_entries, 4);
         __type(key, int); __type(value, long); } counts SEC(".maps");
static const __u8 table[16] = {1, 2, 3, 5, 8, 13, 21, 34};
SEC("xdp") int more(struct xdp_md *ctx) {
    int key = table[bpf_get_prandom_u32() & 15];
    long *count = bpf_map_lookup_elem(&counts, &key);
    for (int i = 0; count && i < key; i++)
        *count = *count * 7 + (*count >> i % 5);
    return XDP_PASS;
}
"#;

#[test]
fn it_assembles_to_the_code_of_the_plain_object() {
    let project = Project::new();
    project.build("prog", &(fs::read_to_string(crate::fixture("count.c")).unwrap() + MORE));
    for (target, cpu) in [("x86_64", "x86-64-v3"), ("aarch64", "neoverse-n1")] {
        let compile = format!("prog.o -O1 --target {target} --cpu {cpu} --einsn all");
        project.kopsc(&format!("{compile} --emit asm -o prog.s")).exits(0);
        project.kopsc(&format!("{compile} --emit obj -o direct.o")).exits(0);
        let read = |name| Dump::of_module(&fs::read(project.path(name)).unwrap()).unwrap();
        let (clang, gas) =
            (format!("--target={target}-linux-gnu"), format!("{target}-linux-gnu-as"));
        for (assembler, flags) in [("clang-19", &[&clang, "-c"][..]), (&gas, &[])] {
            let ran = project.run(assembler, &[flags, &["prog.s", "-o", "assembled.o"]].concat());
            assert_eq!((ran.status, ran.err.as_str()), (0, ""));
            let (direct, assembled) = (read("direct.o"), read("assembled.o"));
            let diff = Diff::new(("direct", &direct), (assembler, &assembled)).unwrap();
            assert!(diff.same && diff.programs.len() == 2, "{}", diff.render(false));
        }
    }
}
