package engine

import (
	"fmt"
	"testing"

	"mqfs/engine/internal/parttest"
	"mqfs/internal/vfs"
	"mqfs/layout"
)

var lightQueue = Queue{Topic: "%LMQ%new"}

// writePlainQueues gives the store ordinary queue files for all that it holds.
func (b *otherBroker) writePlainQueues() {
	for q, messages := range b.queues {
		raw := make([]byte, 6000)
		for _, m := range messages {
			segment := parttest.Get(vfs.ReadFile(b.fs, b.segment(m.At)))
			parttest.Get(layout.ParseRecord(segment[m.At%otherSegment:])).Entry().Append(raw[:m.Offset*layout.EntrySize])
		}
		b.replace(fmt.Sprintf("consumequeue/%s/%d/%s", q.Topic, q.ID, layout.FileName(0)), string(raw))
	}
}

func (b *otherBroker) expectBounds(s *Store, q Queue, first, next layout.QueueOffset) {
	b.t.Helper()
	info, err := s.Queue(b.t.Context(), q)
	must(b.t, err)
	parttest.Equal(b.t, fmt.Sprint(q), []layout.QueueOffset{info.First, info.Next}, []layout.QueueOffset{first, next})
}

func TestLightQueueMadeDuringALoad(t *testing.T) {
	b := newOtherBroker(t)
	must(t, b.fs.Remove(otherDir+"/consumequeue/CURRENT"))
	b.send(qa, 0, lightQueue.Topic)
	b.send(qa, 0)
	b.writePlainQueues()
	must(t, vfs.RemoveAll(b.fs, otherDir+"/consumequeue/"+lightQueue.Topic)) // as if it came just after the listing
	s := b.open()
	b.writePlainQueues()
	must(t, s.Refresh())
	b.expectBounds(s, lightQueue, 0, 1)
}

func TestLightQueueWhoseStartHasExpired(t *testing.T) {
	b := newOtherBroker(t)
	b.send(qa, 0)
	b.writePlainQueues() // and then the broker moves to RocksDB
	b.send(qa, 0, lightQueue.Topic)
	b.sendMany(60)
	b.expire()
	s := b.open()
	b.send(qa, 0, lightQueue.Topic)
	must(t, s.Refresh())
	b.expectBounds(s, lightQueue, 1, 2)
}

func TestLightQueueOutlivesATopic(t *testing.T) {
	b := newOtherBroker(t)
	b.send(qa, 0, lightQueue.Topic)
	b.send(qa, 0, lightQueue.Topic)
	b.remake(qa.Topic)
	parttest.Equal(t, "live", parttest.Get(b.open().Live(t.Context(), []layout.LogOffset{b.queues[lightQueue][1].At})), 1)
}

func TestLightQueueListsARetryOnlyIfThatHasItsOwnOffset(t *testing.T) {
	b, retries := newOtherBroker(t), Queue{Topic: "%RETRY%g"}
	b.send(qa, 0, lightQueue.Topic)
	following := b.open()
	listed := b.queues[lightQueue]
	b.next[lightQueue] = 0 // as version 5 repeats it
	b.send(retries, 0, lightQueue.Topic)
	b.queues[lightQueue] = listed
	b.send(retries, 0, lightQueue.Topic) // as version 4 gives it another
	must(t, following.Refresh())
	b.expect(following)
	b.expect(b.open())
}
