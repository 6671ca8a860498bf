//! Gradient-boosted trees.
//!
//! The learner (`boost`, `grow`, `split`, `refit`) never touches rows. It sends commands to
//! the shards and gets back integer sums, so a model cannot depend on how the rows are spread.

mod assess;
mod bin_sums;
mod boost;
mod category_split;
mod command;
mod constraints;
mod dart;
mod defaults;
mod fixed_point;
mod grow;
mod histograms;
mod leaf_sums;
mod lineup;
mod listed;
mod node_rows;
mod placed;
mod plan;
mod refit;
mod running;
mod sample;
mod screen;
mod settings;
mod shard;
mod split;

pub(crate) use boost::Booster;
pub(crate) use command::{TreeCommand, TreeReply};
pub(crate) use shard::{TreeShard, fit_bytes};
