//! Bounds-checked reads, and the header that `.BTF` and `.BTF.ext` share.

use std::ops::Range;

use crate::Error;

const MAGIC: u16 = 0xeb9f;

/// The order of the bytes in a word.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Order {
    Little,
    Big,
}

impl Order {
    /// The order that a header's magic number shows.
    pub fn of(bytes: &[u8]) -> Result<Self, Error> {
        let &[a, b, version] = bytes.first_chunk().ok_or(Error::Truncated)?;
        match version {
            _ if ![[a, b], [b, a]].contains(&MAGIC.to_le_bytes()) => Err(Error::BadMagic),
            1 if [a, b] == MAGIC.to_le_bytes() => Ok(Self::Little),
            1 => Ok(Self::Big),
            _ => Err(Error::UnknownVersion(version)),
        }
    }

    /// The word with this index.
    pub fn word(self, bytes: &[u8], index: usize) -> Result<u32, Error> {
        let word = bytes.get(index * 4..).and_then(|rest| rest.first_chunk());
        match word {
            Some(&word) if self == Self::Little => Ok(u32::from_le_bytes(word)),
            Some(&word) => Ok(u32::from_be_bytes(word)),
            None => Err(Error::Truncated),
        }
    }

    /// Where the part lies that the header's `index`th offset and length describe. A header that
    /// is too old to have them describes an empty one.
    pub fn part(self, bytes: &[u8], index: usize) -> Result<Range<usize>, Error> {
        let header = bytes.get(..self.word(bytes, 1)? as usize).ok_or(Error::Truncated)?;
        let [Ok(offset), Ok(len)] = [2, 3].map(|at| self.word(header, at + index * 2)) else {
            return Ok(0..0);
        };
        let start = header.len() + offset as usize;
        let part = start..start + len as usize;
        if part.end <= bytes.len() { Ok(part) } else { Err(Error::Truncated) }
    }
}

/// The `N` little-endian words of each entry of a table.
pub(crate) fn entries<const N: usize>(
    table: &[u8],
) -> impl ExactSizeIterator<Item = [u32; N]> + Clone {
    table.chunks_exact(N * 4).map(words)
}

/// The first `N` little-endian words of a record that is known to have them.
pub(crate) fn words<const N: usize>(record: &[u8]) -> [u32; N] {
    let words = &record.as_chunks().0[..N];
    std::array::from_fn(|index| u32::from_le_bytes(words[index]))
}

/// Turns big-endian `.BTF` little-endian. Past the magic number, all but the strings is words.
pub(crate) fn swap(bytes: &mut [u8], types: Range<usize>) -> Result<(), Error> {
    let header = Order::Big.word(bytes, 1)? as usize;
    bytes[..2].reverse();
    for part in [4..header, types] {
        let part = bytes.get_mut(part).ok_or(Error::Truncated)?;
        part.chunks_exact_mut(4).for_each(<[u8]>::reverse);
    }
    Ok(())
}
