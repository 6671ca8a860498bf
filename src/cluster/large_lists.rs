//! Arrow Flight 59 sends a large list under the type of an ordinary one, which garbles its offsets
//! without an error. So large lists cross the network as ordinary ones.

use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef};
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{CastExpr, Column};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::replace_children_if_necessary;
use datafusion_distributed::NetworkBoundaryExt;

use super::Plan;
use super::stages::map_task_output;

/// Narrows the lists beneath each boundary between stages, and widens them again above it.
pub(super) fn protect(plan: Plan) -> Result<Plan> {
    plan.transform_up(|node| {
        let schema = node.schema();
        if !node.is_network_boundary() || schema.fields().iter().all(|field| narrow_field(field) == *field) {
            return Ok(Transformed::no(node));
        }
        let stage = map_task_output(Arc::clone(node.children()[0]), narrow)?;
        let boundary = replace_children_if_necessary(node, vec![stage])?;
        cast_changed_columns(boundary, Arc::clone).map(Transformed::yes)
    })
    .data()
}

/// The same rows, with no large list in their types.
pub(super) fn narrow(plan: Plan) -> Result<Plan> {
    if plan.schema().fields().iter().all(|field| narrow_field(field) == *field) {
        return Ok(plan);
    }
    cast_changed_columns(plan, narrow_field)
}

/// Casts each column that has a large list in its declared type to the `target` of that type.
fn cast_changed_columns(plan: Plan, target: fn(&FieldRef) -> FieldRef) -> Result<Plan> {
    let schema = plan.schema();
    let columns = schema.fields().iter().enumerate().map(|(position, field)| {
        let mut column: Arc<dyn PhysicalExpr> = Arc::new(Column::new(field.name(), position));
        if narrow_field(field) != *field {
            column = Arc::new(CastExpr::new(column, target(field).data_type().clone(), None));
        }
        (column, field.name().clone())
    });
    Ok(Arc::new(ProjectionExec::try_new(columns, plan)?))
}

fn narrow_field(field: &FieldRef) -> FieldRef {
    use DataType::*;
    let narrowed = match field.data_type() {
        List(item) | LargeList(item) => List(narrow_field(item)),
        ListView(item) => ListView(narrow_field(item)),
        LargeListView(item) => LargeListView(narrow_field(item)),
        FixedSizeList(item, length) => FixedSizeList(narrow_field(item), *length),
        Struct(fields) => Struct(fields.iter().map(narrow_field).collect()),
        Map(entries, is_sorted) => Map(narrow_field(entries), *is_sorted),
        RunEndEncoded(ends, values) => RunEndEncoded(Arc::clone(ends), narrow_field(values)),
        Union(fields, mode) => {
            Union(fields.iter().map(|(id, field)| (id, narrow_field(field))).collect(), *mode)
        }
        _ => return Arc::clone(field),
    };
    Arc::new(field.as_ref().clone().with_data_type(narrowed))
}
