//! Where the functions of a program or a library lie in its file.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::{env, fs, io};

use goblin::elf::section_header::SHN_UNDEF;
use goblin::elf::sym::STB_WEAK;
use goblin::elf::{Elf, Sym};

use super::about;
use super::target::Pattern;

struct Function {
    name: String,
    version: Option<String>,
    offset: u64,
    is_weak: bool,
}

pub struct Executable {
    pub path: PathBuf,
    /// The dynamic symbols, and then the others.
    tables: [Vec<Function>; 2],
}

impl Executable {
    /// A name without a slash is looked for where libraries or programs are.
    pub fn find(name: &str) -> io::Result<Self> {
        let candidates = if name.contains('/') { vec![PathBuf::new()] } else { folders(name) };
        let path = candidates.iter().map(|folder| folder.join(name)).find(|path| path.is_file());
        let path = path.ok_or_else(|| io::Error::other(format!("there is no file {name:?}")))?;
        let bytes = fs::read(&path).map_err(about(&path))?;
        let elf = Elf::parse(&bytes).map_err(|error| about(&path)(io::Error::other(error)))?;
        let dynamic = elf.dynsyms.iter().enumerate().filter_map(|(index, symbol)| {
            let name = elf.dynstrtab.get_at(symbol.st_name)?;
            Function::new(&elf, &symbol, name, || version(&elf, index))
        });
        let others = elf.syms.iter().filter_map(|symbol| {
            let (name, version) = split_version(elf.strtab.get_at(symbol.st_name)?);
            Function::new(&elf, &symbol, name, || version)
        });
        Ok(Self { tables: [dynamic.collect(), others.collect()], path })
    }

    /// The offset of `NAME`, `NAME@VERSION` or `NAME@@VERSION`. Weak symbols yield to others.
    pub fn function(&self, wanted: &str) -> io::Result<u64> {
        let (name, version) = split_version(wanted);
        let fits = |function: &&Function| {
            function.name == name && (version.is_none() || function.version.as_deref() == version)
        };
        for table in &self.tables {
            let found = || table.iter().filter(fits);
            let strong: BTreeSet<u64> = found().filter(|f| !f.is_weak).map(|f| f.offset).collect();
            if strong.len() > 1 {
                return Err(self.error("several functions named", wanted));
            }
            if let Some(offset) = strong.first().copied().or(found().next().map(|f| f.offset)) {
                return Ok(offset);
            }
        }
        Err(self.error("no function", wanted))
    }

    /// The offsets of the functions that match, once each.
    pub fn functions(&self, pattern: &Pattern) -> io::Result<Vec<u64>> {
        let found = self.tables.iter().flatten().filter(|function| pattern.matches(&function.name));
        let offsets: BTreeSet<u64> = found.map(|function| function.offset).collect();
        if offsets.is_empty() {
            return Err(self.error("no function that matches", pattern.text));
        }
        Ok(offsets.into_iter().collect())
    }

    fn error(&self, what: &str, name: &str) -> io::Error {
        io::Error::other(format!("{:?} has {what} `{}`", self.path, name.escape_debug()))
    }
}

impl Function {
    fn new<'a>(
        elf: &Elf,
        symbol: &Sym,
        name: &str,
        version: impl FnOnce() -> Option<&'a str>,
    ) -> Option<Self> {
        if !symbol.is_function() || symbol.st_shndx == SHN_UNDEF as usize {
            return None;
        }
        let section = elf.section_headers.get(symbol.st_shndx)?;
        Some(Self {
            name: name.into(),
            version: version().map(String::from),
            offset: symbol.st_value.checked_sub(section.sh_addr)?.checked_add(section.sh_offset)?,
            is_weak: symbol.st_bind() == STB_WEAK,
        })
    }
}

fn split_version(symbol: &str) -> (&str, Option<&str>) {
    match symbol.split_once('@') {
        Some((name, version)) => (name, Some(version.trim_start_matches('@'))),
        None => (symbol, None),
    }
}

fn version<'a>(elf: &Elf<'a>, symbol: usize) -> Option<&'a str> {
    let index = elf.versym.as_ref()?.get_at(symbol)?.version();
    let definition = elf.verdef.as_ref()?.iter().find(|definition| definition.vd_ndx == index)?;
    elf.dynstrtab.get_at(definition.iter().next()?.vda_name)
}

fn folders(name: &str) -> Vec<PathBuf> {
    let multiarch = format!("/lib/{}-linux-gnu", env::consts::ARCH);
    let (variable, fixed) = if name.ends_with(".so") || name.contains(".so.") {
        ("LD_LIBRARY_PATH", vec!["/usr/lib64", "/usr/lib", &multiarch, "/lib64", "/lib"])
    } else {
        ("PATH", vec!["/usr/bin", "/usr/sbin"])
    };
    let listed = env::var_os(variable).unwrap_or_default();
    let listed = env::split_paths(&listed).filter(|folder| !folder.as_os_str().is_empty());
    listed.chain(fixed.into_iter().map(PathBuf::from)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_picks_one_of_a_librarys_functions() {
        let library = Executable::find("libc.so.6").unwrap();
        let [old, new] = ["fmemopen@GLIBC_2.2.5", "fmemopen@@GLIBC_2.22"];
        assert_ne!(library.function(old).unwrap(), library.function(new).unwrap());
        assert_eq!(library.functions(&Pattern::new("fmemope?").unwrap()).unwrap().len(), 2);
        for (name, cause) in [("fmemopen", "several functions"), ("stdout", "no function")] {
            assert!(library.function(name).unwrap_err().to_string().contains(cause));
        }
    }
}
