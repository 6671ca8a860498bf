//! Each objective and metric against its definition.

use std::sync::Arc;

use arrow::array::{AsArray, ListArray, RecordBatch, StringArray};
use arrow::datatypes::Float64Type;
use bowyer_core::{Custom, Hooks, Model, Options, Params, train};

use crate::support::*;

/// Two cells of rows with skewed, positive labels below `most`.
fn cells(most: f64) -> RecordBatch {
    let mut random = Random(1);
    let labels = (0..2001).map(|row| 0.01 + (most - 0.01) * random.unit().powi(2 + row % 2));
    batch!["x" => doubles((0..2001).map(|row| f64::from(row % 2))), "label" => doubles(labels)]
}

type RowLoss = fn(f64, f64) -> f64;

/// An objective, its metric, and a row's loss from its prediction and label.
const LOSSES: [(&str, &str, RowLoss); 9] = [
    ("reg:absoluteerror", "mae", |p, y| (p - y).abs()),
    ("reg:quantileerror", "quantile", |p, y| if y > p { 0.9 * (y - p) } else { 0.1 * (p - y) }),
    ("reg:pseudohubererror", "mphe", |p, y| (1.0 + (p - y).powi(2)).sqrt() - 1.0),
    ("reg:squaredlogerror", "rmsle", |p, y| (p.ln_1p() - y.ln_1p()).powi(2)),
    ("count:poisson", "poisson-nloglik", |p, y| p - y * p.ln() + libm::lgamma(y + 1.0)),
    ("reg:gamma", "gamma-deviance", |p, y| 2.0 * ((p / y).ln() + y / p - 1.0)),
    ("reg:gamma", "gamma-nloglik", |p, y| y / p + p.ln()),
    ("reg:tweedie", "tweedie-nloglik@1.5", |p, y| 2.0 * y / p.sqrt() + 2.0 * p.sqrt()),
    ("reg:logistic", "logloss", |p, y| -y * p.ln() - (1.0 - y) * (1.0 - p).ln()),
];

#[test]
fn each_objective_finds_the_minimum_of_its_loss_and_its_metric_measures_that() {
    for (objective, name, loss) in LOSSES {
        let table = cells(if objective == "reg:logistic" { 1.0 } else { 50.0 });
        let mut options = options![objective = objective, eval_metric = name, n_estimators = 60, eta = 0.5];
        if name == "quantile" {
            options.set("quantile_alpha", 0.9);
        }
        let model = fit(&table, &options);
        let (found, labels) = (predictions(&model, &table), floats(&table["label"]));
        let mean =
            |factor: f64| found.iter().zip(&labels).map(|(&p, &y)| loss(p * factor, y)).sum::<f64>() / 2001.0;
        assert!(mean(1.0) < mean(0.99) && mean(1.0) < mean(1.01), "{objective}");
        let expected = if name == "rmsle" { mean(1.0).sqrt() } else { mean(1.0) };
        assert_close(
            &[metric(&model, &table, name), floats(&model.summary()["training"])[0]],
            &[expected; 2],
            1e-5,
        );
    }
}

#[test]
fn a_leaf_takes_the_weighted_quantile_of_its_rows() {
    let table = batch![
        "x" => doubles([0.0, 0.0, 0.0, 0.0, 1.0, 1.0, 1.0]),
        "w" => doubles([1.0, 1.0, 1.0, 5.0, 3.0, 3.0, 3.0]),
        "label" => doubles([-700.0, -30.0, -20.0, -10.0, 100.0, 250.0, 9000.0]),
    ];
    let options = memorize().with("objective", "reg:absoluteerror").with("weight", "w");
    assert_eq!(
        predictions(&fit(&table, &options), &table),
        [-10.0, -10.0, -10.0, -10.0, 250.0, 250.0, 250.0]
    );
}

#[test]
fn labels_outside_an_objectives_range_are_counted() {
    let table = batch!["x" => doubles([0.0, 1.0, 2.0, 3.0]), "label" => doubles([-2.0, 0.0, 0.5, 4.0])];
    for (objective, complaint) in [
        ("count:poisson", "in 1 row; drop it with WHERE label >= 0"),
        ("reg:gamma", "in 2 rows; drop them with WHERE label > 0"),
        ("reg:logistic", "in 2 rows; drop them with WHERE label BETWEEN 0 AND 1"),
        ("reg:squaredlogerror", "WHERE label > -1"),
    ] {
        assert_mentions(&refusal(&table, &options![objective = objective]), &[objective, complaint]);
    }
    assert_mentions(
        &refusal(&table, &options![huber_slope = 2]),
        &["huber_slope applies only with objective"],
    );
}

#[test]
fn a_base_margin_is_part_of_the_score_and_prediction_needs_it() {
    let exposures = (0..400).map(|row| f64::from(1 + row % 7));
    let claims = exposures.clone().enumerate().map(|(row, exposure)| exposure * [2.0, 5.0][row % 2]);
    let table = batch![
        "offset" => doubles(exposures.map(f64::ln)),
        "x" => doubles((0..400).map(|row| f64::from(row % 2))),
        "label" => doubles(claims),
    ];
    let model = fit(
        &table,
        &options![objective = "count:poisson", base_margin = "offset", n_estimators = 80, eta = 0.5],
    );
    assert_close(&predictions(&model, &table), &floats(&table["label"]), 1e-3);
    assert_mentions(&model.predict(&table.project(&[1]).unwrap()).unwrap_err().to_string(), &["offset"]);
}

#[test]
fn margins_by_class_go_on_from_another_models_scores() {
    let mut random = Random(5);
    let x = Vec::from_iter((0..40_000).map(|_| (20.0 * random.bell()).round() / 20.0));
    let labels = x.iter().map(|x| ["a", "b", "c"][((x + random.bell()).abs() as usize).min(2)]);
    let table = batch!["label" => StringArray::from_iter_values(labels), "x" => doubles(x.iter().copied())];
    let by_class = |model: &Model, table: &RecordBatch| {
        let scores = model.predict_margin(table).unwrap();
        Vec::from_iter(scores.as_struct().columns().iter().map(|class| floats(class)))
    };
    let with_start = |classes: &[Vec<f64>]| {
        let rows = (0..x.len()).map(|row| Some(classes.iter().map(move |class| Some(class[row]))));
        with_column(&table, "start", ListArray::from_iter_primitive::<Float64Type, _, _>(rows))
    };
    let options = |rounds: usize| options![n_estimators = rounds, eta = 0.3, max_depth = 2, split_sample = 1];
    let first = by_class(&fit(&table, &options(2)), &table);
    let (started, from_start) = (with_start(&first), options(3).with("base_margin", "start"));
    let model = Model::from_bytes(&fit(&started, &from_start).to_bytes()).unwrap();
    let (scores, expected) = (by_class(&model, &started), by_class(&fit(&table, &options(5)), &table));
    assert_close(&scores.concat(), &expected.concat(), 1e-5);

    let explained = model.predict_contrib(&started.slice(0, 20)).unwrap();
    for (class, scores) in explained.as_struct().columns().iter().zip(&scores) {
        let (bias, x) =
            (floats(&class.as_struct()["bias"]), floats(&class.as_struct()["features"].as_struct()["x"]));
        assert_close(&Vec::from_iter(bias.iter().zip(x).map(|(bias, x)| bias + x)), &scores[..20], 1e-5);
    }
    let short = with_start(&first[..2]);
    for error in [model.predict(&short).unwrap_err(), try_fit(&[short], &from_start).unwrap_err()] {
        assert_mentions(&error.to_string(), &["start", "2 numbers", "3 classes"]);
    }
    let mut broken = first.clone();
    broken.iter_mut().for_each(|class| class[7] = f64::NAN);
    assert_mentions(
        &try_fit(&[with_start(&broken)], &from_start).unwrap_err().to_string(),
        &["start", "in 1 of"],
    );
    let single = with_column(&table, "start", doubles(x.iter().copied()));
    assert_mentions(&try_fit(&[single], &from_start).unwrap_err().to_string(), &["each class"]);
}

#[test]
fn scale_pos_weight_is_a_weight_on_the_positive_rows() {
    let table = mixed_table(1500, 2, 2).project(&[0, 2, 6]).unwrap();
    let weighted =
        with_column(&table, "w", doubles(floats(&table["label"]).iter().map(|label| 1.0 + 3.0 * label)));
    let options = options![n_estimators = 5, max_depth = 2, max_bin = 2000];
    let expected = margins(&fit(&weighted, &options.clone().with("weight", "w")), &table);
    assert_close(&margins(&fit(&table, &options.with("scale_pos_weight", 4)), &table), &expected, 1e-4);
    let named =
        with_column(&table, "label", StringArray::from_iter_values((0..1500).map(|row| ["a", "b"][row % 2])));
    assert_mentions(&refusal(&named, &options![scale_pos_weight = 2]), &["positive_class"]);
}

fn fit_custom(table: &RecordBatch, options: &Options, custom: Custom) -> Model {
    let params = Params::parse(options).unwrap();
    train(
        &load(std::slice::from_ref(table), &params).unwrap(),
        &params,
        &Hooks { custom, ..Hooks::default() },
    )
    .unwrap()
}

#[test]
fn a_custom_objective_and_metric_stand_in_for_the_built_in_ones() {
    let (table, options) = (cells(50.0), options![n_estimators = 40, eta = 0.5]);
    let lopsided = |error: f64| if error > 0.0 { 9.0 } else { 1.0 };
    let custom = Custom {
        objective: Some(Arc::new(move |score, label| {
            (lopsided(score - label) * (score - label), lopsided(score - label))
        })),
        metric: Some(Arc::new(move |score, label| lopsided(score - label) * (score - label).powi(2))),
    };
    let model = fit_custom(&table, &options, custom);
    let errors =
        Vec::from_iter(predictions(&model, &table).iter().zip(floats(&table["label"])).map(|(p, y)| p - y));
    let mean =
        |power: i32| errors.iter().map(|&error| lopsided(error) * error.powi(power)).sum::<f64>() / 2001.0;
    assert_close(&[mean(1), floats(&model.summary()["training"])[0]], &[0.0, mean(2)], 1e-3);
    assert_eq!(texts(&model.summary()["metric"]), ["custom"]);
}
