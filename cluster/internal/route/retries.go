package route

import (
	"context"
	"slices"
	"strings"

	"mqfs/cluster/internal/brokers"
	"mqfs/cluster/internal/remoting"
)

// RetryTopics lists the groups' retry topics in name order.
func (t *Table) RetryTopics(ctx context.Context) (topics []string, err error) {
	lists, err := brokers.AskNameServers[struct {
		Topics []string `json:"topicList"`
	}](ctx, t.Brokers, remoting.Request(remoting.GetAllTopics))
	for _, list := range lists {
		topics = append(topics, list.Topics...)
	}
	topics = slices.DeleteFunc(topics, func(topic string) bool { return !strings.HasPrefix(topic, RetryPrefix) })
	slices.Sort(topics)
	return slices.Compact(topics), err
}
