//! What the booster asks of its shards, and what they answer.

use serde::{Deserialize, Serialize};

use super::dart::Mix;
use super::fixed_point::{Magnitudes, Scale, Sum};
use super::leaf_sums::Digits;
use super::listed::{Cell, add_cells};
use super::sample::Importance;
use crate::learn::{Holdout, Lottery};
use crate::metric::{LabelSums, Metric, Tally};
use crate::model::{Rule, Tree};
use crate::objective::Loss;
pub(super) use crate::shards::{Packed, out_of_step};
use crate::{Custom, Result, Shards};

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct TreeCommand(pub(super) Request);

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Request {
    /// Starts a fit, forgetting any earlier one.
    Begin(Job),
    Advance(Advance),
    /// Moves rows down the growing tree, and sums the histograms of `nodes`.
    Grow {
        moves: Moves,
        nodes: Vec<u32>,
    },
    /// Sums the gradients in each leaf of the tree that was last grown.
    SumLeaves(Tree),
    /// Counts the residuals in each of its leaves.
    CountResiduals(Tree, Digits),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Job {
    pub loss: Loss,
    pub metrics: Vec<Metric>,
    pub holdout: Holdout,
    pub is_dart: bool,
    #[serde(skip)]
    pub custom: Custom,
}

/// Sets the scores to `base` if it is given, adds `trees`, and computes metrics and gradients.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Advance {
    pub base: Option<Vec<f32>>,
    pub trees: Vec<Tree>,
    pub mix: Option<Mix>,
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
    pub importance: Option<Importance>,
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

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct TreeReply(pub(super) Answer);

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Answer {
    /// Of the training rows, then of the validation rows.
    Labels([LabelSums; 2]),
    Round(RoundSums),
    Histograms(Histograms),
    Leaves(Packed<Sum>),
    Counts(Packed<i64>),
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Histograms {
    /// At a tree's start, if there are listed features.
    pub root: Option<Sum>,
    /// Each feature that has a column and is in the tree, with its sums by node and bin.
    pub dense: Vec<(u32, Packed<Sum>)>,
    /// By node, if there are listed features.
    pub listed: Vec<Packed<Cell>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct RoundSums {
    /// For each metric: on the training rows, then on the validation rows.
    pub tallies: Vec<[Tally; 2]>,
    /// For each output.
    pub magnitudes: Vec<Magnitudes>,
}

impl RoundSums {
    pub fn new(job: &Job, outputs: usize) -> Self {
        Self {
            tallies: vec![Default::default(); job.metrics.len()],
            magnitudes: vec![Default::default(); outputs],
        }
    }

    pub fn merged(mut self, other: Self) -> Self {
        self.merge(&other);
        self
    }

    pub fn merge(&mut self, other: &Self) {
        self.tallies
            .iter_mut()
            .flatten()
            .zip(other.tallies.iter().flatten())
            .for_each(|(own, other)| own.merge(other));
        self.magnitudes.iter_mut().zip(&other.magnitudes).for_each(|(own, other)| own.merge(other));
    }
}

impl Request {
    pub fn send(self, shards: &mut dyn Shards) -> Result<Answer> {
        Ok(shards.ask(&TreeCommand(self).into())?.of_trees()?.0)
    }
}

impl TreeReply {
    pub fn merge(&mut self, other: &Self) -> Result<()> {
        match (&mut self.0, &other.0) {
            (Answer::Labels(own), Answer::Labels(other)) => {
                own.iter_mut().zip(other).for_each(|(a, b)| a.merge(b))
            }
            (Answer::Round(own), Answer::Round(other)) => own.merge(other),
            (Answer::Histograms(own), Answer::Histograms(other)) => {
                own.root = own.root.zip(other.root).map(|(own, other)| own + other);
                own.dense.iter_mut().zip(&other.dense).for_each(|(own, other)| own.1.add(&other.1));
                own.listed
                    .iter_mut()
                    .zip(&other.listed)
                    .for_each(|(own, other)| own.0 = add_cells(&own.0, &other.0));
            }
            (Answer::Leaves(own), Answer::Leaves(other)) => own.add(other),
            (Answer::Counts(own), Answer::Counts(other)) => own.add(other),
            _ => return out_of_step(),
        }
        Ok(())
    }
}
