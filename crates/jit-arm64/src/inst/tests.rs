//! Every form of every instruction, against a decoder that shares nothing with the encoder.

use std::collections::BTreeSet;
use std::io::Write;
use std::process::{Command, Stdio};

use kopsc_isa::{Size, Width};
use yaxpeax_arch::{Decoder, U8Reader};
use yaxpeax_arm::armv8::a64::{InstDecoder, Instruction, Operand};

use super::*;

const WIDTHS: [Width; 2] = [Width::W32, Width::W64];
/// Between them, they set and clear each bit of each field.
const REGISTERS: [[X; 4]; 2] = [[X(21), X(10), X(25), X(6)], [X(10), X(21), X(6), X(25)]];

/// Instructions, each with the text that both yaxpeax-arm and LLVM's assembler have for it.
#[derive(Default)]
struct Forms(Vec<(Inst, String)>);

fn decode(inst: Inst) -> Instruction {
    let bytes = inst.encode().to_le_bytes();
    InstDecoder::default().decode(&mut U8Reader::new(&bytes)).unwrap()
}

fn name(width: Width, reg: X) -> String {
    format!("{}{}", if width == Width::W32 { 'w' } else { 'x' }, reg.0)
}

fn lower(name: impl std::fmt::Debug) -> String {
    format!("{name:?}").to_lowercase()
}

fn hex(number: i64) -> String {
    format!("{}{:#x}", if number < 0 { "-" } else { "" }, number.abs())
}

impl Forms {
    fn all() -> Self {
        let mut forms = Self::default();
        for regs in REGISTERS {
            for width in WIDTHS {
                forms.arithmetic(width, regs);
                forms.fields(width, regs);
                forms.pairs_and_atomics(width, regs);
                forms.branches(width, regs[0]);
            }
            Size::ALL.into_iter().for_each(|size| forms.singles(size, regs));
        }
        forms.rest();
        forms
    }

    fn add(&mut self, inst: Inst, text: impl Into<String>) {
        self.0.push((inst, text.into()));
    }

    fn arithmetic(&mut self, width: Width, regs @ [rd, rn, rm, ra]: [X; 4]) {
        let [d, n, m, a] = regs.map(|reg| name(width, reg));
        let shifts = [(Shift::Lsl, 1), (Shift::Lsr, 22), (Shift::Asr, width.bits() - 1)];
        let shifts = shifts.map(|(shift, count)| {
            (Shifted(rm, shift, count), format!("{m}, {} #{count}", lower(shift)))
        });
        for op in [Arith::Add, Arith::Adds, Arith::Sub, Arith::Subs] {
            for (value, text) in [(1, "#0x1"), (0xfff, "#0xfff"), (0xa5_a000, "#0xa5a, lsl #12")] {
                let imm = Addend::new(value).unwrap();
                self.add(
                    Inst::ArithImm { op, width, rd, rn, imm },
                    format!("{} {d}, {n}, {text}", lower(op)),
                );
            }
            for &(rm, ref text) in &shifts {
                self.add(
                    Inst::ArithReg { op, width, rd, rn, rm },
                    format!("{} {d}, {n}, {text}", lower(op)),
                );
            }
        }
        for op in [Logic::And, Logic::Orr, Logic::Eor, Logic::Ands] {
            let imm = Bitmask::new(width, 0x3ff0).unwrap();
            self.add(
                Inst::LogicImm { op, width, rd, rn, imm },
                format!("{} {d}, {n}, #0x3ff0", lower(op)),
            );
            for &(rm, ref text) in &shifts {
                self.add(
                    Inst::LogicReg { op, width, rd, rn, rm },
                    format!("{} {d}, {n}, {text}", lower(op)),
                );
            }
        }
        use Variable::{Asrv, Lslv, Lsrv, Rorv, Sdiv, Udiv};
        let names = ["udiv", "sdiv", "lsl", "lsr", "asr", "ror"];
        for (op, text) in [Udiv, Sdiv, Lslv, Lsrv, Asrv, Rorv].into_iter().zip(names) {
            self.add(Inst::Variable { op, width, rd, rn, rm }, format!("{text} {d}, {n}, {m}"));
        }
        for (subtracts, text) in [(false, "madd"), (true, "msub")] {
            let inst = Inst::MulAdd { subtracts, width, rd, rn, rm, ra };
            self.add(inst, format!("{text} {d}, {n}, {m}, {a}"));
        }
        for op in [Select::Csel, Select::Csinc, Select::Csinv] {
            for (cond, text) in conditions() {
                let inst = Inst::Select { op, width, rd, rn, rm, cond };
                self.add(inst, format!("{} {d}, {n}, {m}, {text}", lower(op)));
            }
        }
        self.add(Inst::Mvn { width, rd, rm }, format!("mvn {d}, {m}"));
    }

    fn fields(&mut self, width: Width, [rd, rn, ..]: [X; 4]) {
        let ([d, n], top) = ([rd, rn].map(|reg| name(width, reg)), width.bits() - 1);
        for half in 0..width.bits() / 16 {
            let (imm, count) = (0xa5c3, 16 * half);
            let (wide, value) =
                (|op| Inst::MoveWide { op, width, rd, imm, half }, 0xa5c3u64 << count);
            let place = if half == 0 { String::new() } else { format!(", lsl #{count}") };
            self.add(wide(MoveWide::Movz), format!("mov {d}, #{value:#x}"));
            self.add(
                wide(MoveWide::Movn),
                format!("mov {d}, #{:#x}", width.size().truncate(!value)),
            );
            self.add(wide(MoveWide::Movk), format!("movk {d}, #0xa5c3{place}"));
        }
        for (signed, text) in [(false, "ubfx"), (true, "sbfx")] {
            for (immr, imms) in [(1, 1), (5, top - 1), (top - 5, top - 2)] {
                let inst = Inst::Bitfield { signed, width, rd, rn, immr, imms };
                self.add(inst, format!("{text} {d}, {n}, #{immr:#x}, #{:#x}", imms - immr + 1));
            }
        }
        let inst = Inst::Bitfield { signed: false, width, rd, rn, immr: top - 2, imms: top - 3 };
        self.add(inst, format!("lsl {d}, {n}, #0x3"));
        for count in [1, top] {
            self.add(Inst::Ror { width, rd, rn, count }, format!("ror {d}, {n}, #{count:#x}"));
        }
        self.add(Inst::Rev { size: width.size(), rd, rn }, format!("rev {d}, {n}"));
    }

    fn singles(&mut self, size: Size, [rt, rn, rm, _]: [X; 4]) {
        let (bytes, n, m) = (i64::from(size.bytes()), rn.0, rm.0);
        let suffix = ["b", "h", "", ""][bytes.ilog2() as usize];
        let t = name(if size == Size::B8 { Width::W64 } else { Width::W32 }, rt);
        let signed = match size {
            Size::B8 => (X(0), "prfm pldl1keep".into(), "prfum pldl1keep".into()),
            _ => {
                let rest = format!("s{} x{}", ["b", "h", "w"][bytes.ilog2() as usize], rt.0);
                (rt, format!("ldr{rest}"), format!("ldur{rest}"))
            }
        };
        for (access, (rt, scaled, unscaled)) in [
            (Access::Store, (rt, format!("str{suffix} {t}"), format!("stur{suffix} {t}"))),
            (Access::Load, (rt, format!("ldr{suffix} {t}"), format!("ldur{suffix} {t}"))),
            (Access::LoadSigned, signed),
        ] {
            let single = |mode| Inst::Single { access, size, rt, rn, mode };
            let offsets =
                [(&scaled, bytes), (&scaled, 4095 * bytes), (&unscaled, -256), (&unscaled, -1)];
            for (text, offset) in offsets.into_iter().chain((bytes > 1).then_some((&unscaled, 255)))
            {
                let mode = Mode::Offset(Offset::new(size, offset).unwrap());
                self.add(single(mode), format!("{text}, [x{n}, #{}]", hex(offset)));
            }
            self.add(
                single(Mode::Index { rm, is_scaled: false }),
                format!("{scaled}, [x{n}, x{m}]"),
            );
            if bytes > 1 {
                let text = format!("{scaled}, [x{n}, x{m}, lsl #{}]", bytes.ilog2());
                self.add(single(Mode::Index { rm, is_scaled: true }), text);
            }
        }
    }

    fn pairs_and_atomics(&mut self, width: Width, [rt, rn, rs, _]: [X; 4]) {
        let ([t, s], n) = ([rt, rs].map(|reg| name(width, reg)), rn.0);
        for (loads, text) in [(false, "stp"), (true, "ldp")] {
            for bytes in [-64, 63].map(|count| count * i64::from(width.size().bytes())) {
                let (offset, o) = (PairOffset::new(width, bytes).unwrap(), hex(bytes));
                for (indexing, address) in [
                    (Indexing::Never, format!("[x{n}, #{o}]")),
                    (Indexing::Before, format!("[x{n}, #{o}]!")),
                    (Indexing::After, format!("[x{n}], #{o}")),
                ] {
                    let inst = Inst::Pair { loads, width, rt: [rt, rs], rn, offset, indexing };
                    self.add(inst, format!("{text} {t}, {s}, {address}"));
                }
            }
        }
        self.add(Inst::Ldxr { width, rt, rn }, format!("ldxr {t}, [x{n}]"));
        for (releases, text) in [(false, "stxr"), (true, "stlxr")] {
            let inst = Inst::Stxr { releases, width, rs, rt, rn };
            self.add(inst, format!("{text} w{}, {t}, [x{n}]", rs.0));
        }
        for op in [Lse::Ldadd, Lse::Ldclr, Lse::Ldeor, Lse::Ldset, Lse::Swp] {
            for (is_ordered, order) in [(false, ""), (true, "al")] {
                let inst = Inst::Lse { op, is_ordered, width, rs, rt, rn };
                self.add(inst, format!("{}{order} {s}, {t}, [x{n}]", lower(op)));
            }
        }
        self.add(Inst::Casal { width, rs, rt, rn }, format!("casal {s}, {t}, [x{n}]"));
    }

    fn branches(&mut self, width: Width, rt: X) {
        let (t, bit) = (name(width, rt), width.bits() - 11);
        let mut tests = vec![
            (Test::Register { width, rt, is_set: false }, format!("cbz {t},")),
            (Test::Register { width, rt, is_set: false }.inverse(), format!("cbnz {t},")),
            (Test::Bit { rt, bit, is_set: false }, format!("tbz {t}, #{bit:#x},")),
            (Test::Bit { rt, bit, is_set: false }.inverse(), format!("tbnz {t}, #{bit:#x},")),
        ];
        tests.extend(conditions().map(|(cond, text)| (Test::Flags(cond), format!("b.{text}"))));
        let reach = |bits: u32| {
            let (back, on) = (-1 << (bits - 1), (1 << (bits - 1)) - 1);
            [(back, format!("${}", hex(4 * i64::from(back)))), (on, format!("$+{:#x}", 4 * on))]
        };
        for (test, text) in tests {
            for (distance, to) in reach(test.distance_bits()) {
                self.add(Inst::Branch { test, distance }, format!("{text} {to}"));
            }
        }
        for (links, text) in [(false, "b"), (true, "bl")] {
            for (distance, to) in reach(JUMP_BITS) {
                self.add(Inst::Jump { links, distance }, format!("{text} {to}"));
            }
        }
    }

    fn rest(&mut self) {
        let (width, imm) = (Width::W64, Addend::new(16).unwrap());
        let mode = Mode::Offset(Offset::ZERO);
        for (inst, text) in [
            (
                Inst::ArithImm { op: Arith::Sub, width, rd: X::SP, rn: X::SP, imm },
                "sub sp, sp, #0x10",
            ),
            (Inst::ArithImm { op: Arith::Subs, width, rd: X::ZR, rn: X(3), imm }, "cmp x3, #0x10"),
            (Inst::AddExtended { rd: X(21), rn: X::SP, rm: X(17) }, "add x21, sp, x17"),
            (Inst::Rev { size: Size::B2, rd: X(21), rn: X(10) }, "rev16 w21, w10"),
            (
                Inst::Single { access: Access::Store, size: Size::B8, rt: X::ZR, rn: X::SP, mode },
                "str xzr, [sp]",
            ),
            (Inst::Stacked { loads: false, rt: X(19), bytes: 16 }, "str x19, [sp, #-0x10]!"),
            (Inst::Stacked { loads: true, rt: X(19), bytes: 16 }, "ldr x19, [sp], #0x10"),
            (Inst::Adrp { rd: X(21) }, "adrp x21, $+0x0"),
            // This is `tpidr_el1`.
            (Inst::CpuOffset { rt: X(21) }, "mrs x21, s3_0_c13_c0_4"),
            (Inst::Ret, "ret"),
            (Inst::Yield, "yield"),
            (Inst::Paciasp, "paciasp"),
            (Inst::Autiasp, "autiasp"),
            (Inst::BtiC, "hint #0x22"),
            (Inst::DmbIsh, "dmb ish"),
        ] {
            self.add(inst, text);
        }
    }
}

fn conditions() -> impl Iterator<Item = (Condition, &'static str)> {
    let all = [Condition::EQ, Condition::HS, Condition::HI, Condition::GE, Condition::GT];
    let names = ["eq", "ne", "hs", "lo", "hi", "ls", "ge", "lt", "gt", "le"];
    all.into_iter().flat_map(|cond| [cond, cond.inverse()]).zip(names)
}

#[test]
fn each_form_decodes_to_its_text() {
    let decoded = Forms::all().0.into_iter().map(|(inst, text)| (text, decode(inst).to_string()));
    let wrong: Vec<_> = decoded.filter(|(text, decoded)| text != decoded).collect();
    assert_eq!(wrong, []);
}

#[test]
fn each_text_assembles_to_its_form() {
    let forms = Forms::all().0;
    let mut llvm = Command::new("llvm-mc-19");
    llvm.args(["--triple=aarch64", "--mattr=+lse", "--show-encoding"]);
    let mut llvm = llvm.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let source: String =
        forms.iter().map(|form| form.1.replace("$+", "#").replace('$', "#") + "\n").collect();
    llvm.stdin.take().unwrap().write_all(source.as_bytes()).unwrap();
    let output = String::from_utf8(llvm.wait_with_output().unwrap().stdout).unwrap();
    let encodings: Vec<_> =
        output.lines().filter_map(|line| line.split_once("encoding: ")).collect();
    assert_eq!(encodings.len(), forms.len());
    for ((inst, text), (_, encoding)) in forms.iter().zip(encodings) {
        let bytes = inst.encode().to_le_bytes().map(|byte| format!("{byte:#04x}"));
        assert_eq!(format!("[{}]", bytes.join(",")), encoding, "{text}");
    }
}

#[test]
fn every_bitmask_is_found_and_nothing_else() {
    for (width, count) in [(Width::W32, 1302), (Width::W64, 5334)] {
        let mut all = BTreeSet::new();
        for element in (1..=width.bits().ilog2()).map(|log| 1 << log) {
            for ones in 1..element {
                let runs =
                    (0..64).step_by(element).fold(0u64, |all, at| all | ((1 << ones) - 1) << at);
                all.extend(
                    (0..element as u32).map(|by| width.size().truncate(runs.rotate_left(by))),
                );
            }
        }
        assert_eq!(all.len(), count);
        let near = |value: u64| (0..width.bits()).map(move |bit| value ^ 1 << bit).chain([value]);
        for value in all.iter().flat_map(|&value| near(value)) {
            let found = Bitmask::new(width, value).map(|imm| {
                match decode(Inst::LogicImm { op: Logic::And, width, rd: X(1), rn: X(2), imm })
                    .operands[2]
                {
                    Operand::Immediate(value) => value.into(),
                    Operand::Imm64(value) => value,
                    other => panic!("{other:?}"),
                }
            });
            assert_eq!(found, all.get(&value).copied(), "{value:#x}");
        }
    }
}

#[test]
fn numbers_past_a_field_are_refused() {
    assert_eq!([0x1001, 0x100_0000, u64::MAX].map(Addend::new), [None; 3]);
    assert_eq!([-257, 257, 4096 * 8].map(|offset| Offset::new(Size::B8, offset)), [None; 3]);
    assert_eq!([-520, 4, 512].map(|offset| PairOffset::new(Width::W64, offset)), [None; 3]);
}
