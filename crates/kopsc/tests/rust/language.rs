//! Each function of `fixtures/rust` does on every engine what it does on the host, and panics at the
//! same line.

#[path = "../../../../fixtures/rust/src/owning.rs"]
mod owning;
#[path = "../../../../fixtures/rust/src/plain.rs"]
mod plain;

use std::cell::Cell;
use std::panic;
use std::sync::Once;

use crate::{LEVELS, Outcome, TX, name_of, object, run};

thread_local! {
    static PANICKED_AT: Cell<Option<Outcome>> = const { Cell::new(None) };
}

fn on_the_host(function: fn(&mut [u8]) -> u64, mut packet: Vec<u8>) -> Outcome {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let usual = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            let place = info.location().unwrap();
            PANICKED_AT.set(Some(Outcome::Cancelled(
                "panic".into(),
                name_of(place.file()),
                place.line().into(),
            )));
            usual(info);
        }));
    });
    let outcome = panic::catch_unwind(move || {
        let result = function(&mut packet[8..]);
        packet[..8].copy_from_slice(&result.to_le_bytes());
        Outcome::Returned(TX, packet)
    });
    outcome.unwrap_or_else(|_| PANICKED_AT.take().unwrap())
}

fn packets() -> Vec<Vec<u8>> {
    let mut rng = fastrand::Rng::with_seed(1);
    let texts: [&[u8]; 8] = [
        b"123 set  a key\tand more than twenty bytes  \r\n",
        b"+42 words",
        b"((((((( deep",
        b"\xc8 too large",
        b"\x02\x00\x01 zero",
        b"\x02\x03\x7f far",
        b"\x01\x02\x04nospace",
        "\u{e9}7 and \u{20ac}".as_bytes(),
    ];
    let noise = [6, 7, 31, 64, 300].map(|len| Vec::from_iter((0..len).map(|_| rng.u8(..))));
    texts
        .into_iter()
        .chain(noise.iter().map(Vec::as_slice))
        .map(|it| [&[0; 8], it].concat())
        .collect()
}

fn agrees(file: &str, name: &str, function: fn(&mut [u8]) -> u64) {
    let (object, packets) = (object("fixtures/rust", file), packets());
    let expected = Vec::from_iter(packets.iter().map(|it| on_the_host(function, it.clone())));
    assert!(expected.iter().any(|it| matches!(it, Outcome::Returned(..))));
    for level in LEVELS {
        let outcomes = run(&object, &[level, "--program", name], &packets);
        for ((outcome, expected), packet) in outcomes.iter().zip(&expected).zip(&packets) {
            assert_eq!(outcome, expected, "{level} on {}", packet.escape_ascii());
        }
    }
}

macro_rules! cases {
    ($file:ident: $($name:ident)*) => {$(
        #[test]
        fn $name() {
            agrees(stringify!($file), stringify!($name), $file::$name);
        }
    )*};
}

cases!(plain: sum backwards index words windows chunks uneven zip reverse copies options trim);
cases!(plain: histogram search parse collatz asserts nesting fibonacci overlaps checked);
cases!(owning: vector queue ordered tree names);
