use std::collections::HashMap;

use kopsc_btf::{Btf, Named, TypeId};
use kopsc_isa::{MapId, Slot};
use kopsc_platform::stub::{Needs, TailCall};
use kopsc_platform::{Export, Hook, MapDef, MapType, helpers};

use super::x86::{CALL, ENDBR64, JUMP};
use super::*;
use crate::{FaultSite, Map, MapData, NativeFunction, Program, Reloc, RelocKind, Target};

const CLOCK: Import = Import::Helper(0, helpers::KTIME_GET_NS);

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

/// `paciasp; bl clock; adrp x0, storage; ldr x0, [x0, storage]; mrs x7, tpidr_el1; ret`
fn arm64_example() -> (Object, Native) {
    let (object, x86) = example();
    let text =
        words(&[0xd503_233f, 0x9400_0000, 0x9000_0000, 0xf940_0000, 0xd538_d087, 0xd65f_03c0]);
    let (storage, load) = (Import::Storage(MapId(0)), RelocKind::LoadLow12 { shift: 3 });
    let relocs =
        [(4, RelocKind::Call26, CLOCK), (8, RelocKind::Page21, storage), (12, load, storage)].map(
            |(offset, kind, import)| Reloc {
                offset,
                kind,
                target: Target::Import(import),
                addend: 0,
            },
        );
    let functions = vec![NativeFunction { size: 24, ..x86.functions[0].clone() }];
    (object, Native { arch: Arch::Aarch64, text, functions, relocs: relocs.into(), ..x86 })
}

fn write(object: &Object, native: &Native) -> Result<Vec<u8>, ModuleError> {
    write_module("my-prog", object, native, &["bmi2".into()], &Profile::built_in(native.arch), &[])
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
    assert_eq!(module_name(&"x".repeat(99)).len(), 54);
}

#[test]
fn a_plain_object_holds_the_same_code() {
    for (_, native) in [example(), arm64_example()] {
        let entries = HashMap::from([("main".into(), "main".into())]);
        let read = Native::from_object(&crate::write_object(&native), native.imports(), &entries);
        assert_eq!(read, Ok(native));
    }
}

#[test]
fn arm64_code_needs_its_own_kernel_and_calls_only_functions() {
    let (object, mut native) = arm64_example();
    let bytes = write(&object, &native).unwrap();
    assert_eq!(Module::read(&bytes).unwrap().description.arch, Arch::Aarch64);
    assert_eq!(Vec::from_iter(native.cpu_offset_reads()), [16]);
    let other = write_module("a", &object, &native, &[], &Profile::built_in(Arch::X86_64), &[]);
    assert_eq!(
        other.unwrap_err().to_string(),
        "the code is for aarch64, and the kernel for x86_64"
    );
    native.relocs[1].target = Target::Import(CLOCK);
    assert_eq!(write(&object, &native), Err(ModuleError::BadImport(8, CLOCK)));
}

/// The example's program, with a heap of this many pages.
fn with_heap(pages: u32) -> Object {
    let text = format!(".heap pages={pages}\n.global answer 1 2a\nmov %r0, 0\nexit");
    Object { programs: example().0.programs, ..Object::from_text("heap.s", &text).unwrap() }
}

#[test]
fn a_module_holds_its_heaps_first_contents() {
    let object = with_heap(1 << 20);
    let bytes = write(&object, &example().1).unwrap();
    let (module, heap) = (Module::read(&bytes).unwrap(), object.heap.unwrap());
    let contents: Vec<_> = module.heap_contents().map(|(at, run)| (at, run.to_vec())).collect();
    assert_eq!(contents, heap.contents);
    assert_eq!(contents.last().unwrap().1, [0x2a]);
    let described = module.description.heap.as_ref().unwrap();
    assert_eq!(described.usable(), 1 << 16..(1 << 32) - (1 << 16));
    assert_eq!(module.description.maps[heap.map.0 as usize].def.extra, heap.address);

    let mut damaged = bytes.clone();
    let at = bytes.windows(13).position(|text| text == b"\"contents\":[[").unwrap();
    damaged[at + 13] = b'1';
    assert!(matches!(Module::read(&damaged), Err(NotAModule::Damaged(_))));
}

#[test]
fn a_heap_that_no_kernel_holds_is_refused() {
    assert_eq!(
        write(&with_heap(5 << 18), &example().1).unwrap_err().to_string(),
        "the heap has 5 GiB, and a kernel holds at most 4 GiB; declare a smaller one, or run the program with `kopsc run`"
    );
}

#[test]
fn a_fault_site_becomes_an_exception_entry() {
    for ((object, mut native), handler) in [(example(), 1), (arm64_example(), 0x03ff_0003)] {
        native.faults.push(FaultSite { offset: 12, fixup: 16 });
        let bytes = write(&object, &native).unwrap();
        let elf = goblin::elf::Elf::parse(&bytes).unwrap();
        let is_table =
            |index: &usize| &elf.shdr_strtab[elf.section_headers[*index].sh_name] == "__ex_table";
        let table = (0..elf.section_headers.len()).find(is_table).unwrap();
        assert_eq!(
            bytes[elf.section_headers[table].file_range().unwrap()],
            words(&[0, 0, handler])
        );
        let is_its = |index: usize| elf.section_headers[index].sh_info as usize == table;
        let relocs = &elf.shdr_relocs.iter().find(|(index, _)| is_its(*index)).unwrap().1;
        let places: Vec<_> = relocs.iter().map(|it| (it.r_offset, it.r_addend)).collect();
        assert_eq!(places, [(0, Some(12)), (4, Some(16))]);
    }
}

#[test]
fn a_twin_differs_only_in_the_names_that_the_kernel_keeps_apart() {
    let (object, native) = example();
    let bytes = write(&object, &native).unwrap();
    let copy = twin(&bytes, "my_prog").unwrap();
    let section = |bytes: &[u8], name| {
        let elf = goblin::elf::Elf::parse(bytes).unwrap();
        bytes[description::section_range(&elf, bytes, name).unwrap()].to_vec()
    };
    let base = Btf::parse(&section(&copy, ".BTF.base")).unwrap();
    let find = |bytes, name| base.find_in_module(&section(bytes, ".BTF"), name, Named::Function);
    let id = Some(TypeId(Description::kfunc_id(0, base.len() as u32)));
    assert_eq!([find(&bytes, "kops__my_prog__0"), find(&copy, "kops2_my_prog__0")], [id; 2]);
    assert_eq!([find(&copy, "kops__my_prog__0"), find(&copy, "kops2_my_prog__")], [None; 2]);
    assert!(memchr::memmem::find(&section(&copy, THIS_MODULE), b"\0my_prog~\0").is_some());
    // The mark after its name, and a letter of the kfunc's symbol and of its type.
    assert_eq!(bytes.iter().zip(&copy).filter(|(old, new)| old != new).count(), 3);
}

#[test]
fn a_stub_makes_any_number_of_tail_calls_that_its_jumps_can_span() {
    let stub = |count: u32, maps: u32| {
        let (object, mut native) = example();
        let call = |index| TailCall { map: MapId(index % maps), index: Some(index) };
        native.stubs =
            vec![Needs { tail_calls: (0..count).map(call).collect(), ..Needs::default() }];
        let description =
            Module::describe("m".into(), &object, &native, &[], &Profile::built_in(native.arch))
                .unwrap()
                .description;
        let slots = description.stub(&description.programs[0])?;
        Some(slots.iter().filter(|slot| (slot.opcode, slot.src) == (Slot::CALL, 0)).count())
    };
    // The first try has a call for each index, and the others at most one for each.
    assert_eq!(stub(0, 1), Some(0));
    assert_eq!(stub(1024, 1), Some(1024 + 7));
    assert_eq!(stub(1025, 1), Some(8));
    assert_eq!(stub(10, 2), Some(80));
    assert_eq!(stub(1000, 2), None);
}
