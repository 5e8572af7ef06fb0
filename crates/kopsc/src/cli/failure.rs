//! What is said when kopsc cannot do its job.

use std::backtrace::{Backtrace, BacktraceStatus};
use std::io::ErrorKind::{BrokenPipe, FileTooLarge, QuotaExceeded, StorageFull};
use std::io::{self, Write};
use std::panic;

use kopsc::printable;

/// How the message of every fault of kopsc's own starts.
const INTERNAL: &str = "internal error: ";

const HOW_TO_REPORT: &str = concat!(
    "note: this is a fault in kopsc ",
    env!("CARGO_PKG_VERSION"),
    ", not in your program. Please report it in the issue tracker of the repository that kopsc came \
     from, with this message, the command, its input files and the output of `kopsc doctor`"
);

/// Has a panic read as an internal error.
pub fn describe_panics() {
    panic::set_hook(Box::new(|info| {
        let payload = info.payload();
        let text = payload.downcast_ref::<String>().map(String::as_str);
        let text = text.or(payload.downcast_ref::<&str>().copied()).unwrap_or("a panic");
        let place = info.location().map_or(String::new(), |place| format!(" ({place})"));
        let _ = io::stderr().write_all(lines(&format!("{INTERNAL}{text}{place}")).as_bytes());
        let trace = Backtrace::capture();
        if trace.status() == BacktraceStatus::Captured {
            let _ = write!(io::stderr(), "{trace}");
        }
    }));
}

pub fn report(error: &anyhow::Error) {
    // Whatever writes a file names it, so a bare error of writing is one of the report.
    let is_of_writing = |error: &io::Error| {
        matches!(error.kind(), BrokenPipe | StorageFull | QuotaExceeded | FileTooLarge)
    };
    let is_bare = error.chain().count() == 1 && error.downcast_ref().is_some_and(is_of_writing);
    let start = if is_bare { "cannot write to standard output: " } else { "" };
    let _ = io::stderr().write_all(lines(&format!("{start}{}", with_causes(error))).as_bytes());
}

/// An error and its causes, each once: some errors quote their own cause.
pub fn with_causes(error: &anyhow::Error) -> String {
    let add = |text: String, cause: String| {
        if text.ends_with(&cause) { text } else { format!("{text}: {cause}") }
    };
    error.chain().map(ToString::to_string).reduce(add).unwrap_or_default()
}

fn lines(message: &str) -> String {
    let note = if message.contains(INTERNAL) { [HOW_TO_REPORT, "\n"].concat() } else { "".into() };
    format!("error: {}\n{note}", printable(message))
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_fault_of_kopsc_asks_for_a_report() {
        let own = kopsc::CompileError::Seal("no gate".into());
        assert!(super::lines(&format!("prog.o: {own}")).contains("Please report it"));
        assert_eq!(super::lines("prog.o: it is empty"), "error: prog.o: it is empty\n");
    }
}
