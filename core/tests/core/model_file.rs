//! Saving and loading models, whole or damaged.

use arrow::array::RecordBatch;
use bowyer_core::{Model, Output};

use crate::support::*;

fn small_model() -> Model {
    fit(
        &mixed_table(300, 3, 1),
        &options![
            objective = "multi:softprob",
            n_estimators = 2,
            max_depth = 3,
            max_bin = 8,
            max_categories = 5
        ],
    )
}

#[test]
fn a_model_survives_its_file() {
    let (model, table) = (small_model(), mixed_table(300, 3, 2));
    let loaded = Model::from_bytes(&model.to_bytes()).unwrap();
    assert_eq!(margins(&loaded, &table), margins(&model, &table));
    assert_eq!(
        (loaded.trees(), loaded.describe(), loaded.fingerprint()),
        (model.trees(), model.describe(), model.fingerprint())
    );
}

#[test]
fn a_file_of_format_1_still_opens() {
    let model = Model::from_bytes(&std::fs::read(testdata("models/penguins.v1.bowyer")).unwrap()).unwrap();
    let loss = metric(&model, &read_parquet("penguins.parquet"), "mlogloss");
    // The file holds the loss that training measured on these rows.
    assert_eq!(floats(&model.summary()["training"]), [loss]);
    assert!(loss < 0.5);
}

#[test]
fn machines_of_format_1_still_open() {
    let penguins = read_parquet("penguins.parquet");
    let weighed =
        pick(&penguins, (0..penguins.num_rows()).filter(|&row| penguins["body_mass_g"].is_valid(row)));
    for file in ["models/penguins-fm.v1.bowyer", "models/penguins-mvm.v1.bowyer"] {
        let model = Model::from_bytes(&std::fs::read(testdata(file)).unwrap()).unwrap();
        assert_eq!(floats(&model.summary()["training"]), [metric(&model, &weighed, "rmse")]);
    }
}

#[test]
fn damage_is_named() {
    let bytes = small_model().to_bytes();
    let complaint = |bytes: &[u8]| Model::from_bytes(bytes).unwrap_err().to_string();
    let changed = |at: usize| {
        Vec::from_iter(bytes.iter().enumerate().map(|(i, &byte)| byte ^ if i == at { 8 } else { 0 }))
    };
    assert_mentions(&complaint(b""), &["does not start"]);
    assert_mentions(&complaint(&changed(8)), &["format version 9"]);
    assert_mentions(&complaint(&bytes[..bytes.len() - 1]), &["truncated"]);
    assert_mentions(&complaint(&changed(100)), &["checksum"]);
}

#[test]
fn damage_behind_a_right_checksum_never_panics() {
    damage(&small_model(), &mixed_table(40, 3, 2), 20_000);
}

/// Changes a byte or two of a model's file so many times, and uses whatever still opens.
pub fn damage(model: &Model, table: &RecordBatch, times: usize) {
    let (bytes, mut random) = (model.to_bytes(), Random(1));
    let mut refused = 0;
    for _ in 0..times {
        let mut bytes = bytes.clone();
        for _ in 0..1 + random.below(2) {
            let at = 24 + random.below(bytes.len() - 24);
            bytes[at] = if random.below(2) == 0 { random.next() as u8 } else { bytes[at].wrapping_add(1) };
        }
        let checksum = crc32fast::hash(&bytes[24..]);
        bytes[20..24].copy_from_slice(&checksum.to_le_bytes());
        let Ok(model) = Model::from_bytes(&bytes) else {
            refused += 1;
            continue;
        };
        Output::ALL.into_iter().for_each(|output| drop(model.predict_batch(output, table)));
        drop((
            model.summary(),
            model.describe(),
            model.trees(),
            model.factors(),
            model.training_log(),
            model.feature_importance(),
        ));
    }
    assert!(refused > times / 4, "{refused}");
}
