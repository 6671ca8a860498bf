//! Aggregates that score predictions against labels. The label comes first.
//!
//! A row whose label or prediction is missing (NULL or NaN) is skipped. With no rows the result is NULL.

mod pointwise;
mod ranking;

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Float64Type};
use datafusion::common::{Result, ScalarValue, exec_err, plan_err};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::format_state_name;
use datafusion::logical_expr::{Accumulator, AggregateUDF, AggregateUDFImpl, Signature, Volatility};
use datafusion::physical_expr::expressions::Literal;

use pointwise::{Loss, LossSums};
use ranking::{Ranking, ScoredRows};

/// The aggregates `roc_auc`, `pr_auc`, `log_loss`, `rmse`, `mae`, `r2` and `ndcg`.
pub fn metric_functions() -> Vec<AggregateUDF> {
    let metrics = [
        ("roc_auc", Metric::Ranking(Ranking::RocAuc)),
        ("pr_auc", Metric::Ranking(Ranking::PrAuc)),
        ("ndcg", Metric::Ranking(Ranking::Ndcg)),
        ("log_loss", Metric::Loss(Loss::Log)),
        ("rmse", Metric::Loss(Loss::Rmse)),
        ("mae", Metric::Loss(Loss::Mae)),
        ("r2", Metric::Loss(Loss::R2)),
    ];
    let signature = Signature::user_defined(Volatility::Immutable);
    metrics.map(|(name, metric)| MetricFunction { name, metric, signature: signature.clone() }.into()).into()
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Metric {
    Loss(Loss),
    Ranking(Ranking),
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct MetricFunction {
    name: &'static str,
    metric: Metric,
    signature: Signature,
}

impl AggregateUDFImpl for MetricFunction {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        let name = self.name;
        let coerced = match (self.metric, types) {
            (_, [_, _]) => vec![DataType::Float64; 2],
            (Metric::Ranking(Ranking::Ndcg), [_, _, k]) if k.is_integer() => {
                vec![DataType::Float64, DataType::Float64, DataType::Int64]
            }
            (Metric::Ranking(Ranking::Ndcg), _) => {
                return plan_err!("ndcg takes a label, a score and an integer k");
            }
            _ => return plan_err!("{name} takes a label and a prediction"),
        };
        match types.iter().find(|data_type| !is_number(data_type)) {
            Some(other) => plan_err!("{name} takes numbers or booleans, not {other}"),
            None => Ok(coerced),
        }
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Float64)
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        if args.is_distinct {
            return plan_err!("{} does not take DISTINCT", self.name);
        }
        Ok(match self.metric {
            Metric::Loss(loss) => Box::new(LossSums::new(loss)),
            Metric::Ranking(ranking) => Box::new(ScoredRows::new(self.name, ranking, cutoff(&args)?)),
        })
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        let (parts, data_type): (&[&str], _) = match self.metric {
            Metric::Loss(_) => (&LossSums::STATE, DataType::Float64),
            Metric::Ranking(_) => (&ScoredRows::STATE, DataType::new_large_list(DataType::Float64, true)),
        };
        let field = |part| Arc::new(Field::new(format_state_name(args.name, part), data_type.clone(), true));
        Ok(parts.iter().copied().map(field).collect())
    }
}

fn is_number(data_type: &DataType) -> bool {
    match data_type {
        DataType::Dictionary(_, values) => is_number(values),
        other => other.is_numeric() || matches!(other, DataType::Boolean | DataType::Null),
    }
}

/// How many of the best-scored rows count: the third argument, or all.
fn cutoff(args: &AccumulatorArgs) -> Result<usize> {
    let Some(k) = args.exprs.get(2) else { return Ok(usize::MAX) };
    match k.downcast_ref::<Literal>().map(Literal::value) {
        Some(&ScalarValue::Int64(Some(k))) if k >= 1 => Ok(usize::try_from(k).unwrap_or(usize::MAX)),
        _ => plan_err!("ndcg's k must be a constant of at least 1, not {k}"),
    }
}

/// The (label, prediction) of each row that has both.
fn complete_rows(columns: &[ArrayRef]) -> impl Iterator<Item = (f64, f64)> {
    let numbers = |index: usize| columns[index].as_primitive::<Float64Type>().iter();
    numbers(0)
        .zip(numbers(1))
        .filter_map(|(label, prediction)| label.zip(prediction))
        .filter(|(label, prediction)| !label.is_nan() && !prediction.is_nan())
}

fn check_binary(function: &str, label: f64) -> Result<()> {
    if label != 0.0 && label != 1.0 {
        return exec_err!("{function} takes a boolean or 0/1 label as its first argument, but found {label}");
    }
    Ok(())
}
