//! The database: SQLite or PostgreSQL, with the same statements. Every write is one transaction, and is on disk when it
//! returns.

mod alerts;
mod apply;
mod blocks;
mod bulk;
mod changes;
mod copy;
mod deployments;
mod expiry;
mod folds;
mod inheritances;
mod location;
mod members;
mod objects;
mod pool;
mod records;
mod restore;
mod schema;
mod shards;
#[cfg(test)]
mod tests;

use std::{
    fs::File,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicI64, Ordering},
    },
    time::Duration,
};

use anyhow::Context;
use neuralbudget_proto::control::v1::SloId;
use parking_lot::Mutex;
use sqlx::{Any, AssertSqlSafe, any::AnyArguments};
use tokio::time::Instant;

pub use self::{
    apply::Outdated,
    changes::ChangeFilter,
    copy::copy,
    deployments::{Deployment, Retention},
    location::Location,
    objects::MAX_LISTED,
    records::StoredRecord,
    shards::{HubLink, Layout, Renewal, Replica},
};
use self::{
    location::Dialect,
    pool::{Connection, Pool, Transaction},
    shards::Held,
};

/// A connection that a network has dropped in silence would wait for ever.
const OPERATION_TIMEOUT: Duration = Duration::from_secs(45);

/// PostgreSQL's code for a write to a standby.
const READ_ONLY: &str = "25006";

const SESSION_SETTINGS: &str = "set_config('idle_in_transaction_session_timeout', '10s', true),
    set_config('synchronous_commit', replace(current_setting('synchronous_commit'), 'off', 'on'), true)";
const NOT_HELD: &str = "another control plane holds the SLO";

/// The store can't be written for the time being.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Unavailable(&'static str);

type Query = sqlx::query::Query<'static, Any, AnyArguments>;

#[derive(Clone)]
pub struct Store(Arc<Shared>);

struct Shared {
    location: Location,
    kind: &'static str,
    pool: Mutex<Pool>,
    /// On PostgreSQL this is a separate pool, so that a lease renewal never queues behind other work.
    lease_pool: Mutex<Pool>,
    /// On SQLite, which has one writer, reads have connections of their own.
    readers: Option<Pool>,
    /// This process's id in the table `replicas`. `beats` counts its renewals of the lease.
    replica: i64,
    beats: AtomicI64,
    held: Mutex<Held>,
    /// An operation failed, and no large write has succeeded since.
    is_suspect: AtomicBool,
    /// When a backup was restored, which made this process's memory out of date.
    restored: Mutex<Option<Instant>>,
    _lock: Option<File>,
}

/// A statement whose `$1` to `$3` are an SLO's identity.
fn on(slo: &SloId, sql: &'static str) -> Query {
    of_slo(sqlx::query(sql), slo)
}

fn of_slo(query: Query, slo: &SloId) -> Query {
    query.bind(&slo.fleet).bind(&slo.namespace).bind(&slo.name)
}

/// Whether a retry may help: the server is unreachable, starting, full or not yet promoted.
pub fn is_transient(error: &anyhow::Error) -> bool {
    match error.downcast_ref() {
        Some(sqlx::Error::Io(error)) => error.kind() != std::io::ErrorKind::InvalidData,
        Some(sqlx::Error::PoolTimedOut) => true,
        Some(sqlx::Error::Database(error)) => error
            .code()
            .is_some_and(|code| code == READ_ONLY || code.len() == 5 && ["08", "53", "57"].contains(&&code[..2])),
        _ => false,
    }
}

/// Whether the error may be the fault of one row, rather than of the whole store.
pub fn is_about_rows(error: &anyhow::Error) -> bool {
    // SQLite's codes for a failed read or write, and for a full disk. Extended codes have them in their lowest byte.
    let is_of_disk =
        |code: &str| code.len() < 5 && code.parse::<u32>().is_ok_and(|code| [10, 13].contains(&(code & 0xFF)));
    !is_transient(error)
        && !error.is::<tokio::time::error::Elapsed>()
        && !error.is::<Unavailable>()
        && !code_of(error).is_some_and(|code| is_of_disk(&code))
}

fn code_of(error: &anyhow::Error) -> Option<String> {
    Some(error.downcast_ref::<sqlx::Error>()?.as_database_error()?.code()?.into())
}

fn explain_tls(error: anyhow::Error) -> anyhow::Error {
    match error.downcast_ref() {
        Some(sqlx::Error::Tls(_)) => {}
        Some(sqlx::Error::Io(cause)) if cause.kind() == std::io::ErrorKind::InvalidData => {}
        _ => return error,
    }
    error.context(
        "the server can't be verified; give the URL `sslrootcert=FILE` with its CA, or to go without, `sslmode=require` or \
         `sslmode=disable`",
    )
}

impl Store {
    pub async fn open(location: &Location) -> anyhow::Result<Self> {
        let lock = location.file().map(schema::lock).transpose()?;
        let pool = location.pool(true)?;
        let prepared = schema::prepare(&pool, location.dialect()).await;
        if prepared.is_err() {
            pool.close().await;
        }
        Ok(Self(Arc::new(Shared {
            location: location.clone(),
            kind: prepared.map_err(explain_tls)?,
            lease_pool: pool.clone().into(),
            pool: if lock.is_some() { pool } else { location.postgres_pool_for_writes()? }.into(),
            readers: location.file().map(Location::sqlite_readers).transpose()?,
            replica: fastrand::i64(1..),
            held: Mutex::default(),
            beats: 0.into(),
            is_suspect: false.into(),
            restored: Mutex::default(),
            _lock: lock,
        })))
    }

    pub fn kind(&self) -> &'static str {
        self.0.kind
    }

    fn pool(&self) -> Pool {
        self.0.pool.lock().clone()
    }

    fn readers(&self) -> Pool {
        self.0.readers.clone().unwrap_or_else(|| self.pool())
    }

    fn lease_pool(&self) -> Pool {
        self.0.lease_pool.lock().clone()
    }

    /// Gives an operation its time limit, and lets its failure show in the next check of the store.
    pub async fn guard<T>(&self, operation: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
        let outcome = tokio::select! {
            biased;
            outcome = tokio::time::timeout(OPERATION_TIMEOUT, operation) => outcome.context("it didn't answer").flatten(),
            // Its caller can then turn to another replica.
            () = self.lease_lost() => Err(Unavailable("it can't be reached").into()),
        };
        outcome.inspect_err(|_| self.0.is_suspect.store(true, Ordering::Relaxed))
    }

    /// A transaction that is durable when it commits. The server ends it if this process freezes.
    async fn begin(&self) -> anyhow::Result<Transaction> {
        let mut transaction = self.begin_unchecked().await?;
        if self.0.location.dialect() == Dialect::Postgres {
            sqlx::query(AssertSqlSafe(format!("SELECT {SESSION_SETTINGS}"))).execute(&mut *transaction).await?;
        }
        Ok(transaction)
    }

    /// The same, but it commits only while this replica holds the SLO's shard. A successor waits for it to end.
    async fn begin_for(&self, slo: &SloId) -> anyhow::Result<Transaction> {
        let epoch = self.0.held.lock().epochs.get(&slo.shard()).copied().ok_or(Unavailable(NOT_HELD))?;
        let mut transaction = self.begin_unchecked().await?;
        if self.0.location.dialect() == Dialect::Postgres {
            let check = format!(
                "SELECT {SESSION_SETTINGS} FROM shards WHERE number = $1 AND holder = $2 AND epoch = $3 FOR SHARE"
            );
            let check = sqlx::query(AssertSqlSafe(check)).bind(i64::from(slo.shard())).bind(self.0.replica).bind(epoch);
            check.fetch_optional(&mut *transaction).await?.ok_or(Unavailable(NOT_HELD))?;
        }
        Ok(transaction)
    }

    async fn begin_unchecked(&self) -> anyhow::Result<Transaction> {
        // Waiting for a server that is away would keep the SLO from saying so.
        anyhow::ensure!(self.has_lease(), Unavailable("it can't be reached"));
        let transaction = self.pool().begin().await?;
        anyhow::ensure!(self.0.restored.lock().is_none(), Unavailable("it has just been restored"));
        Ok(transaction)
    }

    /// One statement that writes, and belongs to no shard. Returns how many rows it touched.
    async fn execute(&self, query: Query) -> anyhow::Result<u64> {
        let mut transaction = self.begin().await?;
        let rows = query.execute(&mut *transaction).await?.rows_affected();
        transaction.commit().await?;
        Ok(rows)
    }

    /// Statements that write what belongs to an SLO, in one transaction.
    async fn execute_for(&self, slo: &SloId, queries: Vec<Query>) -> anyhow::Result<()> {
        let mut transaction = self.begin_for(slo).await?;
        bulk::execute(&mut transaction, queries).await?;
        Ok(transaction.commit().await?)
    }

    pub async fn close(self) {
        // The last connection to an SQLite file folds its log in, which a reader can't.
        self.readers().close().await;
        self.pool().close().await;
        self.lease_pool().close().await;
    }
}
