//! One SLO in memory: its instances, and of every cluster that ever ran it, the recent slices and the packed ledgers. No I/O.
//!
//! An evaluation's minutes go into the ledgers at once, and into the `journal`. A `fold` later merges them into the blocks.

mod alerts;
mod arrival;
mod assessment;
mod backfill;
mod burndown;
mod changes;
mod checkpoint;
mod cluster;
mod course;
mod fold;
mod groups;
mod inheritance;
mod journal;
mod lineage;
mod loading;
mod needs;
mod rechecks;
mod recompute;
mod recording;
mod references;
mod sharing;
#[cfg(test)]
pub mod tests;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::OnceLock,
};

use neuralbudget_alerts::Overview;
use neuralbudget_budget::PackedLedger;
use neuralbudget_counting::{Group, ReadState, Slice, SliceRange};
use neuralbudget_dag::{Digest, MINUTE_MS};

pub use self::{
    arrival::Edge,
    assessment::{Assessment, Assessments, Part},
    backfill::Progress,
    backfill::{Job, Next, Yield},
    burndown::{Burndown, BurndownBasis},
    changes::{LOOK_BACK, MAX_RECENT_CHANGES, likeliest_cause},
    checkpoint::{Checkpoint, Stored},
    cluster::Hours,
    course::Course,
    fold::{Backfilled, ChangedBlock, Fold, Folded, HOURS_AT_ONCE, Moment, Tallies, WEEK, stored_ledger},
    inheritance::{Predecessor, inherited_blocks},
    journal::{Cells, JournalRow, Records, merge_hours},
    lineage::{Lineage, PastPlan},
    loading::Urgency,
    needs::{Deployed, Needs},
    recording::{Recordable, recorded_until},
    references::{Parts, resolve},
    sharing::{About, Question, Reply, Steps},
};
use self::{cluster::Cluster, journal::Journal, references::References, sharing::JourneyUse};
use crate::{health::Verdict, schedule::Timing};

/// One slice of one leaf, as it was read.
#[derive(Clone, Debug, PartialEq)]
pub struct Reading {
    pub leaf: Digest,
    pub number: i64,
    pub slice: Slice,
    /// A settled slice is not read again.
    pub settled: bool,
}

struct Instance {
    deployed: Deployed,
    /// None until it is evaluated with this plan, and while it can't be.
    outcome: Option<Outcome>,
    /// It has had no evaluation with any plan.
    is_new: bool,
    /// One per objective.
    paces: Vec<backfill::Pace>,
    /// The warning while its predecessor has not consented.
    lacks_inheritance: Option<Box<str>>,
}

struct Outcome {
    evaluated_ms: i64,
    /// Backfill reads what is older. The horizon won't do, since any cluster's lag moves it.
    first_minute: i64,
    /// The SLO's `version` when the cluster's counts last changed.
    version: u64,
    reporting: bool,
    /// For the fleet's health, which would otherwise assess every cluster again.
    verdict: OnceLock<Verdict>,
}

pub struct Slo {
    timing: Timing,
    instances: BTreeMap<String, Instance>,
    /// The distinct plans of the instances.
    plans: BTreeMap<Digest, Deployed>,
    /// Boxed, because about half of a B-tree's slots are empty.
    clusters: BTreeMap<String, Box<Cluster>>,
    unrestored: Vec<String>,
    due_folds: BTreeSet<(Urgency, String)>,
    journal: Journal,
    needs: Needs,
    /// In slices: the longest lag that a cluster has had lately. Slices are held for that much longer.
    longest_lag: i64,
    /// By `groupBy`: the groups that are counted apart.
    groups: BTreeMap<Vec<String>, BTreeSet<Group>>,
    alerts: Overview,
    references: References,
    /// The latest rollouts, marks and edits, oldest first.
    changes: VecDeque<neuralbudget_report::Change>,
    /// By a digest of what is asked.
    journey_uses: BTreeMap<Digest, JourneyUse>,
    /// Grows with each change that an assessment could show.
    version: u64,
    /// The instances whose figures have changed since they were last taken.
    revised: BTreeSet<String>,
}

impl Slo {
    pub fn new(timing: Timing) -> Self {
        Self {
            timing,
            instances: BTreeMap::new(),
            plans: BTreeMap::new(),
            clusters: BTreeMap::new(),
            unrestored: Vec::new(),
            due_folds: BTreeSet::new(),
            journal: Journal::default(),
            needs: Needs::default(),
            longest_lag: 0,
            groups: BTreeMap::new(),
            alerts: Overview::default(),
            references: References::default(),
            changes: VecDeque::new(),
            journey_uses: BTreeMap::new(),
            version: 0,
            revised: BTreeSet::new(),
        }
    }

    pub fn deployed(&self, cluster: &str) -> Option<&Deployed> {
        self.instances.get(cluster).map(|instance| &instance.deployed)
    }

    /// Its number of instances.
    pub fn size(&self) -> usize {
        self.instances.len()
    }

    pub fn deployments(&self) -> impl Iterator<Item = (&String, &Deployed)> {
        self.instances.iter().map(|(cluster, instance)| (cluster, &instance.deployed))
    }

    /// Every cluster in memory, whether or not it still runs the SLO.
    pub fn clusters(&self) -> impl Iterator<Item = &String> {
        self.clusters.keys()
    }

    fn cluster_or_new(&mut self, name: &str) -> &mut Cluster {
        self.clusters.entry(name.into()).or_insert_with(|| {
            self.unrestored.push(name.into());
            Box::default()
        })
    }

    /// The plans that the cluster has had. None if it is not in memory.
    pub fn lineage(&self, cluster: &str) -> Option<&Lineage> {
        self.clusters.get(cluster).map(|held| &held.lineage)
    }

    /// The caller then sets the lineages of these clusters, or if this returns true, of all that have counts.
    pub fn deploy(&mut self, plans: &[(Deployed, Vec<String>)]) -> bool {
        plans.iter().for_each(|(deployed, clusters)| self.place(clusters, deployed));
        self.update_needs()
    }

    fn place(&mut self, clusters: &[String], deployed: &Deployed) {
        let deployed = self.plans.get(&deployed.digest).unwrap_or(deployed).clone();
        for name in clusters {
            let before = self.instances.get(name).map(|instance| instance.is_new);
            let held = self.cluster_or_new(name);
            if before.is_none() && held.lineage.0.first().is_some_and(|last| !last.plan.keep_history) {
                // Its blocks may have been deleted since it left.
                held.past = Default::default();
            }
            let is_new_source = held.lineage.has_other_source(&deployed.plan);
            if is_new_source {
                held.loading.has_new_source = true;
                held.loading.lacks_slices = true;
                held.arrival = Default::default();
                held.past = Default::default();
            }
            for (digest, leaf) in &mut held.history {
                if !deployed.plan.leaves.contains_key(digest) {
                    leaf.state = ReadState::Unread;
                } else if is_new_source {
                    *leaf = Default::default();
                }
            }
            deployed.plan.leaves.keys().for_each(|leaf| _ = held.history.entry(*leaf).or_default());
            let paces = vec![backfill::Pace::default(); deployed.accounts.len()];
            let instance = Instance {
                deployed: deployed.clone(),
                outcome: None,
                is_new: before.unwrap_or(true),
                paces,
                lacks_inheritance: None,
            };
            self.instances.insert(name.clone(), instance);
        }
    }

    /// The clusters' counts stay.
    pub fn delete(&mut self, clusters: &[String], now_ms: i64) {
        for cluster in clusters {
            self.suspend(cluster);
            self.instances.remove(cluster);
        }
        // A cluster that has left may have missed an edit, and then counts by the queries that it had.
        let concerned =
            if self.update_needs() { Vec::from_iter(self.clusters.keys().cloned()) } else { clusters.into() };
        self.update_meters(&concerned, now_ms);
    }

    /// Drops the counts of a cluster that has left.
    pub fn forget(&mut self, cluster: &str) {
        self.unqueue(cluster);
        self.clusters.remove(cluster);
        self.version += 1;
    }

    /// Withdraws an instance's figures, so that old ones never pass for current. Its slices still count.
    pub fn suspend(&mut self, cluster: &str) {
        if let Some(instance) = self.instances.get_mut(cluster) {
            instance.outcome = None;
            instance.is_new = false;
        }
        let leaves = self.clusters.get_mut(cluster).into_iter().flat_map(|cluster| cluster.history.iter_mut());
        leaves.for_each(|(_, leaf)| leaf.state = ReadState::Unread);
        self.touch(cluster);
    }

    /// Returns whether they have changed.
    fn update_needs(&mut self) -> bool {
        self.version += 1;
        let distinct: BTreeMap<Digest, &Deployed> = self.deployments().map(|(_, one)| (one.digest, one)).collect();
        self.plans = distinct.into_iter().map(|(digest, deployed)| (digest, deployed.clone())).collect();
        let mut needs = Needs::of(self.plans.values(), self.timing);
        let accounts = self.plans.values().flat_map(|deployed| deployed.accounts.iter());
        accounts.flat_map(|own| self.journey_accounts(own)).for_each(|account| needs.add(account, self.timing));
        let before = std::mem::replace(&mut self.needs, needs);
        let new_leaves = Vec::from_iter(self.needs.leaves.difference(&before.leaves));
        for held in self.clusters.values_mut().filter(|held| held.loading.has_begun && !held.loading.is_blank) {
            let has_had = |leaf: &&Digest| held.lineage.0.iter().any(|past| past.plan.leaves.contains_key(leaf));
            held.loading.lacks_slices |= self.needs.reach() > before.reach() || new_leaves.iter().any(has_had);
        }
        self.needs != before
    }

    /// The first minute of the slices that are held.
    fn first_live_minute(&self, now_ms: i64) -> i64 {
        self.timing.grid.minute_of(*self.horizon(self.timing.grid.last_ended(now_ms)).start())
    }

    /// The slices that are held when `newest` has just ended. They start with a minute, since minutes are made of them.
    pub fn horizon(&self, newest: i64) -> SliceRange {
        let grid = self.timing.grid;
        *grid.slices_of(grid.minute_of(newest - self.longest_lag - self.needs.reach() + 1)).start()..=newest
    }

    pub fn next_read(
        &self,
        cluster: &str,
        leaves: &[Digest],
        within: SliceRange,
        failures_in_a_row: u32,
    ) -> Option<SliceRange> {
        let held = self.clusters.get(cluster)?;
        let groups = self.deployed(cluster).map_or(0, |deployed| self.groups_of(&deployed.plan).count());
        // A group's slice is small beside the histogram that the bound allows for.
        self.timing.next_read(within, leaves.len() * (1 + groups / 4), failures_in_a_row, |number| {
            let is_skipped = held.arrival.skipped.is_some_and(|skipped| number <= skipped);
            !leaves.iter().all(|leaf| held.is_final(number, leaf) || is_skipped && held.has_read(number, leaf))
        })
    }

    /// A slice is replaced, never added to, and finding nothing erases no count.
    pub fn hold(&mut self, cluster: &str, readings: impl IntoIterator<Item = Reading>) {
        let Some(Cluster { history, unsettled, changed, .. }) = self.clusters.get_mut(cluster).map(Box::as_mut) else {
            return;
        };
        for Reading { leaf, number, slice, settled } in readings {
            let held = history.entry(leaf).or_default();
            let unsettled = unsettled.entry(leaf).or_default();
            let is_replaced = held.is_replaced_by(number, &slice);
            if is_replaced {
                // A copy takes half the memory of what was decoded.
                held.slices.insert(number, slice.clone());
            }
            if is_replaced || unsettled.contains(number) == settled {
                let minute = self.timing.grid.minute_of(number);
                changed.insert(minute..minute + 1);
                if settled { unsettled.remove(number..number + 1) } else { unsettled.insert(number..number + 1) }
            }
        }
    }

    /// Ends an evaluation that began at `now_ms`. Returns whether it has shown a lag that it didn't reach back for, and is
    /// therefore to be repeated at once.
    pub fn conclude(&mut self, cluster: &str, failures: &BTreeMap<Digest, ReadState>, now_ms: i64) -> bool {
        self.record_changes(cluster);
        let newest = self.timing.grid.last_ended(now_ms);
        let (Some(instance), Some(held)) = (self.instances.get_mut(cluster), self.clusters.get_mut(cluster)) else {
            return false;
        };
        // The fallback rules take over from a cluster that isn't reporting. They would repeat a mistake in one query.
        let is_all_withheld = !failures.is_empty() && failures.len() == instance.deployed.plan.leaves.len();
        let reporting = !failures.values().any(ReadState::is_failed) && !is_all_withheld;
        if instance.outcome.as_ref().is_none_or(|outcome| !outcome.reporting) && reporting {
            // What made reads of the past fail may be over, and the newest gap comes first.
            instance.paces.fill(backfill::Pace::default());
        }
        for leaf in instance.deployed.plan.leaves.keys() {
            let state = &mut held.history.entry(*leaf).or_default().state;
            match failures.get(leaf) {
                // A read that fails doesn't show that the query has come to fit.
                Some(ReadState::Failed(_)) if matches!(state, ReadState::Withheld(_)) => {}
                failure => *state = failure.cloned().unwrap_or(ReadState::Current { newest }),
            }
        }
        let have_series_returned = held.update_lag(&instance.deployed.plan, now_ms, reporting, self.timing);
        instance.is_new = false;
        self.longest_lag = self.longest_lag.max(held.arrival.lag);
        let oldest_read = held.arrival.oldest_read;
        let oldest = *self.horizon(newest).start();
        // The lag of a source that has stalled grows by a slice each time, and that slice has been read before.
        let is_repeated = reporting && oldest < oldest_read - 1;
        let first_minute = self.timing.grid.minute_of(if is_repeated { oldest } else { oldest.max(oldest_read) });
        let outcome = Outcome { evaluated_ms: now_ms, first_minute, version: 0, reporting, verdict: OnceLock::new() };
        if let Some(instance) = self.instances.get_mut(cluster) {
            instance.outcome = Some(outcome);
        }
        self.clusters.get_mut(cluster).into_iter().for_each(|held| held.forget_before(oldest));
        self.schedule_rechecks(cluster, now_ms, have_series_returned);
        self.load_for_silence(cluster);
        self.touch(cluster);
        is_repeated
    }

    /// Records that a cluster's counts have changed, so that it and the fleet are judged and reported again.
    fn touch(&mut self, cluster: &str) {
        self.version += 1;
        let Some(instance) = self.instances.get_mut(cluster) else { return };
        if let Some(outcome) = &mut instance.outcome {
            outcome.version = self.version;
            outcome.verdict.take();
        }
        self.revised.insert(cluster.into());
    }

    pub fn version(&self) -> u64 {
        self.version
    }

    /// The instances whose figures have changed since the last call.
    pub fn take_revised(&mut self) -> BTreeSet<String> {
        std::mem::take(&mut self.revised)
    }

    /// Frees what no instance reads any more, once no window reaches it.
    pub fn forget_old(&mut self, now_ms: i64) {
        self.forget_old_uses(now_ms);
        self.forget_old_changes(now_ms);
        let running = self.instances.keys().filter_map(|name| self.clusters.get(name));
        self.longest_lag = running.map(|cluster| cluster.arrival.lag).max().unwrap_or(0);
        let oldest = *self.horizon(self.timing.grid.last_ended(now_ms)).start();
        let first_live = self.first_live_minute(now_ms);
        let reaches = self.reaches(now_ms);
        self.clusters.retain(|name, cluster| {
            cluster.forget_before(oldest);
            cluster.drop_old_unfolded(first_live);
            let plan = self.instances.get(name).map(|instance| &instance.deployed.plan);
            let is_read = |leaf: &Digest| plan.is_some_and(|plan| plan.leaves.contains_key(leaf));
            cluster.history.retain(|leaf, held| is_read(leaf) || !held.slices.is_empty());
            let is_empty =
                |(id, ledger): (_, &PackedLedger)| reaches.get(id).is_none_or(|it| ledger.is_empty_from(it.first));
            let has_counts = !cluster.history.is_empty() || !cluster.past.ledgers.iter().all(is_empty);
            plan.is_some() || has_counts || !cluster.unfolded.is_empty() || cluster.loading.failure.is_some()
        });
        self.due_folds.retain(|(_, cluster)| self.clusters.contains_key(cluster));
        self.version += 1;
        self.groups.clear();
        for cluster in Vec::from_iter(self.clusters.keys().cloned()) {
            self.readmit_groups(&cluster, now_ms / MINUTE_MS);
        }
    }
}
