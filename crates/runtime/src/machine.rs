//! All that a program sees of the kernel.

use std::hash::{BuildHasher, RandomState};
use std::io::Write;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use kopsc_elf::Object;
use kopsc_isa::{IdVec, MapId};
use kopsc_platform::{Hook, Layouts};
use kopsc_scenario::{Entry, Framing, Scenario};

use crate::cancel::Watch;
use crate::held::Held;
use crate::helpers::caller::Threads;
use crate::helpers::redirect::{SK_PASS, TC_ACT_REDIRECT};
use crate::maps::{self, Map};
use crate::packet::Packet;
use crate::skb::Skb;
use crate::sockets::Sockets;
use crate::stubs::Stubs;
use crate::{
    BadPacket, BadScenario, BranchCounter, Ending, Error, Heap, Lacking, MIN_PACKET, Redirect,
    Socket, check_packet_for,
};

/// The most memory that the maps of one object may need when they are full.
pub const MAX_MAP_BYTES: u64 = 2 << 30;

/// An object's maps and heap, and one packet. All but the packet persist from one run to the next.
pub struct Machine {
    /// Tells an [`Image`](crate::Image) its own machine.
    pub(crate) id: u64,
    pub(crate) layouts: Layouts,
    pub(crate) maps: IdVec<MapId, Map>,
    /// That of each program of the object. A program's number is its place here.
    pub(crate) hooks: Vec<Option<Hook>>,
    /// The programs that maps name and the object lacks, whose numbers follow.
    pub(crate) absent: Vec<String>,
    pub(crate) stubs: Stubs,
    /// The names of the sockets in maps.
    pub(crate) connections: Vec<String>,
    /// The programs that the run has entered by tail calls.
    pub(crate) chain: Vec<usize>,
    /// The one of them that is running.
    pub(crate) running: Option<usize>,
    pub(crate) packet: Packet,
    /// How the packet is framed, if it is in a socket buffer.
    pub(crate) framing: Option<Framing>,
    pub(crate) skb: Skb,
    /// Where the last redirect of a socket buffer aimed.
    pub(crate) target: Option<Redirect>,
    pub(crate) copies: Vec<Redirect>,
    pub(crate) heap: Option<Heap>,
    pub(crate) sockets: Sockets,
    pub(crate) threads: Threads,
    pub(crate) watch: Watch,
    /// Whether the object's programs can be cancelled.
    pub(crate) cancels: bool,
    pub(crate) held: Held,
    pub(crate) random: u64,
    pub(crate) trace: Box<dyn FnMut(&str)>,
    /// If it is set, the interpreter counts every conditional jump in it.
    pub branches: Option<BranchCounter>,
}

/// What a program sent to a ring buffer or a perf event array.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Record {
    pub map: MapId,
    pub bytes: Vec<u8>,
}

impl Machine {
    /// A machine for code that is compiled against the built-in layouts.
    pub fn new(object: &Object) -> Result<Self, Error> {
        Self::with_layouts(object, Layouts::built_in())
    }

    /// Creates the object's maps and heap. A map of a type that the runtime lacks is an error only for a
    /// program that uses it.
    pub fn with_layouts(object: &Object, layouts: Layouts) -> Result<Self, Error> {
        Self::with_maps(object, layouts, |_| true)
    }

    /// The same, and lacks every map that is not wanted, whatever its size or its flaws.
    pub fn with_maps(
        object: &Object,
        layouts: Layouts,
        is_wanted: impl Fn(MapId) -> bool,
    ) -> Result<Self, Error> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let mut total = 0;
        for (_, map) in object.maps.iter().filter(|&(id, _)| is_wanted(id)) {
            total = maps::footprint(&map.def).saturating_add(total);
            if total > MAX_MAP_BYTES {
                return Err(Error::MapsTooLarge(map.name.clone()));
            }
        }
        let mut machine = Self {
            hooks: object.programs.iter().map(|program| program.hook).collect(),
            absent: Vec::new(),
            stubs: Stubs::new(object, &layouts),
            connections: Vec::new(),
            chain: Vec::new(),
            running: None,
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            maps: object
                .maps
                .iter()
                .map(|(id, map)| Map::new(map, is_wanted(id), &layouts))
                .collect::<Result<_, _>>()?,
            packet: Packet::new(&layouts)?,
            framing: object.programs.first().and_then(|first| Framing::of_skb(first.hook?)),
            skb: Skb::default(),
            target: None,
            copies: Vec::new(),
            layouts,
            heap: object.heap.as_ref().map(Heap::new).transpose()?,
            sockets: Sockets::default(),
            threads: Threads::default(),
            watch: Watch::new(object)?,
            cancels: object.cancels(),
            held: Held::default(),
            branches: None,
            random: RandomState::new().hash_one(0),
            trace: Box::new(|line| drop(writeln!(std::io::stderr(), "{}", line.escape_debug()))),
        };
        machine.receive(&[0; MIN_PACKET]);
        machine.link_first_entries(object)?;
        Ok(machine)
    }

    /// Puts a packet in a fresh buffer: an Ethernet frame, or for `sk_skb` some bytes of a stream.
    /// Until then the packet is an Ethernet header of zeros.
    pub fn set_packet(&mut self, bytes: &[u8]) -> Result<(), BadPacket> {
        check_packet_for(self.framing, bytes).map(|()| self.receive(bytes))
    }

    fn receive(&mut self, bytes: &[u8]) {
        match self.framing {
            Some(framing) => self.skb.receive(&mut self.packet, framing, bytes),
            None => self.packet.set(bytes),
        }
    }

    /// Puts a scenario's entries into the maps, as user space would.
    pub fn fill_maps(&mut self, scenario: &Scenario) -> Result<(), BadScenario> {
        scenario.maps.iter().try_for_each(|entry| {
            self.insert(entry).map_err(|why| BadScenario(format!("map `{}`: {why}", entry.map)))
        })
    }

    fn insert(&mut self, entry: &Entry) -> Result<(), String> {
        let mut maps = self.maps.values_mut().iter_mut();
        let map = maps.find(|map| map.name() == entry.map).ok_or("the object has no such map")?;
        map.usable().map_err(|lacking| lacking.to_string())?;
        let (key_size, value_size) = (map.def().key_size as usize, map.def().value_size as usize);
        let key = entry.key.as_ref().map_or_else(|| vec![0; key_size], |key| key.0.clone());
        if key.len() != key_size {
            return Err(format!("its keys have {key_size} bytes, not {}", key.len()));
        }
        let is_array = map.def().map_type.storage().is_some();
        let first = map.get(&key).filter(|_| is_array);
        let mut value = first.map_or_else(|| vec![0; value_size], Vec::from);
        let too_long = |end| format!("its values have {value_size} bytes, not {end}");
        entry.value.apply(&mut value).map_err(too_long)?;
        map.update(&key, &value, 0).map_err(|errno| map.why(errno))
    }

    /// The packet as it is now, with an Ethernet header that the program did not see.
    pub fn packet(&self) -> &[u8] {
        let (data, hidden) = (self.packet.data(), self.framing.map_or(0, Framing::hidden_bytes));
        self.packet.page.bytes(data.start - hidden..data.end)
    }

    /// The fields of the socket buffer that a program can set and that are not 0, by their names.
    pub fn annotations(&self) -> Vec<(&'static str, u64)> {
        self.framing.map_or(Vec::new(), |_| self.skb.fields.annotations())
    }

    /// Where a program whose last run returned `verdict` has sent packets: the copies, of which
    /// the first [`MAX_COPIES`](crate::MAX_COPIES) are kept, and then the packet itself.
    pub fn redirects(&self, verdict: u64) -> impl Iterator<Item = &Redirect> {
        let sending = if self.framing == Some(Framing::Stream) { SK_PASS } else { TC_ACT_REDIRECT };
        let is_sent = u64::from(verdict as u32) == sending;
        self.copies.iter().chain(self.target.as_ref().filter(|_| is_sent))
    }

    /// The metadata in front of the packet.
    pub fn metadata(&self) -> &[u8] {
        self.packet.page.bytes(self.packet.metadata())
    }

    /// The layouts by which the context is built.
    pub fn layouts(&self) -> &Layouts {
        &self.layouts
    }

    /// The map or the section of global data with this name, if the runtime can hold it.
    pub fn map(&mut self, name: &str) -> Option<&mut Map> {
        self.maps.values_mut().iter_mut().find(|map| map.name() == name && map.usable().is_ok())
    }

    /// The same, or why there is none.
    pub fn held_map(&mut self, name: &str) -> Result<&mut Map, Error> {
        let unknown = || Error::BadEntry { map: name.into(), why: "the object has none".into() };
        let id = self.map_named(name).ok_or_else(unknown)?;
        self.maps[id].usable()?;
        Ok(&mut self.maps[id])
    }

    pub(crate) fn map_named(&self, name: &str) -> Option<MapId> {
        self.maps.iter().find(|(_, map)| map.name() == name).map(|(id, _)| id)
    }

    /// `None` if the object has no such map.
    pub(crate) fn usable_map(&self, id: MapId) -> Option<Result<&Map, Lacking>> {
        self.maps.get(id).map(|map| map.usable().map(|()| map))
    }

    /// Takes the finished records out of every ring buffer and perf event array, oldest first.
    pub fn drain_records(&mut self) -> Vec<Record> {
        let maps = self.maps.ids().zip(self.maps.values_mut());
        maps.flat_map(|(id, map)| {
            map.drain().into_iter().map(move |bytes| Record { map: id, bytes })
        })
        .collect()
    }

    /// The heap, if the object has one.
    pub fn heap(&self) -> Option<&Heap> {
        self.heap.as_ref()
    }

    /// The same, for changing it.
    pub fn heap_mut(&mut self) -> Option<&mut Heap> {
        self.heap.as_mut()
    }

    /// Gives lookups a socket to find. There are none at first.
    pub fn add_socket(&mut self, socket: Socket) -> Result<(), Error> {
        Ok(self.sockets.add(socket, &self.layouts)?)
    }

    /// How many records, references and spin locks the last run still held at its end, and how many
    /// locks among the heap's variables are held by anyone.
    pub fn leaked(&self) -> u64 {
        self.held.count + self.heap.as_ref().map_or(0, Heap::held_locks)
    }

    /// Forgets what the last run left. The packet starts afresh if this hook frames it otherwise.
    pub(crate) fn begin(&mut self, hook: Hook) -> Result<(), Lacking> {
        let framing = Framing::of_skb(hook);
        if framing != self.framing {
            let bytes = self.packet().to_vec();
            check_packet_for(framing, &bytes)
                .map_err(|why| Lacking::Model(format!("this packet on `{hook}`: {why}")))?;
            self.framing = framing;
            self.receive(&bytes);
        }
        self.target = None;
        self.copies.clear();
        self.held = Held::default();
        self.sockets.forget_references();
        self.watch.ending = Ending::Returned;
        self.forget_tail_calls();
        Ok(())
    }

    pub(crate) fn forget_tail_calls(&mut self) {
        self.chain.clear();
        self.running = None;
    }

    /// Makes `bpf_get_prandom_u32` repeatable.
    pub fn seed(&mut self, seed: u64) {
        self.random = seed;
    }

    /// Sends each message of `bpf_trace_printk` to `sink`, and no longer to standard error.
    pub fn on_trace(&mut self, sink: impl FnMut(&str) + 'static) {
        self.trace = Box::new(sink);
    }
}

/// Cancellation.
impl Machine {
    /// Sets the processor time after which a run is cancelled. The interpreter counts steps instead.
    pub fn set_time_limit(&mut self, limit: Duration) {
        self.watch.set_limit(limit);
    }

    /// Says whether a cancellation stops its program, and all that share the heap. Otherwise each
    /// program's hook decides.
    pub fn stop_when_cancelled(&mut self, stops: bool) {
        self.watch.set_stops(stops);
    }

    /// How the last run ended. Of several in a row, the last that was cancelled counts.
    pub fn ending(&self) -> Ending {
        self.watch.ending
    }

    /// How many runs were cancelled so far.
    pub fn cancellations(&self) -> u64 {
        self.watch.cancellations
    }

    /// Whether a cancellation has stopped the program with this name.
    pub fn is_stopped(&self, program: &str) -> bool {
        self.watch.place_of(program).is_some_and(|place| self.watch.is_stopped(place))
    }

    /// For tests: makes every cancellation point poll, lets this many polls pass, and cancels the
    /// run at the next. Until then, time does not count. `None` takes that back.
    pub fn cancel_after_polls(&mut self, polls: Option<u64>) {
        self.watch.count_polls(polls);
    }
}
