package engine

import "mqfs/layout"

// allowForVisit corrects a census for what a broker has done to the catalog's topics, which only their queue files tell.
func (s *Store) allowForVisit(c *census) error {
	if !c.visited() || !c.disowns() {
		return nil
	}
	var saved map[queueKey]position
	if c.state != nil {
		saved = c.state.positions()
	}
	for name, row := range c.rows.topics() {
		t := &topic{name: name, epoch: row.Epoch, since: row.Since}
		s.grow(t, max(row.Queues, c.dirs[name]))
		since, err := s.firstQueued(t, c.start())
		if err != nil {
			return err
		}
		if _, listed := c.listed.Queues[name]; row.Queues == 0 && !listed && since == wholeLog {
			delete(c.dirs, name) // a broker's recovery makes queues for the records of a deleted topic
		}
		if remade, err := c.remade(t, saved); err != nil {
			return err
		} else if remade && row.Queues > 0 {
			// With no epoch it counts as new, and leaves its floors and groups behind.
			c.rows[topicPrefix+name] = catalogRow{Topic: &topicRow{Queues: 1, Since: since}}
		}
	}
	return nil
}

// firstQueued returns the log offset of the oldest record that a topic's queue files list, or else wholeLog.
func (s *Store) firstQueued(t *topic, start layout.LogOffset) (layout.LogOffset, error) {
	first := wholeLog
	for _, q := range t.queues {
		switch p, err := s.measure(q, start); {
		case err != nil:
			return 0, err
		case !p.empty():
			first = min(first, p.Head)
		case p.Next > 0 && p.Last.LogOffset >= t.since: // all expired
			first = min(first, p.Last.LogOffset)
		}
	}
	return first, nil
}

// remade reports whether a broker has deleted a topic: each queue that had
// messages has lost its files, or has given their offsets to later records.
func (c *census) remade(t *topic, saved map[queueKey]position) (used bool, err error) {
	for _, q := range t.queues {
		old := saved[q.key()]
		if floor, _ := c.rows.floor(q); floor.Offset > old.Next {
			old.Next, old.Last = floor.Offset, floor.last()
		}
		if old.Next == 0 {
			continue
		}
		used = true
		_, next, err := q.entries.Bounds()
		if err != nil {
			return false, err
		} else if next == 0 {
			continue
		}
		e, err := q.entries.Entry(min(next, old.Next) - 1)
		if err != nil || e.LogOffset < max(c.synced, old.Last.End()) {
			return false, err
		}
	}
	return used, nil
}
