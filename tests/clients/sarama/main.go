// Lets pytest drive sarama. Each line of input is a request in JSON and gets one line in answer: see ../driven.py.
// The arguments are the bootstrap servers and the Kafka version, from which sarama picks its requests' versions.
package main

import (
	"encoding/json"
	"errors"
	"io"
	"log"
	"os"
	"strings"
	"time"

	"github.com/IBM/sarama"
)

type request struct {
	Op, Topic, Group, ID, Codec string
	Records                     []record
	Offsets                     []int64
	Config                      map[string]*string
	Partitions                  int32
	Replicas                    int16
	Timestamp                   int64
	Commit                      bool
}

var brokers = strings.Split(os.Args[1], ",")

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func newConfig() *sarama.Config {
	config := sarama.NewConfig()
	config.Version = must(sarama.ParseKafkaVersion(os.Args[2]))
	config.Admin.Timeout = 30 * time.Second
	config.Metadata.Retry.Max = 30
	config.Metadata.AllowAutoTopicCreation = false
	return config
}

func serve(r request) (any, error) {
	switch r.Op {
	case "produce":
		return nil, produce(r)
	case "transact":
		return nil, transact(r)
	case "join":
		return nil, self.join(r)
	case "consumed":
		return self.consumed(), nil
	case "leave":
		return nil, self.group.Close()
	default:
		return administer(r)
	}
}

func main() {
	sarama.Logger = log.Default()
	input, output := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	for {
		var r request
		if err := input.Decode(&r); err == io.EOF {
			return
		} else if err != nil {
			log.Fatal(err)
		}
		result, err := serve(r)
		answer := map[string]any{"result": result}
		if err != nil {
			answer = map[string]any{"error": err.Error(), "code": nil}
			if code := sarama.ErrUnknown; errors.As(err, &code) {
				answer["code"] = int16(code)
			}
		}
		if err := output.Encode(answer); err != nil {
			log.Fatal(err)
		}
	}
}
