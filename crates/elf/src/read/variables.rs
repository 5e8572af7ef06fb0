//! Where the variables that BTF describes lie in their sections.

use std::collections::HashMap;

use kopsc_btf::{Btf, Kind, Linkage, Variable};

use super::Result;
use super::file::{File, Section, SectionIndex};

pub(super) struct Variables<'a> {
    btf: &'a Btf,
    offsets: HashMap<(SectionIndex, &'a str), u64>,
}

impl<'a> Variables<'a> {
    pub fn new(file: &File<'a>, btf: &'a Btf) -> Self {
        let symbols = file.symbols.iter().filter(|symbol| symbol.is_variable);
        Self { btf, offsets: symbols.map(|s| ((s.section, s.name), s.offset)).collect() }
    }

    /// The variables of a section by ascending offset, if BTF describes it.
    ///
    /// A compiler leaves the section's size 0 and the offsets to the symbols. A linker fills in
    /// both, and may bring together static variables that have one name.
    pub fn of(&self, section: &Section) -> Result<Option<Vec<Variable<'a>>>> {
        let described = self.btf.find(section.name, |kind| matches!(kind, Kind::Section { .. }));
        let Some((_, described)) = described else { return Ok(None) };
        let mut variables = Vec::new();
        for mut variable in self.btf.variables(&described)? {
            let linkage = self.btf.get(variable.id)?.linkage();
            let is_placed = described.kind != Kind::Section { size: 0 };
            match self.offsets.get(&(section.index, variable.name)) {
                _ if linkage == Some(Linkage::Extern) => continue,
                Some(&offset) if !is_placed => {
                    variable.offset = offset.try_into().unwrap_or(u32::MAX);
                }
                None if !is_placed && linkage != Some(Linkage::Static) => continue,
                _ => {}
            }
            variables.push(variable);
        }
        variables.sort_by_key(|variable| variable.offset);
        Ok(Some(variables))
    }
}
