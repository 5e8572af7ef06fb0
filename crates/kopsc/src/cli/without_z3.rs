//! What stands for the commands and flags that need Z3, in a build without it.

pub mod prove {
    use crate::cli::common::Outcome;

    #[derive(Debug, clap::Args)]
    pub struct Args {
        #[arg(hide = true, allow_hyphen_values = true, trailing_var_arg = true)]
        flags: Vec<std::ffi::OsString>,
    }

    pub fn run(_: &Args) -> anyhow::Result<Outcome> {
        Err(kopsc::Feature::Z3.missing_for("`kopsc prove`").into())
    }
}

pub mod equivalence {
    use std::io::{self, Write};
    use std::path::PathBuf;

    use crate::cli::common::ObjectArgs;

    #[derive(Debug, clap::Args)]
    pub struct AgainstArgs {
        /// Needs the `z3` feature
        #[arg(long, value_name = "OBJECT")]
        against: Option<PathBuf>,

        #[command(flatten)]
        object: ObjectArgs,
    }

    #[derive(serde::Serialize)]
    pub enum Equivalence {}

    impl AgainstArgs {
        pub fn compare(
            &self,
            _: &[u8],
            _: &kopsc_audit::Audited,
        ) -> anyhow::Result<Option<Equivalence>> {
            anyhow::ensure!(self.against.is_none(), kopsc::Feature::Z3.missing_for("`--against`"));
            Ok(None)
        }
    }

    pub fn verdict(never: &Equivalence) -> &'static str {
        match *never {}
    }

    pub fn print(never: &Equivalence, _: &mut impl Write) -> io::Result<()> {
        match *never {}
    }
}
