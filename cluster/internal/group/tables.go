package group

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"mqfs/backend"
	"mqfs/cluster/internal/admin"
	"mqfs/cluster/internal/brokers"
	"mqfs/cluster/internal/remoting"
	"mqfs/layout"
)

// A table is cached for four times as long as it took to fetch, within these bounds.
const (
	minTableTTL = 100 * time.Millisecond
	maxTableTTL = 2 * time.Second
)

// shortGroupName is the longest name that RocketMQ 5.5 takes. Older brokers take layout.MaxGroupName.
const shortGroupName = 120

// tableKind is the code of the request for a table.
type tableKind int

const (
	groupsTable tableKind = remoting.GetAllSubscriptionGroups
	// offsetsTable is fetched whole because only that tells a group that has no offset from one at 0.
	offsetsTable tableKind = remoting.GetAllConsumerOffsets
)

// Tables caches each broker's table of groups and table of offsets. Callers at about the same time share a request.
type Tables struct {
	Brokers *brokers.Client
	Cluster string // the one whose groups these are; empty means all that the name servers know

	mu     sync.Mutex
	tables map[tableKey]*table
}

type tableKey struct {
	kind   tableKind
	broker string
}

// table is the outcome of one request.
type table struct {
	broker    string
	requested time.Time
	expires   time.Time // guarded by Tables.mu; zero until done
	done      chan struct{}

	// These may be read once done is closed.
	groups      map[string]offsetsByTopic // with no offsets in a groupsTable
	settings    map[string]groupSettings  // only in a groupsTable
	fromReplica bool
	err         error
}

type offsetsByTopic map[string]map[int32]layout.QueueOffset

// groupSettings are those that mqfs reads or sets. A broker has defaults for the ones that are left out.
type groupSettings struct {
	Name        string `json:"groupName"`
	RetryQueues *int   `json:"retryQueueNums,omitzero"`
	SlowReplica int64  `json:"whichBrokerWhenConsumeSlowly,omitzero"`
}

func (t *table) decode(reply remoting.Command) error {
	body, err := remoting.ParseBody[struct {
		Groups  map[string]groupSettings `json:"subscriptionGroupTable"`
		Offsets offsetsByTopic           `json:"offsetTable"` // by "topic@group"
	}](t.broker, reply)
	t.groups, t.settings = make(map[string]offsetsByTopic, len(body.Groups)), body.Groups
	for group := range body.Groups {
		t.groups[group] = nil
	}
	for key, offsets := range body.Offsets {
		maps.DeleteFunc(offsets, func(_ int32, offset layout.QueueOffset) bool { return offset < 0 }) // to a broker that is none
		if topic, group, ok := strings.Cut(key, "@"); ok && len(offsets) > 0 {
			if t.groups[group] == nil {
				t.groups[group] = offsetsByTopic{}
			}
			t.groups[group][topic] = offsets
		}
	}
	return err
}

// checkComplete returns why something that the table lacks may exist all the same, or nil.
func (t *table) checkComplete() error {
	if t.err == nil && t.fromReplica {
		return backend.Errorf(backend.ErrUnavailable, "the master of %s does not answer, and only it knows its groups for sure; try again when it is back", t.broker)
	}
	return t.err
}

// OffsetsChanged drops a broker's cached offsets.
func (c *Tables) OffsetsChanged(broker string) { c.drop(offsetsTable, broker) }

func (c *Tables) drop(kind tableKind, broker string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.tables, tableKey{kind, broker})
}

// get returns a recent table that was requested no earlier than since. It may still be on its way.
func (c *Tables) get(ctx context.Context, kind tableKind, broker string, since time.Time) *table {
	c.mu.Lock()
	defer c.mu.Unlock()
	key, now := tableKey{kind, broker}, time.Now()
	if t := c.tables[key]; t != nil && !t.requested.Before(since) && (t.expires.IsZero() || now.Before(t.expires)) {
		return t
	}
	t := &table{broker: broker, requested: now, done: make(chan struct{})}
	if c.tables == nil {
		c.tables = map[tableKey]*table{}
	}
	c.tables[key] = t
	go func() {
		defer close(t.done)
		ctx, request := context.WithoutCancel(ctx), remoting.Request(int(kind))
		reply, err := c.Brokers.CallMaster(ctx, broker, request)
		if t.fromReplica = errors.Is(err, backend.ErrUnavailable); t.fromReplica {
			reply, err = c.Brokers.CallAny(ctx, broker, request)
		}
		if t.err = err; err == nil {
			t.err = t.decode(reply)
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		t.expires = time.Now().Add(min(max(4*time.Since(now), minTableTTL), maxTableTTL))
	}()
	return t
}

// from yields these brokers' tables as they arrive. If ctx is done first, it ends with a table that has ctx's error.
func (c *Tables) from(ctx context.Context, kind tableKind, names []string, since time.Time) iter.Seq[*table] {
	return func(yield func(*table) bool) {
		ready := make(chan *table, len(names))
		for _, broker := range names {
			t := c.get(ctx, kind, broker, since)
			go func() {
				<-t.done
				ready <- t
			}()
		}
		for range names {
			select {
			case t := <-ready:
				if !yield(t) {
					return
				}
			case <-ctx.Done():
				yield(&table{err: ctx.Err()})
				return
			}
		}
	}
}

// own returns the brokers of Cluster, in order.
func (c *Tables) own(ctx context.Context) ([]string, error) {
	known, err := c.Brokers.List(ctx)
	if err != nil || c.Cluster == "" {
		return known.Names(), err
	}
	return admin.BrokersOf(known, c.Cluster)
}

// checkOwn fails for a broker outside Cluster.
func (c *Tables) checkOwn(ctx context.Context, broker string) error {
	return admin.CheckScope(ctx, c.Brokers, c.Cluster, broker)
}

// fromAll is from for every broker of Cluster.
func (c *Tables) fromAll(ctx context.Context, kind tableKind, since time.Time) iter.Seq[*table] {
	own, err := c.own(ctx)
	if err != nil {
		return func(yield func(*table) bool) { yield(&table{err: err}) }
	}
	return c.from(ctx, kind, own, since)
}

// reachable returns the tables of the brokers that are up, and fails if none is.
func (c *Tables) reachable(ctx context.Context, kind tableKind, since time.Time) (up []*table, down error) {
	for t := range c.fromAll(ctx, kind, since) {
		switch {
		case t.err == nil:
			up = append(up, t)
		case errors.Is(t.err, backend.ErrUnavailable):
			down = t.err
		default:
			return up, t.err
		}
	}
	if len(up) == 0 {
		return nil, down
	}
	return up, nil
}

// fromMasters returns a new table from every master, or fails.
func (c *Tables) fromMasters(ctx context.Context, kind tableKind) (all []*table, err error) {
	for t := range c.fromAll(ctx, kind, time.Now()) {
		if err := t.checkComplete(); err != nil {
			return nil, err
		}
		all = append(all, t)
	}
	return all, nil
}

// fromMaster is fromMasters for one broker.
func (c *Tables) fromMaster(ctx context.Context, kind tableKind, broker string) (*table, error) {
	t := slices.Collect(c.from(ctx, kind, []string{broker}, time.Now()))[0]
	return t, t.checkComplete()
}

// withOffsets returns those of some topics in which any of some brokers has an offset of a group's.
func (c *Tables) withOffsets(ctx context.Context, names []string, group string, topics []string) (found []string, _ error) {
	for t := range c.from(ctx, offsetsTable, names, time.Time{}) {
		if t.err != nil {
			return nil, t.err
		}
		for _, topic := range topics {
			if len(t.groups[group][topic]) > 0 && !slices.Contains(found, topic) {
				found = append(found, topic)
			}
		}
	}
	return found, nil
}

// has returns nil as soon as any broker knows the group.
func (c *Tables) has(ctx context.Context, group string) error {
	var failure error
	for _, since := range []time.Time{{}, time.Now()} { // cached tables, then new ones: another host may just have made the group
		failure = nil
		for t := range c.fromAll(ctx, groupsTable, since) {
			if _, found := t.groups[group]; found {
				return nil
			}
			failure = cmp.Or(t.err, failure)
		}
	}
	return cmp.Or(failure, backend.Errorf(backend.ErrNotFound, "there is no group %q", group))
}

// CopyGroup creates a group on a broker of Cluster that lacks it, if another broker has it.
func (c *Tables) CopyGroup(ctx context.Context, broker, group string) error {
	if err := c.checkOwn(ctx, broker); err != nil {
		return fmt.Errorf("the group %s is not on %s: %w", group, broker, err)
	}
	c.drop(groupsTable, broker)
	if err := c.has(ctx, group); err != nil {
		return err
	}
	return c.create(ctx, broker, groupSettings{Name: group})
}

func (c *Tables) create(ctx context.Context, broker string, group groupSettings) error {
	defer c.drop(groupsTable, broker)
	err := c.Brokers.TellMaster(ctx, broker, remoting.JSONRequest(remoting.UpdateSubscriptionGroup, group))
	if errors.Is(err, backend.ErrInvalid) && len(group.Name) > shortGroupName {
		return backend.Errorf(backend.ErrInvalid, "the group's name has %d bytes, and %s takes at most %d; choose a shorter one", len(group.Name), broker, shortGroupName)
	}
	return err
}

// remove deletes a group from a broker. Unless its offsets go too, RocketMQ 5.5 makes it again at once.
func (c *Tables) remove(ctx context.Context, broker, group string, offsetsToo bool) error {
	defer c.drop(groupsTable, broker)
	defer c.drop(offsetsTable, broker)
	flag := strconv.FormatBool(offsetsToo) // RocketMQ 4 and 5 name it differently
	return c.Brokers.TellMaster(ctx, broker, remoting.Request(remoting.DeleteSubscriptionGroup, "groupName", group, "removeOffset", flag, "cleanOffset", flag))
}
