//! Quantized rows on workers, which are loaded again on the survivors when a worker is lost.

use std::sync::{Arc, Mutex};

use bowyer_core::{Command, DataParams, Encoding, Error as ModelError, Hooks, Memory, Reply, Shards, Survey};
use datafusion::common::{DataFusionError, exec_err};
use datafusion::prelude::DataFrame;
use tokio::runtime::Handle;
use url::Url;

use super::gang::{Gang, Source};
use super::links::{is_loss, message};
use super::{Cluster, queries, safety};
use crate::load::Query;
use crate::threads::{lock, on_rayon};
use crate::{Error, Result};

/// How often one fit starts over on no fewer workers than before, as when two cannot reach each other.
const MOST_RETRIES: usize = 3;

pub(crate) struct RemoteDataset {
    encoding: Encoding,
    /// Shards hold the state of one fit, so fits take turns.
    rows: Mutex<Rows>,
}

struct Rows {
    loader: Loader,
    /// Absent after a failure, until a fit needs the rows again.
    gang: Option<Gang>,
}

impl RemoteDataset {
    pub async fn load(
        cluster: Arc<Cluster>,
        frame: DataFrame,
        params: &DataParams,
        hooks: &Hooks,
    ) -> Result<Self> {
        let query = plan(&frame).await?;
        // A mistake in the columns' roles shows before any worker is troubled.
        Survey::new(&query.schema(), params, &Memory::unlimited())?;
        let source =
            if safety::can_travel(&query.plan, &query.task)? { Source::Workers } else { Source::Coordinator };
        let mut loader =
            Loader { cluster, frame, query, source, params: params.clone(), workers: 0, retries: 0 };
        let (gang, encoding) = loader.load(None, None, hooks).await?;
        Ok(Self { encoding, rows: Mutex::new(Rows { loader, gang: Some(gang) }) })
    }

    pub fn encoding(&self) -> &Encoding {
        &self.encoding
    }

    /// Gives `learner` the shards. Call this on one of tokio's threads for blocking work.
    pub fn with_shards<T>(&self, hooks: &Hooks, learner: impl FnOnce(&mut dyn Shards) -> T) -> T {
        let mut rows = lock(&self.rows);
        rows.loader.retries = 0;
        learner(&mut Carrier { rows: &mut rows, encoding: &self.encoding, runtime: Handle::current(), hooks })
    }
}

struct Carrier<'a> {
    rows: &'a mut Rows,
    encoding: &'a Encoding,
    runtime: Handle,
    hooks: &'a Hooks,
}

impl Shards for Carrier<'_> {
    fn ask(&mut self, command: &Command) -> Result<Reply, ModelError> {
        let mut loss = None;
        if let Some(mut gang) = self.rows.gang.take() {
            match self.runtime.block_on(gang.ask(command)) {
                Ok(reply) => {
                    self.rows.gang = Some(gang);
                    return Ok(reply);
                }
                Err(error) if is_loss(&error) => loss = Some(error),
                Err(error) => return Err(ModelError::Shards(message(&error))),
            }
        }
        self.hooks.check()?;
        let reloaded = self.runtime.block_on(self.rows.loader.load(Some(self.encoding), loss, self.hooks));
        self.hooks.check()?;
        self.rows.gang = Some(reloaded.map_err(|error| ModelError::Shards(error.to_string()))?.0);
        Err(ModelError::ShardsReloaded)
    }
}

struct Loader {
    cluster: Arc<Cluster>,
    frame: DataFrame,
    /// Workers run this plan each time, so they read the files that were listed at first.
    query: Query,
    source: Source,
    params: DataParams,
    /// How many the last attempt had.
    workers: usize,
    retries: usize,
}

impl Loader {
    /// Loads the rows on the workers that answer, and starts over whenever one is lost.
    ///
    /// `known` is the encoding of an earlier load, and `loss` what ended that.
    async fn load(
        &mut self,
        known: Option<&Encoding>,
        mut loss: Option<DataFusionError>,
        hooks: &Hooks,
    ) -> Result<(Gang, Encoding)> {
        let mut known = known.cloned();
        loop {
            let workers = self.cluster.roster.call(hooks).await.map_err(failure)?;
            if let Some(loss) = &loss {
                self.check_retry(&workers, known.is_some(), loss)?;
            }
            if self.workers > 0 && self.source == Source::Coordinator {
                // A plan that has run keeps state, such as the bounds of its dynamic filters.
                self.query = plan(&self.frame).await?;
            }
            self.workers = workers.len();
            match (self.attempt(&workers, &mut known, hooks).await, &loss) {
                (Ok(loaded), _) => return Ok(loaded),
                (Err(error), _) if is_loss(&error) => loss = Some(error),
                (Err(error), None) => return Err(failure(error)),
                (Err(error), Some(loss)) => {
                    let (loss, error) = (message(loss), message(&error));
                    return Err(Error::Cluster(format!("{loss}, and the others cannot take over: {error}")));
                }
            }
        }
    }

    fn check_retry(&mut self, workers: &[Url], knows_rows: bool, loss: &DataFusionError) -> Result<()> {
        self.retries += usize::from(workers.len() >= self.workers);
        let obstacle = if self.retries > MOST_RETRIES {
            "starting over did not help. Can every worker reach every worker, by the URLs that were listed?"
        } else if !knows_rows
            && self.source == Source::Coordinator
            && safety::may_read_a_stream(&self.query.plan)?
        {
            "the query reads a stream that may not start again from its first row"
        } else {
            return Ok(());
        };
        Err(Error::Cluster(format!("{}, and {obstacle}", message(loss))))
    }

    async fn attempt(
        &self,
        workers: &[Url],
        known: &mut Option<Encoding>,
        hooks: &Hooks,
    ) -> Result<(Gang, Encoding), DataFusionError> {
        let (mut gang, summary) =
            Gang::survey(&self.cluster, workers, (&self.query, self.source), &self.params, hooks).await?;
        let encoding = match known {
            None => known.insert(on_rayon(|| summary.into_encoding()).await.map_err(Error::from)?),
            Some(encoding) if encoding.census() == summary.census() => encoding,
            Some(_) => return exec_err!("the query gave other rows when it was run again"),
        };
        gang.quantize(encoding, hooks).await?;
        Ok((gang, encoding.clone()))
    }
}

async fn plan(frame: &DataFrame) -> Result<Query> {
    let query = Query::plan(frame.clone()).await?;
    Ok(Query { plan: Arc::clone(queries::undivided(&query.plan)), ..query })
}

/// Gives an error that arose here its own type back.
fn failure(error: DataFusionError) -> Error {
    match error {
        DataFusionError::External(cause) => match cause.downcast::<Error>() {
            Ok(error) => *error,
            Err(cause) => DataFusionError::External(cause).into(),
        },
        other => Error::Cluster(message(&other)),
    }
}
