//! An index of the rows by group, which leaves the rows where they are.

use rayon::prelude::*;

use super::Block;
use crate::kernels::MAX_BLOCK_ROWS;
use crate::kernels::math::ordinal;
use crate::random::derive;

/// Groups are worked on in runs of about this many rows.
const RUN_ROWS: usize = 4096;

/// Within a group, rows stand by falling label and then by content, whatever order they came in.
/// Rows of one group that differ in the validation column make two groups.
#[derive(Default)]
pub(crate) struct Groups {
    /// Each is a block's number times [`MAX_BLOCK_ROWS`], plus a row in it.
    rows: Vec<u32>,
    /// Each run's groups, as their sizes.
    runs: Vec<Vec<u32>>,
}

/// Some whole groups.
pub(crate) struct GroupRun<'a> {
    rows: &'a [u32],
    sizes: &'a [u32],
}

impl Groups {
    /// Per row: its place here, the way back, its group's key, and at most one group's size.
    pub const ROW_BYTES: usize = 16;

    /// Fills in the blocks' `group_keys` and `group_places`. The arguments go by block and row.
    pub fn index(blocks: &mut [Block], groups: Vec<Vec<u64>>, hashes: &[Vec<u64>]) -> Self {
        let rows_of = |(number, (block, groups)): (usize, (&mut Block, Vec<u64>))| {
            block.group_keys = groups.iter().map(|&group| group as u32).collect();
            block.group_places = vec![0; groups.len()];
            let entry = |(row, group)| {
                let group = derive(group, block.for_validation.get(row).map_or(0, |&flag| u64::from(flag)));
                (group, !ordinal(block.labels[row]), (number * MAX_BLOCK_ROWS + row) as u32)
            };
            Vec::from_iter(groups.into_iter().enumerate().map(entry))
        };
        let mut sorted: Vec<_> =
            blocks.par_iter_mut().zip(groups).enumerate().flat_map_iter(rows_of).collect();
        let content = |row: u32| {
            let (block, row) = locate(row);
            (hashes[block][row], blocks[block].keys[row])
        };
        sorted.par_sort_unstable_by(|a, b| {
            (a.0, a.1).cmp(&(b.0, b.1)).then_with(|| content(a.2).cmp(&content(b.2)))
        });

        let (mut runs, mut filled): (Vec<Vec<u32>>, _) = (Vec::new(), RUN_ROWS);
        for group in sorted.chunk_by(|a, b| a.0 == b.0) {
            if filled >= RUN_ROWS {
                runs.push(Vec::new());
                filled = 0;
            }
            runs.last_mut().into_iter().for_each(|run| run.push(group.len() as u32));
            filled += group.len();
        }
        let rows = Vec::from_iter(sorted.iter().map(|entry| entry.2));
        for (place, (block, row)) in rows.iter().map(|&row| locate(row)).enumerate() {
            blocks[block].group_places[row] = place as u32;
        }
        Self { rows, runs }
    }

    pub fn bytes(&self) -> usize {
        self.rows.len() * Self::ROW_BYTES
    }

    /// Each run, with its share of `by_place`, which has an entry for every row.
    pub fn runs<'a, T>(&'a self, mut by_place: &'a mut [T]) -> Vec<(GroupRun<'a>, &'a mut [T])> {
        let mut rows = &self.rows[..];
        let run = |sizes: &'a Vec<u32>| {
            let count = sizes.iter().sum::<u32>() as usize;
            Some((GroupRun { rows: rows.split_off(..count)?, sizes }, by_place.split_off_mut(..count)?))
        };
        self.runs.iter().filter_map(run).collect()
    }
}

impl GroupRun<'_> {
    /// The (block, row) of each row.
    pub fn rows(&self) -> impl Iterator<Item = (usize, usize)> {
        self.rows.iter().map(|&row| locate(row))
    }

    /// Each group's place among [`rows`](Self::rows), and its first row.
    pub fn groups(&self) -> impl Iterator<Item = (std::ops::Range<usize>, (usize, usize))> {
        self.sizes.iter().scan(0, |end, &size| {
            let start = std::mem::replace(end, *end + size as usize);
            Some((start..*end, locate(self.rows[start])))
        })
    }
}

fn locate(row: u32) -> (usize, usize) {
    (row as usize / MAX_BLOCK_ROWS, row as usize % MAX_BLOCK_ROWS)
}
