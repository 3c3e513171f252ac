//! From binlog events to column blocks: transactions, the offset that gives versions, and the batch being gathered.

mod images;
mod route;
mod rows;
mod xa;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use binhouse_clickhouse::Commit;
use binhouse_model::gtid::Gtid;
use binhouse_model::schema::TableName;
use binhouse_model::version::Offset;
use binhouse_mysql::{Event, LogPosition, Rows, Statement};
use images::Scratch;
use route::{Mapping, Sink};
use rustc_hash::FxHashMap;
use xa::Held;

use crate::cascade::{Graph, Inquiry, Leads, MOST_ROWS};
use crate::context::Context;
use crate::error::Result;
use crate::mend::Stamp;
use crate::state::{LastTransaction, Position, Prepared, Tables, Trouble};
use crate::write::{Batch, Mark, Outgoing};

/// The first release that logs the rows which a foreign key changes.
const LOGS_CASCADES_SINCE: u32 = 90_600;
const MOST_MAPPINGS: usize = 20_000;

pub(crate) struct Stream {
    context: Arc<Context>,
    /// The last boundary between transactions.
    pub cursor: Mark,
    transaction: Option<Transaction>,
    /// Of the open transaction, else of the last one.
    commit: Commit,
    /// Past the last row that was read.
    offset: Offset,
    mappings: FxHashMap<u64, Mapping>,
    graph: Option<(u64, Arc<Graph>)>,
    sinks: Vec<Sink>,
    leads: Leads,
    /// Of the rows in `sinks`, roughly.
    bytes: usize,
    since: Option<Instant>,
    prepared: HashMap<String, Held>,
    /// The ids of the tables that the open transaction wrote.
    written: Vec<u64>,
    scratch: Scratch,
    /// Row changes read for mirrored tables.
    pub changes: u64,
}

struct Transaction {
    gtid: Gtid,
    committed_at: u64,
    server_version: u32,
    /// It is part of the checkpoint, and was asked for again.
    repeated: bool,
    xa: Option<Held>,
    /// The id of the prepared transaction that this one commits or rolls back.
    settles: Option<String>,
}

/// What the session must do about an event.
pub(crate) enum Step<'a> {
    Continue,
    /// A transaction has ended.
    Boundary,
    Statement(Statement<'a>),
    /// The server's history is not the one that was mirrored.
    Diverged,
}

impl Stream {
    pub fn new(context: Arc<Context>, position: Position) -> Self {
        Self {
            context,
            commit: Commit { gtid: String::new(), micros: position.committed_at },
            offset: position.offset,
            cursor: Mark { position, log: LogPosition::default() },
            transaction: None,
            mappings: FxHashMap::default(),
            graph: None,
            sinks: Vec::new(),
            leads: Leads::default(),
            bytes: 0,
            since: None,
            prepared: HashMap::new(),
            written: Vec::new(),
            scratch: Scratch::default(),
            changes: 0,
        }
    }

    pub async fn accept<'a>(&mut self, event: Event<'a>, tables: &mut Tables) -> Result<Step<'a>> {
        let (repeated, xa) = self.transaction.as_mut().map_or((false, None), |open| (open.repeated, open.xa.as_mut()));
        match (event, xa) {
            (Event::Begin { gtid, committed_at, server_version }, _) => {
                return Ok(self.begin(gtid, committed_at, server_version));
            }
            (Event::Anonymous, _) => {
                let remedy = "Run SET PERSIST gtid_mode = ON on the source, and `binhouse resync --all`.";
                return Err(crate::Error::usage("the binlog holds a transaction without a GTID", remedy));
            }
            (Event::XaStart, _) => self.transaction.iter_mut().for_each(|open| open.xa = Some(Held::default())),
            (event @ (Event::TableMap { .. } | Event::Rows(_) | Event::Statement(_) | Event::Undone), Some(held)) => {
                let room = (self.context.settings.tuning.memory / 8)
                    .saturating_sub(self.prepared.values().map(Held::size).sum());
                held.hold(&event, room);
            }
            (Event::XaPrepare { xid }, _) => return Ok(self.prepare(xid)),
            (Event::Commit, _) => return self.end(tables).await,
            (Event::Heartbeat, _) => {}
            (Event::Incident, _) => doubt_all(tables, "the source reports that it lost events"),
            _ if repeated => {}
            (Event::TableMap { id, body }, _) => self.map(id, body),
            (Event::Rows(rows), _) => self.rows(rows, tables).await?,
            (Event::Statement(statement), _) => return Ok(Step::Statement(statement)),
            (Event::Undone, _) => {
                let written: Vec<_> = self.written.iter().filter_map(|id| self.mappings.get(id)?.table()).collect();
                self.doubt_with_descendants(&written, "the binlog holds rows that were rolled back", tables);
            }
            (Event::XaCommit { xid }, _) => {
                let bytes = self.cursor.position.prepared.get(&xid).map_or(0, |prepared| prepared.bytes);
                let held = self.prepared.remove(&xid);
                self.release(held, bytes, tables).await?;
                self.settle(xid);
            }
            (Event::XaRollback { xid }, _) => {
                self.prepared.remove(&xid);
                self.settle(xid);
            }
        }
        Ok(Step::Continue)
    }

    fn begin<'a>(&mut self, gtid: Gtid, committed_at: u64, server_version: u32) -> Step<'a> {
        let position = &mut self.cursor.position;
        if let Some(last) = position.last.as_mut().filter(|last| last.gtid == gtid)
            && *last.committed_at.get_or_insert(committed_at) != committed_at
        {
            return Step::Diverged;
        }
        let repeated = position.gtids.contains(gtid);
        if !repeated {
            // Its text is made only if a table needs it.
            self.commit.gtid.clear();
            self.commit.micros = committed_at;
        }
        self.transaction = Some(Transaction { gtid, committed_at, server_version, repeated, xa: None, settles: None });
        self.written.clear();
        Step::Continue
    }

    fn settle(&mut self, xid: String) {
        if let Some(open) = &mut self.transaction {
            open.settles = Some(xid);
        }
    }

    fn prepare<'a>(&mut self, xid: String) -> Step<'a> {
        if let Some(Transaction { gtid, repeated, xa: xa @ Some(_), .. }) = &mut self.transaction {
            let held = xa.take().unwrap_or_default();
            let prepared = &mut self.cursor.position.prepared;
            if !*repeated {
                prepared.insert(xid.clone(), Prepared { gtid: *gtid, bytes: held.row_bytes });
            }
            if prepared.contains_key(&xid) {
                self.prepared.insert(xid, held);
            }
        }
        self.close()
    }

    async fn end<'a>(&mut self, tables: &mut Tables) -> Result<Step<'a>> {
        if let Some(held) = self.transaction.as_mut().filter(|open| !open.repeated).and_then(|open| open.xa.take()) {
            let bytes = held.row_bytes;
            self.release(Some(held), bytes, tables).await?;
        }
        Ok(self.close())
    }

    /// Each transaction counts as a byte, so that no two boundaries share an offset.
    fn close<'a>(&mut self) -> Step<'a> {
        if let Some(Transaction { gtid, committed_at, repeated: false, settles, .. }) = self.transaction.take() {
            self.offset = self.offset.plus(1);
            let position = &mut self.cursor.position;
            position.gtids.insert(gtid);
            position.offset = self.offset;
            position.last = Some(LastTransaction { gtid, committed_at: Some(committed_at) });
            position.committed_at = position.committed_at.max(committed_at);
            if let Some(xid) = settles {
                position.prepared.remove(&xid);
            }
        }
        if self.mappings.len() > MOST_MAPPINGS {
            self.mappings.clear();
        }
        Step::Boundary
    }

    fn map(&mut self, id: u64, body: &[u8]) {
        if self.mappings.get(&id).is_none_or(|mapping| mapping.body != body) {
            self.mappings.insert(id, Mapping::new(body));
        }
    }

    async fn rows(&mut self, rows: Rows<'_>, tables: &mut Tables) -> Result<()> {
        if self.mappings.get(&rows.table_id).is_some_and(|mapping| mapping.revision != Some(tables.revision())) {
            Box::pin(self.route(rows.table_id, tables)).await?;
        }
        if self.written.last() != Some(&rows.table_id) && !self.written.contains(&rows.table_id) {
            self.written.push(rows.table_id);
        }
        self.decode(rows, tables);
        self.offset = self.offset.plus(rows.data.len() as u64);
        if self.leads.len() > MOST_ROWS {
            let reach: Vec<_> = std::mem::take(&mut self.leads).reach(&self.graph(tables)).into_iter().collect();
            self.doubt_with_descendants(
                &reach,
                "one transaction changed too many rows that the binlog does not show",
                tables,
            );
        }
        Ok(())
    }

    fn doubt_with_descendants(&mut self, names: &[TableName], cause: &str, tables: &mut Tables) {
        let graph = self.graph(tables);
        for name in names.iter().flat_map(|name| graph.descendants(name).into_iter().chain([name.clone()])) {
            tables.suffer(&name, Trouble::Doubt(cause.into()));
        }
    }

    pub fn graph(&mut self, tables: &Tables) -> Arc<Graph> {
        self.graph.take_if(|(revision, _)| *revision != tables.revision());
        self.graph.get_or_insert_with(|| (tables.revision(), Arc::new(Graph::of(tables)))).1.clone()
    }

    fn hides_cascades(&self) -> bool {
        let version = self.transaction.as_ref().map_or(0, |open| open.server_version);
        !self.context.source.facts.logs_cascades || version < LOGS_CASCADES_SINCE
    }

    pub fn is_between_transactions(&self) -> bool {
        self.transaction.is_none()
    }

    pub fn gtid(&self) -> Option<Gtid> {
        self.transaction.as_ref().map(|open| open.gtid)
    }

    pub fn server_version(&self) -> u32 {
        self.transaction.as_ref().map_or(0, |open| open.server_version)
    }

    /// Takes an offset of its own for what is written outside the stream. A replay would not repeat that, so the
    /// checkpoint must pass it before any more rows are written.
    pub fn stamp(&mut self) -> Stamp {
        self.offset = self.offset.plus(1);
        if self.is_between_transactions() {
            self.cursor.position.offset = self.offset;
        }
        let micros = self.transaction.as_ref().map_or(self.cursor.position.committed_at, |open| open.committed_at);
        Stamp {
            offset: self.offset,
            commit: Commit { gtid: self.gtid().map(|gtid| gtid.to_string()).unwrap_or_default(), micros },
        }
    }

    /// Makes all further versions higher than this one. The same holds as for `stamp`.
    pub fn outbid(&mut self, version: u64) -> Result<()> {
        if version > self.offset.ceiling() {
            self.cursor.position.raise_epoch(version)?;
            self.offset = self.cursor.position.offset;
        }
        Ok(())
    }

    pub fn follow_up(&mut self, leads: Leads) {
        self.leads.absorb(leads);
        self.since.get_or_insert_with(Instant::now);
    }

    /// How much is gathered, with leads counted as if they were rows.
    pub fn bytes(&self) -> usize {
        self.bytes + self.leads.len() * 1024 * usize::from(self.is_between_transactions())
    }

    pub fn has_leads(&self) -> bool {
        !self.leads.is_empty()
    }

    /// When the oldest change that waits was read.
    pub fn waiting_since(&self) -> Option<Instant> {
        self.since
    }

    /// Takes all that is gathered, and the boundary that it settles. Leads wait for their transaction's end.
    pub fn cut(&mut self, tables: &Tables) -> (Batch, Option<Mark>) {
        let outgoing = |sink: &mut Sink| {
            sink.counted = 0;
            Some(Outgoing { block: sink.block.take()?, table: sink.table.clone(), mirror: sink.mirror.clone() })
        };
        let mut batch = Batch { blocks: self.sinks.iter_mut().filter_map(outgoing).collect(), inquiry: None };
        if self.is_between_transactions() && !self.leads.is_empty() {
            let position = &self.cursor.position;
            let commit = Commit {
                gtid: position.last.map(|last| last.gtid.to_string()).unwrap_or_default(),
                micros: position.committed_at,
            };
            let (gtids, stamp) = (position.gtids.clone(), Stamp { offset: position.offset, commit });
            batch.inquiry =
                Some(Inquiry { leads: std::mem::take(&mut self.leads), graph: self.graph(tables), gtids, stamp });
        }
        self.bytes = 0;
        self.since = self.since.filter(|_| !self.leads.is_empty());
        (batch, self.leads.is_empty().then(|| self.cursor.clone()))
    }

    /// Like `cut`, for DDL: it opens its transaction, so nothing has been read since the last boundary.
    pub fn cut_at_boundary(&mut self, tables: &Tables) -> (Batch, Option<Mark>) {
        let open = self.transaction.take();
        let cut = self.cut(tables);
        self.transaction = open;
        self.sinks.clear();
        self.mappings.values_mut().for_each(|mapping| mapping.revision = None);
        cut
    }
}

pub(crate) fn doubt_all(tables: &mut Tables, cause: &str) {
    for name in tables.names(|_| true) {
        tables.suffer(&name, Trouble::Doubt(cause.into()));
    }
}
