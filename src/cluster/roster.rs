//! The listed workers, and which of them answer.

use std::collections::HashSet;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use bowyer_core::{Hooks, Progress};
use datafusion::common::{Result, exec_err};
use datafusion_distributed::{ChannelResolver, GetWorkerInfoRequest};
use futures::future::join_all;
use url::Url;

use super::Access;
use super::access::name;
use super::links::{Links, message};
use crate::Error;
use crate::threads::lock;

/// Plans and messages have no stable format, so every process must be of this release.
pub(super) const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(Debug)]
pub(super) struct Roster {
    pub links: Links,
    urls: Vec<Url>,
    /// Those that have ever answered. Silence from any other is a mistake in the list, not a failure.
    known: Mutex<HashSet<Url>>,
    calls: AtomicUsize,
}

impl Roster {
    pub fn new(listed: impl IntoIterator<Item = impl AsRef<str>>, access: Access) -> crate::Result<Self> {
        let mut urls = Vec::new();
        for (number, text) in (1..).zip(listed) {
            let url = Url::parse(text.as_ref().trim()).ok().filter(|url| {
                matches!(url.scheme(), "http" | "https") && url.as_str() == format!("{}/", name(url))
            });
            // The text is not repeated, since it may hold a password.
            let url = url.ok_or_else(|| {
                Error::Cluster(format!("worker {number} of the list is not of the form http[s]://HOST:PORT"))
            })?;
            access.check_privacy(&url)?;
            if urls.contains(&url) {
                return Err(Error::Cluster(format!("worker {} is listed twice", name(&url))));
            }
            urls.push(url);
        }
        if urls.is_empty() {
            return Err(Error::Cluster("a cluster needs at least one worker".into()));
        }
        Ok(Self { links: Links::new(access), urls, known: Mutex::default(), calls: AtomicUsize::new(0) })
    }

    /// The workers that answer now. Each call starts at another, so that small jobs spread out.
    pub async fn call(&self, hooks: &Hooks) -> Result<Vec<Url>> {
        let answers = join_all(self.urls.iter().map(|url| self.greet(url))).await;
        let (mut present, mut absences, mut is_misconfigured) = (Vec::new(), Vec::new(), false);
        for (url, answer) in self.urls.iter().zip(answers) {
            match answer {
                Ok(()) => present.push(url.clone()),
                Err(error) => {
                    is_misconfigured |= !lock(&self.known).contains(url);
                    absences.push(message(&error));
                }
            }
        }
        lock(&self.known).extend(present.iter().cloned());
        if is_misconfigured {
            return exec_err!("{}", absences.join("; "));
        } else if present.is_empty() {
            return exec_err!("no worker is left: {}", absences.join("; "));
        }
        for absence in absences {
            hooks.report(&Progress::Hint(format!("{absence}; going on with the other {}", present.len())));
        }
        let first = self.calls.fetch_add(1, Ordering::Relaxed) % present.len();
        present.rotate_left(first);
        Ok(present)
    }

    async fn greet(&self, url: &Url) -> Result<()> {
        // A worker that has already been waited for in vain does not get the whole time again.
        let patience = self.links.access.timeout / if self.links.is_broken(url) { 4 } else { 1 };
        let mut link = self.links.get_worker_client_for_url(url).await?;
        let info = tokio::time::timeout(patience, link.get_worker_info(GetWorkerInfoRequest {})).await;
        let version = info.map_err(|_| self.links.mark_lost(url, "timed out"))??.version;
        if version != VERSION {
            return exec_err!("worker {} runs Bowyer {version}, and this is Bowyer {VERSION}", name(url));
        }
        Ok(())
    }
}
