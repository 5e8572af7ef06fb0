//! Signs modules with the kernel's own `sign-file`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{fs, io};

/// What a signed module ends with.
const MARKER: &[u8] = b"~Module signature appended~\n";

/// What signs modules. `sign-file` takes a key's passphrase or PIN from `KBUILD_SIGN_PIN`.
#[derive(Clone, Debug)]
pub struct Signer {
    /// The kernel's `sign-file`.
    pub tool: PathBuf,
    /// The digest, such as `sha256`.
    pub hash: String,
    /// A PEM file with the private key, or a `pkcs11:` URI.
    pub key: OsString,
    /// A file with the key's X.509 certificate, as DER or PEM.
    pub certificate: PathBuf,
}

/// Why a module was not signed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum SignError {
    #[error("cannot sign the module: {}: {error}", path.display())]
    File { path: PathBuf, error: io::Error },
    #[error("{} has not signed the module: {said}", tool.display())]
    Tool { tool: PathBuf, said: String },
}

fn at(path: &Path) -> impl FnOnce(io::Error) -> SignError {
    move |error| SignError::File { path: path.into(), error }
}

impl Signer {
    /// The `sign-file` that comes with the headers of a kernel release under `root`.
    pub fn find_tool(root: &Path, release: &str) -> Option<PathBuf> {
        let headers = [
            format!("usr/src/linux-headers-{release}"),
            format!("usr/src/kernels/{release}"),
            format!("lib/modules/{release}/build"),
        ];
        // Debian names its tools by a release without the flavour.
        let stems = release.rmatch_indices(['-', '.']).map(|(end, _)| &release[..end]);
        let folders =
            headers.into_iter().chain(stems.map(|it| format!("usr/lib/linux-kbuild-{it}")));
        folders.map(|folder| root.join(folder).join("scripts/sign-file")).find(|it| it.is_file())
    }

    /// The digest that a kernel's configuration names for modules.
    pub fn hash_in(config: &str) -> Option<&str> {
        config
            .lines()
            .find_map(|line| line.strip_prefix("CONFIG_MODULE_SIG_HASH=\"")?.strip_suffix('"'))
    }

    /// Returns the module with a signature after it.
    pub fn sign(&self, module: &[u8]) -> Result<Vec<u8>, SignError> {
        // The tool's own words for a missing file are obscure.
        let is_file = !self.key.as_encoded_bytes().starts_with(b"pkcs11:");
        for path in is_file.then_some(self.key.as_ref()).into_iter().chain([&*self.certificate]) {
            fs::metadata(path).map_err(at(path))?;
        }
        let folder = tempfile::tempdir().map_err(at(&std::env::temp_dir()))?;
        let file = folder.path().join("module.ko");
        fs::write(&file, module).map_err(at(&file))?;
        let mut tool = Command::new(&self.tool);
        tool.args(["--", &self.hash]).arg(&self.key).arg(&self.certificate).arg(&file);
        let output = tool.stdin(Stdio::null()).output().map_err(at(&self.tool))?;
        let signed = fs::read(&file).map_err(at(&file))?;
        let signature = signed.strip_prefix(module).unwrap_or_default();
        if output.status.success() && signature.ends_with(MARKER) {
            return Ok(signed);
        }
        let said = String::from_utf8_lossy(&output.stderr);
        let said = said.split_whitespace().collect::<Vec<_>>().join(" ");
        let said = if said.is_empty() { output.status.to_string() } else { said };
        Err(SignError::Tool { tool: self.tool.clone(), said })
    }
}
