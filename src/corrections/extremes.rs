//! `min` and `max` of floats by group, in the order in which floats sort.
//!
//! In DataFusion's own, a NaN replaces the extreme and the next value replaces the NaN, so the result depends on
//! the order of the rows. And a group of infinities gives the largest finite float.

use std::sync::Arc;

use datafusion::arrow::array::ArrowNativeTypeOp;
use datafusion::arrow::datatypes::{ArrowPrimitiveType, DataType, Float16Type, Float32Type, Float64Type};
use datafusion::common::{Result, plan_err};
use datafusion::functions_aggregate::min_max::{Max, MaxAccumulator, Min, MinAccumulator};
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, GroupsAccumulator, Signature, Volatility,
};
use datafusion_functions_aggregate_common::aggregate::groups_accumulator::prim_op::PrimitiveGroupsAccumulator;

pub(super) fn functions() -> impl Iterator<Item = Arc<AggregateUDF>> {
    [false, true].into_iter().map(function)
}

pub(super) fn in_place_of(stock: &AggregateUDF) -> Option<Arc<AggregateUDF>> {
    let is_max = stock.inner().is::<Max>();
    (is_max || stock.inner().is::<Min>()).then(|| function(is_max))
}

fn function(is_max: bool) -> Arc<AggregateUDF> {
    let floats = vec![DataType::Float16, DataType::Float32, DataType::Float64];
    Arc::new(Extreme { is_max, signature: Signature::uniform(1, floats, Volatility::Immutable) }.into())
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Extreme {
    is_max: bool,
    signature: Signature,
}

impl Extreme {
    fn by_group<T: ArrowPrimitiveType + Send>(&self) -> Box<dyn GroupsAccumulator> {
        let is_max = self.is_max;
        let keep = move |extreme: &mut T::Native, value: T::Native| {
            if value.is_gt(*extreme) == is_max {
                *extreme = value;
            }
        };
        let start = if is_max { T::Native::MIN_TOTAL_ORDER } else { T::Native::MAX_TOTAL_ORDER };
        Box::new(PrimitiveGroupsAccumulator::<T, _>::new(&T::DATA_TYPE, keep).with_starting_value(start))
    }
}

impl AggregateUDFImpl for Extreme {
    fn name(&self) -> &str {
        if self.is_max { "bowyer_float_max" } else { "bowyer_float_min" }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        Ok(arguments[0].clone())
    }

    fn accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(match self.is_max {
            true => Box::new(MaxAccumulator::try_new(call.return_type())?),
            false => Box::new(MinAccumulator::try_new(call.return_type())?),
        })
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs) -> bool {
        true
    }

    fn create_groups_accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(match call.return_type() {
            DataType::Float16 => self.by_group::<Float16Type>(),
            DataType::Float32 => self.by_group::<Float32Type>(),
            DataType::Float64 => self.by_group::<Float64Type>(),
            other => return plan_err!("{} takes floats, not {other}", self.name()),
        })
    }
}
