//! Factorization machines and multi-view machines.
//!
//! There are two solvers, each with a half that never touches rows and a half on the shards:
//! mini-batch AdaGrad (`adagrad`, `batches`) and variational Bayes (`bayes`, `field_sums`). Shards
//! round each row's terms to integers, so a model cannot depend on how the rows are spread.

mod adagrad;
mod batches;
mod bayes;
mod command;
mod field_sums;
mod learner;
mod settings;
mod shard;
mod start;

pub(crate) use command::{Answer as FactorReply, Request as FactorCommand};
pub(crate) use learner::Factorizer;
pub(crate) use shard::FactorShard;
