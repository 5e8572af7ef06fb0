//! The symbols of a module's functions, and the BTF that makes each entry a kfunc.

use object::{SectionKind, SymbolScope};

use super::map_types::{RawBtf, kind};
use super::{Description, ModuleError, Port, identifier};
use crate::Native;
use crate::write::Writer;

/// The BTF id of the first entry. Before it come `int`, `long`, `void *` and two prototypes.
const FIRST_ENTRY: u32 = 6;
/// How the name of an entry starts, in a module and in its [twin](super::twin).
pub(super) const KFUNC_PREFIX: &str = "kops__";
pub(super) const TWIN_KFUNC_PREFIX: &str = "kops2_";
/// The types in `.BTF.base`, which the kernel replaces with all of its own.
const BASE_TYPES: u32 = 1;

/// The id that the module's file gives to the entry of a program.
pub(super) fn btf_id(program: usize) -> u32 {
    FIRST_ENTRY + program as u32
}

impl Description {
    /// The id that a program's entry has in a kernel whose own BTF has `kernel_types` types.
    pub fn kfunc_id(program: usize, kernel_types: u32) -> u32 {
        btf_id(program) - BASE_TYPES + kernel_types
    }
}

/// The kernel finds a kfunc by its name alone, among the symbols of all modules. So an entry's name
/// holds the module's, and no name that an object chooses can equal it: those all hold a dot.
pub(super) fn write(
    writer: &mut Writer,
    description: &Description,
    native: &Native,
) -> Result<(), ModuleError> {
    let mut define = |name: &str, function: &crate::NativeFunction| {
        let place = (writer.text, function.offset.into());
        writer.define(name, place, function.size.into(), SymbolScope::Compilation);
    };
    // Of two symbols at one address, the kernel reports the first.
    for function in &native.functions {
        define(&format!("{}.{}", description.name, identifier(&function.name, 128)), function);
    }
    let (mut kfuncs, pads) = (Vec::new(), Port::of(native.arch).landing_pads);
    for (index, program) in description.programs.iter().enumerate() {
        let code = |offset: u32| native.text.get(offset as usize..).unwrap_or_default();
        let lands = |offset| pads.iter().any(|pad| code(offset).starts_with(pad));
        let entry = native.entry(&program.name).filter(|entry| lands(entry.offset));
        let name = format!("{KFUNC_PREFIX}{}__{index}", description.name);
        define(&name, entry.ok_or_else(|| ModuleError::NoEntry(program.name.clone()))?);
        kfuncs.push((name, !program.needs.tail_calls.is_empty()));
    }
    write_types(writer, &kfuncs);
    Ok(())
}

/// Each is `long NAME(void *context__ign)`, with two more arguments if it has tail calls. The
/// verifier ignores them all; the loader's check of the whole stub takes its place.
fn write_types(writer: &mut Writer, kfuncs: &[(String, bool)]) {
    const SIGNED: u32 = 1 << 24;
    let mut base = RawBtf::new();
    let int = base.int();
    let mut own = base.extension();
    let long = own.add("long", kind::INT, 0, &[8, SIGNED | 64]);
    let pointer = own.add("", kind::POINTER, 0, &[0]);
    let [context, state, why] = ["context__ign", "state__ign", "why__ign"].map(|it| own.string(it));
    let plain = own.add("", kind::PROTOTYPE, 1, &[long, context, pointer]);
    let resumed = [long, context, pointer, state, pointer, why, int];
    let resumed = own.add("", kind::PROTOTYPE, 3, &resumed);
    for (index, (name, has_tail_calls)) in kfuncs.iter().enumerate() {
        let prototype = if *has_tail_calls { resumed } else { plain };
        assert_eq!(own.add(name, kind::FUNCTION, 0, &[prototype]), btf_id(index));
    }
    writer.section(".BTF.base", SectionKind::Other, &base.finish(), 4);
    writer.section(".BTF", SectionKind::Other, &own.finish(), 4);
}
