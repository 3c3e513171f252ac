//! Statements that create, change, move and drop tables.

use std::collections::BTreeMap;

use binhouse_model::schema::TableName;

use crate::catalog::Label;
use crate::client::Client;
use crate::cluster::LOCAL_PREFIX;
use crate::error::Result;
use crate::sql::{list, quote_name, quote_table, quote_text};
use crate::topology::Topology;

/// ClickHouse removes a table's merged parts about twice a minute. Above this many it takes a crowd of threads, and the
/// table's inserts stall. A busy stream leaves some 1,000; a slow disk that falls behind still gets the threads.
const SERIAL_REMOVAL: (&str, &str) = ("concurrent_part_removal_threshold", "2000");

/// A table to create.
pub(crate) struct Blueprint {
    pub name: TableName,
    /// Others may create it at the same time.
    pub if_missing: bool,
    pub columns: Vec<String>,
    pub indexes: Vec<String>,
    /// An engine of one server, and its arguments.
    pub engine: (&'static str, &'static [&'static str]),
    /// From PARTITION BY to TTL.
    pub clauses: String,
    pub settings: BTreeMap<String, String>,
    pub comment: String,
    /// The columns that decide a row's shard. With none, the table is the same on all servers.
    pub shard_by: Vec<String>,
}

impl Blueprint {
    /// All of CREATE TABLE that follows the name. `on` is the ON CLUSTER clause.
    pub fn definition(&self, topology: &Topology, on: &str) -> String {
        let value = |text: &str| if text.parse::<i128>().is_ok() { text.to_owned() } else { quote_text(text) };
        let mut settings = BTreeMap::from_iter((*topology != Topology::Cloud).then_some(SERIAL_REMOVAL));
        settings.extend(self.settings.iter().map(|(setting, text)| (setting.as_str(), text.as_str())));
        format!(
            "(\n    {}\n) ENGINE = {}\n{}\nSETTINGS {}\nCOMMENT {}",
            [&self.columns[..], &self.indexes].concat().join(",\n    "),
            self.engine(topology, on),
            self.clauses,
            list(settings.iter().map(|(setting, text)| format!("{setting} = {}", value(text)))),
            self.comment,
        )
    }

    fn engine(&self, topology: &Topology, on: &str) -> String {
        let (engine, arguments) = self.engine;
        let whole = self.shard_by.is_empty();
        if !topology.cluster().is_some_and(|cluster| cluster.replicated || cluster.keeper && whole) {
            return format!("{engine}({})", list(arguments));
        }
        // The path has no name in it, since tables are renamed and exchanged.
        let place: &[&str] = match topology.sharded() {
            // A Replicated database chooses the path.
            _ if on.is_empty() => &[],
            None => &["'/clickhouse/binhouse/{uuid}'", "'{replica}'"],
            Some(_) if whole => &["'/clickhouse/binhouse/{uuid}'", "'{shard}-{replica}'"],
            Some(_) => &["'/clickhouse/binhouse/{uuid}/{shard}'", "'{replica}'"],
        };
        format!("Replicated{engine}({})", list(place.iter().chain(arguments)))
    }

    fn is_sharded(&self, topology: &Topology) -> bool {
        topology.sharded().is_some() && !self.shard_by.is_empty()
    }

    /// Creates what stands under the table's name. On shards, that is the front of `local`.
    fn statement(&self, topology: &Topology, on: &str, local: &TableName) -> String {
        let definition = match topology.cluster().filter(|_| self.is_sharded(topology)) {
            None => self.definition(topology, on),
            // Text hashes alike in a wider type, which a shared table may have.
            Some(cluster) => format!(
                "(\n    {}\n) ENGINE = Distributed({}, cityHash64({}))\nCOMMENT {}",
                self.columns.join(",\n    "),
                list([&cluster.name, &local.database, &local.table].map(|name| quote_text(name))),
                list(self.shard_by.iter().map(|column| format!("toString({column})"))),
                self.comment,
            ),
        };
        let if_missing = if self.if_missing { "IF NOT EXISTS " } else { "" };
        format!("CREATE TABLE {if_missing}{}{on} {definition}", quote_table(&self.name))
    }

    fn local_statement(&self, topology: &Topology, on: &str, local: &TableName) -> String {
        format!("CREATE TABLE IF NOT EXISTS {}{on} {}", quote_table(local), self.definition(topology, on))
    }

    fn new_local(&self) -> TableName {
        TableName::new(&self.name.database, format!("{LOCAL_PREFIX}{:016x}", fastrand::u64(..)))
    }
}

impl Client {
    /// What `create` would run.
    pub(crate) async fn preview(&self, table: &Blueprint) -> Result<String> {
        let (topology, on) = (self.topology().await?, self.on_cluster(&table.name.database).await?);
        let local = table.new_local();
        let mut statements = vec![table.statement(topology, &on, &local)];
        statements.extend(table.is_sharded(topology).then(|| table.local_statement(topology, &on, &local)));
        Ok(statements.join(";\n"))
    }

    /// The front comes first, so that no local table is ever without one, and rivals agree on the local name.
    pub(crate) async fn create(&self, table: &Blueprint) -> Result<()> {
        let (topology, database, local) = (self.topology().await?, &table.name.database, table.new_local());
        self.create_database(database).await?;
        self.define(database, |on| table.statement(topology, on, &local)).await?;
        let local = self.storage(&table.name).await?.table;
        if local != table.name {
            self.define_everywhere(&local.database, |on| table.local_statement(topology, on, &local)).await?;
        }
        Ok(())
    }

    /// Adds, drops, renames or retypes columns.
    pub(crate) async fn alter_columns(&self, name: &TableName, clauses: &[String]) -> Result<()> {
        if clauses.is_empty() {
            return Ok(());
        }
        if self.storage(name).await?.table != *name {
            self.define(&name.database, |on| format!("ALTER TABLE {}{on} {}", quote_table(name), list(clauses)))
                .await?;
        }
        self.alter_storage(name, &list(clauses)).await
    }

    /// Changes indexes, settings or rows.
    pub(crate) async fn alter_storage(&self, name: &TableName, clause: &str) -> Result<()> {
        self.define_storage(name, "ALTER TABLE", clause).await
    }

    pub(crate) async fn truncate(&self, name: &TableName) -> Result<()> {
        self.define_storage(name, "TRUNCATE TABLE", "").await
    }

    async fn define_storage(&self, name: &TableName, verb: &str, rest: &str) -> Result<()> {
        let table = self.storage(name).await?.table;
        self.define_everywhere(&table.database, |on| format!("{verb} {}{on} {rest}", quote_table(&table))).await
    }

    pub async fn create_database(&self, database: &str) -> Result<()> {
        let name = quote_name(database);
        self.define_everywhere(database, |on| format!("CREATE DATABASE IF NOT EXISTS {name}{on}")).await
    }

    pub async fn drop_database_if_empty(&self, database: &str) -> Result<()> {
        let (tables, name) = (self.of_all_servers("tables").await?, quote_name(database));
        let sql = format!("SELECT 1 FROM {tables} WHERE database = {} LIMIT 1", quote_text(database));
        if self.fetch::<(u8,)>(&sql).await?.is_empty() {
            self.define_everywhere(database, |on| format!("DROP DATABASE IF EXISTS {name}{on}")).await?;
        }
        Ok(())
    }

    /// Both tables keep answering throughout, and a materialized view stays with the name.
    pub async fn exchange(&self, a: &TableName, b: &TableName) -> Result<()> {
        self.define(&a.database, |on| format!("EXCHANGE TABLES {} AND {}{on}", quote_table(a), quote_table(b))).await?;
        self.publish(b).await
    }

    pub async fn rename(&self, from: &TableName, to: &TableName) -> Result<()> {
        self.create_database(&to.database).await?;
        self.define(&from.database, |on| format!("RENAME TABLE {} TO {}{on}", quote_table(from), quote_table(to))).await
    }

    /// The caller has made sure that the table is ours. ClickHouse deletes its files later: waiting for that, and so for
    /// the queries that still read it, would hold up the stream.
    pub async fn drop_table(&self, name: &TableName) -> Result<()> {
        if self.storage(name).await?.table != *name {
            self.define_storage(name, "DROP TABLE IF EXISTS", "").await?;
        }
        self.define(&name.database, |on| format!("DROP TABLE IF EXISTS {}{on}", quote_table(name))).await?;
        self.publish(name).await
    }

    pub async fn drop_view_if_vacant(&self, name: &TableName) -> Result<()> {
        match self.standing(name).await? {
            Some(_) => Ok(()),
            None => self.drop_view(name).await,
        }
    }

    /// Drops what led readers to a table that is gone: its `_current` view, if it is ours, and copies of its front.
    pub async fn drop_view(&self, name: &TableName) -> Result<()> {
        let view = crate::Mirror::view_name(name);
        if self.standing(&view).await?.is_some_and(|view| view.has_id(Label::VIEW)) {
            let quoted = quote_table(&view);
            self.define_everywhere(&view.database, |on| format!("DROP VIEW IF EXISTS {quoted}{on}")).await?;
        }
        self.publish(name).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_are_removed_serially_unless_the_config_or_the_cloud_decides() {
        let settings = |topology: Topology, configured: &[(&str, &str)]| {
            let table = Blueprint {
                name: TableName::new("shop", "orders"),
                if_missing: false,
                columns: Vec::new(),
                indexes: Vec::new(),
                engine: ("MergeTree", &[]),
                clauses: String::new(),
                settings: configured.iter().map(|&(name, value)| (name.into(), value.into())).collect(),
                comment: String::new(),
                shard_by: Vec::new(),
            };
            crate::sql::clause(&table.definition(&topology, ""), "SETTINGS", &["COMMENT"]).map(String::from).unwrap()
        };
        assert_eq!(settings(Topology::Single, &[]), "concurrent_part_removal_threshold = 2000");
        assert_eq!(settings(Topology::Single, &[(SERIAL_REMOVAL.0, "5")]), "concurrent_part_removal_threshold = 5");
        assert_eq!(settings(Topology::Cloud, &[("index_granularity", "8")]), "index_granularity = 8");
    }
}
