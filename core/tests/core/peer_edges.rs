//! Imports that are easy to get wrong, beside their makers' predictions. `testdata/peers/make_edges.py` made the files.

use arrow::array::{Int64Array, ListArray, RecordBatch, StringArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type};
use bowyer_core::{Model, Options, Value};

use crate::peer_files::{bytes, inputs};
use crate::support::*;

pub fn import(file: &str, options: &Options) -> Model {
    let model = Model::import(&bytes(&format!("edges/{file}")), options).unwrap();
    Model::from_bytes(&model.to_bytes()).unwrap()
}

fn refusal(file: &str, options: &Options) -> String {
    Model::import(&bytes(&format!("edges/{file}")), options).unwrap_err().to_string()
}

/// The trees in `file`, as if LightGBM had been given a matrix.
pub fn unnamed(file: &str) -> Vec<u8> {
    let text = String::from_utf8(bytes(&format!("edges/{file}"))).unwrap();
    text.replace("feature_names=x z", "feature_names=Column_0 Column_1").into()
}

fn recording(file: &str) -> RecordBatch {
    read_parquet(&format!("peers/edges/{}.parquet", file.split('.').next().unwrap()))
}

/// The rows that were recorded with `file`, and its maker's predictions.
pub fn recorded(file: &str) -> (RecordBatch, Vec<f64>) {
    let mut rows = recording(file);
    let expected = rows.remove_column(rows.num_columns() - 1);
    (rows, floats(&expected))
}

/// No prediction may be off by more than `share` of the standard deviation of those `expected`.
#[track_caller]
pub fn assert_within_spread(found: &[f64], expected: &[f64], share: f64) {
    let count = expected.len() as f64;
    let mean = expected.iter().sum::<f64>() / count;
    let spread = (expected.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / count).sqrt();
    assert!(spread > 0.0 && found.len() == expected.len());
    for (row, (found, expected)) in found.iter().zip(expected).enumerate() {
        assert!(
            (found - expected).abs() <= share * spread,
            "row {row}: {found} is not {expected} ± {spread}"
        );
    }
}

/// In one batch and row by row, which take different paths.
#[track_caller]
fn assert_as_recorded(file: &str, options: &Options) {
    let (model, (rows, expected)) = (import(file, options), recorded(file));
    let predict =
        |rows: &RecordBatch| floats(&model.predict_proba(rows).or_else(|_| model.predict(rows)).unwrap());
    assert_within_spread(&predict(&rows), &expected, 1e-4);
    assert_within_spread(&Vec::from_iter(split(&rows, 1).iter().flat_map(predict)), &expected, 1e-4);
}

fn categories(feature: &str, names: impl Into<Value>) -> Options {
    options![categories = Value::Map(vec![(feature.into(), names.into())])]
}

#[test]
fn scores_far_from_zero_keep_their_digits() {
    assert_as_recorded("lgb_far.txt", &options![]);
    assert_as_recorded("lgb_far_gamma.txt", &options![]);
    // XGBoost rounds its result to a 32-bit float.
    let (rows, expected) = recorded("xgb_1_2_far.json");
    let found = predictions(&import("xgb_1_2_far.json", &options![]), &rows);
    assert_eq!(Vec::from_iter(found.iter().map(|&value| f64::from(value as f32))), expected);
}

#[test]
fn a_model_far_from_zero_is_measured_and_continued_under_its_link() {
    for file in ["lgb_far.txt", "lgb_far_gamma.txt"] {
        let (model, (rows, expected)) = (import(file, &options![]), recorded(file));
        let rows = with_column(&rows, "label", doubles(expected.iter().map(|value| value + 1e8)));
        assert_close(&[metric(&model, &rows, "rmse")], &[1e8], 1e-3);
        let continued = fit(&rows, &options![n_estimators = 1, eta = 0.5, lambda = 0].continuing(model));
        assert_close(&[metric(&continued, &rows, "rmse")], &[5e7], 0.1);
    }
}

#[test]
fn extreme_inputs_and_base_scores_go_as_in_the_source() {
    for file in ["lgb_infinite.txt", "lgb_near_zero.txt", "lgb_ids.txt", "xgb_rare.json"] {
        assert_as_recorded(file, &options![]);
    }
}

#[test]
fn a_null_list_is_missing_whatever_its_neighbours() {
    let model = Model::from_lightgbm(&unnamed("lgb_infinite.txt")).unwrap();
    let lists = ListArray::from_iter_primitive::<Float64Type, _, _>([None, Some([None, None])]);
    let rows = batch!["features" => lists];
    assert_eq!(predictions(&model, &rows.slice(0, 1)).repeat(2), predictions(&model, &rows));
}

#[test]
fn an_old_forest_keeps_all_its_trees() {
    assert_as_recorded("xgb_1_5_forest.json", &options![]);
    assert_eq!(floats(&import("xgb_1_5_forest.json", &options![]).summary()["rounds"]), [1.0]);
}

#[test]
fn trees_past_the_best_round_are_kept_only_on_request() {
    let (file, rows) = (bytes("xgb_stopped.ubj"), inputs("xgb_stopped.ubj").remove(0));
    let rounds = |model: Model| floats(&model.summary()["rounds"])[0];
    let [best, all] =
        [true, false].map(|flag| Model::import(&file, &options![best_iteration = flag]).unwrap());
    assert_eq!(predictions(&Model::from_xgboost(&file).unwrap(), &rows), predictions(&best, &rows));
    assert_ne!(predictions(&best, &rows), predictions(&all, &rows));
    assert_eq!(rounds(best) + 1.0, rounds(all));

    let stopped = |file: &str, attributes: &str, options: &Options| {
        let text = String::from_utf8(bytes(file)).unwrap();
        let attributes = format!(r#""attributes":{{"best_iteration":"1"{attributes}}}"#);
        Model::import(text.replace(r#""attributes":{}"#, &attributes).as_bytes(), options)
    };
    assert_eq!(rounds(stopped("xgb_poisson.json", r#","scikit_learn":"{}""#, &options![]).unwrap()), 2.0);
    let unknown = stopped("edges/xgb_1_2_far.json", "", &options![best_iteration = true]);
    assert_mentions(&unknown.unwrap_err().to_string(), &["trees in a round"]);
}

#[test]
fn an_estimator_keeps_its_missing_value_and_its_labels() {
    let file = "xgb_1_5_estimator.json";
    let rows = recording(file);
    let predicted = |options| texts(&import(file, &options).predict(&rows).unwrap());
    assert_eq!(predicted(options![]), texts(&rows["expected"]));
    assert_ne!(predicted(options![missing = "nan"]), texts(&rows["expected"]));
}

#[test]
fn a_missing_value_can_be_given_and_outlasts_more_training() {
    let (file, options) = ("xgb_missing.json", options![missing = -999]);
    assert_as_recorded(file, &options);
    let (model, (rows, expected)) = (import(file, &options), recorded(file));
    let whole = batch!["x" => Int64Array::from(vec![Some(-999), None, Some(-998)]), "z" => doubles([0.0; 3])];
    let found = predictions(&model, &whole);
    assert!(found[0] == found[1] && found[0] != found[2], "{found:?}");

    // With nothing left to learn, more rounds change nothing.
    let labelled = with_column(&rows, "label", doubles(expected.clone()));
    let continued = fit(&labelled, &options![n_estimators = 2].continuing(model));
    assert_within_spread(&predictions(&continued, &rows), &expected, 1e-4);
}

#[test]
fn a_base_margin_and_classes_can_be_given() {
    assert_as_recorded("xgb_margin.json", &options![base_margin = "margin"]);
    let (file, rows) = (bytes("lgb_classes.txt"), inputs("lgb_classes.txt").remove(0));
    let numbers = predictions(&Model::from_lightgbm(&file).unwrap(), &rows);
    let labels = Model::import(&file, &options![classes = [7, 1, 3]]).unwrap();
    let expected = numbers.iter().map(|&number| [7.0, 1.0, 3.0][number as usize]);
    assert_eq!(predictions(&labels, &rows), Vec::from_iter(expected));
}

#[test]
fn categories_without_trustworthy_names_are_refused_until_told() {
    for (file, names, cause) in [
        ("xgb_3_0_codes.json", ["Oslo", "Bern", "Rome"], "before 3.1"),
        ("xgb_3_2_garbled.json", ["Köln", "Paris", "Rome"], "garbles"),
    ] {
        assert_mentions(&refusal(file, &options![]), &[cause, "categories = {town: [", "'codes'"]);
        assert_as_recorded(file, &categories("town", names));
        assert_mentions(&refusal(file, &categories("town", names[..1].to_vec())), &["1 names for town"]);

        let (rows, expected) = recorded(file);
        let code = |town: &String| names.iter().position(|name| name == town).unwrap() as f64;
        let coded = with_column(&rows, "town", doubles(texts(&rows["town"]).iter().map(code)));
        for options in [options![categories = "codes"], categories("town", "codes")] {
            assert_within_spread(&predictions(&import(file, &options), &coded), &expected, 1e-4);
        }
    }
    let reordered = categories("town", ["Paris", "Köln", "Rome"]);
    assert_mentions(&refusal("xgb_3_2_garbled.json", &reordered), &["another order"]);
}

#[test]
fn pandas_lists_are_not_given_to_the_wrong_column() {
    let file = "lgb_both_kinds.txt";
    assert_mentions(&refusal(file, &options![]), &["category shop or to size", "categories = ["]);
    assert_as_recorded(file, &options![categories = ["size"]]);
    assert_as_recorded(file, &categories("size", [10, 20, 30]));
    assert_mentions(&refusal(file, &options![categories = ["size", "shop"]]), &["do not match"]);

    let digits = String::from_utf8(bytes(&format!("edges/{file}")))
        .unwrap()
        .replace("[10, 20, 30]", r#"["1", "2", "3"]"#);
    assert_mentions(&Model::from_lightgbm(digits.as_bytes()).unwrap_err().to_string(), &["could belong"]);

    assert_mentions(&refusal("lgb_ordered.txt", &options![]), &["ordered"]);
    assert_as_recorded("lgb_ordered.txt", &options![categories = ["grade"]]);
}

#[test]
fn another_spelling_is_unseen_as_it_is_in_lightgbm() {
    let model = import("lgb_ordered.txt", &options![categories = ["grade"]]);
    let grades = StringArray::from(vec!["LOW", "new", "low"]);
    let found =
        predictions(&model, &batch!["x" => doubles([0.0; 3]), "z" => doubles([0.0; 3]), "grade" => grades]);
    assert!(found[0] == found[1] && found[0] != found[2], "{found:?}");
}

#[test]
fn numbers_as_categories_are_found_in_any_type() {
    for file in ["lgb_singles.txt", "lgb_doubles.txt", "xgb_unsigned.ubj"] {
        assert_as_recorded(file, &options![]);
    }
    let (rows, expected) = recorded("lgb_singles.txt");
    let widened = with_column(&rows, "single", cast(&rows["single"], &DataType::Float64).unwrap());
    assert_within_spread(&predictions(&import("lgb_singles.txt", &options![]), &widened), &expected, 1e-4);
}

#[test]
fn a_wrong_option_is_named() {
    let mut twice = options![missing = 0];
    twice.push("MISSING", 1);
    for (file, options, cause) in [
        ("xgb_missing.json", options![mising = 0], "did you mean missing"),
        ("xgb_missing.json", twice, "given twice"),
        ("xgb_missing.json", options![missing = "none"], "must be a number"),
        ("xgb_missing.json", options![classes = ["a", "b"]], "has 0 classes"),
        ("xgb_missing.json", options![base_margin = "x"], "name of a feature"),
        ("xgb_rare.json", options![classes = [1, 1]], "distinct labels"),
        ("xgb_missing.json", categories("x", ["a"]), "not a categorical feature"),
        ("xgb_3_0_codes.json", categories("tonw", ["a"]), "did you mean town"),
        ("xgb_3_0_codes.json", categories("town", ["a", "a", "b"]), "one name"),
        ("lgb_far.txt", options![missing = 0], "does not apply to a model of LightGBM"),
        ("lgb_far.txt", categories("x", ["a"]), "no codes"),
    ] {
        assert_mentions(&refusal(file, &options), &[cause]);
    }
}
