//! What a machine's learner asks of its shards, and what they answer.

use serde::{Deserialize, Serialize};

use super::batches::{Batch, Changes, Gradients};
use super::field_sums::{FieldStep, FieldSums};
use crate::kernels::Lanes;
use crate::learn::Holdout;
use crate::metric::{LabelSums, Metric, Tally};
use crate::model::Machine;
use crate::objective::{Link, Loss};
use crate::shards::{Packed, out_of_step};
use crate::{Result, Shards};

/// What 1 becomes in a sum. Terms are in units of the label's spread and of the mean weight, so this
/// leaves room for four billion rows of 8 each.
pub(super) const ONE: f32 = (1 << 28) as f32;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Request {
    /// Starts a fit, forgetting any earlier one.
    Begin(Job),
    /// Replaces the shards' copy of the machine, and tells them the training rows' mean weight.
    Load(Machine, f64),
    Measure,
    /// Changes the shards' copy, and then sums the gradients of a batch.
    Descend(Changes, Batch),
    /// Prepares to work on one block of lanes, whose variances go by id.
    OpenLanes(usize, Packed<Lanes>),
    SumField(FieldStep),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Job {
    pub loss: Loss,
    pub metrics: Vec<Metric>,
    pub holdout: Holdout,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Answer {
    Counts(Box<Counts>),
    Done,
    Measured(Measured),
    Gradients(Gradients),
    Field(Packed<FieldSums>),
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Counts {
    /// Of the training rows, then of the validation rows.
    pub labels: [LabelSums; 2],
    /// Of the training labels as numbers, less their base margins in a regression.
    pub residuals: LabelSums,
    /// By id, the training rows that have it.
    pub rows: Packed<u32>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Measured {
    /// For each metric: on the training rows, then on the validation rows.
    pub tallies: Vec<[Tally; 2]>,
    /// Of [`Job::own_metric`], with the weights that training uses.
    pub loss: Tally,
}

impl Job {
    pub fn is_regression(&self) -> bool {
        self.loss.objective.link() == Link::Identity
    }

    /// The metric that the objective minimizes.
    pub fn own_metric(&self) -> Metric {
        if self.is_regression() { Metric::Rmse } else { Metric::LogLoss }
    }
}

impl Request {
    pub fn send(self, shards: &mut dyn Shards) -> Result<Answer> {
        shards.ask(&self.into())?.of_factors()
    }
}

impl Counts {
    pub fn merge(&mut self, other: &Self) {
        self.labels.iter_mut().zip(&other.labels).for_each(|(own, other)| own.merge(other));
        self.residuals.merge(&other.residuals);
        self.rows.0.iter_mut().zip(&other.rows.0).for_each(|(own, &other)| *own = own.saturating_add(other));
    }
}

impl Measured {
    pub fn merge(&mut self, other: &Self) {
        let others = other.tallies.iter().flatten();
        self.tallies.iter_mut().flatten().zip(others).for_each(|(own, other)| own.merge(other));
        self.loss.merge(&other.loss);
    }
}

impl Answer {
    pub fn merge(&mut self, other: &Self) -> Result<()> {
        match (self, other) {
            (Self::Counts(own), Self::Counts(other)) => own.merge(other),
            (Self::Done, Self::Done) => {}
            (Self::Measured(own), Self::Measured(other)) => own.merge(other),
            (Self::Gradients(own), Self::Gradients(other)) => *own = own.merged(other),
            (Self::Field(own), Self::Field(other)) => own.add(other),
            _ => return out_of_step(),
        }
        Ok(())
    }
}
