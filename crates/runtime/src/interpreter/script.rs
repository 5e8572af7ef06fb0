//! A scenario's context and calls, checked against one program.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use kopsc_elf::{Object, Program};
use kopsc_isa::Size;
use kopsc_platform::typed::{self, Held};
use kopsc_platform::{ContextField, FieldValue, Hook, Record, helpers, kfuncs};
use kopsc_scenario::{ARGUMENTS, Call, Datum, Reading, Scenario};

use super::write;
use crate::{BadScenario, Lacking};

#[derive(Clone, Debug)]
pub(super) struct Script {
    pub record: &'static Record,
    /// The first bytes of the context. A pointer that may be NULL is so if its bytes are zeros.
    pub context: Vec<u8>,
    /// The parts of it that the scenario sets. A socket buffer takes only these.
    given: Vec<Range<usize>>,
    /// What a typed context holds. Not knowing is an error only for a program that reads it.
    pub slots: Result<Vec<Held>, Lacking>,
    calls: BTreeMap<String, Vec<Call>>,
}

/// A part of the context that a scenario can set.
struct Place {
    name: &'static str,
    offset: u32,
    length: u32,
    /// The size of a number in it.
    size: Size,
}

impl Script {
    pub fn new(
        object: &Object,
        program: &Program,
        hook: Hook,
        scenario: &Scenario,
    ) -> Result<Self, BadScenario> {
        let slots =
            if hook.has_typed_context() { slots(object, program, hook) } else { Ok(vec![]) };
        let record = object.context(hook);
        let (fields, slot_bytes) = (record.fields, slots.as_ref().map_or(0, Vec::len) * 8);
        let end = fields.iter().map(|field| (field.offset + field.length) as usize).max();
        let mut context = vec![0; end.unwrap_or(slot_bytes)];
        for field in fields {
            if let Reading::Within { least, .. } = Reading::of(hook, field) {
                write(&mut context[field.offset as usize..][..field.size.bytes() as usize], least);
            }
        }
        let given = scenario.context.iter().map(|(key, datum)| {
            set(&mut context, &places(hook, record, slot_bytes as u32), key, datum)
                .map_err(|why| BadScenario(format!("`{key}` of the context: {why}")))
        });
        let given = given.collect::<Result<_, _>>()?;
        scenario.calls.keys().try_for_each(|name| ensure_callable(hook, &program.target, name))?;
        Ok(Self { record, context, given, slots, calls: scenario.calls.clone() })
    }

    /// Sets what the scenario gives of a context.
    pub fn apply(&self, context: &mut [u8]) {
        for part in &self.given {
            context[part.clone()].copy_from_slice(&self.context[part.clone()]);
        }
    }
}

fn slots(object: &Object, program: &Program, hook: Hook) -> Result<Vec<Held>, Lacking> {
    let lacking =
        |why: &str| Lacking::Model(format!("the context of `{}`: {why}", program.section));
    let btf = object.kernel_types().ok_or_else(|| lacking("the kernel's BTF is not at hand"))?;
    let arguments = typed::arguments(btf, hook, &program.target);
    arguments.map(|arguments| arguments.slots).map_err(|error| lacking(&error.to_string()))
}

fn places(hook: Hook, record: &Record, slot_bytes: u32) -> Vec<Place> {
    if hook.has_typed_context() {
        return vec![Place { name: ARGUMENTS, offset: 0, length: slot_bytes, size: Size::B8 }];
    }
    let is_free = |field: &&ContextField| match field.value {
        FieldValue::Number => Reading::of(hook, field) != Reading::PacketLength,
        FieldValue::View { nullable, .. } | FieldValue::Kernel { nullable, .. } => nullable,
        _ => false,
    };
    let fields = record.fields.iter().filter(|field| field.exists_on(hook)).filter(is_free);
    let place = |&ContextField { name, offset, length, size, .. }| {
        // A number among plain bytes is a register's worth.
        Place {
            name,
            offset,
            length,
            size: if length > 1 && size == Size::B1 { Size::B8 } else { size },
        }
    };
    fields.map(place).collect()
}

fn set(
    context: &mut [u8],
    places: &[Place],
    key: &str,
    datum: &Datum,
) -> Result<Range<usize>, String> {
    let (name, inside) = key.split_once('+').unwrap_or((key, "0"));
    let inside: u32 = inside.trim().parse().map_err(|_| "the offset is not a whole number")?;
    let Some(place) = places.iter().find(|place| place.name == name.trim()) else {
        let names: Vec<_> = places.iter().map(|place| place.name).collect();
        return Err(format!("the fields that can be set are {}", names.join(", ")));
    };
    let bytes = match *datum {
        Datum::Bytes(ref bytes) => bytes.0.clone(),
        Datum::Number(number) => {
            let bits = place.size.bits();
            if !(-(1 << (bits - 1))..1 << bits).contains(&number) {
                return Err(format!("{number} does not fit in {bits} bits"));
            }
            number.to_le_bytes()[..place.size.bytes() as usize].into()
        }
    };
    let field = &mut context[place.offset as usize..][..place.length as usize];
    let target = field.get_mut(inside as usize..inside as usize + bytes.len());
    target.ok_or(format!("the field has only {} bytes", place.length))?.copy_from_slice(&bytes);
    let start = (place.offset + inside) as usize;
    Ok(start..start + bytes.len())
}

fn ensure_callable(hook: Hook, target: &str, name: &str) -> Result<(), BadScenario> {
    let helper = name.strip_prefix("bpf_").and_then(helpers::by_name);
    let why = match helper {
        Some(id) if helpers::find(hook, id).is_some() => return Ok(()),
        None if kfuncs::find(hook, target, name).is_ok() => return Ok(()),
        None if helpers::by_name(name).is_some() => format!("write it as `bpf_{name}`"),
        None if !kfuncs::is_known(name) => "there is no such helper or kfunc".into(),
        _ => format!("`{hook}` programs cannot call it"),
    };
    Err(BadScenario(format!("`{name}` of the calls: {why}")))
}

/// How far one run has come through the calls.
pub(super) struct Turns<'a> {
    script: &'a Script,
    /// For each name, the entry in turn and how often it has been used.
    pub used: HashMap<&'static str, (usize, u32)>,
}

impl<'a> Turns<'a> {
    pub fn new(script: &'a Script) -> Self {
        Self { script, used: HashMap::new() }
    }

    pub fn next(&mut self, name: &'static str) -> Option<&'a Call> {
        let calls = self.script.calls.get(name)?;
        let (index, times) = self.used.entry(name).or_default();
        let call = calls.get(*index)?;
        *times += 1;
        if *times == call.times.get() {
            (*index, *times) = (*index + 1, 0);
        }
        Some(call)
    }
}
