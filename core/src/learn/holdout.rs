//! Which rows are for validation, and samples of rows.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::dataset::Block;
use crate::kernels::vectorized;
use crate::objective::CHUNK;
use crate::random::{draw, share_of_draws};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Holdout {
    Nothing,
    /// The rows that the validation column marks.
    Marked,
    /// Whole groups, if there are groups.
    Drawn(Lottery),
}

/// Picks the keys whose draw under `salt` is among the `span` values from `first` on.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Lottery {
    salt: u64,
    first: u32,
    span: u32,
}

impl Lottery {
    pub fn new(salt: u64, share: f64) -> Self {
        Self { salt, first: 0, span: share_of_draws(share) }
    }

    /// One of `folds` lotteries that between them pick each key once.
    pub fn fold(salt: u64, fold: usize, folds: usize) -> Self {
        let border = |fold: usize| (((fold as u64) << 32) / folds as u64) as u32;
        Self { salt, first: border(fold), span: border(fold + 1).wrapping_sub(border(fold)) }
    }

    #[inline(always)]
    pub fn picks(self, key: u32) -> bool {
        draw(key, self.salt).wrapping_sub(self.first) < self.span
    }
}

impl Holdout {
    /// Says of each of `rows` whether it is held out.
    #[inline(always)]
    pub fn mark(self, block: &Block, rows: Range<usize>, held: &mut [bool]) {
        match self {
            Self::Nothing => held.fill(false),
            Self::Marked => held.copy_from_slice(&block.for_validation[rows]),
            Self::Drawn(lottery) => {
                let keys = if block.group_keys.is_empty() { &block.keys } else { &block.group_keys };
                for (held, &key) in held.iter_mut().zip(&keys[rows]) {
                    *held = lottery.picks(key);
                }
            }
        }
    }
}

/// Visits chunks of rows with their weights in training and, if there is a holdout, in validation.
/// A row's weight is 0 in the one that it is not part of.
pub(crate) fn for_each_chunk(
    block: &Block,
    holdout: Holdout,
    mut visit: impl FnMut(Range<usize>, &[&[f32]]),
) {
    let (ones, mut training, mut validation, mut held) =
        ([1.0; CHUNK], [0.0; CHUNK], [0.0; CHUNK], [false; CHUNK]);
    for start in (0..block.rows()).step_by(CHUNK) {
        let rows = start..block.rows().min(start + CHUNK);
        let weights = block.weights.get(rows.clone()).unwrap_or(&ones[..rows.len()]);
        if holdout == Holdout::Nothing {
            visit(rows, &[weights]);
            continue;
        }
        vectorized(
            #[inline(always)]
            || {
                holdout.mark(block, rows.clone(), &mut held[..rows.len()]);
                for (((training, validation), &weight), &held) in
                    training.iter_mut().zip(&mut validation).zip(weights).zip(&held)
                {
                    (*training, *validation) = if held { (0.0, weight) } else { (weight, 0.0) };
                }
            },
        );
        visit(rows.clone(), &[&training[..rows.len()], &validation[..rows.len()]]);
    }
}
