//! Maps and tag lists, against the same data written densely.

use arrow::array::{ListBuilder, RecordBatch, StringBuilder};
use bowyer_core::{Model, Params};

use crate::support::*;

const KEYS: usize = 40;

/// Key `k` is in about one row in `k + 1`, so some get a column and the rest are listed.
fn dense_rows(rows: usize, seed: u64, value: impl Fn(&mut Random) -> f64) -> (Vec<Vec<f64>>, Vec<f64>) {
    let mut random = Random(seed);
    let mut cell = |key: usize| if random.below(key + 1) == 0 { value(&mut random) } else { 0.0 };
    let rows = Vec::from_iter((0..rows).map(|_| Vec::from_iter((0..KEYS).map(&mut cell))));
    let term = |(key, &x): (usize, &f64)| if x.is_nan() { 2.0 } else { x * (key as f64).sin() };
    let labels =
        rows.iter().map(|row| row.iter().enumerate().map(term).sum::<f64>() + random.bell()).collect();
    (rows, labels)
}

fn densely(rows: &[Vec<f64>], labels: &[f64]) -> RecordBatch {
    let column = |key: usize| doubles(rows.iter().map(|row| row[key]));
    (0..KEYS).fold(batch!["label" => doubles(labels.iter().copied())], |table, key| {
        with_column(&table, &format!("x{key}"), column(key))
    })
}

fn as_maps(rows: &[Vec<f64>], labels: &[f64]) -> RecordBatch {
    // Out of order, and with some zeros written out.
    let entries = |row: &Vec<f64>| {
        (0..KEYS)
            .rev()
            .filter(|&key| row[key] != 0.0 || key % 9 == 0)
            .map(|key| (key as i64, row[key]))
            .collect()
    };
    batch!["features" => sparse_column(rows.iter().map(entries)), "label" => doubles(labels.iter().copied())]
}

#[test]
fn maps_give_the_model_that_columns_give() {
    let value = |random: &mut Random| [f64::NAN, -2.0, 1.0, 1.5, 3.0][random.below(5)];
    let ((rows, labels), (others, _)) = (dense_rows(40_000, 1, value), dense_rows(700, 2, value));
    for options in [
        options![n_estimators = 8],
        options![n_estimators = 3, max_leaves = 60, alpha = 2, min_child_weight = 30],
        options![n_estimators = 1, max_depth = 25],
    ] {
        let (dense, sparse) =
            (fit(&densely(&rows, &labels), &options), fit(&as_maps(&rows, &labels), &options));
        let expected = margins(&dense, &densely(&others, &labels[..700]));
        let (loaded, table) =
            (Model::from_bytes(&sparse.to_bytes()).unwrap(), as_maps(&others, &labels[..700]));
        assert_eq!(margins(&loaded, &table), expected);
        assert_eq!(margins(&loaded, &table.slice(5, 1)), expected[5..6]);
        assert!(texts(&sparse.feature_importance()["feature"]).contains(&"features[11]".into()));
    }
}

#[test]
fn continuous_values_lose_nothing_to_speak_of() {
    let ((rows, labels), (others, other_labels)) =
        (dense_rows(30_000, 3, Random::bell), dense_rows(5000, 4, Random::bell));
    let loss = |table: fn(&[Vec<f64>], &[f64]) -> RecordBatch| {
        metric(
            &fit(&table(&rows, &labels), &options![n_estimators = 30, eta = 0.3]),
            &table(&others, &other_labels),
            "rmse",
        )
    };
    assert!(loss(as_maps) < 1.01 * loss(densely));
}

#[test]
fn a_list_of_strings_is_a_set_of_tags() {
    let tags = |rows: &[Option<&[&str]>]| {
        let mut lists = ListBuilder::new(StringBuilder::new());
        lists.extend(
            rows.iter().map(|row| row.map(|tags| tags.iter().map(|&tag| (!tag.is_empty()).then_some(tag)))),
        );
        lists.finish()
    };
    let table = batch!["t" => tags(&[Some(&["a"]), Some(&["東京", "a"]), Some(&[]), Some(&["東京"])]), "label" => doubles([1.0, 4.0, 0.0, 2.0])];
    let others = batch!["t" => tags(&[Some(&["a", "東京", "a"]), None, Some(&["new", "", "東京"])])];
    assert_close(&predictions(&fit(&table, &memorize()), &others), &[4.0, 0.0, 2.0], 1e-6);
}

#[test]
fn two_values_for_one_key_are_refused() {
    let table =
        batch!["m" => sparse_column([vec![(7, 1.0), (7, 2.0)], vec![]]), "label" => doubles([0.5, 1.5])];
    assert_mentions(&refusal(&table, &memorize()), &["m has two values for the key 7"]);
}

#[test]
fn columns_that_nearly_always_have_one_value_are_listed_and_give_the_same_model() {
    let mut random = Random(3);
    let common = Vec::from_iter((0..60_000).map(|_| random.below(200) as f64 / 100.0));
    let rare = [[0.0, f64::NAN, -999.0, 20.0]; 6].concat().into_iter().map(|usual| {
        Vec::from_iter(
            common.iter().map(|_| if random.below(60) == 0 { random.below(100) as f64 } else { usual }),
        )
    });
    let rare = Vec::from_iter(rare);
    let label = |row: usize| common[row] + rare.iter().map(|x| (x[row].max(0.0) / 9.0).sin()).sum::<f64>();
    let table = batch!["common" => doubles(common.iter().copied()), "label" => doubles((0..60_000).map(|row| label(row) + random.bell()))];
    let table = rare.iter().enumerate().fold(table, |table, (number, x)| {
        with_column(&table, &format!("x{number}"), doubles(x.iter().copied()))
    });
    let options = options![n_estimators = 6, eta = 0.5, max_depth = 5, split_sample = 1];
    let data = load(std::slice::from_ref(&table), &Params::parse(&options).unwrap()).unwrap();
    // The label, the key, the common column, where a row's entries start, and a fifth of a byte a cell.
    assert!(data.bytes() < 60_000 * (8 + 1 + 4 + 5));

    // Too few rows to list, each with twice the weight, make the same sums as two copies.
    let half = table.slice(0, 30_000);
    let doubled = try_fit(&[half.clone(), half.clone()], &options).unwrap();
    let weighted = fit(&with_column(&half, "w", doubles([2.0; 30_000])), &options.with("weight", "w"));
    assert_close(&margins(&doubled, &table), &margins(&weighted, &table), 1e-4);
}

#[test]
fn keys_with_more_bins_than_a_table_holds_are_all_summed() {
    // Each key is in one row, but for four that are spread over all the keys and decide the label.
    let deciding = |row: i64| (row % 40 < 4).then_some(row % 40 * 130_000 + 1);
    let entries = |row: i64| {
        (0..10).map(|key| (row * 20 + key * 2, 1.0)).chain(deciding(row).map(|key| (key, 1.0))).collect()
    };
    let labels = Vec::from_iter((0..20_000).map(|row| deciding(row).map_or(0.0, |_| (1 + row % 40) as f64)));
    let table = batch!["features" => sparse_column((0..20_000).map(entries)), "label" => doubles(labels.iter().copied())];
    let model = fit(&table, &options![n_estimators = 1, eta = 1, lambda = 0, max_depth = 4]);
    assert_close(&predictions(&model, &table), &labels, 1e-4);
}
