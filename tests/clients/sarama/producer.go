package main

import (
	"time"

	"github.com/IBM/sarama"
)

type record struct {
	Partition          int32
	Key, Value, Header string
	Timestamp          int64
}

// Kept between requests, so that sequence numbers and epochs go on.
var producers = map[[2]string]sarama.SyncProducer{}

func producerFor(r request) (sarama.SyncProducer, error) {
	key := [2]string{r.ID, r.Codec}
	if producer, known := producers[key]; known {
		return producer, nil
	}
	config := newConfig()
	config.Net.MaxOpenRequests = 1
	config.Producer.Idempotent = true
	config.Producer.RequiredAcks = sarama.WaitForAll
	config.Producer.Return.Successes = true
	config.Producer.Partitioner = sarama.NewManualPartitioner
	config.Producer.Transaction.ID = r.ID
	if r.Codec != "" {
		if err := config.Producer.Compression.UnmarshalText([]byte(r.Codec)); err != nil {
			return nil, err
		}
	}
	producer, err := sarama.NewSyncProducer(brokers, config)
	if err == nil {
		producers[key] = producer
	}
	return producer, err
}

func messages(r request) (all []*sarama.ProducerMessage) {
	for _, record := range r.Records {
		all = append(all, &sarama.ProducerMessage{
			Topic:     r.Topic,
			Partition: record.Partition,
			Key:       sarama.StringEncoder(record.Key),
			Value:     sarama.StringEncoder(record.Value),
			Headers:   []sarama.RecordHeader{{Key: []byte("note"), Value: []byte(record.Header)}},
			Timestamp: time.UnixMilli(record.Timestamp),
		})
	}
	return all
}

func produce(r request) error {
	producer, err := producerFor(r)
	if err != nil {
		return err
	}
	return producer.SendMessages(messages(r))
}

func transact(r request) error {
	producer, err := producerFor(r)
	if err != nil {
		return err
	}
	if err := producer.BeginTxn(); err != nil {
		return err
	}
	if err := producer.SendMessages(messages(r)); err != nil {
		return err
	}
	offsets := map[string][]*sarama.PartitionOffsetMetadata{}
	for partition, offset := range r.Offsets {
		offsets[r.Topic] = append(offsets[r.Topic], &sarama.PartitionOffsetMetadata{Partition: int32(partition), Offset: offset})
	}
	if err := producer.AddOffsetsToTxn(offsets, r.Group); err != nil {
		return err
	}
	if r.Commit {
		return producer.CommitTxn()
	}
	return producer.AbortTxn()
}
