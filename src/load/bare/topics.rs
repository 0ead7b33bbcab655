//! What a client must be told before it will write to a bare broker or read from it. None of it is measured.

use std::net::{Ipv4Addr, TcpListener};
use std::ops::RangeInclusive;
use std::sync::Mutex;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::create_topics_response::CreatableTopicResult;
use kafka_protocol::messages::list_offsets_response::{ListOffsetsPartitionResponse, ListOffsetsTopicResponse};
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::{
    ApiKey, ApiVersionsRequest, ApiVersionsResponse, BrokerId, CreateTopicsRequest, CreateTopicsResponse,
    InitProducerIdRequest, InitProducerIdResponse, ListOffsetsRequest, ListOffsetsResponse, MetadataRequest,
    MetadataResponse, ProducerId, RequestHeader, ResponseHeader, TopicName,
};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request};

use crate::protocol::batch::{self, Header};
use crate::types::{ErrorCode, LeaderEpoch, Offset};

const NODE: BrokerId = BrokerId(1);
/// The timestamp that asks where a log starts.
const EARLIEST: i64 = -2;
const MAX_PARTITIONS: i32 = 100_000;
pub const MAX_REQUEST: usize = 4 << 20;

/// In a cache line of its own, since neighbouring partitions belong to different threads.
#[derive(Default)]
#[repr(align(64))]
struct End(AtomicI64);

pub struct Topic {
    pub name: TopicName,
    ends: Vec<End>,
}

impl Topic {
    pub fn end(&self, partition: i32) -> Result<Offset> {
        Ok(Offset(self.counter(partition)?.load(Relaxed)))
    }

    /// Checks a batch's checksum, and gives it the partition's next offsets.
    pub fn place(&self, partition: i32, batch: &mut [u8]) -> Result<Offset> {
        let header = Header::parse(batch).context("a produce holds no batch")?;
        ensure!(header.crc_matches([&*batch]), "a batch changed on its way");
        let offset = Offset(self.counter(partition)?.fetch_add(header.count.into(), Relaxed));
        batch::stamp(batch, offset, LeaderEpoch(0));
        Ok(offset)
    }

    fn counter(&self, partition: i32) -> Result<&AtomicI64> {
        Ok(&self.ends.get(partition as usize).context("there is no such partition")?.0)
    }
}

pub struct Topics {
    port: u16,
    /// Of produce and of fetch.
    versions: [RangeInclusive<i16>; 2],
    /// They last as long as the process, so that a request need not count references.
    all: Mutex<Vec<&'static Topic>>,
}

impl Topics {
    /// It trusts its clients, so it listens only on loopback.
    pub fn listen(port: u16, produce: RangeInclusive<i16>, fetch: RangeInclusive<i16>) -> Result<(Self, TcpListener)> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).with_context(|| format!("--port {port}"))?;
        Ok((Self { port, versions: [produce, fetch], all: Mutex::default() }, listener))
    }

    pub fn find(&self, name: &str) -> Result<&'static Topic> {
        let all = self.all.lock().expect("no holder panics");
        all.iter().find(|topic| topic.name.as_str() == name).copied().context("there is no such topic")
    }

    /// The whole frame that answers a request other than a produce or a fetch.
    pub fn answer(&self, request: Bytes) -> Result<Vec<u8>> {
        match api_key(&request) {
            Some(ApiKey::ApiVersions) => respond(request, |_: ApiVersionsRequest| Ok(self.api_versions())),
            Some(ApiKey::Metadata) => respond(request, |request| Ok(self.describe(request))),
            Some(ApiKey::CreateTopics) => respond(request, |request| self.create(request)),
            Some(ApiKey::ListOffsets) => respond(request, |request| self.list_offsets(request)),
            // Sequences are not checked, so all producers can share an id.
            Some(ApiKey::InitProducerId) => respond(request, |_: InitProducerIdRequest| {
                Ok(InitProducerIdResponse::default().with_producer_id(ProducerId(1)))
            }),
            other => bail!("a bare broker does not serve {other:?}"),
        }
    }

    fn api_versions(&self) -> ApiVersionsResponse {
        let [produce, fetch] = self.versions.clone();
        let served = [
            (ApiKey::Produce, produce),
            (ApiKey::Fetch, fetch),
            (ApiKey::ListOffsets, 1..=5),
            (ApiKey::Metadata, 1..=8),
            (ApiKey::ApiVersions, 0..=4),
            (ApiKey::CreateTopics, 2..=4),
            (ApiKey::InitProducerId, 0..=4),
        ];
        let listed = served.map(|(key, versions)| {
            let listed = ApiVersion::default().with_api_key(key as i16);
            listed.with_min_version(*versions.start()).with_max_version(*versions.end())
        });
        ApiVersionsResponse::default().with_api_keys(listed.into())
    }

    fn describe(&self, request: MetadataRequest) -> MetadataResponse {
        let partition = |index| {
            let led = MetadataResponsePartition::default().with_partition_index(index).with_leader_id(NODE);
            led.with_replica_nodes(vec![NODE]).with_isr_nodes(vec![NODE])
        };
        let topic = |name: TopicName| {
            let answer = match self.find(&name) {
                Ok(topic) => MetadataResponseTopic::default()
                    .with_partitions((0..topic.ends.len() as i32).map(partition).collect()),
                Err(_) => MetadataResponseTopic::default().with_error_code(ErrorCode::UnknownTopicOrPartition.code()),
            };
            answer.with_name(Some(name))
        };
        let names = request.topics.into_iter().flatten().filter_map(|topic| topic.name);
        let broker = MetadataResponseBroker::default().with_node_id(NODE).with_port(self.port.into());
        MetadataResponse::default()
            .with_brokers(vec![broker.with_host(Ipv4Addr::LOCALHOST.to_string().into())])
            .with_controller_id(NODE)
            .with_topics(names.map(topic).collect())
    }

    fn create(&self, request: CreateTopicsRequest) -> Result<CreateTopicsResponse> {
        let mut response = CreateTopicsResponse::default();
        for new in request.topics {
            let count = new.num_partitions;
            ensure!((1..=MAX_PARTITIONS).contains(&count), "cannot have {count} partitions");
            let topic = Topic { name: new.name.clone(), ends: (0..count).map(|_| End::default()).collect() };
            self.all.lock().expect("no holder panics").push(Box::leak(Box::new(topic)));
            response.topics.push(CreatableTopicResult::default().with_name(new.name));
        }
        Ok(response)
    }

    fn list_offsets(&self, request: ListOffsetsRequest) -> Result<ListOffsetsResponse> {
        let mut response = ListOffsetsResponse::default();
        for wanted in request.topics {
            let (topic, mut answer) = (self.find(&wanted.name)?, ListOffsetsTopicResponse::default());
            for asked in wanted.partitions {
                let offset = if asked.timestamp == EARLIEST { 0 } else { topic.end(asked.partition_index)?.0 };
                let found = ListOffsetsPartitionResponse::default().with_partition_index(asked.partition_index);
                answer.partitions.push(found.with_offset(offset));
            }
            response.topics.push(answer.with_name(wanted.name));
        }
        Ok(response)
    }
}

pub fn api_key(request: &[u8]) -> Option<ApiKey> {
    i16::from_be_bytes(*request.first_chunk()?).try_into().ok()
}

pub fn decode<R: Request>(mut request: Bytes) -> Result<(RequestHeader, R)> {
    let [_, _, high, low] = *request.first_chunk().context("a request is cut short")?;
    let version = i16::from_be_bytes([high, low]);
    Ok((RequestHeader::decode(&mut request, R::header_version(version))?, R::decode(&mut request, version)?))
}

pub fn respond<R: Request>(request: Bytes, answer: impl FnOnce(R) -> Result<R::Response>) -> Result<Vec<u8>> {
    let (header, request) = decode(request)?;
    let (version, mut frame) = (header.request_api_version, vec![0; 4]);
    let header = ResponseHeader::default().with_correlation_id(header.correlation_id);
    header.encode(&mut frame, R::Response::header_version(version))?;
    answer(request)?.encode(&mut frame, version)?;
    set_len(&mut frame, 0);
    Ok(frame)
}

/// Fills in the length that begins a frame, of which `more` bytes are sent apart.
pub fn set_len(frame: &mut [u8], more: usize) {
    let len = (frame.len() + more - 4) as u32;
    frame[..4].copy_from_slice(&len.to_be_bytes());
}
