//! Copies a whole database between any two backends, for a backup, a restore or a move.

use anyhow::{Context, ensure};
use futures::TryStreamExt;
use sqlx::{AssertSqlSafe, Column, Row, any::AnyRow};

use super::{
    Connection, Dialect, Location, Transaction,
    schema::{self, MIGRATIONS, OLDEST_READER},
};

/// Every table except those of replicas and shards, each after the tables that it refers to.
pub(super) const TABLES: [&str; 23] = [
    "settings",
    "members",
    "revisions",
    "objects",
    "plans",
    "deployments",
    "lineage",
    "histories",
    "blocks",
    "wirings",
    "desks",
    "alerts",
    "outcomes",
    "spent_tokens",
    "journal",
    "checkpoints",
    "tallies",
    "inheritances",
    "definitions",
    "records",
    "amendments",
    "changes",
    "deliveries",
];
/// How many of `TABLES` each schema version has, from version 1.
const TABLE_COUNTS: [usize; MIGRATIONS.len()] = [9, 12, 13, 14, 18, 22, 23, TABLES.len()];
const NUMBERED: [&str; 2] = ["revisions", "histories"];
const ROWS_AT_ONCE: usize = 200;

/// Copies a snapshot of `from`, which may be in use, to an empty database. The copy is atomic, and has this release's
/// schema. Returns the number of rows.
pub async fn copy(from: &Location, to: &Location) -> anyhow::Result<u64> {
    let snapshot = Snapshot::take(from).await?;
    let unwritable = || format!("can't write the database {to}");
    let _lock = to.file().map(schema::lock).transpose().with_context(unwritable)?;
    let target = to.pool(true).with_context(unwritable)?;
    let mut transaction = target.begin().await.with_context(unwritable)?;
    let found = schema::migrate(&mut transaction, to.dialect()).await.with_context(unwritable)?;
    ensure!(found == 0, "the database {to} is not empty, and nothing is ever overwritten");
    let copied = snapshot.replace_all(&mut transaction, to).await?;
    transaction.commit().await.with_context(unwritable)?;
    target.close().await;
    Ok(copied)
}

/// A consistent view of a database, held by an open read transaction.
pub(super) struct Snapshot<'a> {
    location: &'a Location,
    transaction: Transaction,
    tables: &'static [&'static str],
}

impl<'a> Snapshot<'a> {
    pub async fn take(location: &'a Location) -> anyhow::Result<Self> {
        let unreadable = || format!("can't read the database {location}");
        let begin = match location.dialect() {
            Dialect::Postgres => "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY",
            Dialect::Sqlite => "BEGIN",
        };
        let pool = location.pool(false).with_context(unreadable)?;
        let mut transaction = pool.begin_with(begin).await.with_context(unreadable)?;
        let version = schema::usable_version(&mut transaction, location.dialect()).await.with_context(unreadable)?;
        ensure!(version > 0, "the database {location} is empty");
        let too_new = || format!("the database {location} has schema version {version}; copy it with its own release");
        let count = *TABLE_COUNTS.get(version - 1).with_context(too_new)?;
        Ok(Self { location, transaction, tables: &TABLES[..count] })
    }

    /// `target` is a transaction on `to`, which has this release's schema. Returns the number of rows.
    pub async fn replace_all(mut self, target: &mut Connection, to: &Location) -> anyhow::Result<u64> {
        for table in TABLES.iter().rev() {
            sqlx::query(AssertSqlSafe(format!("DELETE FROM {table}"))).execute(&mut *target).await?;
        }
        let unreadable = || format!("can't read the database {}", self.location);
        let mut copied = 0;
        for table in self.tables {
            let rows = sqlx::query(AssertSqlSafe(format!("SELECT * FROM {table}"))).fetch(&mut *self.transaction);
            let mut batches = rows.try_chunks(ROWS_AT_ONCE);
            while let Some(rows) = batches.try_next().await.map_err(|error| error.1).with_context(unreadable)? {
                copied +=
                    insert(target, table, &rows).await.with_context(|| format!("can't write the database {to}"))?;
            }
        }
        let upgrade = sqlx::query("UPDATE settings SET schema_version = $1, oldest_reader = $2");
        upgrade.bind(MIGRATIONS.len() as i64).bind(OLDEST_READER).execute(&mut *target).await?;
        for table in NUMBERED.into_iter().filter(|_| to.dialect() == Dialect::Postgres) {
            let go_on = format!("SELECT setval(pg_get_serial_sequence('{table}', 'id'), max(id)) FROM {table}");
            sqlx::query(AssertSqlSafe(go_on)).execute(&mut *target).await?;
        }
        Ok(copied)
    }
}

async fn insert(connection: &mut Connection, table: &str, rows: &[AnyRow]) -> anyhow::Result<u64> {
    let columns: Vec<&str> = rows.iter().take(1).flat_map(|row| row.columns()).map(Column::name).collect();
    ensure!(columns.iter().all(|name| neuralbudget_dag::is_label_name(name)), "{table} has a strange column");
    let tuple = |row: usize| (1..=columns.len()).map(|n| format!("${}", row * columns.len() + n)).collect::<Vec<_>>();
    let tuples: Vec<String> = (0..rows.len()).map(|row| format!("({})", tuple(row).join(", "))).collect();
    let mut query = sqlx::query(AssertSqlSafe(format!(
        "INSERT INTO {table} ({}) VALUES {}",
        columns.join(", "),
        tuples.join(", ")
    )));
    for (row, column) in rows.iter().flat_map(|row| (0..columns.len()).map(move |column| (row, column))) {
        // Only numbers are ever null.
        query = match (row.try_get::<Option<i64>, _>(column), row.try_get::<String, _>(column)) {
            (Ok(number), _) => query.bind(number),
            (_, Ok(text)) => query.bind(text),
            _ => query.bind(row.try_get::<Vec<u8>, _>(column)?),
        };
    }
    Ok(query.execute(connection).await?.rows_affected())
}
