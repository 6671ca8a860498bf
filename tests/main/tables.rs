//! Files, globs and folders as tables.

use datafusion::prelude::{ParquetReadOptions, SessionContext};

use crate::scratch::Scratch;

/// Writes a Parquet file for each name, whose one row has the name's position as `x`.
async fn numbered(names: &[&str]) -> Scratch {
    let scratch = Scratch::new();
    for (x, name) in names.iter().enumerate() {
        scratch.rows(&format!("COPY (SELECT {x} AS x) TO '$dir/{name}'")).await;
    }
    scratch
}

#[tokio::test]
async fn a_folder_is_all_its_data_files_at_any_depth() {
    let hidden = ["d/_temporary/0/e.parquet", "d/.e.parquet"];
    let scratch =
        numbered(&[&["d/a.parquet", "d/2024/b.parquet", "d/2024/01/c.PARQUET"][..], &hidden].concat()).await;
    scratch.write("d/_SUCCESS", "");
    scratch.write("d/_logs/0.json", "{}");
    scratch.write("d/README.md", "About");
    for table in ["'$dir/d'", "'$dir/d/'", "'file://$dir/d/'", "'$dir/d/2024/../'"] {
        assert_eq!(scratch.rows(&format!("SELECT x FROM {table}")).await, ["0", "1", "2"]);
    }
    scratch.rows("CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION '$dir/d'").await;
    assert_eq!(scratch.rows("SELECT x FROM t").await, ["0", "1", "2"]);
}

#[tokio::test]
async fn globs_match_level_by_level() {
    let scratch = numbered(&["a.parquet", "b.parquet", "s/a.parquet", "s/t/a.parquet", "_u.parquet"]).await;
    for (glob, expected) in [
        ("*.parquet", &["0", "1"][..]),
        ("[b-z].parquet", &["1"]),
        ("?/a.parquet", &["2"]),
        ("**/a.parquet", &["0", "2", "3"]),
        ("s*", &["2", "3"]),
        ("_*.parquet", &["4"]),
        ("_u.parquet", &["4"]),
    ] {
        assert_eq!(scratch.rows(&format!("SELECT x FROM '$dir/{glob}'")).await, expected, "{glob}");
    }
}

#[tokio::test]
async fn odd_characters_in_a_path_are_just_characters() {
    for name in ["a b/東京 50%20#x.parquet", "run[1].parquet", "why?.parquet"] {
        let scratch = numbered(&[name]).await;
        assert!(scratch.path(name).is_file(), "{name}");
        assert_eq!(scratch.rows(&format!("SELECT x FROM '$dir/{name}'")).await, ["0"]);
    }
}

#[tokio::test]
async fn errors_name_the_location_and_the_cause() {
    let scratch = numbered(&["d/a.parquet"]).await;
    scratch.write("d/b.csv", "x\n1\n");
    scratch.write("cut.parquet", &scratch.read("d/a.parquet")[..40]);
    scratch.write("data.bin", "x");
    scratch.fails("SELECT * FROM '$dir/d/*.json'", &["No files match", "d/*.json"]).await;
    scratch.fails("SELECT * FROM '$dir/gone.csv'", &["gone.csv", "does not exist"]).await;
    scratch.fails("SELECT * FROM '$dir/d'", &["several formats", "a.parquet", "b.csv"]).await;
    scratch.fails("SELECT * FROM '$dir/cut.parquet'", &["cut.parquet", "PARQUET"]).await;
    scratch.fails("SELECT * FROM '$dir/data.bin'", &["CREATE EXTERNAL TABLE"]).await;
    scratch.fails("SELECT * FROM 'nowhere://b/a.csv'", &["No object store", "nowhere://"]).await;
    scratch.fails("SELECT * FROM flights", &["flights", "not found"]).await;
}

#[tokio::test]
async fn hive_partitions_are_typed_columns() {
    let scratch = numbered(&[
        "d/year=2023/city=New%20York/a.parquet",
        "d/year=2024/city=__HIVE_DEFAULT_PARTITION__/a.parquet",
        "d/late/year=2024/a.parquet",
    ])
    .await;
    assert_eq!(scratch.columns("'$dir/d'").await, ["x Int64", "year Int64", "city Utf8"]);
    assert_eq!(
        scratch.rows("SELECT * FROM '$dir/d'").await,
        ["0|2023|New York", "1|2024|NULL", "2|2024|NULL"]
    );
    assert_eq!(scratch.rows("SELECT x FROM '$dir/d' WHERE year > 2023 AND x < 2").await, ["1"]);
    assert_eq!(scratch.rows("SELECT count(*) FROM '$dir/d' WHERE year = 1999").await, ["0"]);
    assert_eq!(scratch.rows("SELECT max(year), count(city) FROM '$dir/d/*/*/*.parquet'").await, ["2024|1"]);
    let plan = scratch.rows("EXPLAIN SELECT x FROM '$dir/d' WHERE year = 2023").await.concat();
    assert!(plan.contains("year=2023") && !plan.contains("year=2024"), "{plan}");
}

#[tokio::test]
async fn columns_are_matched_by_name_and_widened() {
    for extension in ["parquet", "csv", "json", "arrow"] {
        let scratch = Scratch::new();
        for (name, columns) in [
            ("a", "1::INT AS x, 2::INT AS y, 'p' AS s"),
            ("b", "0.5::REAL AS y, 5000000000 AS x, true AS extra"),
        ] {
            scratch.rows(&format!("COPY (SELECT {columns}) TO '$dir/{name}.{extension}'")).await;
        }
        let all = scratch.rows("SELECT x, y, s, extra FROM '$dir'").await;
        assert_eq!(all, ["1|2.0|p|NULL", "5000000000|0.5|NULL|true"], "{extension}");
        assert_eq!(scratch.rows("SELECT min(x), max(y), count(*) FROM '$dir'").await, ["1|2.0|2"]);
        assert_eq!(scratch.rows("SELECT x FROM '$dir' WHERE y > 1.5").await, ["1"]);

        scratch.rows(&format!("COPY (SELECT 'many' AS x) TO '$dir/c.{extension}'")).await;
        scratch.fails("SELECT * FROM '$dir'", &["\"x\"", &format!("c.{extension}")]).await;
    }
}

#[tokio::test]
async fn every_kind_of_table_sees_a_file_that_is_added() {
    let scratch = numbered(&["d/a.parquet"]).await;
    scratch.rows("CREATE EXTERNAL TABLE external STORED AS PARQUET LOCATION '$dir/d/'").await;
    scratch.rows("CREATE EXTERNAL TABLE sorted STORED AS PARQUET WITH ORDER (x) LOCATION '$dir/d/'").await;
    scratch.rows("CREATE VIEW viewed AS SELECT * FROM '$dir/d/*.parquet'").await;
    let folder = scratch.expand("$dir/d/");
    scratch.ctx.register_parquet("registered", folder, ParquetReadOptions::new()).await.unwrap();
    for files in 1..=2 {
        for table in ["'$dir/d'", "external", "sorted", "viewed", "registered"] {
            assert_eq!(
                scratch.rows(&format!("SELECT count(*) FROM {table}")).await,
                [files.to_string()],
                "{table}"
            );
        }
        scratch.rows("COPY (SELECT 1 AS x) TO '$dir/d/b.parquet'").await;
    }

    scratch.rows("COPY (SELECT 1.5 AS x) TO '$dir/d/c.parquet'").await;
    scratch.fails("SELECT x FROM external", &["c.parquet", "Float64", "Create that again"]).await;
}

#[tokio::test]
async fn a_json_key_that_appears_late_is_a_column() {
    let scratch = Scratch::new();
    scratch.write("a.jsonl", "{\"x\":1}\n".repeat(3000) + "{\"x\":1.5,\"y\":7}\n");
    assert_eq!(scratch.rows("SELECT max(x), max(y) FROM '$dir/a.jsonl'").await, ["1.5|7"]);
}

#[tokio::test]
async fn a_json_array_is_refused_with_the_statement_that_reads_it() {
    for content in ["[{\"x\":1},{\"x\":2}]", "[\n{\"x\":1},\n{\"x\":2}\n]"] {
        let scratch = Scratch::new();
        scratch.write("a.json", content);
        let message = scratch.fails("SELECT * FROM '$dir/a.json'", &["one array"]).await;
        let statement = message.lines().last().unwrap();
        assert_eq!(scratch.rows(&format!("{statement} SELECT x FROM t")).await, ["1", "2"]);
    }
}

#[tokio::test]
async fn a_declared_table_starts_empty_and_takes_inserts() {
    for format in ["PARQUET", "CSV"] {
        let scratch = Scratch::new();
        let columns = "(x INT, s VARCHAR, day INT)";
        scratch
            .rows(&format!(
                "CREATE EXTERNAL TABLE t {columns} STORED AS {format} PARTITIONED BY (day) LOCATION '$dir/t/'"
            ))
            .await;
        assert_eq!(scratch.rows("SELECT count(*) FROM t").await, ["0"]);
        assert_eq!(scratch.rows("INSERT INTO t VALUES (1, '007', 5), (2, 'b', 6)").await, ["2"]);
        assert_eq!(scratch.rows("SELECT * FROM t").await, ["1|007|5", "2|b|6"]);
    }
}

#[tokio::test]
async fn from_alone_gives_every_column() {
    let scratch = numbered(&["a.parquet"]).await;
    assert_eq!(scratch.rows("COPY (FROM '$dir/a.parquet') TO '$dir/b.csv'; FROM '$dir/b.csv'").await, ["0"]);
}

#[tokio::test]
async fn a_parquet_footer_that_would_hide_rows_is_refused() {
    let scratch = Scratch::new();
    scratch.rows("COPY (SELECT 1 AS x FROM range(21)) TO '$dir/a.parquet'").await;
    // In Thrift: the next field, a 64-bit 21; then the next, a list of one row group.
    let mut bytes = scratch.read("a.parquet");
    let count = bytes.windows(4).rposition(|window| window == [0x16, 42, 0x19, 0x1c]).unwrap();
    bytes[count + 1] = 0;
    scratch.write("a.parquet", bytes);
    scratch.fails("SELECT x FROM '$dir/a.parquet'", &["a.parquet", "its row groups have 21"]).await;
}

#[tokio::test]
async fn a_folder_does_not_take_a_tables_name() {
    let scratch = Scratch::new();
    assert_eq!(scratch.rows("CREATE TABLE testdata AS SELECT 1; SELECT * FROM testdata").await, ["1"]);
    assert!(scratch.rows("CREATE SCHEMA s; DROP SCHEMA s").await.is_empty());
}

#[tokio::test]
async fn a_parquet_scan_is_the_one_that_datafusion_plans() {
    let file = "testdata/flights.parquet";
    let ours = Scratch::new().ctx;
    let stock = SessionContext::new_with_config(Scratch::config()).enable_url_table();
    for query in ["SELECT carrier FROM $t WHERE month > 11", "SELECT count(*), max(month) FROM $t"] {
        let mut plans = Vec::new();
        for ctx in [&ours, &stock] {
            let frame = ctx.sql(&query.replace("$t", &format!("'{file}'"))).await.unwrap();
            let plan = frame.create_physical_plan().await.unwrap();
            plans.push(datafusion::physical_plan::displayable(plan.as_ref()).indent(true).to_string());
        }
        assert_eq!(plans[0], plans[1]);
    }
}

#[cfg(feature = "cluster")]
#[tokio::test]
async fn scans_survive_serialization() {
    use datafusion_proto::bytes::{physical_plan_from_bytes, physical_plan_to_bytes};

    let scratch = Scratch::new();
    scratch.write("k=1/a.csv", "Title\nx;y\n1,5;NA\n2,5; 3\n");
    scratch.write("k=2/b.csv", "y,x\n4,10\n");
    // A scan needs nothing of Bowyer's, but checked integer arithmetic does.
    for (total, elsewhere) in [
        ("sum(x * k) + sum(y::DOUBLE)", SessionContext::new().task_ctx()),
        ("sum(x * k) + sum(y * 2 - y)", Scratch::new().ctx.task_ctx()),
    ] {
        let frame = scratch.ctx.sql(&scratch.expand(&format!("SELECT {total} FROM '$dir'"))).await.unwrap();
        let bytes = physical_plan_to_bytes(frame.create_physical_plan().await.unwrap()).unwrap();
        let plan = physical_plan_from_bytes(&bytes, &elsewhere).unwrap();
        let batches = datafusion::physical_plan::collect(plan, elsewhere).await.unwrap();
        let total = datafusion::common::ScalarValue::try_from_array(batches[0].column(0), 0).unwrap();
        assert_eq!(total, 31.0.into());
    }
}
