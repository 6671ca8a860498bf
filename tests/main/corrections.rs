//! Queries that DataFusion gets wrong. Each also checks that it still does, so that no correction outlives its cause.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use bowyer::prelude::*;
use bowyer::udfs::ModelRegistry;
use futures::FutureExt;

use crate::scratch::Scratch;
use crate::support::{assert_fails, cells, one_batch};

const TABLES: [&str; 2] = [
    "CREATE TABLE t (i INT, g INT, s VARCHAR) AS VALUES (1, 1, 'a'), (2, 1, 'b'), (NULL, 2, NULL), (4, 2, 'a'), (5, 3, '10')",
    "CREATE TABLE u (j INT, h INT) AS VALUES (1, 1), (NULL, 2), (4, 2), (4, 2)",
];

/// The sorted rows of a query that DataFusion's own interface runs.
async fn plain_rows(ctx: &SessionContext, query: &str) -> bowyer::Result<Vec<String>> {
    let rows = cells(&ctx.sql(query).await?.collect().await?)?;
    let mut rows = Vec::from_iter(rows.iter().map(|cells| cells.join("|")));
    rows.sort();
    Ok(rows)
}

struct Sessions {
    bowyer: Scratch,
    stock: SessionContext,
}

impl Sessions {
    async fn new() -> Self {
        let stock = SessionContext::new_with_config(Scratch::config()).enable_url_table();
        let sessions = Self { bowyer: Scratch::new(), stock };
        for table in TABLES {
            sessions.set_up(table).await;
        }
        sessions
    }

    async fn set_up(&self, statement: &str) {
        self.bowyer.rows(statement).await;
        plain_rows(&self.stock, &self.bowyer.expand(statement)).await.unwrap();
    }

    async fn corrects(&self, query: &str, expected: &[&str]) {
        assert_eq!(self.bowyer.rows(query).await, expected, "{query}");
        let stock =
            AssertUnwindSafe(plain_rows(&self.stock, &self.bowyer.expand(query))).catch_unwind().await;
        assert_ne!(
            stock.ok().and_then(Result::ok).unwrap_or(vec!["a failure".into()]),
            expected,
            "DataFusion gets this right: {query}"
        );
    }

    async fn refuses(&self, query: &str, cause: &str) {
        self.bowyer.fails(query, &[cause]).await;
        assert_eq!(
            plain_rows(&self.stock, query).await.err().map(|error| error.to_string()),
            None,
            "{query}"
        );
    }
}

const ONES_AND_NANS: &str = "COPY (SELECT CASE WHEN value % 2 = 0 THEN 1.0 ELSE 'NaN'::DOUBLE END AS x,
    value % 2 * 10.0 AS label FROM range(200)) TO '$dir/nan.parquet'";

#[tokio::test]
async fn nan_counts_though_statistics_leave_it_out() {
    let sessions = Sessions::new().await;
    sessions.set_up(ONES_AND_NANS).await;
    sessions.corrects("SELECT DISTINCT x FROM '$dir/nan.parquet'", &["1.0", "NaN"]).await;
    sessions.corrects("SELECT max(x) FROM '$dir/nan.parquet'", &["NaN"]).await;
    for pushdown in [false, true] {
        sessions.set_up(&format!("SET datafusion.execution.parquet.pushdown_filters = {pushdown}")).await;
        sessions.corrects("SELECT count(*) FROM '$dir/nan.parquet' WHERE x > 5", &["100"]).await;
        sessions
            .corrects("SELECT count(*) FROM '$dir/nan.parquet' WHERE x <> 1 AND label > 0", &["100"])
            .await;
    }
}

#[tokio::test]
async fn models_see_nan_in_sessions_without_bowyer() {
    let scratch = Scratch::new();
    scratch.rows(ONES_AND_NANS).await;
    let path = scratch.expand("$dir/nan.parquet");
    let frame = SessionContext::new().read_parquet(&path, Default::default()).await.unwrap();
    let estimator = Gbdt::new().objective("reg:squarederror").n_estimators(30).learning_rate(0.5);
    let model = estimator.fit(frame.clone()).await.unwrap();

    let transformed = SessionContext::new();
    transformed.register_batch("scored", one_batch(model.transform(frame).unwrap()).await).unwrap();
    let query = "SELECT DISTINCT label, abs(round(prediction)) FROM scored";
    assert_eq!(plain_rows(&transformed, query).await.unwrap(), ["0.0|0.0", "10.0|10.0"]);

    let models = Arc::new(ModelRegistry::new());
    models.insert("m", model);
    let serving = bowyer::udfs::install(SessionContext::new(), models);
    serving.register_parquet("t", &path, Default::default()).await.unwrap();
    let query = "SELECT DISTINCT label, abs(round(predict('m'))) FROM t";
    assert_eq!(plain_rows(&serving, query).await.unwrap(), ["0.0|0.0", "10.0|10.0"]);
    let query = "SELECT DISTINCT label, r['a'] FROM (SELECT label * 2 AS label, r FROM
        (SELECT label, named_struct('a', predict('m') > 5) AS r FROM t) WHERE label >= 0)";
    assert_eq!(plain_rows(&serving, query).await.unwrap(), ["0.0|false", "20.0|true"]);
}

#[tokio::test]
async fn a_recomputed_column_stays_beside_a_structs_field() {
    let sessions = Sessions::new().await;
    sessions.set_up("CREATE TABLE r AS SELECT i, named_struct('a', s) AS r FROM t WHERE i < 3").await;
    sessions
        .corrects("SELECT i, r['a'] FROM (SELECT -i AS i, r FROM r WHERE i > 0)", &["-1|a", "-2|b"])
        .await;
}

#[tokio::test]
async fn the_minimum_is_found_past_a_file_of_nulls() {
    let sessions = Sessions::new().await;
    sessions.set_up("SET datafusion.execution.target_partitions = 2").await;
    sessions.set_up("SET datafusion.execution.batch_size = 1").await;
    sessions.set_up("SET datafusion.optimizer.repartition_file_scans = false").await;
    for (name, values) in [("a", "(NULL::BIGINT, 5)"), ("b", "(NULL::BIGINT, 5)"), ("c", "(1, 1), (2, 1)")] {
        let rows = format!("SELECT * FROM (VALUES {values}) AS v (x, y)");
        sessions.set_up(&format!("COPY ({rows}) TO '$dir/d/{name}.parquet'")).await;
    }
    sessions.corrects("SELECT min(x), max(y) FROM '$dir/d/*.parquet' WHERE y % 7 > 0", &["1|5"]).await;
}

#[tokio::test]
async fn an_inner_order_decides_which_rows_are_skipped_or_taken() {
    let sessions = Sessions::new().await;
    sessions.set_up("CREATE TABLE n AS SELECT value AS v, -value AS t FROM range(1000)").await;
    sessions
        .corrects("SELECT sum(v) FROM (SELECT v FROM n WHERE v >= 0 ORDER BY t OFFSET 990)", &["45"])
        .await;
    sessions.corrects("SELECT * FROM (SELECT v FROM n ORDER BY t OFFSET 998) ORDER BY v", &["0", "1"]).await;
    sessions.corrects("SELECT * FROM (SELECT v FROM n ORDER BY t) LIMIT 1", &["999"]).await;
}

#[tokio::test]
async fn a_random_filter_samples_the_rows_that_it_is_written_on() {
    let sessions = Sessions::new().await;
    for sizes in [
        "SELECT count(*) AS size FROM range(100000) GROUP BY value % 100",
        "SELECT count(*) OVER (PARTITION BY value % 100) AS size FROM range(100000)",
    ] {
        sessions
            .corrects(&format!("SELECT DISTINCT size FROM ({sizes}) WHERE random() < 0.5"), &["1000"])
            .await;
    }
    let halves = "SELECT random() < 0.5 AS is_drawn FROM range(1000) GROUP BY 1";
    sessions.corrects(&format!("SELECT * FROM ({halves}) WHERE is_drawn"), &["true"]).await;
    let matches = "range(200) AS a LEFT JOIN range(200) AS b ON a.value % 2 = b.value % 2 AND random() < 0.5";
    sessions
        .corrects(&format!("SELECT count(DISTINCT b.value) FROM {matches} WHERE a.value >= 0"), &["200"])
        .await;
    let pairs = "SELECT count(*) AS size FROM t, range(1000) WHERE random() < 0.5 GROUP BY i";
    sessions
        .corrects(&format!("SELECT count(DISTINCT size) > 1 AND max(size) < 700 FROM ({pairs})"), &["true"])
        .await;
}

#[tokio::test]
async fn tablesample_samples() {
    let sessions = Sessions::new().await;
    sessions.set_up("CREATE TABLE n AS SELECT value FROM range(10000)").await;
    for table in [
        "n TABLESAMPLE BERNOULLI (10)",
        "n AS a TABLESAMPLE SYSTEM (10 PERCENT)",
        "(FROM n SELECT *) TABLESAMPLE (1000 ROWS)",
    ] {
        let query = format!("SELECT count(*) BETWEEN 800 AND 1200, max(value) > 9000 FROM {table}");
        sessions.corrects(&query, &["true|true"]).await;
    }
    sessions.refuses("SELECT * FROM n TABLESAMPLE BERNOULLI (10) REPEATABLE (1)", "hash of a key").await;
    sessions.refuses("SELECT * FROM n TABLESAMPLE BERNOULLI (101)", "from 0 to 100").await;
}

#[tokio::test]
async fn syntax_that_would_be_ignored_is_refused() {
    let sessions = Sessions::new().await;
    for (query, cause) in [
        ("SELECT * FROM range(3) WITH ORDINALITY", "WITH ORDINALITY"),
        ("SELECT * FROM t PARTITION (p)", "PARTITION"),
        ("SELECT * FROM (SELECT i FROM t) AS a (x DOUBLE)", "alias"),
        ("SELECT * FROM t PREWHERE i = 1", "PREWHERE"),
        ("SELECT * FROM t START WITH i = 1 CONNECT BY i = g", "CONNECT BY"),
        ("SELECT * FROM t SETTINGS a = 1", "SETTINGS"),
        ("SELECT * FROM t FORMAT CSV", "FORMAT"),
        ("SELECT * FROM t FOR JSON AUTO", "FOR JSON"),
        ("SELECT g, count(*) FROM t GROUP BY g WITH ROLLUP", "ROLLUP (...)"),
        ("SELECT * ILIKE 's' FROM t", "ILIKE"),
        ("SELECT abs(i) FILTER (WHERE i > 1) FROM t", "abs works on one row"),
        ("SELECT abs(i) OVER () FROM t", "abs works on one row"),
        ("SELECT sum(2)(i) FROM t", "one list of arguments"),
        ("SELECT s FROM t WHERE s SIMILAR TO '1%'", "SIMILAR TO"),
        ("SELECT g FROM t INTERSECT ALL SELECT 1", "INTERSECT ALL"),
        ("SELECT g FROM t EXCEPT ALL SELECT 1", "EXCEPT ALL"),
    ] {
        sessions.refuses(query, cause).await;
    }
}

#[tokio::test]
async fn a_window_builds_on_the_one_that_it_names() {
    let sessions = Sessions::new().await;
    let sums = ["1", "3", "4", "4", "5"];
    sessions.corrects("SELECT sum(i) OVER (w ORDER BY i) FROM t WINDOW w AS (PARTITION BY g)", &sums).await;
    sessions
        .corrects("SELECT sum(i) OVER v FROM t WINDOW w AS (PARTITION BY g), v AS (w ORDER BY i)", &sums)
        .await;
    sessions.refuses("SELECT sum(i) OVER (w ORDER BY i) FROM t", "w is not defined").await;
}

#[tokio::test]
async fn in_a_subquery_is_null_where_it_may_be_either() {
    let sessions = Sessions::new().await;
    sessions.corrects("SELECT i FROM t WHERE 3 NOT IN (SELECT j FROM u)", &[]).await;
    sessions.corrects("SELECT i FROM t WHERE i NOT IN (SELECT j FROM u) OR g = 1", &["1", "2"]).await;
    sessions.corrects("SELECT i FROM t WHERE i NOT IN (SELECT j FROM u WHERE h < g)", &["1", "2", "4"]).await;
    sessions.corrects("SELECT i FROM t WHERE (i IN (SELECT j FROM u)) IS NULL", &["2", "5", "NULL"]).await;
}

#[tokio::test]
async fn a_correlation_that_a_join_would_lose_is_refused() {
    let sessions = Sessions::new().await;
    for (subquery, cause) in [
        ("SELECT count(*) FROM u WHERE h = g", "an aggregate"),
        ("SELECT 1 FROM u WHERE h = g OFFSET 1", "OFFSET"),
        ("SELECT 1 FROM (SELECT row_number() OVER () AS n, h FROM u WHERE h = g) WHERE n = 1", "a window"),
        ("SELECT 1 FROM u LEFT JOIN (SELECT * FROM u WHERE h = g) AS v ON u.j = v.j", "an outer join"),
    ] {
        sessions.refuses(&format!("SELECT i FROM t WHERE EXISTS ({subquery})"), cause).await;
    }
}

#[tokio::test]
async fn unnest_repeats_a_key() {
    let sessions = Sessions::new().await;
    let rows = "(SELECT g, unnest(items) AS item FROM (SELECT g, array_agg(i) AS items FROM t WHERE g = 1 GROUP BY g))";
    sessions.corrects(&format!("SELECT DISTINCT g FROM {rows}"), &["1"]).await;
    sessions.corrects(&format!("SELECT count(*) FROM {rows} GROUP BY g, item"), &["1", "1"]).await;
    sessions.corrects(&format!("SELECT count(*) OVER (ORDER BY g) FROM {rows}"), &["2", "2"]).await;
    sessions.set_up(&format!("CREATE VIEW items AS SELECT * FROM {rows}")).await;
    sessions.corrects("SELECT count(*) OVER (ORDER BY g) FROM items", &["2", "2"]).await;
}

#[tokio::test]
async fn totals_are_rows_of_their_own() {
    let sessions = Sessions::new().await;
    sessions.corrects("SELECT n FROM (SELECT count(*) AS n, 1 AS k FROM t) WHERE k = 2", &[]).await;
    let ranks = "rank() OVER (ORDER BY g NULLS FIRST) + rank() OVER (ORDER BY g NULLS LAST)";
    let totals = "SELECT g FROM t WHERE g = 1 GROUP BY ROLLUP (g)";
    sessions.corrects(&format!("SELECT {ranks} FROM ({totals})"), &["3", "3"]).await;
}

#[tokio::test]
async fn simplified_expressions_keep_their_meaning() {
    let sessions = Sessions::new().await;
    let count = |condition| format!("SELECT count(*) FROM t WHERE {condition}");
    sessions.corrects(&count("i NOT IN (1, 2, 3, 4) OR i NOT IN (5, 6, 7, 8)"), &["4"]).await;
    sessions.corrects(&count("i IN (1, 2, 3, 4) AND i NOT IN (1, 6, 7, NULL)"), &["0"]).await;
    sessions.corrects(&count("NOT (s ~ '.*')"), &["0"]).await;
    sessions.corrects(&count("TRY_CAST(i * 100 AS TINYINT) > 1::TINYINT"), &["1"]).await;
    sessions.corrects(&count("((i + 0.25)::DECIMAL(5, 2))::INT = 1"), &["1"]).await;
}

#[tokio::test]
async fn the_least_distinct_values_are_found_among_nans() {
    let sessions = Sessions::new().await;
    sessions.set_up("CREATE TABLE z AS SELECT x::DOUBLE AS x FROM (SELECT unnest(['NaN', 'NaN', '1', 'NaN', '0']) AS x)").await;
    sessions.corrects("SELECT DISTINCT x FROM z ORDER BY x LIMIT 2", &["0.0", "1.0"]).await;
}

#[tokio::test]
async fn an_aggregates_order_may_repeat_a_key() {
    let sessions = Sessions::new().await;
    sessions.corrects("SELECT DISTINCT ON (g) i FROM t ORDER BY g, i, g DESC", &["1", "4", "5"]).await;
    sessions.corrects("SELECT first_value(i ORDER BY i, i DESC) FROM t GROUP BY g", &["1", "4", "5"]).await;
}

#[tokio::test]
async fn conditions_that_meet_keep_their_meaning() {
    let sessions = Sessions::new().await;
    let rows = "(SELECT i, 2::INT AS two, NULL::INT AS unknown FROM t)";
    sessions.corrects(&format!("SELECT i FROM {rows} WHERE two = i AND 2::INT = i"), &["2"]).await;
    sessions.corrects(&format!("SELECT i FROM {rows} WHERE i > unknown AND i > 1"), &[]).await;
}

#[tokio::test]
async fn both_zeros_are_one_value() {
    let sessions = Sessions::new().await;
    sessions.set_up("CREATE TABLE z AS SELECT i, (i - 3) * 0.0 AS zero FROM t WHERE i > 0").await;
    sessions.corrects("SELECT count(*) FROM z WHERE zero IN (0.0, 1.0, 2.0, 3.0)", &["4"]).await;
    sessions.corrects("SELECT count(*) FROM z WHERE zero IN (-0.0, 1.0, 2.0, 3.0)", &["4"]).await;
    sessions.corrects("SELECT count(nullif(zero, 0)) FROM z", &["0"]).await;
    let ranks = "SELECT i, row_number() OVER (PARTITION BY zero ORDER BY i DESC) FROM z";
    sessions.corrects(ranks, &["1|4", "2|3", "4|2", "5|1"]).await;
}

#[tokio::test]
async fn integers_do_not_wrap_around() {
    let sessions = Sessions::new().await;
    sessions.refuses("SELECT a + a FROM (SELECT (i + 100)::TINYINT AS a FROM t)", "101 + 101").await;
    sessions.refuses("SELECT i * 2000000000::INT FROM t", "2 * 2000000000").await;
    sessions.refuses("SELECT a * a * a FROM (VALUES (4194304::INT)) AS v (a)", "4194304 * 4194304").await;
    sessions.refuses("SELECT -a FROM (VALUES ((-128)::TINYINT), (1::TINYINT)) AS v (a)", "128").await;
    sessions.refuses("SELECT i * 4000000000000000000 FROM t", "4 * 4000000000000000000").await;
    let rows =
        "(VALUES (1, 9000000000000000000), (1, 8000000000000000000), (2, -9000000000000000000)) AS v (g, x)";
    for sum in [
        "sum(x) FROM # WHERE g = 1",
        "sum(DISTINCT x) FROM # WHERE g = 1",
        "sum(x) FROM # GROUP BY g",
        "sum(x) OVER (ORDER BY g ROWS 1 PRECEDING) FROM #",
    ] {
        sessions.refuses(&format!("SELECT {}", sum.replace('#', rows)), "17000000000000000000").await;
    }
    assert_eq!(sessions.bowyer.rows(&format!("SELECT sum(x) FROM {rows}")).await, ["8000000000000000000"]);
    assert_eq!(sessions.bowyer.rows("SELECT (i::BIGINT > g)::INT * g FROM t WHERE i = 5").await, ["3"]);
    assert_eq!(
        sessions.bowyer.rows("SELECT i * g - g, arrow_typeof(i * g) FROM t WHERE i = 5").await,
        ["12|Int32"]
    );
}

#[tokio::test]
async fn a_groups_extremes_do_not_depend_on_the_order_of_its_rows() {
    let sessions = Sessions::new().await;
    let rows = "(VALUES (1, '1'), (1, 'NaN'), (2, 'NaN'), (2, '1'), (3, 'inf')) AS v (g, x)";
    let query = format!("SELECT min(x::DOUBLE), max(x::REAL) FROM {rows} GROUP BY g");
    sessions.corrects(&query, &["1.0|NaN", "1.0|NaN", "inf|inf"]).await;
    let beside = format!("SELECT max(x::DOUBLE), count(DISTINCT g) FROM {rows} WHERE g > 1");
    sessions.corrects(&beside, &["NaN|2"]).await;
    sessions.corrects("SELECT min(i::DOUBLE ORDER BY s) FROM t GROUP BY g", &["1.0", "4.0", "5.0"]).await;
}

#[tokio::test]
async fn a_value_that_has_left_a_window_leaves_no_trace() {
    let sessions = Sessions::new().await;
    for first in ["NaN", "inf", "1e30"] {
        let rows = format!("(VALUES (1, '{first}'), (2, '1'), (3, '3'), (4, NULL), (5, '7')) AS v (o, x)");
        let statistics = ["sum", "avg", "var_samp", "var_pop", "stddev", "stddev_pop"];
        let calls = statistics.map(|name| format!("round({name}(x::DOUBLE) OVER w, 3)")).join(", ");
        let query = format!(
            "SELECT * FROM (SELECT o, {calls} FROM {rows} WINDOW w AS (ORDER BY o ROWS 1 PRECEDING)) WHERE o > 2"
        );
        let expected =
            ["3|4.0|2.0|2.0|1.0|1.414|1.0", "4|3.0|3.0|NULL|0.0|NULL|0.0", "5|7.0|7.0|NULL|0.0|NULL|0.0"];
        sessions.corrects(&query, &expected).await;
    }
}

#[tokio::test]
async fn a_sliding_window_gives_the_aggregate_of_its_rows() {
    let sessions = Sessions::new().await;
    sessions
        .set_up(
            "CREATE TABLE p AS SELECT value AS o, CASE WHEN value = 1 THEN 'NaN'::DOUBLE ELSE value * value % 7 / 2.0 END AS y,
             nullif(value / 3 % 5, 4) * 1.0 AS x FROM range(40)",
        )
        .await;
    let regressions =
        "slope intercept r2 avgx avgy sxx syy sxy".split(' ').map(|name| format!("regr_{name}"));
    for name in regressions.chain(["covar_samp", "covar_pop", "corr"].map(String::from)) {
        let rounded = |over| format!("round({name}(p.y, p.x) {over}, 6)");
        let joined = format!(
            "SELECT a.o, {} FROM p AS a JOIN p ON a.o - p.o BETWEEN 0 AND 2 WHERE a.o > 3 GROUP BY a.o",
            rounded("")
        );
        let sliding = format!(
            "SELECT * FROM (SELECT o, {} FROM p) WHERE o > 3",
            rounded("OVER (ORDER BY o ROWS 2 PRECEDING)")
        );
        let tidy = |rows: Vec<String>| Vec::from_iter(rows.iter().map(|row| row.replace("-0.0", "0.0")));
        assert_eq!(
            tidy(sessions.bowyer.rows(&sliding).await),
            tidy(plain_rows(&sessions.stock, &joined).await.unwrap()),
            "{name}"
        );
    }
}

#[tokio::test]
async fn a_filter_finds_its_column_among_namesakes() {
    let sessions = Sessions::new().await;
    for (name, x, count) in [("a", "value", 1000), ("b", "-value", 2000), ("c", "-value - 100", 9)] {
        let rows = format!("SELECT value AS id, {x} AS x FROM range({count})");
        sessions
            .set_up(&format!("COPY ({rows}) TO '$dir/{name}.parquet' OPTIONS ('max_row_group_size' '10')"))
            .await;
    }
    let joined = "'$dir/a.parquet' AS a JOIN '$dir/b.parquet' AS b ON a.id = b.id JOIN '$dir/c.parquet' AS c";
    sessions.corrects(&format!("SELECT sum(a.x) FROM {joined} ON c.x = b.x"), &["936"]).await;
    sessions.set_up("COPY (SELECT -value AS id, value AS x FROM range(3000)) TO '$dir/d.parquet' OPTIONS ('max_row_group_size' '10')").await;
    let mirrored = "SELECT id, x FROM '$dir/b.parquet' INTERSECT SELECT x, id FROM '$dir/d.parquet'";
    sessions
        .corrects(
            &format!("SELECT count(*) FROM '$dir/c.parquet' AS c JOIN ({mirrored}) AS m ON c.x = m.x"),
            &["9"],
        )
        .await;
}

#[tokio::test]
async fn a_range_holds_all_rows_whose_key_is_null() {
    let sessions = Sessions::new().await;
    sessions.set_up("SET datafusion.execution.batch_size = 2").await;
    let count = "count(*) OVER (ORDER BY nullif(value * 0, 0) RANGE BETWEEN 3 PRECEDING AND 1 PRECEDING)";
    sessions.corrects(&format!("SELECT DISTINCT {count} FROM range(9)"), &["9"]).await;
}

#[tokio::test]
async fn any_and_all_tell_the_inner_column_from_the_outer() {
    let sessions = Sessions::new().await;
    sessions.corrects("SELECT i FROM t WHERE g >= ALL (SELECT g FROM t)", &["5"]).await;
    sessions.corrects("SELECT i FROM t WHERE i > ANY (SELECT i FROM t)", &["2", "4", "5"]).await;
    for (condition, expected) in [
        ("i >= ALL (SELECT o.i FROM t AS o WHERE o.g = t.g)", &["2", "5"][..]),
        ("i + 0 NOT IN (SELECT max(j) FROM u)", &["1", "2", "5"]),
        ("g = (SELECT max(h) FROM (SELECT h FROM u WHERE j = i ORDER BY h))", &["1", "4"]),
    ] {
        assert_eq!(sessions.bowyer.rows(&format!("SELECT i FROM t WHERE {condition}")).await, expected);
    }
}

#[tokio::test]
async fn a_change_reaches_only_the_rows_that_it_names() {
    for condition in ["false", "i = 1 AND i = 2", "i = NULL"] {
        let sessions = Sessions::new().await;
        sessions.corrects(&format!("UPDATE t SET g = 0 WHERE {condition}"), &["0"]).await;
        sessions.corrects(&format!("DELETE FROM t WHERE {condition}"), &["0"]).await;
        assert_eq!(sessions.bowyer.rows("DELETE FROM t WHERE i > 2").await, ["2"]);
        assert_eq!(sessions.bowyer.rows("SELECT g FROM t").await, ["1", "1", "2"]);
    }
    let sessions = Sessions::new().await;
    sessions.refuses("UPDATE t SET g = 0 WHERE i IN (SELECT j FROM u)", "subquery").await;
    sessions.refuses("DELETE FROM t LIMIT 1", "LIMIT").await;
    assert_eq!(sessions.bowyer.rows("SELECT count(*), sum(g) FROM t").await, ["5|9"]);
}

#[tokio::test]
async fn spans_and_days_compare_by_their_meaning() {
    let sessions = Sessions::new().await;
    let count = |condition| format!("SELECT count(*) FROM t WHERE {condition}");
    let hours = "to_timestamp(i * 36000) - to_timestamp(0)";
    sessions.corrects(&count(format!("{hours} > INTERVAL '1 day'")), &["2"]).await;
    sessions
        .corrects(&count(format!("{hours} BETWEEN INTERVAL '1 day' AND INTERVAL '1 month'")), &["2"])
        .await;
    sessions
        .corrects(&count("to_timestamp(0) - to_timestamp(i * 36000) < INTERVAL '-1 day'".into()), &["2"])
        .await;
    let night = "TIMESTAMP '2024-01-02 00:30:00' AT TIME ZONE 'Europe/Paris'";
    sessions.corrects(&format!("SELECT {night} >= DATE '2024-01-02'"), &["true"]).await;
    sessions.refuses("SELECT DATE '2024-01-01' + INTERVAL '36 hours'", "part of a day").await;
    sessions
        .refuses(
            "SELECT date_bin(INTERVAL '1 day', to_timestamp_seconds(i * 9e9::BIGINT)) FROM t",
            "Timestamp(ns",
        )
        .await;
}

#[tokio::test]
async fn expressions_are_read_as_they_are_written() {
    let sessions = Sessions::new().await;
    sessions.corrects("SELECT i FROM t WHERE (i > 1) IS DISTINCT FROM (g > 1) AND i > 2", &[]).await;
    sessions
        .corrects(
            "SELECT i FROM t WHERE g = 1 AND NOT i IS DISTINCT FROM 1 AND s = 'a' OR i = 5",
            &["1", "5"],
        )
        .await;
    sessions.corrects("SELECT 12345678901234567890123 = 12345678901234567890124", &["false"]).await;
    sessions.corrects("SELECT -9223372036854775809", &["-9223372036854775809"]).await;
    sessions.refuses("SELECT 5 * 1_000", "1_000 is not a number").await;
}

#[tokio::test]
async fn a_truth_test_can_be_a_key() {
    let sessions = Sessions::new().await;
    sessions.corrects("SELECT DISTINCT (i > 2) IS NOT TRUE FROM t", &["false", "true"]).await;
}

#[tokio::test]
async fn a_random_query_is_not_drawn_twice() {
    let sessions = Sessions::new().await;
    let split = "WITH s AS (SELECT random() < 0.8 AS trains FROM t)";
    sessions
        .refuses(
            &format!("{split} SELECT * FROM s WHERE trains UNION ALL SELECT * FROM s WHERE NOT trains"),
            "s is random",
        )
        .await;
    assert_eq!(sessions.bowyer.rows(&format!("{split} SELECT count(*) FROM s")).await, ["5"]);
    assert_eq!(sessions.bowyer.rows("WITH s AS (FROM t) SELECT count(*) FROM s, s AS again").await, ["25"]);
}

#[tokio::test]
async fn a_key_that_nothing_enforces_is_not_relied_on() {
    let sessions = Sessions::new().await;
    sessions.set_up("CREATE TABLE keyed (a INT PRIMARY KEY) AS VALUES (1), (1)").await;
    sessions.corrects("SELECT DISTINCT a FROM keyed", &["1"]).await;
}

#[tokio::test]
async fn plain_sql_in_a_bowyer_session_is_corrected_too() {
    let sessions = Sessions::new().await;
    let ctx = &sessions.bowyer.ctx;
    assert_eq!(plain_rows(ctx, "SELECT count(*) FROM t TABLESAMPLE (2 ROWS)").await.unwrap(), ["2"]);
    assert!(plain_rows(ctx, "SELECT i FROM t WHERE 3 NOT IN (SELECT j FROM u)").await.unwrap().is_empty());
    assert_fails(plain_rows(ctx, "SELECT * FROM range(3) WITH ORDINALITY").await, "WITH ORDINALITY");
}
