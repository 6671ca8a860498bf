//! The inner loops, and the crate's only `unsafe` code. Every vector path gives the same bits.

#![allow(unsafe_code)]

mod bins;
mod bytes;
mod descent;
pub(crate) mod histogram;
mod lanes;
mod leaf_values;
pub(crate) mod math;
mod pages;
mod questions;
mod rows;
mod search;
mod select;
mod shared;
mod simd;
mod strips;
mod walk;

pub(crate) use bins::{Bins, STRIP, Test};
pub(crate) use descent::Descent;
pub(crate) use lanes::{LANES, Lanes, Total, Totals, fetch};
pub(crate) use pages::{WORTH_RETURNING, return_free_pages, roomy, roomy_filled};
pub(crate) use rows::{MAX_BLOCK_ROWS, RowOrder, Rows};
pub(crate) use search::SearchTable;
pub(crate) use select::Selection;
pub(crate) use shared::SharedPairs;
pub use simd::VectorPath;
pub(crate) use simd::{prefetch_all, vectorized};
pub(crate) use walk::{Found, Grove, Leaves, Walk};
