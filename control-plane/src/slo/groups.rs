//! Decides which groups of a `groupBy` have a place among those that are counted apart.

use std::collections::BTreeSet;

use neuralbudget_counting::{
    Group, confine_to_groups,
    groups::{OVERFLOW, admit},
};
use neuralbudget_dag::{HOUR, MINUTE_MS, Plan, limits::MAX_GROUPS};

use super::{Cluster, Deployed, Reading, Slo};

/// A group without series for this many minutes gives up its place, so that old versions don't crowd out new ones. That
/// also bounds the groups in a ledger, by [`MAX_GROUPS`] for each day of its window.
const GONE_AFTER: i64 = 24 * HOUR;

impl Slo {
    pub fn groups_of(&self, plan: &Plan) -> impl Iterator<Item = &Group> {
        self.groups.get(&plan.group_by).into_iter().flatten()
    }

    /// Holds the groups of a plan's readings to the limit, which other clusters may have reached meanwhile.
    pub fn confine(&mut self, plan: &Plan, readings: &mut [Reading]) {
        if plan.group_by.is_empty() {
            return;
        }
        let admitted = self.groups.entry(plan.group_by.clone()).or_default();
        let fits = |group: &&Group| group.len() == plan.group_by.len();
        admit(admitted, readings.iter().rev().flat_map(|reading| reading.slice.groups()).filter(fits));
        readings.iter_mut().for_each(|it| it.slice = confine_to_groups(std::mem::take(&mut it.slice), admitted));
    }

    /// Gives a place to the groups that the cluster has had lately. `now` is a minute.
    pub(super) fn readmit_groups(&mut self, cluster: &str, now: i64) {
        let Some(held) = self.clusters.get(cluster) else { return };
        for deployed in self.plans.values().filter(|deployed| !deployed.plan.group_by.is_empty()) {
            let admitted = self.groups.entry(deployed.plan.group_by.clone()).or_default();
            admit(admitted, held.groups(deployed, now - GONE_AFTER));
        }
    }
}

/// The groups that get figures: all that these clusters have had lately, and older ones while there is room.
pub(super) fn assessed<'a>(clusters: &[&'a Cluster], deployed: &'a Deployed, now_ms: i64) -> BTreeSet<&'a Group> {
    if deployed.plan.group_by.is_empty() {
        return BTreeSet::new();
    }
    let since = |minute: i64| {
        // Most are repeats, which `collect` would gather and sort first.
        let mut groups = BTreeSet::new();
        clusters.iter().for_each(|cluster| groups.extend(cluster.groups(deployed, minute)));
        groups
    };
    let all = since(i64::MIN);
    if all.len() <= MAX_GROUPS {
        return all;
    }
    let mut kept = since(now_ms / MINUTE_MS - GONE_AFTER);
    kept.extend(all.iter().find(|group| ***group == OVERFLOW));
    let named = kept.iter().filter(|group| ***group != OVERFLOW).count();
    let older = Vec::from_iter(all.difference(&kept).copied().take(MAX_GROUPS.saturating_sub(named)));
    kept.extend(older);
    kept
}
