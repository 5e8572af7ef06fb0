//! Chooses the tail calls that become [direct](Program::with_direct_calls).
//!
//! Linux's count of 33 lies in the frames of its JIT, so a direct call is not counted. That must not
//! show while the slots are as the object declares them. So no chain in the object may be that long, and
//! the caller must be *closed*: it and all that it leads to call only declared slots. Each
//! callee must also do the same as a part of its caller as under a stub of its own.

use kopsc_elf::{DirectCall, Object, Program, Stage};
use kopsc_isa::{AluOp, Cond, FuncId, Insn, InsnId, MapId, Size};
use kopsc_platform::members::{PROGRAM_AUX, PROGRAM_ID};
use kopsc_platform::rewrite::{Hidden, Rewrite};
use kopsc_platform::stub::MAX_TAIL_CALLS;
use kopsc_platform::{Effect, Formula, Import, Layouts, MapType, MissingField, ProgramType};
use kopsc_verifier::{InsnFacts, Verified};

use crate::field::reads_tstamp_type;
use crate::tail::is_tail_call;

/// The most programs that become one, and the most slots that it gets.
const MAX_STAGES: usize = 16;
const MAX_SLOTS: usize = 8192;
/// The most slots that one call may name. A compiler merges calls that differ only in their constants.
const MAX_KEYS: usize = 8;

/// The object with its tail calls direct where they can be, unless none can. `programs` are all of its own.
pub fn with_direct_calls(object: &Object, programs: &[Verified]) -> Option<Object> {
    let is_per_program = |map: &kopsc_elf::Map| {
        matches!(map.def.map_type, MapType::CGROUP_STORAGE | MapType::PERCPU_CGROUP_STORAGE)
    };
    (!object.cancels() && !object.maps.values().iter().any(is_per_program)).then_some(())?;
    let has_slots =
        |map: &kopsc_elf::Map| map.def.map_type == MapType::PROG_ARRAY && !map.entries.is_empty();
    (object.maps.values().iter().any(has_slots) && are_chains_short(object, programs))
        .then_some(())?;
    let mut linked = None;
    for place in 0..programs.len() {
        if let Some(program) =
            stages(programs, place).and_then(|it| Program::with_direct_calls(&it))
        {
            linked.get_or_insert_with(|| object.clone()).programs[place] = program;
        }
    }
    linked
}

/// A slot of a program array, and the place of the program that is declared for it.
type Declared = (MapId, u32, usize);

fn sites<'a>(program: &'a Verified) -> impl Iterator<Item = InsnId> + 'a {
    let facts = &program.facts().insns;
    facts.ids().filter(move |&at| facts[at].reached && is_tail_call(program, at))
}

/// Whether a tail call may be given a key.
fn may_name(facts: &InsnFacts, key: u32) -> bool {
    facts.tail_index.one().map_or(u64::from(key) & !facts.possible[0] == 0, |only| only == key)
}

/// All the slots that a tail call may name, if they are few and each is declared.
fn slots(program: &Verified, at: InsnId) -> Option<Vec<Declared>> {
    let (object, facts) = (program.object(), &program.facts().insns[at]);
    let (map, bits) = (facts.map.one()?, facts.possible[0] as u32);
    // Each number that has none but these bits, in order.
    let next = |key: &u32| Some(key.wrapping_sub(bits) & bits).filter(|&it| it != 0);
    let keys = match facts.tail_index.one() {
        Some(only) => vec![only],
        None => std::iter::successors(Some(0), next).take(MAX_KEYS + 1).collect(),
    };
    let keys = keys.into_iter().filter(|&key| key < object.maps[map].def.max_entries);
    let slots: Vec<_> = keys
        .map(|key| Some((map, key, object.declared_program(map, key)?)))
        .collect::<Option<_>>()?;
    (slots.len() <= MAX_KEYS).then_some(slots)
}

/// Whether no run can make more tail calls than Linux allows, with the programs that the object declares.
fn are_chains_short(object: &Object, programs: &[Verified]) -> bool {
    let callees = |program: &Verified| {
        let slots = sites(program).map(|at| &program.facts().insns[at]).flat_map(|facts| {
            let maps =
                object.maps.iter().filter(|(id, _)| facts.map.one().is_none_or(|it| it == *id));
            let all = maps.flat_map(|(id, map)| map.entries.iter().map(move |entry| (id, entry.0)));
            all.filter(|&(_, key)| may_name(facts, key))
        });
        Vec::from_iter(slots.filter_map(|(map, key)| object.declared_program(map, key)))
    };
    let callees = Vec::from_iter(programs.iter().map(callees));
    // After each round, whether a run from a program can make so many.
    let can_make = (0..=MAX_TAIL_CALLS).fold(vec![true; programs.len()], |fewer, _| {
        callees.iter().map(|own| own.iter().any(|&callee| fewer[callee])).collect()
    });
    !can_make.contains(&true)
}

/// A program and those that are linked into it, if any. Each comes before its callees.
fn stages<'a>(programs: &'a [Verified], first: usize) -> Option<Vec<Stage<'a>>> {
    let mut order = Vec::new();
    close(programs, &mut Vec::new(), first, &mut order)?;
    let size: usize = order.iter().map(|&it| programs[it].code().insns().len()).sum();
    (order.len() > 1 && size <= MAX_SLOTS).then_some(())?;
    order.reverse();
    let direct = |(map, key, callee): Declared| {
        Some(DirectCall { map, key, stage: order.iter().position(|&it| it == callee)? })
    };
    let stage = |&place: &usize| {
        let program = &programs[place];
        let calls =
            |at| (at, slots(program, at).into_iter().flatten().filter_map(direct).collect());
        Stage {
            program: program.program(),
            code: program.code(),
            read_first: program.facts().frames[FuncId::ENTRY].read_first.runs(),
            calls: sites(program).map(calls).collect(),
        }
    };
    Some(order.iter().map(stage).collect())
}

/// Adds a program that `path` leads to, after all that it calls. Fails unless it is closed.
fn close(
    programs: &[Verified],
    path: &mut Vec<usize>,
    place: usize,
    order: &mut Vec<usize>,
) -> Option<()> {
    if order.contains(&place) {
        return Some(());
    }
    let has_room = path.len() + order.len() < MAX_STAGES;
    let is_fit = path.first().is_none_or(|&first| fits(&programs[first], &programs[place]));
    (has_room && is_fit).then_some(())?;
    path.push(place);
    for at in sites(&programs[place]) {
        slots(&programs[place], at)?
            .iter()
            .try_for_each(|slot| close(programs, path, slot.2, order))?;
    }
    order.extend(path.pop());
    Some(())
}

/// Whether nothing that the kernel keeps or prepares for each program tells the two apart.
fn fits(caller: &Verified, callee: &Verified) -> bool {
    let hook = caller.hook();
    let is_own = |at| {
        callee.row(at).is_some_and(|row| match row.rewrite {
            Rewrite::Hides(_, hidden) => hidden.contains(&Hidden::Aux),
            _ => row.effect == Effect::Throw,
        })
    };
    let mut insns = callee.code().insns().iter();
    // A socket buffer is unshared before a program that writes it, which would slow every other path.
    let [writes, callee_writes] = [caller, callee].map(|it| crate::needs(it).writes_packet);
    hook == callee.hook()
        && (hook.packet().is_some() || hook.has_legacy_loads())
        && (writes || !callee_writes || hook.program_type == ProgramType::Xdp)
        && reads_tstamp_type(caller) == reads_tstamp_type(callee)
        && callee.program().exception_callback.is_none()
        && !insns.any(|(at, insn)| matches!(insn, Insn::MayGoto { .. }) || is_own(at))
}

/// [`Wide::Replaced`](kopsc_isa::Wide::Replaced). A program's address may be another's once it is
/// freed, and its id is not, until the kernel has loaded 2^31 more.
pub fn replaced(
    object: &Object,
    map: MapId,
    key: u32,
    layouts: &Layouts,
) -> Result<Formula, MissingField> {
    let Some(place) = object.declared_program(map, key) else { return Ok(1.into()) };
    let (aux, id) = (layouts.offset(PROGRAM_AUX)? as i32, layouts.offset(PROGRAM_ID)? as i32);
    let slots = Formula::Cell(Import::Storage(map));
    let slot = match i32::try_from(u64::from(key) * 8) {
        Ok(offset) if key < object.maps[map].def.max_entries => slots.load(Size::B8, offset),
        _ => return Ok(1.into()),
    };
    Ok(slot.bind(|program| {
        let own = Formula::Cell(Import::StubId(place as u32));
        let differs = program.clone().load(Size::B8, aux).load(Size::B4, id).alu(AluOp::Xor, own);
        program.choose(Cond::Ne, 0, differs, 1)
    }))
}
