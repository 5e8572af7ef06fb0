//! The invariants of the tables of helpers and kfuncs, on which the verifier relies.

use kopsc_isa::HelperId;
use kopsc_platform::kfuncs::{self, Absent};
use kopsc_platform::rewrite::Rewrite;
use kopsc_platform::{Access, Arg, Helper, Hook, Link, MapType, Param, Ret, helpers};

fn hook(section: &str) -> Hook {
    Hook::of_section(section).unwrap()
}

fn id(name: &str) -> HelperId {
    helpers::by_name(name).unwrap()
}

fn hooks() -> impl Iterator<Item = Hook> {
    Hook::sections().map(|row| row.1)
}

fn rows() -> Vec<&'static Helper> {
    let for_maps = |hook| {
        let with = move |row: &Helper, ty| helpers::find_for_map(hook, row.id, ty).unwrap();
        let types = [MapType::HASH, MapType::SOCKMAP, MapType::BLOOM_FILTER];
        helpers::all(hook).flat_map(move |row| types.map(|ty| with(row, ty)))
    };
    hooks().flat_map(for_maps).chain(kfuncs::all()).collect()
}

/// The arguments of a row, as they are when they are not NULL.
fn arguments(row: &Helper) -> Vec<Arg> {
    row.args.iter().map(|arg| if let Arg::OrNull(inner) = arg { **inner } else { *arg }).collect()
}

#[test]
fn every_helper_has_a_row_or_a_reason() {
    for id in (1..=211).map(HelperId) {
        let is_covered = |hook| helpers::find(hook, id).is_some();
        let is_excused = |hook| helpers::unmodelled(hook, id).is_some();
        assert_ne!(hooks().any(is_covered), hooks().any(is_excused), "{:?}", helpers::name(id));
    }
    assert_eq!((helpers::name(HelperId(0)), helpers::name(HelperId(212))), (None, None));
    assert_eq!(helpers::find(Hook::XDP, HelperId(u32::MAX)), None);
}

#[test]
fn names_match_numbers_and_no_hook_has_two_rows() {
    for hook in hooks() {
        let rows: Vec<_> = helpers::all(hook).collect();
        rows.iter().for_each(|row| assert_eq!(helpers::name(row.id), Some(row.name())));
        rows.windows(2).for_each(|two| assert!(two[0].id.0 < two[1].id.0, "{hook}: {two:?}"));
    }
}

#[test]
fn sizes_follow_buffers() {
    for row in rows() {
        let args = arguments(row);
        assert!(args.len() <= 5, "{row:?}");
        for at in 0..=args.len() {
            let before = at.checked_sub(1).map(|at| args[at]);
            let is_sized =
                matches!(before, Some(Arg::Buffer(_) | Arg::BufferOrNull(_) | Arg::DynptrSource));
            assert_eq!(is_sized, matches!(args.get(at), Some(Arg::Size(_))), "{row:?}");
            match before {
                Some(Arg::BufferOrNull(_)) => assert_eq!(args[at], Arg::Size(0), "{row:?}"),
                Some(Arg::SliceBuffer) => assert_eq!(args[at], Arg::RecordSize, "{row:?}"),
                _ => {}
            }
        }
    }
}

#[test]
fn an_argument_comes_after_the_one_that_gives_it_meaning() {
    for row in rows() {
        let args = arguments(row);
        for (at, arg) in args.iter().enumerate() {
            let follows = |wanted: &dyn Fn(&Arg) -> bool| args[..at].iter().any(wanted);
            let is_sound = match *arg {
                Arg::Key | Arg::Value(_) => follows(&|arg| matches!(arg, Arg::Map(..))),
                Arg::NewKptr => follows(&|arg| *arg == Arg::Kptr),
                Arg::CloneDynptr => follows(&|arg| matches!(arg, Arg::Dynptr(_))),
                Arg::InsertNode(graph) | Arg::RemoveNode(graph) => args[0] == Arg::Root(graph),
                Arg::Callback(callback) => callback.params.iter().all(|param| match *param {
                    Param::Data => args.contains(&Arg::CallbackData),
                    Param::Map | Param::Key | Param::Value => {
                        follows(&|arg| matches!(arg, Arg::Map(..) | Arg::Timer | Arg::Workqueue))
                    }
                    Param::Node => matches!(args[0], Arg::Root(_)),
                    Param::Passed(index) => index < at,
                    Param::Index | Param::Dynptr | Param::Kernel(_) => true,
                }),
                _ => true,
            };
            assert!(is_sound, "{row:?}");
        }
    }
}

#[test]
fn a_result_has_the_arguments_that_describe_it() {
    for row in rows() {
        let has = |wanted: fn(&Arg) -> bool| row.args.iter().any(wanted);
        let is_sound = match row.ret {
            Ret::Value | Ret::ValueOrNull => has(|arg| matches!(arg, Arg::Map(..))),
            Ret::RecordOrNull | Ret::Bytes => has(|arg| *arg == Arg::RecordSize),
            Ret::Slice { .. } => {
                has(|arg| *arg == Arg::RecordSize) && matches!(row.args[0], Arg::Dynptr(_))
            }
            Ret::Length => has(|arg| matches!(arg, Arg::Size(_))),
            Ret::PerCpu { .. } => has(|arg| *arg == Arg::PerCpu),
            Ret::OldKptr => has(|arg| *arg == Arg::Kptr),
            Ret::NewObject { .. } => has(|arg| *arg == Arg::OwnType),
            Ret::Node { .. } => has(|arg| matches!(arg, Arg::Root(_))),
            Ret::SameObject => has(|arg| *arg == Arg::Refcounted),
            Ret::Cast => has(|arg| *arg == Arg::KernelType),
            _ => true,
        };
        assert!(is_sound, "{row:?}");
        // A buffer in the packet would dangle while the helper still uses it.
        assert!(!(row.moves_packet && row.takes_packet), "{row:?}");
    }
}

#[test]
fn what_a_kfunc_acquires_or_starts_another_gives_back() {
    let some_takes = |arg| kfuncs::all().any(|row| row.args.contains(&arg));
    for row in kfuncs::all() {
        if let Ret::Kernel { name, link: Link::Acquires, .. } = row.ret {
            assert!(some_takes(Arg::ReleaseKernel(name)), "{row:?}");
        }
        if let Some(&Arg::NewIterator(iter)) = row.args.first() {
            assert_eq!(row.name(), format!("{}_new", iter.name));
            assert!(some_takes(Arg::NextOf(iter)) && some_takes(Arg::EndIterator(iter)), "{row:?}");
        }
    }
}

#[test]
fn a_map_can_change_a_prototype() {
    let value = |section, name, map_type, at: usize| {
        helpers::find_for_map(hook(section), id(name), map_type).unwrap().args[at]
    };
    assert_eq!(value("tc", "map_update_elem", MapType::SOCKHASH, 2), Arg::AnySocket);
    assert_eq!(value("tc", "map_update_elem", MapType::HASH, 2), Arg::Value(Access::Read));
    assert_eq!(value("tc", "map_peek_elem", MapType::BLOOM_FILTER, 1), Arg::Value(Access::Read));
    assert_eq!(value("tc", "map_peek_elem", MapType::QUEUE, 1), Arg::Value(Access::Write));
    let Arg::Map(types, _) = value("sockops", "map_update_elem", MapType::SOCKMAP, 0) else {
        panic!("the first argument is a map")
    };
    assert!(!types.contains(&MapType::SOCKMAP));
}

#[test]
fn a_sleepable_program_gets_the_forms_that_sleep() {
    let sleeps = |section, name| helpers::find(hook(section), id(name)).unwrap().sleeps;
    assert!(sleeps("uprobe.s", "get_stack") && !sleeps("uprobe", "get_stack"));
    assert!(sleeps("iter.s/task", "get_task_stack") && !sleeps("iter/task", "get_task_stack"));
}

#[test]
fn some_helpers_depend_on_the_target() {
    for (section, name, allowed, refused) in [
        ("fentry", "d_path", "vfs_truncate", "vfs_read"),
        ("lsm", "d_path", "file_open", "task_free"),
        ("fexit", "sk_storage_get", "tcp_connect", "bpf_sk_storage_free"),
        ("iter", "setsockopt", "tcp", "task"),
        ("lsm_cgroup", "getsockopt", "sock_graft", "socket_bind"),
        ("struct_ops", "setsockopt", "tcp_congestion_ops.init", "tcp_congestion_ops.release"),
        ("struct_ops", "task_storage_get", "sched_ext_ops.enqueue", "tcp_congestion_ops.init"),
    ] {
        assert!(helpers::allows_target(hook(section), allowed, id(name)), "{name} at {allowed}");
        assert!(!helpers::allows_target(hook(section), refused, id(name)), "{name} at {refused}");
    }
}

#[test]
fn a_kfunc_is_absent_for_one_of_two_reasons() {
    let find = |section, target, name| kfuncs::find(hook(section), target, name).map(Helper::name);
    assert_eq!(find("xdp", "", "bpf_xdp_ct_lookup"), Ok("bpf_xdp_ct_lookup"));
    assert_eq!(find("tc", "", "bpf_xdp_ct_lookup"), Err(Absent::NotForHook));
    assert_eq!(find("syscall", "", "bpf_arena_alloc_pages"), Err(Absent::Unmodelled));
    assert!(find("struct_ops", "tcp_congestion_ops.init", "cubictcp_init").is_ok());
    assert_eq!(find("struct_ops", "sched_ext_ops.init", "cubictcp_init"), Err(Absent::NotForHook));
    assert!(find("fentry.s", "f", "bpf_iter_css_task_new").is_ok());
    assert_eq!(find("fentry", "f", "bpf_iter_css_task_new"), Err(Absent::NotForHook));
    assert!(kfuncs::is_known("bpf_arena_alloc_pages") && !kfuncs::is_known("memcpy"));
    assert!(kfuncs::is_in_module("bpf_ct_release") && !kfuncs::is_in_module("bpf_throw"));
}

#[test]
fn a_hidden_argument_has_a_register_and_replaces_none_that_is_read() {
    for row in rows() {
        let Rewrite::Hides(kept, hidden) = row.rewrite else { continue };
        let (replaced, count) = (&row.args[kept.into()..], usize::from(kept) + hidden.len());
        assert!(replaced.iter().all(|arg| matches!(arg, Arg::Unused | Arg::OwnType)), "{row:?}");
        assert!((row.args.len()..=5).contains(&count), "{row:?}");
    }
}

#[test]
fn an_argument_that_a_program_may_leave_unset_is_filled() {
    for row in rows().into_iter().filter(|row| row.args.contains(&Arg::Unused)) {
        assert!(matches!(row.rewrite, Rewrite::Hides(..)), "{row:?}");
    }
}

#[test]
fn a_socket_buffers_dynptr_is_writable_only_where_a_write_may_move_the_packet() {
    for hook in hooks() {
        let Ok(row) = kfuncs::find(hook, "", "bpf_dynptr_from_skb") else { continue };
        let write = helpers::find(hook, id("dynptr_write")).unwrap();
        assert_eq!(row.rewrite == Rewrite::None, write.moves_packet, "{hook}");
    }
}
