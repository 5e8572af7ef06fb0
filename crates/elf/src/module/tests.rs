use std::collections::HashMap;

use kopsc_isa::MapId;
use kopsc_platform::{Hook, MapDef, MapType, helpers};

use super::*;
use crate::{Map, MapData, NativeFunction, Program, RelocKind};

const CLOCK: Import = Import::Helper(helpers::KTIME_GET_NS);

/// `endbr64; call clock; mov storage(%rip), %rax; jmp return_thunk`
fn example() -> (Object, Native) {
    let mut object = Object { license: "GPL".into(), ..Object::default() };
    let data = Some(MapData { bytes: vec![1, 2, 3, 4], ..MapData::default() });
    object.maps.push(Map { data, ..Map::new(".data", MapDef::new(MapType::ARRAY, 4, 4, 1)) });
    object.programs.push(Program {
        name: "main".into(),
        section: "xdp".into(),
        hook: Some(Hook::XDP),
        ..Program::default()
    });
    let load = [0x48, 0x8b, 0x05, 0, 0, 0, 0];
    let text = [&ENDBR64[..], &[CALL, 0, 0, 0, 0], &load, &[JUMP, 0, 0, 0, 0]].concat();
    let imports =
        [(5, CLOCK), (12, Import::Storage(MapId(0))), (17, Import::Export(Export::ReturnThunk))];
    let relocs = imports.map(|(offset, import)| Reloc {
        offset,
        kind: RelocKind::Relative32,
        target: Target::Import(import),
        addend: -4,
    });
    let entry_of = Some("main".into());
    let functions = vec![NativeFunction { name: "main".into(), offset: 0, size: 21, entry_of }];
    (
        object,
        Native { text, rodata: vec![7; 8], functions, relocs: relocs.into(), ..Native::default() },
    )
}

fn write(object: &Object, native: &Native) -> Result<Vec<u8>, ModuleError> {
    write_module("my-prog", object, native, &["bmi2".into()], &Profile::built_in(), &[])
}

#[test]
fn a_module_describes_itself_and_is_the_same_every_time() {
    let (object, native) = example();
    let bytes = write(&object, &native).unwrap();
    assert_eq!(bytes, write(&object, &native).unwrap());
    let module = Module::read(&bytes).unwrap();
    let description = &module.description;
    assert_eq!((&*description.name, &*description.cpu_features[0]), ("my_prog", "bmi2"));
    assert_eq!(description.imports, [Import::Storage(MapId(0)), CLOCK]);
    assert_eq!(module.contents(&description.maps[0]), Some(&[1, 2, 3, 4][..]));
}

#[test]
fn no_truncated_module_is_read() {
    let (object, native) = example();
    let bytes = write(&object, &native).unwrap();
    assert!((0..bytes.len()).all(|len| Module::read(&bytes[..len]).is_err()));
    assert_eq!(Module::read(&crate::write_object(&native)).unwrap_err(), NotAModule::Foreign);
}

#[test]
fn a_description_of_another_version_is_refused() {
    let (object, native) = example();
    let mut bytes = write(&object, &native).unwrap();
    let at = bytes.windows(11).position(|text| text == b"\"version\":1").unwrap();
    bytes[at + 10] = b'2';
    assert_eq!(Module::read(&bytes).unwrap_err(), NotAModule::Version(2));
}

#[test]
fn code_that_the_kernel_would_patch_wrongly_is_refused() {
    let broken = |offset: usize, byte| {
        let (object, mut native) = example();
        native.text[offset] = byte;
        write(&object, &native).unwrap_err()
    };
    assert_eq!(broken(0, 0x90), ModuleError::NoEntry("main".into()));
    assert_eq!(broken(4, JUMP), ModuleError::BadImport(5, CLOCK));
    assert_eq!(broken(16, CALL), ModuleError::BadImport(17, Import::Export(Export::ReturnThunk)));
}

#[test]
fn the_licence_is_the_objects() {
    for (license, field) in [("GPL", "GPL"), ("MIT", "MIT"), ("", "unspecified"), ("GPL\n", "GPL?")]
    {
        let (mut object, native) = example();
        object.license = license.into();
        let (bytes, field) = (write(&object, &native).unwrap(), format!("license={field}\0"));
        assert!(bytes.windows(field.len()).any(|text| text == field.as_bytes()), "{field}");
    }
}

#[test]
fn any_text_gives_a_name() {
    let names = ["a b/é.1", "", "-", "kops", "vmlinux"].map(module_name);
    assert_eq!(names, ["a_b___1", "prog", "prog", "kops_prog", "vmlinux_prog"]);
    assert_eq!(module_name(&"x".repeat(99)).len(), 55);
}

#[test]
fn a_plain_object_holds_the_same_code() {
    let (_, native) = example();
    let entries = HashMap::from([("main".into(), "main".into())]);
    let read = Native::from_object(&crate::write_object(&native), native.imports(), &entries);
    assert_eq!(read, Ok(native));
}
