//! Table functions that show what is inside a model.

use std::sync::Arc;

use async_trait::async_trait;
use bowyer_core::Model;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{MemTable, Session, TableFunctionArgs, TableFunctionImpl, TableProvider};
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::{DataFusionError, Result, plan_err};
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::SessionContext;

use crate::registry::{ModelSource, model_name};

type Rows = fn(&Model) -> RecordBatch;

const TABLES: [(&str, Rows); 5] = [
    ("factors", Model::factors),
    ("feature_importance", Model::feature_importance),
    ("training_log", Model::training_log),
    ("trees", Model::trees),
    ("trials", Model::trials),
];

pub(crate) fn names() -> impl Iterator<Item = &'static str> {
    TABLES.into_iter().map(|(name, _)| name)
}

pub(crate) fn register(ctx: &SessionContext, models: &Arc<dyn ModelSource>) {
    for (name, rows) in TABLES {
        ctx.register_udtf(name, Arc::new(ModelTableFunction { name, rows, models: Arc::clone(models) }));
    }
}

#[derive(Debug)]
struct ModelTableFunction {
    name: &'static str,
    rows: Rows,
    models: Arc<dyn ModelSource>,
}

impl TableFunctionImpl for ModelTableFunction {
    fn call_with_args(&self, args: TableFunctionArgs) -> Result<Arc<dyn TableProvider>> {
        let [argument] = args.exprs() else {
            return plan_err!("{} takes one argument, a model's name", self.name);
        };
        let model = model_name(self.name, argument.as_literal())?.to_owned();
        let found = self.models.recent(&model)?;
        match (self.name, found.model_type()) {
            ("factors", "gbdt") => {
                return plan_err!("the model {model} has trees and no factors: use trees()");
            }
            ("trees", "fm" | "mvm") => {
                return plan_err!("the model {model} has factors and no trees: use factors()");
            }
            _ => {}
        }
        let schema = (self.rows)(&found).schema();
        Ok(Arc::new(ModelTable { model, schema, rows: self.rows, models: Arc::clone(&self.models) }))
    }
}

/// Looks its model up at every scan, so that a view follows a replaced model.
#[derive(Debug)]
struct ModelTable {
    model: String,
    schema: SchemaRef,
    rows: Rows,
    models: Arc<dyn ModelSource>,
}

#[async_trait]
impl TableProvider for ModelTable {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let (models, name, rows) = (Arc::clone(&self.models), self.model.clone(), self.rows);
        let lookup = SpawnedTask::spawn_blocking(move || models.current(&name).map(|model| rows(&model)));
        let rows =
            lookup.join_unwind().await.map_err(|error| DataFusionError::ExecutionJoin(error.into()))??;
        MemTable::try_new(self.schema(), vec![vec![rows]])?.scan(session, projection, filters, limit).await
    }
}
