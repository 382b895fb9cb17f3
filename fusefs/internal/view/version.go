package view

import (
	"context"

	"mqfs/backend"
)

// A version is what decides where a selection's bytes lie at one moment. While it stays the same, they only grow.
type version struct {
	Epoch backend.Epoch
	// Deleted counts the deleted messages of the selection's queues.
	Deleted int64
	// Front grows whenever the selection may have lost messages, and is 0 if it surely has not.
	Front int64
	// Compacted means that it may lose messages while all of this stays the same.
	Compacted bool
}

// versionOf asks the back end. It returns zero for a key in any topic.
func versionOf(ctx context.Context, s Selection) (v version, err error) {
	var infos []backend.QueueInfo
	b := s.readsFrom().backend
	switch s := s.(type) {
	case queueSelection:
		infos = make([]backend.QueueInfo, 1)
		infos[0], err = b.Queue(ctx, s.queue)
	case topicSelection:
		infos, err = b.Queues(ctx, s.topic)
	case keySelection:
		if s.query.Topic != "" {
			infos, err = b.Queues(ctx, s.query.Topic)
		}
	}
	f := filterOf(s)
	if f == nil {
		f = &filter{}
	}
	for i := 0; i < len(infos) && err == nil; i++ {
		var span backend.Span
		span, err = f.span(ctx, b, infos[i])
		info := infos[i]
		front := f.front(span, info) + info.Repairs
		if frontIsCertain(s) {
			front += s.readsFrom().gapsOf(info).count(span.From, span.To)
		} else if info.Missing > 0 { // nothing tells what a gap had
			front = info.Losses()
		}
		v.Epoch, v.Deleted, v.Front = info.Epoch, v.Deleted+info.Losses(), v.Front+front
		v.Compacted = v.Compacted || info.Compacted
	}
	return v, err
}

// front is what one queue's deletions, and the time, add to version.Front.
func (f *filter) front(span backend.Span, info backend.QueueInfo) int64 {
	switch r := f.within; {
	case r.from.kind == byOffset:
		return max(int64(min(span.From, span.To))-r.from.value, 0)
	case r.startMoves || span.From == info.First:
		return int64(min(span.From, span.To))
	}
	return 0 // an earlier message is still there
}

func isKeyInAnyTopic(s Selection) bool {
	key, ok := s.(keySelection)
	return ok && key.query.Topic == ""
}

// versionOf also knows that of a key in any topic, which may have lost messages whenever the back end has.
func (c *Cache) versionOf(ctx context.Context, s Selection) (version, error) {
	switch from := s.readsFrom(); {
	case !isKeyInAnyTopic(s):
		return versionOf(ctx, s)
	case from.can.Losses != nil:
		return version{Front: from.can.Losses()}, nil
	default: // nothing is known of the time before this process
		return version{Front: c.began + int64(from.backend.Deletions())}, nil
	}
}

// frontIsCertain reports whether a new Front always means that the selection has lost messages.
func frontIsCertain(s Selection) bool {
	f := filterOf(s)
	return f != nil && (f.passesAll() || f.within.startMoves)
}

// outlastsVersion reports whether a selection that was made earlier still finds all that a new one of its version would.
// The end of 2h..1h moves with the time, and a broker may add an old message to its Index late.
func outlastsVersion(s Selection) bool {
	if f := filterOf(s); f != nil {
		return !f.within.endMoves
	}
	return !s.readsFrom().can.Networked
}

// StartMoves reports whether a selection starts at an age, and so somewhere else each time it is made.
func StartMoves(s Selection) bool {
	f := filterOf(s)
	return f != nil && f.within.startMoves
}

// KeepStart makes a selection that has not been used start where an earlier one of the same name did. Both must have StartMoves.
func KeepStart(s, earlier Selection) { filterOf(s).within.from = filterOf(earlier).within.from }
