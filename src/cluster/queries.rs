//! `SELECT`, `COPY` and `EVALUATE MODEL` on workers.

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use bowyer_core::{Evaluation, EvaluationSums, Hooks, Model};
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, exec_err};
use datafusion::datasource::sink::DataSinkExec;
use datafusion::execution::{SendableRecordBatchStream, SessionStateBuilder, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::metrics::{Count, ExecutionPlanMetricsSet, MetricBuilder, MetricsSet};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    ChildStats, DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties, Statistics, StatisticsArgs,
    execute_stream,
};
use datafusion::prelude::SessionContext;
use datafusion_distributed::NetworkBoundaryExt;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::messages::{from_batch, to_batch};
use super::stages::Job;
use super::step::Step;
use super::{Cluster, Plan, safety, scans};
use crate::load::{Query, Shape};

/// Makes `cluster` that of a session. `hooks` hear of workers that its queries go without.
pub(crate) fn install(cluster: Cluster, ctx: &SessionContext, hooks: Hooks) {
    let (cluster, state) = (Arc::new(cluster), ctx.state());
    let rule = UseCluster { cluster: Arc::clone(&cluster), hooks };
    let mut rules = state.physical_optimizers().to_vec();
    rules.retain(|other| other.name() != rule.name());
    rules.push(Arc::new(rule));
    let builder = SessionStateBuilder::new_from_existing(state).with_session_id(ctx.session_id());
    let mut state = builder.with_physical_optimizer_rules(rules).build();
    state.config_mut().set_extension(cluster);
    *ctx.state_ref().write() = state;
}

/// Puts a [`ClusterExec`] over each query that reads enough to keep two workers busy.
#[derive(Clone)]
struct UseCluster {
    cluster: Arc<Cluster>,
    hooks: Hooks,
}

impl UseCluster {
    fn over(&self, input: Plan) -> Plan {
        let properties = match input.properties().partitioning.partition_count() {
            1 => Arc::clone(input.properties()),
            _ => Arc::clone(CoalescePartitionsExec::new(Arc::clone(&input)).properties()),
        };
        Arc::new(ClusterExec {
            rule: self.clone(),
            input,
            properties,
            metrics: ExecutionPlanMetricsSet::new(),
        })
    }

    async fn job(&self, task: &TaskContext) -> Result<Job> {
        Job::new(&self.cluster, &self.cluster.roster.call(&self.hooks).await?, task)
    }

    async fn run(
        self,
        plan: Plan,
        task: Arc<TaskContext>,
        tasks: Count,
    ) -> Result<SendableRecordBatchStream> {
        if !safety::can_be_staged(&plan)? || !safety::can_travel(&plan, &task)? {
            return execute_stream(plan, task);
        }
        let mut job = self.job(&task).await?;
        let spread = job.spread(plan).await?;
        let head = if spread.tasks == 1 { spread.plan } else { spread.read_by(1)? };
        head.apply(|node| {
            tasks.add(node.as_network_boundary().map_or(0, |boundary| boundary.input_stage().task_count()));
            Ok(TreeNodeRecursion::Continue)
        })?;
        job.run(head)
    }
}

impl fmt::Debug for UseCluster {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl PhysicalOptimizerRule for UseCluster {
    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        let is_large = |bytes| bytes > self.cluster.bytes_per_task.get();
        if plan.exists(|node| Ok(node.is::<ClusterExec>()))?
            || !plan.exists(|node| Ok(scans::file_scan(node).map(scans::bytes).is_some_and(is_large)))?
        {
            return Ok(plan);
        }
        // Files are written here, where they can appear all at once or not at all.
        match plan.downcast_ref::<DataSinkExec>().map(|sink| self.over(Arc::clone(sink.input()))) {
            Some(rows) => datafusion::physical_plan::replace_children_if_necessary(plan, vec![rows]),
            None => Ok(self.over(plan)),
        }
    }

    fn name(&self) -> &str {
        "use_cluster"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// Runs its input on the workers that answer when it starts, as far as the input allows.
#[derive(Debug)]
struct ClusterExec {
    rule: UseCluster,
    input: Plan,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

/// The plan as it would be without a cluster.
pub(super) fn undivided(plan: &Plan) -> &Plan {
    plan.downcast_ref::<ClusterExec>().map_or(plan, |node| &node.input)
}

impl DisplayAs for ClusterExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        if format == DisplayFormatType::TreeRender { Ok(()) } else { f.write_str(self.name()) }
    }
}

impl ExecutionPlan for ClusterExec {
    fn name(&self) -> &str {
        "ClusterExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    fn maintains_input_order(&self) -> Vec<bool> {
        vec![self.input.properties().partitioning.partition_count() == 1]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut inputs: Vec<Plan>) -> Result<Plan> {
        Ok(self.rule.over(inputs.swap_remove(0)))
    }

    fn execute(&self, _: usize, task: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let tasks = MetricBuilder::new(&self.metrics).global_counter("worker_tasks");
        let batches = stream::once(self.rule.clone().run(Arc::clone(&self.input), task, tasks)).try_flatten();
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }

    fn child_stats_requests(&self, _: Option<usize>) -> Vec<ChildStats> {
        vec![ChildStats::At(None)]
    }

    fn statistics_from_inputs(
        &self,
        inputs: &[Arc<Statistics>],
        _: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        Ok(Arc::clone(&inputs[0]))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }
}

/// Measures a model on a query's rows where they are read, and merges the sums.
pub(crate) async fn evaluate(model: &Model, query: Query) -> crate::Result<Evaluation> {
    let Some(node) = query.plan.downcast_ref::<ClusterExec>() else { return query.evaluate(model).await };
    if !safety::can_travel(&node.input, &query.task)? {
        return query.evaluate(model).await;
    }
    let evaluation = model.evaluation(&query.schema())?;
    let mut job = node.rule.job(&query.task).await?;
    let spread = job.spread(Arc::clone(&node.input)).await?;
    let step = Evaluate { model: model.to_bytes().into(), shape: query.shape.divided(spread.tasks) };
    let tasks = spread.tasks;
    let mut parts = job.run(spread.then(Step::Evaluate(step)).read_by(1)?)?;
    for _ in 0..tasks {
        let part = parts.next().await.unwrap_or_else(|| exec_err!("a worker did not report its metrics"))?;
        evaluation.merge(&from_batch::<EvaluationSums>(&part)?);
    }
    Ok(evaluation)
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Evaluate {
    model: ByteBuf,
    shape: Shape,
}

impl Evaluate {
    pub fn execute(&self, input: &Plan, task: Arc<TaskContext>) -> BoxStream<'static, Result<RecordBatch>> {
        let (model, query) =
            (Model::from_bytes(&self.model), Query { plan: Arc::clone(input), task, shape: self.shape });
        let sums = async move { query.evaluate(&model?).await };
        stream::once(async { to_batch(&sums.await?.into_sums()) }).boxed()
    }
}
