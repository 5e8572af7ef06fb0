//! The instruction sets that kernel code may use.

use iced_x86::CpuidFeature as F;

/// `Ok(None)` for what every x86-64 CPU runs, and the `/proc/cpuinfo` flag of an allowed extension.
pub(crate) fn flag(feature: F) -> Result<Option<&'static str>, &'static str> {
    Ok(Some(match feature {
        // `endbr64`, `pause` and the long no-ops do nothing where they are unknown.
        F::INTEL8086
        | F::INTEL186
        | F::INTEL286
        | F::INTEL386
        | F::INTEL486
        | F::X64
        | F::CMOV
        | F::MULTIBYTENOP
        | F::PAUSE
        | F::CET_IBT => return Ok(None),
        F::BMI1 => "bmi1",
        F::BMI2 => "bmi2",
        F::LZCNT => "abm",
        F::MOVBE => "movbe",
        F::POPCNT => "popcnt",
        F::ADX => "adx",
        F::TBM => "tbm",
        _ => return Err("is not a general-purpose instruction"),
    }))
}
