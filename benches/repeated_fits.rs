//! Runs ten ranking fits at once, 21 times over, and prints the resident memory after each repeat. Linux only.
//!
//! `cargo bench --bench repeated_fits`

use std::error::Error;

use bowyer::prelude::*;
use futures::future::try_join_all;

/// A million rows. Each 45 in a row hold one group of each size from 1 to 9.
const QUERY: &str = "
    SELECT value / 45 * 9 + cast((sqrt(value % 45 * 8 + 1) - 1) / 2 AS INT) AS qid,
           value * 7919 % 1009 AS a, value * 104729 % 251 AS b, value * 31 % 17 AS c,
           (value * 7919 % 1009 + value * 13 % 500) / 400 AS label
    FROM range(1000000)";

fn resident_mb() -> Result<f64, Box<dyn Error>> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).ok_or("no VmRSS")?;
    Ok(line.trim_end_matches("kB").trim().parse::<f64>()? * 1024.0 / 1e6)
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let rows = SessionContext::new().sql(QUERY).await?.cache().await?;
    let mut sizes = Vec::new();
    for repeat in 1..=21 {
        let ranker = |seed| Gbdt::new().objective("rank:ndcg").n_estimators(2).seed(seed);
        try_join_all((0..10).map(async |seed| ranker(seed).fit(rows.clone()).await)).await?;
        sizes.push(resident_mb()?);
        println!("repeat {repeat}: {:.0} MB", sizes[repeat - 1]);
    }
    println!("last to second: {:+.1}%", 100.0 * (sizes[20] / sizes[1] - 1.0));
    Ok(())
}
