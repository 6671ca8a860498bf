//! Tests of `bowyer-core` through its public interface.

mod data_rules;
mod model_file;
mod options;
mod peers;
mod reference;
mod same_bits;
mod stopping;
mod support;
