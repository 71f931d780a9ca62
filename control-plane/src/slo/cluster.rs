//! What an SLO holds of one cluster, whether or not the cluster still runs it.

use std::{collections::BTreeMap, ops::Range, sync::Arc};

use litemap::LiteMap;
use neuralbudget_budget::ClusterLedgers;
use neuralbudget_counting::{Blocks, Group, History, Slice};
use neuralbudget_dag::{Digest, HOUR, Minutes};

use super::{
    Deployed, Lineage, arrival::Arrival, checkpoint::Past, journal::Unfolded, lineage::ClusterMeter, rechecks::Rechecks,
};

/// One cluster's blocks, by hour.
pub type Hours = BTreeMap<i64, Blocks>;

#[derive(Default)]
pub(super) struct Cluster {
    pub history: History,
    /// By leaf: the numbers of the slices that are to be read again.
    pub unsettled: LiteMap<Digest, Minutes>,
    /// The minutes whose slices have changed or settled since they were last put into the journal.
    pub changed: Minutes,
    pub unfolded: Unfolded,
    pub past: Past,
    pub lineage: Lineage,
    pub meters: Arc<[ClusterMeter]>,
    pub arrival: Arrival,
    pub rechecks: Rechecks,
    pub loading: Loading,
}

#[derive(Default)]
pub(super) struct Loading {
    /// False until its checkpoint or its recent blocks have been read. It is not evaluated before.
    pub has_begun: bool,
    /// The store has no counts of it, so there is nothing to load for any meter.
    pub is_blank: bool,
    /// Its recent slices are to be taken from the blocks.
    pub lacks_slices: bool,
    /// The other source's recent slices must not come back, since an absence wouldn't replace them.
    pub has_new_source: bool,
    /// Why its counts could not be loaded.
    pub failure: Option<String>,
}

impl Cluster {
    pub fn ledgers(&self, is_expected: bool) -> ClusterLedgers<'_> {
        ClusterLedgers { history: &self.history, ledgers: &self.past.ledgers, is_expected }
    }

    pub fn has_read(&self, number: i64, leaf: &Digest) -> bool {
        self.history.get(leaf).is_some_and(|held| held.slices.contains_key(&number))
    }

    pub fn is_final(&self, number: i64, leaf: &Digest) -> bool {
        self.has_read(number, leaf) && !self.unsettled.get(leaf).is_some_and(|unsettled| unsettled.contains(number))
    }

    /// Those that have had series from the minute `since` on.
    pub fn groups<'a>(&'a self, deployed: &'a Deployed, since: i64) -> impl Iterator<Item = &'a Group> {
        let slices =
            deployed.plan.leaves.keys().filter_map(|leaf| self.history.get(leaf)).flat_map(|it| it.slices.values());
        let ledgers = deployed.meters().filter_map(|meter| self.past.ledgers.get(&meter.id));
        slices.flat_map(Slice::groups).chain(ledgers.flat_map(move |ledger| ledger.groups_since(since)))
    }

    pub fn forget_before(&mut self, oldest: i64) {
        for (_, leaf) in &mut self.history {
            leaf.slices.extract_if(..oldest, |_, _| true).for_each(drop);
        }
        for (_, unsettled) in &mut self.unsettled {
            unsettled.remove(i64::MIN..oldest);
        }
        self.unsettled.retain(|leaf, _| self.history.contains_key(leaf));
    }

    /// Takes the stored minutes from `first` on as slices, where none have been read. The grid must be that of minutes.
    pub fn load_slices(&mut self, hours: &Hours, first: i64, is_needed: impl Fn(&Digest) -> bool) {
        let recent = hours.range(first.div_euclid(HOUR)..).flat_map(|(_, blocks)| blocks);
        for (leaf, block) in recent.filter(|(leaf, _)| is_needed(leaf)) {
            for cell in block.cells().iter().filter(|cell| cell.minutes.start >= first && !cell.is_rolled_up()) {
                let number = cell.minutes.end;
                if !self.has_read(number, leaf) {
                    self.history.entry(*leaf).or_default().slices.insert(number, cell.slice.clone());
                    let again = number..number + i64::from(!cell.settled);
                    self.unsettled.entry(*leaf).or_default().insert(again);
                }
            }
        }
    }

    /// Enters recent minutes into the ledgers. `cells` also has the minutes around them that time slices are judged over.
    pub fn put(&mut self, minutes: Range<i64>, cells: &Hours) {
        for counted in self.meters.iter() {
            if let Some(ledger) = self.past.ledgers.get_mut(&counted.meter.id) {
                ledger.put(&counted.meter, minutes.start..minutes.end + counted.meter.minutes_before(), cells);
            }
        }
    }

    /// The most minutes that any meter judges a time slice over.
    pub fn minutes_before(&self) -> i64 {
        self.meters.iter().map(|counted| counted.meter.minutes_before()).max().unwrap_or(0)
    }
}
