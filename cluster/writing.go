package cluster

import (
	"mqfs/cluster/internal/admin"
	"mqfs/cluster/internal/brokers"
	"mqfs/cluster/internal/send"
	"mqfs/cluster/internal/timer"
)

// addWriting builds the parts that send messages and change topics.
func (c *Cluster) addWriting(with common) (*send.Sender, *admin.Topics) {
	settings := &brokers.SettingsCache{Call: with.client.CallMaster}
	sender := &send.Sender{
		Brokers: with.client, Routes: c.routes, Settings: settings, Compaction: with.compaction,
		Acked: with.acked, Traffic: &c.traffic, MaxMessageSize: with.MaxMessageSize, ErrReadOnly: with.readOnly,
	}
	c.writer, c.capabilities.Unkeyed = sender, sender.Unkeyed
	c.capabilities.Timer = (&timer.Timer{Routes: c.routes, Settings: settings}).Properties
	topics := &admin.Topics{Brokers: with.client, Routes: c.routes, Settings: settings, Cluster: with.Cluster, ErrReadOnly: with.readOnly, Log: with.Log}
	c.topicAdmin, c.capabilities.Manages = topics, topics.Manages
	return sender, topics
}
