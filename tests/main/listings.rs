//! A table has all the rows of its files, and no others.

use futures::TryStreamExt;

use bowyer::prelude::*;

use crate::scratch::Scratch;
use crate::support::assert_fails;

async fn with_parquet(names: &[&str]) -> Scratch {
    let scratch = Scratch::new();
    scratch.rows("COPY (SELECT 1.5 AS x, 0.5 AS label) TO '$dir/one.parquet'").await;
    names.iter().for_each(|name| scratch.write(name, scratch.read("one.parquet")));
    scratch
}

#[tokio::test]
async fn no_data_file_is_skipped() {
    let scratch =
        with_parquet(&["d/a.parquet", "d/b.parquet.gzip", "d/c.parquet.snappy", "d/000000_0"]).await;
    for note in ["d/README", "d/about.txt", "d/load.sql"] {
        scratch.write(note, "Not data");
    }
    assert_eq!(scratch.rows("SELECT count(*) FROM '$dir/d'").await, ["4"]);
    scratch.write("d/e.parquet.1", scratch.read("one.parquet"));
    scratch.fails("SELECT count(*) FROM '$dir/d'", &["e.parquet.1", "glob"]).await;

    scratch.write("c/a.csv", "x\n1\n");
    scratch.write("c/b.txt", "x\n2\n");
    scratch.fails("SELECT count(*) FROM '$dir/c'", &["b.txt", "glob"]).await;
}

#[cfg(unix)]
#[tokio::test]
async fn a_link_to_a_file_that_is_gone_is_an_error() {
    let scratch = with_parquet(&["d/a.parquet"]).await;
    std::os::unix::fs::symlink(scratch.path("gone"), scratch.path("d/b.parquet")).unwrap();
    for table in ["d", "d/*.parquet"] {
        scratch.fails(&format!("SELECT count(*) FROM '$dir/{table}'"), &["b.parquet"]).await;
    }
    assert_eq!(scratch.rows("SELECT count(*) FROM '$dir/d/a*'").await, ["1"]);
}

#[tokio::test]
async fn a_table_with_a_log_is_refused_by_any_way_in() {
    for (log, name) in [
        ("_delta_log/00000000000000000000.json", "Delta"),
        ("metadata/00001-5f0c8a3e-1111-2222-3333-444455556666.metadata.json", "Iceberg"),
        ("metadata/v2.metadata.json", "Iceberg"),
        (".hoodie/hoodie.properties", "Hudi"),
    ] {
        let scratch = with_parquet(&["lake/t/data/k=1/a.parquet", "lake/plain/a.parquet"]).await;
        scratch.write(&format!("lake/t/{log}"), "{}");
        let mut ways = vec![
            "lake",
            "lake/t",
            "lake/t/data/k=1",
            "lake/t/data/k=1/a.parquet",
            "lake/*/data",
            "**/a.parquet",
        ];
        #[cfg(unix)]
        {
            std::os::unix::fs::symlink(scratch.path("lake/t/data"), scratch.path("link")).unwrap();
            ways.extend(["link", "link/k=1/*.parquet", "l?nk/*"]);
        }
        for way in ways {
            scratch.fails(&format!("SELECT * FROM '$dir/{way}'"), &[name, "lake/t"]).await;
        }
        assert_eq!(scratch.rows("SELECT count(*) FROM '$dir/lake/*/a.parquet'").await, ["1"]);

        for statement in [
            "COPY (SELECT 1 AS x) TO '$dir/lake/t/' STORED AS PARQUET",
            "COPY (SELECT 1 AS x) TO '$dir/lake/t/new/b.parquet'",
            "CREATE EXTERNAL TABLE a (x INT) STORED AS PARQUET LOCATION '$dir/lake/t/new/'",
            "CREATE EXTERNAL TABLE b STORED AS PARQUET WITH ORDER (x) LOCATION '$dir/lake/t/data/'; FROM b",
        ] {
            scratch.fails(statement, &[name]).await;
        }
        let stock =
            SessionContext::new().read_parquet(scratch.expand("$dir/lake/t/data/"), Default::default()).await;
        assert_fails(Gbdt::new().fit(stock.unwrap()).await, name);
    }
}

#[tokio::test]
async fn a_folder_named_metadata_is_no_iceberg_table() {
    let scratch = with_parquet(&["d/a.parquet", "metadata/a.parquet"]).await;
    scratch.write("metadata/shop.metadata.json", "{}");
    assert_eq!(scratch.rows("SELECT count(*) FROM '$dir/d'").await, ["1"]);
}

#[tokio::test]
async fn a_local_file_that_changes_during_a_scan_is_an_error() {
    for (name, options) in [("a.parquet", "OPTIONS (max_row_group_size 100)"), ("a.csv", ""), ("a.json", "")]
    {
        let scratch = Scratch::new();
        for (file, start) in [("new", 200_000), ("old", 100_000)] {
            let rows = format!("SELECT {start} + value AS x FROM range(20000)");
            scratch.rows(&format!("COPY ({rows}) TO '$dir/{file}/{name}' {options}")).await;
        }
        scratch
            .rows("SET datafusion.execution.target_partitions = 1; SET datafusion.execution.batch_size = 100")
            .await;
        let frame = scratch.ctx.ml_sql(&scratch.expand(&format!("FROM '$dir/old/{name}'"))).await.unwrap();
        let mut batches = frame.execute_stream().await.unwrap();
        batches.try_next().await.unwrap();
        scratch.write(&format!("old/{name}"), scratch.read(&format!("new/{name}")));
        assert_fails(batches.try_collect::<Vec<_>>().await, "changed while it was being read");
    }
}

#[tokio::test]
async fn a_folders_name_keeps_its_digits() {
    let scratch = with_parquet(&["d/zip=00501/v=1.10/n=7/a.parquet", "d/zip=501/v=1.1/n=8/a.parquet"]).await;
    assert_eq!(scratch.rows("SELECT zip, v, n + 1 FROM '$dir/d'").await, ["00501|1.10|8", "501|1.1|9"]);
    assert_eq!(scratch.rows("SELECT count(*) FROM '$dir/d' WHERE zip = 501").await, ["2"]);
}
