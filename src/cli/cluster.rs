//! `bowyer worker`, and the flags that make the command a coordinator.

use std::io::{self, Write};
use std::num::NonZeroU64;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bowyer::cluster::{Access, Cluster, Worker};
use clap::{Args, Subcommand, value_parser};

use super::args::{Resources, parse_size};
use super::failure::Failure;
use super::runner::start_session;

#[derive(Debug, Subcommand)]
pub enum Role {
    /// Serve as a worker of a cluster. Needs BOWYER_TOKEN
    Worker(WorkerArgs),
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Cluster")]
pub struct ClusterArgs {
    /// Train and query on these workers. Needs BOWYER_TOKEN
    #[arg(long, value_name = "URL,URL,...", value_delimiter = ',')]
    workers: Vec<String>,

    /// A scan gets one worker for each so many bytes of its files [default: 4M]
    #[arg(long, value_name = "SIZE", value_parser = parse_size, requires = "workers")]
    bytes_per_task: Option<usize>,

    /// At the end, print the round trips and bytes that training took
    #[arg(long, requires = "workers")]
    pub traffic: bool,

    #[command(flatten)]
    access: AccessArgs,
}

#[derive(Debug, Args)]
pub struct WorkerArgs {
    /// The address to serve on, such as 127.0.0.1:7070. Port 0 picks a free one
    #[arg(long, value_name = "ADDR")]
    listen: String,

    #[command(flatten)]
    resources: Resources,

    /// Serve TLS with this certificate chain, in PEM format
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,

    /// The certificate's private key, in PEM format
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,

    #[command(flatten)]
    access: AccessArgs,
}

#[derive(Debug, Args)]
struct AccessArgs {
    /// Check workers' certificates against these, in PEM format [default: the system's roots]
    #[arg(long, value_name = "FILE")]
    tls_ca: Option<PathBuf>,

    /// Waive TLS off loopback: the token and the rows cross the network in the clear
    #[arg(long)]
    allow_plaintext: bool,

    /// How long a silent process is waited for before it counts as lost [default: 8]
    #[arg(long, value_name = "SECONDS", value_parser = value_parser!(u32).range(1..))]
    timeout: Option<u32>,
}

impl AccessArgs {
    fn access(&self) -> Result<Access, Failure> {
        let mut access = Access::from_env()?;
        if let Some(path) = &self.tls_ca {
            access = access.trust(read(path)?);
        }
        if self.allow_plaintext {
            access = access.allow_plaintext();
        }
        if let Some(seconds) = self.timeout {
            access = access.timeout(Duration::from_secs(seconds.into()));
        }
        Ok(access)
    }
}

impl ClusterArgs {
    pub fn cluster(&self) -> Result<Option<Cluster>, Failure> {
        if self.workers.is_empty() {
            return Ok(None);
        }
        let cluster = Cluster::new(&self.workers, self.access.access()?)?;
        Ok(Some(match self.bytes_per_task.and_then(|bytes| NonZeroU64::new(bytes as u64)) {
            Some(bytes) => cluster.bytes_per_task(bytes),
            None => cluster,
        }))
    }
}

impl WorkerArgs {
    /// Serves until the process is told to stop.
    pub fn serve(&self) -> Result<(), Failure> {
        let access = self.access.access()?;
        let (runtime, ctx) = start_session(&self.resources)?;
        let mut worker = Worker::new(&ctx, access);
        if let (Some(certificate), Some(key)) = (&self.tls_cert, &self.tls_key) {
            worker = worker.tls(read(certificate)?, read(key)?);
        }
        let served = runtime.block_on(async {
            let worker = worker.listen(&self.listen)?;
            _ = writeln!(io::stdout(), "listening on {}", worker.url());
            stop_signal().await.map_err(|cause| Failure::about("cannot wait for signals", cause))
        });
        // Ends the tasks, which removes their temporary files.
        runtime.shutdown_timeout(Duration::from_secs(1));
        served
    }
}

#[cfg(unix)]
async fn stop_signal() -> io::Result<()> {
    let mut terminate = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate())?;
    tokio::select! {
        interrupted = tokio::signal::ctrl_c() => interrupted,
        _ = terminate.recv() => Ok(()),
    }
}

#[cfg(not(unix))]
use tokio::signal::ctrl_c as stop_signal;

pub fn print_traffic(cluster: &Cluster) {
    let traffic = cluster.traffic();
    _ = writeln!(
        io::stderr(),
        "traffic: {} round trips, {} bytes sent, {} bytes received",
        traffic.round_trips,
        traffic.bytes_sent,
        traffic.bytes_received
    );
}

fn read(path: &Path) -> Result<Vec<u8>, Failure> {
    std::fs::read(path).map_err(|cause| Failure::about(format_args!("cannot read {}", path.display()), cause))
}
