//! Where the pushes of a shared connection go.

use std::any::Any;

use crate::codec::Value;

/// Hears what a server says unasked. Its methods must not call the connection.
pub(crate) trait PushSink: Any + Send + Sync {
    /// It is called before any caller gets a reply that came after the push, or that held it.
    fn push(&self, push: Value);

    /// The connection takes no more calls, so pushes may be missed from now on. It is called once,
    /// before anyone else can tell.
    fn lost(&self);
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, Mutex, Weak};

    use testbed::{Server, wait_until};

    use super::*;
    use crate::catalog::Batch;
    use crate::node::shared::mailbox::Exchange;
    use crate::node::shared::shared_conn::SharedConn;
    use crate::options::{Options, Protocol};
    use crate::wait::{Cancel, Wait, lock};

    /// The keys that were invalidated, and `lost`.
    #[derive(Default)]
    struct Heard(Mutex<Vec<String>>);

    impl PushSink for Heard {
        fn push(&self, push: Value) {
            lock(&self.0).extend(push.to::<((), Vec<String>)>().unwrap().1);
        }

        fn lost(&self) {
            lock(&self.0).push("lost".into());
        }
    }

    impl Heard {
        fn take(&self) -> Vec<String> {
            std::mem::take(&mut lock(&self.0))
        }
    }

    fn tracking(server: &Server) -> (Arc<SharedConn>, Arc<Heard>) {
        let options = Options::tcp("127.0.0.1", server.port()).protocol(Protocol::Resp3);
        let (conn, heard) = (crate::dial(options).unwrap(), Arc::new(Heard::default()));
        let conn = Arc::new(
            SharedConn::new(conn, Weak::new(), Cancel::new(), Some(heard.clone())).unwrap(),
        );
        run(&conn, &["CLIENT TRACKING ON"]);
        (conn, heard)
    }

    /// Returns the last reply.
    fn run(conn: &Arc<SharedConn>, commands: &[&str]) -> Value {
        let (mut batch, wait) = (Batch::default(), Wait::at_most(Some(testbed::PATIENCE)));
        for words in commands.iter().map(|command| Vec::from_iter(command.split(' '))) {
            batch.push(words[0], &words[1..]).unwrap();
        }
        let exchange = Exchange::of_batches([(&batch, 0..batch.len())].into_iter()).unwrap();
        let mut call = conn.clone().submit(exchange, &wait).unwrap();
        call.finish(&wait).and_then(|()| call.exchange.convert_reply()).unwrap()
    }

    #[test]
    fn a_push_is_heard_before_a_later_reply_even_from_inside_another() {
        let server = Server::start();
        let (conn, heard) = tracking(&server);
        for _ in 0..200 {
            run(&conn, &["GET key"]);
            server.cli(&["SET", "key", "new"]);
            run(&conn, &["PING"]);
            assert_eq!(heard.take(), ["key"]);
        }
        // Redis 6.2 puts this one inside the reply to `EXEC`.
        let executed = run(&conn, &["GET n", "MULTI", "INCR n", "INCR n", "EXEC"]);
        assert_eq!(executed, Value::Array(vec![Value::Int(1), Value::Int(2)]));
        run(&conn, &["PING"]);
        assert_eq!(heard.take(), ["n"]);
        drop(conn);
        assert_eq!(heard.take(), ["lost"]);
    }

    #[test]
    fn a_push_and_the_end_are_heard_while_no_call_is_made() {
        let server = Server::start();
        let (conn, heard) = tracking(&server);
        run(&conn, &["GET key"]);
        server.cli(&["SET", "key", "new"]);
        wait_until("the push is heard", || heard.take() == ["key"]);
        server.kill();
        wait_until("the end is heard", || heard.take() == ["lost"]);
        drop(conn);
        assert_eq!(heard.take(), [""; 0]);
    }
}
