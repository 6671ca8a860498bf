//! Ruling out a numeric feature in `f32` and without a division. It errs only towards letting one through.

use super::bin_sums::{BinSums, View};

use crate::kernels::math::{larger, smaller, to_float};
use crate::kernels::vectorized;

/// Sums that are not packed are scaled by this, so that their products fit an `f32`.
const SHRINK: f64 = 1.0 / (1 << 20) as f64;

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
                    self.on_either_side::<i32>(bytemuck::must_cast_slice(words), 1.0, |halves| {
                        let high = usize::from(cfg!(target_endian = "little"));
                        [halves[high] as f32, halves[1 - high] as f32]
                    })
                }
                View::Apart(sums) => {
                    self.on_either_side::<i64>(bytemuck::must_cast_slice(sums), SHRINK, |sum| {
                        sum.map(|part| to_float(part) as f32 * SHRINK as f32)
                    })
                }
            },
        )
    }

    /// Tries the missing values on the left, and then on the right.
    #[inline(always)]
    fn on_either_side<T: Copy + Default + std::ops::Sub<Output = T>>(
        &self,
        lefts: &[[T; 2]],
        unit: f64,
        floats: impl Fn([T; 2]) -> [f32; 2],
    ) -> bool {
        let [lambda, alpha, least, bar] =
            [self.lambda, self.alpha * (1.0 - Self::SLACK), self.least_hessian, self.bar]
                .map(|x| (x * unit) as f32);
        let minus = |whole: [T; 2], part: [T; 2]| [whole[0] - part[0], whole[1] - part[1]];
        let (missing, total, mut passing) = (lefts[0], lefts[lefts.len() - 1], 0u32);
        for &omitted in &[[T::default(); 2], missing][..1 + usize::from(floats(missing)[1] > 0.0)] {
            for &left in lefts {
                let (left, right) =
                    (floats(minus(left, omitted)), floats(minus(total, minus(left, omitted))));
                let sizes = [left[0], right[0]].map(|gradient| larger(gradient.abs() - alpha, 0.0));
                let hessians = [left[1] + lambda, right[1] + lambda];
                let above = sizes[0] * sizes[0] * hessians[1] + sizes[1] * sizes[1] * hessians[0];
                let falls_short = above < bar * hessians[0] * hessians[1];
                passing |= u32::from(!falls_short & (smaller(left[1], right[1]) >= least));
            }
        }
        passing > 0
    }
}
