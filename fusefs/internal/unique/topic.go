package unique

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"mqfs/backend"
	"mqfs/fusefs/internal/runs"
	"mqfs/fusefs/internal/scan"
	"mqfs/fusefs/internal/steady"
	"mqfs/fusefs/internal/waiting"
	"mqfs/internal/vfs"
	"mqfs/layout"
)

// longLag is how many unread messages make it worth searching for the first that is young enough to count.
const longLag = 4096

// row is a topic's keys as the journal holds them. docs/format.md describes the fields.
type row struct {
	state
	Runs []runs.Info `json:"runs,omitempty"`
}

// Listed implements runs.Row.
func (r row) Listed() []runs.Info { return r.Runs }

type state struct {
	// Window is how far back the keys go, in milliseconds.
	Window int64 `json:"window"`
	// Read says how far the topic has been read, and then its waiting topic.
	Read [2]position `json:"read"`
	// Erased means that the runs have digests which are to be removed.
	Erased bool `json:"erased,omitzero"`
}

// A position has the next offset in each queue of a topic. Its slice never changes.
type position struct {
	Epoch   backend.Epoch        `json:"epoch,omitzero"`
	Next    []layout.QueueOffset `json:"next,omitempty"`
	Repairs int64                `json:"repairs,omitzero"` // of all the queues
}

func endOf(queues []backend.QueueInfo) (p position) {
	for _, q := range queues {
		p.Epoch, p.Next, p.Repairs = q.Epoch, append(p.Next, q.Next), p.Repairs+q.Repairs
	}
	return p
}

func (p position) in(q backend.QueueInfo) layout.QueueOffset {
	if p.Epoch != q.Epoch || int(q.ID) >= len(p.Next) {
		return 0
	}
	return p.Next[q.ID]
}

func (p position) total() (n layout.QueueOffset) {
	for _, next := range p.Next {
		n += next
	}
	return n
}

// A topic has the keys of one topic, and of the messages that wait to join it.
type topic struct {
	filter  *Filter
	name    string
	dropped atomic.Int64

	// turn is held from checking messages until they are stored. That may wait for a deletion, which takes only mu.
	turn sync.Mutex

	mu sync.Mutex
	state
	keys    keySet
	counted int  // its share of the filter's recent
	moved   bool // Read has, since it was saved
	unsaved bool // the journal lacks a run, or lists one too many
	closed  bool
}

// locked runs do under mu. If a run is damaged, it starts again from the messages that are left.
func (t *topic) locked(do func() error) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.closed {
		return nil
	}
	defer t.recount()
	err := do()
	if errors.Is(err, runs.ErrDamaged) {
		t.reportLoss(err)
		t.reset()
		err = do()
	}
	return err
}

func (t *topic) reportLoss(cause error) {
	t.filter.config.Report("topics/"+t.name+"/settings/unique-keys", errLostKeys(cause))
}

func (t *topic) recount() {
	t.filter.recent.Add(int64(t.keys.recent.count - t.counted))
	t.counted = t.keys.recent.count
}

func (t *topic) reset() {
	t.keys.clear()
	t.state, t.unsaved = state{}, true
}

// queues returns the topic's own or, with waits, those of its waiting topic. A topic that does not exist has none.
func (t *topic) queues(ctx context.Context, waits bool) ([]backend.QueueInfo, error) {
	b, name := t.filter.config.Backend, t.name
	if waits {
		if name = backend.WaitingTopic(name); !b.Capabilities().HoldsWaiting(name) {
			return nil, nil
		}
	}
	queues, err := b.Queues(ctx, name)
	if errors.Is(err, backend.ErrNotFound) {
		return nil, nil
	}
	return queues, err
}

// allowForLoss starts again if the log has lost messages that were read, as after a repair. Their keys must not keep them from being sent again.
func (t *topic) allowForLoss(ctx context.Context) error {
	for i, read := range t.Read {
		queues, err := t.queues(ctx, i == 1)
		if err != nil {
			return err
		}
		end := endOf(queues)
		if end.Epoch == read.Epoch && end.Repairs != read.Repairs || slices.ContainsFunc(queues, func(q backend.QueueInfo) bool { return read.in(q) > q.Next }) {
			t.reportLoss(errors.New("the topic has lost messages to damage"))
			t.reset()
			_ = t.saveRow(nil) // a store that cannot be written can still be read, and Settle tries again
			return nil
		}
	}
	return nil
}

// since returns the time up to which keys have expired.
func (t *topic) since(now steady.Moment) int64 {
	return max(now.Steady.UnixMilli()-t.Window, forgotten)
}

// catchUp adds the keys of the messages that were stored without a Check: before a crash or the setting, or by a delivery.
func (t *topic) catchUp(ctx context.Context) error {
	window := t.filter.window(t.name)
	if window == 0 {
		return nil
	}
	for i := range t.Read {
		queues, err := t.queues(ctx, i == 1)
		if err != nil {
			return err
		}
		end := endOf(queues)
		if i == 0 {
			if t.Read[0].Epoch != end.Epoch {
				t.reset()
				t.dropped.Store(0)
			}
			if window > t.Window { // older messages now count
				t.Read = [2]position{{Epoch: end.Epoch}}
			}
			t.Window, err = window, t.keys.load()
		}
		for j := 0; j < len(queues) && err == nil; j++ {
			err = t.read(ctx, queues[j], t.Read[i].in(queues[j]), i == 1)
		}
		if err != nil {
			return err
		}
		t.moved = t.moved || !slices.Equal(t.Read[i].Next, end.Next)
		t.Read[i] = end
	}
	return nil
}

func (t *topic) read(ctx context.Context, q backend.QueueInfo, from layout.QueueOffset, waits bool) (err error) {
	span := backend.Span{Queue: q.Queue, Epoch: q.Epoch, From: max(from, q.First), To: q.Next}
	if span.From >= span.To {
		return nil
	}
	b, now := t.filter.config.Backend, t.filter.config.Clock.Now()
	since := t.since(now)
	if span.To-span.From > longLag {
		if young, err := b.OffsetAt(ctx, q.Queue, time.UnixMilli(since).Add(now.Ahead)); err == nil { // otherwise it reads them all
			span.From = max(span.From, young)
		}
	}
	scanErr := scan.Span(ctx, b, &span, func(item backend.Item) bool {
		key, at := waiting.FirstKey(item.Properties(), waits), min(item.Stored()-now.Ahead.Milliseconds(), now.Steady.UnixMilli())
		if len(key) == 0 || at <= since {
			return true
		}
		digest := digestOf(key)
		var known int64
		if known, err = t.keys.get(digest); at > known && err == nil {
			t.keys.recent.put(digest, at)
			err = t.saveIfFull(ctx)
		}
		return err == nil
	}, nil)
	return errors.Join(err, scanErr)
}

// saveIfFull bounds the memory. A topic with only a small share leaves that to the others, or to Maintain.
func (t *topic) saveIfFull(ctx context.Context) error {
	most := t.filter.config.Recent
	if t.recount(); t.filter.recent.Load() < int64(most) || t.counted < most/100 {
		return nil
	}
	err := t.keys.finishFiling()
	t.recount()
	if t.startFiling(ctx, false); t.filter.config.Manual {
		err = errors.Join(err, t.keys.finishFiling())
	}
	if vfs.IsShortage(err) && t.counted < 4*most { // the append is to find that out, as it can make room
		return nil
	}
	return err
}

func (t *topic) startFiling(ctx context.Context, whole bool) {
	c := t.filter.config
	t.unsaved = true
	t.keys.startFiling(t.since(c.Clock.Now()), whole, func() error { return t.prepare(ctx) })
}

// prepare makes durable what the keys and their times rely on.
func (t *topic) prepare(ctx context.Context) error {
	_, err := t.filter.config.Clock.Save()
	return errors.Join(err, t.filter.config.Backend.Sync(ctx))
}

// save makes the keys durable. With whole, it rewrites all runs.
func (t *topic) save(ctx context.Context, whole bool) error {
	err := t.keys.finishFiling()
	if (t.keys.recent.count > 0 || whole) && (err == nil || vfs.IsShortage(err)) {
		t.startFiling(ctx, whole)
		err = t.keys.finishFiling()
	} else if err == nil {
		err = t.prepare(ctx)
	}
	if err != nil {
		return err
	}
	t.Erased, t.unsaved = t.Erased && !whole, true
	return t.saveRow(&row{t.state, t.keys.list()})
}

func (t *topic) saveRow(r *row) error {
	t.filter.saveMu.Lock()
	defer t.filter.saveMu.Unlock()
	err := t.filter.manifest.Save(map[string]*row{t.name: r})
	if err == nil {
		t.unsaved, t.moved = false, false
	}
	return err
}

func (t *topic) maintain(ctx context.Context) error {
	if t.filter.window(t.name) == 0 {
		if t.Window == 0 && !t.unsaved {
			return nil
		}
		t.reset()
		return t.saveRow(nil)
	}
	if err := t.catchUp(ctx); err != nil {
		return err
	}
	if err := t.keys.finishFiling(); err != nil {
		return err
	}
	t.unsaved = t.keys.expire(t.since(t.filter.config.Clock.Now())) || t.unsaved
	var err error
	if t.keys.recent.count > 0 || t.unsaved || t.moved || t.Erased {
		err = t.save(ctx, t.Erased)
	} else if len(t.keys.runs) > 0 {
		_, err = t.filter.config.Clock.Save()
	}
	if err == nil { // the tables of a burst are given back
		t.keys.recent, t.keys.spare = table{}, table{}
	}
	return err
}
