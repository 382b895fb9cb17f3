package engine

import (
	"context"
	"errors"
	"slices"
	"sort"

	"mqfs/internal/vfs"
	"mqfs/layout"
)

// Every deletion takes the same steps, under keeper: sync the log, record the
// deletion in the catalog, hide the messages, and only then remove files.

// deleting runs a deletion, and then frees the segments that it has left without a live message.
func (s *Store) deleting(do func() error) error {
	if s.readOnly != nil {
		return s.readOnly
	}
	s.w.keeper.Lock()
	defer s.w.keeper.Unlock()
	if err := s.writable(); err != nil {
		return err
	}
	if err := do(); err != nil {
		return err
	}
	return s.freeDeadSegments()
}

func (s *Store) publishDeletion(change func()) {
	s.publish(func() {
		change()
		s.deletions.Add(1)
	})
}

// Purge durably deletes all of a queue's messages. Its offsets carry on.
func (s *Store) Purge(ctx context.Context, name Queue) error {
	return s.deleting(func() error {
		v, err := s.view(name, 0)
		if err != nil {
			return err
		}
		return s.deleteBefore(ctx, &v, v.Next)
	})
}

// RemoveFile durably deletes the oldest segment or queue file. Any other is ErrNotOldest.
func (s *Store) RemoveFile(ctx context.Context, dir Dir, name string) error {
	return s.deleting(func() error {
		files, err := s.Files(ctx, dir)
		if err != nil {
			return err
		}
		switch i := slices.IndexFunc(files, func(f FileInfo) bool { return f.Name == name }); {
		case i < 0:
			return refuse(ErrNotFound, "there is no file %q", name)
		case dir.Kind == IndexFile:
			return refuse(ErrInvalid, "an Index file goes when the segments it points to have gone")
		case i > 0:
			return refuse(ErrNotOldest, "files are deleted oldest first; remove %s before this one", files[0].Name)
		case dir.Kind == LogFile:
			return s.removeSegment(layout.LogOffset(files[0].From))
		}
		v, err := s.view(dir.Queue, 0)
		if err != nil {
			return err
		}
		return s.deleteBefore(ctx, &v, min(layout.QueueOffset(files[0].To), v.Next))
	})
}

// deleteBefore deletes a queue's messages before an offset.
func (s *Store) deleteBefore(ctx context.Context, v *queueView, first layout.QueueOffset) error {
	if first <= v.First {
		return nil
	}
	last := v.Last
	if first < v.Next {
		var err error
		if last, err = s.checkedEntry(ctx, v, first-1); err != nil {
			return err
		}
	}
	head, err := s.newHead(ctx, v, first)
	if err != nil {
		return err
	}
	if err := s.sync(); err != nil {
		return err
	}
	if err := s.commit(s.w.catalog.putFloor(v.original, first, last)); err != nil {
		return err
	}
	s.publishDeletion(head.apply)
	return s.removeQueueFiles(head)
}

// checkedEntry returns an entry that its record has confirmed or, if that is damaged, one that lies no later.
func (s *Store) checkedEntry(ctx context.Context, v *queueView, offset layout.QueueOffset) (layout.Entry, error) {
	b := Batch{Limit: 1}
	_, err := s.Read(ctx, Span{Queue: v.name(), Epoch: v.topic.epoch, From: offset, To: offset + 1}, &b)
	if len(b.Items) > 0 {
		return layout.Entry{LogOffset: b.Items[0].LogOffset(), Size: b.Items[0].Size(), TagCode: b.Items[0].Code}, nil
	}
	if err == nil { // a placeholder
		return layout.ParseEntry(b.entries), nil
	} else if !isDamage(err) {
		return layout.Entry{}, err
	}
	at, err := s.logOffsetBefore(v, offset)
	return lostEntry(at), err
}

// lostEntry stands in for a message that damage has taken. RocketMQ would end the queue at an invalid one.
func lostEntry(near layout.LogOffset) layout.Entry {
	return layout.Entry{LogOffset: near, Size: layout.RecordOverhead}
}

// head is where a queue is about to start.
type head struct {
	q         *queue
	first     layout.QueueOffset
	at        layout.LogOffset
	firstMark int64
}

func (s *Store) newHead(ctx context.Context, v *queueView, first layout.QueueOffset) (head, error) {
	h := head{q: v.original, first: first, at: v.logEnd, firstMark: v.Marks.Next}
	if first < v.Next {
		e, err := s.checkedEntry(ctx, v, first)
		if err != nil {
			return h, err
		}
		h.at = e.LogOffset
		_, h.firstMark = v.markFrom(first)
	}
	return h, nil
}

func (h head) apply() {
	q := h.q
	q.First, q.Head, q.Marks.First, q.Start = h.first, h.at, h.firstMark, unknownStart
	if q.empty() {
		q.Start = q.End
	}
}

// removeQueueFiles removes what lies before a head. The file of the last deleted
// entry stays while the queue is empty, as a broker takes the next offset from it.
func (s *Store) removeQueueFiles(h head) error {
	s.w.appending.Lock()
	defer s.w.appending.Unlock()
	s.mu.RLock()
	keep := min(h.first, h.q.Next-1)
	s.mu.RUnlock()
	return errors.Join(h.q.entries.RemoveBefore(keep), h.q.marks.RemoveBefore(h.firstMark))
}

// removeSegment deletes the oldest segment, first starting a new one if it is being written.
func (s *Store) removeSegment(base layout.LogOffset) error {
	next := s.log.Limit(base)
	if err := s.rollIf(func() bool { return s.end < next }); err != nil {
		return err
	}
	return s.startAt(next)
}

// rollIf starts a new segment if a condition on the table holds, with no append in between.
func (s *Store) rollIf(condition func() bool) error {
	s.w.appending.Lock()
	defer s.w.appending.Unlock()
	s.mu.RLock()
	roll := condition()
	s.mu.RUnlock()
	if !roll {
		return nil
	}
	return s.roll()
}

// oldestLive returns an offset before which no message is live. It may stop looking once it has one below enough.
func (t *table) oldestLive(enough layout.LogOffset) layout.LogOffset {
	oldest := t.end
	for q := range t.queues() {
		if !q.empty() {
			if oldest = min(oldest, q.Head); oldest < enough {
				break
			}
		}
	}
	return oldest
}

// freeDeadSegments removes the oldest segments while they hold no live message.
func (s *Store) freeDeadSegments() error {
	if err := s.rollIf(func() bool { return s.end > s.log.Base(s.end) && s.oldestLive(s.end) == s.end }); err != nil {
		return tolerateFull(err)
	}
	s.mu.RLock()
	start := s.log.Base(s.oldestLive(s.log.Limit(s.start)))
	s.mu.RUnlock()
	return s.startAt(start)
}

// startAt deletes the log before a segment.
func (s *Store) startAt(start layout.LogOffset) error {
	if was, _ := s.bounds(); start <= was {
		return nil
	}
	if err := s.sync(); err != nil {
		return err
	}
	if s.w.checkpoint.position < start { // or a crash would leave a checkpoint with no log to go on from
		if err := tolerateFull(s.checkpoint()); err != nil {
			return err
		}
	}
	heads, err := s.headsFrom(start)
	if err != nil {
		return err
	}
	row := s.w.catalog.store()
	row.Start = start
	if err := s.commit(s.w.catalog.putStore(row)); err != nil {
		return err
	}
	return s.sweep(start, heads)
}

// headsFrom finds where the queues start once the log does at start, for those that it changes.
func (s *Store) headsFrom(start layout.LogOffset) ([]head, error) {
	var views []queueView
	s.mu.RLock()
	for _, q := range s.orderedQueues() {
		if !q.empty() && q.Head < start {
			views = append(views, s.viewOf(q))
		}
	}
	s.mu.RUnlock()
	heads := make([]head, len(views))
	for i := range views {
		v := &views[i]
		first, err := v.firstFrom(start)
		if err == nil {
			heads[i], err = s.newHead(context.Background(), v, first)
		}
		if err != nil {
			return nil, err
		}
		heads[i].at = max(heads[i].at, start)
	}
	return heads, nil
}

// firstFrom returns the first offset whose record lies at or after start. Each probe
// is a vote of three neighbours, so that one bad entry cannot send the search astray.
func (v *queueView) firstFrom(start layout.LogOffset) (first layout.QueueOffset, err error) {
	if v.Last.LogOffset < start {
		return v.Next, nil
	}
	vote := func(offset layout.QueueOffset) int {
		if offset < v.First || offset >= v.Next {
			return int(min(max(offset-v.First+1, 0), 1))
		}
		e, readErr := v.entry(offset)
		if err = errors.Join(err, readErr); e.Valid() && (e.LogOffset < start || e == layout.Filler()) {
			return 0
		}
		return 1
	}
	n := sort.Search(int(v.Next-v.First), func(i int) bool {
		offset := v.First + layout.QueueOffset(i)
		return vote(offset-1)+vote(offset)+vote(offset+1) >= 2
	})
	return v.First + layout.QueueOffset(n), err
}

// sweep carries out a recorded start of the log: it hides what lies before, and removes the files.
func (s *Store) sweep(start layout.LogOffset, heads []head) error {
	var emptied []queue
	s.publishDeletion(func() {
		s.start = start
		for _, h := range heads {
			if h.apply(); h.q.empty() {
				emptied = append(emptied, *h.q)
			}
		}
	})
	// Once the records are gone, only the catalog can tell a rebuild where these offsets carry on.
	for i := range emptied {
		if err := s.w.catalog.putFloor(&emptied[i], emptied[i].Next, emptied[i].Last); tolerateFull(err) != nil {
			return err
		}
	}
	if err := s.commit(nil); err != nil {
		return err
	}
	removed := false
	for _, base := range s.log.Segments() {
		if base >= start {
			break
		}
		release := s.holdOpen(s.log.Path(base))
		err := s.log.Remove(base)
		if release(); err != nil {
			return err
		}
		removed = true
		delete(s.w.cleaner.newest, base)
		s.logger.Info("removed the segment " + layout.FileName(int64(base)))
	}
	for _, h := range heads {
		if err := s.removeQueueFiles(h); err != nil {
			return err
		}
	}
	if !removed {
		return nil
	}
	// A deleted topic's row may go only once its directory is gone for good.
	s.queueFiles.TouchName(s.path(queueDir, "*"))
	if err := errors.Join(s.log.Sync(), s.queueFiles.Sync()); err != nil {
		return s.fail(err)
	}
	return errors.Join(s.removeIndexFiles(start), tolerateFull(s.w.catalog.prune(start)))
}

func (s *Store) removeIndexFiles(start layout.LogOffset) error {
	if s.index == nil {
		return nil
	}
	for _, f := range s.index.Files() {
		if f.Header.LastOffset < start {
			defer s.holdOpen(s.index.Path(f.Name))()
		}
	}
	s.w.appending.Lock()
	defer s.w.appending.Unlock()
	return s.index.RemoveBefore(start)
}

// holdOpen keeps a large file that is about to be removed. Freeing it can take a
// second, which falls on whoever lets go last, and that must not be under a lock that appends need.
func (s *Store) holdOpen(path string) (release func()) {
	f, err := s.disk.Open(path, vfs.Read)
	if err != nil {
		return func() {} // the removal works without
	}
	return func() { _ = f.Close() }
}
