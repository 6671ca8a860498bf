//! Tables, models and `COPY` on a real S3 protocol server.

use std::process::Command;

use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto::Builder;
use s3s::auth::SimpleAuth;
use s3s::service::S3ServiceBuilder;
use tokio::net::TcpListener;
use tokio::runtime::Runtime;

use crate::command::{DIAMONDS, Outcome, bowyer};
use crate::scratch::Scratch;

const KEY: &str = "test-key";
const SECRET: &str = "test-secret";

/// An S3 server on loopback, with the buckets `one` and `two`. It stops when dropped.
pub struct S3Server {
    _runtime: Runtime,
    endpoint: String,
    /// Each bucket is a folder under `s3/`.
    pub scratch: Scratch,
}

impl S3Server {
    pub fn start() -> Self {
        let scratch = Scratch::new();
        for bucket in ["s3/one", "s3/two"] {
            std::fs::create_dir_all(scratch.path(bucket)).unwrap();
        }
        let mut service = S3ServiceBuilder::new(s3s_fs::FileSystem::new(scratch.path("s3")).unwrap());
        service.set_auth(SimpleAuth::from_single(KEY, SECRET));
        let service = service.build();

        let runtime = Runtime::new().unwrap();
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let endpoint = format!("http://{}", listener.local_addr().unwrap());
        runtime.spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                let http = Builder::new(TokioExecutor::new());
                tokio::spawn(http.serve_connection(TokioIo::new(socket), service.clone()).into_owned());
            }
        });
        Self { _runtime: runtime, endpoint, scratch }
    }

    /// The variables that point a process at this server.
    pub fn environment(&self) -> [(&str, &str); 3] {
        [("AWS_ENDPOINT_URL", &self.endpoint), ("AWS_ACCESS_KEY_ID", KEY), ("AWS_SECRET_ACCESS_KEY", SECRET)]
    }

    pub fn bowyer(&self, statements: &[&str]) -> Command {
        let mut command = bowyer(&self.scratch, statements);
        command.envs(self.environment());
        command
    }
}

#[test]
fn files_globs_and_folders_are_tables() {
    let s3 = S3Server::start();
    for (key, x) in [
        ("one/d/a.csv", 1),
        ("one/d/b c.csv", 2),
        ("one/d/sub/a.csv", 4),
        ("one/d2/a.csv", 8),
        ("two/d/a.csv", 16),
    ] {
        s3.scratch.write(&format!("s3/{key}"), format!("Title\nk;x\nk;{x}\n"));
    }
    s3.scratch.write("s3/one/d/_SUCCESS", "done");
    let tables = ["one/d", "one/d/", "one/d/*.csv", "one/d?/a.csv", "one/d/b c.csv", "one", "two/d/"];
    let sums = tables.map(|table| format!("(SELECT sum(x) FROM 's3://{table}')")).join(", ");
    let external = "CREATE EXTERNAL TABLE t STORED AS CSV LOCATION 's3://one/**/a.csv'";
    let output = s3.bowyer(&[external, &format!("SELECT [{sums}, sum(x)] AS sums FROM t")]).succeeds();
    assert_eq!(output, "sums\n\"[7,7,3,8,2,15,16,13]\"\n");
    s3.bowyer(&["SELECT * FROM 's3://one/d/*.parquet'"]).fails("No files match 's3://one/d/*.parquet'");
}

#[test]
fn copy_replaces_an_object_only_when_it_succeeds() {
    let s3 = S3Server::start();
    let replace = |x| {
        format!(
            "COPY (SELECT {x} AS x) TO 's3://one/a.parquet'; SELECT max(x) AS x FROM 's3://one/a.parquet'"
        )
    };
    assert_eq!(s3.bowyer(&[&replace(1), &replace(2)]).succeeds(), "count\n1\nx\n1\ncount\n1\nx\n2\n");

    // 12 MB, which is more than one part.
    let large =
        |x| format!("COPY (SELECT {x} AS x, repeat('a', 400) AS s FROM range(30000)) TO 's3://one/b.csv'");
    s3.bowyer(&[&large("value")]).succeeds();
    let old = s3.scratch.read("s3/one/b.csv");
    assert_eq!(old.iter().filter(|&&byte| byte == b'\n').count(), 30001);
    s3.bowyer(&[&large("1 / (29999 - value)")]).fails("Divide by zero");
    assert!(s3.scratch.read("s3/one/b.csv") == old);

    let parts = "COPY (SELECT value AS k, 5 AS x FROM range(3)) TO 's3://two/p/' STORED AS PARQUET PARTITIONED BY (k)";
    assert!(s3.bowyer(&[parts, "SELECT sum(k * x) FROM 's3://two/p'"]).succeeds().ends_with("\n15\n"));
}

#[test]
fn wrong_keys_are_named() {
    let s3 = S3Server::start();
    s3.scratch.write("s3/one/a.csv", "x\n1\n");
    for statement in ["FROM 's3://one/a.csv'", "FROM 's3://one/*.csv'", "COPY (SELECT 1) TO 's3://one/b.csv'"]
    {
        for variable in ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"] {
            s3.bowyer(&[statement]).env(variable, "wrong").fails("Check the credentials");
        }
    }
}

#[test]
fn a_model_is_trained_from_a_bucket_and_kept_in_one() {
    let s3 = S3Server::start();
    s3.scratch.write("s3/one/data/diamonds.parquet", std::fs::read(DIAMONDS).unwrap());
    let train = |from| {
        format!("CREATE MODEL m OPTIONS (label = 'price', n_estimators = 3) AS SELECT * FROM '{from}'")
    };
    s3.bowyer(&[&train("s3://one/data/*.parquet")]).args(["--models", "s3://two/models"]).succeeds();
    assert_eq!(s3.scratch.names("s3/two/models"), ["m.bowyer"]);
    s3.bowyer(&[&train(DIAMONDS)]).succeeds();

    let predict = format!("SELECT DISTINCT predict('m') AS p FROM '{DIAMONDS}' ORDER BY p");
    let mut from_bucket = s3.bowyer(&[&predict]);
    assert_eq!(
        from_bucket.args(["--models", "s3://two/models"]).succeeds(),
        s3.bowyer(&[&predict]).succeeds()
    );
    from_bucket.env("AWS_SECRET_ACCESS_KEY", "wrong").fails("SignatureDoesNotMatch");
}
