//! Text for a terminal, in colour or not.

use anstyle::{AnsiColor, Style};

use crate::printable;

pub const PLAIN: Style = Style::new();
pub const HEADING: Style = Style::new().bold();
pub const FAINT: Style = Style::new().dimmed();
pub const PLACE: Style = AnsiColor::Cyan.on_default();
pub const GOOD: Style = AnsiColor::Green.on_default();
pub const BAD: Style = AnsiColor::Red.on_default();
pub const NOTABLE: Style = AnsiColor::Yellow.on_default();

/// A report in the making. All that goes into it is made [`printable`].
pub struct Painter {
    pub text: String,
    color: bool,
}

impl Painter {
    pub fn new(color: bool) -> Self {
        Self { text: String::new(), color }
    }

    /// Adds a line, with no space at its end.
    pub fn line(&mut self, parts: &[(Style, &str)]) {
        let used = parts.iter().rposition(|part| !part.1.trim_end().is_empty());
        let parts = &parts[..used.map_or(0, |last| last + 1)];
        for (index, &(style, text)) in parts.iter().enumerate() {
            let text = printable(if index + 1 == parts.len() { text.trim_end() } else { text });
            match self.color && style != PLAIN {
                true => self.text += &format!("{style}{text}{style:#}"),
                false => self.text += &text,
            }
        }
        self.text.push('\n');
    }

    pub fn blank(&mut self) {
        self.line(&[]);
    }

    /// Adds rows with the first column to the left and the others to the right. The first row is
    /// the heading.
    pub fn table<const N: usize>(&mut self, rows: &[[String; N]]) {
        /// One long name must not widen all rows.
        const MAX_WIDTH: usize = 48;
        let width = |column: usize| {
            let widths = rows.iter().map(|row| printable(&row[column]).chars().count());
            widths.filter(|&width| width <= MAX_WIDTH).max().unwrap_or(0)
        };
        let widths: [usize; N] = std::array::from_fn(width);
        for (index, row) in rows.iter().enumerate() {
            let cells = row.iter().zip(widths).enumerate().map(|(column, (cell, width))| {
                let cell = printable(cell);
                if column == 0 { format!("{cell:<width$}") } else { format!("  {cell:>width$}") }
            });
            self.line(&[(if index == 0 { HEADING } else { PLAIN }, &cells.collect::<String>())]);
        }
    }
}
