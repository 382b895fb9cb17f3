//go:build rocketmq

package integration

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
)

// ledger is what a store should hold, whichever of mqfs and a broker wrote it. It gives out offsets itself.
type ledger struct {
	*rocketMQ
	live    []*ledgerEntry
	next    map[ledgerQueue]int64
	deleted map[string]bool
	lives   map[string]int // how often each topic has been deleted
}

type ledgerQueue struct {
	topic string
	id    int
}

type ledgerEntry struct {
	outgoing
	offset      int64
	id, uniqKey string // as the writer reported them
}

func (e *ledgerEntry) queue() ledgerQueue { return ledgerQueue{e.Topic, e.Queue} }

func (e *ledgerEntry) String() string {
	return fmt.Sprintf("%s/%d@%d %s keys %q tag %q %q", e.Topic, e.Queue, e.offset, e.id, e.Keys, e.Tag, e.Body)
}

func newLedger(r *rocketMQ) *ledger {
	return &ledger{rocketMQ: r, next: map[ledgerQueue]int64{}, deleted: map[string]bool{}, lives: map[string]int{}}
}

func (l *ledger) note(m outgoing) *ledgerEntry {
	e := &ledgerEntry{outgoing: m}
	e.offset = l.next[e.queue()]
	l.next[e.queue()]++
	l.live = append(l.live, e)
	delete(l.deleted, m.Topic)
	return e
}

// noteMounted is note for the message that the mount has just taken.
func (l *ledger) noteMounted(m outgoing) {
	e := l.note(m)
	e.id = l.rows(fmt.Sprintf("topics/%s/queues/%d/at/%d", e.Topic, e.Queue, e.offset))[0].id
}

// write stores messages through the mount.
func (l *ledger) write(messages ...outgoing) {
	l.t.Helper()
	for _, m := range messages {
		line, err := json.Marshal(jsonRow{Binary: m.Body, Keys: m.Keys, Tag: m.Tag})
		l.check(err)
		l.check(os.WriteFile(l.s.path(fmt.Sprintf("mnt/json/topics/%s/queues/%d/append", m.Topic, m.Queue)), append(line, '\n'), 0o600))
		l.noteMounted(m)
	}
}

// send stores messages through the broker.
func (l *ledger) send(messages ...outgoing) {
	l.t.Helper()
	for i, result := range l.produce(messages...) {
		e := l.note(messages[i])
		if e.id, e.uniqKey = result.ID, result.UniqKey; result.Offset != e.offset {
			l.t.Fatalf("the broker gave offset %d to %.200v", result.Offset, e)
		}
	}
}

func (l *ledger) drop(gone func(*ledgerEntry) bool) { l.live = slices.DeleteFunc(l.live, gone) }

func (l *ledger) dropTopic(topic string) {
	l.drop(func(e *ledgerEntry) bool { return e.Topic == topic })
	maps.DeleteFunc(l.next, func(q ledgerQueue, _ int64) bool { return q.topic == topic })
	l.deleted[topic] = true
	l.lives[topic]++
}

// dropExpired forgets what lay before the store's first segment, which must be something.
func (l *ledger) dropExpired() {
	l.t.Helper()
	start, err := strconv.ParseInt(l.oldestSegment(), 10, 64)
	l.check(err)
	had := len(l.live)
	l.drop(func(e *ledgerEntry) bool { return e.id[16:] < fmt.Sprintf("%016X", start) })
	if len(l.live) == had {
		l.t.Fatal("no message has expired")
	}
}

func (l *ledger) oldestSegment() string {
	segments, err := os.ReadDir(l.s.path("store/commitlog"))
	l.check(err)
	return segments[0].Name()
}

func (l *ledger) matching(match func(*ledgerEntry) bool) []*ledgerEntry {
	return slices.DeleteFunc(slices.Clone(l.live), func(e *ledgerEntry) bool { return !match(e) })
}

func (l *ledger) of(topic string) []*ledgerEntry {
	return l.matching(func(e *ledgerEntry) bool { return e.Topic == topic })
}

func (l *ledger) topics() []string {
	var topics []string
	for q := range l.next {
		topics = append(topics, q.topic)
	}
	slices.Sort(topics)
	return slices.Compact(topics)
}

// jsonRow is a line under json/.
type jsonRow struct {
	Topic      string            `json:"topic,omitempty"`
	Queue      int               `json:"queue,omitempty"`
	Offset     int64             `json:"offset,omitempty"`
	ID         string            `json:"id,omitempty"`
	Keys       []string          `json:"keys,omitempty"`
	Tag        string            `json:"tag,omitempty"`
	Properties map[string]string `json:"properties,omitempty"`
	Text       string            `json:"body,omitempty"`
	Binary     []byte            `json:"body_base64,omitempty"`
}

func (l *ledger) rows(name string) (entries []*ledgerEntry) {
	l.t.Helper()
	text, err := os.ReadFile(l.s.path("mnt/json/" + name))
	l.check(err)
	for line := range bytes.Lines(text) {
		var row jsonRow
		l.check(json.Unmarshal(line, &row))
		m := outgoing{Topic: row.Topic, Queue: row.Queue, Body: append(row.Binary, row.Text...), Keys: row.Keys, Tag: row.Tag}
		entries = append(entries, &ledgerEntry{outgoing: m, offset: row.Offset, id: row.ID, uniqKey: row.Properties["UNIQ_KEY"]})
	}
	return entries
}

func (l *ledger) pull(request consuming) (entries []*ledgerEntry) {
	l.t.Helper()
	for _, got := range l.consume(request) {
		m := outgoing{Topic: got.Topic, Queue: got.Queue, Body: got.Body, Keys: strings.Fields(got.Properties["KEYS"]), Tag: got.Properties["TAGS"]}
		entries = append(entries, &ledgerEntry{outgoing: m, offset: got.Offset, id: got.ID})
	}
	return entries
}

// same compares two lists of messages, each in its order within a queue.
func (l *ledger) same(what string, got, want []*ledgerEntry) {
	l.t.Helper()
	spell := func(entries []*ledgerEntry) (lines []string) {
		for _, e := range slices.SortedStableFunc(slices.Values(entries), func(a, b *ledgerEntry) int {
			return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Queue, b.Queue))
		}) {
			lines = append(lines, e.String())
		}
		return append(lines, "the end")
	}
	gotLines, wantLines := spell(got), spell(want)
	for i := range gotLines {
		if gotLines[i] != wantLines[i] {
			l.t.Errorf("%s: %d messages for %d; number %d is\n%.200s, not\n%.200s", what, len(got), len(want), i, gotLines[i], wantLines[i])
			return
		}
	}
}

// expectMount compares the mount with the ledger, by topic and by key.
func (l *ledger) expectMount(when string) {
	l.t.Helper()
	for _, topic := range l.topics() {
		l.same(when+", "+topic, l.rows("topics/"+topic+"/messages"), l.of(topic))
	}
	keyed := slices.DeleteFunc(l.rows("keys/"+sharedKey), func(e *ledgerEntry) bool { return slices.Contains(sentBackTopics, e.Topic) })
	l.same(when+", by key", keyed, l.matching(func(e *ledgerEntry) bool { return slices.Contains(e.Keys, sharedKey) }))
	for topic := range l.deleted {
		if _, err := os.Stat(l.s.path("mnt/topics/" + topic)); err == nil {
			l.t.Errorf("%s, the deleted topic %s is back", when, topic)
		}
	}
	if errors := l.s.bash(`grep -rc x mnt/commitlog > /dev/null; cat mnt/errors`); errors != "" {
		l.t.Errorf("%s, the mount has errors:\n%s", when, errors)
	}
}

// expectFound has mqadmin look a message up by its id, its keys and its UNIQ_KEY.
func (l *ledger) expectFound(e *ledgerEntry) {
	l.t.Helper()
	shows := func(args ...string) {
		l.t.Helper()
		var path string
		output := l.tryAdmin(args...) // it goes on to ask each group about the message, which can fail
		for line := range strings.Lines(output) {
			if rest, ok := strings.CutPrefix(line, "Message Body Path:"); ok {
				path = strings.TrimSpace(rest)
			}
		}
		defer func() { _ = os.Remove(path) }() // mqadmin has no way to put it in the sandbox
		if body, err := os.ReadFile(path); err != nil || !bytes.Equal(body, e.Body) {
			l.t.Errorf("mqadmin %s did not find %.200v:\n%s", args, e, output)
		}
	}
	byID := []string{"queryMsgById", "-i", e.id}
	if l.version == "5" {
		byID = append(byID, "-t", e.Topic)
	}
	shows(byID...)
	if e.uniqKey != "" {
		shows("queryMsgByUniqueKey", "-t", e.Topic, "-i", e.uniqKey)
	}
	for _, key := range slices.DeleteFunc(slices.Clone(e.Keys), func(key string) bool { return key == sharedKey }) {
		output := l.admin("queryMsgByKey", "-t", e.Topic, "-k", key)
		if !strings.Contains(strings.Join(strings.Fields(output), " ")+" ", fmt.Sprintf(" %d %d ", e.Queue, e.offset)) {
			l.t.Errorf("mqadmin did not find the key %s of %.200v:\n%s", key, e, output)
		}
	}
}
