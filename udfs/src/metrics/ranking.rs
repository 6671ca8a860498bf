//! Metrics that depend on the order of the scores, and so keep every row.

use std::sync::Arc;

use bowyer_core::metric;
use datafusion::arrow::array::{ArrayRef, AsArray, Float64Array};
use datafusion::common::utils::SingleRowListArrayBuilder;
use datafusion::common::{Result, ScalarValue, exec_err};
use datafusion::logical_expr::Accumulator;

use super::{check_binary, complete_rows};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Ranking {
    RocAuc,
    PrAuc,
    Ndcg,
}

#[derive(Debug)]
pub(super) struct ScoredRows {
    function: &'static str,
    ranking: Ranking,
    cutoff: usize,
    /// (label, score)
    rows: Vec<(f64, f64)>,
}

impl ScoredRows {
    pub const STATE: [&str; 2] = ["labels", "scores"];

    pub fn new(function: &'static str, ranking: Ranking, cutoff: usize) -> Self {
        Self { function, ranking, cutoff, rows: Vec::new() }
    }

    /// The numbers of positive and negative rows at each distinct score, highest score first.
    fn steps(&mut self) -> impl Iterator<Item = (f64, f64)> {
        self.rows.sort_unstable_by(|a, b| b.1.total_cmp(&a.1));
        self.rows.chunk_by(|a, b| a.1 == b.1).map(|tied| {
            let positives: f64 = tied.iter().map(|(label, _)| label).sum();
            (positives, tied.len() as f64 - positives)
        })
    }
}

impl Accumulator for ScoredRows {
    fn update_batch(&mut self, columns: &[ArrayRef]) -> Result<()> {
        for (label, score) in complete_rows(columns) {
            if self.ranking != Ranking::Ndcg {
                check_binary(self.function, label)?;
            } else if label < 0.0 || label.exp2().is_infinite() {
                return exec_err!(
                    "ndcg takes a relevance from 0 to 1023 as its first argument, but found {label}"
                );
            }
            self.rows.push((label, score));
        }
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        let lists = |part: usize| states[part].as_list::<i64>().iter().flatten();
        for (labels, scores) in lists(0).zip(lists(1)) {
            self.rows.extend(complete_rows(&[labels, scores]));
        }
        Ok(())
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        let list = |part: fn(&(f64, f64)) -> f64| {
            let values = Float64Array::from_iter_values(self.rows.iter().map(part));
            SingleRowListArrayBuilder::new(Arc::new(values)).build_large_list_scalar()
        };
        Ok(vec![list(|row| row.0), list(|row| row.1)])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        Ok(ScalarValue::Float64(match self.ranking {
            _ if self.rows.is_empty() => None,
            Ranking::RocAuc => metric::roc_auc(self.steps()),
            Ranking::PrAuc => metric::pr_auc(self.steps()),
            Ranking::Ndcg => Some(metric::ndcg(&mut self.rows, self.cutoff)),
        }))
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.rows.capacity() * size_of::<(f64, f64)>()
    }
}
