package tree

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"mqfs/backend"
	"mqfs/fusefs/internal/budget"
	"mqfs/fusefs/internal/group"
	"mqfs/fusefs/internal/group/deadletter"
	"mqfs/fusefs/internal/outbox"
	"mqfs/fusefs/internal/refusal"
	"mqfs/fusefs/internal/view"
)

const (
	kindPending     Kind = "pending"
	kindPendingFile Kind = "pending/message"
	kindClaimed     Kind = "claimed"
	kindClaimedFile Kind = "claimed/message"

	hintPending = "rm a file to acknowledge it, or mv it between pending/ and claimed/, or to dead/, or into an inbox/"
)

// pending is the area of a subscription's pending/ and claimed/, which have a file for each message.
type pending struct {
	backend backend.Reader
	service *group.Service
	wipes   *wipes
	aliases aliases
	moved   movedNames
}

func newPending(b backend.Reader, s *group.Service, ws *wipes) pending {
	a := pending{b, s, ws, newAliases(), newMovedNames()}
	if s != nil {
		s.OnLettersDeleted(dead{a}.forgetAliases)
	}
	return a
}

func (a pending) rows() table {
	list, read := inSubscription(a.service, listMessages), inSubscription(a.service, a.read)
	listed := inSubscription(a.service, func(ctx context.Context, sub *group.Subscription, dir *Node) (time.Time, error) {
		return sub.ListingTime(ctx, dir.Kind == kindClaimed)
	})
	rows := table{
		kindPending:     {mode: modeDir, hint: hintPending, remove: ignore, each: kindPendingFile, list: list, listed: listed, lookup: a.lookupPending},
		kindClaimed:     {mode: modeDir, hint: hintPending, remove: ignore, each: kindClaimedFile, list: list, listed: listed, lookup: a.lookupClaimed},
		kindPendingFile: {mode: modeFile, ofEpoch: true, hint: hintPending, read: read, rename: a.rename, membersRemove: true, remove: a.acknowledge},
		kindClaimedFile: {mode: modeFile, ofEpoch: true, hint: hintPending, read: read, rename: a.rename, membersRemove: true, remove: a.acknowledge, setAttr: a.touch},
		kindMoved:       movedRow(),
	}
	maps.Copy(rows, dead{a}.rows())
	return rows
}

func (n *Node) message() group.Ref { return group.Ref{Queue: n.Queue, Offset: n.Offset} }

// on runs an action on the subscription that a node lies in.
func (a pending) on(ctx context.Context, n *Node, act func(*group.Subscription) error) error {
	sub, err := a.service.Subscription(ctx, n.Group, n.Queue.Topic)
	if err != nil {
		return err
	}
	return act(sub)
}

// groupFormat is a rendering as a group uses it.
func groupFormat(b backend.Reader, r view.Rendering) group.Format {
	return group.Format{
		Append: r.Append,
		Long:   func(item backend.Item) budget.Text { return r.LargeText(b, &item) },
		Size: func(ctx context.Context, item backend.Item, skipped int) (int64, bool) {
			if skipped > 0 {
				return r.QuickSize(ctx, b, item, skipped)
			}
			size, err := r.Size(b, item)
			return size, err == nil
		},
	}
}

func listMessages(ctx context.Context, sub *group.Subscription, dir *Node) ([]Child, error) {
	if dir.Kind == kindPending {
		names, err := sub.Pending(ctx)
		return dir.children(names), err
	}
	claims, err := sub.Claims(ctx)
	var names []string
	for _, claim := range claims {
		if name := outbox.ListedClaim(claim); name == claim || len(name) <= syscall.NAME_MAX {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return dir.children(slices.Compact(names)), err
}

func (a pending) lookupPending(ctx context.Context, _, n *Node) error {
	return a.on(ctx, n, func(sub *group.Subscription) error {
		m, label, err := a.findPending(ctx, sub, n.Queue.Topic, n.Name)
		if letter, ok := a.aliases.find(n); ok && errors.Is(err, backend.ErrNotFound) { // it may have been retried under that name
			m = letter
			label, err = sub.Find(ctx, m)
		}
		if err == nil {
			a.setMessage(ctx, sub, n, m, label.Stored)
		}
		return a.moved.fillIn(n, err)
	})
}

func (a pending) findPending(ctx context.Context, sub *group.Subscription, topic, name string) (m group.Ref, l group.Label, err error) {
	m, ok := ParsePendingName(topic, name)
	if !ok {
		return m, l, backend.ErrNotFound
	}
	if a.backend.Capabilities().BrokerQueues && m.Queue.Broker == "" { // a plain number, where the topic has one broker
		info, err := a.backend.Queue(ctx, m.Queue)
		if err != nil {
			return m, l, err
		}
		m.Queue, name = info.Queue, info.Name()+strings.TrimPrefix(name, m.Queue.Name())
	}
	l, err = sub.Find(ctx, m)
	return m, l, notFoundUnless(l.Name == name, err)
}

func (a pending) lookupClaimed(ctx context.Context, _, n *Node) error {
	return a.on(ctx, n, func(sub *group.Subscription) error {
		m, touched, err := sub.Claimed(ctx, claimListedAs(ctx, sub, n.Name))
		if err == nil {
			a.setMessage(ctx, sub, n, m, touched)
		}
		return err
	})
}

func (a pending) setMessage(ctx context.Context, sub *group.Subscription, n *Node, m group.Ref, mtime time.Time) {
	var cause deadletter.Cause
	if n.JSON {
		cause.Attempts = sub.Attempts(m)
	}
	a.setFile(ctx, sub, n, m, mtime, cause)
}

// setFile keeps the cause in the node, so that its size and its text agree whatever happens to the message.
func (a pending) setFile(ctx context.Context, sub *group.Subscription, n *Node, m group.Ref, mtime time.Time, cause deadletter.Cause) {
	f := groupFormat(a.backend, n.rendering(view.Body))
	f.Name, f.Verbatim = "body", !n.JSON
	if n.JSON {
		f.Name = "json"
	}
	n.Queue, n.Offset, n.Size, n.ModTime = m.Queue, m.Offset, sub.Size(ctx, m, f), mtime.UTC()
	if n.JSON && n.Size > 0 {
		n.Cause, n.Size = cause, n.Size+int64(len(causeFields(cause)))
	}
}

// causeFields returns what a message's JSON has only in a subscription.
func causeFields(c deadletter.Cause) string {
	fields := `,"attempts":` + strconv.Itoa(c.Attempts)
	if c.Reason != "" {
		fields += `,"reason":"` + string(c.Reason) + `"`
	}
	return fields
}

// read finds the message by its offset, so that the file outlives its claim.
func (a pending) read(ctx context.Context, sub *group.Subscription, n *Node) (Content, error) {
	r := view.Body
	if n.JSON {
		r = view.JSONWith(causeFields(n.Cause))
	}
	body, err := r.Open(ctx, a.backend, func(ctx context.Context) (backend.Item, error) { return sub.Item(ctx, n.message()) })
	return message{body}, err
}

func (a pending) acknowledge(ctx context.Context, who Caller, n *Node) error {
	if err := a.wipes.check(who, n); err != nil || a.spares(who, n) {
		return err
	}
	return a.on(ctx, n, func(sub *group.Subscription) error {
		if n.Kind == kindClaimedFile {
			return sub.Finish(ctx, claimListedAs(ctx, sub, n.Name))
		}
		return sub.Acknowledge(ctx, n.message())
	})
}

// touch renews a claim when its times are set.
func (a pending) touch(ctx context.Context, _ Caller, n *Node, change AttrChange) error {
	if change.Mode != nil || change.UID != nil || change.GID != nil || change.Size != nil {
		return errFixedAttrs
	}
	return a.on(ctx, n, func(sub *group.Subscription) error { return sub.Touch(ctx, claimListedAs(ctx, sub, n.Name)) })
}

func checkPlainRename(call Call) error {
	if call.Flags&^unix.RENAME_NOREPLACE != 0 {
		return refusal.New(syscall.EINVAL, "messages cannot be exchanged", hintPending)
	}
	return nil
}

func (a pending) rename(ctx context.Context, call Call, n, toDir *Node, name string) error {
	if err := checkPlainRename(call); err != nil {
		return err
	}
	return a.on(ctx, n, func(sub *group.Subscription) error {
		var claim string
		if n.Kind == kindClaimedFile {
			claim = claimListedAs(ctx, sub, n.Name)
		}
		return a.moveMessage(ctx, call.Caller, sub, n.Scope, n.message(), claim, toDir, name)
	})
}

func (s Scope) sameSubscription(other Scope) bool {
	return s.Group == other.Group && s.Queue.Topic == other.Queue.Topic && s.JSON == other.JSON
}

// sendMessage makes a file of a message in a folder of an inbox.
func sendMessage(ctx context.Context, who Caller, sub *group.Subscription, m group.Ref, toDir *Node, name string) error {
	body, err := sub.Read(ctx, m, group.Format{Append: view.Body.Append})
	switch {
	case err != nil:
		return err
	case toDir.row.receive == nil:
		return refusal.New(syscall.EPERM, "this is not a folder of an inbox", hintInbox)
	}
	return toDir.row.receive(ctx, who, toDir, name, body)
}

// moveMessage moves a message, which has that claim or none, to its own subscription's pending/, claimed/ or dead/, or outside groups/.
func (a pending) moveMessage(ctx context.Context, who Caller, sub *group.Subscription, from Scope, m group.Ref, claim string, toDir *Node, name string) (err error) {
	send := func() error { return sendMessage(ctx, who, sub, m, toDir, name) }
	own := (toDir.Kind == kindPending || toDir.Kind == kindClaimed || toDir.Kind == kindDead) && toDir.sameSubscription(from)
	switch claimed := claim != ""; {
	case toDir.Group != "" && !own:
		return refusal.New(syscall.EPERM, "among groups, a message moves only within its outbox/, or to its own pending/, claimed/ or dead/", hintPending)
	case toDir.Kind == kindDead:
		var letter group.Ref
		if claimed {
			letter, err = sub.RejectClaim(ctx, claim, deadletter.Rejected)
		} else {
			letter, err = sub.Reject(ctx, m, deadletter.Rejected)
		}
		a.aliases.add(toDir, name, m, letter)
		err = a.moved.note(who, toDir, name, err)
	case claimed && toDir.Kind == kindClaimed:
		err = sub.Rename(ctx, claim, name)
	case claimed && toDir.Kind == kindPending:
		err = a.moved.note(who, toDir, name, sub.Return(ctx, claim))
	case claimed:
		err = sub.ForwardClaim(ctx, claim, send)
	case toDir.Kind == kindClaimed:
		err = sub.Claim(ctx, m, name)
	case toDir.Kind == kindPending:
		return refusal.New(syscall.EPERM, "a pending message keeps its name", hintPending)
	default:
		err = sub.Forward(ctx, m, send)
	}
	if errors.Is(err, fs.ErrExist) {
		return refusal.New(syscall.EEXIST, err.Error(), "give each claim a name of its own")
	}
	return err
}
