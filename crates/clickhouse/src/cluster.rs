//! Reaching all servers of a cluster, and finding the tables behind a Distributed one.
//!
//! On shards, a mirror's name is that of a Distributed table, its *front*. The rows are in local tables of a random name
//! that never changes. So an exchange or a rename moves only the front, and cannot leave the shards at odds. Without
//! Keeper the first shard's fronts are the ones that count, and the other servers get copies for their readers.

use std::time::{Duration, Instant};

use binhouse_model::schema::TableName;

use crate::catalog::Label;
use crate::client::Client;
use crate::error::{Error, Fault, Result};
use crate::mirror::is_table;
use crate::sql::{clause, quote_name, quote_table, quote_text, split_list};
use crate::topology::{QUORUM, Topology};

pub(crate) const LOCAL_PREFIX: &str = "_binhouse_shard_";
const REPLICAS_PATIENCE: Duration = Duration::from_secs(30);

/// Where a table's rows are.
pub(crate) struct Storage {
    pub table: TableName,
    /// Rows for which this expression is equal are on one shard.
    pub slot: Option<String>,
}

impl Client {
    pub(crate) async fn storage(&self, name: &TableName) -> Result<Storage> {
        let itself = || Storage { table: name.clone(), slot: None };
        let Some(cluster) = self.topology().await?.sharded() else { return Ok(itself()) };
        let sql = format!(
            "SELECT engine_full FROM system.tables WHERE {} AND engine = 'Distributed'",
            is_table(name, "name")
        );
        let engine = self.fetch::<(String,)>(&sql).await?.pop().unwrap_or_default().0;
        let [_, database, table, key] = split_list(clause(&engine, "(", &[")"]).unwrap_or_default())[..] else {
            return Ok(itself());
        };
        let names = self.fetch::<(String, String)>(&format!("SELECT {database}, {table}")).await?.pop();
        let slots: u64 = cluster.shards.iter().copied().map(u64::from).sum();
        Ok(match names.filter(|(_, table)| table.starts_with(LOCAL_PREFIX)) {
            Some((database, table)) => {
                Storage { table: TableName { database, table }, slot: Some(format!("{key} % {slots}")) }
            }
            None => itself(),
        })
    }

    /// The ON CLUSTER clause, where statements in this database need one.
    pub(crate) async fn on_cluster(&self, database: &str) -> Result<String> {
        let Some(cluster) = self.topology().await?.cluster().filter(|cluster| cluster.keeper) else {
            return Ok(String::new());
        };
        let sql =
            format!("SELECT 1 FROM system.databases WHERE name = {} AND engine = 'Replicated'", quote_text(database));
        let replicates = !self.fetch::<(u8,)>(&sql).await?.is_empty();
        Ok(if replicates { String::new() } else { format!(" ON CLUSTER {}", quote_name(&cluster.name)) })
    }

    /// Runs a statement on a front or an unsharded table. `statement` is given the ON CLUSTER clause.
    pub(crate) async fn define(&self, database: &str, statement: impl Fn(&str) -> String) -> Result<()> {
        // A server that missed a statement would take rows into a table of the old shape when it returns.
        if self.topology().await?.cluster().is_some() {
            self.fetch::<(u8,)>(&format!("SELECT dummy FROM {}", self.of_all_servers("one").await?)).await?;
        }
        self.execute(&statement(&self.on_cluster(database).await?)).await
    }

    /// Runs a statement on every server. The first shard comes last: what is seen there is so everywhere.
    pub(crate) async fn define_everywhere(&self, database: &str, statement: impl Fn(&str) -> String) -> Result<()> {
        for url in self.other_shards().await? {
            self.execute_at(url, &statement("")).await?;
        }
        self.define(database, statement).await
    }

    /// Makes the other servers' copies of a front the same as the first shard's, which may be gone.
    pub(crate) async fn publish(&self, name: &TableName) -> Result<()> {
        let query = format!("SELECT create_table_query, comment FROM system.tables WHERE {}", is_table(name, "name"));
        for url in self.other_shards().await? {
            let front = self.fetch::<(String, String)>(&query).await?.pop();
            let copy = self.ask::<(String, String)>(url, &query).await?.pop();
            if front == copy || front.iter().chain(&copy).any(|(_, comment)| Label::parse(comment).is_none()) {
                continue;
            }
            let statement = match front {
                Some((create, _)) => create.replacen("CREATE", "CREATE OR REPLACE", 1),
                None => format!("DROP TABLE IF EXISTS {}", quote_table(name)),
            };
            self.execute_at(url, &statement).await?;
        }
        Ok(())
    }

    /// A system table's rows from all servers.
    pub(crate) async fn of_all_servers(&self, table: &str) -> Result<String> {
        Ok(match self.topology().await? {
            Topology::Cluster(cluster) => format!("clusterAllReplicas({}, system.{table})", quote_text(&cluster.name)),
            Topology::Cloud => format!("clusterAllReplicas('default', system.{table})"),
            Topology::Single => format!("system.{table}"),
        })
    }

    /// Returns once each replica that answers has all rows that any has now, and enough of them answer. Call it before
    /// a read that decides a write: it may go to any replica, and what it finds must outlive that one.
    pub(crate) async fn await_replicas(&self, name: &TableName) -> Result<()> {
        if !self.topology().await?.has_keeper() {
            return Ok(());
        }
        let (now,): (u32,) = self.fetch("SELECT toUnixTimestamp(now())").await?.pop().unwrap_or_default();
        let current = format!(
            "NOT is_readonly AND (log_pointer > log_max_index OR log_max_index = 0) \
             AND (inserts_in_queue = 0 OR toUnixTimestamp(inserts_oldest_time) > {now})"
        );
        let sql = format!(
            "SELECT 1 FROM {} WHERE {} GROUP BY zookeeper_path HAVING count() < {QUORUM} OR NOT min({current}) \
             SETTINGS skip_unavailable_shards = 1",
            self.of_all_servers("replicas").await?,
            is_table(&self.storage(name).await?.table, "table"),
        );
        let began = Instant::now();
        while !self.fetch::<(u8,)>(&sql).await?.is_empty() {
            if began.elapsed() > REPLICAS_PATIENCE {
                return Err(Error::new(Fault::Overloaded, format!("replicas of {name} are down or behind")));
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        Ok(())
    }
}
