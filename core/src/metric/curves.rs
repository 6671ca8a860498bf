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
