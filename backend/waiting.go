package backend

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"strings"

	"mqfs/layout"
)

// waitingPrefix starts the name of a topic in which a store's mount keeps another topic's delayed messages.
const waitingPrefix = "%LATER%"

// WaitingTopic names the topic in which a topic's delayed messages wait. A store creates it with a Retention of Forever.
func WaitingTopic(topic string) string {
	name := waitingPrefix + topic
	if len(name) < layout.MaxTopicName {
		return name
	}
	sum := sha256.Sum256([]byte(topic))
	suffix := hex.EncodeToString(sum[:12])
	return name[:layout.MaxTopicName-len(suffix)] + suffix
}

// IsWaitingTopic reports whether a name is of the kind that WaitingTopic gives.
func IsWaitingTopic(name string) bool { return strings.HasPrefix(name, waitingPrefix) }

// OwnerByName is the inverse of WaitingTopic, for a name that has not been shortened.
func OwnerByName(waiting string) (topic string, ok bool) {
	topic, ok = strings.CutPrefix(waiting, waitingPrefix)
	return topic, ok && len(waiting) < layout.MaxTopicName
}

// OwnerOf is the inverse of WaitingTopic.
func OwnerOf(ctx context.Context, b Reader, waiting string) (string, error) {
	if topic, ok := OwnerByName(waiting); ok {
		return topic, nil
	}
	topics, err := b.Topics(ctx)
	for _, topic := range topics {
		if WaitingTopic(topic) == waiting {
			return topic, nil
		}
	}
	return "", cmp.Or(err, Errorf(ErrNotFound, "the topic for which %s has delayed messages is gone", waiting))
}

// HoldsWaiting reports whether a topic is a WaitingTopic, and not one that an older release has let a user give such a name.
func (c *Capabilities) HoldsWaiting(topic string) bool {
	return IsWaitingTopic(topic) && c.Policies != nil && c.Policies.Policy(topic).Retention == Forever
}
