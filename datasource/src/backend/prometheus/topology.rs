//! Works out a data source's topology: which clusters and HA pairs it holds, and whether several servers share its
//! address. No I/O.

use std::collections::{BTreeMap, BTreeSet};

use neuralbudget_counting::samples::{SCRAPER_LABELS, Series};
use neuralbudget_dag::{is_label_name, label_in_promql};

/// The usual names of the external label that says which cluster a series is from.
pub const CLUSTER_LABELS: [&str; 8] = [
    "cluster",
    "cluster_name",
    "cluster_id",
    "k8s_cluster",
    "k8s_cluster_name",
    "k8s.cluster.name",
    "kube_cluster",
    "kubernetes_cluster",
];

/// Thanos's manual uses this label for the replicas of an HA pair, but applications use it for other things too.
const THANOS_REPLICA: &str = "replica";

/// Each target's latest scrape. One server always gives the same answer for one time.
pub const TARGETS_QUERY: &str = "max by (job, instance) (timestamp(up))";

/// The query for the cluster and replica labels in use. It reads `up`, which has the labels that the scraper adds and
/// none that a target exposes.
pub fn labels_query(has_utf8_names: bool) -> String {
    let all = CLUSTER_LABELS.into_iter().chain(SCRAPER_LABELS).chain([THANOS_REPLICA]);
    let labels = all.filter(|label| has_utf8_names || is_label_name(label)).map(label_in_promql);
    format!("count by ({}) (up)", Vec::from_iter(labels).join(", "))
}

/// What probing a data source showed about the clusters, replicas and servers behind it.
#[derive(Debug, Default)]
pub struct Topology {
    /// The answer to [`labels_query`].
    pub up: Vec<Series>,
    /// Where `up` names no cluster: a series for each that the store holds, if those are several.
    pub clusters: Vec<Series>,
    /// Whether the store parses a query with quoted names.
    pub has_utf8_names: bool,
    /// Why no answer from this address can be trusted, with the fix.
    pub fault: Option<String>,
}

/// Whether a cluster label shows one cluster or several.
#[derive(Debug, PartialEq)]
pub enum Tenancy {
    OneCluster,
    /// Several clusters, of which this is one.
    Shared,
    /// Several clusters, and none has this one's name.
    Unknown,
}

pub fn tenancy<'a>(series: impl Iterator<Item = &'a Series>, label: &str, cluster: &str) -> Tenancy {
    let values = BTreeSet::from_iter(series.map(|one| one.label(label)));
    match values.iter().flatten().count() {
        0 | 1 => Tenancy::OneCluster,
        _ if values.contains(&Some(cluster)) => Tenancy::Shared,
        // An external label is on every series. This one names something else, such as a database's cluster.
        _ if values.contains(&None) => Tenancy::OneCluster,
        _ => Tenancy::Unknown,
    }
}

/// The cluster labels that may be on series that were sent over OTLP, and so have no `up`. Beside scraped targets only
/// OpenTelemetry's own count, since a target may expose the others for any cluster that it manages.
pub fn labels_to_list(up: &[Series]) -> &'static [&'static str] {
    let names_a_cluster = |one: &Series| CLUSTER_LABELS.iter().any(|label| one.label(label).is_some());
    match up {
        [] => &CLUSTER_LABELS,
        _ if up.iter().any(names_a_cluster) => &[],
        _ => &["k8s_cluster_name", "k8s.cluster.name"],
    }
}

/// [`Topology::clusters`], from the values of the cluster labels in all series. A label such as `cluster` may name
/// databases, so it counts only if it has this cluster's name too.
pub fn clusters_among(labels: &[(&str, Vec<String>)], cluster: &str) -> Vec<Series> {
    let several = || labels.iter().filter(|(_, values)| values.len() > 1);
    let with_ours = several().find(|(_, values)| values.iter().any(|it| it == cluster));
    let of_kubernetes = several().find(|(label, _)| label.starts_with("k8s") || label.starts_with("kube"));
    let Some((label, values)) = with_ours.or(of_kubernetes) else { return Vec::new() };
    values.iter().map(|value| Series { labels: [(label, value)].into_iter().collect(), ..Series::default() }).collect()
}

pub fn unknown_tenancy(label: &str, cluster: &str) -> String {
    format!(
        "it holds the series of several clusters, and none has {label}=\"{cluster}\"; its admin must set `clusterLabel: \
         {label}` and `clusterLabelValue` on it"
    )
}

/// If `up` shows HA pairs, returns the replica label and its value for the first replica of each pair. A replica's name
/// ends in its number.
pub fn first_halves(up: &[Series]) -> Option<(&'static str, Vec<String>)> {
    let is_external = up.iter().all(|one| one.label(THANOS_REPLICA).is_some());
    SCRAPER_LABELS.into_iter().chain(is_external.then_some(THANOS_REPLICA)).find_map(|label| {
        let names = BTreeSet::from_iter(up.iter().filter_map(|one| one.label(label)));
        let first = names.iter().filter_map(|name| name.chars().last()).min()?;
        let halves = Vec::from_iter(names.iter().filter(|name| name.ends_with(first)).map(|name| (*name).to_owned()));
        (halves.len() < names.len()).then_some((label, halves))
    })
}

/// Why the answers to [`TARGETS_QUERY`] show that counts from this address would be wrong. `are_told_apart` says that
/// each came from an address of its own, so that the agent can keep replicas apart.
pub fn compare_servers(answers: &[Vec<Series>], are_told_apart: bool) -> Option<String> {
    let scrapes = |answer: &'_ Vec<Series>| -> BTreeMap<_, _> {
        answer.iter().filter_map(|one| Some((one.labels.clone(), one.samples.last()?.value))).collect()
    };
    // A server that has just started knows of no target yet.
    let all = Vec::from_iter(answers.iter().map(scrapes).filter(|targets| !targets.is_empty()));
    let (first, others) = all.split_first()?;
    let shared = |other: &BTreeMap<_, f64>| first.keys().filter(|target| other.contains_key(*target)).count();
    let alike =
        |other: &BTreeMap<_, f64>| first.iter().filter(|(target, time)| other.get(*target) == Some(time)).count();
    if others.iter().any(|other| shared(other) * 2 <= first.len().min(other.len())) {
        return Some(
            "its address leads to several servers with different targets, as the shards of a Prometheus are; its admin \
             must point it at something that reads them all, such as Thanos Query"
                .into(),
        );
    }
    let are_replicas = others.iter().any(|other| alike(other) * 2 < shared(other));
    (are_replicas && !are_told_apart).then(|| {
        "its address leads to several replicas in turn, whose counts don't join up; its admin must list each under \
         `urls`, or use their headless Service"
            .into()
    })
}

#[cfg(test)]
mod tests {
    use neuralbudget_counting::samples::Sample;

    use super::*;

    fn labelled(label: &str, values: &[&str], value: f64) -> Vec<Series> {
        let one = |it: &&str| Series {
            labels: [(label, it)].into_iter().collect(),
            samples: vec![Sample { time_ms: 0, value }],
            ..Series::default()
        };
        values.iter().map(one).collect()
    }

    #[test]
    fn a_store_is_shared_if_every_target_names_one_of_several_clusters() {
        let of = |values: &[&str]| tenancy(labelled("cluster", values, 1.0).iter(), "cluster", "east");
        assert_eq!([of(&["prod"]), of(&["", "db-1", "db-2"])], [Tenancy::OneCluster, Tenancy::OneCluster]);
        assert_eq!([of(&["east", "west"]), of(&["a", "b"])], [Tenancy::Shared, Tenancy::Unknown]);
    }

    #[test]
    fn without_up_a_label_names_clusters_if_it_has_ours_or_says_so() {
        let count =
            |label, values: [&str; 2]| clusters_among(&[(label, values.map(String::from).into())], "east").len();
        assert_eq!([count("cluster", ["east", "west"]), count("k8s_cluster_name", ["a", "b"])], [2, 2]);
        assert_eq!(count("cluster", ["db-1", "db-2"]), 0);
    }

    #[test]
    fn every_shard_keeps_one_half() {
        let up = labelled("prometheus_replica", &["k8s-0", "k8s-1", "k8s-shard-1-0", "k8s-shard-1-1"], 1.0);
        assert_eq!(first_halves(&up), Some(("prometheus_replica", vec!["k8s-0".into(), "k8s-shard-1-0".into()])));
        assert_eq!(first_halves(&up[..1]), None);
    }

    #[test]
    fn shards_are_always_refused_and_replicas_only_behind_one_address() {
        let server = |targets: &[&str], time| labelled("instance", targets, time);
        let replicas = [server(&["a", "b"], 7.0), server(&["a", "b"], 22.0), Vec::new()];
        assert!(compare_servers(&replicas, false).unwrap().contains("`urls`"));
        assert_eq!(compare_servers(&replicas, true), None);
        assert!(compare_servers(&[server(&["a"], 7.0), server(&["b"], 7.0)], true).unwrap().contains("shards"));
        assert_eq!(compare_servers(&[server(&["a"], 7.0), server(&["a"], 7.0)], false), None);
    }
}
