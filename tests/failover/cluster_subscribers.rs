//! Subscribers of a cluster whose nodes come and go.

use redial::prelude::*;

use crate::servers::seeds;
use crate::support::*;

#[track_caller]
fn next(subscriber: &mut Subscriber) -> String {
    match subscriber.recv_timeout(PATIENCE).unwrap().unwrap() {
        Event::Message(message) => message.to().unwrap(),
        other => format!("{other:?}"),
    }
}

#[test]
fn a_subscriber_leaves_a_node_that_is_removed_and_stays_up() {
    let mut servers = testbed::Cluster::start();
    servers.add_node();
    let slot = servers.slot(&servers.key_on(0, "key"));
    servers.move_slot(slot, 0, 3);
    servers.wait_until_agreed();
    let cluster = Cluster::new(seeds(&servers, Protocol::Resp2)).unwrap();
    let subscribers = std::iter::repeat_with(|| {
        let subscriber = cluster.subscriber().unwrap();
        subscriber.subscribe("news").map(|()| subscriber).unwrap()
    });
    let is_there = |_: &Subscriber| servers.nodes[3].cli(&["PUBSUB", "CHANNELS"]) == "news";
    let mut subscriber = subscribers.take(200).find(is_there).unwrap();

    servers.move_slot(slot, 3, 0);
    let removed = servers.remove_node(3);
    assert_eq!(next(&mut subscriber), "Reconnected");
    servers.nodes[0].cli(&["PUBLISH", "news", "hello"]);
    assert_eq!(next(&mut subscriber), "hello");
    wait_until("it has hung up", || removed.clients(TESTED).is_empty());
}
