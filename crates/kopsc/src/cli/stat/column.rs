//! veristat's columns, and how `-e`, `-s` and `-f` name them.

/// A column. Those without a value here are still read from veristat's files.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Column {
    File,
    Program,
    Verdict,
    Duration,
    Insns,
    States,
    PeakStates,
    MaxStatesPerInsn,
    MarkRead,
    Size,
    JitedSize,
    ProgramType,
    AttachType,
    Stack,
    Memory,
}

/// Each column with its heading and its names, of which the first is that in CSV. The order is
/// that of the variants, and of veristat's CSV.
const COLUMNS: [(Column, &str, &[&str]); 15] = [
    (Column::File, "File", &["file_name", "filename", "file"]),
    (Column::Program, "Program", &["prog_name", "progname", "prog"]),
    (Column::Verdict, "Verdict", &["verdict"]),
    (Column::Duration, "Duration (us)", &["duration", "dur"]),
    (Column::Insns, "Insns", &["total_insns", "insns"]),
    (Column::States, "States", &["total_states", "states"]),
    (Column::PeakStates, "Peak states", &["peak_states"]),
    (Column::MaxStatesPerInsn, "Max states per insn", &["max_states_per_insn"]),
    (Column::MarkRead, "Max mark read length", &["max_mark_read_len", "mark_read"]),
    (Column::Size, "Program size", &["prog_size"]),
    (Column::JitedSize, "Jited size", &["prog_size_jited"]),
    (Column::ProgramType, "Program type", &["prog_type"]),
    (Column::AttachType, "Attach type", &["attach_type"]),
    (Column::Stack, "Stack depth", &["stack_depth", "stack"]),
    (Column::Memory, "Peak memory (MiB)", &["mem_peak"]),
];

impl Column {
    pub const COUNT: usize = COLUMNS.len();

    /// The columns of a table unless `-e` names others.
    pub const BRIEF: [Self; 8] = {
        use Column::*;
        [File, Program, Verdict, Duration, Insns, States, Size, JitedSize]
    };

    pub fn all() -> impl Iterator<Item = Self> {
        COLUMNS.iter().map(|row| row.0)
    }

    pub fn find(name: &str) -> Option<Self> {
        let name = name.trim().to_ascii_lowercase();
        COLUMNS.iter().find(|row| row.2.contains(&name.as_str())).map(|row| row.0)
    }

    pub fn heading(self) -> &'static str {
        COLUMNS[self as usize].1
    }

    pub fn name(self) -> &'static str {
        COLUMNS[self as usize].2[0]
    }

    /// Whether it says which program a row is about.
    pub fn is_key(self) -> bool {
        matches!(self, Self::File | Self::Program)
    }

    /// Whether its cells are words.
    pub fn is_text(self) -> bool {
        self.is_key() || matches!(self, Self::Verdict | Self::ProgramType | Self::AttachType)
    }
}

/// Which figure of a comparison is meant. Outside one there is only one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Base,
    Compared,
    Difference,
    Percent,
}

/// A column as a flag names it, such as `insns`, `|insns_pct|` or `states_a^`.
#[derive(Clone, Copy, Debug)]
pub struct Spec {
    pub column: Column,
    pub side: Side,
    pub is_absolute: bool,
    pub is_ascending: bool,
}

impl Spec {
    pub fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let ordered = |marks: &[char], is_ascending| {
            Some(Self { is_ascending, ..Self::unordered(text.strip_suffix(marks)?)? })
        };
        let spec = Self::unordered(text)
            .or_else(|| ordered(&['^'], true))
            .or_else(|| ordered(&['v', 'V', '.', '!', '_'], false));
        spec.ok_or_else(|| {
            let names = Column::all().map(Column::name).collect::<Vec<_>>().join(", ");
            format!("there is no column `{text}`; there are {names}")
        })
    }

    fn unordered(text: &str) -> Option<Self> {
        let inner = text.strip_prefix('|').and_then(|text| text.strip_suffix('|'));
        let sides = [
            ("", Side::Compared),
            ("_a", Side::Base),
            ("_b", Side::Compared),
            ("_diff", Side::Difference),
            ("_pct", Side::Percent),
        ];
        sides.into_iter().find_map(|(suffix, side)| {
            let column = Column::find(inner.unwrap_or(text).strip_suffix(suffix)?)?;
            let is_ascending = column.is_key() || column == Column::Verdict;
            Some(Self { column, side, is_absolute: inner.is_some(), is_ascending })
        })
    }
}
