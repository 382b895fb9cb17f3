package tree

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"syscall"

	"mqfs/backend"
	"mqfs/fusefs/internal/group"
	"mqfs/fusefs/internal/group/deadletter"
	"mqfs/fusefs/internal/monitor"
	"mqfs/fusefs/internal/outbox"
	"mqfs/fusefs/internal/outbox/ownfiles"
	"mqfs/fusefs/internal/refusal"
	"mqfs/fusefs/internal/settings"
	"mqfs/fusefs/internal/view"
	"mqfs/layout"
)

const hintGroup = "subscribe with mkdir -p groups/<group>/<topic>"

// groups is the area of groups/, its subscriptions and their files, other than pending/, claimed/, outbox/, dead/, retry/ and settings/.
type groups struct {
	backend backend.Backend
	service *group.Service
	extras  extras
	wipes   *wipes
}

func (a groups) rows() table {
	feed := &row{mode: modeFile, exclusive: true, consumes: true, ofEpoch: true, hint: hintWrite, remove: ignore, read: inSubscription(a.service, a.openFeed)}
	return table{
		"groups": {
			mode: modeDir, steady: true, cache: cacheFixed, hint: hintGroup,
			each: "group", list: a.listGroups, lookup: a.lookupGroup, mkdir: a.makeGroup, membersMkdir: true,
		},
		"group": {
			mode: modeDir, steady: true, hint: hintGroup, remove: a.removeGroup,
			each: "subscription", list: a.listSubscriptions, lookup: a.lookupSubscription, mkdir: a.subscribe, membersMkdir: true,
		},
		"subscription": {
			mode: modeDir, hint: hintPending, remove: a.unsubscribe,
			fixed:    slices.Concat(fixed("", "offset", "lag", "pending", "claimed", "outbox", "dead", "reasons", "retry"), fixed("subscription/", "settings", "status")),
			unlisted: fixed("", "consume", "follow"),
		},
		"offset":              snapshot(row{ofEpoch: true, membersRemove: true, remove: a.wipes.begin, open: a.openOffset, setAttr: ignoreAttrs}, inSubscription(a.service, offsetText)),
		"lag":                 snapshot(row{membersRemove: true, remove: a.wipes.begin, hint: "to move the group, write to its offset"}, inSubscription(a.service, lagText)),
		"subscription/status": snapshot(row{remove: ignore}, inSubscription(a.service, a.statusText)),
		"consume":             feed,
		"follow":              feed,
	}
}

// inSubscription makes a row's function of one that needs the subscription in which the node lies.
func inSubscription[T any](s *group.Service, do func(context.Context, *group.Subscription, *Node) (T, error)) func(context.Context, *Node) (T, error) {
	return func(ctx context.Context, n *Node) (result T, err error) {
		sub, err := s.Subscription(ctx, n.Group, n.Queue.Topic)
		if err != nil {
			return result, err
		}
		return do(ctx, sub, n)
	}
}

func (a groups) listGroups(ctx context.Context, dir *Node) ([]Child, error) {
	names, err := a.backend.Groups(ctx)
	return dir.children(names), err
}

func (a groups) lookupGroup(ctx context.Context, _, n *Node) error {
	n.Group = n.Name
	return a.service.Exists(ctx, n.Group)
}

func (a groups) makeGroup(ctx context.Context, _ Call, _ *Node, name string) error {
	if err := layout.CheckGroup(name); err != nil {
		return badName(err, layout.MaxGroupName)
	}
	return a.backend.EnsureGroup(ctx, name)
}

func (a groups) removeGroup(ctx context.Context, _ Caller, n *Node) error {
	topics, err := a.backend.GroupTopics(ctx, n.Group)
	if err != nil {
		return err
	}
	if len(topics) > 0 {
		return refusal.New(syscall.ENOTEMPTY, "the group still subscribes to "+topics[0], "use rm -r to end its subscriptions too")
	}
	return a.service.Delete(ctx, n.Group)
}

func (a groups) listSubscriptions(ctx context.Context, dir *Node) ([]Child, error) {
	topics, err := a.backend.GroupTopics(ctx, dir.Group)
	return dir.children(topics), err
}

func (a groups) lookupSubscription(ctx context.Context, _, n *Node) error {
	sub, err := a.service.Subscription(ctx, n.Group, n.Name)
	if err == nil {
		n.Queue.Topic, n.Epoch = n.Name, sub.Epoch()
	}
	return err
}

func (a groups) subscribe(ctx context.Context, call Call, dir *Node, topic string) error {
	if a.backend.Capabilities().HoldsWaiting(topic) {
		return refusal.New(syscall.ENOENT, "that topic only holds another's delayed messages", "subscribe to the topic that they will join")
	}
	if err := mayPlaceGroup(a.backend, call.Caller, topic); err != nil {
		return err
	}
	// A crash, or another user of a cluster, may have ended an earlier subscription and left what it had here.
	_, err := a.service.Subscription(ctx, dir.Group, topic)
	if errors.Is(err, backend.ErrNotFound) {
		err = a.forget(dir.Group, topic)
	}
	if err == nil {
		err = a.service.Subscribe(ctx, dir.Group, topic)
	}
	if errors.Is(err, backend.ErrNotFound) {
		return refusal.New(syscall.ENOENT, err.Error(), "make the topic first, with mkdir topics/"+topic)
	}
	return err
}

// unsubscribe does not ask for an empty directory, since rm -r cannot empty a backlog that pending/ does not list.
func (a groups) unsubscribe(ctx context.Context, _ Caller, n *Node) error {
	if err := a.service.Unsubscribe(ctx, n.Group, n.Queue.Topic); err != nil {
		return err
	}
	return a.forget(n.Group, n.Queue.Topic)
}

// forget drops what the mount keeps for a subscription that has ended.
func (a groups) forget(group, topic string) error {
	a.wipes.end(group, topic)
	return a.extras.forget(func(s settings.Scope) bool { return s.Group == group && s.Topic == topic })
}

// extras is what the mount keeps for topics and subscriptions, and the back end does not delete with them.
type extras struct {
	settings *settings.Store
	outboxes *outbox.Service
}

func (e extras) forget(matches func(settings.Scope) bool) error {
	return errors.Join(e.settings.Forget(matches), e.outboxes.Forget(func(r ownfiles.Root) bool { return matches(settings.Scope(r)) }))
}

func (a groups) openOffset(ctx context.Context, call Call, n *Node) (f File, err error) {
	if f.Content, err = n.readIfAsked(ctx, call); err != nil || call.OnlyReads() {
		return f, err
	}
	sub, err := a.service.Subscription(ctx, n.Group, n.Queue.Topic)
	if err != nil {
		return f, err
	}
	w, err := a.writeOffset(ctx, call.Caller, sub, n)
	f.Writer = unpinning{w, func() { a.extras.outboxes.Unpin(n.outboxRoot()) }}
	return f, err
}

// unpinning is the Writer of offset, which tells the outbox when the group may have moved.
type unpinning struct {
	Writer
	unpin func()
}

func (w unpinning) Flush(ctx context.Context) error {
	defer w.unpin()
	return w.Writer.Flush(ctx)
}

func (w unpinning) Sync(ctx context.Context) error { return w.Flush(ctx) }

func lagText(ctx context.Context, sub *group.Subscription, _ *Node) ([]byte, error) {
	lag, err := sub.Lag(ctx)
	return fmt.Appendln(nil, lag.Lag), err
}

func (a groups) statusText(ctx context.Context, sub *group.Subscription, _ *Node) ([]byte, error) {
	return monitor.SubscriptionStatus(ctx, a.backend, sub), ctx.Err()
}

func (a groups) openFeed(_ context.Context, sub *group.Subscription, n *Node) (Content, error) {
	format := groupFormat(a.backend, n.rendering(view.Lines))
	if n.JSON {
		format.WithAttempts = func(n int) group.Format {
			return groupFormat(a.backend, view.JSONWith(causeFields(deadletter.Cause{Attempts: n})))
		}
	}
	return feed{sub: sub, format: format, follow: n.Kind == "follow"}, nil
}

// feed is the content of consume or follow. It has no size.
type feed struct {
	unclosed
	sub    *group.Subscription
	format group.Format
	follow bool
}

func (feed) Size(context.Context) (int64, error) { return 0, nil }

func (f feed) NewReader(ctx context.Context) Reader {
	return feedReader{f.sub.Feed(ctx, f.format, f.follow)}
}

type feedReader struct{ *group.Feed }

func (r feedReader) ReadAt(ctx context.Context, dst []byte, off int64) (int, error) {
	return explainFeed(r.Feed.ReadAt(ctx, dst, off))
}

func (r feedReader) TryReadAt(ctx context.Context, dst []byte, off int64) (int, error) {
	return explainFeed(r.Feed.TryReadAt(ctx, dst, off))
}

func explainFeed(n int, err error) (int, error) {
	if errors.Is(err, group.ErrEmpty) {
		return 0, syscall.EAGAIN
	}
	if bad, ok := errors.AsType[*group.UnreadableError](err); ok {
		return n, refusal.New(syscall.EIO, err.Error(), fmt.Sprintf("to go on without it, rm the group's pending/%s*", PendingName(bad.Ref, "")))
	}
	return n, err
}
