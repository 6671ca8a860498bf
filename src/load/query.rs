//! Plans a query whose rows are consumed in any order.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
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

use super::{Input, Reread};

/// Stands in for the width of strings and lists in estimates: one view.
const VARIABLE_WIDTH: usize = 16;

pub(crate) struct Query {
    plan: Arc<dyn ExecutionPlan>,
    task: Arc<TaskContext>,
    is_rereadable: bool,
}

impl Query {
    pub async fn plan(frame: DataFrame) -> Result<Self> {
        let (mut state, logical) = frame.into_parts();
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
        Ok(Self { plan, task: state.task_ctx(), is_rereadable: is_plain && !reads_a_stream })
    }

    pub fn schema(&self) -> SchemaRef {
        self.plan.schema()
    }

    pub fn runtime(&self) -> Arc<RuntimeEnv> {
        self.task.runtime_env()
    }

    /// Starts every partition. Each run reads the files that were listed at planning.
    pub fn execute(&self) -> Result<Vec<SendableRecordBatchStream>> {
        execute_stream_partitioned(Arc::clone(&self.plan), Arc::clone(&self.task))
    }

    pub(super) fn into_input(self) -> Result<Input> {
        let (schema, bytes, partitions) = (self.schema(), self.estimated_bytes(), self.execute()?);
        let reread = self.is_rereadable.then(|| -> Reread {
            Box::new(move || Ok(Self { plan: reset_plan_states(self.plan)?, ..self }.execute()?))
        });
        Ok(Input { schema, partitions, reread, bytes })
    }

    fn estimated_bytes(&self) -> Option<usize> {
        let statistics = StatisticsContext::new().compute(self.plan.as_ref(), &StatisticsArgs::new()).ok()?;
        let schema = self.schema();
        let widths =
            schema.fields().iter().map(|field| field.data_type().primitive_width().unwrap_or(VARIABLE_WIDTH));
        Some(statistics.num_rows.get_value()?.saturating_mul(widths.sum()))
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
