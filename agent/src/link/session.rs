//! One open stream: replicating, sending wirings, and answering the hub.

use std::{collections::BTreeMap, convert::Infallible, time::Duration};

use anyhow::{Context, bail};
use neuralbudget_dag::Digest;
use neuralbudget_proto::{
    MAX_OBJECTS_PER_CLUSTER, MAX_PAYLOAD_BYTES, SILENT_HEARTBEATS,
    agent::v1::{
        AgentMessage, Aggregators, DeliveryRequest, HubMessage, ReadRequest, Wire, agent_message, hub_message::Body,
    },
    common::v1::{DeliveryResponse, ObjectKey, ReadResponse, ReadResult, StoredWiring, Wiring},
};
use neuralbudget_runtime::grpc::explain;
use prost::Message;
use tokio::{
    sync::mpsc,
    task::JoinSet,
    time::{Instant, MissedTickBehavior},
};
use tonic::Streaming;

use super::Cluster;
use crate::{
    packed::KeptReport,
    reconcile::summaries,
    replica::batch_size,
    state::{Shared, State},
};

const MAX_READS: usize = 4_096;

pub(super) struct Session<'a> {
    shared: &'a Shared,
    cluster: &'a dyn Cluster,
    messages: mpsc::Sender<AgentMessage>,
    answers: mpsc::Sender<AgentMessage>,
    /// And the deliveries, which have their own bound.
    reads: JoinSet<()>,
    /// Whether wirings are in flight.
    is_wiring: bool,
    /// As of the Welcome. One that has been sent again or deleted since is left out.
    stored_wirings: BTreeMap<ObjectKey, Digest>,
    /// What the hub was last told.
    shown: Option<Aggregators>,
}

impl<'a> Session<'a> {
    pub fn new(
        shared: &'a Shared,
        cluster: &'a dyn Cluster,
        [messages, answers]: [mpsc::Sender<AgentMessage>; 2],
        stored: Vec<StoredWiring>,
    ) -> Self {
        let stored_wirings = stored.into_iter().filter_map(|it| it.key.zip(it.digest.parse().ok())).collect();
        Self {
            shared,
            cluster,
            messages,
            answers,
            reads: JoinSet::new(),
            is_wiring: false,
            stored_wirings,
            shown: None,
        }
    }

    pub async fn serve(
        mut self,
        mut incoming: Streaming<HubMessage>,
        heartbeat: Duration,
    ) -> anyhow::Result<Infallible> {
        let silence = heartbeat * SILENT_HEARTBEATS;
        let mut heard = Instant::now();
        let mut heartbeats = tokio::time::interval(heartbeat);
        heartbeats.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                biased;
                _ = heartbeats.tick() => self.beat()?,
                message = incoming.message() => {
                    heard = Instant::now();
                    self.receive(message.map_err(explain)?.context("the hub closed the stream")?)?;
                }
                () = tokio::time::sleep_until(heard + silence) => bail!("the hub was silent for {silence:?}"),
                () = self.shared.to_send.notified() => {}
            }
            while self.reads.try_join_next().is_some() {}
            // A leader in doubt still answers reads.
            if self.cluster.is_leader() {
                self.replicate()?;
                self.wire()?;
            }
        }
    }

    fn beat(&mut self) -> anyhow::Result<()> {
        let state = self.shared.state.lock();
        state.replica.heartbeat().map_or(Ok(()), |body| self.send(body))?;
        match state.has_listed.then(|| summaries(&state)).filter(|now| self.shown.as_ref() != Some(now)) {
            Some(news) => self.send(agent_message::Body::Aggregators(news.clone())).map(|()| self.shown = Some(news)),
            None => Ok(()),
        }
    }

    fn replicate(&mut self) -> anyhow::Result<()> {
        let State { replica, entries, recompute, .. } = &mut *self.shared.state.lock();
        recompute.take().map_or(Ok(()), |request| self.send(agent_message::Body::Recompute(request)))?;
        while let Some(body) = replica.next_message() {
            if let agent_message::Body::Commit(commit) = &body {
                commit.deletes.iter().for_each(|key| _ = self.stored_wirings.remove(key));
            }
            self.send(body)?;
        }
        for (key, generation) in replica.take_lacked() {
            if let Some(entry) = entries.get_mut(&key) {
                entry.memory.was_resent |= entry.resource.marks.deployed_generation == Some(generation);
            }
        }
        Ok(())
    }

    fn wire(&mut self) -> anyhow::Result<()> {
        let State { replica, entries, unsent_wirings, .. } = &mut *self.shared.state.lock();
        if self.is_wiring || !replica.is_replicating() {
            return Ok(());
        }
        let (mut wirings, mut bytes, most) = (Vec::new(), 0, batch_size(unsent_wirings.len()));
        unsent_wirings.retain(|key| {
            let Some(json) = entries.get(key).and_then(|entry| entry.memory.wiring.as_ref()) else { return false };
            if self.stored_wirings.get(key) == Some(&Digest::of(&[json.as_bytes()])) && replica.is_held(key) {
                return false;
            }
            let size = json.len() + key.encoded_len();
            let fits = replica.is_held(key) && wirings.len() < most && bytes + size < MAX_PAYLOAD_BYTES;
            if fits {
                bytes += size;
                self.stored_wirings.remove(key);
                wirings.push(Wiring { key: Some(key.clone()), json: json.to_string() });
            }
            !fits
        });
        self.is_wiring = !wirings.is_empty();
        if self.is_wiring { self.send(agent_message::Body::Wire(Wire { wirings })) } else { Ok(()) }
    }

    fn send(&self, body: agent_message::Body) -> anyhow::Result<()> {
        self.messages.try_send(body.into()).ok().context("the hub isn't reading the stream")
    }

    fn receive(&mut self, message: HubMessage) -> anyhow::Result<()> {
        let shared = self.shared;
        match message.body {
            Some(Body::Inventory(inventory)) => shared.state.lock().replica.on_inventory(inventory)?,
            Some(Body::Heartbeat(heartbeat)) => shared.state.lock().replica.on_heartbeat(&heartbeat)?,
            Some(Body::Ack(ack)) => {
                let mut state = shared.state.lock();
                for key in state.replica.on_ack(&ack)? {
                    if state.replica.is_withdrawn(&key) {
                        state.reports.remove(&key);
                        shared.to_reconcile.add(key);
                    }
                }
            }
            Some(Body::Report(report)) => {
                let (key, mut state) = (report.key.clone().unwrap_or_default(), shared.state.lock());
                if !state.replica.is_withdrawn(&key) && state.reports.len() <= MAX_OBJECTS_PER_CLUSTER {
                    state.reports.insert(key.clone(), KeptReport::New(report.into()));
                    shared.to_reconcile.add(key);
                }
            }
            Some(Body::Recomputing(answer)) => {
                let key = answer.asked.clone().and_then(|asked| asked.key).unwrap_or_default();
                shared
                    .state
                    .lock()
                    .entries
                    .get_mut(&key)
                    .into_iter()
                    .for_each(|entry| entry.memory.recomputing = Some(answer.clone()));
                shared.to_reconcile.add(key);
            }
            Some(Body::ReadRequest(request)) => self.start_read(request),
            Some(Body::DeliveryRequest(request)) => self.start_delivery(request),
            Some(Body::Wired(_)) => self.is_wiring = false,
            Some(Body::Welcome(_)) | None => {}
        }
        Ok(())
    }

    fn start_delivery(&mut self, DeliveryRequest { id, delivery }: DeliveryRequest) {
        let (delivering, answers) = (self.cluster.deliver(delivery.unwrap_or_default()), self.answers.clone());
        self.reads.spawn(async move {
            let response = DeliveryResponse { id, ..delivering.await };
            _ = answers.send(agent_message::Body::DeliveryResponse(response).into()).await;
        });
    }

    fn start_read(&mut self, ReadRequest { id, read }: ReadRequest) {
        let answer = move |result| {
            AgentMessage::from(agent_message::Body::ReadResponse(ReadResponse { id, result: Some(result) }))
        };
        // If an answer can't be sent, the control plane's own timeout reports the read.
        if self.reads.len() >= MAX_READS {
            _ = self
                .answers
                .try_send(answer(ReadResult::failed(format!("the agent already has {MAX_READS} reads waiting"))));
            return;
        }
        let (reading, answers) = (self.cluster.read(read.unwrap_or_default()), self.answers.clone());
        self.reads.spawn(async move { _ = answers.send(answer(reading.await)).await });
    }
}
