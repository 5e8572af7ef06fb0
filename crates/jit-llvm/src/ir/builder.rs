//! The text of one function's body.

use std::fmt::{self, Arguments, Display, Write};

use kopsc_isa::Size;

/// An operand of a type that its user knows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Val {
    Temp(u32),
    Int(i64),
    Null,
}

impl Display for Val {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Temp(number) => write!(f, "%v{number}"),
            Self::Int(value) => value.fmt(f),
            Self::Null => f.write_str("null"),
        }
    }
}

/// The integer type of a size.
pub(super) fn int(size: Size) -> &'static str {
    match size {
        Size::B1 => "i8",
        Size::B2 => "i16",
        Size::B4 => "i32",
        Size::B8 => "i64",
    }
}

#[derive(Default)]
pub(super) struct Builder {
    pub text: String,
    temps: u32,
    /// The node of the function, and the [line](super::lines) of what is written next.
    pub scope: usize,
    pub source_line: u32,
}

/// Writes an instruction that has a result, and gives that result.
macro_rules! def {
    ($builder:expr, $($format:tt)*) => { $builder.define(format_args!($($format)*)) };
}

/// Writes an instruction or a label.
macro_rules! put {
    ($builder:expr, $($format:tt)*) => { $builder.line(format_args!($($format)*)) };
}

pub(super) use {def, put};

impl Builder {
    pub fn fresh(&mut self) -> u32 {
        self.temps += 1;
        self.temps
    }

    pub fn line(&mut self, text: Arguments) {
        let _ = write!(self.text, "  {text}");
        if !self.text.ends_with(':') {
            let Self { source_line: line, scope, .. } = *self;
            let _ = write!(self.text, ", !dbg !DILocation(line: {line}, scope: !{scope})");
        }
        self.text.push('\n');
    }

    pub fn define(&mut self, text: Arguments) -> Val {
        let result = Val::Temp(self.fresh());
        put!(self, "{result} = {text}");
        result
    }

    /// The low bytes of a 64-bit value.
    pub fn narrow(&mut self, value: Val, size: Size) -> Val {
        match value {
            _ if size == Size::B8 => value,
            Val::Int(constant) => Val::Int(size.sign_extend(constant as u64)),
            _ => def!(self, "trunc i64 {value} to {}", int(size)),
        }
    }

    /// A value of some size as 64 bits.
    pub fn widen(&mut self, value: Val, size: Size, signed: bool) -> Val {
        let op = if signed { "sext" } else { "zext" };
        if size == Size::B8 { value } else { def!(self, "{op} {} {value} to i64", int(size)) }
    }

    /// The low half of a 64-bit value, as 64 bits.
    pub fn low_half(&mut self, value: Val) -> Val {
        def!(self, "and i64 {value}, {}", u32::MAX)
    }

    /// Starts a block that the open one leads to, and gives its label.
    pub fn next_block(&mut self) -> String {
        let label = format!("next{}", self.fresh());
        put!(self, "br label %{label}");
        put!(self, "{label}:");
        label
    }

    /// `pointer + bytes`, which may wrap and may leave the object.
    pub fn offset(&mut self, pointer: Val, bytes: Val) -> Val {
        if bytes == Val::Int(0) {
            pointer
        } else {
            def!(self, "getelementptr i8, ptr {pointer}, i64 {bytes}")
        }
    }
}
