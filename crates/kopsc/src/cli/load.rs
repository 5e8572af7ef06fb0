//! `kopsc load`

use std::path::PathBuf;

use anyhow::Context;
use kopsc::load::{self, Settings};

use super::cancel::{CancelArgs, OnCancel};
use super::common::{Format, Globals, Outcome, globals, note};
use super::interrupt;
use super::status::report;

#[derive(Debug, clap::Args)]
#[command(mut_arg("time_limit", |arg| arg.help("Cancel a run that takes longer than this, from 10us to 1s")))]
pub struct Args {
    /// A module that kopsc wrote
    #[arg(value_name = "MODULE")]
    path: PathBuf,

    /// Pin programs at DIR/PROGRAM and maps at DIR/maps/MAP, in a BPF file system
    #[arg(long, value_name = "DIR")]
    pin: PathBuf,

    /// Load only this program (repeatable)
    #[arg(long = "program", value_name = "NAME")]
    programs: Vec<String>,

    /// Set the first value of a writable global variable, or of those that the lines of `@FILE` name
    #[arg(short = 'G', long = "set-global-vars", value_name = "NAME=VALUE", value_parser = globals)]
    globals: Vec<Globals>,

    /// Use the map that is pinned at PIN, and create none (repeatable)
    #[arg(long = "map", value_name = "NAME=PIN", value_parser = reused_map)]
    maps: Vec<(String, PathBuf)>,

    /// Where maps with LIBBPF_PIN_BY_NAME are looked for, and pinned
    #[arg(long, value_name = "DIR", default_value = "/sys/fs/bpf")]
    pin_root: PathBuf,

    /// Attach each program whose section names its target, and pin the link at DIR/links/PROGRAM
    #[arg(long)]
    attach: bool,

    /// Take the place of the module whose pins are in DIR, with its attachments, maps and heap
    #[arg(long)]
    replace: bool,

    /// With --replace, create this map or heap instead of keeping the old one (repeatable)
    #[arg(long, value_name = "MAP", requires = "replace")]
    renew: Vec<String>,

    #[command(flatten)]
    cancel: CancelArgs,

    /// Give this much of the heap memory before it is asked for, such as 512K, 64M or 1G
    /// [default: 8M, and more as the heap fills]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    heap_reserve: Option<u64>,

    /// The form of the report
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

pub fn run(args: &Args) -> anyhow::Result<Outcome> {
    let name = || args.path.display().to_string();
    let bytes = kopsc::read_file(&args.path).with_context(name)?;
    let mut settings = Settings::default();
    settings.time_limit = args.cancel.time_limit;
    settings.on_cancel = args.cancel.on_cancel.map(|what| match what {
        OnCancel::Stop => load::OnCancel::Stop,
        OnCancel::Continue => load::OnCancel::Continue,
    });
    settings.heap_reserve = args.heap_reserve;
    settings.programs.clone_from(&args.programs);
    settings.globals = args.globals.iter().flat_map(|globals| globals.0.clone()).collect();
    settings.reused_maps.clone_from(&args.maps);
    settings.pin_root.clone_from(&args.pin_root);
    (settings.attach, settings.replace) = (args.attach, args.replace);
    settings.renewed_maps.clone_from(&args.renew);
    let loaded =
        interrupt::held_off(|| load::load_with(&bytes, &args.pin, &settings)).with_context(name)?;
    for program in loaded.programs.iter().filter(|program| args.attach && program.link.is_none()) {
        let name = &program.name;
        note(format!("the section of `{name}` names no target, so --attach leaves it alone"));
    }
    report(args.format, &[loaded])
}

pub fn reused_map(text: &str) -> Result<(String, PathBuf), &'static str> {
    let parts = text.split_once('=').filter(|(name, pin)| !name.is_empty() && !pin.is_empty());
    parts.map(|(name, pin)| (name.into(), pin.into())).ok_or("expected NAME=PIN")
}

/// Every unit is a power of 1024.
fn size(text: &str) -> Result<u64, &'static str> {
    let (digits, unit) = text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
    let shift = match unit.trim_start().to_ascii_lowercase().as_str() {
        "" | "b" => Some(0),
        "k" | "kb" | "kib" => Some(10),
        "m" | "mb" | "mib" => Some(20),
        "g" | "gb" | "gib" => Some(30),
        _ => None,
    };
    let bytes = || digits.parse::<u64>().ok()?.checked_mul(1 << shift?);
    bytes().ok_or("write it as a whole number of bytes, or as `512K`, `64M` or `1G`")
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_size_has_a_binary_unit_or_none() {
        let size = |text| super::size(text).ok();
        assert_eq!(
            ["0", "512K", "64 MiB", "4g"].map(size),
            [0, 1 << 19, 1 << 26, 1 << 32].map(Some)
        );
        assert_eq!(["", "M", "-1", "1.5G", "1T", "é", "99999999999G"].map(size), [None; 7]);
    }
}
