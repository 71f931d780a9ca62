//! Databases of earlier releases.

use super::*;

/// These take a store back, a schema at a time.
const UNDO_EIGHTH: &str = "DROP INDEX revisions_of_edits; DROP INDEX revisions_with_overrides;
    DROP INDEX revisions_with_exclusions; ALTER TABLE members DROP fleet; ALTER TABLE revisions DROP fleet;";
const UNDO_SEVENTH: &str = "DROP TABLE deliveries;";
const UNDO_SIXTH: &str = "DROP TABLE definitions; DROP TABLE records; DROP TABLE amendments; DROP TABLE changes;";
const UNDO_FIFTH: &str = "DROP TABLE replicas; DROP TABLE shard_sizes; DROP TABLE shards; DROP TABLE journal; DROP TABLE checkpoints; DROP TABLE tallies;
    DROP TABLE inheritances;
    DROP INDEX wirings_by_batch; DROP INDEX deleted_wirings;
    ALTER TABLE settings DROP applied; ALTER TABLE wirings DROP applied; ALTER TABLE histories DROP expired_hour;
    CREATE TABLE leader (holder INTEGER); CREATE INDEX fresh_blocks ON blocks (hour); UPDATE settings SET oldest_reader = 1;";

on_both![a_store_of_each_earlier_version_is_copied_and_migrated_whole];

async fn a_store_of_each_earlier_version_is_copied_and_migrated_whole(first: Place) {
    let added = ["spent_tokens", "outcomes", "wirings", "desks", "alerts"];
    for (version, later_tables) in
        [(1, &added[..]), (2, &added[..2]), (3, &added[..1]), (4, &[]), (5, &[]), (6, &[]), (7, &[])]
    {
        let old = place(first.location.dialect()).await;
        let store = with_counts(&old).await;
        outcomes::commit(&store, "first", 1).await;
        sql(&store, "UPDATE revisions SET outcome = 'Deployed'; UPDATE settings SET store_id = 0").await;
        if version > 1 {
            alerts::fill(&store).await;
        }
        sql(&store, "UPDATE settings SET applied = 0; UPDATE wirings SET applied = 0").await;
        let before = dump(&store).await;
        let drops: String = later_tables.iter().map(|table| format!("DROP TABLE {table};")).collect();
        let id = if version < 4 { "ALTER TABLE settings DROP store_id;" } else { "" };
        let fifth = if version < 5 { UNDO_FIFTH } else { "" };
        let sixth = if version < 6 { UNDO_SIXTH } else { "" };
        let seventh = if version < 7 { UNDO_SEVENTH } else { "" };
        let undo = format!("{UNDO_EIGHTH} {seventh} {sixth} {fifth} {drops} {id}");
        sql(&store, &format!("{undo} UPDATE settings SET schema_version = {version}")).await;
        leave(store).await;

        let copies = [place(Dialect::Sqlite).await, place(Dialect::Postgres).await];
        for to in &copies {
            copy(&old.location, &to.location).await.unwrap();
        }
        for place in copies.iter().chain([&old]) {
            let store = lead(&place.location).await;
            assert_eq!(dump(&store).await, before);
            assert_eq!(outcomes::trail(&store).await, ["Deployed"]);
            outcomes::record(&store, "first", "Overridden").await;
            assert_eq!(outcomes::trail(&store).await, ["Overridden"]);
            leave(store).await;
        }
    }
}

#[test]
fn a_migration_only_adds_unless_it_shuts_older_releases_out_and_a_copy_knows_every_table() {
    let mut tables = Vec::new();
    for migration in schema::MIGRATIONS {
        let text = Vec::from_iter(migration.lines().filter(|line| !line.trim().starts_with("--"))).join(" ");
        for statement in text.split(';').filter(|statement| !statement.trim().is_empty()) {
            match statement.split_whitespace().collect::<Vec<_>>()[..] {
                ["CREATE", "TABLE", "leader" | "replicas" | "shards" | "shard_sizes", ..] => {}
                ["CREATE", "TABLE", name, ..] => tables.push(name.to_owned()),
                ["CREATE", "INDEX", ..] | ["ALTER", "TABLE", _, "ADD", ..] => {}
                _ => assert!(text.contains("SET oldest_reader"), "the release before may not survive `{statement}`"),
            }
        }
    }
    assert_eq!(tables, copy::TABLES);
}
