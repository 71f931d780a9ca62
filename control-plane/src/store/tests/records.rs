//! What reports are made of.

use neuralbudget_budget::record::{DAY, Record};
use neuralbudget_dag::MINUTE_MS;
use neuralbudget_proto::control::v1::Outcome;

use super::*;

on_both![
    records_replace_those_they_overlap_and_expire_with_their_definitions,
    revisions_are_picked_by_cluster_before_the_limit,
    a_fleet_sees_no_edit_that_a_former_member_makes_in_another,
];

async fn records_replace_those_they_overlap_and_expire_with_their_definitions(place: Place) {
    let store = lead(&place.location).await;
    let plan = crate::slo::tests::errors_plan();
    deploy(&store, &plan, "a", 1_000, 0).await;
    let meter = plan.meters().next().unwrap();
    assert_eq!(meter.indicator.to_string(), "0c3d356bc45c52134f309caff6a816b7", "stored records are keyed by it");
    let stored =
        |minutes| StoredRecord { indicator: meter.indicator, basis: "b".into(), record: Record::new(meter, minutes) };
    store.save_records(&slo(), &[stored(0..DAY), stored(DAY..DAY + 60)]).await.unwrap();
    store.save_records(&slo(), &[stored(DAY..2 * DAY)]).await.unwrap();
    for (plan, since_ms) in [(&plan, 1), (&plan, 2), (&rate_plan(false), 3)] {
        store.define(&slo(), plan, since_ms).await.unwrap();
    }
    let held = async || {
        let records = store.records(&slo(), meter.indicator, &(0..9 * DAY)).await.unwrap();
        let definitions = store.definitions(&slo()).await.unwrap();
        (Vec::from_iter(records.iter().map(|it| it.minutes.end)), Vec::from_iter(definitions.iter().map(|it| it.0)))
    };
    assert_eq!(held().await, (vec![DAY, 2 * DAY], vec![1, 3]));
    store.expire_records((DAY + 1) * MINUTE_MS).await.unwrap();
    assert_eq!(held().await, (vec![2 * DAY], vec![3]));
}

async fn revisions_are_picked_by_cluster_before_the_limit(place: Place) {
    let store = lead(&place.location).await;
    let key = ObjectKey { kind: "SLODag".into(), namespace: slo().namespace, name: slo().name };
    for cluster in ["a", "ab"] {
        let upserts = vec![Object { key: Some(key.clone()), ..Object::default() }];
        commit_all(&store, &[ClusterCommit { cluster: cluster.into(), upserts, ..ClusterCommit::default() }], 5).await;
    }
    let request = HistoryRequest { limit: 1, ..Default::default() };
    assert_eq!(store.history_in(&request, Some(&["a", "c"])).await.unwrap()[0].cluster, "a");
    assert!(store.history_in(&request, Some(&[])).await.unwrap().is_empty());
}

async fn a_fleet_sees_no_edit_that_a_former_member_makes_in_another(place: Place) {
    let store = lead(&place.location).await;
    let key = Some(ObjectKey { kind: "SLODag".into(), namespace: slo().namespace, name: slo().name });
    for (time_ms, cluster, fleet) in [(1, "a", "f"), (2, "b", "f"), (3, "a", "other")] {
        let members = vec![Member { name: cluster.into(), fleet: fleet.into(), ..Member::default() }];
        change_members(&store, MemberChanges { members, ..MemberChanges::default() }).await;
        let spec_json = format!(r#"{{"exclusions": [{time_ms}]}}"#);
        let upserts = vec![Object { key: key.clone(), generation: 2, spec_json, ..Object::default() }];
        let commits = vec![ClusterCommit { cluster: cluster.into(), upserts, ..ClusterCommit::default() }];
        let outcomes = vec![Outcome {
            cluster: cluster.into(),
            key: key.clone(),
            outcome: "Deployed".into(),
            ..Outcome::default()
        }];
        apply(&store, ApplyRequest { commits, outcomes, ..ApplyRequest::default() }, time_ms).await;
    }
    let edits = async |cluster, limit| {
        let edits = store.all_changes(&slo(), &ChangeFilter { times_ms: 0..9, cluster, limit }).await.unwrap();
        Vec::from_iter(edits.iter().map(|it| it.time.as_millisecond()))
    };
    assert_eq!(edits(None, 9).await, [2, 1]);
    assert_eq!(edits(Some("a"), 1).await, [1]);
    assert_eq!(store.specs_with_exclusions(&slo()).await.unwrap().len(), 2);
}
