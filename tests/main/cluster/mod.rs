//! Jobs on real worker processes, which listen on loopback.

mod access;
mod cleanup;
mod factors;
mod failures;
mod queries;
mod training;

use std::io::{BufRead, BufReader};
use std::num::NonZeroU64;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;

use bowyer::arrow::array::RecordBatch;
use bowyer::cluster::{Access, Cluster};
use bowyer::datafusion::catalog::streaming::StreamingTable;
use bowyer::datafusion::physical_plan::test::TestPartitionStream;
use bowyer::prelude::*;

use crate::command::{DIAMONDS, bowyer};
use crate::scratch::Scratch;
use crate::support::run;

const TOKEN: &str = "token-of-the-tests";

/// A process that is killed when this is dropped.
struct Process(Child);

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

struct Workers {
    processes: Vec<Process>,
    urls: Vec<String>,
}

/// `bowyer worker`, with nothing but the token in its environment.
fn worker() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_bowyer"));
    command.env_clear().env("BOWYER_TOKEN", TOKEN).stdin(Stdio::null()).stdout(Stdio::piped());
    command.args(["worker", "--listen", "127.0.0.1:0", "--threads", "1"]);
    command
}

impl Workers {
    fn start(count: usize) -> Self {
        Self::start_with(count, |command| command)
    }

    fn start_with(count: usize, adjust: impl Fn(&mut Command) -> &mut Command) -> Self {
        let mut processes =
            Vec::from_iter((0..count).map(|_| Process(adjust(&mut worker()).spawn().unwrap())));
        let url = |process: &mut Process| {
            let line = BufReader::new(process.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();
            line.strip_prefix("listening on ").unwrap().to_owned()
        };
        Self { urls: processes.iter_mut().map(url).collect(), processes }
    }

    fn signal(&self, worker: usize, name: &str) {
        crate::command::signal(&self.processes[worker].0, name);
    }

    fn session(&self) -> SessionContext {
        session(cluster(&self.urls))
    }
}

fn access() -> Access {
    Access::new(TOKEN).unwrap()
}

/// Divides even the smallest file among all workers.
fn cluster(urls: &[impl AsRef<str>]) -> Cluster {
    Cluster::new(urls, access()).unwrap().bytes_per_task(NonZeroU64::MIN)
}

fn session(cluster: Cluster) -> SessionContext {
    let ctx = SessionContext::new_with_config(SessionConfig::new().with_target_partitions(2));
    ctx.with_bowyer_config(Config::new().cluster(cluster)).unwrap()
}

fn local() -> SessionContext {
    SessionContext::new().with_bowyer()
}

/// The command as a coordinator.
fn coordinator(scratch: &Scratch, urls: &[String], statements: &[&str]) -> Command {
    let mut command = bowyer(scratch, statements);
    command.env("BOWYER_TOKEN", TOKEN).args(["--workers", &urls.join(",")]);
    command
}

fn diamonds() -> String {
    format!("SELECT carat, cut, color, price AS label FROM '{DIAMONDS}'")
}

/// The file of the model that these options and this query give.
async fn trained(ctx: &SessionContext, options: &str, query: &str) -> Vec<u8> {
    run(ctx, &format!("CREATE OR REPLACE MODEL m OPTIONS ({options}) AS {query}")).await;
    ctx.model("m").await.unwrap().to_bytes()
}

/// Registers batches as a stream, which exists only in this process.
fn register_stream(ctx: &SessionContext, name: &str, batches: Vec<RecordBatch>) {
    let schema = batches[0].schema();
    let stream = Arc::new(TestPartitionStream::new_with_batches(batches));
    ctx.register_table(name, Arc::new(StreamingTable::try_new(schema, vec![stream]).unwrap())).unwrap();
}
