//! The integration tests: one binary, because each links all of DataFusion.

#[cfg(all(feature = "cli", unix))]
mod cli;
#[cfg(all(feature = "cli", feature = "cluster", target_os = "linux"))]
mod cluster;
#[cfg(feature = "cli")]
mod command;
mod copy;
mod corrections;
mod csv;
mod dice;
mod estimator;
mod examples;
#[cfg(all(feature = "cli", unix))]
mod faults;
mod file_values;
mod fuzz;
mod generated;
mod libsvm;
mod limits;
mod listings;
mod loading;
#[cfg(all(feature = "cli", unix))]
mod manual;
mod metrics;
mod model_files;
mod model_store;
mod round_trip;
#[cfg(feature = "cli")]
mod s3;
#[cfg(feature = "cli")]
mod s3_reads;
#[cfg(all(feature = "cli", unix))]
mod saves;
#[cfg(feature = "cli")]
mod scoring;
mod scratch;
mod sharing;
mod slt;
mod support;
mod tables;
