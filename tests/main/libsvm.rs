//! LIBSVM files as tables.

use crate::scratch::Scratch;

fn table(location: &str, options: &str) -> String {
    format!(
        "CREATE OR REPLACE EXTERNAL TABLE t STORED AS LIBSVM LOCATION '$dir/{location}' {options}; SELECT * FROM t"
    )
}

#[tokio::test]
async fn files_as_people_save_them_give_the_same_rows() {
    let scratch = Scratch::new();
    for text in [
        "1 0:0.5 7:-2\n-1\n0 3:1\n",
        "\u{feff}+1 0:.5 7:-2e0\r\n-1 \r\n\r\n0 3:1",
        "# made by: a tool\n\n  1.0\t7:-2  0:0.5 # doc 1:2\n-1#\n \n0 3:1 \n\n",
    ] {
        scratch.write("a.train", text);
        let expected = ["-1.0|{}", "0.0|{3: 1.0}", "1.0|{0: 0.5, 7: -2.0}"];
        assert_eq!(scratch.rows(&table("a.train", "")).await, expected, "{text:?}");
    }
    assert_eq!(scratch.rows("SELECT count(*), sum(features[7]) FROM t").await, ["3|-2.0"]);
    assert_eq!(scratch.rows("SELECT count(*) FROM t").await, ["3"]);
}

#[tokio::test]
async fn folders_globs_and_compressed_files_are_read() {
    let scratch = Scratch::new();
    scratch.write("d/fold=1/a.libsvm", "# qid comes next\n2 qid:7 1:1\n");
    scratch.write("d/fold=2/b.svm", "1 2:1\n");
    scratch.write("d/README.md", "Two folds");
    assert_eq!(
        scratch.rows("SELECT label, qid, features, fold FROM '$dir/d'").await,
        ["1.0|NULL|{2: 1.0}|2", "2.0|7|{1: 1.0}|1"]
    );
    assert_eq!(scratch.rows(&table("d/fold=1/*", "")).await, ["2.0|7|{1: 1.0}"]);
    scratch
        .rows("COPY (SELECT '3 4:5') TO '$dir/c.svm.gz' STORED AS CSV OPTIONS (has_header false, compression gzip)")
        .await;
    assert_eq!(scratch.rows("SELECT * FROM '$dir/c.svm.gz'").await, ["3.0|{4: 5.0}"]);
    scratch.fails("INSERT INTO t SELECT * FROM t", &["Cannot insert"]).await;
}

#[tokio::test]
async fn partitions_share_a_file_and_errors_count_its_lines() {
    let scratch = Scratch::new();
    let text: String = (1..=20_000).map(|row| format!("{row} qid:{} {row}:2 0:1\n", row / 10)).collect();
    scratch.write("a.svm", &text);
    let query = "SELECT count(*), sum(label), max(qid), sum(cardinality(features)) FROM '$dir/a.svm'";
    assert_eq!(scratch.rows(query).await, ["20000|200010000.0|2000|40000"]);
    assert!(scratch.rows(&format!("EXPLAIN {query}")).await.concat().contains("3 groups"));
    for line in [1, 9_999, 20_000] {
        scratch.write("a.svm", text.replace(&format!(" {line}:2 "), " 5:x "));
        scratch
            .fails(query, &["a.svm", &format!("line {line} has '5:x', whose value is not a number")])
            .await;
    }
}

#[tokio::test]
async fn faults_are_named() {
    let scratch = Scratch::new();
    for (line, cause) in [
        ("yes 1:1", "'yes', where its label belongs"),
        ("1:1 2:1", "without a weight"),
        ("1,2 1:1", "A label is one number"),
        ("1 1:1,5", "'1:1,5', whose value is not a number"),
        ("1 1:", "whose value is not a number"),
        ("1 4", "not index:value"),
        ("1 -1:1", "whose index is not"),
        ("1 99999999999999999999:1", "whose index is not"),
        ("1 qid:3 1:1", "has a qid, but"),
        ("1 1:1 qid:3", "right after the label"),
        ("# old Mac\r1 1:1\r0 1:2", "carriage return"),
        ("1\0 \0:\0", "not UTF-8"),
    ] {
        scratch.write("a.svm", format!("1 1:1\n\n{line}\n"));
        scratch.fails("SELECT label FROM '$dir/a.svm'", &["a.svm", "line 3 ", cause]).await;
    }
    scratch.fails(&table("a.svm", "OPTIONS ('delimiter' ',')"), &["not delimiter"]).await;
    scratch.fails("CREATE EXTERNAL TABLE u (y INT) STORED AS LIBSVM LOCATION '$dir/a.svm'", &["label"]).await;
}

#[tokio::test]
async fn a_repeated_index_is_refused_with_the_statements_that_read_it() {
    let scratch = Scratch::new();
    scratch.write("a.svm", "1 3:1 2:5 3:2\n");
    let message = scratch.fails(&table("a.svm", ""), &["line 1 has the index 3 more than once"]).await;
    let fixes = Vec::from_iter(message.lines().filter(|line| line.contains("CREATE")));
    assert_eq!(fixes.len(), 2);
    for (fix, expected) in fixes.into_iter().zip(["1.0|{2: 5.0, 3: 3.0}", "1.0|{2: 5.0, 3: 2.0}"]) {
        assert_eq!(scratch.rows(&format!("DROP TABLE t; {fix} SELECT * FROM t")).await, [expected]);
    }
}
