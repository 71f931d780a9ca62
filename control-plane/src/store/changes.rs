//! Stores rollouts and marks, and finds the edits, the pages and the exclusions of a period.

use std::ops::Range;

use jiff::Timestamp;
use neuralbudget_alerts::{Alert, digest};
use neuralbudget_proto::control::v1::SloId;
use neuralbudget_report::{Change, ChangeKind};
use sqlx::{AssertSqlSafe, Row, any::AnyRow};

use super::{Query, Store, of_slo, on};

const MAX_ALERTS: i64 = 20_000;
const MAX_SPECS: i64 = 500;
/// The revisions of the DAGs that have an SLO's name, in any fleet. It is written to fit no index by name, which would
/// visit the revisions of every cluster, but the small ones of edits, overrides and exclusions.
const OF_NAME: &str = "kind = 'SLODag' AND namespace = $2
    AND $3 IN (slo, CASE slo WHEN '' THEN name END, CASE slo WHEN '' THEN replace(name || '/', '-' || cluster || '/', '') END)";
/// Those that were made in the fleet, or by a cluster that is in it now.
const OF_FLEET: &str =
    "(revisions.fleet = $1 OR EXISTS (SELECT 1 FROM members WHERE members.name = cluster AND members.fleet = $1))";

/// Which changes of an SLO are wanted: the newest of these times.
pub struct ChangeFilter<'a> {
    pub times_ms: Range<i64>,
    /// None for all.
    pub cluster: Option<&'a str>,
    pub limit: usize,
}

impl ChangeFilter<'_> {
    pub fn newest(limit: usize, times_ms: Range<i64>) -> Self {
        Self { times_ms, cluster: None, limit }
    }

    /// Binds `$4` to `$7`.
    fn bind(&self, query: Query) -> Query {
        let query = query.bind(self.times_ms.start).bind(self.times_ms.end);
        query.bind(self.limit as i64).bind(self.cluster.unwrap_or_default())
    }
}

impl Store {
    /// It can be repeated.
    pub async fn add_changes(&self, slo: &SloId, changes: &[Change]) -> anyhow::Result<()> {
        let insert = "INSERT INTO changes (fleet, namespace, slo, time_ms, cluster, digest, change)
            SELECT $1, $2, $3, given.* FROM given WHERE true ON CONFLICT DO NOTHING";
        let row = |query: Query, it: &Change| {
            query
                .bind(it.time.as_millisecond())
                .bind(&it.cluster)
                .bind(digest(it).to_string())
                .bind(serde_json::json!(it).to_string())
        };
        let insert = self.bulk("time_ms, cluster, digest, change", insert);
        self.execute_for(slo, insert.queries(changes, |query| of_slo(query, slo), row)).await
    }

    /// Rollouts and marks, newest first.
    pub async fn changes(&self, slo: &SloId, filter: &ChangeFilter<'_>) -> anyhow::Result<Vec<Change>> {
        let select = "SELECT change FROM changes WHERE fleet = $1 AND namespace = $2 AND slo = $3
            AND time_ms >= $4 AND time_ms < $5 AND $7 IN ('', cluster) ORDER BY time_ms DESC, cluster, digest LIMIT $6";
        let rows = filter.bind(on(slo, select)).fetch_all(&self.readers()).await?;
        Ok(rows.iter().filter_map(|row| serde_json::from_str(row.try_get(0).ok()?).ok()).collect())
    }

    /// The same for the edits of its DAGs.
    pub async fn edits(&self, slo: &SloId, filter: &ChangeFilter<'_>) -> anyhow::Result<Vec<Change>> {
        let select = format!(
            "SELECT time_ms, cluster, author FROM revisions LEFT JOIN outcomes ON outcomes.revision = id
                WHERE {OF_NAME} AND {OF_FLEET} AND generation > 1 AND coalesce(outcomes.outcome, revisions.outcome) = 'Deployed'
                AND time_ms >= $4 AND time_ms < $5 AND $7 IN ('', cluster) ORDER BY time_ms DESC, id DESC LIMIT $6"
        );
        let edit = |row: AnyRow| {
            let time = Timestamp::from_millisecond(row.try_get(0)?).unwrap_or_default();
            let text = format!("an edit of the SLO by {}", row.try_get::<&str, _>(2)?);
            Ok(Change { time, kind: ChangeKind::Edit, cluster: row.try_get(1)?, text })
        };
        let query = filter.bind(of_slo(sqlx::query(AssertSqlSafe(select)), slo));
        Ok(query.try_map(edit).fetch_all(&self.readers()).await?)
    }

    /// Both together.
    pub async fn all_changes(&self, slo: &SloId, filter: &ChangeFilter<'_>) -> anyhow::Result<Vec<Change>> {
        let (mut all, edits) = tokio::try_join!(self.changes(slo, filter), self.edits(slo, filter))?;
        all.extend(edits);
        all.sort_by_key(|change| std::cmp::Reverse(change.time));
        all.truncate(filter.limit);
        Ok(all)
    }

    /// The present specs that mention an override of the gate: each one's JSON, its cluster and its author.
    pub async fn specs_with_overrides(&self, slo: &SloId) -> anyhow::Result<Vec<(String, String, String)>> {
        // `ended_ms IS NULL` would use that column's index, and visit every resource.
        let select = format!(
            "SELECT spec, cluster, author FROM revisions WHERE {OF_NAME} AND {OF_FLEET} AND coalesce(ended_ms, 0) = 0
                AND spec LIKE '%\"override\"%' ORDER BY cluster"
        );
        let read = |row: AnyRow| Ok((row.try_get(0)?, row.try_get(1)?, row.try_get(2)?));
        Ok(of_slo(sqlx::query(AssertSqlSafe(select)), slo).try_map(read).fetch_all(&self.readers()).await?)
    }

    /// The first revision of each spec with exclusions, oldest first: its JSON, its author and its time.
    pub async fn specs_with_exclusions(&self, slo: &SloId) -> anyhow::Result<Vec<(String, String, i64)>> {
        let select = format!(
            "SELECT spec, author, time_ms FROM revisions WHERE id IN
                (SELECT min(id) FROM revisions WHERE {OF_NAME} AND {OF_FLEET}
                    AND spec LIKE '%\"exclusions\"%' GROUP BY spec) ORDER BY id LIMIT $4"
        );
        let read = |row: AnyRow| Ok((row.try_get(0)?, row.try_get(1)?, row.try_get(2)?));
        Ok(of_slo(sqlx::query(AssertSqlSafe(select)), slo)
            .bind(MAX_SPECS)
            .try_map(read)
            .fetch_all(&self.readers())
            .await?)
    }

    /// The live alerts that fired in or lasted into these times, oldest first, and whether those are all. If not, they are the
    /// newest.
    pub async fn alerts_during(&self, slo: &SloId, times_ms: &Range<i64>) -> anyhow::Result<(Vec<Alert>, bool)> {
        let select = "SELECT alert FROM alerts WHERE fleet = $1 AND namespace = $2 AND slo = $3 AND is_shadow = 0
            AND fired_ms < $5 AND (ended_ms IS NULL OR ended_ms > $4) ORDER BY fired_ms DESC, fingerprint DESC LIMIT $6";
        let rows =
            on(slo, select).bind(times_ms.start).bind(times_ms.end).bind(MAX_ALERTS).fetch_all(&self.readers()).await?;
        let alerts = rows.iter().rev().filter_map(|row| serde_json::from_str(row.try_get(0).ok()?).ok());
        Ok((alerts.collect(), rows.len() < MAX_ALERTS as usize))
    }
}
