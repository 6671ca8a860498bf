//! `sum` of integers. DataFusion's would wrap around, so it is given decimals, and only the total must fit.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, BooleanArray};
use datafusion::arrow::compute::{CastOptions, cast_with_options};
use datafusion::arrow::datatypes::{DataType, Decimal128Type, Field, FieldRef, Int64Type, UInt64Type};
use datafusion::common::{Result, ScalarValue};
use datafusion::functions_aggregate::sum::{Sum, sum_udaf};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, EmitTo, GroupsAccumulator, ReversedUDAF, Signature,
    Volatility,
};

const WIDE: DataType = DataType::Decimal128(38, 0);

pub(super) fn function() -> Arc<AggregateUDF> {
    let integers = vec![DataType::Int64, DataType::UInt64];
    Arc::new(ExactSum(Signature::uniform(1, integers, Volatility::Immutable)).into())
}

pub(super) fn in_place_of(stock: &AggregateUDF, argument: &DataType) -> Option<Arc<AggregateUDF>> {
    (stock.inner().is::<Sum>() && matches!(argument, DataType::Int64 | DataType::UInt64)).then(function)
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct ExactSum(Signature);

fn wide_field() -> FieldRef {
    Field::new("sum", WIDE, true).into()
}

fn widened<A>(
    call: AccumulatorArgs,
    create: fn(&AggregateUDF, AccumulatorArgs) -> Result<A>,
) -> Result<Box<Widened<A>>> {
    let (data_type, expr_fields) = (call.return_type().clone(), &[wide_field()]);
    let stock = create(&sum_udaf(), AccumulatorArgs { return_field: wide_field(), expr_fields, ..call })?;
    Ok(Box::new(Widened { stock, data_type }))
}

impl AggregateUDFImpl for ExactSum {
    fn name(&self) -> &str {
        "bowyer_integer_sum"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        Ok(arguments[0].clone())
    }

    fn state_fields(&self, call: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        sum_udaf().state_fields(StateFieldsArgs {
            return_field: wide_field(),
            input_fields: &[wide_field()],
            ..call
        })
    }

    fn accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(widened(call, AggregateUDF::accumulator)?)
    }

    fn create_sliding_accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        // DataFusion has this one only for `BIGINT`.
        if call.is_distinct {
            return sum_udaf().create_sliding_accumulator(call);
        }
        Ok(widened(call, AggregateUDF::create_sliding_accumulator)?)
    }

    fn groups_accumulator_supported(&self, call: AccumulatorArgs) -> bool {
        !call.is_distinct
    }

    fn create_groups_accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(widened(call, AggregateUDF::create_groups_accumulator)?)
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }

    fn reverse_expr(&self) -> ReversedUDAF {
        ReversedUDAF::Identical
    }
}

#[derive(Debug)]
struct Widened<A> {
    stock: A,
    data_type: DataType,
}

fn as_decimals(values: &[ArrayRef]) -> [ArrayRef; 1] {
    let decimals = match values[0].as_primitive_opt::<Int64Type>() {
        Some(signed) => signed.unary::<_, Decimal128Type>(i128::from),
        None => values[0].as_primitive::<UInt64Type>().unary(i128::from),
    };
    [Arc::new(decimals.with_data_type(WIDE))]
}

impl Accumulator for Widened<Box<dyn Accumulator>> {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.stock.update_batch(&as_decimals(values))
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.stock.retract_batch(&as_decimals(values))
    }

    fn supports_retract_batch(&self) -> bool {
        self.stock.supports_retract_batch()
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        // A window asks at every row, and a cast would make an array each time.
        Ok(match (self.stock.evaluate()?, &self.data_type) {
            (ScalarValue::Decimal128(Some(total), ..), DataType::Int64)
                if let Ok(total) = i64::try_from(total) =>
            {
                total.into()
            }
            (total, data_type) => total.cast_to(data_type)?,
        })
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.stock.state()
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.stock.merge_batch(states)
    }

    fn size(&self) -> usize {
        self.stock.size()
    }
}

impl GroupsAccumulator for Widened<Box<dyn GroupsAccumulator>> {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        count: usize,
    ) -> Result<()> {
        self.stock.update_batch(&as_decimals(values), groups, filter, count)
    }

    fn convert_to_state(&self, values: &[ArrayRef], filter: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        self.stock.convert_to_state(&as_decimals(values), filter)
    }

    fn evaluate(&mut self, groups: EmitTo) -> Result<ArrayRef> {
        let strict = CastOptions { safe: false, ..CastOptions::default() };
        Ok(cast_with_options(&self.stock.evaluate(groups)?, &self.data_type, &strict)?)
    }

    fn state(&mut self, groups: EmitTo) -> Result<Vec<ArrayRef>> {
        self.stock.state(groups)
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], count: usize) -> Result<()> {
        self.stock.merge_batch(states, groups, count)
    }

    fn size(&self) -> usize {
        self.stock.size()
    }
}
