//! Searches and cross-validation.

use bowyer_core::{Options, Params, Space};

use crate::support::*;

#[test]
fn the_best_trial_becomes_the_model() {
    let (table, fixed) = (mixed_table(2000, 0, 1), options![n_estimators = 10, validation_fraction = 0.3]);
    let searched =
        fixed.clone().with("eta", Space::LogRange(0.01, 1.0)).with("max_depth", Space::Range(1.0, 8.0));
    let model = fit(&table, &searched.with("num_trials", 7));
    let trials = model.trials();
    let [rates, depths, losses] =
        ["learning_rate", "max_depth", "validation"].map(|name| floats(&trials[name]));
    let alone =
        |trial: usize| fit(&table, &fixed.clone().with("eta", rates[trial]).with("max_depth", depths[trial]));
    assert_eq!(Vec::from_iter((0..7).map(|trial| floats(&alone(trial).summary()["validation"])[0])), losses);
    let best = (0..7).min_by(|&a, &b| losses[a].total_cmp(&losses[b])).unwrap();
    assert_eq!(texts(&trials["status"])[best], "best");
    assert_eq!(margins(&model, &table), margins(&alone(best), &table));
}

#[test]
fn failed_and_hopeless_trials_are_recorded_and_the_search_goes_on() {
    let options = options![eta = Space::candidates([0.2, 1e9, 1e-5]), n_estimators = 100];
    let (table, model) = (mixed_table(1000, 0, 2), fit(&mixed_table(1000, 0, 2), &options));
    assert_eq!(texts(&model.trials()["status"]), ["best", "failed", "stopped"]);
    assert_mentions(&texts(&model.trials()["error"])[1], &["diverged"]);
    // No holdout was asked for, so the winner is trained again on all rows.
    assert_eq!(margins(&model, &table), margins(&fit(&table, &options.with("eta", 0.2)), &table));
    assert_mentions(
        &refusal(&table, &options![eta = Space::candidates([1e9, 2e9])]),
        &["all 2 trials failed", "diverged"],
    );
}

#[test]
fn folds_validate_on_every_row_once() {
    // No split is possible, so each fold's error is that of predicting about the mean.
    let table = batch!["x" => doubles([0.0; 3000]), "label" => doubles((0..3000).map(|row| if row == 0 { 3000.0 } else { 0.0 }))];
    let model = fit(&table, &options![objective = "reg:absoluteerror", n_estimators = 1, folds = 5]);
    assert_close(&floats(&model.summary()["validation"]), &[1.0], 0.05);
    assert_eq!(floats(&model.trees()["cover"]), [3000.0]);
}

#[test]
fn what_cannot_be_searched_is_named() {
    let complaint = |options: Options| Params::parse(&options).unwrap_err().to_string();
    assert_mentions(
        &complaint(options![max_bin = Space::Range(16.0, 64.0)]),
        &["max_bin cannot be searched"],
    );
    assert_mentions(
        &complaint(options![subsample = Space::Range(0.5, 2.0)]),
        &["subsample = 2", "at most 1"],
    );
    assert_mentions(&complaint(options![alpha = Space::LogRange(0.0, 2.0)]), &["must start above 0"]);
    assert_mentions(&complaint(options![num_trials = 5]), &["needs something to search"]);
    assert_mentions(&complaint(options![folds = 3, validation_fraction = 0.2]), &["give one of them"]);
}
