//! What all learners share: rounds, early stopping, folds, the search, the refit and checkpoints.

mod course;
mod holdout;
mod search;
mod task;
mod turn;

use std::time::Instant;

use serde::Serialize;
use serde::de::DeserializeOwned;

pub(crate) use holdout::{Holdout, Lottery, for_each_chunk};
pub(crate) use task::{LEAST_ROWS_TO_HOLD_OUT, Stopping, Task};

use crate::fm::Factorizer;
use crate::gbdt::Booster;
use crate::model::{Contents, Measures};
use crate::options::Given;
use crate::{Dataset, Encoding, Hooks, Model, Params, Result, Shard, Shards};

/// Trains a model on `data`. It blocks, and works on the current rayon pool.
pub fn train(data: &Dataset, params: &Params, hooks: &Hooks) -> Result<Model> {
    train_on(&mut Shard::new(data.clone()), data.encoding(), params, hooks)
}

/// Trains a model on rows that `shards` hold in `encoding`, wherever they are.
pub fn train_on(
    shards: &mut dyn Shards,
    encoding: &Encoding,
    params: &Params,
    hooks: &Hooks,
) -> Result<Model> {
    let started = Instant::now();
    let setting = Setting { encoding, params, hooks };
    encoding.params().check_model_type(&params.given)?;
    let contents = match params.data.is_for_factors() {
        true => course::complete::<Factorizer>(shards, setting)?,
        false => course::complete::<Booster>(shards, setting)?,
    };
    Ok(Model::new(contents)?.with_seconds(started.elapsed().as_secs_f64()))
}

/// What stays the same through all the fits of one training.
#[derive(Clone, Copy)]
pub(crate) struct Setting<'a> {
    pub encoding: &'a Encoding,
    pub params: &'a Params,
    pub hooks: &'a Hooks,
}

/// One fit of one kind of model, a round at a time.
pub(crate) trait Learner<'a>: Sized + Send {
    /// The model so far, from which the shards' state can be rebuilt.
    type State: Default + Serialize + DeserializeOwned + Send;

    /// Gives each of the learner's own options that `used` lacks its default.
    fn fill_defaults(used: &mut Given, setting: Setting) -> Stopping;

    /// Brings the shards to `state`, which holds `rounds` rounds, and measures it.
    fn resume(
        setting: Setting<'a>,
        task: &Task,
        holdout: Holdout,
        shards: &mut dyn Shards,
        state: &mut Self::State,
        rounds: usize,
    ) -> Result<(Self, Measures)>;

    /// Adds round number `round`, counted from 1. Changes `state` only if it succeeds.
    fn add_round(
        &mut self,
        shards: &mut dyn Shards,
        state: &mut Self::State,
        round: usize,
    ) -> Result<Measures>;

    /// Notes that the model would be `state` as it is now, if training stopped.
    fn keep(state: &mut Self::State);

    /// Completes `contents` with the state that was last kept.
    fn finish(state: Self::State, contents: &mut Contents);
}
