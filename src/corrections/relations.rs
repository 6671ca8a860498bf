//! The clauses after a table's name, which DataFusion parses and ignores.

use datafusion::common::{Result, not_impl_err, plan_err};
use datafusion::functions::math::expr_fn::random;
use datafusion::logical_expr::planner::{
    PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder, lit};
use datafusion::sql::sqlparser::ast::{
    TableFactor, TableSample, TableSampleKind, TableSampleModifier, TableSampleUnit,
};

/// Carries out `TABLESAMPLE`, and refuses the others.
#[derive(Debug)]
pub(super) struct TableClauses;

impl RelationPlanner for TableClauses {
    fn plan_relation(
        &self,
        mut table: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        if let Some(clause) = ignored_clause(&table) {
            return not_impl_err!("{clause} is not supported");
        }
        let (TableFactor::Table { sample, .. } | TableFactor::Derived { sample, .. }) = &mut table else {
            return Ok(RelationPlanning::Original(table.into()));
        };
        let Some(TableSampleKind::BeforeTableAlias(sample) | TableSampleKind::AfterTableAlias(sample)) =
            sample.take()
        else {
            return Ok(RelationPlanning::Original(table.into()));
        };
        let plan = draw(context.plan(table)?, &sample)?;
        Ok(RelationPlanning::Planned(PlannedRelation::new(plan, None).into()))
    }
}

fn ignored_clause(table: &TableFactor) -> Option<&'static str> {
    use TableFactor::{Derived, Function, Table};
    Some(match table {
        Table { with_ordinality: true, .. } | Function { with_ordinality: true, .. } => "WITH ORDINALITY",
        Table { version: Some(_), .. } => "A table's earlier version",
        Table { partitions, .. } if !partitions.is_empty() => "PARTITION after a table",
        Table { json_path: Some(_), .. } => "A path after a table",
        Table { args: Some(arguments), .. } if arguments.settings.is_some() => "SETTINGS",
        Table { alias: Some(alias), .. } | Derived { alias: Some(alias), .. }
            if alias.at.is_some() || alias.columns.iter().any(|column| column.data_type.is_some()) =>
        {
            "A type or AT in a table's alias"
        }
        _ => return None,
    })
}

/// Every method draws single rows, which is at least as even as drawing blocks.
fn draw(rows: LogicalPlan, sample: &TableSample) -> Result<LogicalPlan> {
    let TableSample { modifier, name: _, quantity: Some(quantity), seed: None, bucket: None, offset: None } =
        sample
    else {
        return not_impl_err!(
            "{sample} is not supported. For the same rows each time, filter on a hash of a key, \
             as in WHERE md5(id::text) < '1'"
        );
    };
    // SAMPLE 0.1 is a share in one dialect and a percentage in another.
    if *modifier == TableSampleModifier::Sample && !quantity.parenthesized && quantity.unit.is_none() {
        return plan_err!("{sample} needs a unit: PERCENT or ROWS");
    }
    let (rows, size) = (LogicalPlanBuilder::from(rows), quantity.value.to_string());
    match quantity.unit {
        Some(TableSampleUnit::Rows) if let Ok(count) = size.parse() => {
            rows.sort([random().sort(true, false)])?.limit(0, Some(count))?.build()
        }
        Some(TableSampleUnit::Percent) | None if let Ok(percent @ 0.0..=100.0) = size.parse::<f64>() => {
            rows.filter(random().lt(lit(percent / 100.0)))?.build()
        }
        _ => plan_err!("{sample} needs a percentage from 0 to 100, or a whole number of ROWS"),
    }
}
