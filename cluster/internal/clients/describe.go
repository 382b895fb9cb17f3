package clients

import (
	"cmp"
	"context"
	"errors"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"mqfs/backend"
	"mqfs/cluster/internal/remoting"
)

const (
	// A broker's thread waits ten seconds for a client that hangs. So few are asked through one broker at once,
	// whatever their groups, and such a one not again meanwhile.
	askWidth   = 4
	brokerWait = 10 * time.Second
	// askTimeout is for all of a group's clients together.
	askTimeout = 2 * time.Second
)

// Describe lists a group's clients on some brokers, each once, and asks them what they have of a topic.
// With an error, it returns those of the other brokers.
func (f *Finder) Describe(ctx context.Context, brokers []string, group, topic string) (all []backend.Client, failure error) {
	via := map[string]string{}
	var popping, pulling bool
	for _, broker := range brokers {
		p, err := f.On(ctx, broker, group, topic)
		failure, popping, pulling = cmp.Or(failure, err), popping || recent(p.LastPop), pulling || recent(p.lastPull)
		for _, c := range p.Clients {
			if via[c.ID] == "" {
				via[c.ID], all = broker, append(all, c.Client)
			}
		}
	}
	slices.SortFunc(all, func(a, b backend.Client) int { return cmp.Compare(a.ID, b.ID) })

	// The limit stays under half a request's, past which the broker itself would count as hung.
	limited, cancel := context.WithTimeout(ctx, min(askTimeout, f.Brokers.Timeout*2/5))
	defer cancel()
	var asking sync.WaitGroup
	for i := range all {
		c := &all[i]
		if c.Proxy == "" {
			asking.Go(func() { c.Unknown = f.ask(limited, via[c.ID], group, topic, c) })
			continue
		}
		if c.Unknown = "its proxy does not tell"; c.Mode == backend.ModeUnknown && !popping {
			c.Mode = backend.ModePull
		}
	}
	asking.Wait()

	const nameless = "a broker has only the time of its last request"
	mayPop := func(c backend.Client) bool { return c.Mode != backend.ModePull }
	if popping && !slices.ContainsFunc(all, mayPop) {
		all = append(all, backend.Client{Mode: backend.ModePop, Unknown: nameless})
	} else if pulling && len(all) == 0 {
		all = append(all, backend.Client{Mode: backend.ModePull, Unknown: nameless})
	}
	return all, failure
}

// ask fills in what a client says of itself, or returns why it cannot.
func (f *Finder) ask(ctx context.Context, broker, group, topic string, c *backend.Client) (unknown string) {
	const noAnswer = "it did not answer in time"
	if time.Since(f.silent.Get(c.ID)) < brokerWait {
		return noAnswer
	}
	slots := f.slotsOf(broker)
	if slots.Acquire(ctx, 1) != nil {
		return "there was no time to ask it"
	}
	reply, err := f.Brokers.CallMaster(ctx, broker,
		remoting.Request(remoting.GetConsumerRunningInfo, "consumerGroup", group, "clientId", c.ID, "jstackEnable", "false"))
	if errors.Is(err, remoting.ErrNoReply) { // the broker's thread waits on
		time.AfterFunc(brokerWait, func() { slots.Release(1) })
	} else {
		slots.Release(1)
	}
	if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		f.silent.Set(c.ID, time.Now())
		return noAnswer
	}
	if err == nil {
		err = parseRunningInfo(broker, topic, reply, c)
	}
	if err != nil {
		return err.Error()
	}
	return ""
}

func (f *Finder) slotsOf(broker string) (slots *semaphore.Weighted) {
	f.slots.Update(broker, func(old *semaphore.Weighted) *semaphore.Weighted {
		slots = cmp.Or(old, semaphore.NewWeighted(askWidth))
		return slots
	})
	return slots
}

// queueKey matches a queue that is written as a key, which no JSON parser takes. Some clients put it in a string.
var queueKey = regexp.MustCompile(`"?\{\\?"brokerName\\?":\\?"([^"\\]*)\\?",\\?"queueId\\?":(-?\d+),\\?"topic\\?":\\?"([^"\\]*)\\?"\}"?:`)

func parseRunningInfo(broker, topic string, reply remoting.Command, c *backend.Client) error {
	type held struct {
		Cached  int64 `json:"cachedMsgCount"`
		Popped  int64 `json:"waitAckCount"`
		Dropped bool  `json:"droped"`
	}
	reply.Body = queueKey.ReplaceAll(reply.Body, []byte(`"$3 $2 $1":`))
	body, err := remoting.ParseBody[struct {
		Pulled     map[string]held `json:"mqTable"`
		Popped     map[string]held `json:"mqPopTable"`
		Properties struct {
			Orderly string `json:"PROP_CONSUMEORDERLY"`
		} `json:"properties"`
	}](broker, reply)
	if err != nil {
		return err
	}
	c.Mode, c.Orderly = backend.ModePull, body.Properties.Orderly == "true"
	add := func(mode backend.Mode, table map[string]held) {
		for key, h := range table {
			if q, ok := parseQueueKey(key); ok && q.Topic == topic && !h.Dropped {
				c.Mode, c.Queues, c.InFlight = mode, append(c.Queues, q), c.InFlight+h.Cached+h.Popped
			}
		}
	}
	add(backend.ModePull, body.Pulled)
	add(backend.ModePop, body.Popped)
	slices.SortFunc(c.Queues, func(a, b backend.Queue) int { return cmp.Or(cmp.Compare(a.Broker, b.Broker), cmp.Compare(a.ID, b.ID)) })
	return nil
}

func parseQueueKey(key string) (q backend.Queue, ok bool) {
	parts := strings.SplitN(key, " ", 3)
	if len(parts) < 3 {
		return q, false
	}
	id, err := strconv.ParseInt(parts[1], 10, 32)
	return backend.Queue{Topic: parts[0], Broker: parts[2], ID: int32(id)}, err == nil
}
