//! Choosing a tree's splits from an importance sample of the rows. A row's chance follows the size
//! of its gradient and hessian, and is made up for in its weight, so the sums stay unbiased.

use serde::{Deserialize, Serialize};

use super::fixed_point::Magnitudes;

use crate::Encoding;
use crate::dataset::{Block, Lists};
use crate::encode::Binning;
use crate::kernels::math::smaller;
use crate::kernels::{Bins, Selection, vectorized};
use crate::objective::Gradient;
use crate::random::draw;

/// The part of a sample that is drawn by gradient. The rest goes by hessian.
const BY_GRADIENT: f64 = 0.7;
/// In a smaller sample the weights could be large enough to overflow the sums.
const LEAST_ROWS: f64 = 1000.0;
/// A larger sample saves too little to pay for its copy.
const MOST_USEFUL_SHARE: f64 = 0.6;
/// A sample of any size is safe if it adds no more than this share to the variance of the sums.
const HARMLESS_VARIANCE: f64 = 0.1;

const MOST_CATEGORIES: usize = 32;

#[derive(Clone, Copy)]
pub(super) enum SampleSize {
    Share(f64),
    /// `most` rows, if that saves time, or down to `least` where that is harmless.
    Rows {
        least: f64,
        most: f64,
    },
}

impl SampleSize {
    /// The size at which trees of `leaves` leaves lose next to nothing.
    pub fn safe(leaves: usize, subsample: f64, outputs: usize, encoding: &Encoding) -> Self {
        // A rare feature or category has few rows to begin with.
        let has_many_categories = |binning: &Binning| matches!(binning, Binning::Categories(known) if known.len() > MOST_CATEGORIES);
        if encoding.listing.has_keys || encoding.encoder.features.iter().any(has_many_categories) {
            return Self::Share(1.0);
        }
        let further = libm::pow(leaves as f64 / 64.0, 0.15).max(1.0);
        let rows = 13_200.0 * libm::pow(leaves as f64, 0.6) * further / subsample;
        // Most rows matter little to one class of many, and no outlier can drown out those that do.
        let may_be_fewer = outputs > 2 && encoding.roles.weight.is_none();
        Self::Rows { least: if may_be_fewer { rows / 8.0 } else { rows }, most: rows }
    }

    /// How to draw from rows with these `magnitudes`, unless all are to be used.
    pub fn importance(self, magnitudes: &Magnitudes, salt: u64) -> Option<Importance> {
        let (rows, [gradients, hessians]) = magnitudes.totals();
        let share = match self {
            Self::Share(share) => Some(share.max(LEAST_ROWS / rows)).filter(|&share| share < 1.0),
            Self::Rows { least, most } => {
                let harmless = gradients / (BY_GRADIENT * harmless_bound(magnitudes));
                let wanted = harmless.max(least).min(most).max(0.01 * rows);
                // No row is drawn twice, so fewer are drawn where the gradients are uneven.
                let drawn = magnitudes
                    .gradient_sizes()
                    .map(|(size, count)| count * (BY_GRADIENT * wanted * size / gradients).min(1.0));
                let drawn = drawn.sum::<f64>() + (1.0 - BY_GRADIENT) * wanted;
                (drawn <= MOST_USEFUL_SHARE * rows).then_some(wanted / rows)
            }
        }?;
        let per_gradient = (BY_GRADIENT * share * rows / gradients) as f32;
        let per_hessian = ((1.0 - BY_GRADIENT) * share * rows / hessians) as f32;
        (per_gradient.is_normal() && per_hessian.is_normal()).then_some(Importance {
            salt,
            per_gradient,
            per_hessian,
        })
    }
}

/// The largest bound such that drawing the rows below it by their gradient's size is harmless. It is
/// large where a few rows have most of the gradient: a rare class, or a nearly perfect fit.
fn harmless_bound(magnitudes: &Magnitudes) -> f64 {
    // A row of size `s` below the bound `b` adds `s * b - s * s` to the variance.
    let allowed = HARMLESS_VARIANCE * magnitudes.squared_gradients();
    let (mut sizes, mut squares, mut bound) = (0.0, 0.0, f64::INFINITY);
    for (size, rows) in magnitudes.gradient_sizes() {
        if size >= bound {
            break;
        }
        (sizes, squares) = (sizes + rows * size, squares + rows * size * size);
        bound = (allowed + squares) / sizes;
    }
    bound
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Importance {
    salt: u64,
    per_gradient: f32,
    per_hessian: f32,
}

impl Importance {
    #[inline(always)]
    fn chance(self, [gradient, hessian]: Gradient) -> f32 {
        smaller(gradient.abs() * self.per_gradient + hessian * self.per_hessian, 1.0)
    }

    #[inline(always)]
    pub fn picks(self, key: u32, gradient: Gradient) -> bool {
        (((draw(key, self.salt) >> 8) as i32) as f32 + 0.5) < self.chance(gradient) * 16_777_216.0
    }
}

/// A copy of a block's sampled rows, which is far quicker to go through than the block.
#[derive(Default)]
pub(super) struct Sample {
    pub columns: Vec<Bins>,
    pub lists: Lists,
    pub gradients: Vec<Gradient>,
}

impl Sample {
    /// Only the `wanted` columns are copied.
    pub fn take(
        &mut self,
        block: &Block,
        gradients: &[Gradient],
        rows: &Selection,
        importance: Importance,
        wanted: &[usize],
    ) {
        self.columns.resize_with(block.columns.len(), Bins::default);
        rows.copy_bins(&block.columns, wanted, &mut self.columns);
        rows.copy_pairs(gradients, &mut self.gradients);
        vectorized(
            #[inline(always)]
            || {
                for gradient in &mut self.gradients {
                    let weight = 1.0 / importance.chance(*gradient);
                    *gradient = [gradient[0] * weight, gradient[1] * weight];
                }
            },
        );
        if !block.lists.is_empty() {
            self.lists = block.lists.of_rows(rows.ids());
        }
    }

    pub fn bytes(&self) -> usize {
        self.columns.iter().map(Bins::bytes).sum::<usize>()
            + self.lists.bytes()
            + size_of_val(&self.gradients[..])
    }
}
