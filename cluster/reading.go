package cluster

import (
	"mqfs/cluster/internal/brokers"
	"mqfs/cluster/internal/lookup"
	"mqfs/cluster/internal/read"
)

// addReading builds the parts that read messages by offset, key and id.
func (c *Cluster) addReading(with common) {
	client := with.client
	hosts, settings := &brokers.Hosts{Brokers: client}, &brokers.SettingsCache{Call: client.CallAny}
	puller := &read.Puller{Brokers: client, Traffic: &c.traffic}
	dispatch := &read.Dispatch{Brokers: client, Settings: settings}
	c.queues = &read.Queues{Brokers: client, Routes: c.routes, Puller: puller, Dispatch: dispatch, Acked: with.acked, Compaction: with.compaction}
	c.reader = &read.Reader{Routes: c.routes, Queues: c.queues, Puller: puller, Hosts: hosts}
	c.finder = &lookup.Finder{
		Brokers: client, Hosts: hosts, Settings: settings, Routes: c.routes,
		Puller: puller, Dispatch: dispatch, Queues: c.queues, Reader: c.reader,
	}
	c.capabilities.Glance = c.queues.Glance
}
