//! The table of times, ratios and sizes.

use kopsc::printable;

use super::measure::Figures;
use super::subject::Engine;

/// The kernel reports whole nanoseconds, so a shorter time is not resolved.
const RESOLUTION_NS: f64 = 1.0;
/// About one cycle: the least that a rival is taken to need.
const CYCLE_NS: f64 = 0.25;

const RIVALS: [Engine; 2] = [Engine::Kernel, Engine::NativeC];

pub struct Row {
    pub name: String,
    /// Nanoseconds for each run, less those of an empty program.
    pub times: Figures,
    /// Bytes of machine code.
    pub sizes: Figures,
}

/// How many times as fast as its rival kopsc is. Two times below the resolution tie. Otherwise
/// kopsc's time is rounded up further than its rival's.
fn speedup(rival: f64, kopsc: f64) -> f64 {
    if rival.max(kopsc) < RESOLUTION_NS {
        1.0
    } else {
        rival.max(CYCLE_NS) / kopsc.max(RESOLUTION_NS)
    }
}

impl Row {
    fn speedup(&self, rival: Engine) -> Option<f64> {
        Some(speedup(self.times[rival as usize]?, self.times[Engine::Kopsc as usize]?))
    }

    fn relative_size(&self, rival: Engine) -> Option<f64> {
        Some(self.sizes[Engine::Kopsc as usize]? / self.sizes[rival as usize]?)
    }

    fn is_tiny(&self) -> bool {
        self.times.iter().flatten().any(|&ns| ns < RESOLUTION_NS)
    }
}

fn geometric_mean(ratios: impl Iterator<Item = Option<f64>>) -> Option<f64> {
    let logs: Vec<f64> = ratios.map(|ratio| ratio.map(f64::ln)).collect::<Option<_>>()?;
    (!logs.is_empty()).then(|| (logs.iter().sum::<f64>() / logs.len() as f64).exp())
}

fn cells(figures: &[Option<f64>], decimals: usize) -> String {
    let cell = |figure: &Option<f64>| figure.map_or("-".into(), |f| format!("{f:.decimals$}"));
    figures.iter().map(|figure| format!("{:>10}", cell(figure))).collect()
}

pub fn print(rows: &[Row], empty: &Figures) {
    let names: Vec<_> = rows.iter().map(|row| printable(&row.name)).collect();
    let width = names.iter().map(|name| name.chars().count() + 2).fold(24, usize::max);
    println!("{:width$}{:>30}{:>20}{:>30}", "", "ns per run", "kopsc's speed", "bytes of code");
    let titles =
        ["kernel", "kopsc", "native C", "/kernel", "/native C", "kernel", "kopsc", "native C"];
    println!("{:width$}{}", "program", titles.map(|title| format!("{title:>10}")).concat());
    for (row, name) in rows.iter().zip(names) {
        let name = format!("{name}{}", if row.is_tiny() { " *" } else { "" });
        let speedups = cells(&RIVALS.map(|rival| row.speedup(rival)), 2);
        println!("{name:width$}{}{speedups}{}", cells(&row.times, 1), cells(&row.sizes, 0));
    }
    println!("{:width$}{}\n", "(empty, taken off)", cells(empty, 1));
    println!("{:width$}{:>10}{:>10}", "geometric mean", "/kernel", "/native C");
    let mean = |title: String, rows: &[&Row], ratio: fn(&Row, Engine) -> Option<f64>| {
        let means = RIVALS.map(|rival| geometric_mean(rows.iter().map(|row| ratio(row, rival))));
        println!("{title:width$}{}", cells(&means, 2));
    };
    let all: Vec<_> = rows.iter().collect();
    let resolved: Vec<_> = rows.iter().filter(|row| !row.is_tiny()).collect();
    mean(format!("speed, all {}", all.len()), &all, Row::speedup);
    if resolved.len() < all.len() {
        mean(format!("speed, {} without *", resolved.len()), &resolved, Row::speedup);
    }
    mean("code size".into(), &all, Row::relative_size);
    if resolved.len() < all.len() {
        println!(
            "\n* Some time is below {RESOLUTION_NS} ns. Two such times tie. Otherwise kopsc counts as \
             at least {RESOLUTION_NS} ns, its rival as at least {CYCLE_NS} ns."
        );
    }
}

#[cfg(test)]
mod tests {
    use super::{geometric_mean, speedup};

    #[test]
    fn unresolved_times_do_not_flatter_kopsc() {
        assert_eq!(speedup(30.0, 10.0), 3.0);
        assert_eq!(speedup(3.0, -0.2), 3.0);
        assert_eq!(speedup(0.9, 0.01), 1.0);
        assert_eq!(speedup(0.5, 2.0), 0.25);
        assert_eq!(speedup(-1.0, 1.0), 0.25);
    }

    #[test]
    fn a_mean_needs_every_ratio() {
        let mean = geometric_mean([Some(1.0), Some(4.0)].into_iter()).unwrap();
        assert!((mean - 2.0).abs() < 1e-9);
        assert_eq!(geometric_mean([Some(1.0), None].into_iter()), None);
    }
}
