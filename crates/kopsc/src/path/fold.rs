//! Shortens a path: the middle rounds of each loop go, and then the middle of what is still long.

/// A loop whose round has more lines is not noticed.
const MAX_PERIOD: usize = 64;
/// How much of a long path's start and end stays.
const HEAD: usize = 15;
const TAIL: usize = 45;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Run {
    /// The line with this index.
    One(usize),
    /// This many more rounds.
    Rounds(usize),
    /// This many lines.
    Skipped(usize),
}

pub fn fold<T: PartialEq>(lines: &[T]) -> Vec<Run> {
    let mut runs = Vec::new();
    fold_loops(lines, 0, &mut runs);
    let is_line = |run: &Run| matches!(run, Run::One(_));
    let tail = runs.len().saturating_sub(TAIL);
    let head = runs.iter().take(HEAD).rposition(is_line);
    let tail = runs[tail..].iter().position(is_line).map(|at| tail + at);
    if let (Some(head), Some(tail)) = (head, tail.filter(|&tail| tail > 2 * HEAD))
        && let (Run::One(last), Run::One(next)) = (runs[head], runs[tail])
    {
        runs.splice(head + 1..tail, [Run::Skipped(next - last - 1)]);
    }
    runs
}

/// Keeps the first and the last round of each loop. `base` is the index of the first line.
fn fold_loops<T: PartialEq>(lines: &[T], base: usize, runs: &mut Vec<Run>) {
    let mut at = 0;
    while at < lines.len() {
        let rest = &lines[at..];
        let rounds =
            |period| rest.chunks_exact(period).take_while(|own| **own == rest[..period]).count();
        let mut loops = (1..=MAX_PERIOD).map(|period| (period, rounds(period)));
        let Some((period, count)) = loops.find(|&(_, count)| count > 2) else {
            runs.push(Run::One(base + at));
            at += 1;
            continue;
        };
        fold_loops(&rest[..period], base + at, runs);
        runs.push(Run::Rounds(count - 2));
        fold_loops(&rest[..period], base + at + (count - 1) * period, runs);
        at += count * period;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn folded(text: &str) -> String {
        let word = |run| match run {
            Run::One(index) => text[index..=index].to_string(),
            Run::Rounds(count) => format!("+{count}"),
            Run::Skipped(count) => format!("-{count}"),
        };
        fold(text.as_bytes()).into_iter().map(word).collect()
    }

    #[test]
    fn loops_keep_their_first_and_last_rounds() {
        assert_eq!(folded("abcbcd"), "abcbcd");
        assert_eq!(folded("abcbcbcbcbcbd"), "abc+3bcbd");
        assert_eq!(folded(&"abbbb".repeat(4)), "ab+2b+2ab+2b");
    }

    #[test]
    fn a_long_path_keeps_its_ends() {
        let runs = fold(&Vec::from_iter(0..1000));
        assert_eq!(runs[HEAD - 1..HEAD + 2], [Run::One(14), Run::Skipped(940), Run::One(955)]);
        assert_eq!(runs.len(), HEAD + 1 + TAIL);
    }
}
