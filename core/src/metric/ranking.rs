//! Metrics of one group's ordering. Rows with equal scores count as if in random order.

use std::sync::LazyLock;

use super::Metric;

/// What a label is worth in NDCG.
pub(crate) fn gain(label: f64) -> f64 {
    if label == f64::from(label as u8 % 32) {
        f64::from((1u32 << label as u8) - 1)
    } else {
        libm::exp2(label) - 1.0
    }
}

/// What a rank, counted from 0, is worth in NDCG.
pub(crate) fn discount(rank: usize) -> f64 {
    fn compute(rank: usize) -> f64 {
        1.0 / libm::log2(rank as f64 + 2.0)
    }
    static FIRST: LazyLock<Vec<f64>> = LazyLock::new(|| (0..2048).map(compute).collect());
    FIRST.get(rank).copied().unwrap_or_else(|| compute(rank))
}

/// One query's NDCG at `k`, with the gain 2^label - 1. Rows with equal scores share their mean
/// gain, and a query with nothing relevant counts 1.
pub fn ndcg(label_and_score: &mut [(f64, f64)], k: usize) -> f64 {
    label_and_score.sort_unstable_by(|a, b| b.0.total_cmp(&a.0));
    let ideal = ideal_gain(label_and_score.iter().map(|row| row.0).take(k));
    label_and_score.sort_by(|a, b| (b.1 + 0.0).total_cmp(&(a.1 + 0.0)));
    let ties = label_and_score.chunk_by(|a, b| a.1 == b.1);
    share_of_ideal(ties.map(|tie| (tie.len(), tie.iter().map(|row| gain(row.0)).sum())), k, ideal)
}

fn ideal_gain(best_labels: impl Iterator<Item = f64>) -> f64 {
    best_labels.enumerate().map(|(rank, label)| gain(label) * discount(rank)).sum()
}

/// `ties` gives the size and the total gain of each run of equal scores.
fn share_of_ideal(ties: impl Iterator<Item = (usize, f64)>, k: usize, ideal: f64) -> f64 {
    let (mut rank, mut found) = (0, 0.0);
    for (size, gains) in ties {
        found += (rank..k.min(rank + size)).map(discount).sum::<f64>() * gains / size as f64;
        rank += size;
        if rank >= k {
            break;
        }
    }
    if ideal > 0.0 { found / ideal } else { 1.0 }
}

/// A group's rows, ranked by score.
pub(crate) struct Ranking<'a> {
    /// Descending.
    pub labels: &'a [f32],
    pub scores: &'a [f32],
    /// Each is a score's place in descending order, above its row.
    order: &'a [u64],
}

impl<'a> Ranking<'a> {
    pub fn new(labels: &'a [f32], scores: &'a [f32], order: &'a mut Vec<u64>) -> Self {
        order.clear();
        let key = |(row, &score): (usize, &f32)| {
            u64::from(!crate::kernels::math::ordinal(score)) << 32 | row as u64
        };
        order.extend(scores.iter().enumerate().map(key));
        order.sort_unstable();
        Self { labels, scores, order }
    }

    /// The rows from the highest score down.
    pub fn rows(&self) -> impl Iterator<Item = usize> {
        self.order.iter().map(|&key| key as u32 as usize)
    }

    pub fn ideal_gain(&self, k: usize) -> f64 {
        ideal_gain(self.labels.iter().map(|&label| label.into()).take(k))
    }

    fn ties(&self, worth: impl Fn(f64) -> f64) -> impl Iterator<Item = (usize, f64)> {
        self.order.chunk_by(|a, b| a >> 32 == b >> 32).map(move |tie| {
            (tie.len(), tie.iter().map(|&key| worth(self.labels[key as u32 as usize].into())).sum())
        })
    }

    pub fn measure(&self, metric: Metric) -> f64 {
        let k = metric.cutoff().unwrap_or(usize::MAX);
        match metric {
            Metric::Map(_) => self.average_precision(k),
            _ => share_of_ideal(self.ties(gain), k, self.ideal_gain(k)),
        }
    }

    /// Labels above 0 are relevant, and a group with none counts 1.
    fn average_precision(&self, k: usize) -> f64 {
        let (mut rank, mut hits, mut precisions) = (0, 0.0, 0.0);
        for (size, relevant) in self.ties(|label| f64::from(label > 0.0)) {
            // Given that one place in a tie holds a relevant row, the chance that another does.
            let others = (relevant - 1.0) / (size.max(2) - 1) as f64;
            for place in 0..size.min(k - rank) {
                precisions +=
                    relevant / size as f64 * (hits + 1.0 + place as f64 * others) / (rank + place + 1) as f64;
            }
            (rank, hits) = (rank + size, hits + relevant);
            if rank >= k {
                break;
            }
        }
        match self.labels.partition_point(|&label| label > 0.0) {
            0 => 1.0,
            relevant => precisions / relevant.min(k) as f64,
        }
    }
}
