//! Has a draft verified and checked, and gives up the sites that stand in the way.

use kopsc_isa::{Code, IdVec, InsnId};
use kopsc_verifier::Verified;

use crate::body::{self, Body};
use crate::check::check;
use crate::draft::{Assembled, Draft, Edit};
use crate::search::{REFUSED, Refused, search};
use crate::{Outcome, Recognized, Region, Settings, Site};

/// How many of the sites nearest to the fault are given up after each refusal. After one more, all
/// are.
const UNDONE: [usize; 5] = [1, 2, 8, 64, 1024];

type Lowered<'a> = (Verified<'a>, IdVec<InsnId, InsnId>);

pub(crate) fn rewrite<'a>(original: &'a Verified<'a>, settings: Settings) -> Recognized<'a> {
    let (mut refused, mut counts) = (Refused::new(), UNDONE.into_iter());
    loop {
        let (draft, mut sites) = draft(original, settings, &refused);
        let taken: Vec<InsnId> = sites.iter().filter(|s| s.is_taken()).map(|s| s.at).collect();
        if !taken.is_empty() {
            let fault = match lower(original, &draft) {
                Ok((lowered, regions)) => {
                    return Recognized { original, lowered: Some(lowered), regions, sites };
                }
                Err(fault) => fault,
            };
            if let Some(count) = counts.next() {
                // What the verifier lacks at the fault was most likely lost just before it.
                let (before, after) = taken.split_at(taken.partition_point(|&at| at <= fault));
                refused.extend(before.iter().rev().chain(after).take(count));
                continue;
            }
        }
        for site in sites.iter_mut().filter(|site| site.is_taken()) {
            site.outcome = Outcome::Left(REFUSED);
        }
        return Recognized { original, lowered: None, regions: Vec::new(), sites };
    }
}

fn draft<'a>(
    program: &'a Verified<'a>,
    settings: Settings,
    refused: &Refused,
) -> (Draft, Vec<Site>) {
    let mut draft: Draft = vec![Edit::default(); program.code().insns().len()].into();
    let bodies = program.code().functions().ids().map(|function| Body { program, function });
    let mut sites: Vec<Site> =
        bodies.flat_map(|body| search(body, settings, refused, &mut draft)).collect();
    sites.sort_by_key(|site| site.at);
    (draft, sites)
}

/// The error is the original instruction at fault.
fn lower<'a>(original: &Verified<'a>, draft: &Draft) -> Result<(Lowered<'a>, Vec<Region>), InsnId> {
    let Assembled { insns, starts, origins, regions } = Assembled::new(original.code(), draft);
    let origin = |at| origins.get(at).copied().unwrap_or(at);
    let code = Code::new(insns, &starts).map_err(|malformed| origin(malformed.at))?;
    let lowered = original.verify_rewritten(code).map_err(origin)?;
    check(&lowered, &regions, |insn| body::reads(original, insn)).map_err(origin)?;
    Ok(((lowered, origins), regions.into_iter().map(|(region, _)| region).collect()))
}
