//! The other end of [`kopsc_runner::execute`].

fn main() -> anyhow::Result<()> {
    kopsc_runner::serve()
}
