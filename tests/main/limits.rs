//! The limits that the manual states.

use crate::scratch::Scratch;

#[tokio::test]
async fn options_past_a_limit_are_refused_before_a_row_is_read() {
    let scratch = Scratch::new();
    for (option, limit) in
        [("n_estimators", 1_000_000), ("max_depth", 1000), ("max_bin", 65_000), ("max_categories", 65_000)]
    {
        let endless = "SELECT value AS x, value AS label FROM range(1000000000000)";
        let statement = format!("CREATE MODEL m OPTIONS ({option} = {}) AS {endless}", limit + 1);
        scratch.fails(&statement, &[option, &format!("to {limit}")]).await;
    }
}

#[tokio::test]
async fn data_past_a_limit_is_refused() {
    let scratch = Scratch::new();
    for (query, cause) in [
        ("value AS x, 'c' || value AS label FROM range(10001)", "more than 10000 values"),
        ("range(1000001) AS x, 0.5 AS label", "the limit is 1000000"),
        ("range(500001) AS x, range(500000) AS y, 0.5 AS label", "the limit is 1000000"),
        ("1 AS x, 2e22 AS label", "label"),
    ] {
        scratch.fails(&format!("CREATE MODEL m AS SELECT {query}"), &[cause]).await;
    }
}

/// The file is one hole, which takes no room on these systems.
#[cfg(unix)]
#[tokio::test]
async fn a_model_file_past_the_limit_is_not_read() {
    let scratch = Scratch::new();
    std::fs::File::create(scratch.path("m.json")).unwrap().set_len((4 << 30) + 1).unwrap();
    scratch.fails("CREATE MODEL m FROM '$dir/m.json'", &["m.json", "the limit is 4 GiB"]).await;
}
