//! A fold: merging a cluster's new minutes into its blocks, and bringing its tallies and its checkpoint into line.
//!
//! Blocks, tallies and checkpoint change only in folds, and together. [`Slo::plan_fold`] says what to read,
//! [`Slo::fold`] what to write, and [`Slo::finish_fold`] changes memory once that is stored.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use neuralbudget_budget::{Ledger, Meter, PackedLedger, record::DAY};
use neuralbudget_counting::{Block, Cell, Grid};
use neuralbudget_dag::{
    Digest, HOUR, MINUTE_MS, MINUTES_KEPT, Minutes,
    minutes::{hours_of, round_down},
};

use super::{
    Cells, Checkpoint, Cluster, Hours, Job, Slo,
    checkpoint::Past,
    journal::{Unfolded, all_cells, by_hour},
    lineage::ClusterMeter,
    loading::Reaches,
    needs::{Reach, SPARE_MINUTES},
    recording::recorded_until,
};

/// Bounds the older blocks that one fold reads.
pub const HOURS_AT_ONCE: i64 = 168;
/// The minutes of one row of tallies.
pub const WEEK: i64 = 7 * 24 * HOUR;

/// What a read of the past has brought.
pub struct Backfilled {
    pub job: Job,
    pub cells: Cells,
}

/// A planned fold of one cluster.
pub struct Fold<'a> {
    pub cluster: String,
    /// The hours whose blocks it needs.
    pub hours: Minutes,
    cells: Cells,
    backfilled: Option<&'a Backfilled>,
    /// The hours whose entries are worked out anew, and among them those that no ledger may have had before.
    entered: Minutes,
    built: Range<i64>,
    /// The hours that have aged since the last fold.
    aged: Range<i64>,
    loads: bool,
}

/// A block that differs from its stored row.
#[derive(Clone)]
pub struct ChangedBlock {
    pub leaf: Digest,
    pub hour: i64,
    pub cells: Vec<u8>,
}

/// A cluster's stored tallies, by meter and week.
pub type Tallies = BTreeMap<(Digest, i64), Vec<u8>>;

/// What a fold writes.
pub struct Folded {
    pub cluster: String,
    pub blocks: Vec<ChangedBlock>,
    pub tallies: Tallies,
    pub outdated_tallies: Vec<(Digest, i64)>,
    pub checkpoint: Checkpoint,
    /// The days whose records may no longer hold.
    pub amended_days: BTreeSet<i64>,
    past: Past,
    recent: Hours,
    loads: bool,
    /// Whether it may have changed a figure.
    is_news: bool,
}

/// The times and needs that all folds of one moment share.
pub struct Moment {
    now: i64,
    first_live: i64,
    /// The hours before this minute are rolled up.
    rolled_up: i64,
    reaches: Reaches,
}

/// The blocks of a fold, and what those that it has touched were before.
struct Edit {
    hours: Hours,
    originals: BTreeMap<(i64, Digest), Block>,
}

impl Edit {
    fn block(&mut self, hour: i64, leaf: Digest) -> &mut Block {
        let block = self.hours.entry(hour).or_default().entry(leaf).or_default();
        self.originals.entry((hour, leaf)).or_insert_with(|| block.clone());
        block
    }

    fn changed(&self) -> Vec<ChangedBlock> {
        let changed = |((hour, leaf), original): (&(i64, Digest), &Block)| {
            let block = self.hours.get(hour)?.get(leaf).filter(|block| *block != original)?;
            Some(ChangedBlock { leaf: *leaf, hour: *hour, cells: block.pack() })
        };
        self.originals.iter().filter_map(changed).collect()
    }
}

impl Cluster {
    /// Whether rolling up this quarter of an hour would change a tally.
    fn needs_minutes(&self, leaf: &Digest, quarter: &Range<i64>) -> bool {
        let mut meters = self.meters.iter().map(|counted| &counted.meter);
        meters.any(|meter| meter.leaves.contains_key(leaf) && meter.needs_minutes(quarter))
    }

    /// The next hours that some ledger has yet to be built from: first those that pages need, and then a week at a time.
    fn unbuilt_hours(&self, moment: &Moment) -> Range<i64> {
        if self.past.built.values().any(|built| built.from.is_none()) {
            return hours_of(&(moment.rolled_up - SPARE_MINUTES..moment.now + 1));
        }
        let lacking = self.past.built.iter().filter_map(|(id, built)| Some(moment.reaches.get(id)?.first..built.from?));
        let newest = lacking.filter(|minutes| !minutes.is_empty()).max_by_key(|minutes| minutes.end);
        newest.map(|minutes| hours_of(&minutes)).map_or(0..0, |it| it.start.max(it.end - HOURS_AT_ONCE)..it.end)
    }
}

impl Slo {
    pub fn moment(&self, now_ms: i64) -> Moment {
        let first_live = self.first_live_minute(now_ms);
        let rolled_up = round_down(first_live - MINUTES_KEPT, HOUR);
        Moment { now: now_ms / MINUTE_MS, first_live, rolled_up, reaches: self.reaches(now_ms) }
    }

    /// Without `loads`, it reads no blocks beyond those that it changes.
    pub fn plan_fold<'a>(
        &self,
        cluster: &str,
        backfilled: Option<&'a Backfilled>,
        loads: bool,
        moment: &Moment,
    ) -> Option<Fold<'a>> {
        let held = self.clusters.get(cluster)?;
        let mut cells = Cells::new();
        for (leaf, cell) in all_cells(&held.unfolded.hours()) {
            cells.entry(*leaf).or_default().push(cell.clone());
        }
        let built = if loads { held.unbuilt_hours(moment) } else { 0..0 };
        let first_aged = held.past.first_fresh_hour.filter(|_| loads && self.instances.contains_key(cluster));
        let aged = first_aged.map_or(0..0, |first| first..(moment.rolled_up / HOUR).min(first + HOURS_AT_ONCE));

        // A minute of an objective on time is judged with those before it.
        let reach = held.meters.iter().map(|counted| counted.meter.hours_before()).max().unwrap_or(0);
        let new = cells.values().chain(backfilled.iter().flat_map(|it| it.cells.values()));
        let changed = new.flat_map(|cells| by_hour(cells)).map(|(hour, _)| hour..hour + 1 + reach);
        let entered = Minutes::from_iter(changed.chain([built.clone(), aged.clone()]));
        let mut hours = Minutes::from_iter(entered.runs().map(|run| run.start - reach..run.end));
        hours.insert(hours_of(&(moment.first_live - held.minutes_before()..moment.now + 1)));
        hours.insert(backfilled.and_then(|it| it.job.hours_to_compare()).unwrap_or_default());
        Some(Fold { cluster: cluster.into(), hours, cells, backfilled, entered, built, aged, loads })
    }

    /// `blocks` are those of the fold's hours, and `tallies` all that are stored of its cluster.
    pub fn fold(&self, fold: &Fold<'_>, blocks: Hours, tallies: Tallies, moment: &Moment) -> Option<Folded> {
        let held = self.clusters.get(&fold.cluster)?;
        let mut edit = Edit { hours: blocks, originals: BTreeMap::new() };
        self.merge(&mut edit, &fold.cells);
        let backfilled = fold.backfilled.filter(|it| !it.job.would_lose(&it.cells, &edit.hours));
        backfilled.iter().for_each(|it| self.merge(&mut edit, &it.cells));
        let mut past = held.past.clone();
        self.roll_up(held, fold, &mut edit, &mut past, moment);

        let mut new_tallies = Tallies::new();
        let keeps_all = self.has_silence(&fold.cluster);
        for counted in held.meters.iter() {
            let Some(reach) = moment.reaches.get(&counted.meter.id) else { continue };
            let Some(mut ledger) = past.update_ledger(counted, fold, &edit.hours, &tallies) else { continue };
            ledger.age(round_down(reach.first, WEEK), moment.rolled_up);
            let weeks = reach.first.div_euclid(WEEK)..=(moment.now + 1).div_euclid(WEEK);
            let row = |week: i64| Some(((counted.meter.id, week), ledger.encode(week * WEEK..(week + 1) * WEEK)?));
            new_tallies.extend(weeks.filter_map(row));
            past.pack(&counted.meter, ledger, reach, moment, keeps_all);
        }
        let outdated_tallies = tallies.keys().filter(|key| !new_tallies.contains_key(key)).copied().collect();
        new_tallies.retain(|key, bytes| tallies.get(key) != Some(bytes));

        let blocks = edit.changed();
        // Most rechecks find what is stored.
        let read_hours = backfilled.map_or(0..0, |it| hours_of(&it.job.minutes));
        let has_changed_the_past = blocks.iter().any(|block| read_hours.contains(&block.hour));
        let recent = recent_cells(&edit.hours, moment.first_live - held.minutes_before());
        let recounted =
            blocks.iter().map(|it| it.hour).filter(|hour| !fold.aged.contains(hour) || read_hours.contains(hour));
        // Blocks that came with a rename or a cluster's move are new to the tallies.
        let amended = recounted.chain(edit.hours.range(fold.built.clone()).map(|(hour, _)| *hour));
        let is_recorded = |hour: &i64| *hour < recorded_until(moment.now) / HOUR;
        let amended_days = amended.filter(is_recorded).map(|hour| hour * HOUR / DAY).collect();
        self.note_blocks(held, fold, edit.hours, &mut past);
        Some(Folded {
            amended_days,
            cluster: fold.cluster.clone(),
            blocks,
            tallies: new_tallies,
            outdated_tallies,
            checkpoint: Checkpoint { position: self.journal.position, state: past.encode(&recent) },
            past,
            recent,
            loads: fold.loads,
            is_news: has_changed_the_past || held.loading.failure.is_some() || self.is_loading(&fold.cluster),
        })
    }

    fn merge(&self, edit: &mut Edit, cells: &Cells) {
        for (leaf, of_leaf) in cells {
            let totals = self.plans.values().flat_map(|it| it.plan.totals_of(leaf)).filter_map(|it| cells.get(it));
            let totals = Vec::from_iter(totals);
            // Errors that are absent beside their own total, in one read, are none.
            let is_zero = |cell: &Cell| {
                let at = |total: &[Cell]| total.binary_search_by_key(&cell.minutes.start, |it| it.minutes.start).ok();
                totals.iter().any(|total| at(total).is_some_and(|at| total[at].present >= cell.scraped))
            };
            by_hour(of_leaf).for_each(|(hour, run)| edit.block(hour, *leaf).merge(run, is_zero));
        }
    }

    /// A cluster that has left keeps its minutes, since the plan that it comes back with may need them.
    fn roll_up(&self, held: &Cluster, fold: &Fold<'_>, edit: &mut Edit, past: &mut Past, moment: &Moment) {
        if !fold.aged.is_empty() {
            past.first_fresh_hour = Some(fold.aged.end);
        }
        for hour in fold.entered.runs().flatten() {
            let Some(blocks) = edit.hours.get(&hour) else { continue };
            let has_minutes = |(_, block): &(&Digest, &Block)| !block.cells().iter().all(Cell::is_rolled_up);
            for leaf in Vec::from_iter(blocks.iter().filter(has_minutes).map(|(leaf, _)| *leaf)) {
                if hour * HOUR < moment.rolled_up && self.instances.contains_key(&fold.cluster) {
                    edit.block(hour, leaf).roll_up(|quarter| held.needs_minutes(&leaf, quarter));
                } else {
                    past.first_fresh_hour = Some(past.first_fresh_hour.map_or(hour, |first| first.min(hour)));
                }
            }
        }
    }

    /// Records which minutes of the entered hours are stored for good, and which are empty.
    fn note_blocks(&self, held: &Cluster, fold: &Fold<'_>, mut hours: Hours, past: &mut Past) {
        hours.retain(|hour, _| fold.entered.contains(*hour));
        for (_, stored) in &mut past.stored {
            stored.remove(fold.built.start * HOUR..fold.built.end * HOUR);
        }
        hours.keys().for_each(|hour| past.empty.remove(hour * HOUR..(hour + 1) * HOUR));
        // A new objective or exclusion may need the minutes again, if the data source still has them.
        let is_too_rough = |leaf: &Digest, cell: &Cell| {
            cell.is_rolled_up() && cell.scraped > 0 && held.needs_minutes(leaf, &cell.minutes)
        };
        past.note_cells(&hours, |leaf, cell| !is_too_rough(leaf, cell));
        past.stored.retain(|leaf, _| self.needs.leaves.contains(leaf));
    }

    /// Call it once the fold is stored.
    pub fn finish_fold(&mut self, folded: Folded, moment: &Moment) {
        let Folded { cluster, past, recent, loads, is_news, .. } = folded;
        self.unqueue(&cluster);
        let Some(held) = self.clusters.get_mut(&cluster) else { return };
        held.past = past;
        held.unfolded = Unfolded::default();
        held.loading.is_blank = false;
        if loads {
            held.loading.failure = None;
            let has_new_source = std::mem::take(&mut held.loading.has_new_source);
            if std::mem::take(&mut held.loading.lacks_slices) && !has_new_source && self.timing.grid == Grid::MINUTES {
                held.load_slices(&recent, moment.first_live, |leaf| self.needs.leaves.contains(leaf));
            }
            held.loading.has_begun = true;
            held.note_loaded();
        } else if let Some(reason) = held.loading.failure.clone() {
            self.fail_loading(&cluster, reason);
        }
        self.review(&cluster, &moment.reaches);
        self.readmit_groups(&cluster, moment.now);
        if is_news {
            self.touch(&cluster);
        }
    }
}

impl Past {
    /// The meter's whole ledger, with the fold's hours entered. None if it has yet to be built from the recent blocks.
    fn update_ledger(
        &mut self,
        counted: &ClusterMeter,
        fold: &Fold<'_>,
        hours: &Hours,
        tallies: &Tallies,
    ) -> Option<Ledger> {
        let id = counted.meter.id;
        let built = self.built.get_mut(&id)?;
        let ledger = if built.is_stored { stored_ledger(id, tallies) } else { Some(Ledger::default()) };
        let Some(mut ledger) = ledger else {
            // The tallies are damaged, and the blocks are the truth.
            built.from = None;
            built.is_stored = false;
            if fold.loads {
                self.ledgers.insert(id, PackedLedger::unknown());
            }
            return None;
        };
        let minutes = fold.built.start * HOUR..fold.built.end * HOUR;
        built.from = match built.from {
            None if minutes.is_empty() => return None,
            Some(from) if minutes.is_empty() || from > minutes.end => Some(from),
            from => Some(from.map_or(minutes.start, |from| from.min(minutes.start))),
        };
        built.is_stored = true;
        for hour in fold.entered.runs().flatten() {
            ledger.enter(&counted.meter, &counted.earlier, hour, hours);
        }
        Some(ledger)
    }

    fn pack(&mut self, meter: &Meter, mut ledger: Ledger, reach: &Reach, moment: &Moment, keeps_all: bool) {
        let Some(built) = self.built.get_mut(&meter.id) else { return };
        let from = built.from.unwrap_or(i64::MAX);
        built.from = Some(from.max(round_down(reach.first, WEEK)));
        let mut detail = reach.coming_edges.clone();
        detail.insert(if keeps_all { i64::MIN } else { moment.rolled_up }..i64::MAX);
        // A window that comes to reach further back needs the ledger packed again.
        detail.remove(i64::MIN..reach.first);
        ledger.age(reach.first, moment.rolled_up);
        let mut with_oldest = detail.clone();
        with_oldest.insert(i64::MIN..reach.first);
        self.ledgers.insert(meter.id, ledger.pack(from.max(reach.first), &with_oldest, moment.rolled_up));
        built.detail = detail;
    }
}

/// None if a row is damaged.
pub fn stored_ledger(meter: Digest, tallies: &Tallies) -> Option<Ledger> {
    let mut ledger = Ledger::default();
    tallies.range((meter, i64::MIN)..=(meter, i64::MAX)).try_for_each(|(_, bytes)| ledger.append(bytes))?;
    Some(ledger)
}

fn recent_cells(hours: &Hours, first: i64) -> Hours {
    let mut recent = Hours::new();
    for (hour, blocks) in hours.range(first.div_euclid(HOUR)..) {
        for (leaf, block) in blocks {
            for cell in block.within(&(first..i64::MAX)) {
                recent.entry(*hour).or_default().entry(*leaf).or_default().push(cell.clone());
            }
        }
    }
    recent
}
