//! Test loss beside other trainers' at equal settings, as `testdata/record_peer_losses.py` recorded it.

use arrow::array::RecordBatch;
use bowyer_core::{Options, Value};
use serde_json::Value as Json;

use crate::support::*;

/// The training and test rows of a case, chosen as the script chooses them.
fn rows_of(case: &Json) -> (RecordBatch, RecordBatch) {
    let whole = read_parquet(case["file"].as_str().unwrap());
    let label = case["options"]["label"].as_str().unwrap();
    let names = case["features"].as_array().unwrap().iter().map(|name| name.as_str().unwrap()).chain([label]);
    let mut table =
        whole.project(&Vec::from_iter(names.map(|name| whole.schema().index_of(name).unwrap()))).unwrap();
    let mut fifths = Vec::from_iter(0..table.num_rows());
    if case["options"]["objective"] == "reg:logistic" {
        table =
            with_column(&table, label, doubles(floats(&whole[label]).iter().map(|percent| percent / 100.0)));
    } else if case["options"]["objective"] == "rank:ndcg" {
        let grade =
            |delay: &f64| [60.0, 15.0, 0.0, -15.0].iter().filter(|&bound| delay < bound).count() as f64;
        table = with_column(&table, label, doubles(floats(&whole[label]).iter().map(grade)));
        fifths = floats(&whole["month"])
            .iter()
            .zip(floats(&whole["day"]))
            .map(|(month, day)| (31.0 * month + day) as usize)
            .collect();
        table = with_column(&table, "qid", doubles(fifths.iter().map(|&day| day as f64)));
    }
    let rows = |test: bool| {
        (0..table.num_rows())
            .filter(|&row| (fifths[row] % 5 == 0) == test && whole[label].is_valid(row))
            .collect::<Vec<_>>()
    };
    (pick(&table, rows(false)), pick(&table, rows(true)))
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
        let sign = if case["metric"] == "ndcg@10" { -1.0 } else { 1.0 };
        let losses = case["losses"].as_object().unwrap().values().filter_map(Json::as_f64);
        let best = losses.map(|loss| sign * loss).fold(f64::MAX, f64::min);
        let line = format!(
            "{} on {}: {ours:.6} beside {}",
            case["options"]["objective"], case["file"], case["losses"]
        );
        println!("{line}");
        worse.extend((sign * ours > best + 0.01 * best.abs()).then_some(line));
    }
    assert!(worse.is_empty(), "{worse:#?}");
}
