//! Scoring files that are written or typed differently from the training file.

use std::process::Command;

use crate::command::{Outcome, bowyer};
use crate::scratch::Scratch;

const TRAIN: &str = "CREATE MODEL m OPTIONS (objective = 'reg:squarederror', n_estimators = 30, eta = 0.5) AS SELECT * FROM '$dir/train.csv'";

async fn trained_on(header: &str, rows: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.write("train.csv", format!("{header}\n{}", rows.repeat(40)));
    scratch.rows(TRAIN).await;
    scratch
}

#[tokio::test]
async fn a_small_file_is_read_as_the_training_file_was() {
    let scratch = trained_on(
        "code,area,label",
        "A1,1,0\n101,1,2\n1.50,1,4\nA1,NA,6\nB,1,0\nC,1,0\nD,1,0\nE,1,0\nF,1,0\n",
    )
    .await;
    let score = "SELECT abs(round(predict('m'))) FROM '$dir/today.csv'";
    scratch.write("today.csv", "code,area\n101,01\n1.50,1\n");
    assert_eq!(scratch.rows(score).await, ["2.0", "4.0"]);
    scratch.write("today.csv", "code,area\nA1,NA\n");
    assert_eq!(scratch.rows(score).await, ["6.0"]);
    scratch.write("today.csv", "code,area\nA1,large\n");
    scratch.fails(score, &["area was a number", "'large'"]).await;
    scratch.fails("SELECT predict('m', true, 1) WHERE false", &["code was a string", "Boolean"]).await;
}

#[tokio::test]
async fn a_model_without_names_takes_text_by_position() {
    let scratch = Scratch::new();
    scratch.rows("CREATE MODEL m FROM 'testdata/peers/xgb_plain.json'").await;
    let same = "SELECT predict('m', '0.5', 'NA', -1.5, '02') = predict('m', 0.5, NULL, -1.5, 2)";
    assert_eq!(scratch.rows(same).await, ["true"]);
    scratch.fails("SELECT predict('m', 0.5, 'x', 1, 2)", &["position 1", "'x'"]).await;
}

#[tokio::test]
async fn the_remedies_for_a_time_zone_work() {
    let scratch = Scratch::new();
    let hours = "(SELECT to_timestamp(value % 3 * 3600) AS t, value % 3 * 1.0 AS label FROM range(120))";
    let (zoned, clock) = ("t AT TIME ZONE 'Europe/Paris'", "to_local_time(t AT TIME ZONE 'Europe/Paris')");
    scratch
        .rows(&format!(
            "CREATE VIEW clocks AS {hours}; CREATE VIEW moments AS SELECT {zoned} AS t, label FROM clocks"
        ))
        .await;
    for (trained, scored, remedy) in [("moments", "clocks", zoned), ("clocks", "moments", clock)] {
        scratch
            .rows(&format!(
                "CREATE OR REPLACE MODEL m OPTIONS (n_estimators = 30, eta = 0.5) AS SELECT * FROM {trained}"
            ))
            .await;
        scratch.fails(&format!("SELECT predict('m') FROM {scored}"), &["time zone", remedy]).await;
        assert_eq!(
            scratch.rows(&format!("SELECT mae(label, predict('m', {remedy})) < 0.1 FROM {scored}")).await,
            ["true"]
        );
    }
}

#[test]
fn the_command_says_when_many_values_were_unseen() {
    let scratch = Scratch::new();
    scratch.write("train.csv", format!("city,label\n{}", "Paris,0\nLyon,5\nNice,9\n".repeat(40)));
    scratch.write("today.csv", "city,label\nparis,0\nLYON,5\nNice,9\nLille,1\n");
    bowyer(&scratch, &[&scratch.expand(TRAIN)]).succeeds();
    let hints = |command: &mut Command| String::from_utf8(command.output().unwrap().stderr).unwrap();
    let hint = "hint: model 'm': 25% of the values of city were unseen in training, or too rare to be kept\n";
    let known = "SELECT predict('m') FROM 'train.csv'";
    for statement in [
        "SELECT predict('m') FROM 'today.csv'",
        "COPY (SELECT predict_contrib('m') FROM 'today.csv') TO 'out.parquet'",
        "EVALUATE MODEL m ON SELECT * FROM 'today.csv'",
        "PREPARE p AS SELECT predict('m') FROM 'today.csv'; EXECUTE p",
    ] {
        assert_eq!(hints(&mut bowyer(&scratch, &[known, statement, known])), hint, "{statement}");
        assert_eq!(hints(bowyer(&scratch, &[statement]).arg("--quiet")), "");
    }
}
