package group

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"mqfs/backend"
	"mqfs/layout"
)

func TestLagsOfIdleGroups(t *testing.T) {
	l := newLocks(t, 2, 10)
	must(t, l.store.EnsureTopic(ctx, "down", 1))
	for _, group := range []string{"a", "b"} {
		must(t, l.store.EnsureGroup(ctx, group))
		must(t, l.service.Subscribe(ctx, group, "down"))
		must(t, l.service.Subscribe(ctx, group, "t"))
	}
	l.reset("a", at(0, 3))
	l.reset("b", at(1, 4))
	must(t, l.store.Purge(ctx, at(0, 0).Queue))

	p := l.join()
	var asked []string
	var delay time.Duration
	p.asked = func(topic string) error {
		if strings.HasPrefix(topic, layout.RetryPrefix) { // a cluster says which of those to ask about
			return nil
		}
		asked, p.now = append(asked, topic), p.now.Add(delay)
		if topic == "down" {
			return backend.ErrUnavailable
		}
		return nil
	}
	want := []Lag{{Group: "a", Topic: "t", Lag: 10, Lost: 7}, {Group: "b", Topic: "t", Lag: 6, Lost: 10}, {Group: "g", Topic: "t", Lag: 10, Lost: 10}}
	got, err := p.groups.Lags(ctx)
	if !slices.Equal(got, want) || !errors.Is(err, backend.ErrUnavailable) || !slices.Equal(asked, []string{"down", "t"}) {
		t.Errorf("got %v and %v after asking about %v", got, err, asked)
	}

	delay = lagsTimeout * 2 / 3
	if got, err := p.groups.Lags(ctx); !slices.Equal(got, want[:1]) || err == nil {
		t.Errorf("of a slow back end, got %v and %v", got, err)
	}

	delay = 0
	for _, lag := range want {
		_, err := p.groups.Subscription(ctx, lag.Group, "t")
		must(t, err)
	}
	if got, _ := p.groups.Lags(ctx); !slices.Equal(got, want) {
		t.Errorf("once they are loaded, got %v", got)
	}
}

func TestRetriesThatCannotBeCountedLeaveTheRestOfTheLag(t *testing.T) {
	p := newLocks(t, 1, 10).join()
	p.asked = func(topic string) error {
		if strings.HasPrefix(topic, layout.RetryPrefix) {
			return backend.ErrUnavailable
		}
		return nil
	}
	for range 2 { // idle, then loaded
		if got, err := p.groups.Lags(ctx); err != nil || !slices.Equal(got, []Lag{{Group: "g", Topic: "t", Lag: 10, RetriesErr: backend.ErrUnavailable}}) {
			t.Error(got, err)
		}
		_, err := p.sub().Lag(ctx)
		expectError(t, err, backend.ErrUnavailable)
	}
}

// stalled has a group with two topics and a retry, and no read of it ever ends by itself.
type stalled struct{ backend.Backend }

func (stalled) GroupTopics(context.Context, string) ([]string, error) { return []string{"t", "u"}, nil }

func (stalled) Queues(_ context.Context, topic string) ([]backend.QueueInfo, error) {
	return []backend.QueueInfo{{Queue: backend.Queue{Topic: topic}, Next: 1}}, nil
}

func (stalled) Read(ctx context.Context, _ backend.Span, _ *backend.Batch) (layout.QueueOffset, error) {
	<-ctx.Done()
	return 0, ctx.Err()
}

func TestALimitedEffortDoesNotWaitForMessages(t *testing.T) {
	b, e := stalled{newRig(t, "g", 1).store}, effort{time.Now()}
	if n, err := e.countCompacted(ctx, b, backend.QueueInfo{Compacted: true}, []span{{2, 7}}); n != 5 || err != nil {
		t.Error(n, err)
	}
	_, err := retryTopics{b, newSieve(b)}.backlog(ctx, subID{"g", "t"}, e)
	expectError(t, err, context.Canceled)
}
