//! The Rust API, and its agreement with SQL.

use std::sync::Arc;

use bowyer::arrow::array::{ArrayRef, RecordBatch, RecordBatchIterator};
use bowyer::arrow::error::ArrowError;
use bowyer::prelude::*;
use bowyer::udfs::ModelRegistry;

use crate::support::{assert_fails, cell, one_batch, regression_rows, run, try_rows};

fn estimator() -> Gbdt {
    Gbdt::new().n_estimators(10).max_depth(4).subsample(0.8).seed(3)
}

fn fit_batch(estimator: &Gbdt, rows: &RecordBatch) -> Model {
    estimator.fit_batches(RecordBatchIterator::new([Ok(rows.clone())], rows.schema())).unwrap()
}

/// A session with the table `t` in one partition, so that results keep the rows' order.
fn session() -> (SessionContext, RecordBatch) {
    let ctx = SessionContext::new_with_config(SessionConfig::new().with_target_partitions(1));
    let rows = regression_rows(0..5000);
    ctx.register_batch("t", rows.clone()).unwrap();
    (ctx, rows)
}

async fn column(ctx: &SessionContext, query: &str) -> ArrayRef {
    Arc::clone(one_batch(ctx.sql(query).await.unwrap()).await.column(0))
}

#[tokio::test]
async fn sql_and_every_way_to_fit_give_the_same_bits() {
    let (ctx, rows) = session();
    let ctx = ctx.with_bowyer();
    run(&ctx, "CREATE MODEL m OPTIONS (n_estimators = 10, max_depth = 4, subsample = 0.8, seed = 3) AS SELECT * FROM t")
        .await;
    let in_sql = column(&ctx, "SELECT predict('m') FROM t").await;

    let frame = ctx.table("t").await.unwrap();
    let data = Dataset::from_dataframe(frame.clone(), &Gbdt::new()).await.unwrap();
    assert_eq!(data.rows(), 5000);
    let models = [
        ctx.model("m").await.unwrap(),
        estimator().fit(frame).await.unwrap(),
        estimator().fit_dataset(&data).await.unwrap(),
        fit_batch(&estimator(), &rows),
    ];
    for model in models {
        assert_eq!(&model.predict(&rows).unwrap(), &in_sql);
    }
}

#[tokio::test]
async fn a_model_serves_in_a_plain_session() {
    let (ctx, rows) = session();
    let model = fit_batch(&estimator(), &rows);
    let expected = model.predict(&rows).unwrap();

    let scored = one_batch(model.transform(ctx.table("t").await.unwrap()).unwrap()).await;
    assert_eq!(scored.num_columns(), rows.num_columns() + 1);
    assert_eq!(&scored["prediction"], &expected);
    assert_fails(model.transform(ctx.sql("SELECT x, kind FROM t").await.unwrap()), "feature 'n'");

    ctx.register_udf(model.udf("score"));
    for call in ["score()", "score(*)", "score(kind, n, x)", "score(x * 1, n, kind)"] {
        assert_eq!(&column(&ctx, &format!("SELECT {call} FROM t")).await, &expected, "{call}");
    }

    let registry = Arc::new(ModelRegistry::new());
    registry.insert("m", model);
    let ctx = bowyer::udfs::install(ctx, registry);
    assert_eq!(&column(&ctx, "SELECT predict('m') FROM t").await, &expected);
    assert_fails(ctx.ml_sql("SHOW MODELS").await, "with_bowyer");
}

#[tokio::test]
async fn names_with_dots_quotes_and_capitals_stay_text() {
    let ctx = SessionContext::new().with_bowyer();
    let query = r#"SELECT value % 2 AS "a.B", value % 3 AS "it's ""x""", value % 2 = 1 AS "The Label" FROM range(60)"#;
    run(
        &ctx,
        &format!(r#"CREATE MODEL "It's 100%" OPTIONS (label = 'The Label', n_estimators = 5) AS {query}"#),
    )
    .await;
    let right = format!(r#"SELECT count(*) FROM ({query}) WHERE predict('It''s 100%') = "The Label""#);
    assert_eq!(cell(&ctx, &right).await, "60");
    assert_eq!(cell(&ctx, "SHOW MODELS").await, "It's 100%");

    let scored = ctx.model("It's 100%").await.unwrap().transform(ctx.sql(query).await.unwrap()).unwrap();
    let scored = one_batch(scored).await;
    assert_eq!(&scored["prediction"], &scored["The Label"]);
    assert!(scored.column_by_name("probability").is_some());
}

#[tokio::test]
async fn evaluate_agrees_with_the_aggregates() {
    let ctx = session().0.with_bowyer();
    run(&ctx, "CREATE MODEL m OPTIONS (n_estimators = 10) AS SELECT * FROM t").await;
    let metrics =
        try_rows(&ctx, "EVALUATE MODEL m ON SELECT label, kind, n, x FROM t WHERE n < 500").await.unwrap();
    for name in ["rmse", "mae"] {
        let evaluated: f64 = metrics.iter().find(|row| row[0] == name).unwrap()[1].parse().unwrap();
        let aggregated =
            cell(&ctx, &format!("SELECT {name}(label, predict('m')) FROM t WHERE n < 500")).await;
        assert!((evaluated - aggregated.parse::<f64>().unwrap()).abs() < 1e-6, "{name}");
    }
}

#[test]
fn every_typed_option_is_accepted() {
    let estimator =
        Gbdt::new().label("label").objective("reg:squarederror").eval_metric("mae").categorical(["n"]);
    let estimator =
        estimator.n_estimators(3).early_stopping_rounds(2).validation_fraction(0.2).refit(false).seed(1);
    let estimator =
        estimator.learning_rate(0.5).max_depth(3).max_leaves(2).grow_policy("lossguide").max_bin(16);
    let estimator =
        estimator.max_categories(5).min_child_weight(2.0).gamma(0.1).reg_lambda(2.0).reg_alpha(0.1);
    let estimator =
        estimator.subsample(0.9).colsample_bytree(1.0).colsample_bylevel(1.0).colsample_bynode(1.0);
    // Three trees of one split and two leaves each.
    assert_eq!(fit_batch(&estimator, &regression_rows(0..2000)).trees().num_rows(), 9);
}

#[test]
fn a_reader_that_fails_fails_the_fit() {
    let rows = regression_rows(0..100);
    let batches = [Ok(rows.clone()), Err(ArrowError::ParseError("torn page".into()))];
    assert_fails(estimator().fit_batches(RecordBatchIterator::new(batches, rows.schema())), "torn page");
}

#[test]
fn fit_batches_runs_inside_a_pool_of_one_thread() {
    let rows = regression_rows(0..2000);
    let batches = (0..20).map(|index| Ok(rows.slice(index * 100, 100)));
    let pool = rayon::ThreadPoolBuilder::new().num_threads(1).build().unwrap();
    let model =
        pool.install(|| estimator().fit_batches(RecordBatchIterator::new(batches, rows.schema()))).unwrap();
    assert_eq!(&model.predict(&rows).unwrap(), &fit_batch(&estimator(), &rows).predict(&rows).unwrap());
}
