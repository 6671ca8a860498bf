//! One feature's sums in one node, added up from bin 0 on, so that each entry is a split's left child.

use super::bin_sums::{BinSums, View};
use super::fixed_point::{Plane, Sum};
use crate::kernels::math::to_float;
use crate::kernels::vectorized;

/// A gradient and a hessian, in a tree's integer units. Floats hold those exactly.
pub(super) type Floats = [f64; 2];

#[derive(Clone, Default)]
pub(super) struct Running {
    pub gradients: Vec<f64>,
    pub hessians: Vec<f64>,
}

impl Running {
    /// `sums` must have been added up.
    pub fn fill(&mut self, sums: &BinSums) {
        vectorized(
            #[inline(always)]
            || match sums.view() {
                View::Packed(words) => self.convert(words.iter().map(|&word| Plane::split(word))),
                View::Apart(sums) => self.convert(sums.iter().copied()),
            },
        );
    }

    #[inline(always)]
    fn convert(&mut self, sums: impl ExactSizeIterator<Item = Sum>) {
        self.gradients.resize(sums.len(), 0.0);
        self.hessians.resize(sums.len(), 0.0);
        for ((gradient, hessian), sum) in self.gradients.iter_mut().zip(&mut self.hessians).zip(sums) {
            [*gradient, *hessian] = sum.floats();
        }
    }

    /// Starts again with an empty bin, and then has `bins`.
    pub fn refill(&mut self, bins: impl Iterator<Item = Floats>) {
        let mut total = [0.0; 2];
        self.gradients.clear();
        self.hessians.clear();
        for [gradient, hessian] in [total].into_iter().chain(bins) {
            total = [total[0] + gradient, total[1] + hessian];
            self.gradients.push(total[0]);
            self.hessians.push(total[1]);
        }
    }

    pub fn bins(&self) -> usize {
        self.hessians.len()
    }

    #[inline(always)]
    pub fn up_to(&self, bin: usize) -> Floats {
        [self.gradients[bin], self.hessians[bin]]
    }

    #[inline(always)]
    pub fn only(&self, bin: usize) -> Floats {
        minus(self.up_to(bin), bin.checked_sub(1).map_or([0.0; 2], |before| self.up_to(before)))
    }

    pub fn total(&self) -> Floats {
        self.up_to(self.bins() - 1)
    }
}

#[inline(always)]
pub(super) fn minus(whole: Floats, part: Floats) -> Floats {
    [whole[0] - part[0], whole[1] - part[1]]
}

impl Sum {
    #[inline(always)]
    pub fn floats(self) -> Floats {
        [to_float(self.gradient), to_float(self.hessian)]
    }

    pub fn from_floats([gradient, hessian]: Floats) -> Self {
        Self { gradient: gradient as i64, hessian: hessian as i64 }
    }
}
