//! Maps, as user space sees them. fixtures/runtime holds their helpers to the kernel's results.

use std::collections::BTreeMap;

use kopsc_elf::Object;
use kopsc_runtime::{Errno, Error, Interpreter, Machine};

fn machine(text: &str) -> Result<(Machine, Interpreter), Error> {
    let object = Object::from_text("test", &format!("{}\nexit", text.replace(';', "\n"))).unwrap();
    Ok((Machine::new(&object)?, Interpreter::new(&object.programs[0])?))
}

#[test]
fn a_hash_map_follows_a_model_at_every_key_size() {
    for size in [1, 4, 7, 8, 13, 16, 17, 40] {
        let (mut machine, _) = machine(&format!(".map m hash key={size} value=4 max=20")).unwrap();
        let (map, mut model, mut random) = (machine.map("m").unwrap(), BTreeMap::new(), 1_u32);
        for _ in 0..5000 {
            random = random.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
            let value = random.to_be_bytes();
            let mut key = vec![0; size];
            key[usize::from(value[0]) % size] = value[1] % 32;
            if value[2] % 3 == 0 {
                assert_eq!(map.delete(&key), model.remove(&key).map(drop).ok_or(Errno::ENOENT));
            } else if model.len() == 20 && !model.contains_key(&key) {
                assert_eq!(map.update(&key, &value, 0), Err(Errno::E2BIG));
            } else {
                assert_eq!(map.update(&key, &value, 0), Ok(()));
                model.insert(key, value.to_vec());
            }
        }
        assert_eq!(map.entries(), Vec::from_iter(model));
    }
}

#[test]
fn an_lru_map_keeps_what_is_in_use() {
    let (mut machine, _) = machine(".map m lru_hash key=1 value=1 max=4").unwrap();
    let map = machine.map("m").unwrap();
    for key in 0..100 {
        map.update(&[key], &[key], 0).unwrap();
        assert_eq!(map.get(&[0]), Some(&[0][..]));
    }
    assert_eq!(map.entries().len(), 4);
    assert_eq!(map.get(&[99]), Some(&[99][..]));
}

#[test]
fn a_value_stays_memory_after_its_delete() {
    let key = "lddw %r1, map m; mov %r2, %r10; add %r2, -1";
    let text = format!(
        ".map m hash key=1 value=1 max=1; {key}; call map_lookup_elem; mov %r6, %r0; \
         {key}; call map_delete_elem; ldxb %r0, [%r6+0]"
    );
    let (mut machine, program) = machine(&text).unwrap();
    machine.map("m").unwrap().update(&[0], &[42], 0).unwrap();
    assert_eq!(program.run(&mut machine), Ok(42));
    assert_eq!(machine.map("m").unwrap().entries(), []);
}

#[test]
fn changes_are_checked() {
    let text =
        ".map m array key=4 value=8 max=1 lock=4; .rodata r 01; .map d devmap key=4 value=4 max=2";
    let (mut machine, _) = machine(text).unwrap();
    assert_eq!(machine.map("r").unwrap().update(&[0; 4], &[2], 0), Err(Errno::EPERM));
    assert_eq!(machine.map("d").unwrap().update(&[2, 0, 0, 0], &[1; 4], 0), Err(Errno::E2BIG));
    let map = machine.map("m").unwrap();
    assert_eq!(map.update(&[0; 3], &[1; 8], 0), Err(Errno::EINVAL));
    assert_eq!(map.update(&[0; 4], &[1; 7], 0), Err(Errno::EINVAL));
    assert_eq!(map.update(&[0; 4], &[1; 8], 0), Ok(()));
    assert_eq!(map.get(&[0; 4]), Some(&[1, 1, 1, 1, 0, 0, 0, 0][..]), "the lock is not copied");
}

#[test]
fn a_redirect_finds_a_device_that_user_space_set() {
    let text = ".map d devmap key=4 value=4 max=2; lddw %r1, map d; mov %r2, 1; mov %r3, 2; call redirect_map";
    let (mut machine, program) = machine(text).unwrap();
    assert_eq!(program.run(&mut machine), Ok(2));
    machine.map("d").unwrap().update(&[1, 0, 0, 0], &[1, 0, 0, 0], 0).unwrap();
    assert_eq!(program.run(&mut machine), Ok(4));
}

#[test]
fn records_come_out_whole_as_the_ring_wraps() {
    let text = ".map r ringbuf max=4096; ldxw %r2, [%r1+0]; lddw %r1, map r; mov %r3, 1001; \
                mov %r4, 0; call ringbuf_output";
    let (mut machine, program) = machine(text).unwrap();
    for round in 0..20 {
        let packet: Vec<u8> = (0..1001).map(|i| (i + round) as u8).collect();
        machine.set_packet(&packet).unwrap();
        let results = [(); 5].map(|()| program.run(&mut machine).unwrap() as i64);
        assert_eq!(results, [0, 0, 0, 0, -11]);
        let records: Vec<_> = machine.drain_records().into_iter().map(|r| r.bytes).collect();
        assert_eq!(records, vec![packet; 4]);
    }
}

#[test]
fn a_perf_event_carries_the_start_of_the_packet() {
    let text = ".map e perf_event_array key=4 value=4; stb [%r10-1], 9; lddw %r2, map e; \
                lddw %r3, 0x3ffffffff; mov %r4, %r10; add %r4, -1; mov %r5, 1; call perf_event_output";
    let (mut machine, program) = machine(text).unwrap();
    machine.set_packet(b"an Ethernet frame").unwrap();
    assert_eq!(program.run(&mut machine), Ok(0));
    assert_eq!(machine.drain_records()[0].bytes, b"\x09an ");
}

#[test]
fn maps_that_cannot_exist_are_refused() {
    for (declaration, cause) in [
        ("array key=4 value=4294967295 max=4294967295", "limit of 2 GiB"),
        ("percpu_array key=4 value=8 max=200000000", "limit of 2 GiB"),
        ("ringbuf max=4294967295", "limit of 2 GiB"),
        ("array key=8 value=4 max=1", "4 bytes"),
        ("hash key=4 value=4 max=0", "`max_entries` is 0"),
        ("hash key=4 value=4 max=1 lock=2", "spin lock"),
        ("lpm_trie key=8 value=4 max=1", "NO_PREALLOC"),
    ] {
        let message = machine(&format!(".map m {declaration}")).err().unwrap().to_string();
        assert!(message.contains("`m`") && message.contains(cause), "{message}");
    }
}
