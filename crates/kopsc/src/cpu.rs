//! What the CPU that kopsc runs on can do.

/// The first of some `/proc/cpuinfo` flags that this CPU lacks. One that is not known is lacking.
pub(crate) fn first_missing(flags: &[String]) -> Option<&str> {
    flags.iter().map(String::as_str).find(|flag| !has(flag))
}

#[cfg(target_arch = "x86_64")]
fn has(flag: &str) -> bool {
    match flag {
        "abm" => is_x86_feature_detected!("lzcnt"),
        "adx" => is_x86_feature_detected!("adx"),
        "bmi1" => is_x86_feature_detected!("bmi1"),
        "bmi2" => is_x86_feature_detected!("bmi2"),
        "movbe" => is_x86_feature_detected!("movbe"),
        "popcnt" => is_x86_feature_detected!("popcnt"),
        "tbm" => is_x86_feature_detected!("tbm"),
        _ => false,
    }
}

#[cfg(target_arch = "aarch64")]
fn has(flag: &str) -> bool {
    flag == "atomics" && std::arch::is_aarch64_feature_detected!("lse")
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
fn has(_: &str) -> bool {
    false
}
