//! Keeps text from an object or a file name from acting on a terminal.

use std::borrow::Cow;

/// `text` with control characters and changes of writing direction spelled out. Tabs stay.
pub fn printable(text: &str) -> Cow<'_, str> {
    let is_active = |c: char| {
        c.is_control() && c != '\t'
            || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    if !text.contains(is_active) {
        return text.into();
    }
    let spell = |c: char| if is_active(c) { c.escape_default().to_string() } else { c.to_string() };
    text.chars().map(spell).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn escapes_and_newlines_are_spelled_out() {
        assert_eq!(super::printable("a\x1b[2J\n\tb\u{202e}é"), "a\\u{1b}[2J\\n\tb\\u{202e}é");
    }
}
