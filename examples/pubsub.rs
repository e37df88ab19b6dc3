//! One thread receives, while another publishes and then closes the subscriber.

use std::sync::mpsc;
use std::{env, process, thread};

use redial::prelude::*;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let pool = Pool::new(env::var("REDIS_URL")?)?;
    let channel = format!("redial-example:{}:news", process::id());
    let mut subscriber = pool.subscriber()?;
    subscriber.subscribe(&channel)?;
    let (handle, (seen, headlines)) = (subscriber.handle(), mpsc::channel());

    let receiver = thread::spawn(move || {
        loop {
            match subscriber.recv() {
                Ok(Event::Message(message)) => drop(seen.send(message.to::<String>()?)),
                Ok(_) => println!("messages may have been missed"),
                Err(error) if error.kind() == ErrorKind::Closed => return Ok(()),
                Err(error) => return Err(error),
            }
        }
    });

    for headline in ["first", "second"] {
        pool.get()?.publish(&channel, headline)?;
        println!("received: {}", headlines.recv()?);
    }
    handle.close();
    Ok(receiver.join().expect("the receiver panicked")?)
}
