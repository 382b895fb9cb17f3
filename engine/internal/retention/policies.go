package retention

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/dustin/go-humanize"

	"mqfs/backend"
	"mqfs/engine/internal/queuetable"
	"mqfs/internal/age"
	"mqfs/layout"
)

// Each deletion costs syncs and gives the topic's files new inodes. So a topic is left alone for restTime
// after one, unless it is over its limit by urgentExcess.
const (
	restTime     = 5 * time.Second
	urgentExcess = 16 << 20
)

// Enforcer deletes the messages that their topic's own retention or limit says should go.
type Enforcer struct {
	deleter *Deleter
	uptime  func() time.Duration
	watched map[*queuetable.Topic]*watch // used only within Deleter.Run

	mu    sync.Mutex
	taken map[*queuetable.Topic]int64 // the bytes of each topic with a limit, at the last pass
}

// watch is what is remembered of one topic between passes.
type watch struct {
	clock     ageClock
	usage     usage
	restUntil time.Duration // of uptime
}

// NewEnforcer returns an enforcer that goes by the time of day, and by a clock that never steps.
func NewEnforcer(d *Deleter, uptime func() time.Duration) *Enforcer {
	return &Enforcer{deleter: d, uptime: uptime}
}

// governed is a topic with a retention or a limit, as it stood at one moment.
type governed struct {
	topic  *queuetable.Topic
	policy backend.Policy
	queues []queuetable.View
}

func (e *Enforcer) governed() (all []governed) {
	e.deleter.Table.Read(func(s *queuetable.State) {
		for _, t := range s.Topics {
			if t.Policy.Retention != 0 || t.Policy.MaxBytes > 0 {
				g := governed{topic: t, policy: t.Policy}
				for _, q := range t.Queues {
					if !q.Empty() {
						g.queues = append(g.queues, s.ViewOf(q))
					}
				}
				all = append(all, g)
			}
		}
	})
	slices.SortFunc(all, func(a, b governed) int { return strings.Compare(a.topic.Name, b.topic.Name) })
	return all
}

// HasAgeingMessages reports whether some topic has messages that its retention will delete.
func (e *Enforcer) HasAgeingMessages() bool {
	return slices.ContainsFunc(e.governed(), func(g governed) bool { return g.policy.Retention > 0 && len(g.queues) > 0 })
}

// oldest returns the queue with the topic's oldest message, which it must have, and when that was stored.
func (e *Enforcer) oldest(g governed) (v *queuetable.View, stored int64, err error) {
	v = &g.queues[0]
	for i := range g.queues {
		if g.queues[i].Head < v.Head {
			v = &g.queues[i]
		}
	}
	first, err := v.Entry(v.First)
	if err == nil {
		stored, err = e.deleter.Files.StoredAt(first)
	}
	return v, stored, err
}

// Enforce makes one pass. Unless it is thorough, it passes over the topics that rest.
func (e *Enforcer) Enforce(ctx context.Context, thorough bool) error {
	d := e.deleter
	var dropped bool
	err := d.Checkpointer.Change(func() error {
		var spans []backend.Span
		var failure error
		watched, taken := map[*queuetable.Topic]*watch{}, map[*queuetable.Topic]int64{}
		for _, g := range e.governed() {
			w := e.watched[g.topic]
			if w == nil {
				w = &watch{clock: ageClock{uptime: e.uptime}, usage: usage{files: d.Files}}
			}
			due, err := e.due(ctx, g, w, thorough)
			if watched[g.topic], taken[g.topic] = w, w.usage.total(); err != nil {
				failure = fmt.Errorf("the topic %s: %w", g.topic.Name, err) // the others go on
			} else if len(due) > 0 {
				spans, w.restUntil = append(spans, due...), e.uptime()+restTime
			}
		}
		e.mu.Lock()
		e.watched, e.taken = watched, taken
		e.mu.Unlock()
		if dropped = len(spans) > 0; dropped {
			if err := d.beforeExpiry(); err != nil {
				return err
			}
			if err := d.drop(ctx, spans); err != nil {
				return err
			}
		}
		return failure
	})
	if dropped && err == nil {
		return d.Run(func() error { return nil })
	}
	return err
}

// due returns the fronts of a topic's queues that should go now.
func (e *Enforcer) due(ctx context.Context, g governed, w *watch, thorough bool) (spans []backend.Span, err error) {
	rested := thorough || e.uptime() >= w.restUntil
	if limit := g.policy.MaxBytes; limit > 0 {
		excess, err := w.usage.excess(g.queues, limit)
		if err == nil && excess > 0 && (rested || excess >= urgentExcess) {
			spans, err = w.usage.take(g.queues, excess)
		}
		if err != nil {
			return nil, err
		}
	}
	if g.policy.Retention <= 0 {
		return spans, nil
	}
	cutoff := w.clock.cutoff(e.deleter.Files.Now(), g.policy.Retention)
	if len(g.queues) == 0 || !rested {
		return spans, nil
	}
	if _, stored, err := e.oldest(g); err != nil || stored > cutoff.UnixMilli() {
		return spans, err
	}
	for i := range g.queues {
		v := &g.queues[i]
		first, err := e.deleter.Reader.OffsetAt(ctx, v.Name(), cutoff.Truncate(time.Millisecond).Add(time.Millisecond))
		if err != nil {
			return nil, err
		} else if first > v.First {
			spans = append(spans, frontOf(v, first))
		}
	}
	return spans, nil
}

func frontOf(v *queuetable.View, first layout.QueueOffset) backend.Span {
	return backend.Span{Queue: v.Name(), Epoch: v.Topic.Epoch, To: first}
}

// Outlook says in words, for each topic with a retention or a limit, what will go next and why.
func (e *Enforcer) Outlook() map[string]string {
	e.mu.Lock()
	taken := maps.Clone(e.taken)
	e.mu.Unlock()
	outlook := map[string]string{}
	for _, g := range e.governed() {
		outlook[g.topic.Name] = e.describe(g, taken[g.topic])
	}
	return outlook
}

func (e *Enforcer) describe(g governed, taken int64) string {
	retention, limit := g.policy.Retention, g.policy.MaxBytes
	if retention == backend.Forever && limit == 0 {
		return "nothing goes, as its retention is forever"
	} else if len(g.queues) == 0 {
		return "nothing goes, as it has no messages"
	}
	v, stored, err := e.oldest(g)
	if err != nil {
		return "its oldest message cannot be read: " + err.Error()
	}
	var when []string
	if retention > 0 {
		at := time.UnixMilli(stored).Add(retention).In(e.deleter.Files.Now().Location())
		when = append(when, fmt.Sprintf("at %s, as its retention is %s", at.Format(time.DateTime), age.Format(retention)))
	}
	if limit > 0 {
		when = append(when, fmt.Sprintf("once the topic takes more than its max-bytes of %s (it takes about %s)",
			humanize.IBytes(uint64(limit)), humanize.IBytes(uint64(taken))))
	}
	return fmt.Sprintf("message %d of queue %d goes next, %s", v.First, v.ID, strings.Join(when, ", or "))
}
