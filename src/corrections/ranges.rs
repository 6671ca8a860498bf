//! A `RANGE` that ends before its row holds, for a NULL key, all rows with that key.
//!
//! DataFusion's streaming window answers without waiting for the later ones, so such a window sees whole partitions.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::logical_expr::{WindowFrameBound, WindowFrameUnits};
use datafusion::physical_plan::InputOrderMode;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};

use super::Plan;

pub(super) fn await_peers(plan: Plan) -> Result<Plan> {
    plan.transform_up(|node| {
        let Some(window) = node.downcast_ref::<BoundedWindowAggExec>() else {
            return Ok(Transformed::no(node));
        };
        let mut frames = window.window_expr().iter().map(|call| call.get_window_frame());
        if window.input_order_mode != InputOrderMode::Sorted
            || !frames.any(|frame| {
                frame.units == WindowFrameUnits::Range
                    && matches!(frame.end_bound, WindowFrameBound::Preceding(_))
            })
        {
            return Ok(Transformed::no(node));
        }
        let is_partitioned = !window.partition_keys().is_empty();
        let whole = WindowAggExec::try_new(
            window.window_expr().to_vec(),
            Arc::clone(window.input()),
            is_partitioned,
        )?;
        Ok(Transformed::yes(Arc::new(whole) as Plan))
    })
    .data()
}
