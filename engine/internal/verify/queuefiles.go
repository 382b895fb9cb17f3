package verify

import (
	"path/filepath"
	"slices"
	"strconv"

	"mqfs/backend"
	"mqfs/engine/internal/queuetable"
	"mqfs/engine/internal/reader"
	"mqfs/engine/internal/storedir"
	"mqfs/internal/brokerjson"
	"mqfs/layout"
)

// maxSamples bounds how many places in the log are read for each kind of reason.
const maxSamples = 8

// checkQueues looks for missing queue files: in the listings, in samples of the log, and in the groups' offsets.
func (c copyCheck) checkQueues(consumed *brokerjson.Offsets) error {
	if c.Derived || len(c.Inventory.QueueDirs) == 0 { // the follower has said why it reads the whole log
		return nil
	}
	var suspects []layout.LogOffset
	for _, q := range c.State.SortedQueues() {
		if q.Next == 0 {
			continue
		}
		if err := c.checkQueueFiles(q); err != nil {
			return err
		}
		if from, _ := q.Entries.FileOf(q.Next); from == q.Next && !q.Empty() { // its last file is full, so the next may be missing
			suspects = append(suspects, q.Last.LogOffset)
		}
	}
	for _, from := range append(spread(c.Files.Log.Segments()), spread(suspects)...) {
		err := c.Files.Sample(max(from, c.State.Start), c.State.End, func(r layout.Record) bool {
			c.checkListed(r)
			return true
		})
		if err != nil {
			return err
		}
	}
	if consumed != nil {
		c.checkConsumed(consumed)
	}
	return nil
}

// spread picks a few offsets evenly, the first and the last among them.
func spread(all []layout.LogOffset) []layout.LogOffset {
	if len(all) <= maxSamples {
		return all
	}
	picked := make([]layout.LogOffset, maxSamples)
	for i := range picked {
		picked[i] = all[i*(len(all)-1)/(maxSamples-1)]
	}
	return picked
}

// checkQueueFiles notes a queue's first file that is short or left out, and one that is left over from a missing segment.
func (c copyCheck) checkQueueFiles(q *queuetable.Queue) error {
	files, err := q.Entries.Files()
	if err != nil {
		return err
	}
	want := c.Files.Settings().QueueFileSize
	for i, f := range files {
		if err := c.checkReadable(f.Path); err != nil {
			return err
		}
		switch last := i == len(files)-1; {
		case f.Size < want && (!last || !c.running):
			c.noteShort(f.Path, f.Size, want)
			return nil
		case i > 0 && files[i-1].To < f.From:
			path, _ := q.Entries.Locate(files[i-1].To)
			c.Files.Note("%s is missing; %s", c.Files.Relative(path), reader.RebuildRemedy)
			return nil
		case i == 0 && !last && f.To <= q.First && c.State.Start > 0 && c.stoppedBroker():
			c.noteEarlyStart() // a broker that deletes a segment deletes such a file with it
		}
	}
	return nil
}

// checkListed notes a record for which its queue has no file.
func (c copyCheck) checkListed(r layout.Record) {
	name := backend.Queue{Topic: string(r.Topic()), ID: r.QueueID()}
	t, verdict := c.State.Owner(r, c.deleted)
	if c.reported[name] || !r.SysFlag().Queued() || verdict != queuetable.Owned && verdict != queuetable.Missing {
		return
	}
	path := c.Files.Path(storedir.QueueDir, name.Topic)
	if t != nil {
		path = filepath.Join(path, strconv.Itoa(int(name.ID)))
	}
	q, _ := c.State.Queue(name, 0)
	if q != nil && q.Next > 0 {
		earlier := r.LogOffset() < q.Head
		recreated := earlier && (q.First == 0 || r.QueueOffset() >= q.First) // the record is from a deleted topic of the same name
		if recreated || !earlier && r.QueueOffset() < q.Next || c.Inventory.Catalog.Floor(q).Offset > 0 {
			return
		}
	}
	if q != nil && (q.Next > 0 || !c.Files.Lacks(path)) {
		path, _ = q.Entries.Locate(r.QueueOffset())
	}
	c.reported[name] = true
	c.Files.Note("%s lacks messages that the log holds, so they do not show; unless the topic was deleted, %s", c.Files.Relative(path), reader.RebuildRemedy)
}

// checkConsumed notes the queues without files in which a group has read messages.
func (c copyCheck) checkConsumed(consumed *brokerjson.Offsets) {
	var dirs []string
	for sub, next := range consumed.Table {
		for id := range next {
			name := backend.Queue{Topic: sub.Topic, ID: id}
			if q, _ := c.State.Queue(name, 0); q == nil || q.Next > 0 || next[id] <= 0 || c.reported[name] {
				continue
			} else if files, err := q.Entries.Files(); err == nil && len(files) == 0 {
				dirs = append(dirs, filepath.Join(storedir.QueueDir, name.Topic, name.Name()))
			}
		}
	}
	slices.Sort(dirs)
	for _, dir := range dirs {
		c.Files.Note("%s has no files, though a group has read from it; unless the topic was deleted, %s", dir, reader.RebuildRemedy)
	}
}
