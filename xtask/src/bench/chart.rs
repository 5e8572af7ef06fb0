//! Draws each program's speed beside native C's, as SVG.

use std::fmt::Write;

use kopsc::printable;

use super::engine::Engine;
use super::report::Row;

/// Each engine, with its name and colour. The later ones lie on top.
const SERIES: [(Engine, &str, &str); 3] = [
    (Engine::Kernel, "the kernel's JIT", "#999"),
    (Engine::GUIDED, "-O2 with a profile", "#e69f00"),
    (Engine::O2, "-O2", "#0072b2"),
];
/// The axis is in powers of two, and a speed beyond it lies at its end.
const POWERS: [i32; 2] = [-4, 2];
const POWER_HEIGHT: f64 = 44.0;
const COLUMN: usize = 14;
const LEFT: usize = 44;
const TOP: f64 = 56.0;
const NAME_HEIGHT: f64 = 150.0;

fn height_of(speed: f64) -> f64 {
    let [least, most] = POWERS.map(f64::from);
    TOP + (most - speed.log2().clamp(least, most)) * POWER_HEIGHT
}

/// One column for each program, the slowest first.
pub fn svg(rows: &[Row]) -> String {
    let speed = |row: &Row, engine| row.speedup(engine, Engine::NativeC);
    let mut rows = Vec::from_iter(rows);
    rows.sort_by(|a, b| {
        speed(a, Engine::O2).unwrap_or(0.0).total_cmp(&speed(b, Engine::O2).unwrap_or(0.0))
    });
    let (right, bottom) = (LEFT + COLUMN * rows.len(), height_of(0.0));
    let (width, height) = (right.max(440) + COLUMN, bottom + NAME_HEIGHT);
    let mut out = format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{width}\" height=\"{height}\" font-family=\"sans-serif\" font-size=\"10\">\n\
         <rect width=\"100%\" height=\"100%\" fill=\"#fff\"/>\n\
         <text x=\"{LEFT}\" y=\"18\" font-size=\"13\">Speed as a multiple of native C's. Higher is faster.</text>\n"
    );
    for power in POWERS[0]..=POWERS[1] {
        let (y, stroke) = (height_of(2_f64.powi(power)), if power == 0 { "#000" } else { "#ddd" });
        let label = if power < 0 { format!("1/{}", 1 << -power) } else { (1 << power).to_string() };
        let _ = writeln!(out, r#"<path d="M{LEFT} {y}H{right}" stroke="{stroke}"/>"#);
        let _ = writeln!(
            out,
            r#"<text x="{}" y="{}" text-anchor="end">{label}</text>"#,
            LEFT - 6,
            y + 3.0
        );
    }
    let middle = |column: usize| LEFT + COLUMN * column + COLUMN / 2;
    for (place, (engine, name, colour)) in SERIES.into_iter().enumerate() {
        let x = LEFT + 4 + 130 * (SERIES.len() - 1 - place);
        let _ = writeln!(out, r#"<text x="{}" y="40">{name}</text><g fill="{colour}">"#, x + 8);
        let _ = writeln!(out, r#"<circle cx="{x}" cy="36" r="3.5"/>"#);
        for (column, speed) in
            rows.iter().enumerate().filter_map(|(at, row)| Some((at, speed(row, engine)?)))
        {
            let _ = writeln!(
                out,
                r#"<circle cx="{}" cy="{:.1}" r="3.5"/>"#,
                middle(column),
                height_of(speed)
            );
        }
        out += "</g>\n";
    }
    for (column, row) in rows.iter().enumerate() {
        let name =
            printable(&row.name).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
        let place = format!("translate({} {}) rotate(-90)", middle(column) + 3, bottom + 8.0);
        let _ = writeln!(out, r#"<text transform="{place}" text-anchor="end">{name}</text>"#);
    }
    out + "</svg>\n"
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bench::report::Figures;

    #[test]
    fn a_name_stays_text_and_twice_the_speed_is_one_line_up() {
        let figures = |time| Figures { gross: time, time, size: 1.0 };
        let engines = vec![(Engine::O2, figures(10.0)), (Engine::NativeC, figures(20.0))];
        let chart = svg(&[Row { name: "<b>&".into(), engines }]);
        assert!(chart.contains(">&lt;b&gt;&amp;</text>"), "{chart}");
        assert!(chart.contains(r#"<circle cx="51" cy="100.0""#), "{chart}");
    }
}
