package group

import (
	"slices"
	"strings"
	"testing"
	"time"

	"mqfs/backend"
	"mqfs/fusefs/internal/group/deadletter"
	"mqfs/layout"
)

func listDead(t *testing.T, sub *Subscription) []Letter {
	t.Helper()
	letters, err := sub.Dead.List(ctx, func(Label) bool { return true })
	must(t, err)
	return letters
}

func reject(t *testing.T, sub *Subscription, m Ref) Ref {
	t.Helper()
	letter, err := sub.Reject(ctx, m, deadletter.Rejected)
	must(t, err)
	return letter
}

// addLetters writes dead letters from some topics as a broker does.
func (r *rig) addLetters(origins ...string) {
	q := backend.Queue{Topic: layout.DeadLetterPrefix + r.group}
	must(r.t, r.store.EnsureTopic(ctx, q.Topic, 1))
	letters := make([]backend.Message, len(origins))
	for i, origin := range origins {
		letters[i].Properties = layout.Properties{}.With(layout.PropRetryTopic, origin)
	}
	_, err := r.store.Append(ctx, q, 0, letters)
	must(r.t, err)
}

func TestALongListOfOldLetters(t *testing.T) {
	const ours = maxPending + 5
	r := newRig(t, "g", 1)
	r.addLetters(slices.Repeat([]string{"other", "t"}, ours)...)
	letters := listDead(t, r.Subscription)
	if len(letters) != maxPending || letters[0].Ref.Offset != 1 || letters[0].Cause != (deadletter.Cause{Reason: deadletter.Unknown}) {
		t.Fatalf("%d are listed, from %+v", len(letters), letters[0])
	}
	unlisted := Ref{letters[0].Queue, 2*ours - 1}
	must(t, r.Dead.Retry(ctx, unlisted))
	expectError(t, r.Dead.Retry(ctx, unlisted), backend.ErrNotFound)
	expectError(t, r.Dead.Retry(ctx, Ref{unlisted.Queue, 0}), backend.ErrNotFound)
	must(t, r.Dead.Retry(ctx, letters[0].Ref))
	r.restart(r.disk.Crash(nil))
	r.expectPending(nameOf(letters[0].Ref), nameOf(unlisted))
	if b, err := r.Backlog(ctx); err != nil || b.DeadLetters != ours-2 || r.progress.ahead.Load() != 0 {
		t.Errorf("got %+v and %v, with %d ahead", b, err, r.progress.ahead.Load())
	}
}

func TestALetterWithoutRoomIsNotListedUnderAnotherTopic(t *testing.T) {
	r := newRig(t, "g", 1)
	p := layout.Properties{}.With(layout.PropRetryTopic, "other")
	_, err := r.store.Append(ctx, at(0, 0).Queue, 0, []backend.Message{{Properties: p.With("p", strings.Repeat("x", layout.MaxProperties-len(p)-3))}})
	must(t, err)
	reject(t, r.Subscription, at(0, 0))
	if letters := listDead(t, r.Subscription); len(letters) != 1 || len(r.reports) > 0 {
		t.Errorf("got %v, and the reports %v", letters, r.reports)
	}
}

func TestRetryingUnderALease(t *testing.T) {
	l := newLocks(t, 1, 2)
	l.now = time.Now().Add(time.Hour) // or an acknowledgement would seem older than its message
	first, second := l.join(), l.join()
	letter := reject(t, first.sub(), at(0, 1))
	expectError(t, second.sub().Dead.Retry(ctx, letter), backend.ErrTaken)
	must(t, first.sub().Dead.Retry(ctx, letter))
	first.idle()
	first.expect("0-0", nameOf(letter))
	must(t, first.sub().Acknowledge(ctx, letter))
	first.idle()
	first.expect("0-0")
	if len(listDead(t, first.sub())) != 0 || l.offset(0) != 0 || len(first.reports) > 0 {
		t.Errorf("the offset is %d, with the reports %v", l.offset(0), first.reports)
	}
}

func TestAWitnessTellsAQueueThatWasMadeAnew(t *testing.T) {
	l := newLocks(t, 1, 1)
	p := l.join()
	letter := reject(t, p.sub(), at(0, 0))
	must(t, p.sub().Dead.Discard(ctx, letter))
	q := p.sub().progress.queues[letter.Queue]
	if len(listDead(t, p.sub())) != 0 {
		t.Fatal("the letter is still listed")
	}
	must(t, q.putLetters(0, func(page *letterPage) { page.Stored -= time.Hour.Milliseconds() }))
	if q.letters.checked = false; len(listDead(t, p.sub())) != 1 {
		t.Error("the row of an earlier letter hides a later one")
	}
}
