// Package retain deletes the messages that every subscribed group has acknowledged, in the topics whose policy asks for that.
//
// Each drop costs syncs, and makes new files of the queue's. So a queue's front goes at once only if much is due.
// Messages behind an unacknowledged one also cost a gap, and most soon reach the front, so they have to wait a while.
package retain

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"mqfs/backend"
	"mqfs/backend/render"
	"mqfs/fusefs/internal/group"
	"mqfs/internal/periodic"
)

const (
	stepEvery = 500 * time.Millisecond
	// patience is how long a small front waits, and the least that a gap does.
	patience = 4 * time.Second
	// much is how many bytes of a topic's fronts do not wait.
	much = 4 << 20
	// recordOverhead is about what a record takes besides its body.
	recordOverhead = 128
)

// Options configures a Service.
type Options struct {
	// BeforeDrop is ingest's Settle, without which a restart could publish a dropped draft again.
	BeforeDrop func() error
	// Report is told of failures that have no caller to return to.
	Report func(path string, err error)
	// Now tells the time; nil is time.Now.
	Now func() time.Time
	// Activity, if set, lets the background doze. It must be told of each request, and of each change in the back end.
	Activity *periodic.Activity
	// Manual starts no goroutine: the caller calls Step.
	Manual bool
}

// Service drops messages from one store.
type Service struct {
	options     Options
	can         *backend.Capabilities
	consumption *group.Consumption

	mu      sync.Mutex // held for a step
	waiting map[string]*wait

	stop context.CancelFunc
	loop sync.WaitGroup
}

// A wait is that of a topic with messages that are due.
type wait struct {
	until time.Time
	ahead map[backend.Queue]group.Offsets // as it was when the wait began
}

// Open starts a service on a back end that offers a Deleter. It must be closed before the groups.
// Whoever turns a topic's policy on later has to tell their Consumption.Note.
func Open(ctx context.Context, b backend.Backend, groups *group.Service, o Options) (*Service, error) {
	if o.Now == nil {
		o.Now = time.Now
	}
	s := &Service{options: o, can: b.Capabilities(), consumption: groups.Consumption, waiting: map[string]*wait{}}
	topics, err := b.Topics(ctx)
	if err != nil {
		return nil, err
	}
	for _, topic := range slices.DeleteFunc(slices.Clone(topics), s.keepsAll) {
		s.consumption.Note(topic)
	}
	if ctx, s.stop = context.WithCancel(context.Background()); !o.Manual {
		s.loop.Go(func() { s.stepUntilDone(ctx) })
	}
	return s, nil
}

// Close stops the service. The next one finds what was still due.
func (s *Service) Close() {
	s.stop()
	s.loop.Wait()
}

func (s *Service) keepsAll(topic string) bool { return !s.can.Policies.Policy(topic).DropAcknowledged }

func (s *Service) stepUntilDone(ctx context.Context) {
	waits := func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		return len(s.waiting) > 0
	}
	periodic.Loop{Every: stepEvery, Activity: s.options.Activity, Busy: waits}.Run(ctx.Done(), func() error { return s.Step(ctx) }, func(err error) {
		if ctx.Err() == nil {
			s.options.Report("topics", err)
		}
	})
}

// Step drops what is due. A little is due 4 s after the step that first saw it, and only saved acknowledgements count.
func (s *Service) Step(ctx context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := s.options.Now()
	topics := s.topicsToCheck(now)
	if len(topics) == 0 {
		return nil
	}
	defer s.consumption.Hold()()
	consumed, err := s.consumption.Of(ctx, topics)
	if err == nil {
		var due [][]backend.Span
		for _, topic := range topics {
			if spans := s.choose(ctx, topic, consumed[topic], now); len(spans) > 0 {
				due = append(due, spans)
			}
		}
		err = s.drop(ctx, due)
		for _, spans := range due { // a group that skipped them has to see them go, or a restart would count them as lost
			s.consumption.Note(spans[0].Queue.Topic)
		}
	}
	if err == nil {
		return nil
	}
	for _, topic := range topics {
		s.consumption.Note(topic)
	}
	return fmt.Errorf("acknowledged messages cannot be deleted: %w", err)
}

func (s *Service) topicsToCheck(now time.Time) []string {
	maps.DeleteFunc(s.waiting, func(topic string, _ *wait) bool { return s.keepsAll(topic) })
	topics := slices.DeleteFunc(s.consumption.TakeChanged(), s.keepsAll)
	for topic, w := range s.waiting {
		if !now.Before(w.until) {
			topics = append(topics, topic)
		}
	}
	slices.Sort(topics)
	return slices.Compact(topics)
}

// choose returns what to drop of a topic now, and has the rest wait.
func (s *Service) choose(ctx context.Context, topic string, consumed []group.Consumed, now time.Time) (due []backend.Span) {
	w := s.waiting[topic]
	waited := w != nil && !now.Before(w.until)
	var fronts []backend.Span
	var size int64
	ahead := map[backend.Queue]group.Offsets{}
	for _, q := range consumed {
		if q.Before > q.First {
			front := backend.Span{Queue: q.Queue, Epoch: q.Epoch, From: q.First, To: q.Before}
			fronts, size = append(fronts, front), size+s.sizeOf(ctx, front)
		}
		if q.Ahead.Count() == 0 {
			continue
		}
		left := q.Ahead.Minus(group.OffsetsIn(s.can.Policies.Gaps(q.Queue)))
		if waited {
			old := left.Within(w.ahead[q.Queue])
			due, left = append(due, old.Spans(q.QueueInfo)...), left.Minus(old)
		}
		if left.Count() > 0 {
			ahead[q.Queue] = left
		}
	}
	if waited || size >= much {
		due, fronts = append(fronts, due...), nil
	}
	switch {
	case len(fronts)+len(ahead) == 0:
		delete(s.waiting, topic)
	case w == nil || waited:
		s.waiting[topic] = &wait{now.Add(patience), ahead}
	}
	return due
}

// sizeOf returns about how much of the log a span takes.
func (s *Service) sizeOf(ctx context.Context, span backend.Span) int64 {
	size := int64(span.To-span.From) * recordOverhead
	text := backend.Text{Queue: span.Queue, Epoch: span.Epoch, Form: render.Lines}
	start, startErr := s.can.Extents.Position(ctx, text, span.From)
	if end, err := s.can.Extents.Position(ctx, text, span.To); err == nil && startErr == nil {
		size += end - start
	}
	return size
}

// drop lets the topics share their syncs, but does not let one that fails hold up the others.
func (s *Service) drop(ctx context.Context, byTopic [][]backend.Span) (err error) {
	if len(byTopic) == 0 {
		return nil
	}
	if err := s.options.BeforeDrop(); err != nil {
		return err
	}
	// Looking now spares what was acknowledged after the policy was turned off.
	byTopic = slices.DeleteFunc(byTopic, func(spans []backend.Span) bool { return s.keepsAll(spans[0].Queue.Topic) })
	if len(byTopic) > 1 && s.can.Deleter.Drop(ctx, slices.Concat(byTopic...)) == nil {
		return nil
	}
	for _, spans := range byTopic {
		if failure := s.can.Deleter.Drop(ctx, spans); !errors.Is(failure, backend.ErrGone) && !errors.Is(failure, backend.ErrNotFound) {
			err = errors.Join(err, failure)
		}
	}
	return err
}
