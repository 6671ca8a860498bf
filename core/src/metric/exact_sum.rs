//! A sum of floats that does not depend on their order.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::objective::CHUNK;

/// Each term is cut to 36 significant bits, and added as an integer to the total for its group of
/// 16 exponents. Nothing is rounded after that, whatever the range of the terms.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct ExactSum(BTreeMap<u8, i128>);

const FRACTION_BITS: u32 = 35;

impl ExactSum {
    /// Adds at most [`CHUNK`] terms.
    #[inline(always)]
    pub fn add(&mut self, terms: impl ExactSizeIterator<Item = f64>) {
        let count = terms.len();
        assert!(count <= CHUNK);
        // A term's group goes in the low byte, under its integer of at most 52 bits.
        let mut words = [0i64; CHUNK];
        let (mut lowest, mut highest) = (u32::MAX, 0);
        for (word, term) in words.iter_mut().zip(terms) {
            let bits = term.to_bits();
            let exponent = (bits >> 52) & 0x7ff;
            let significand =
                (bits >> (52 - FRACTION_BITS)) & ((1 << FRACTION_BITS) - 1) | 1 << FRACTION_BITS;
            let size = if exponent == 0 { 0 } else { (significand << (exponent % 16)) as i64 };
            let group = (exponent / 16) as u32;
            *word = (if term < 0.0 { -size } else { size }) << 8 | i64::from(group);
            lowest = lowest.min(if exponent == 0 { u32::MAX } else { group });
            highest = highest.max(group);
        }
        for group in lowest..=highest {
            let mut total = 0i64;
            for &word in &words[..count] {
                total += if word & 255 == i64::from(group) { word >> 8 } else { 0 };
            }
            *self.0.entry(group as u8).or_default() += i128::from(total);
        }
    }

    pub fn merge(&mut self, other: &Self) {
        other.0.iter().for_each(|(&group, total)| *self.0.entry(group).or_default() += total);
    }

    pub fn value(&self) -> f64 {
        let unit = |group: u8| 16 * i32::from(group) - 1023 - FRACTION_BITS as i32;
        self.0.iter().fold(0.0, |sum, (&group, &total)| sum + libm::scalbn(total as f64, unit(group)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn small_terms_survive_beside_huge_ones_in_any_order() {
        let mut terms = vec![1e30, 0.0, -1e30, 2.5e-8];
        terms.extend((1..=1000).map(f64::from));
        let sum = |chunk: usize, terms: &[f64]| {
            let mut sum = ExactSum::default();
            terms.chunks(chunk).for_each(|terms| sum.add(terms.iter().copied()));
            sum.value()
        };
        let forward = sum(CHUNK, &terms);
        terms.reverse();
        assert_eq!(forward, sum(7, &terms));
        assert!((forward - 500_500.000_000_025).abs() < 1e-9);
    }
}
