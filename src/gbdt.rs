//! The estimator for boosted trees.

use std::sync::Arc;
use std::time::Instant;

use arrow::array::RecordBatchReader;
use bowyer_core::{Hooks, Model, Options, Params, Progress, ProgressCallback, Value, train};
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::prelude::DataFrame;

use crate::threads::{CancelOnDrop, blocking};
use crate::{Dataset, Result, load};

/// Fits gradient-boosted trees.
///
/// The options are those of `CREATE MODEL`. They are checked when a fit starts, before any row is read.
#[derive(Clone, Default)]
#[must_use]
pub struct Gbdt {
    options: Options,
    progress: Option<ProgressCallback>,
}

macro_rules! typed_options {
    ($($(#[$doc:meta])* $name:ident: $type:ty,)*) => {
        $($(#[$doc])*
        pub fn $name(self, value: $type) -> Self {
            self.option(stringify!($name), value)
        })*
    };
}

impl Gbdt {
    /// An estimator with every option at its default.
    pub fn new() -> Self {
        Self::default()
    }

    pub(crate) fn with(options: Options, progress: Option<ProgressCallback>) -> Self {
        Self { options, progress }
    }

    /// Sets any option by its SQL name.
    pub fn option(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.options.set(name, value);
        self
    }

    typed_options! {
        /// The column to predict. By default, the one named `label`.
        label: &str,
        /// The column of row weights.
        weight: &str,
        /// A boolean column that marks the rows to validate on and not to train on.
        validation: &str,
        /// The loss, by XGBoost's name. By default it follows from the label.
        objective: &str,
        /// The metric for the training log and for early stopping.
        eval_metric: &str,
        /// Which of two classes `predict_proba` gives the probability of.
        positive_class: impl Into<Value>,
        /// Seeds all sampling.
        seed: i64,
        /// The number of rounds. By default, early stopping picks it.
        n_estimators: usize,
        /// Stops after this many rounds without a better validation metric.
        early_stopping_rounds: usize,
        /// The share of rows to hold out for validation.
        validation_fraction: f64,
        /// Whether to train again on all rows, at the size that early stopping chose.
        refit: bool,
        /// Scales each tree.
        learning_rate: f64,
        /// The most levels of splits in a tree.
        max_depth: usize,
        /// The most leaves in a tree.
        max_leaves: usize,
        /// `depthwise`, or `lossguide` for best-first growth.
        grow_policy: &str,
        /// The most bins for a numeric feature.
        max_bin: usize,
        /// The most categories that a feature tells apart. Rarer ones share a bucket.
        max_categories: usize,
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

    /// Numeric columns to treat as categories.
    pub fn categorical(self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.option("categorical", columns.into_iter().map(Into::into).collect::<Vec<String>>())
    }

    /// Calls `callback`, from any thread, as rows are read and rounds finish.
    pub fn progress(mut self, callback: impl Fn(&Progress) + Send + Sync + 'static) -> Self {
        self.progress = Some(Arc::new(callback));
        self
    }

    /// Fits to a query's rows, within the memory and disk limits of its session.
    ///
    /// Dropping the future cancels the fit.
    pub async fn fit(&self, frame: DataFrame) -> Result<Model> {
        let start = Instant::now();
        let params = Params::parse(&self.options)?;
        let guard = CancelOnDrop(self.hooks());
        let data = load::from_dataframe(frame, &params.data, &guard.0).await?;
        let hooks = guard.0.clone();
        blocking(move || train_since(start, &data, &params, &hooks)).await
    }

    /// Fits to rows that are already quantized. Dropping the future cancels the fit.
    pub async fn fit_dataset(&self, data: &Dataset) -> Result<Model> {
        let start = Instant::now();
        let params = data.0.params_for(&self.options)?;
        let guard = CancelOnDrop(self.hooks());
        let (data, hooks) = (data.0.clone(), guard.0.clone());
        blocking(move || train_since(start, &data, &params, &hooks)).await
    }

    /// Fits to batches that can be read only once. Past 64 MB they are spooled to temporary files.
    ///
    /// This blocks, computes in the current rayon pool, and needs no tokio runtime.
    pub fn fit_batches(&self, reader: impl RecordBatchReader) -> Result<Model> {
        let start = Instant::now();
        let params = Params::parse(&self.options)?;
        let hooks = self.hooks();
        let data = load::from_reader(reader, &RuntimeEnv::default(), &params.data, &hooks)?;
        train_since(start, &data, &params, &hooks)
    }

    pub(crate) fn options(&self) -> &Options {
        &self.options
    }

    /// Hooks for one fit, with a cancel flag of their own.
    pub(crate) fn hooks(&self) -> Hooks {
        Hooks { progress: self.progress.clone(), ..Hooks::default() }
    }
}

impl std::fmt::Debug for Gbdt {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Gbdt").field("options", &self.options).finish_non_exhaustive()
    }
}

fn train_since(start: Instant, data: &bowyer_core::Dataset, params: &Params, hooks: &Hooks) -> Result<Model> {
    Ok(train(data, params, hooks)?.with_seconds(start.elapsed().as_secs_f64()))
}
