//! An emit that is broken on purpose is not proven. `kopsc prove` has the test of the real ones.

use kopsc_isa::{Address, Cond, Operand, Reg, Size, Width};
use kopsc_platform::{Arch, Cpu, Feature};
use kopsc_recognizer::{
    Bulk, Contents, Direction, EInsn, Extract, Idiom, Lea, Rotate, Select, Swap, Transfer, Wide,
};
use kopsc_smt::prove::{Emitter, Failure, Fault, prove};

const R1: Reg = Reg::ARGS[0];
const R2: Reg = Reg::ARGS[1];
const R3: Reg = Reg::ARGS[2];
const ROTATE: EInsn = EInsn::Rotate(Rotate {
    width: Width::W64,
    direction: Direction::Left,
    dst: R1,
    src: R2,
    count: Operand::Imm(13),
});
const LOAD: Wide = Wide {
    transfer: Transfer::Load,
    size: Size::B4,
    reg: R1,
    address: Address { base: R2, offset: 8 },
    big_endian: false,
};
const FILL: Bulk = Bulk { to: LOAD.address, contents: Contents::Fill(0), bytes: 8 };

type Emit = fn(EInsn, Cpu) -> Option<Vec<u8>>;

fn real(einsn: EInsn, cpu: Cpu) -> Option<Vec<u8>> {
    (Emitter::of(cpu.arch()).emit)(einsn, cpu)
}

fn failure(arch: Arch, sample: EInsn, emit: Emit) -> Failure {
    let mut emitter = Emitter::of(arch);
    assert_eq!(prove(&emitter, &[sample]).unwrap().samples, 1);
    emitter.emit = emit;
    let outcome = prove(&emitter, &[sample]).unwrap();
    assert_eq!(outcome.samples, 0);
    outcome.failure.unwrap()
}

fn on_both(sample: EInsn, emit: Emit) -> [Failure; 2] {
    Arch::ALL.map(|arch| failure(arch, sample, emit))
}

/// The real emit of the changed operation.
macro_rules! changed {
    ($kind:ident, |$op:ident| $new:expr) => {
        |einsn, cpu| match einsn {
            EInsn::$kind($op) => real(EInsn::$kind($new), cpu),
            _ => None,
        }
    };
}

#[test]
fn a_rotation_the_wrong_way_gets_a_counterexample() {
    for failure in
        on_both(ROTATE, changed!(Rotate, |op| Rotate { direction: Direction::Right, ..op }))
    {
        let Fault::Differs(example) = &failure.fault else { panic!("{failure}") };
        let [(ref name, input)] = example.inputs[..] else { panic!("{failure}") };
        assert_eq!(
            (example.expected, example.actual),
            (input.rotate_left(13), input.rotate_right(13))
        );
        let text = failure.to_string();
        let lines = [
            "operation  rol64 %r0, %r0, 13\n".into(),
            format!("where      %r0 is {name}\n"),
            "emit       ror".into(),
            format!("from       {name} = {input:#x}\n"),
            format!("fault      the emit leaves {:#x} in {name}, and", example.actual),
        ];
        assert!(lines.iter().all(|line: &String| text.contains(line)), "{text}");
    }
}

#[test]
fn a_fault_at_one_value_is_found() {
    let (then, otherwise) = (Operand::Imm(7), Operand::Imm(9));
    let (width, rhs) = (Width::W64, Operand::Imm(0x1234_5678));
    let select =
        Select { cond: Cond::SGt, compared: width, lhs: R2, rhs, width, dst: R1, then, otherwise };
    for failure in
        on_both(EInsn::Select(select), changed!(Select, |op| Select { cond: Cond::SGe, ..op }))
    {
        let Fault::Differs(example) = failure.fault else { panic!("{failure}") };
        assert_eq!((example.inputs[0].1, example.expected, example.actual), (0x1234_5678, 9, 7));
    }
}

#[test]
fn a_fault_of_shared_registers_is_found() {
    let lea = Lea { width: Width::W64, dst: R1, base: Some(R2), index: R3, shift: 2, offset: 0 };
    // It scales the index in `dst`, which may be the base.
    let emit: Emit = |einsn, cpu| {
        let EInsn::Lea(op) = einsn else { return None };
        let steps = [Lea { base: None, ..op }, Lea { index: op.dst, shift: 0, ..op }];
        Some(steps.map(|step| real(EInsn::Lea(step), cpu).unwrap()).concat())
    };
    for failure in on_both(EInsn::Lea(lea), emit) {
        assert!(matches!(failure.fault, Fault::Differs(_)), "{failure}");
        assert!(matches!(failure.einsn, EInsn::Lea(op) if op.base == Some(op.dst)));
    }
}

#[test]
fn a_fault_of_one_base_or_one_cpu_is_found() {
    let emit: Emit = changed!(Wide, |op| Wide { big_endian: op.address.base == Reg::FP, ..op });
    assert!(failure(Arch::Aarch64, EInsn::Wide(LOAD), emit).to_string().contains("[sp+"));
    let emit: Emit =
        |einsn, cpu| if cpu.has(Feature::Bmi2) { Some(Vec::new()) } else { real(einsn, cpu) };
    assert_eq!(failure(Arch::X86_64, ROTATE, emit).cpu.name(), "x86-64-v3");
}

#[test]
fn a_wrong_byte_or_a_spoilt_register_is_found() {
    let emit: Emit = changed!(Bulk, |op| Bulk { contents: Contents::Fill(0xff), ..op });
    for failure in on_both(EInsn::Bulk(FILL), emit) {
        let Fault::Differs(example) = failure.fault else { panic!("{failure}") };
        assert!(example.place.ends_with("+8]") && (example.expected, example.actual) == (0, 0xff));
    }
    let emit: Emit = |einsn, cpu| Some([real(einsn, cpu)?, real(ROTATE, cpu)?].concat());
    let places = on_both(EInsn::Bulk(FILL), emit).map(|failure| match failure.fault {
        Fault::Differs(example) => example.place,
        fault => panic!("{fault}"),
    });
    assert_eq!(places, ["rdi", "x5"]);
}

#[test]
fn memory_must_be_touched_as_the_sequence_does() {
    let too_wide: Emit = |einsn, cpu| {
        let EInsn::Wide(op) = einsn else { return None };
        let (dst, width) = (op.reg, Width::W32);
        let low_half = Lea { width, dst, base: None, index: dst, shift: 0, offset: 0 };
        Some(
            [
                real(EInsn::Wide(Wide { size: Size::B8, ..op }), cpu)?,
                real(EInsn::Lea(low_half), cpu)?,
            ]
            .concat(),
        )
    };
    let twice: Emit = |einsn, cpu| Some(real(einsn, cpu)?.repeat(2));
    let torn: Emit = |einsn, cpu| {
        let EInsn::Bulk(op) = einsn else { return None };
        let half = |by| Bulk { bytes: 4, to: Address { offset: op.to.offset + by, ..op.to }, ..op };
        Some([0, 4].map(|by| real(EInsn::Bulk(half(by)), cpu).unwrap()).concat())
    };
    for (sample, emit, start) in [
        (EInsn::Wide(LOAD), too_wide, "the emit reads 8 bytes at ["),
        (EInsn::Bulk(FILL), twice, "the emit writes 8 bytes at ["),
        (EInsn::Bulk(FILL), torn, "the proof sequence writes 8 bytes at ["),
        (EInsn::Bulk(FILL), |_, _| Some(Vec::new()), "the proof sequence writes 8 bytes at ["),
    ] {
        for failure in on_both(sample, emit) {
            assert!(failure.fault.to_string().starts_with(start), "{failure}");
        }
    }
}

#[test]
fn what_has_no_model_is_no_proof() {
    // Four of x86's `nop`, which on ARM64 are an `adrp`.
    let emit: Emit = |einsn, cpu| Some([vec![0x90; 4], real(einsn, cpu)?].concat());
    for failure in on_both(ROTATE, emit) {
        assert_eq!(failure.fault, Fault::Unmodelled { offset: 0 });
    }
    assert_eq!(
        on_both(ROTATE, |_, _| None).map(|failure| failure.fault),
        [Fault::NoEmit, Fault::NoEmit]
    );
    // `rorx` on a processor without it.
    let emit: Emit = |einsn, _| real(einsn, Cpu::named(Arch::X86_64, "haswell").unwrap());
    assert_eq!(failure(Arch::X86_64, ROTATE, emit).fault, Fault::Unmodelled { offset: 0 });
    let one_byte =
        Swap { transfer: Transfer::Load, size: Size::B1, reg: R1, address: LOAD.address };
    let mut emitter = Emitter::of(Arch::Aarch64);
    emitter.emit = |_, _| Some(Vec::new());
    let outcome = prove(&emitter, &[EInsn::Swap(one_byte)]).unwrap();
    assert_eq!(outcome.failure.unwrap().fault, Fault::NoSequence);
}

#[test]
fn flags_that_are_undefined_may_be_anything() {
    let (dst, src, width) = (R1, R2, Width::W64);
    let extract = EInsn::Extract(Extract { width, dst, src, start: 3, bits: 9, signed: false });
    // `cmovs rax, rcx`. The manual leaves the sign undefined after `bextr`.
    let emit: Emit = |einsn, cpu| Some([real(einsn, cpu)?, vec![0x48, 0x0f, 0x48, 0xc1]].concat());
    assert!(matches!(failure(Arch::X86_64, extract, emit).fault, Fault::Differs(_)));
}

#[test]
fn the_processors_that_are_tried_stand_for_all() {
    for arch in Arch::ALL {
        let tried = Emitter::of(arch).cpus();
        for sample in Idiom::ALL.into_iter().flat_map(Idiom::samples) {
            let emits: Vec<_> = tried.iter().map(|&cpu| real(sample, cpu)).collect();
            assert!(Cpu::all(arch).all(|cpu| emits.contains(&real(sample, cpu))), "{sample}");
        }
    }
}
