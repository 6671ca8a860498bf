//! Tokens, TLS, versions, and workers' own credentials and functions.

use bowyer::arrow::datatypes::DataType;
use bowyer::datafusion::logical_expr::{ColumnarValue, Volatility, create_udf};
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;

use super::*;
use crate::command::Outcome;
use crate::s3::S3Server;
use crate::support::{assert_fails, try_rows};

fn train(name: &str, query: &str) -> String {
    format!("CREATE MODEL {name} OPTIONS (n_estimators = 2, max_depth = 3) AS {query} WHERE price % 9 = 0")
}

#[test]
fn nothing_starts_without_a_token() {
    let (scratch, workers) = (Scratch::new(), Workers::start(1));
    for mut command in [worker(), coordinator(&scratch, &workers.urls, &["SELECT 1"])] {
        assert_eq!(command.env("BOWYER_TOKEN", "").fails("BOWYER_TOKEN"), "");
        assert_eq!(command.env_remove("BOWYER_TOKEN").fails("set BOWYER_TOKEN"), "");
    }
}

#[test]
fn a_wrong_token_is_refused_and_never_shown() {
    let (scratch, workers) = (Scratch::new(), Workers::start(1));
    let mut command = coordinator(&scratch, &workers.urls, &[&train("m", &diamonds())]);
    let output = command.env("BOWYER_TOKEN", "token-of-another").output().unwrap();
    let message = String::from_utf8_lossy(&output.stderr);
    assert!(message.contains(&format!("{} refused the token", workers.urls[0])), "{message}");
    assert!(!output.status.success() && !message.contains("token-of"));

    let explain = format!("EXPLAIN ANALYZE VERBOSE {}; SHOW ALL", diamonds());
    let shown = coordinator(&scratch, &workers.urls, &[&explain]).args(["--bytes-per-task", "1"]).succeeds();
    assert!(shown.contains("ClusterExec") && !shown.contains("token-of"));
}

#[test]
fn a_list_of_workers_is_checked() {
    for (urls, expected) in [
        (&["127.0.0.1:1"][..], "not of the form"),
        (&["http://user:secret@127.0.0.1:1"], "worker 1 of the list is not of the form http[s]://HOST:PORT"),
        (&["http://127.0.0.1:1", "http://127.0.0.1:1/"], "listed twice"),
        (&[], "at least one"),
    ] {
        assert_fails(Cluster::new(urls, access()), expected);
    }
}

#[tokio::test]
async fn another_version_is_refused_by_name() {
    let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap();
    let url = format!("http://{}", incoming.local_addr().unwrap());
    let old = datafusion_distributed::Worker::default().with_version("0.0.7").into_worker_server();
    tokio::spawn(Server::builder().serve_with_incoming(old, incoming));
    let expected = format!("{url} runs Bowyer 0.0.7, and this is Bowyer {}", env!("CARGO_PKG_VERSION"));
    assert_fails(try_rows(&session(cluster(&[&url])), &train("m", &diamonds())).await, &expected);
}

#[test]
fn a_job_runs_over_tls() {
    let scratch = Scratch::new();
    for name in ["own", "other"] {
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
        scratch.write(&format!("{name}.crt"), made.cert.pem());
        scratch.write(&format!("{name}.key"), made.signing_key.serialize_pem());
    }
    let workers = Workers::start_with(2, |worker| {
        worker.current_dir(scratch.path("")).args([
            "--tls-cert",
            "own.crt",
            "--tls-key",
            "own.key",
            "--tls-ca",
            "own.crt",
        ])
    });
    assert!(workers.urls[0].starts_with("https://"));
    let command = || coordinator(&scratch, &workers.urls, &[&train("m", &diamonds())]);
    command().args(["--tls-ca", "other.crt"]).fails("certificate");
    command().args(["--tls-ca", "own.crt"]).succeeds();
    bowyer(&scratch, &[&train("here", &diamonds())]).succeeds();
    assert!(scratch.read("models/m.bowyer") == scratch.read("models/here.bowyer"));

    let mismatched = ["--tls-cert", "own.crt", "--tls-key", "other.key"];
    worker().current_dir(scratch.path("")).args(mismatched).fails("cannot use the TLS certificate and key");
}

#[test]
fn workers_read_a_bucket_with_their_own_keys() {
    let s3 = S3Server::start();
    s3.scratch.write("s3/one/diamonds.parquet", std::fs::read(DIAMONDS).unwrap());
    let statement = train("m", "SELECT carat, cut, color, price AS label FROM 's3://one/*.parquet'")
        .replace("max_depth", "checkpoint = 's3://two/m.checkpoint', max_depth");
    let on = |workers: &Workers| {
        let mut command = coordinator(&s3.scratch, &workers.urls, &[&statement]);
        command.envs(s3.environment());
        command
    };
    let refused =
        Workers::start_with(1, |worker| worker.envs(s3.environment()).env("AWS_SECRET_ACCESS_KEY", "wrong"));
    on(&refused).fails(&format!("worker {}: ", refused.urls[0]));

    on(&Workers::start_with(2, |worker| worker.envs(s3.environment()))).succeeds();
    s3.bowyer(&[&train("here", &diamonds())]).succeeds();
    assert!(s3.scratch.read("models/m.bowyer") == s3.scratch.read("models/here.bowyer"));
    assert_eq!(s3.scratch.names("s3/two"), [""; 0]);
}

#[tokio::test]
async fn a_function_that_a_worker_lacks_is_named() {
    let workers = Workers::start(2);
    let (ctx, same) = (workers.session(), Arc::new(|args: &[ColumnarValue]| Ok(args[0].clone())));
    ctx.register_udf(create_udf(
        "mine",
        vec![DataType::Float64],
        DataType::Float64,
        Volatility::Immutable,
        same,
    ));
    let query = format!("SELECT mine(carat) AS x, price AS label FROM '{DIAMONDS}'");
    for statement in [train("m", &query), query] {
        assert_fails(try_rows(&ctx, &statement).await, "the function mine is unknown here");
    }
}
