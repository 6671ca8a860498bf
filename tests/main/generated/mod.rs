//! Generated queries on generated files give what the same rows give in memory, with few optimizations.
//!
//! `BOWYER_FUZZ` multiplies their number. With `BOWYER_KEEP=folder`, the tables, queries and results stay there
//! for `tests/against_duckdb.py`.

mod queries;
mod tables;

use std::panic::AssertUnwindSafe;
use std::path::PathBuf;

use bowyer::prelude::*;
use datafusion::execution::SessionStateBuilder;
use futures::FutureExt;

use crate::dice::{Dice, cases};
use crate::scratch::Scratch;
use crate::support::try_rows;
use tables::Table;

const QUERIES_PER_SEED: usize = 30;

/// The rules without which some query cannot run at all, or runs wrongly.
const NEEDED_RULES: [&str; 12] = [
    "rewrite_set_comparison",
    "simplify_expressions",
    "replace_distinct_aggregate",
    "decorrelate_predicate_subquery",
    "scalar_subquery_to_join",
    "extract_equijoin_predicate",
    "push_down_limit",
    "OutputRequirements",
    "fence_offsets",
    "EnsureRequirements",
    "unfence_offsets",
    "SanityCheckPlan",
];

fn plain_session() -> SessionContext {
    let config = SessionConfig::new()
        .with_target_partitions(1)
        .set_bool("datafusion.optimizer.enable_dynamic_filter_pushdown", false);
    let state = SessionContext::new_with_config(config).with_bowyer().state();
    let (mut logical, mut physical) = (state.optimizers().to_vec(), state.physical_optimizers().to_vec());
    logical.retain(|rule| NEEDED_RULES.contains(&rule.name()));
    physical.retain(|rule| NEEDED_RULES.contains(&rule.name()));
    let state = SessionStateBuilder::new_from_existing(state)
        .with_optimizer_rules(logical)
        .with_physical_optimizer_rules(physical);
    SessionContext::new_with_state(state.build())
}

/// The rows in order of their text. Of two zeros that compare equal, either may stand for both.
async fn answer(ctx: &SessionContext, query: &str) -> Result<Vec<Vec<String>>, String> {
    let outcome = AssertUnwindSafe(try_rows(ctx, query)).catch_unwind().await;
    let mut rows = outcome.map_err(|_| "a panic".to_owned())?.map_err(|error| error.to_string())?;
    rows.iter_mut().flatten().filter(|cell| *cell == "-0.0").for_each(|cell| *cell = "0.0".into());
    rows.sort();
    Ok(rows)
}

/// How the queries of some seeds fared.
#[derive(Default)]
struct Tally {
    equal: usize,
    /// Either session ended with an error, which DataFusion's planner gives for a few valid queries.
    unanswered: usize,
    faults: Vec<String>,
}

async fn compare(mut dice: Dice, tally: &mut Tally) {
    let seed = dice.case;
    let (scratch, plain) = (Scratch::new(), plain_session());
    let kept = std::env::var_os("BOWYER_KEEP").map(|folder| PathBuf::from(folder).join(seed.to_string()));
    let (partitions, batch_size) = (dice.pick(&[1, 2, 3, 7]), dice.pick(&[3, 16, 8192]));
    scratch.rows(&format!("SET datafusion.execution.target_partitions = {partitions}")).await;
    scratch.rows(&format!("SET datafusion.execution.batch_size = {batch_size}")).await;
    for name in queries::TABLES {
        let table = Table::new(&mut dice);
        table.write_in_pieces(&scratch.path(name), &mut dice);
        scratch.rows(&format!("CREATE VIEW {name} AS SELECT * FROM '$dir/{name}'")).await;
        plain.register_batch(name, table.whole()).unwrap();
        kept.iter().for_each(|folder| table.write_whole(&folder.join(format!("{name}.parquet"))));
    }
    scratch.rows(queries::MODEL).await;
    plain.register_model("m", scratch.ctx.model("m").await.unwrap()).await.unwrap();

    let mut record = Vec::new();
    for _ in 0..QUERIES_PER_SEED {
        let query = queries::query(&mut dice);
        let (found, expected) = (answer(&scratch.ctx, &query).await, answer(&plain, &query).await);
        record.push(
            serde_json::json!({"query": query, "rows": found.as_ref().ok(), "error": found.as_ref().err()}),
        );
        match (found, expected) {
            (Ok(found), Ok(expected)) if found == expected => tally.equal += 1,
            (Err(error), _) if !error.contains("panic") => tally.unanswered += 1,
            (Ok(_), Err(_)) => tally.unanswered += 1,
            (found, expected) => {
                tally.faults.push(format!("seed {seed}: {query}\n  found {found:?}\n  expected {expected:?}"))
            }
        }
    }
    if let Some(folder) = kept {
        std::fs::write(folder.join("queries.json"), serde_json::to_vec(&record).unwrap()).unwrap();
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn generated_queries_give_the_plain_answer() {
    let mut tally = Tally::default();
    for dice in cases(10) {
        compare(dice, &mut tally).await;
    }
    let Tally { equal, unanswered, faults } = tally;
    println!("{equal} equal, {unanswered} unanswered, {} faults", faults.len());
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    assert!(unanswered * 30 < equal, "{unanswered} unanswered");
}
