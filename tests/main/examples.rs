//! Runs everything in `examples`.

use bowyer::prelude::*;

#[path = "../../examples/batches.rs"]
mod batches;
#[cfg(feature = "cluster")]
#[path = "../../examples/cluster.rs"]
mod cluster;
#[path = "../../examples/dataframe.rs"]
mod dataframe;

#[test]
fn the_rust_examples_run() {
    batches::main().unwrap();
    #[cfg(feature = "cluster")]
    cluster::main().unwrap();
    dataframe::main().unwrap();
}

#[tokio::test]
async fn the_flights_script_predicts_the_rate_of_late_flights() {
    let ctx = SessionContext::new().with_bowyer();
    let risks = crate::support::try_rows(&ctx, include_str!("../../examples/flights.sql")).await.unwrap();
    assert_eq!(risks.len(), 16);
    // Of ExpressJet's flights 31% were late, and of American's 19%.
    for (carrier, rate) in [("EV", 0.31), ("AA", 0.19)] {
        let risk: f64 = risks.iter().find(|row| row[0] == carrier).unwrap()[1].parse().unwrap();
        assert!((risk - rate).abs() < 0.02, "{carrier}: {risk}");
    }
}
