//! What a learner asks of its shards, and what they answer.

use serde::{Deserialize, Serialize};

use super::Shard;
use super::fixed_point::{Histogram, Magnitudes, Scale};
use crate::Result;
use crate::error::refuse;
use crate::metric::{LabelSums, Metric, Tally};
use crate::model::{Rule, Tree};
use crate::objective::Objective;

/// The carrier of commands to all the rows of a training set.
pub trait Shards: Send {
    /// Has every shard run `command`, and returns their merged replies. A carrier that has lost
    /// shards and loaded the rows again returns [`Error::ShardsReloaded`](crate::Error::ShardsReloaded).
    fn ask(&mut self, command: &Command) -> Result<Reply>;

    /// The one shard, if it is in this process. Round trips to it are free, and its histograms can
    /// be searched while they are still in cache.
    fn local(&mut self) -> Option<&mut Shard> {
        None
    }
}

/// A request to every shard.
#[derive(Debug, Serialize, Deserialize)]
pub struct Command(pub(super) Request);

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Request {
    /// Starts a fit, forgetting any earlier one.
    Begin(Job),
    /// Sets the scores to `base` if it is given, adds `trees`, and computes metrics and gradients.
    Advance { base: Option<Vec<f32>>, trees: Vec<Tree> },
    /// Moves rows down the growing tree, and sums the histograms of `nodes`.
    Grow { moves: Moves, nodes: Vec<u32> },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Job {
    pub objective: Objective,
    pub metrics: Vec<Metric>,
    pub holdout: Holdout,
}

/// Which rows are for validation.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Holdout {
    Nothing,
    /// Those that the validation column marks.
    Marked,
    Drawn(Lottery),
}

/// Picks the rows whose draw under `salt` is below `bound`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Lottery {
    pub salt: u64,
    pub bound: u32,
}

impl Lottery {
    pub fn new(salt: u64, share: f64) -> Self {
        Self { salt, bound: crate::random::share_of_draws(share) }
    }

    #[inline(always)]
    pub fn picks(self, key: u32) -> bool {
        crate::random::draw(key, self.salt) < self.bound
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Moves {
    /// Puts a new tree's rows in node 0.
    Start(TreeStart),
    Divide(Vec<Division>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct TreeStart {
    pub output: usize,
    pub scale: Scale,
    pub subsample: Option<Lottery>,
    /// The features to sum, ascending, unless it is all of them.
    pub features: Option<Vec<u32>>,
}

/// Sends the rows of `node` to the nodes `left` and `left + 1`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Division {
    pub node: u32,
    pub left: u32,
    pub feature: u32,
    pub rule: Rule,
}

/// One or more shards' answer to a [`Command`].
#[derive(Debug, Serialize, Deserialize)]
pub struct Reply(pub(super) Answer);

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Answer {
    /// Of the training rows, then of the validation rows.
    Labels([LabelSums; 2]),
    Round(RoundSums),
    /// For each feature, a histogram per node; none if the tree does not use the feature.
    Histograms(Vec<Vec<Histogram>>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct RoundSums {
    /// For each metric: on the training rows, then on the validation rows.
    pub tallies: Vec<[Tally; 2]>,
    /// For each output.
    pub magnitudes: Vec<Magnitudes>,
}

impl RoundSums {
    pub fn merge(&mut self, other: &Self) {
        self.tallies
            .iter_mut()
            .flatten()
            .zip(other.tallies.iter().flatten())
            .for_each(|(own, other)| own.merge(other));
        self.magnitudes.iter_mut().zip(&other.magnitudes).for_each(|(own, other)| own.merge(other));
    }
}

impl Reply {
    /// Adds another shard's reply to the same command. The order of merging never matters.
    pub fn merge(&mut self, other: &Self) -> Result<()> {
        match (&mut self.0, &other.0) {
            (Answer::Labels(own), Answer::Labels(other)) => {
                own.iter_mut().zip(other).for_each(|(a, b)| a.merge(b))
            }
            (Answer::Round(own), Answer::Round(other)) => own.merge(other),
            (Answer::Histograms(own), Answer::Histograms(other)) => {
                for (own, other) in own.iter_mut().flatten().zip(other.iter().flatten()) {
                    own.iter_mut().zip(other).for_each(|(own, &other)| *own += other);
                }
            }
            _ => return out_of_step(),
        }
        Ok(())
    }
}

pub(super) fn out_of_step<T>() -> Result<T> {
    refuse!(Shards, "the learner and a shard are out of step")
}
