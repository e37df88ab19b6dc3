//! Calls, and pipelining by hand.

use std::cell::Cell;

use redial::prelude::*;
use redial::{ArgWriter, ArgsWriter, Error};

use crate::support::*;

pub struct Unencodable;

impl Arg for Unencodable {
    fn write_arg(&self, _: ArgWriter<'_>) -> redial::Result<()> {
        Err(Error::conversion("it has no wire form"))
    }
}

#[test]
fn an_error_reply_or_a_failed_conversion_leaves_the_connection_usable() {
    both(|redis| {
        let mut conn = redis.conn();
        conn.set("name", "ada").unwrap();

        let error = refused(conn.llen("name"), "WRONGTYPE");
        says(&error, &format!("LLEN on 127.0.0.1:{}", redis.server.port()));
        assert!(!error.outcome_unknown());
        refused(
            conn.call_with("LLEN", "name", |_| -> redial::Result<()> { unreachable!() }),
            "WRONGTYPE",
        );
        fails(conn.get::<i64>("name"), ErrorKind::Conversion);

        assert!(conn.error().is_none());
        assert_eq!(conn.get("name").unwrap(), some("ada"));
    });
}

#[test]
fn replies_come_in_the_order_of_the_sends() {
    both(|redis| {
        let mut conn = redis.conn();
        (0..3).for_each(|_| conn.send("INCR", "n").unwrap());
        assert_eq!((conn.pending(), redis.cli("GET n").as_str()), (3, ""));

        conn.flush().unwrap();
        wait_until("the commands ran", || redis.cli("GET n") == "3");
        assert_eq!(conn.receive::<i64>().unwrap(), 1);
        assert_eq!(conn.receive_with(|reply| reply.to::<i64>()).unwrap(), 2);
        assert_eq!(conn.receive_timeout::<i64>(PATIENCE).unwrap(), 3);
        fails(conn.receive::<i64>(), ErrorKind::Misuse);
    });
}

#[test]
fn a_call_takes_the_pending_replies_along() {
    both(|redis| {
        let mut conn = redis.conn();
        conn.send("INCR", "n").unwrap();
        assert_eq!(conn.incr("n").unwrap(), 2);

        conn.send("LLEN", "n").unwrap();
        conn.send("NOSUCH", ()).unwrap();
        says(&refused(conn.incr("n"), "WRONGTYPE"), "LLEN");
        assert_eq!((conn.pending(), conn.incr("n").unwrap()), (0, 4));
    });
}

#[test]
fn dropping_flushes_and_closing_reports() {
    both(|redis| {
        let mut conn = redis.conn();
        (0..20_000).for_each(|_| conn.send("INCR", "n").unwrap());
        drop(conn);
        wait_until("every command ran", || redis.cli("GET n") == "20000");

        let mut conn = redis.conn();
        conn.send("LLEN", "n").unwrap();
        refused(conn.close(), "WRONGTYPE");
    });
}

#[test]
fn queued_is_no_result() {
    both(|redis| {
        let mut conn = redis.conn();
        conn.set("status", "QUEUED").unwrap();
        conn.call::<()>("MULTI", ()).unwrap();
        conn.set("n", 1).unwrap();
        fails(conn.get::<String>("status"), ErrorKind::Misuse);
        fails(conn.set_with("n", 2, SetOptions::new().if_absent()), ErrorKind::Misuse);
        assert_eq!(conn.call::<Value>("INCR", "n").unwrap(), Value::Simple("QUEUED".into()));

        let replies: ((), String, Option<()>, i64) = conn.call("EXEC", ()).unwrap();
        assert_eq!(replies, ((), "QUEUED".into(), None, 2));
    });
}

#[test]
fn a_command_without_exactly_one_reply_is_only_for_send() {
    both(|redis| {
        let mut conn = redis.conn();
        fails(conn.call::<Value>("subscribe", "news"), ErrorKind::Misuse);
        fails(conn.call::<Value>("Client", ("reply", "off")), ErrorKind::Misuse);
        conn.call::<()>("CLIENT", ("REPLY", "ON")).unwrap();

        conn.send("SUBSCRIBE", "news").unwrap();
        assert_eq!(conn.receive::<(String, String, u64)>().unwrap().0, "subscribe");
        fails(conn.ping(), ErrorKind::Misuse);
        fails(conn.receive_timeout::<Value>(BRIEF), ErrorKind::Timeout);
        redis.cli("PUBLISH news hello");
        assert_eq!(conn.receive::<Vec<String>>().unwrap(), ["message", "news", "hello"]);
    });
}

#[test]
fn nothing_is_sent_of_a_command_that_can_not_be_encoded() {
    both(|redis| {
        let mut conn = redis.conn();
        let large = vec![0_u8; 1 << 20];
        fails(conn.call::<()>("MSET", ("a", &large, "b", Unencodable)), ErrorKind::Conversion);
        fails(conn.send("SET", ("a", Unencodable)), ErrorKind::Conversion);
        assert_eq!((conn.pending(), conn.dbsize().unwrap()), (0, 0));
    });
}

#[test]
fn arguments_that_change_while_they_are_sent_run_nothing() {
    struct Growing(Cell<usize>);

    impl Args for Growing {
        fn write_args(&self, out: &mut ArgsWriter<'_>) -> redial::Result<()> {
            self.0.set(self.0.get() + 1);
            (0..self.0.get()).try_for_each(|_| out.arg(&vec![b'x'; 1 << 17]))
        }
    }

    both(|redis| {
        fails(
            redis.conn().call::<u64>("RPUSH", ("list", Growing(Cell::new(0)))),
            ErrorKind::Misuse,
        );
        redis.wait_for_clients(0);
        assert_eq!(redis.cli("DBSIZE"), "0");
    });
}

#[test]
fn text_stays_data() {
    both(|redis| {
        let mut conn = redis.conn();
        let tricky = "x\r\n*1\r\n$8\r\nFLUSHALL\r\n";
        conn.set(tricky, tricky).unwrap();
        for name in [tricky, "GET key", "SELECT\0", ""] {
            assert!(
                !fails(conn.call::<Value>(name, ()), ErrorKind::Misuse).to_string().contains('\n')
            );
        }
        assert_eq!(conn.get(tricky).unwrap(), some(tricky));
    });
    says(&answered::<()>("!12\r\nERR a\nforged\r\n").unwrap_err(), "ERR a\\nforged");
}

#[test]
fn a_push_never_takes_the_place_of_a_reply() {
    let server = Server::start();
    let options = Options::from_url(&server.url()).unwrap().protocol(Protocol::Resp3);
    let pool = Pool::builder(options)
        .on_connect(|conn| conn.call("CLIENT", ("TRACKING", "ON")))
        .build()
        .unwrap();
    for round in 0..3 {
        let mut conn = pool.get().unwrap();
        conn.mget::<String>(["a", "b"]).unwrap();
        server.cli(&["SET", "a", "theirs"]);
        assert_eq!(conn.incr("n").unwrap(), round + 1);
        drop(conn);
        server.cli(&["SET", "b", "theirs"]);
    }
    assert_eq!(pool.stats().dials, 1);

    let with_asides =
        "|1\r\n+ttl\r\n:9\r\n>1\r\n+push\r\n*2\r\n:1\r\n>1\r\n+push\r\n|1\r\n+a\r\n+b\r\n:2\r\n";
    assert_eq!(answered::<Vec<i64>>(with_asides).unwrap(), [1, 2]);
}

#[test]
fn a_split_connection_serves_two_threads() {
    both(|redis| {
        let (mut sender, mut receiver) = redis.conn().split().unwrap();
        fails(receiver.receive_timeout::<Value>(BRIEF), ErrorKind::Timeout);
        sender.send("INCR", "n").and_then(|()| sender.flush()).unwrap();
        assert_eq!((receiver.pending(), receiver.receive::<i64>().unwrap()), (1, 1));

        let waiter = std::thread::spawn(move || receiver.receive_timeout::<Value>(None));
        sender.close().unwrap();
        assert!(!promptly(|| waiter.join()).unwrap().unwrap_err().outcome_unknown());
    });
}

#[test]
fn an_error_is_one_pointer_and_survives_io_error() {
    assert_eq!(size_of::<Error>(), size_of::<usize>());
    let error = Error::from(std::io::Error::from(Error::conversion("bad digits")));
    assert_eq!((error.kind(), error.to_string().as_str()), (ErrorKind::Conversion, "bad digits"));
}

#[test]
fn ending_a_split_connection_loses_no_command() {
    type Ending = fn(redial::SendHalf, redial::ReceiveHalf);
    let endings: [Ending; 3] = [
        |sender, receiver| drop((sender, receiver)),
        |sender, receiver| drop((receiver, sender)),
        |sender, mut receiver| {
            sender.close().unwrap();
            (0..=5000).for_each(|_| receiver.receive().unwrap());
            fails(receiver.receive::<i64>(), ErrorKind::Closed);
        },
    ];
    both(|redis| {
        for end in endings {
            let (mut sender, receiver) = redis.conn().split().unwrap();
            sender.send("DEBUG", ("SLEEP", 0.05)).unwrap();
            (0..5000).for_each(|_| sender.send("INCR", "n").unwrap());
            end(sender, receiver);
            redis.wait_for_clients(0);
            assert_eq!(redis.cli("GETDEL n"), "5000");
        }
    });
}

#[test]
fn a_users_extension_trait_may_use_the_names_of_private_methods() {
    trait Mine: Client {
        fn options(&self) -> u8 {
            7
        }
    }
    impl<C: Client> Mine for C {}
    fn through_a_bound(conn: &impl Client) -> u8 {
        conn.options()
    }

    let server = Server::start();
    assert_eq!(through_a_bound(&redial::dial(server.url()).unwrap()), 7);
}
