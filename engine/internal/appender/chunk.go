package appender

import (
	"cmp"
	"slices"

	"mqfs/backend"
	"mqfs/backend/render"
	"mqfs/engine/internal/queuetable"
	"mqfs/engine/internal/storedir"
	"mqfs/layout"
)

// chunkSize keeps a write to the log within the cache of the core that has encoded it.
const chunkSize = 256 << 10

// chunk is the records, keys and entries of one write to the log. Its memory is reused.
type chunk struct {
	// The planner sets these.
	topic  *queuetable.Topic
	header layout.Header // what all its records share
	at     layout.LogOffset
	msgs   []backend.Message
	places []place // one for each message

	records  []byte
	measures []measure // one for each message
	keys     storedir.Keys
	entries  entries

	template layout.Template
	sizer    render.Sizer
	hashes   []int32
}

// A place is a message's place in a queue, and the length of its record.
type place struct {
	offset      layout.QueueOffset
	queue, size int32
}

// A measure is what a queue keeps of a message, besides its place.
type measure struct {
	tagCode, line int64
	sizes         render.Sizes
}

// encode makes the records. It touches nothing but the chunk, so two can be encoded at once.
func (c *chunk) encode(files *storedir.Files) {
	c.records, c.keys = c.records[:0], c.keys[:0]
	c.measures = slices.Grow(c.measures[:0], len(c.msgs))[:len(c.msgs)]
	header, topic := c.header, c.topic.Name
	var tagCode int64
	for n, p := range c.places {
		m := &c.msgs[n]
		if n == 0 || p.queue != header.QueueID || m.Born != c.msgs[n-1].Born || !sameProperties(m, &c.msgs[n-1]) {
			header.QueueID, header.Born = p.queue, cmp.Or(m.Born, header.Stored)
			c.template.Reset(header, topic, m.Properties)
			tagCode = layout.TagCode(m.Properties.Tag())
			c.sizer.Reset(&header, topic, m.Properties, tagCode)
			c.hashes = files.AppendHashes(c.hashes[:0], []byte(topic), m.Properties)
		}
		at := c.at + layout.LogOffset(len(c.records))
		c.records = c.template.AppendUnsealed(c.records, m.Body, p.offset, at)
		c.measures[n] = measure{tagCode, render.LineSize(m.Body), c.sizer.Message(m.Body, p.offset, at, int(p.size))}
		c.keys.Add(c.hashes, at, header.Stored)
	}
	layout.SealRecords(c.records)
}

// cut keeps only the records that lie whole in the first size bytes.
func (c *chunk) cut(size int) {
	n, whole := 0, 0
	for ; n < len(c.places) && whole+int(c.places[n].size) <= size; n++ {
		whole += int(c.places[n].size)
	}
	c.places, c.records = c.places[:n], c.records[:whole]
	for len(c.keys) > 0 && c.keys[len(c.keys)-1].LogOffset >= c.end() {
		c.keys = c.keys[:len(c.keys)-1]
	}
}

func (c *chunk) end() layout.LogOffset { return c.at + layout.LogOffset(len(c.records)) }

// release lets go of the caller's messages, and of the memory that a large one has needed.
func (c *chunk) release() {
	if c.msgs = nil; cap(c.records) > 4*chunkSize {
		c.records = nil
	}
}
