//! Metrics that are sums over rows.

use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::datatypes::Float64Type;
use datafusion::common::{Result, ScalarValue, exec_err};
use datafusion::logical_expr::Accumulator;

use super::{check_binary, complete_rows};

/// Keeps the log loss of a confident, wrong prediction finite.
const LEAST_PROBABILITY: f64 = 1e-15;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Loss {
    Log,
    Rmse,
    Mae,
    R2,
}

impl Loss {
    fn of_row(self, label: f64, prediction: f64) -> Result<f64> {
        match self {
            Self::Rmse | Self::R2 => Ok((label - prediction).powi(2)),
            Self::Mae => Ok((label - prediction).abs()),
            Self::Log => {
                check_binary("log_loss", label)?;
                if !(0.0..=1.0).contains(&prediction) {
                    return exec_err!("log_loss takes a probability from 0 to 1, but found {prediction}");
                }
                let of_label = if label == 1.0 { prediction } else { 1.0 - prediction };
                Ok(-of_label.max(LEAST_PROBABILITY).ln())
            }
        }
    }
}

#[derive(Debug)]
pub(super) struct LossSums {
    loss: Loss,
    rows: f64,
    total: f64,
    label_mean: f64,
    /// The sum of squared distances from `label_mean`. A sum of plain squares would cancel for large labels.
    label_spread: f64,
}

impl LossSums {
    pub const STATE: [&str; 4] = ["rows", "total", "label_mean", "label_spread"];

    pub fn new(loss: Loss) -> Self {
        Self { loss, rows: 0.0, total: 0.0, label_mean: 0.0, label_spread: 0.0 }
    }

    fn absorb(&mut self, [rows, total, label_mean, label_spread]: [f64; 4]) {
        if self.loss == Loss::R2 && rows > 0.0 {
            let (shift, share) = (label_mean - self.label_mean, rows / (self.rows + rows));
            self.label_spread += label_spread + shift * shift * self.rows * share;
            self.label_mean += shift * share;
        }
        self.rows += rows;
        self.total += total;
    }
}

impl Accumulator for LossSums {
    fn update_batch(&mut self, columns: &[ArrayRef]) -> Result<()> {
        for (label, prediction) in complete_rows(columns) {
            self.absorb([1.0, self.loss.of_row(label, prediction)?, label, 0.0]);
        }
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        for row in 0..states[0].len() {
            self.absorb(std::array::from_fn(|part| states[part].as_primitive::<Float64Type>().value(row)));
        }
        Ok(())
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok([self.rows, self.total, self.label_mean, self.label_spread].map(ScalarValue::from).into())
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let mean = (self.rows > 0.0).then(|| self.total / self.rows);
        Ok(ScalarValue::Float64(match self.loss {
            Loss::Log | Loss::Mae => mean,
            Loss::Rmse => mean.map(f64::sqrt),
            Loss::R2 => (self.label_spread != 0.0).then(|| 1.0 - self.total / self.label_spread),
        }))
    }

    fn size(&self) -> usize {
        size_of::<Self>()
    }
}
