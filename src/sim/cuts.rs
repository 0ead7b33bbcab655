//! What a truncation must leave of a log, judged against all that was sent to it.

use std::rc::Rc;

use super::history::{Ledger, Sent};
use crate::types::Offset;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cut {
    To(Offset),
    RestartAt(Offset),
}

impl Ledger {
    /// The ledger after the cut that is under way, if that can have left a log with this start and end.
    pub fn after_cut(&self, start: Offset, end: Offset) -> Option<Self> {
        let own_start = self.start.max(self.trimmed);
        let to = match self.cut? {
            Cut::To(to) if to >= self.next_offset() => return Some(Self { cut: None, ..self.clone() }),
            Cut::To(to) if to >= own_start => to,
            Cut::To(at) | Cut::RestartAt(at) => {
                let empty = Self { floor: at, promised: at, start: at, trimmed: at, ..Self::default() };
                return (start == at && end == at).then_some(Self { committed: self.committed.min(at), ..empty });
            }
        };
        let mut after = Self { cut: None, floor: own_start, promised: end, ..self.clone() };
        after.committed = self.committed.min(end);
        after.sent.retain(|sent| sent.header.next_offset() <= to);
        if end < self.committed {
            after.excuse_compaction_by(self);
        }
        while after.next_offset() > end && after.sent.last().is_some_and(|last| after.may_lack(last)) {
            after.sent.pop();
        }
        Rc::make_mut(&mut after.gone).retain(|&offset| offset < end);
        Rc::make_mut(&mut after.excused).retain(|&offset| offset < end);
        // A client that has sent five more has had its answers to those before.
        for sent in self.sent.iter().filter(|sent| sent.header.producer_id >= 0) {
            let oldest = self.recent_of(sent.header.producer_id).last().map(|oldest| oldest.header.base_offset);
            let from = after.retries_from.entry(sent.header.producer_id).or_default();
            *from = if end < self.committed { end } else { oldest.unwrap_or(*from).min(end) };
        }
        (start == own_start && after.next_offset() == end).then_some(after)
    }

    fn may_lack(&self, batch: &Sent) -> bool {
        !batch.keyed.is_empty() && batch.keyed.iter().all(|record| self.excused.contains(&Offset(record.offset)))
    }

    /// Only an unclean election cuts committed records. What they had superseded may be gone already.
    fn excuse_compaction_by(&mut self, before: &Self) {
        let latest = before.latest_below(before.committed);
        let records = before.sent.iter().flat_map(|sent| &sent.keyed);
        let superseded = records.filter(|record| {
            latest.get(&record.key).is_some_and(|last| last.offset > record.offset) || record.value.is_none()
        });
        Rc::make_mut(&mut self.excused).extend(superseded.map(|record| Offset(record.offset)));
    }
}
