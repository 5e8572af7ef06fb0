//! The encoding, the text form and the order of blocks.

use kopsc_isa::text::{NoNames, assemble};
use kopsc_isa::{
    Casts, Code, Flow, FuncId, Insn, InsnId, Linking, Liveness, MalformedKind, Reg, RegSet, Slot,
    UnaryOp, eval,
};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn code(text: &str) -> Code {
    Code::decode(&assemble(text, &NoNames).unwrap().slots).unwrap()
}

#[test]
fn encodings_are_those_of_the_rfc() {
    let encode = |text| {
        let slots = assemble(text, &NoNames).unwrap().slots;
        slots.iter().map(|slot| u64::from_le_bytes(slot.to_le_bytes())).collect::<Vec<_>>()
    };
    assert_eq!(encode("add %r1, 0x11223344"), [0x1122_3344_0000_0107]);
    assert_eq!(encode("smod32 %r1, %r2"), [0x0001_219c]);
    assert_eq!(encode("lock fetch or32 [%r10-8], %r3"), [0x41_fff8_3ac3]);
    assert_eq!(encode("lddw %r0, 0x1122334455667788"), [0x5566_7788_0000_0018, 0x1122_3344 << 32]);
}

#[test]
fn malformed_programs_name_their_fault() {
    let fault = |text| {
        let error = Code::decode(&assemble(text, &NoNames).unwrap().slots).unwrap_err();
        (error.at.0, error.kind)
    };
    assert_eq!(fault(""), (0, MalformedKind::Empty));
    assert_eq!(fault("mov %r11, 0\nexit"), (0, MalformedKind::BadRegister(11)));
    assert_eq!(fault("ja +1\nlddw %r0, 1\nexit"), (0, MalformedKind::BadJump));
    assert_eq!(fault("call local f\nja f\nf:\nexit"), (1, MalformedKind::BadJump));
    assert_eq!(fault("call local +9\nexit"), (0, MalformedKind::BadCall));
    assert_eq!(fault("call local f\nf:\nexit"), (0, MalformedKind::RunsOffEnd));
    assert_eq!(fault("be8 %r0\nexit"), (0, MalformedKind::ReservedField));
    assert_eq!(fault("lock xchg [%r1], %r10\nexit"), (0, MalformedKind::FramePointerWritten));
}

#[test]
fn casts_between_address_spaces_follow_the_heap() {
    let mut slots =
        assemble("cast_kern %r1, %r2\ncast_user %r3, %r4\nexit", &NoNames).unwrap().slots;
    let words = slots.iter().map(|slot| u64::from_le_bytes(slot.to_le_bytes()));
    assert!(words.eq([0x1_0001_21bf, 0x1_0000_0001_43bf, 0x95]));
    let decode = |slots: &[Slot], casts| {
        let code = Code::decode_linked(slots, &Linking { casts, ..Linking::default() });
        code.map(|code| [0, 1].map(|at| code[InsnId(at)].to_string())).map_err(|error| error.kind)
    };
    for (casts, expected) in [
        (Casts::Plain, ["mov %r1, %r2", "mov %r3, %r4"]),
        (Casts::Arena { upper: 7 }, ["mov32 %r1, %r2", "cast_user %r3, %r4"]),
        (Casts::Arena { upper: 0 }, ["mov32 %r1, %r2", "mov32 %r3, %r4"]),
    ] {
        assert_eq!(decode(&slots, Some(casts)).unwrap(), expected);
    }
    assert!(decode(&slots, None).unwrap()[0].contains("no arena"));
    slots[0].imm = 2;
    assert_eq!(decode(&slots, Some(Casts::Plain)), Err(MalformedKind::ReservedField));
    let rebased = [0, 5 << 32, 5 << 32 | 9].map(|a| eval::unary(UnaryOp::Rebase(7), a));
    assert_eq!(rebased, [0, 0, 7 << 32 | 9]);
}

#[test]
fn syntax_errors_name_their_line() {
    let error = assemble("\u{feff}exit\r\n\r\nmov %r0, 0x100000000\r\n", &NoNames).unwrap_err();
    assert_eq!(error.to_string(), "line 3: `0x100000000` does not fit in 32 bits");
}

#[test]
fn liveness_follows_loops() {
    let code = code(
        "mov %r2, 0\nstxw [%r10-4], %r2\nagain:\nldxw %r0, [%r10-4]\nadd %r2, 1\njlt %r2, %r1, again\nexit",
    );
    let flow = Flow::new(&code, FuncId::ENTRY).unwrap();
    let liveness = Liveness::new(&code, &flow, |_| RegSet::default());
    let live = |block| {
        let live = liveness.at(kopsc_isa::BlockId(block));
        let regs: Vec<_> =
            Reg::all().filter(|&reg| live.regs.contains(reg)).map(Reg::index).collect();
        (regs, live.stack(-4, 4), live.stack(-8, 4))
    };
    assert_eq!(live(0), (vec![1, 10], false, false));
    assert_eq!(live(1), (vec![1, 2, 10], true, false));
    assert_eq!(live(2), (vec![0], false, false));
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 20_000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn what_decodes_prints_and_assembles_to_itself(
        opcode in any::<u8>(),
        (dst, src) in (0..12u8, prop_oneof![Just(0), 0..12u8]),
        offset in prop::sample::select(vec![0, 0, 0, 1, 8, 16, 32, -1]),
        imm in prop::sample::select(vec![0, 0, 0, 1, 16, 32, 64, 0x41, 0xe1, 0xf1, -7]),
    ) {
        let exit = Slot { opcode: Slot::EXIT, ..Slot::default() };
        if let Ok(decoded) = Code::decode(&[Slot { opcode, dst, src, offset, imm }, exit, exit])
            && !matches!(decoded[InsnId(0)], Insn::Unmodelled(_))
        {
            let again = code(&decoded.to_string());
            prop_assert_eq!(again.insns(), decoded.insns());
        }
    }

    #[test]
    fn only_edges_to_the_head_of_a_loop_go_back(jumps in prop::collection::vec((0..12usize, any::<bool>()), 12)) {
        let line = |(at, (to, is_branch)): (usize, &(usize, bool))| {
            format!("l{at}:\n{} l{to}\n", if *is_branch { "jeq %r1, 0," } else { "ja" })
        };
        let text: String = jumps.iter().enumerate().map(line).collect();
        let flow = Flow::new(&code(&(text + "exit")), FuncId::ENTRY).unwrap();
        prop_assert_eq!(flow.blocks[Flow::ENTRY].first, InsnId(0));
        for (from, block) in flow.blocks.iter() {
            for to in block.successors().filter(|&to| to <= from) {
                prop_assert!(flow.loop_at(to).is_some_and(|id| flow.loops_around(from).any(|around| around == id)));
            }
            let holders = flow.loops.values().iter().filter(|around| around.blocks.contains(&from));
            prop_assert_eq!(holders.count(), flow.loops_around(from).count());
        }
    }
}
