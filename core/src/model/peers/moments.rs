//! The size of a forest's scores beside their spread, estimated from its leaves.

/// Scores this many times their spread lose digits that matter when they are added up as `f32`.
pub(super) const FAR_FROM_ZERO: f64 = 64.0;

#[derive(Clone, Copy, Default)]
pub(super) struct Moments {
    pub mean: f64,
    variance: f64,
}

impl Moments {
    /// Of one tree, from each leaf's value and cover.
    pub fn of_leaves(leaves: impl Iterator<Item = (f64, f32)>) -> Self {
        // Distances from the first leaf keep their digits when they are squared.
        let (mut first, mut total, mut sum, mut squares) = (None, 0.0, 0.0, 0.0);
        for (value, cover) in leaves {
            let distance = value - *first.get_or_insert(value);
            let cover = f64::from(cover.clamp(f32::MIN_POSITIVE, f32::MAX));
            total += cover;
            sum += cover * distance;
            squares += cover * distance * distance;
        }
        let shift = sum / total;
        Self { mean: first.unwrap_or(0.0) + shift, variance: (squares / total - shift * shift).max(0.0) }
    }

    /// Of a sum of trees, as if they were independent. Boosted trees tend to agree, so their spread is larger.
    pub fn of_sum(trees: impl Iterator<Item = Self>) -> Self {
        trees.fold(Self::default(), |sum, tree| Self {
            mean: sum.mean + tree.mean,
            variance: sum.variance + tree.variance,
        })
    }

    pub fn spread(self) -> f64 {
        self.variance.sqrt()
    }
}
