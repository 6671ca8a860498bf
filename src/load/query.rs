//! Plans a query whose rows are consumed in any order.

use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use bowyer_core::{Evaluation, Model};
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{Result, plan_err};
use datafusion::datasource::source::DataSourceExec;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::physical_plan::execution_plan::reset_plan_states;
use datafusion::physical_plan::{
    ExecutionPlan, ExecutionPlanProperties, StatisticsArgs, StatisticsContext, execute_stream_partitioned,
};
use datafusion::prelude::DataFrame;
use serde::{Deserialize, Serialize};

use super::local_parquet::{LARGE_ROW_GROUP, LocalParquet};
use super::row_groups::limit_reads;
use super::{Input, Reread, for_each_batch};
use crate::corrections;
use crate::threads::blocking;

/// What readers may hold of any input.
const READ_AHEAD: usize = 96 << 20;

/// What they may hold besides: training takes about this much only once loading is over.
const SPARE_BYTES_PER_ROW: usize = 15;

/// Stands in for the width of strings and lists in estimates: one view.
const VARIABLE_WIDTH: usize = 16;

pub(crate) struct Query {
    pub plan: Arc<dyn ExecutionPlan>,
    pub task: Arc<TaskContext>,
    pub shape: Shape,
}

/// What planning has found out about a query's rows.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Shape {
    pub(super) is_rereadable: bool,
    /// An estimate.
    pub(super) rows: Option<usize>,
}

impl Shape {
    /// An estimate of the size in memory.
    pub(super) fn bytes(self, schema: &Schema) -> Option<usize> {
        let widths =
            schema.fields().iter().map(|field| field.data_type().primitive_width().unwrap_or(VARIABLE_WIDTH));
        self.rows.map(|rows| rows.saturating_mul(widths.sum()))
    }
}

impl Query {
    pub async fn plan(frame: DataFrame) -> Result<Self> {
        let (state, logical) = frame.into_parts();
        // An estimator also takes the DataFrames of plain sessions.
        let mut state = corrections::install(state);
        // Listings are cached without expiry, and a model must see the files that are there now.
        if let Some(listings) = state.runtime_env().cache_manager.get_list_files_cache() {
            listings.clear();
        }
        let logical = state.optimize(&logical)?;
        let is_plain = !logical.exists(|node| Ok(!is_plain_step(node)?))?;
        if is_plain {
            // Rayon spreads the work. A repartition would only read ahead, without limit.
            state.config_mut().options_mut().optimizer.enable_round_robin_repartition = false;
        }
        let plan = state.query_planner().create_physical_plan(&logical, &state).await?;
        if plan.boundedness().is_unbounded() {
            return plan_err!("the query reads an unbounded stream, and would never end. Add a LIMIT");
        }
        let reads_a_stream =
            plan.exists(|node| Ok(node.children().is_empty() && !node.is::<DataSourceExec>()))?;
        let statistics = StatisticsContext::new().compute(plan.as_ref(), &StatisticsArgs::new()).ok();
        let rows = statistics.and_then(|statistics| statistics.num_rows.get_value().copied());
        let shape = Shape { is_rereadable: is_plain && !reads_a_stream, rows };
        Ok(Self { plan, task: state.task_ctx(), shape })
    }

    pub fn schema(&self) -> SchemaRef {
        self.plan.schema()
    }

    pub fn runtime(&self) -> Arc<RuntimeEnv> {
        self.task.runtime_env()
    }

    /// Starts every partition. Each run reads the files that were listed at planning.
    pub fn execute(&self) -> Result<Vec<SendableRecordBatchStream>> {
        // No bins exist yet, so readers can have their byte a cell.
        self.execute_within(self.schema().fields().len().max(SPARE_BYTES_PER_ROW))
    }

    fn execute_within(&self, bytes_per_row: usize) -> Result<Vec<SendableRecordBatchStream>> {
        let mut plan = Arc::clone(&self.plan);
        if self.shape.is_rereadable {
            let read_ahead =
                self.shape.rows.unwrap_or(0).saturating_mul(bytes_per_row).saturating_add(READ_AHEAD);
            plan = reset_plan_states(limit_reads(plan, read_ahead)?)?;
        }
        execute_stream_partitioned(plan, Arc::clone(&self.task))
    }

    /// Measures a model on the rows.
    pub async fn evaluate(&self, model: &Model) -> crate::Result<Evaluation> {
        let evaluation = model.evaluation(&self.schema())?;
        for_each_batch(self.execute()?, evaluation, |evaluation, batch| Ok(evaluation.add(&batch)?)).await
    }

    pub(super) async fn into_input(self) -> crate::Result<Input> {
        let (files, query) = blocking(move || Ok((LocalParquet::of(&self, LARGE_ROW_GROUP), self))).await?;
        let (schema, is_rereadable) = (query.schema(), query.shape.is_rereadable);
        let bytes = query.shape.bytes(&schema);
        let (partitions, reread): (_, Reread) = match files {
            Some(files) => (vec![files.read()], Box::new(move || Ok(vec![files.read()]))),
            None => (query.execute()?, Box::new(move || Ok(query.execute_within(SPARE_BYTES_PER_ROW)?))),
        };
        Ok(Input { schema, partitions, reread: is_rereadable.then_some(reread), bytes })
    }
}

/// Whether a node works row by row and gives the same rows every time.
fn is_plain_step(node: &LogicalPlan) -> Result<bool> {
    let works_by_row = match node {
        LogicalPlan::TableScan(scan) => scan.fetch.is_none(),
        LogicalPlan::Projection(_)
        | LogicalPlan::Filter(_)
        | LogicalPlan::SubqueryAlias(_)
        | LogicalPlan::Union(_) => true,
        _ => false,
    };
    let may_vary = |part: &Expr| Ok(part.is_volatile_node() || matches!(part, Expr::ScalarSubquery(_)));
    node.expressions().iter().try_fold(works_by_row, |is_plain, expr| Ok(is_plain && !expr.exists(may_vary)?))
}
