//! What users add to a mirror keeps working, or binhouse says that it does not.

use crate::support::*;

tests![
    a_view_keeps_firing_after_a_rebuild,
    a_view_keeps_firing_after_a_migration_swaps_its_table,
    a_view_on_a_renamed_table_fires_or_is_named,
    a_view_on_a_changed_column_does_not_block_unnoticed,
    indexes_projections_codecs_and_ttls_survive_a_rebuild,
    inserts_are_not_deduplicated,
];

fn with_view() -> Fixture {
    let mut t = Fixture::new();
    t.sql(plain_table("t", 10));
    t.converge();
    t.ch("CREATE DATABASE {db}_audit");
    t.ch("CREATE TABLE {db}_audit.seen (id Int32, note Nullable(String)) ENGINE = MergeTree ORDER BY id");
    t.ch("CREATE MATERIALIZED VIEW {db}_audit.watcher TO {db}_audit.seen AS SELECT id, note FROM {db}.t");
    t
}

const SEEN: &str = "SELECT count() FROM {db}_audit.seen WHERE id = 77";

fn a_view_keeps_firing_after_a_rebuild() {
    let mut t = with_view();
    t.sql("ALTER TABLE t MODIFY n CHAR(2), ADD r DOUBLE DEFAULT (id / 3)");
    t.converge();
    t.sql("INSERT INTO t (id) VALUES (77)");
    t.converge();
    assert_eq!(t.ch(SEEN), "1");
}

fn a_view_keeps_firing_after_a_migration_swaps_its_table() {
    let mut t = with_view();
    t.sql(
        "CREATE TABLE _t_gho LIKE t; ALTER TABLE _t_gho ADD extra INT; INSERT INTO _t_gho SELECT *, 1 FROM t;
         RENAME TABLE t TO _t_del, _t_gho TO t; DROP TABLE _t_del",
    );
    t.converge();
    t.sql("INSERT INTO t (id) VALUES (77)");
    t.converge();
    assert_eq!(t.ch(SEEN), "1");
}

/// The change reaches the view, or the view is named in both the log and `status`.
fn assert_fires_or_is_named(t: &mut Fixture) {
    let seen = SEEN.replace("{db}", &t.db);
    t.await_while_running(|t| {
        let named = t.log().contains("watcher") && t.binhouse.status()?.to_string().contains("watcher");
        ensure!(named || t.clickhouse.sql(&seen)?.text() == "1", "the view went quiet unnoticed");
        Ok(())
    });
}

fn a_view_on_a_renamed_table_fires_or_is_named() {
    let mut t = with_view();
    t.sql("RENAME TABLE t TO u; INSERT INTO u (id) VALUES (77)");
    t.converge();
    assert_fires_or_is_named(&mut t);
}

fn a_view_on_a_changed_column_does_not_block_unnoticed() {
    for change in ["DROP note", "RENAME COLUMN note TO remark"] {
        let mut t = with_view();
        t.sql(format!("ALTER TABLE t {change}; INSERT INTO t (id) VALUES (77); {}", plain_table("other", 1)));
        assert_fires_or_is_named(&mut t);
        t.await_ch("SELECT count() FROM {db}.other", "1");

        t.ch("DROP VIEW {db}_audit.watcher");
        t.run(&["resync", "t"], 0);
        t.converge();
    }
}

fn indexes_projections_codecs_and_ttls_survive_a_rebuild() {
    let mut t = Fixture::new();
    t.sql(plain_table("t", 10) + "ALTER TABLE t ADD day DATE NOT NULL DEFAULT '2090-01-01'");
    t.converge();
    for addition in [
        "ADD INDEX by_note note TYPE bloom_filter GRANULARITY 3",
        "MODIFY SETTING deduplicate_merge_projection_mode = 'rebuild'",
        "ADD PROJECTION by_n (SELECT id, n ORDER BY n)",
        "MODIFY COLUMN note CODEC(ZSTD(7))",
        "MODIFY TTL day + INTERVAL 9 DAY",
    ] {
        t.ch(format!("ALTER TABLE {{db}}.t {addition}"));
    }
    let before = t.table_uuid("t");
    t.sql("ALTER TABLE t MODIFY id BIGINT; RENAME TABLE t TO u");
    t.converge();
    assert_ne!(t.table_uuid("u"), before, "the change was meant to need a rebuild");
    assert_mentions(
        &t.ch("SHOW CREATE TABLE {db}.u"),
        &["INDEX by_note", "PROJECTION by_n", "ZSTD(7)", "toIntervalDay(9)"],
    );
}

/// The server logs a block's hash before it commits the part, so after a crash it could drop the retry.
fn inserts_are_not_deduplicated() {
    let mut t = with_view();
    t.ch("CREATE TABLE {db}_audit.modes (mode String) ENGINE = MergeTree ORDER BY mode");
    t.ch("CREATE MATERIALIZED VIEW {db}_audit.spy TO {db}_audit.modes \
          AS SELECT getSetting('deduplicate_insert') AS mode FROM {db}.t");
    t.sql("INSERT INTO t (id) VALUES (77)");
    t.converge();
    assert_eq!(t.ch("SELECT mode FROM {db}_audit.modes"), "disable");
}
