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

#[tokio::test]
async fn the_recommender_lists_ten_unseen_areas_for_each_user() {
    let ctx = SessionContext::new().with_bowyer();
    let rows = crate::support::try_rows(&ctx, include_str!("../../examples/recommender.sql")).await.unwrap();
    assert_eq!(rows.len(), 20 * 10);
    let seen = "SELECT count(*) FROM top_ten JOIN visits USING (visitor, area)";
    assert_eq!(crate::support::cell(&ctx, seen).await, "0");
    // The lists are personal, and the model tells visits from the sampled others.
    let firsts = std::collections::HashSet::<_>::from_iter(rows.iter().step_by(10).map(|row| &row[2]));
    assert!(firsts.len() > 1, "{firsts:?}");
    let auc =
        crate::support::cell(&ctx, "SELECT roc_auc(label, predict_proba('next_area')) FROM pairs").await;
    assert!(auc.parse::<f64>().unwrap() > 0.9, "{auc}");
}
