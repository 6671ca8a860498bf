//! Tables, models and `COPY` on a real S3 protocol server.

use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto::Builder;
use s3s::auth::SimpleAuth;
use s3s::service::{S3Service, S3ServiceBuilder};
use s3s::{Body, HttpError, HttpRequest, HttpResponse};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, copy, duplex, sink, split};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;

use crate::command::{DIAMONDS, Outcome, bowyer};
use crate::scratch::Scratch;

const KEY: &str = "test-key";
const SECRET: &str = "test-secret";

#[derive(Clone, Copy)]
enum Fault {
    /// Answers with this status, and hangs up.
    Status(&'static str),
    /// Hangs up after sending so many bytes.
    Cut(u64),
}

/// What a server does with requests other than `GET` and `HEAD`.
#[derive(Clone, Copy)]
enum Writes {
    Usual,
    Forbidden,
    /// Has no multipart uploads.
    OnlyWhole,
    /// Answers a conditional one with this status.
    Unconditional(u16),
    /// Stores the first whole file, and answers that with status 500.
    FirstSeemsToFail,
    /// Refuses whole files, but not the parts of an upload.
    FailLate,
    /// Takes two seconds over a whole file.
    Slow,
}

impl Writes {
    async fn serve(
        self,
        service: S3Service,
        request: HttpRequest,
        files: Arc<AtomicUsize>,
    ) -> Result<HttpResponse, HttpError> {
        let is_multipart = request.uri().query().is_some_and(|query| query.contains("upload"));
        let is_file = request.method() == "PUT" && !is_multipart;
        let status = |code: u16| {
            let mut response = HttpResponse::new(Body::empty());
            *response.status_mut() = code.try_into().unwrap();
            Ok(response)
        };
        match self {
            Self::Forbidden if !request.method().is_safe() => status(403),
            Self::OnlyWhole if is_multipart => status(405),
            Self::Unconditional(code) if is_file && request.headers().contains_key("if-none-match") => {
                status(code)
            }
            Self::FirstSeemsToFail if is_file && files.fetch_add(1, Ordering::SeqCst) == 0 => {
                assert!(service.call(request).await?.status().is_success());
                status(500)
            }
            Self::FailLate if is_file => status(400),
            Self::Slow if is_file => {
                tokio::time::sleep(Duration::from_secs(2)).await;
                service.call(request).await
            }
            _ => service.call(request).await,
        }
    }
}

async fn relay(mut client: TcpStream, server: DuplexStream, fault: Option<Fault>) -> std::io::Result<u64> {
    client.set_nodelay(true)?;
    let limit = match fault {
        Some(Fault::Status(status)) => {
            client.read_u8().await?;
            let response = format!("HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: 0\r\n\r\n");
            client.write_all(response.as_bytes()).await?;
            return copy(&mut client, &mut sink()).await;
        }
        Some(Fault::Cut(bytes)) => bytes,
        None => u64::MAX,
    };
    let ((mut requests, mut to_client), (responses, mut to_server)) = (client.split(), split(server));
    let mut responses = responses.take(limit);
    tokio::select! {
        bytes = copy(&mut requests, &mut to_server) => bytes,
        bytes = copy(&mut responses, &mut to_client) => bytes,
    }
}

/// An S3 server on loopback, with the buckets `one` and `two`. It stops when dropped.
pub struct S3Server {
    _runtime: Runtime,
    endpoint: String,
    /// Each bucket is a folder under `s3/`.
    pub scratch: Scratch,
}

impl S3Server {
    pub fn start() -> Self {
        Self::with_faults(&[])
    }

    /// The first connections each meet one of `faults`.
    fn with_faults(faults: &'static [Fault]) -> Self {
        Self::new(faults, Writes::Usual)
    }

    fn new(faults: &'static [Fault], writes: Writes) -> Self {
        let scratch = Scratch::new();
        for bucket in ["s3/one", "s3/two"] {
            std::fs::create_dir_all(scratch.path(bucket)).unwrap();
        }
        let mut service = S3ServiceBuilder::new(s3s_fs::FileSystem::new(scratch.path("s3")).unwrap());
        service.set_auth(SimpleAuth::from_single(KEY, SECRET));
        let (service, files) = (service.build(), Arc::default());
        let service = service_fn(move |request: HttpRequest<Incoming>| {
            writes.serve(service.clone(), request.map(Body::from), Arc::clone(&files))
        });

        let runtime = Runtime::new().unwrap();
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let endpoint = format!("http://{}", listener.local_addr().unwrap());
        runtime.spawn(async move {
            let mut faults = faults.iter().copied();
            while let Ok((client, _)) = listener.accept().await {
                let (http, (inner, outer)) = (Builder::new(TokioExecutor::new()), duplex(1 << 16));
                tokio::spawn(http.serve_connection(TokioIo::new(inner), service.clone()).into_owned());
                tokio::spawn(relay(client, outer, faults.next()));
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
    from_bucket.env("AWS_SECRET_ACCESS_KEY", "wrong").fails("Check the credentials");
}

#[test]
fn throttling_and_dropped_connections_are_retried() {
    use Fault::*;
    let train = |from: &str| format!("CREATE MODEL m OPTIONS (n_estimators = 2) AS SELECT * FROM '{from}'");
    for file in ["a.parquet", "a.csv", "a.svm"] {
        let s3 = S3Server::with_faults(&[Status("503 Slow Down"), Cut(9000), Status("500 Oops"), Cut(9000)]);
        let write = match file {
            "a.svm" => "SELECT price || ' 1:' || carat FROM d) TO 's3/one/a.svm' STORED AS CSV OPTIONS (has_header false)".into(),
            _ => format!("SELECT carat, depth, x, y, price AS label FROM d) TO 's3/one/{file}'"),
        };
        let rows = format!("CREATE VIEW d AS SELECT * FROM '{DIAMONDS}' LIMIT 8000");
        s3.bowyer(&[&rows, &format!("COPY ({write}"), &train(&format!("s3/one/{file}"))]).succeeds();
        s3.bowyer(&[&train(&format!("s3://one/{file}"))]).args(["--models", "retried"]).succeeds();
        assert!(s3.scratch.read("retried/m.bowyer") == s3.scratch.read("models/m.bowyer"), "{file}");
    }

    let s3 = S3Server::with_faults(&[Status("503 Slow Down"), Cut(0)]);
    s3.bowyer(&["COPY (SELECT 7 AS x) TO 's3://one/a.csv'"]).succeeds();
    assert_eq!(s3.scratch.read("s3/one/a.csv"), b"x\n7\n");
}

#[test]
fn a_listing_is_read_to_its_last_page_or_not_at_all() {
    // A page has 1,000 keys, and about 100 KB.
    let s3 = S3Server::with_faults(&[Fault::Cut(50_000)]);
    for name in ["a.csv", "z.csv"] {
        s3.scratch.write(&format!("s3/one/d/{name}"), "x,label\n1,0.5\n");
    }
    (0..1100).for_each(|number| s3.scratch.write(&format!("s3/one/d/empty{number}.csv"), ""));
    s3.bowyer(&["CREATE MODEL m AS SELECT * FROM 's3://one/d/'"]).fails("Cannot access 's3://one/d/'");
    assert!(!s3.scratch.path("models").exists());
    assert_eq!(s3.bowyer(&["SELECT count(*) AS n FROM 's3://one/d/'"]).succeeds(), "n\n2\n");
}

#[test]
fn a_file_that_cannot_be_read_to_its_end_is_named() {
    let s3 = S3Server::with_faults(&[Fault::Cut(9000), Fault::Status("404 Not Found")]);
    s3.scratch.write("s3/one/a.csv", format!("x,label\n{}", "1,0.5\n".repeat(9000)));
    s3.bowyer(&["CREATE MODEL m AS SELECT * FROM 's3://one/a.csv'"]).fails("Cannot read 's3://one/a.csv'");
    assert!(!s3.scratch.path("models").exists());
}

const TRAIN: &str =
    "CREATE MODEL m OPTIONS (n_estimators = 3) AS SELECT value AS x, value * 0.5 AS label FROM range(99)";

#[test]
fn a_read_only_bucket_is_refused_before_any_row_is_read() {
    let s3 = S3Server::new(&[], Writes::Forbidden);
    let failing = "AS SELECT 1 / value AS x, 0.5 AS label FROM range(9)";
    let mut stored = s3.bowyer(&[&format!("CREATE MODEL m {failing}")]);
    stored.args(["--models", "s3://one/models"]).fails("Access to 's3://one/models/m.bowyer' was denied");
    s3.bowyer(&[&format!("CREATE MODEL m OPTIONS (checkpoint = 's3://one/state') {failing}")])
        .fails("Access to 's3://one/state' was denied");
}

#[test]
fn a_model_is_stored_where_writes_are_limited_slow_or_seem_to_fail() {
    use Writes::*;
    for writes in [OnlyWhole, Unconditional(400), Unconditional(501), FirstSeemsToFail, Slow] {
        let s3 = S3Server::new(&[], writes);
        let mut command = s3.bowyer(&[TRAIN]);
        command.env("TMPDIR", s3.scratch.path(""));
        if let Slow = writes {
            command.env("AWS_TIMEOUT", "1s");
        }
        command.args(["--models", "s3://one"]).succeeds();
        s3.bowyer(&[TRAIN]).succeeds();
        assert_eq!(s3.scratch.names("s3/one"), ["m.bowyer"]);
        assert!(s3.scratch.read("s3/one/m.bowyer") == s3.scratch.read("models/m.bowyer"));
        command.fails("already exists");
    }
}

#[test]
fn a_trained_model_that_the_store_refuses_is_not_lost() {
    let s3 = S3Server::new(&[], Writes::FailLate);
    std::fs::create_dir(s3.scratch.path("tmp")).unwrap();
    let mut command = s3.bowyer(&[TRAIN]);
    command.env("TMPDIR", s3.scratch.path("tmp")).args(["--models", "s3://one"]).fails("tmp/model-");
    s3.bowyer(&[TRAIN]).succeeds();
    let copy = format!("tmp/{}", s3.scratch.names("tmp").concat());
    assert!(s3.scratch.read(&copy) == s3.scratch.read("models/m.bowyer"));
}
