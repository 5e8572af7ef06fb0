//! An object's `.BTF`, its `.BTF.ext` and a kernel's BTF, parted by a line `--cut--`.

#![no_main]

use std::hint::black_box;

use kopsc_btf::core::Relocator;
use kopsc_btf::{Btf, Ext, Kind, Named, TypeId};
use kopsc_fuzz::taken;

const CUT: &[u8] = b"\n--cut--\n";

fn split(bytes: &[u8]) -> (&[u8], &[u8]) {
    let at = memchr::memmem::find(bytes, CUT);
    at.map_or((bytes, &[]), |at| (&bytes[..at], &bytes[at + CUT.len()..]))
}

/// Parsing checks little, and leaves the rest to each query.
fn query(btf: &Btf, id: TypeId) -> Option<()> {
    black_box((taken(btf.resolve(id)), taken(btf.size_of(id)), taken(btf.tags(id))));
    let ty = taken(btf.get(id))?;
    black_box((ty.to_string(), ty.int(), ty.linkage(), ty.component(), ty.first_enumerator()));
    black_box((btf.flavours(ty.name).count(), btf.find_function(ty.name)));
    black_box((taken(btf.parameters(&ty)), taken(btf.enumerators(&ty)), taken(btf.variables(&ty))));
    black_box(btf.find(ty.name, Kind::is_record));
    taken(btf.field(id, taken(btf.members(&ty))?.last()?.name)).map(drop)
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (local, rest) = split(bytes);
    let (ext, kernel) = split(rest);
    let Some(local) = taken(Btf::parse(local)) else { return };
    for id in local.ids() {
        query(&local, id);
    }
    black_box((local.without_padding(), local.find_in_module(kernel, "f", Named::Function)));
    let Some(ext) = taken(Ext::parse(ext, &local)) else { return };
    let kernel = taken(Btf::parse(kernel));
    let mut relocator = Relocator::new(&local, kernel.as_ref().unwrap_or(&local), false);
    for record in ext.sections.values().flat_map(|section| &section.relocations) {
        taken(relocator.resolve(record));
    }
});
