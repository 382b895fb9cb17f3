//go:build rocketmq

package integration

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"mqfs/engine"
	"mqfs/internal/vfs"
)

func TestRocketMQOpensAFreedStore(t *testing.T) {
	eachRocketMQ(t, func(t *testing.T, s *sandbox, r *rocketMQ) {
		l := newLedger(r)
		f := openFreedStore(l, "freed", planWatcher{once: new(sync.Once), seen: func() { s.bash(`cp -a freed interrupted`) }})
		f.fill()
		const indexFiles = `ls freed/index`
		untrimmed := strings.Fields(s.bash(indexFiles))
		l.check(f.store.Free())
		l.check(f.store.Close())
		if trimmed := strings.Fields(s.bash(indexFiles)); len(trimmed) > len(untrimmed)/2 || trimmed[0] == untrimmed[0] {
			t.Errorf("the Index files %q have become %q", untrimmed, trimmed)
		}
		s.bash(`test -z "$(grep -rl "$1" freed)"; test -e freed/commitlog/00000000000000000000
			test $(du -k freed/commitlog/00000000000001048576 | cut -f1) -le 8`, deadMark)

		l.expectRefused("interrupted")
		l.fork("a clean start", `:`).visit(r.stop)
		l.fork("a start after a crash", `touch store/abort`).visit(r.kill)
		l.fork("a rebuild", `rm -r store/{consumequeue,index,checkpoint}; touch store/abort`).visit(r.kill)

		// A broker treats a filler differently once the log no longer starts at 0.
		f = openFreedStore(l, "freed", vfs.OS{})
		l.check(f.store.RemoveFile(t.Context(), engine.Dir{Kind: engine.LogFile}, "00000000000000000000"))
		l.check(f.store.Free())
		l.check(f.store.Close())
		later := l.fork("a later start of the log", `:`)
		later.dropExpired()
		later.visit(r.kill)
	})
}

// expectRefused starts a broker on a store that it must neither load nor cut.
func (l *ledger) expectRefused(store string) {
	l.t.Helper()
	const sums = `cd "$1"; find commitlog consumequeue index -type f | sort | xargs cksum`
	before := l.s.bash(sums, store)
	l.configure(store, freedFiles...)
	broker := l.launch("broker", l.s.path("broker.conf"))
	stop := broker.limit()
	var said []byte
	for err := error(nil); err != io.EOF && !bytes.Contains(said, []byte("boot success")); {
		var line []byte
		line, err = broker.stdout.ReadBytes('\n')
		said = append(said, line...)
	}
	stop()
	if broker.end(syscall.SIGKILL); bytes.Contains(said, []byte("boot success")) {
		l.t.Errorf("the broker loaded a store in the middle of a sweep")
	}
	l.s.bash(`grep -E 'commitlog/[a-z].* length not matched' rocketmq/broker.log`)
	if after := l.s.bash(sums, store); after != before {
		l.t.Errorf("the broker changed the store from\n%sto\n%s", before, after)
	}
	l.mount()
	l.s.daemon("mnt").quiet = true
	l.expectMount("after the refusal")
	l.s.unmount("mnt")
	l.s.bash(`mqfs check --config broker.conf`)
}

// A freedCopy is a copy of the freed store, in ./store, with a ledger of its own.
type freedCopy struct {
	*ledger
	when string
}

func (l *ledger) fork(when, change string) freedCopy {
	l.s.bash(`rm -rf store; cp -a freed store; ` + change)
	return freedCopy{&ledger{l.rocketMQ, slices.Clone(l.live), maps.Clone(l.next), maps.Clone(l.deleted), l.lives}, when}
}

// visit has a broker serve the store and add to each queue, and then mounts what it leaves.
func (c freedCopy) visit(endBroker func()) {
	c.t.Log(c.when)
	c.start("store", freedFiles...)
	for _, topic := range c.topics() {
		c.expectServed(consuming{Group: "from-zero", Topic: topic})
		c.expectKey(topic, sharedKey, c.of(topic))
	}
	c.expectServed(consuming{Group: "from-minimum", Topic: "cases", FromMinimum: true})
	c.expectKey("cases", deadMark, nil)
	var more []outgoing
	for _, q := range slices.SortedFunc(maps.Keys(c.next), func(a, b ledgerQueue) int { return cmp.Or(cmp.Compare(a.topic, b.topic), a.id-b.id) }) {
		more = append(more, outgoing{Topic: q.topic, Queue: q.id, Body: []byte("from the broker"), Keys: []string{sharedKey}})
	}
	c.send(more...) // which checks each queue's next offset, and so that no message has shifted
	endBroker()

	c.mount()
	c.s.daemon("mnt").quiet = true
	c.expectMount("after " + c.when)
	c.s.unmount("mnt")
	c.s.bash(`mqfs check --config broker.conf`)
}

// expectServed pulls a topic. The broker must serve its live messages, and besides those only empty ones in the places of dead ones.
func (c freedCopy) expectServed(request consuming) {
	c.t.Helper()
	what, next := fmt.Sprintf("%s, %s %s", c.when, request.Topic, request.Group), map[int]int64{}
	served := slices.DeleteFunc(c.pull(request), func(e *ledgerEntry) bool {
		if e.offset < next[e.Queue] || e.Topic != request.Topic {
			c.t.Fatalf("%s: at offset %d or later comes %.200v", what, next[e.Queue], e)
		}
		next[e.Queue] = e.offset + 1
		return len(bytes.Trim(e.Body, " \x00")) == 0 && len(e.Keys) == 0
	})
	c.same(what, served, c.of(request.Topic))
}

// expectKey has mqadmin look a key up, which must find these messages and no other.
func (c freedCopy) expectKey(topic, key string, messages []*ledgerEntry) {
	c.t.Helper()
	output := c.tryAdmin("queryMsgByKey", "-t", topic, "-k", key)
	var got, want []string
	for _, row := range regexp.MustCompile(`(?m)^\w+ +(\d+) +(\d+)\b`).FindAllStringSubmatch(output, -1) {
		got = append(got, row[1]+"@"+row[2])
	}
	for _, e := range messages {
		want = append(want, fmt.Sprint(e.Queue, "@", e.offset))
	}
	slices.Sort(got)
	if slices.Sort(want); !slices.Equal(slices.Compact(got), want) {
		c.t.Errorf("%s: the key %s of %s finds %v, want %v:\n%.500s", c.when, key, topic, got, want, output)
	}
}
