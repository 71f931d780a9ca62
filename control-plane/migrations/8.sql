-- A cluster that is deleted may join another fleet. Both are empty where that wasn't recorded.
ALTER TABLE members ADD COLUMN fleet TEXT NOT NULL DEFAULT '';
ALTER TABLE revisions ADD COLUMN fleet TEXT NOT NULL DEFAULT '';

-- Without these, an SLO's edits and overrides are found by reading its spec in every cluster.
CREATE INDEX revisions_of_edits ON revisions (namespace, time_ms, slo, name, cluster) WHERE kind = 'SLODag' AND generation > 1;
CREATE INDEX revisions_with_overrides ON revisions (namespace, slo, name, cluster) WHERE kind = 'SLODag' AND spec LIKE '%"override"%';
CREATE INDEX revisions_with_exclusions ON revisions (namespace, slo, name, cluster) WHERE kind = 'SLODag' AND spec LIKE '%"exclusions"%';
