//! The corrections to DataFusion without which a model would be given other values than a table holds.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::common::config::ConfigOptions;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Result, Statistics};
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfig, FileScanConfigBuilder};
use datafusion::datasource::source::DataSourceExec;
use datafusion::execution::SessionStateBuilder;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;

/// Keeps a session from changing the values that it reads. [`install`](crate::install) includes this.
pub fn protect_values(state: &mut SessionStateBuilder) {
    let options = state.config().get_or_insert_default().options_mut();
    // Beside a struct's field, it drops the computation of a column that is named after its input.
    options.optimizer.enable_leaf_expression_pushdown = false;
    // Spark's timestamps wrap around outside the years 1677 to 2262 if they are read as nanoseconds.
    options.execution.parquet.coerce_int96.get_or_insert_with(|| "us".into());

    let rules = &mut state.physical_optimizers().get_or_insert_default().rules;
    rules.retain(|rule| rule.name() != ForgetFloatBounds.name());
    rules.insert(0, Arc::new(ForgetFloatBounds));
}

/// Whether a Parquet footer's minimum and maximum may leave out values of this type, as they do NaN.
#[doc(hidden)]
pub fn escapes_bounds(data_type: &DataType) -> bool {
    match data_type {
        DataType::Dictionary(_, values) => escapes_bounds(values),
        DataType::Struct(fields) => fields.iter().any(|field| escapes_bounds(field.data_type())),
        other => other.is_floating(),
    }
}

/// DataFusion takes a column whose bounds are equal for a constant, and answers `max` from them.
#[derive(Debug)]
struct ForgetFloatBounds;

impl PhysicalOptimizerRule for ForgetFloatBounds {
    fn optimize(&self, plan: Arc<dyn ExecutionPlan>, _: &ConfigOptions) -> Result<Arc<dyn ExecutionPlan>> {
        plan.transform_up(|node| {
            let source = node.downcast_ref::<DataSourceExec>().map(DataSourceExec::data_source);
            let Some(scan) = source.and_then(|source| source.downcast_ref::<FileScanConfig>()) else {
                return Ok(Transformed::no(node));
            };
            // A folder's name gives a partition column's value exactly.
            let floats = float_columns(scan.file_source.table_schema().file_schema());
            if floats.is_empty() || scan.file_source.file_type() != "parquet" {
                return Ok(Transformed::no(node));
            }
            let groups = scan.file_groups.iter().map(|group| group_without_bounds(group, &floats)).collect();
            let scan = FileScanConfigBuilder::from(scan.clone())
                .with_file_groups(groups)
                .with_statistics(without_bounds(&scan.statistics(), &floats));
            Ok(Transformed::yes(DataSourceExec::from_data_source(scan.build()) as _))
        })
        .data()
    }

    fn name(&self) -> &str {
        "forget_float_bounds"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

fn float_columns(schema: &Schema) -> Vec<usize> {
    (0..schema.fields().len()).filter(|&i| escapes_bounds(schema.field(i).data_type())).collect()
}

fn group_without_bounds(group: &FileGroup, columns: &[usize]) -> FileGroup {
    let forget = |statistics: &Statistics| Arc::new(without_bounds(statistics, columns));
    let mut files = group.files().to_vec();
    for file in &mut files {
        file.statistics = file.statistics.as_deref().map(forget);
    }
    group
        .file_statistics(None)
        .map(forget)
        .into_iter()
        .fold(FileGroup::new(files), FileGroup::with_statistics)
}

fn without_bounds(statistics: &Statistics, columns: &[usize]) -> Statistics {
    let mut statistics = statistics.clone();
    for &i in columns {
        if let Some(column) = statistics.column_statistics.get_mut(i) {
            (column.min_value, column.max_value) = (Precision::Absent, Precision::Absent);
            column.distinct_count = Precision::Absent;
        }
    }
    statistics
}
