//! Control-flow policies: programs that the module `kops_cfi` asks about the running kernel's
//! indirect calls.

mod device;
mod error;
mod graph;
mod policy;
mod report;
mod rules;
mod sites;
mod symbols;

use device::Device;
pub use error::CfiError;
pub use graph::{BadLine, Edge, Graph, Place};
pub use policy::Policy;
use policy::Staged;
pub use report::{Attached, Calls, Coverage, GraphCounts, Logged, NamedSite, SiteCounts, Status};
pub(crate) use rules::check_policy;
pub use sites::Scope;
use symbols::Symbols;

/// The indirect calls and jumps in a scope, by ascending address.
pub fn sites(scope: &Scope) -> Result<Vec<NamedSite>, CfiError> {
    let listing = symbols::read()?;
    let symbols = Symbols::parse(&listing)?;
    Ok(scope.sites(&symbols)?.iter().map(|site| NamedSite::new(site, &symbols, None)).collect())
}

/// Loads a policy, and has it check the sites of a scope. After a failure nothing of it remains.
pub fn attach(policy: &Policy, scope: &Scope) -> Result<Status, CfiError> {
    let device = Device::open()?;
    if device.state()?.program_id != 0 {
        return Err(CfiError::Attached);
    }
    let (checked, listing) = (policy.checked()?, symbols::read()?);
    let symbols = Symbols::parse(&listing)?;
    let sites = scope.sites(&symbols)?;
    let staged = Staged::new(&checked, &symbols, &sites)?;
    let graph = staged.install(&device, |program| device.attach(program, &sites))?;
    Ok(Status { graph, ..report::status(&device)? })
}

/// Puts a policy in the place of the one that is attached, and unloads that. Each call meanwhile is
/// checked by one of the two. After a failure the old one stays.
pub fn swap(policy: &Policy) -> Result<Status, CfiError> {
    let device = Device::open()?;
    let sites = device.sites()?;
    if sites.is_empty() {
        return Err(CfiError::NotAttached);
    }
    let checked = policy.checked()?;
    let listing = if checked.has_edges() { symbols::read()? } else { String::new() };
    let staged = Staged::new(&checked, &Symbols::parse(&listing)?, &sites)?;
    let graph = staged.install(&device, |program| device.swap(program))?;
    Ok(Status { graph, ..report::status(&device)? })
}

/// Restores every site, and unloads the policy. The counts and the log stay until the next [`attach`].
pub fn detach() -> Result<Status, CfiError> {
    let device = Device::open()?;
    let detached = device.detach();
    // A command that was killed may have left a policy that is not attached.
    policy::sweep(&device)?;
    detached?;
    report::status(&device)
}

/// What is attached, and what it has seen.
pub fn status() -> Result<Status, CfiError> {
    report::status(&Device::open()?)
}

/// The sites that were chosen for the attachment and are not checked.
pub fn uncovered() -> Result<Vec<NamedSite>, CfiError> {
    let (sites, listing) = (Device::open()?.sites()?, symbols::read()?);
    let symbols = Symbols::parse(&listing)?;
    let uncovered = sites.iter().filter(|site| site.coverage() != Coverage::Covered);
    Ok(uncovered.map(|site| NamedSite::new(site, &symbols, Some(site.coverage()))).collect())
}

/// Each edge that a policy has asked to log, in order. With `clears`, an empty log takes over.
pub fn log(clears: bool) -> Result<Vec<Logged>, CfiError> {
    let (device, listing) = (Device::open()?, symbols::read()?);
    let symbols = Symbols::parse(&listing)?;
    let named = device.log(clears)?.into_iter().map(|([source, target], calls)| Logged {
        edge: Edge { source: symbols.site(source), target: symbols.target(target) },
        calls,
    });
    let mut log = Vec::from_iter(named);
    log.sort_by(|a, b| a.edge.cmp(&b.edge));
    Ok(log)
}
