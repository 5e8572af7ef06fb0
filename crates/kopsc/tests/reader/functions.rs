//! Functions, and which of them are programs.

use kopsc::{Object, Selection};
use kopsc_elf::{Param, Signature};
use kopsc_isa::InsnId;
use kopsc_platform::ProgramType;
use kopsc_runtime::{Interpreter, Machine};

use crate::{clang, fixture, program, unlinked};

fn object() -> Object {
    Object::read(&clang("functions.c", &[])).unwrap()
}

#[test]
fn calls_and_globals_are_linked_into_each_program() {
    let mut object = kopsc::read_object(&fixture("linked.c")).unwrap();
    object.set_global("scale", 10).unwrap();
    assert!(kopsc::verify(&object).is_ok());
    let mut machine = Machine::new(&object).unwrap();
    let results = object.programs.iter().map(|program| {
        (program.name.as_str(), Interpreter::new(program).unwrap().run(&mut machine).unwrap())
    });
    assert_eq!(Vec::from_iter(results), [("deep", 1001 + 202), ("shallow", 13)]);
    let deep = &object.programs[0];
    let starts =
        deep.code().unwrap().functions().values().iter().map(|f| f.start).collect::<Vec<_>>();
    let names: Vec<_> = starts.iter().map(|&at| deep.sources.function(at).unwrap()).collect();
    assert_eq!(names, ["deep", "middle", "leaf"]);
    assert!(deep.sources.source(starts[2].next()).unwrap().text.contains("x * scale"));
    assert_eq!(
        object.set_global("scale", 1 << 32).unwrap_err().to_string(),
        "4294967296 does not fit in the 4-byte variable `scale`"
    );
}

#[test]
fn callbacks_are_appended_and_the_exception_callback_comes_last() {
    let object = object();
    let caller = program(&object, "caller");
    let name = |at| caller.sources.function(at).unwrap();
    let code = caller.code().unwrap();
    let names: Vec<_> = code.functions().values().iter().map(|f| name(f.start)).collect();
    assert_eq!(names, ["caller", "tagged", "each", "plain", "unsized", "hidden", "handler"]);
    assert_eq!(caller.exception_callback.map(name), Some("handler"));
    assert!(unlinked(&object, "bad_handler").contains("`each` is not a global function"));
}

#[test]
fn global_functions_have_the_signatures_that_linux_reads() {
    use Param::*;
    let object = object();
    let caller = program(&object, "caller");
    let found = caller.globals.iter().map(|(&at, signature)| {
        (caller.sources.function(at).unwrap(), signature.params.clone(), signature.is_void)
    });
    let (word, pair) = (Memory { size: 4, nullable: false }, Memory { size: 16, nullable: true });
    let task = Kernel { name: "task".into(), nullable: true };
    let expected = [
        ("tagged", vec![Context(String::new()), word, task], true),
        ("plain", vec![Context("xdp_md".into()), Number, pair, Dynptr], false),
        ("handler", vec![Number], false),
    ];
    assert_eq!(Vec::from_iter(found), expected);
    let entry = &program(&object, "replacement").globals[&InsnId(0)];
    assert_eq!(entry, &Signature { params: vec![Number], is_void: false });
}

#[test]
fn sections_and_variables_give_hooks_and_targets() {
    use ProgramType::*;
    let mut object = object();
    let describe = |object: &Object, name| {
        let program = program(object, name);
        (program.hook.map(|hook| hook.program_type), program.target.clone())
    };
    for (name, program_type, target) in [
        ("caller", Some(Xdp), ""),
        ("replacement", Some(Ext), "old"),
        ("first_tail", Some(SchedCls), "tail"),
        ("second_tail", Some(SchedCls), "tail"),
        ("unusual", None, ""),
        ("starts", Some(StructOps), "ops.start"),
        ("stops", Some(StructOps), "ops.stop"),
    ] {
        assert_eq!(describe(&object, name), (program_type, target.into()), "{name}");
    }
    assert!(object.programs.iter().all(|program| program.name != "company"));
    assert!(unlinked(&object, "both").contains("both `ops.start` and `ops.stop`"));
    let types = vec![("mine".into(), "fentry/tcp_connect".into())];
    Selection { types, ..Selection::default() }.apply(&mut object).unwrap();
    assert_eq!(describe(&object, "unusual"), (Some(Tracing), "tcp_connect".into()));
}
