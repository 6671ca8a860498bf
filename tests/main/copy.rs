//! `COPY` writes all of its output or none.

use crate::scratch::Scratch;

/// Yields many batches before it divides by zero.
const FAILS_LATE: &str = "SELECT value % 3 AS k, 1 / (100000 - value) AS x FROM range(200000)";

#[tokio::test]
async fn a_failed_copy_keeps_the_old_file() {
    for name in ["old.csv", "old.parquet", "old.json", "old.arrow"] {
        let scratch = Scratch::new();
        assert_eq!(scratch.rows(&format!("COPY (SELECT 7 AS x) TO '$dir/{name}'")).await, ["1"]);
        let old = scratch.read(name);
        // With a small buffer, the file is written as a multipart upload.
        for buffer in [10_000_000, 1000] {
            scratch
                .rows(&format!("SET datafusion.execution.objectstore_writer_buffer_size = {buffer}"))
                .await;
            for prefix in ["", "EXPLAIN ANALYZE"] {
                scratch
                    .fails(&format!("{prefix} COPY ({FAILS_LATE}) TO '$dir/{name}'"), &["Divide by zero"])
                    .await;
                assert_eq!(scratch.read(name), old, "{name}");
            }
        }
        scratch.rows(&format!("COPY (SELECT value AS x FROM range(50000)) TO '$dir/{name}'")).await;
        assert_eq!(scratch.rows("SELECT count(*), max(x) FROM '$dir'").await, ["50000|49999"]);
    }
}

#[tokio::test]
async fn a_failed_copy_adds_nothing_to_a_folder() {
    let scratch = Scratch::new();
    let to = "TO '$dir/out/' STORED AS CSV PARTITIONED BY (k)";
    scratch.rows(&format!("COPY (SELECT value % 2 AS k, value AS x FROM range(4)) {to}")).await;
    scratch.fails(&format!("COPY ({FAILS_LATE}) {to}"), &["Divide by zero"]).await;
    assert_eq!(scratch.names("out"), ["k=0", "k=1"]);
    assert_eq!(scratch.rows("SELECT x, k FROM '$dir/out'").await, ["0|0", "1|1", "2|0", "3|1"]);
}

#[tokio::test]
async fn files_of_a_copy_that_was_only_partly_put_in_place_are_not_read() {
    let scratch = Scratch::new();
    scratch.write("out/old.csv", "x\n-1\n");
    // A file where one partition's folder must go.
    scratch.write("out/k=2", "");
    let copy =
        "COPY (SELECT value AS k, value AS x FROM range(40)) TO '$dir/out/' STORED AS CSV PARTITIONED BY (k)";
    scratch.fails(copy, &["k=2"]).await;
    assert_eq!(scratch.rows("SELECT x FROM '$dir/out'").await, ["-1"]);
}

#[tokio::test]
async fn a_file_can_be_replaced_by_a_query_on_itself() {
    let scratch = Scratch::new();
    scratch.write("a.csv", "x\n1\n2\n");
    scratch.rows("COPY (SELECT x * 10 AS x FROM '$dir/a.csv') TO '$dir/a.csv'").await;
    assert_eq!(scratch.rows("SELECT x FROM '$dir/a.csv'").await, ["10", "20"]);
}

#[tokio::test]
async fn a_file_is_written_as_its_extension_says() {
    let scratch = Scratch::new();
    for target in ["a.tsv'", "b.tsv' OPTIONS (delimiter ';')", "c.csv.gz'", "d.jsonl'"] {
        scratch.rows(&format!("COPY (SELECT 1 AS x, 2 AS y) TO '$dir/{target}")).await;
    }
    assert_eq!(scratch.read("a.tsv"), b"x\ty\n1\t2\n");
    assert_eq!(scratch.read("b.tsv"), b"x;y\n1;2\n");
    assert!(scratch.read("c.csv.gz").starts_with(&[0x1f, 0x8b]));
    assert_eq!(scratch.read("d.jsonl"), b"{\"x\":1,\"y\":2}\n");
}
