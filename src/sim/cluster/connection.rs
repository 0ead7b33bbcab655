//! A broker's end of a client's connection. As in `server`, produces overlap and any other request runs alone.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::net::Ipv4Addr;
use std::pin::pin;

use bytes::Bytes;
use futures_lite::FutureExt;
use kafka_protocol::messages::ApiKey;

use super::shape::BROKER_LISTENER;
use crate::api::{ANONYMOUS, Api, Call, Caller, Start, serve_as_controller};
use crate::controller::service::Service;
use crate::env::{Clock, Link, Signal};
use crate::protocol::output::Output;
use crate::replica::Turn;
use crate::sim::executor::Sim;
use crate::sim::link::SimLink;

/// After `draining` it only finishes the requests that it has begun.
pub async fn serve(api: &Api<Sim>, link: SimLink, first: Bytes, draining: impl Future<Output = ()>) {
    let (produces, unanswered, changed) = (RefCell::new(VecDeque::new()), Cell::new(0), Signal::default());
    let caller = &Caller::new(BROKER_LISTENER.into(), Ipv4Addr::LOCALHOST.into(), ANONYMOUS.into());
    let first_turn = Turn::of_new_connection();
    let all_answered = || changed.until(|| unanswered.get() == 0);
    let take_requests = async {
        let (mut next, mut draining) = (Some(first), pin!(draining));
        while let Some(frame) = next {
            let call = api.admit(caller, frame).unwrap();
            if call.api == ApiKey::Produce {
                let produce = loop {
                    let turn = if unanswered.get() == 0 { first_turn } else { first_turn.behind() };
                    match api.start_produce(&call, caller, turn).unwrap() {
                        Start::Begun(produce) => break produce,
                        Start::OutOfTurn => all_answered().await,
                        Start::TooSlow => panic!("the batches are small"),
                    }
                };
                produces.borrow_mut().push_back(produce);
                unanswered.update(|count| count + 1);
                changed.notify();
            } else {
                all_answered().await;
                send(&link, api.serve(call, caller).await.unwrap()).await?;
                caller.fetches.note_sent();
            }
            let drained = async {
                draining.as_mut().await;
                None
            };
            next = drained.or(async { link.receive().await.ok() }).await;
        }
        all_answered().await;
        Ok(())
    };
    let answer_produces = async {
        loop {
            changed.until(|| !produces.borrow().is_empty()).await;
            let (mut produce, mut output) = (produces.borrow_mut().pop_front().unwrap(), Output::default());
            let since = api.shard.env.now();
            poll_fn(|cx| produce.poll_settled(api, since, cx)).await;
            produce.finish(api, caller, &mut output).unwrap();
            send(&link, output).await?;
            unanswered.update(|count| count - 1);
            changed.notify();
        }
    };
    let _: io::Result<()> = take_requests.or(answer_produces).await;
}

/// Answers the ApiVersions with which another node begins its link to a controller.
pub async fn tell_versions(controller: &Service<Sim>, link: &SimLink) -> io::Result<()> {
    let call = Call::parse(link.receive().await?).unwrap();
    send(link, serve_as_controller(controller, call, ANONYMOUS, Ipv4Addr::LOCALHOST.into()).await.unwrap()).await
}

async fn send(link: &SimLink, mut output: Output) -> io::Result<()> {
    let mut frame = Vec::new();
    while !output.is_empty() {
        let (mut slices, before) = ([IoSlice::new(&[])], frame.len());
        output.io_slices(&mut slices);
        frame.extend_from_slice(&slices[0]);
        output.advance(frame.len() - before);
    }
    link.send(vec![Bytes::from(frame).slice(size_of::<i32>()..)]).await
}
