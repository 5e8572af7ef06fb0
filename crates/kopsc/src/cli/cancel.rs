//! The flags that say when a run is cancelled, and what follows.

use std::time::Duration;

use kopsc_platform::Hook;

const LIMITS: [Duration; 2] = [Duration::from_micros(1), Duration::from_secs(60)];

/// For commands that run programs.
#[derive(Clone, Copy, Debug, clap::Args)]
pub struct CancelArgs {
    /// Cancel a run that takes longer than this, from 1us to 60s
    #[arg(long, value_name = "DURATION", default_value = "10ms", value_parser = time_limit)]
    pub time_limit: Duration,

    /// What follows a cancelled run [default: stop, but continue on LSM and sleepable hooks]
    #[arg(long, value_enum, value_name = "WHAT")]
    pub on_cancel: Option<OnCancel>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum OnCancel {
    /// The program, and all that share its heap, give their default verdict from then on
    Stop,
    /// Only that run ends
    Continue,
}

impl CancelArgs {
    /// Whether a cancellation stops a program on this hook.
    pub fn stops(&self, hook: Hook) -> bool {
        self.on_cancel.map_or(hook.stops_when_cancelled(), |what| what == OnCancel::Stop)
    }
}

fn time_limit(text: &str) -> Result<Duration, String> {
    let limit = humantime::parse_duration(text)
        .map_err(|error| format!("{error}; write it as `500us`, `10ms` or `2s`"))?;
    let [least, most] = LIMITS;
    Some(limit)
        .filter(|limit| (least..=most).contains(limit))
        .ok_or_else(|| "the limit must be from 1us to 60s".into())
}
