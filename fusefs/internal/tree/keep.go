package tree

import "mqfs/backend"

// This file is what changes for subscriptions when a topic deletes the messages that they have acknowledged.

func dropsAcknowledged(b backend.Reader, topic string) bool {
	policies := b.Capabilities().Policies
	return policies != nil && policies.Policy(topic).DropAcknowledged
}

// mayPlaceGroup keeps a member from subscribing to such a topic, or moving a group in it. Either decides what is deleted.
func mayPlaceGroup(b backend.Reader, who Caller, topic string) error {
	if who.Role != RoleOwner && dropsAcknowledged(b, topic) {
		return who.ownersOnly("subscribe or move a group where the topic keeps only unacknowledged messages")
	}
	return nil
}

// spares reports whether a removal is to succeed and do nothing. rm -r of a subscription removes
// its messages on the way, and as acknowledgements that would delete them, though nobody has handled them.
// On a cluster it would move the group on brokers where the removal itself may be refused, or that it leaves alone.
func (a pending) spares(who Caller, n *Node) bool {
	return a.wipes.underWay(who, n) && (dropsAcknowledged(a.backend, n.Queue.Topic) || a.backend.Capabilities().Leases != nil)
}
