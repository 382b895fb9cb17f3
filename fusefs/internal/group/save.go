package group

import (
	"maps"
	"slices"

	"mqfs/backend"
	"mqfs/layout"
)

// A save is a subscription's unsaved changes, as they stood before the log was synced.
// A committer commits the position, and then writes the rows.
type save struct {
	progress *progress
	position backend.Subscription
	queues   []queueSave
}

type queueSave struct {
	queue    *queue
	pages    map[int64][]span
	finished []layout.QueueOffset // whose attempts no longer matter
	acks     []span               // the queue's unsaved
}

// prepareSave takes what is unsaved, or returns nil. It asks for another step if claims will need one.
func prepareSave(p *progress) *save {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.claims.needsStep() {
		p.schedule()
	}
	if len(p.unsaved) == 0 {
		return nil
	}
	sv := &save{progress: p, position: p.position(func(q *queue) layout.QueueOffset { return q.offset })}
	for q := range p.unsaved {
		sv.queues = append(sv.queues, q.takeUnsaved())
	}
	slices.SortFunc(sv.queues, func(a, b queueSave) int { return Ref{Queue: a.queue.name}.compare(Ref{Queue: b.queue.name}) })
	p.unsaved = nil
	return sv
}

func (q *queue) takeUnsaved() queueSave {
	qs := queueSave{queue: q, pages: map[int64][]span{}, acks: slices.Clone(q.unsaved.spans)}
	include := func(page int64) { qs.pages[page] = q.acked.inside(pageSpan(page)) }
	for page := range q.dirtyPages {
		include(page)
	}
	for page := range q.pages {
		if page <= pageOf(q.offset) {
			include(page)
		}
	}
	if q.acked.count > 0 { // one page always carries the newest base
		include(pageOf(q.acked.spans[0].From))
	}
	for offset := range q.attempts {
		if q.isAcked(offset) {
			qs.finished = append(qs.finished, offset)
		}
	}
	slices.Sort(qs.finished)
	q.dirtyPages = nil
	return qs
}

// write brings the journal in line with a position that has been committed.
func (sv *save) write() error {
	p := sv.progress
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.ended {
		return nil
	}
	for name, offset := range sv.position.Offsets {
		p.queues[name].committed = offset
	}
	for _, qs := range sv.queues {
		for _, page := range slices.Sorted(maps.Keys(qs.pages)) {
			if err := qs.writePage(page); err != nil {
				return err
			}
		}
		for _, s := range qs.acks {
			qs.queue.unsaved.remove(s)
		}
		qs.queue.keepAcks()
		// A power cut must not lose both a dead letter's acknowledgement and its mark.
		if slices.ContainsFunc(qs.finished, qs.queue.hasDeadLetter) {
			if err := p.table.Sync(); err != nil {
				return err
			}
		}
		for _, offset := range qs.finished {
			if err := qs.queue.deleteAttempts(offset); err != nil {
				return err
			}
		}
	}
	return nil
}

func (qs queueSave) writePage(page int64) error {
	if qs.queue.letters != nil { // as it is now, since a retry may have been written in the meantime
		return qs.queue.putLetters(page, func(*letterPage) {})
	}
	return qs.queue.putPage(page, qs.pages[page])
}

// postpone takes the queues that match out of the save, and leaves them to the next step.
func (sv *save) postpone(match func(*queue) bool) {
	_ = sv.progress.locked(func() error { // one that has ended needs no saving
		for _, qs := range sv.queues {
			if match(qs.queue) {
				for page := range qs.pages {
					put(&qs.queue.dirtyPages, page, true)
				}
				sv.progress.markUnsaved(qs.queue)
			}
		}
		return nil
	})
	sv.queues = slices.DeleteFunc(sv.queues, func(qs queueSave) bool { return match(qs.queue) })
}

func everyQueue(*queue) bool { return true }
