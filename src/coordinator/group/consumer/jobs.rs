//! Work that may take too long for the reactor. A job carries all that it needs, and its group goes on meanwhile.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use super::pattern;
use crate::coordinator::group::Name;
use crate::coordinator::group::assignor::{Assignment, Assignor, MemberSpec, Spec};
use crate::coordinator::group::records::{Matches, Profile};
use crate::metadata::Image;
use crate::security::acl::Subject;

pub(super) type Topics = Arc<BTreeSet<Name>>;

pub struct Job {
    pub(super) group: Name,
    pub(super) number: u64,
    pub(super) image: Image,
    pub(super) work: Work,
}

pub(super) enum Work {
    Assign {
        epoch: i32,
        assignor: Assignor,
        assignees: Vec<Assignee>,
        matches: BTreeMap<Name, Matches>,
    },
    /// Each pattern with what it last matched. Only the `changed` names can differ from that, if they are known.
    Match {
        patterns: Vec<(Name, Subject, Option<Topics>)>,
        changed: Option<Vec<Name>>,
    },
}

pub(super) struct Assignee {
    pub id: Name,
    pub profile: Arc<Profile>,
    pub target: Arc<Assignment>,
}

pub struct Finished {
    pub group: Name,
    pub(super) number: u64,
    pub(super) outcome: Outcome,
}

pub(super) enum Outcome {
    Assigned { epoch: i32, assignees: Vec<Assignee> },
    Matched(Vec<(Name, Topics)>),
}

impl Job {
    pub fn run(self) -> Finished {
        let Self { group, number, image, work } = self;
        let outcome = match work {
            Work::Assign { epoch, assignor, mut assignees, matches } => {
                let targets = assignor.assign(&spec(&assignees, &matches, &image));
                // An unchanged target keeps its allocation, so the reactor can tell by the pointer.
                for (assignee, target) in
                    assignees.iter_mut().zip(targets).filter(|(assignee, target)| *assignee.target != *target)
                {
                    assignee.target = Arc::new(target);
                }
                Outcome::Assigned { epoch, assignees }
            }
            Work::Match { patterns, changed } => {
                let found = patterns.into_iter().map(|(text, subject, known)| {
                    let topics = pattern::matches(&text, &image, &subject, known.zip(changed.as_deref()));
                    (text, topics)
                });
                Outcome::Matched(found.collect())
            }
        };
        Finished { group, number, outcome }
    }
}

fn spec(assignees: &[Assignee], matches: &BTreeMap<Name, Matches>, image: &Image) -> Spec {
    let (mut partition_counts, mut resolved) = (BTreeMap::new(), HashMap::new());
    let members = assignees.iter().map(|Assignee { id, profile, target }| {
        let topics = resolved.entry((&profile.topics, &profile.pattern)).or_insert_with(|| {
            let matched = profile.pattern.as_ref().and_then(|pattern| matches.get(pattern));
            let names = profile.topics.iter().chain(matched.into_iter().flat_map(|matched| matched.topics.iter()));
            let topics = names.filter_map(|name| image.topic_named(name)).map(|topic| {
                partition_counts.insert(topic.id, topic.partitions.len() as i32);
                topic.id
            });
            Arc::new(topics.collect::<BTreeSet<_>>())
        });
        let sort_key = profile.instance.as_ref().unwrap_or(id).to_string();
        MemberSpec { sort_key, topics: topics.clone(), current: target.clone() }
    });
    Spec { members: members.collect(), partition_counts }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_subscriptions_share_one_set() {
        let assignee = |topic: &str| {
            let profile = Profile { topics: Arc::new([topic.into()].into()), ..Profile::default() };
            Assignee { id: "m".into(), profile: Arc::new(profile), target: Arc::default() }
        };
        let members = spec(&["a", "b", "a"].map(assignee), &BTreeMap::new(), &Image::default()).members;
        assert!(Arc::ptr_eq(&members[0].topics, &members[2].topics));
    }
}
