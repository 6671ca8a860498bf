//! Runs the files in `tests/slt`, each in a session of its own.

use bowyer::prelude::*;
use sqllogictest::{AsyncDB, DBOutput, DefaultColumnType, Runner};

use crate::support::try_rows;

struct Session(SessionContext);

#[async_trait::async_trait]
impl AsyncDB for Session {
    type Error = bowyer::Error;
    type ColumnType = DefaultColumnType;

    async fn run(&mut self, sql: &str) -> bowyer::Result<DBOutput<DefaultColumnType>> {
        let rows = try_rows(&self.0, sql).await?;
        Ok(DBOutput::Rows { types: vec![DefaultColumnType::Any; rows.first().map_or(0, Vec::len)], rows })
    }

    async fn shutdown(&mut self) {}
}

async fn check(file: &str) {
    let config = SessionConfig::new().with_target_partitions(3);
    let connect = || async { Ok(Session(SessionContext::new_with_config(config.clone()).with_bowyer())) };
    let mut runner = Runner::new(connect);
    let mut failures = Vec::new();
    for record in sqllogictest::parse_file(format!("tests/slt/{file}.slt")).unwrap() {
        failures.extend(runner.run_async(record).await.err().map(|error| error.display(false).to_string()));
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[tokio::test]
async fn statements() {
    check("statements").await;
}

#[tokio::test]
async fn predict_arguments() {
    check("predict_arguments").await;
}

#[tokio::test]
async fn predict_in_queries() {
    check("predict_in_queries").await;
}

#[tokio::test]
async fn predict_classes() {
    check("predict_classes").await;
}

#[tokio::test]
async fn booster() {
    check("booster").await;
}

#[tokio::test]
async fn metrics() {
    check("metrics").await;
}

#[tokio::test]
async fn factors() {
    check("factors").await;
}
