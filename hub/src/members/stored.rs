//! Keeps the federation and the store in step with the MemberClusters and the CA.

use std::{collections::BTreeMap, convert::Infallible};

use anyhow::{Context, ensure};
use neuralbudget_proto::{
    batches,
    control::v1::{Member as StoredMember, MemberChanges, Move},
};
use parking_lot::Mutex;
use tonic::Status;

use crate::{
    agents::Connections,
    control::Control,
    deploy::Deployer,
    federation::{Federation, Member, Members, Ownership},
    pki::Certificates,
    registry::Registry,
};

/// The members and CAs as the store has them.
pub struct StoredMembers {
    /// Identifies this management cluster.
    home: String,
    authorities: Vec<String>,
    /// The members that have a MemberCluster.
    present: Members,
    /// The members whose MemberCluster has yet to be restored.
    awaited: Members,
}

impl StoredMembers {
    pub async fn begin(
        control: &Control,
        home: &str,
        authorities: Vec<String>,
        present: Members,
        ownership: Ownership,
    ) -> anyhow::Result<Self> {
        if !ownership.awaited.is_empty() {
            let names: Vec<_> = ownership.awaited.keys().collect();
            tracing::warn!(?names, "these members stay as they were until their MemberClusters are restored");
        }
        let stored = Self { home: home.into(), authorities, present, awaited: ownership.awaited };
        control.change_members(MemberChanges { removed: ownership.removed, ..stored.request() }).await?;
        // Awaited members are stored with an empty `home`. Otherwise a later term, to which the restored members no
        // longer look new, would take them for deleted.
        stored.store(control, &stored.awaited, "", &ownership.fleets).await?;
        stored.store(control, &stored.present, home, &ownership.fleets).await?;
        Ok(stored)
    }

    pub fn all(&self) -> Members {
        self.awaited.clone().into_iter().chain(self.present.clone()).collect()
    }

    fn request(&self) -> MemberChanges {
        MemberChanges { authorities: self.authorities.clone(), ..MemberChanges::default() }
    }

    /// Stores the members. If one was in another fleet in `fleets_before`, its counts move with it.
    async fn store(
        &self,
        control: &Control,
        members: &Members,
        home: &str,
        fleets_before: &BTreeMap<String, String>,
    ) -> anyhow::Result<()> {
        let move_of = |StoredMember { name, .. }: &StoredMember| {
            let to_fleet = members.get(name)?.fleet.clone();
            let from_fleet = fleets_before.get(name).filter(|before| **before != to_fleet)?.clone();
            Some(Move { cluster: name.clone(), from_fleet, to_fleet })
        };
        let stored = |(name, member): (_, &Member)| {
            Ok(StoredMember {
                name: String::clone(name),
                home: home.into(),
                settings_json: serde_json::to_string(member)?,
                fleet: member.fleet.clone(),
            })
        };
        for members in batches(members.iter().map(stored).collect::<anyhow::Result<Vec<_>>>()?) {
            let moves = members.iter().filter_map(move_of).collect();
            control.change_members(MemberChanges { members, moves, ..self.request() }).await?;
        }
        Ok(())
    }
}

/// Applies changes of the MemberClusters and the CA during a term.
pub struct Membership<'a> {
    pub control: &'a Control,
    pub federation: &'a Mutex<Federation>,
    pub connections: &'a Connections,
    pub deployer: &'a Deployer,
    pub stored: StoredMembers,
}

impl Membership<'_> {
    pub async fn follow(mut self, registry: &Registry, certificates: &Certificates) -> anyhow::Result<Infallible> {
        let mut members = registry.subscribe();
        // The members may have changed while the term was loading.
        members.mark_changed();
        let mut credentials = certificates.credentials.clone();
        loop {
            let retirements = self.federation.lock().take_retirements();
            self.control.record(retirements).await?;
            tokio::select! {
                changed = members.changed() => {
                    changed?;
                    let present = members.borrow_and_update().clone().context("the members are unknown")?;
                    self.change_members(present).await?;
                }
                changed = credentials.changed() => {
                    changed?;
                    let trusted_pem = credentials.borrow_and_update().trusted_pem.clone();
                    self.change_authorities(&trusted_pem, certificates.authorities()).await?;
                }
            }
        }
    }

    async fn change_authorities(&mut self, trusted_pem: &str, authorities: Vec<String>) -> anyhow::Result<()> {
        // The agents reconnect, are checked against the new CAs, and learn of them.
        self.connections
            .close_where(|peer| *peer.trusted_pem != *trusted_pem, &Status::aborted("the hub's CAs changed"));
        ensure!(authorities.iter().any(|known| self.stored.authorities.contains(known)), "the CA was replaced");
        self.stored.authorities = authorities;
        self.control.change_members(self.stored.request()).await
    }

    async fn change_members(&mut self, present: Members) -> anyhow::Result<()> {
        let fleets_before = self.stored.all().into_iter().map(|(name, member)| (name, member.fleet)).collect();
        let is_gone = |name: &String, then: &mut Member| present.get(name).is_none_or(|now| now.uid != then.uid);
        let removed: Vec<String> = self.stored.present.extract_if(.., is_gone).map(|(name, _)| name).collect();
        if !removed.is_empty() {
            self.remove_members(removed).await?;
        }
        let mut changed = present.clone();
        changed.retain(|name, member| self.stored.present.get(name) != Some(member));
        self.stored.awaited.retain(|name, _| !present.contains_key(name));
        self.stored.present = present;
        // The store comes first, so that a member's counts are in its new fleet before anything is deployed there.
        self.stored.store(self.control, &changed, &self.stored.home, &fleets_before).await?;
        self.update_federation();
        Ok(())
    }

    async fn remove_members(&self, removed: Vec<String>) -> anyhow::Result<()> {
        self.update_federation();
        // The removed members can't open a stream now. A commit in flight must finish before their objects are dropped.
        let reason = Status::not_found("the MemberCluster was deleted");
        self.connections.close_where(|peer| removed.contains(&peer.claim.cluster), &reason);
        for cluster in &removed {
            drop(self.connections.stream_lock(cluster).lock().await);
            self.federation.lock().forget(cluster);
            tracing::info!(cluster, "a member was deleted");
        }
        self.control.change_members(MemberChanges { removed, ..self.stored.request() }).await
    }

    fn update_federation(&self) {
        self.deployer.queue(self.federation.lock().set_members(self.stored.all()));
    }
}
