//! Runs the SLOs of this replica's shards, each in a task of its own.
//!
//! A task alone changes its SLO, in memory and in the store. Others send it a [`Command`], or read the [`Snapshot`] that it
//! has published. A task that fails is started again from the store, and no other notices.

mod backfill;
mod changes;
mod evaluation;
mod folding;
mod handle;
mod inheritance;
mod limits;
mod pacing;
mod questions;
mod reading;
mod references;
mod snapshot;
mod supervisor;
mod task;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Weak},
};

use neuralbudget_proto::control::v1::SloId;
use neuralbudget_runtime::{KeyedSemaphore, WorkQueue};
use parking_lot::Mutex;
use tokio::{
    sync::oneshot,
    task::{JoinHandle, block_in_place},
};

use self::limits::Limits;
pub use self::{
    changes::{Change, Command},
    handle::Handle,
    snapshot::{Instance, Snapshot},
};
use crate::{
    alerting::Alerting,
    peers::Peers,
    relay::Relay,
    schedule::{SMALL_SLO, Timing},
    slo::{BurndownBasis, Slo},
    store::Store,
};

/// Bounds the tallies that are in memory unparsed.
const CLUSTERS_AT_ONCE: usize = 64;

/// Why a command didn't reach its SLO, or got no answer. It may be sent again.
#[derive(Debug, thiserror::Error)]
pub enum Unreachable {
    #[error("this control plane doesn't hold the SLO's shard")]
    NotHeld,
    #[error("the SLO has too many changes waiting")]
    Busy,
    #[error("the control plane can't run the SLO at present; its status says why")]
    Stopped,
}

pub struct Evaluator {
    pub relay: Relay,
    pub peers: Peers,
    pub store: Store,
    pub alerting: Arc<Alerting>,
    /// One SLO's records are made by one caller at a time.
    pub recording: KeyedSemaphore<SloId>,
    /// Held as well by those who write the records.
    pub saving_records: KeyedSemaphore<SloId>,
    timing: Timing,
    limits: Limits,
    running: Mutex<Running>,
    watchers: Mutex<Vec<Weak<WorkQueue<SloId>>>>,
}

#[derive(Default)]
struct Running {
    /// The epoch of each shard whose SLOs have been started.
    epochs: BTreeMap<u32, i64>,
    tasks: BTreeMap<SloId, (Arc<Handle>, JoinHandle<()>)>,
    /// The SLOs that came with a shard, and may still be loading.
    taken_over: BTreeSet<SloId>,
}

impl Evaluator {
    pub fn new(store: Store, alerting: Arc<Alerting>, timing: Timing) -> Arc<Self> {
        Arc::new(Self {
            relay: Relay::default(),
            peers: Peers::default(),
            store,
            alerting,
            recording: KeyedSemaphore::new(1),
            saving_records: KeyedSemaphore::new(1),
            timing,
            limits: Limits::default(),
            running: Mutex::default(),
            watchers: Mutex::default(),
        })
    }

    pub fn epochs(&self) -> BTreeMap<u32, i64> {
        self.running.lock().epochs.clone()
    }

    /// The epoch of each shard whose SLOs all have a snapshot that tells of them.
    pub fn loaded_shards(&self) -> BTreeMap<u32, i64> {
        let Running { epochs, tasks, taken_over } = &mut *self.running.lock();
        taken_over.retain(|id| tasks.get(id).is_some_and(|(handle, _)| !handle.snapshot().is_known()));
        let loading = BTreeSet::from_iter(taken_over.iter().map(SloId::shard));
        epochs.clone().into_iter().filter(|(shard, _)| !loading.contains(shard)).collect()
    }

    /// Of the shards that have been loaded.
    pub fn instances_by_shard(&self) -> BTreeMap<u32, i64> {
        let mut sizes = BTreeMap::from_iter(self.loaded_shards().into_keys().map(|shard| (shard, 0)));
        for handle in self.handles() {
            sizes.entry(handle.id.shard()).and_modify(|size| *size += handle.snapshot().instances.len() as i64);
        }
        sizes
    }

    /// Stops the SLOs of every shard but these, and waits until they have.
    pub async fn keep_only(&self, epochs: &BTreeMap<u32, i64>) {
        let stopped = {
            let Running { epochs: held, tasks, .. } = &mut *self.running.lock();
            if held.extract_if(.., |shard, epoch| epochs.get(shard) != Some(epoch)).count() == 0 {
                return;
            }
            Vec::from_iter(tasks.extract_if(.., |id, _| !held.contains_key(&id.shard())))
        };
        stopped.iter().for_each(|(_, (_, task))| task.abort());
        for (id, (_, task)) in stopped {
            _ = task.await;
            self.alerting.forget(&id);
            self.announce(&id);
        }
    }

    /// Runs the SLOs of exactly these shards.
    pub async fn hold(self: &Arc<Self>, epochs: BTreeMap<u32, i64>) -> anyhow::Result<()> {
        self.keep_only(&epochs).await;
        let held = self.epochs();
        let gained = BTreeSet::from_iter(epochs.keys().copied().filter(|shard| !held.contains_key(shard)));
        if gained.is_empty() {
            return Ok(());
        }
        let stored = self.store.guard(self.store.active_slos()).await?;
        let mut running = self.running.lock();
        running.epochs = epochs;
        for id in stored.iter().filter(|id| gained.contains(&id.shard())) {
            self.find_or_start(&mut running, id)?;
            running.taken_over.insert(id.clone());
        }
        Ok(())
    }

    fn find_or_start(self: &Arc<Self>, running: &mut Running, id: &SloId) -> Result<Arc<Handle>, Unreachable> {
        let epoch = *running.epochs.get(&id.shard()).ok_or(Unreachable::NotHeld)?;
        let (handle, _) = running.tasks.entry(id.clone()).or_insert_with(|| {
            let (handle, mailbox) = Handle::new(id.clone(), epoch);
            (handle.clone(), tokio::spawn(supervisor::run(self.clone(), handle, mailbox)))
        });
        Ok(handle.clone())
    }

    /// Calls `action` with the SLO's handle, and starts its task if there is none. The task can't end meanwhile.
    pub fn with_handle<T>(self: &Arc<Self>, id: &SloId, action: impl FnOnce(&Handle) -> T) -> Result<T, Unreachable> {
        let mut running = self.running.lock();
        Ok(action(&*self.find_or_start(&mut running, id)?))
    }

    /// Sends the command that `make` gives, and waits for its answer. It is carried out even if the caller hangs up.
    pub async fn call<T>(
        self: &Arc<Self>,
        id: &SloId,
        make: impl FnOnce(oneshot::Sender<T>) -> Command,
    ) -> Result<T, Unreachable> {
        let (sender, answer) = oneshot::channel();
        self.with_handle(id, |handle| handle.send(make(sender)))??;
        answer.await.map_err(|_| Unreachable::Stopped)
    }

    /// For what a snapshot is too small to hold. `read` runs in the SLO's task.
    pub async fn inspect<T: Send + 'static>(
        self: &Arc<Self>,
        id: &SloId,
        read: impl FnOnce(&Slo) -> T + Send + 'static,
    ) -> Result<T, Unreachable> {
        self.call(id, |sender| Command::Inspect(Box::new(move |slo| _ = sender.send(read(slo))))).await
    }

    /// Gives these clusters' ledgers in a burndown all their entries.
    pub async fn load_tallies(&self, id: &SloId, clusters: &[String], basis: &mut BurndownBasis) -> anyhow::Result<()> {
        for clusters in clusters.chunks(CLUSTERS_AT_ONCE) {
            let tallies = self.store.guard(self.store.tallies(id, clusters)).await?;
            block_in_place(|| tallies.iter().for_each(|(cluster, tallies)| basis.add_tallies(cluster, tallies)));
        }
        Ok(())
    }

    /// Takes a task that has nothing left to do off the list, unless something has just been sent to it.
    fn retire(&self, handle: &Handle) -> bool {
        let mut running = self.running.lock();
        let is_idle = handle.is_idle();
        if is_idle {
            running.tasks.remove(&handle.id);
            self.announce(&handle.id);
        }
        is_idle
    }

    pub fn handle(&self, id: &SloId) -> Option<Arc<Handle>> {
        self.running.lock().tasks.get(id).map(|(handle, _)| handle.clone())
    }

    pub fn handles(&self) -> Vec<Arc<Handle>> {
        self.running.lock().tasks.values().map(|(handle, _)| handle.clone()).collect()
    }

    /// Waits until the SLOs that are being loaded now have been.
    pub async fn loaded(&self) {
        self.limits.loaded().await;
    }

    /// Call it before making an SLO's part of a report, so that pages come first.
    pub async fn wait_to_report(&self, id: &SloId) {
        if let Some(clusters) = self.handle(id).map(|it| it.snapshot().instances.len()).filter(|it| *it > SMALL_SLO) {
            self.limits.report(clusters).await;
        }
    }

    /// Every SLO, and then each that has a new snapshot.
    pub fn subscribe(&self) -> Arc<WorkQueue<SloId>> {
        let changed = Arc::new(WorkQueue::default());
        self.watchers.lock().push(Arc::downgrade(&changed));
        self.handles().iter().for_each(|handle| changed.add(handle.id.clone()));
        changed
    }

    fn announce(&self, id: &SloId) {
        self.watchers.lock().retain(|watcher| watcher.upgrade().map(|queue| queue.add(id.clone())).is_some());
    }

    fn publish(&self, handle: &Handle, snapshot: Snapshot) {
        handle.publish(snapshot);
        self.announce(&handle.id);
    }
}
