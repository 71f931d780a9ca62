//! What is known of a cluster's stored counts. It is written with each fold, so that a start reads one row per instance
//! and no blocks.
//!
//! A checkpoint is derived, as the tallies are. One that is missing, damaged or of another format is made again.

use litemap::LiteMap;
use neuralbudget_budget::Ledgers;
use neuralbudget_counting::{Cell, Grid};
use neuralbudget_dag::{Digest, Minutes};
use serde::{Deserialize, Serialize};
use serde_bytes::{ByteBuf, Bytes};

use super::{
    Hours, Records, Slo,
    journal::{Unfolded, all_cells, encode_record, merge_hours, merge_records},
};

/// Raise it when the layout changes, and when a meter comes to count differently.
const FORMAT: u8 = 1;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Past {
    pub ledgers: Ledgers,
    /// By meter.
    pub built: LiteMap<Digest, Built>,
    /// By leaf: the minutes that are in the store for good.
    pub stored: LiteMap<Digest, Minutes>,
    /// The settled minutes in which no leaf had series.
    pub empty: Minutes,
    /// The end of the newest minute with series. It shows a lag that is longer than the slices in memory.
    pub newest_present: Option<i64>,
    /// The oldest hour that has yet to be rolled up.
    pub first_fresh_hour: Option<i64>,
}

/// How far a meter's ledger has been worked out.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Built {
    pub basis: Digest,
    /// It is complete from this minute on. None until the recent blocks have been read.
    pub from: Option<i64>,
    /// Whether the stored tallies are this ledger's.
    pub is_stored: bool,
    /// The minutes that it was packed with single entries for.
    pub detail: Minutes,
}

/// A checkpoint's row.
pub struct Checkpoint {
    /// The journal's rows up to this one are in the blocks.
    pub position: i64,
    /// Empty if it is out of date.
    pub state: Vec<u8>,
}

impl Past {
    /// `recent` are the cells that evaluations may still use.
    pub fn encode(&self, recent: &Hours) -> Vec<u8> {
        postcard::to_stdvec(&(FORMAT, self, ByteBuf::from(encode_record(recent)))).unwrap_or_default()
    }

    fn decode(bytes: &[u8]) -> Option<(Self, Hours)> {
        let (mut past, record): (Self, &Bytes) = postcard::from_bytes(bytes.strip_prefix(&[FORMAT])?).ok()?;
        past.built.retain(|_, built| built.from.is_some());
        let mut recent = Hours::new();
        merge_records(record, &mut recent);
        Some((past, recent))
    }

    /// Takes note of cells that are stored. `is_enough` says whether a settled one needs no reading again.
    pub fn note_cells(&mut self, hours: &Hours, is_enough: impl Fn(&Digest, &Cell) -> bool) {
        for (leaf, cell) in all_cells(hours) {
            if cell.present > 0 {
                self.newest_present = self.newest_present.max(Some(cell.minutes.end));
            }
            if cell.settled && is_enough(leaf, cell) {
                self.stored.entry(*leaf).or_default().insert(cell.minutes.clone());
            }
            if cell.settled && cell.scraped == 0 {
                self.empty.insert(cell.minutes.clone());
            }
        }
        if !self.empty.is_empty() {
            let scraped = all_cells(hours).filter(|(_, cell)| cell.scraped > 0);
            scraped.for_each(|(_, cell)| self.empty.remove(cell.minutes.clone()));
        }
    }
}

/// What the store has of a cluster, beside its lineage.
pub struct Stored {
    pub cluster: String,
    pub checkpoint: Option<Checkpoint>,
    pub has_blocks: bool,
}

impl Slo {
    /// The clusters that [`Self::restore`] has yet to be called for.
    pub fn take_unrestored(&mut self) -> Vec<String> {
        std::mem::take(&mut self.unrestored)
    }

    /// Takes in what is stored of some clusters, and replays the journal's later rows.
    pub fn restore(&mut self, clusters: Vec<Stored>, journal: &Records, now_ms: i64) {
        let first_live = self.first_live_minute(now_ms);
        let reaches = self.reaches(now_ms);
        for Stored { cluster, checkpoint, has_blocks } in clusters {
            let Some(held) = self.clusters.get_mut(&cluster) else { continue };
            let folded = checkpoint.as_ref().map_or(0, |checkpoint| checkpoint.position);
            let records = journal.0.get(&cluster).into_iter().flatten().filter(|(position, _)| *position > folded);
            let mut unfolded = Hours::new();
            records.clone().for_each(|(_, record)| merge_records(record, &mut unfolded));
            let decoded = checkpoint.and_then(|checkpoint| Past::decode(&checkpoint.state));
            held.loading.has_begun = decoded.is_some() || !has_blocks;
            held.loading.lacks_slices = !held.loading.has_begun;
            held.loading.is_blank = decoded.is_none() && !has_blocks;
            let (past, mut recent) = decoded.unwrap_or_default();
            held.past = past;
            held.align_ledgers();

            if let Some((since, _)) = records.clone().next() {
                held.loading.is_blank = false;
                held.unfolded = Unfolded::of(&unfolded, *since);
                held.past.note_cells(&unfolded, |_, _| true);
                let minutes = Minutes::from_iter(all_cells(&unfolded).map(|(_, cell)| cell.minutes.clone()));
                merge_hours(&mut recent, &unfolded);
                minutes.runs().for_each(|run| held.put(run, &recent));
            }
            if self.timing.grid == Grid::MINUTES {
                held.load_slices(&recent, first_live, |leaf| self.needs.leaves.contains(leaf));
            }
            held.rechecks.resume(held.past.newest_present);
            held.note_loaded();
            self.review(&cluster, &reaches);
            self.readmit_groups(&cluster, first_live);
        }
    }
}
