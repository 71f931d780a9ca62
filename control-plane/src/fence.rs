//! Changes happen one at a time, and none from an older term lands after a newer one has begun.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{OwnedMutexGuard, oneshot};
use tonic::Status;

use crate::store::Store;

/// How many requests share a transaction.
const TOGETHER: usize = 32;

#[derive(Clone)]
pub struct Fence {
    term: Arc<tokio::sync::Mutex<u64>>,
    store: Store,
}

/// Requests of one kind that wait for their turn.
pub struct Line<T> {
    waiting: Arc<Mutex<Vec<Waiting<T>>>>,
    /// A line queues at the fence once, however long it is, so other changes don't wait for all of it.
    front: Arc<tokio::sync::Mutex<()>>,
}

struct Waiting<T> {
    term: u64,
    request: T,
    done: oneshot::Sender<Result<(), Status>>,
}

impl<T> Default for Line<T> {
    fn default() -> Self {
        Self { waiting: Arc::default(), front: Arc::default() }
    }
}

pub fn store_failed(error: anyhow::Error) -> Status {
    tracing::error!("the store failed: {error:#}");
    Status::unavailable(format!("the control plane's store failed: {error}"))
}

fn check(term: u64, current: u64) -> Result<(), Status> {
    let refusal =
        || Status::aborted(format!("the call is of term {term}, and a hub has registered for term {current}"));
    (term == current).then_some(()).ok_or_else(refusal)
}

impl Fence {
    pub async fn load(store: Store) -> anyhow::Result<Self> {
        Ok(Self { term: Arc::new(store.guard(store.term()).await?.into()), store })
    }

    /// The present term. Nothing changes while it is held.
    pub async fn hold(&self) -> OwnedMutexGuard<u64> {
        self.term.clone().lock_owned().await
    }

    pub async fn enter(&self, term: u64) -> Result<OwnedMutexGuard<u64>, Status> {
        let current = self.hold().await;
        check(term, *current).map(|()| current)
    }

    /// Runs a change to its end even if the caller hangs up, so that memory and store never disagree.
    pub async fn change<T: Send + 'static>(
        &self,
        term: u64,
        change: impl Future<Output = anyhow::Result<T>> + Send + 'static,
    ) -> Result<T, Status> {
        let (turn, store) = (self.enter(term).await?, self.store.clone());
        let outcome = tokio::spawn(async move {
            let _turn = turn;
            store.guard(change).await
        });
        outcome.await.map_err(anyhow::Error::from).flatten().map_err(store_failed)
    }

    /// The same, but a turn takes the oldest requests of the line together, so the turn of a later one may find none.
    pub async fn change_together<T: Send + 'static, F: Future<Output = anyhow::Result<()>> + Send>(
        &self,
        (line, term, request): (&Line<T>, u64, T),
        change: impl FnOnce(Vec<T>) -> F + Send + 'static,
    ) -> Result<(), Status> {
        let ((done, outcome), fence) = (oneshot::channel(), self.clone());
        let (waiting, front) = (line.waiting.clone(), line.front.clone());
        waiting.lock().push(Waiting { term, request, done });
        tokio::spawn(async move {
            let _front = front.lock().await;
            if waiting.lock().is_empty() {
                return;
            }
            let (current, mut requests, mut waiters) = (fence.hold().await, Vec::new(), Vec::new());
            for Waiting { term, request, done } in waiting.lock().extract_if(.., |_| true).take(TOGETHER) {
                if let Err(refusal) = check(term, *current) {
                    _ = done.send(Err(refusal));
                    continue;
                }
                requests.push(request);
                waiters.push(done);
            }
            if !requests.is_empty() {
                let outcome = fence.store.guard(change(requests)).await.map_err(store_failed);
                waiters.into_iter().for_each(|done| _ = done.send(outcome.clone()));
            }
        });
        outcome.await.map_err(|error| store_failed(error.into()))?
    }
}
