package main

import (
	"context"
	"errors"
	"log"
	"sync"
	"time"

	"github.com/IBM/sarama"
)

// A member of a group, which reads committed records and commits its offsets as it goes.
type member struct {
	group      sarama.ConsumerGroup
	lock       sync.Mutex
	partitions []int32
	records    []map[string]any
}

var self member

func (m *member) join(r request) (err error) {
	config := newConfig()
	config.Consumer.IsolationLevel = sarama.ReadCommitted
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	config.Consumer.Offsets.AutoCommit.Interval = 100 * time.Millisecond
	config.Consumer.Group.Heartbeat.Interval = 200 * time.Millisecond
	config.Consumer.Group.Rebalance.Retry.Backoff = 200 * time.Millisecond
	config.Consumer.Group.Rebalance.Retry.Max = 100
	if m.group, err = sarama.NewConsumerGroup(brokers, r.Group, config); err != nil {
		return err
	}
	go func() {
		// Each call lasts for one generation of the group.
		for {
			err := m.group.Consume(context.Background(), []string{r.Topic}, m)
			if errors.Is(err, sarama.ErrClosedConsumerGroup) {
				return
			} else if err != nil {
				log.Fatal(err)
			}
		}
	}()
	return nil
}

func (m *member) consumed() map[string]any {
	m.lock.Lock()
	defer m.lock.Unlock()
	return map[string]any{
		"partitions": append([]int32{}, m.partitions...),
		"records":    append([]map[string]any{}, m.records...),
	}
}

func (m *member) Setup(session sarama.ConsumerGroupSession) error {
	m.lock.Lock()
	defer m.lock.Unlock()
	m.partitions = nil
	for _, partitions := range session.Claims() {
		m.partitions = append(m.partitions, partitions...)
	}
	return nil
}

func (m *member) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (m *member) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for message := range claim.Messages() {
		read := map[string]any{"partition": message.Partition, "offset": message.Offset, "value": string(message.Value)}
		m.lock.Lock()
		m.records = append(m.records, read)
		m.lock.Unlock()
		session.MarkMessage(message, "")
	}
	return nil
}
