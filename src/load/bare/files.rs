//! A bare broker for any client's bulk consumer: it keeps batches in the page cache, and answers with `sendfile`.
//!
//! Each connection has a thread, which makes blocking calls. Only its fetches are a limit, since it syncs nothing.

use std::collections::hash_map::{Entry, HashMap};
use std::fs::File;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use bytes::{BufMut, Bytes};
use kafka_protocol::messages::produce_request::PartitionProduceData;
use kafka_protocol::messages::produce_response::{PartitionProduceResponse, TopicProduceResponse};
use kafka_protocol::messages::{ApiKey, FetchRequest, ProduceRequest, ProduceResponse, TopicName};
use socket2::SockRef;

use super::scratch_file;
use super::send::send_file;
use super::topics::{MAX_REQUEST, Topics, api_key, decode, respond, set_len};
use crate::load::args::BareBroker;
use crate::types::Offset;

/// The last with fields of fixed width, which every librdkafka from 1.4 on has.
const FETCH_VERSION: i16 = 11;

struct Log {
    file: Arc<File>,
    /// Each batch's first offset and position.
    index: Vec<(Offset, usize)>,
    len: usize,
}

struct Span {
    file: Arc<File>,
    position: usize,
    len: usize,
}

impl Log {
    /// As in Kafka, the first batch is whole, and the last may be cut short.
    fn span(&self, offset: Offset, max_len: usize) -> Option<Span> {
        let next = self.index.partition_point(|&(first, _)| first <= offset);
        let position = self.index[next.checked_sub(1)?].1;
        let first_len = self.index.get(next).map_or(self.len, |&(_, end)| end) - position;
        Some(Span { file: self.file.clone(), position, len: max_len.clamp(first_len, self.len - position) })
    }
}

struct Broker<'a> {
    dir: &'a Path,
    topics: Topics,
    logs: Mutex<HashMap<(TopicName, i32), Log>>,
}

pub fn serve_files(args: &BareBroker) -> Result<()> {
    scratch_file(&args.dir, 0)?;
    // librdkafka writes the present format of batches only to a broker that lists Produce v3 and Fetch v4.
    let (topics, listener) = Topics::listen(args.port, 3..=9, 4..=FETCH_VERSION)?;
    let broker = &Broker { dir: &args.dir, topics, logs: Mutex::default() };
    thread::scope(|scope| {
        for socket in listener.incoming() {
            let socket = socket?;
            scope.spawn(move || broker.serve(socket).inspect_err(|error| eprintln!("closing a connection: {error:#}")));
        }
        Ok(())
    })
}

impl Broker<'_> {
    fn serve(&self, mut socket: TcpStream) -> Result<()> {
        socket.set_nodelay(true)?;
        let mut len = [0; 4];
        while socket.read_exact(&mut len).is_ok() {
            let len = u32::from_be_bytes(len) as usize;
            ensure!(len <= MAX_REQUEST, "a request has {len} bytes");
            let mut request = vec![0; len];
            socket.read_exact(&mut request)?;
            match api_key(&request) {
                Some(ApiKey::Fetch) => self.fetch(request.into(), &socket)?,
                Some(ApiKey::Produce) => {
                    socket.write_all(&respond(request.into(), |request| self.produce(request))?)?
                }
                _ => socket.write_all(&self.topics.answer(request.into())?)?,
            }
        }
        Ok(())
    }

    fn produce(&self, request: ProduceRequest) -> Result<ProduceResponse> {
        let (mut response, mut logs) = (ProduceResponse::default(), self.logs.lock().expect("no holder panics"));
        for data in request.topic_data {
            let (topic, mut answer) = (self.topics.find(&data.name)?, TopicProduceResponse::default());
            for PartitionProduceData { index, records, .. } in data.partition_data {
                let mut batch = Vec::from(records.unwrap_or_default());
                let offset = topic.place(index, &mut batch)?;
                let log = match logs.entry((topic.name.clone(), index)) {
                    Entry::Occupied(log) => log.into_mut(),
                    Entry::Vacant(place) => {
                        place.insert(Log { file: scratch_file(self.dir, 0)?.into(), index: vec![], len: 0 })
                    }
                };
                log.file.write_all(&batch)?;
                log.index.push((offset, log.len));
                log.len += batch.len();
                let stored = PartitionProduceResponse::default().with_index(index).with_base_offset(offset.0);
                answer.partition_responses.push(stored);
            }
            response.responses.push(answer.with_name(data.name));
        }
        Ok(response)
    }

    fn fetch(&self, request: Bytes, mut socket: &TcpStream) -> Result<()> {
        let (header, request) = decode::<FetchRequest>(request)?;
        ensure!(header.request_api_version == FETCH_VERSION, "a fetch must have version {FETCH_VERSION}");
        let (mut frame, mut spans, mut room) = (vec![0; 4], Vec::new(), request.max_bytes.max(1) as usize);
        frame.put_i32(header.correlation_id);
        frame.put_bytes(0, 10); // No throttling, error or session.
        frame.put_i32(request.topics.len() as i32);
        for wanted in &request.topics {
            let (topic, logs) = (self.topics.find(&wanted.topic)?, self.logs.lock().expect("no holder panics"));
            frame.put_i16(topic.name.len() as i16);
            frame.put_slice(topic.name.as_bytes());
            frame.put_i32(wanted.partitions.len() as i32);
            for partition in &wanted.partitions {
                let (offset, end) = (Offset(partition.fetch_offset), topic.end(partition.partition)?);
                let log = logs.get(&(topic.name.clone(), partition.partition)).filter(|_| offset < end && room > 0);
                let span = log.and_then(|log| log.span(offset, room.min(partition.partition_max_bytes as usize)));
                let len = span.as_ref().map_or(0, |span| span.len);
                room = room.saturating_sub(len);
                frame.put_i32(partition.partition);
                frame.put_i16(0);
                frame.put_i64(end.0);
                frame.put_i64(end.0);
                frame.put_bytes(0, 12); // The log's start, and no aborted transaction.
                frame.put_i32(-1); // No preferred replica.
                frame.put_i32(len as i32);
                spans.extend(span.map(|span| (frame.len(), span)));
            }
        }
        if spans.is_empty() {
            thread::sleep(Duration::from_millis(request.max_wait_ms.max(0) as u64));
        }
        set_len(&mut frame, spans.iter().map(|(_, span)| span.len).sum());
        let mut sent = 0;
        for (at, span) in spans {
            while sent < at {
                sent += SockRef::from(socket).send_with_flags(&frame[sent..at], libc::MSG_MORE)?;
            }
            send_file(&span.file, span.position as i64, span.len, socket)?;
        }
        Ok(socket.write_all(&frame[sent..])?)
    }
}
