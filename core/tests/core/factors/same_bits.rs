//! The same rows, options and seed give the same machine, however the work is spread.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use bowyer_core::{Hooks, Params, Progress, Space, VectorPath, train};

use super::*;
use crate::same_bits::{fit_on_shards, on_threads};
use crate::stopping::KeptInMemory;

fn scenarios() -> [(RecordBatch, Options); 4] {
    let table = |classes| mixed_table(20_000, classes, 1);
    let views = [["smooth", "shop"], ["level", "colour"]];
    [
        (table(0), options![model_type = "fm", epochs = 4, rank = 10, views = views, seed = 3]),
        (table(2), options![model_type = "fm", epochs = 4, validation_fraction = 0.2, eval_metric = "auc"]),
        (
            with_sparse(&table(2), 3.0, 1),
            options![model_type = "fm", epochs = 2, rank = 40, weight = "level"],
        ),
        (with_sparse(&table(0), 3.0, 2), options![model_type = "mvm", epochs = 2, views = views]),
    ]
}

#[test]
fn order_batches_threads_and_vector_path_change_nothing() {
    for (table, options) in scenarios() {
        let expected = on_threads(1, || fit(&table, &options));
        for (path, (threads, rows)) in VectorPath::ALL.into_iter().zip([(2, 977), (5, 15_000), (3, 8192)]) {
            path.set_ceiling();
            let model =
                on_threads(threads, || try_fit(&split(&shuffled(&table, 7), rows), &options).unwrap());
            assert!(model.to_bytes() == expected.to_bytes(), "{options:?} on {path:?}");
            let one_by_one = (0..20).map(|row| margins(&model, &table.slice(row, 1))[0]);
            assert_eq!(Vec::from_iter(one_by_one), margins(&expected, &table)[..20]);
        }
    }
}

#[test]
fn shards_and_their_loss_change_nothing() {
    for ((table, options), lose_after) in scenarios().into_iter().zip([30, 3, 40, 9]) {
        let table = table.slice(0, 3000);
        // The fourth shard stays empty.
        let model = fit_on_shards(&table, &options, |_, hash| (hash % 3) as usize, 4, lose_after);
        assert!(model.to_bytes() == fit(&table, &options).to_bytes(), "{options:?}");
    }
}

#[test]
fn more_than_a_hundred_shards_train() {
    let table = ratings(2000, true, 1);
    for solver in ["vb", "adagrad"] {
        let options = machine("fm").with("solver", solver).with("epochs", 2);
        let model = fit_on_shards(&table, &options, |_, hash| (hash % 128) as usize, 128, 0);
        assert!(model.to_bytes() == fit(&table, &options).to_bytes(), "{solver}");
    }
}

#[test]
fn a_search_resumes_from_any_checkpoint() {
    let options =
        machine("fm").with("solver", Space::candidates(["adagrad", "vb"])).with("checkpoint", "there");
    let params = Params::parse(&options.with("epochs", 3).with("folds", 2).with("reg_linear", 1)).unwrap();
    let data = load(&[ratings(3000, false, 1)], &params).unwrap();
    let fit_with = |store: &Arc<KeptInMemory>, pause: u64| {
        // Pausing makes saves fall due.
        let progress = Arc::new(move |_: &Progress| std::thread::sleep(Duration::from_millis(pause)));
        let hooks = Hooks { progress: Some(progress), checkpoints: Some(store.clone()), ..Hooks::default() };
        train(&data, &params, &hooks).unwrap()
    };
    let store = Arc::new(KeptInMemory::default());
    let (expected, states) = (fit_with(&store, 90), store.0.lock().unwrap().clone());
    assert!(states.len() > 3 && expected.trials().num_rows() == 2);
    for state in states {
        assert!(fit_with(&Arc::new(KeptInMemory(Mutex::new(vec![state]))), 0) == expected);
    }
}
