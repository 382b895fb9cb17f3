package tree

import (
	"context"
	"syscall"
	"time"

	"mqfs/backend"
	"mqfs/backend/render"
	"mqfs/fusefs/internal/group"
	"mqfs/fusefs/internal/lines"
	"mqfs/fusefs/internal/refusal"
	"mqfs/fusefs/internal/schedule"
	"mqfs/fusefs/internal/timetext"
	"mqfs/fusefs/internal/view"
)

const (
	kindDelay         Kind = "topic/delay"
	kindScheduled     Kind = "topic/scheduled"
	kindScheduledFile Kind = "topic/scheduled/message"

	hintAfter     = "write lines to a name that says when, such as after/10m or after/2027-01-31T09:00"
	hintScheduled = "rm a file to cancel its message; to add one, write to after/<when>"
)

// delays is the area of after/, which takes messages for later, and of scheduled/, which has a file for each that waits.
type delays struct {
	backend  backend.Reader
	lines    *lines.Config
	lister   schedule.Lister    // nil on a cluster
	schedule *schedule.Schedule // nil unless the mount writes a store
	removals *removals
}

func (a delays) rows() table {
	return table{
		"topic/after":     {mode: modeDir, steady: true, cache: cacheFixed, hint: hintAfter, each: kindDelay, lookup: lookupDelay, remove: ignore},
		kindDelay:         {mode: modeFile, steady: true, exclusive: true, hint: hintAfter, write: writeLines(a.lines)},
		kindScheduled:     {mode: modeDir, hint: hintScheduled, each: kindScheduledFile, list: a.list, lookup: a.lookup, remove: a.removeDir},
		kindScheduledFile: {mode: modeFile, ofEpoch: true, hint: hintScheduled, read: a.read, remove: a.cancel},
	}
}

func (n *Node) delay() (*backend.Delay, error) {
	d, err := timetext.ParseDelay(n.Name, time.Local)
	if err != nil {
		return nil, refusal.New(syscall.EINVAL, err.Error(), hintAfter)
	}
	return &d, nil
}

func lookupDelay(_ context.Context, _, n *Node) error {
	if dotFile.MatchString(n.Name) {
		return backend.ErrNotFound
	}
	_, err := n.delay()
	return err
}

var errBrokersTimer = refusal.New(syscall.ENOTSUP, "a broker does not say which messages wait in its timer", "to list and cancel delayed messages, use a store")

func scheduledName(m schedule.Message) string { return PendingName(group.Ref(m.Place), m.Key) }

func (n *Node) waitingPlace() schedule.Place {
	return schedule.Place{Queue: backend.Queue{Topic: backend.WaitingTopic(n.Queue.Topic), ID: n.Queue.ID}, Offset: n.Offset}
}

func (a delays) list(ctx context.Context, dir *Node) ([]Child, error) {
	if a.lister == nil {
		return nil, errBrokersTimer
	}
	messages, err := a.lister.List(ctx, dir.Queue.Topic)
	names := make([]string, len(messages))
	for i, m := range messages {
		names[i] = scheduledName(m)
	}
	return dir.children(names), err
}

func (a delays) lookup(ctx context.Context, _, n *Node) error {
	if a.lister == nil {
		return errBrokersTimer
	}
	at, ok := ParsePendingName(backend.WaitingTopic(n.Queue.Topic), n.Name)
	if !ok || at.Queue.Broker != "" {
		return backend.ErrNotFound
	}
	m, err := a.lister.Find(ctx, schedule.Place(at))
	if err = notFoundUnless(scheduledName(m) == n.Name, err); err != nil {
		return err
	}
	n.Queue.ID, n.Offset, n.Size, n.ModTime = at.Queue.ID, at.Offset, m.Size, m.Due.UTC()
	if n.JSON {
		n.Size = render.Unreadable
		if item, err := schedule.Read(ctx, a.backend, n.Queue.Topic, m.Place); err == nil { // otherwise reading says what is wrong
			n.Size, _ = n.scheduledRendering().Size(a.backend, item)
		}
	}
	return nil
}

// scheduledRendering gives JSON that can be written again as it is, to schedule a copy.
func (n *Node) scheduledRendering() view.Rendering {
	if n.JSON {
		return view.JSONWith(`,"deliver_at":"` + n.ModTime.Format("2006-01-02T15:04:05.000Z") + `"`)
	}
	return view.Body
}

func (a delays) read(ctx context.Context, n *Node) (Content, error) {
	text, err := n.scheduledRendering().Open(ctx, a.backend, func(ctx context.Context) (backend.Item, error) {
		return schedule.Read(ctx, a.backend, n.Queue.Topic, n.waitingPlace())
	})
	return message{text}, err
}

func (a delays) cancel(ctx context.Context, _ Caller, n *Node) error {
	a.removals.prolong(n.Queue.Topic)
	return a.schedule.Cancel(ctx, n.waitingPlace())
}

// removeDir lets rm -r get past scheduled/. That of the whole topic also cancels the messages that a listing has no room for.
func (a delays) removeDir(ctx context.Context, _ Caller, n *Node) error {
	if a.schedule == nil {
		return errBrokersTimer
	}
	if a.removals.prolong(n.Queue.Topic) {
		return a.schedule.CancelAll(ctx, n.Queue.Topic)
	}
	backlog, err := a.schedule.Backlog(ctx, n.Queue.Topic)
	if backlog.Messages > 0 {
		return refusal.New(syscall.ENOTEMPTY, "messages still wait here", "rm them; a listing has only the 10,000 soonest, so it may take several rounds")
	}
	return err
}
