//! Buckets that no folder on a disk can stand in for: with odd keys, and with objects that are replaced.

use std::collections::BTreeMap;
use std::process::{Command, Output};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::SystemTime;

use bytes::Bytes;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto::Builder;
use s3s::auth::SimpleAuth;
use s3s::dto::*;
use s3s::service::S3ServiceBuilder;
use s3s::{S3, S3Request, S3Response, S3Result, s3_error};
use tokio::net::TcpListener;
use tokio::runtime::Runtime;

use crate::command::{Outcome, bowyer};
use crate::scratch::Scratch;

#[derive(Default)]
struct Bucket {
    /// Each key's versions.
    objects: BTreeMap<String, Vec<Bytes>>,
    /// After so many downloads, every key has its last version in place of its first.
    replaced_after: usize,
    ignores_conditions: bool,
    downloads: AtomicUsize,
}

impl Bucket {
    fn object(&self, key: &str) -> S3Result<(Bytes, ETag)> {
        let versions = self.objects.get(key).ok_or_else(|| s3_error!(NoSuchKey))?;
        let is_replaced = self.downloads.load(Ordering::SeqCst) >= self.replaced_after;
        let version = if is_replaced { versions.len() - 1 } else { 0 };
        Ok((versions[version].clone(), ETag::Strong(format!("version-{version}"))))
    }

    /// Serves it under any name, until the runtime is dropped.
    fn serve(self) -> (Runtime, [(&'static str, String); 3]) {
        let mut service = S3ServiceBuilder::new(self);
        service.set_auth(SimpleAuth::from_single("key", "secret"));
        let (service, runtime) = (service.build(), Runtime::new().unwrap());
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let endpoint = format!("http://{}", listener.local_addr().unwrap());
        runtime.spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                let http = Builder::new(TokioExecutor::new());
                tokio::spawn(http.serve_connection(TokioIo::new(client), service.clone()).into_owned());
            }
        });
        let variables = [
            ("AWS_ENDPOINT_URL", &*endpoint),
            ("AWS_ACCESS_KEY_ID", "key"),
            ("AWS_SECRET_ACCESS_KEY", "secret"),
        ];
        (runtime, variables.map(|(name, value)| (name, value.into())))
    }
}

#[async_trait::async_trait]
impl S3 for Bucket {
    async fn list_objects_v2(
        &self,
        request: S3Request<ListObjectsV2Input>,
    ) -> S3Result<S3Response<ListObjectsV2Output>> {
        let prefix = request.input.prefix.unwrap_or_default();
        let (mut objects, mut folders) = (Vec::new(), Vec::new());
        for key in self.objects.keys().filter(|key| key.starts_with(&prefix)) {
            let (bytes, tag) = self.object(key)?;
            match key[prefix.len()..].find('/').filter(|_| request.input.delimiter.is_some()) {
                Some(slash) => {
                    folders.push(CommonPrefix { prefix: Some(key[..=prefix.len() + slash].into()) })
                }
                None => objects.push(Object {
                    key: Some(key.clone()),
                    size: Some(bytes.len() as i64),
                    e_tag: Some(tag),
                    last_modified: Some(SystemTime::UNIX_EPOCH.into()),
                    ..Default::default()
                }),
            }
        }
        folders.dedup();
        let listing = ListObjectsV2Output {
            contents: Some(objects),
            common_prefixes: Some(folders),
            ..Default::default()
        };
        Ok(S3Response::new(listing))
    }

    async fn head_object(
        &self,
        request: S3Request<HeadObjectInput>,
    ) -> S3Result<S3Response<HeadObjectOutput>> {
        let (bytes, tag) = self.object(&request.input.key)?;
        let content_length = Some(bytes.len() as i64);
        Ok(S3Response::new(HeadObjectOutput { content_length, e_tag: Some(tag), ..Default::default() }))
    }

    async fn get_object(&self, request: S3Request<GetObjectInput>) -> S3Result<S3Response<GetObjectOutput>> {
        let (bytes, tag) = self.object(&request.input.key)?;
        self.downloads.fetch_add(1, Ordering::SeqCst);
        let wanted = request.input.if_match.filter(|_| !self.ignores_conditions);
        if wanted.is_some_and(|wanted| wanted != ETagCondition::ETag(tag.clone())) {
            return Err(s3_error!(PreconditionFailed));
        }
        let range = request.input.range.map(|range| range.check(bytes.len() as u64)).transpose()?;
        let part = range
            .as_ref()
            .map_or(bytes.clone(), |range| bytes.slice(range.start as usize..range.end as usize));
        Ok(S3Response::new(GetObjectOutput {
            content_range: range
                .map(|range| format!("bytes {}-{}/{}", range.start, range.end - 1, bytes.len())),
            content_length: Some(part.len() as i64),
            body: Some(s3s::Body::from(part).into()),
            e_tag: Some(tag),
            ..Default::default()
        }))
    }
}

/// Checks what `run` prints for a query on one object, which is replaced after each number of downloads in turn.
pub fn check_one_version(name: &str, run: impl Fn(&[(&str, String)], &Scratch, &str) -> Output) {
    let scratch = Scratch::new();
    let versions = [1, 2].map(|x| {
        let copy = format!("COPY (SELECT value::INT AS n, {x} AS x FROM range(5000)) TO '{name}'");
        bowyer(&scratch, &["SET datafusion.execution.parquet.max_row_group_size = 2000", &copy]).succeeds();
        Bytes::from(scratch.read(name))
    });
    let mut refusals = 0;
    for (replaced_after, ignores_conditions) in (1..8).flat_map(|after| [(after, false), (after, true)]) {
        let objects = [(name.into(), versions.to_vec())].into();
        let bucket = Bucket { objects, replaced_after, ignores_conditions, ..Default::default() };
        let (_server, environment) = bucket.serve();
        let query = format!(
            "SET datafusion.optimizer.repartition_file_min_size = 1; SET datafusion.execution.target_partitions = 3;
             SELECT sum(x * n) AS s FROM 's3://bucket/{name}'"
        );
        let Output { stdout, stderr, .. } = run(&environment, &scratch, &query);
        let printed = String::from_utf8([stdout, stderr].concat()).unwrap();
        let is_refused = printed.contains("changed while it was being read");
        assert!(is_refused || ["s\n12497500\n", "s\n24995000\n"].contains(&&*printed), "{name}: {printed}");
        refusals += usize::from(is_refused);
    }
    assert!(refusals >= 2, "{name}");
}

fn command(environment: &[(&str, String)], scratch: &Scratch, statement: &str) -> Command {
    let mut command = bowyer(scratch, &[statement]);
    command.envs(environment.iter().cloned());
    command
}

#[test]
fn an_object_that_is_replaced_during_a_scan_is_an_error() {
    for name in ["a.parquet", "a.csv", "a.json", "a.arrow"] {
        check_one_version(name, |environment, scratch, query| {
            command(environment, scratch, query).output().unwrap()
        });
    }
}

#[test]
fn keys_with_two_slashes_are_read() {
    let objects = [("d/a.csv", "x\n1\n"), ("d//b.csv", "x\n2\n"), ("d/e///c.csv", "x\n4\n"), ("d/f//", "")];
    let objects = objects.map(|(key, text)| (key.into(), vec![text.into()])).into();
    let (scratch, (_server, environment)) =
        (Scratch::new(), Bucket { objects, ..Default::default() }.serve());
    for (table, sum) in [("d/", 7), ("d/**/*.csv", 7), ("d/*.csv", 1), ("d//b.csv", 2), ("d/e//", 4)] {
        let query = format!("SELECT sum(x) AS s FROM 's3://bucket/{table}'");
        assert_eq!(command(&environment, &scratch, &query).succeeds(), format!("s\n{sum}\n"), "{table}");
    }
}

#[test]
fn a_delta_table_in_a_bucket_is_refused() {
    let objects = [("t/k=1/a.csv", "x\n1\n"), ("t/_delta_log/0.json", "{}")];
    let objects = objects.map(|(key, text)| (key.into(), vec![text.into()])).into();
    let (scratch, (_server, environment)) =
        (Scratch::new(), Bucket { objects, ..Default::default() }.serve());
    for statement in [
        "FROM 's3://bucket/'",
        "FROM 's3://bucket/t/*/*.csv'",
        "FROM 's3://bucket/t/k=1/a.csv'",
        "COPY (SELECT 1) TO 's3://bucket/t/k=2/a.csv'",
    ] {
        command(&environment, &scratch, statement).fails("Delta Lake table, at 's3://bucket/t'");
    }
}
