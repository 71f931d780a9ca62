//! Runs one read against one backend. All leaves of a slice come from the same scrapes, so that errors and their total
//! agree.

mod cluster_scope;
mod follow_up;
mod namespace_scope;
mod refusals;

use std::{
    collections::BTreeMap,
    ops::RangeInclusive,
    sync::atomic::{AtomicUsize, Ordering},
};

use futures::{StreamExt, stream};
use neuralbudget_counting::{
    Slice,
    samples::{
        Frame, Replicas, Series, can_join_replicas, evidence::Evidence, fill_gaps, into_slices, join_replicas,
        longest_silence,
    },
};
use neuralbudget_dag::{Digest, Leaf, LeafKind, Span, promql::narrowing};
use neuralbudget_proto::common::v1::Read;
use tokio::{task::block_in_place, time::Instant};

use self::namespace_scope::GrantError;
use crate::{
    backend::{Backend, cache::Key, short_of_memory},
    memory::Reservation,
};

/// Kept low, so that other DAGs get some of the data source's query slots.
const CONCURRENT_LEAVES: usize = 3;
/// Bounds the pairs of leaves that are compared.
const MAX_COMPARED_LEAVES: usize = 16;

/// An HA pair may scrape a pod in two jobs.
const MAX_REPLICA_LABELS: usize = 2;

/// Has a result if some target was scraped both in the last minute and two minutes earlier. A server that has just
/// restarted has none, and may not have scraped every target yet.
const ARRIVING_SCRAPES: &str = "count(count_over_time(up[1m]) and count_over_time(up[1m] offset 2m))";

/// For how long DAGs share an answer that reaches into the slice in progress.
const IN_PROGRESS_SHARED: Span = Span::seconds(5);

const TOO_SLOW: &str = "it didn't answer within the DAG's timeout, or slow queries kept it busy";

/// Counting fewer samples than this takes under a millisecond.
const MANY_SAMPLES: usize = 10_000;

/// The series that one leaf's query returned, or why it failed.
pub type Fetched = Result<Vec<Series>, String>;

/// The result of one attempt.
#[derive(Default)]
pub struct Counted {
    /// Each leaf's slices, or why it has none.
    pub leaves: Vec<Result<Vec<Slice>, String>>,
    /// The leaves whose query doesn't fit the data, by position, each with the cause and the fix.
    pub withheld: BTreeMap<usize, String>,
    /// The longest gap in this replica's scrapes. Zero if there is no other replica to fill it.
    silence_ms: i64,
    pub samples: usize,
    pub are_series_gone: bool,
    /// As [`Frame::stopped_series`] gives it.
    pub stopped_series: BTreeMap<i64, u32>,
    /// The time of the newest raw sample, whether or not its scrape is whole.
    newest_ms: i64,
}

impl Counted {
    pub fn all_withheld(leaves: usize, reason: &str) -> Self {
        let withheld = (0..leaves).map(|leaf| (leaf, reason.to_owned())).collect();
        Self { leaves: vec![Ok(Vec::new()); leaves], withheld, ..Self::default() }
    }

    fn all_failed(leaves: usize, failure: String) -> Self {
        Self { leaves: vec![Err(failure); leaves], ..Self::default() }
    }

    /// The number of failed leaves and the longest gap, for ranking replicas. Lower is better.
    pub fn flaws(&self) -> (usize, i64) {
        (self.leaves.iter().filter(|leaf| leaf.is_err()).count(), self.silence_ms)
    }

    /// Fills gaps from another replica's counts, since both replicas of an HA pair may have restarted within one long
    /// read.
    pub fn fill_gaps_from(&mut self, other: &Self) {
        if !self.withheld.is_empty() || !other.withheld.is_empty() {
            return;
        }
        let ours = self.leaves.iter_mut().map(|leaf| leaf.as_mut().ok()).collect::<Option<Vec<_>>>();
        let theirs = other.leaves.iter().map(|leaf| leaf.as_ref().ok()).collect::<Option<Vec<_>>>();
        ours.zip(theirs).into_iter().for_each(|(mut ours, theirs)| fill_gaps(&mut ours, &theirs));
    }
}

/// One read against one backend: a replica of a data source, or an aggregator.
pub struct Attempt<'a> {
    pub backend: Backend<'a>,
    /// Whether there are other backends with the same targets.
    pub has_peers: bool,
    /// The cluster whose series are counted. None means every cluster in the backend.
    pub cluster: Option<&'a str>,
    /// The namespaces whose series may be counted. None means all.
    pub readable: Option<&'a [String]>,
    pub read: &'a Read,
    pub frame: &'a Frame,
    pub deadline: Instant,
    pub samples: AtomicUsize,
    pub memory: Reservation<'a>,
}

impl Attempt<'_> {
    /// Fetches the samples of each leaf, and counts them into slices.
    pub async fn count(&self, leaves: &[Leaf]) -> Counted {
        if !self.read.is_backfill {
            return self.count_with_memory(leaves).await;
        }
        // Its turn comes before its memory, so that a backfill holds none while it waits.
        let turn = self.backend.limiter().backfill_turn(self.backend.backfill_percent());
        match tokio::time::timeout_at(self.deadline, turn).await {
            Ok(_turn) => self.count_with_memory(leaves).await,
            Err(_) => Counted::all_failed(leaves.len(), format!("{}: {TOO_SLOW}", self.backend.title())),
        }
    }

    /// Starts again if there was no room for the read. Each class of size can refuse it once.
    async fn count_with_memory(&self, leaves: &[Leaf]) -> Counted {
        loop {
            let counted = self.count_now(leaves).await;
            if tokio::time::timeout_at(self.deadline, self.memory.wait_if_short()).await != Ok(true) {
                return counted;
            }
            self.samples.store(0, Ordering::Relaxed);
        }
    }

    async fn count_now(&self, leaves: &[Leaf]) -> Counted {
        let counted = match self.confine(leaves).await {
            Ok(confined) => self.without_refused_time(leaves, self.count_confined(&confined).await).await,
            Err(reason) => Counted::all_withheld(leaves.len(), &reason),
        };
        let are_series_gone = self.has_no_series_now(leaves, &counted) && self.are_scrapes_arriving().await;
        Counted { samples: self.samples.load(Ordering::Relaxed), are_series_gone, ..counted }
    }

    /// Raw leaves decide if there are any, because a data source repeats a gauge's last value for some minutes.
    fn has_no_series_now(&self, leaves: &[Leaf], counted: &Counted) -> bool {
        let newest = self.frame.grid.last_ended(self.frame.now_ms).min(*self.frame.slices.end());
        let position = usize::try_from(newest - self.frame.slices.start()).unwrap_or(usize::MAX);
        let is_absent =
            |leaf: &Result<Vec<Slice>, String>| leaf.as_ref().is_ok_and(|it| it.get(position) == Some(&Slice::Absent));
        let has_part_of_a_scrape = self.frame.grid.containing(counted.newest_ms) >= newest;
        let has_raw = leaves.iter().any(|leaf| leaf.kind.is_raw());
        let mut deciding = leaves.iter().zip(&counted.leaves).filter(|(leaf, _)| leaf.kind.is_raw() == has_raw);
        !self.read.is_backfill && !has_part_of_a_scrape && deciding.all(|(_, slices)| is_absent(slices))
    }

    async fn are_scrapes_arriving(&self) -> bool {
        let Backend::Prometheus(..) = self.backend else { return false };
        let leaf = Leaf { kind: LeafKind::Gauge, query: ARRIVING_SCRAPES.into(), by: Vec::new() };
        let Some(leaf) = self.confine(&[leaf]).await.ok().and_then(|mut leaves| leaves.pop()) else { return false };
        let newest = self.frame.grid.last_ended(self.frame.now_ms);
        let frame = Frame { slices: newest..=newest, ..self.frame.clone() };
        self.fetch(&leaf, &frame).await.is_ok_and(|series| !series.is_empty())
    }

    async fn count_confined(&self, leaves: &[Leaf]) -> Counted {
        let leaves = &match self.keep_sums_to_grants(leaves).await {
            Ok(leaves) => leaves,
            Err(GrantError::Refused(reason)) => return Counted::all_withheld(leaves.len(), &reason),
            Err(GrantError::Unknown(failure)) => return Counted::all_failed(leaves.len(), failure),
        };
        let mut fetched = self.fetch_all(leaves, self.frame).await;
        let evidence = self.gather_evidence(leaves, &mut fetched).await;
        let of_this_cluster = self.drop_other_clusters(leaves, &mut fetched).await;
        if let Err(reason) = of_this_cluster.and_then(|()| self.check_grants(&fetched)) {
            return Counted::all_withheld(leaves.len(), &reason);
        }
        let evidence = match evidence {
            Ok(evidence) => evidence,
            Err(failure) => return Counted::all_failed(leaves.len(), failure),
        };
        let withheld = self.mismatches(leaves, &fetched, &evidence).await;
        let stopped_series = self.frame.stopped_series(raw_series(leaves, &fetched));
        let newest_ms = raw_series(leaves, &fetched).map(Series::last_ms).max().unwrap_or(0);
        let counted = self.count_once(leaves, fetched, evidence).await;
        Counted { withheld, stopped_series, newest_ms, ..counted }
    }

    /// Counts each event once, however many scrapers saw it.
    async fn count_once(&self, leaves: &[Leaf], mut fetched: Vec<Fetched>, mut evidence: Evidence) -> Counted {
        for _ in 0..MAX_REPLICA_LABELS {
            let Some(label) = self.replica_label(leaves, &fetched, &evidence).await else { break };
            if !self.compute(|| can_join_replicas(fetched.iter().flatten().flatten(), &label)) {
                return self.compute(|| self.count_halves(leaves, &fetched, &evidence, &label));
            }
            fetched = self.compute(|| fetched.into_iter().map(|leaf| Ok(join_replicas(leaf?, &label))).collect());
            evidence = evidence.with_replicas_joined(&label);
        }
        self.compute(|| self.count_replica(leaves, fetched, &evidence, self.has_peers))
    }

    /// Runs CPU-bound work, under `block_in_place` if there are many samples so that other tasks aren't held up. Small
    /// work skips that, because it takes another thread, and each thread keeps memory of its own.
    pub fn compute<T>(&self, work: impl FnOnce() -> T) -> T {
        if self.samples.load(Ordering::Relaxed) < MANY_SAMPLES { work() } else { block_in_place(work) }
    }

    /// Fetches every leaf. A counter that selects a subset of another (errors, and their total) is filtered from the
    /// wider one's answer, which saves a query and gives both the same scrapes.
    pub async fn fetch_all(&self, leaves: &[Leaf], frame: &Frame) -> Vec<Fetched> {
        let within = |narrow: &Leaf| {
            let is_compared = is_counter(narrow) && leaves.len() <= MAX_COMPARED_LEAVES;
            let wider = leaves.iter().enumerate().filter(|(_, wide)| is_compared && is_counter(wide));
            let found = wider.filter_map(|(index, wide)| Some((index, narrowing(&narrow.query, &wide.query)?)));
            // The shortest query has the fewest matchers, so it is not itself a subset of another.
            found.min_by_key(|(index, _)| leaves[*index].query.len())
        };
        let narrowed: Vec<_> = leaves.iter().map(within).collect();
        let fetch = async |(leaf, is_narrowed): (&Leaf, bool)| {
            if is_narrowed { Ok(Vec::new()) } else { self.fetch(leaf, frame).await }
        };
        let fetches: Vec<_> = leaves.iter().zip(narrowed.iter().map(Option::is_some)).map(fetch).collect();
        let at_once = if self.read.is_backfill { 1 } else { CONCURRENT_LEAVES };
        let mut fetched: Vec<Fetched> = stream::iter(fetches).buffered(at_once).collect().await;
        for (index, narrowed) in narrowed.into_iter().enumerate() {
            let Some((wide, tests)) = narrowed else { continue };
            let is_picked =
                |one: &&Series| tests.iter().all(|(label, test)| test(one.label(label).unwrap_or_default()));
            let picked = fetched[wide].as_ref().map(|all| Vec::from_iter(all.iter().filter(is_picked).cloned()));
            fetched[index] = picked.map_err(String::clone).and_then(|copies| self.charge(copies));
        }
        fetched
    }

    /// Counts the better replica of an HA pair, which `label` tells apart, and fills its gaps from the other.
    fn count_halves(&self, leaves: &[Leaf], fetched: &[Fetched], evidence: &Evidence, label: &str) -> Counted {
        let all = Vec::from_iter(fetched.iter().flatten().flatten());
        let halves = Replicas::new(&all, label, &self.times());
        let count = |half: usize| {
            let ours = |all: &'_ Vec<Series>| all.iter().filter(|one| halves.contains(half, one)).cloned().collect();
            let fetched = fetched.iter().map(|leaf| leaf.as_ref().map(ours).map_err(String::clone)).collect();
            self.count_replica(leaves, fetched, evidence, true)
        };
        let mut best = count(halves.ranked[0]);
        if let Some(other) = halves.ranked.get(1).filter(|_| best.silence_ms > 0) {
            best.fill_gaps_from(&count(*other));
        }
        best
    }

    fn count_replica(&self, leaves: &[Leaf], fetched: Vec<Fetched>, evidence: &Evidence, is_half: bool) -> Counted {
        let failures: Vec<Option<String>> = fetched.iter().map(|series| series.as_ref().err().cloned()).collect();
        let series: Vec<_> =
            leaves.iter().zip(fetched).map(|(leaf, series)| (leaf.kind, series.unwrap_or_default())).collect();
        let raw = series.iter().filter(|(kind, _)| kind.is_raw()).flat_map(|(_, series)| series);
        let has_raw = leaves.iter().any(|leaf| leaf.kind.is_raw());
        let mut silence_ms = if is_half && has_raw { longest_silence(raw, &self.times()) } else { 0 };
        // In an HA pair, the other replica has counted the events of a gap in this one.
        let longest_gap = if is_half { self.frame.lookback } else { self.frame.longest_gap };
        let counted = into_slices(&Frame { longest_gap, ..self.frame.clone() }, series, evidence);
        let leaves: Vec<Result<Vec<Slice>, String>> =
            counted.into_iter().zip(failures).map(|(slices, failure)| failure.map_or(Ok(slices), Err)).collect();
        // With no raw samples to go by, a slice in which every leaf is absent is the only sign of a gap.
        if is_half && !has_raw {
            let is_gap = |at: &usize| leaves.iter().flatten().all(|slices| slices[*at].is_absent());
            silence_ms =
                (0..self.frame.slices.clone().count()).filter(is_gap).count() as i64 * self.frame.grid.width_ms();
        }
        Counted { leaves, silence_ms, ..Counted::default() }
    }

    /// The time range to search for gaps. It includes the lookback, because a gap just before the first slice puts its
    /// events into that slice.
    fn times(&self) -> RangeInclusive<i64> {
        let times = self.frame.times();
        times.start() - self.frame.lookback.millis()..=self.frame.now_ms.clamp(*times.start(), *times.end())
    }

    pub async fn fetch(&self, leaf: &Leaf, frame: &Frame) -> Fetched {
        self.try_fetch(leaf, frame).await.map_err(|failure| format!("{}: {failure}", self.backend.title()))
    }

    async fn try_fetch(&self, leaf: &Leaf, frame: &Frame) -> Fetched {
        let fetch =
            async { if self.read.is_backfill { self.query(leaf, frame).await } else { self.share(leaf, frame).await } };
        let series = tokio::time::timeout_at(self.deadline, fetch).await.unwrap_or_else(|_| Err(TOO_SLOW.into()))?;
        self.samples.fetch_add(series.iter().map(Series::size).sum(), Ordering::Relaxed);
        Ok(series)
    }

    /// Takes another DAG's answer to the same query, or else waits for a slot and asks.
    async fn share(&self, leaf: &Leaf, frame: &Frame) -> Fetched {
        let (cache, replica) = self.backend.cache();
        let kind = if is_counter(leaf) { LeafKind::Counter } else { leaf.kind };
        let query = Digest::of(&[replica.as_bytes(), &[kind as u8], leaf.query.as_bytes()]);
        let key = Key {
            query,
            read: Digest::of(&[format!("{query} {:?} {:?} {}", frame.grid, frame.slices, frame.lookback).as_bytes()]),
            slice: frame.grid.last_ended(frame.now_ms),
            moment: frame.now_ms.min(*frame.times().end()) / IN_PROGRESS_SHARED.millis(),
        };
        let mut is_own = false;
        let own = async {
            is_own = true;
            let _slot = self.backend.limiter().take(&self.read.namespace).await;
            self.query(leaf, frame).await
        };
        let series = cache.get(key, own).await?;
        if is_own { Ok(series) } else { self.charge(series) }
    }

    /// Accounts for the memory of series that were copied. That of a query's answer is counted as it arrives.
    fn charge(&self, copies: Vec<Series>) -> Fetched {
        match self.memory.grow(copies.iter().map(Series::bytes).sum()) {
            Ok(()) => Ok(copies),
            Err(shortage) => Err(short_of_memory(shortage, &copies)),
        }
    }

    async fn query(&self, leaf: &Leaf, frame: &Frame) -> Fetched {
        metrics::counter!("neuralbudget_agent_queries_total", "kind" => if self.read.is_backfill { "backfill" } else { "live" }).increment(1);
        self.backend.query(leaf, frame, self.deadline, &self.memory).await
    }
}

pub fn is_counter(leaf: &Leaf) -> bool {
    matches!(leaf.kind, LeafKind::Counter | LeafKind::Throughput)
}

/// The series of the leaves that are made from raw samples.
pub fn raw_series<'a>(leaves: &'a [Leaf], fetched: &'a [Fetched]) -> impl Iterator<Item = &'a Series> {
    leaves.iter().zip(fetched).filter(|(leaf, _)| leaf.kind.is_raw()).flat_map(|(_, series)| series).flatten()
}
