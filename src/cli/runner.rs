//! Runs statements in one session, and prints their results.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bowyer::{BowyerContext, Config, Statement};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::prelude::{SessionConfig, SessionContext};
use tokio::runtime::Runtime;

use super::args::{Args, Format, Resources};
use super::failure::Failure;
use super::output;
use super::progress::Reporter;
use super::termination::Termination;

/// How long a stopped statement's tasks get to remove their temporary files and uploads.
const CLEANUP_TIME: Duration = Duration::from_millis(100);

pub struct Runner {
    runtime: Runtime,
    ctx: SessionContext,
    reporter: Arc<Reporter>,
    format: Format,
    termination: Termination,
    /// The cluster whose traffic is printed at the end.
    #[cfg(feature = "cluster")]
    metered: Option<bowyer::cluster::Cluster>,
}

impl Runner {
    pub fn start(args: &Args) -> Result<Self, Failure> {
        let (runtime, ctx) = start_session(&args.resources)?;
        let reporter = Arc::new(Reporter::default());
        let mut config = Config::new().models(&args.models);
        if !args.quiet {
            let reporter = Arc::clone(&reporter);
            config = config.progress(move |progress| reporter.show(progress));
        }
        #[cfg(feature = "cluster")]
        let cluster = args.cluster.cluster()?;
        #[cfg(feature = "cluster")]
        if let Some(cluster) = &cluster {
            config = config.cluster(cluster.clone());
        }
        let ctx = ctx.with_bowyer_config(config)?;
        let session = ctx.state_weak_ref();
        let termination = Termination::watch(move || {
            session
                .upgrade()
                .inspect(|state| remove_folders(state.read().runtime_env().disk_manager.temp_dir_paths()));
        });
        Ok(Self {
            runtime,
            ctx,
            termination: termination.map_err(|cause| Failure::about("cannot wait for signals", cause))?,
            reporter,
            format: args.format,
            #[cfg(feature = "cluster")]
            metered: cluster.filter(|_| args.cluster.traffic),
        })
    }

    /// Runs the statements in order, until one fails or a signal drops it.
    pub fn run(&self, statements: Vec<Statement>) -> Result<(), Failure> {
        let script = async {
            for statement in statements {
                // Drops the counts of a statement that failed, since nothing is being shown.
                bowyer::report_unseen(&self.ctx);
                let result = {
                    let _showing = self.reporter.begin();
                    self.ctx.ml_execute(statement).await?
                };
                output::print(result.execute_stream().await?, self.format).await?;
                {
                    let _showing = self.reporter.begin();
                    bowyer::report_unseen(&self.ctx);
                }
                // Lets Ctrl-C in between statements that never wait.
                tokio::task::yield_now().await;
            }
            Ok(())
        };
        self.runtime.block_on(async {
            tokio::select! {
                biased;
                Ok(()) = tokio::signal::ctrl_c() => Err(Failure::Interrupted),
                () = self.termination.requested() => Err(Failure::Terminated),
                result = script => result,
            }
        })
    }

    pub fn stop(self, failed: bool) {
        #[cfg(feature = "cluster")]
        self.metered.inspect(super::cluster::print_traffic);
        if failed {
            std::thread::sleep(CLEANUP_TIME);
        }
        let folders = self.ctx.runtime_env().disk_manager.temp_dir_paths();
        drop(self.ctx);
        self.runtime.shutdown_timeout(Duration::from_secs(1));
        remove_folders(folders);
    }
}

/// A thread that is still at work when the process ends does not remove its temporary files.
fn remove_folders(folders: Vec<PathBuf>) {
    folders.into_iter().for_each(|folder| _ = std::fs::remove_dir_all(folder));
}

/// Starts the process's threads, and a plain DataFusion session within its limits.
pub fn start_session(resources: &Resources) -> Result<(Runtime, SessionContext), Failure> {
    let threads =
        resources.threads.or(std::thread::available_parallelism().ok()).map_or(1, NonZeroUsize::get);
    let no_threads = |cause: &dyn std::error::Error| Failure::about("cannot start threads", cause);
    rayon::ThreadPoolBuilder::new()
        .num_threads(threads)
        .build_global()
        .map_err(|cause| no_threads(&cause))?;
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(threads).enable_all().build();
    let runtime = runtime.map_err(|cause| no_threads(&cause))?;

    let mut environment = RuntimeEnvBuilder::new();
    if let Some(limit) = resources.memory_limit {
        environment = environment.with_memory_limit(limit, 1.0);
    }
    let settings = SessionConfig::new().with_target_partitions(threads).with_information_schema(true);
    Ok((runtime, SessionContext::new_with_config_rt(settings, environment.build_arc()?)))
}
