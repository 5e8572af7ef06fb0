//! bpftool's plain text.
//!
//! ```text
//! int count(struct xdp_md * ctx):
//! bpf_prog_58730f54a2006051_count:
//! ; return XDP_PASS; [file:./count.c line_num:7 line_col:5]
//!    0:  mov    $0x2,%eax
//!        b8 02 00 00 00
//! ```

use super::bpftool::{Function, Row, bad, tidy};
use super::source;
use crate::inspect::{InspectError, SourceLine};

pub(super) fn parse(output: &str) -> Result<Vec<Function>, InspectError> {
    let mut functions = vec![Function::default()];
    let mut source = None;
    for (number, line) in (1..).zip(output.lines()) {
        let (line, is_started) =
            (line.trim(), functions.len() > 1 || !functions[0].rows.is_empty());
        let function = functions.last_mut().expect("there is always one");
        let fault = |what: &str| bad(format!("line {number} {what}"));
        if line.is_empty() {
        } else if let Some(comment) = line.strip_prefix(';') {
            source = source_of(comment);
        } else if let Some((pc, text)) = instruction(line) {
            if text.starts_with('(') {
                return Err(fault("is bytecode, from `dump xlated`"));
            } else if text.contains(" tag ") {
                return Err(fault("starts one of several programs; dump one, by its id"));
            }
            function.rows.push(Row { pc, text, bytes: None, source: source.take() });
        } else if let Some(heading) = line.strip_suffix(':') {
            if !function.rows.is_empty() {
                functions.push(Function::default());
            }
            let function = functions.last_mut().expect("there is always one");
            let is_prototype = heading.contains('(');
            *if is_prototype { &mut function.prototype } else { &mut function.symbol } =
                Some(heading.into());
        } else if let (Some(bytes), Some(row)) = (opcodes(line), function.rows.last_mut()) {
            row.bytes.get_or_insert_default().extend(bytes);
        } else if is_started {
            return Err(fault("is no instruction, source line or name of a function"));
        } else if line.starts_with("Error: ") {
            return Err(bad(format!("it only says `{}`", SourceLine::clip(line))));
        } else {
            return Err(InspectError::NotJited);
        }
    }
    Ok(functions)
}

fn instruction(line: &str) -> Option<(u32, String)> {
    let (pc, text) = line.split_once(':')?;
    Some((u32::from_str_radix(pc, 16).ok()?, tidy(text)))
}

fn opcodes(line: &str) -> Option<Vec<u8>> {
    let byte = |word: &str| u8::from_str_radix(word, 16).ok().filter(|_| word.len() == 2);
    line.split_whitespace().map(byte).collect()
}

fn source_of(comment: &str) -> Option<SourceLine> {
    let numbered = || {
        let (rest, place) = comment.strip_suffix(']')?.rsplit_once(" line_num:")?;
        let (text, file) = rest.rsplit_once(" [file:")?;
        Some(source(Some(file), Some(place.split_once(" line_col:")?.0.parse().ok()?), text))
    };
    numbered().unwrap_or_else(|| source(None, None, comment))
}
