//! A ledger as it stays in memory: single entries where windows begin and end, and only sums in between.
//!
//! A window is summed anew from its parts each time. Subtracting what has left it would let the sum drift.

use std::{collections::BTreeMap, ops::Range};

use litemap::LiteMap;
use neuralbudget_counting::{Blocks, Group};
use neuralbudget_dag::{
    HOUR, Minutes, QUARTER_HOUR,
    minutes::{hours_of, round_down, round_up},
};
use serde::{Deserialize, Serialize};

use super::{
    Ledger,
    entry::{Decoder, Entry, encode, judge_excess, positions},
    hour::Hour,
};
use crate::meter::{Meter, Tally, note};

/// Bounds the entries that are decoded for one end of a window.
const MAX_RUN_ENTRIES: usize = 64;

/// Its serialized form is part of a stored format.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PackedLedger {
    /// What was before this minute is unknown.
    known_from: i64,
    /// From this minute on each run is one hour, and has its entries.
    recent_from: i64,
    whole: Vec<Run>,
    groups: LiteMap<Group, Vec<Run>>,
}

/// Entries that follow each other.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Run {
    /// The minutes of its first entry and of its last.
    first: i32,
    last: i32,
    sum: Tally,
    /// Empty if only their sum is kept.
    #[serde(with = "serde_bytes")]
    entries: Box<[u8]>,
}

impl Run {
    fn summed(entries: &[Entry]) -> Self {
        let minute = |entry: Option<&Entry>| entry.map_or(0, |entry| entry.minute as i32);
        let mut sum = Tally::default();
        entries.iter().for_each(|entry| sum += entry.tally());
        Self { first: minute(entries.first()), last: minute(entries.last()), sum, entries: Box::default() }
    }

    fn detailed(entries: &[Entry]) -> Self {
        Self { entries: encode(entries)[..].into(), ..Self::summed(entries) }
    }

    fn within<'a>(&'a self, minutes: &Range<i64>) -> impl Iterator<Item = Entry> + use<'a> {
        let Range { start, end } = *minutes;
        Decoder::new(&self.entries).skip_while(move |it| it.minute < start).take_while(move |it| it.minute < end)
    }
}

/// The runs that may have entries within `minutes`.
fn overlapping(runs: &[Run], minutes: &Range<i64>) -> Range<usize> {
    let first = runs.partition_point(|run| i64::from(run.last) < minutes.start);
    first..first.max(runs.partition_point(|run| i64::from(run.first) < minutes.end))
}

impl Ledger {
    /// Keeps the single entries of `detail`, and those from the hour of `recent_from` on. The ledger must be complete
    /// from `known_from` on.
    pub fn pack(&self, known_from: i64, detail: &Minutes, recent_from: i64) -> PackedLedger {
        let recent_from = round_down(recent_from, HOUR);
        let pack = |entries: &[Entry]| {
            let (old, recent) = entries.split_at(entries.partition_point(|entry| entry.minute < recent_from));
            let mut runs = Vec::new();
            let mut packed = 0;
            for minutes in detail.runs() {
                let wanted = positions(old, &minutes);
                runs.extend((packed < wanted.start).then(|| Run::summed(&old[packed..wanted.start])));
                runs.extend(old[wanted.clone()].chunks(MAX_RUN_ENTRIES).map(Run::detailed));
                packed = wanted.end;
            }
            runs.extend((packed < old.len()).then(|| Run::summed(&old[packed..])));
            runs.extend(recent.chunk_by(|a, b| a.minute / HOUR == b.minute / HOUR).map(Run::detailed));
            runs.shrink_to_fit();
            runs
        };
        let groups = self.0.iter().filter_map(|(group, entries)| Some((group.clone()?, pack(entries)))).collect();
        let whole = self.0.get(&None).map(|entries| pack(entries)).unwrap_or_default();
        PackedLedger { known_from, recent_from, whole, groups }
    }

    /// Replaces the recent entries by those of `newer`, which may have minutes that are not in the blocks yet.
    pub fn take_recent(&mut self, newer: &PackedLedger) {
        let minutes = newer.recent_from..i64::MAX;
        for group in newer.groups().map(Some).chain([None]) {
            let entries = self.0.entry(group.cloned()).or_default();
            entries.truncate(positions(entries, &minutes).start);
            entries.extend(newer.runs(group).iter().flat_map(|run| run.within(&minutes)));
        }
    }
}

impl PackedLedger {
    /// Of a cluster that has never had counts.
    pub fn empty() -> Self {
        Self { known_from: i64::MIN, ..Self::unknown() }
    }

    /// Of a cluster whose stored counts have yet to be read.
    pub fn unknown() -> Self {
        Self { known_from: i64::MAX, recent_from: i64::MIN, whole: Vec::new(), groups: LiteMap::new() }
    }

    /// Makes what is unknown count as a gap in the data.
    pub fn give_up_loading(&mut self) {
        self.known_from = i64::MIN;
    }

    /// Enters recent minutes from cells that are not in the blocks yet. As in a block, an entry is not replaced by one
    /// that covers less time.
    pub fn put(&mut self, meter: &Meter, minutes: Range<i64>, cells: &BTreeMap<i64, Blocks>) {
        for number in hours_of(&(minutes.start.max(self.recent_from)..minutes.end)) {
            let whole_hour = number * HOUR..(number + 1) * HOUR;
            let part = minutes.start.max(whole_hour.start)..minutes.end.min(whole_hour.end);
            let Some(hour) = Hour::new(meter, &[], part, cells) else { continue };
            for group in hour.groups().into_iter().map(Some).chain([None]) {
                let new = hour.entries(group);
                if new.is_empty() {
                    continue;
                }
                let runs = match group {
                    Some(group) => self.groups.entry(group.clone()).or_default(),
                    None => &mut self.whole,
                };
                let held = overlapping(runs, &whole_hour);
                let mut entries = Vec::with_capacity(HOUR as usize);
                entries.extend(runs[held.clone()].iter().flat_map(|run| run.within(&whole_hour)));
                for entry in new {
                    match entries.binary_search_by_key(&entry.minute, |it| it.minute) {
                        Ok(at) if entries[at].seconds > entry.seconds => {}
                        Ok(at) => entries[at] = entry,
                        Err(at) => entries.insert(at, entry),
                    }
                }
                judge_excess(&mut entries);
                runs.reserve_exact(usize::from(held.is_empty()));
                runs.splice(held, [Run::detailed(&entries)]);
            }
        }
    }

    /// Whether it has no entries from `minute` on, in memory or in the store.
    pub fn is_empty_from(&self, minute: i64) -> bool {
        self.known_from <= minute && self.whole.is_empty()
    }

    pub fn groups(&self) -> impl Iterator<Item = &Group> {
        self.groups.keys()
    }

    /// The groups that have an entry from `minute` on.
    pub fn groups_since(&self, minute: i64) -> impl Iterator<Item = &Group> {
        let is_recent = move |runs: &[Run]| runs.last().is_some_and(|run| i64::from(run.last) >= minute);
        self.groups.iter().filter(move |(_, runs)| is_recent(runs)).map(|(group, _)| group)
    }

    /// Whether it has every single entry from `minute` on.
    pub fn has_all_from(&self, minute: i64) -> bool {
        let mut runs = self.groups.values().chain([&self.whole]).flatten();
        self.known_from <= minute && runs.all(|run| !run.entries.is_empty())
    }

    pub(crate) fn has_events_since(&self, meter: &Meter, minute: i64, group: Option<&Group>) -> bool {
        self.runs(group).iter().any(|run| i64::from(run.last) >= minute && meter.events(&run.sum) > 0.0)
    }

    fn runs(&self, group: Option<&Group>) -> &[Run] {
        group.map_or(Some(&self.whole), |group| self.groups.get(group)).map_or(&[], Vec::as_slice)
    }

    /// It has [`note::NOT_LOADED`] if the minutes begin or end where single entries aren't kept.
    pub(crate) fn sum(&self, minutes: &Range<i64>, group: Option<&Group>) -> Tally {
        let mut sum = Tally::default();
        if minutes.start < self.known_from {
            sum.notes |= note::NOT_LOADED;
        }
        let runs = self.runs(group);
        for run in &runs[overlapping(runs, minutes)] {
            if minutes.contains(&run.first.into()) && minutes.contains(&run.last.into()) {
                sum += run.sum;
            } else if run.entries.is_empty() {
                sum.notes |= note::NOT_LOADED;
            } else {
                run.within(minutes).for_each(|entry| sum += entry.tally());
            }
        }
        sum
    }

    /// The sum of each quarter of an hour, in one pass. Runs that are only summed are left out.
    pub(crate) fn quarters(&self, minutes: &Range<i64>, group: Option<&Group>) -> Vec<Tally> {
        let mut quarters =
            vec![Tally::default(); (round_up(minutes.end - minutes.start, QUARTER_HOUR) / QUARTER_HOUR) as usize];
        let runs = self.runs(group);
        for entry in runs[overlapping(runs, minutes)].iter().flat_map(|run| run.within(minutes)) {
            quarters[((entry.minute - minutes.start) / QUARTER_HOUR) as usize] += entry.tally();
        }
        quarters
    }

    /// The first minute from `minute` on that has an entry.
    pub(crate) fn first_minute_from(&self, minute: i64, group: Option<&Group>) -> Option<i64> {
        let run = self.runs(group).iter().find(|run| i64::from(run.last) >= minute)?;
        Some(run.within(&(minute..i64::MAX)).next().map_or(minute.max(run.first.into()), |entry| entry.minute))
    }

    /// The minute of the newest entry with events. Runs that are only summed are passed over.
    pub(crate) fn last_with_events(&self, meter: &Meter, minutes: &Range<i64>, group: Option<&Group>) -> Option<i64> {
        let runs = self.runs(group);
        let last = |run: &Run| run.within(minutes).filter(|entry| meter.events(&entry.tally()) > 0.0).last();
        let busy = runs[overlapping(runs, minutes)].iter().filter(|run| meter.events(&run.sum) > 0.0);
        busy.rev().find_map(last).map(|entry| entry.minute)
    }
}
