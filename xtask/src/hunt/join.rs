//! Makes one object of many, so that they share a module of LLVM and a request to a runner.

use kopsc::Object;
use kopsc_isa::{ExternId, MapId, Slot};
use kopsc_runner::Member;

use super::subject::Subject;

/// An object has one heap, and a run's cancellation stops all that share it.
pub fn needs_own_object(subject: &Subject) -> bool {
    let Subject { object, .. } = subject;
    object.cancels() || object.big_endian || object.license != "GPL"
}

/// Each program keeps maps of its own.
pub fn join(subjects: &[&Subject]) -> (Object, Vec<Member>) {
    let member = |prefix, subject: &Subject| Member { prefix, inputs: subject.case.inputs.clone() };
    if let [only] = subjects {
        return (only.object.clone(), vec![member(String::new(), only)]);
    }
    let mut joined = Object { license: "GPL".into(), ..Object::default() };
    let members = subjects.iter().enumerate().map(|(index, subject)| {
        let prefix = format!("{index}.");
        append(&mut joined, &subject.object, &prefix);
        member(prefix, subject)
    });
    let members = members.collect();
    (joined, members)
}

fn append(joined: &mut Object, object: &Object, prefix: &str) {
    let first_map = joined.maps.len() as u32;
    for mut map in object.maps.values().iter().cloned() {
        map.name.insert_str(0, prefix);
        map.inner = map.inner.map(|inner| MapId(first_map + inner.0));
        joined.maps.push(map);
    }
    let mut program = object.programs[0].clone();
    program.name.insert_str(0, prefix);
    for slot in &mut program.slots {
        match (slot.opcode, slot.src) {
            (Slot::LOAD_WIDE, Slot::SRC_MAP | Slot::SRC_MAP_VALUE) => slot.imm += first_map as i32,
            (Slot::LOAD_WIDE, Slot::SRC_EXTERN) | (Slot::CALL, Slot::SRC_KERNEL_CALL) => {
                let symbol = &object.externs[ExternId(slot.imm as u32)];
                let known = joined.externs.iter().find(|it| it.1 == symbol).map(|it| it.0);
                slot.imm = known.unwrap_or_else(|| joined.externs.push(symbol.clone())).0 as i32;
            }
            _ => {}
        }
    }
    joined.programs.push(program);
}
