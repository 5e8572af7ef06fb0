//! A copy of a module that can be in the kernel beside the original.

use kopsc_platform::ModuleLayout;
use memchr::memmem;

use super::description::section_range;
use super::entries::{KFUNC_PREFIX, TWIN_KFUNC_PREFIX};
use super::{NotAModule, THIS_MODULE};

/// Whether a module's file ends with a signature, which any change would void.
pub fn is_signed(module: &[u8]) -> bool {
    module.ends_with(b"~Module signature appended~\n")
}

/// The name of a module's twin. No module is compiled to such a name.
pub fn twin_name(name: &str) -> String {
    format!("{name}~")
}

/// The file of the module `name` with its [twin's name](twin_name). Its kfuncs get other names too,
/// since the kernel looks for them among the symbols of all modules.
pub fn twin(module: &[u8], name: &str) -> Result<Vec<u8>, NotAModule> {
    let damaged = || NotAModule::Damaged("its name is not where the kernel reads it".into());
    let elf = goblin::elf::Elf::parse(module).map_err(|_| NotAModule::Foreign)?;
    let mut copy = module.to_vec();
    // The name is all that the section holds before it is relocated.
    let record = &mut copy[section_range(&elf, module, THIS_MODULE)?];
    let field = memmem::find(record, name.as_bytes())
        .and_then(|at| record.get_mut(at..at + ModuleLayout::NAME_BYTES - 1));
    let new = twin_name(name);
    field
        .and_then(|it| it.get_mut(..new.len()))
        .ok_or_else(damaged)?
        .copy_from_slice(new.as_bytes());
    for section in [".strtab", ".BTF"] {
        let range = section_range(&elf, module, section)?;
        for at in memmem::find_iter(&module[range.clone()], &format!("{KFUNC_PREFIX}{name}__")) {
            copy[range.start + at..][..KFUNC_PREFIX.len()]
                .copy_from_slice(TWIN_KFUNC_PREFIX.as_bytes());
        }
    }
    Ok(copy)
}
