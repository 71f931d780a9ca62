//! Restricts a read to one cluster's series, and to one replica of an HA pair, where the admin has not configured that.

use std::sync::Arc;

use neuralbudget_counting::samples::{Frame, Series};
use neuralbudget_dag::{
    Leaf, LeafKind, Span,
    promql::{selects_on, with_labels_among},
};
use tokio::time::{Instant, timeout_at};
use url::Url;

use super::{Attempt, Fetched, raw_series};
use crate::backend::{
    Backend,
    prometheus::{
        Source, query,
        topology::{self, CLUSTER_LABELS, TARGETS_QUERY, Tenancy, Topology, tenancy},
    },
};

/// How far back the topology is queried. Scrapes of that age have reached every server.
const TOPOLOGY_QUERY_AGE: Span = Span::minutes(2);
/// Where `up` names no cluster, one shows if it has had samples within this time.
const LABELS_AGE: Span = Span::minutes(60);
/// How Prometheus, VictoriaMetrics and Azure refuse a query that they can't parse.
const PARSE_ERRORS: [&str; 3] = ["HTTP 400", "HTTP 422", "HTTP 501"];

impl Attempt<'_> {
    /// True unless the store is known to refuse such names.
    pub fn may_have_utf8_names(&self) -> bool {
        matches!(self.backend, Backend::Prometheus(source, _) if source.topology_cache.has_utf8_names() != Some(false))
    }

    /// Adds the cluster and replica matchers that the leaves need. Fails with the cause and the fix if any count would
    /// be wrong.
    pub async fn confine(&self, leaves: &[Leaf]) -> Result<Vec<Leaf>, String> {
        let Some(topology) = self.topology().await else { return Ok(leaves.into()) };
        let titled = |reason: &str| format!("{}: {reason}", self.backend.title());
        if let Some(fault) = &topology.fault {
            return Err(titled(fault));
        }
        let mut leaves = leaves.to_vec();
        match self.tenancy_of(&leaves, &Vec::from_iter(topology.up.iter().chain(&topology.clusters))) {
            Some((label, cluster, Tenancy::Shared)) => {
                leaves.iter_mut().for_each(|leaf| narrow(leaf, label, &[cluster.into()]));
            }
            Some((label, cluster, _)) => return Err(titled(&topology::unknown_tenancy(label, cluster))),
            None => {}
        }
        // The data source aggregates these queries itself, so an HA pair's replicas can't be separated afterwards.
        if let Some((label, halves)) = topology::first_halves(&topology.up) {
            let is_summed = |leaf: &&mut Leaf| !leaf.kind.is_raw() && !leaf.query.contains(label);
            leaves.iter_mut().filter(is_summed).for_each(|leaf| narrow(leaf, label, &halves));
        }
        Ok(leaves)
    }

    /// Drops other clusters' series from the answers, for a store without `up` (one filled over OTLP), whose topology
    /// may be older than a second cluster's first samples.
    pub async fn drop_other_clusters(&self, leaves: &[Leaf], fetched: &mut [Fetched]) -> Result<(), String> {
        let found = self.tenancy_of(leaves, &Vec::from_iter(raw_series(leaves, fetched)));
        let Some((label, cluster, tenancy)) = found else { return Ok(()) };
        if self.topology().await.is_some_and(|topology| !topology.up.is_empty()) {
            return Ok(());
        }
        if tenancy == Tenancy::Unknown {
            return Err(format!("{}: {}", self.backend.title(), topology::unknown_tenancy(label, cluster)));
        }
        for series in fetched.iter_mut().flatten() {
            series.retain(|one| one.label(label).is_none_or(|value| value == cluster));
        }
        Ok(())
    }

    /// Returns the cluster label, this cluster's name and the tenancy, if the series come from several clusters and
    /// the admin doesn't handle that. A DAG's own selector helps only where no cluster has this one's name: otherwise
    /// each cluster that runs the DAG could count the others' events again.
    fn tenancy_of(&self, leaves: &[Leaf], series: &[&Series]) -> Option<(&'static str, &str, Tenancy)> {
        let is_open = matches!(self.backend, Backend::Prometheus(source, _) if source.config.cluster_label.is_none());
        let cluster = self.cluster.filter(|_| is_open)?;
        let all = CLUSTER_LABELS.map(|label| (label, cluster, tenancy(series.iter().copied(), label, cluster)));
        let several = Vec::from_iter(all.into_iter().filter(|(.., found)| *found != Tenancy::OneCluster));
        let is_selected = |label: &str| leaves.iter().all(|leaf| selects_on(&leaf.query, label));
        let shared = several.iter().position(|(.., found)| *found == Tenancy::Shared);
        let unknown = (!several.iter().any(|(label, ..)| is_selected(label))).then_some(0);
        several.into_iter().nth(shared.or(unknown)?)
    }

    /// The data source's topology, refreshed if it is due. None for an aggregator, and until the data source has
    /// answered once.
    async fn topology(&self) -> Option<Arc<Topology>> {
        let Backend::Prometheus(source, replica) = self.backend else { return None };
        let (known, is_due) = source.topology_cache.latest();
        if !is_due {
            return known;
        }
        let grid = self.frame.grid;
        let slice = grid.last_ended(self.frame.now_ms - TOPOLOGY_QUERY_AGE.millis()).min(*self.frame.slices.end());
        let frame = Frame { slices: slice..=slice, ..self.frame.clone() };
        let leaf = |query: String| Leaf { kind: LeafKind::Gauge, query, by: Vec::new() };
        let with_utf8 = self.fetch(&leaf(topology::labels_query(true)), &frame).await;
        let has_utf8_names =
            !with_utf8.as_ref().is_err_and(|failure| PARSE_ERRORS.iter().any(|it| failure.contains(it)));
        let up =
            if has_utf8_names { with_utf8 } else { self.fetch(&leaf(topology::labels_query(false)), &frame).await };
        let Ok(up) = up else { return known };
        // The store may have had no data that long ago, so an empty answer is not recorded.
        let is_doubtful = up.is_empty() && self.read.is_backfill;
        if is_doubtful && known.is_some() {
            return known;
        }
        let clusters = self.clusters_by_labels(source, replica, topology::labels_to_list(&up)).await;
        if is_doubtful {
            return Some(Arc::new(Topology { clusters, ..Topology::default() }));
        }
        let fault = self.compare_servers(source, &leaf(TARGETS_QUERY.into()), &frame).await;
        Some(source.topology_cache.record(Topology { up, clusters, has_utf8_names, fault }))
    }

    async fn clusters_by_labels(&self, source: &Source, replica: &Url, labels: &[&str]) -> Vec<Series> {
        let is_wanted = source.config.cluster_label.is_none() && !labels.is_empty();
        let Some(cluster) = self.cluster.filter(|_| is_wanted) else { return Vec::new() };
        let values = source.label_values(replica, labels, self.frame.now_ms - LABELS_AGE.millis());
        topology::clusters_among(&timeout_at(self.half_time(), values).await.unwrap_or_default(), cluster)
    }

    /// A probe leaves half of the remaining time to the read itself.
    fn half_time(&self) -> Instant {
        self.deadline - self.deadline.saturating_duration_since(Instant::now()) / 2
    }

    async fn compare_servers(&self, source: &Source, leaf: &Leaf, frame: &Frame) -> Option<String> {
        let query = query::for_leaf(leaf, frame, source.cluster_matcher()).ok()?;
        let (answers, are_told_apart) = timeout_at(self.half_time(), source.ask_each_server(&query)).await.ok()?;
        topology::compare_servers(&answers, are_told_apart)
    }
}

fn narrow(leaf: &mut Leaf, label: &str, values: &[String]) {
    if let Ok(query) = with_labels_among(&leaf.query, &[label], values) {
        leaf.query = query;
    }
}
