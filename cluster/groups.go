package cluster

import (
	"mqfs/cluster/internal/admin"
	"mqfs/cluster/internal/clients"
	"mqfs/cluster/internal/group"
	"mqfs/cluster/internal/lease"
	"mqfs/cluster/internal/send"
)

// addGroups builds the parts that keep consumer groups.
func (c *Cluster) addGroups(with common, sender *send.Sender, topics *admin.Topics) *lease.Manager {
	tables := &group.Tables{Brokers: with.client, Cluster: with.Cluster}
	topics.OffsetsChanged = tables.OffsetsChanged
	finder := &clients.Finder{Brokers: with.client, Proxies: &clients.Proxies{Source: c, Queues: c.capabilities.Glance}}
	leases := &lease.Manager{Config: lease.Config{
		Brokers: with.client, Routes: c.routes, Consumers: finder, ClientID: with.dir.ClientID(), ErrReadOnly: with.readOnly,
		CopyGroup: tables.CopyGroup, OffsetsChanged: tables.OffsetsChanged, TopicDeleted: topics.Deleted,
	}}
	groups := &group.Service{Brokers: with.client, Routes: c.routes, Tables: tables, Leases: leases, ErrReadOnly: with.readOnly}
	c.offsets, c.capabilities.Leases = groups, groups
	c.capabilities.Consumers = &group.Consumers{Groups: groups, Finder: finder, Sender: sender}
	return leases
}
