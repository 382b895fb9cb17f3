package cluster

import (
	"mqfs/cluster/internal/admin"
	"mqfs/cluster/internal/group"
	"mqfs/cluster/internal/lease"
)

// addGroups builds the parts that keep consumer groups.
func (c *Cluster) addGroups(with common, topics *admin.Topics) *lease.Manager {
	tables := &group.Tables{Brokers: with.client}
	topics.OffsetsChanged = tables.OffsetsChanged
	leases := &lease.Manager{Config: lease.Config{
		Brokers: with.client, Routes: c.routes, ClientID: with.dir.ClientID(), ErrReadOnly: with.readOnly,
		CopyGroup: tables.CopyGroup, OffsetsChanged: tables.OffsetsChanged, TopicDeleted: topics.Deleted,
	}}
	groups := &group.Service{Brokers: with.client, Routes: c.routes, Tables: tables, Leases: leases, ErrReadOnly: with.readOnly}
	c.offsets, c.capabilities.Leases = groups, groups
	return leases
}
