//! Queries give the same rows on a cluster as on one machine.

use bowyer::datafusion::physical_plan::collect;
use bowyer::prelude::*;

use super::*;
use crate::support::{regression_rows, try_rows};

const FILES: &str = r#"
    CREATE VIEW source AS
    SELECT value AS id, value % 40 AS shop, value * 37 % 1200 / 4.0 AS amount,
           nullif('tag ' || (value % 6), 'tag 5') AS tag
    FROM range(1200);
    COPY (SELECT * FROM source ORDER BY id) TO '$dir/one.parquet' OPTIONS ('format.max_row_group_size' '100');
    COPY (SELECT * FROM source WHERE id % 3 = 0 ORDER BY id) TO '$dir/many/a.parquet';
    COPY (SELECT * FROM source WHERE id % 3 = 1 ORDER BY id) TO '$dir/many/b.parquet';
    COPY (SELECT * FROM source WHERE id % 3 = 2 ORDER BY id) TO '$dir/many/c.parquet';
    COPY (SELECT *, id % 4 AS part FROM source) TO '$dir/parts/' STORED AS PARQUET PARTITIONED BY (part);
    COPY (SELECT value AS shop, value % 7 AS region FROM range(10, 55)) TO '$dir/shops.parquet';
    COPY source TO '$dir/rows.csv';
    COPY (SELECT * FROM source WHERE id < 500) TO '$dir/zipped/a.csv.gz';
    COPY (SELECT * FROM source WHERE id >= 500) TO '$dir/zipped/b.csv.gz';
    COPY source TO '$dir/rows.json';
    COPY source TO '$dir/rows.json.zst';
    COPY source TO '$dir/rows.arrow';
    COPY (SELECT id, 'two' || chr(10) || 'lines ' || shop AS note FROM source) TO '$dir/notes.csv';
    COPY (SELECT id, range(id % 3) AS list, {a: shop, b: tag} AS pair, map(['k'], [amount]) AS lookup,
                 arrow_cast(tag, 'Dictionary(Int32, Utf8)') AS coded, CAST(amount AS DECIMAL(9, 2)) AS price,
                 to_timestamp(id * 3000) AS sold, arrow_cast([amount, shop], 'LargeList(Float64)') AS large
          FROM source) TO '$dir/typed.parquet' OPTIONS ('format.max_row_group_size' '100');
    CREATE MODEL cost OPTIONS (label = 'amount', n_estimators = 3) AS SELECT shop, tag, amount FROM source;
    CREATE MODEL dear OPTIONS (n_estimators = 3) AS SELECT shop, tag, amount > 100 AS label FROM source"#;

const TABLES: &str = "
    CREATE VIEW one AS SELECT * FROM '$dir/one.parquet';
    CREATE VIEW many AS SELECT * FROM '$dir/many/';
    CREATE VIEW shops AS SELECT * FROM '$dir/shops.parquet';
    CREATE VIEW typed AS SELECT * FROM '$dir/typed.parquet';
    CREATE VIEW text AS SELECT * FROM '$dir/rows.csv';
    CREATE TABLE open AS SELECT value AS shop FROM range(30, 50);
    CREATE EXTERNAL TABLE sparse STORED AS LIBSVM LOCATION '$dir/sparse.txt' OPTIONS ('repeated_indices' 'sum');
    CREATE EXTERNAL TABLE listed STORED AS JSON LOCATION '$dir/array.json'
        OPTIONS ('format.newline_delimited' 'false')";

/// Each must reach the workers.
const DIVIDED: &[&str] = &[
    "SELECT * FROM one",
    "SELECT id, amount * 2 FROM many WHERE tag IN ('tag 1', 'tag 2') AND id > 17",
    "SELECT * FROM text",
    "SELECT shop, min(amount), max(amount) FROM many WHERE amount > 3 GROUP BY shop",
    "SELECT id, avg(amount) OVER (PARTITION BY shop ORDER BY id ROWS 2 PRECEDING) FROM many",
    "SELECT id FROM one WHERE TRY_CAST(shop AS TINYINT) * TRY_CAST(2 AS TINYINT) > 9",
    "SELECT * FROM '$dir/zipped/'",
    "SELECT * FROM '$dir/rows.json.zst'",
    "SELECT * FROM '$dir/rows.json'",
    "SELECT * FROM '$dir/rows.arrow'",
    "SELECT * FROM '$dir/notes.csv'",
    "SELECT * FROM '$dir/semicolons.csv'",
    "SELECT * FROM '$dir/mac.csv'",
    "SELECT features, label + 1 FROM sparse WHERE qid > 1",
    "SELECT * FROM '$dir/parts/' WHERE part <> '1'",
    "SELECT * FROM typed",
    "SELECT id, unnest(list), pair['b'], lookup['k'] FROM typed WHERE pair['a'] > 8",
    "SELECT {inside: [large]}, map([id], [large]) FROM typed",
    "SELECT large, count(*) FROM typed GROUP BY large",
    "SELECT coded, sum(price), max(sold) FROM typed GROUP BY coded",
    "SELECT date_trunc('day', sold), count(*) FROM typed GROUP BY 1",
    "SELECT part, avg(amount) FROM '$dir/parts/' GROUP BY part",
    "SELECT note, count(*) FROM '$dir/notes.csv' GROUP BY note",
    "SELECT sum(amount), count(tag), median(id) FROM many",
    "SELECT shop, count(DISTINCT tag), array_agg(id ORDER BY amount) FROM one GROUP BY shop HAVING sum(id) > 17800",
    "SELECT shop, tag, sum(amount) FROM many GROUP BY ROLLUP (shop, tag)",
    "SELECT DISTINCT shop, tag FROM text",
    "SELECT DISTINCT ON (shop) shop, id FROM many ORDER BY shop, amount",
    "SELECT id, region FROM many JOIN shops USING (shop)",
    "SELECT id, region FROM one LEFT JOIN shops USING (shop)",
    "SELECT shops.shop, id FROM shops LEFT JOIN many USING (shop)",
    "SELECT id, region FROM many FULL JOIN shops ON many.shop = shops.shop",
    "SELECT one.id, text.tag, region FROM one JOIN text ON one.id = text.id + 1 JOIN shops ON one.shop = shops.shop",
    "SELECT id, region FROM many JOIN shops ON many.id < shops.shop - 45",
    "SELECT id, amount - mean FROM many, (SELECT avg(amount) AS mean FROM one)",
    "SELECT id FROM many JOIN open USING (shop)",
    "SELECT open.shop, id FROM open LEFT JOIN many USING (shop)",
    "SELECT id, name FROM many JOIN (VALUES (3, 'c'), (4, 'd')) AS named(shop, name) USING (shop)",
    "SELECT id, value FROM many, range(2)",
    "SELECT typed.*, amount FROM typed JOIN many USING (id)",
    "SELECT id FROM many WHERE shop IN (SELECT shop FROM shops WHERE region = 2)",
    "SELECT id FROM many WHERE shop NOT IN (SELECT shop FROM shops)",
    "SELECT id FROM many WHERE tag NOT IN (SELECT tag FROM one WHERE id < 3)",
    "SELECT id FROM many WHERE tag NOT IN (SELECT tag FROM one WHERE id = 5)",
    "SELECT shop FROM shops WHERE region = 0 OR EXISTS (SELECT * FROM many WHERE many.shop = shops.shop)",
    "SELECT id FROM many WHERE amount > (SELECT avg(amount) FROM one WHERE one.shop = many.shop)",
    "WITH sums AS (SELECT shop, sum(amount) AS total FROM many GROUP BY shop)
     SELECT a.shop, a.total - b.total FROM sums a JOIN sums b ON a.shop = b.shop + 1",
    "SELECT id FROM one UNION ALL SELECT id FROM many UNION ALL SELECT shop FROM open UNION ALL SELECT 7",
    "SELECT shop FROM many UNION SELECT shop FROM shops",
    "SELECT shop, count(*) FROM many GROUP BY shop UNION ALL SELECT shop, max(id) FROM one GROUP BY shop",
    "SELECT shop FROM many EXCEPT SELECT shop FROM shops",
    "SELECT shop FROM one INTERSECT SELECT shop FROM shops",
    "SELECT id, lag(amount) OVER (PARTITION BY shop ORDER BY id) FROM many",
    "SELECT id, rank() OVER (ORDER BY amount) FROM many",
    "SELECT id, amount / sum(amount) OVER () FROM many",
    "SELECT * FROM (SELECT id, row_number() OVER (PARTITION BY tag ORDER BY amount) AS place FROM one) WHERE place < 3",
    "SELECT * FROM many ORDER BY amount DESC",
    "SELECT * FROM many ORDER BY amount LIMIT 25",
    "SELECT count(DISTINCT id) FROM (SELECT * FROM many LIMIT 500)",
    "SELECT count(DISTINCT id) FROM (SELECT * FROM many WHERE shop > 3 OFFSET 900)",
    "SELECT id, tag FROM sorted ORDER BY id",
    "SELECT id, tag FROM sorted ORDER BY id LIMIT 130",
    "SELECT id, lead(tag) OVER (ORDER BY id) FROM sorted",
    "SELECT id, predict('cost'), predict_margin('dear') FROM many",
    "SELECT id FROM one WHERE predict('dear') AND predict('cost') > 150",
    "SELECT id FROM many ORDER BY predict('cost'), id LIMIT 40",
    "SELECT predict('dear'), count(*) FROM text GROUP BY 1",
    "SELECT tag, rmse(amount, predict('cost')), roc_auc(amount > 100, predict_proba('dear')) FROM many GROUP BY tag",
];

/// These, or parts of them, would be wrong if they were divided, or cannot be sent.
const DELICATE: &[&str] = &[
    "SELECT count(DISTINCT id), count(tag || id) > 0 FROM (SELECT * FROM one LIMIT 150 OFFSET 20)",
    "SELECT id * 0 FROM one LIMIT 150",
    "SELECT count(*) FROM (SELECT * FROM many LIMIT 9) a JOIN many b ON a.id = b.id",
    "SELECT count(DISTINCT id) FROM (SELECT * FROM one LIMIT 150)",
    "SELECT count(DISTINCT id) FROM (SELECT * FROM one WHERE id % 2 = 0 LIMIT 150)",
    "SELECT id * 0 FROM text OFFSET 1000",
    "SELECT * FROM one ORDER BY amount LIMIT 30 OFFSET 5",
    "SELECT count(id) FROM ((SELECT id FROM one LIMIT 7) UNION ALL (SELECT id FROM many LIMIT 9))",
    "SELECT count(b.tag) FROM (SELECT * FROM one ORDER BY id LIMIT 300) a JOIN many b USING (id)",
    "SELECT sum(amount), count(tag) FROM text",
    "SELECT row_number() OVER () FROM text",
    "SELECT id, amount - avg(amount) OVER () FROM one",
    "SELECT id FROM many WHERE amount > (SELECT avg(amount) FROM one)",
    "SELECT id, sum(amount) OVER (PARTITION BY predict('dear')) FROM many",
    "SELECT id, sum(amount) OVER (PARTITION BY shop ORDER BY id) FROM sorted",
    "SELECT id, count(*) FROM sorted GROUP BY id ORDER BY id",
    "WITH RECURSIVE few(shop) AS (SELECT 1 UNION ALL SELECT shop + 2 FROM few WHERE shop < 9)
     SELECT id FROM many JOIN few USING (shop)",
    "SELECT id, x FROM many JOIN stream ON id = n",
    "SELECT * FROM '$dir/parts/' WHERE part = 9",
    "SELECT count(*) FROM many",
];

/// Settings under which DataFusion plans in other ways.
const SETTINGS: &[&str] = &[
    "SET datafusion.execution.batch_size = 64; SET datafusion.optimizer.repartition_file_min_size = 1",
    "SET datafusion.execution.target_partitions = 3",
    "SET datafusion.optimizer.hash_join_single_partition_threshold = 0;
     SET datafusion.optimizer.hash_join_single_partition_threshold_rows = 0;
     SET datafusion.execution.time_zone = '+09:30';
     SET datafusion.execution.parquet.pushdown_filters = true",
    "SET datafusion.execution.target_partitions = 1",
    "SET datafusion.optimizer.prefer_hash_join = false; SET datafusion.optimizer.prefer_existing_sort = true",
];

async fn write_files() -> Scratch {
    let scratch = Scratch::new();
    scratch.rows(FILES).await;
    scratch.write("semicolons.csv", "Sales\nid;price\n1;2,5\n2;1000,25\n3;\n");
    scratch.write("sparse.txt", "1 qid:1 3:0.5\n0 qid:2 1:2 1:3\n2 qid:2\n1 qid:3 7:1 9:-4\n");
    scratch.write("mac.csv", "a,b\r1,x\r2,y\r3,z\r");
    scratch.write(
        "array.json",
        r#"[{"a": 1}, {"a": 2},
        {"a": 3}]"#,
    );
    scratch
}

/// `ctx` with the tables and models of `scratch`.
async fn prepared(ctx: SessionContext, scratch: &Scratch) -> SessionContext {
    run(&ctx, &scratch.expand(TABLES)).await;
    let sorted = datafusion::prelude::ParquetReadOptions::new()
        .file_sort_order(vec![vec![datafusion::prelude::col("id").sort(true, false)]]);
    ctx.register_parquet("sorted", scratch.expand("$dir/many/[ab].parquet"), sorted).await.unwrap();
    register_stream(&ctx, "stream", vec![regression_rows(0..50)]);
    for name in ["cost", "dear"] {
        ctx.register_model(name, scratch.ctx.model(name).await.unwrap()).await.unwrap();
    }
    ctx
}

/// A query's rows, in order if it ends by ordering them, and how many tasks ran on workers.
async fn outcome(ctx: &SessionContext, query: &str) -> bowyer::Result<(Vec<Vec<String>>, usize)> {
    let plan = ctx.ml_sql(query).await?.create_physical_plan().await?;
    let mut rows = crate::support::cells(&collect(Arc::clone(&plan), ctx.task_ctx()).await?)?;
    if !query.rsplit(')').next().unwrap().contains("ORDER BY") && !query.contains("ORDER BY predict") {
        rows.sort();
    }
    let tasks = plan.metrics().and_then(|metrics| metrics.sum_by_name("worker_tasks"));
    Ok((rows, tasks.map_or(0, |tasks| tasks.as_usize())))
}

#[tokio::test]
async fn queries_give_the_same_rows_as_on_one_machine() {
    let (scratch, workers) = (write_files().await, Workers::start(3));
    let mut faults = Vec::new();
    for (round, settings) in SETTINGS.iter().enumerate() {
        let here =
            SessionContext::new_with_config(SessionConfig::new().with_target_partitions(2)).with_bowyer();
        let (here, there) = (prepared(here, &scratch).await, prepared(workers.session(), &scratch).await);
        run(&here, settings).await;
        run(&there, settings).await;
        for query in DIVIDED.iter().chain(DELICATE) {
            let expanded = scratch.expand(query);
            let expected =
                outcome(&here, &expanded).await.unwrap_or_else(|error| panic!("{query}: {error}")).0;
            let fault = match outcome(&there, &expanded).await {
                Err(error) => error.to_string(),
                Ok((rows, _)) if rows != expected => {
                    format!("{} other rows for {}", rows.len(), expected.len())
                }
                Ok((_, 0)) if round == 0 && DIVIDED.contains(query) => "no worker was used".into(),
                Ok(_) => continue,
            };
            faults.push(format!("{query} under settings {round}: {fault}"));
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

#[tokio::test]
async fn shards_get_exactly_the_rows_of_any_query() {
    let (scratch, workers) = (write_files().await, Workers::start(3));
    let (here, there) = (prepared(local(), &scratch).await, prepared(workers.session(), &scratch).await);
    for rows in [
        "SELECT * FROM one LIMIT 150 OFFSET 20",
        "SELECT shop, sum(amount) AS amount FROM many GROUP BY shop",
        "SELECT region, amount FROM many LEFT JOIN shops USING (shop)",
        "SELECT lag(id) OVER (ORDER BY amount) AS before, amount FROM text",
        "SELECT * FROM many WHERE amount > (SELECT avg(amount) FROM one)",
        "SELECT a, a * 1.5 AS amount FROM listed",
        "SELECT coded, price AS amount, sold, large FROM typed",
        "SELECT predict('cost') AS guess, amount FROM many UNION ALL SELECT id, amount FROM one",
        "SELECT x, amount FROM many JOIN stream ON id = n",
    ] {
        let options = "label = 'amount', n_estimators = 1, max_depth = 2, objective = 'reg:squarederror'";
        assert!(trained(&there, options, rows).await == trained(&here, options, rows).await, "{rows}");
    }
}

#[tokio::test]
async fn predictions_are_copied_and_models_evaluated_on_workers() {
    let (scratch, workers) = (write_files().await, Workers::start(3));
    let (here, there) = (prepared(local(), &scratch).await, prepared(workers.session(), &scratch).await);
    let copy = |name| {
        scratch
            .expand(&format!("COPY (SELECT id, predict('cost') AS p FROM many ORDER BY id) TO '$dir/{name}'"))
    };
    let evaluations = [
        "EVALUATE MODEL cost ON SELECT * FROM many",
        "EVALUATE MODEL dear ON SELECT *, amount > 100 AS label FROM text",
        "EVALUATE MODEL cost ON SELECT * FROM one LIMIT 70",
    ];
    for statement in evaluations {
        assert_eq!(try_rows(&there, statement).await.unwrap(), try_rows(&here, statement).await.unwrap());
    }
    run(&here, &copy("here.csv")).await;
    run(&there, &copy("there.csv")).await;
    assert!(scratch.read("there.csv") == scratch.read("here.csv"));

    (0..3).for_each(|worker| workers.signal(worker, "KILL"));
    for statement in [evaluations[0], &copy("there.csv")] {
        crate::support::assert_fails(try_rows(&there, statement).await, "does not answer");
    }
    assert!(scratch.read("there.csv") == scratch.read("here.csv"));
}

/// Far more than a connection buffers must wait in one partition while the merge reads another.
#[tokio::test]
async fn a_merge_of_large_disjoint_partitions_does_not_hang() {
    let (scratch, workers) = (Scratch::new(), Workers::start(2));
    let copy = "COPY (SELECT value AS id FROM range(16000) ORDER BY id) TO '$dir/ids.parquet'
                OPTIONS ('format.max_row_group_size' '4000')";
    scratch.rows(copy).await;
    let ctx = workers.session();
    let script =
        "SET datafusion.execution.batch_size = 200; SET datafusion.optimizer.repartition_file_min_size = 1;
                  SELECT id, repeat('a', CAST(id % 2 + 2000 AS INT)) FROM '$dir/ids.parquet' ORDER BY id";
    let rows = try_rows(&ctx, &scratch.expand(script)).await.unwrap();
    assert!(rows.iter().map(|row| row[0].parse::<i32>().unwrap()).eq(0..16000));
}

#[test]
fn workers_read_the_version_of_an_object_that_the_coordinator_listed() {
    for name in ["a.parquet", "a.csv"] {
        crate::s3_reads::check_one_version(name, |environment, scratch, query| {
            let workers = Workers::start_with(2, |worker| worker.envs(environment.iter().cloned()));
            let mut command = coordinator(scratch, &workers.urls, &[query]);
            command.args(["--bytes-per-task", "1"]).envs(environment.iter().cloned()).output().unwrap()
        });
    }
}
