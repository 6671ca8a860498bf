//! Gradient-boosted trees.
//!
//! The learner (`boost`, `grow`, `split`) never touches rows. It sends [`Command`]s to [`Shards`]
//! and gets back integer sums, so a model cannot depend on how the rows are spread.

mod boost;
mod command;
mod fixed_point;
mod grow;
mod histograms;
mod node_rows;
mod plan;
mod settings;
mod shard;
mod split;

pub use boost::{train, train_on};
pub use command::{Command, Reply, Shards};
pub use shard::Shard;
pub(crate) use shard::fit_bytes;
