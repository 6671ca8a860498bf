//! Ranking: groups, their metrics, and holdouts that keep them whole.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int32Array, RecordBatch, StringArray, StructArray};

use crate::support::*;

fn queries(rows: usize, size: usize, seed: u64) -> RecordBatch {
    with_column(
        &mixed_table(rows, 4, seed),
        "qid",
        Int32Array::from_iter_values((0..rows).map(|row| (row / size) as i32)),
    )
}

#[test]
fn each_ranker_beats_a_constant() {
    for objective in ["rank:ndcg", "rank:pairwise", "rank:map"] {
        let model = fit(
            &queries(4000, 25, 1),
            &options![objective = objective, n_estimators = 30, eval_metric = "ndcg@5"],
        );
        let (found, constant) =
            (metric(&model, &queries(2000, 25, 2), "ndcg@5"), floats(&model.summary()["constant"])[0]);
        assert!(found > constant + 0.25, "{objective}: {found} beside {constant}");
    }
}

#[test]
fn metrics_match_the_mean_over_every_order_of_ties() {
    let table = queries(400, 5, 3);
    let model =
        fit(&table, &options![n_estimators = 1, max_depth = 2, eval_metric = ["map@2", "map", "ndcg@3"]]);
    let (scores, labels) = (margins(&model, &table), floats(&table["label"]));
    let digits = (0..5usize.pow(5)).map(|code| [1, 5, 25, 125, 625].map(|unit| code / unit % 5));
    let orders = Vec::from_iter(digits.filter(|order| (0..5).all(|row| order.contains(&row))));
    let mean = |measure: &dyn Fn(&[f64]) -> f64| {
        let of_group = |(scores, labels): (&[f64], &[f64])| {
            let ranked = orders.iter().filter(|order| order.is_sorted_by(|&a, &b| scores[a] >= scores[b]));
            ranked.clone().map(|order| measure(&order.map(|row| labels[row]))).sum::<f64>()
                / ranked.count() as f64
        };
        scores.chunks(5).zip(labels.chunks(5)).map(of_group).sum::<f64>() / 80.0
    };
    let dcg = |labels: &[f64]| {
        (0..3).map(|rank| (labels[rank].exp2() - 1.0) / (rank as f64 + 2.0).log2()).sum::<f64>()
    };
    let ndcg = |labels: &[f64]| {
        let mut ideal = labels.to_vec();
        ideal.sort_by(|a, b| b.total_cmp(a));
        if ideal[0] == 0.0 { 1.0 } else { dcg(labels) / dcg(&ideal) }
    };
    let map = |k: usize, labels: &[f64]| {
        let hits = |end: usize| labels[..end].iter().filter(|&&label| label > 0.0).count() as f64;
        let precisions: f64 =
            (1..=k).map(|rank| (hits(rank) - hits(rank - 1)) * hits(rank) / rank as f64).sum();
        if hits(5) == 0.0 { 1.0 } else { precisions / hits(5).min(k as f64) }
    };
    let expected = [mean(&|labels| map(2, labels)), mean(&|labels| map(5, labels)), mean(&ndcg)];
    assert_close(&["map@2", "map", "ndcg@3"].map(|name| metric(&model, &table, name)), &expected, 1e-9);
    assert_close(&floats(&model.training_log()["training"]), &expected, 1e-9);
}

#[test]
fn keys_of_any_type_in_any_order_give_one_model() {
    let (table, options) = (queries(600, 7, 4), options![n_estimators = 4, max_bin = 1000]);
    let expected = margins(&fit(&table, &options), &table);
    let names = StringArray::from_iter_values((0..600).map(|row| format!("query {}", row / 7)));
    let parts = [("day", 70), ("route", 7)].map(|(name, size)| {
        (name, Arc::new(doubles((0..600).map(|row| f64::from(row / size % 10)))) as ArrayRef)
    });
    for keyed in [
        with_column(&table, "qid", names),
        with_column(&table, "qid", StructArray::try_from(parts.to_vec()).unwrap()),
    ] {
        let model = try_fit(&split(&shuffled(&keyed, 1), 50), &options).unwrap();
        assert_eq!(model.to_bytes(), fit(&keyed, &options).to_bytes());
        // Keys break ties between equal labels, which moves single rows but not the whole.
        let agree =
            margins(&model, &table).iter().zip(&expected).filter(|(a, b)| (*a > &0.0) == (*b > &0.0)).count();
        assert!(agree > 500, "{agree}");
    }
}

#[test]
fn a_holdout_takes_whole_groups() {
    let options = memorize().with("validation_fraction", 0.3);
    let cover = floats(&fit(&queries(5000, 125, 5), &options).trees()["cover"])[0];
    assert!(cover % 125.0 == 0.0 && cover < 5000.0, "{cover}");
}

#[test]
fn groups_of_one_row_and_of_a_hundred_thousand_train() {
    let keys = Int32Array::from_iter_values((0..100_500).map(|row| if row < 500 { row } else { -1 }));
    let table = with_column(&mixed_table(100_500, 4, 6), "qid", keys);
    let model = fit(&table, &options![n_estimators = 10, min_child_weight = 0]);
    assert!(metric(&model, &table.slice(500, 100_000), "ndcg@10") > 0.9);
}

#[test]
fn missing_groups_are_named() {
    assert_mentions(&refusal(&mixed_table(50, 4, 7), &options![objective = "rank:ndcg"]), &["needs groups"]);
    let table = with_column(
        &mixed_table(50, 4, 7),
        "qid",
        Int32Array::from_iter((0..50).map(|row| (row > 1).then_some(row / 5))),
    );
    assert_mentions(&refusal(&table, &options![]), &["in 2 rows", "WHERE qid IS NOT NULL"]);
}
