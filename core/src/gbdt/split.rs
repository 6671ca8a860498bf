//! Finding the best split in one feature's histogram.

use super::bin_sums::BinSums;
use super::category_split::Caution;
use super::fixed_point::{Magnitudes, Scale, Sum};
use super::running::{Floats, Running, minus};
use super::screen::Screen;
use super::settings::Settings;
use crate::kernels::math::{larger, smaller, to_float};
use crate::kernels::vectorized;
use crate::model::Rule;

/// A way to split a node.
#[derive(Clone, Debug)]
pub(super) struct Candidate {
    /// The fall in twice the loss, which is how XGBoost measures gain.
    pub gain: f64,
    pub feature: u32,
    pub rule: Rule,
    pub children: [Sum; 2],
}

/// The values that a node's leaves may take, before shrinking.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Bounds {
    pub least: f64,
    pub most: f64,
}

impl Bounds {
    pub const NONE: Self = Self { least: f64::NEG_INFINITY, most: f64::INFINITY };
}

/// The settings in a tree's integer units, which spares converting every bin.
#[derive(Clone, Copy)]
pub(super) struct Judge {
    lambda: f64,
    alpha: f64,
    least_hessian: i64,
    pub caution: Caution,
    /// What 1 is worth as a gain, as a leaf value and as a hessian.
    gain_unit: f64,
    value_unit: f64,
    hessian_unit: f64,
}

/// What one search is about.
pub(super) struct Search<'a> {
    pub feature: u32,
    pub sums: &'a Running,
    pub bounds: Bounds,
    /// 1 or -1 if the right child's value may not be below, or above, the left one's.
    pub direction: i8,
    /// Splits that gain less are of no interest.
    pub least_gain: f64,
}

impl Judge {
    pub fn new(settings: &Settings, scale: Scale, magnitudes: &Magnitudes) -> Self {
        Self {
            lambda: settings.lambda * scale.hessian,
            alpha: settings.alpha * scale.gradient,
            least_hessian: ((settings.min_child_weight * scale.hessian).ceil() as i64).clamp(1, 1 << 60),
            caution: Caution::new(settings, scale, magnitudes),
            gain_unit: scale.hessian / (scale.gradient * scale.gradient),
            value_unit: scale.hessian / scale.gradient,
            hessian_unit: 1.0 / scale.hessian,
        }
    }

    pub fn can_split(&self, sum: Sum) -> bool {
        sum.hessian >= 2 * self.least_hessian
    }

    pub fn cover(&self, sum: Sum) -> f64 {
        sum.hessian as f64 * self.hessian_unit
    }

    /// The best value of a leaf, before shrinking.
    pub fn value(&self, sum: Sum, bounds: Bounds) -> f64 {
        let value =
            if sum.hessian == 0 { 0.0 } else { self.fit(sum.floats(), Bounds::NONE).0 * self.value_unit };
        value.max(bounds.least).min(bounds.most)
    }

    fn in_units(&self, bounds: Bounds) -> Bounds {
        Bounds { least: bounds.least / self.value_unit, most: bounds.most / self.value_unit }
    }

    /// The size of the gradient after the L1 penalty, and the hessian with the L2 penalty.
    #[inline(always)]
    fn penalized(&self, [gradient, hessian]: Floats) -> (f64, f64) {
        (larger(gradient.abs() - self.alpha, 0.0), hessian + self.lambda)
    }

    /// A leaf's best value within `bounds`, and by how much that lowers twice the loss.
    #[inline(always)]
    fn fit(&self, sum: Floats, bounds: Bounds) -> (f64, f64) {
        let (gradient, (size, hessian)) = (sum[0], self.penalized(sum));
        let value = smaller(larger(-size.copysign(gradient) / hessian, bounds.least), bounds.most);
        (value, -(2.0 * (gradient * value + self.alpha * value.abs()) + hessian * value * value))
    }

    /// What two unbounded leaves lower twice the loss by, as a fraction.
    #[inline(always)]
    fn fraction(&self, left: Floats, right: Floats) -> (f64, f64) {
        let ((left_size, left_hessian), (right_size, right_hessian)) =
            (self.penalized(left), self.penalized(right));
        (
            left_size * left_size * right_hessian + right_size * right_size * left_hessian,
            left_hessian * right_hessian,
        )
    }

    /// For each of `lefts` less `omitted`: the two children, and whether they are heavy enough.
    #[inline(always)]
    fn children(
        &self,
        lefts: &Running,
        omitted: Floats,
        total: Floats,
    ) -> impl Iterator<Item = (Floats, Floats, bool)> {
        let least = self.least_hessian as f64;
        lefts.gradients.iter().zip(&lefts.hessians).map(
            #[inline(always)]
            move |(&gradient, &hessian)| {
                let left = minus([gradient, hessian], omitted);
                let right = minus(total, left);
                (left, right, smaller(left[1], right[1]) >= least)
            },
        )
    }

    pub fn as_gain(&self, score: f64) -> f64 {
        score * self.gain_unit
    }

    /// Scores each of `lefts`, less `omitted`, as a left child. Returns the best one's gain and
    /// position, unless it gains too little.
    pub fn scan(
        &self,
        search: &Search,
        lefts: &Running,
        omitted: Floats,
        total: Floats,
        scores: &mut Vec<f64>,
    ) -> Option<(f64, usize)> {
        #[inline(always)]
        fn best_of(
            children: impl Iterator<Item = (Floats, Floats, bool)>,
            scores: &mut [f64],
            score: impl Fn(Floats, Floats) -> f64,
        ) -> f64 {
            let mut best = 0;
            for (out, (left, right, allowed)) in scores.iter_mut().zip(children) {
                let score = score(left, right);
                *out = if allowed { score } else { 0.0 };
                // Positive floats order as their bits do, and an integer maximum vectorizes.
                best = best.max(out.to_bits() as i64);
            }
            f64::from_bits(best as u64)
        }
        let bounds = self.in_units(search.bounds);
        let unsplit = self.fit(total, bounds).1;
        let (best, floor) = vectorized(
            #[inline(always)]
            || {
                // Copies, which the compiler can keep in registers.
                let (judge, direction, bounds, unsplit) =
                    (*self, f64::from(search.direction), bounds, unsplit);
                scores.resize(lefts.bins(), 0.0);
                let children = judge.children(lefts, omitted, total);
                if search.bounds == Bounds::NONE && direction == 0.0 {
                    let score = |left, right| {
                        let (above, below) = judge.fraction(left, right);
                        above / below
                    };
                    (best_of(children, scores, score), unsplit)
                } else {
                    // Within bounds a leaf can do worse than 0, so scores are taken relative to the parent's.
                    (
                        best_of(
                            children,
                            scores,
                            #[inline(always)]
                            |left, right| {
                                let (left, right) = (judge.fit(left, bounds), judge.fit(right, bounds));
                                if (right.0 - left.0) * direction < 0.0 {
                                    0.0
                                } else {
                                    left.1 + right.1 - unsplit
                                }
                            },
                        ),
                        0.0,
                    )
                }
            },
        );
        let gain = self.as_gain(best - floor);
        let is_real = best - floor > unsplit.abs() * 1e-12;
        if !is_real || gain < search.least_gain {
            return None;
        }
        let has_best = |scores: &[f64]| scores.iter().fold(false, |found, &score| found | (score == best));
        let first = 16 * scores.chunks(16).position(has_best)?;
        Some((gain, first + scores[first..].iter().position(|&score| score == best)?))
    }

    /// By how much a node's own value lowers twice the loss.
    pub fn unsplit(&self, total: Sum, bounds: Bounds) -> f64 {
        self.fit(total.floats(), self.in_units(bounds)).1
    }

    /// False if no split between the bins of a numeric feature gains `least_gain`. It is far quicker than
    /// the search, and most features fall short.
    pub fn may_gain(&self, running: &BinSums, unsplit: f64, least_gain: f64) -> bool {
        let wanted = least_gain / self.gain_unit;
        // Bounds only lower a score, so they can be left out.
        let bar = unsplit + wanted - Screen::SLACK * (unsplit.abs() + wanted);
        least_gain <= 0.0
            || Screen {
                lambda: self.lambda,
                alpha: self.alpha,
                least_hessian: self.least_hessian as f64,
                bar,
            }
            .passes(running)
    }

    /// A bound on the gain of any split of a node whose rows outside `bins` share one more bin.
    #[inline(always)]
    pub fn most_gain(&self, bins: impl Iterator<Item = Sum>, total: Sum, unsplit: f64) -> f64 {
        // No two leaves fit better than a leaf for each bin would, with no penalties.
        let alone = |sum: Sum| to_float(sum.gradient) * to_float(sum.gradient) / to_float(sum.hessian.max(1));
        let (listed, fit) =
            bins.fold((Sum::default(), 0.0), |(listed, fit), sum| (listed + sum, fit + alone(sum)));
        let most = ((fit + alone(total - listed)) * (1.0 + 1e-9) - unsplit) * self.gain_unit;
        if listed.hessian >= self.least_hessian { most } else { -1.0 }
    }

    /// The best split of a numeric feature.
    pub fn split_numbers(&self, search: &Search, scores: &mut Vec<f64>) -> Option<Candidate> {
        let (sums, missing, total) = (search.sums, search.sums.up_to(0), search.sums.total());
        // Position `p` sends the bins up to `p` left.
        let missing_left = self.scan(search, sums, [0.0; 2], total, scores);
        let has_missing = missing[1] > 0.0;
        let missing_right = has_missing.then(|| self.scan(search, sums, missing, total, scores)).flatten();
        let goes_left = missing_right.is_none_or(|right| missing_left.is_some_and(|left| left.0 >= right.0));
        let (gain, first) = if goes_left { missing_left } else { missing_right }?;
        let left = minus(sums.up_to(first), if goes_left { [0.0; 2] } else { missing });
        let children = [left, minus(total, left)].map(Sum::from_floats);
        // Empty bins leave a choice, and the middle of the gap is fairest to unseen values.
        let gap =
            sums.hessians[first + 1..].iter().take_while(|&&hessian| hessian == sums.hessians[first]).count();
        let rule = Rule::UpTo {
            bin: if first == 0 { 0 } else { first + gap / 2 } as u16,
            missing_left: if has_missing { goes_left } else { children[0].hessian >= children[1].hessian },
        };
        Some(Candidate { gain, feature: search.feature, rule, children })
    }
}
