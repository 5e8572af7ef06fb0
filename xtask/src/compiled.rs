//! An object, through the whole compiler and into this process.

use anyhow::{Result, anyhow};
use kopsc::{Object, Options};
use kopsc_elf::Native;
use kopsc_runtime::{Image, Machine};

/// Native code, and the machine that it is bound to.
pub struct Loaded {
    pub native: Native,
    pub image: Image,
    pub machine: Machine,
}

/// Verifies an object, compiles it and loads it.
#[allow(unsafe_code)]
pub fn load(object: &Object, options: &Options) -> Result<Loaded> {
    let verified =
        kopsc::verify(object).map_err(|refusal| anyhow!("kopsc refuses it: {refusal}"))?;
    let compiled = kopsc::codegen(&verified, options)?;
    compiled.check_host_cpu()?;
    let machine = Machine::with_layouts(object, options.layouts.clone())?;
    // SAFETY: the compiler has just made this code for this object, these layouts and this CPU.
    let image = unsafe { Image::load(&compiled.native, &machine) }?;
    Ok(Loaded { native: compiled.native, image, machine })
}
