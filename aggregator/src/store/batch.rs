//! Validates one request's points, and writes them to the store.

use std::{collections::BTreeMap, ops::RangeInclusive};

use foldhash::HashSet;
use neuralbudget_dag::{MINUTE_MS, clip, minutes::round_down};
use neuralbudget_proto::aggregator::{REFUSED_LABEL, REFUSED_METRIC, family, v1::Point};

use super::{Store, keys};
use crate::{
    decode::{Failure, MAX_SERIES_BYTES, Refusal, Sink},
    series::{self, Id},
};

const FUTURE_MS: i64 = 600_000;
/// A larger request is stored in parts. If a later part fails, the retry repeats the earlier ones, which is harmless.
const PART_BYTES: usize = 1024 * 1024;
/// Beyond a sender's labels, a series may have a suffix and labels of ours.
const MAX_KEY_BYTES: usize = MAX_SERIES_BYTES + 1024;

/// How many of a request's points were accepted, and why the others were refused.
#[derive(Debug, Default, PartialEq)]
pub struct Receipt {
    pub accepted: u64,
    /// Those of the accepted points that are exponential histograms.
    pub histograms: u64,
    /// The time of the oldest accepted point.
    pub oldest_ms: Option<i64>,
    /// For each reason: the number of refused points, and the metric of the first.
    pub refused: BTreeMap<Refusal, (u64, String)>,
}

impl Receipt {
    pub fn refused_points(&self) -> u64 {
        self.refused.values().map(|(points, _)| points).sum()
    }

    pub fn complaint(&self) -> String {
        let line = |(refusal, (points, metric)): (&Refusal, &(u64, String))| {
            format!("refused {points} points, such as one of {metric:?}: {refusal}")
        };
        self.refused.iter().map(line).collect::<Vec<_>>().join("; ")
    }
}

pub struct Batch<'a> {
    store: &'a Store,
    now_ms: i64,
    times: RangeInclusive<i64>,
    rows: Vec<(Id, Point)>,
    /// How many of `rows` belong to completed points. The rest are dropped if the current point is refused.
    whole_rows: usize,
    /// Index entries to add: a day, and the key of a series that the day's index may lack.
    unindexed: Vec<(i64, Vec<u8>)>,
    listed: HashSet<(i64, Id)>,
    /// Points of [`REFUSED_METRIC`] to add: a family, and the start of a minute.
    refused_minutes: HashSet<(String, i64)>,
    bytes: usize,
    receipt: Receipt,
}

impl<'a> Batch<'a> {
    pub fn new(store: &'a Store, now_ms: i64) -> Self {
        let oldest_ms = now_ms - store.limits.window_ms.min(store.limits.retention_ms);
        Self {
            store,
            now_ms,
            times: oldest_ms..=now_ms + FUTURE_MS,
            rows: Vec::new(),
            whole_rows: 0,
            unindexed: Vec::new(),
            listed: HashSet::default(),
            refused_minutes: HashSet::default(),
            bytes: 0,
            receipt: Receipt::default(),
        }
    }

    fn commit(&mut self) -> Result<(), Failure> {
        let oldest_ms = self.rows.iter().map(|(_, point)| point.time_ms).min();
        for (family, time_ms) in self.refused_minutes.drain() {
            let mut key = Vec::new();
            series::begin(&mut key, REFUSED_METRIC.as_bytes(), "", false);
            series::add_label(&mut key, REFUSED_LABEL.as_bytes(), family.as_bytes());
            self.unindexed.push((keys::day_and_hour(time_ms).0, keys::of_series(&key)));
            self.rows.push((series::id(&key), Point { time_ms, ..Point::default() }));
        }
        self.store.commit(&self.rows, &self.unindexed, self.now_ms)?;
        if let Some(oldest_ms) = oldest_ms {
            self.store.gaps.lock().took(oldest_ms, self.now_ms);
            self.receipt.oldest_ms = Some(self.receipt.oldest_ms.map_or(oldest_ms, |before| before.min(oldest_ms)));
        }
        self.rows.clear();
        self.unindexed.clear();
        self.listed.clear();
        self.whole_rows = 0;
        self.bytes = 0;
        Ok(())
    }

    /// The other series of that time must not pass for all, however much later they are read.
    #[cold]
    fn note_overflow(&mut self, key: &[u8], time_ms: i64) {
        let Some(series) = series::parse(key) else { return };
        let named = Some(family(series.metric)).filter(|family| self.store.gaps.lock().refused(family, self.now_ms));
        self.refused_minutes.insert((named.unwrap_or_default().into(), round_down(time_ms, MINUTE_MS)));
    }

    /// Commits the remaining points. Once this returns, the accepted points survive a crash of this process.
    pub fn finish(mut self) -> Result<Receipt, Failure> {
        self.commit().map(|()| self.receipt)
    }
}

impl Sink for Batch<'_> {
    #[inline]
    fn add(&mut self, key: &[u8], point: Point) -> Result<(), Refusal> {
        if !self.times.contains(&point.time_ms) {
            return Err(if point.time_ms > self.now_ms { Refusal::TooNew } else { Refusal::TooOld });
        }
        if key.len() > MAX_KEY_BYTES {
            return Err(Refusal::TOO_MANY_LABELS);
        }
        let id = series::id(key);
        let (day, _) = keys::day_and_hour(point.time_ms);
        let admitted = self.store.head.admit(id, day, self.store.limits.max_series, self.now_ms);
        if !admitted.inspect_err(|_| self.note_overflow(key, point.time_ms))? && self.listed.insert((day, id)) {
            self.unindexed.push((day, keys::of_series(key)));
            self.bytes += key.len();
        }
        self.bytes += super::memory_bytes(&point);
        self.rows.push((id, point));
        Ok(())
    }

    #[inline]
    fn end_point(&mut self, metric: &[u8], outcome: Result<(), Refusal>) -> Result<(), Failure> {
        if let Err(refusal) = outcome {
            self.rows.truncate(self.whole_rows);
            let first = || (0, clip(&String::from_utf8_lossy(&metric[..metric.len().min(200)]), 100));
            self.receipt.refused.entry(refusal).or_insert_with(first).0 += 1;
        } else {
            self.receipt.accepted += 1;
            let is_histogram = self.rows[self.whole_rows..].last().is_some_and(|(_, point)| point.buckets.is_some());
            self.receipt.histograms += u64::from(is_histogram);
            self.whole_rows = self.rows.len();
        }
        if self.bytes > PART_BYTES { self.commit() } else { Ok(()) }
    }
}
