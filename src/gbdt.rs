//! The estimator for boosted trees.

use std::sync::Arc;

use bowyer_core::{Model, Options, Value};

use crate::estimator::typed_options;
use crate::{Dataset, Estimator, Result};

/// Marks the [`Estimator`] of boosted trees.
#[derive(Clone, Copy, Debug)]
pub struct Trees;

/// Fits gradient-boosted trees. All its methods are listed under [`Estimator`].
pub type Gbdt = Estimator<Trees>;

impl Default for Gbdt {
    fn default() -> Self {
        Self::new()
    }
}

impl Gbdt {
    /// An estimator with every option at its default.
    pub fn new() -> Self {
        Self::with(Options::new(), None)
    }

    typed_options! {
        /// The number of rounds. By default, early stopping picks it.
        n_estimators: usize,
        /// `gbtree`, or `dart`.
        booster: &str,
        /// The share of rows that splits are chosen from; 1 for exact training.
        split_sample: f64,
        /// The most levels of splits in a tree.
        max_depth: usize,
        /// The most leaves in a tree.
        max_leaves: usize,
        /// `depthwise`, or `lossguide` for best-first growth.
        grow_policy: &str,
        /// The least sum of hessians in a leaf.
        min_child_weight: f64,
        /// The least gain of a split.
        gamma: f64,
        /// The L2 penalty on leaf values.
        reg_lambda: f64,
        /// The L1 penalty on leaf values.
        reg_alpha: f64,
        /// The share of rows that each round sees.
        subsample: f64,
        /// The share of features that each tree sees.
        colsample_bytree: f64,
        /// The share of a tree's features that each level sees.
        colsample_bylevel: f64,
        /// The share of a level's features that each split sees.
        colsample_bynode: f64,
    }

    /// Features that the score may only rise with (1) or fall with (-1).
    pub fn monotone_constraints(
        self,
        directions: impl IntoIterator<Item = (impl Into<String>, i32)>,
    ) -> Self {
        let directions = directions.into_iter().map(|(name, direction)| (name.into(), direction.into()));
        self.option("monotone_constraints", Value::Map(directions.collect()))
    }

    /// Minimizes a loss of your own, on one machine. `derivatives` takes a row's margin and label,
    /// and returns the loss's first and second derivative by the margin.
    ///
    /// [`objective`](Self::objective) still decides the starting score, and how a margin becomes a prediction.
    pub fn custom_objective(
        mut self,
        derivatives: impl Fn(f64, f64) -> (f64, f64) + Send + Sync + 'static,
    ) -> Self {
        self.custom.objective = Some(Arc::new(derivatives));
        self
    }

    /// Logs the mean of `loss`, which takes a row's margin and label, and stops early by it. On one machine.
    pub fn custom_metric(mut self, loss: impl Fn(f64, f64) -> f64 + Send + Sync + 'static) -> Self {
        self.custom.metric = Some(Arc::new(loss));
        self
    }

    /// Fits to rows that were quantized for trees. Dropping the future cancels the fit.
    pub async fn fit_dataset(&self, data: &Dataset) -> Result<Model> {
        if data.encoding().params().is_for_factors() {
            // Otherwise the fit would inherit the dataset's kind of model.
            return self.clone().option("model_type", "gbdt").fit_quantized(data).await;
        }
        self.fit_quantized(data).await
    }
}
