//! Ruling out a numeric feature in `f32` and without a division. It errs only towards letting one through.

use super::bin_sums::{BinSums, View};

use crate::kernels::math::{larger, smaller, to_float};
use crate::kernels::vectorized;

/// Sums that are not packed are scaled by this, so that their products fit an `f32`.
const SHRINK: f64 = 1.0 / (1 << 20) as f64;

/// Which half of a packed word holds the gradient.
const HIGH_HALF: usize = cfg!(target_endian = "little") as usize;

/// Everything is in a tree's integer units.
pub(super) struct Screen {
    pub lambda: f64,
    pub alpha: f64,
    pub least_hessian: f64,
    /// What two leaves must lower twice the loss by.
    pub bar: f64,
}

impl Screen {
    /// More than the relative error of a score.
    pub const SLACK: f64 = 4e-6;

    /// `running` must have been added up.
    pub fn passes(&self, running: &BinSums) -> bool {
        vectorized(
            #[inline(always)]
            || match running.view() {
                // In 32-bit halves, twice as many bins fit a vector.
                View::Packed(words) => {
                    self.on_either_side(bytemuck::must_cast_slice(words), HIGH_HALF, 1.0, |half: i32| {
                        half as f32
                    })
                }
                View::Apart(sums) => self.on_either_side(bytemuck::must_cast_slice(sums), 0, SHRINK, |sum| {
                    to_float(sum) as f32 * SHRINK as f32
                }),
            },
        )
    }

    /// Tries the missing values on the left, and then on the right. In each of `lefts`, the gradient is `at` 0 or 1.
    #[inline(always)]
    fn on_either_side<T: Copy + Default + std::ops::Sub<Output = T>>(
        &self,
        lefts: &[[T; 2]],
        at: usize,
        unit: f64,
        float: impl Fn(T) -> f32,
    ) -> bool {
        let [lambda, alpha, least, bar] =
            [self.lambda, self.alpha * (1.0 - Self::SLACK), self.least_hessian, self.bar]
                .map(|x| (x * unit) as f32);
        // A subnormal number is rounded by more than the slack.
        let bar = if bar < f32::MIN_POSITIVE { 0.0 } else { bar };
        let parts = |sum: &[T; 2]| (sum[at], sum[1 - at]);
        let (missing, total, mut passing) = (parts(&lefts[0]), parts(&lefts[lefts.len() - 1]), 0u32);
        let size = |gradient: T| larger(float(gradient).abs() - alpha, 0.0);
        for omitted in &[Default::default(), missing][..1 + usize::from(float(missing.1) > 0.0)] {
            for (gradient, hessian) in lefts.iter().map(parts) {
                let (gradient, hessian) = (gradient - omitted.0, hessian - omitted.1);
                let (left_size, right_size) = (size(gradient), size(total.0 - gradient));
                let (left, right) = (float(hessian), float(total.1 - hessian));
                let above =
                    left_size * left_size * (right + lambda) + right_size * right_size * (left + lambda);
                let falls_short = above < bar * (left + lambda) * (right + lambda);
                passing |= u32::from(!falls_short & (smaller(left, right) >= least));
            }
        }
        passing > 0
    }
}
