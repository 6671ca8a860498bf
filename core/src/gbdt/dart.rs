//! Dropout among trees: a round is fitted with some earlier rounds left out, and then shares
//! their weight with them.

use serde::{Deserialize, Serialize};

use crate::options::Given;
use crate::random::{derive, uniform};

#[derive(Clone, Copy)]
pub(super) struct Dart {
    rate: f64,
    skip: f64,
    at_least_one: bool,
    by_weight: bool,
    as_forest: bool,
    learning_rate: f32,
}

/// How the shards are to combine the last trees that they hold.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Mix {
    /// For each of those trees: its weight, and whether the next gradients leave it out.
    pub trees: Vec<(f32, bool)>,
}

impl Dart {
    pub fn new(used: &Given) -> Option<Self> {
        Some(Self {
            rate: used.number("rate_drop")?,
            skip: used.number("skip_drop")?,
            at_least_one: used.flag("one_drop")?,
            by_weight: used.text("sample_type")? == "weighted",
            as_forest: used.text("normalize_type")? == "forest",
            learning_rate: used.number("learning_rate")? as f32,
        })
    }

    /// Which of the rounds with `weights` the round with `seed` leaves out.
    fn drops(self, weights: &[f32], seed: u64) -> Vec<bool> {
        let seed = derive(seed, u64::MAX);
        if weights.is_empty() || uniform(derive(seed, 0)) < self.skip {
            return vec![false; weights.len()];
        }
        let mean = weights.iter().map(|&weight| f64::from(weight)).sum::<f64>() / weights.len() as f64;
        let ticket = |(round, &weight): (usize, &f32)| {
            uniform(derive(seed, round as u64 + 1))
                / if self.by_weight { f64::from(weight) / mean } else { 1.0 }
        };
        let tickets = Vec::from_iter(weights.iter().enumerate().map(ticket));
        let least = tickets.iter().copied().fold(f64::MAX, f64::min);
        tickets.into_iter().map(|ticket| ticket < self.rate || self.at_least_one && ticket == least).collect()
    }

    /// What the shards need to prepare the round with `seed`.
    pub fn mix(self, weights: &[f32], seed: u64, trees_per_round: usize) -> Mix {
        let rounds = weights.iter().copied().zip(self.drops(weights, seed));
        Mix { trees: rounds.flat_map(|round| std::iter::repeat_n(round, trees_per_round)).collect() }
    }

    /// The weights once the round with `seed` has joined.
    pub fn weights_after(self, weights: &[f32], seed: u64) -> Vec<f32> {
        let drops = self.drops(weights, seed);
        let (factor, newcomer) = match drops.iter().filter(|&&dropped| dropped).count() as f32 {
            0.0 => (1.0, 1.0),
            _ if self.as_forest => (1.0 / (1.0 + self.learning_rate), 1.0 / (1.0 + self.learning_rate)),
            count => (count / (count + self.learning_rate), 1.0 / (count + self.learning_rate)),
        };
        let earlier = weights
            .iter()
            .zip(drops)
            .map(|(&weight, dropped)| if dropped { weight * factor } else { weight });
        earlier.chain([newcomer]).collect()
    }
}
