//! The model is the same on any number of workers.

use bowyer::prelude::*;

use super::*;
use crate::support::{assert_fails, regression_rows, try_rows};

/// 6,000 rows in twelve row groups, with NULLs, categories and many identical rows.
async fn write_rows(scratch: &Scratch) -> String {
    let copy = "COPY (
        SELECT nullif(value * 7919 % 300, 3) / 7.0 AS x, value % 4 AS n, 'kind ' || (value * 31 % 25) AS kind,
               value * 7919 % 300 / 50.0 + value * 31 % 25 % 3 + value % 7 / 3 AS y
        FROM range(6000)) TO '$dir/rows.parquet' OPTIONS ('format.max_row_group_size' '500')";
    scratch.rows(copy).await;
    scratch.expand("'$dir/rows.parquet'")
}

#[tokio::test]
async fn any_number_of_workers_gives_the_same_bits() {
    let (scratch, workers) = (Scratch::new(), Workers::start(11));
    let rows = write_rows(&scratch).await;
    let fits = [
        (
            "label = 'y', n_estimators = 3, max_depth = 4, subsample = 0.6, colsample_bynode = 0.7, seed = 5",
            format!("SELECT * FROM {rows}"),
        ),
        (
            "n_estimators = 30, early_stopping_rounds = 1, eta = 1, max_leaves = 6, eval_metric = 'auc'",
            format!("SELECT x, kind, y > 4 AS label FROM {rows}"),
        ),
        (
            "n_estimators = 2, max_depth = 2, categorical = ['n'], weight = 'w'",
            format!(
                "SELECT x, n, n + 1 AS w, 'class ' || floor(y / 4) AS label FROM {rows} JOIN range(3) ON n = value"
            ),
        ),
        // Most shards are empty, and none of the others has both classes.
        (
            "n_estimators = 2, min_child_weight = 0",
            "SELECT * FROM (VALUES (1, true), (2, false), (3, true)) AS t(x, label)".into(),
        ),
    ];
    for (options, query) in fits {
        let expected = trained(&local(), options, &query).await;
        // Eleven need a tree of sums, with groups of two sizes.
        for count in [1, 2, 3, 8, 11] {
            let cluster = cluster(&workers.urls[..count]);
            let model = trained(&session(cluster.clone()), options, &query).await;
            assert!(model == expected && cluster.traffic().round_trips > 8, "{options} on {count} workers");
        }
    }
}

#[tokio::test]
async fn every_kind_of_fit_runs_on_workers() {
    let (scratch, workers) = (Scratch::new(), Workers::start(3));
    let (ctx, rows) = (workers.session(), write_rows(&scratch).await);
    for (options, columns) in [
        ("group = 'kind'", "x, n, kind, floor(y / 3) AS label"),
        ("subsample = 0.7", "map([kind, 'n'], [x, n]) AS features, [kind, 'n' || n] AS tags, y AS label"),
        ("booster = 'dart', rate_drop = 0.5, monotone_constraints = {x: 1}", "x, kind, y AS label"),
        ("objective = 'reg:absoluteerror'", "x, kind, y AS label"),
        ("objective = 'count:poisson', base_margin = 'n'", "x, n, floor(y) AS label"),
    ] {
        let options = format!("n_estimators = 3, max_depth = 3, {options}");
        let query = format!("SELECT {columns} FROM {rows}");
        assert!(
            trained(&ctx, &options, &query).await == trained(&local(), &options, &query).await,
            "{options}"
        );
    }
}

#[tokio::test]
async fn only_rows_that_exist_nowhere_else_pass_through_the_coordinator() {
    let (scratch, workers) = (Scratch::new(), Workers::start(3));
    let batches = Vec::from_iter((0..10).map(|batch| regression_rows(batch * 500..(batch + 1) * 500)));
    register_stream(&scratch.ctx, "stream", batches.clone());
    scratch.rows("COPY stream TO '$dir/rows.parquet'; COPY stream TO '$dir/rows.csv.gz'").await;
    let options = "n_estimators = 2, max_depth = 3, subsample = 0.5";
    for (table, is_fed) in [("stream", true), ("'$dir/rows.parquet'", false), ("'$dir/rows.csv.gz'", false)] {
        let (cluster, query) = (cluster(&workers.urls), scratch.expand(&format!("SELECT * FROM {table}")));
        let ctx = session(cluster.clone());
        register_stream(&ctx, "stream", batches.clone());
        assert!(
            trained(&ctx, options, &query).await == trained(&scratch.ctx, options, &query).await,
            "{table}"
        );
        assert_eq!(cluster.traffic().bytes_sent > 5000 * 300, is_fed, "{table}");
    }
}

#[tokio::test]
async fn a_source_that_fails_half_way_fails_the_fit() {
    let (scratch, workers) = (Scratch::new(), Workers::start(2));
    let (ctx, rows) = (workers.session(), write_rows(&scratch).await);
    register_stream(
        &ctx,
        "stream",
        (0..10).map(|batch| regression_rows(batch * 500..(batch + 1) * 500)).collect(),
    );
    for query in [
        format!("SELECT x, 1 / (n - 3) AS label FROM {rows}"),
        "SELECT 1 / (n - 7) AS x, label FROM stream".into(),
    ] {
        assert_fails(try_rows(&ctx, &format!("CREATE MODEL m AS {query}")).await, "Divide by zero");
    }
}

#[tokio::test]
async fn bad_rows_get_the_same_error_as_on_one_machine() {
    let (scratch, workers) = (Scratch::new(), Workers::start(3));
    let rows = write_rows(&scratch).await;
    for columns in ["y, x AS label FROM $rows", "x, y AS label FROM $rows WHERE n > 9", "x, y FROM $rows"] {
        let statement = format!("CREATE MODEL m AS SELECT {}", columns.replace("$rows", &rows));
        let expected = try_rows(&local(), &statement).await.unwrap_err();
        assert_eq!(
            format!("{:?}", try_rows(&workers.session(), &statement).await.unwrap_err()),
            format!("{expected:?}")
        );
    }
}

#[tokio::test]
async fn two_jobs_at_once_each_get_their_own_model() {
    let (scratch, workers) = (Scratch::new(), Workers::start(2));
    let query = format!("SELECT * FROM {}", write_rows(&scratch).await);
    let [a, b] = ["x", "y"].map(|label| format!("label = '{label}', n_estimators = 10, max_depth = 3"));
    let query = format!("{query} WHERE x IS NOT NULL");
    let (first, second) = (workers.session(), workers.session());
    let models = tokio::join!(trained(&first, &a, &query), trained(&second, &b, &query));
    assert!(models == (trained(&local(), &a, &query).await, trained(&local(), &b, &query).await));
}

#[tokio::test]
async fn a_dataset_stays_on_the_workers_for_many_fits() {
    let (scratch, workers) = (Scratch::new(), Workers::start(2));
    let query = format!("SELECT * FROM {}", write_rows(&scratch).await);
    let roles = Gbdt::new().label("y").n_estimators(3);
    let here = Dataset::from_dataframe(local().ml_sql(&query).await.unwrap(), &roles).await.unwrap();
    let there =
        Dataset::from_dataframe(workers.session().ml_sql(&query).await.unwrap(), &roles).await.unwrap();
    std::fs::remove_file(scratch.path("rows.parquet")).unwrap();
    assert_eq!(there.rows(), 6000);

    let [shallow, deep] = [2, 4].map(|depth| roles.clone().max_depth(depth));
    let models = tokio::try_join!(shallow.fit_dataset(&there), deep.fit_dataset(&there)).unwrap();
    assert!(models.0.to_bytes() == shallow.fit_dataset(&here).await.unwrap().to_bytes());
    assert!(models.1.to_bytes() == deep.fit_dataset(&here).await.unwrap().to_bytes());
}
