//! Random commands, with a model of which replicas hold every committed record.

use std::collections::{BTreeMap, BTreeSet};

use super::fixture::*;
use crate::metadata::Topic;

const BROKERS: i32 = 4;

struct Churn {
    c: Cluster,
    /// The replicas that lack a committed record.
    behind: BTreeMap<PartitionId, BTreeSet<NodeId>>,
    /// Proposals on their way, which may arrive after anything.
    delayed: Vec<Command>,
}

impl Churn {
    fn new(seed: u64) -> Self {
        let mut c = Cluster::of(2);
        c.random.seed(seed);
        c.config = BrokerConfig::for_test(&[("offsets.topic.num.partitions", "2"), SAFE[0]]);
        c.ok(Command::CreateInternalTopic(internal_topic(&c.config, Topic::OFFSETS).unwrap()));
        (3..=BROKERS).for_each(|node| c.register(node));
        Self { c, behind: BTreeMap::new(), delayed: Vec::new() }
    }

    fn ids(&self) -> Vec<PartitionId> {
        self.c.image.topics().flat_map(|topic| topic.partitions_with_ids()).map(|(id, _)| id).collect()
    }

    fn step(&mut self) {
        let (ids, c) = (self.ids(), &mut self.c);
        let (node, id) = (c.random.i32(1..=BROKERS), c.random.choice(&ids).copied().unwrap());
        let (name, number) = (format!("t{}", c.random.u8(..3)), c.random.i16(1..=4));
        match c.random.u8(..30) {
            0 | 1 => c.register(node),
            2 => {
                c.register_wiped(node);
                ids.iter().for_each(|&id| _ = self.behind.entry(id).or_default().insert(NodeId(node)));
            }
            3 | 4 => c.fence(node),
            5 => c.retire(node),
            6 => {
                c.lose(node, id);
                self.behind.entry(id).or_default().insert(NodeId(node));
            }
            7..=12 => c.unfence(node, None),
            13 => _ = c.create(new_topic(&name, 2, number)),
            14 => _ = c.grow(&name, number.into()),
            15 if number == 1 => _ = c.run(Command::DeleteTopic(TopicRef::Name(name))),
            16 if c.image.topic_named(&name).is_some() => c.set(&name, "min.insync.replicas", &number.to_string()),
            17 => _ = c.ok(Command::ElectPreferred(None)),
            18 => {
                if c.each(Command::ElectUnclean(vec![c.election(id, &[(node, 0, 0)])])) == [Ok(())] {
                    let others = (1..=BROKERS).filter(|&other| other != node).map(NodeId);
                    self.behind.insert(id, others.collect());
                }
            }
            19..=24 => self.propose(id),
            _ => self.deliver(),
        }
    }

    fn propose(&mut self, id: PartitionId) {
        let Partition { leader: Some(leader), replicas, .. } = self.c.get(id).clone() else { return };
        let isr: Vec<_> = replicas.into_iter().filter(|&node| node == leader || self.c.random.u8(..3) > 0).collect();
        isr.iter().for_each(|node| _ = self.behind.entry(id).or_default().remove(node));
        let changes = vec![self.c.proposal(id, &numbers(&isr))];
        self.delayed.push(Command::AlterIsr { leader: self.c.run_of(leader.0), changes });
    }

    fn deliver(&mut self) {
        if !self.delayed.is_empty() {
            let command = self.delayed.swap_remove(self.c.random.usize(..self.delayed.len()));
            _ = self.c.run(command);
        }
    }

    fn min_isr(&self, id: PartitionId) -> usize {
        let settings = self.c.config.topic_config(&self.c.image.topic(id.topic).unwrap().overrides);
        settings.min_insync_replicas.min(self.c.get(id).replicas.len())
    }

    /// Each leader commits a record if it may, waiting for its ISR and for all that it has proposed.
    fn commit(&mut self) {
        for id in self.ids() {
            let partition = self.c.get(id);
            if partition.isr.len() < self.min_isr(id) {
                continue;
            }
            let is_proposed = |node: NodeId| {
                let names = |change: &IsrChange| change.id == id && change.isr.iter().any(|member| member.0 == node);
                self.delayed.iter().any(|it| matches!(it, Command::AlterIsr { changes, .. } if names(&changes[0])))
            };
            let left_out =
                (1..=BROKERS).map(NodeId).filter(|&node| !partition.isr.contains(&node) && !is_proposed(node));
            self.behind.entry(id).or_default().extend(left_out);
        }
    }

    fn check(&self, before: &Image, seed: u64) {
        let image = &self.c.image;
        for id in self.ids() {
            let now @ Partition { replicas, isr, eligible, leader, .. } = self.c.get(id);
            let check = |holds: bool, rule: &str| assert!(holds, "seed {seed}: {rule}: {now:?}\n{:#?}", self.c.notes);
            let (whole, state): (BTreeSet<_>, _) =
                (isr.iter().chain(eligible).copied().collect(), |node: &NodeId| image.brokers[node].state);
            let listed = replicas.iter().filter(|node| whole.contains(node)).count();
            check(listed == isr.len() + eligible.len(), "the ISR and the eligible are distinct replicas");
            check(
                self.behind.get(&id).is_none_or(|behind| behind.is_disjoint(&whole)),
                "they hold all that is committed",
            );
            check(leader.map_or(isr.is_empty(), |leader| isr.contains(&leader)), "an ISR has its leader");
            check(isr.iter().all(|node| state(node) != BrokerState::Fenced), "the fenced are in no ISR");
            check(isr.iter().all(|node| image.is_active(*node) || *leader == Some(*node)), "the stopping only lead");
            check(eligible.is_empty() || isr.len() < self.min_isr(id), "none is eligible beside a full ISR");
            check(leader.is_some() || !eligible.iter().any(|&node| image.is_active(node)), "who can lead does");
            check(now.last_known.is_none() || whole.is_empty(), "the last known has no rival");
            if let Some(was) = before.partition(id).filter(|&was| was != now) {
                check(now.epoch > was.epoch, "a change raises the partition epoch");
                check(now.leader == was.leader || now.leader_epoch > was.leader_epoch, "a new leader has a new epoch");
                let name = format!("{}-{}: ", image.topic(id.topic).unwrap().name, id.index);
                let is_noted = self.c.notes.iter().any(|note| note.starts_with(&name));
                check(is_noted || Partition { epoch: now.epoch, ..was.clone() } == *now, "a change has a note");
            }
        }
    }
}

#[test]
fn only_replicas_with_every_committed_record_can_lead_whatever_happens() {
    for seed in 0..100 {
        let mut churn = Churn::new(seed);
        for _ in 0..300 {
            let before = churn.c.image.clone();
            churn.step();
            churn.check(&before, seed);
            churn.commit();
        }
        // A snapshot builds its indexes afresh, so this checks the ones that were kept up too.
        assert_eq!(churn.c.snapshot(), churn.c.image, "seed {seed}");
    }
}

#[test]
fn a_garbled_command_is_malformed_rejected_or_decided_without_a_panic() {
    let mut c = Cluster::of(3);
    let (id, broker) = (c.partition_on(&[1, 2], SAFE), c.run_of(1));
    let (offline, assignment) = (c.partition_on(&[3], &[]), Some(vec![nodes(&[1, 2])]));
    c.lose(3, offline);
    let commands = [
        Command::Register(c.next_run(1)),
        Command::Unfence { broker, lost: Some(vec![id]) },
        Command::ReplicasLost { broker, ids: vec![id] },
        Command::AlterIsr { leader: broker, changes: vec![c.proposal(id, &[1, 2])] },
        Command::ElectPreferred(Some(vec![id])),
        Command::ElectUnclean(vec![c.election(offline, &[(3, 0, 0)])]),
        Command::CreateInternalTopic(new_topic("t", 1, 1)),
        Command::CreateTopic(NewTopic { assignment: assignment.clone(), ..new_topic("t", 1, 1) }),
        Command::AddPartitions(MorePartitions { topic: "t0".into(), total: 2, assignment, validate_only: false }),
    ];
    let (image, mut decided) = (c.image.clone(), 0);
    for bytes in commands.map(|command| command.to_bytes()) {
        for (at, byte) in (0..bytes.len()).flat_map(|at| [0, 2, 0x7f, 0x80, 0xff].map(|byte| (at, byte))) {
            let mut garbled = bytes.clone();
            garbled[at] = byte;
            c.image = image.clone();
            if Command::from_bytes(&garbled).is_ok_and(|command| c.ask(command).is_ok()) {
                decided += 1;
                assert_eq!(c.snapshot(), c.image);
            }
        }
    }
    assert!(decided > 100, "only {decided} got as far as a decision");
}
