//! The metric aggregates, merged across partitions, against their definitions.

use std::sync::Arc;

use bowyer::arrow::array::{ArrayRef, Float64Array, RecordBatch};
use bowyer::datafusion::catalog::MemTable;
use bowyer::prelude::*;

use crate::support::{noise, try_rows};

const GROUPS: usize = 3;

/// (label, score), with many tied scores.
fn row(index: usize) -> (f64, f64) {
    let score = ((noise(index, 0) * 18.0).floor() + 1.0) / 20.0;
    (f64::from(noise(index, 1) < score), score)
}

fn mean(values: impl Iterator<Item = f64>) -> f64 {
    let values: Vec<f64> = values.collect();
    values.iter().sum::<f64>() / values.len() as f64
}

fn definitions(rows: &[(f64, f64)]) -> [f64; 7] {
    let scores_of = |label: f64| rows.iter().filter(move |row| row.0 == label).map(|row| row.1);
    let wins = |p: f64| scores_of(0.0).map(move |n| if p == n { 0.5 } else { f64::from(p > n) });
    let precision_at = |score: f64| mean(rows.iter().filter(|row| row.1 >= score).map(|row| row.0));
    let squared_error = mean(rows.iter().map(|(y, p)| (y - p).powi(2)));
    let base_rate = mean(rows.iter().map(|row| row.0));

    // A tied row is equally likely to stand at each of its group's ranks.
    let discount = |rank: usize| if rank < 20 { 1.0 / (rank as f64 + 2.0).log2() } else { 0.0 };
    let ranks =
        |p: f64| rows.iter().filter(|row| row.1 > p).count()..rows.iter().filter(|row| row.1 >= p).count();
    let gain: f64 = scores_of(1.0).map(|p| mean(ranks(p).map(discount))).sum();
    [
        mean(scores_of(1.0).flat_map(wins)),
        mean(scores_of(1.0).map(precision_at)),
        mean(rows.iter().map(|(y, p)| -(y * p.ln() + (1.0 - y) * (1.0 - p).ln()))),
        squared_error.sqrt(),
        mean(rows.iter().map(|(y, p)| (y - p).abs())),
        1.0 - squared_error / mean(rows.iter().map(|(y, _)| (y - base_rate).powi(2))),
        gain / (0..scores_of(1.0).count()).map(discount).sum::<f64>(),
    ]
}

#[tokio::test]
async fn grouped_metrics_match_their_definitions() {
    let partition = |rows: std::ops::Range<usize>| {
        let column = |cell: fn(usize) -> f64| {
            Arc::new(Float64Array::from_iter_values(rows.clone().map(cell))) as ArrayRef
        };
        let columns = [
            ("g", column(|i| (i % GROUPS) as f64)),
            ("y", column(|i| row(i).0)),
            ("p", column(|i| row(i).1)),
        ];
        vec![RecordBatch::try_from_iter(columns).unwrap()]
    };
    let partitions = vec![partition(0..1), partition(1..400), partition(400..400), partition(400..900)];
    let ctx = SessionContext::new_with_config(SessionConfig::new().with_target_partitions(4)).with_bowyer();
    ctx.register_table("t", Arc::new(MemTable::try_new(partitions[0][0].schema(), partitions).unwrap()))
        .unwrap();

    let query =
        "SELECT roc_auc(y, p), pr_auc(y, p), log_loss(y, p), rmse(y, p), mae(y, p), r2(y, p), ndcg(y, p, 20)
                 FROM t GROUP BY g ORDER BY g";
    let groups = try_rows(&ctx, query).await.unwrap();
    assert_eq!(groups.len(), GROUPS);
    for (group, cells) in groups.iter().enumerate() {
        let rows: Vec<_> = (group..900).step_by(GROUPS).map(row).collect();
        for (metric, (cell, expected)) in cells.iter().zip(definitions(&rows)).enumerate() {
            assert!(
                (cell.parse::<f64>().unwrap() - expected).abs() < 1e-12,
                "metric {metric}: {cell}, not {expected}"
            );
        }
    }
}
