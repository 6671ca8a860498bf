//! An index of the rows by group, which leaves the rows where they are.

use std::ops::Range;

use rayon::prelude::*;

use super::Block;
use super::deal::deal;
use crate::kernels::MAX_BLOCK_ROWS;
use crate::kernels::math::ordinal;
use crate::random::derive;

/// Groups are worked on in runs of about this many rows.
const RUN_ROWS: usize = 4096;
/// Groups are dealt into at most this many parts, which are sorted apart. One buffer for all rows
/// would be sorted more slowly, and the allocator would hold on to it.
const MOST_PARTS: usize = 1024;

/// Within a group, rows stand by falling label and then by content, whatever order they came in.
/// Rows of one group that differ in the validation column make two groups.
#[derive(Default)]
pub(crate) struct Groups {
    pub runs: Vec<GroupRun>,
}

/// Some whole groups.
#[derive(Default)]
pub(crate) struct GroupRun {
    /// Each is a block's number times [`MAX_BLOCK_ROWS`], plus a row in it.
    rows: Vec<u32>,
    sizes: Vec<u32>,
}

/// A row's group, its label in falling order, and the row.
type Entry = (u64, u32, u32);

impl Groups {
    /// Per row: its place here, its group's key, and at most one group's size.
    pub const ROW_BYTES: usize = 12;

    /// Fills in the blocks' `group_keys`. The arguments go by block and row.
    pub fn index(blocks: &mut [Block], groups: Vec<Vec<u64>>, hashes: &[Vec<u64>]) -> Self {
        let parts = (2 * blocks.len()).min(MOST_PARTS);
        let deal_rows = |(number, (block, groups)): (usize, (&mut Block, Vec<u64>))| {
            block.group_keys = groups.iter().map(|&group| group as u32).collect();
            let entry = |(row, group)| {
                let group = derive(group, block.for_validation.get(row).map_or(0, |&flag| u64::from(flag)));
                (group, !ordinal(block.labels[row]), (number * MAX_BLOCK_ROWS + row) as u32)
            };
            let entries = Vec::from_iter(groups.into_iter().enumerate().map(entry));
            let mut dealt = entries.clone();
            let ends =
                deal(&entries, &mut dealt, parts, |entry| (((entry.0 >> 32) * parts as u64) >> 32) as usize);
            (dealt, [&[0], &ends[..]].concat())
        };
        let dealt: Vec<_> = blocks.par_iter_mut().zip(groups).enumerate().map(deal_rows).collect();
        let content = |row: u32| {
            let (block, row) = locate(row);
            (hashes[block][row], blocks[block].keys[row])
        };
        let runs_of = |part: usize| {
            let pieces = dealt
                .iter()
                .map(|(entries, starts)| &entries[starts[part] as usize..starts[part + 1] as usize]);
            let mut entries = Vec::from_iter(pieces).concat();
            entries.par_sort_unstable_by(|a, b| {
                (a.0, a.1).cmp(&(b.0, b.1)).then_with(|| content(a.2).cmp(&content(b.2)))
            });
            cut_into_runs(&entries)
        };
        Self { runs: (0..parts).into_par_iter().flat_map_iter(runs_of).collect() }
    }

    pub fn bytes(&self) -> usize {
        self.runs.iter().map(|run| run.rows.len() * Self::ROW_BYTES).sum()
    }
}

fn cut_into_runs(sorted: &[Entry]) -> Vec<GroupRun> {
    let (mut runs, mut sizes, mut start, mut end) = (Vec::new(), Vec::new(), 0, 0);
    for group in sorted.chunk_by(|a, b| a.0 == b.0) {
        sizes.push(group.len() as u32);
        end += group.len();
        if end - start >= RUN_ROWS || end == sorted.len() {
            let rows = sorted[std::mem::replace(&mut start, end)..end].iter().map(|entry| entry.2).collect();
            runs.push(GroupRun { rows, sizes: sizes.split_off(0) });
        }
    }
    runs
}

impl GroupRun {
    /// The (block, row) of each row.
    pub fn rows(&self) -> impl ExactSizeIterator<Item = (usize, usize)> {
        self.rows.iter().map(|&row| locate(row))
    }

    /// Each group's place among [`rows`](Self::rows), and its first row.
    pub fn groups(&self) -> impl Iterator<Item = (Range<usize>, (usize, usize))> {
        self.sizes.iter().scan(0, |end, &size| {
            let start = std::mem::replace(end, *end + size as usize);
            Some((start..*end, locate(self.rows[start])))
        })
    }
}

fn locate(row: u32) -> (usize, usize) {
    (row as usize / MAX_BLOCK_ROWS, row as usize % MAX_BLOCK_ROWS)
}
