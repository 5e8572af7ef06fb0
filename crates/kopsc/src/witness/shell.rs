//! Words for a POSIX shell that are also safe to print.

use std::ffi::OsStr;

use crate::printable;

/// A word that the shell reads as exactly `word`.
pub(super) fn quote(word: &OsStr) -> String {
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"_-./=:,+@".contains(byte);
    let bytes = word.as_encoded_bytes();
    match word.to_str().filter(|&text| printable(text) == text && !text.contains('\t')) {
        // zsh expands a leading `=`.
        Some(text) if bytes.iter().all(is_plain) && !text.is_empty() && !text.starts_with('=') => {
            text.into()
        }
        Some(text) => format!("'{}'", text.replace('\'', r"'\''")),
        None => {
            let spell = |byte: &u8| match is_plain(byte) {
                true => char::from(*byte).to_string(),
                false => format!("\\{byte:03o}"),
            };
            format!("$'{}'", bytes.iter().map(spell).collect::<String>())
        }
    }
}

#[test]
fn a_shell_reads_each_word_back() {
    use std::os::unix::ffi::OsStrExt;
    let words: [&[u8]; 8] =
        [b"", b"a.o", b"it's $(x) `y` *", b"a\nb\n", b"\x1b[2J7", b"\xff", b"##[group]", b"~!"];
    for word in words {
        let quoted = quote(OsStr::from_bytes(word));
        assert_eq!(printable(&quoted), quoted);
        let script = format!("printf %s {quoted}");
        let output = std::process::Command::new("bash").args(["-c", &script]).output().unwrap();
        assert_eq!(output.stdout, word, "{quoted}");
    }
}
