package inbox

import (
	"cmp"
	"container/heap"
	"fmt"
	"maps"
	"slices"
	"time"

	"mqfs/fusefs/internal/producer"
)

const (
	// temporaryRest is the shortest rest of a file whose name looks temporary.
	temporaryRest = 5 * time.Second
	// restAfterStart is what is left of a rest that has run out while no process served, so that a call which has waited comes first.
	restAfterStart = time.Second
	// sinceTolerance is how far the start of a rest may be from what the journal has, which saves most closes a second row.
	sinceTolerance = 250 * time.Millisecond
	// Resting files are polled, since a setting can end their rest at any time.
	checkRestEvery = 50 * time.Millisecond
	retryRestAfter = time.Second
	// restBatch is how many rested files share one sync of the journal.
	restBatch = 128
)

// rest returns how long a file has to go unchanged.
func (r rules) rest(temporary bool) time.Duration {
	if temporary {
		return max(r.Quiet, temporaryRest)
	}
	return r.Quiet
}

// rest is a file's place in the restSchedule.
type rest struct {
	since time.Time // its last change, or the close that followed it
	order uint64    // among files with the same time
	queue *restQueue
	index int
}

func compareRests(a, b *Node) int {
	return cmp.Or(a.rest.since.Compare(b.rest.since), cmp.Compare(a.rest.order, b.rest.order))
}

// restSchedule has the closed files that only time keeps from being published. It is guarded by names.mu.
type restSchedule struct {
	queues    map[restKind]*restQueue
	lastOrder uint64
	added     chan struct{}
}

// Files of one restKind rest equally long, so their order holds whatever the setting becomes.
type restKind struct {
	inbox     *Node
	temporary bool
}

// restQueue is a heap, with the file that has rested longest on top.
type restQueue struct {
	files   []*Node
	retryAt time.Time // set after a failure
}

func (q *restQueue) Len() int           { return len(q.files) }
func (q *restQueue) Less(i, j int) bool { return compareRests(q.files[i], q.files[j]) < 0 }

func (q *restQueue) Swap(i, j int) {
	q.files[i], q.files[j] = q.files[j], q.files[i]
	q.files[i].rest.index, q.files[j].rest.index = i, j
}

func (q *restQueue) Push(file any) {
	n := file.(*Node)
	n.rest.queue, n.rest.index = q, len(q.files)
	q.files = append(q.files, n)
}

func (q *restQueue) Pop() any {
	last := len(q.files) - 1
	n := q.files[last]
	n.rest.queue, q.files = nil, slices.Delete(q.files, last, last+1)
	return n
}

func newRestSchedule() restSchedule {
	return restSchedule{queues: map[restKind]*restQueue{}, added: make(chan struct{}, 1)}
}

// restart starts a file's rest anew. The update that follows its close adds it again.
func (s *restSchedule) restart(n *Node) {
	s.remove(n)
	s.lastOrder++
	n.rest.since, n.rest.order = n.config.Now(), s.lastOrder
}

// restoreOrder numbers restored nodes, which come in the order of their rows.
// That order decides between times that are within sinceTolerance, as a row may have the time of the last write, not of the close.
func (s *restSchedule) restoreOrder(nodes []*Node) {
	files := slices.DeleteFunc(slices.Clone(nodes), (*Node).IsFolder)
	var latest time.Time
	for _, n := range files {
		if n.rest.since.After(latest) {
			latest = n.rest.since
		} else if latest.Sub(n.rest.since) <= sinceTolerance {
			n.rest.since = latest
		}
	}
	slices.SortStableFunc(files, func(a, b *Node) int { return a.rest.since.Compare(b.rest.since) })
	for _, n := range files {
		s.lastOrder++
		n.rest.order = s.lastOrder
	}
}

func (s *restSchedule) add(n *Node) {
	s.remove(n)
	kind := restKind{inbox: n.root()}
	kind.temporary, _ = n.temporary()
	if s.queues[kind] == nil {
		s.queues[kind] = new(restQueue)
	}
	heap.Push(s.queues[kind], n)
	select {
	case s.added <- struct{}{}:
	default:
	}
}

func (s *restSchedule) remove(n *Node) {
	if n.rest.queue != nil {
		heap.Remove(n.rest.queue, n.rest.index)
	}
}

// A restedFile is one whose rest has ended, with the queue that it was in.
type restedFile struct {
	*Node
	queue *restQueue
}

// takeDue takes out the files whose rest has ended, up to restBatch of them from each queue, in the order of their rests.
func (s *restSchedule) takeDue(now time.Time) (due []restedFile) {
	maps.DeleteFunc(s.queues, func(_ restKind, q *restQueue) bool { return len(q.files) == 0 })
	var cutOff *Node // a queue has more that are due, from this one on
	for kind, q := range s.queues {
		if now.Before(q.retryAt) {
			continue
		}
		rest := kind.inbox.rules().rest(kind.temporary)
		for taken := 0; len(q.files) > 0 && now.Sub(q.files[0].rest.since) >= rest; taken++ {
			if taken == restBatch {
				if cutOff == nil || compareRests(q.files[0], cutOff) < 0 {
					cutOff = q.files[0]
				}
				break
			}
			due = append(due, restedFile{heap.Pop(q).(*Node), q})
		}
	}
	slices.SortFunc(due, func(a, b restedFile) int { return compareRests(a.Node, b.Node) })
	for len(due) > 0 && cutOff != nil && compareRests(due[len(due)-1].Node, cutOff) > 0 {
		last := due[len(due)-1]
		heap.Push(last.queue, last.Node)
		due = due[:len(due)-1]
	}
	return due
}

// PublishRested publishes the files whose rest has ended.
func (s *Set) PublishRested() {
	for s.publishBatch() {
	}
}

// PublishRestedUntil publishes each file when its rest ends, until stop is closed.
func (s *Set) PublishRestedUntil(stop <-chan struct{}) {
	for {
		var next <-chan time.Time
		added := s.names.resting.added
		if s.publishBatch() {
			next = time.After(0)
		} else if s.anyResting() {
			next, added = time.After(checkRestEvery), nil
		}
		select {
		case <-stop:
			return
		case <-next:
		case <-added:
		}
	}
}

func (s *Set) anyResting() bool {
	s.names.mu.Lock()
	defer s.names.mu.Unlock()
	return len(s.names.resting.queues) > 0
}

// publishBatch reports whether any file was due. It writes all their rows first, so that one sync serves them all.
func (s *Set) publishBatch() bool {
	s.restMu.Lock()
	defer s.restMu.Unlock()
	s.names.mu.Lock()
	due := s.names.resting.takeDue(s.config.Now())
	s.names.mu.Unlock()

	var staged []restedFile
	failed := map[*restQueue]bool{}
	for _, f := range due {
		if !failed[f.queue] {
			err := f.stage()
			if failed[f.queue] = err != nil; err == nil {
				staged = append(staged, f)
				continue
			}
			s.retryLater(f, err)
		}
		s.names.mu.Lock()
		if !f.removed && !f.published() { // it keeps its turn
			s.names.resting.add(f.Node)
		}
		s.names.mu.Unlock()
	}
	for _, f := range staged {
		if err := f.publish(); err != nil {
			s.retryLater(f, err)
		}
	}
	return len(due) > 0
}

// stage writes the row that a closed file needs in order to be published, without waiting for the disk.
func (f restedFile) stage() error {
	f.inode.mu.Lock()
	defer f.inode.mu.Unlock()
	if f.isOpen() {
		return nil
	}
	needed, err := f.prepareRow()
	if needed {
		err = f.config.Drafts.Save(f.draft, f.to, false, false)
	}
	if producer.IsGone(err) {
		return nil // finish drops it
	}
	return err
}

func (f restedFile) publish() error {
	f.inode.mu.Lock()
	defer f.inode.mu.Unlock()
	if f.isOpen() {
		return nil
	}
	return f.finish(true)
}

// isOpen reports whether the file is left to its last close.
func (f restedFile) isOpen() bool {
	f.names.mu.Lock()
	defer f.names.mu.Unlock()
	return f.awaitsClose()
}

// retryLater pauses a file's queue. It reports only the first of a run of failures.
func (s *Set) retryLater(f restedFile, cause error) {
	s.names.mu.Lock()
	now := s.config.Now()
	first := now.Sub(f.queue.retryAt) > retryRestAfter
	f.queue.retryAt = now.Add(retryRestAfter)
	s.names.mu.Unlock()
	if first {
		s.config.Report(f.Path(), fmt.Errorf("publishing a file that has rested: %w", cause))
	}
}
