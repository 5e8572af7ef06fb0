//! The flags that sign a module.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use kopsc::Signer;
use kopsc::kernel::LazyKernel;
use kopsc_elf::Kernel;

use super::output;

#[derive(Debug, clap::Args)]
pub struct SigningArgs {
    /// Sign the module with this private key: a PEM file, or a pkcs11: URI
    #[arg(long, value_name = "KEY", requires = "sign_cert")]
    sign_key: Option<OsString>,

    /// The key's X.509 certificate
    #[arg(long, value_name = "FILE", requires = "sign_key")]
    sign_cert: Option<PathBuf>,

    /// The digest to sign [default: the kernel's CONFIG_MODULE_SIG_HASH]
    #[arg(long, value_name = "NAME", requires = "sign_key")]
    sign_hash: Option<String>,

    /// The kernel's sign-file program [default: the one that comes with its headers]
    #[arg(long, value_name = "FILE", requires = "sign_key")]
    sign_file: Option<PathBuf>,
}

impl SigningArgs {
    pub fn is_asked(&self) -> bool {
        self.sign_key.is_some()
    }

    /// For a module of the kernel `release`, which will be written to `output`.
    pub fn signer(
        &self,
        kernel: &LazyKernel,
        release: &str,
        output: &Path,
    ) -> anyhow::Result<Option<Signer>> {
        let Some((key, certificate)) = self.sign_key.clone().zip(self.sign_cert.clone()) else {
            return Ok(None);
        };
        ensure!(
            !output::is_same_file(key.as_ref(), output)
                && !output::is_same_file(&certificate, output),
            "{}: the output would replace the key or its certificate",
            output.display()
        );
        let tool = self.sign_file.clone().or_else(|| Signer::find_tool(&kernel.root(), release));
        let tool = tool.with_context(|| {
            format!(
                "Linux {release} has no sign-file here; install its headers, or give --sign-file"
            )
        })?;
        let hash = self.sign_hash.as_deref().or_else(|| Signer::hash_in(kernel.config()?));
        let hash = hash.with_context(|| {
            format!("no CONFIG_MODULE_SIG_HASH was found for Linux {release}; give --sign-hash")
        })?;
        Ok(Some(Signer { tool, hash: hash.into(), key, certificate }))
    }
}
