//! The private requests of `bobbin` commands.

use std::collections::BTreeMap;

use super::{Access, Api, Caller};
use crate::controller::{Command, Rejection};
use crate::env::Env;
use crate::protocol::operator::{Answer, ClientUsage, Question};
use crate::protocol::output::Output;
use crate::security::acl::{Operation, Resource};
use crate::security::audit::RequestKind;
use crate::shard::{Inspect, ListClients};
use crate::types::PartitionId;

impl<E: Env> Api<E> {
    pub async fn answer_operator(&self, question: Question, caller: &Caller) -> Output {
        let access = caller.access(&self.shard.view(), RequestKind::Operator);
        let answer = self.find_answer(question, &access).await;
        let answer = answer.unwrap_or_else(|Rejection { code, message }| Answer::Refused { code, message });
        Output::of_frame(vec![answer.frame()]).expect("the accounts are bounded")
    }

    async fn find_answer(&self, question: Question, access: &Access) -> Result<Answer, Rejection> {
        let operation = match question {
            Question::Clients {} | Question::Replica { .. } => Operation::Describe,
            Question::Elect { .. } => Operation::Alter,
        };
        access.require(operation, Resource::Cluster)?;
        match question {
            Question::Clients {} => Ok(Answer::Clients { clients: self.clients().await }),
            Question::Replica { id } => self.inspect(id).await,
            Question::Elect { id, leader_epoch, node } => {
                self.forward(access, Command::ElectChosen { id, leader_epoch, node }).await.map(|_| Answer::Elected {})
            }
        }
    }

    async fn inspect(&self, id: PartitionId) -> Result<Answer, Rejection> {
        let refusal = |code| Rejection::new(code, "This broker has no replica of it that can be read.");
        let route = self.shard.view().route(id).map_err(refusal)?;
        let found = self.shard.ask(route.shard, Inspect(id)).await;
        found.map(|replica| Answer::Replica { replica }).map_err(refusal)
    }

    async fn clients(&self) -> Vec<ClientUsage> {
        let mut all = BTreeMap::<_, ClientUsage>::new();
        for clients in self.shard.ask_all(|| ListClients).await {
            for ClientUsage { user, client_id, connections, requests, bytes_in, bytes_out, throttled_ms } in clients {
                let sum = all.entry((user, client_id)).or_default();
                sum.connections += connections;
                sum.requests += requests;
                sum.bytes_in += bytes_in;
                sum.bytes_out += bytes_out;
                sum.throttled_ms += throttled_ms;
            }
            self.shard.env.yield_now().await;
        }
        all.into_iter().map(|((user, client_id), sum)| ClientUsage { user, client_id, ..sum }).collect()
    }
}
