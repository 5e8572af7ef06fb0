//! CO-RE relocations, of compiled programs and of damaged types.

mod common;

use std::collections::HashSet;

use common::{Builder, compile};
use kopsc_btf::core::{Access, Failure, Patch, Relocator};
use kopsc_btf::{Btf, CoreKind, CoreRecord, Error, Ext, TypeId};

const KERNEL: &str = include_str!("../../../fixtures/types/core_kernel.c");
const PROGRAM: &str = include_str!("../../../fixtures/types/core_program.c");

/// The line, the expected text and the relocation of each `CHECK`, in the order of the source.
fn checks<'a>(btf: &'a Btf, ext: &[u8]) -> Vec<(usize, &'a str, CoreRecord<'a>)> {
    let sections = Ext::parse(ext, btf).unwrap().sections.into_iter();
    let check = |(name, info): (&'a str, kopsc_btf::SectionInfo<'a>)| {
        let (line, expected) = name.split_once(' ').unwrap();
        (line.parse().unwrap(), expected, info.relocations[0])
    };
    let mut checks: Vec<_> = sections.map(check).collect();
    checks.sort_by_key(|check| check.0);
    assert_eq!(checks.len(), PROGRAM.matches("\nCHECK(").count());
    checks
}

fn show(result: Result<Patch, Failure>, kind: CoreKind, local: &Btf, target: &Btf) -> String {
    let Patch { value, access, .. } = match result {
        Ok(patch) => patch,
        Err(failure) if failure.is_missing() => return format!("missing: {failure}"),
        Err(failure) => return format!("error: {failure}"),
    };
    match (kind, access) {
        (CoreKind::LocalTypeId, _) => local.get(TypeId(value as u32)).unwrap().to_string(),
        (CoreKind::TargetTypeId, _) => target.get(TypeId(value as u32)).unwrap().to_string(),
        (_, Access::Same) => (value as i64).to_string(),
        (_, Access::Resized { from, to }) => format!("{value}, resized from {from} to {to}"),
        (_, Access::Refused(failure)) => format!("{value}, but {failure}"),
    }
}

#[test]
fn each_kind_gives_the_kernels_answer() {
    let ((local, ext), (target, _)) = (compile(PROGRAM, "bpfel"), compile(KERNEL, "bpfel"));
    let mut relocator = Relocator::new(&local, &target, false);
    let mut kinds = HashSet::new();
    for (line, expected, record) in checks(&local, &ext) {
        let found = show(relocator.resolve(&record), record.kind, &local, &target);
        assert_eq!(found, expected, "line {line}");
        kinds.insert(record.kind);
    }
    assert_eq!(kinds.len(), CoreKind::ALL.len());
}

#[test]
fn big_endian_differs_only_in_left_shifts() {
    let ((local, ext), (target, _)) = (compile(PROGRAM, "bpfeb"), compile(KERNEL, "bpfeb"));
    let mut relocator = Relocator::new(&local, &target, true);
    let mut shifts = Vec::new();
    for (line, expected, record) in checks(&local, &ext) {
        let found = show(relocator.resolve(&record), record.kind, &local, &target);
        match record.kind {
            CoreKind::FieldLeftShift => shifts.push(found),
            _ => assert_eq!(found, expected, "line {line}"),
        }
    }
    assert_eq!(shifts, ["35", "38", "32"]);
}

#[test]
fn an_object_is_its_own_kernel_despite_its_flavours() {
    let (local, ext) = compile(PROGRAM, "bpfel");
    let copy = local.clone();
    let mut relocator = Relocator::new(&local, &copy, false);
    let mut values = Vec::new();
    for (line, _, record) in checks(&local, &ext) {
        let patch = relocator.resolve(&record).unwrap();
        assert_eq!(patch.access, Access::Same, "line {line}");
        assert_eq!(patch.original.unwrap_or(patch.value), patch.value, "line {line}");
        values.push(patch.value);
    }
    assert_eq!(values[..3], [0, 8, 8]);
}

fn resolve(
    local: &Btf,
    target: &Btf,
    ty: TypeId,
    access: &str,
    kind: CoreKind,
) -> Result<Patch, Failure> {
    Relocator::new(local, target, false).resolve(&CoreRecord { offset: 0, ty, access, kind })
}

/// `struct s { int x; }`, as type 2.
fn simple() -> Btf {
    let mut types = Builder::default();
    let int = types.int();
    types.record("s", 4, &[("x", int)]);
    types.finish()
}

#[test]
fn malformed_accesses_are_errors() {
    let btf = simple();
    let long = ["0"; 65].join(":");
    for access in ["", ":", "0:", "0:1", "0:0:0", "-1", "x", "0:99999999999", &long] {
        let result = resolve(&btf, &btf, TypeId(2), access, CoreKind::FieldOffset);
        assert!(matches!(result, Err(Failure::Malformed { .. })), "{access}: {result:?}");
    }
    for (access, kind) in [
        ("1", CoreKind::TypeSize),
        ("0", CoreKind::EnumeratorValue),
        ("0:0", CoreKind::EnumeratorValue),
    ] {
        let result = resolve(&btf, &btf, TypeId(2), access, kind);
        assert!(matches!(result, Err(Failure::Malformed { .. })), "{access}: {result:?}");
    }
    let far = resolve(&btf, &btf, TypeId(2), "4294967295:0", CoreKind::FieldOffset);
    assert_eq!(far, Err(Error::Unsized(2).into()));
    let unknown = resolve(&btf, &btf, TypeId(9), "0", CoreKind::TypeSize);
    assert_eq!(unknown, Err(Error::NoSuchType(9).into()));
}

#[test]
fn an_anonymous_root_cannot_be_looked_for() {
    let mut types = Builder::default();
    let root = types.record("", 0, &[]);
    let result = resolve(&types.finish(), &simple(), root, "0", CoreKind::TypeSize);
    assert!(matches!(result, Err(Failure::Anonymous(_))), "{result:?}");
}

#[test]
fn cycles_and_exponential_types_end() {
    let offset_in = |target: &Builder| {
        resolve(&simple(), &target.finish(), TypeId(2), "0:0", CoreKind::FieldOffset)
    };
    let mut cycle = Builder::default();
    cycle.record("s", 4, &[("", TypeId(1))]);
    assert_eq!(offset_in(&cycle), Err(Error::TooDeep.into()));

    let mut wide = Builder::default();
    let int = wide.int();
    let root = wide.doubling("s", int, 50);
    assert_eq!(offset_in(&wide), Err(Failure::TooComplex));
    let local = wide.finish();
    wide.int();
    let matches = resolve(&local, &wide.finish(), root, "0", CoreKind::TypeMatches);
    assert_eq!(matches, Err(Failure::TooComplex));

    let mut pointers = Builder::default();
    let pointer = pointers.pointer(TypeId(1));
    let root = pointers.typedef("t", pointer);
    let local = pointers.finish();
    pointers.int();
    for kind in [CoreKind::TypeExists, CoreKind::TypeMatches] {
        assert_eq!(
            resolve(&local, &pointers.finish(), root, "0", kind),
            Err(Error::TooDeep.into())
        );
    }
}
