//! The figures of one program, alone or beside those of another run.

use std::cmp::Ordering;
use std::collections::{BTreeMap, VecDeque};
use std::ops::{Index, IndexMut};

use super::column::{Column, Side, Spec};

/// What stands where there is no value.
pub const ABSENT: &str = "N/A";

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cell {
    #[default]
    Absent,
    Number(i64),
    Verdict(bool),
    Text(String),
}

impl Cell {
    pub fn text(&self) -> String {
        match self {
            Self::Absent => ABSENT.into(),
            Self::Number(number) => number.to_string(),
            Self::Verdict(true) => "success".into(),
            Self::Verdict(false) => "failure".into(),
            Self::Text(text) => text.clone(),
        }
    }

    fn number(&self) -> Option<f64> {
        match *self {
            Self::Number(number) => Some(number as f64),
            Self::Verdict(is_success) => Some(u8::from(is_success).into()),
            Self::Absent | Self::Text(_) => None,
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Row([Cell; Column::COUNT]);

impl Index<Column> for Row {
    type Output = Cell;

    fn index(&self, column: Column) -> &Cell {
        &self.0[column as usize]
    }
}

impl IndexMut<Column> for Row {
    fn index_mut(&mut self, column: Column) -> &mut Cell {
        &mut self.0[column as usize]
    }
}

/// One line of the output.
#[derive(Debug)]
pub enum Line {
    Single(Box<Row>),
    /// The rows of a program in two runs. One of them may lack it.
    Pair(Box<[Option<Row>; 2]>),
}

/// Pairs rows by file and program. Rows that share both pair up in their order.
pub fn join(base: Vec<Row>, compared: Vec<Row>) -> Vec<Line> {
    let key = |row: &Row| (row[Column::File].clone(), row[Column::Program].clone());
    let mut waiting = BTreeMap::<_, VecDeque<Row>>::new();
    base.into_iter().for_each(|row| waiting.entry(key(&row)).or_default().push_back(row));
    let pair = |row: Row| [waiting.get_mut(&key(&row)).and_then(VecDeque::pop_front), Some(row)];
    let mut pairs: Vec<_> = compared.into_iter().map(pair).collect();
    pairs.extend(waiting.into_values().flatten().map(|row| [Some(row), None]));
    pairs.into_iter().map(|pair| Line::Pair(pair.into())).collect()
}

impl Line {
    /// A column's cells in the base and in the compared run.
    pub fn cells(&self, column: Column) -> [&Cell; 2] {
        match self {
            Self::Single(row) => [&row[column]; 2],
            Self::Pair(rows) => {
                let cell = |side: usize| rows[side].as_ref().map(|row| &row[column]);
                let other = |side: usize| cell(1 - side).filter(|_| column.is_key());
                [0, 1].map(|side| cell(side).or(other(side)).unwrap_or(&Cell::Absent))
            }
        }
    }

    /// Whether the program is in only one of the two runs.
    pub fn is_unpaired(&self) -> bool {
        matches!(self, Self::Pair(rows) if rows.iter().any(Option::is_none))
    }

    /// A figure. The difference of two words is 1 if they match.
    pub fn figure(&self, column: Column, side: Side) -> Option<f64> {
        let [base, compared] = self.cells(column);
        match if let Self::Single(_) = self { Side::Compared } else { side } {
            Side::Base => base.number(),
            Side::Compared => compared.number(),
            _ if [base, compared].contains(&&Cell::Absent) => None,
            _ if column.is_text() => Some(u8::from(base == compared).into()),
            Side::Difference => Some(compared.number()? - base.number()?),
            Side::Percent => Some(percent(base.number()?, compared.number()?)),
        }
    }

    /// What is printed for a column: one text, or the two sides and their difference.
    pub fn texts(&self, column: Column) -> Vec<String> {
        let [base, compared] = self.cells(column);
        if column.is_key() || matches!(self, Self::Single(_)) {
            return vec![compared.text()];
        }
        let difference = match (base, compared) {
            (Cell::Absent, _) | (_, Cell::Absent) => ABSENT.into(),
            (&Cell::Number(a), &Cell::Number(b)) => {
                format!(
                    "{:+} ({:+.2}%)",
                    i128::from(b) - i128::from(a),
                    percent(a as f64, b as f64)
                )
            }
            _ => if base == compared { "MATCH" } else { "MISMATCH" }.into(),
        };
        vec![base.text(), compared.text(), difference]
    }

    /// The order by `specs`, and then by file and program. No value is less than any.
    pub fn compare(&self, other: &Self, specs: &[Spec]) -> Ordering {
        let by_text = |column, side: usize| self.cells(column)[side].cmp(other.cells(column)[side]);
        let by_spec = |spec: &Spec| {
            let [a, b] = [self, other].map(|line| {
                let figure = line.figure(spec.column, spec.side);
                figure.map_or(f64::MIN, |it| if spec.is_absolute { it.abs() } else { it })
            });
            let order = match spec.side {
                Side::Base if spec.column.is_text() => by_text(spec.column, 0),
                Side::Compared if spec.column.is_text() => by_text(spec.column, 1),
                _ => a.total_cmp(&b),
            };
            if spec.is_ascending { order } else { order.reverse() }
        };
        let keys = [Column::File, Column::Program].into_iter().map(|column| by_text(column, 1));
        specs.iter().map(by_spec).chain(keys).find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
    }
}

/// Any change from 0 counts as 100%.
fn percent(base: f64, compared: f64) -> f64 {
    match (base == compared, base == 0.0) {
        (true, _) => 0.0,
        (false, true) => 100.0_f64.copysign(compared),
        (false, false) => (compared - base) * 100.0 / base,
    }
}
