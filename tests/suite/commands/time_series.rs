//! Time series.

use std::ops::Bound;

use redial::commands::{
    Aggregator, DuplicatePolicy, LabelFilter, Sample, SampleOptions, Series, SeriesOptions,
};

use super::*;

const TEN: Duration = Duration::from_millis(10);

fn at(millis: u64) -> SystemTime {
    UNIX_EPOCH + Duration::from_millis(millis)
}

fn millis(time: SystemTime) -> u128 {
    time.duration_since(UNIX_EPOCH).unwrap().as_millis()
}

fn points(samples: impl IntoIterator<Item = Sample>) -> Vec<(u128, f64)> {
    samples.into_iter().map(|sample| (millis(sample.time), sample.value)).collect()
}

fn brief(all: Vec<Series>) -> Vec<(S, S, impl Debug)> {
    let brief = |one: Series| {
        (S::from_utf8(one.key).unwrap(), one.labels.into_values().collect(), points(one.samples))
    };
    all.into_iter().map(brief).collect()
}

#[test]
fn samples_and_ranges() {
    both_having("TS.ADD", |redis| {
        let (c, all, plain) = (&mut redis.conn(), SampleOptions::new, SeriesOptions::new);
        check! {
            c.ts_create(
                "t",
                plain().retention(HOUR).duplicates(DuplicatePolicy::Sum).chunk_size(128)
                    .uncompressed(),
            )
                => ();
            c.ts_get("t") => None;
            c.ts_info("t").map(|info| (info.times, info.retention == Some(HOUR))) => (None, true);
            c.ts_add("t", at(0), 1.0).map(millis) => 0;
            c.ts_add("t", at(0) + MOMENT, 0.5).map(millis) => 0;
            c.ts_add("t", UNIX_EPOCH - TEN, 1.0) => Misuse;
            c.ts_madd([("t", at(5), 2.5), ("none", at(5), 1.0)])
                .map(|all| Vec::from_iter(all.into_iter().map(|one| one.ok().map(millis))))
                => [Some(5), None];
            c.ts_incrby("t", at(25), 2.0).map(millis) => 25;
            c.ts_decrby("t", at(30), 0.5).map(millis) => 30;
            c.ts_get("t").map(points) => [(30, 4.0)];
            c.ts_range("t", .., all()).map(points) => [(0, 1.5), (5, 2.5), (25, 4.5), (30, 4.0)];
            c.ts_range("t", (Bound::Excluded(at(0)), Bound::Excluded(at(25))), all()).map(points)
                => [(5, 2.5)];
            c.ts_range("t", at(5) + MOMENT..=at(5), all()).map(points) => [(5, 2.5)];
            c.ts_range("t", ..at(0), all()).map(points) => [];
            c.ts_revrange("t", UNIX_EPOCH - HOUR..at(30), all().count(2)).map(points)
                => [(25, 4.5), (5, 2.5)];
            c.ts_range("t", .., all().values(2.0..=f64::INFINITY).times([at(0), at(5)])).map(points)
                => [(5, 2.5)];
            c.ts_range("t", .., all().aggregate(Aggregator::Avg, TEN).with_empty_buckets())
                .map(points)
                => [(0, 2.0), (10, NaN), (20, 4.5), (30, 4.0)];
            c.ts_range("t", at(5).., all().aggregate(Aggregator::Count, TEN).align(at(5)))
                .map(points)
                => [(5, 1.0), (25, 2.0)];
            c.ts_del("t", ..at(25)) => 2;
            c.ts_alter("t", plain().retention(None).label("room", "hall")) => ();
            c.ts_info("t").map(|info| (info.samples, info.retention, info.labels.len()))
                => (2, None, 1);
            c.ts_info("t").map(|info| info.times == Some(at(25)..=at(30)) && info.bytes > 0)
                => true;
            c.ts_add("now", None, 1.0).and(c.ts_incrby("now", None, 1.0))
                .map(|time| time > at(1 << 40))
                => true;
            c.ts_create("calm", plain().duplicates(DuplicatePolicy::Last).ignore_within(TEN, 1.0))
                => ();
            c.ts_add("calm", at(1), 1.0).and(c.ts_add("calm", at(2), 1.5)).map(millis) => 1;

            c.ts_get("none") => ERR;
            c.ts_info("none") => ERR;
            c.ts_alter("none", plain()) => ERR;
            c.ts_del("none", ..) => ERR;
            c.ts_range("none", .., all()).or(c.ts_revrange("none", .., all())) => ERR;
            c.ts_createrule("none", "t", Aggregator::Sum, TEN).or(c.ts_deleterule("none", "t"))
                => ERR;
        }
    });
}

#[test]
fn every_aggregator_and_every_rule_for_duplicates() {
    use Aggregator::*;
    both_having("TS.ADD", |redis| {
        let c = &mut redis.conn();
        c.ts_create("t", SeriesOptions::new())
            .and(c.ts_create("sums", SeriesOptions::new()))
            .unwrap();
        c.ts_createrule("t", "sums", Sum, TEN)
            .and(c.ts_madd([("t", at(1), 3.0), ("t", at(2), 1.0)]))
            .unwrap();
        let aggregators = [
            Avg,
            TimeWeightedAvg,
            Sum,
            Min,
            Max,
            Range,
            Count,
            First,
            Last,
            StdPopulation,
            StdSample,
            VarPopulation,
            VarSample,
        ];
        let value = |aggregator| {
            c.ts_range("t", .., SampleOptions::new().aggregate(aggregator, TEN)).unwrap()[0].value
                as f32
        };
        assert_eq!(
            aggregators.map(value),
            [2.0, 2.0, 4.0, 1.0, 3.0, 2.0, 2.0, 3.0, 1.0, 1.0, 2_f32.sqrt(), 1.0, 2.0]
        );
        check! {
            c.ts_range("sums", .., SampleOptions::new()).map(points) => [];
            c.ts_range("sums", .., SampleOptions::new().with_open_bucket()).map(points)
                => [(0, 4.0)];
            c.ts_info("sums").map(|info| info.source) => Some([116]);
            c.ts_deleterule("t", "sums") => ();
        }
        let mut add = |(policy, value)| {
            c.ts_add_with("t", at(2), value, SeriesOptions::new().duplicates(policy)).ok()?;
            c.ts_get("t").unwrap().map(|sample| sample.value)
        };
        use DuplicatePolicy as Policy;
        let steps = [
            (Policy::Block, 9.0),
            (Policy::First, 9.0),
            (Policy::Last, 5.0),
            (Policy::Min, 6.0),
            (Policy::Max, 7.0),
            (Policy::Sum, 1.0),
        ];
        assert_eq!(
            steps.map(&mut add),
            [None, Some(1.0), Some(5.0), Some(5.0), Some(7.0), Some(8.0)]
        );
    });
}

#[test]
fn series_are_found_by_their_labels() {
    both_having("TS.ADD", |redis| {
        let (c, all) = (&mut redis.conn(), SampleOptions::new);
        let (heat, labelled) = (
            || LabelFilter::new().equals("kind", "heat"),
            || SeriesOptions::new().label("kind", "heat"),
        );
        c.ts_add_with("a", at(1), 1.0, labelled().label("room", "big hall"))
            .and(c.ts_add("a", at(2), 2.0))
            .unwrap();
        c.ts_add_with("b", at(1), 4.0, labelled().label("room", "attic"))
            .and(c.ts_create("c", labelled()))
            .unwrap();
        check! {
            c.ts_queryindex::<S>(heat().has("room")) => ["a", "b"];
            c.ts_queryindex::<S>(heat().lacks("room")) => ["c"];
            c.ts_queryindex::<S>(heat().none_of("room", ["attic"])) => ["a", "c"];
            c.ts_queryindex::<S>(LabelFilter::new().one_of("room", ["big hall", "cellar"]))
                => ["a"];
            c.ts_queryindex::<S>(LabelFilter::new())
                .or(c.ts_queryindex(heat().one_of("room", [""; 0])))
                => Misuse;
            c.ts_mget(heat()).map(brief)
                => [
                    ("a", "heatbig hall", [(2, 2.0)]),
                    ("b", "heatattic", [(1, 4.0)]),
                    ("c", "heat", [])
                ];
            c.ts_mrange(heat().none_of("room", ["attic"]), .., all()).map(brief)
                => [("a", "heatbig hall", [(1, 1.0), (2, 2.0)]), ("c", "heat", [])];
            c.ts_mrevrange(heat().equals("room", "big hall"), .., all().count(1)).map(brief)
                => [("a", "heatbig hall", [(2, 2.0)])];
            c.ts_mrange_grouped(heat(), .., all(), "kind", Aggregator::Sum).map(brief)
                => [("kind=heat", "heat", [(1, 5.0), (2, 2.0)])];
            c.call::<()>("TS.CREATE", ("d", "LABELS", "kind", "odd", "room", b"\xff")) => ();
            c.ts_mget(LabelFilter::new().equals("kind", "odd")).map(brief) => [("d", "odd�", [])];
            c.ts_mget(heat().equals("room", "none")) => [];
            c.ts_mrange(heat().equals("room", "none"), .., all()) => [];
        }
    });
}

#[test]
fn no_text_changes_what_a_label_filter_means() {
    let Some(server) = Server::having("TS.ADD") else { return };
    let (mut conn, texts) = (redial::dial(server.url()).unwrap(), awkward_texts(400));
    let create = |text: &&S| {
        conn.ts_create(text, SeriesOptions::new().label("t", text).label(text, "x")).is_ok()
    };
    let (stored, mut matched) = (Vec::from_iter(texts.iter().filter(create)), 0);
    for text in &texts {
        for filter in [LabelFilter::new().equals("t", text), LabelFilter::new().equals(text, "x")] {
            match conn.ts_queryindex::<S>(filter) {
                Ok(found) => assert_eq!(
                    Vec::from_iter(&found),
                    Vec::from_iter(stored.contains(&text).then_some(text))
                ),
                Err(error) => {
                    assert_eq!(error.kind(), ErrorKind::Misuse, "{text:?}: {error}");
                    continue;
                }
            }
            matched += 1;
        }
    }
    assert!(matched > texts.len());
}

#[test]
fn no_text_changes_what_a_negated_label_filter_means() {
    let Some(server) = Server::having("TS.ADD") else { return };
    let (mut conn, mut texts) = (redial::dial(server.url()).unwrap(), awkward_texts(300));
    texts.extend(["ok", "!ok", "a!b", "b!"].map(S::from));
    let create = |text: &&S| {
        let labels = SeriesOptions::new().label("kind", "any").label("t", text).label(text, "x");
        conn.ts_create(text, labels).is_ok()
    };
    let (stored, mut matched) = (BTreeSet::from_iter(texts.iter().filter(create).cloned()), 0);
    let any = || LabelFilter::new().equals("kind", "any");
    for text in &texts {
        for (filter, wants_it) in [
            (any().has(text), true),
            (any().lacks(text), false),
            (any().none_of("t", [text]), false),
            (any().none_of(text, ["x"]), false),
        ] {
            let expected = stored.iter().filter(|key| (*key == text) == wants_it);
            match sorted(conn.ts_queryindex::<S>(filter)) {
                Ok(found) => {
                    assert!(found.iter().eq(expected), "{text:?}");
                    matched += 1;
                }
                Err(error) => assert_eq!(error.kind(), ErrorKind::Misuse, "{text:?}: {error}"),
            }
        }
    }
    assert!(matched > texts.len() * 2);
}

#[test]
fn more_times_than_the_server_keeps_are_refused() {
    both_having("TS.ADD", |redis| {
        let c = &mut redis.conn();
        (0..200).for_each(|millis| _ = c.ts_add("t", at(millis), 1.0).unwrap());
        let mut count = |times: Vec<u64>| {
            let options = SampleOptions::new().times(times.into_iter().map(at));
            c.ts_range("t", .., options).map(|samples| samples.len())
        };
        assert_eq!(count((0..256).map(|n| n / 2).collect()).unwrap(), 128);
        says(&fails(count((0..129).collect()), ErrorKind::Misuse), "128");
    });
}
