//! The runtime keeps its side of the contract with native code.

#![cfg(target_arch = "x86_64")]
#![allow(unsafe_code)]

use kopsc_elf::{Native, NativeFunction, Object, Reloc, RelocKind, Section, Target};
use kopsc_isa::{HelperId, MapId};
use kopsc_platform::{Export, Import, helpers};
use kopsc_runtime::{Error, Image, Machine};

/// Instructions, and what the four bytes after them refer to.
type Piece = (&'static [u8], Target);

const RETURN: Target = Target::Import(Import::Export(Export::ReturnThunk));

fn helper(id: HelperId) -> Target {
    Target::Import(Import::Helper(0, id))
}

fn load(pieces: &[Piece]) -> Result<(Image, Machine), Error> {
    let mut native = Native { rodata: b"%d\0".into(), ..Native::default() };
    for &(code, target) in pieces {
        native.text.extend(code);
        let offset = native.text.len() as u32;
        native.relocs.push(Reloc { offset, kind: RelocKind::Relative32, target, addend: -4 });
        native.text.extend([0; 4]);
    }
    let (name, size) = ("prog".to_owned(), native.text.len() as u32);
    native.functions.push(NativeFunction { entry_of: Some(name.clone()), name, offset: 0, size });
    let object =
        Object::from_text("test", ".map m percpu_array key=4 value=8 max=2\nexit").unwrap();
    let machine = Machine::new(&object)?;
    // SAFETY: each test's code keeps to the contract of `Import`.
    Ok((unsafe { Image::load(&native, &machine) }?, machine))
}

#[test]
fn per_cpu_values_lie_behind_pointers_and_persist_over_repeats() {
    let (image, mut machine) = load(&[
        // mov STORAGE, %rax
        (&[0x48, 0x8b, 0x05], Target::Import(Import::Storage(MapId(0)))),
        // mov 8(%rax), %rax; add %gs:this_cpu_off, %rax
        (
            &[0x48, 0x8b, 0x40, 0x08, 0x65, 0x48, 0x03, 0x05],
            Target::Import(Import::Export(Export::ThisCpuOffset)),
        ),
        // incq (%rax); jmp
        (&[0x48, 0xff, 0x00, 0xe9], RETURN),
    ])
    .unwrap();
    assert!(image.repeat("prog", &mut machine, 5).unwrap().result > 1 << 34);
    assert_eq!(machine.map("m").unwrap().get(&[1, 0, 0, 0]), Some(&5_u64.to_le_bytes()[..]));
}

#[test]
fn a_helper_moves_the_pointers_of_the_context() {
    let (image, mut machine) = load(&[
        // push %rdi; mov $-6, %esi; call
        (&[0x57, 0xbe, 0xfa, 0xff, 0xff, 0xff, 0xe8], helper(helpers::XDP_ADJUST_HEAD)),
        // pop %rdi; mov 8(%rdi), %rax; sub (%rdi), %rax; jmp
        (&[0x5f, 0x48, 0x8b, 0x47, 0x08, 0x48, 0x2b, 0x07, 0xe9], RETURN),
    ])
    .unwrap();
    machine.set_packet(&[1; 20]).unwrap();
    assert_eq!(image.run("prog", &mut machine).unwrap(), 26);
    assert_eq!(machine.packet()[5..7], [0, 1]);
}

#[test]
fn helpers_get_an_aligned_stack_and_read_constants() {
    let (image, mut machine) = load(&[
        // lea RODATA, %rdi
        (&[0x48, 0x8d, 0x3d], Target::Section(Section::Rodata)),
        // push $3; pop %rsi; push $42; pop %rdx; call, with the stack 8 bytes off
        (&[0x6a, 3, 0x5e, 0x6a, 42, 0x5a, 0xe8], helper(helpers::TRACE_PRINTK)),
        (&[0xe9], RETURN),
    ])
    .unwrap();
    let (sender, lines) = std::sync::mpsc::channel();
    machine.on_trace(move |line| {
        let local = 0_u128;
        let misalignment = std::hint::black_box((&raw const local).addr()) % 16;
        sender.send((line.to_owned(), misalignment)).unwrap();
    });
    assert_eq!(image.run("prog", &mut machine).unwrap(), 2);
    assert_eq!(lines.try_recv(), Ok(("42".into(), 0)));
}

#[test]
fn what_cannot_be_linked_or_run_is_an_error() {
    let error = |pieces: &[Piece]| load(pieces).err().unwrap().to_string();
    assert!(error(&[(&[0xe8], helper(helpers::FIB_LOOKUP))]).contains("`bpf_fib_lookup`"));
    assert!(error(&[(&[0xe8], RETURN)]).contains("bad relocation"));
    assert!(error(&[(&[0x8b, 0x05], Target::Import(Import::Map(MapId(1))))]).contains("kops.map1"));
    let [(image, mut own), (_, mut other)] = [(); 2].map(|()| load(&[(&[0xe9], RETURN)]).unwrap());
    assert!(image.run("prog", &mut own).is_ok());
    assert!(image.run("other", &mut own).is_err() && image.run("prog", &mut other).is_err());
}
