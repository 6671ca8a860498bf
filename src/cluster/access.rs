//! The token, TLS and time-out of every connection in a cluster.

use std::net::IpAddr;
use std::time::Duration;

use subtle::ConstantTimeEq;
use tonic::codegen::http::header::AUTHORIZATION;
use tonic::codegen::http::{HeaderMap, HeaderValue};
use tonic::transport::{Certificate, ClientTlsConfig};
use url::{Host, Url};

use crate::{Error, Result};

const VARIABLE: &str = "BOWYER_TOKEN";

/// How a process reaches workers, and whom a worker lets in. Workers reach each other too.
#[derive(Clone, Debug)]
pub struct Access {
    /// Marked as sensitive, which keeps it out of `Debug` output.
    bearer: HeaderValue,
    authority: Option<Certificate>,
    allows_plaintext: bool,
    pub(super) timeout: Duration,
}

impl Access {
    /// Access by a secret that the coordinator and all workers share.
    ///
    /// Whoever has it can read and write whatever the workers can. White space around it is ignored.
    pub fn new(token: &str) -> Result<Self> {
        let token = token.trim();
        let bearer = HeaderValue::from_str(&format!("Bearer {token}")).ok().filter(|_| !token.is_empty());
        let mut bearer = bearer.ok_or_else(|| {
            Error::Cluster(format!("the token ({VARIABLE}) must be one line of text, and not empty"))
        })?;
        bearer.set_sensitive(true);
        Ok(Self { bearer, authority: None, allows_plaintext: false, timeout: Duration::from_secs(8) })
    }

    /// Access by the secret in the environment variable `BOWYER_TOKEN`.
    pub fn from_env() -> Result<Self> {
        let unset = |_| {
            Error::Cluster(format!("set {VARIABLE} to a secret that the coordinator and all workers share"))
        };
        Self::new(&std::env::var(VARIABLE).map_err(unset)?)
    }

    /// Checks workers' certificates against these, in PEM format, instead of the system's roots.
    #[must_use]
    pub fn trust(mut self, certificates: impl AsRef<[u8]>) -> Self {
        self.authority = Some(Certificate::from_pem(certificates));
        self
    }

    /// Waives TLS off loopback. The token and the rows then cross the network in the clear.
    #[must_use]
    pub fn allow_plaintext(mut self) -> Self {
        self.allows_plaintext = true;
        self
    }

    /// How long a silent process is waited for before it counts as lost: by default, 8 seconds.
    ///
    /// A busy process is not silent, however long its work takes.
    #[must_use]
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    pub(super) fn ping_interval(&self) -> Duration {
        self.timeout / 8
    }

    pub(super) fn sign(&self, headers: &mut HeaderMap) {
        headers.insert(AUTHORIZATION, self.bearer.clone());
    }

    pub(super) fn admits(&self, headers: &HeaderMap) -> bool {
        headers.get(AUTHORIZATION).is_some_and(|given| given.as_bytes().ct_eq(self.bearer.as_bytes()).into())
    }

    pub(super) fn client_tls(&self) -> ClientTlsConfig {
        let tls = ClientTlsConfig::new().timeout(self.timeout);
        match &self.authority {
            Some(authority) => tls.ca_certificate(authority.clone()),
            None => tls.with_native_roots(),
        }
    }

    /// Refuses a worker's URL if the token would leave this machine unprotected.
    pub(super) fn check_privacy(&self, url: &Url) -> Result<()> {
        let is_loopback = match url.host() {
            Some(Host::Domain(name)) => name == "localhost",
            Some(Host::Ipv4(address)) => address.is_loopback(),
            Some(Host::Ipv6(address)) => IpAddr::V6(address).to_canonical().is_loopback(),
            None => false,
        };
        if is_loopback || self.allows_plaintext || url.scheme() == "https" {
            return Ok(());
        }
        Err(Error::Cluster(format!(
            "{} is not on loopback, so it needs TLS: give the worker --tls-cert and --tls-key, and reach it \
             by https://. On a network that you trust, --allow-plaintext waives this",
            name(url)
        )))
    }
}

/// A worker's URL as it is shown.
pub(super) fn name(url: &Url) -> String {
    url.origin().ascii_serialization()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plaintext_stays_on_loopback_unless_waived() {
        let access = Access::new("secret").unwrap();
        let passes = |access: &Access, url: &str| access.check_privacy(&url.parse().unwrap()).is_ok();
        for url in ["http://127.0.0.1:1", "http://localhost:1", "http://[::1]:1", "https://worker.invalid:1"]
        {
            assert!(passes(&access, url), "{url}");
        }
        for url in ["http://0.0.0.0:1", "http://[::]:1", "http://192.0.2.1:1", "http://localhost.invalid:1"] {
            assert!(!passes(&access, url) && passes(&access.clone().allow_plaintext(), url), "{url}");
        }
    }

    #[test]
    fn only_the_whole_token_is_admitted_and_it_is_never_shown() {
        let access = Access::new("secret\n").unwrap();
        for (token, is_admitted) in [("secret", true), ("secre", false), ("secret2", false)] {
            let mut headers = HeaderMap::new();
            Access::new(token).unwrap().sign(&mut headers);
            assert_eq!(access.admits(&headers), is_admitted);
            assert!(!format!("{access:?} {headers:?}").contains("secre"));
        }
        assert!(!access.admits(&HeaderMap::new()) && Access::new(" ").is_err());
    }
}
