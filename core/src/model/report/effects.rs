//! How the score depends on one feature, with the others averaged out by the trees' covers.

use maud::{Markup, html};

use super::charts::{self, MAX_SERIES, Series, number};
use crate::encode::Binning;
use crate::model::{Model, Rule};

pub(super) const SHOWN_FEATURES: usize = 6;
const SHOWN_CATEGORIES: usize = 12;
/// A set of probed bins is one `u64`.
const MAX_PROBES: usize = 64;
pub(super) const SIZE: (f64, f64) = (340.0, 200.0);

/// Sorts effects from the highest down, and drops the middle of too many.
pub(super) fn keep_extremes<T>(effects: &mut Vec<(f64, T)>) {
    effects.sort_by(|a, b| b.0.total_cmp(&a.0));
    if effects.len() > SHOWN_CATEGORIES {
        effects.drain(SHOWN_CATEGORIES / 2..effects.len() - SHOWN_CATEGORIES / 2);
    }
}

impl Model {
    pub(super) fn effects(&self) -> Markup {
        let names = self.contents().encoder.feature_names();
        let mut gains = vec![0.0; names.len()];
        for (_, split) in self.forest().trees.iter().flat_map(|tree| tree.splits()) {
            gains[split.feature as usize] += split.gain;
        }
        let mut features = Vec::from_iter((0..names.len()).filter(|&feature| gains[feature] > 0.0));
        features.sort_by(|&a, &b| gains[b].total_cmp(&gains[a]));
        html! {
            h2 { "Effects of the main features" }
            p.note {
                "How the raw score moves from its mean with one feature, the others averaged out. Numbers are spaced "
                "by the model's bins. Of many categories, the lowest and highest of those most used are shown."
                @if self.forest().base.len() > MAX_SERIES { " Only the first " (MAX_SERIES) " classes are drawn." }
            }
            div.narrow {
                @for &feature in features.iter().take(SHOWN_FEATURES) { section { h3 { (names[feature]) } (self.effect(feature)) } }
            }
        }
    }

    fn effect(&self, feature: usize) -> Markup {
        let binning = &self.contents().encoder.features[feature];
        match binning {
            Binning::Numbers(cuts) => {
                let (values, count) = (binning.bins() - 1, MAX_PROBES.min(binning.bins() - 1));
                let bins = Vec::from_iter(
                    (0..count).map(|step| (1 + step * (values - 1) / (count - 1).max(1)) as u16),
                );
                let label = |at: usize| match usize::from(bins[at]).checked_sub(2) {
                    Some(below) => format!("≥ {}", number(cuts.floats()[below])),
                    None => cuts.floats().first().map_or("any".into(), |&cut| format!("< {}", number(cut))),
                };
                charts::lines(&self.dependence(feature, &bins), label, None, SIZE)
            }
            Binning::Categories(_) => {
                let mut uses = vec![0; binning.bins()];
                for (_, split) in self.forest().trees.iter().flat_map(|tree| tree.splits()) {
                    if let (Rule::Among(bins), true) = (&split.rule, split.feature as usize == feature) {
                        bins.iter().for_each(|&bin| uses[usize::from(bin)] += 1);
                    }
                }
                let mut bins = Vec::from_iter((2..binning.bins()).chain([1]).map(|bin| bin as u16));
                bins.sort_by_key(|&bin| -uses[usize::from(bin)]);
                bins.truncate(MAX_PROBES);
                let first = self.dependence(feature, &bins).swap_remove(0).values;
                let mut ranked = Vec::from_iter(first.into_iter().zip(bins));
                keep_extremes(&mut ranked);
                let bins = Vec::from_iter(ranked.into_iter().map(|(_, bin)| bin));
                let labels =
                    Vec::from_iter(bins.iter().map(|&bin| crate::model::tables::bin_text(binning, bin)));
                charts::dots(&self.dependence(feature, &bins), &labels, SIZE)
            }
        }
    }

    /// By output, the expected score of a row with `feature` in each of `bins`, less that of any row.
    fn dependence(&self, feature: usize, bins: &[u16]) -> Vec<Series> {
        let (forest, classes) = (self.forest(), self.contents().target.classes.as_ref());
        let name = |output| {
            classes.filter(|_| forest.base.len() > 1).map_or(String::new(), |classes| classes.text(output))
        };
        let outputs = 0..forest.base.len().min(MAX_SERIES);
        let mut series = Vec::from_iter(
            outputs.map(|output| Series { name: name(output), values: vec![0.0; bins.len()] }),
        );
        for tree in &forest.trees {
            let Some(Series { values, .. }) = series.get_mut(tree.output as usize) else { continue };
            // By node: the probes that get there, the share of each that does, and the share of all rows.
            let mut reach = vec![(u64::MAX, 1.0, 1.0); tree.nodes.len()];
            for (position, node) in tree.nodes.iter().enumerate() {
                let (probes, share, of_all) = reach[position];
                let Some(split) = &node.split else {
                    for (probe, value) in values.iter_mut().enumerate() {
                        *value += f64::from(node.value) * ((probes >> probe & 1) as f64 * share - of_all);
                    }
                    continue;
                };
                let left = tree.left_share(position, split);
                let turns = (split.feature as usize == feature).then(|| {
                    let test = split.rule.test();
                    bins.iter().rfold(0, |turns, &bin| turns << 1 | u64::from(test.turns_right(bin)))
                });
                for (child, part, turns) in [
                    (position + 1, left, turns.map(|turns| !turns)),
                    (split.right as usize, 1.0 - left, turns),
                ] {
                    reach[child] = match turns {
                        Some(turns) => (probes & turns, share, of_all * part),
                        None => (probes, share * part, of_all * part),
                    };
                }
            }
        }
        series
    }
}
