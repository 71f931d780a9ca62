//! Which of the Prometheus Operator's kinds the cluster has.

use anyhow::Context;
use neuralbudget_runtime::kubernetes::call;
use tokio::time::Instant;

use super::Turn;

pub(super) const GROUP: &str = "monitoring.coreos.com";

impl Turn {
    pub(super) async fn has_monitoring_kind(&self, kind: &str) -> anyhow::Result<bool> {
        let mut known = self.tools.monitoring_kinds.lock().await;
        if known.as_ref().is_none_or(|(time, _)| time.elapsed() >= self.next_look(true)) {
            let kinds = match call(self.client.list_api_group_resources(&format!("{GROUP}/v1"))).await {
                Ok(list) => list.resources.into_iter().map(|resource| resource.kind).collect(),
                Err(failure) if failure.is_not_found() => Vec::new(),
                Err(failure) => known.take().map(|(_, kinds)| kinds).with_context(|| failure.to_string())?,
            };
            *known = Some((Instant::now(), kinds));
        }
        Ok(known.iter().flat_map(|(_, kinds)| kinds).any(|known| known == kind))
    }
}
