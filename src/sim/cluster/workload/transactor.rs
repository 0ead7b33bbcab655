//! An application that writes to several partitions and commits an offset in each transaction, and sometimes dies.

use std::collections::BTreeMap;

use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use kafka_protocol::messages::{
    AddOffsetsToTxnRequest, AddPartitionsToTxnRequest, ApiKey, EndTxnRequest, GroupId, InitProducerIdRequest,
    TransactionalId, TxnOffsetCommitRequest,
};
use kafka_protocol::protocol::Request;

use super::requests::{GROUP_KEY, TRANSACTION_KEY};
use super::{ATOMIC, Batch, Load};
use crate::coordinator::Producer;
use crate::protocol::marker::Outcome;
use crate::protocol::testing::BatchBuilder;
use crate::sim::cluster::checks::Fate;
use crate::sim::cluster::client::{Client, topic_name, verdict};
use crate::types::{ErrorCode, PartitionId};

const TIMEOUT_MS: i32 = 2500;
const ATTEMPTS: usize = 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Generation {
    /// Adds its partitions by request, and keeps its epoch.
    Older,
    /// The second part of KIP-890.
    Newer,
}

/// `name` is both its transactional id and its group.
pub struct Transactor {
    pub client: Client,
    name: &'static str,
    generation: Generation,
    pub producer: Producer,
    sequences: BTreeMap<PartitionId, i32>,
    /// A request got no answer, and may yet arrive.
    has_stragglers: bool,
}

pub async fn transact(load: &Load, client: Client, name: &'static str) {
    let cluster = &load.cluster;
    let topic = cluster.audit.image().topic_named(ATOMIC).expect("the admin has made it").clone();
    let ids = Vec::from_iter(topic.partitions_with_ids().map(|(id, _)| id));
    let mut it = Transactor::new(client, name, cluster.pick(&[Generation::Older, Generation::Newer]));
    let (mut is_alive, mut goes_on) = (false, true);
    // It ends with a commit, so that transactions are seen to work again.
    loop {
        goes_on = goes_on && load.goes_on().await;
        let outcome = if goes_on && cluster.one_in(3) { Outcome::Abort } else { Outcome::Commit };
        let result = async {
            if !is_alive {
                it.init().await?;
            }
            it.run(&ids, Some(outcome).filter(|_| !goes_on || !cluster.one_in(8))).await
        };
        let result = result.await;
        // The older protocol cannot tell a late request from one of the next transaction, except by a new epoch.
        is_alive = result.is_ok() && !(it.generation == Generation::Older && it.has_stragglers);
        match result {
            Ok(()) if !goes_on => break,
            Ok(()) => cluster.count(format!("transaction ended: {outcome:?}, {:?}", it.generation)),
            Err(_) => it.client.back_off().await,
        }
    }
    if cluster.one_in(3) && it.init().await.is_ok() {
        _ = it.run(&ids, None).await;
        cluster.count("transaction left to time out");
    }
    let stable = async || it.client.stable_offset_of(name).await.map_err(|code| format!("{name} gets {code:?}"));
    let offset = cluster.eventually(stable).await;
    cluster.audit.transactions.borrow_mut().note_last_offset(name, offset);
}

impl Transactor {
    pub fn new(mut client: Client, name: &'static str, generation: Generation) -> Self {
        client.transactional_id = Some(TransactionalId(name.into()));
        if generation == Generation::Older {
            client.versions = &[(ApiKey::Produce, 11), (ApiKey::TxnOffsetCommit, 4), (ApiKey::EndTxn, 4)];
        }
        Self {
            client,
            name,
            generation,
            producer: Producer::first(-1),
            sequences: BTreeMap::new(),
            has_stragglers: false,
        }
    }

    /// One transaction. Without an outcome the application dies before its end.
    async fn run(&mut self, ids: &[PartitionId], outcome: Option<Outcome>) -> Result<(), ErrorCode> {
        let (cluster, number) = (self.client.cluster.clone(), self.begin());
        for _ in 0..1 + cluster.below(3) {
            self.write(number, cluster.pick(ids)).await?;
        }
        if cluster.one_in(2) {
            self.commit_offset(number).await?;
        }
        let outcome = outcome.ok_or(ErrorCode::UnknownServerError)?;
        let sends_late = outcome == Outcome::Abort && self.generation == Generation::Newer;
        let late = sends_late.then(|| cluster.pick(ids)).map(|id| (id, self.batch(number, id)));
        self.end(number, outcome).await?;
        // As a write that the network has held up. It belongs to the aborted transaction, wherever it lands.
        if let Some((id, batch)) = late {
            let mut client = Client::new(&cluster);
            client.transactional_id = self.client.transactional_id.clone();
            cluster.spawn(async move {
                client.cluster.world.sleep(client.cluster.some_ms(client.cluster.pick(&[0..3, 0..1500]))).await;
                if let Ok(leader) = client.leader(id).await {
                    client.produce(leader.node, id, -1, &[batch]).await;
                }
            });
        }
        Ok(())
    }

    pub async fn init(&mut self) -> Result<(), ErrorCode> {
        let request = InitProducerIdRequest::default().with_transactional_id(self.client.transactional_id.clone());
        let request = request.with_transaction_timeout_ms(TIMEOUT_MS);
        let granted = self.ask(TRANSACTION_KEY, request, |answer| answer.error_code).await?;
        self.take_epoch(Producer { id: granted.producer_id.0, epoch: granted.producer_epoch });
        Ok(())
    }

    pub fn begin(&self) -> usize {
        self.client.cluster.audit.transactions.borrow_mut().begin(self.name)
    }

    pub fn batch(&mut self, number: usize, id: PartitionId) -> Batch {
        let (cluster, sequence) = (&self.client.cluster, self.sequences.entry(id).or_default());
        let builder = BatchBuilder::new().producer(self.producer.id, self.producer.epoch, *sequence).transactional();
        let batch = Batch::new(cluster, vec![cluster.new_entry(cluster.pick(&[0, 600, 3200]))], builder);
        *sequence += 1;
        cluster.audit.transactions.borrow_mut().note_write(number, id, &batch.entries);
        batch
    }

    pub async fn write(&mut self, number: usize, id: PartitionId) -> Result<(), ErrorCode> {
        if self.generation == Generation::Older {
            self.add_partition(id).await?;
        }
        let batch = [self.batch(number, id)];
        self.retry(async |client| {
            let leader = client.leader(id).await?;
            client.produce(leader.node, id, -1, &batch).await.pop().ok_or(ErrorCode::NetworkException)?.map(drop)
        })
        .await
    }

    async fn add_partition(&mut self, id: PartitionId) -> Result<(), ErrorCode> {
        let name = topic_name(&self.client.cluster.audit.image().topic(id.topic).expect("it stays").name);
        let topic = AddPartitionsToTxnTopic::default().with_name(name).with_partitions(vec![id.index]);
        let request = AddPartitionsToTxnRequest::default()
            .with_v3_and_below_transactional_id(self.id())
            .with_v3_and_below_producer_id(self.producer.id.into())
            .with_v3_and_below_producer_epoch(self.producer.epoch)
            .with_v3_and_below_topics(vec![topic]);
        let answer = self.ask(TRANSACTION_KEY, request, |answer| {
            answer.results_by_topic_v3_and_below[0].results_by_partition[0].partition_error_code
        });
        answer.await.map(drop)
    }

    async fn commit_offset(&mut self, number: usize) -> Result<(), ErrorCode> {
        let (Producer { id, epoch }, group) = (self.producer, GroupId(self.name.into()));
        if self.generation == Generation::Older {
            let request = AddOffsetsToTxnRequest::default().with_transactional_id(self.id());
            let request = request.with_producer_id(id.into()).with_producer_epoch(epoch).with_group_id(group.clone());
            self.ask(TRANSACTION_KEY, request, |answer| answer.error_code).await?;
        }
        self.client.cluster.audit.transactions.borrow_mut().note_offset(number);
        let partitions = vec![TxnOffsetCommitRequestPartition::default().with_committed_offset(number as i64)];
        let topic = TxnOffsetCommitRequestTopic::default().with_name(topic_name(ATOMIC)).with_partitions(partitions);
        let request = TxnOffsetCommitRequest::default().with_transactional_id(self.id()).with_group_id(group);
        let request = request.with_producer_id(id.into()).with_producer_epoch(epoch).with_topics(vec![topic]);
        self.ask(GROUP_KEY, request, |answer| answer.topics[0].partitions[0].error_code).await.map(drop)
    }

    pub async fn end(&mut self, number: usize, outcome: Outcome) -> Result<(), ErrorCode> {
        let (audit, commits) = (self.client.cluster.audit.clone(), outcome == Outcome::Commit);
        let note = |fate| commits.then(|| audit.transactions.borrow_mut().note_fate(number, fate));
        let request = EndTxnRequest::default().with_transactional_id(self.id()).with_committed(commits);
        let request = request.with_producer_id(self.producer.id.into()).with_producer_epoch(self.producer.epoch);
        note(Fate::InDoubt);
        let answer = self.ask(TRANSACTION_KEY, request, |answer| answer.error_code).await?;
        note(Fate::Committed);
        if self.generation == Generation::Newer {
            self.take_epoch(Producer { id: answer.producer_id.0, epoch: answer.producer_epoch });
        }
        Ok(())
    }

    fn id(&self) -> TransactionalId {
        TransactionalId(self.name.into())
    }

    fn take_epoch(&mut self, producer: Producer) {
        (self.producer, self.has_stragglers) = (producer, false);
        self.sequences.clear();
    }

    async fn ask<R: Request + Clone>(
        &mut self,
        key_type: i8,
        request: R,
        code: impl Fn(&R::Response) -> i16,
    ) -> Result<R::Response, ErrorCode> {
        let name = self.name;
        self.retry(async |client| {
            let node = client.coordinator(key_type, name).await?;
            let answer = client.call(node, request.clone()).await?;
            verdict(code(&answer)).map(|()| answer)
        })
        .await
    }

    async fn retry<T>(&mut self, attempt: impl AsyncFn(&mut Client) -> Result<T, ErrorCode>) -> Result<T, ErrorCode> {
        for _ in 0..ATTEMPTS {
            match attempt(&mut self.client).await {
                Err(code) if code.is_retriable() => self.has_stragglers |= code == ErrorCode::NetworkException,
                Err(ErrorCode::InvalidProducerIdMapping) => panic!("stale: a coordinator does not know {}", self.name),
                result => return result,
            }
            self.client.back_off().await;
        }
        Err(ErrorCode::RequestTimedOut)
    }
}
