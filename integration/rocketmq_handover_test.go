//go:build rocketmq

package integration

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

const sharedKey = "共同"

// sentBackTopics get a broker's copies of the messages that consumers refuse.
var sentBackTopics = []string{"%DLQ%dead", "%RETRY%again", "SCHEDULE_TOPIC_XXXX"}

// tinyFiles makes segments and Index files roll over within a test's messages.
var tinyFiles = []string{"mappedFileSizeCommitLog=32768", "mappedFileSizeConsumeQueue=200", "maxHashSlotNum=53", "maxIndexNum=150",
	"maxMessageSize=16384", "defaultTopicQueueNums=3"}

// assorted returns messages of text, Chinese and random bytes for a topic's first queues. Sixty fill a segment.
func assorted(topic, label string, queues, count int) (messages []outgoing) {
	random := rand.NewChaCha8([32]byte{})
	for i := range count {
		m := outgoing{Topic: topic, Queue: i % queues, Body: fmt.Appendf(nil, "%s %s %d", label, topic, i)}
		switch i % 4 {
		case 1:
			m.Body, m.Tag = append(m.Body, " 你好，世界 🍵\n第二行"...), "已付🍵"
			m.Keys = []string{fmt.Sprint("订单🍵", label, i), sharedKey}
		case 2:
			m.Body, m.Tag = make([]byte, 1600), "binary"
			_, _ = random.Read(m.Body) // it never fails
			m.Keys = []string{fmt.Sprint(label, i)}
		case 3:
			m.Keys = []string{sharedKey}
		}
		messages = append(messages, m)
	}
	return messages
}

func (l *ledger) mount(flags ...string) {
	l.s.mount(append(flags, "--config", "broker.conf", "--flush", "sync", "mnt")...)
}

// dropFile publishes a file through the inbox of a topic's queue, which gives it a key and a UNIQ_KEY.
func (l *ledger) dropFile(topic, name string) {
	l.s.bash(`printf 'a\0\xff\n\nfile' > "$2"; cp "$2" "mnt/topics/$1/inbox/"`, topic, name)
	row := l.rows("topics/" + topic + "/keys/" + name)[0]
	e := l.note(outgoing{Topic: topic, Queue: row.Queue, Body: []byte("a\x00\xff\n\nfile"), Keys: []string{name}})
	if e.id, e.uniqKey = row.id, row.uniqKey; e.uniqKey == "" {
		l.t.Fatalf("the file %s has no UNIQ_KEY", name)
	}
}

func (l *ledger) removeTopic(topic string) {
	l.s.bash(`rm -r "mnt/topics/$1"`, topic)
	l.dropTopic(topic)
}

func (l *ledger) expireInMount() {
	l.s.bash(`rm "mnt/commitlog/$1"`, l.oldestSegment())
	l.dropExpired()
}

func (l *ledger) deleteInBroker(topic string) {
	l.admin("deleteTopic", "-c", "DefaultCluster", "-t", topic)
	l.dropTopic(topic)
}

// expireInBroker ages the oldest segment, and waits for the cleaner.
func (l *ledger) expireInBroker() {
	oldest := l.oldestSegment()
	l.s.bash(`touch -d '20 years ago' "store/commitlog/$1"`, oldest)
	l.admin("deleteExpiredCommitLog", "-b", l.address)
	l.awaitFirstCleaning()
	l.eventually("the broker deletes a segment", func() bool { return l.oldestSegment() != oldest })
	l.dropExpired()
}

// expectBroker has a group consume each topic, and compares that with the messages from the group's offsets on.
func (l *ledger) expectBroker(group string, from map[ledgerQueue]int64) {
	l.t.Helper()
	for _, topic := range l.topics() {
		want := l.matching(func(e *ledgerEntry) bool { return e.Topic == topic && e.offset >= from[e.queue()] })
		// Version 4 applies a deleted topic's offsets to the next of that name, so that one needs another group.
		request := consuming{Group: group + strings.Repeat("-next", l.lives[topic]), Topic: topic}
		l.same("the Java client, "+topic, l.pull(request), want)
	}
	for _, topic := range strings.Fields(l.admin("topicList")) {
		if l.deleted[topic] {
			l.t.Errorf("the broker lists the deleted topic %s", topic)
		}
	}
}

// awaitSaved waits until consumerOffset.json has a group's offsets. It runs a moment behind, so a kill could lose them.
func (l *ledger) awaitSaved(group string, offsets map[ledgerQueue]int64) {
	l.t.Helper()
	for q, offset := range offsets {
		l.eventually("the offsets of "+group+" are saved", func() bool {
			return l.s.bash(`tr -d ' \t\n"' < store/config/consumerOffset.json | grep -cE "$1" || true`,
				fmt.Sprintf(`[{,]%s@%s:\{([^}]*,)?%d:%d[,}]`, q.topic, group, q.id, offset)) == "1\n"
		})
	}
}

// awaitListed is awaitSaved for topics.json.
func (l *ledger) awaitListed() {
	l.t.Helper()
	l.eventually("topics.json has the topics, and none that was deleted", func() bool {
		listed := strings.Fields(l.s.bash(`grep -soP '"topicName": *"\K[^"]+' store/config/topics.json || true`))
		return !slices.ContainsFunc(listed, func(topic string) bool { return l.deleted[topic] }) &&
			!slices.ContainsFunc(l.topics(), func(topic string) bool { return !slices.Contains(listed, topic) })
	})
}

// inOrders returns those of the offsets that are in the topic orders.
func inOrders(offsets map[ledgerQueue]int64) map[ledgerQueue]int64 {
	offsets = maps.Clone(offsets)
	maps.DeleteFunc(offsets, func(q ledgerQueue, _ int64) bool { return q.topic != "orders" })
	return offsets
}

func TestRocketMQRoundTripWithCleanStops(t *testing.T) {
	eachRocketMQ(t, func(_ *testing.T, s *sandbox, r *rocketMQ) {
		roundTrip(newLedger(r), func() { s.unmount("mnt") }, r.stop)
	})
}

func TestRocketMQRoundTripWithKills(t *testing.T) {
	eachRocketMQ(t, func(_ *testing.T, s *sandbox, r *rocketMQ) {
		// A broker's recovery goes back by time, and may give a remade topic its old messages again, as the manual warns.
		roundTrip(newLedger(r), func() { s.crash("mnt") }, r.kill, "redone", "shifted")
	})
}

// roundTrip passes a store from mqfs to a broker, back, and on again. Each writes, expires and deletes in its turn.
func roundTrip(l *ledger, endMount, endBroker func(), dropped ...string) {
	l.configure("store", tinyFiles...)
	from := firstMount(l)
	endMount()

	l.start("store", append(tinyFiles, "cleanResourceInterval=200", "flushDiskType=SYNC_FLUSH")...)
	l.expectBroker("billing", from)
	l.same("by tag", l.pull(consuming{Group: "tagged", Topic: "orders", Tags: "已付🍵"}),
		l.matching(func(e *ledgerEntry) bool { return e.Topic == "orders" && e.Tag == "已付🍵" }))
	orders := l.of("orders")
	for _, e := range slices.Concat(orders[:4], orders[len(orders)-5:]) {
		l.expectFound(e)
	}
	from = brokersTurn(l)
	endBroker()

	l.mount("--read-only")
	l.expectMount("read-only after the broker")
	l.s.unmount("mnt")
	l.mount()
	l.expectMount("after the broker")
	expectSentBack(l)
	l.same("the group's backlog", l.rows("groups/billing/orders/consume"),
		l.matching(func(e *ledgerEntry) bool { return e.Topic == "orders" && e.offset >= from[e.queue()] }))
	for id := range 3 {
		from[ledgerQueue{"orders", id}] = l.next[ledgerQueue{"orders", id}]
	}
	for _, topic := range l.topics() {
		l.write(assorted(topic, "third", 1, 8)...)
	}
	for _, topic := range append(dropped, "theirs") {
		l.removeTopic(topic)
	}
	l.expireInMount()
	l.expectMount("before the second broker")
	l.awaitSaved("billing", inOrders(from))
	l.awaitListed()
	endMount()

	l.start("store", tinyFiles...)
	l.expectBroker("billing", from)
	l.expectFound(l.of("orders")[len(l.of("orders"))-3])
	l.send(assorted("orders", "fourth", 3, 3)...)
	l.kill()
	l.mount()
	l.expectMount("after the second broker")
	l.s.unmount("mnt")
}

// firstMount fills a new store, and returns where the group billing stands.
func firstMount(l *ledger) map[ledgerQueue]int64 {
	l.mount()
	l.s.bash(`cd mnt/topics; mkdir orders lapsed lapsed-remade purged ours remade doomed redone shifted bounced`)
	l.write(slices.Concat(assorted("lapsed", "first", 1, 13), assorted("lapsed-remade", "first", 1, 13), assorted("orders", "first", 3, 240))...)
	for _, topic := range []string{"purged", "ours", "remade", "doomed", "redone"} {
		l.write(assorted(topic, "first", 2, 8)...)
	}
	l.write(slices.Concat(assorted("shifted", "first", 1, 3), assorted("bounced", "first", 1, 4))...)
	l.s.unmount("mnt") // so that a kill finds some messages in a checkpoint and some after it
	l.mount()
	l.write(assorted("orders", "late", 3, 6)...)
	l.s.bash(`echo '一行 plain' > mnt/topics/orders/queues/1/append`)
	l.noteMounted(outgoing{Topic: "orders", Queue: 1, Body: []byte("一行 plain")})
	l.dropFile("orders", "报告.bin")

	l.removeTopic("ours")
	l.removeTopic("remade")
	l.s.bash(`mkdir mnt/topics/remade`)
	l.write(assorted("remade", "anew", 2, 3)...)
	l.s.bash(`mkdir -p mnt/groups/billing/{orders,purged}; printf '0 50\n1 61\n' > mnt/groups/billing/orders/offset
		rm mnt/topics/purged/queues/0/messages`)
	l.drop(func(e *ledgerEntry) bool { return e.queue() == ledgerQueue{"purged", 0} })
	l.expireInMount()
	l.expectMount("before the broker")
	from := map[ledgerQueue]int64{{"orders", 0}: 50, {"orders", 1}: 61}
	l.awaitSaved("billing", from)
	l.awaitSaved("billing", map[ledgerQueue]int64{{"purged", 0}: 4})
	l.awaitListed()
	return from
}

// brokersTurn changes the store through a broker, and returns where the group billing stands.
func brokersTurn(l *ledger) map[ledgerQueue]int64 {
	for _, topic := range []string{"doomed", "redone", "shifted", "lapsed-remade"} {
		l.deleteInBroker(topic)
	}
	from := map[ledgerQueue]int64{}
	for q, next := range l.next {
		from[q] = next
	}
	l.awaitSaved("billing", inOrders(from))
	for _, topic := range []string{"redone", "shifted", "lapsed-remade", "theirs"} {
		l.createTopic(topic, 2)
	}
	l.send(slices.Concat(assorted("orders", "second", 3, 80), assorted("lapsed", "second", 1, 2), assorted("purged", "second", 2, 2),
		assorted("redone", "second", 1, 6), assorted("lapsed-remade", "second", 1, 2), assorted("theirs", "second", 2, 4))...)
	l.send(outgoing{Topic: "shifted", Queue: 1, Body: []byte("in a queue that the old topic never used")})

	l.consume(consuming{Group: "dead", Topic: "bounced", SendBack: -1})
	l.consume(consuming{Group: "again", Topic: "bounced", SendBack: 1})
	l.eventually("the retries are due", func() bool {
		return slices.Contains(strings.Fields(l.tryAdmin("topicStatus", "-t", "%RETRY%again")), "4")
	})
	l.expireInBroker()
	return from
}

// expectSentBack reads the broker's copies of records that mqfs wrote, which inherit a checksum that no longer fits.
func expectSentBack(l *ledger) {
	l.t.Helper()
	for _, topic := range sentBackTopics {
		if !slices.EqualFunc(l.rows("topics/"+topic+"/messages"), l.of("bounced"), func(got, want *ledgerEntry) bool {
			return slices.Equal(got.Body, want.Body) && slices.Equal(got.Keys, want.Keys)
		}) {
			l.t.Errorf("%s differs from the messages that were sent back", topic)
		}
	}
}

func TestRocketMQStoreIsWrittenBetweenItsBrokersRuns(t *testing.T) {
	eachRocketMQ(t, func(_ *testing.T, s *sandbox, r *rocketMQ) {
		l := newLedger(r)
		for turn, end := range []func(){r.stop, r.kill} {
			l.start("store", tinyFiles...)
			label := fmt.Sprint("turn", turn)
			l.expectBroker(label, nil)
			doomed, redone := "doomed-"+label, "redone-"+label
			for _, topic := range []string{"orders", doomed, redone} {
				l.createTopic(topic, 2)
				l.send(assorted(topic, label, 2, 70)...)
			}
			l.deleteInBroker(doomed)
			l.deleteInBroker(redone)
			l.createTopic(redone, 2)
			l.send(assorted(redone, "anew", 1, 3)...)
			end()

			l.mount("--writable")
			l.expectMount(label)
			l.write(slices.Concat(assorted("orders", "ours", 2, 70), assorted(redone, "ours", 2, 4))...)
			l.expireInMount()
			l.expectMount(label + ", written")
			s.unmount("mnt")
		}
	})
}

func TestRocketMQVerifiesOurChecksums(t *testing.T) {
	t.Parallel()
	s := newSandbox(t)
	l := newLedger(newRocketMQ(t, s, "5"))
	l.configure("store", tinyFiles...)
	l.mount()
	s.bash(`mkdir mnt/topics/orders`)
	l.write(assorted("orders", "sealed", 3, 100)...)
	l.dropFile("orders", "file")
	// Such a property has the checksum fenced off with empty pairs.
	s.bash(`echo '{"body":"relayed","properties":{"RETRY_TOPIC":"t"}}' > mnt/json/topics/orders/queues/0/append`)
	l.noteMounted(outgoing{Topic: "orders", Body: []byte("relayed")})
	s.bash(`echo '{"body":"last","tag":"spoilt"}' > mnt/json/topics/orders/queues/0/append`)
	s.unmount("mnt")

	// The broker rebuilds its queues from what it accepts. Only the whole-record checksum covers the last one's tag.
	s.bash(`rm -r store/{consumequeue,index,checkpoint}; touch store/abort; LC_ALL=C sed -i s/spoilt/spoiLt/ store/commitlog/*`)
	l.start("store", append(tinyFiles, "enabledAppendPropCRC=true", "forceVerifyPropCRC=true")...)
	l.expectBroker("g", nil)
	l.send(assorted("orders", "theirs", 3, 8)...)
	l.kill()
	l.mount()
	l.expectMount("after the broker")
	s.unmount("mnt")
}
