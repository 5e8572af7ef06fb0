//! What usually mends each kind of fault, for a finding that has no better advice of its own.

use crate::{ErrorCode, Finding};

pub(super) fn advise(finding: &mut Finding) {
    let remedy = match finding.code {
        ErrorCode::Malformed => {
            "rebuild the object; a call that never returns, such as a panic, must still be followed by a return"
        }
        ErrorCode::ContextAccess => {
            "use only the fields that this type of program has, each by its name, and change the section if it is the wrong type"
        }
        ErrorCode::Forbidden => {
            "work on a copy in a local variable, or change the flags or the `const` of the declaration"
        }
        ErrorCode::Atomic => {
            "use an aligned 4-byte or 8-byte field of a map value, a global or a local variable"
        }
        ErrorCode::Managed => {
            "use the fields around it one by one, and leave this one to its helpers"
        }
        ErrorCode::KernelAccess => {
            "read whole members of the struct by name, or copy the bytes with `bpf_probe_read_kernel`"
        }
        ErrorCode::NotAPointer => {
            "pass it to the helper that is made for it, rather than reading or writing through it"
        }
        ErrorCode::Stale => {
            "copy what you need first, or move this use before the point at which the pointer ends"
        }
        ErrorCode::Untrusted => {
            "keep every use between `bpf_rcu_read_lock` and `bpf_rcu_read_unlock`, or take a reference"
        }
        ErrorCode::Argument => {
            "compare the call with the function's prototype, and pass the value unchanged from where it came"
        }
        ErrorCode::Helper => "leave the call out, or move it to a program of a type that has it",
        ErrorCode::CallDepth => {
            "turn recursion into a loop, and mark small functions `__always_inline`"
        }
        ErrorCode::Sleep => "move the call to where nothing is held",
        ErrorCode::Lock => {
            "take and release one lock through one pointer, and touch only plain data in between"
        }
        ErrorCode::NotHeld => {
            "give back only what this function has acquired, and only once on each path"
        }
        _ => return,
    };
    finding.help.get_or_insert_with(|| remedy.into());
}
