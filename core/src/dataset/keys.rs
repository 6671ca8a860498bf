//! Row keys: identical rows get different ones, so that a sample can take some and leave others.

use std::sync::atomic::{AtomicU32, Ordering};

use hashbrown::HashTable;
use rayon::prelude::*;

use super::deal::deal;
use crate::random::derive;

/// Rows are dealt into buckets by hash, so that each bucket's table stays in cache.
const BUCKETS: usize = 1024;

/// A block's hashes, grouped by bucket.
struct Dealt {
    hashes: Vec<u64>,
    rows: Vec<u16>,
    ends: Vec<u32>,
    keys: Vec<AtomicU32>,
}

fn bucket_of(hash: u64) -> usize {
    (hash >> 32) as usize % BUCKETS
}

fn by_bucket(hashes: Vec<u64>) -> Dealt {
    let (in_order, mut rows) = (Vec::from_iter(0..hashes.len() as u16), vec![0; hashes.len()]);
    let ends = deal(&in_order, &mut rows, BUCKETS, |&row| bucket_of(hashes[usize::from(row)]));
    Dealt {
        hashes: rows.iter().map(|&row| hashes[usize::from(row)]).collect(),
        rows,
        ends,
        keys: hashes.iter().map(|&hash| AtomicU32::new(hash as u32)).collect(),
    }
}

/// Turns each block's row hashes into keys. Which of some identical rows gets which key is
/// arbitrary, and nothing can tell.
pub(super) fn number_rows(blocks: Vec<Vec<u64>>) -> Vec<Vec<u32>> {
    let blocks: Vec<Dealt> = blocks.into_par_iter().map(by_bucket).collect();
    (0..BUCKETS).into_par_iter().for_each_init(HashTable::<(u64, u64)>::new, |seen, bucket| {
        seen.clear();
        for Dealt { hashes, rows, ends, keys } in &blocks {
            for place in
                bucket.checked_sub(1).map_or(0, |previous| ends[previous] as usize)..ends[bucket] as usize
            {
                let hash = hashes[place];
                let entry = seen.entry(hash, |entry| entry.0 == hash, |entry| entry.0);
                let (_, earlier) = entry.or_insert((hash, 0)).into_mut();
                if *earlier > 0 {
                    keys[usize::from(rows[place])].store(derive(hash, *earlier) as u32, Ordering::Relaxed);
                }
                *earlier += 1;
            }
        }
    });
    blocks.into_iter().map(|block| block.keys.into_iter().map(AtomicU32::into_inner).collect()).collect()
}
