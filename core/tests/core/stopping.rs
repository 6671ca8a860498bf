//! When training ends, and what the model then holds.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use arrow::array::Int32Array;
use bowyer_core::{Checkpoints, Error, Hooks, Options, Params, Progress, Result, train};

use crate::support::*;

#[test]
fn early_stopping_keeps_the_best_round_and_nothing_after_it() {
    let table = mixed_table(2000, 0, 1);
    let options = options![eta = 0.5, validation_fraction = 0.3, n_estimators = 500];
    let model = fit(&table, &options.clone().with("early_stopping_rounds", 7));
    let log = floats(&model.training_log()["validation"]);
    let best = (0..log.len()).min_by(|&a, &b| log[a].total_cmp(&log[b])).unwrap() + 1;
    assert_eq!((floats(&model.summary()["rounds"])[0], log.len()), (best as f64, best + 7));
    assert_eq!(margins(&model, &table), margins(&fit(&table, &options.with("n_estimators", best)), &table));
}

#[test]
fn a_refit_is_a_plain_fit_at_the_chosen_size() {
    let table = mixed_table(2000, 2, 2);
    let model = fit(&table, &options![eta = 0.5, max_depth = 4, n_estimators = 300, refit = true]);
    let rounds = floats(&model.summary()["rounds"])[0];
    assert!(rounds < 300.0);
    assert_eq!(
        margins(&model, &table),
        margins(&fit(&table, &options![eta = 0.5, max_depth = 4, n_estimators = rounds]), &table)
    );
}

#[test]
fn defaults_beat_a_constant_and_cope_with_three_rows() {
    let summary = fit(&mixed_table(3000, 2, 3), &options![]).summary();
    assert!(floats(&summary["validation"])[0] < 0.7 * floats(&summary["constant"])[0]);
    let tiny = batch!["x" => doubles([0.0, 1.0, 2.0]), "label" => doubles([0.5, 1.5, 2.5])];
    assert!(margins(&fit(&tiny, &options![]), &tiny).is_sorted_by(|a, b| a < b));
    assert_mentions(&refusal(&tiny, &options![validation_fraction = 1e-6]), &["no rows to validate on"]);
}

#[test]
fn very_rare_classes_do_not_diverge() {
    let table = |seed| {
        let mut random = Random(seed);
        let labels = Vec::from_iter((0..45_040).map(|row| if row < 40 { 1 + row % 4 } else { 0 }));
        let x = doubles(labels.iter().map(|&label| f64::from(label) + random.bell()));
        batch!["x" => x, "noise" => doubles(labels.iter().map(|_| random.bell())), "label" => Int32Array::from(labels)]
    };
    for options in [options![], options![n_estimators = 100]] {
        let model = fit(&table(1), &options.with("objective", "multi:softprob"));
        assert!(metric(&model, &table(2), "mlogloss") < 0.008);
    }
}

#[test]
fn a_rate_that_diverges_is_an_error() {
    assert_mentions(
        &refusal(&mixed_table(200, 0, 4), &options![eta = 1e6, n_estimators = 100]),
        &["diverged"],
    );
}

#[test]
fn a_fit_stops_when_it_is_cancelled() {
    let params = Params::parse(&options![n_estimators = 100_000]).unwrap();
    let mut hooks = Hooks::default();
    let cancel = hooks.cancel.clone();
    hooks.progress = Some(Arc::new(move |progress| {
        assert!(matches!(
            progress,
            Progress::Hint(_) | Progress::Round { round: 1..=3, of: Some(100_000), .. }
        ));
        cancel.store(matches!(progress, Progress::Round { round: 3, .. }), Ordering::Relaxed);
    }));
    let data = load(&[mixed_table(500, 0, 5)], &params).unwrap();
    assert!(matches!(train(&data, &params, &hooks), Err(Error::Cancelled)));
}

#[derive(Default)]
pub struct KeptInMemory(pub Mutex<Vec<Vec<u8>>>);

impl Checkpoints for KeptInMemory {
    fn load(&self) -> Result<Option<Vec<u8>>> {
        Ok(self.0.lock().unwrap().last().cloned())
    }

    fn save(&self, state: Vec<u8>) -> Result<()> {
        self.0.lock().unwrap().push(state);
        Ok(())
    }
}

#[test]
fn a_fit_resumes_from_any_checkpoint_and_refuses_other_data() {
    let options =
        options![eta = 0.7, n_estimators = 9, refit = true, subsample = 0.5, checkpoint = "somewhere"];
    let fit_with = |seed: u64, options: &Options, store: &Arc<KeptInMemory>, pause: u64| {
        // Pausing makes saves fall due, in both the first fit and the refit.
        let progress = Arc::new(move |_: &Progress| std::thread::sleep(Duration::from_millis(pause)));
        let hooks = Hooks { progress: Some(progress), checkpoints: Some(store.clone()), ..Hooks::default() };
        let params = Params::parse(options)?;
        train(&load(&[mixed_table(1000, 0, seed)], &params)?, &params, &hooks)
    };
    let store = Arc::new(KeptInMemory::default());
    let expected = fit_with(1, &options, &store, 90).unwrap().to_bytes();
    let states = store.0.lock().unwrap().clone();
    assert!(states.len() > 1);
    for state in states {
        assert!(
            fit_with(1, &options, &Arc::new(KeptInMemory(Mutex::new(vec![state]))), 0).unwrap().to_bytes()
                == expected
        );
    }
    assert_mentions(
        &fit_with(2, &options, &store, 0).unwrap_err().to_string(),
        &["data has changed", "somewhere"],
    );
    assert_mentions(
        &fit_with(1, &options.with("eta", 0.1), &store, 0).unwrap_err().to_string(),
        &["other options"],
    );
}
