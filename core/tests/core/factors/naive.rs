//! Scores, gradients and SHAP values against their definitions, from nothing but `factors()`.

use std::collections::BTreeMap;

use arrow::array::{Array, AsArray};
use bowyer_core::{Model, Value};

use super::*;

type Id = (String, String);

/// Each id's weight, and then its factors.
#[derive(Clone)]
struct Naive {
    numbers: BTreeMap<Id, Vec<f64>>,
    multiplies: bool,
    views: Vec<Vec<&'static str>>,
}

fn id(feature: &str, value: impl ToString) -> Id {
    (feature.into(), value.to_string())
}

/// The ids and values in a row of [`ratings`], with or without sparse columns.
fn entries(table: &RecordBatch, row: usize) -> Vec<(Id, f64)> {
    let mut entries =
        Vec::from_iter(["user", "item"].map(|name| (id(name, &texts(&table[name].slice(row, 1))[0]), 1.0)));
    if let Some(bags) = table.column_by_name("bag") {
        let bag = bags.as_map().value(row);
        entries.extend(texts(bag.column(0)).iter().map(|key| id("bag", key)).zip(floats(bag.column(1))));
        entries.extend(
            texts(&table["tags"].as_list::<i32>().value(row)).iter().map(|tag| (id("tags", tag), 1.0)),
        );
    }
    entries
}

impl Naive {
    fn of(model: &Model, views: &[&[&'static str]]) -> Self {
        let table = model.factors();
        let ids = texts(&table["feature"]).into_iter().zip(texts(&table["value"]));
        let numbers = floats(&table["weight"]).into_iter().zip(table["vector"].as_list::<i32>().iter());
        let numbers =
            numbers.map(|(weight, vector)| [vec![weight], vector.map_or(vec![], |v| floats(&v))].concat());
        let views = views.iter().map(|view| view.to_vec()).collect();
        Self { numbers: ids.zip(numbers).collect(), multiplies: model.model_type() == "mvm", views }
    }

    fn score(&self, entries: &[(Id, f64)]) -> f64 {
        let view = |id: &Id| self.views.iter().position(|view| view.contains(&id.0.as_str()));
        let known =
            Vec::from_iter(entries.iter().filter_map(|(id, x)| Some((view(id), self.numbers.get(id)?, *x))));
        let mut score = self.numbers[&id("(bias)", "NULL")][0];
        score += known.iter().map(|(_, numbers, x)| x * numbers[0]).sum::<f64>();
        if self.multiplies {
            let offsets =
                Vec::from_iter((1..=self.views.len()).map(|view| &self.numbers[&id("(view)", view)]));
            let sum = |view: usize, factor: usize| {
                let own = known.iter().filter(|entry| entry.0 == Some(view));
                offsets[view][factor] + own.map(|(_, numbers, x)| x * numbers[factor]).sum::<f64>()
            };
            let product = |factor| (0..offsets.len()).map(|view| sum(view, factor)).product::<f64>();
            return score + (1..offsets[0].len()).map(product).sum::<f64>();
        }
        for (at, (view, a, x)) in known.iter().enumerate() {
            for (_, b, y) in known[..at].iter().filter(|other| view.is_none() || other.0 != *view) {
                score += x * y * a[1..].iter().zip(&b[1..]).map(|(a, b)| a * b).sum::<f64>();
            }
        }
        score
    }
}

const SHAPES: [(&str, &[&[&str]]); 4] = [
    ("fm", &[]),
    ("fm", &[&["user", "tags"], &["item"]]),
    ("mvm", &[&["bag", "user"], &["item", "tags"]]),
    ("mvm", &[&["user"], &["item"], &["bag"], &["tags"]]),
];

fn shaped(model_type: &str, views: &[&[&str]]) -> Options {
    machine(model_type).with("views", Vec::from_iter(views.iter().map(|view| Value::from(view.to_vec()))))
}

#[test]
fn scores_are_sums_over_pairs_or_products_of_views() {
    let (table, unseen) =
        (with_sparse(&ratings(600, false, 1), 40.0, 1), with_sparse(&ratings(100, false, 2), 90.0, 2));
    for ((model_type, views), rank) in SHAPES.into_iter().zip([3, 11, 20, 8]) {
        let options =
            shaped(model_type, views).with("rank", rank).with("epochs", 30).with("reg_factors", 0.1);
        let model = fit(&table.slice(0, 300), &options);
        let naive = Naive::of(&model, views);
        assert!(naive.numbers[&id("item", 1)][1..].iter().any(|factor| factor.abs() > 0.03));
        let expected = Vec::from_iter((0..100).map(|row| naive.score(&entries(&unseen, row))));
        assert_close(&margins(&model, &unseen), &expected, 1e-4);
    }
}

/// With so few rows a batch is all of them, so training ends where its own gradient is zero. That
/// must be where the finite differences of the loss cancel the penalties' slopes.
#[test]
fn training_ends_where_finite_differences_vanish() {
    const PENALTY: f64 = 0.2;
    let rows = 0..14;
    let table = batch![
        "user" => StringArray::from_iter_values(rows.clone().map(|row| format!("u{}", row % 2))),
        "item" => Int32Array::from_iter_values(rows.clone().map(|row| row / 2 % 3)),
        // Its variance is 1, which is the unit of the penalties.
        "label" => doubles(rows.map(|row| f64::from((row + row / 2 % 3 + row / 12) % 2 * 2 - 1))),
    ];
    let table = with_sparse(&table, 1.0, 3);
    let (rows, labels) = (Vec::from_iter((0..14).map(|row| entries(&table, row))), floats(&table["label"]));
    for ((model_type, views), is_binary) in
        SHAPES.into_iter().flat_map(|shape| [(shape, false), (shape, true)])
    {
        let mut options =
            shaped(model_type, views).with("rank", 9).with("epochs", 12_000).with("learning_rate", 0.3);
        options = options.with("reg_linear", PENALTY).with("reg_factors", PENALTY);
        options.set("objective", if is_binary { "binary:logistic" } else { "reg:squarederror" });
        let naive = Naive::of(&fit(&table, &options), views);
        let ids = || naive.numbers.iter().filter(|(id, _)| id.0 != "(view)");
        let loss = |naive: &Naive| {
            let of_row = |(row, label): (&Vec<_>, &f64)| match naive.score(row) {
                score if is_binary => (-label * score).exp().ln_1p(),
                score => (score - label).powi(2) / 2.0,
            };
            rows.iter().zip(&labels).map(of_row).sum::<f64>()
        };
        let penalty = |naive: &Naive, id: &Id| {
            let alone = naive.score(&[(id.clone(), 1.0)]) - naive.score(&[]);
            let squares = naive.numbers[id][1..].iter().chain([&alone]).map(|number| number * number);
            if id.0 == "(bias)" { 0.0 } else { PENALTY / 2.0 * squares.sum::<f64>() }
        };
        let mut steepest_factor = 0.0f64;
        for (id, at) in ids().flat_map(|(id, numbers)| (0..numbers.len()).map(move |at| (id, at))) {
            let [above, below] = [1e-5, -1e-5].map(|step| {
                let mut moved = naive.clone();
                moved.numbers.get_mut(id).unwrap()[at] += step;
                [loss(&moved), penalty(&moved, id)]
            });
            let [slope, pull] = [0, 1].map(|part| (above[part] - below[part]) / 2e-5);
            assert!((slope + pull).abs() < 0.01, "{views:?} {id:?}[{at}]: {slope} against {pull}");
            steepest_factor = steepest_factor.max(if at > 0 { slope.abs() } else { 0.0 });
        }
        assert!(steepest_factor > 0.1, "{views:?}: {steepest_factor}");
    }
}

#[test]
fn contributions_are_shapley_values() {
    let table = with_sparse(&ratings(300, false, 4), 5.0, 4);
    for (model_type, views) in SHAPES {
        let model = fit(
            &table,
            &shaped(model_type, views).with("rank", 3).with("epochs", 40).with("reg_factors", 0.1),
        );
        let mut naive = Naive::of(&model, views);
        // The score is linear in a feature, so the mean over its values is the score of their mean.
        for (place, name) in ["user", "item"].into_iter().enumerate() {
            let all =
                Vec::from_iter((0..300).map(|row| naive.numbers[&entries(&table, row)[place].0].clone()));
            let mean = (0..4).map(|at| all.iter().map(|numbers| numbers[at]).sum::<f64>() / 300.0).collect();
            naive.numbers.insert(id(name, "mean"), mean);
        }
        for row in 0..4 {
            let players = entries(&table, row);
            let worth = |set: usize| {
                let entry = |(at, (own, x)): (usize, &(Id, f64))| match set >> at & 1 {
                    1 => Some((own.clone(), *x)),
                    _ => (at < 2).then(|| (id(&own.0, "mean"), 1.0)),
                };
                naive.score(&Vec::from_iter(players.iter().enumerate().filter_map(entry)))
            };
            let (count, factorial) = (players.len(), |n: usize| (1..=n).product::<usize>() as f64);
            let shapley = |player: usize| {
                let gain = |set: usize| {
                    let size = set.count_ones() as usize;
                    (worth(set | 1 << player) - worth(set)) * factorial(size) * factorial(count - size - 1)
                };
                (0..1 << count).filter(|set| set >> player & 1 == 0).map(gain).sum::<f64>() / factorial(count)
            };
            let found = model.predict_contrib(&table.slice(row, 1)).unwrap();
            let features = found.as_struct()["features"].as_struct();
            let mut values =
                BTreeMap::from(["user", "item"].map(|name| (id(name, ""), floats(&features[name])[0])));
            for name in ["bag", "tags"] {
                let map = features[name].as_map().value(0);
                values
                    .extend(texts(map.column(0)).iter().map(|key| id(name, key)).zip(floats(map.column(1))));
            }
            let value = |(at, (own, _)): (usize, &(Id, f64))| {
                values[&if at < 2 { id(&own.0, "") } else { own.clone() }]
            };
            assert_eq!(values.len(), count);
            assert_close(
                &Vec::from_iter(players.iter().enumerate().map(value)),
                &Vec::from_iter((0..count).map(shapley)),
                1e-6,
            );
            assert_close(&floats(&found.as_struct()["bias"]), &[worth(0)], 1e-6);
        }
    }
}
