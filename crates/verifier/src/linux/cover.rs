//! Whether a checkpoint stands for a later state at the same instruction.

use kopsc_isa::Reg;
use kopsc_platform::Linux;

use super::history::CheckpointId;
use super::path::{Path, Place, Reach, Tag, number};
use super::walk::Walk;
use crate::domain::Scalar;
use crate::state::{Identity, Pointer, Region, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Match {
    /// In what the checkpoint's paths needed, all of which have ended.
    Needed,
    /// Every value lies within the checkpoint's.
    Within,
    /// Every value is the checkpoint's.
    Exact,
}

struct Cover<'a> {
    walk: &'a Walk<'a>,
    id: CheckpointId,
    old: &'a Path,
    new: &'a Path,
    how: Match,
    /// Which of the later state's identities each of the checkpoint's stands for.
    renamed: Vec<(Identity, Identity)>,
}

impl Walk<'_> {
    pub(super) fn covers(&self, id: CheckpointId, old: &Path, new: &Path, how: Match) -> bool {
        let mut cover = Cover { walk: self, id, old, new, how, renamed: Vec::new() };
        old.has_calls_of(new)
            && (0..old.frames.len()).rev().all(|frame| cover.frame(frame))
            && cover.held()
    }
}

impl Cover<'_> {
    fn is_old_linux(&self) -> bool {
        self.walk.linux < Linux::V6_12
    }

    fn frame(&mut self, frame: usize) -> bool {
        let (old, new) = (&self.old.frames[frame], &self.new.frames[frame]);
        old.callback_runs <= new.callback_runs
            && (0..old.tags.len()).all(|index| self.place(Place { frame, index }))
    }

    fn held(&mut self) -> bool {
        let (old, new) = (&self.old.state.held, &self.new.state.held);
        old.len() == new.len()
            && old.iter().zip(new).all(|(old, new)| {
                old.resource == new.resource
                    && match old.is_lock() || old.is_callback() {
                        true => self.rename(old.identity, new.identity),
                        false => self.reference(old.identity, new.identity),
                    }
            })
    }

    fn rename(&mut self, old: Identity, new: Identity) -> bool {
        if old == Identity::ONLY || new == Identity::ONLY {
            return old == new;
        }
        let known = self.renamed.iter().find(|pair| pair.0 == old).map(|pair| pair.1 == new);
        known.unwrap_or_else(|| {
            self.renamed.push((old, new));
            true
        })
    }

    /// Linux 6.1 does not rename references.
    fn reference(&mut self, old: Identity, new: Identity) -> bool {
        if self.is_old_linux() { old == new } else { self.rename(old, new) }
    }

    fn place(&mut self, place: Place) -> bool {
        if self.how == Match::Needed && !self.walk.history.is_read(self.id, place) {
            return true;
        }
        let tags = [self.old.tag(place), self.new.tag(place)];
        let is_loose = self.how == Match::Needed;
        if tags[0].zeros & !tags[1].zeros != 0 || !is_loose && tags[0].zeros != tags[1].zeros {
            return false;
        }
        match (self.old.content(place), self.new.content(place)) {
            (None, new) => is_loose || new.is_none(),
            (Some((size, old)), Some((new_size, new))) => {
                (size == new_size || is_loose && size < new_size)
                    && self.value(old, new, tags, place.index >= Reg::COUNT)
            }
            // Bytes that are not tracked are as good as a spill of any number.
            (Some((8, old)), None) if is_loose && !self.is_old_linux() && tags[1].zeros == 0 => {
                place.index < self.new.frames[place.frame].tags.len()
                    && self.value(old, &Scalar::ANY.into(), [tags[0], Tag::default()], true)
            }
            (Some(_), None) => false,
        }
    }

    fn value(&mut self, old: &Value, new: &Value, tags: [Tag; 2], is_spill: bool) -> bool {
        match (old, new) {
            (Value::Unset, _) => self.how == Match::Needed && !is_spill || *new == Value::Unset,
            (Value::Pointer(old), Value::Pointer(new)) => self.pointer(old, new, tags),
            _ => number(old).zip(number(new)).is_some_and(|(old, new)| self.number(old, new, tags)),
        }
    }

    fn includes(&self, old: &Scalar, new: &Scalar) -> bool {
        if self.how == Match::Exact { old == new } else { old.includes(new) }
    }

    fn number(&mut self, old: &Scalar, new: &Scalar, [was, is]: [Tag; 2]) -> bool {
        if self.how == Match::Needed && !self.walk.history.is_precise(self.id, was.source) {
            return true;
        }
        self.includes(old, new)
            && match was.link.filter(|_| !self.is_old_linux()) {
                // A number with no link is like no other.
                Some(link) => {
                    let lone = Identity(u32::MAX - self.renamed.len() as u32);
                    was.step == is.step && self.rename(link, is.link.unwrap_or(lone))
                }
                None => self.how != Match::Exact || self.is_old_linux() || is.link.is_none(),
            }
    }

    fn pointer(&mut self, old: &Pointer, new: &Pointer, [was, is]: [Tag; 2]) -> bool {
        let reaches = match (was.range, is.range) {
            (Reach::Bytes(old), Reach::Bytes(new)) if self.how != Match::Exact => old <= new,
            (old, new) => old == new,
        };
        let has_identity = old.nullable
            || match old.region {
                Region::Packet => !self.is_old_linux() || old.identity != Identity::ONLY,
                Region::Resident(_) => false,
                Region::Value(map) => {
                    let fields = self.walk.subject.object.maps[map].fields.as_deref();
                    !self.is_old_linux() && fields.is_ok_and(|fields| !fields.is_empty())
                }
                region => matches!(region, Region::Object { .. }),
            };
        let is_owned = !matches!(old.region, Region::Value(_) | Region::Slice(_));
        (old.region, old.nullable) == (new.region, new.nullable)
            && (was.fixed, was.anchor, was.is_drained) == (is.fixed, is.anchor, is.is_drained)
            && reaches
            && self.includes(&old.offset.scalar, &new.offset.scalar)
            && (!has_identity || self.rename(old.identity, new.identity))
            && (!is_owned || self.reference(old.owner, new.owner))
    }
}
