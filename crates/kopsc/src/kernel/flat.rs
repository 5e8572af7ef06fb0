//! Finds the parts of an ARM64 `Image`. It is the kernel as it lies in memory, with no sections or
//! symbols, so each part is known by its form.

use memchr::memmem;

use super::image::{Exports, text, word};

/// The bytes of an export: the distances to its value, its name and its namespace.
pub(super) const EXPORT_BYTES: usize = 12;
/// Far more than the tables of exports and their names take together.
const EXPORTS_REACH: usize = 4 << 20;
/// A name that every kernel with modules exports.
const ANCHOR: &[u8] = b"param_ops_bool\0";
/// More than a kernel has of that name.
const MAX_ANCHORS: usize = 16;

/// The kernel's own BTF. Any other in the image is that of a small program that is built in.
pub(super) fn btf(image: &[u8]) -> Option<&[u8]> {
    /// The magic number, version 1, a header of 24 bytes, and types that follow it at once.
    const START: &[u8] = b"\x9f\xeb\x01\0\x18\0\0\0\0\0\0\0";
    let blobs = memmem::find_iter(image, START).filter_map(|start| {
        let [types, strings_at, strings] = [12, 16, 20].map(|field| word(image, start + field));
        let size = 24 + types.filter(|_| types == strings_at)? as usize + strings? as usize;
        image[start..].get(..size)
    });
    blobs.max_by_key(|blob| blob.len())
}

/// Where the distance at `field` leads.
fn follow(image: &[u8], field: usize) -> Option<usize> {
    field.checked_add_signed(word(image, field)? as i32 as isize)
}

/// The places of an export's name and namespace, if both are texts that lie a little after it.
fn strings(image: &[u8], entry: usize) -> Option<[usize; 2]> {
    let string = |field| {
        let at =
            follow(image, field).filter(|at| (field + 4..field + EXPORTS_REACH).contains(at))?;
        let bytes = image.get(at..)?.iter().take(512);
        let end = bytes.copied().find(|byte| !byte.is_ascii_graphic());
        (end == Some(0)).then_some(at)
    };
    Some([string(entry + 4).filter(|&name| image[name] != 0)?, string(entry + 8)?])
}

/// The linker puts all exports in one run, then any CRCs, one for each, and then the names.
pub(super) fn exports(image: &[u8]) -> Option<Exports<'_>> {
    memmem::find_iter(image, ANCHOR).take(MAX_ANCHORS).find_map(|name| {
        let mut entries = (name.saturating_sub(EXPORTS_REACH)..=name & !3).rev().step_by(4);
        exports_around(image, entries.find(|&entry| follow(image, entry + 4) == Some(name))?)
    })
}

fn exports_around(image: &[u8], entry: usize) -> Option<Exports<'_>> {
    let is_export = |&entry: &usize| strings(image, entry).is_some();
    let start = (0..=entry).rev().step_by(EXPORT_BYTES).take_while(is_export).last()?;
    let entries = (start..).step_by(EXPORT_BYTES).map_while(|entry| strings(image, entry));
    let entries: Vec<[usize; 2]> = entries.collect();
    let end = start + entries.len() * EXPORT_BYTES;
    let crcs = image.get(end..*entries.as_flattened().iter().min()?)?;
    if !crcs.is_empty() && crcs.len() != entries.len() * 4 {
        return None;
    }
    let export = |(index, [name, _]): (usize, [usize; 2])| {
        Some((text(&image[name..])?, word(crcs, index * 4)))
    };
    entries.into_iter().enumerate().map(export).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Some other bytes, three exports, this many CRCs, and the names.
    fn image(crcs: usize) -> Vec<u8> {
        let (start, names) = (40, b"\0memcpy\0param_ops_bool\0");
        let strings = start + 3 * EXPORT_BYTES + 4 * crcs;
        let mut words = vec![0xdead_beef_u32; start / 4];
        // The linker keeps one copy of a name that ends another.
        for name in [1, 8, 18] {
            let entry = words.len() * 4;
            words.extend([0, strings + name - entry - 4, strings - entry - 8].map(|n| n as u32));
        }
        words.extend((0xf000_0000..).take(crcs));
        words.into_iter().flat_map(u32::to_le_bytes).chain(*names).collect()
    }

    #[test]
    fn exports_are_found_only_with_a_crc_for_each_or_for_none() {
        let crcs = |image: &[u8]| {
            exports(image).map(|found| ["memcpy", "param_ops_bool", "bool"].map(|name| found[name]))
        };
        assert_eq!(crcs(&image(3)), Some([0xf000_0000, 0xf000_0001, 0xf000_0002].map(Some)));
        assert_eq!(crcs(&image(0)), Some([None; 3]));
        assert_eq!(crcs(&image(2)), None);
        let whole = image(3);
        assert!((0..whole.len()).all(|len| exports(&whole[..len]).is_none()));
    }

    #[test]
    fn the_largest_whole_btf_is_the_kernels() {
        let blob = |strings: u32| {
            let header = [0x0001_eb9f, 24, 0, 8, 8, strings].map(u32::to_le_bytes);
            [header.as_flattened(), &[1; 8], &vec![0; strings.min(99) as usize]].concat()
        };
        assert_eq!(btf(&[blob(1), blob(5), blob(2), blob(1000)].concat()), Some(&blob(5)[..]));
    }
}
