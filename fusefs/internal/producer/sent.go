package producer

import (
	"bytes"
	"context"
	"errors"
	"time"

	"mqfs/backend"
	"mqfs/layout"
)

// clockSkew is how far a broker's clock may be behind ours.
const clockSkew = 10 * time.Minute

// Sent says where to look for a message that was sent with an id. A send does not tell its offset.
type Sent struct {
	ID    string
	Queue backend.Queue
	Epoch backend.Epoch
	// The message is neither before this offset nor from before this time.
	From  layout.QueueOffset
	After time.Time
}

// Reader returns the back end that has what was sent.
func (p *Producer) Reader() backend.Reader { return p.backend }

// Locate returns the span of just that message, or backend.ErrNotFound. It reads into the batch.
func (s Sent) Locate(ctx context.Context, b backend.Reader, read *backend.Batch) (backend.Span, error) {
	after := s.After.Add(-time.Second)
	if b.Capabilities().Networked {
		after = s.After.Add(-clockSkew)
	}
	from, err := b.OffsetAt(ctx, s.Queue, after)
	if err != nil {
		return backend.Span{}, err
	}
	span := backend.Span{Queue: s.Queue, Epoch: s.Epoch, From: max(from, s.From), To: 1<<63 - 1}
	found, err := search(ctx, b, &span, s.ID, read)
	if err == nil && !found {
		err = backend.Errorf(backend.ErrNotFound, "the file has left the inbox, and its message has been deleted or is still to be sent")
	}
	return span, err
}

// search narrows a span to the message with an id. If there is none, From is where the search has ended.
func search(ctx context.Context, b backend.Reader, span *backend.Span, id string, read *backend.Batch) (found bool, _ error) {
	property := layout.Properties(nil).With(layout.PropUniqueKey, id)
	for span.From < span.To {
		next, err := b.Read(ctx, *span, read)
		if damage, damaged := errors.AsType[*backend.CorruptionError](err); damaged {
			span.From = max(span.From, damage.Message) + 1
			continue
		}
		if err != nil || next == span.From {
			return false, err
		}
		for _, item := range read.Items {
			if bytes.Contains(item.Properties(), property) {
				span.From, span.To = item.QueueOffset(), item.QueueOffset()+1
				return true, nil
			}
		}
		span.From = next
	}
	return false, nil
}
