//! What a learner asks of its shards, and what they answer.

use std::ops::AddAssign;

use bytemuck::Pod;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::Shard;
use super::dart::Mix;
use super::fixed_point::{Magnitudes, Scale, Sum};
use super::leaf_sums::Digits;
use super::listed::{Cell, add_cells};
use super::sample::Importance;
use crate::error::refuse;
use crate::learn::{Holdout, Lottery};
use crate::metric::{LabelSums, Metric, Tally};
use crate::model::{Rule, Tree};
use crate::objective::Loss;
use crate::{Custom, Result};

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

/// One or more shards' answer to a [`Command`].
#[derive(Debug, Serialize, Deserialize)]
pub struct Reply(pub(super) Answer);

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

/// Plain values that travel as their bytes.
#[derive(Debug)]
pub(super) struct Packed<T>(pub Vec<T>);

impl<T: Copy + AddAssign> Packed<T> {
    pub fn add(&mut self, other: &Self) {
        self.0.iter_mut().zip(&other.0).for_each(|(own, &other)| *own += other);
    }
}

impl<T: Pod> Serialize for Packed<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(bytemuck::cast_slice(&self.0))
    }
}

impl<'de, T: Pod> Deserialize<'de> for Packed<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes: std::borrow::Cow<[u8]> = serde_bytes::deserialize(deserializer)?;
        Ok(Self(bytemuck::pod_collect_to_vec(&bytes)))
    }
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

impl Reply {
    /// Adds another shard's reply to the same command. The order of merging never matters.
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

pub(super) fn out_of_step<T>() -> Result<T> {
    refuse!(Shards, "the learner and a shard are out of step")
}
