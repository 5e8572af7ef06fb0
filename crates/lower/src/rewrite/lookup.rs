//! Lookups in a map that is the same on every path, or is like one template.

use kopsc_isa::Size::{B1, B4, B8};
use kopsc_isa::{AluOp, Cond, MapId};
use kopsc_platform::rewrite::Element;
use kopsc_platform::{Formula, Import, Layouts, MapDef, MapOp, MapType, MissingField};
use kopsc_verifier::Verified;

pub(super) fn formula(
    program: &Verified,
    map: MapId,
    layouts: &Layouts,
) -> Result<Formula, MissingField> {
    let def = &program.object().maps[map].def;
    let is_inner = program.object().maps.values().iter().any(|outer| outer.inner == Some(map));
    Ok(match def.map_type {
        MapType::HASH | MapType::LRU_HASH | MapType::PERCPU_HASH | MapType::HASH_OF_MAPS => {
            in_hash(def, Element::new(layouts)?)
        }
        MapType::ARRAY_OF_MAPS if !is_inner => Formula::argument(1).load(B4, 0).bind(|index| {
            let offset = index.clone().alu(AluOp::Lsh, 3);
            let inner = Formula::Cell(Import::Storage(map)).alu(AluOp::Add, offset).load(B8, 0);
            index.choose(Cond::Lt, i64::from(def.max_entries), inner, 0)
        }),
        _ => Formula::plain_call(Import::MapOp(map, MapOp::Lookup), 2),
    })
}

fn in_hash(def: &MapDef, layout: Element) -> Formula {
    Formula::plain_call(super::function(Element::FINDER), 2).bind(|element| {
        let value = element.clone().alu(AluOp::Add, layout.value(def.key_size) as i64);
        let value = Formula::NonNull(value.into());
        let found = match def.map_type {
            MapType::PERCPU_HASH => {
                Formula::NonNull(Formula::ThisCpu(value.load(B8, 0).into()).into())
            }
            MapType::HASH_OF_MAPS => value.load(B8, 0),
            // A store that changed nothing would still take the line from the other CPUs.
            MapType::LRU_HASH => {
                let at = layout.used as i32;
                let mark = element.clone().store(B1, at, 1);
                element.clone().load(B1, at).choose(Cond::Eq, 0, mark, 0).then(value)
            }
            _ => value,
        };
        element.choose(Cond::Ne, 0, found, 0)
    })
}
