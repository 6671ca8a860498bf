//! Eight of a vector's factors at a time, and sums of them that do not depend on order.

use std::ops::{Add, AddAssign, Mul, Sub, SubAssign};

use bytemuck::{Pod, Zeroable};

use super::math::{to_float, to_integer};
use super::simd::prefetch;

pub(crate) const LANES: usize = 8;

/// Becomes one register inside [`vectorized`](super::vectorized).
#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
#[repr(C, align(32))]
pub(crate) struct Lanes(pub [f32; LANES]);

impl Lanes {
    pub const ZERO: Self = Self([0.0; LANES]);
    pub const ONE: Self = Self([1.0; LANES]);

    /// The sum of the lanes, in a fixed order.
    #[inline(always)]
    pub fn total(self) -> f32 {
        let [a, b, c, d, e, f, g, h] = self.0;
        ((a + e) + (c + g)) + ((b + f) + (d + h))
    }

    #[inline(always)]
    pub fn dot(a: &[Self], b: &[Self]) -> f32 {
        let mut products = Self::ZERO;
        for (&a, &b) in a.iter().zip(b) {
            products += a * b;
        }
        products.total()
    }

    /// Lane `i` of the result is lane `i + by` of these, counted round.
    #[inline(always)]
    pub fn rotated(self, by: usize) -> Self {
        let mut rotated = self;
        for lane in 0..LANES {
            rotated.0[lane] = self.0[(lane + by) % LANES];
        }
        rotated
    }
}

macro_rules! by_lane {
    ($($trait:ident $method:ident $operator:tt),*) => {$(
        impl $trait for Lanes {
            type Output = Self;

            #[inline(always)]
            fn $method(mut self, other: Self) -> Self {
                for lane in 0..LANES {
                    self.0[lane] $operator other.0[lane];
                }
                self
            }
        }
    )*};
}
by_lane!(Add add +=, Sub sub -=, Mul mul *=);

impl Mul<f32> for Lanes {
    type Output = Self;

    #[inline(always)]
    fn mul(self, factor: f32) -> Self {
        self * Self([factor; LANES])
    }
}

impl AddAssign for Lanes {
    #[inline(always)]
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl SubAssign for Lanes {
    #[inline(always)]
    fn sub_assign(&mut self, other: Self) {
        *self = *self - other;
    }
}

/// A sum of terms that are each rounded to an integer. It wraps around, which only a fit that has
/// diverged can make it do.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(transparent)]
pub(crate) struct Total(pub i64);

impl Total {
    #[inline(always)]
    pub fn add(&mut self, term: f32) {
        *self += Self(to_integer(term.into()));
    }

    /// For a sum below 2^51.
    #[inline(always)]
    pub fn rounded(self) -> f32 {
        to_float(self.0) as f32
    }
}

impl AddAssign for Total {
    #[inline(always)]
    fn add_assign(&mut self, other: Self) {
        self.0 = self.0.wrapping_add(other.0);
    }
}

/// A [`Total`] for each lane.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C, align(64))]
pub(crate) struct Totals(pub [Total; LANES]);

impl Totals {
    #[inline(always)]
    pub fn add(&mut self, terms: Lanes) {
        for lane in 0..LANES {
            self.0[lane].add(terms.0[lane]);
        }
    }

    #[inline(always)]
    pub fn rounded(&self) -> Lanes {
        let mut lanes = Lanes::ZERO;
        for lane in 0..LANES {
            lanes.0[lane] = self.0[lane].rounded();
        }
        lanes
    }
}

impl AddAssign for Totals {
    #[inline(always)]
    fn add_assign(&mut self, other: Self) {
        for lane in 0..LANES {
            self.0[lane] += other.0[lane];
        }
    }
}

/// Asks for the cache line of `items[index]`, if there is such an item.
#[inline(always)]
pub(crate) fn fetch<T>(items: &[T], index: usize) {
    prefetch(items.as_ptr().wrapping_add(index));
}
