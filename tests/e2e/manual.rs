//! The manual's links and manifests. `make demo TUTORIAL=1` runs its tutorial.

use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use neuralbudget_tests::{
    MANAGEMENT, MEMBERS,
    manual::{anchors, code_blocks, links},
    repository,
};
use serde_json::{Value, json};

use crate::{lab::Place, world::world};

const NAMESPACE: &str = "manual";

fn pages_in(folder: &Path) -> Vec<PathBuf> {
    let paths = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let all = paths.flat_map(|path| if path.is_dir() { pages_in(&path) } else { vec![path] });
    all.filter(|path| path.extension().is_some_and(|it| it == "md")).collect()
}

fn pages() -> Vec<PathBuf> {
    [pages_in(&repository().join("docs")), ["README.md", "CHANGELOG.md"].map(|it| repository().join(it)).into()]
        .concat()
}

fn read(page: &Path) -> String {
    std::fs::read_to_string(page).unwrap()
}

#[test]
fn every_link_in_the_manual_leads_somewhere_and_its_index_has_every_page() {
    let mut faults = Vec::new();
    for page in pages() {
        for link in links(&read(&page)).into_iter().filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((&link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            if !target.exists() || !anchor.is_empty() && !anchors(&read(&target)).iter().any(|it| it == anchor) {
                faults.push(format!("{}: {link}", page.display()));
            }
        }
    }
    let docs = repository().join("docs");
    let listed = Vec::from_iter(links(&read(&docs.join("README.md"))).into_iter().map(|link| docs.join(link)));
    let unlisted = pages_in(&docs).into_iter().filter(|page| !listed.contains(page) && *page != docs.join("README.md"));
    faults.extend(unlisted.map(|page| format!("{} is not in the index", page.display())));
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

async fn dry_run(mut object: Value) -> anyhow::Result<String> {
    let cluster = if object["kind"] == "MemberCluster" { MANAGEMENT } else { MEMBERS[0] };
    // Other tests share these clusters, and may have an object of its name.
    object["metadata"]["name"] = json!(NAMESPACE);
    object["metadata"]["namespace"] = json!(NAMESPACE);
    let arguments = ["create", "--dry-run=server", "--validate=strict", "-f", "-"];
    world().await.clusters.kubectl(cluster, &arguments, &object.to_string()).await
}

/// A block is whole manifests, or its first line says what it is a part of.
async fn check(text: &str) -> anyhow::Result<()> {
    let world = world().await;
    let file = world.sandbox.write("manual.yaml", text)?;
    let shell = async |command: String| world.sandbox.shell(&world.clusters.kubeconfig, &command).await.map(drop);
    let documents: Vec<Value> = serde_saphyr::from_multiple(text)?;
    let first_line = text.lines().next().unwrap_or_default();
    let subject = first_line.trim_end_matches(':').rsplit([' ', '/']).next().unwrap_or_default();
    if first_line.starts_with("apiVersion:") {
        let is_of_a_team = |it: &Value| it["apiVersion"] == "neuralbudget.io/v1" && it["kind"] != "MemberCluster";
        if documents.iter().any(is_of_a_team) {
            shell(format!("kubectl nb validate -f {file}")).await?;
        }
        for document in documents {
            dry_run(document).await?;
        }
    } else if first_line.starts_with("# In the spec of ") {
        let object = json!({"apiVersion": "neuralbudget.io/v1", "kind": subject, "metadata": {"name": "part"}, "spec": documents[0]});
        dry_run(object).await?;
    } else if first_line.starts_with("# Values of charts/") {
        let is_meant = |chart: &&str| chart.starts_with(&format!("charts/{subject} "));
        let chart = crate::install::CHARTS.into_iter().find(is_meant).context("no such chart")?;
        shell(format!("helm template release {chart} --kube-version 1.30.0 -f {file}")).await?;
    } else if !first_line.starts_with("# For ") {
        bail!("its first line doesn't say what it is");
    }
    Ok(())
}

#[tokio::test]
async fn every_manifest_in_the_manual_is_valid() -> anyhow::Result<()> {
    Place::new(MEMBERS[0], NAMESPACE).await;
    for wrong in ["# In the spec of an SLODag:\ngroupby: [a]", "# Values of charts/hub:\nimages: 1", "a: 1"] {
        ensure!(check(wrong).await.is_err(), "it takes {wrong}");
    }
    let (mut checked, mut faults) = (0, Vec::new());
    for page in pages() {
        for block in code_blocks(&read(&page)).into_iter().filter(|block| block.language == "yaml") {
            checked += 1;
            faults.extend(
                check(&block.text).await.err().map(|fault| format!("{}:\n{}{fault:#}", page.display(), block.text)),
            );
        }
    }
    ensure!(checked > 0 && faults.is_empty(), "{}", faults.join("\n\n"));
    Ok(())
}
