//! Runs programs in user space, without root.
//!
//! A [`Machine`] stands for the kernel: it holds an object's maps, its [`Heap`] and one packet,
//! cancels runs, and has one CPU and a loopback device.
//! The [`Interpreter`] runs any bytecode on it and checks every access. An
//! [`Image`] runs verified native code on it. Both call the same helpers. The interpreter also
//! takes a [`Scenario`](kopsc_scenario::Scenario), which stands in for the rest of the kernel.
//!
//! ```
//! # use kopsc_runtime::{Interpreter, Machine};
//! let object = kopsc_elf::Object::from_text("length.s", "call xdp_get_buff_len\nexit")?;
//! let mut machine = Machine::new(&object)?;
//! machine.set_packet(&[0; 60])?;
//! assert_eq!(Interpreter::new(&object.programs[0])?.run(&mut machine)?, 60);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![allow(unsafe_code)]

mod branches;
mod cancel;
mod clock;
mod context;
mod error;
mod heap;
mod held;
mod helpers;
mod image;
mod interpreter;
mod machine;
mod maps;
mod packet;
mod pages;
mod skb;
mod sockets;
mod stubs;

pub use branches::BranchCounter;
pub use cancel::{DEFAULT_TIME_LIMIT, Ending};
pub use error::{BadScenario, Errno, Error, Fault, FaultKind, Lacking, NoMemory, Region};
pub use heap::Heap;
pub use helpers::caller::Caller;
pub use helpers::redirect::{Destination, MAX_COPIES, Redirect, Way};
pub use helpers::serves_native_call;
pub use image::{Image, Timed};
pub use interpreter::{Interpreter, Registers};
pub use machine::{MAX_MAP_BYTES, Machine, Record};
pub use maps::{Map, holds_sockets};
pub use packet::{BadPacket, MAX_PACKET, MIN_PACKET, check_packet, check_packet_for};
pub use sockets::{BadSocket, Protocol, Socket};
