//! Turning scores into what users ask for.

use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, StructArray, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::{DataType, Field, Fields};

use super::Model;
use crate::Result;
use crate::encode::Classes;
use crate::error::refuse;
use crate::objective::Link;

/// A kind of prediction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Output {
    /// The class, in the label's type, or the value on the label's scale.
    Prediction,
    /// The probability of the positive class, or else a struct with that of each class.
    Probability,
    /// The raw score; past two classes, a struct with that of each class.
    Margin,
    /// Exact SHAP values that sum to the margin, as `{bias, features}`; past two classes, one such for each.
    Contributions,
    /// The node that the row reaches in each tree.
    Leaves,
}

impl Output {
    /// Every kind.
    pub const ALL: [Self; 5] =
        [Self::Prediction, Self::Probability, Self::Margin, Self::Contributions, Self::Leaves];

    /// The name of the SQL function.
    pub fn function_name(self) -> &'static str {
        match self {
            Self::Prediction => "predict",
            Self::Probability => "predict_proba",
            Self::Margin => "predict_margin",
            Self::Contributions => "predict_contrib",
            Self::Leaves => "predict_leaf",
        }
    }
}

impl Model {
    /// The type of `output`, or an error if this model has no such output.
    pub fn output_type(&self, output: Output) -> Result<DataType> {
        let no_scores = vec![Vec::new(); self.forest().base.len().max(1)];
        let no_rows = match output {
            Output::Contributions => self.contributions(&[]),
            Output::Leaves => self.leaves(&[]),
            _ => self.present(output, &no_scores),
        };
        Ok(no_rows?.data_type().clone())
    }

    pub(super) fn present(&self, output: Output, scores: &[Vec<f32>]) -> Result<ArrayRef> {
        let target = &self.contents().target;
        let (Some(classes), Some(values)) = (&target.classes, &self.shared.classes) else {
            if output == Output::Probability {
                refuse!(
                    Unsupported,
                    "predict_proba needs a classifier, and this model's task is {}: use predict",
                    self.task()
                );
            }
            let link =
                if output == Output::Margin { Link::Identity } else { self.contents().objective.link() };
            return Ok(doubles(scores[0].iter().map(|&score| link.value(target.center + f64::from(score)))));
        };
        let rows = 0..scores[0].len();
        if classes.len() == 2 {
            let margins = rows.map(|row| {
                f64::from(scores.get(1).map_or(scores[0][row], |second| second[row] - scores[0][row]))
            });
            let probabilities =
                |sign: f64| doubles(margins.clone().map(|margin| Link::Logit.value(sign * margin)));
            return Ok(match output {
                Output::Prediction => take(
                    values,
                    &UInt32Array::from_iter_values(margins.map(|margin| (margin > 0.0).into())),
                    None,
                )?,
                Output::Probability if classes.has_positive => probabilities(1.0),
                Output::Probability => by_class(classes, vec![probabilities(-1.0), probabilities(1.0)]),
                _ => doubles(margins),
            });
        }
        let best = |row: usize| {
            (1..scores.len())
                .fold(0, |best, class| if scores[class][row] > scores[best][row] { class } else { best })
        };
        Ok(match output {
            Output::Prediction => {
                take(values, &UInt32Array::from_iter_values(rows.map(|row| best(row) as u32)), None)?
            }
            Output::Probability => {
                let tops = Vec::from_iter(rows.clone().map(|row| f64::from(scores[best(row)][row])));
                let odds = |scores: &Vec<f32>| {
                    Vec::from_iter(
                        scores.iter().zip(&tops).map(|(&score, top)| libm::exp(f64::from(score) - top)),
                    )
                };
                let odds = Vec::from_iter(scores.iter().map(odds));
                let totals = Vec::from_iter(rows.map(|row| odds.iter().map(|odds| odds[row]).sum::<f64>()));
                by_class(
                    classes,
                    odds.iter()
                        .map(|odds| doubles(odds.iter().zip(&totals).map(|(odds, total)| odds / total)))
                        .collect(),
                )
            }
            _ => by_class(
                classes,
                scores.iter().map(|scores| doubles(scores.iter().map(|&score| score.into()))).collect(),
            ),
        })
    }
}

fn doubles(values: impl Iterator<Item = f64>) -> ArrayRef {
    Arc::new(Float64Array::from_iter_values(values))
}

pub(super) fn by_class(classes: &Classes, columns: Vec<ArrayRef>) -> ArrayRef {
    let field = |(class, column): (usize, &ArrayRef)| {
        Field::new(classes.text(class), column.data_type().clone(), false)
    };
    Arc::new(StructArray::new(Fields::from_iter(columns.iter().enumerate().map(field)), columns, None))
}
