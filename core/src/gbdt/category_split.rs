//! Finding the best split of a category feature.
//!
//! Among many small categories some subset always fits the noise. So a category's sums are shrunk
//! towards the node's, and a split pays for the number of subsets that it was chosen from.

use super::fixed_point::{Magnitudes, Scale, Sum};
use super::running::{Floats, Running, minus};
use super::settings::Settings;
use super::split::{Candidate, Judge, Search};
use crate::kernels::math::{larger, ln};
use crate::model::Rule;

/// A feature with fewer categories beyond two has less to overfit with, and is smoothed less.
const MANY_CATEGORIES: f64 = 30.0;
/// The logarithm of the choices that are free, since a numeric feature has about as many.
const FREE_CHOICE: f64 = 5.0;
/// A split keeps about this much of its true gain whatever it costs, so it is made where there is no other.
const LEAST_SHARE: f64 = 0.002;

/// The settings for categories, in a tree's integer units.
#[derive(Clone, Copy)]
pub(super) struct Caution {
    /// The hessian at which a category's own mean counts half.
    smoothing: f64,
    /// The gain of a split that parts the rows at random.
    noise: f64,
    most_picked: usize,
}

impl Caution {
    pub fn new(settings: &Settings, scale: Scale, magnitudes: &Magnitudes) -> Self {
        let (rows, [_, hessians]) = magnitudes.totals();
        let is_used = settings.cat_smooth > 0.0 && rows > 0.0;
        let [smoothing, noise] = match is_used {
            true => [
                settings.cat_smooth * hessians / rows * scale.hessian,
                magnitudes.squared_gradients() / hessians,
            ],
            false => [0.0; 2],
        };
        Self { smoothing, noise, most_picked: settings.max_cat_threshold }
    }
}

/// Buffers for one search at a time.
#[derive(Default)]
pub(super) struct Scratch {
    pub scores: Vec<f64>,
    ranked: Vec<u64>,
    picked: Running,
}

/// Categories are ranked by their shrunk mean gradient, and a split picks out those at one end.
pub(super) fn split_categories(judge: &Judge, search: &Search, scratch: &mut Scratch) -> Option<Candidate> {
    let (Scratch { scores, ranked, picked }, sums) = (scratch, search.sums);
    let (Caution { smoothing, noise, most_picked }, total) = (judge.caution, sums.total());
    let smoothing = smoothing * (sums.bins().saturating_sub(4) as f64 / MANY_CATEGORIES).min(1.0);
    let mean = total[0] / total[1];
    let excess = |[gradient, hessian]: Floats| (gradient - mean * hessian) / (hessian + smoothing);
    ranked.resize(sums.bins(), 0);
    let mut count = 0;
    for bin in 0..sums.bins() {
        let own = sums.only(bin);
        let bits = excess(own).to_bits();
        ranked[count] = (bits ^ ((bits as i64 >> 63) as u64 | 1 << 63)) & !0xffff | bin as u64;
        count += usize::from(own[1] > 0.0);
    }
    let (ranked, most) = (&mut ranked[..count], most_picked.min(count));
    if count > 4 * most {
        ranked.select_nth_unstable(most);
        ranked[most..].select_nth_unstable(count - 2 * most);
        ranked[..most].sort_unstable();
        ranked[count - most..].sort_unstable();
    } else {
        ranked.sort_unstable();
    }
    let shrinkage = 1.0 + smoothing * count as f64 / total[1];
    let least_share = (LEAST_SHARE * shrinkage * shrinkage).min(1.0);
    let own = |key: &u64| sums.only(usize::from(*key as u16));
    let mut best: Option<Candidate> = None;
    // If one end may take every category, it finds each split that the other would.
    for _ in 0..if count > most { 2 } else { 1 } {
        let shrunk = |own: Floats| [(mean + excess(own)) * own[1], own[1]];
        picked.refill(ranked[..most].iter().map(own).map(shrunk));
        let found = judge.scan(search, picked, [0.0; 2], total, scores).and_then(|(gain, top)| {
            let mut choice = -FREE_CHOICE;
            let net = |size: usize| {
                choice += f64::from(ln((count + 1 - size) as f32 / size as f32));
                let gain = gain - judge.as_gain(scores[top] - scores[size]);
                (larger(gain - noise * larger(choice, 0.0), gain * least_share), size)
            };
            (1..=most).map(net).max_by(|a, b| a.0.total_cmp(&b.0))
        });
        let is_best = |&(gain, _): &(f64, usize)| {
            gain >= search.least_gain && best.as_ref().is_none_or(|best| gain > best.gain)
        };
        if let Some((gain, size)) = found.filter(is_best) {
            let rest = ranked[..size].iter().map(own).fold(total, minus);
            // Categories that the node has not seen go left, so that should be the heavier side.
            let swap = 2.0 * rest[1] < total[1] && count - size <= most;
            let (listed, left) =
                if swap { (&ranked[size..], minus(total, rest)) } else { (&ranked[..size], rest) };
            let mut bins = Vec::from_iter(listed.iter().map(|&key| key as u16));
            bins.sort_unstable();
            let children = [left, minus(total, left)].map(Sum::from_floats);
            best = Some(Candidate { gain, feature: search.feature, rule: Rule::Among(bins), children });
        }
        ranked.reverse();
    }
    best
}
