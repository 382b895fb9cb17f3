package cluster

import (
	"mqfs/cluster/internal/admin"
	"mqfs/cluster/internal/brokers"
	"mqfs/cluster/internal/send"
	"mqfs/cluster/internal/timer"
)

// addWriting builds the parts that send messages and change topics.
func (c *Cluster) addWriting(with common) *admin.Topics {
	settings := &brokers.SettingsCache{Call: with.client.CallMaster}
	c.writer = &send.Sender{
		Brokers: with.client, Routes: c.routes, Settings: settings,
		Acked: with.acked, Traffic: &c.traffic, MaxMessageSize: with.MaxMessageSize, ErrReadOnly: with.readOnly,
	}
	c.capabilities.Timer = (&timer.Timer{Routes: c.routes, Settings: settings}).Properties
	topics := &admin.Topics{Brokers: with.client, Routes: c.routes, Cluster: with.Cluster, ErrReadOnly: with.readOnly, Log: with.Log}
	c.topicAdmin = topics
	return topics
}
