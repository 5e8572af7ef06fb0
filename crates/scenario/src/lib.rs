//! What the kernel gives one run of a program: a packet, a context, entries of maps and results
//! of calls.
//!
//! A [`Scenario`] is one such choice, as a file holds it. [`Outcome`] and [`Reading`] say which
//! choices Linux can make. The search for a witness keeps within them.
//!
//! ```
//! let text = r#"{"version": 1, "calls": {"bpf_get_prandom_u32": [{"returns": 4}]}}"#;
//! let scenario = kopsc_scenario::Scenario::parse(text)?;
//! assert_eq!(scenario.calls["bpf_get_prandom_u32"][0].returns, 4);
//! # Ok::<(), serde_json::Error>(())
//! ```

mod format;
mod outcome;
mod reading;
mod served;
mod values;

pub use format::{Call, Entry, Scenario};
pub use outcome::Outcome;
pub use reading::{ARGUMENTS, Reading, packet_lengths};
pub use served::{Framing, built_in, is_built_in, is_held};
pub use values::{Datum, Hex, Patch};
