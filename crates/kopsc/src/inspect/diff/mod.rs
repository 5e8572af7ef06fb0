//! Compares two dumps, in the shape that the JSON has.

mod align;
mod html;
mod key;
mod pair;
mod program;
mod terminal;

use serde::Serialize;

use self::key::Keys;
pub(super) use self::key::number;
use super::{Dump, InspectError, Machine, Maker, Size, SourceLine};

/// How the machine code of two dumps differs, addresses apart.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Diff<'a> {
    /// Whether it does not.
    pub same: bool,
    /// What was compared.
    #[serde(flatten)]
    pub sides: Sides<Side<'a>>,
    /// Whether both sides have constants, and those differ.
    pub constants_differ: bool,
    /// What the inputs could not tell.
    pub notes: Vec<&'a str>,
    /// Those of the left side first.
    pub programs: Vec<ProgramDiff<'a>>,
}

/// Something of each side.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[allow(missing_docs)]
pub struct Sides<T> {
    pub left: T,
    pub right: T,
}

/// One of the two inputs.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Side<'a> {
    /// What the user calls it.
    pub name: &'a str,
    /// Its instruction set.
    pub arch: crate::Arch,
    /// What made its code.
    #[serde(flatten)]
    pub maker: &'a Maker,
    /// Of the programs that were compared.
    #[serde(flatten)]
    pub size: Size,
    #[serde(skip)]
    about: String,
}

/// A program of either side, or of both.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ProgramDiff<'a> {
    /// Its name on the left, or else on the right.
    pub name: &'a str,
    /// Whether both sides have the same code for it.
    pub same: bool,
    /// Its size on each side that has it.
    #[serde(flatten)]
    pub size: Sides<Option<Size>>,
    /// The entry first.
    pub functions: Vec<FunctionDiff<'a>>,
}

/// A function of bytecode, likewise.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct FunctionDiff<'a> {
    pub name: &'a str,
    pub same: bool,
    #[serde(flatten)]
    pub size: Sides<Option<Size>>,
    /// Those that have code on either side, in the order of the bytecode.
    pub lines: Vec<LineDiff<'a>>,
}

/// The code of one line of source.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct LineDiff<'a> {
    /// Whether all its rows are the same.
    pub same: bool,
    /// The line, on each side that has it.
    #[serde(flatten)]
    pub source: Sides<Option<&'a SourceLine>>,
    /// On each side, by ascending offset.
    pub rows: Vec<Row<'a>>,
}

/// An instruction of either side, or one of each.
#[derive(Clone, Copy, Debug, Serialize)]
#[non_exhaustive]
pub struct Row<'a> {
    /// Whether there are two, which differ at most in addresses.
    pub same: bool,
    /// The instructions.
    #[serde(flatten)]
    pub code: Sides<Option<&'a Machine>>,
}

impl<'a> Diff<'a> {
    /// Compares two dumps, each with its name. A program of the kernel is compared only with its
    /// namesake. Each program that is compared must have machine code.
    pub fn new(
        left: (&'a str, &'a Dump),
        right: (&'a str, &'a Dump),
    ) -> Result<Self, InspectError> {
        let (names, dumps) = (Sides::new(left.0, right.0), Sides::new(left.1, right.1));
        let pairs = pair::programs(names, dumps)?;
        let constants = dumps.map(|dump| dump.constants.as_ref()).both();
        let constants_differ = constants.is_some_and(|it| it.left != it.right);
        let mut keys = Keys::new(left.1.fidelity.max(right.1.fidelity), constants_differ);
        let arch = dumps.map(|dump| dump.arch);
        let programs: Vec<_> =
            pairs.into_iter().map(|pair| program::compare(&mut keys, arch, pair)).collect();
        let size = Sides::<Size>::new(
            programs.iter().filter_map(|program| program.size.left).sum(),
            programs.iter().filter_map(|program| program.size.right).sum(),
        );
        let sides = names.zip(dumps).zip(size).map(|((name, dump), size)| Side {
            name,
            arch: dump.arch,
            maker: &dump.maker,
            size,
            about: dump.describe(),
        });
        let mut notes: Vec<_> = left.1.notes.iter().map(String::as_str).collect();
        notes.extend(
            right.1.notes.iter().filter(|it| !left.1.notes.contains(it)).map(String::as_str),
        );
        let same = !constants_differ && programs.iter().all(|program| program.same);
        Ok(Self { same, sides, constants_differ, notes, programs })
    }

    fn verdict(&self) -> &'static str {
        match (self.programs.iter().all(|program| program.same), self.constants_differ) {
            (true, false) => "the machine code is the same",
            (true, true) => "the instructions are the same, and their constants differ",
            (false, false) => "the machine code differs",
            (false, true) => "the machine code differs, and so do its constants",
        }
    }

    /// The rows of the table of sizes: each function, and then all.
    fn sizes(&self) -> Vec<(String, Sides<Option<Size>>)> {
        let functions = self.programs.iter().flat_map(|program| {
            program.functions.iter().map(|function| (program.title(function), function.size))
        });
        let total = Sides::new(Some(self.sides.left.size), Some(self.sides.right.size));
        functions.chain([("total".into(), total)]).collect()
    }
}

impl ProgramDiff<'_> {
    fn title(&self, function: &FunctionDiff) -> String {
        match function.name == self.name {
            true => self.name.into(),
            false => format!("{}: {}", self.name, function.name),
        }
    }
}

impl<T> Sides<T> {
    fn new(left: T, right: T) -> Self {
        Self { left, right }
    }

    fn map<U>(self, mut change: impl FnMut(T) -> U) -> Sides<U> {
        Sides::new(change(self.left), change(self.right))
    }

    fn zip<U>(self, other: Sides<U>) -> Sides<(T, U)> {
        Sides::new((self.left, other.left), (self.right, other.right))
    }

    fn as_ref(&self) -> Sides<&T> {
        Sides::new(&self.left, &self.right)
    }

    fn into_array(self) -> [T; 2] {
        [self.left, self.right]
    }
}

impl<T> Sides<Option<T>> {
    fn both(self) -> Option<Sides<T>> {
        Some(Sides::new(self.left?, self.right?))
    }

    fn either(self) -> Option<T> {
        self.left.or(self.right)
    }
}

impl Sides<Option<Size>> {
    /// The left, the right and the change, first of instructions and then of bytes.
    fn cells(self) -> [String; 6] {
        let cells = |measure: fn(Size) -> u64| {
            let numbers = self.map(|size| size.map(measure));
            let change = match numbers.both() {
                Some(Sides { left, right }) if left == right => "=".into(),
                Some(Sides { left: left @ 1.., right }) => {
                    format!("{:+.1}%", (right as f64 / left as f64 - 1.0) * 100.0)
                }
                _ => String::new(),
            };
            let text = numbers.map(|number| number.map_or("-".into(), |it| it.to_string()));
            [text.left, text.right, change]
        };
        let ([a, b, c], [d, e, f]) = (cells(|size| size.instructions), cells(|size| size.bytes));
        [a, b, c, d, e, f]
    }
}
