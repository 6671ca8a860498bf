//! Exports that are easy to get wrong, read by a naive evaluator of XGBoost's format.

use arrow::array::{BooleanArray, Int32Array, Int64Array, ListArray, RecordBatch, StringArray};
use arrow::datatypes::Float64Type;
use bowyer_core::{Model, XgboostSyntax};
use serde_json::Value as Json;

use crate::peer_edges::{assert_within_spread, import, recorded, unnamed};
use crate::support::*;

fn export(model: &Model) -> Json {
    serde_json::from_slice(&model.to_xgboost(XgboostSyntax::Json).unwrap()).unwrap()
}

fn export_refusal(model: &Model) -> String {
    model.to_xgboost(XgboostSyntax::Json).unwrap_err().to_string()
}

fn read_back(model: &Model) -> Model {
    Model::from_xgboost(&model.to_xgboost(XgboostSyntax::Ubjson).unwrap()).unwrap()
}

/// What XGBoost predicts for a regression on numbers, all in `f32`. A column `margin` replaces the base score.
fn in_xgboost(model: &Model, rows: &RecordBatch) -> Vec<f64> {
    let learner = &export(model)["learner"];
    let base = learner["learner_model_param"]["base_score"].as_str().unwrap().trim_matches(['[', ']']);
    let cell = |name: &str, row: usize| floats(&rows.column_by_name(name)?.slice(row, 1)).pop();
    let score = |row: usize| {
        let mut score = cell("margin", row).map_or(base.parse().unwrap(), |margin| margin as f32);
        for tree in learner["gradient_booster"]["model"]["trees"].as_array().unwrap() {
            let (mut node, field) = (0, |name: &str, node: usize| tree[name][node].as_f64().unwrap());
            while field("left_children", node) >= 0.0 {
                let name = learner["feature_names"][field("split_indices", node) as usize].as_str().unwrap();
                let left = match cell(name, row).unwrap() as f32 {
                    value if value.is_nan() => field("default_left", node) == 1.0,
                    value => value < field("split_conditions", node) as f32,
                };
                node = field(if left { "left_children" } else { "right_children" }, node) as usize;
            }
            score += field("split_conditions", node) as f32;
        }
        f64::from(score)
    };
    (0..rows.num_rows()).map(score).collect()
}

fn wave(offset: f64, size: f64) -> RecordBatch {
    let x = (0..300).map(|row| f64::from(row) / 50.0);
    batch!["x" => doubles(x.clone()), "label" => doubles(x.map(|x| offset + size * x.sin()))]
}

#[test]
fn labels_far_from_zero_are_rounded_once_or_refused() {
    let (rows, options) = (wave(1.7e9, 1e5), options![n_estimators = 200, eta = 0.1]);
    let model = fit(&rows, &options);
    let rounded = predictions(&model, &rows).into_iter().map(|value| f64::from(value as f32));
    let differing =
        in_xgboost(&model, &rows).into_iter().zip(rounded).filter(|(theirs, ours)| theirs != ours);
    // Only a score that lies all but halfway between two floats may round the other way.
    assert!(differing.count() <= 3);

    assert_mentions(&export_refusal(&fit(&wave(1.7e9, 1000.0), &options)), &["32-bit", "offset"]);
    assert_mentions(&export_refusal(&import("lgb_far_gamma.txt", &options![])), &["32-bit", "offset"]);
}

#[test]
fn the_same_base_margin_gives_the_same_prediction() {
    let rows = with_column(&wave(5.0, 1.0), "margin", doubles((0..300).map(|row| f64::from(row % 3))));
    let model = fit(&rows, &options![n_estimators = 5, base_margin = "margin"]);
    assert_within_spread(&in_xgboost(&model, &rows), &predictions(&model, &rows), 1e-5);

    let lists = (0..300).map(|row| Some([Some(0.0), Some(f64::from(row % 2)), Some(-1.0)]));
    let classes = with_column(
        &mixed_table(300, 3, 1),
        "margin",
        ListArray::from_iter_primitive::<Float64Type, _, _>(lists),
    );
    let softmax =
        fit(&classes, &options![objective = "multi:softprob", n_estimators = 2, base_margin = "margin"]);
    for (model, rows) in [(model, rows), (softmax, classes)] {
        assert_within_spread(&margins(&read_back(&model), &rows), &margins(&model, &rows), 1e-5);
    }
}

#[test]
fn extreme_inputs_stay_apart_from_missing_ones() {
    let (rows, expected) = recorded("lgb_infinite.txt");
    assert_within_spread(&in_xgboost(&import("lgb_infinite.txt", &options![]), &rows), &expected, 1e-4);

    let model = fit(&batch!["x" => doubles([1.0, f64::NAN]), "label" => doubles([1.0, 2.0])], &memorize());
    let rows = batch!["x" => doubles([f64::NEG_INFINITY, f32::MIN.into(), f32::MAX.into(), f64::INFINITY, f64::NAN])];
    assert_eq!(in_xgboost(&model, &rows), [1.0, 1.0, 1.0, 1.0, 2.0]);
}

#[test]
fn classes_come_back_in_their_own_type() {
    let x = || doubles((0..120).map(|row| f64::from(row % 3)));
    let labelled = [
        batch!["x" => x(), "label" => Int32Array::from([1, 3, 7].repeat(40))],
        batch!["x" => x(), "label" => StringArray::from(["1", "3", "7"].repeat(40))],
        batch!["x" => x(), "label" => StringArray::from(["no", "yes", "no"].repeat(40))],
        batch!["x" => x(), "label" => BooleanArray::from([true, false, true].repeat(40))],
    ];
    for rows in labelled {
        let objective = if texts(&rows["label"])[0] == "1" { "multi:softprob" } else { "binary:logistic" };
        let model = fit(&rows, &options![objective = objective, n_estimators = 10, eta = 0.5]);
        let back = read_back(&model);
        assert_eq!(&back.predict(&rows).unwrap(), &rows["label"]);
        assert_eq!(
            back.predict_proba(&rows).unwrap().data_type(),
            model.predict_proba(&rows).unwrap().data_type()
        );

        // As earlier releases exported it.
        let mut earlier = export(&model);
        earlier["learner"]["attributes"].as_object_mut().unwrap().remove("bowyer").unwrap();
        let back = Model::from_xgboost(earlier.to_string().as_bytes()).unwrap();
        assert_eq!(texts(&back.predict(&rows).unwrap()), texts(&rows["label"]));
    }
}

#[test]
fn values_that_32_bit_floats_merge_are_refused_however_the_model_was_made() {
    let ids = batch!["id" => Int64Array::from(vec![1 << 30, (1 << 30) + 1]), "label" => doubles([0.0, 1.0])];
    let continued = fit(&ids, &options![n_estimators = 1].continuing(fit(&ids, &memorize())));
    // Too few of the values are close for training to take note.
    let id = |row: i32| f64::from(row) + if row < 950 { 0.0 } else { 1e10 };
    let cluster = batch!["id" => doubles((0..1000).map(id)), "label" => doubles((0..1000).map(|row| f64::from(row > 975)))];
    let beyond = batch!["id" => doubles([1e50, 1e60]), "label" => doubles([0.0, 1.0])];
    let trained = [cluster, beyond].map(|rows| fit(&rows, &memorize()));
    for model in [continued, import("lgb_ids.txt", &options![])].iter().chain(&trained) {
        assert_mentions(&export_refusal(model), &["'id'", "32-bit"]);
    }
}

#[test]
fn what_xgboost_would_take_for_missing_or_not_is_refused() {
    let sentinel = import("xgb_missing.json", &options![missing = -999]);
    assert_mentions(&export_refusal(&sentinel), &["-999 as missing"]);

    let maps = |third: f64| {
        let maps =
            sparse_column((0..90).map(|row| [vec![], vec![(0, 1.0)], vec![(0, third)]][row % 3].clone()));
        batch!["m" => maps, "label" => doubles((0..90).map(|row| f64::from(row % 3)))]
    };
    assert_mentions(&export_refusal(&fit(&maps(f64::NAN), &memorize())), &["'m[0]'", "absent"]);
    let (rows, model) = (maps(2.0), fit(&maps(2.0), &memorize()));
    assert_eq!(predictions(&read_back(&model), &batch!["features" => rows["m"]]), predictions(&model, &rows));

    let of_matrix = Model::from_lightgbm(&unnamed("lgb_infinite.txt")).unwrap();
    assert_mentions(&export_refusal(&of_matrix), &["'features[0]'", "absent"]);
}
