//! Stores the members' resources, which a restarted hub reloads, and their earlier revisions, which are the audit
//! trail.

use neuralbudget_proto::{
    audit::v1::{HistoryRequest, Revision},
    common::v1::{Object, ObjectKey},
    control::v1::{ClusterCommit, Outcome},
};
use sqlx::{AssertSqlSafe, Row, SqlSafeStr, any::AnyRow};

use super::{
    Connection, Query, Store,
    bulk::{self, last_of_each},
};

pub const MAX_LISTED: u32 = 1_000;
const MAX_LISTED_WITH_SPECS: u32 = 10;
const LOADED_AT_ONCE: i64 = 500;
const EXPIRED_AT_ONCE: u64 = 1_000;

/// A statement whose `$1` to `$4` name a resource.
pub(super) fn on(cluster: &str, key: &ObjectKey, sql: impl SqlSafeStr) -> Query {
    sqlx::query(sql).bind(cluster).bind(&key.kind).bind(&key.namespace).bind(&key.name)
}

/// Binds a cluster, a kind, a namespace and a name.
pub(super) fn of_key(query: Query, cluster: &str, key: &Option<ObjectKey>) -> Query {
    let ObjectKey { kind, namespace, name } = key.clone().unwrap_or_default();
    query.bind(cluster).bind(kind).bind(namespace).bind(name)
}

fn revision(row: AnyRow) -> sqlx::Result<Revision> {
    let key =
        ObjectKey { kind: row.try_get("kind")?, namespace: row.try_get("namespace")?, name: row.try_get("name")? };
    let object = Object {
        key: Some(key),
        uid: row.try_get("uid")?,
        generation: row.try_get("generation")?,
        created: row.try_get("created")?,
        slo: row.try_get("slo")?,
        spec_json: row.try_get("spec")?,
        digest: row.try_get("digest")?,
        author: row.try_get("author")?,
    };
    let id = row.try_get("id")?;
    let time_ms = row.try_get("time_ms")?;
    Ok(Revision {
        id,
        time_ms,
        cluster: row.try_get("cluster")?,
        object: Some(object),
        outcome: row.try_get("outcome")?,
    })
}

/// Deletes a resource, and puts that on record.
pub(super) async fn delete(
    connection: &mut Connection,
    cluster: &str,
    key: &ObjectKey,
    outcome: &str,
    now_ms: i64,
) -> sqlx::Result<()> {
    let record = "INSERT INTO revisions
            (cluster, kind, namespace, name, uid, generation, created, slo, spec, digest, author, outcome, time_ms, ended_ms, fleet)
        SELECT $1, $2, $3, $4, uid, generation, created, slo, spec, digest, '', $5, $6, $6, fleet FROM revisions WHERE id =
            (SELECT revision FROM objects WHERE cluster = $1 AND kind = $2 AND namespace = $3 AND name = $4)";
    on(cluster, key, record).bind(outcome).bind(now_ms).execute(&mut *connection).await?;
    let end = "UPDATE revisions SET ended_ms = $5 WHERE id =
        (SELECT revision FROM objects WHERE cluster = $1 AND kind = $2 AND namespace = $3 AND name = $4)";
    on(cluster, key, end).bind(now_ms).execute(&mut *connection).await?;
    let remove_alert_configs = "UPDATE wirings SET wiring = '', applied = (SELECT applied FROM settings)
        WHERE cluster = $1 AND kind = $2 AND namespace = $3 AND name = $4";
    on(cluster, key, remove_alert_configs).execute(&mut *connection).await?;
    let delete = "DELETE FROM objects WHERE cluster = $1 AND kind = $2 AND namespace = $3 AND name = $4";
    on(cluster, key, delete).execute(connection).await.map(|_| ())
}

impl Store {
    /// A page of the current revisions, by id. An empty one is the last.
    pub async fn objects(&self, after_id: i64) -> anyhow::Result<Vec<Revision>> {
        let select =
            "SELECT id, time_ms, cluster, kind, namespace, name, uid, generation, created, slo, digest, author, spec,
                coalesce(outcomes.outcome, revisions.outcome) AS outcome
            FROM revisions LEFT JOIN outcomes ON outcomes.revision = id
            WHERE id IN (SELECT revision FROM objects WHERE revision > $1 ORDER BY revision LIMIT $2) ORDER BY id";
        Ok(sqlx::query(select).bind(after_id).bind(LOADED_AT_ONCE).try_map(revision).fetch_all(&self.readers()).await?)
    }

    /// Stores the commits of different clusters.
    pub(super) async fn commit(
        &self,
        connection: &mut Connection,
        commits: &[ClusterCommit],
        now_ms: i64,
    ) -> anyhow::Result<()> {
        let end_current = self.bulk(
            "cluster, kind, namespace, name",
            "UPDATE revisions SET ended_ms = $1 WHERE id IN (SELECT revision FROM given AS g CROSS JOIN objects AS o
                WHERE o.cluster = g.cluster AND o.kind = g.kind AND o.namespace = g.namespace AND o.name = g.name)",
        );
        let record = self.bulk("cluster, kind, namespace, name, uid, generation, created, slo, spec, digest, author", "INSERT INTO revisions
                    (cluster, kind, namespace, name, uid, generation, created, slo, spec, digest, author, outcome, time_ms, fleet)
                SELECT given.*, 'Stored', $1, coalesce((SELECT fleet FROM members WHERE members.name = given.cluster), '')
                FROM given RETURNING id");
        let make_current = self.bulk(
            "recorded",
            "INSERT INTO objects (cluster, kind, namespace, name, revision)
                SELECT cluster, kind, namespace, name, id FROM given CROSS JOIN revisions WHERE id = recorded
                ON CONFLICT (cluster, kind, namespace, name) DO UPDATE SET revision = excluded.revision",
        );
        let row = |query, (cluster, object): &(&str, &Object)| {
            let query =
                of_key(query, cluster, &object.key).bind(&object.uid).bind(object.generation).bind(object.created);
            query.bind(&object.slo).bind(&object.spec_json).bind(&object.digest).bind(&object.author)
        };
        let upserts = commits.iter().flat_map(|it| it.upserts.iter().map(|object| (it.cluster.as_str(), object)));
        let upserts = last_of_each(upserts, |(cluster, object)| (*cluster, &object.key));
        let mut ids = Vec::<i64>::new();
        let key = |query, (cluster, object): &(&str, &Object)| of_key(query, cluster, &object.key);
        bulk::execute(connection, end_current.queries(&upserts, |query| query.bind(now_ms), key)).await?;
        for query in record.queries(&upserts, |query| query.bind(now_ms), row) {
            for recorded in query.fetch_all(&mut *connection).await? {
                ids.push(recorded.try_get("id")?);
            }
        }
        bulk::execute(connection, make_current.queries(&ids, |query| query, |query, id| query.bind(id))).await?;
        for ClusterCommit { cluster, deletes, .. } in commits {
            for key in deletes {
                delete(connection, cluster, key, "Deleted", now_ms).await?;
            }
        }
        Ok(())
    }

    pub(super) async fn record_outcomes(
        &self,
        connection: &mut Connection,
        outcomes: &[Outcome],
    ) -> anyhow::Result<()> {
        let update = self.bulk(
            "cluster, kind, namespace, name, digest",
            "INSERT INTO outcomes (revision, outcome)
                SELECT DISTINCT r.id, $1 FROM given AS g CROSS JOIN objects AS o CROSS JOIN revisions AS r
                WHERE o.cluster = g.cluster AND o.kind = g.kind AND o.namespace = g.namespace AND o.name = g.name
                    AND r.id = o.revision AND r.digest = g.digest
                ON CONFLICT (revision) DO UPDATE SET outcome = excluded.outcome",
        );
        let row = |query, it: &Outcome| of_key(query, &it.cluster, &it.key).bind(&it.digest);
        let alike = outcomes.chunk_by(|a, b| a.outcome == b.outcome);
        let queries = alike.flat_map(|run| update.queries(run, |query| query.bind(&run[0].outcome), row)).collect();
        Ok(bulk::execute(connection, queries).await?)
    }

    pub async fn history(&self, request: &HistoryRequest) -> anyhow::Result<Vec<Revision>> {
        self.history_in(request, None).await
    }

    /// The same, of only these clusters if any are given.
    pub async fn history_in(
        &self,
        request: &HistoryRequest,
        clusters: Option<&[&str]>,
    ) -> anyhow::Result<Vec<Revision>> {
        // Two statements, so that each can use its indexes.
        let named = if request.name.is_empty() {
            "$4 = ''"
        } else {
            "(name = $4 OR slo = $4 OR replace(name || '/', '-' || cluster || '/', '') = $4)"
        };
        let select = format!(
            "SELECT id, time_ms, cluster, kind, namespace, name, uid, generation, created, slo, digest, author,
                coalesce(outcomes.outcome, revisions.outcome) AS outcome, CASE WHEN $5 = 1 THEN spec ELSE '' END AS spec
            FROM revisions LEFT JOIN outcomes ON outcomes.revision = id
            WHERE {named} AND $1 IN ('', cluster) AND $2 IN ('', kind) AND $3 IN ('', namespace) AND ($6 = 0 OR id <= $6)
                AND ($8 = '' OR $8 LIKE '%,' || cluster || ',%')
            ORDER BY id DESC LIMIT $7"
        );
        let key =
            ObjectKey { kind: request.kind.clone(), namespace: request.namespace.clone(), name: request.name.clone() };
        let limit = request.limit.min(if request.with_specs { MAX_LISTED_WITH_SPECS } else { MAX_LISTED });
        // A cluster's name has no comma, and nothing that LIKE reads.
        let query = on(&request.cluster, &key, AssertSqlSafe(select))
            .bind(i64::from(request.with_specs))
            .bind(request.newest)
            .bind(i64::from(limit))
            .bind(clusters.map(|names| format!(",{},", names.join(","))).unwrap_or_default());
        Ok(query.try_map(revision).fetch_all(&self.readers()).await?)
    }

    /// A resource's current revision stays, however old it is.
    pub async fn expire_revisions(&self, before_ms: i64) -> anyhow::Result<()> {
        let delete = "DELETE FROM revisions WHERE id IN
            (SELECT id FROM revisions WHERE ended_ms < $1 AND id NOT IN (SELECT revision FROM objects) LIMIT $2)";
        let batch = || self.guard(self.execute(sqlx::query(delete).bind(before_ms).bind(EXPIRED_AT_ONCE as i64)));
        while batch().await? == EXPIRED_AT_ONCE {}
        Ok(())
    }
}
