//! The table of counts, in Markdown.

use kopsc::{Level, printable};

use crate::engine;

/// The figures of the kernel's JIT, and then those of each level.
pub struct Row {
    pub name: String,
    pub counts: Vec<i64>,
    pub sizes: Vec<i64>,
}

impl Row {
    /// Each figure, with its share of the JIT's unless it is that.
    fn cells(&self) -> impl Iterator<Item = (i64, Option<f64>)> {
        [&self.counts, &self.sizes].into_iter().flat_map(|figures| {
            let share = |&figure: &i64| (figure, Some(figure as f64 / figures[0] as f64));
            [(figures[0], None)].into_iter().chain(figures[1..].iter().map(share))
        })
    }
}

/// There is at least one row.
pub fn table(levels: &[Level], rows: &[Row]) -> String {
    let line = |name: &str, cells: Vec<String>| format!("| {name} | {} |\n", cells.join(" | "));
    let engines = || ["JIT"].into_iter().chain(levels.iter().map(|&level| engine::flag(level)));
    let heading = |unit| engines().map(move |engine| format!("{engine}, {unit}"));
    let headings: Vec<String> = heading("executed").chain(heading("bytes")).collect();
    let mut text = line("Program", headings.clone());
    text += &line("---", vec!["---:".into(); headings.len()]);
    for row in rows {
        let cells = row.cells().map(|(figure, share)| match share {
            Some(share) => format!("{figure} ({share:.2})"),
            None => figure.to_string(),
        });
        text += &line(&printable(&row.name).replace('|', "\\|"), cells.collect());
    }
    let summary = |name, of: fn(Vec<f64>) -> f64| {
        let column = |index| rows.iter().map(|row| row.cells().nth(index)?.1).collect();
        let cell =
            |shares: Option<_>| shares.map_or(String::new(), |all| format!("{:.3}", of(all)));
        line(name, (0..headings.len()).map(column).map(cell).collect())
    };
    let mean = |all: Vec<f64>| (all.iter().map(|x| x.ln()).sum::<f64>() / all.len() as f64).exp();
    text + &summary("Geometric mean", mean)
        + &summary("Worst", |all| all.into_iter().fold(0.0, f64::max))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shares_are_of_the_jits_figures() {
        let row =
            |count, size| Row { name: "a".into(), counts: vec![80, count], sizes: vec![9, size] };
        let table = table(&[Level::Direct], &[row(10, 9), row(40, 36)]);
        assert!(table.contains("| a | 80 | 40 (0.50) | 9 | 36 (4.00) |\n"), "{table}");
        assert!(table.ends_with("mean |  | 0.250 |  | 2.000 |\n| Worst |  | 0.500 |  | 4.000 |\n"));
    }
}
