//! Keeps text from an object or a file name from acting on a terminal or on the log of a CI job.

use std::borrow::Cow;
use std::fmt::Write;

/// What starts a command anywhere in a line of the log, on GitHub, Azure and TeamCity.
const COMMAND_MARKS: [&str; 3] = ["##", "##vso", "##teamcity"];

/// Whether the character `c` at byte `at` of `text` does more than show itself.
fn is_active(text: &str, at: usize, c: char) -> bool {
    match c {
        '\t' => false,
        '[' => COMMAND_MARKS.iter().any(|mark| text[..at].ends_with(mark)),
        // GitHub also takes `::name` at the start of a line.
        ':' => {
            text[at + 1..]
                .strip_prefix(':')
                .is_some_and(|rest| rest.starts_with(char::is_alphabetic))
                && text[..at].trim_end().is_empty()
        }
        // These are invisible, break a line or change the direction of writing.
        '\u{ad}' | '\u{61c}' | '\u{feff}' => true,
        '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{206f}' => true,
        _ => c.is_control(),
    }
}

fn respell(text: &str, spell: fn(&mut String, char) -> std::fmt::Result) -> Cow<'_, str> {
    if !text.char_indices().any(|(at, c)| is_active(text, at, c)) {
        return text.into();
    }
    let mut spelled = String::new();
    for (at, c) in text.char_indices() {
        match is_active(text, at, c) {
            true => spell(&mut spelled, c).expect("a string takes any text"),
            false => spelled.push(c),
        }
    }
    spelled.into()
}

/// `text` with its control and invisible characters spelled out, and one character of each mark
/// that would start a CI command. Tabs stay.
pub fn printable(text: &str) -> Cow<'_, str> {
    respell(text, |out, c| match c {
        '\n' | '\r' => write!(out, "{}", c.escape_default()),
        _ => write!(out, "{}", c.escape_unicode()),
    })
}

/// JSON with the same value, in which what [`printable`] spells out is escaped.
pub fn printable_json(json: &str) -> String {
    let escape = |line| respell(line, |out, c| write!(out, "\\u{:04x}", u32::from(c)));
    json.lines().map(escape).collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_and_newlines_are_spelled_out() {
        assert_eq!(printable("a\x1b[2J\n\tb\u{202e}é"), "a\\u{1b}[2J\\n\tb\\u{202e}é");
    }

    #[test]
    fn commands_of_a_ci_log_are_broken_and_c_is_left_alone() {
        assert_eq!(printable(" ::error::a ##[group]"), " \\u{3a}:error::a ##\\u{5b}group]");
        let c = "::: \"memory\"); a##b[0]; [[gnu::cold]]";
        assert_eq!(printable(c), c);
    }
}
