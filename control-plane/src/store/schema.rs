//! Brings a database's schema up to date. A database that can't be used safely is left untouched.

use std::{fs::File, path::Path};

use anyhow::{Context, ensure};
use sqlx::AssertSqlSafe;

use super::{Connection, Dialect, Pool};

/// "NBCP": in the header of an SQLite file, and the key of PostgreSQL's lock on migrations.
pub(super) const APPLICATION_ID: i64 = 0x4E42_4350;

/// Entry `n` takes the schema from version `n` to `n + 1`. A released entry never changes. One that the release before
/// can't live with raises `oldest_reader`. None may rewrite `blocks`, because nothing pages until a migration has ended.
pub(super) const MIGRATIONS: &[&str] = &[
    include_str!("../../migrations/1.sql"),
    include_str!("../../migrations/2.sql"),
    include_str!("../../migrations/3.sql"),
    include_str!("../../migrations/4.sql"),
    include_str!("../../migrations/5.sql"),
    include_str!("../../migrations/6.sql"),
    include_str!("../../migrations/7.sql"),
    include_str!("../../migrations/8.sql"),
];
/// As the migrations leave it.
pub(super) const OLDEST_READER: i64 = 5;

/// Takes the lock file of an SQLite database. The lock is released when the file is dropped or the process ends.
pub(super) fn lock(database: &Path) -> anyhow::Result<File> {
    let path = database.with_added_extension("lock");
    let file = File::create(&path).with_context(|| format!("can't create {}", path.display()))?;
    file.try_lock().context("another control plane is using it")?;
    Ok(file)
}

/// Checks and migrates the database. Returns the kind of store.
pub(super) async fn prepare(pool: &Pool, dialect: Dialect) -> anyhow::Result<&'static str> {
    if dialect == Dialect::Sqlite {
        usable_version(&mut pool.acquire().await?, dialect).await?;
        check_first_rows(pool).await.context("it is damaged, so restore a backup")?;
        sqlx::raw_sql("PRAGMA journal_mode = WAL").execute(pool).await?;
    }
    let mut transaction = pool.begin().await?;
    migrate(&mut transaction, dialect).await?;
    let kind = match dialect {
        Dialect::Sqlite => "sqlite",
        Dialect::Postgres if use_timescale(&mut transaction).await? => "timescaledb",
        Dialect::Postgres => "postgresql",
    };
    transaction.commit().await?;
    Ok(kind)
}

/// Reads the first row of each of an SQLite file's tables. A whole check would take minutes at fleet size, and damage
/// further in fails only the SLOs that it hits.
async fn check_first_rows(pool: &Pool) -> anyhow::Result<()> {
    let tables: Vec<String> =
        sqlx::query_scalar("SELECT name FROM sqlite_schema WHERE type = 'table'").fetch_all(pool).await?;
    for table in tables {
        let first_row = format!("SELECT * FROM \"{}\" LIMIT 1", table.replace('"', "\"\""));
        sqlx::query(AssertSqlSafe(first_row)).fetch_optional(pool).await?;
    }
    Ok(())
}

/// Applies the missing migrations, and returns the version that it found. Call it in a transaction.
pub(super) async fn migrate(connection: &mut Connection, dialect: Dialect) -> anyhow::Result<usize> {
    if dialect == Dialect::Postgres {
        // Replicas may start together.
        let lock = "SELECT 1 FROM pg_advisory_xact_lock($1)";
        sqlx::query(lock).bind(APPLICATION_ID).execute(&mut *connection).await?;
    }
    let version = usable_version(connection, dialect).await?;
    if version >= MIGRATIONS.len() {
        return Ok(version);
    }
    let mut script: Vec<String> = MIGRATIONS[version..].iter().map(|migration| dialect.translate(migration)).collect();
    if version == 0 {
        let id = fastrand::i64(1..);
        script.push(format!(
            "INSERT INTO settings (schema_version, oldest_reader, term, store_id) VALUES (0, {OLDEST_READER}, 0, {id})"
        ));
        script.extend((dialect == Dialect::Sqlite).then(|| format!("PRAGMA application_id = {APPLICATION_ID}")));
    }
    script.push(format!("UPDATE settings SET schema_version = {}", MIGRATIONS.len()));
    for statements in script {
        sqlx::raw_sql(AssertSqlSafe(statements)).execute(&mut *connection).await?;
    }
    Ok(version)
}

/// The schema version, or an error if this release can't use the database. It is zero for an empty database, which on
/// PostgreSQL is one without a table `settings` in the current schema.
pub(super) async fn usable_version(connection: &mut Connection, dialect: Dialect) -> anyhow::Result<usize> {
    let survey = match dialect {
        Dialect::Sqlite => {
            "SELECT count(*), (SELECT application_id = $1 FROM pragma_application_id) FROM sqlite_schema"
        }
        Dialect::Postgres => {
            "SELECT count(*), count(*) FILTER (WHERE attname = 'oldest_reader' AND $1 > 0)
                FROM pg_attribute WHERE attrelid = to_regclass('settings')"
        }
    };
    let (things, ours): (i64, i64) = sqlx::query_as(survey).bind(APPLICATION_ID).fetch_one(&mut *connection).await?;
    if things == 0 {
        return Ok(0);
    }
    ensure!(ours == 1, "it belongs to another program");
    let versions = sqlx::query_as("SELECT schema_version, oldest_reader FROM settings").fetch_optional(connection);
    let (version, oldest_reader): (i64, i64) = versions.await?.context("it is incomplete, as during a restore")?;
    ensure!(
        oldest_reader <= MIGRATIONS.len() as i64,
        "it needs a release that knows schema version {oldest_reader}, and this one knows {}",
        MIGRATIONS.len()
    );
    Ok(usize::try_from(version)?)
}

/// Makes `blocks` a hypertable with a chunk per week, if the extension is installed in this database.
async fn use_timescale(connection: &mut Connection) -> anyhow::Result<bool> {
    // The cast quotes the name. The search path may have only our own schema.
    let installed = "SELECT extnamespace::regnamespace::text FROM pg_extension WHERE extname = 'timescaledb'";
    let schema: Option<String> = sqlx::query_scalar(installed).fetch_optional(&mut *connection).await?;
    let Some(schema) = schema else { return Ok(false) };
    let convert = format!(
        "SELECT 1 FROM {schema}.create_hypertable('blocks', {schema}.by_range('hour', 168),
            create_default_indexes => false, if_not_exists => true, migrate_data => true)"
    );
    let converted = sqlx::query(AssertSqlSafe(convert)).execute(connection).await;
    converted.context("can't make a hypertable, which takes TimescaleDB 2.13")?;
    Ok(true)
}
