-- What became of a revision. A row here overrides `revisions.outcome`: changing that writes the whole spec again.
CREATE TABLE outcomes (
    revision INTEGER PRIMARY KEY REFERENCES revisions (id) ON DELETE CASCADE,
    outcome TEXT NOT NULL
) STRICT;
