package producer

import (
	"context"
	"slices"

	"mqfs/backend"
	"mqfs/fusefs/internal/handover"
	"mqfs/layout"
)

// A Receipt counts the messages that one write has stored. If the process dies in that write,
// its successor makes the same messages again, and the receipt passes over those that are already stored.
//
// Before each append it notes where the queues end, and until it has noted the result, it keeps all
// other appends out of the topic. So a successor can tell from the queues how far the last append got.
type Receipt struct {
	slot handover.Slot[receipt]
	receipt
	skip int // how many of Stored have yet to be passed over
}

type receipt struct {
	Request uint64
	Stored  int
	Sending bool
	Ends    []queueEnd // while Sending, of the queues in question; a cluster's would tell nothing, as others write them too
	// Duplicates are, while Sending, the positions of the messages that are dropped. They count as stored.
	Duplicates []int
}

type queueEnd struct {
	Queue backend.Queue
	Next  layout.QueueOffset
}

var receipts = handover.DefineSlot[receipt]("receipts")

// NewReceipt returns the receipt of the open file that a context's call is for, or nil if the process can have no successor.
func NewReceipt(ctx context.Context) *Receipt {
	r := &Receipt{slot: receipts.Of(ctx)}
	if !r.slot.InUse() {
		return nil
	}
	r.receipt, _ = r.slot.Get()
	return r
}

// Begin starts a write. It fails if the last process died in this one, and it cannot be told what that stored.
func (r *Receipt) Begin(request uint64) error {
	if r == nil {
		return nil
	}
	if request != r.Request {
		r.receipt = receipt{Request: request}
	}
	if r.skip = r.Stored; r.Sending {
		return backend.Errorf(backend.ErrUnknown, "the mount's worker died while it was sending, so the lines of this write may be stored or not")
	}
	return nil
}

// Inherit completes the receipts of the last process. It must come before any append.
func (p *Producer) Inherit(log *handover.Log) {
	p.lockTopics = log != nil && !p.backend.Capabilities().Networked
	table := receipts.In(log)
	for handle, r := range table.All() {
		if len(r.Ends) == 0 {
			continue
		}
		var stored int
		for _, end := range r.Ends {
			if info, err := p.backend.Queue(p.ctx, end.Queue); err == nil { // otherwise the write fails anyway
				stored += int(max(info.Next-end.Next, 0))
			}
		}
		table.Put(handle, receipt{Request: r.Request, Stored: r.Stored + withDuplicates(stored, r.Duplicates)})
	}
}

// LockTopic must be held around every append to the back end, also those of other packages.
func (p *Producer) LockTopic(topic string) (unlock func()) {
	if !p.lockTopics {
		return func() {}
	}
	p.topics.Lock(topic)
	return func() { _ = p.topics.Unlock(topic) } // it fails only if it is not locked
}

// append stores messages in the destination's queue or, if indexes are given, each in the queue of its index.
func (p *Producer) append(to *Destination, msgs []backend.Message, indexes []int) (n int, err error) {
	r, skipped := to.receipt, 0
	if r != nil {
		skipped = min(r.skip, len(msgs))
		if r.skip -= skipped; skipped == len(msgs) {
			return skipped, nil
		}
		msgs, indexes = msgs[skipped:], indexes[min(skipped, len(indexes)):]
	}
	// The check stays outside the topic's lock. It may read much of the topic, and deliveries to every topic would wait for that.
	check, err := p.check(to, msgs)
	if err != nil {
		return skipped, err
	}
	var duplicates []int
	if check != nil {
		duplicates = check.Duplicates
	}
	n, stored, err := p.store(to, without(msgs, duplicates), without(indexes, duplicates), duplicates)
	if check != nil {
		check.End(p.ctx, n, stored)
	}
	return skipped + n, err
}

// store appends what is left of a batch without its duplicates. It returns how much of the batch is done, and how many it has stored.
func (p *Producer) store(to *Destination, msgs []backend.Message, indexes, duplicates []int) (done, stored int, err error) {
	defer p.LockTopic(to.Queue.Topic)()
	r := to.receipt
	if r != nil {
		r.slot.Put(receipt{Request: r.Request, Stored: r.Stored, Sending: true, Ends: p.ends(to, indexes), Duplicates: duplicates})
	}
	if len(indexes) == 0 {
		stored, err = p.backend.Append(p.contextFor(to), to.Queue, to.Epoch, msgs)
	} else {
		stored, err = p.backend.Scatter(p.contextFor(to), to.Queue.Topic, to.Epoch, msgs, indexes)
	}
	if stored > 0 || err == nil {
		done = withDuplicates(stored, duplicates)
	}
	if r != nil {
		r.Stored += done
		r.slot.Put(r.receipt)
	}
	return done, stored, err
}

// ends leaves out a queue that does not exist, since the append will store nothing.
func (p *Producer) ends(to *Destination, indexes []int) (ends []queueEnd) {
	if !p.lockTopics {
		return nil
	}
	note := func(info backend.QueueInfo, err error) {
		if err == nil {
			ends = append(ends, queueEnd{info.Queue, info.Next})
		}
	}
	if len(indexes) == 0 {
		note(p.backend.Queue(p.ctx, to.Queue))
		return ends
	}
	for _, index := range slices.Compact(slices.Sorted(slices.Values(indexes))) {
		note(p.backend.QueueAt(p.ctx, to.Queue.Topic, index))
	}
	return ends
}

// SetReceipt makes a destination's messages count on a receipt, or with nil, on none.
func (to *Destination) SetReceipt(r *Receipt) { to.receipt = r }
