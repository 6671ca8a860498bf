//! How a learner reaches the rows: it sends a command to every shard, and gets the merged replies.

use std::ops::AddAssign;

use bytemuck::Pod;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::error::refuse;
use crate::fm::{FactorCommand, FactorReply, FactorShard};
use crate::gbdt::{TreeCommand, TreeReply, TreeShard};
use crate::kernels::roomy;
use crate::{Dataset, Result};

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

/// Runs a learner's commands on the rows that this process holds.
pub struct Shard {
    pub(crate) trees: TreeShard,
    pub(crate) factors: FactorShard,
}

impl Shard {
    /// A shard that waits for a fit to begin.
    pub fn new(data: Dataset) -> Self {
        Self { trees: TreeShard::new(data.clone()), factors: FactorShard::new(data) }
    }
}

impl Shards for Shard {
    fn ask(&mut self, command: &Command) -> Result<Reply> {
        Ok(Reply(match &command.0 {
            Message::Trees(command) => Message::Trees(self.trees.ask(command)?),
            Message::Factors(command) => Message::Factors(self.factors.ask(command)?),
        }))
    }

    fn local(&mut self) -> Option<&mut Shard> {
        Some(self)
    }
}

#[derive(Debug, Serialize, Deserialize)]
enum Message<T, F> {
    Trees(T),
    Factors(F),
}

/// A request to every shard.
#[derive(Debug, Serialize, Deserialize)]
pub struct Command(Message<TreeCommand, FactorCommand>);

impl From<TreeCommand> for Command {
    fn from(command: TreeCommand) -> Self {
        Self(Message::Trees(command))
    }
}

impl From<FactorCommand> for Command {
    fn from(command: FactorCommand) -> Self {
        Self(Message::Factors(command))
    }
}

/// One or more shards' answer to a [`Command`].
#[derive(Debug, Serialize, Deserialize)]
pub struct Reply(Message<TreeReply, FactorReply>);

impl Reply {
    /// Adds another shard's reply to the same command. The order of merging never matters.
    pub fn merge(&mut self, other: &Self) -> Result<()> {
        match (&mut self.0, &other.0) {
            (Message::Trees(own), Message::Trees(other)) => own.merge(other),
            (Message::Factors(own), Message::Factors(other)) => own.merge(other),
            _ => out_of_step(),
        }
    }

    pub(crate) fn of_trees(self) -> Result<TreeReply> {
        if let Message::Trees(reply) = self.0 { Ok(reply) } else { out_of_step() }
    }

    pub(crate) fn of_factors(self) -> Result<FactorReply> {
        if let Message::Factors(reply) = self.0 { Ok(reply) } else { out_of_step() }
    }
}

pub(crate) fn out_of_step<T>() -> Result<T> {
    refuse!(Shards, "the learner and a shard are out of step")
}

/// Plain values that travel as their bytes.
#[derive(Debug, Default)]
pub(crate) struct Packed<T>(pub Vec<T>);

impl<T: Copy> Clone for Packed<T> {
    fn clone(&self) -> Self {
        let mut items = roomy(self.0.len());
        items.extend_from_slice(&self.0);
        Self(items)
    }
}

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
