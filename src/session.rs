//! Bowyer as an extension of a DataFusion session.

use std::sync::Arc;

use async_trait::async_trait;
use bowyer_core::{Model, Progress, ProgressCallback};
use datafusion::common::plan_datafusion_err;
use datafusion::prelude::{DataFrame, SessionContext};
use futures::TryStreamExt;

use crate::store::{IfExists, ModelStore};
use crate::{Error, Result, Statement};

/// Settings for [`BowyerContext::with_bowyer_config`].
#[derive(Clone, Default)]
#[must_use]
pub struct Config {
    models: Option<String>,
    progress: Option<ProgressCallback>,
    #[cfg(feature = "cluster")]
    cluster: Option<crate::cluster::Cluster>,
}

impl Config {
    /// Models in memory, and no progress reports.
    pub fn new() -> Self {
        Self::default()
    }

    /// Keeps models in a folder or under a URL, one `NAME.bowyer` file each.
    ///
    /// The URL may name any object store that is registered with the session, or an `s3://` bucket.
    pub fn models(mut self, location: impl Into<String>) -> Self {
        self.models = Some(location.into());
        self
    }

    /// Calls `callback`, from any thread, as `CREATE MODEL` reads rows and finishes rounds.
    pub fn progress(mut self, callback: impl Fn(&Progress) + Send + Sync + 'static) -> Self {
        self.progress = Some(Arc::new(callback));
        self
    }

    /// Runs the session's fits, and its queries over large files, on a cluster's workers.
    #[cfg(feature = "cluster")]
    pub fn cluster(mut self, cluster: crate::cluster::Cluster) -> Self {
        self.cluster = Some(cluster);
        self
    }
}

impl std::fmt::Debug for Config {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Config").field("models", &self.models).finish_non_exhaustive()
    }
}

/// What Bowyer keeps in a session.
pub(crate) struct Extension {
    pub store: Arc<ModelStore>,
    pub progress: Option<ProgressCallback>,
}

impl Extension {
    pub fn of(ctx: &SessionContext) -> Result<Arc<Self>> {
        ctx.state_ref().read().config().get_extension().ok_or(Error::NotInstalled)
    }

    fn install(self, ctx: SessionContext) -> SessionContext {
        let ctx = bowyer_udfs::install(ctx, Arc::clone(&self.store) as _);
        ctx.state_ref().write().config_mut().set_extension(Arc::new(self));
        let corrected = crate::corrections::install(ctx.state());
        *ctx.state_ref().write() = corrected;
        crate::tables::enable(&ctx);
        ctx
    }
}

/// Gives the session's [`progress`](Config::progress) callback a hint for each column in which its
/// predictions and evaluations have met many unseen categories since the last call.
pub fn report_unseen(ctx: &SessionContext) {
    if let Ok(Extension { store, progress: Some(progress) }) = Extension::of(ctx).as_deref() {
        store.take_unseen_hints().into_iter().for_each(|hint| progress(&Progress::Hint(hint)));
    }
}

/// Model statements and functions for a [`SessionContext`].
#[async_trait]
pub trait BowyerContext {
    /// Adds Bowyer to this session, with models kept in memory.
    #[must_use]
    fn with_bowyer(self) -> SessionContext;

    /// Adds Bowyer to this session.
    fn with_bowyer_config(self, config: Config) -> Result<SessionContext>;

    /// Runs a script of Bowyer's and DataFusion's statements in order, and gives the last one's result.
    ///
    /// Nothing runs unless the whole script parses, and the first error stops it. A query at the end is
    /// returned lazily, as from [`SessionContext::sql`]. Dropping the future cancels a running fit.
    async fn ml_sql(&self, script: &str) -> Result<DataFrame>;

    /// Runs one statement from [`Statement::parse_script`].
    async fn ml_execute(&self, statement: Statement) -> Result<DataFrame>;

    /// The stored model of this name.
    async fn model(&self, name: &str) -> Result<Model>;

    /// Stores a model for SQL to use, in place of any of the same name.
    async fn register_model(&self, name: &str, model: Model) -> Result<()>;
}

#[async_trait]
impl BowyerContext for SessionContext {
    fn with_bowyer(self) -> SessionContext {
        Extension { store: Arc::new(ModelStore::in_memory()), progress: None }.install(self)
    }

    fn with_bowyer_config(self, config: Config) -> Result<SessionContext> {
        let store = match &config.models {
            Some(location) => ModelStore::open(&self.runtime_env(), location)?,
            None => ModelStore::in_memory(),
        };
        let store = store.counting_unseen(config.progress.is_some());
        #[cfg(feature = "cluster")]
        if let Some(cluster) = config.cluster {
            let hooks = bowyer_core::Hooks { progress: config.progress.clone(), ..Default::default() };
            crate::cluster::install(cluster, &self, hooks);
        }
        Ok(Extension { store: Arc::new(store), progress: config.progress }.install(self))
    }

    async fn ml_sql(&self, script: &str) -> Result<DataFrame> {
        let mut statements =
            Statement::parse_script_with(script, &self.copied_config().options().sql_parser)?;
        let last = statements.pop().ok_or_else(|| plan_datafusion_err!("the script has no statement"))?;
        for statement in statements {
            let mut rows = self.ml_execute(statement).await?.execute_stream().await?;
            while rows.try_next().await?.is_some() {}
        }
        self.ml_execute(last).await
    }

    async fn ml_execute(&self, statement: Statement) -> Result<DataFrame> {
        statement.execute(self).await
    }

    async fn model(&self, name: &str) -> Result<Model> {
        Extension::of(self)?.store.get(name).await
    }

    async fn register_model(&self, name: &str, model: Model) -> Result<()> {
        Extension::of(self)?.store.put(name, model, IfExists::Replace).await
    }
}
