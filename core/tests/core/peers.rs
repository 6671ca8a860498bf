//! Test loss beside other trainers' at equal settings, as `testdata/record_peer_losses.py` recorded it.

use arrow::array::RecordBatch;
use bowyer_core::{Options, Value};
use serde_json::Value as Json;

use crate::support::*;

/// The training and test rows of a case, chosen as the script chooses them.
fn rows_of(case: &Json) -> (RecordBatch, RecordBatch) {
    let table = read_parquet(case["file"].as_str().unwrap());
    let label = case["options"]["label"].as_str().unwrap();
    let names = case["features"].as_array().unwrap().iter().map(|name| name.as_str().unwrap()).chain([label]);
    let table =
        table.project(&Vec::from_iter(names.map(|name| table.schema().index_of(name).unwrap()))).unwrap();
    let rows = |test: bool| (0..table.num_rows()).filter(move |row| (row % 5 == 0) == test);
    let labelled = |row: &usize| table[label].is_valid(*row);
    (pick(&table, rows(false).filter(labelled)), pick(&table, rows(true).filter(labelled)))
}

fn options_of(case: &Json) -> Options {
    let value = |json: &Json| json.as_f64().map_or_else(|| json.as_str().unwrap().into(), Value::Float);
    case["options"]
        .as_object()
        .unwrap()
        .iter()
        .fold(Options::new(), |options, (name, json)| options.with(name, value(json)))
}

#[test]
fn test_loss_is_within_one_percent_of_the_peers() {
    let cases: Vec<Json> =
        serde_json::from_slice(&std::fs::read(testdata("peer_losses.json")).unwrap()).unwrap();
    assert!(cases.len() >= 3);
    let mut worse = Vec::new();
    for case in &cases {
        let (training, test) = rows_of(case);
        let ours = metric(&fit(&training, &options_of(case)), &test, case["metric"].as_str().unwrap());
        let best =
            case["losses"].as_object().unwrap().values().filter_map(Json::as_f64).fold(f64::MAX, f64::min);
        let line = format!("{}: {ours:.6} beside {}", case["name"], case["losses"]);
        println!("{line}");
        worse.extend((ours > best + 0.01 * best.abs()).then_some(line));
    }
    assert!(worse.is_empty(), "{worse:#?}");
}
