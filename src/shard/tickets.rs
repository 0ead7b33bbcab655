//! Matches replies to the local tasks that wait for them, so that no task's waker ever leaves its thread.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use slab::Slab;

use super::envelope::AnyReply;

enum Slot {
    Waiting(Option<Waker>),
    Answered(AnyReply),
    /// Its number stays taken until the reply comes.
    Abandoned,
}

#[derive(Clone, Default)]
pub struct Tickets(Rc<RefCell<Slab<Slot>>>);

/// Resolves to the reply to one message.
pub struct Ticket<R> {
    tickets: Tickets,
    number: Option<usize>,
    reply: PhantomData<fn() -> R>,
}

impl Tickets {
    pub fn issue<R>(&self) -> (usize, Ticket<R>) {
        let number = self.0.borrow_mut().insert(Slot::Waiting(None));
        (number, Ticket { tickets: self.clone(), number: Some(number), reply: PhantomData })
    }

    pub fn answer(&self, number: usize, reply: AnyReply) {
        let mut slots = self.0.borrow_mut();
        match std::mem::replace(&mut slots[number], Slot::Answered(reply)) {
            Slot::Waiting(waker) => waker.into_iter().for_each(Waker::wake),
            Slot::Abandoned => drop(slots.remove(number)),
            Slot::Answered(_) => unreachable!("a message is answered once"),
        }
    }
}

impl<R: 'static> Future for Ticket<R> {
    type Output = R;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<R> {
        let Self { tickets, number, .. } = self.get_mut();
        let mut slots = tickets.0.borrow_mut();
        match &mut slots[number.expect("a ticket is not polled after its reply")] {
            Slot::Waiting(Some(waker)) if waker.will_wake(cx.waker()) => Poll::Pending,
            Slot::Waiting(waker) => {
                *waker = Some(cx.waker().clone());
                Poll::Pending
            }
            _ => match number.take().map(|number| slots.remove(number)) {
                Some(Slot::Answered(reply)) => Poll::Ready(reply.open()),
                _ => unreachable!("only dropping a ticket abandons it"),
            },
        }
    }
}

impl<R> Drop for Ticket<R> {
    fn drop(&mut self) {
        let Some(number) = self.number else { return };
        let mut slots = self.tickets.0.borrow_mut();
        match &mut slots[number] {
            slot @ Slot::Waiting(_) => *slot = Slot::Abandoned,
            _ => drop(slots.remove(number)),
        }
    }
}
