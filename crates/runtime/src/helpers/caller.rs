//! Helpers that tell a system-call filter of the calling thread, and keep its values.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use kopsc_isa::{HelperId, MapId};
use kopsc_platform::helpers as id;

use super::{Function, bytes, map_of, status};
use crate::Errno;

/// `BPF_LOCAL_STORAGE_GET_F_CREATE`.
const CREATE: u64 = 1;

/// Who makes a system call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Caller {
    pub process: u32,
    pub thread: u32,
}

/// The values of task-storage maps, by thread.
#[derive(Debug, Default)]
pub(crate) struct Threads {
    pub caller: Caller,
    pub values: HashMap<u32, HashMap<MapId, Box<[u64]>>>,
    /// Those that this run has deleted, and may still point to.
    pub deleted: Vec<Box<[u64]>>,
}

impl Threads {
    fn own(&mut self) -> &mut HashMap<MapId, Box<[u64]>> {
        self.values.entry(self.caller.thread).or_default()
    }
}

pub(crate) fn find(helper: HelperId) -> Option<Function> {
    Some(match helper {
        id::GET_CURRENT_PID_TGID => ids,
        id::TASK_STORAGE_GET => get,
        id::TASK_STORAGE_DELETE => delete,
        _ => return None,
    })
}

helpers! {
    fn ids(machine) {
        let Caller { process, thread } = machine.threads.caller;
        u64::from(process) << 32 | u64::from(thread)
    }

    fn no_task(_) {
        0
    }

    fn get(machine, map, _task, first, flags) {
        let size = map_of(machine, map).def().value_size;
        let value = match machine.threads.own().entry(MapId(map as u32)) {
            Entry::Occupied(known) if flags & !CREATE == 0 => known.into_mut(),
            Entry::Vacant(new) if flags == CREATE => {
                let mut value = vec![0; size.div_ceil(8) as usize];
                // SAFETY: the helpers' contract.
                let first = unsafe { bytes(first, if first == 0 { 0 } else { size }) };
                for (word, part) in value.iter_mut().zip(first.chunks(8)) {
                    *word = part.iter().rfold(0, |sum, &byte| sum << 8 | u64::from(byte));
                }
                new.insert(value.into())
            }
            _ => return 0,
        };
        value.as_mut_ptr() as u64
    }

    fn delete(machine, map) {
        let value = machine.threads.own().remove(&MapId(map as u32));
        status(value.map(|value| machine.threads.deleted.push(value)).ok_or(Errno::ENOENT))
    }
}
