// Package send writes messages to the brokers' masters, in batches. A send is repeated only after a certain refusal.
package send

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"mqfs/backend"
	"mqfs/cluster/internal/brokers"
	"mqfs/cluster/internal/cache"
	"mqfs/cluster/internal/concurrent"
	"mqfs/cluster/internal/remoting"
	"mqfs/cluster/internal/route"
	"mqfs/layout"
)

// scatterWidth is how many queues one Scatter sends to at a time.
const scatterWidth = 16

// Sender implements backend.Writer.
type Sender struct {
	Brokers        *brokers.Client
	Routes         *route.Table
	Settings       *brokers.SettingsCache // of the masters
	Compaction     *route.Compaction
	Acked          *Acked
	Traffic        *backend.Traffic
	MaxMessageSize int64 // 0 means the brokers' own
	ErrReadOnly    error // what every change gets, if any

	trials cache.LRU[route.TopicOnBroker, trial]
}

// ReadOnly returns nil, or the error that every change gets.
func (s *Sender) ReadOnly() error { return s.ErrReadOnly }

// Sync has nothing to do: a message is as durable as its broker makes it by the time Append returns.
func (s *Sender) Sync(context.Context) error { return nil }

// Append stores messages in order, and returns how many the broker acknowledged. After backend.ErrUnknown
// some of the rest may be stored too. With no messages it only reports whether the queue could take one.
func (s *Sender) Append(ctx context.Context, q backend.Queue, epoch backend.Epoch, msgs []backend.Message) (n int, err error) {
	to, err := s.resolve(ctx, q, epoch)
	if err != nil {
		return 0, err
	}
	return s.sendAll(ctx, to, msgs)
}

func (s *Sender) resolve(ctx context.Context, q backend.Queue, epoch backend.Epoch) (target, error) {
	if s.ErrReadOnly != nil {
		return target{}, s.ErrReadOnly
	}
	r, q, err := s.Routes.Resolve(ctx, q, epoch)
	if err != nil {
		return target{}, err
	}
	return s.target(ctx, r, q)
}

// target prepares to send to a queue, and refuses one that is known not to take messages now.
func (s *Sender) target(ctx context.Context, r *route.Route, q backend.Queue) (target, error) {
	if err := s.Brokers.ReachMaster(ctx, q.Broker); err != nil {
		return target{}, err
	}
	if !r.Writable(q) { // Brokers leave this check to their clients.
		if slices.ContainsFunc(r.Queues, r.Writable) {
			return target{}, backend.Errorf(backend.ErrUnavailable, "the queue %s of %q is closed to writes; use another", q.Name(), q.Topic)
		}
		return target{}, backend.Errorf(backend.ErrDenied, "the topic %q is closed to writes; change its perm with mqadmin updateTopicPerm", q.Topic)
	}
	settings, err := s.Settings.Get(ctx, q.Broker)
	to := s.targetOn(settings, q)
	to.epoch = r.Epoch
	if err == nil && settings.Version5 {
		to.compacted, err = s.compacts(ctx, r, to)
	}
	return to, err
}

func (s *Sender) targetOn(settings brokers.Settings, q backend.Queue) target {
	return target{queue: q, limits: limitsOf(settings, s.MaxMessageSize), needsIDs: settings.Index.MayBeRocksDB(), dledger: settings.DLedger}
}

// MaxBody returns the longest body that each of the topic's brokers takes. It asks only for what it has never known.
func (s *Sender) MaxBody(topic string, properties int) int64 {
	ctx := context.Background()
	r := s.Routes.Cached(topic)
	if r == nil {
		r, _ = s.Routes.Get(ctx, topic) // the send that follows reports a failure
	}
	most, found := limitsOf(brokers.DefaultSettings, s.MaxMessageSize).maxBody(topic, properties), false
	if r == nil {
		return most
	}
	for broker := range r.Data {
		settings, err := s.Settings.GetStale(ctx, broker)
		if here := limitsOf(settings, s.MaxMessageSize).maxBody(topic, properties); err == nil && (!found || here < most) {
			most, found = here, true
		}
	}
	return most
}

// part is the messages of a Scatter that go to one queue.
type part struct {
	to      target
	msgs    []backend.Message
	indexes []int // of each among all the messages
	stored  int
	err     error
}

// Scatter is Append for several queues, which are sent to in parallel. What is known to fail is
// found first. If a queue fails later, while another has stored messages past n, that is backend.ErrUnknown.
func (s *Sender) Scatter(ctx context.Context, topic string, epoch backend.Epoch, msgs []backend.Message, queues []int) (n int, err error) {
	if s.ErrReadOnly != nil {
		return 0, s.ErrReadOnly
	}
	if len(queues) != len(msgs) {
		return 0, backend.Errorf(backend.ErrInvalid, "%d messages were given %d queues", len(msgs), len(queues))
	}
	r, err := s.Routes.InEpoch(ctx, topic, epoch)
	if err != nil {
		return 0, err
	}
	if i := slices.IndexFunc(queues, func(nth int) bool { return nth < 0 || nth >= len(r.Queues) }); i >= 0 {
		return 0, backend.Errorf(backend.ErrNotFound, "the topic %q has no queue %d", topic, queues[i])
	}
	parts, n, err := s.partition(ctx, r, msgs, queues)
	var all errgroup.Group
	all.SetLimit(scatterWidth)
	for _, p := range parts {
		all.Go(func() error {
			p.stored, p.err = s.sendAll(ctx, p.to, p.msgs)
			return p.err
		})
	}
	if all.Wait() == nil {
		return n, err
	}
	stored, unsure := 0, false
	for _, p := range parts {
		stored, unsure = stored+p.stored, unsure || errors.Is(p.err, backend.ErrUnknown)
		if p.err != nil && p.indexes[p.stored] < n {
			n, err = p.indexes[p.stored], p.err
		}
	}
	switch {
	case stored > n:
		err = backend.Errorf(backend.ErrUnknown, "%v; %d later message(s) for other queues were stored, so look before sending them again", err, stored-n)
	case unsure && !errors.Is(err, backend.ErrUnknown):
		err = backend.Errorf(backend.ErrUnknown, "%v; later messages for other queues may have been stored, so look before sending them again", err)
	}
	return n, err
}

// partition sorts the first n messages by queue. If n is short, err says why the next cannot be sent.
func (s *Sender) partition(ctx context.Context, r *route.Route, msgs []backend.Message, queues []int) (parts map[int]*part, n int, err error) {
	parts = map[int]*part{}
	for i, nth := range queues {
		p := parts[nth]
		if p == nil {
			p = new(part)
			if p.to, err = s.target(ctx, r, r.Queues[nth]); err != nil {
				return parts, i, err
			}
			parts[nth] = p
		}
		if err := p.to.check(&msgs[i]); err != nil {
			return parts, i, err
		}
		p.msgs, p.indexes = append(p.msgs, msgs[i]), append(p.indexes, i)
	}
	return parts, len(msgs), nil
}

var buffers = sync.Pool{New: func() any { return new([]byte) }}

// sendAll returns how many messages were acknowledged. It makes one request at a time, as a broker's threads would reorder two.
func (s *Sender) sendAll(ctx context.Context, to target, msgs []backend.Message) (n int, err error) {
	buffer := buffers.Get().(*[]byte)
	defer buffers.Put(buffer)
	for most := len(msgs); n < len(msgs); {
		p, err := to.pack(msgs[n:min(n+most, len(msgs))], buffer)
		if err != nil {
			return n, err
		}
		switch err := s.send(ctx, to, p); {
		case err == nil:
			n += p.count
		case errors.Is(err, backend.ErrTooLarge) && p.count > 1: // The broker's limit is lower than it was thought to be.
			most = p.count / 2
		default:
			return n, err
		}
	}
	return n, nil
}

func (s *Sender) send(ctx context.Context, to target, p payload) error {
	before := s.Acked.End(to.queue, to.epoch)
	reply, err := s.call(ctx, to, p, p.request(to.queue))
	if err != nil {
		return err
	}
	s.Traffic.In.Add(p.count, len(p.body)+len(p.properties))
	if first, err := strconv.ParseInt(reply.Fields["queueOffset"], 10, 64); err == nil && !p.diverted {
		s.Acked.Move(to.queue, to.epoch, before, layout.QueueOffset(first+int64(p.count)))
	}
	return nil
}

// call repeats a request only when it was certainly turned away: while the broker
// is busy, within the time limit, and once if the connection turns out to be broken.
func (s *Sender) call(ctx context.Context, to target, p payload, request remoting.Command) (remoting.Command, error) {
	deadline, redialled := time.Now().Add(s.Brokers.Timeout), false
	for pause := 10 * time.Millisecond; ; pause = min(2*pause, 500*time.Millisecond) {
		began := time.Now()
		reply, err := s.Brokers.CallMaster(ctx, to.queue.Broker, request)
		if err == nil || errors.Is(err, remoting.ErrNoReply) {
			s.Traffic.Syncs.Add(time.Since(began))
		}
		inTime := time.Until(deadline) > pause
		switch {
		case errors.Is(err, remoting.ErrNoReply):
			return reply, to.unknown(p, err.Error())
		case errors.Is(err, remoting.ErrNotSent) && !redialled && inTime:
			redialled = true
			continue
		case err != nil, reply.Code == remoting.Success:
			return reply, err
		case !reply.Busy() || !inTime || to.doubt(reply) != "":
			return reply, to.failure(p, reply)
		}
		if err := concurrent.Sleep(ctx, pause); err != nil {
			return reply, err
		}
	}
}
