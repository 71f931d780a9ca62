//! What is stored, set against what runs, for the hub's check for drift.

use std::collections::BTreeMap;

use neuralbudget_dag::Digest;
use neuralbudget_proto::control::v1::{Placement, SloId};

use super::Engine;

impl Engine {
    /// What is stored or runs. Where the two differ, the digest is empty. They may differ for an SLO that is
    /// changed meanwhile.
    pub async fn list(&self) -> anyhow::Result<Vec<Placement>> {
        let mut stored: BTreeMap<SloId, BTreeMap<String, Option<Digest>>> = BTreeMap::new();
        for ((id, plan), clusters) in self.store.deployments().await? {
            let digest = plan.map(|plan| Digest::of(&[plan.as_bytes()]));
            stored.entry(id).or_default().extend(clusters.into_iter().map(|cluster| (cluster, digest)));
        }
        let running = self.all();
        running.keys().for_each(|id| _ = stored.entry(id.clone()).or_default());
        // It takes no SLO's lock, which a write of counts may hold for long.
        let (runs, mut placements) = (self.runs.lock(), Vec::new());
        for (id, mut stored) in stored {
            let mut by_plan: BTreeMap<Option<Digest>, Vec<String>> = BTreeMap::new();
            for (cluster, run) in runs.of(&id) {
                let agreed = stored.remove(cluster).flatten().filter(|digest| *digest == run.plan);
                by_plan.entry(agreed).or_default().push(cluster.clone());
            }
            stored.into_keys().for_each(|cluster| by_plan.entry(None).or_default().push(cluster));
            placements.extend(by_plan.into_iter().map(|(digest, clusters)| Placement {
                slo: Some(id.clone()),
                clusters,
                plan_digest: digest.map(|digest| digest.to_string()).unwrap_or_default(),
            }));
        }
        Ok(placements)
    }
}
