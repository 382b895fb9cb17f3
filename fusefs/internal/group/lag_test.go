package group

import (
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
