//! Work that runs beside the stream: loads, checks and reconciliation, and what they report back.

use std::time::{Duration, Instant};

use binhouse_clickhouse::{Commit, Marker};
use binhouse_model::block::Row;
use binhouse_model::schema::TableName;
use binhouse_model::version::Origin;
use binhouse_mysql::LogPosition;
use jiff::Timestamp;
use tokio::sync::{mpsc, oneshot};
use tokio_util::task::AbortOnDropHandle;

use super::Session;
use super::patrol::Patrol;
use crate::cascade::Aftermath;
use crate::error::{Error, Result};
use crate::load::Loader;
use crate::mend::{Mender, Pair};
use crate::metrics::REPAIRED_ROWS;
use crate::state::{Doubt, Job, Position, Reconciled, Stage, Table, Trouble};
use crate::status::{Problem, Verification};
use crate::verify::{Comparison, Follower, Purpose, Tally};

/// How long a table rests before background verification looks at it.
const RECONCILE_EVERY: Duration = Duration::from_secs(10);

pub(crate) enum Report {
    Estimated(u64),
    Loaded { rows: u64, troubles: Vec<Trouble> },
    LoadedUpTo(Option<Row>),
    LoadEnded(Result<LogPosition>),
    Mend(Mending, oneshot::Sender<()>),
    Reconciled(Reconciled),
    Compared(Result<Tally>),
}

/// Rows that a comparison found different.
#[derive(Default)]
pub(crate) struct Mending {
    pub keys: Vec<Row>,
    /// For a table without a key: how many copies of a row the mirror lacks.
    pub shortfalls: Vec<(Row, i64)>,
    /// Some have a version that was never issued.
    pub raised: bool,
}

pub(super) enum Message {
    Job { table: TableName, job: u64, report: Report },
    Patrol(Result<Box<Patrol>>),
}

#[derive(Clone)]
pub(crate) struct Reporter {
    table: TableName,
    job: u64,
    messages: mpsc::UnboundedSender<Message>,
}

impl Reporter {
    /// A session that is gone has ended the job too.
    pub fn send(&self, report: Report) {
        let _ = self.messages.send(Message::Job { table: self.table.clone(), job: self.job, report });
    }

    pub async fn mend(&self, mending: Mending) {
        let (done, mended) = oneshot::channel();
        self.send(Report::Mend(mending, done));
        let _ = mended.await;
    }
}

pub(super) struct Jobs {
    pub messages: mpsc::UnboundedSender<Message>,
    last_id: u64,
    started: Instant,
    /// They wait for a pause.
    pub mendings: Vec<(TableName, u64, Mending, oneshot::Sender<()>)>,
}

impl Jobs {
    pub fn new(messages: mpsc::UnboundedSender<Message>) -> Self {
        Self { messages, last_id: 0, started: Instant::now(), mendings: Vec::new() }
    }
}

impl Session {
    fn spawn<F: Future<Output = Report> + Send + 'static>(
        &mut self,
        name: &TableName,
        baseline: u64,
        work: impl FnOnce(Reporter) -> F,
    ) {
        self.jobs.last_id += 1;
        let reporter = Reporter { table: name.clone(), job: self.jobs.last_id, messages: self.jobs.messages.clone() };
        let work = work(reporter.clone());
        let task = AbortOnDropHandle::new(tokio::spawn(async move { reporter.send(work.await) }));
        if let Some(work) = self.tables.work(name) {
            work.job = Some(Job { id: self.jobs.last_id, started: Instant::now(), baseline, _task: task });
        }
    }

    pub(super) fn start_jobs(&mut self, now: Instant) {
        let idle = |table: &Table| table.work.job.is_none() && table.work.loaded_to.is_none();
        for name in self.tables.names(|table| idle(table) && matches!(table.stage, Stage::Loading(_))) {
            self.start_load(&name);
        }
        // Mending takes an offset of its own, which a replay would not repeat.
        if self.frontier.durable().log < self.backlog_end {
            return;
        }
        let doubted = |table: &Table| table.streaming().is_some() && table.doubt.is_some() && !self.is_deferred(table);
        for name in self.tables.names(|table| idle(table) && doubted(table) && table.is_due(now)) {
            self.start_comparison(&name);
        }
        let share = self.context.settings.tuning.reconcile_share;
        if share > 0.0
            && self.tables.iter().all(|table| table.streaming().is_none() || table.doubt.is_some() || idle(table))
        {
            let rested = |table: &&Table| now > table.work.rested_since.unwrap_or(self.jobs.started) + RECONCILE_EVERY;
            let waiting =
                self.tables.iter().filter(|table| table.streaming().is_some() && table.doubt.is_none()).filter(rested);
            let next =
                waiting.min_by_key(|table| (table.reconciled.up_to.is_none(), table.verification.map(|last| last.at)));
            if let Some(name) = next.map(|table| table.name.clone()) {
                self.start_comparison(&name);
            }
        }
    }

    fn start_load(&mut self, name: &TableName) {
        let Some(table @ Table { stage: Stage::Loading(load), .. }) = self.tables.get(name) else { return };
        let Some(mirror) = table.sinks().last().cloned() else { return };
        let (writer, load, streamed) =
            (self.writer.clone(), load.clone(), self.frontier.durable().position.gtids.clone());
        let table = name.clone();
        self.spawn(name, load.rows, |reporter| async {
            Report::LoadEnded(Loader { writer, table, mirror, load, reporter }.run(streamed).await)
        });
    }

    fn start_comparison(&mut self, name: &TableName) {
        let Some((table, mirror)) = self.tables.get(name).and_then(|table| Some((table, table.streaming()?.clone())))
        else {
            return;
        };
        let purpose = match &table.doubt {
            Some(doubt) => Purpose::Check { gives_up: !doubt.mend_only },
            None => Purpose::Reconcile(table.reconciled.clone()),
        };
        let (context, follower, streamed) = (
            self.context.clone(),
            Follower::Local(self.progress.subscribe()),
            self.stream.cursor.position.gtids.clone(),
        );
        let unseen = table.doubt.clone().filter(|doubt| !doubt.mend_only && mirror.layout.shape.history);
        let Position { offset, committed_at, .. } = self.stream.cursor.position;
        let (table, doubts) = (name.clone(), table.work.doubts);
        self.spawn(name, doubts, |reporter| async move {
            let compared = async {
                if let Some(Doubt { cause, .. }) = unseen {
                    let (version, commit) =
                        (offset.version(Origin::Loaded), Commit { gtid: String::new(), micros: committed_at });
                    mirror.mark_history(&context.target, Marker::Unseen, version, &commit, &cause).await?;
                }
                context.source.await_visible(&streamed).await?;
                Comparison::new(context, table, mirror, follower, Some(reporter)).await?.run(purpose).await
            };
            Report::Compared(compared.await)
        });
    }

    /// Hears the messages that wait too, so that jobs which end together share a pause.
    pub(super) fn hear_all(&mut self, first: Message) -> Result<()> {
        self.hear(first)?;
        while let Ok(message) = self.reports.try_recv() {
            self.hear(message)?;
        }
        Ok(())
    }

    fn hear(&mut self, message: Message) -> Result<()> {
        let (name, id, report) = match message {
            Message::Job { table, job, report } => (table, job, report),
            Message::Patrol(found) => return self.patrolled(*found?),
        };
        if !self.is_current(&name, id) {
            return Ok(());
        }
        let table = self.tables.edit(&name);
        match (report, &mut table.stage) {
            (Report::Estimated(rows), Stage::Loading(load)) => load.estimated_rows = rows,
            (Report::LoadedUpTo(up_to @ Some(_)), Stage::Loading(load)) => load.up_to = up_to,
            (Report::Loaded { rows, troubles }, Stage::Loading(load)) => {
                load.rows += rows;
                troubles.into_iter().for_each(|trouble| self.tables.suffer(&name, trouble));
            }
            (Report::LoadEnded(Ok(horizon)), _) => {
                table.work.loaded_to = Some(horizon);
                self.chores.hasten();
            }
            (Report::LoadEnded(Err(error)), _) => self.fail(&name, error)?,
            (Report::Mend(mending, done), _) => {
                self.jobs.mendings.push((name, id, mending, done));
                self.chores.hasten();
            }
            (Report::Reconciled(reconciled), _) => table.reconciled = reconciled,
            (Report::Compared(tally), _) => self.compared(&name, tally)?,
            _ => {}
        }
        Ok(())
    }

    fn is_current(&self, name: &TableName, job: u64) -> bool {
        self.tables.get(name).and_then(|table| table.work.job.as_ref()).is_some_and(|current| current.id == job)
    }

    /// Passes on what is not this table's trouble.
    pub(super) fn fail(&mut self, name: &TableName, error: Error) -> Result<()> {
        if !error.is_one_tables() {
            return Err(error);
        }
        self.tables.suffer(name, Trouble::Failed(error));
        self.chores.hasten();
        Ok(())
    }

    fn compared(&mut self, name: &TableName, tally: Result<Tally>) -> Result<()> {
        let table = self.tables.edit(name);
        let Some(job) = table.work.job.take() else { return Ok(()) };
        let checking = table.doubt.is_some();
        self.tables.rest(name, if checking { job.started.elapsed() } else { Duration::ZERO });
        self.chores.hasten();
        let tally = match tally {
            Ok(tally) => tally,
            Err(error) if checking => return self.fail(name, error),
            // It may have met DDL that the stream has yet to see. If not, a check fails too.
            Err(error) if error.is_one_tables() => {
                self.tables
                    .suffer(name, Trouble::Doubt(format!("background verification failed: {}", error.problem.cause)));
                self.tables.edit(name).work.not_before = Some(Instant::now() + Duration::from_secs(2));
                return Ok(());
            }
            Err(error) => return Err(error),
        };
        let table = self.tables.edit(name);
        table.reconciled = Reconciled::default();
        if tally.gave_up {
            self.tables.suffer(name, Trouble::Worn("too many rows differ to mend them one by one".into()));
        } else if checking && (table.work.doubts != job.baseline || tally.restless) {
            self.tables.pace(name);
        } else {
            table.doubt = None;
            table.verification =
                Some(Verification { at: Timestamp::now(), rows: tally.rows, differing_rows: tally.differing() });
            match (checking, tally.differing()) {
                (true, rows) => tracing::info!(table = name.to_string(), "compared it, and mended {rows} rows"),
                (false, 0) => self.tables.forgive(name),
                (false, rows) => tracing::warn!(
                    table = name.to_string(),
                    "{}",
                    Problem::new(
                        format!("{rows} rows differed from the source, and were repaired"),
                        "Look for writes to the mirror, or with sql_log_bin = 0."
                    )
                ),
            }
        }
        Ok(())
    }

    /// The session is paused.
    pub(super) async fn mend(&mut self) -> Result<()> {
        for (name, job, mending, done) in std::mem::take(&mut self.jobs.mendings) {
            let current = self.tables.get(&name).and_then(Table::streaming).filter(|_| self.is_current(&name, job));
            let Some(mirror) = current.cloned() else { continue };
            let stamp = self.stream.stamp();
            self.pause_and_save().await?;
            let (graph, writer, mut aftermath) = (self.stream.graph(&self.tables), &*self.writer, Aftermath::default());
            let edges = graph.edges_from(&name);
            let mender = Mender { writer, table: &name, mirror: &mirror, stamp: &stamp };
            let mended = async {
                if mending.raised {
                    writer.retry(|| mirror.remove_above(&writer.context.target, stamp.offset.ceiling())).await?;
                }
                writer.context.source.await_visible(&self.stream.cursor.position.gtids).await?;
                let echo = |pair: &Pair, changed: bool| {
                    aftermath.echo.add_pair(if changed { edges } else { &[] }, &mirror.layout, pair)
                };
                Ok([mender.mend_keys(&mending.keys, echo).await?, mender.mend_counts(&mending.shortfalls).await?]
                    .concat())
            };
            match mended.await {
                Ok(troubles) => self.wrote(&name, &mirror.id, troubles),
                Err(error) => self.fail(&name, error)?,
            }
            let rows = mending.keys.len() as u64
                + mending.shortfalls.iter().map(|(_, short)| short.unsigned_abs()).sum::<u64>();
            // Rows that a check was expected to find, after a failover for one, are no drift.
            if self.tables.get(&name).is_some_and(|table| table.doubt.as_ref().is_none_or(|doubt| doubt.mend_only)) {
                metrics::counter!(REPAIRED_ROWS, "table" => name.to_string()).increment(rows);
            }
            aftermath.horizon = self.context.source.horizon().await?;
            aftermath.read.insert(name);
            self.mended(aftermath);
            let _ = done.send(());
        }
        Ok(())
    }
}
