//! Writes an aggregator's objects. Someone else's is never touched.

use kube::{
    Api, ResourceExt,
    api::{ApiResource, DeleteParams, DynamicObject, GroupVersionKind, Preconditions},
};
use neuralbudget_crds::MetricsAggregator;
use neuralbudget_dag::Digest;
use neuralbudget_runtime::kubernetes::{call, post_params};
use serde_json::{Value, json};

use super::{Obstacle, Setback, Turn};
use crate::aggregator::manifests::{Blueprint, Names, forbidden_change, update_of};

fn passing(error: impl Into<anyhow::Error>) -> Setback {
    Setback::Passing(error.into())
}

impl Turn {
    /// One that is refused holds up none of the others.
    pub(super) async fn keep_objects(&self, blueprint: &Blueprint<'_>, replicas: i32) -> Result<(), Setback> {
        let mut objects = vec![
            blueprint.stateful_set(replicas),
            blueprint.client_service(),
            blueprint.headless_service(),
            blueprint.disruption_budget(),
        ];
        if self.has_monitoring_kind("ServiceMonitor").await.map_err(passing)? {
            objects.push(blueprint.service_monitor());
        }
        let mut outcome = Ok(());
        for wanted in objects {
            outcome = outcome.and(self.keep_object(blueprint.names, wanted).await);
        }
        outcome
    }

    /// A replacement undoes additions too, and the API server stores nothing if it changes nothing.
    async fn keep_object(&self, names: &Names, mut wanted: Value) -> Result<(), Setback> {
        wanted["metadata"]["ownerReferences"] =
            json!([crate::reconcile::controller::<MetricsAggregator>(&self.key.name, self.uid())]);
        let object: DynamicObject = serde_json::from_value(wanted.clone()).map_err(passing)?;
        let kind = GroupVersionKind::try_from(object.types.clone().unwrap_or_default()).map_err(passing)?;
        let api = Api::namespaced_with(self.client.clone(), &self.key.namespace, &ApiResource::from_gvk(&kind));
        let (name, digest) = (object.name_any(), Digest::of(&[wanted.to_string().as_bytes()]));
        let title = format!("{} {name}", kind.kind);
        let remember = |written: DynamicObject| {
            let version = written.resource_version().unwrap_or_default();
            self.keep(|kept| _ = kept.written.insert(title.clone(), (digest, version)));
        };
        let existing: DynamicObject = match (call(api.get_opt(&name)).await?, wanted["spec"].is_null()) {
            (None, false) => return Ok(call(api.create(&post_params(), &object)).await.map(remember)?),
            (Some(existing), false) if self.runs(&existing, names) => existing,
            (Some(existing), true) if self.runs(&existing, names) => {
                let preconditions = Preconditions { uid: existing.uid(), resource_version: None };
                call(api.delete(&name, &DeleteParams::default().preconditions(preconditions))).await?;
                return Ok(());
            }
            (Some(_), false) => {
                let message = format!("a {title} exists and doesn't belong to this aggregator; rename either");
                return Err(Setback::Lasting(Obstacle { reason: "NameTaken", message }));
            }
            (_, true) => return Ok(()),
        };
        let seen = (digest, existing.resource_version().unwrap_or_default());
        // Claiming one that is being orphaned would have its pods deleted.
        let is_settled = self.entry.memory.aggregator.written.get(&title) == Some(&seen)
            || existing.metadata.deletion_timestamp.is_some();
        let existing = json!(existing);
        if !is_settled {
            let update = serde_json::from_value(update_of(&existing, &wanted)).map_err(passing)?;
            remember(call(api.replace(&name, &post_params(), &update)).await?);
        }
        let forbidden = forbidden_change(&existing, &wanted);
        forbidden.map_or(Ok(()), |message| Err(Setback::Lasting(Obstacle { reason: "ChangeForbidden", message })))
    }

    /// Those of an earlier aggregator of this name are ours too.
    fn runs(&self, object: &DynamicObject, names: &Names) -> bool {
        object.owner_references().iter().any(|owner| owner.uid == self.uid()) || names.are_on(object.labels())
    }
}
