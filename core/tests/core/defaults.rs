//! What a fit does with the options that are left open.

use arrow::array::StringArray;
use bowyer_core::Model;

use crate::support::*;

fn used(model: &Model, option: &str) -> String {
    let described = model.describe();
    let row = texts(&described["name"]).iter().position(|name| name == option).unwrap();
    texts(&described["value"]).swap_remove(row)
}

#[test]
fn no_default_undercuts_a_given_option() {
    let table = mixed_table(600, 0, 1);
    let deep = fit(&table, &options![max_depth = 5, colsample_bytree = 1, eta = 0.5]);
    assert_eq!(["max_leaves", "colsample_bynode"].map(|option| used(&deep, option)), ["0", "1"]);
    let leaves = floats(&deep.trees()["tree"]).iter().filter(|&&tree| tree == 0.0).count().div_ceil(2);
    assert!(leaves > 20, "{leaves}");

    let counted = fit(&table, &options![n_estimators = 2]);
    assert_eq!(
        ["max_depth", "subsample", "reg_lambda"].map(|option| used(&counted, option)),
        ["6", "1", "1"]
    );
}

#[test]
fn a_continued_model_keeps_its_adapted_options() {
    let table = mixed_table(600, 2, 2);
    let first = fit(&table, &options![validation_fraction = 0.3]);
    let second = fit(&table, &options![n_estimators = 1].continuing(first.clone()));
    for option in ["learning_rate", "max_leaves", "max_depth", "subsample", "min_child_weight"] {
        assert_eq!(used(&second, option), used(&first, option), "{option}");
    }
    assert_ne!(used(&first, "max_leaves"), "0");
}

#[test]
fn an_id_like_category_hides_no_real_signal() {
    let table = |seed: u64| {
        let mut random = Random(seed);
        let x = Vec::from_iter((0..5000).map(|_| random.bell()));
        let ids = StringArray::from_iter_values((0..5000).map(|_| random.below(1000).to_string()));
        let labels = doubles(x.iter().map(|x| (3.0 * x).sin() + 2.0 * random.bell()));
        batch!["x" => doubles(x), "id" => ids, "label" => labels]
    };
    let (training, test) = (table(1), table(2));
    let error = |columns: &[usize], cat_smooth: f64| {
        let options = options![n_estimators = 30, max_depth = 3, cat_smooth = cat_smooth];
        metric(&fit(&training.project(columns).unwrap(), &options), &test, "rmse")
    };
    let without_ids = error(&[0, 2], 20.0);
    assert!(error(&[0, 1, 2], 20.0) < 1.005 * without_ids);
    assert!(error(&[0, 1, 2], 0.0) > 1.02 * without_ids);
}

#[test]
fn small_categories_are_still_learned_where_nothing_else_is() {
    let names = StringArray::from_iter_values((0..120).map(|row| (row % 60).to_string()));
    let table = batch!["c" => names, "label" => doubles((0..120).map(|row| f64::from(row % 60 * 7 % 31)))];
    let model = fit(&table, &options![n_estimators = 100]);
    assert_close(&margins(&model, &table), &floats(&table["label"]), 0.5);
}
