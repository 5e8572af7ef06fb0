//! Which programs and functions are compared with which.

use std::collections::{HashMap, VecDeque};

use super::Sides;
use crate::inspect::{Dump, FunctionDump, InspectError, Maker, ProgramDump};

pub(super) type Pair<'a, T> = Sides<Option<&'a T>>;

/// How many bytes of its name the kernel keeps of a program with no BTF.
const SHORT_NAME: usize = 15;

/// Two lone programs are a pair whatever their names.
pub(super) fn programs<'a>(
    names: Sides<&str>,
    dumps: Sides<&'a Dump>,
) -> Result<Vec<Pair<'a, ProgramDump>>, InspectError> {
    let is_kernel = dumps.map(|dump| dump.maker == Maker::Kernel);
    let pairs = match (&dumps.left.programs[..], &dumps.right.programs[..]) {
        ([left], [right]) => vec![Sides::new(Some(left), Some(right))],
        ([left], all) if is_kernel.left => {
            vec![Sides::new(Some(left), Some(namesake(names.right, all, left)?))]
        }
        (all, [right]) if is_kernel.right => {
            vec![Sides::new(Some(namesake(names.left, all, right)?), Some(right))]
        }
        (left, right) => by_name(left, right, |program| &program.name),
    };
    for (side, program) in pairs.iter().flat_map(|&pair| names.zip(pair).into_array()) {
        if let Some(ProgramDump { name, no_code: Some(reason), .. }) = program {
            let (side, program, reason) = (side.into(), name.clone(), reason.clone());
            return Err(InspectError::NoCode { side, program, reason });
        }
    }
    Ok(pairs)
}

fn namesake<'a>(
    side: &str,
    programs: &'a [ProgramDump],
    ProgramDump { name, .. }: &ProgramDump,
) -> Result<&'a ProgramDump, InspectError> {
    let is_cut = name.len() == SHORT_NAME;
    let mut longer = programs.iter().filter(|program| is_cut && program.name.starts_with(name));
    let found = programs.iter().find(|program| program.name == *name);
    found
        .or_else(|| longer.next().filter(|_| longer.next().is_none()))
        .ok_or_else(|| InspectError::NoCounterpart { side: side.into(), wanted: name.clone() })
}

/// The entries are a pair whatever their names.
pub(super) fn functions(programs: Pair<'_, ProgramDump>) -> Vec<Pair<'_, FunctionDump>> {
    let all = programs.map(|program| program.map_or(&[][..], |program| &program.functions));
    let rest = all.map(|functions| functions.get(1..).unwrap_or_default());
    let mut pairs = vec![all.map(<[_]>::first)];
    pairs.extend(by_name(rest.left, rest.right, |function| &function.name));
    pairs
}

fn by_name<'a, T>(left: &'a [T], right: &'a [T], name: fn(&T) -> &String) -> Vec<Pair<'a, T>> {
    let mut indices = HashMap::<_, VecDeque<_>>::new();
    (0..)
        .zip(right)
        .for_each(|(index, item)| indices.entry(name(item)).or_default().push_back(index));
    let mut unpaired: Vec<_> = right.iter().map(Some).collect();
    let mut partner = |item| unpaired[indices.get_mut(name(item))?.pop_front()?].take();
    let mut pairs: Vec<_> = left.iter().map(|item| Sides::new(Some(item), partner(item))).collect();
    pairs.extend(unpaired.into_iter().flatten().map(|item| Sides::new(None, Some(item))));
    pairs
}
