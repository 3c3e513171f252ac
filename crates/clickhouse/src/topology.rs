//! Whether the target is one server or a cluster, and what that asks of each statement.
//!
//! The first run decides, and writes the answer into the state table's comment. Later runs must find the same: under
//! other shards a row's versions would not meet, and on another server the checkpoint would speak of other tables.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::client::Client;
use crate::error::{Error, Fault, Result};

/// An insert counts once this many replicas have it.
pub(crate) const QUORUM: usize = 2;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Topology {
    Single,
    /// It replicates plain engines and statements by itself.
    Cloud,
    Cluster(Cluster),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Cluster {
    pub name: String,
    /// Each shard's weight.
    pub shards: Vec<u32>,
    /// Each shard has several replicas.
    pub replicated: bool,
    /// Without Keeper there is no ON CLUSTER, and the first shard alone holds the state.
    pub keeper: bool,
}

/// What answers at one URL.
#[derive(Clone, Debug)]
pub(crate) struct Server {
    pub topology: Topology,
    /// Its shard, from 1.
    pub shard: u32,
    /// Since 26.2, `deduplicate_insert` overrides `insert_deduplicate`. Older servers refuse a request that names it.
    has_deduplicate_insert: bool,
    identity: String,
}

/// A row of `system.clusters`.
#[derive(Clone, Debug, Deserialize)]
struct Member {
    cluster: String,
    shard: u32,
    weight: u32,
    address: String,
    internal_replication: bool,
    is_local: bool,
}

impl Topology {
    pub fn cluster(&self) -> Option<&Cluster> {
        if let Self::Cluster(cluster) = self { Some(cluster) } else { None }
    }

    pub fn sharded(&self) -> Option<&Cluster> {
        self.cluster().filter(|cluster| cluster.shards.len() > 1)
    }

    pub fn has_keeper(&self) -> bool {
        self.cluster().is_some_and(|cluster| cluster.keeper)
    }

    fn settings(&self) -> Vec<(&'static str, String)> {
        let mut settings = match self {
            Self::Single => Vec::new(),
            Self::Cloud => vec![("select_sequential_consistency", "1")],
            Self::Cluster(_) => vec![
                // By default a Distributed table acknowledges rows that it has only queued.
                ("distributed_foreground_insert", "1"),
                ("skip_unavailable_shards", "0"),
                // It would leave rows on their shard, whatever the new table's sharding key says.
                ("parallel_distributed_insert_select", "0"),
                ("distributed_ddl_output_mode", "none"),
                ("distributed_ddl_task_timeout", "180"),
            ],
        };
        settings.extend(self.has_keeper().then_some(("insert_quorum_timeout", "10000")));
        let quorum = self.has_keeper().then(|| ("insert_quorum", QUORUM.to_string()));
        settings.into_iter().map(|(name, value)| (name, value.to_owned())).chain(quorum).collect()
    }

    /// The state table's comment.
    pub fn record(&self) -> String {
        self.cluster().map(|cluster| serde_json::json!(cluster).to_string()).unwrap_or_default()
    }
}

impl Server {
    pub async fn discover(client: &Client, url: usize, configured: Option<&str>) -> Result<Self> {
        let sql = "SELECT concat(toString(serverUUID()), (SELECT toString(any(uuid)) FROM system.databases WHERE name = 'default')), \
                   toBool(getSetting('cloud_mode')), toBool(getSettingOrDefault('deduplicate_insert', '') != ''), \
                   (SELECT groupArray(comment) FROM system.tables WHERE database = '_binhouse' AND name = 'state')";
        let (identity, cloud, has_deduplicate_insert, mut comments): (String, bool, bool, Vec<String>) =
            client.ask(url, sql).await?.pop().unwrap_or_default();
        let alone = |topology| Ok(Self { topology, shard: 1, has_deduplicate_insert, identity: identity.clone() });
        let recorded = comments.pop().map(|comment| serde_json::from_str::<Cluster>(&comment).ok());
        let named = configured.or(recorded.iter().flatten().next().map(|cluster| cluster.name.as_str()));
        if cloud {
            return alone(Topology::Cloud);
        } else if named.is_none() && recorded.is_some() {
            return alone(Topology::Single);
        }
        let sql = "SELECT cluster, shard_num, shard_weight, concat(host_name, ':', toString(port)), \
                   toBool(internal_replication), toBool(is_local) FROM system.clusters ORDER BY cluster, shard_num, replica_num";
        let members: Vec<Member> = match client.ask(url, sql).await {
            // `check` names the grant.
            Err(error) if error.fault() == Fault::Denied && named.is_none() => Vec::new(),
            members => members?,
        };
        let mut clusters = BTreeMap::<&str, Vec<&Member>>::new();
        members.iter().for_each(|member| clusters.entry(&member.cluster).or_default().push(member));
        clusters.retain(|_, members| members.iter().any(|member| member.is_local));
        let keeper = clusters.values().any(|members| members.len() > 1)
            && optional(client.ask::<(u8,)>(url, "SELECT 1 FROM system.zookeeper_connection LIMIT 1").await)?.is_some();
        let name = match named {
            Some(name) => Some(name.to_owned()),
            None if keeper => {
                let own = optional(client.ask::<(String,)>(url, "SELECT getMacro('cluster')").await)?;
                Some(choose(&clusters, own.map(|(name,)| name))?)
            }
            None => None,
        };
        let Some(name) = name else { return alone(Topology::Single) };
        let members = clusters.get(name.as_str());
        let members = members.ok_or_else(|| misfit(format!("the server is in no cluster named {name:?}")))?;
        let cluster = Cluster::of(&name, members, keeper)?;
        if let Some(recorded) = recorded.filter(|recorded| *recorded != cluster) {
            let [was, is] = [recorded, cluster].map(|cluster| cluster.map_or("one server".into(), |it| it.to_string()));
            return Err(misfit(format!("_binhouse.state and the mirrors were made for {was}, but the target is {is}")));
        }
        let shard = members.iter().find(|member| member.is_local).map_or(1, |member| member.shard);
        Ok(Self {
            topology: cluster.map_or(Topology::Single, Topology::Cluster),
            shard,
            has_deduplicate_insert,
            identity,
        })
    }

    /// Sent with every request.
    pub fn settings(&self) -> impl Iterator<Item = (&'static str, String)> {
        let of_release = self.has_deduplicate_insert.then(|| ("deduplicate_insert", "disable".to_owned()));
        self.topology.settings().into_iter().chain(of_release)
    }

    /// Whether what was written through one can be read through the other.
    pub fn is_peer_of(&self, other: &Self) -> bool {
        self.topology == other.topology && (self.topology != Topology::Single || self.identity == other.identity)
    }

    pub fn holds_state(&self) -> bool {
        self.shard == 1 || self.topology.has_keeper()
    }
}

impl Cluster {
    /// None for a cluster of one server.
    fn of(name: &str, members: &[&Member], keeper: bool) -> Result<Option<Self>> {
        let shards: Vec<_> = members.chunk_by(|a, b| a.shard == b.shard).collect();
        let replicated = shards.iter().any(|replicas| replicas.len() > 1);
        let fault = match () {
            () if replicated && !keeper => "has replicas, but the server has no connection to Keeper",
            () if replicated && shards.iter().any(|replicas| replicas.len() < QUORUM) => {
                "has replicas for only some of its shards"
            }
            () if replicated && shards.len() > 1 && members.iter().any(|member| !member.internal_replication) => {
                "lacks internal_replication, so rows would be written once for each replica"
            }
            () => {
                let shards = shards.iter().map(|replicas| replicas[0].weight).collect();
                return Ok((members.len() > 1).then(|| Self { name: name.into(), shards, replicated, keeper }));
            }
        };
        Err(misfit(format!("the cluster {name:?} {fault}")))
    }
}

impl std::fmt::Display for Cluster {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let [replicas, keeper] = [self.replicated, self.keeper].map(|has| if has { "with" } else { "without" });
        let Self { name, shards, .. } = self;
        write!(f, "the cluster {name:?} (shard weights {shards:?}, {replicas} replicas, {keeper} Keeper)")
    }
}

/// The cluster that the macro `cluster` names, or else the only one that spans servers.
fn choose(clusters: &BTreeMap<&str, Vec<&Member>>, own: Option<String>) -> Result<String> {
    if let Some(own) = own.filter(|own| clusters.contains_key(own.as_str())) {
        return Ok(own);
    }
    let mut layouts = BTreeMap::new();
    for (&name, members) in clusters.iter().filter(|(_, members)| members.len() > 1) {
        layouts.entry(Vec::from_iter(members.iter().map(|member| (member.shard, &member.address)))).or_insert(name);
    }
    match Vec::from_iter(layouts.into_values())[..] {
        [name] => Ok(name.into()),
        ref names => Err(misfit(format!("the server is in several clusters: {}", names.join(", ")))),
    }
}

/// The first row, where the server may not know what was asked for.
fn optional<T>(rows: Result<Vec<T>>) -> Result<Option<T>> {
    match rows {
        Err(error) if matches!(error.fault(), Fault::MissingTable | Fault::Refused) => Ok(None),
        rows => Ok(rows?.pop()),
    }
}

pub(crate) fn misfit(why: impl Into<String>) -> Error {
    Error::new(Fault::Topology, why)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn members(shards: &[u32], internal_replication: bool) -> Vec<Member> {
        let member = |(at, &shard): (usize, &u32)| Member {
            cluster: String::new(),
            shard,
            weight: 1,
            address: format!("ch{at}:9000"),
            internal_replication,
            is_local: at == 0,
        };
        shards.iter().enumerate().map(member).collect()
    }

    #[test]
    fn a_cluster_that_could_lose_or_double_rows_is_refused() {
        let judge = |shards: &[u32], internal, keeper| {
            Cluster::of("c", &Vec::from_iter(&members(shards, internal)), keeper).map_err(|error| error.to_string())
        };
        assert_eq!(judge(&[1], false, true), Ok(None));
        assert!(judge(&[1, 1], false, true).unwrap().unwrap().replicated);
        assert_eq!(judge(&[1, 1, 2, 2], true, true).unwrap().unwrap().shards, [1, 1]);
        assert!(judge(&[1, 1], true, false).unwrap_err().contains("Keeper"));
        assert!(judge(&[1, 1, 2], true, true).unwrap_err().contains("only some"));
        assert!(judge(&[1, 1, 2, 2], false, true).unwrap_err().contains("internal_replication"));
    }

    #[test]
    fn a_cluster_is_chosen_only_where_there_is_no_doubt() {
        let [alone, pair, shards] = [&[1][..], &[1, 1], &[1, 2]].map(|shards| members(shards, true));
        let named = [("default", &alone), ("main", &pair), ("same", &pair)];
        let mut clusters = BTreeMap::from(named.map(|(name, members)| (name, Vec::from_iter(members))));
        assert_eq!(choose(&clusters, None).unwrap(), "main");
        clusters.insert("spread", Vec::from_iter(&shards));
        assert!(choose(&clusters, Some("unknown".into())).unwrap_err().to_string().contains("main, spread"));
        assert_eq!(choose(&clusters, Some("spread".into())).unwrap(), "spread");
    }
}
