//! Copying a whole database, between any two kinds: a backup, a restore or a move.

use anyhow::{Context, ensure};
use futures::TryStreamExt;
use sqlx::{AnyConnection, AssertSqlSafe, Column, Row, any::AnyRow};

use super::{
    Dialect, Location,
    schema::{self, MIGRATIONS},
};

/// All but `leader`, each after those that it refers to.
pub(super) const TABLES: [&str; 13] = [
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
];
/// How many of those each schema version has, from version 1.
const TABLE_COUNTS: [usize; MIGRATIONS.len()] = [9, 12, 13];
const NUMBERED: [&str; 2] = ["revisions", "histories"];
const ROWS_AT_ONCE: usize = 200;

/// Copies one moment of `from`, which may be in use, to an empty database. That gets all of it or nothing, in this
/// release's schema. Returns the number of rows.
pub async fn copy(from: &Location, to: &Location) -> anyhow::Result<u64> {
    let (unreadable, unwritable) =
        (format!("can't read the database {from}"), format!("can't write the database {to}"));
    let source = from.pool(false).context(unreadable.clone())?;
    let begin =
        if from.dialect() == Dialect::Postgres { "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY" } else { "BEGIN" };
    let mut snapshot = source.begin_with(begin).await.context(unreadable.clone())?;
    let version = schema::usable_version(&mut snapshot, from.dialect()).await.context(unreadable.clone())?;
    ensure!(version > 0, "the database {from} is empty");
    let count = TABLE_COUNTS.get(version - 1);
    let tables = &TABLES[..*count
        .with_context(|| format!("the database {from} has schema version {version}; copy it with its own release"))?];

    let _lock = to.file().map(schema::lock).transpose().context(unwritable.clone())?;
    let target = to.pool(true).context(unwritable.clone())?;
    let mut transaction = target.begin().await.context(unwritable.clone())?;
    let found = schema::migrate(&mut transaction, to.dialect()).await.context(unwritable.clone())?;
    ensure!(found == 0, "the database {to} is not empty, and nothing is ever overwritten");
    sqlx::raw_sql("DELETE FROM settings").execute(&mut *transaction).await?;
    let mut copied = 0;
    for table in tables {
        let mut batches =
            sqlx::query(AssertSqlSafe(format!("SELECT * FROM {table}"))).fetch(&mut *snapshot).try_chunks(ROWS_AT_ONCE);
        while let Some(rows) = batches.try_next().await.map_err(|error| error.1).context(unreadable.clone())? {
            copied += insert(&mut transaction, table, &rows).await.context(unwritable.clone())?;
        }
    }
    let upgrade = sqlx::query("UPDATE settings SET schema_version = $1").bind(MIGRATIONS.len() as i64);
    upgrade.execute(&mut *transaction).await?;
    for table in NUMBERED.into_iter().filter(|_| to.dialect() == Dialect::Postgres) {
        let go_on = format!("SELECT setval(pg_get_serial_sequence('{table}', 'id'), max(id)) FROM {table}");
        sqlx::raw_sql(AssertSqlSafe(go_on)).execute(&mut *transaction).await?;
    }
    transaction.commit().await.context(unwritable)?;
    target.close().await;
    Ok(copied)
}

async fn insert(connection: &mut AnyConnection, table: &str, rows: &[AnyRow]) -> anyhow::Result<u64> {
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
