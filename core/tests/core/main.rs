//! Tests of `bowyer-core` through its public interface.

mod booster;
mod data_rules;
mod defaults;
mod explain;
mod factors;
mod fuzz;
mod meaning;
mod model_file;
mod objectives;
mod options;
mod peer_edges;
mod peer_exports;
mod peer_files;
mod peers;
mod ranking;
mod reference;
mod same_bits;
mod search;
mod sparse;
mod stopping;
mod support;
