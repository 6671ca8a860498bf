//! Importing XGBoost's and LightGBM's models, and exporting to XGBoost. `testdata/peers/make.py` made the files.

use std::collections::BTreeMap;

use arrow::array::{
    Float64Builder, Int64Array, Int64Builder, ListArray, MapBuilder, RecordBatch, StringArray, StructArray,
    TimestampSecondArray,
};
use arrow::datatypes::Float64Type;
use bowyer_core::{Model, XgboostSyntax};

use crate::support::*;

fn expected() -> BTreeMap<String, BTreeMap<String, Vec<f64>>> {
    serde_json::from_slice(&bytes("expected.json")).unwrap()
}

pub fn bytes(file: &str) -> Vec<u8> {
    std::fs::read(testdata("peers").join(file)).unwrap()
}

/// The forms in which the model in `file` takes the recorded rows.
pub fn inputs(file: &str) -> Vec<RecordBatch> {
    let rows = read_parquet("peers/rows.parquet");
    let numbers = rows.project(&[0, 1, 2, 3]).unwrap();
    let columns = Vec::from_iter(numbers.columns().iter().map(|column| floats(column)));
    let values = |row: usize| Vec::from_iter(columns.iter().map(|column| Some(column[row])));
    let mut maps = MapBuilder::new(None, Int64Builder::new(), Float64Builder::new());
    for row in 0..rows.num_rows() {
        for (key, value) in (0..).zip(values(row)).filter(|entry| entry.1 != Some(0.0)) {
            maps.keys().append_value(key);
            maps.values().append_option(value);
        }
        maps.append(true).unwrap();
    }
    let lists = ListArray::from_iter_primitive::<Float64Type, _, _>(
        (0..rows.num_rows()).map(|row| Some(values(row))),
    );
    match file {
        _ if file.contains("sparse") => vec![batch!["features" => maps.finish()]],
        _ if file.contains("plain") => {
            vec![batch!["features" => lists], batch!["features" => StructArray::from(numbers)]]
        }
        _ => vec![rows],
    }
}

fn import(file: &str) -> Model {
    Model::from_any_format(&bytes(file)).unwrap()
}

fn predictions(model: &Model, rows: &RecordBatch) -> Vec<f64> {
    floats(&model.predict_proba(rows).or_else(|_| model.predict(rows)).unwrap())
}

#[test]
fn imported_models_predict_and_explain_as_their_makers_do() {
    for (file, expected) in expected() {
        println!("{file}");
        let model = Model::from_bytes(&import(&file).to_bytes()).unwrap();
        for rows in inputs(&file) {
            assert_close(&predictions(&model, &rows), &expected["predictions"], 2e-6);
            if let Some(contributions) = expected.get("contributions") {
                assert_close(&floats(&model.predict_contrib(&rows).unwrap()), contributions, 2e-6);
            }
        }
    }
}

#[test]
fn exports_read_back_with_the_same_predictions() {
    let table = mixed_table(2000, 3, 1);
    let trained = fit(&table, &options![objective = "multi:softprob", n_estimators = 5, max_categories = 50]);
    let imported = expected().into_keys().filter(|file| file != "lgb_plain.txt");
    let imported = imported.map(|file| (import(&file), inputs(&file).remove(0)));
    for (model, rows) in imported.chain([(trained, mixed_table(2000, 3, 2))]) {
        for syntax in [XgboostSyntax::Json, XgboostSyntax::Ubjson] {
            let again = Model::from_xgboost(&model.to_xgboost(syntax).unwrap()).unwrap();
            assert_close(&predictions(&again, &rows), &predictions(&model, &rows), 2e-6);
        }
    }
}

#[test]
fn an_export_names_the_feature_that_it_cannot_hold() {
    let refusal = |model: Model| model.to_xgboost(XgboostSyntax::Json).unwrap_err().to_string();
    let label = || doubles([0.0, 1.0]);
    let large = batch!["id" => Int64Array::from(vec![16_777_216, 16_777_217]), "label" => label()];
    assert_mentions(&refusal(fit(&large, &memorize())), &["'id'", "32-bit"]);
    let times = batch!["at" => TimestampSecondArray::from(vec![0, 9]), "label" => label()];
    assert_mentions(&refusal(fit(&times, &memorize())), &["'at'", "timestamp"]);
    assert_mentions(
        &refusal(Model::from_lightgbm(&bytes("lgb_plain.txt")).unwrap()),
        &["features[", "zero as missing"],
    );

    let towns =
        batch!["town" => StringArray::from(vec!["café", "東京", ""]), "label" => doubles([1.0, 2.0, 3.0])];
    let exported = fit(&towns, &memorize()).to_xgboost(XgboostSyntax::Ubjson).unwrap();
    assert_close(&margins(&Model::from_xgboost(&exported).unwrap(), &towns), &[1.0, 2.0, 3.0], 1e-6);
}

#[test]
fn what_cannot_be_imported_is_named() {
    for (file, from, to, cause) in [
        ("xgb_binary.json", "binary:logistic", "survival:cox", "survival:cox"),
        ("xgb_binary.json", r#""name":"gbtree""#, r#""name":"gblinear""#, "gblinear"),
        ("xgb_binary.json", r#""num_target":"1""#, r#""num_target":"2""#, "num_target"),
        ("xgb_binary.json", r#""size_leaf_vector":"1""#, r#""size_leaf_vector":"3""#, "vector leaves"),
        ("xgb_binary.json", r#""left_children":[1"#, r#""left_children":[0"#, "damaged"),
        ("xgb_binary.json", r#""num_class":"0""#, r#""num_class":"4000000000""#, "outputs"),
        ("lgb_binary.txt", "objective=binary", "objective=multiclassova", "multiclassova"),
        ("lgb_forest.txt", "objective=regression", "objective=regression sqrt", "sqrt"),
        ("lgb_binary.txt", "is_linear=0", "is_linear=1", "linear_tree"),
        ("lgb_binary.txt", "num_leaves=8", "num_leaves=4000000000", "damaged"),
        ("lgb_binary.txt", "pandas_categorical:[", "pandas_categorical:[[1], ", "pandas_categorical"),
    ] {
        let text = String::from_utf8(bytes(file)).unwrap().replace(from, to);
        assert_mentions(&Model::from_any_format(text.as_bytes()).unwrap_err().to_string(), &[cause]);
    }
    for nested in
        [[&b"{\"learner\":{\"objective\":"[..], &b"[".repeat(100_000)], [b"{i\x01a", &b"[".repeat(100_000)]]
    {
        assert!(Model::from_any_format(&nested.concat()).is_err());
    }
    assert!(Model::from_any_format(b"{i\x01a[$Z#L\x7f\xff\xff\xff\xff\xff\xff\xff").is_err());
}

#[test]
fn a_model_that_an_editor_saved_is_the_same() {
    for file in ["lgb_binary.txt", "xgb_binary.json"] {
        let text = String::from_utf8(bytes(file)).unwrap();
        let saved = format!("\u{feff}{}\r\n", text.replace('\n', "\r\n").replace("1E-45", "NaN"));
        let [saved, clean] =
            [saved, text].map(|text| Model::from_any_format(text.as_bytes()).unwrap().to_bytes());
        assert!(saved == clean, "{file}");
    }
}
