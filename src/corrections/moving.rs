//! Sums, means and variances of floats over a window that slides.
//!
//! DataFusion subtracts the values that leave the window. So one NaN spoils every later row, and one huge value
//! takes the digits of its neighbours with it. Here nothing is subtracted: the window is a queue of two stacks.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::datatypes::{DataType, Float64Type};
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, Signature, Volatility, WindowFunctionDefinition,
};

const PREFIX: &str = "bowyer_moving_";

/// Each is named after the aggregate that it stands in for.
const STATISTICS: [(&str, Statistic); 6] = [
    ("bowyer_moving_sum", |moments| Some(moments.sum)),
    ("bowyer_moving_avg", |moments| Some(moments.mean())),
    ("bowyer_moving_var", |moments| moments.variance(1.0)),
    ("bowyer_moving_var_pop", |moments| moments.variance(0.0)),
    ("bowyer_moving_stddev", |moments| moments.variance(1.0).map(f64::sqrt)),
    ("bowyer_moving_stddev_pop", |moments| moments.variance(0.0).map(f64::sqrt)),
];

type Statistic = fn(Moments) -> Option<f64>;

pub(super) fn functions() -> impl Iterator<Item = Arc<AggregateUDF>> {
    (0..STATISTICS.len()).map(function)
}

pub(super) fn in_place_of(call: &WindowFunction) -> Option<Arc<AggregateUDF>> {
    let WindowFunctionDefinition::AggregateUDF(stock) = &call.fun else { return None };
    // A frame that starts at the first row only grows.
    let slides = !call.params.window_frame.is_ever_expanding() && !call.params.distinct;
    let statistic = STATISTICS.iter().position(|(name, _)| name.strip_prefix(PREFIX) == Some(stock.name()));
    statistic.filter(|_| slides).map(function)
}

fn function(statistic: usize) -> Arc<AggregateUDF> {
    let signature = Signature::exact(vec![DataType::Float64], Volatility::Immutable);
    Arc::new(Moving { statistic, signature }.into())
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Moving {
    statistic: usize,
    signature: Signature,
}

impl AggregateUDFImpl for Moving {
    fn name(&self) -> &str {
        STATISTICS[self.statistic].0
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Float64)
    }

    fn accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        let statistic = STATISTICS[self.statistic].1;
        Ok(Box::new(Window {
            statistic,
            older: Vec::new(),
            newer: Vec::new(),
            all_newer: Moments::default(),
        }))
    }
}

#[derive(Debug, Clone, Copy, Default)]
struct Moments {
    count: f64,
    sum: f64,
    /// The sum of the squared distances from the mean.
    squares: f64,
}

impl Moments {
    fn of(value: f64) -> Self {
        Self { count: 1.0, sum: value, squares: if value.is_finite() { 0.0 } else { f64::NAN } }
    }

    fn mean(self) -> f64 {
        self.sum / self.count
    }

    fn variance(self, lost_degrees: f64) -> Option<f64> {
        (self.count > lost_degrees).then(|| self.squares / (self.count - lost_degrees))
    }

    /// The pairwise update of Chan, Golub and LeVeque.
    fn merge(self, other: Self) -> Self {
        if self.count == 0.0 || other.count == 0.0 {
            return if self.count == 0.0 { other } else { self };
        }
        let (count, gap) = (self.count + other.count, self.mean() - other.mean());
        let squares = self.squares + other.squares + gap * gap * self.count * other.count / count;
        Self { count, sum: self.sum + other.sum, squares }
    }
}

#[derive(Debug)]
struct Window {
    statistic: Statistic,
    /// The oldest value comes last. Each entry covers its value and those before it in this stack.
    older: Vec<Moments>,
    newer: Vec<f64>,
    all_newer: Moments,
}

impl Window {
    fn all_older(&self) -> Moments {
        self.older.last().copied().unwrap_or_default()
    }
}

impl Accumulator for Window {
    fn update_batch(&mut self, columns: &[ArrayRef]) -> Result<()> {
        for value in columns[0].as_primitive::<Float64Type>().iter().flatten() {
            self.newer.push(value);
            self.all_newer = self.all_newer.merge(Moments::of(value));
        }
        Ok(())
    }

    fn retract_batch(&mut self, columns: &[ArrayRef]) -> Result<()> {
        for _ in columns[0].null_count()..columns[0].len() {
            if self.older.is_empty() {
                while let Some(value) = self.newer.pop() {
                    self.older.push(Moments::of(value).merge(self.all_older()));
                }
                self.all_newer = Moments::default();
            }
            self.older.pop();
        }
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let moments = Some(self.all_older().merge(self.all_newer)).filter(|moments| moments.count > 0.0);
        Ok(moments.and_then(self.statistic).into())
    }

    fn size(&self) -> usize {
        size_of::<Self>()
            + self.older.capacity() * size_of::<Moments>()
            + self.newer.capacity() * size_of::<f64>()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        plan_err!("a moving statistic needs OVER")
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        self.state().map(drop)
    }
}
