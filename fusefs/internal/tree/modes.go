package tree

import (
	"context"
	"errors"
	"syscall"

	"mqfs/backend"
	"mqfs/fusefs/internal/refusal"
	"mqfs/fusefs/internal/rights"
)

// habitualMode is what many programs give mkdir without meaning anything by it. mkdir -m follows it with a chmod.
const habitualMode = 0o755

// topicModes shows and sets the group and mode of topics' directories.
type topicModes struct {
	Policy
	backend backend.Reader
}

func (a topicModes) stat(_ context.Context, _ Caller, n *Node, attr Attr) Attr {
	if a.Shared {
		r := a.Rights.Of(n.Queue.Topic)
		attr.Mode, attr.GID = attr.Mode&syscall.S_IFMT|r.Mode, r.Group
	}
	if a.ReadOnly != nil {
		attr.Mode &^= 0o222
	}
	return attr
}

// setAttr ignores times, so that cp -pr and rsync -a can finish.
func (a topicModes) setAttr(ctx context.Context, _ Caller, n *Node, change AttrChange) error {
	switch {
	case !a.Shared:
		return refusal.New(syscall.EPERM, "a topic has a mode and a group only in a shared mount", "mount with --group")
	case change.UID != nil && *change.UID != a.UID:
		return refusal.New(syscall.EPERM, "every topic belongs to the mount's owner", "give it to a group, with chgrp")
	case change.GID == nil && change.Mode == nil:
		return nil
	case change.Mode != nil:
		change.Mode = new(*change.Mode & permissionBits)
	}
	return a.Rights.Change(n.Queue.Topic, change.GID, change.Mode, func() error {
		err := n.checkEpoch(ctx, a.backend)
		if errors.Is(err, backend.ErrNotFound) {
			return n.errTopicGone()
		}
		return err
	})
}

// create gives the topic that ensure makes its first rights. A mode that the caller has asked for has to hold
// from the start, as a file that a member opened before a chmod would go on.
func (a topicModes) create(ctx context.Context, call Call, topic string, ensure func() error) error {
	mode := uint32(rights.Open)
	if asked := call.AskedMode & permissionBits; a.Shared && asked != rights.Open && asked != habitualMode {
		mode = call.Mode & permissionBits
	}
	return a.Rights.Create(topic, mode, func() (bool, error) {
		_, err := a.backend.QueueAt(ctx, topic, 0)
		if errors.Is(err, backend.ErrNotFound) {
			return false, nil
		}
		return err == nil, err
	}, ensure)
}
