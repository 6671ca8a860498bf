//! Finding the best split in one feature's histogram.

use super::fixed_point::{Scale, Sum};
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
    cat_smooth: f64,
    max_cat_threshold: usize,
    /// What 1 is worth as a gain, as a leaf value and as a hessian.
    gain_unit: f64,
    value_unit: f64,
    hessian_unit: f64,
}

/// Buffers for one search at a time.
#[derive(Default)]
pub(super) struct Scratch {
    gradients: Vec<i64>,
    hessians: Vec<i64>,
    scores: Vec<f64>,
    ranked: Vec<u64>,
}

/// What one search is about.
pub(super) struct Search<'a> {
    pub feature: u32,
    pub histogram: &'a [Sum],
    pub bounds: Bounds,
    /// 1 or -1 if the right child's value may not be below, or above, the left one's.
    pub direction: i8,
    /// Splits that gain less are of no interest.
    pub least_gain: f64,
}

impl Judge {
    pub fn new(settings: &Settings, scale: Scale) -> Self {
        Self {
            lambda: settings.lambda * scale.hessian,
            alpha: settings.alpha * scale.gradient,
            least_hessian: ((settings.min_child_weight * scale.hessian).ceil() as i64).clamp(1, 1 << 60),
            cat_smooth: settings.cat_smooth * scale.hessian,
            max_cat_threshold: settings.max_cat_threshold,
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
        let value = if sum.hessian == 0 { 0.0 } else { self.fit(sum, Bounds::NONE).0 * self.value_unit };
        value.max(bounds.least).min(bounds.most)
    }

    fn in_units(&self, bounds: Bounds) -> Bounds {
        Bounds { least: bounds.least / self.value_unit, most: bounds.most / self.value_unit }
    }

    /// The size of the gradient after the L1 penalty, and the hessian with the L2 penalty.
    #[inline(always)]
    fn penalized(&self, sum: Sum) -> (f64, f64) {
        (larger(to_float(sum.gradient).abs() - self.alpha, 0.0), to_float(sum.hessian) + self.lambda)
    }

    /// A leaf's best value within `bounds`, and by how much that lowers twice the loss.
    #[inline(always)]
    fn fit(&self, sum: Sum, bounds: Bounds) -> (f64, f64) {
        let (gradient, (size, hessian)) = (to_float(sum.gradient), self.penalized(sum));
        let value = smaller(larger(-size.copysign(gradient) / hessian, bounds.least), bounds.most);
        (value, -(2.0 * (gradient * value + self.alpha * value.abs()) + hessian * value * value))
    }

    /// Scores each running sum in `scratch`, plus `extra`, as a left child. Returns the best one's
    /// gain and position, unless it gains too little.
    #[inline(always)]
    fn scan(&self, search: &Search, extra: Sum, total: Sum, scratch: &mut Scratch) -> Option<(f64, usize)> {
        #[inline(always)]
        fn best_of(
            judge: &Judge,
            extra: Sum,
            total: Sum,
            scratch: &mut Scratch,
            score: impl Fn(Sum, Sum) -> f64,
        ) -> f64 {
            let mut best = 0;
            for ((out, &gradient), &hessian) in
                scratch.scores.iter_mut().zip(&scratch.gradients).zip(&scratch.hessians)
            {
                let left = Sum { gradient, hessian } + extra;
                let right = total - left;
                let allowed = (left.hessian >= judge.least_hessian) & (right.hessian >= judge.least_hessian);
                let score = score(left, right);
                *out = if allowed { score } else { 0.0 };
                // Positive floats order as their bits do, and an integer maximum vectorizes.
                best = best.max(out.to_bits() as i64);
            }
            f64::from_bits(best as u64)
        }
        scratch.scores.resize(scratch.gradients.len(), 0.0);
        let bounds = self.in_units(search.bounds);
        let unsplit = self.fit(total, bounds).1;
        let (best, floor) = if search.bounds == Bounds::NONE && search.direction == 0 {
            let score = |left, right| {
                let ((left_size, left_hessian), (right_size, right_hessian)) =
                    (self.penalized(left), self.penalized(right));
                (left_size * left_size * right_hessian + right_size * right_size * left_hessian)
                    / (left_hessian * right_hessian)
            };
            (best_of(self, extra, total, scratch, score), unsplit)
        } else {
            // Within bounds a leaf can do worse than 0, so scores are taken relative to the parent's.
            (
                best_of(self, extra, total, scratch, |left, right| {
                    let (left, right) = (self.fit(left, bounds), self.fit(right, bounds));
                    if (right.0 - left.0) * f64::from(search.direction) < 0.0 {
                        0.0
                    } else {
                        left.1 + right.1 - unsplit
                    }
                }),
                0.0,
            )
        };
        let gain = (best - floor) * self.gain_unit;
        let is_real = best - floor > unsplit.abs() * 1e-12;
        if !is_real || gain < search.least_gain {
            return None;
        }
        Some((gain, scratch.scores.iter().position(|&score| score == best)?))
    }

    /// By how much a node's own value lowers twice the loss.
    pub fn unsplit(&self, total: Sum, bounds: Bounds) -> f64 {
        self.fit(total, self.in_units(bounds)).1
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
    pub fn split_numbers(&self, search: &Search, scratch: &mut Scratch) -> Option<Candidate> {
        let (missing, values) = (search.histogram[0], &search.histogram[1..]);
        // Position `p` sends the bins up to `p` left.
        let total = missing + scratch.run_up(values.iter().copied());
        let (missing_left, missing_right) = vectorized(
            #[inline(always)]
            || {
                let left = self.scan(search, missing, total, scratch);
                (
                    left,
                    if missing.hessian > 0 {
                        self.scan(search, Sum::default(), total, scratch)
                    } else {
                        None
                    },
                )
            },
        );
        let goes_left = missing_right.is_none_or(|right| missing_left.is_some_and(|left| left.0 >= right.0));
        let (gain, first) = if goes_left { missing_left } else { missing_right }?;
        let left = scratch.running_sum(first) + if goes_left { missing } else { Sum::default() };
        let children = [left, total - left];
        // Empty bins leave a choice, and the middle of the gap is fairest to unseen values.
        let gap = values[first..].iter().take_while(|sum| sum.hessian == 0).count();
        let rule = Rule::UpTo {
            bin: if first == 0 { 0 } else { first + gap / 2 } as u16,
            missing_left: if missing.hessian > 0 {
                goes_left
            } else {
                children[0].hessian >= children[1].hessian
            },
        };
        Some(Candidate { gain, feature: search.feature, rule, children })
    }

    /// The best split of a category feature. Categories are ranked by their mean gradient, shrunk
    /// towards the node's, and a split picks out those at one end.
    pub fn split_categories(&self, search: &Search, scratch: &mut Scratch) -> Option<Candidate> {
        let histogram = search.histogram;
        let total = histogram.iter().fold(Sum::default(), |total, &sum| total + sum);
        let mean = total.gradient as f64 / total.hessian as f64;
        let mut ranked = std::mem::take(&mut scratch.ranked);
        ranked.clear();
        ranked.extend(histogram.iter().enumerate().filter(|(_, sum)| sum.hessian > 0).map(|(bin, sum)| {
            let excess =
                (sum.gradient as f64 - mean * sum.hessian as f64) / (sum.hessian as f64 + self.cat_smooth);
            let bits = excess.to_bits();
            (if excess.is_sign_negative() { !bits } else { bits | 1 << 63 }) & !0xffff | bin as u64
        }));
        let (count, most) = (ranked.len(), self.max_cat_threshold.min(ranked.len()));
        if count > 4 * most {
            ranked.select_nth_unstable(most);
            ranked[most..].select_nth_unstable(count - 2 * most);
            ranked[..most].sort_unstable();
            ranked[count - most..].sort_unstable();
        } else {
            ranked.sort_unstable();
        }
        let mut best: Option<Candidate> = None;
        // If one end may take every category, it finds each split that the other would.
        for _ in 0..if count > most { 2 } else { 1 } {
            scratch.run_up(ranked[..most].iter().map(|&key| histogram[key as u16 as usize]));
            let found = vectorized(
                #[inline(always)]
                || self.scan(search, Sum::default(), total, scratch),
            );
            if let Some((gain, picked)) =
                found.filter(|found| best.as_ref().is_none_or(|best| found.0 > best.gain))
            {
                let sum = scratch.running_sum(picked);
                // Categories that the node has not seen go left, so that should be the heavier side.
                let swap = 2 * sum.hessian > total.hessian && count - picked <= most;
                let (listed, right) =
                    if swap { (&ranked[picked..], total - sum) } else { (&ranked[..picked], sum) };
                let mut bins = Vec::from_iter(listed.iter().map(|&key| key as u16));
                bins.sort_unstable();
                best = Some(Candidate {
                    gain,
                    feature: search.feature,
                    rule: Rule::Among(bins),
                    children: [total - right, right],
                });
            }
            ranked.reverse();
        }
        scratch.ranked = ranked;
        best
    }
}

impl Scratch {
    /// Stores the sum of the first `p` of `sums` for each `p` from 0, and returns that of all.
    #[inline(always)]
    fn run_up(&mut self, sums: impl ExactSizeIterator<Item = Sum>) -> Sum {
        self.gradients.resize(sums.len() + 1, 0);
        self.hessians.resize(sums.len() + 1, 0);
        let mut total = Sum::default();
        for ((gradient, hessian), sum) in
            self.gradients[1..].iter_mut().zip(&mut self.hessians[1..]).zip(sums)
        {
            total += sum;
            (*gradient, *hessian) = (total.gradient, total.hessian);
        }
        total
    }

    fn running_sum(&self, position: usize) -> Sum {
        Sum { gradient: self.gradients[position], hessian: self.hessians[position] }
    }
}
