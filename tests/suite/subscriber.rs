//! `Subscriber`.

use std::net::TcpStream;
use std::sync::Mutex;
use std::thread;
use std::time::Duration;

use redial::prelude::*;
use testbed::{Direction, Fault, Pki, Proxy};

use crate::support::*;
use crate::tls::{secure, trusting};

/// The next event, as text.
#[track_caller]
fn next(subscriber: &mut Subscriber) -> String {
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    match subscriber.recv_timeout(PATIENCE).unwrap().unwrap() {
        Event::Message(m) => {
            format!("{:?} {} {}", m.pattern().map(text), text(m.channel()), text(m.payload()))
        }
        other => format!("{other:?}"),
    }
}

#[test]
fn channels_patterns_and_shard_channels_deliver_until_unsubscribed() {
    both(|redis| {
        let mut subscriber = redis.pool_of_one().subscriber().unwrap();
        subscriber
            .subscribe(["a", "b", "a"])
            .and(subscriber.psubscribe("p*"))
            .and(subscriber.subscribe(()))
            .unwrap();
        assert_eq!([redis.cli("PUBLISH a 1"), redis.cli("PUBLISH px 2")], ["1", "1"]);
        assert_eq!(
            [next(&mut subscriber), next(&mut subscriber)],
            ["None a 1", "Some(\"p*\") px 2"]
        );

        if Server::is_at_least(7, 0) {
            subscriber.ssubscribe("a").unwrap();
            redis.cli("SPUBLISH a 3");
            let Event::Message(message) = subscriber.recv().unwrap() else { panic!() };
            assert!(message.is_shard() && message.to::<i64>().unwrap() == 3);
            subscriber.sunsubscribe("a").unwrap();
            assert_eq!(redis.cli("SPUBLISH a 3"), "0");
        } else {
            refused(subscriber.ssubscribe("a"), "ERR");
        }

        subscriber.unsubscribe(["a", "never"]).and(subscriber.punsubscribe("p*")).unwrap();
        assert_eq!(
            ["a", "px", "b"].map(|channel| redis.cli(&format!("PUBLISH {channel} 4"))),
            ["0", "0", "1"]
        );
        subscriber.unsubscribe_all().unwrap();
        assert_eq!(
            (redis.cli("PUBLISH b 5").as_str(), next(&mut subscriber).as_str()),
            ("0", "None b 4")
        );
        drop(subscriber);
        redis.wait_for_clients(0);
    });
}

#[test]
fn a_wait_that_times_out_loses_nothing_even_in_the_middle_of_a_message() {
    both(|redis| {
        let proxy = Proxy::to(redis.server.port());
        let mut subscriber = Subscriber::new(redis.options_via(proxy.port())).unwrap();
        subscriber.subscribe("news").unwrap();
        assert_eq!(subscriber.recv_timeout(Duration::ZERO).unwrap(), None);
        proxy.arm(Fault::Stall, Direction::ToClient, 20);
        redis.cli("PUBLISH news hello");
        assert_eq!(subscriber.recv_timeout(BRIEF).unwrap(), None);
        proxy.release();
        assert_eq!(next(&mut subscriber), "None news hello");
    });
}

#[test]
fn another_thread_steers_while_one_waits_over_tls_too() {
    let pki = Pki::generate();
    let server = Server::with_tls(&pki, "");
    for protocol in PROTOCOLS {
        for options in [Options::from_url(&server.url()).unwrap(), secure(&server, trusting(&pki))]
        {
            let mut subscriber = Subscriber::new(options.protocol(protocol)).unwrap();
            let handle = subscriber.handle();
            let receiver = thread::spawn(move || (next(&mut subscriber), subscriber.recv()));
            handle.subscribe("news").unwrap();
            server.cli(&["PUBLISH", "news", "hello"]);
            handle.unsubscribe("news").unwrap();
            handle.close();

            let (first, second) = receiver.join().unwrap();
            assert_eq!(first, "None news hello");
            fails(second, ErrorKind::Closed);
            fails(handle.subscribe("news"), ErrorKind::Closed);
        }
    }
}

#[test]
fn after_a_loss_it_subscribes_again_and_says_so() {
    both(|redis| {
        let mut subscriber = Subscriber::new(redis.options()).unwrap();
        subscriber
            .subscribe(["a", "gone"])
            .and(subscriber.psubscribe("p*"))
            .and(subscriber.unsubscribe("gone"))
            .unwrap();
        let disasters: [&dyn Fn(); 2] =
            [&|| drop(redis.cli("CLIENT KILL TYPE pubsub")), &|| redis.server.restart()];
        for disaster in disasters {
            disaster();
            assert_eq!(next(&mut subscriber), "Reconnected");
            assert_eq!(
                ["gone", "a", "px"].map(|channel| redis.cli(&format!("PUBLISH {channel} 1"))),
                ["0", "1", "1"]
            );
            assert_eq!(
                [next(&mut subscriber), next(&mut subscriber)],
                ["None a 1", "Some(\"p*\") px 1"]
            );
        }
    });
}

#[test]
fn pings_find_a_dead_link_and_keep_a_live_one() {
    both(|redis| {
        let proxy = Proxy::to(redis.server.port());
        let mut subscriber =
            Subscriber::new(redis.options_via(proxy.port())).unwrap().ping_interval(BRIEF * 8);
        subscriber.subscribe("news").unwrap();
        wait_until("it has pinged twice", || redis.server.calls("ping") >= 2);
        assert_eq!(subscriber.recv_timeout(Duration::ZERO).unwrap(), None);

        proxy.arm(Fault::Stall, Direction::ToClient, 0);
        assert_eq!(next(&mut subscriber), "Reconnected");
        redis.cli("PUBLISH news hello");
        assert_eq!(next(&mut subscriber), "None news hello");
    });
}

#[test]
fn a_slow_reader_gets_a_marked_gap_and_not_a_growing_queue() {
    both(|redis| {
        let mut subscriber = Subscriber::new(redis.options()).unwrap().max_buffered_bytes(100_000);
        subscriber.subscribe("news").unwrap();
        let mut publisher = redis.conn();
        (0..100).for_each(|_| _ = publisher.publish("news", [0_u8; 10_000]).unwrap());
        // Its confirmation comes behind every message, though nobody receives.
        subscriber.subscribe("other").unwrap();

        let kept = std::iter::repeat_with(|| subscriber.recv().unwrap())
            .take_while(|event| *event != Event::Reconnected);
        assert_eq!(kept.count(), 9);
        assert_eq!(
            (subscriber.dropped_messages(), subscriber.handle().dropped_messages()),
            (91, 91)
        );
        publisher.publish("news", "fresh").unwrap();
        assert_eq!(next(&mut subscriber), "None news fresh");
    });
}

#[test]
fn a_refusal_is_reported_and_the_other_channels_go_on() {
    both(|redis| {
        redis.cli("ACL SETUSER ada on >secret +@all resetchannels &a &b");
        refused(Subscriber::new(redis.options().username("ada").password("wrong")), "WRONGPASS");
        let mut subscriber =
            Subscriber::new(redis.options().username("ada").password("secret")).unwrap();
        refused(subscriber.subscribe(["a", "denied", "b"]), "NOPERM");

        redis.cli("ACL SETUSER ada resetchannels &b");
        says(&refused(subscriber.recv(), "NOPERM"), "no longer subscribed to `a`");
        assert_eq!(next(&mut subscriber), "Reconnected");

        redis.cli("ACL SETUSER ada off");
        redis.cli("CLIENT KILL USER ada");
        refused(subscriber.recv(), "WRONGPASS");
        redis.cli("ACL SETUSER ada on");
        assert_eq!(next(&mut subscriber), "Reconnected");
        assert_eq!(redis.cli("PUBLISH b 1"), "1");
    });
}

#[test]
fn subscribing_during_an_outage_times_out_and_a_closed_pool_ends_it() {
    both(|redis| {
        let pool = Pool::new(redis.options().timeout(BRIEF * 10)).unwrap();
        let mut subscriber = pool.subscriber().unwrap();
        subscriber.subscribe("news").unwrap();
        redis.server.kill();
        fails(subscriber.subscribe("late"), ErrorKind::Timeout);
        redis.server.restart();
        assert_eq!(next(&mut subscriber), "Reconnected");
        assert_eq!(redis.cli("PUBSUB CHANNELS"), "news");

        pool.close();
        redis.server.kill();
        fails(subscriber.recv(), ErrorKind::Closed);
    });
}

#[test]
fn a_message_that_holds_a_list_or_nil_is_delivered() {
    both(|redis| {
        let mut subscriber = Subscriber::new(redis.options()).unwrap();
        subscriber.subscribe("__redis__:invalidate").unwrap();
        let listed = redis.server.clients(TESTED).remove(0);
        let (id, mut reader) = (listed["id=".len()..].split(' ').next().unwrap(), redis.conn());
        reader.call::<()>("CLIENT", ("TRACKING", "ON", "REDIRECT", id)).unwrap();
        for (change, keys) in [("SET key new", Some(vec!["key".to_owned()])), ("FLUSHALL", None)] {
            reader.get::<String>("key").unwrap();
            redis.cli(change);
            let event = subscriber.recv_timeout(PATIENCE).unwrap();
            let Some(Event::Message(message)) = event else { panic!("{event:?}") };
            assert_eq!((message.to::<Option<_>>().unwrap(), message.payload()), (keys, &b""[..]));
        }
    });
}

#[test]
fn a_large_message_that_comes_slowly_is_not_taken_for_silence() {
    both(|redis| {
        let line = Peer::trickling(redis.server.port());
        let subscriber = Subscriber::new(redis.options_via(line.port())).unwrap();
        let mut subscriber = subscriber.ping_interval(BRIEF * 8);
        subscriber.subscribe("news").unwrap();
        let text = "x".repeat(200_000);
        redis.conn().publish("news", &text).unwrap();
        assert!(next(&mut subscriber) == format!("None news {text}"));
    });
}

#[test]
fn a_login_that_is_refused_in_any_words_is_reported() {
    both_with("requirepass secret\n", |redis| {
        let refusing = Peer::answering("-ERR WRONGPASS invalid username-password pair\r\n");
        let ports = Mutex::new(vec![redis.server.port(), refusing.port(), redis.server.port()]);
        let options = redis.options().password("secret").dialer(move |_, _| {
            TcpStream::connect(("127.0.0.1", ports.lock().unwrap().pop().unwrap()))
        });
        let mut subscriber = Subscriber::new(options).unwrap();
        subscriber.subscribe("news").unwrap();
        redis.cli("CLIENT KILL TYPE pubsub");
        says(&refused(subscriber.recv_timeout(PATIENCE), "ERR"), "WRONGPASS");
        assert_eq!(next(&mut subscriber), "Reconnected");
    });
}
