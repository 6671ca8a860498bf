//! The integration tests: one binary, because each links all of DataFusion.

#[cfg(all(feature = "cli", unix))]
mod cli;
#[cfg(all(feature = "cli", feature = "cluster", target_os = "linux"))]
mod cluster;
#[cfg(feature = "cli")]
mod command;
mod copy;
mod csv;
mod estimator;
mod examples;
#[cfg(all(feature = "cli", unix))]
mod faults;
mod fuzz;
mod libsvm;
mod limits;
mod loading;
#[cfg(all(feature = "cli", unix))]
mod manual;
mod metrics;
mod model_files;
mod model_store;
#[cfg(feature = "cli")]
mod s3;
#[cfg(all(feature = "cli", unix))]
mod saves;
#[cfg(feature = "cli")]
mod scoring;
mod scratch;
mod sharing;
mod slt;
mod support;
mod tables;
