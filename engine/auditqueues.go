package engine

import (
	"path/filepath"
	"slices"
	"strconv"

	"mqfs/internal/brokerjson"
	"mqfs/layout"
)

// mostSamples bounds how many windows of the log an audit reads for each kind of reason.
const mostSamples = 8

const rebuildRemedy = "complete the copy, or mount it with --writable to rebuild"

// checkQueues looks for missing queue files: in the listings, in the groups' offsets, and in samples of the log.
func (a audit) checkQueues() error {
	if len(a.census.dirs) == 0 {
		if !a.live && a.end > a.start {
			a.note("%s/ is missing or empty, so the queues were read from the whole log; is the copy complete?", queueDir)
		}
		return nil
	}
	var suspects []layout.LogOffset
	for _, q := range a.orderedQueues() {
		if q.Next == 0 {
			continue
		}
		if err := a.checkQueueFiles(q); err != nil {
			return err
		}
		if from, _ := q.entries.FileOf(q.Next); from == q.Next && !q.empty() { // the next file may be missing
			suspects = append(suspects, q.Last.LogOffset)
		}
	}
	reported := map[Queue]bool{}
	for _, from := range append(spread(a.log.Segments()), spread(suspects)...) {
		err := a.sample(max(from, a.start), a.end, func(r layout.Record) bool {
			a.checkListed(r, reported)
			return true
		})
		if err != nil {
			return err
		}
	}
	a.checkConsumed(reported)
	return nil
}

// spread picks a few offsets evenly, the first and the last among them.
func spread(offsets []layout.LogOffset) []layout.LogOffset {
	if len(offsets) <= mostSamples {
		return offsets
	}
	picked := make([]layout.LogOffset, mostSamples)
	for i := range picked {
		picked[i] = offsets[i*(len(offsets)-1)/(mostSamples-1)]
	}
	return picked
}

// checkQueueFiles notes a queue's first fault: a file that is short, left out, or left over from a missing segment.
func (a audit) checkQueueFiles(q *queue) error {
	files, err := q.entries.Files()
	if err != nil {
		return err
	}
	for i, f := range files {
		if err := a.checkReadable(f.Path); err != nil {
			return err
		}
		last := i == len(files)-1
		switch {
		case f.Size < a.settings.QueueFileSize && (!last || !a.live):
			a.note("%s has %d bytes of %d; %s", a.relative(f.Path), f.Size, a.settings.QueueFileSize, rebuildRemedy)
		case i > 0 && files[i-1].To < f.From:
			path, _ := q.entries.Place(files[i-1].To)
			a.note("%s is missing; %s", a.relative(path), rebuildRemedy)
		case i == 0 && !last && f.To <= q.First && a.start > 0 && !a.live && a.census.rows[storeKey].Store == nil:
			a.noteEarlyStart() // a broker that deletes a segment deletes such a file with it
			continue
		default:
			continue
		}
		break
	}
	return nil
}

func (a audit) noteEarlyStart() {
	a.note("the segment %s is missing, though files that a broker would have deleted with it remain; is the copy complete?",
		a.relative(a.log.Path(a.start-1)))
}

// checkListed notes a record for which its queue has no file.
func (a audit) checkListed(r layout.Record, reported map[Queue]bool) {
	name := Queue{Topic: string(r.Topic()), ID: r.QueueID()}
	t := a.topics[name.Topic]
	if reported[name] || !r.SysFlag().Queued() || !nameable(name.Topic) || name.ID < 0 || name.ID >= MaxQueues || r.QueueOffset() < 0 ||
		t == nil && a.census.disowns() || t != nil && r.LogOffset() < t.since {
		return
	}
	path := a.path(queueDir, name.Topic)
	if t != nil {
		path = filepath.Join(path, strconv.Itoa(int(name.ID)))
	}
	if q, _ := a.queue(name, 0); q != nil && q.Next > 0 {
		_, emptied := a.census.rows.floor(q)
		earlier := r.LogOffset() < q.Head
		// A queue that starts at 0 after this record is that of a topic made again.
		if emptied || earlier && (q.First == 0 || r.QueueOffset() >= q.First) || !earlier && r.QueueOffset() < q.Next {
			return
		}
		path, _ = q.entries.Place(r.QueueOffset())
	} else if q != nil && !a.missing(path) {
		path, _ = q.entries.Place(r.QueueOffset())
	}
	reported[name] = true
	a.note("%s lacks messages that the log holds, so they do not show; unless the topic was deleted, %s", a.relative(path), rebuildRemedy)
}

// checkConsumed notes the queues without files in which a group has read messages.
func (a audit) checkConsumed(reported map[Queue]bool) {
	offsets, err := brokerjson.LoadOffsets(a.disk, a.path(configDir))
	if err != nil {
		return // checkConfig has said why
	}
	var dirs []string
	for sub, next := range offsets.Table {
		for id := range next {
			name := Queue{Topic: sub.Topic, ID: id}
			if q, _ := a.queue(name, 0); q == nil || q.Next > 0 || next[id] <= 0 || reported[name] {
				continue
			} else if files, err := q.entries.Files(); err == nil && len(files) == 0 {
				dirs = append(dirs, filepath.Join(queueDir, name.Topic, strconv.Itoa(int(id))))
			}
		}
	}
	slices.Sort(dirs)
	for _, dir := range dirs {
		a.note("%s has no files, though a group has read from it; unless the topic was deleted, %s", dir, rebuildRemedy)
	}
}
