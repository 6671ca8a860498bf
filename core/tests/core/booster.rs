//! Constraints, dart, forests, sampled splits and continued training.

use arrow::array::{RecordBatch, StringArray};
use bowyer_core::{Options, Value};

use crate::support::*;

#[test]
fn monotone_constraints_hold_whatever_else_is_missing() {
    let directions = Value::Map(vec![("smooth".into(), 1.into()), ("gappy".into(), (-1).into())]);
    let variants = [
        (0, options![max_depth = 7]),
        (2, options![max_leaves = 40, split_sample = 0.4]),
        (0, options![objective = "reg:quantileerror", quantile_alpha = 0.8]),
        (4, options![objective = "count:poisson", booster = "dart", alpha = 1]),
    ];
    for (seed, (classes, options)) in variants.into_iter().enumerate() {
        let options = options
            .with("n_estimators", 15)
            .with("eta", 0.4)
            .with("monotone_constraints", directions.clone());
        let (model, probes) =
            (fit(&mixed_table(4000, classes, seed as u64), &options), mixed_table(300, 0, 9));
        for (name, direction) in [("smooth", 1.0), ("gappy", -1.0)] {
            let at = |step: i32| {
                margins(&model, &with_column(&probes, name, doubles([f64::from(step) / 8.0; 300])))
            };
            let curves = Vec::from_iter((-26..26).map(at));
            let steps = curves
                .windows(2)
                .flat_map(|pair| (0..300).map(|row| direction * (pair[1][row] - pair[0][row])));
            assert!(
                steps.clone().all(|step| step >= 0.0) && steps.sum::<f64>() > 0.0,
                "{name} under {options:?}"
            );
        }
    }
}

#[test]
fn a_path_keeps_to_one_list_of_features() {
    let sets = [vec!["smooth", "gappy"], vec!["gappy", "level", "shop"]];
    let trees =
        fit(&mixed_table(3000, 0, 1), &options![n_estimators = 20, interaction_constraints = sets.to_vec()])
            .trees();
    let (mut path, mut most) = (Vec::new(), 0);
    for (depth, feature) in
        floats(&trees["depth"]).into_iter().zip(texts(&trees["feature"])).filter(|node| node.1 != "NULL")
    {
        path.truncate(depth as usize);
        path.push(feature);
        let distinct = std::collections::BTreeSet::from_iter(path.iter().map(String::as_str));
        assert!(
            distinct.len() == 1 || sets.iter().any(|set| distinct.iter().all(|name| set.contains(name))),
            "{path:?}"
        );
        most = most.max(distinct.len());
    }
    assert_eq!(most, 3);
    let misspelt = options![interaction_constraints = vec![["smoth"]]];
    assert_mentions(&refusal(&mixed_table(200, 0, 1), &misspelt), &["smoth", "did you mean smooth?"]);
}

fn steps() -> RecordBatch {
    batch!["x" => doubles([0.0, 1.0]), "label" => doubles([-8.0, 8.0])]
}

#[test]
fn dart_shares_the_weight_of_the_trees_that_it_drops() {
    // Every round drops all earlier trees, so each new tree fits the whole label: 8 times 0.5.
    let options =
        memorize().with("booster", "dart").with("rate_drop", 1).with("eta", 0.5).with("n_estimators", 3);
    let weights = (1.0 / 1.5 + 1.0 / 1.5) * 2.0 / 2.5 + 1.0 / 2.5;
    assert_close(&margins(&fit(&steps(), &options), &steps()), &[-4.0 * weights, 4.0 * weights], 1e-6);
    let weights = (1.0 / 1.5 + 1.0 / 1.5) / 1.5 + 1.0 / 1.5;
    assert_close(
        &margins(&fit(&steps(), &options.with("normalize_type", "forest")), &steps()),
        &[-4.0 * weights, 4.0 * weights],
        1e-6,
    );
    assert_mentions(&refusal(&steps(), &memorize().with("rate_drop", 0.1)), &["booster = 'dart'"]);
}

#[test]
fn dart_keeps_the_weights_of_its_best_round() {
    let (table, options) = (
        mixed_table(1500, 0, 2),
        options![booster = "dart", rate_drop = 0.1, eta = 0.6, validation_fraction = 0.3],
    );
    let model = fit(&table, &options.clone().with("early_stopping_rounds", 5).with("n_estimators", 200));
    let rounds = floats(&model.summary()["rounds"])[0];
    assert_eq!(margins(&model, &table), margins(&fit(&table, &options.with("n_estimators", rounds)), &table));
    let model = fit(&table, &options![booster = "dart", n_estimators = 30]);
    assert_eq!(floats(&model.summary()["training"]), [metric(&model, &table, "rmse")]);
}

#[test]
fn a_forest_is_the_mean_of_its_trees() {
    assert_close(
        &margins(&fit(&steps(), &memorize().with("num_parallel_tree", 5)), &steps()),
        &[-8.0, 8.0],
        1e-6,
    );
    let options = memorize().with("subsample", 0.6).with("colsample_bynode", 0.6);
    let loss = |trees: i32| {
        metric(
            &fit(&mixed_table(2000, 0, 3), &options.clone().with("num_parallel_tree", trees)),
            &mixed_table(2000, 0, 4),
            "rmse",
        )
    };
    assert!(loss(20) < 0.85 * loss(1));
}

#[test]
fn after_sampled_splits_leaves_come_from_all_rows() {
    let table = mixed_table(20_000, 0, 5);
    let options = memorize().with("max_depth", 3);
    let (model, exact) = (fit(&table, &options.clone().with("split_sample", 0.1)), fit(&table, &options));
    let (scores, labels) = (margins(&model, &table), floats(&table["label"]));
    assert_ne!(scores, margins(&exact, &table));
    for &score in &scores[..20] {
        let errors =
            scores.iter().zip(&labels).filter(|row| *row.0 == score).map(|(score, label)| score - label);
        assert!(errors.clone().sum::<f64>().abs() < 1e-4 * errors.count() as f64);
    }
    assert_eq!(floats(&model.trees()["cover"])[0], 20_000.0);
    assert!(metric(&model, &table, "rmse") < 1.1 * metric(&exact, &table, "rmse"));
}

#[test]
fn five_rounds_and_five_more_are_ten() {
    for classes in [0, 2, 3] {
        let bags = sparse_column((0..3000).map(|row| vec![(row % 50, 1.0)]));
        let table = with_column(&mixed_table(3000, classes, 6), "bag", bags);
        let objective = ["reg:squarederror", "", "binary:logistic", "multi:softprob"][classes];
        let options =
            options![objective = objective, subsample = 0.5, colsample_bynode = 0.7, n_estimators = 5];
        let continued = fit(&table, &Options::new().continuing(fit(&table, &options)));
        assert_eq!(
            margins(&continued, &table),
            margins(&fit(&table, &options.with("n_estimators", 10)), &table)
        );
        assert_eq!(floats(&continued.training_log()["round"]), [6.0, 7.0, 8.0, 9.0, 10.0]);
    }
}

#[test]
fn a_continued_model_keeps_what_it_knew_and_learns_new_values() {
    let table = |x: [f64; 2], names: [&str; 2], labels: [f64; 2]| batch!["c" => StringArray::from(names.to_vec()), "label" => doubles(labels), "x" => doubles(x)];
    let (old, new) = (table([0.0, 0.0], ["m", "n"], [1.0, 2.0]), table([5.0, 6.0], ["a", "a"], [7.0, 9.0]));
    let first = fit(&old, &memorize());
    let untouched = fit(&new, &options![eta = 1e-12].continuing(first.clone()));
    for rows in [&old, &new] {
        assert_close(&margins(&untouched, rows), &margins(&first, rows), 1e-9);
    }
    let both = arrow::compute::concat_batches(&old.schema(), [&old, &new]).unwrap();
    assert_close(
        &margins(&fit(&both, &Options::new().continuing(first.clone())), &both),
        &[1.0, 2.0, 7.0, 9.0],
        1e-6,
    );

    let wider = with_column(&new, "extra", doubles([0.0, 1.0]));
    assert_mentions(
        &refusal(&wider, &Options::new().continuing(first.clone())),
        &["extra is not a feature of init_model"],
    );
    assert_mentions(
        &refusal(&new, &options![objective = "reg:gamma"].continuing(first)),
        &["cannot continue"],
    );
}

#[test]
fn columns_that_look_like_mistakes_are_pointed_out() {
    let table = mixed_table(1000, 2, 7);
    let hints = |table: &RecordBatch| {
        let facts = fit(table, &options![n_estimators = 40]).describe();
        let rows = texts(&facts["section"]).into_iter().zip(texts(&facts["value"]));
        Vec::from_iter(rows.filter(|row| row.0 == "hint").map(|row| row.1)).join("\n")
    };
    assert_eq!(hints(&table), "");
    let with = |name: &str, value: fn(i32) -> Option<i32>| {
        with_column(&table, name, arrow::array::Int32Array::from_iter((0..1000).map(value)))
    };
    assert_mentions(&hints(&with("id", Some)), &["id looks like an id"]);
    assert_mentions(&hints(&with("one", |_| Some(1))), &["one has one value"]);
    assert_mentions(&hints(&with("void", |_| None)), &["void is NULL in every row"]);
    let names = StringArray::from_iter_values((0..1000).map(|row| format!("order {row}")));
    assert_mentions(&hints(&with_column(&table, "name", names)), &["name looks like an id"]);
    assert_mentions(
        &hints(&with_column(&table, "paid", doubles(floats(&table["label"])))),
        &["paid all but gives the label away"],
    );
}
