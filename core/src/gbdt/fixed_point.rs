//! Gradients as integers, so that their sums do not depend on order.
//!
//! Each tree's unit is a power of two, chosen from the spread of all rows' gradients. Usually a
//! gradient and a hessian share one 64-bit word. When that would round ordinary rows away, each
//! gets a word of its own.

use std::ops::{Add, AddAssign, Sub};

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::error::refuse;
use crate::kernels::math::{larger, smaller, to_integer};
use crate::kernels::vectorized;
use crate::objective::{CHUNK, Gradient};

/// Sums of gradients and of hessians. Both stay below 2^51, however many rows there are.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, bytemuck::Pod, bytemuck::Zeroable,
)]
#[repr(C)]
pub(super) struct Sum {
    pub gradient: i64,
    pub hessian: i64,
}

impl Sum {
    /// Itself or zero, without a branch.
    #[inline(always)]
    pub fn only_if(self, condition: bool) -> Self {
        let mask = -i64::from(condition);
        Self { gradient: self.gradient & mask, hessian: self.hessian & mask }
    }
}

impl Add for Sum {
    type Output = Self;

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        Self { gradient: self.gradient + other.gradient, hessian: self.hessian + other.hessian }
    }
}

impl Sub for Sum {
    type Output = Self;

    #[inline(always)]
    fn sub(self, other: Self) -> Self {
        Self { gradient: self.gradient - other.gradient, hessian: self.hessian - other.hessian }
    }
}

impl AddAssign for Sum {
    #[inline(always)]
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl std::iter::Sum for Sum {
    #[inline(always)]
    fn sum<I: Iterator<Item = Self>>(sums: I) -> Self {
        sums.fold(Self::default(), Add::add)
    }
}

/// The mean of the sizes that share an exponent, as a share of their ceiling.
const TYPICAL: f64 = 0.7;

/// How many rows' gradients, and how many rows' hessians, have each `f32` exponent.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Magnitudes([Vec<u64>; 2]);

impl Default for Magnitudes {
    fn default() -> Self {
        Self([vec![0; 256], vec![0; 256]])
    }
}

impl Magnitudes {
    /// Counts at most a chunk of rows. Sizes under `negligible` times the weight count as that.
    pub fn add(&mut self, gradients: &[Gradient], weights: &[f32], negligible: f32) {
        vectorized(
            #[inline(always)]
            || {
                let (mut first, mut second) = ([0u8; CHUNK], [0u8; CHUNK]);
                for ((first, second), (&[gradient, hessian], weight)) in
                    first.iter_mut().zip(&mut second).zip(gradients.iter().zip(weights))
                {
                    *first = (larger(negligible * weight, gradient.abs()).to_bits() >> 23) as u8;
                    *second = (larger(negligible * weight, hessian.abs()).to_bits() >> 23) as u8;
                }
                count_nonzero(&first, &mut self.0[0]);
                count_nonzero(&second, &mut self.0[1]);
            },
        );
    }

    pub fn merge(&mut self, other: &Self) {
        self.0.iter_mut().flatten().zip(other.0.iter().flatten()).for_each(|(own, other)| *own += other);
    }

    /// How many rows have a hessian, and roughly the total size of the gradients and of the hessians.
    pub fn totals(&self) -> (f64, [f64; 2]) {
        (
            self.0[1].iter().sum::<u64>() as f64,
            self.0.each_ref().map(|counts| TYPICAL * total_ceiling(counts)),
        )
    }

    /// Roughly the sum of the gradients' squares.
    pub fn squared_gradients(&self) -> f64 {
        self.gradient_sizes().map(|(size, rows)| rows * size * size).sum()
    }

    /// Each typical size of a gradient, ascending, with how many rows have about that size.
    pub fn gradient_sizes(&self) -> impl Iterator<Item = (f64, f64)> + Clone {
        let occurring = self.0[0].iter().enumerate().filter(|(_, count)| **count > 0);
        occurring.map(|(exponent, &count)| (TYPICAL * ceiling(exponent), count as f64))
    }

    pub fn scale(&self) -> Result<Scale> {
        if self.0.iter().any(|counts| counts[255] > 0) {
            refuse!(Data, "training diverged, and some gradients are no longer finite: lower learning_rate");
        }
        let [gradient, hessian] = self.0.each_ref().map(|counts| scales(counts));
        Ok(match (gradient.0, hessian.0) {
            (Some(gradient), Some(hessian)) => Scale { gradient, hessian, packed: true },
            _ => Scale { gradient: gradient.1, hessian: hessian.1, packed: false },
        })
    }
}

/// Few exponents occur, so a vector pass for each is quicker than a scalar count.
#[inline(always)]
fn count_nonzero(exponents: &[u8; CHUNK], counts: &mut [u64]) {
    let (mut below_least, mut greatest) = (u8::MAX, 0);
    for &exponent in exponents {
        below_least = smaller(exponent.wrapping_sub(1), below_least);
        greatest = larger(exponent, greatest);
    }
    for below in below_least..greatest {
        // Opaque, or the compiler would widen every lane to the loop's counter.
        let (exponent, mut lanes) = (std::hint::black_box(below + 1), [0u8; 64]);
        for exponents in exponents.as_chunks::<64>().0 {
            for lane in 0..64 {
                lanes[lane] += u8::from(exponents[lane] == exponent);
            }
        }
        counts[usize::from(exponent)] += u64::from(lanes.iter().map(|&count| u32::from(count)).sum::<u32>());
    }
}

/// The least size that is too large for an `f32` exponent.
fn ceiling(exponent: usize) -> f64 {
    f64::from_bits((exponent as u64 + 1023 - 126) << 52)
}

fn total_ceiling(counts: &[u64]) -> f64 {
    counts.iter().enumerate().map(|(exponent, &count)| count as f64 * ceiling(exponent)).sum()
}

/// The units per 1.0 for half a word, if that is enough, and for a whole word.
fn scales(counts: &[u64]) -> (Option<f64>, f64) {
    let Some(greatest) = counts.iter().rposition(|&count| count > 0) else { return (Some(1.0), 1.0) };

    let rows: u64 = counts.iter().sum();
    let total = total_ceiling(counts);
    let mut smaller_rows = 0;
    let small = counts.iter().position(|count| {
        smaller_rows += count;
        smaller_rows > rows / 1000
    });
    let power_of_two = |x: f64| libm::scalbn(1.0, libm::ilogb(x));
    let whole = power_of_two(2f64.powi(50) / total);
    // A mean of 2^16 units lets a whole block be added before half a word can overflow.
    let half = |bits| {
        power_of_two((2f64.powi(bits) * rows as f64 / total).min(2f64.powi(29) / ceiling(greatest)))
            .min(whole)
    };
    let resolves_small_rows = |scale: &f64| scale * ceiling(small.unwrap_or(greatest)) >= 16.0;
    ([half(16), half(18), half(20)].into_iter().find(resolves_small_rows), whole)
}

/// The integer units per 1.0 of gradient and of hessian.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Scale {
    pub gradient: f64,
    pub hessian: f64,
    pub packed: bool,
}

/// What one pass over the rows adds up.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Plane {
    /// The gradient in the high half of a word, the hessian in the low half.
    Both,
    Gradient,
    Hessian,
}

impl Scale {
    pub fn planes(self) -> &'static [Plane] {
        if self.packed { &[Plane::Both] } else { &[Plane::Gradient, Plane::Hessian] }
    }

    /// A positive hessian never rounds to 0, so only a bin without rows has none.
    #[inline(always)]
    pub fn round(self, [gradient, hessian]: Gradient) -> Sum {
        let least = if hessian > 0.0 { 1.0 } else { 0.0 };
        Sum {
            gradient: to_integer(f64::from(gradient) * self.gradient),
            hessian: to_integer(larger(f64::from(hessian) * self.hessian, least)),
        }
    }

    #[inline(always)]
    pub fn round_all(self, gradients: &[Gradient], sums: &mut [Sum]) {
        sums.iter_mut().zip(gradients).for_each(|(sum, &gradient)| *sum = self.round(gradient));
    }
}

impl Plane {
    /// Writes what this plane adds for each of `gradients`, and returns the [`load`](Self::load) of that.
    #[inline(always)]
    pub fn encode(self, scale: Scale, gradients: &[Gradient], words: &mut [i64]) -> Sum {
        #[inline(always)]
        fn each(scale: Scale, gradients: &[Gradient], words: &mut [i64], word_of: impl Fn(Sum) -> i64) {
            words
                .iter_mut()
                .zip(gradients)
                .for_each(|(word, &gradient)| *word = word_of(scale.round(gradient)));
        }
        match self {
            Self::Both => each(scale, gradients, words, Self::join),
            Self::Gradient => each(scale, gradients, words, |sum| sum.gradient),
            Self::Hessian => each(scale, gradients, words, |sum| sum.hessian),
        }
        self.load(words)
    }

    /// A bound on what `words` can add to a cell, as a share of what it can hold.
    #[inline(always)]
    pub fn load(self, words: &[i64]) -> Sum {
        let mut load = Sum::default();
        if self == Self::Both {
            for &word in words {
                load += Sum {
                    gradient: ((word >> 32) as i32).unsigned_abs().into(),
                    hessian: (word as u32).into(),
                };
            }
        }
        load
    }

    pub fn can_hold(load: Sum) -> bool {
        load.gradient < 1 << 31 && load.hessian < 1 << 31
    }

    #[inline(always)]
    pub fn join(sum: Sum) -> i64 {
        (sum.gradient << 32) + sum.hessian
    }

    #[inline(always)]
    pub fn split(cell: i64) -> Sum {
        Sum { gradient: cell >> 32, hessian: (cell as u32).into() }
    }

    /// Adds cells that were summed in this plane to `sums`.
    #[inline(always)]
    pub fn decode_into(self, cells: &[i64], sums: &mut [Sum]) {
        #[inline(always)]
        fn each(cells: &[i64], sums: &mut [Sum], sum_of: impl Fn(i64) -> Sum) {
            sums.iter_mut().zip(cells).for_each(|(sum, &cell)| *sum += sum_of(cell));
        }
        match self {
            Self::Both => each(cells, sums, Self::split),
            Self::Gradient => each(cells, sums, |gradient| Sum { gradient, hessian: 0 }),
            Self::Hessian => each(cells, sums, |hessian| Sum { gradient: 0, hessian }),
        }
    }
}
