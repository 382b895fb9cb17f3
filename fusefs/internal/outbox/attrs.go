package outbox

import (
	"context"

	"mqfs/fusefs/internal/group"
	"mqfs/fusefs/internal/handover"
	"mqfs/fusefs/internal/outbox/ownfiles"
)

type messageKey struct {
	ownfiles.Root
	Message group.Ref
}

// messageAttrs has what consumers have set on messages. It lasts as long as the mount.
var messageAttrs = handover.Define[messageKey, ownfiles.Attr]("outbox attributes")

// MessageAttr returns a message's attributes, if any have been set.
func (s *Service) MessageAttr(r ownfiles.Root, m group.Ref) (attr ownfiles.Attr, set bool) {
	return s.attrs.Peek(messageKey{r, m})
}

// SetMessageAttr also restarts the timeout of the message's claim.
func (b Box) SetMessageAttr(ctx context.Context, m group.Ref, attr ownfiles.Attr) error {
	b.attrs.put(messageKey{b.Root, m}, attr)
	if _, claim := b.Sub.Fate(m); claim != "" {
		return b.Sub.Touch(ctx, claim)
	}
	return nil
}
