//! Metrics of an ordering.

/// The area under the ROC curve. `steps` gives the positive and the negative weight at each
/// distinct score, highest score first. `None` unless both classes occur.
pub fn roc_auc(steps: impl Iterator<Item = (f64, f64)>) -> Option<f64> {
    let (mut positives, mut negatives, mut area) = (0.0, 0.0, 0.0);
    for (positive, negative) in steps {
        area += negative * (positives + positive / 2.0);
        positives += positive;
        negatives += negative;
    }
    (positives > 0.0 && negatives > 0.0).then(|| area / (positives * negatives))
}

/// The area under the precision-recall curve, as average precision. `steps` are as for
/// [`roc_auc`]. `None` without positives.
pub fn pr_auc(steps: impl Iterator<Item = (f64, f64)>) -> Option<f64> {
    let (mut positives, mut all, mut area) = (0.0, 0.0, 0.0);
    for (positive, negative) in steps {
        positives += positive;
        all += positive + negative;
        if positive > 0.0 {
            area += positive * positives / all;
        }
    }
    (positives > 0.0).then(|| area / positives)
}

/// One query's NDCG at `k`, with the gain 2^label - 1. Rows with equal scores share their mean
/// gain, and a query with nothing relevant counts 1.
pub fn ndcg(label_and_score: &mut [(f64, f64)], k: usize) -> f64 {
    let gain = |row: &(f64, f64)| libm::exp2(row.0) - 1.0;
    let discount = |rank: usize| 1.0 / libm::log2(rank as f64 + 2.0);
    label_and_score.sort_unstable_by(|a, b| b.0.total_cmp(&a.0));
    let ideal: f64 =
        label_and_score.iter().take(k).enumerate().map(|(rank, row)| gain(row) * discount(rank)).sum();
    if ideal <= 0.0 {
        return 1.0;
    }
    label_and_score.sort_by(|a, b| (b.1 + 0.0).total_cmp(&(a.1 + 0.0)));
    let (mut rank, mut found) = (0, 0.0);
    for tie in label_and_score.chunk_by(|a, b| a.1 == b.1) {
        if rank >= k {
            break;
        }
        let discounts: f64 = (rank..k.min(rank + tie.len())).map(discount).sum();
        found += discounts * tie.iter().map(gain).sum::<f64>() / tie.len() as f64;
        rank += tie.len();
    }
    found / ideal
}
