//! The time from a commit's return until a query sees it. It includes the query that does.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use binhouse_devkit::Session;

use crate::events;
use crate::lab::{DB, Lab, batches, mebibytes, milliseconds, numbers, print};

const SAMPLE_LIMIT: Duration = Duration::from_mins(1);
/// One connection waits for the disk at each commit, and cannot reach 1,000 a second.
const WRITERS: usize = 4;

struct Probe<'a> {
    lab: &'a Lab,
    session: Session,
    id: i64,
}

pub fn run(lab: &Lab) -> Result<()> {
    events::fill(lab, 2_000_000)?;
    lab.sql("CREATE TABLE ticks (id BIGINT AUTO_INCREMENT PRIMARY KEY, n INT NOT NULL)")?;
    let pipeline = lab.stream()?;
    let count = lab.scaled(300).max(10);
    lab.time(|| bare_inserts(lab, count))?;

    let mut probe = Probe { lab, session: lab.mysql.session(DB)?, id: 0 };
    summarize("idle", (0..count).map(|_| probe.sample(200)).collect::<Result<_>>()?);
    let done = AtomicBool::new(false);
    thread::scope(|scope| {
        let writers = [(); WRITERS].map(|()| scope.spawn(|| write_steadily(lab, &done)));
        let result = probe.under_writes(count);
        done.store(true, Ordering::Relaxed);
        let rates = writers.into_iter().map(|writer| writer.join().map_err(|_| anyhow!("a panic"))?);
        print("rate reached", format!("{:.0} transactions/s", rates.sum::<Result<f64>>()?));
        result
    })?;
    print("peak memory", mebibytes(pipeline.usage()?.peak_rss));
    lab.wait()?;
    lab.check(DB)
}

impl Probe<'_> {
    fn under_writes(&mut self, count: u64) -> Result<()> {
        summarize("at 1,000 transactions/s", (0..count).map(|_| self.sample(40)).collect::<Result<_>>()?);
        let lab = self.lab;
        let mut samples = Vec::new();
        while (samples.len() as u64) < count {
            let before = table_uuid(lab, "events")?;
            lab.binhouse.succeed(&["resync", "events"])?;
            while table_uuid(lab, "events")? == before {
                samples.push(self.sample(40)?);
            }
        }
        summarize("the same, while another table loads", samples);
        Ok(())
    }

    /// The pause before it varies, so that samples do not fall into step with flushes.
    fn sample(&mut self, longest_pause: u64) -> Result<Duration> {
        thread::sleep(Duration::from_millis(fastrand::u64(longest_pause / 2..longest_pause)));
        self.id -= 1;
        self.session.sql(&format!("INSERT INTO ticks VALUES ({}, 0)", self.id))?;
        let since = Instant::now();
        while self.lab.clickhouse.sql(&format!("SELECT 1 FROM {DB}.ticks WHERE id = {}", self.id))?.text().is_empty() {
            ensure!(since.elapsed() < SAMPLE_LIMIT, "a row did not arrive");
            thread::sleep(since.elapsed() / 10);
        }
        Ok(since.elapsed())
    }
}

/// Writes its share of 1,000 transactions a second. Returns how many it reached.
fn write_steadily(lab: &Lab, done: &AtomicBool) -> Result<f64> {
    let (mut session, script) = (lab.mysql.session(DB)?, "INSERT INTO ticks (n) VALUES (1);".repeat(5));
    let (since, mut written) = (Instant::now(), 0);
    while !done.load(Ordering::Relaxed) {
        session.sql(&script)?;
        written += 5;
        thread::sleep(Duration::from_millis(written * WRITERS as u64).saturating_sub(since.elapsed()));
    }
    Ok(written as f64 / since.elapsed().as_secs_f64())
}

fn bare_inserts(lab: &Lab, count: u64) -> Result<()> {
    lab.clickhouse.sql("CREATE DATABASE bare")?;
    lab.clickhouse.sql(
        "CREATE TABLE bare.ticks (id Int64, n Int32) ENGINE = ReplacingMergeTree ORDER BY id \
         SETTINGS fsync_after_insert = 1, fsync_part_directory = 1",
    )?;
    let insert = |id| {
        thread::sleep(Duration::from_millis(20));
        let since = Instant::now();
        lab.clickhouse.sql(&format!("INSERT INTO bare.ticks VALUES ({id}, 0)")).map(|_| since.elapsed())
    };
    summarize("a bare one-row insert", (0..count).map(insert).collect::<Result<_>>()?);
    Ok(())
}

fn summarize(label: &str, mut samples: Vec<Duration>) {
    samples.sort();
    let percentile = |rank: usize| milliseconds(samples[(samples.len() * rank).div_ceil(100) - 1]);
    let [median, p99, slowest] = [50, 99, 100].map(percentile);
    print(label, format!("median {median}, p99 {p99}, slowest {slowest} ({} samples)", samples.len()));
}

fn table_uuid(lab: &Lab, table: &str) -> Result<String> {
    lab.clickhouse.sql(&format!("SELECT uuid FROM system.tables WHERE database = '{DB}' AND name = '{table}'"))?.value()
}

pub fn cascade(lab: &Lab) -> Result<()> {
    let [parents, children, deletes] = [20_000, 2_000_000, 1000].map(|count| lab.scaled(count));
    lab.sql(format!(
        "CREATE TABLE parent (id INT PRIMARY KEY); INSERT INTO parent SELECT i FROM {};
         CREATE TABLE child (id INT PRIMARY KEY, parent INT NOT NULL, note VARCHAR(40),
           FOREIGN KEY (parent) REFERENCES parent (id) ON DELETE CASCADE); {}",
        numbers(1, parents),
        batches(children, 10_000, |first, last| {
            format!("INSERT INTO child SELECT i, 1 + i % {parents}, CONCAT('child ', i) FROM {}", numbers(first, last))
        })
    ))?;
    let pipeline = lab.stream()?;
    let before = table_uuid(lab, "child")?;
    lab.time(|| lab.sql(batches(deletes, 1, |id, _| format!("DELETE FROM parent WHERE id = {id}"))))?;
    let elapsed = lab.binhouse.succeed(&["wait"])?.elapsed;
    lab.check(DB)?;
    ensure!(table_uuid(lab, "child")? == before, "the child table was rebuilt");
    print("last delete to mirrored", milliseconds(elapsed));
    print("peak memory", mebibytes(pipeline.usage()?.peak_rss));
    Ok(())
}
