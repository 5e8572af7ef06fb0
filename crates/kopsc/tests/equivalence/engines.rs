//! Runs the code of an XDP program that calls no helper, with nothing of the prover's models.

#[path = "../../../jit-arm64/tests/execute/qemu.rs"]
mod qemu;

use kopsc::{Arch, Object};
use kopsc_audit::Audited;
use kopsc_elf::{Section, Target};
use kopsc_runtime::{Image, Interpreter, Machine};

/// `r0`, and the packet.
pub type Outcome = (u64, Vec<u8>);

fn each(
    packets: &[Vec<u8>],
    run: impl Fn(&mut Machine) -> u64,
    machine: &mut Machine,
) -> Vec<Outcome> {
    let outcomes = packets.iter().map(|packet| {
        machine.set_packet(packet).unwrap();
        (run(machine), machine.packet().into())
    });
    outcomes.collect()
}

pub fn interpret(object: &Object, packets: &[Vec<u8>]) -> Vec<Outcome> {
    let interpreter = Interpreter::new(&object.programs[0]).unwrap();
    each(packets, |it| interpreter.run(it).unwrap(), &mut Machine::new(object).unwrap())
}

pub fn can_execute(arch: Arch) -> bool {
    arch == Arch::Aarch64 || Arch::HOST == Some(arch)
}

/// The code has been proven.
#[allow(unsafe_code)]
pub fn execute(object: &Object, module: &Audited, packets: &[Vec<u8>]) -> Vec<Outcome> {
    if module.native.arch == Arch::Aarch64 {
        return under_qemu(object, module, packets);
    }
    let mut machine = Machine::with_layouts(object, module.description.layouts.clone()).unwrap();
    // SAFETY: the code does what the object's verified bytecode does, or else this test must fail.
    let image = unsafe { Image::load(&module.native, &machine) }.unwrap();
    each(packets, |it| image.run(&object.programs[0].name, it).unwrap(), &mut machine)
}

/// The data has, for each packet, the result, the start of a `struct xdp_buff`, and the bytes.
fn under_qemu(object: &Object, module: &Audited, packets: &[Vec<u8>]) -> Vec<Outcome> {
    const TEXT: usize = 0x1_0000;
    let native = &module.native;
    let (mut data, mut starts) = (Vec::new(), Vec::new());
    // `mov x20, x30`.
    let mut words = vec![0xaa1e_03f4];
    for packet in packets {
        starts.push(data.len());
        let (result, first) = (qemu::DATA + data.len() as u64, qemu::DATA + data.len() as u64 + 24);
        data.extend([0, first, first + packet.len() as u64].map(u64::to_le_bytes).as_flattened());
        data.extend(packet);
        data.resize(data.len().next_multiple_of(8), 0);
        // `mov w19, #result; add x0, x19, #8; bl ENTRY; str x0, [x19]`.
        let [low, high] = [result as u32 & 0xffff, result as u32 >> 16];
        words.extend([0x5280_0013 | low << 5, 0x72a0_0013 | high << 5, 0x9100_2260]);
        let entry = TEXT + native.entry(&object.programs[0].name).unwrap().offset as usize;
        words.extend([0x9400_0000 | (entry / 4 - words.len()) as u32, 0xf900_0260]);
    }
    // `ret x20`.
    let mut code =
        Vec::from_iter(words.into_iter().chain([0xd65f_0280]).flat_map(u32::to_le_bytes));
    code.resize(TEXT, 0);
    code.extend(&native.text);
    let rodata = code.len().next_multiple_of(64);
    code.resize(rodata, 0);
    code.extend(&native.rodata);
    for reloc in &native.relocs {
        assert_eq!(reloc.target, Target::Section(Section::Rodata));
        let (at, to) = (TEXT + reloc.offset as usize, (rodata as i64 + reloc.addend) as u64);
        let word = code[at..].first_chunk_mut().unwrap();
        let filled =
            reloc.kind.apply(u32::from_le_bytes(*word), qemu::CODE + at as u64, qemu::CODE + to);
        *word = filled.unwrap().to_le_bytes();
    }
    let data = qemu::run(&code, &data);
    let outcome = |(start, packet): (usize, &Vec<u8>)| {
        let result = u64::from_le_bytes(*data[start..].first_chunk().unwrap());
        (result, data[start + 24..][..packet.len()].into())
    };
    starts.into_iter().zip(packets).map(outcome).collect()
}
