//! The tables of times, ratios and sizes.

use std::fmt::Display;

use kopsc::{Idiom, Level, printable};

use super::engine::{Engine, Idioms};

/// The kernel reports whole nanoseconds, so a shorter time is not resolved.
const RESOLUTION_NS: f64 = 1.0;
/// About one cycle: the least that a rival is taken to need.
const CYCLE_NS: f64 = 0.25;

pub const ENGINES: [Engine; 5] =
    [Engine::Kernel, Engine::O1, Engine::O2, Engine::GUIDED, Engine::NativeC];
/// Each level, with a rival.
const PAIRS: [(Engine, Engine); 4] = [
    (Engine::O1, Engine::Kernel),
    (Engine::O2, Engine::Kernel),
    (Engine::O2, Engine::NativeC),
    (Engine::GUIDED, Engine::NativeC),
];
const PAIR_TITLES: [&str; 4] = ["O1/kernel", "O2/kernel", "O2/native", "prof/nat"];

/// What one engine made of one program.
#[derive(Clone, Copy)]
pub struct Figures {
    /// Nanoseconds for each run, with those of an empty program.
    pub gross: f64,
    /// Without them.
    pub time: f64,
    /// Bytes of machine code.
    pub size: f64,
}

pub struct Row {
    pub name: String,
    pub engines: Vec<(Engine, Figures)>,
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
    fn of(&self, engine: Engine) -> Option<Figures> {
        self.engines.iter().find(|entry| entry.0 == engine).map(|entry| entry.1)
    }

    pub fn speedup(&self, own: Engine, rival: Engine) -> Option<f64> {
        Some(speedup(self.of(rival)?.time, self.of(own)?.time))
    }

    /// Two builds by kopsc run in one loop, so nothing need be taken off or rounded.
    fn gain(&self, own: Engine, rival: Engine) -> Option<f64> {
        Some(self.of(rival)?.gross / self.of(own)?.gross)
    }

    fn relative_size(&self, own: Engine, rival: Engine) -> Option<f64> {
        Some(self.of(own)?.size / self.of(rival)?.size)
    }

    fn is_tiny(&self) -> bool {
        ENGINES
            .into_iter()
            .filter_map(|engine| self.of(engine))
            .any(|figures| figures.time < RESOLUTION_NS)
    }
}

pub fn geometric_mean(ratios: impl Iterator<Item = Option<f64>>) -> Option<f64> {
    let logs: Vec<f64> = ratios.map(|ratio| ratio.map(f64::ln)).collect::<Option<_>>()?;
    (!logs.is_empty()).then(|| (logs.iter().sum::<f64>() / logs.len() as f64).exp())
}

pub fn cells(figures: impl IntoIterator<Item = Option<f64>>, decimals: usize) -> String {
    let cell = |figure: Option<f64>| figure.map_or("-".into(), |f| format!("{f:.decimals$}"));
    titles(figures.into_iter().map(cell))
}

pub fn titles(titles: impl IntoIterator<Item = impl Display>) -> String {
    titles.into_iter().map(|title| format!("{title:>10}")).collect()
}

fn name_width(rows: &[Row]) -> usize {
    rows.iter().map(|row| printable(&row.name).chars().count() + 2).fold(24, usize::max)
}

/// The engines that show what the idioms do at one level. The first has none.
pub fn idiom_engines(level: Level) -> Vec<Engine> {
    let idioms =
        [Idioms::None, Idioms::Auto, Idioms::All].into_iter().chain(Idiom::ALL.map(Idioms::Only));
    idioms.map(|idioms| Engine::Kopsc(level, idioms)).collect()
}

/// Each choice of idioms, beside none.
pub fn print_idioms(rows: &[Row], level: Level) {
    let (width, engines) = (name_width(rows), idiom_engines(level));
    let (none, others) = (engines[0], &engines[1..]);
    let names = others.iter().filter_map(|engine| match engine {
        Engine::Kopsc(_, idioms) => Some(idioms),
        _ => None,
    });
    println!("\n{:width$}{}", format!("speed over {none}"), titles(names));
    for row in rows {
        println!(
            "{:width$}{}",
            printable(&row.name),
            cells(others.iter().map(|&own| row.gain(own, none)), 2)
        );
    }
    let line = |title: &str, figure: &dyn Fn(Engine) -> Option<f64>| {
        println!("{title:width$}{}", cells(others.iter().map(|&own| figure(own)), 3));
    };
    let gains = |own| rows.iter().map(move |row| row.gain(own, none));
    println!();
    line("geometric mean", &|own| geometric_mean(gains(own)));
    line("least", &|own| gains(own).flatten().reduce(f64::min));
    line("most", &|own| gains(own).flatten().reduce(f64::max));
    line("code size", &|own| geometric_mean(rows.iter().map(|row| row.relative_size(own, none))));
}

pub fn print(rows: &[Row], empty: &Row) {
    let width = name_width(rows);
    println!("{:width$}{:>50}{:>40}{:>50}", "", "ns per run", "speed", "bytes of code");
    println!("{:width$}{}{}{}", "program", titles(ENGINES), titles(PAIR_TITLES), titles(ENGINES));
    for row in rows {
        let name = format!("{}{}", printable(&row.name), if row.is_tiny() { " *" } else { "" });
        let times = cells(ENGINES.map(|engine| Some(row.of(engine)?.time)), 1);
        let speedups = cells(PAIRS.map(|(own, rival)| row.speedup(own, rival)), 2);
        let sizes = cells(ENGINES.map(|engine| Some(row.of(engine)?.size)), 0);
        println!("{name:width$}{times}{speedups}{sizes}");
    }
    let taken_off = cells(ENGINES.map(|engine| Some(empty.of(engine)?.gross)), 1);
    println!("{:width$}{taken_off}\n", "(empty, taken off)");
    println!("{:width$}{}", "geometric mean", titles(PAIR_TITLES));
    let mean = |title: String, rows: &[&Row], ratio: fn(&Row, Engine, Engine) -> Option<f64>| {
        let means =
            PAIRS.map(|(own, rival)| geometric_mean(rows.iter().map(|row| ratio(row, own, rival))));
        println!("{title:width$}{}", cells(means, 2));
    };
    let all: Vec<_> = rows.iter().collect();
    let resolved: Vec<_> = rows.iter().filter(|row| !row.is_tiny()).collect();
    mean(format!("speed, all {}", all.len()), &all, Row::speedup);
    if resolved.len() < all.len() {
        mean(format!("speed, {} without *", resolved.len()), &resolved, Row::speedup);
    }
    mean("code size".into(), &all, Row::relative_size);
    println!();
    for ((own, rival), title) in PAIRS.into_iter().zip(PAIR_TITLES) {
        let speeds = rows.iter().filter_map(|row| Some((row.speedup(own, rival)?, &row.name)));
        let mut speeds = Vec::from_iter(speeds);
        speeds.sort_by(|a, b| a.0.total_cmp(&b.0));
        let slowest =
            speeds.iter().take(3).map(|(speed, name)| format!("  {speed:.2} {}", printable(name)));
        println!("{:width$}{}", format!("slowest {title}"), String::from_iter(slowest));
    }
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
