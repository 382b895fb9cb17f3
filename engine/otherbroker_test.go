package engine

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"path/filepath"
	"slices"
	"testing"

	"mqfs/internal/vfs"
	"mqfs/internal/vfs/memfs"
	"mqfs/layout"
)

const (
	otherDir     = "/broker"
	otherCache   = "/cache"
	otherSegment = 4096
)

// otherBroker writes a log as a broker with RocksDB queues does, and no Index. It remembers what each queue should hold.
type otherBroker struct {
	t      testing.TB
	fs     *memfs.FS
	framed bool // from here on, as after an upgrade to DLedger
	frames int64

	start, end layout.LogOffset
	sent       int
	next       map[Queue]layout.QueueOffset
	queues     map[Queue][]sentMessage
}

type sentMessage struct {
	Offset         layout.QueueOffset
	At             layout.LogOffset
	Body, Key, Tag string
}

func newOtherBroker(t testing.TB) *otherBroker {
	b := &otherBroker{t: t, fs: memfs.New(), next: map[Queue]layout.QueueOffset{}, queues: map[Queue][]sentMessage{}}
	b.replace("consumequeue/CURRENT", "")
	b.replace("dledger-n0/checkpoint", "committedIndex=-1\n")
	b.write(0, nil)
	return b
}

func (b *otherBroker) replace(name, text string) {
	must(b.t, vfs.MkdirAll(b.fs, filepath.Dir(otherDir+"/"+name)))
	must(b.t, vfs.ReplaceFile(b.fs, otherDir+"/"+name, []byte(text)))
}

// segment returns the file that has an offset, or that would get it.
func (b *otherBroker) segment(at layout.LogOffset) string {
	name := layout.FileName(int64(at - at%otherSegment))
	if _, err := b.fs.Stat(otherDir + "/commitlog/" + name); err == nil || !b.framed {
		return otherDir + "/commitlog/" + name
	}
	return otherDir + "/dledger-n0/data/" + name
}

func (b *otherBroker) write(at layout.LogOffset, data []byte) {
	path := b.segment(at)
	must(b.t, vfs.MkdirAll(b.fs, filepath.Dir(path)))
	f, err := b.fs.Open(path, vfs.Create)
	must(b.t, err)
	must(b.t, f.Truncate(otherSegment))
	_, err = f.WriteAt(data, int64(at%otherSegment))
	for _, err := range []error{err, f.Sync(), f.Close(), b.fs.SyncDir(filepath.Dir(path))} {
		must(b.t, err)
	}
}

// roll ends the segment, and starts the next with or without frames.
func (b *otherBroker) roll(framed bool) {
	left := int32(otherSegment - b.end%otherSegment)
	blank := layout.AppendBlank(nil, left)
	if b.framed {
		blank = binary.BigEndian.AppendUint32([]byte{255, 255, 255, 255}, uint32(left))
	}
	b.write(b.end, blank)
	b.end, b.framed = b.end+layout.LogOffset(left), framed
	b.write(b.end, nil)
}

func (b *otherBroker) commit() {
	b.replace("dledger-n0/checkpoint", fmt.Sprintf("committedIndex=%d\n", b.frames-1))
}

// send stores one record: a batch of n messages, or if n is 0 a single one, which also enters the light queues.
func (b *otherBroker) send(q Queue, n int, light ...string) {
	const room = 1000 // for any record
	if otherSegment-b.end%otherSegment < room {
		b.roll(b.framed)
	}
	host := netip.MustParseAddrPort("127.0.0.1:10911")
	h := layout.Header{QueueID: q.ID, QueueOffset: b.next[q], LogOffset: b.end, Stored: int64(1000 + b.sent), BornHost: host, StoreHost: host}
	if b.framed {
		h.LogOffset += layout.FrameSize
	}
	var body []byte
	var props layout.Properties
	for range max(n, 1) {
		b.sent++
		m := sentMessage{At: h.LogOffset, Body: fmt.Sprint("message ", b.sent), Key: fmt.Sprint("k", b.sent%3), Tag: fmt.Sprint("t", b.sent%2)}
		b.note(q, m)
		props = layout.Properties(nil).With(layout.PropKeys, m.Key).With(layout.PropTags, m.Tag)
		if n > 0 {
			body = append(binary.BigEndian.AppendUint32(append(body, make([]byte, 16)...), uint32(len(m.Body))), m.Body...)
			body = append(binary.BigEndian.AppendUint16(body, uint16(len(props))), props...)
			h.SysFlag, props = 0xC0, layout.Properties(nil).With("INNER_NUM", fmt.Sprint(n))
			continue
		}
		names, offsets := "", ""
		for _, name := range light {
			names, offsets = names+","+name, fmt.Sprint(offsets, ",", b.next[Queue{Topic: name}])
			b.note(Queue{Topic: name}, m)
		}
		if body = []byte(m.Body); len(light) > 0 {
			props = props.With("INNER_MULTI_DISPATCH", names[1:]).With("INNER_MULTI_QUEUE_OFFSET", offsets[1:])
		}
	}
	record := layout.AppendRecord(nil, h, q.Topic, props, body)
	if b.framed {
		frame, _ := binary.Append(nil, binary.BigEndian, struct {
			Magic, Total          int32
			Index, Term, Position int64
			_                     [3]int32
			Size                  int32
		}{Magic: 1, Total: int32(layout.FrameSize + len(record)), Index: b.frames, Position: int64(b.end), Size: int32(len(record))})
		record, b.frames = append(frame, record...), b.frames+1
	}
	b.write(b.end, record)
	b.end += layout.LogOffset(len(record))
}

func (b *otherBroker) note(q Queue, m sentMessage) {
	m.Offset = b.next[q]
	b.queues[q], b.next[q] = append(b.queues[q], m), m.Offset+1
}

// remake deletes a topic, and sends to the queue that it last used.
func (b *otherBroker) remake(topic string) {
	last, at := Queue{Topic: topic}, layout.LogOffset(-1)
	for q, messages := range b.queues {
		if q.Topic == topic && len(messages) > 0 && messages[len(messages)-1].At > at {
			last, at = q, messages[len(messages)-1].At
		}
	}
	for q := range b.queues {
		if q.Topic == topic {
			b.queues[q], b.next[q] = nil, 0
		}
	}
	b.send(last, 0)
}

// expire removes the oldest segment, unless it is being written.
func (b *otherBroker) expire() {
	if b.start+otherSegment > b.end {
		return
	}
	path := b.segment(b.start)
	must(b.t, b.fs.Remove(path))
	must(b.t, b.fs.SyncDir(filepath.Dir(path)))
	b.start += otherSegment
	for q, messages := range b.queues {
		b.queues[q] = slices.DeleteFunc(messages, func(m sentMessage) bool { return m.At < b.start })
	}
}

func (b *otherBroker) options() Options {
	return Options{Access: ReadOnly, FS: b.fs, CacheDir: otherCache, Manual: true}
}

func (b *otherBroker) open() *Store { return openStore(b.t, otherDir, b.options()) }
