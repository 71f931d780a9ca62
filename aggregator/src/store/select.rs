//! Reads the points of the series that match a selection.

use std::collections::BTreeMap;

use neuralbudget_dag::Matcher;
use neuralbudget_proto::aggregator::{
    MAX_SELECTED_BYTES, family,
    v1::{Selection, Series},
};

use super::{
    Store, chunk,
    keys::{self, HOUR_MS, Key},
    memory_bytes,
};
use crate::{
    gaps::Gap,
    series::{self, Id},
    wire::Malformed,
};

const MAX_METRICS: usize = 2;
const MAX_MATCHERS: usize = 1_024;
/// What a label takes in memory, beside its text.
const LABEL_BYTES: usize = 64;

#[derive(Debug, thiserror::Error)]
pub enum SelectError {
    #[error("{0}")]
    Invalid(&'static str),
    #[error("its answer is larger than {} MiB; narrow the selectors", MAX_SELECTED_BYTES >> 20)]
    TooLarge,
    #[error(transparent)]
    Partial(Gap),
    #[error("it can't read its store: {0}")]
    Store(#[from] fjall::Error),
    #[error("its store is damaged: {0}")]
    Damaged(#[from] Malformed),
}

/// How many more bytes the answer may take.
struct ByteBudget(usize);

impl ByteBudget {
    fn spend(&mut self, bytes: usize) -> Result<(), SelectError> {
        self.0.checked_sub(bytes).map(|left| self.0 = left).ok_or(SelectError::TooLarge)
    }
}

impl Store {
    pub fn select(&self, selection: &Selection, now_ms: i64) -> Result<Vec<Series>, SelectError> {
        let is_asked = |refused: &String| selection.metrics.iter().any(|asked| family(asked) == refused);
        if let Some(gap) = self.gaps.lock().find(is_asked, now_ms) {
            return Err(SelectError::Partial(gap));
        }
        let times = selection.from_ms.max(now_ms - self.limits.retention_ms)..=selection.until_ms;
        if times.is_empty() {
            return Ok(Vec::new());
        }
        let days = self.disk.days(keys::day_and_hour(*times.start()).0..=keys::day_and_hour(*times.end()).0);
        let mut budget = ByteBudget(MAX_SELECTED_BYTES);
        let mut found = Vec::new();
        for (id, mut series) in find(&days, selection, &mut budget)? {
            let mut add = |mut bytes: &[u8]| {
                let mut cursor = chunk::Cursor::default();
                while !bytes.is_empty() {
                    let point = cursor.read(&mut bytes)?;
                    if times.contains(&point.time_ms) {
                        budget.spend(memory_bytes(&point))?;
                        series.points.push(point);
                    }
                }
                Ok::<_, SelectError>(())
            };
            // Read the head, the frozen points and then the disk. A flush moves points in that order, so none is
            // missed.
            add(&self.head.chunk(id))?;
            let frozen = self.write_state.read().frozen.clone().unwrap_or_default();
            frozen.binary_search_by_key(&id, |(id, _)| *id).map_or(Ok(()), |at| add(&frozen[at].1))?;
            for (day, keyspace) in &days {
                for hour in (0..24).filter(|hour| overlaps(*day, *hour, &times)) {
                    keyspace.prefix(keys::chunks_of(hour, id)).try_for_each(|entry| add(&entry.value()?))?;
                }
            }
            found.extend((!series.points.is_empty()).then_some(series));
        }
        Ok(found)
    }
}

fn overlaps(day: i64, hour: u8, times: &std::ops::RangeInclusive<i64>) -> bool {
    (times.start() / HOUR_MS..=times.end() / HOUR_MS).contains(&(day * 24 + i64::from(hour)))
}

/// The series that match, without their points.
fn find(
    days: &[(i64, fjall::Keyspace)],
    selection: &Selection,
    budget: &mut ByteBudget,
) -> Result<BTreeMap<Id, Series>, SelectError> {
    if selection.metrics.len() > MAX_METRICS || selection.matchers.len() > MAX_MATCHERS {
        return Err(SelectError::Invalid("the selection has too many metrics or matchers"));
    }
    let tests = selection
        .matchers
        .iter()
        .map(|it| Some((&it.label, Matcher::new(&it.label, &it.operator, &it.value)?.rough_test()?)));
    let tests: Vec<_> = tests.collect::<Option<_>>().ok_or(SelectError::Invalid("it can't read a selector's regex"))?;
    let mut found = BTreeMap::new();
    for (keyspace, metric) in days.iter().flat_map(|(_, day)| selection.metrics.iter().map(move |it| (day, it))) {
        for entry in keyspace.prefix(keys::of_series(&series::prefix(metric))) {
            let key = entry.key()?;
            let Some(Key::Series(key)) = Key::parse(&key) else { continue };
            let mut parsed = series::parse(key).ok_or(Malformed("a series has no name"))?;
            parsed.labels.push(("__name__", parsed.metric));
            let value = |wanted: &str| parsed.labels.iter().find(|(label, _)| *label == wanted).map_or("", |it| it.1);
            if tests.iter().all(|(label, test)| test(value(label))) && !found.contains_key(&series::id(key)) {
                budget.spend(key.len() + parsed.labels.len() * LABEL_BYTES)?;
                let labels = parsed.labels.iter().map(|(label, value)| ((*label).into(), (*value).into())).collect();
                found.insert(series::id(key), Series { labels, is_delta: parsed.is_delta, points: Vec::new() });
            }
        }
    }
    Ok(found)
}
