//! Leaves out the time of which an aggregator has refused series, since the others alone would give a wrong share.

use std::collections::BTreeSet;

use neuralbudget_counting::Slice;
use neuralbudget_dag::{Leaf, LeafKind, MINUTE_MS, promql::parse_selector};
use neuralbudget_proto::aggregator::{REFUSED_LABEL, REFUSED_METRIC, family};

use super::{Attempt, Counted};
use crate::backend::Backend;

/// The minute of the refused point, and the next, which has the events that a counter catches up on.
const SPOILT_MS: i64 = 2 * MINUTE_MS;

impl Attempt<'_> {
    /// The slices are emptied in all leaves, because absent errors beside their total would count as none.
    pub(super) async fn without_refused_time(&self, leaves: &[Leaf], mut counted: Counted) -> Counted {
        if !matches!(self.backend, Backend::Aggregator(_)) || counted.leaves.iter().all(Result::is_err) {
            return counted;
        }
        let refused = Leaf { kind: LeafKind::Counter, query: REFUSED_METRIC.into(), by: Vec::new() };
        let refusals = match self.fetch(&refused, self.frame).await {
            Ok(refusals) => refusals,
            Err(failure) => return Counted::all_failed(leaves.len(), failure),
        };
        let selectors = Vec::from_iter(leaves.iter().filter_map(|leaf| parse_selector(&leaf.query).ok()));
        let is_read = |name: &str| selectors.iter().any(|it| family(&it.metric) == name);
        let ours = refusals.iter().filter(|one| one.label(REFUSED_LABEL).is_none_or(is_read));
        let grid = self.frame.grid;
        let slices_of = |time_ms: i64| grid.containing(time_ms + 1)..=grid.containing(time_ms + SPOILT_MS);
        let spoilt = BTreeSet::from_iter(ours.flat_map(|one| &one.samples).flat_map(|it| slices_of(it.time_ms)));
        for slices in counted.leaves.iter_mut().flatten() {
            for (_, slice) in self.frame.slices.clone().zip(slices).filter(|(number, _)| spoilt.contains(number)) {
                *slice = Slice::Absent;
            }
        }
        counted
    }
}
