package engine

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"syscall"
	"testing"

	"mqfs/backend"
	"mqfs/backend/render"
	"mqfs/engine/internal/storedir"
	"mqfs/internal/vfs/memfs"
	"mqfs/layout"
)

var sweepSeeds = flag.Int("sweep-seeds", 24, "how many seeds TestDeletingAtRandom plays")

// deleting plays random appends and deletions against a store and a model of which messages are live.
type deleting struct {
	*fixture
	rng    *rand.Rand
	queues []Queue
	next   map[Queue]layout.QueueOffset
	live   map[Queue]map[layout.QueueOffset]string
	dead   []string // the names of deleted messages
	serial int
}

// messageName starts a message's body, and is its key.
func messageName(body string) string { return body[:strings.IndexByte(body, ';')] }

func TestDeletingAtRandom(t *testing.T) {
	for seed := range *sweepSeeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			rng := rand.New(rand.NewPCG(uint64(seed), 1))
			f := newFixture(t, func(s *Settings) {
				s.SegmentSize, s.QueueFileSize = 32<<10<<(3*rng.IntN(3)), int64(10+2000*rng.IntN(2))*layout.EntrySize
				s.IndexSlots, s.IndexEntries = 101, 3000
			})
			chosen := f.Status().Settings
			f.configure = func(s *Settings) { *s = chosen }
			must(t, f.Capabilities().Upgrade())
			d := &deleting{
				fixture: f, rng: rng, queues: []Queue{qa, {Topic: "a", ID: 1}, qb, {Topic: "c"}},
				next: map[Queue]layout.QueueOffset{}, live: map[Queue]map[layout.QueueOffset]string{},
			}
			for _, q := range d.queues {
				d.live[q] = map[layout.QueueOffset]string{}
				must(t, f.EnsureTopic(t.Context(), q.Topic, int(q.ID)+1))
			}
			for range 40 {
				d.step()
			}
			must(t, d.Free())
			d.expectAll()
			d.expectSwept()
			d.restart(d.removing(storedir.StateFile, storedir.QueueDir, storedir.MarksDir))
			d.expectAll()
			must(t, d.Free()) // a full disk may have kept the last sweep out of the catalog
			d.expectSwept()
		})
	}
}

func (d *deleting) step() {
	ctx, q := d.t.Context(), d.queues[d.rng.IntN(len(d.queues))]
	switch n := d.rng.IntN(28); {
	case n < 8:
		d.append(q)
	case n < 11:
		d.drop(q, 0, layout.QueueOffset(d.rng.Int64N(int64(d.next[q])+2)))
	case n < 14:
		from := layout.QueueOffset(d.rng.Int64N(int64(d.next[q]) + 1))
		d.drop(q, from, from+1<<d.rng.IntN(12))
	case n < 16:
		d.erase(q)
	case n < 17 && q.Topic != "a":
		d.drop(q, 0, d.next[q])
		must(d.t, d.DeleteTopic(ctx, q.Topic))
		must(d.t, d.EnsureTopic(ctx, q.Topic, 1))
		d.next[q] = 0
	case n < 19:
		must(d.t, d.Free())
		d.expectSwept()
	case n < 22:
		d.crashInSweep()
	case n < 23:
		d.restart(d.removing([]string{storedir.StateFile, "nothing"}[d.rng.IntN(2)]))
	case n < 25:
		d.fillDiskInSweep()
	case n < 27:
		d.nibble(q)
	default:
		d.expectAll()
	}
}

// nibble makes many gaps that touch, and then one more, at which they are joined. It may lose the deletion of their rows.
func (d *deleting) nibble(q Queue) {
	from := layout.QueueOffset(d.rng.Int64N(int64(d.next[q]) + 1))
	var spans []Span
	for range 24 {
		to := from + layout.QueueOffset(1+d.rng.IntN(20))
		d.forget(q, from, to)
		spans, from = append(spans, Span{Queue: q, From: from, To: to}), to
	}
	must(d.t, errors.Join(d.Capabilities().Deleter.Drop(d.t.Context(), spans), d.Checkpoint()))
	if d.drop(q, from, from+1); d.rng.IntN(2) == 0 {
		after := d.fs.Crash(d.rng)
		must(d.t, d.Close())
		d.fs = after
		d.open()
	}
	d.expectSizes(q)
}

// fillDiskInSweep may leave a batch unfinished for the next steps.
func (d *deleting) fillDiskInSweep() {
	writes := 1 + d.rng.IntN(30)
	d.fs.SetFault(func(op memfs.Op) error {
		if op.Kind == memfs.OpWrite {
			if writes--; writes <= 0 {
				return syscall.ENOSPC
			}
		}
		return nil
	})
	if err := d.Free(); !errors.Is(err, syscall.ENOSPC) {
		must(d.t, err)
	}
	d.fs.SetFault(nil)
}

func (d *deleting) append(q Queue) {
	count, size := 1+d.rng.IntN(8), 1<<d.rng.IntN(15)
	if d.rng.IntN(6) == 0 {
		count, size = 1500, 40
	}
	var msgs []Message
	for range count {
		d.serial++
		body := fmt.Sprintf("<%d>;%s", d.serial, strings.Repeat("\"x", d.rng.IntN(size)/2))
		msgs, d.live[q][d.next[q]] = append(msgs, keyed(body, messageName(body))), body
		d.next[q]++
	}
	_, err := d.Append(d.t.Context(), q, 0, msgs)
	must(d.t, err)
}

func (d *deleting) forget(q Queue, from, to layout.QueueOffset) {
	for offset := from; offset < min(to, d.next[q]); offset++ {
		if body, ok := d.live[q][offset]; ok {
			d.dead = append(d.dead, messageName(body))
			delete(d.live[q], offset)
		}
	}
}

func (d *deleting) drop(q Queue, from, to layout.QueueOffset) {
	must(d.t, d.Capabilities().Deleter.Drop(d.t.Context(), []Span{{Queue: q, From: from, To: to}}))
	d.forget(q, from, to)
}

func (d *deleting) erase(q Queue) {
	offsets := slices.Sorted(maps.Keys(d.live[q]))
	if len(offsets) == 0 {
		return
	}
	offset := offsets[[]int{0, len(offsets) - 1, d.rng.IntN(len(offsets))}[d.rng.IntN(3)]]
	must(d.t, d.Capabilities().Deleter.Erase(d.t.Context(), d.idOf(q, offset)))
	d.forget(q, offset, offset+1)
}

func (f *fixture) idOf(q Queue, offset layout.QueueOffset) layout.ID {
	f.t.Helper()
	var b Batch
	_, err := f.Read(f.t.Context(), Span{Queue: q, From: offset, To: offset + 1}, &b)
	must(f.t, err)
	return b.Items[0].ID()
}

// crashInSweep cuts the power, or kills the process, at a random call of a sweep. A reader and a check see the result first.
func (d *deleting) crashInSweep() {
	must(d.t, d.Sync(d.t.Context()))
	var after *memfs.FS
	calls, disk := 1+d.rng.IntN(60), d.fs
	stop := func() {
		if after = disk.Crash(d.rng); d.rng.IntN(3) == 0 {
			after = disk.Kill()
		}
	}
	disk.SetFault(func(op memfs.Op) error {
		if op.Mutates() {
			if calls--; calls == 0 {
				stop()
			}
		}
		return nil
	})
	must(d.t, d.Free())
	if disk.SetFault(nil); after == nil {
		stop()
	}
	must(d.t, d.Close())
	d.fs = after
	if d.rng.IntN(3) == 0 {
		d.expectSound()
		d.expectMessages(d.reader())
	}
	d.open()
}

func (d *deleting) expectSound() {
	d.t.Helper()
	report, err := Check(d.t.Context(), testDir, d.options(ReadOnly))
	must(d.t, err)
	want := 0
	for _, live := range d.live {
		want += len(live)
	}
	if !report.Sound() || len(report.Skipped) > 0 || report.Messages != int64(want) {
		d.t.Fatalf("check finds %d messages of %d: %v, %+v", report.Messages, want, report.Damage, report)
	}
}

func (d *deleting) expectAll() {
	d.expectMessages(d.fixture)
	for _, q := range d.queues {
		d.expectSizes(q)
	}
	d.expectSound()
}

func (d *deleting) expectMessages(f *fixture) {
	d.t.Helper()
	total := 0
	for _, q := range d.queues {
		info, got := f.info(q), map[layout.QueueOffset]string{}
		must(d.t, each(d.t, f.Store, q, info.First, func(item Item) { got[item.QueueOffset()] = string(item.StoredBody()) }))
		_, startsLive := got[info.First]
		if !maps.Equal(got, d.live[q]) || info.Next != d.next[q] || info.Messages() != int64(len(got)) || !startsLive && len(got) > 0 {
			d.t.Fatalf("%+v has %d messages, want %d before %d", info, len(got), len(d.live[q]), d.next[q])
		}
		total += len(got)
	}
	for i := 0; i < len(d.dead); i += 1 + len(d.dead)/20 {
		if found := f.find("", d.dead[i]); len(found) > 0 {
			d.t.Fatalf("the deleted message %s is found by its key", d.dead[i])
		}
	}
	b := Batch{Limit: 5000}
	for _, file := range f.list(Dir{Kind: LogFile}) {
		for from, next := int64(-1), file.From; next != from; total -= len(b.Items) {
			var err error
			from = next
			next, err = f.ReadFile(d.t.Context(), LogFile, file.Name, from, &b)
			must(d.t, err)
		}
	}
	if total != 0 {
		d.t.Fatalf("the segments show %d messages too few", total)
	}
}

// expectSizes compares the kept positions with the sums of the live messages' lengths.
func (d *deleting) expectSizes(q Queue) {
	d.t.Helper()
	ctx, info, extents := d.t.Context(), d.info(q), d.Capabilities().Extents
	for form := render.Lines; form <= render.Rows; form++ {
		text := backend.Text{Queue: q, Form: form}
		position, err := extents.Position(ctx, text, info.First)
		must(d.t, err)
		starts := map[layout.QueueOffset]int64{}
		var sizer render.Sizer
		must(d.t, each(d.t, d.Store, q, info.First, func(item Item) {
			if starts[item.QueueOffset()] = position; form == render.Lines {
				position += render.LineSize(item.StoredBody())
			} else {
				position += sizer.Record(item.Record, item.Code).Of(form)
			}
		}))
		starts[info.Next] = position
		offsets := slices.Sorted(maps.Keys(starts))
		for _, offset := range []layout.QueueOffset{info.Next, offsets[d.rng.IntN(len(offsets))], offsets[d.rng.IntN(len(offsets))]} {
			got, err := extents.Position(ctx, text, offset)
			must(d.t, err)
			near, start, err := extents.Locate(ctx, text, got)
			if must(d.t, err); got != starts[offset] || near > offset || start != starts[near] {
				d.t.Fatalf("%v in form %d: message %d is at %d, want %d; message %d at %d, want %d", q, form, offset, got, starts[offset], near, start, starts[near])
			}
		}
	}
}

// expectSwept reads the files as a broker would. It counts a queue's records, and trusts each entry.
func (d *deleting) expectSwept() {
	d.t.Helper()
	status := d.Status()
	entries, next := map[Queue]map[layout.QueueOffset]layout.Entry{}, map[Queue]layout.QueueOffset{}
	for at := status.LogStart; at < status.LogEnd; {
		prefix := make([]byte, layout.PrefixSize)
		must(d.t, d.files.Log.ReadAt(prefix, at))
		size, magic := layout.Prefix(prefix)
		if magic == layout.MagicBlank {
			at = d.files.Log.SegmentEnd(at)
			continue
		}
		raw := make([]byte, size)
		must(d.t, d.files.Log.ReadAt(raw, at))
		r, err := layout.ParseRecord(raw)
		must(d.t, err)
		must(d.t, r.Verify())
		if at += layout.LogOffset(size); !r.SysFlag().Queued() {
			continue
		}
		q, offset := Queue{Topic: string(r.Topic()), ID: r.QueueID()}, r.QueueOffset()
		body, live := d.live[q][offset]
		switch {
		case entries[q] != nil && offset != next[q]:
			d.t.Fatalf("in the log, message %d of %v follows %d", offset, q, next[q]-1)
		case live && body != string(r.StoredBody()), !live && (!r.Placeholder() || len(bytes.TrimSpace(r.StoredBody())) > 0):
			d.t.Fatalf("message %d of %v is %.20q in the log, want %.20q", offset, q, r.StoredBody(), body)
		case entries[q] == nil:
			entries[q] = map[layout.QueueOffset]layout.Entry{}
		}
		entries[q][offset], next[q] = r.Entry(), offset+1
	}
	for _, q := range d.queues {
		v, err := d.table.View(q, 0)
		must(d.t, err)
		lowest, end, err := v.Entries.Bounds()
		if must(d.t, err); end != d.next[q] || len(entries[q]) > 0 && next[q] != end {
			d.t.Fatalf("%v ends at %d in its files and %d in the log, want %d", q, end, next[q], d.next[q])
		}
		for offset := lowest; offset < end; offset++ {
			e, err := v.Entry(offset)
			if want, listed := entries[q][offset]; err != nil || listed && e != want || !listed && e != layout.Filler() && e.LogOffset >= status.LogStart {
				d.t.Fatalf("entry %d of %v is %v, want %v: %v", offset, q, e, want, err)
			}
		}
	}
	if status.Space.Dead != 0 {
		d.t.Fatalf("%d bytes are still dead", status.Space.Dead)
	}
}
