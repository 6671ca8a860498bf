//! Bowyer trains gradient-boosted trees from Apache DataFusion queries.

pub mod tables;
