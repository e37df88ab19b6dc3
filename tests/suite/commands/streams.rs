use std::ops::Bound::{Excluded, Unbounded};

use redial::commands::{
    ClaimOptions, PendingOptions, ReadOptions, StreamEntry, StreamId, StreamPosition, Trim,
    XaddOptions,
};

use super::*;

type Pairs = Vec<(S, i64)>;

fn id(millis: u64) -> StreamId {
    StreamId::new(millis, 0)
}

fn brief<T>(entries: Vec<StreamEntry<T>>) -> Vec<(u64, T)> {
    entries.into_iter().map(|entry| (entry.id.millis(), entry.fields)).collect()
}

fn by_stream<T>(streams: Vec<(S, Vec<StreamEntry<T>>)>) -> Vec<(S, Vec<(u64, T)>)> {
    streams.into_iter().map(|(key, entries)| (key, brief(entries))).collect()
}

fn fill(conn: &mut Conn, key: &str) {
    for n in 1..=3 {
        assert_eq!(
            conn.xadd_with(key, ("n", n), XaddOptions::new().id(id(n))).unwrap(),
            Some(id(n))
        );
    }
}

#[test]
fn entries() {
    both(|redis| {
        let (mut c, read) = (redis.conn(), ReadOptions::new());
        fill(&mut c, "s");
        fill(&mut c, "t");
        check! {
            c.xadd_with("no", ("n", 1), XaddOptions::new().if_exists()) => None;
            c.xlen("no") => 0;
            c.xdel("no", id(1)) => 0;
            c.xtrim("no", Trim::max_len(1)) => 0;
            c.xsetid("no", id(1)) => ERR;
            c.xinfo_stream("no") => ERR;
            c.xrange::<Pairs>("no", .., None) => [];
            c.xrevrange::<Pairs>("no", .., None) => [];
            c.xread::<S, Pairs>([("no", StreamPosition::Start)], read) => [];
            c.xread::<S, Pairs>([("s", StreamPosition::End)], read.block(MOMENT)) => [];
            c.xrange::<Pairs>("s", id(1)..id(3), None).map(brief)
                => [(1, [("n", 1)]), (2, [("n", 2)])];
            c.xrevrange::<()>("s", (Excluded(id(1)), Unbounded), 5).map(brief)
                => [(3, ()), (2, ())];
            c.xrange::<Pairs>("s", .., 0) => [];
            c.xread::<S, Pairs>([("s", id(2))], read).map(by_stream) => [("s", [(3, [("n", 3)])])];
            c.xread::<S, ()>([("s", id(0)), ("t", id(1))], read.count(1)).map(by_stream)
                => [("s", [(1, ())]), ("t", [(2, ())])];
            c.xdel("s", [id(1), id(9)]) => 1;
            c.xsetid("s", id(7)) => ();
            c.xinfo_stream("s")
                .map(|s| (s.length, s.first_id.unwrap().millis(), s.last_generated_id.to_string()))
                => (2, 2, "7-0");
            c.xtrim("s", Trim::min_id(id(3))) => 1;
            c.xtrim("t", Trim::max_len(1).approximate_up_to(1)) => 0;
            c.xadd("t", ("n", 4)).map(|id| id.millis() > 1_000_000) => true;
            c.xadd_with("t", ("n", 5), XaddOptions::new().trim(Trim::max_len(2)))
                .and_then(|_| c.xlen("t"))
                => 2;
        }
    });
}

#[test]
fn groups() {
    both(|redis| {
        let (mut c, read, now) = (redis.conn(), ReadOptions::new(), Duration::ZERO);
        fill(&mut c, "s");
        check! {
            c.xgroup_create("no", "g", StreamPosition::End) => ERR;
            c.xgroup_destroy("no", "g") => ERR;
            c.xinfo_groups("no") => ERR;
            c.xack("no", "g", id(1)) => 0;
            c.xpending("no", "g") => NOGROUP;
            c.xreadgroup::<S, Pairs>("g", "ada", "no", read) => NOGROUP;
            c.xclaim::<Pairs>("no", "g", "ada", now, id(1)) => NOGROUP;
            c.xgroup_create_mkstream("new", "g", StreamPosition::End) => ();
            c.xinfo_stream("new").map(|s| (s.groups, s.first_id)) => (1, None);
            c.xgroup_create("s", "g", StreamPosition::End) => ();
            c.xpending("s", "g") => PendingSummary { count: 0, ids: None, consumers: [] };
            c.xreadgroup::<S, Pairs>("g", "ada", "s", read.block(MOMENT)) => [];
            c.xgroup_setid("s", "g", StreamPosition::Start) => ();
            c.xreadgroup::<S, ()>("g", "ada", ["s", "new"], read.count(2)).map(by_stream)
                => [("s", [(1, ()), (2, ())])];
            c.xreadgroup_noack::<S, Pairs>("g", "ada", "s", read).map(by_stream)
                => [("s", [(3, [("n", 3)])])];
            c.xpending("s", "g").map(|p| (p.count, p.ids == Some(id(1)..=id(2)), p.consumers[0].1))
                => (2, true, 2);
            c.xinfo_groups("s").map(|g| (g[0].pending, g[0].last_delivered_id.millis())) => (2, 3);
            c.xgroup_createconsumer("s", "g", "bob") => true;
            c.xinfo_consumers("s", "g")
                .map(|all| (all[0].name == b"ada", all[0].pending, all[1].pending))
                => (true, 2, 0);
            c.xclaim::<Pairs>("s", "g", "bob", HOUR, id(1)) => [];
            c.xclaim::<Pairs>("s", "g", "bob", now, id(1)).map(brief) => [(1, [("n", 1)])];
            c.xclaim_ids(
                "s",
                "g",
                "bob",
                now,
                id(2),
                ClaimOptions::new().idle_time(HOUR).deliveries(7).force(),
            ).map(|ids| ids == [id(2)])
                => true;
            c.xpending_range("s", "g", .., 9, PendingOptions::new().min_idle(HOUR).consumer("bob"))
                .map(|all| (all.len(), all[0].deliveries, all[0].idle >= HOUR)) => (1, 7, true);
            c.xautoclaim::<Pairs>("s", "g", "ada", HOUR, StreamId::MIN, 9)
                .map(|step| (step.next, brief(step.entries)))
                => (None, [(2, [("n", 2)])]);
            c.xdel("s", id(2)) => 1;
            c.xreadgroup_pending::<S, Pairs>("g", "ada", [("s", StreamId::MIN)], None)
                .map(by_stream)
                => [("s", [(2, None)])];
            c.xack("s", "g", [id(2), id(3)]) => 1;
            c.xgroup_delconsumer("s", "g", "bob") => 1;
            c.xgroup_destroy("s", "g") => true;
        }
    });
}

#[test]
fn what_a_server_leaves_out_of_a_report_has_its_default() {
    use redial::commands::{ConsumerInfo, GroupInfo, IndexInfo, SeriesInfo, StreamInfo};

    let only = |name: &str| Value::from_iter([name, "7"]);
    check! {
        only("length").to::<StreamInfo>().map(|info| (info.length, info.groups)) => (7, 0);
        only("name").to::<GroupInfo>().map(|info| (info.pending, info.lag)) => (0, None);
        only("name").to::<ConsumerInfo>().map(|info| info.idle) => 0ns;
        only("index_name").to::<IndexInfo>().map(|info| (info.is_indexing, info.failures)) => (false, 0);
        Value::from_iter(["totalSamples", "0"]).to::<SeriesInfo>().map(|info| info.bytes) => 0;
        only("other").to::<StreamInfo>() => Nil;
    }
}
