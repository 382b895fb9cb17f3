package tree

import (
	"context"
	"errors"
	"fmt"
	"syscall"
	"time"

	"mqfs/backend"
	"mqfs/fusefs/internal/group"
	"mqfs/fusefs/internal/monitor"
	"mqfs/fusefs/internal/refusal"
	"mqfs/layout"
)

const (
	kindDead     Kind = "dead"
	kindDeadFile Kind = "dead/message"
	kindRetry    Kind = "retry"

	hintDead = "mv a dead letter to pending/ to retry it here, or to retry/ for the group's other consumers, or rm it to take it off this list"
)

// dead is the area of a subscription's dead/, of retry/, which only takes letters, and of the file reasons, which says why each died.
type dead struct{ pending }

func (a dead) rows() table {
	listed := inSubscription(a.service, func(ctx context.Context, sub *group.Subscription, _ *Node) (time.Time, error) {
		return sub.Dead.ListingTime(ctx)
	})
	return table{
		kindDead: {mode: modeDir, hint: hintDead, remove: ignore, each: kindDeadFile, list: inSubscription(a.service, listDead), listed: listed, lookup: a.lookup},
		kindDeadFile: {
			mode: modeFile, ofEpoch: true, screened: true, hint: hintDead,
			read: inSubscription(a.service, a.read), rename: a.rename, membersRemove: true, remove: a.discard,
		},
		kindRetry: {
			mode: modeDir, hint: hintDead, remove: ignore, each: kindMoved,
			list:   func(context.Context, *Node) ([]Child, error) { return nil, nil },
			lookup: func(_ context.Context, _, n *Node) error { return a.moved.fillIn(n, backend.ErrNotFound) },
		},
		"reasons": snapshot(row{screened: true, remove: ignore, hint: hintDead}, inSubscription(a.service, reasonsText)),
	}
}

// showsLetter is rights.Access.Shows for the letters of a subscription. One may have died in an earlier topic of its name.
func (n *Node) showsLetter() func(group.Label) bool {
	a := n.viewer()
	readsLetters := a.Reads(layout.DeadLetterPrefix + n.Group)
	return func(l group.Label) bool { return readsLetters && a.ReadsSince(n.Queue.Topic, l.Stored.UnixMilli()) }
}

func listDead(ctx context.Context, sub *group.Subscription, dir *Node) ([]Child, error) {
	letters, err := sub.Dead.List(ctx, dir.showsLetter())
	names := make([]string, len(letters))
	for i, l := range letters {
		names[i] = l.Name
	}
	return dir.children(names), err
}

func reasonsText(ctx context.Context, sub *group.Subscription, n *Node) ([]byte, error) {
	letters, err := sub.Dead.List(ctx, n.showsLetter())
	text := []byte("#name\treason\tattempts\tdied\n")
	for _, l := range letters {
		text = fmt.Appendf(text, "%s\t%s\t%d\t%s\n", l.Name, l.Cause.Reason, l.Cause.Attempts, monitor.TimeText(l.Stored))
	}
	return text, err
}

func (a dead) lookup(ctx context.Context, _, n *Node) error {
	return a.moved.fillIn(n, a.find(ctx, n))
}

func (a dead) find(ctx context.Context, n *Node) error {
	return a.on(ctx, n, func(sub *group.Subscription) error {
		m, _ := ParsePendingName(n.Queue.Topic, n.Name) // what is no such name is no letter either
		l, err := sub.Dead.Find(ctx, m)
		err = notFoundUnless(l.Name == n.Name, err)
		if letter, ok := a.aliases.find(n); ok && errors.Is(err, backend.ErrNotFound) {
			m = letter
			l, err = sub.Dead.Find(ctx, m)
		}
		if err = notFoundUnless(n.showsLetter()(l), err); err == nil {
			a.setFile(ctx, sub, n, m, l.Stored, l.Cause)
		}
		return err
	})
}

// forgetAliases is for a group whose topic of dead letters has been deleted. The next has other letters at the same offsets.
func (a dead) forgetAliases(group string) {
	for _, key := range a.aliases.letters.Keys() {
		if key.Group == group {
			a.aliases.letters.Remove(key)
		}
	}
}

func (a dead) discard(ctx context.Context, who Caller, n *Node) error {
	if err := a.wipes.check(who, n); err != nil || a.spares(who, n) {
		return err
	}
	return a.on(ctx, n, func(sub *group.Subscription) error { return sub.Dead.Discard(ctx, n.message()) })
}

func (a dead) rename(ctx context.Context, call Call, n, toDir *Node, name string) error {
	if err := checkPlainRename(call); err != nil {
		return err
	}
	return a.on(ctx, n, func(sub *group.Subscription) error {
		switch {
		case toDir.Kind == kindPending && toDir.sameSubscription(n.Scope):
			err := whenOnline(sub.Dead.Retry(ctx, n.message()), "to give the letter to that consumer, move it to retry/")
			return a.moved.note(call.Caller, toDir, name, err) // a waiting reader may take it at once
		case toDir.Kind == kindRetry && toDir.sameSubscription(n.Scope):
			return a.moved.note(call.Caller, toDir, name, sub.Dead.Resend(ctx, n.message()))
		case toDir.Group != "":
			return refusal.New(syscall.EPERM, "among groups, a dead letter moves only to its own pending/ or retry/", hintDead)
		}
		if err := sub.PrepareMove(ctx); err != nil { // or it would be sent, and then stay
			return err
		}
		if err := sendMessage(ctx, call.Caller, sub, n.message(), toDir, name); err != nil {
			return err
		}
		return sub.Dead.Discard(ctx, n.message())
	})
}
