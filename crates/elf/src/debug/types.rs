//! The little of a variable's type that names its parts.

use std::sync::Arc;

use gimli::UnitOffset;

use super::parse::{Entry, UnitReader};

/// Types inside types are followed this far.
const MAX_DEPTH: usize = 24;

/// The shape of a type.
#[derive(Clone, Debug, Default)]
pub struct Layout {
    /// Its size in bytes, or 0 if unknown.
    pub size: u64,
    /// What it points to. A pointer inside a struct has none, so that types end.
    pub target: Option<Arc<Layout>>,
    /// The offset, name and type of each member. The name may be "".
    members: Vec<(u64, Arc<str>, Arc<Layout>)>,
    /// How deeply its members nest.
    height: usize,
}

impl Layout {
    /// The member that holds `size` bytes at `offset`, such as `addresses.source`.
    pub fn member(&self, offset: u64, size: u64) -> Option<String> {
        let holds = |(start, _, layout): &&(u64, _, Arc<Self>)| {
            *start <= offset && (offset - start).saturating_add(size) <= layout.size
        };
        let (start, name, layout) = self.members.iter().find(holds)?;
        match layout.member(offset - start, size) {
            Some(inner) if name.is_empty() => Some(inner),
            Some(inner) => Some(format!("{name}.{inner}")),
            None => (!name.is_empty()).then(|| name.to_string()),
        }
    }
}

impl<'a> UnitReader<'a> {
    /// The type of a variable.
    pub(super) fn layout(&mut self, variable: &Entry<'a>) -> Arc<Layout> {
        self.type_of(variable, true, MAX_DEPTH).unwrap_or_default()
    }

    fn type_of(&mut self, entry: &Entry, is_outer: bool, depth: usize) -> Option<Arc<Layout>> {
        let key = (reference(entry, gimli::DW_AT_type)?, is_outer);
        if let Some(known) = self.layouts.get(&key) {
            return Some(known.clone());
        }
        let layout = self.read_type(key.0, is_outer, depth.checked_sub(1)?).unwrap_or_default();
        self.layouts.insert(key, layout.clone());
        Some(layout)
    }

    fn read_type(&mut self, at: UnitOffset, is_outer: bool, depth: usize) -> Option<Arc<Layout>> {
        let mut tree = self.unit.unit.entries_tree(Some(at)).ok()?;
        let root = tree.root().ok()?;
        let entry = root.entry().clone();
        let size = number(&entry, gimli::DW_AT_byte_size).unwrap_or(0);
        let mut layout = Layout { size, ..Layout::default() };
        match entry.tag() {
            gimli::DW_TAG_pointer_type | gimli::DW_TAG_reference_type => {
                layout.size = 8;
                layout.target = is_outer.then(|| self.type_of(&entry, false, depth)).flatten();
            }
            gimli::DW_TAG_array_type => layout.size = self.type_of(&entry, false, depth)?.size,
            gimli::DW_TAG_structure_type | gimli::DW_TAG_union_type => {}
            _ if size == 0 => return self.type_of(&entry, is_outer, depth),
            _ => return Some(layout.into()),
        }
        let mut children = root.children();
        while let Some(child) = children.next().ok()? {
            self.spend(1)?;
            let child = child.entry();
            if child.tag() == gimli::DW_TAG_subrange_type {
                let last = || number(child, gimli::DW_AT_upper_bound)?.checked_add(1);
                let count = number(child, gimli::DW_AT_count).or_else(last).unwrap_or(0);
                layout.size = layout.size.saturating_mul(count);
            } else if child.tag() == gimli::DW_TAG_member
                // Several bit fields share a byte, so an offset names none of them.
                && number(child, gimli::DW_AT_bit_size).is_none()
            {
                let offset = number(child, gimli::DW_AT_data_member_location).unwrap_or(0);
                let name = self.name(child).unwrap_or_default();
                let ty = self.type_of(child, false, depth).filter(|ty| ty.height < MAX_DEPTH);
                layout.height = layout.height.max(ty.as_ref().map_or(0, |ty| ty.height + 1));
                layout.members.extend(ty.map(|ty| (offset, name, ty)));
            }
        }
        Some(layout.into())
    }
}

pub(super) fn number(entry: &Entry, name: gimli::DwAt) -> Option<u64> {
    entry.attr(name)?.udata_value()
}

pub(super) fn reference(entry: &Entry, name: gimli::DwAt) -> Option<UnitOffset> {
    match entry.attr_value(name)? {
        gimli::AttributeValue::UnitRef(offset) => Some(offset),
        _ => None,
    }
}
