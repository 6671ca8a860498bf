//! Rows that are quantized once for many fits.

use std::sync::Arc;

use bowyer_core::{DataParams, Encoding, Hooks, Params, Shard, Shards};
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::prelude::DataFrame;

#[cfg(feature = "cluster")]
use crate::cluster::{Cluster, RemoteDataset};
use crate::threads::CancelOnDrop;
use crate::{Estimator, Result, load};

/// Quantized training rows, at about a byte a cell for trees and four for factors. Clones share them.
///
/// The rows stay reserved in the memory pool of the session that read them until the last clone is dropped.
/// If that session has a cluster they stay on its workers, and fits on them take turns.
#[derive(Clone)]
pub struct Dataset {
    rows: Rows,
    runtime: Arc<RuntimeEnv>,
}

#[derive(Clone)]
enum Rows {
    Here(bowyer_core::Dataset),
    #[cfg(feature = "cluster")]
    OnWorkers(Arc<RemoteDataset>),
}

impl Dataset {
    /// Reads and quantizes a query's rows.
    ///
    /// `roles` supplies the options that decide how columns are read, such as `label`, `weight`,
    /// `categorical` and `max_bin`, and the progress callback. Fits inherit those options. Trees
    /// and factorization machines store rows differently, so a dataset serves only its own kind.
    pub async fn from_dataframe<Kind>(frame: DataFrame, roles: &Estimator<Kind>) -> Result<Self> {
        let params = Params::parse(roles.options())?;
        let guard = CancelOnDrop(roles.hooks());
        Self::load(frame, &params.data, &guard.0).await
    }

    /// The number of rows.
    pub fn rows(&self) -> u64 {
        self.encoding().census().rows
    }

    pub(crate) async fn load(frame: DataFrame, params: &DataParams, hooks: &Hooks) -> Result<Self> {
        let task = frame.task_ctx();
        let runtime = task.runtime_env();
        #[cfg(feature = "cluster")]
        if let Some(cluster) = task.session_config().get_extension::<Cluster>() {
            let rows = RemoteDataset::load(cluster, frame, params, hooks).await?;
            return Ok(Self { rows: Rows::OnWorkers(Arc::new(rows)), runtime });
        }
        Ok(Self { rows: Rows::Here(load::from_dataframe(frame, params, hooks).await?), runtime })
    }

    pub(crate) fn runtime(&self) -> &RuntimeEnv {
        &self.runtime
    }

    pub(crate) fn encoding(&self) -> &Encoding {
        match &self.rows {
            Rows::Here(rows) => rows.encoding(),
            #[cfg(feature = "cluster")]
            Rows::OnWorkers(rows) => rows.encoding(),
        }
    }

    /// Gives `learner` the rows. Call this on one of tokio's threads for blocking work.
    #[cfg_attr(not(feature = "cluster"), expect(unused_variables))]
    pub(crate) fn with_shards<T>(&self, hooks: &Hooks, learner: impl FnOnce(&mut dyn Shards) -> T) -> T {
        match &self.rows {
            Rows::Here(rows) => learner(&mut Shard::new(rows.clone())),
            #[cfg(feature = "cluster")]
            Rows::OnWorkers(rows) => rows.with_shards(hooks, learner),
        }
    }
}

impl std::fmt::Debug for Dataset {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Dataset").field("rows", &self.rows()).finish_non_exhaustive()
    }
}
