//! Bytes written as hexadecimal text.

use anyhow::{Context, Result, ensure};

/// Reads pairs of digits. White space separates words, and `#` starts a comment.
pub fn decode(text: &str) -> Result<Vec<u8>> {
    let lines =
        text.trim_start_matches('\u{feff}').lines().flat_map(|line| line.split('#').take(1));
    let mut bytes = Vec::new();
    for word in lines.flat_map(str::split_whitespace) {
        let digits = word.chars().map(|c| c.to_digit(16)).collect::<Option<Vec<_>>>();
        let digits = digits.with_context(|| format!("{word:?} is not hexadecimal"))?;
        ensure!(digits.len() % 2 == 0, "{word:?} has an odd number of digits");
        bytes.extend(digits.chunks(2).map(|pair| (pair[0] << 4 | pair[1]) as u8));
    }
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::decode;

    #[test]
    fn words_and_comments() {
        assert_eq!(decode("\u{feff}00ff 1A # 22\r\n\n3b").unwrap(), [0, 0xff, 0x1a, 0x3b]);
        assert!(decode("0 0").is_err() && decode("+1").is_err() && decode("é0").is_err());
    }
}
