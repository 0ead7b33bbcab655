package main

import (
	"errors"
	"fmt"

	"github.com/IBM/sarama"
)

func administer(r request) (any, error) {
	// A client for each request, so that no answer comes from cached metadata.
	client, err := sarama.NewClient(brokers, newConfig())
	if err != nil {
		return nil, err
	}
	admin := must(sarama.NewClusterAdminFromClient(client))
	defer admin.Close()

	switch r.Op {
	case "create_topic":
		detail := sarama.TopicDetail{NumPartitions: r.Partitions, ReplicationFactor: r.Replicas, ConfigEntries: r.Config}
		return nil, admin.CreateTopic(r.Topic, &detail, false)
	case "delete_topic":
		return nil, admin.DeleteTopic(r.Topic)
	case "grow_topic":
		return nil, admin.CreatePartitions(r.Topic, r.Partitions, nil, false)
	case "set_config":
		return nil, admin.AlterConfig(sarama.TopicResource, r.Topic, r.Config, false)
	case "delete_records":
		offsets := map[int32]int64{}
		for partition, offset := range r.Offsets {
			offsets[int32(partition)] = offset
		}
		return nil, admin.DeleteRecords(r.Topic, offsets)
	case "set_offsets":
		return nil, setOffsets(client, r)
	case "delete_group":
		return nil, admin.DeleteConsumerGroup(r.Group)
	case "topics":
		return names(admin.ListTopics())
	case "groups":
		return names(admin.ListConsumerGroups())
	case "replicas":
		return eachPartition(client, r.Topic, func(partition int32) (any, error) {
			return client.Replicas(r.Topic, partition)
		})
	case "offsets_at":
		return eachPartition(client, r.Topic, func(partition int32) (any, error) {
			return client.GetOffset(r.Topic, partition, r.Timestamp)
		})
	case "offsets":
		return eachPartition(client, r.Topic, func(partition int32) (any, error) {
			fetched, err := admin.ListConsumerGroupOffsets(r.Group, map[string][]int32{r.Topic: {partition}})
			if err != nil {
				return nil, err
			}
			return fetched.GetBlock(r.Topic, partition).Offset, nil
		})
	case "config":
		entries, err := admin.DescribeConfig(sarama.ConfigResource{Type: sarama.TopicResource, Name: r.Topic})
		config := map[string]string{}
		for _, entry := range entries {
			config[entry.Name] = entry.Value
		}
		return config, err
	case "describe_group":
		return describeGroup(admin, r)
	}
	return nil, fmt.Errorf("no operation is called %q", r.Op)
}

func names[T any](listed map[string]T, err error) ([]string, error) {
	all := []string{}
	for name := range listed {
		all = append(all, name)
	}
	return all, err
}

func eachPartition(client sarama.Client, topic string, ask func(int32) (any, error)) ([]any, error) {
	partitions, err := client.Partitions(topic)
	answers := make([]any, len(partitions))
	for _, partition := range partitions {
		if answers[partition], err = ask(partition); err != nil {
			break
		}
	}
	return answers, err
}

func setOffsets(client sarama.Client, r request) error {
	manager, err := sarama.NewOffsetManagerFromClient(r.Group, client)
	if err != nil {
		return err
	}
	for partition, offset := range r.Offsets {
		managed, err := manager.ManagePartition(r.Topic, int32(partition))
		if err != nil {
			return errors.Join(err, manager.Close())
		}
		// The first only moves an offset forwards, and the second only back.
		managed.MarkOffset(offset, "")
		managed.ResetOffset(offset, "")
	}
	return manager.Close()
}

func describeGroup(admin sarama.ClusterAdmin, r request) (any, error) {
	groups, err := admin.DescribeConsumerGroups([]string{r.Group})
	if err != nil {
		return nil, err
	}
	members := [][]int32{}
	for _, member := range groups[0].Members {
		assignment, err := member.GetMemberAssignment()
		if err != nil {
			return nil, err
		}
		partitions := []int32{}
		if assignment != nil {
			partitions = append(partitions, assignment.Topics[r.Topic]...)
		}
		members = append(members, partitions)
	}
	return map[string]any{"state": groups[0].State, "members": members}, nil
}
