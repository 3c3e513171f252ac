//! ClickHouse's HTTP interface.

use std::error::Error as _;
use std::io::Write;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use reqwest::{Body, Certificate, Identity, header};
use serde::de::DeserializeOwned;
use tokio::sync::OnceCell;

use crate::error::{Error, Fault, Result};
use crate::target::{Target, is_loopback};
use crate::topology::{Server, Topology, misfit};

/// For lookups in system tables and state.
pub(crate) const BRIEF: Duration = Duration::from_secs(15);
/// For statements that read or rewrite a whole table.
pub(crate) const LONG: Duration = Duration::from_hours(1);
const SPARE_QUERY_SIZE: usize = 256 << 10;
const ROWS: &str = "JSONCompactEachRow";
const CONNECT: Duration = Duration::from_secs(5);

/// Sent with every request, so that no profile on the server can change what a statement means.
const SETTINGS: [(&str, &str); 22] = [
    ("async_insert", "0"),
    ("insert_deduplicate", "0"),
    // Collapsing a block's versions takes a third of the insert's time, and the first merge does it anyway.
    ("optimize_on_insert", "0"),
    // By default a Native insert forgives a changed table: it drops columns and wraps numbers.
    ("input_format_skip_unknown_fields", "0"),
    ("input_format_native_allow_types_conversion", "0"),
    ("input_format_null_as_default", "0"),
    ("insert_null_as_default", "0"),
    ("max_partitions_per_insert_block", "0"),
    // An error then always comes as a status, never in the middle of a result.
    ("wait_end_of_query", "1"),
    ("prefer_column_name_to_alias", "1"),
    ("do_not_merge_across_partitions_select_final", "0"),
    ("transform_null_in", "0"),
    ("output_format_json_quote_64bit_integers", "0"),
    ("allow_suspicious_low_cardinality_types", "1"),
    ("data_type_default_nullable", "0"),
    ("mutations_sync", "2"),
    ("alter_sync", "2"),
    ("max_table_size_to_drop", "0"),
    ("materialize_ttl_after_modify", "0"),
    ("final", "0"),
    ("use_query_cache", "0"),
    ("log_comment", "binhouse"),
];

#[derive(Clone)]
pub struct Client(Arc<Inner>);

struct Inner {
    http: reqwest::Client,
    target: Target,
    /// The URL that answered last.
    current: AtomicUsize,
    /// What answers at each URL, once it has.
    servers: Vec<OnceCell<Server>>,
    /// The first to answer. All others must be its peers.
    first: OnceLock<Server>,
}

/// One statement, with the data that follows it if it is an insert.
pub(crate) struct Request<'a> {
    pub sql: &'a str,
    pub data: Option<&'a [Bytes]>,
    pub settings: &'a [(&'a str, &'a str)],
    pub timeout: Duration,
}

impl<'a> Request<'a> {
    pub fn new(sql: &'a str, timeout: Duration) -> Self {
        Self { sql, data: None, settings: &[], timeout }
    }
}

impl Client {
    pub fn new(target: &Target) -> Result<Self> {
        let untrusted = |error: reqwest::Error| Error::new(Fault::Untrusted, chain(&error));
        let read = |path: &Path| {
            std::fs::read(path).map_err(|error| Error::new(Fault::Untrusted, format!("{}: {error}", path.display())))
        };
        // It fails only if a provider is installed already.
        #[allow(deprecated, reason = "the other provider needs a C toolchain with CMake")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let mut http = reqwest::Client::builder()
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(CONNECT)
            // Below the server's own limit, so that it never closes a connection as we reuse it.
            .pool_idle_timeout(Duration::from_secs(2));
        if let Some(ca) = &target.ca {
            http = http.tls_certs_only(Certificate::from_pem_bundle(&read(ca)?).map_err(untrusted)?);
        } else if target.urls.iter().all(|url| url.scheme() == "http") {
            http = http.tls_certs_only([]);
        }
        if let Some(cert) = &target.cert {
            let key = target.key.as_deref().map(read).transpose()?.unwrap_or_default();
            http = http.identity(Identity::from_pem(&[read(cert)?, vec![b'\n'], key].concat()).map_err(untrusted)?);
        }
        let http = http.build().map_err(untrusted)?;
        let (servers, first) = (vec![OnceCell::new(); target.urls.len()], OnceLock::new());
        Ok(Self(Arc::new(Inner { http, target: target.clone(), current: AtomicUsize::new(0), servers, first })))
    }

    pub(crate) fn user(&self) -> &str {
        &self.0.target.user
    }

    /// Runs a statement that returns nothing.
    pub(crate) async fn execute(&self, sql: &str) -> Result<()> {
        self.send(Request::new(sql, LONG)).await.map(drop)
    }

    /// Runs a quick query; each row becomes a tuple.
    pub(crate) async fn fetch<T: DeserializeOwned>(&self, sql: &str) -> Result<Vec<T>> {
        self.fetch_within(sql, BRIEF).await
    }

    /// Runs a query that may read a whole table.
    pub async fn scan<T: DeserializeOwned>(&self, sql: &str) -> Result<Vec<T>> {
        self.fetch_within(sql, LONG).await
    }

    async fn fetch_within<T: DeserializeOwned>(&self, sql: &str, timeout: Duration) -> Result<Vec<T>> {
        rows(&self.send(Request::new(&format!("{sql} FORMAT {ROWS}"), timeout)).await?)
    }

    /// Runs a quick query at one URL.
    pub(crate) async fn ask<T: DeserializeOwned>(&self, url: usize, sql: &str) -> Result<Vec<T>> {
        let reply = self.post(url, &Request::new(&format!("{sql} FORMAT {ROWS}"), BRIEF)).await;
        rows(&reply.map_err(|error| self.unanswered(url, error))??)
    }

    pub(crate) async fn execute_at(&self, url: usize, sql: &str) -> Result<()> {
        self.post(url, &Request::new(sql, LONG)).await.map_err(|error| self.unanswered(url, error))?.map(drop)
    }

    /// After a failure that may pass, the next request goes to the next URL.
    pub(crate) async fn send(&self, request: Request<'_>) -> Result<Bytes> {
        let mut left = self.0.servers.len();
        loop {
            let (url, _) = self.home().await?;
            let (unseen, result) = match self.post(url, &request).await {
                Ok(result) => (false, result),
                Err(error) => (error.is_connect(), Err(self.unanswered(url, error))),
            };
            if result.as_ref().is_err_and(Error::is_transient) {
                self.0.current.store(url + 1, Ordering::Relaxed);
            }
            left -= 1;
            if left == 0 || !unseen {
                return result;
            }
        }
    }

    pub(crate) async fn topology(&self) -> Result<&Topology> {
        Ok(&self.home().await?.1.topology)
    }

    /// The URL that requests go to.
    async fn home(&self) -> Result<(usize, &Server)> {
        let (count, current) = (self.0.servers.len(), self.0.current.load(Ordering::Relaxed));
        let mut failure = misfit("no host in the target URL is the cluster's first shard");
        for url in (current..current + count).map(|url| url % count) {
            match self.server(url).await {
                Ok(server) if server.holds_state() => {
                    self.0.current.store(url, Ordering::Relaxed);
                    return Ok((url, server));
                }
                Ok(_) => {}
                Err(error) if error.is_transient() => failure = error,
                Err(error) => return Err(error),
            }
        }
        Err(failure)
    }

    async fn server(&self, url: usize) -> Result<&Server> {
        let Inner { target, servers, first, .. } = &*self.0;
        let server = servers[url].get_or_try_init(|| Server::discover(self, url, target.cluster.as_deref())).await?;
        match server.is_peer_of(first.get_or_init(|| server.clone())) {
            true => Ok(server),
            false => Err(misfit(format!("{target} are neither one server nor servers of one cluster"))),
        }
    }

    /// Where there is no ON CLUSTER, a URL for each shard but the first.
    pub(crate) async fn other_shards(&self) -> Result<Vec<usize>> {
        let Some(cluster) = self.topology().await?.cluster().filter(|cluster| !cluster.keeper) else {
            return Ok(Vec::new());
        };
        let mut shards = Vec::new();
        for url in 0..self.0.servers.len() {
            shards.push(self.server(url).await?.shard);
        }
        let url_of = |shard: u32| {
            let why = || format!("the cluster has no Keeper, so the target URL must name shard {shard} too");
            shards.iter().position(|&found| found == shard).ok_or_else(|| misfit(why()))
        };
        (2..=cluster.shards.len() as u32).map(url_of).collect()
    }

    /// Fails if the URLs that answer do not make up one target. A failover must never lead to a stranger.
    pub async fn require_one_target(&self) -> Result<()> {
        let servers = join_all((0..self.0.servers.len()).map(|url| self.server(url))).await;
        let mut errors = servers.into_iter().filter_map(Result::err).chain(self.other_shards().await.err());
        errors.find(|error| !error.is_transient()).map_or(Ok(()), Err)
    }

    fn unanswered(&self, url: usize, error: reqwest::Error) -> Error {
        let cause = chain(&error.without_url());
        let fault = if cause.contains("certificate") { Fault::Untrusted } else { Fault::Unreachable };
        Error::new(fault, format!("{}: {cause}", self.0.target.urls[url].origin().ascii_serialization()))
    }

    async fn post(&self, url: usize, request: &Request<'_>) -> reqwest::Result<Result<Bytes>> {
        let Inner { http, target, servers, .. } = &*self.0;
        let of_server = servers[url].get().into_iter().flat_map(Server::settings);
        let mut url = target.urls[url].clone();
        url.query_pairs_mut().extend_pairs(SETTINGS).extend_pairs(of_server).extend_pairs(request.settings);
        let mut pieces = vec![Bytes::copy_from_slice(request.sql.as_bytes())];
        // The server buffers this much of the body before it parses, so it must not cover the data.
        url.query_pairs_mut().append_pair("max_query_size", &(request.sql.len() + SPARE_QUERY_SIZE).to_string());
        let remote = !is_loopback(&url);
        let mut post = http.post(url).basic_auth(&target.user, Some(&target.password)).timeout(request.timeout);
        if let Some(data) = request.data {
            pieces.push(Bytes::from_static(b"\n"));
            pieces.extend_from_slice(data);
            let plain = pieces.clone();
            if remote && let Ok(Ok(packed)) = tokio::task::spawn_blocking(move || compress(&plain)).await {
                pieces = vec![packed];
                post = post.header(header::CONTENT_ENCODING, "zstd");
            }
        }
        let length: usize = pieces.iter().map(Bytes::len).sum();
        let body = Body::wrap_stream(futures_util::stream::iter(pieces.into_iter().map(Ok::<_, !>)));
        let reply = post.header(header::CONTENT_LENGTH, length).body(body).send().await?;
        let status = reply.status();
        let code = reply.headers().get("X-ClickHouse-Exception-Code").and_then(|code| code.to_str().ok()?.parse().ok());
        let body = reply.bytes().await?;
        Ok(match code {
            Some(code) => Err(Error::from_server(code, &String::from_utf8_lossy(&body))),
            None if status.is_success() => Ok(body),
            None if status.is_server_error() || status.as_u16() == 429 => {
                Err(Error::new(Fault::Unreachable, format!("a proxy answered {status}")))
            }
            None => Err(Error::new(Fault::Denied, format!("the answer was {status}; is that ClickHouse's HTTP port?"))),
        })
    }

    /// The release, such as `(26, 7)`.
    pub async fn version(&self) -> Result<(u32, u32)> {
        let sql = "WITH splitByChar('.', version()) AS v SELECT toUInt32(v[1]), toUInt32(v[2])";
        Ok(self.fetch(sql).await?.pop().unwrap_or_default())
    }
}

fn rows<T: DeserializeOwned>(body: &[u8]) -> Result<Vec<T>> {
    let rows = serde_json::Deserializer::from_slice(body).into_iter().collect::<Result<_, _>>();
    rows.map_err(|error| Error::new(Fault::Unreachable, format!("its reply is not what was asked for: {error}")))
}

fn compress(pieces: &[Bytes]) -> std::io::Result<Bytes> {
    let mut encoder = zstd::Encoder::new(Vec::new(), 1)?;
    for piece in pieces {
        encoder.write_all(piece)?;
    }
    encoder.finish().map(Bytes::from)
}

/// The innermost cause: the outer ones only say that a request failed.
fn chain(error: &reqwest::Error) -> String {
    std::iter::successors(error.source(), |&cause| cause.source())
        .last()
        .map_or_else(|| error.to_string(), ToString::to_string)
}
