//! Reading types, in both byte orders and when they are damaged.

mod common;

use common::{Builder, compile};
use kopsc_btf::core::Relocator;
use kopsc_btf::{Btf, Error, Ext, Kind, Linkage, MAX_NAME_LEN, TypeId, without_flavour};

const SOURCE: &str = r#"
#define TAG(text) __attribute__((btf_decl_tag(text)))
enum level { LOW = -2, HIGH = 9 };
struct item { char first; unsigned flag : 3; enum level level TAG("on member"); } TAG("on struct");
struct item___old { long wide; } __attribute__((preserve_access_index));
static volatile struct item item;
const int limit = 4;
extern int outside(void) __attribute__((section(".ksyms")));
long entry(struct item___old *old TAG("on parameter"), _Bool yes) {
    return old->wide + item.flag + outside();
}
"#;

#[test]
fn both_byte_orders_give_the_same_types() {
    for target in ["bpfel", "bpfeb"] {
        let (btf, ext) = compile(SOURCE, target);
        let item = btf.get(btf.find_struct("item").unwrap()).unwrap();
        let members = btf.members(&item).unwrap();
        let layout: Vec<_> = members.iter().map(|m| (m.name, m.bit_offset, m.bits)).collect();
        assert_eq!(layout, [("first", 0, 0), ("flag", 8, 3), ("level", 32, 0)]);
        assert_eq!(btf.field(item.id, "level"), Ok(Some((4, members[2].ty))));
        assert_eq!(btf.field(item.id, "flag"), Ok(None));
        let tags: Vec<_> =
            btf.tags(item.id).unwrap().iter().map(|t| (t.text, t.component)).collect();
        assert_eq!(tags, [("on struct", None), ("on member", Some(2))]);

        let levels = btf.enumerators(&btf.get(members[2].ty).unwrap()).unwrap();
        let levels: Vec<_> = levels.iter().map(|each| (each.name, each.value as i64)).collect();
        assert_eq!(levels, [("LOW", -2), ("HIGH", 9)]);

        let entry = btf.find_function("entry").unwrap();
        let Kind::Function(prototype) = entry.kind else { panic!("{entry:?}") };
        let parameters = btf.parameters(&btf.get(prototype).unwrap()).unwrap();
        assert_eq!(parameters.iter().map(|each| each.name).collect::<Vec<_>>(), ["old", "yes"]);
        assert!(btf.get(parameters[1].ty).unwrap().int().unwrap().is_bool);
        assert_eq!(btf.tags(entry.id).unwrap()[0].component, Some(0));

        let linkage = |name| btf.find(name, |kind| !kind.is_record()).unwrap().1.linkage().unwrap();
        let linkages = ["item", "limit", "entry", "outside"].map(linkage);
        assert_eq!(linkages, [Linkage::Static, Linkage::Global, Linkage::Global, Linkage::Extern]);
        let data = btf.variables(&btf.find(".rodata", |_| true).unwrap().1).unwrap();
        assert_eq!((data[0].name, data[0].size), ("limit", 4));
        assert!(btf.get(data[0].ty).unwrap().is_const());

        let text = &Ext::parse(&ext, &btf).unwrap().sections[".text"];
        assert_eq!((text.functions[0].offset, text.functions[0].ty), (0, entry.id));
        assert_eq!(text.relocations[0].access, "0:0");
        assert!(text.lines.iter().any(|line| line.line == 10));
        assert_eq!(btf.bytes()[..2], [0x9f, 0xeb]);
        assert_eq!(Btf::parse(btf.bytes()).unwrap().len(), btf.len());
    }
}

#[test]
fn names_are_found_exactly_or_by_flavour() {
    let (btf, _) = compile(SOURCE, "bpfel");
    // The first searches scan, and later ones use an index.
    for _ in 0..32 {
        assert!(btf.find("int", |_| true).is_some() && btf.find("in", |_| true).is_none());
        assert_eq!(btf.size_of(btf.find_struct("item___old").unwrap()), Ok(8));
        assert_eq!(btf.flavours("item___new").filter(|ty| ty.kind.is_record()).count(), 2);
        for name in ["", "ite", "item___new", "entry", "level"] {
            assert_eq!(btf.find_struct(name), None, "{name}");
        }
        assert!(btf.find_function("entry").is_some() && btf.find_function("entr").is_none());
    }
    assert!(Btf::default().find("item", |_| true).is_none());
    let names = ["a___b___c", "a____b", "___a", "a___", "a__b"];
    assert_eq!(names.map(without_flavour), ["a___b", "a____b", "___a", "a___", "a__b"]);
}

#[test]
fn types_without_end_or_size_are_errors() {
    let mut types = Builder::default();
    let typedef = types.typedef("itself", TypeId(1));
    let array = types.array(TypeId(2), 1);
    let int = types.int();
    let huge = types.array(int, u32::MAX);
    let long = types.typedef(&"x".repeat(MAX_NAME_LEN + 1), int);
    let wide = types.doubling("wide", int, 60);
    let btf = types.finish();
    assert_eq!(btf.resolve(typedef).unwrap_err(), Error::TooDeep);
    assert_eq!(btf.size_of(array), Err(Error::TooDeep));
    assert_eq!(btf.size_of(huge), Err(Error::Unsized(huge.0)));
    assert!(matches!(btf.get(long), Err(Error::LongString(_))));
    assert_eq!(btf.field(wide, "absent"), Ok(None));
}

/// Asks everything of `bytes`, and says whether they could be read.
fn survey(bytes: &[u8], ext: &[u8], kernel: &Btf) -> bool {
    let Ok(btf) = Btf::parse(bytes) else { return false };
    for ty in btf.ids().filter_map(|id| btf.get(id).ok()) {
        let _ = (btf.members(&ty), btf.parameters(&ty), btf.enumerators(&ty), btf.variables(&ty));
        let _ = (btf.size_of(ty.id), btf.tags(ty.id), btf.find(ty.name, |_| true), ty.linkage());
    }
    let Ok(ext) = Ext::parse(ext, &btf) else { return false };
    let mut relocator = Relocator::new(&btf, kernel, false);
    let records = ext.sections.values().flat_map(|section| &section.relocations);
    records.filter(|record| relocator.resolve(record).is_err()).count() == 0
}

#[test]
fn no_damage_to_one_byte_panics() {
    let (btf, ext) = compile(SOURCE, "bpfel");
    let kernel = compile("struct item { int pad; long wide; } item;", "bpfel").0;
    let whole = [btf.bytes(), &ext].concat();
    let reads = |all: &[u8]| survey(&all[..btf.bytes().len()], &all[btf.bytes().len()..], &kernel);
    assert!(reads(&whole));
    for (at, byte) in (0..whole.len()).flat_map(|at| [0, 1, 4, 0x80, 0xff].map(|byte| (at, byte))) {
        let mut damaged = whole.clone();
        damaged[at] = byte;
        assert!(!reads(&damaged) || at > 1);
    }
    for len in 0..btf.bytes().len() {
        assert_eq!(Btf::parse(&btf.bytes()[..len]).unwrap_err(), Error::Truncated, "{len}");
    }
}
