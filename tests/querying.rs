//! The statements in `docs/querying.md` do what the page says.

use crate::support::*;

tests![
    sums_stay_right_and_a_view_can_be_refilled,
    a_rebuild_erases_tombstones_and_keeps_the_history,
    a_long_query_on_a_replaced_mirror_holds_nothing_up
];

/// Runs the SQL under a heading of the page, and returns each statement's rows.
fn follow(t: &Fixture, heading: &str) -> Vec<String> {
    let page = include_str!("../docs/querying.md");
    let block = page.split_once(&format!("# {heading}")).and_then(|(_, rest)| rest.split("```").nth(1)).expect(heading);
    let script = block.trim_start_matches("sql").replace("shop", "{db}").replace("reports", "{db}_reports");
    script.trim().split_terminator(';').map(|statement| t.ch(statement)).collect()
}

fn catch_up(t: &mut Fixture) {
    t.start();
    t.run(&["wait"], 0);
}

/// One order is left, of 7.25. Merges are off, so the mirror keeps every version.
fn shop() -> Fixture {
    let mut t = Fixture::new();
    t.configure(
        "[source]\nurl = '{source}'\n[target]\nurl = '{target}'\n[[table]]\nmatch = '*.orders'\nhistory = true",
    );
    t.sql(
        "CREATE TABLE orders (id INT PRIMARY KEY, product_id INT NOT NULL, state TEXT, total DECIMAL(10, 2) NOT NULL);
         CREATE TABLE payments (id SERIAL, paid_at DATETIME NOT NULL, amount DECIMAL(10, 2) NOT NULL);
         INSERT INTO orders VALUES (1, 1, 'paid', 5), (2, 1, 'placed', 9);
         INSERT INTO payments VALUES (1, '2020-02-02', 1.25)",
    );
    catch_up(&mut t);
    t.ch("SYSTEM STOP MERGES {db}.orders");
    t.sql("UPDATE orders SET total = 7.25 WHERE id = 1; DELETE FROM orders WHERE id = 2");
    catch_up(&mut t);
    t
}

fn sums_stay_right_and_a_view_can_be_refilled() {
    let mut t = shop();
    assert_eq!(follow(&t, "Current rows"), ["paid\t7.25"; 2]);
    follow(&t, "Rows are updated or deleted");
    t.await_ch("SELECT revenue FROM {db}_reports.revenue", "7.25");

    t.stop();
    follow(&t, "Rows are only inserted");
    follow(&t, "Refilling a view");
    t.sql("INSERT INTO payments VALUES (2, '2020-02-02', 2); UPDATE orders SET total = 3.5");
    catch_up(&mut t);
    t.run(&["resync", "--all"], 0);
    catch_up(&mut t);
    assert_eq!(t.ch("SELECT sum(amount) FROM {db}_reports.takings"), "3.25");
    t.ch("SYSTEM REFRESH VIEW {db}_reports.revenue");
    t.await_ch("SELECT revenue FROM {db}_reports.revenue", "3.5");

    t.sql("TRUNCATE payments; INSERT INTO payments VALUES (3, '2020-02-02', 0.75)");
    catch_up(&mut t);
    t.stop();
    follow(&t, "Refilling a view");
    assert_eq!(t.ch("SELECT sum(amount) FROM {db}_reports.takings"), "0.75");
    t.ch("DROP DATABASE {db}_reports");
}

fn a_rebuild_erases_tombstones_and_keeps_the_history() {
    let mut t = shop();
    assert_eq!(follow(&t, "Old tombstones"), ["1"]);
    t.run(&["resync", "orders"], 0);
    catch_up(&mut t);
    assert_eq!(follow(&t, "Old tombstones"), ["0"]);
    assert_eq!(t.ch("SELECT count() FROM system.tables WHERE database = '{db}' AND name LIKE '_binhouse%'"), "0");
    assert_mentions(&follow(&t, "Earlier states")[0], &["delete", "placed"]);
}

fn a_long_query_on_a_replaced_mirror_holds_nothing_up() {
    let mut t = Fixture::new();
    t.sql(plain_table("rebuilt", 9));
    t.sql(plain_table("dropped", 9));
    t.start();
    t.converge();
    let (clickhouse, before) = (t.clickhouse.clone(), t.table_uuid("rebuilt"));
    let endless = "SELECT sleep(1) FROM system.numbers WHERE -number NOT IN (SELECT id FROM {db}.rebuilt) \
        AND -number NOT IN (SELECT id FROM {db}.dropped) SETTINGS max_block_size = 1, log_comment = '{db}'";
    let endless = endless.replace("{db}", &t.db);
    let query = std::thread::spawn(move || clickhouse.sql(&endless).is_ok());
    let ours = "Settings['log_comment'] = '{db}'";
    let running = format!("SELECT count() FROM system.processes WHERE {ours} AND read_rows > 0");
    t.await_ch(&running, "1");

    t.sql("DROP TABLE dropped");
    t.run(&["resync", "rebuilt"], 0);
    t.await_while_running(|t| {
        anyhow::ensure!(t.table_uuid("rebuilt") != before, "it is not replaced yet");
        Ok(())
    });
    t.sql("DELETE FROM rebuilt WHERE id > 1");
    t.converge();
    assert_eq!(t.ch(&running), "1");
    t.ch(format!("KILL QUERY WHERE {ours}"));
    assert!(!query.join().unwrap());
}
