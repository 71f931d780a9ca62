//! Stores what ties the database to one hub: its CAs, its members and their spent tokens.

use neuralbudget_proto::{
    common::v1::ObjectKey,
    control::v1::{Member, MemberChanges, Move, SpentToken},
};
use sqlx::Row;

use super::{Connection, Store, objects};

/// The steps of a move, whose `$1` to `$3` are the cluster, its old fleet and its new one.
const MOVE: [&str; 10] = [
    // The new fleet already has counts of the cluster if the cluster once belonged to it and was deleted.
    "INSERT INTO blocks (history, hour, is_fresh, is_stale, cells)
        SELECT moving.id, hour, is_fresh, is_stale, cells FROM blocks
            JOIN histories AS earlier ON earlier.id = history
            JOIN histories AS moving ON (moving.namespace, moving.slo, moving.leaf) = (earlier.namespace, earlier.slo, earlier.leaf)
        WHERE earlier.cluster = $1 AND moving.cluster = $1 AND moving.fleet = $2 AND earlier.fleet = $3
        ON CONFLICT DO NOTHING",
    "DELETE FROM histories WHERE cluster = $1
        AND (namespace, slo, leaf) IN (SELECT namespace, slo, leaf FROM histories WHERE cluster = $1 AND fleet = $2) AND fleet = $3",
    "DELETE FROM lineage WHERE cluster = $1
        AND (namespace, slo) IN (SELECT namespace, slo FROM lineage WHERE cluster = $1 AND fleet = $2) AND fleet = $3",
    "UPDATE histories SET fleet = $3 WHERE cluster = $1 AND fleet = $2",
    "UPDATE lineage SET fleet = $3 WHERE cluster = $1 AND fleet = $2",
    "DELETE FROM inheritances WHERE cluster = $1
        AND (namespace, slo) IN (SELECT namespace, slo FROM inheritances WHERE cluster = $1 AND fleet = $2) AND fleet = $3",
    "UPDATE inheritances SET fleet = $3 WHERE cluster = $1 AND fleet = $2",
    "DELETE FROM deployments WHERE cluster = $1 AND fleet IN ($2, $3)",
    "DELETE FROM checkpoints WHERE cluster = $1 AND fleet IN ($2, $3)",
    "DELETE FROM tallies WHERE cluster = $1 AND fleet IN ($2, $3)",
];

impl Store {
    /// Records tokens as spent. Returns the refused ones: those spent by another key, or superseded by a later token.
    pub async fn spend_tokens(&self, term: u64, tokens: Vec<SpentToken>) -> anyhow::Result<Vec<SpentToken>> {
        let mut transaction = self.begin().await?;
        // The update keeps two replicas from spending one token at once.
        sqlx::query("UPDATE settings SET term = term").execute(&mut *transaction).await?;
        self.keep_term(&mut transaction, term).await?;
        let mut refused = Vec::new();
        for token in tokens {
            let about = |sql: &'static str| sqlx::query(sql).bind(&token.cluster).bind(&token.token_sha256);
            let select = about("SELECT fingerprint FROM spent_tokens WHERE cluster = $1 AND token_sha256 = $2");
            match select.fetch_optional(&mut *transaction).await? {
                Some(row) if row.try_get::<String, _>(0)? == token.key => {}
                Some(_) => refused.push(token),
                None => {
                    let insert =
                        about("INSERT INTO spent_tokens (cluster, token_sha256, fingerprint) VALUES ($1, $2, $3)");
                    insert.bind(&token.key).execute(&mut *transaction).await?;
                    if !token.key.is_empty() {
                        let end_others =
                            "UPDATE spent_tokens SET fingerprint = '' WHERE cluster = $1 AND token_sha256 != $2";
                        about(end_others).execute(&mut *transaction).await?;
                    }
                }
            }
        }
        transaction.commit().await?;
        Ok(refused)
    }

    pub async fn members(&self) -> anyhow::Result<Vec<Member>> {
        let rows: Vec<(String, String, String, String)> =
            sqlx::query_as("SELECT name, home, settings, fleet FROM members").fetch_all(&self.readers()).await?;
        Ok(rows
            .into_iter()
            .map(|(name, home, settings_json, fleet)| Member { name, home, settings_json, fleet })
            .collect())
    }
}

/// Stores the hub's CAs, and its members that changed, moved to another fleet or were removed.
pub(super) async fn change(connection: &mut Connection, changes: &MemberChanges, now_ms: i64) -> anyhow::Result<()> {
    sqlx::query("UPDATE settings SET authorities = $1")
        .bind(changes.authorities.join(" "))
        .execute(&mut *connection)
        .await?;
    for Member { name, home, settings_json, fleet } in &changes.members {
        let upsert = "INSERT INTO members (name, home, settings, fleet) VALUES ($1, $2, $3, $4)
                ON CONFLICT (name) DO UPDATE SET home = $2, settings = $3, fleet = $4";
        sqlx::query(upsert).bind(name).bind(home).bind(settings_json).bind(fleet).execute(&mut *connection).await?;
    }
    for Move { cluster, from_fleet, to_fleet } in changes.moves.iter().filter(|it| it.from_fleet != it.to_fleet) {
        for step in MOVE {
            sqlx::query(step).bind(cluster).bind(from_fleet).bind(to_fleet).execute(&mut *connection).await?;
        }
    }
    for cluster in &changes.removed {
        let select = "SELECT kind, namespace, name FROM objects WHERE cluster = $1";
        let keys: Vec<(String, String, String)> =
            sqlx::query_as(select).bind(cluster).fetch_all(&mut *connection).await?;
        for (kind, namespace, name) in keys {
            objects::delete(connection, cluster, &ObjectKey { kind, namespace, name }, "MemberDeleted", now_ms).await?;
        }
        sqlx::query("DELETE FROM members WHERE name = $1").bind(cluster).execute(&mut *connection).await?;
    }
    Ok(())
}
