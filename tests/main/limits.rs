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

/// Each is one deep tree, though its text has no parentheses.
fn chains(links: usize) -> [String; 5] {
    let repeat = |operand: &str, operator: &str| vec![operand; links + 1].join(operator);
    let tables = Vec::from_iter((1..=links / 2).map(|n| format!("t{n} AS (SELECT * FROM t{})", n - 1)));
    [
        format!("SELECT {} FROM range(1, 2)", repeat("'a'", " || ")),
        format!("SELECT {} AS n FROM range(1, 2)", repeat("value", " + ")),
        format!("SELECT 1 FROM range(1, 2) WHERE {}", repeat("value < random() + 1", " OR ")),
        vec!["SELECT 1"; links / 2].join(" UNION ALL "),
        format!("WITH t0 AS (SELECT 1), {} SELECT * FROM t{}", tables.join(", "), links / 2),
    ]
}

#[cfg(feature = "cli")]
#[test]
fn the_command_runs_a_statement_up_to_the_limit_on_nesting() {
    use crate::command::{Outcome, bowyer};
    for statement in chains(490) {
        assert!(bowyer(&Scratch::new(), &[&statement]).succeeds().lines().count() > 1);
    }
}

#[tokio::test]
async fn a_statement_past_the_limit_on_nesting_is_refused() {
    let scratch = Scratch::new();
    let product = format!("SELECT DISTINCT * FROM {}", vec!["t"; 260].join(", "));
    for statement in chains(510).into_iter().chain(chains(30_000)).chain([product]) {
        let message = scratch.try_rows(&statement).await.unwrap_err().to_string();
        assert!(message.contains("the limit is 500"), "{message}");
    }
    let flat =
        |item: &str, glue| Vec::from_iter((0..600).map(|n| item.replace('#', &n.to_string()))).join(glue);
    for statement in [
        format!("CREATE TABLE wide ({})", flat("c# TIMESTAMP WITH TIME ZONE", ", ")),
        format!("SELECT {}", flat("1 IS DISTINCT FROM #", ", ")),
        format!("SELECT CASE {} END FROM range(1)", flat("WHEN value BETWEEN # AND 999 THEN #", " ")),
    ] {
        assert_eq!(scratch.try_rows(&statement).await.err().map(|error| error.to_string()), None);
    }
    let wide = vec!["-1"; 5000].join(", ");
    assert_eq!(
        scratch.rows(&format!("SELECT value FROM range(-1, 2) WHERE value IN ({wide})")).await,
        ["-1"]
    );
}
