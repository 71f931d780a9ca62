//! Checks whether a store belongs to this hub. A management cluster that is half restored must not look like one whose
//! admin deleted everything.

use std::collections::BTreeMap;

use neuralbudget_dag::Digest;
use neuralbudget_proto::control::v1::DescribeResponse;

use super::{Member, Members};

/// What a hub knows of itself.
pub struct OwnershipCheck<'a> {
    /// The fingerprints of its CAs.
    pub authorities: &'a [String],
    /// Whether `authorities` are one CA and its predecessors, newest first, and not just a bundle.
    pub is_lineage: bool,
    /// Identifies the management cluster.
    pub home: &'a str,
    /// Whether an agent has ever been admitted under one of its MemberClusters.
    pub has_had_agents: bool,
    /// The code from `--adopt-store`, which overrides an objection.
    pub adopt: Option<&'a str>,
}

/// What to do with the stored members whose MemberCluster is missing or has a new uid.
#[derive(Debug, Default, PartialEq)]
pub struct Ownership {
    /// Members whose MemberCluster may still be restored. They stay as they were.
    pub awaited: Members,
    /// Members that an admin deleted. A new MemberCluster may have taken the name.
    pub removed: Vec<String>,
    /// The fleet that the store has each member in.
    pub fleets: BTreeMap<String, String>,
}

impl OwnershipCheck<'_> {
    pub fn run(&self, stored: &DescribeResponse, present: &Members) -> Result<Ownership, String> {
        let is_adopted = self.check(stored, present)?;
        let mut known = Vec::new();
        for member in &stored.members {
            let settings = serde_json::from_str::<Member>(&member.settings_json);
            known.push((
                member,
                settings.map_err(|error| format!("the store's member {} is unreadable: {error}", member.name))?,
            ));
        }
        let is_unchanged = |name: &String, then: &Member| present.get(name).is_some_and(|now| now.uid == then.uid);
        // If no MemberCluster has kept its uid, the management cluster is being restored.
        let is_any_unchanged = known.iter().any(|(member, then)| is_unchanged(&member.name, then));
        let fleets = known.iter().map(|(member, then)| (member.name.clone(), then.fleet.clone())).collect();
        let mut ownership = Ownership { fleets, ..Ownership::default() };
        for (member, then) in known.into_iter().filter(|(member, then)| !is_unchanged(&member.name, then)) {
            let is_absent = !present.contains_key(&member.name);
            if is_any_unchanged && member.home == self.home || is_adopted && is_absent {
                ownership.removed.push(member.name.clone());
            } else if is_absent {
                ownership.awaited.insert(member.name.clone(), then);
            }
        }
        Ok(ownership)
    }

    /// Fails if the store may be another hub's. Returns true if the admin has overridden such an objection.
    fn check(&self, stored: &DescribeResponse, present: &Members) -> Result<bool, String> {
        let absent: Vec<&String> =
            stored.members.iter().map(|member| &member.name).filter(|name| !present.contains_key(*name)).collect();
        // Only the store's newest CA counts. A CA backup from before a rotation matches an older one, but is of no use
        // to agents that have moved on.
        let mut identifying = stored.authorities.iter().take(if self.is_lineage { 1 } else { usize::MAX });
        let withdraw = format!("withdraw the DAGs of the {} members that are missing and go on", absent.len());
        let (objection, effect) = if stored.authorities.is_empty() && self.has_had_agents {
            let objection = "the store is empty, although members have connected before. Point the control plane at the \
                store that they used, run `kubectl nb restore`";
            (objection, "begin with no history")
        } else if !stored.authorities.is_empty() && !identifying.any(|known| self.authorities.contains(known)) {
            ("the store belongs to another CA, or to a later one. Restore the CA from a backup", &*withdraw)
        } else if !absent.is_empty() && absent.len() == stored.members.len() {
            ("none of the store's members has a MemberCluster here. Restore them from a backup", &*withdraw)
        } else {
            return Ok(false);
        };
        // The code is specific to this situation, so a flag that is left in place can't override a later objection.
        let store_id = stored.store_id.to_be_bytes();
        let facts = stored.authorities.iter().chain(self.authorities).chain(absent.iter().copied());
        let facts: Vec<&[u8]> = facts.map(|fact| fact.as_bytes()).chain([self.home.as_bytes(), &store_id]).collect();
        let code = &Digest::of(&facts).to_string()[..12];
        if self.adopt == Some(code) {
            return Ok(true);
        }
        Err(format!("{objection}, or start the hub with --adopt-store={code} to {effect}. Nothing has been changed"))
    }
}

#[cfg(test)]
mod tests {
    use neuralbudget_proto::control::v1;

    use super::*;

    /// The store has `a` and `b` with the uid `old`, last seen at `home`, under the CA `ca`, which followed `first`.
    fn take(ca: &str, home: &str, present: &[(&str, &str)], adopt: Option<&str>) -> Result<Ownership, String> {
        let member = |name: &str| v1::Member {
            name: name.into(),
            home: "home".into(),
            settings_json: r#"{"uid":"old","fleet":"f"}"#.into(),
            fleet: "f".into(),
        };
        let stored = DescribeResponse {
            authorities: vec!["ca".into(), "first".into()],
            members: vec![member("a"), member("b")],
            ..Default::default()
        };
        let present = present
            .iter()
            .map(|(name, uid)| (name.to_string(), Member { uid: uid.to_string(), ..Member::default() }))
            .collect();
        OwnershipCheck {
            authorities: &["successor".into(), ca.into()],
            is_lineage: true,
            home,
            has_had_agents: true,
            adopt,
        }
        .run(&stored, &present)
    }

    #[test]
    fn a_member_was_deleted_only_if_another_has_been_here_all_along() {
        for present in [&[("a", "old")][..], &[("a", "old"), ("b", "new")]] {
            let ownership = take("ca", "home", present, None).unwrap();
            assert!(ownership.removed == ["b"] && ownership.awaited.is_empty());
        }
        for home in ["home", "new home"] {
            let restoring = take("ca", home, &[("a", "new")], None).unwrap();
            assert!(restoring.removed.is_empty() && restoring.awaited["b"].fleet == "f");
        }
    }

    #[test]
    fn an_empty_store_is_expected_only_before_any_agent_has_connected() {
        let take = |store_id, has_had_agents, adopt| {
            let check = OwnershipCheck { authorities: &[], is_lineage: true, home: "home", has_had_agents, adopt };
            check.run(&DescribeResponse { store_id, ..Default::default() }, &Members::new())
        };
        assert!(take(1, false, None).is_ok());
        let objection = take(1, true, None).unwrap_err();
        let code = objection.split("--adopt-store=").nth(1).unwrap().split(' ').next();
        assert!(take(1, true, code).is_ok() && take(2, true, code).unwrap_err().contains("the store is empty"));
    }

    #[test]
    fn an_override_fits_only_the_objection_that_offered_it() {
        let objection = take("ca", "home", &[("c", "new")], None).unwrap_err();
        let code = objection.split("--adopt-store=").nth(1).unwrap().split(' ').next();
        assert_eq!(take("ca", "home", &[("c", "new")], code).unwrap().removed, ["a", "b"]);
        assert!(take("ca", "new home", &[], code).unwrap_err().contains("none of the store's members"));
        for ca in ["other", "first"] {
            assert!(take(ca, "home", &[("a", "old")], code).unwrap_err().contains("another CA"));
        }
    }
}
