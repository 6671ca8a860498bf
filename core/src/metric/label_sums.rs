//! Weighted sums over labels, which give base scores and the denominators of metrics.

use serde::{Deserialize, Serialize};

use super::ExactSum;
use crate::kernels::vectorized;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct LabelSums {
    /// Rows with a positive weight.
    pub rows: u64,
    weight: ExactSum,
    sum: ExactSum,
    squares: ExactSum,
    class_weights: Vec<ExactSum>,
}

impl LabelSums {
    pub fn new(classes: Option<usize>) -> Self {
        Self { class_weights: vec![ExactSum::default(); classes.unwrap_or(0)], ..Self::default() }
    }

    /// Adds at most a chunk of rows.
    pub fn add(&mut self, labels: &[f32], weights: &[f32]) {
        let rows = labels.iter().zip(weights).map(|(&label, &weight)| (f64::from(label), f64::from(weight)));
        vectorized(
            #[inline(always)]
            || {
                self.rows += rows.clone().filter(|row| row.1 > 0.0).count() as u64;
                self.weight.add(rows.clone().map(|(_, weight)| weight));
                if self.class_weights.is_empty() {
                    self.sum.add(rows.clone().map(|(label, weight)| weight * label));
                    self.squares.add(rows.clone().map(|(label, weight)| weight * label * label));
                }
                for (class, sum) in self.class_weights.iter_mut().enumerate() {
                    sum.add(
                        rows.clone().map(|(label, weight)| if label == class as f64 { weight } else { 0.0 }),
                    );
                }
            },
        );
    }

    pub fn merge(&mut self, other: &Self) {
        self.rows += other.rows;
        self.weight.merge(&other.weight);
        self.sum.merge(&other.sum);
        self.squares.merge(&other.squares);
        self.class_weights.iter_mut().zip(&other.class_weights).for_each(|(sum, other)| sum.merge(other));
    }

    pub fn weight(&self) -> f64 {
        self.weight.value()
    }

    pub fn mean(&self) -> f64 {
        self.sum.value() / self.weight()
    }

    pub fn variance(&self) -> f64 {
        self.squares.value() / self.weight() - self.mean() * self.mean()
    }

    pub fn classes(&self) -> usize {
        self.class_weights.len()
    }

    pub fn class_share(&self, class: usize) -> f64 {
        self.class_weights[class].value() / self.weight()
    }
}
