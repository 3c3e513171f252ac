//! A session with one server, and its queries.

use std::collections::HashMap;
use std::time::Duration;

use crate::login::{Session, log_in};
use crate::wire::Wire;
use crate::{Error, Host, Next, Result, ResultSet, Source, tls};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
const COM_QUIT: u8 = 0x01;
const COM_QUERY: u8 = 0x03;

/// Makes results independent of the server's defaults. Text arrives in its column's own character set, as it does in
/// the binlog. The long write timeout lets a reader stall while the target is away. MariaDB skips the comment.
const SESSION_SETUP: [&str; 2] = [
    "SET NAMES utf8mb4, character_set_results = NULL, time_zone = '+00:00', sql_mode = '', autocommit = 1, \
     sql_quote_show_create = 1, sql_select_limit = DEFAULT, net_write_timeout = 86400 \
     /*!50708 , max_execution_time = 0 */",
    "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED",
];

/// It has no default database: queries name their tables in full.
pub struct Connection {
    pub(crate) wire: Wire,
    /// Whether the last command's reply was read to its end.
    pub(crate) idle: bool,
    server_version: String,
    encrypted: bool,
}

impl Connection {
    pub async fn open(source: &Source, host: &Host) -> Result<Self> {
        let session = tokio::time::timeout(CONNECT_TIMEOUT, Box::pin(log_in(source, host, DEFAULT_TIMEOUT))).await;
        let Session { wire, server_version, encrypted } =
            session.map_err(|_| Error::Timeout(CONNECT_TIMEOUT))?.map_err(tls::explain_refusal)?;
        let mut connection = Self { wire, idle: true, server_version, encrypted };
        for statement in SESSION_SETUP {
            connection.execute(statement).await?;
        }
        Ok(connection)
    }

    pub fn server_version(&self) -> &str {
        &self.server_version
    }

    /// Major, minor and patch.
    pub fn version_number(&self) -> (u8, u8, u8) {
        mysql_common::misc::split_version(&self.server_version)
    }

    pub fn is_encrypted(&self) -> bool {
        self.encrypted
    }

    /// Sets the longest silence on any read or write.
    pub fn set_timeout(&mut self, timeout: Duration) {
        self.wire.longest_silence = timeout;
    }

    /// False after a network error, a cancelled query or a result that was not read to its end. Any further command
    /// then fails with [`Error::Closed`].
    pub fn is_reusable(&self) -> bool {
        self.idle
    }

    pub async fn execute(&mut self, sql: &str) -> Result<()> {
        self.stream(sql).await?.collect(|_| ()).await.map(drop)
    }

    pub async fn query(&mut self, sql: &str) -> Result<Vec<Vec<Option<Vec<u8>>>>> {
        self.stream(sql).await?.collect(|row| row.iter().map(|cell| cell.map(<[u8]>::to_vec)).collect()).await
    }

    /// NULL reads as the empty string.
    pub async fn query_text(&mut self, sql: &str) -> Result<Vec<Vec<String>>> {
        self.stream(sql).await?.collect(|row| row.iter().map(cell_text).collect()).await
    }

    /// Each row as a map from column name to text. NULL reads as the empty string.
    pub async fn query_named(&mut self, sql: &str) -> Result<Vec<HashMap<String, String>>> {
        let result = self.stream(sql).await?;
        let names: Vec<_> = result.columns().iter().map(|column| column.name.clone()).collect();
        result.collect(|row| names.iter().cloned().zip(row.iter().map(cell_text)).collect()).await
    }

    /// Starts a query whose rows are read as they arrive.
    pub async fn stream(&mut self, sql: &str) -> Result<ResultSet<'_>> {
        self.command(&[&[COM_QUERY], sql.as_bytes()].concat()).await?;
        ResultSet::open(self).await
    }

    pub(crate) async fn command(&mut self, command: &[u8]) -> Result<()> {
        if !std::mem::take(&mut self.idle) {
            return Err(Error::Closed);
        }
        self.wire.packets.start_command();
        self.wire.send(command).await
    }
}

impl ResultSet<'_> {
    async fn collect<T>(mut self, mut convert: impl FnMut(&[Option<&[u8]>]) -> T) -> Result<Vec<T>> {
        let mut rows = Vec::new();
        loop {
            match self.next()? {
                Next::Rows(next) => rows.extend(next.iter().map(&mut convert)),
                Next::NeedsData => self.fill().await?,
                Next::End => return Ok(rows),
            }
        }
    }
}

fn cell_text(cell: &Option<&[u8]>) -> String {
    String::from_utf8_lossy(cell.unwrap_or_default()).into_owned()
}

/// Says goodbye, so that the server does not count an aborted connection.
impl Drop for Connection {
    fn drop(&mut self) {
        if self.idle {
            self.wire.send_without_waiting(&[COM_QUIT]);
        }
    }
}
