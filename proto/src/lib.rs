//! The gRPC APIs. Fields are only ever added; a change of meaning takes a new protocol revision.

mod convert;

pub mod common {
    pub mod v1 {
        tonic::include_proto!("neuralbudget.common.v1");
    }
}

pub mod agent {
    // A message is built, sent and dropped, so boxing its larger variants would save nothing.
    #[allow(clippy::large_enum_variant)]
    pub mod v1 {
        tonic::include_proto!("neuralbudget.agent.v1");
    }
}

pub mod aggregator {
    pub mod v1 {
        tonic::include_proto!("neuralbudget.aggregator.v1");
    }

    /// Where a node takes OTLP over gRPC, takes HTTP, serves [`v1::node_server::Node`], and serves its probes.
    pub const GRPC_PORT: u16 = 4317;
    pub const HTTP_PORT: u16 = 8080;
    pub const NODES_PORT: u16 = 9095;
    pub const METRICS_PORT: u16 = 9464;

    pub const MAX_SHARDS: u16 = 64;
    /// The size limit of one node's answer to a selection.
    pub const MAX_SELECTED_BYTES: usize = 32 * 1024 * 1024;
    /// The value of a point that ends its series. It is a NaN, so compare the bits.
    pub const STALE: f64 = f64::from_bits(0x7FF0_0000_0000_0002);

    /// A node's own metric. It has a point at the start of each minute of which the node has refused a series for lack of
    /// room. This is a stored format.
    pub const REFUSED_METRIC: &str = "__refused__";
    /// Its label, with the [`family`] of the refused series. Without it, that may be any.
    pub const REFUSED_LABEL: &str = "family";

    /// The name that the series of a histogram or a summary share. Their own name may end in such a suffix too.
    pub fn family(metric: &str) -> &str {
        ["_bucket", "_count", "_sum"].iter().find_map(|suffix| metric.strip_suffix(suffix)).map_or(metric, family)
    }
}

pub mod audit {
    pub mod v1 {
        tonic::include_proto!("neuralbudget.audit.v1");
    }
}

pub mod control {
    pub mod v1 {
        tonic::include_proto!("neuralbudget.control.v1");
    }
}

/// The revisions that this release speaks.
pub const PROTOCOLS: common::v1::Protocols = common::v1::Protocols { oldest: 1, newest: 1 };

/// The most that a sender puts into one message, which leaves room to wrap it within gRPC's 4 MiB.
pub const MAX_PAYLOAD_BYTES: usize = 3 * 1024 * 1024;

/// The largest message that the hub accepts from an agent. It leaves room to wrap it for the control plane.
pub const MAX_AGENT_MESSAGE_BYTES: usize = MAX_PAYLOAD_BYTES + 512 * 1024;

/// The largest message between the hub and the control plane, or between its replicas. An SLO's audiences name each of
/// its DAGs, and its views each of their clusters.
pub const MAX_CONTROL_MESSAGE_BYTES: usize = 256 * 1024 * 1024;

/// The SLOs are divided into this many shards, each of which one replica of the control plane holds.
pub const SHARDS: u32 = 64;

/// The most resources that the hub holds for one cluster.
pub const MAX_OBJECTS_PER_CLUSTER: usize = 20_000;
pub const MAX_SHOWN_AGGREGATORS: usize = 20;

/// A peer is given up after this many heartbeat intervals of silence.
pub const SILENT_HEARTBEATS: u32 = 3;

/// The most slices that one read may ask for.
pub const MAX_SLICES_PER_READ: i64 = 1_440;

/// The most that an agent spends on one delivery.
pub const DELIVERY_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(25);

/// The text of a rollout or a mark.
pub const MAX_CHANGE_BYTES: usize = 300;

/// Splits `items` into runs that each fit into one message. An item that is too large alone gets a run of its own.
pub fn batches<T: prost::Message>(items: impl IntoIterator<Item = T>) -> Vec<Vec<T>> {
    // A repeated field spends a tag and a length on each item.
    const FRAMING_BYTES: usize = 8;
    let mut batches: Vec<Vec<T>> = Vec::new();
    let mut used = 0;
    for item in items {
        let size = item.encoded_len() + FRAMING_BYTES;
        used += size;
        match batches.last_mut() {
            Some(batch) if used <= MAX_PAYLOAD_BYTES => batch.push(item),
            _ => {
                batches.push(vec![item]);
                used = size;
            }
        }
    }
    batches
}

/// The highest revision that both sides speak.
pub fn negotiate(theirs: Option<common::v1::Protocols>) -> Result<u32, tonic::Status> {
    let theirs = theirs.unwrap_or_default();
    let highest = theirs.newest.min(PROTOCOLS.newest);
    if highest >= theirs.oldest.max(PROTOCOLS.oldest) {
        return Ok(highest);
    }
    Err(tonic::Status::failed_precondition(format!(
        "the client speaks protocols {} to {} and the server {} to {}; upgrade the older of the two",
        theirs.oldest, theirs.newest, PROTOCOLS.oldest, PROTOCOLS.newest
    )))
}

#[cfg(test)]
mod tests {
    use super::{common::v1::Protocols, *};

    #[test]
    fn batches_are_full_but_never_too_large() {
        let sizes = batches(vec!["x".repeat(MAX_PAYLOAD_BYTES / 3); 5]).iter().map(Vec::len).collect::<Vec<_>>();
        assert_eq!(sizes, [2, 2, 1]);
        assert!(batches(Vec::<String>::new()).is_empty());
    }

    #[test]
    fn the_highest_common_revision_is_chosen() {
        assert_eq!(negotiate(Some(Protocols { oldest: 1, newest: 9 })).unwrap(), PROTOCOLS.newest);
        assert!(negotiate(Some(Protocols { oldest: 8, newest: 9 })).unwrap_err().message().contains("8 to 9"));
        assert!(negotiate(None).is_err());
    }
}
