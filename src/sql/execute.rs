//! Runs the model statements.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray, TimestampMillisecondArray, UInt64Array};
use bowyer_core::Model;
use datafusion::logical_expr::LogicalPlanBuilder;
use datafusion::prelude::{DataFrame, SessionContext};
use datafusion::sql::parser::Statement as DataFusionStatement;
use datafusion::sql::planner::IdentNormalizer;
use datafusion::sql::sqlparser::ast::Ident;
use object_store::{ObjectStoreExt, PutOptions};

use super::plan::plan;
use super::{Format, IfExists, Kind, Origin, Statement};
use crate::error::storage_error;
use crate::load::Query;
use crate::session::Extension;
use crate::store::{ModelStore, check_size, load};
use crate::threads::blocking;
use crate::{Error, Estimator, Result, save, tables, temp_folders};

impl Statement {
    pub(crate) async fn execute(self, ctx: &SessionContext) -> Result<DataFrame> {
        let session = Session { ctx, bowyer: Extension::of(ctx)?, named: self.models };
        let store = &session.bowyer.store;
        temp_folders::restore(&ctx.runtime_env().disk_manager);
        let rows = match self.kind {
            Kind::DataFusion(statement) => return session.run(statement).await,
            Kind::Create { name, if_exists, origin } => session.create(name, if_exists, origin).await?,
            Kind::Show => Some(list_models(store).await?),
            Kind::Describe { name } => Some(session.model(name).await?.describe()),
            Kind::Drop { name, if_exists } => match store.delete(&session.normalize(name)).await {
                Ok(()) => None,
                Err(Error::UnknownModel { .. }) if if_exists => None,
                Err(error) => return Err(error),
            },
            Kind::Export { name, location, format } => {
                session.export(name, &location, format).await?;
                None
            }
            Kind::Evaluate { name, query } => {
                let model = session.model(name).await?;
                Some(evaluate(&model, session.run(query).await?).await?)
            }
        };
        Ok(match rows {
            Some(rows) => ctx.read_batch(rows)?,
            None => DataFrame::new(ctx.state(), LogicalPlanBuilder::empty(false).build()?),
        })
    }
}

struct Session<'a> {
    ctx: &'a SessionContext,
    bowyer: Arc<Extension>,
    /// The models that the statement's functions name.
    named: BTreeSet<String>,
}

impl Session<'_> {
    async fn run(&self, statement: DataFusionStatement) -> Result<DataFrame> {
        let plan = plan(self.ctx, &self.bowyer.store, statement, &self.named).await?;
        Ok(tables::execute(self.ctx, plan).await?)
    }

    /// Folds an unquoted name's case as the session does for tables.
    fn normalize(&self, name: Ident) -> String {
        let folds_case = self.ctx.copied_config().options().sql_parser.enable_ident_normalization;
        IdentNormalizer::new(folds_case).normalize(name)
    }

    async fn model(&self, name: Ident) -> Result<Model> {
        self.bowyer.store.get(&self.normalize(name)).await
    }

    /// The new model's summary, or nothing if an old model was kept.
    async fn create(&self, name: Ident, if_exists: IfExists, origin: Origin) -> Result<Option<RecordBatch>> {
        let (store, name) = (&self.bowyer.store, self.normalize(name));
        let created = async {
            // Learn of a taken name, or a store that is out of reach or read-only, before training, not after.
            if store.contains(&name).await? && if_exists != IfExists::Replace {
                return Err(Error::ModelExists { name: name.clone() });
            }
            store.check_writable(&name).await?;
            self.obtain(origin, &name, if_exists).await
        };
        match created.await {
            Err(Error::ModelExists { .. }) if if_exists == IfExists::Keep => Ok(None),
            other => Ok(Some(other?.summary())),
        }
    }

    /// Makes a model and stores it.
    async fn obtain(&self, origin: Origin, name: &str, if_exists: IfExists) -> Result<Model> {
        let model = match origin {
            Origin::Training { mut options, query } => {
                if let Some(earlier) = options.init_model_name() {
                    let earlier = self.bowyer.store.get(earlier).await?;
                    options = options.continuing(earlier);
                }
                let estimator = Estimator::<()>::with(options, self.bowyer.progress.clone());
                let keep = |model| self.bowyer.store.put_trained(name, model, if_exists);
                return estimator.fit_and_keep(self.run(query).await?, keep).await;
            }
            Origin::Model(name) => self.model(name).await?,
            Origin::File { location, options } => {
                let (store, path) = tables::locate(&self.ctx.runtime_env(), &location)?;
                let file = store.get(&path).await.map_err(storage_error(&location))?;
                load(file, location, move |bytes| Model::import(bytes, &options)).await?
            }
        };
        self.bowyer.store.put(name, model.clone(), if_exists).await?;
        Ok(model)
    }

    async fn export(&self, name: Ident, location: &str, format: Format) -> Result<()> {
        let (store, path) = tables::locate_new_file(&self.ctx.runtime_env(), location)?;
        let (model, name, target) =
            (self.model(name.clone()).await?, self.normalize(name), location.to_owned());
        let bytes = blocking(move || Ok(format.write(&model, &name, &target)?)).await?;
        check_size(bytes.len() as u64, location)?;
        save::put(&store, &path, bytes.into(), PutOptions::default())
            .await
            .map_err(storage_error(location))?;
        Ok(())
    }
}

async fn evaluate(model: &Model, frame: DataFrame) -> Result<RecordBatch> {
    let query = Query::plan(frame).await?;
    #[cfg(feature = "cluster")]
    let evaluation = crate::cluster::evaluate(model, query).await?;
    #[cfg(not(feature = "cluster"))]
    let evaluation = query.evaluate(model).await?;
    blocking(move || Ok(evaluation.finish()?)).await
}

async fn list_models(store: &ModelStore) -> Result<RecordBatch> {
    let models = store.list().await?;
    let names = StringArray::from_iter_values(models.keys());
    let sizes = UInt64Array::from_iter_values(models.values().map(|file| file.size));
    let times = models.values().map(|file| file.last_modified.timestamp_millis());
    let times = TimestampMillisecondArray::from_iter_values(times).with_timezone_utc();
    let columns: [(_, ArrayRef); 3] =
        [("name", Arc::new(names)), ("bytes", Arc::new(sizes)), ("modified", Arc::new(times))];
    Ok(RecordBatch::try_from_iter(columns)?)
}
