//! The main loop. A session is one run from a checkpoint, on one server, as the one writer.
//!
//! Whatever breaks it, the remedy is a new session, so recovery from a lost connection and from a crash is one path.
//! Between two transactions it can *pause*: write all that it has read, change tables in ClickHouse, and save.

mod alter;
mod chores;
mod ddl;
mod flushing;
mod install;
mod jobs;
mod patrol;
mod rebuild;
mod recovery;
mod rename;
mod restore;
mod start;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use binhouse_clickhouse::Store;
use binhouse_mysql::{Binlog, LogPosition};
pub(crate) use jobs::{Mending, Report, Reporter};
pub(crate) use start::{Start, start, unrelated};
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::cascade::Leads;
use crate::commands::Until;
use crate::context::Context;
use crate::error::{Error, Kind, Result};
use crate::metrics::BINLOG_BYTES;
use crate::privacy::Privacy;
use crate::state::{Checkpoint, Journal, Position, Tables};
use crate::stream::{Step, Stream};
use crate::write::{Flushed, Frontier, Pacer, Writer};

/// How long a session that ends may take to write what it has read. All of it would be read again anyway.
const PARTING_TIME: Duration = Duration::from_secs(5);

pub(crate) struct Session {
    context: Arc<Context>,
    writer: Arc<Writer>,
    store: Store,
    journal: Journal,
    tables: Tables,
    privacy: Privacy,
    stream: Stream,
    /// Where the binlog ended when the session began. No earlier session has read beyond.
    backlog_end: LogPosition,
    binlog_retention: Option<u64>,

    pacer: Pacer,
    frontier: Frontier,
    /// The durable position, for jobs that wait for it.
    progress: watch::Sender<Position>,
    flush: Option<AbortOnDropHandle<Result<Flushed>>>,
    /// Leads to pursue again once the stream has come this far.
    echoes: VecDeque<(LogPosition, Leads)>,
    save: Option<AbortOnDropHandle<Result<()>>>,
    saved: Option<(Checkpoint, Instant)>,
    /// DDL was applied, and its transaction's end must be saved at once.
    save_at_boundary: bool,
    done_requests: Vec<String>,
    /// The command was given a dump.
    defers_proof: bool,

    jobs: jobs::Jobs,
    reports: mpsc::UnboundedReceiver<jobs::Message>,
    chores: chores::Schedule,
    patrols: patrol::Patrols,
    keeper: AbortOnDropHandle<Error>,
}

/// Waits for a task, or for ever if there is none.
async fn outcome<T>(task: &mut Option<AbortOnDropHandle<Result<T>>>) -> Result<T> {
    let Some(running) = task else { return std::future::pending().await };
    let result = running.await;
    *task = None;
    result?
}

impl Session {
    pub async fn run(mut self, mut binlog: Binlog, until: Until, stop: &CancellationToken) -> Result<()> {
        let mut waiting = false;
        let result = tokio::select! {
            result = self.stream_until(&mut binlog, until, &mut waiting) => result,
            () = stop.cancelled() => Ok(()),
        };
        // Work that was cut short is left as a crash would leave it.
        if waiting {
            let _ = tokio::time::timeout(PARTING_TIME, self.part()).await;
        }
        result
    }

    /// `waiting` is true whenever the session is in order and could be saved.
    async fn stream_until(&mut self, binlog: &mut Binlog, until: Until, waiting: &mut bool) -> Result<()> {
        let bytes_read = metrics::counter!(BINLOG_BYTES);
        let mut counted = 0;
        loop {
            *waiting = false;
            let drained = self.read(binlog, waiting).await?;
            bytes_read.increment(binlog.bytes_read() - std::mem::replace(&mut counted, binlog.bytes_read()));
            let now = Instant::now();
            if self.chores.is_due(now) {
                self.do_chores().await?;
                if until == Until::CaughtUp && self.is_caught_up() {
                    return self.finish().await;
                }
            }
            let wake =
                [self.start_flush(now), self.start_save(now), Some(self.chores.next)].into_iter().flatten().min();
            let has_room = !self.is_full();
            *waiting = true;
            tokio::select! {
                biased;
                flushed = outcome(&mut self.flush) => self.flushed(flushed?),
                saved = outcome(&mut self.save) => saved?,
                Some(message) = self.reports.recv() => self.hear_all(message)?,
                lost = &mut self.keeper => return Err(lost?),
                // What is buffered is read on after a look at the other branches.
                () = tokio::task::yield_now(), if has_room && !drained => {}
                filled = binlog.fill(), if has_room && drained => filled?,
                () = tokio::time::sleep_until(wake.unwrap_or(now).into()) => {}
            }
        }
    }

    /// Reads what is buffered, and returns true if that is all. It stops early when something else must come first.
    async fn read(&mut self, binlog: &mut Binlog, in_order: &mut bool) -> Result<bool> {
        let drained = loop {
            if self.is_full() {
                break false;
            }
            let Some(event) = binlog.next().inspect_err(|_| *in_order = true)? else { break true };
            match self.stream.accept(event, &mut self.tables).await? {
                Step::Continue => {}
                Step::Statement(statement) => Box::pin(self.follow(statement)).await?,
                Step::Diverged => return Err(Box::pin(self.diverge()).await),
                Step::Boundary => {
                    self.stream.cursor.log = binlog.position();
                    if std::mem::take(&mut self.save_at_boundary) {
                        Box::pin(self.pause_and_save()).await?;
                    }
                    if self.chores.wants_boundary {
                        self.chores.hasten();
                        break false;
                    }
                }
            }
        };
        if self.stream.is_between_transactions() {
            self.stream.cursor.log = binlog.position();
        }
        Ok(drained)
    }

    fn is_caught_up(&self) -> bool {
        self.frontier.durable().log >= self.backlog_end
            && self.echoes.is_empty()
            && self.tables.iter().all(|table| table.is_settled() || self.is_deferred(table))
    }

    async fn finish(&mut self) -> Result<()> {
        self.part().await?;
        self.publish();
        let stopped: Vec<_> =
            self.tables.stopped().map(|(name, problem)| (name.to_string(), problem.clone())).collect();
        stopped_error(stopped).map_or(Ok(()), Err)
    }
}

/// The error with which a command ends when tables are stopped.
pub(crate) fn stopped_error(stopped: Vec<(String, crate::Problem)>) -> Option<Error> {
    let named = stopped
        .into_iter()
        .map(|(name, problem)| crate::Problem { cause: format!("{name} is stopped: {}", problem.cause), ..problem });
    Error::from_problems(named.collect()).map(|error| Error { kind: Kind::Unfinished, ..error })
}
