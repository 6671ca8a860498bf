//! Cuts plans into stages, and runs those on workers.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::{Result, internal_err};
use datafusion::execution::context::QueryPlanner;
use datafusion::execution::{SendableRecordBatchStream, SessionState, SessionStateBuilder, TaskContext};
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::{ExecutionPlan, replace_children_if_necessary};
use datafusion_distributed::{
    BroadcastExec, DesiredTaskCountEvent, DesiredTaskCountEventResponse as TaskCount, DistributedExec,
    DistributedExt, NetworkBoundary, NetworkCoalesceExec, RouteTasksEvent, RouteTasksEventResponse,
    ScaleUpLeafNodeEvent, ScaleUpLeafNodeEventResponse, SessionStateBuilderExt, Stage, WorkerResolver,
};
use url::Url;
use uuid::Uuid;

use super::codec::Codec;
use super::links::STREAM_WINDOW;
use super::step::{Step, StepExec};
use super::{Cluster, Plan, large_lists, safety, scans};

/// A plan whose rows come from several tasks together. It may have further stages beneath it.
pub(super) struct Spread {
    pub plan: Plan,
    pub tasks: usize,
}

impl Spread {
    pub fn then(self, step: Step) -> Self {
        Self { plan: step.over([self.plan]), tasks: self.tasks }
    }

    /// Makes this a stage on workers, even if it is one task. Each of `readers` gets a share of its tasks.
    pub fn read_by(self, readers: usize) -> Result<Plan> {
        let boundary = NetworkCoalesceExec::try_new(self.plan, self.tasks, readers)?;
        let Stage::Local(mut stage) = boundary.input_stage().clone() else {
            return internal_err!("a new stage is already running");
        };
        stage.query_id = Uuid::new_v4();
        Ok(boundary.with_input_stage(Stage::Local(stage))?)
    }
}

/// Changes the rows that a task gives. The engine swaps an exchange at the top, which must stay there.
pub(super) fn map_task_output(top: Plan, change: impl FnOnce(Plan) -> Result<Plan>) -> Result<Plan> {
    if top.is::<RepartitionExec>() || top.is::<BroadcastExec>() {
        let rows = change(Arc::clone(top.children()[0]))?;
        return replace_children_if_necessary(top, vec![rows]);
    }
    change(top)
}

/// One run of one plan on the workers that answered.
pub(super) struct Job {
    /// The user's settings and functions, with the engine's additions.
    task: Arc<TaskContext>,
    planner: SessionState,
}

impl Job {
    pub fn new(cluster: &Cluster, workers: &[Url], task: &TaskContext) -> Result<Self> {
        let (bytes_per_task, workers) = (cluster.bytes_per_task.get(), Workers(workers.into()));
        let planner = SessionStateBuilder::new()
            .with_config(task.session_config().clone().with_create_default_catalog_and_schema(false))
            .with_runtime_env(task.runtime_env())
            .with_query_planner(Arc::new(Planned))
            .with_distributed_planner()
            .with_distributed_worker_resolver(workers.clone())
            .with_distributed_channel_resolver(cluster.roster.links.clone())
            .with_distributed_user_codec(Codec)
            .with_distributed_compression(None)?
            .with_distributed_metrics_collection(false)?
            .with_distributed_worker_connection_buffer_budget_bytes(STREAM_WINDOW as usize)?
            .with_distributed_desired_task_count_handler(move |event: DesiredTaskCountEvent| {
                if safety::needs_one_task(event.plan) {
                    return Some(Ok(TaskCount::maximum(1)));
                }
                let tasks = scans::bytes(scans::file_scan(event.plan)?).div_ceil(bytes_per_task);
                Some(Ok(TaskCount::desired(tasks.clamp(1, u32::MAX.into()) as usize)))
            })
            .with_distributed_scale_up_leaf_node_handler(|event: ScaleUpLeafNodeEvent| {
                let divided = scans::divide(event.plan, scans::file_scan(event.plan)?, event.task_count);
                Some(divided.map(ScaleUpLeafNodeEventResponse::new))
            })
            .with_distributed_route_tasks_handler(move |event: RouteTasksEvent| {
                Some(Ok(workers.route(&event)))
            })
            .with_distributed_work_unit_feed(|node: &StepExec| match &node.step {
                Step::Orders(orders) => Some(orders.feed()),
                _ => None,
            })
            .build();
        let task = Arc::new(TaskContext::new(
            task.task_id(),
            task.session_id(),
            planner.config().clone(),
            task.scalar_functions().clone(),
            task.higher_order_functions().clone(),
            task.aggregate_functions().clone(),
            task.window_functions().clone(),
            task.runtime_env(),
        ));
        Ok(Self { task, planner })
    }

    /// Divides a plan that can travel among as many workers as its files merit and its nodes allow.
    pub async fn spread(&mut self, plan: Plan) -> Result<Spread> {
        if !safety::can_be_staged(&plan)? {
            return Ok(Spread { plan, tasks: 1 });
        }
        let gathered: Plan = Arc::new(CoalescePartitionsExec::new(Arc::clone(&plan)));
        self.planner.config_mut().set_extension(Arc::new(gathered));
        let nothing = LogicalPlanBuilder::empty(false).build()?;
        let staged = self.planner.query_planner().create_physical_plan(&nothing, &self.planner).await?;
        if !staged.is::<DistributedExec>() {
            return Ok(Spread { plan, tasks: 1 });
        }
        let top = staged.children()[0].children()[0];
        Ok(match top.downcast_ref::<NetworkCoalesceExec>().map(NetworkBoundary::input_stage) {
            Some(Stage::Local(stage)) => Spread { plan: Arc::clone(&stage.plan), tasks: stage.tasks },
            _ => Spread { plan: Arc::clone(top), tasks: 1 },
        })
    }

    /// Runs `head` here, and the stages beneath it on workers. Dropping the stream cancels them all.
    pub fn run(self, head: Plan) -> Result<SendableRecordBatchStream> {
        let head = large_lists::protect(head)?;
        DistributedExec::new(Arc::new(CoalescePartitionsExec::new(head))).execute(0, self.task)
    }
}

#[derive(Clone)]
struct Workers(Arc<[Url]>);

impl Workers {
    fn route(&self, stage: &RouteTasksEvent) -> RouteTasksEventResponse {
        let first =
            if let Some(Step::Sum { first_worker }) = Step::of(stage.plan) { *first_worker } else { 0 };
        RouteTasksEventResponse::new(
            self.0.iter().cycle().skip(first).take(stage.task_count).cloned().collect(),
        )
    }
}

impl WorkerResolver for Workers {
    fn get_urls(&self) -> Result<Vec<Url>> {
        Ok(self.0.to_vec())
    }
}

/// Hands the engine the plan in the session's settings. It takes plans only from another planner.
#[derive(Debug)]
struct Planned;

#[async_trait]
impl QueryPlanner for Planned {
    async fn create_physical_plan(&self, _: &LogicalPlan, session: &dyn Session) -> Result<Plan> {
        let plan = session.config().get_extension::<Plan>();
        plan.map_or_else(|| internal_err!("no plan to divide"), |plan| Ok(Arc::clone(&*plan)))
    }
}
