//! What may run on a worker, and what may be divided among several. Left to itself, the engine would
//! divide nodes that must see all of their rows, and give wrong results with no error.

use bowyer_udfs::BoundPredict;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{Result, utils::memory::get_record_batch_memory_size};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::datasource::source::DataSourceExec;
use datafusion::execution::TaskContext;
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::{ExecutionPlanProperties, Partitioning};
use datafusion_distributed::BroadcastExec;

use super::{Plan, codec, scans};

/// The most of a table in memory that travels inside a plan.
const MOST_INLINE_BYTES: usize = 16 << 20;

/// Nodes that treat each row by itself, so that even their one partition may be divided.
const ROW_WISE: &[&str] =
    &["CooperativeExec", "DataSourceExec", "FilterExec", "ProjectionExec", "RepartitionExec", "UnnestExec"];

/// Nodes whose partitions may be on different workers, or which the engine keeps together where they may not.
const PARTITION_WISE: &[&str] = &[
    "AggregateExec",
    "BoundedWindowAggExec",
    "CoalescePartitionsExec",
    "CrossJoinExec",
    "GlobalLimitExec",
    "HashJoinExec",
    "InterleaveExec",
    "LocalLimitExec",
    "NestedLoopJoinExec",
    "SortExec",
    "SortExec(TopK)",
    "SortMergeJoinExec",
    "SortPreservingMergeExec",
    "UnionExec",
    "WindowAggExec",
];

/// Leaves beside `DataSourceExec` that give their rows each time they are planned and run.
const REPEATABLE: &[&str] = &["EmptyExec", "LazyMemoryExec", "PlaceholderRowExec", "WorkTableExec"];

/// Whether a worker can run the plan, and would get the same rows from it.
pub(super) fn can_travel(plan: &Plan, task: &TaskContext) -> Result<bool> {
    Ok(!plan.exists(|node| Ok(must_stay(node)))? && codec::round_trips(plan, task))
}

fn must_stay(node: &Plan) -> bool {
    let Some(source) = node.downcast_ref::<DataSourceExec>() else { return false };
    if let Some(table) = source.data_source().downcast_ref::<MemorySourceConfig>() {
        let bytes: usize = table.partitions().iter().flatten().map(get_record_batch_memory_size).sum();
        return bytes > MOST_INLINE_BYTES;
    }
    // The encoding drops these without a word.
    scans::file_scan(node).is_some_and(|scan| {
        scan.file_source.file_type() == "arrow_stream"
            || scan.expr_adapter_factory.is_some()
            || scans::files(scan).any(|file| !file.extensions.is_empty())
    })
}

/// Whether the plan may be cut into stages at all.
pub(super) fn can_be_staged(plan: &Plan) -> Result<bool> {
    let is_known =
        |node: &Plan| [ROW_WISE, PARTITION_WISE, REPEATABLE].iter().any(|names| names.contains(&node.name()));
    Ok(!plan.exists(|node| Ok(!is_known(node) || is_unfit_shuffle(node)?))?)
}

/// Between workers a shuffle keeps no order, and its keys travel without their models.
fn is_unfit_shuffle(node: &Plan) -> Result<bool> {
    let Some(Partitioning::Hash(keys, _)) = node.downcast_ref().map(RepartitionExec::partitioning) else {
        return Ok(false);
    };
    let predicts = |part: &dyn PhysicalExpr| {
        let call = part.downcast_ref::<ScalarFunctionExpr>();
        call.is_some_and(|call| call.fun().inner().downcast_ref::<BoundPredict>().is_some())
    };
    let is_ordered = node.output_ordering().is_some();
    keys.iter()
        .try_fold(is_ordered, |found, key| Ok(found || key.exists(|part| Ok(predicts(part.as_ref())))?))
}

/// DataFusion relies on a single partition to hold all rows, in their order: it then plans no exchange
/// beneath a limit, an aggregate or a window.
pub(super) fn needs_one_task(node: &Plan) -> bool {
    // Above a broadcast, every task has all rows.
    if matches!(node.children()[..], [input] if input.is::<BroadcastExec>()) {
        return node.fetch().is_some();
    }
    let is_whole = node.output_partitioning().partition_count() == 1
        && (!ROW_WISE.contains(&node.name()) || node.fetch().is_some() || node.output_ordering().is_some());
    is_whole || scans::file_scan(node).is_some_and(|scan| scan.output_partitioning.is_some())
}

/// Whether a second run might go on where the first one stopped.
pub(super) fn may_read_a_stream(plan: &Plan) -> Result<bool> {
    plan.exists(|node| {
        Ok(node.children().is_empty() && !node.is::<DataSourceExec>() && !REPEATABLE.contains(&node.name()))
    })
}
