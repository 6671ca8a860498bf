//! Sums over all the rows in each leaf of a finished tree.

use serde::{Deserialize, Serialize};

use super::command::TreeStart;
use super::fixed_point::Sum;
use crate::dataset::Block;
use crate::kernels::math::{ordinal, to_integer};
use crate::kernels::{Found, prefetch_all, vectorized};
use crate::learn::{Holdout, for_each_chunk};
use crate::objective::{CHUNK, Gradient};

/// Adds the gradients of the rows that `start` samples to their leaves' `sums`.
pub(super) fn add_gradients(
    block: &Block,
    gradients: &[Gradient],
    leaves: Found,
    start: &TreeStart,
    sums: &mut [Sum],
) {
    // Short runs, so that fetching the next ones overlaps the additions.
    const RUN: usize = 128;
    let (mut rounded, mut ahead) = ([Sum::default(); RUN], gradients.chunks(RUN).skip(3));
    for (number, (gradients, keys)) in gradients.chunks(RUN).zip(block.keys.chunks(RUN)).enumerate() {
        prefetch_all(ahead.next().unwrap_or_default());
        let rounded = &mut rounded[..gradients.len()];
        vectorized(
            #[inline(always)]
            || {
                start.scale.round_all(gradients, rounded);
                if let Some(lottery) = start.subsample {
                    for (sum, &key) in rounded.iter_mut().zip(keys) {
                        *sum = sum.only_if(lottery.picks(key));
                    }
                }
                leaves.for_each(number * RUN, rounded, |leaf, &sum| sums[leaf] += sum);
            },
        );
    }
}

/// One step in finding a quantile of each leaf's residuals, a few bits of their ordinals at a time.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Digits {
    /// By leaf, the bits above this step's.
    pub prefixes: Vec<u32>,
    /// This step's bits are the `bits` from bit `shift` up.
    pub shift: u32,
    pub bits: u32,
    /// The integer units per 1.0 of weight.
    pub unit: f64,
}

impl Digits {
    /// Adds the training rows' weights to `counts`, which go by leaf and digit.
    pub fn count(&self, block: &Block, holdout: Holdout, scores: &[f32], leaves: Found, counts: &mut [i64]) {
        let mut entries = [(0u32, 0i64); CHUNK];
        for_each_chunk(block, holdout, |rows, weights| {
            let entries = &mut entries[..rows.len()];
            let inputs = block.labels[rows.clone()].iter().zip(&scores[rows.clone()]).zip(weights[0]);
            vectorized(
                #[inline(always)]
                || {
                    for (entry, ((label, score), &weight)) in entries.iter_mut().zip(inputs) {
                        *entry =
                            (ordinal(label - score) >> self.shift, to_integer(f64::from(weight) * self.unit));
                    }
                },
            );
            leaves.for_each(rows.start, entries, |leaf, &(key, weight)| {
                if key >> self.bits == self.prefixes[leaf] {
                    counts[(leaf << self.bits) + (key % (1 << self.bits)) as usize] += weight;
                }
            });
        });
    }
}
