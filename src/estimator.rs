//! What the estimators of all kinds of model share.

use std::future::ready;
use std::marker::PhantomData;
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

/// Fits one kind of model: see [`Gbdt`](crate::Gbdt) and [`Fm`](crate::Fm).
///
/// The options are those of `CREATE MODEL`. They are checked when a fit starts, before any row is read.
#[derive(Clone)]
#[must_use]
pub struct Estimator<Kind> {
    options: Options,
    progress: Option<ProgressCallback>,
    pub(crate) custom: Custom,
    kind: PhantomData<Kind>,
}

macro_rules! typed_options {
    ($($(#[$doc:meta])* $name:ident: $type:ty,)*) => {
        $($(#[$doc])*
        pub fn $name(self, value: $type) -> Self {
            self.option(stringify!($name), value)
        })*
    };
}
pub(crate) use typed_options;

impl<Kind> Estimator<Kind> {
    pub(crate) fn with(options: Options, progress: Option<ProgressCallback>) -> Self {
        Self { options, progress, custom: Custom::default(), kind: PhantomData }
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
        /// Multiplies the weight of the positive class.
        scale_pos_weight: f64,
        /// Scales each tree, or the steps of AdaGrad.
        learning_rate: f64,
        /// The most bins for a numeric feature.
        max_bin: usize,
        /// The most categories that a feature tells apart. Rarer ones share a bucket.
        max_categories: usize,
    }

    /// Numeric columns to treat as categories.
    pub fn categorical(self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.option("categorical", columns.into_iter().map(Into::into).collect::<Vec<String>>())
    }

    /// Adds rounds to `model`, and inherits its options.
    pub fn init_model(mut self, model: Model) -> Self {
        self.options = self.options.continuing(model);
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
        let runtime = frame.task_ctx().runtime_env();
        let fit = self.begin(Params::parse(&self.options)?, &runtime).await?;
        let _guard = CancelOnDrop(fit.hooks.clone());
        let data = Dataset::load(frame, &fit.params.data, &fit.hooks).await?;
        fit.run(data, keep).await
    }

    pub(crate) async fn fit_quantized(&self, data: &Dataset) -> Result<Model> {
        let fit = self.begin(data.encoding().params().params_for(&self.options)?, data.runtime()).await?;
        let _guard = CancelOnDrop(fit.hooks.clone());
        fit.run(data.clone(), |_| ready(Ok(()))).await
    }

    /// Fits to batches that can be read only once. Past 64 MB they are spooled to temporary files.
    ///
    /// This blocks, computes in the current rayon pool, and needs no tokio runtime.
    pub fn fit_batches(&self, reader: impl RecordBatchReader) -> Result<Model> {
        let runtime = RuntimeEnv::default();
        let fit = futures::executor::block_on(self.begin(Params::parse(&self.options)?, &runtime))?;
        let data = load::from_reader(reader, &runtime, &fit.params.data, &fit.hooks)?;
        let model = fit.train(&mut Shard::new(data.clone()), data.encoding())?;
        fit.end();
        Ok(model)
    }

    async fn begin(&self, params: Params, runtime: &RuntimeEnv) -> Result<Fit> {
        let (start, checkpoint) = (Instant::now(), CheckpointFile::locate(runtime, &params)?);
        if let Some(file) = &checkpoint {
            file.check_writable().await?;
        }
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

impl<Kind> std::fmt::Debug for Estimator<Kind> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Estimator").field("options", &self.options).finish_non_exhaustive()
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
