//! The tree options of one fit, in the form that the learner reads.

use super::constraints::Constraints;
use super::dart::Dart;
use super::sample::SampleSize;
use crate::Result;
use crate::error::refuse;
use crate::learn::{Setting, Task};

pub(super) struct Settings {
    pub outputs: usize,
    pub seed: u64,
    /// Of each of a round's parallel trees.
    pub learning_rate: f64,
    pub parallel_trees: usize,
    /// `usize::MAX` for no limit, as is `max_leaves`.
    pub max_depth: usize,
    pub max_leaves: usize,
    pub best_first: bool,
    pub min_child_weight: f64,
    pub gamma: f64,
    pub lambda: f64,
    pub alpha: f64,
    pub max_delta_step: f64,
    pub subsample: f64,
    pub colsample_bytree: f64,
    pub colsample_bylevel: f64,
    pub colsample_bynode: f64,
    pub max_cat_threshold: usize,
    pub cat_smooth: f64,
    pub split_sample: SampleSize,
    /// The quantile of its residuals that each leaf takes.
    pub leaf_quantile: Option<f64>,
    pub constraints: Constraints,
    pub dart: Option<Dart>,
}

impl Settings {
    pub fn new(task: &Task, setting: Setting) -> Result<Self> {
        let (used, is_custom) = (&task.used, setting.hooks.custom.objective.is_some());
        if is_custom && task.outputs > 1 {
            refuse!(Option, "a custom objective needs a model with one score a row");
        }
        let number = |name| used.number(name).unwrap_or_default();
        let limit =
            |name| used.whole(name).filter(|&limit| limit > 0).map_or(usize::MAX, |limit| limit as usize);
        let (max_depth, max_leaves) = (limit("max_depth"), limit("max_leaves"));
        Ok(Self {
            outputs: task.outputs,
            seed: task.seed,
            learning_rate: number("learning_rate") / number("num_parallel_tree"),
            parallel_trees: limit("num_parallel_tree"),
            max_depth,
            max_leaves,
            best_first: used.text("grow_policy") == Some("lossguide"),
            min_child_weight: number("min_child_weight"),
            gamma: number("gamma") + 0.0,
            lambda: number("reg_lambda"),
            alpha: number("reg_alpha"),
            max_delta_step: number("max_delta_step"),
            subsample: number("subsample"),
            colsample_bytree: number("colsample_bytree"),
            colsample_bylevel: number("colsample_bylevel"),
            colsample_bynode: number("colsample_bynode"),
            max_cat_threshold: limit("max_cat_threshold"),
            cat_smooth: number("cat_smooth"),
            split_sample: match used.number("split_sample") {
                Some(share) => SampleSize::Share(share),
                None => SampleSize::safe(
                    max_leaves.min(1 << max_depth.min(30)),
                    number("subsample"),
                    task.outputs,
                    setting.encoding,
                ),
            },
            leaf_quantile: task.loss.leaf_quantile().filter(|_| !is_custom),
            constraints: Constraints::new(used, &setting.encoding.encoder)?,
            dart: Dart::new(used),
        })
    }
}
