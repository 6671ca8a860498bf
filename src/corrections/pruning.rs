//! Keeps Parquet scans from skipping row groups and pages by statistics that leave values out.

use std::sync::Arc;

use bowyer_udfs::escapes_bounds;
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::datasource::physical_plan::{FileSource, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::physical_expr::expressions::{case, lit};
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{PhysicalExpr, conjunction, split_conjunction};

use super::Plan;

/// Puts each condition that statistics cannot decide inside a `CASE`, which pruning does not look into.
/// The scan still applies it to rows, if it was set to.
pub(super) fn hide_unprunable(plan: Plan) -> Result<Plan> {
    plan.transform_up(|node| {
        let scan = node.downcast_ref::<DataSourceExec>();
        let Some((config, source)) = scan.and_then(|scan| scan.downcast_to_file_source::<ParquetSource>())
        else {
            return Ok(Transformed::no(node));
        };
        let schema = source.table_schema().file_schema();
        // The filters of joins and top-k sorts would prune even where pruning is turned off.
        let is_unprunable = |condition: &Arc<dyn PhysicalExpr>| {
            let escapes =
                |name| schema.field_with_name(name).is_ok_and(|field| escapes_bounds(field.data_type()));
            !source.table_parquet_options().global.pruning
                || collect_columns(condition).iter().any(|column| escapes(column.name()))
        };
        let filter = source.filter();
        let conditions = filter.as_ref().map(split_conjunction).unwrap_or_default();
        if !conditions.iter().copied().any(is_unprunable) {
            return Ok(Transformed::no(node));
        }
        let conditions = conditions.into_iter().cloned().map(|condition| match is_unprunable(&condition) {
            true => case(None, vec![(condition, lit(true))], None),
            false => Ok(condition),
        });
        let mut config = config.clone();
        config.file_source =
            Arc::new(source.with_predicate(conjunction(conditions.collect::<Result<Vec<_>>>()?)));
        Ok(Transformed::yes(DataSourceExec::from_data_source(config) as _))
    })
    .data()
}
