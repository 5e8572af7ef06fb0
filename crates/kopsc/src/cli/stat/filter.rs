//! `-f`: filters on names and on figures.

use std::cmp::Ordering::{self, Equal, Greater, Less};

use globset::{GlobBuilder, GlobMatcher};

use super::column::{Column, Spec};
use super::row::Line;

/// Each operator with the orders that satisfy it. One comes before those that it holds.
const OPERATORS: [(&str, &[Ordering]); 8] = [
    ("==", &[Equal]),
    ("!=", &[Less, Greater]),
    ("<>", &[Less, Greater]),
    ("<=", &[Less, Equal]),
    (">=", &[Greater, Equal]),
    ("<", &[Less]),
    (">", &[Greater]),
    ("=", &[Equal]),
];

#[derive(Clone, Debug)]
pub struct Filter {
    is_denial: bool,
    test: Test,
}

#[derive(Clone, Debug)]
enum Test {
    EitherName(GlobMatcher),
    /// A file and a program. A pattern that is left out matches all.
    Names(Option<GlobMatcher>, Option<GlobMatcher>),
    Figure(Spec, &'static [Ordering], f64),
}

impl Filter {
    pub fn parse(text: &str) -> Result<Self, String> {
        let (is_denial, text) = text.strip_prefix('!').map_or((false, text), |rest| (true, rest));
        let comparison =
            OPERATORS.iter().find_map(|(sign, orders)| Some((text.split_once(sign)?, orders)));
        let optional = |pattern: &str| (!pattern.is_empty()).then(|| glob(pattern)).transpose();
        let test = match (comparison, text.split_once('/')) {
            (Some(((name, value), orders)), _) => {
                let spec = Spec::parse(name)?;
                if spec.column.is_text() && spec.column != Column::Verdict {
                    return Err(format!("`{name}` is not a number"));
                }
                Test::Figure(spec, orders, figure(value)?)
            }
            (None, Some((file, program))) => Test::Names(optional(file)?, optional(program)?),
            (None, None) => Test::EitherName(glob(text)?),
        };
        Ok(Self { is_denial, test })
    }
}

/// Only `*` is special.
fn glob(pattern: &str) -> Result<GlobMatcher, String> {
    let mut escaped = pattern.split('*').map(globset::escape).collect::<Vec<_>>().join("*");
    while escaped.contains("**") {
        escaped = escaped.replace("**", "*");
    }
    let glob = GlobBuilder::new(&escaped).backslash_escape(false).build();
    glob.map(|glob| glob.compile_matcher()).map_err(|error| error.to_string())
}

fn figure(text: &str) -> Result<f64, String> {
    match text.trim().to_ascii_lowercase().as_str() {
        "success" | "succ" | "s" | "true" | "t" | "match" | "m" => Ok(1.0),
        "failure" | "fail" | "f" | "false" | "mismatch" | "mis" => Ok(0.0),
        number => number.parse().ok().filter(|it: &f64| it.is_finite()).ok_or_else(|| {
            format!("`{text}` is not a number, `success`, `failure`, `match` or `mismatch`")
        }),
    }
}

/// All the filters of a command. Those on names and those on figures apply apart: of each kind, no
/// denial may match, and one of the others must if there are any.
#[derive(Debug)]
pub struct Filters(pub Vec<Filter>);

impl Filters {
    /// With no program, it tells whether any program of the file may pass.
    pub fn pass_name(&self, file: &str, program: Option<&str>) -> bool {
        self.pass(|filter| {
            let is_program =
                |glob: &GlobMatcher| program.map_or(!filter.is_denial, |it| glob.is_match(it));
            match &filter.test {
                Test::EitherName(glob) => Some(glob.is_match(file) || is_program(glob)),
                Test::Names(files, programs) => Some(
                    files.as_ref().is_none_or(|glob| glob.is_match(file))
                        && programs.as_ref().is_none_or(is_program),
                ),
                Test::Figure(..) => None,
            }
        })
    }

    /// As in veristat, a change counts by its size, and a missing side is larger than any number.
    pub fn pass_figures(&self, line: &Line) -> bool {
        self.pass(|filter| {
            let Test::Figure(spec, orders, limit) = &filter.test else { return None };
            let figure = line.figure(spec.column, spec.side);
            let figure = figure.or(line.is_unpaired().then_some(f64::INFINITY));
            Some(figure.is_some_and(|figure| orders.contains(&figure.abs().total_cmp(limit))))
        })
    }

    /// The columns that they test.
    pub fn columns(&self) -> impl Iterator<Item = Column> {
        self.0.iter().filter_map(|filter| match filter.test {
            Test::Figure(spec, ..) => Some(spec.column),
            _ => None,
        })
    }

    fn pass(&self, matches: impl Fn(&Filter) -> Option<bool>) -> bool {
        let results = |is_denial| {
            self.0.iter().filter(move |it| it.is_denial == is_denial).filter_map(&matches)
        };
        !results(true).any(|it| it) && results(false).max().unwrap_or(true)
    }
}
