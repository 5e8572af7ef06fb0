//! The rows of kfuncs, against the prototypes in the test kernels' BTF.

use kopsc::Arch;
use kopsc::kernel::LazyKernel;
use kopsc_btf::{Btf, Kind, TypeId};
use kopsc_platform::{Arg, Helper, Ret, kfuncs};

use crate::guest::Kernel;

pub fn with_types<T>(arch: Arch, user: impl FnOnce(&Btf) -> T) -> T {
    let kernel = LazyKernel::new(Some(&Kernel::get(arch).root), None).unwrap();
    user(kopsc_elf::Kernel::types(&kernel).unwrap())
}

/// The name and size of what a pointer leads to.
fn pointee(btf: &Btf, ty: TypeId) -> Option<(&str, u32)> {
    let Kind::Pointer(target) = btf.strip(ty).unwrap().1 else { return None };
    Some((btf.resolve(target).map_or("", |it| it.name), btf.size_of(target).unwrap_or(0)))
}

fn takes(arg: Arg, found: Option<(&str, u32)>) -> bool {
    let Some((name, size)) = found else {
        use Arg::*;
        return matches!(arg, Number | Size(_) | RecordSize | OwnType | KernelType | Unused);
    };
    match arg {
        Arg::Number | Arg::Size(_) | Arg::RecordSize => false,
        Arg::OrNull(inner) => takes(*inner, found),
        Arg::Kernel { name: own, .. } | Arg::ReleaseKernel(own) => {
            own == name || (own, name) == ("sk_buff", "__sk_buff")
        }
        Arg::Fixed { size: own, .. } => own == size,
        Arg::NewIterator(kind) | Arg::NextOf(kind) | Arg::EndIterator(kind) => {
            (kind.name, kind.size) == (name, size)
        }
        Arg::Dynptr(_) | Arg::NewDynptr(_) | Arg::CloneDynptr => name == "bpf_dynptr",
        Arg::Context => ["", "__sk_buff", "xdp_md"].contains(&name),
        _ => true,
    }
}

fn gives(btf: &Btf, ret: Ret, ty: TypeId) -> bool {
    let is_void = btf.strip(ty).unwrap().1 == Kind::Void;
    match (ret, pointee(btf, ty)) {
        (Ret::Nothing, _) => is_void,
        (Ret::Number, found) => found.is_none() && !is_void,
        (Ret::Kernel { name, .. }, Some(found)) => name == found.0,
        (Ret::Memory { size, .. }, Some(found)) => size == found.1,
        (_, found) => found.is_some(),
    }
}

/// `None` if the kernel proper lacks the function.
fn fits(btf: &Btf, row: &Helper) -> Option<bool> {
    let Kind::Function(prototype) = btf.find_function(row.c_name())?.kind else { return None };
    let prototype = btf.get(prototype).unwrap();
    let Kind::Prototype { returns } = prototype.kind else { return Some(false) };
    let parameters = btf.parameters(&prototype).unwrap();
    let mut pairs = row.args.iter().zip(&parameters);
    Some(
        row.args.len() == parameters.len()
            && pairs.all(|(&arg, parameter)| takes(arg, pointee(btf, parameter.ty)))
            && gives(btf, row.ret, returns),
    )
}

#[test]
fn each_row_fits_the_kernels_prototype() {
    for arch in Arch::ALL {
        with_types(arch, |btf| {
            let having = |verdict| kfuncs::all().filter(move |row| fits(btf, row) == Some(verdict));
            assert_eq!(Vec::from_iter(having(false).map(Helper::c_name)), [""; 0], "{arch}");
            assert!(having(true).count() > 100, "{arch}");
        });
    }
}
