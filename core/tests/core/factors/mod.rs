//! Factorization machines and multi-view machines.

mod naive;
mod same_bits;
mod training;

use arrow::array::{Int32Array, ListBuilder, RecordBatch, StringArray, StringBuilder};
use bowyer_core::Options;

use crate::support::*;

/// The noise in [`ratings`].
const NOISE: f64 = 0.3;

/// A label from 60 users' and 40 items' weights and two factors. With `is_binary`, its sign.
fn ratings(rows: usize, is_binary: bool, seed: u64) -> RecordBatch {
    let (mut truth, mut random) = (Random(0), Random(seed));
    let ids = Vec::from_iter((0..100).map(|_| [0.3 * truth.bell(), truth.bell(), truth.bell()]));
    let pairs = Vec::from_iter((0..rows).map(|_| (random.below(60), random.below(40))));
    let label = pairs.iter().map(|&(user, item)| {
        let (user, item) = (ids[user], ids[60 + item]);
        let score = user[0] + item[0] + user[1] * item[1] + user[2] * item[2] + NOISE * random.bell();
        if is_binary { f64::from(score > 0.0) } else { score }
    });
    batch![
        "user" => StringArray::from_iter_values(pairs.iter().map(|pair| format!("u{}", pair.0))),
        "item" => Int32Array::from_iter_values(pairs.iter().map(|pair| pair.1 as i32)),
        "label" => doubles(label),
    ]
}

/// Options for [`ratings`].
fn machine(model_type: &str) -> Options {
    options![model_type = model_type, categorical = ["item"]]
}

/// The same rows with a sparse column `bag`, whose values are at most `size`, and a list of `tags`.
fn with_sparse(table: &RecordBatch, size: f64, seed: u64) -> RecordBatch {
    let (mut random, mut tags) = (Random(seed), ListBuilder::new(StringBuilder::new()));
    let mut bags = Vec::new();
    for row in 0..table.num_rows() {
        let value =
            |random: &mut Random| if row == 0 { size } else { size * [1.0, 0.5, -0.25][random.below(3)] };
        let entry = |key| (row == 0 || random.below(2) == 0).then(|| (key, value(&mut random)));
        bags.push(Vec::from_iter([3, 70, 500].into_iter().filter_map(entry)));
        tags.append_value(["red", "big", "old"].into_iter().filter(|_| random.below(2) == 0).map(Some));
    }
    with_column(&with_column(table, "bag", sparse_column(bags)), "tags", tags.finish())
}
