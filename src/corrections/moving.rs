//! Sums, means, variances and regressions of floats over a window that slides.
//!
//! DataFusion subtracts the values that leave the window. So one NaN spoils every later row, and one huge value
//! takes the digits of its neighbours with it. Here nothing is subtracted: the window is a queue of two stacks.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::datatypes::{DataType, Float64Type};
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, Signature, TypeSignature, Volatility,
    WindowFunctionDefinition,
};

const PREFIX: &str = "bowyer_moving_";

/// Each is named after the aggregate that it stands in for.
const STATISTICS: [(&str, Statistic); 17] = [
    ("bowyer_moving_sum", |m| Some(m.sums[Y])),
    ("bowyer_moving_avg", |m| Some(m.mean(Y))),
    ("bowyer_moving_var", |m| m.of_sample(m.squares[Y])),
    ("bowyer_moving_var_pop", |m| Some(m.squares[Y] / m.count)),
    ("bowyer_moving_stddev", |m| m.of_sample(m.squares[Y]).map(f64::sqrt)),
    ("bowyer_moving_stddev_pop", |m| Some((m.squares[Y] / m.count).sqrt())),
    ("bowyer_moving_covar_samp", |m| m.of_sample(m.products)),
    ("bowyer_moving_covar_pop", |m| Some(m.products / m.count)),
    ("bowyer_moving_corr", |m| m.correlation()),
    ("bowyer_moving_regr_r2", |m| m.correlation().map(|r| r * r)),
    ("bowyer_moving_regr_slope", |m| m.slope()),
    ("bowyer_moving_regr_intercept", |m| m.slope().map(|slope| m.mean(Y) - slope * m.mean(X))),
    ("bowyer_moving_regr_avgx", |m| Some(m.mean(X))),
    ("bowyer_moving_regr_avgy", |m| Some(m.mean(Y))),
    ("bowyer_moving_regr_sxx", |m| Some(m.squares[X])),
    ("bowyer_moving_regr_syy", |m| Some(m.squares[Y])),
    ("bowyer_moving_regr_sxy", |m| Some(m.products)),
];

/// The first argument and the last, which may be the same.
const Y: usize = 0;
const X: usize = 1;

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
    let signature = Signature::one_of(
        [1, 2].map(|count| TypeSignature::Exact(vec![DataType::Float64; count])).into(),
        Volatility::Immutable,
    );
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
    sums: [f64; 2],
    /// The sums of the squared distances from the means.
    squares: [f64; 2],
    /// The sum of the products of both distances.
    products: f64,
}

impl Moments {
    fn of(pair: [f64; 2]) -> Self {
        let squares = pair.map(|value| if value.is_finite() { 0.0 } else { f64::NAN });
        Self { count: 1.0, sums: pair, squares, products: squares[Y] + squares[X] }
    }

    fn mean(self, axis: usize) -> f64 {
        self.sums[axis] / self.count
    }

    fn of_sample(self, sum: f64) -> Option<f64> {
        (self.count > 1.0).then(|| sum / (self.count - 1.0))
    }

    /// Equal values leave a spread of about the rounding error of their mean.
    fn varies(self, axis: usize) -> bool {
        let rounding = self.count * (4.0 * f64::EPSILON * self.mean(axis)).powi(2);
        self.squares[axis].is_nan() || self.squares[axis] > rounding
    }

    fn slope(self) -> Option<f64> {
        self.varies(X).then(|| self.products / self.squares[X])
    }

    fn correlation(self) -> Option<f64> {
        (self.varies(Y) && self.varies(X))
            .then(|| self.products / self.squares[Y].sqrt() / self.squares[X].sqrt())
    }

    /// The pairwise update of Chan, Golub and LeVeque.
    fn merge(self, other: Self) -> Self {
        if self.count == 0.0 || other.count == 0.0 {
            return if self.count == 0.0 { other } else { self };
        }
        let count = self.count + other.count;
        let (gaps, weight) =
            ([Y, X].map(|axis| self.mean(axis) - other.mean(axis)), self.count * other.count / count);
        Self {
            count,
            sums: [Y, X].map(|axis| self.sums[axis] + other.sums[axis]),
            squares: [Y, X]
                .map(|axis| self.squares[axis] + other.squares[axis] + gaps[axis].powi(2) * weight),
            products: self.products + other.products + gaps[Y] * gaps[X] * weight,
        }
    }
}

/// The rows in which no argument is NULL.
fn pairs(columns: &[ArrayRef]) -> impl Iterator<Item = [f64; 2]> {
    let [y, x] = [0, columns.len() - 1].map(|i| columns[i].as_primitive::<Float64Type>());
    y.iter().zip(x).filter_map(|(y, x)| Some([y?, x?]))
}

#[derive(Debug)]
struct Window {
    statistic: Statistic,
    /// The oldest value comes last. Each entry covers its value and those before it in this stack.
    older: Vec<Moments>,
    newer: Vec<[f64; 2]>,
    all_newer: Moments,
}

impl Window {
    fn all_older(&self) -> Moments {
        self.older.last().copied().unwrap_or_default()
    }
}

impl Accumulator for Window {
    fn update_batch(&mut self, columns: &[ArrayRef]) -> Result<()> {
        for value in pairs(columns) {
            self.newer.push(value);
            self.all_newer = self.all_newer.merge(Moments::of(value));
        }
        Ok(())
    }

    fn retract_batch(&mut self, columns: &[ArrayRef]) -> Result<()> {
        for _ in pairs(columns) {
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
            + self.newer.capacity() * size_of::<[f64; 2]>()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        plan_err!("a moving statistic needs OVER")
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        self.state().map(drop)
    }
}
