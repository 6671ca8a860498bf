//! Factorization machines are the same on any number of workers.

use super::*;
use crate::support::cell;

const ROWS: &str = "(SELECT 'u' || (value % 50) AS visitor, value * 7 % 31 AS item, value % 13 / 2.0 AS x,
                            (value % 50 % 2) * (value * 7 % 31 % 3) + value % 13 / 9.0 AS y FROM range(1500))";

#[tokio::test]
async fn any_number_of_workers_gives_the_same_machine() {
    let workers = Workers::start(3);
    for (options, columns) in [
        ("model_type = 'fm', epochs = 3, rank = 10, categorical = ['item']", "visitor, item, x, y AS label"),
        (
            "model_type = 'fm', epochs = 2, validation_fraction = 0.2",
            "map([visitor, 'x'], [1.0, x]) AS m, y > 1 AS label",
        ),
        (
            "model_type = 'mvm', epochs = 2, views = [['visitor', 'x']], weight = 'w'",
            "visitor, item, x, x AS w, y AS label",
        ),
    ] {
        let query = format!("SELECT {columns} FROM {ROWS}");
        let expected = trained(&local(), options, &query).await;
        for count in [1, 3] {
            let cluster = cluster(&workers.urls[..count]);
            let model = trained(&session(cluster.clone()), options, &query).await;
            assert!(model == expected && cluster.traffic().round_trips > 8, "{options} on {count} workers");
        }
    }
}

#[tokio::test]
async fn workers_predict_with_a_machine() {
    let (workers, mut sums) = (Workers::start(2), Vec::new());
    for ctx in [workers.session(), local()] {
        trained(&ctx, "model_type = 'fm', epochs = 1", &format!("{} WHERE price < 800", diamonds())).await;
        sums.push(cell(&ctx, &format!("SELECT sum(round(predict('m'))) FROM '{DIAMONDS}'")).await);
    }
    assert_eq!(sums[0], sums[1]);
}
