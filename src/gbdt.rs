//! The estimator for boosted trees.

use std::future::ready;
use std::sync::Arc;
use std::time::Instant;

use arrow::array::RecordBatchReader;
use bowyer_core::{
    Custom, Encoding, Hooks, Model, Options, Params, Progress, ProgressCallback, Shard, Shards, Value,
    train_on,
};
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::prelude::DataFrame;

use crate::checkpoint::CheckpointFile;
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
    custom: Custom,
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
        Self { options, progress, custom: Custom::default() }
    }

    /// Sets any option by its SQL name. A [`Space`](crate::Space) as the value has a search find it.
    pub fn option(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.options.set(name, value);
        self
    }

    typed_options! {
        /// The column to predict. By default, the one named `label`.
        label: &str,
        /// The column of row weights.
        weight: &str,
        /// The column of query keys for ranking. By default, one named `qid`.
        group: &str,
        /// The column of scores that rows start from, in training and in prediction.
        base_margin: &str,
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
        /// A file or URL to keep the fit's state in. A fit that finds it there resumes; success deletes it.
        checkpoint: &str,
        /// How many settings a search tries.
        num_trials: usize,
        /// Validates by cross-validation with this many folds, then trains on all rows.
        folds: usize,
        /// `gbtree`, or `dart`.
        booster: &str,
        /// Multiplies the weight of the positive class.
        scale_pos_weight: f64,
        /// The share of rows that splits are chosen from; 1 for exact training.
        split_sample: f64,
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

    /// Features that the score may only rise with (1) or fall with (-1).
    pub fn monotone_constraints(
        self,
        directions: impl IntoIterator<Item = (impl Into<String>, i32)>,
    ) -> Self {
        let directions = directions.into_iter().map(|(name, direction)| (name.into(), direction.into()));
        self.option("monotone_constraints", Value::Map(directions.collect()))
    }

    /// Adds rounds to `model`, and inherits its options.
    pub fn init_model(mut self, model: Model) -> Self {
        self.options = self.options.continuing(model);
        self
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

    /// Calls `callback`, from any thread, as rows are read and rounds finish.
    pub fn progress(mut self, callback: impl Fn(&Progress) + Send + Sync + 'static) -> Self {
        self.progress = Some(Arc::new(callback));
        self
    }

    /// Fits to a query's rows, within the memory and disk limits of its session, or on its cluster.
    ///
    /// Dropping the future cancels the fit.
    pub async fn fit(&self, frame: DataFrame) -> Result<Model> {
        self.fit_and_keep(frame, |_| ready(Ok(()))).await
    }

    /// Fits, and has `keep` put the model somewhere safe before its checkpoint is deleted.
    pub(crate) async fn fit_and_keep<F: Future<Output = Result<()>>>(
        &self,
        frame: DataFrame,
        keep: impl FnOnce(Model) -> F,
    ) -> Result<Model> {
        let fit = self.begin(Params::parse(&self.options)?, &frame.task_ctx().runtime_env())?;
        let _guard = CancelOnDrop(fit.hooks.clone());
        let data = Dataset::load(frame, &fit.params.data, &fit.hooks).await?;
        fit.run(data, keep).await
    }

    /// Fits to rows that are already quantized. Dropping the future cancels the fit.
    pub async fn fit_dataset(&self, data: &Dataset) -> Result<Model> {
        let fit = self.begin(data.encoding().params().params_for(&self.options)?, data.runtime())?;
        let _guard = CancelOnDrop(fit.hooks.clone());
        fit.run(data.clone(), |_| ready(Ok(()))).await
    }

    /// Fits to batches that can be read only once. Past 64 MB they are spooled to temporary files.
    ///
    /// This blocks, computes in the current rayon pool, and needs no tokio runtime.
    pub fn fit_batches(&self, reader: impl RecordBatchReader) -> Result<Model> {
        let runtime = RuntimeEnv::default();
        let fit = self.begin(Params::parse(&self.options)?, &runtime)?;
        let data = load::from_reader(reader, &runtime, &fit.params.data, &fit.hooks)?;
        let model = fit.train(&mut Shard::new(data.clone()), data.encoding())?;
        fit.end();
        Ok(model)
    }

    fn begin(&self, params: Params, runtime: &RuntimeEnv) -> Result<Fit> {
        let (start, checkpoint) = (Instant::now(), CheckpointFile::locate(runtime, &params)?);
        let hooks = Hooks { checkpoints: checkpoint.clone().map(|file| Arc::new(file) as _), ..self.hooks() };
        Ok(Fit { start, params, hooks, checkpoint })
    }

    pub(crate) fn options(&self) -> &Options {
        &self.options
    }

    /// Hooks for one fit, with a cancel flag of their own.
    pub(crate) fn hooks(&self) -> Hooks {
        Hooks { progress: self.progress.clone(), custom: self.custom.clone(), ..Hooks::default() }
    }
}

impl std::fmt::Debug for Gbdt {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Gbdt").field("options", &self.options).finish_non_exhaustive()
    }
}

/// One run of an estimator.
struct Fit {
    start: Instant,
    params: Params,
    hooks: Hooks,
    checkpoint: Option<CheckpointFile>,
}

impl Fit {
    async fn run<F: Future<Output = Result<()>>>(
        self,
        data: Dataset,
        keep: impl FnOnce(Model) -> F,
    ) -> Result<Model> {
        let (model, fit) = blocking(move || {
            let model = data.with_shards(&self.hooks, |shards| self.train(shards, data.encoding()))?;
            Ok((model, self))
        })
        .await?;
        keep(model.clone()).await?;
        blocking(move || {
            fit.end();
            Ok(model)
        })
        .await
    }

    fn train(&self, shards: &mut dyn Shards, encoding: &Encoding) -> Result<Model> {
        let model = train_on(shards, encoding, &self.params, &self.hooks)?;
        Ok(model.with_seconds(self.start.elapsed().as_secs_f64()))
    }

    fn end(self) {
        self.checkpoint.inspect(|file| file.discard(&self.hooks));
    }
}
