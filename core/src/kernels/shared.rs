//! Letting several threads write scattered entries of one array.

use std::sync::atomic::{AtomicU32, Ordering};

pub(crate) struct SharedPairs<'a>(&'a [[AtomicU32; 2]]);

impl<'a> SharedPairs<'a> {
    pub fn new(pairs: &'a mut [[f32; 2]]) -> Self {
        const { assert!(align_of::<AtomicU32>() == align_of::<f32>()) };
        // SAFETY: the types have one size and alignment, any bits are valid for both, and the borrow is exclusive.
        Self(unsafe { std::slice::from_raw_parts(pairs.as_mut_ptr().cast(), pairs.len()) })
    }

    #[inline(always)]
    pub fn set(&self, place: usize, pair: [f32; 2]) {
        self.0[place]
            .iter()
            .zip(pair)
            .for_each(|(cell, value)| cell.store(value.to_bits(), Ordering::Relaxed));
    }
}
