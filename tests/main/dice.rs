//! Choices that follow from a seed.

use crate::support::noise;

/// Dice for `usual` cases, or `BOWYER_FUZZ` times as many, from the case `BOWYER_SEED` on.
pub fn cases(usual: usize) -> impl Iterator<Item = Dice> {
    let number = |name, default| std::env::var(name).map_or(default, |number| number.parse().unwrap());
    (number("BOWYER_SEED", 0)..).take(usual * number("BOWYER_FUZZ", 1)).map(|case| Dice { case, throws: 0 })
}

pub struct Dice {
    pub case: usize,
    throws: u64,
}

impl Dice {
    pub fn below(&mut self, bound: usize) -> usize {
        self.throws += 1;
        (noise(self.case, self.throws) * bound as f64) as usize
    }

    pub fn one_in(&mut self, count: usize) -> bool {
        self.below(count) == 0
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    pub fn shuffle<T>(&mut self, items: &mut [T]) {
        (1..items.len()).for_each(|i| items.swap(i, self.below(i + 1)));
    }
}
