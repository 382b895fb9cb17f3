//go:build rocketmq

package integration

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"mqfs/backend"
	"mqfs/cluster"
	"mqfs/layout"
)

// prints runs code in a directory of the sandbox, and compares the words that it prints.
func (c *testCluster) prints(dir, code, want string) {
	c.t.Helper()
	if got := strings.Join(strings.Fields(c.s.bash(`cd "$1"; { `+code+`; } 2>&1 || { echo failed; tail -n 3 errors; }`, dir)), " "); got != want {
		c.t.Errorf("in %s, %s\n got %.600s\nwant %.600s", dir, code, got, want)
	}
}

// numbers is what seq prints, as words.
func numbers(from, to int) string {
	var words []string
	for n := from; n <= to; n++ {
		words = append(words, fmt.Sprint(n))
	}
	return strings.Join(words, " ")
}

func TestClusterFindsTheFirstEntryOfAnIndexFile(t *testing.T) {
	eachDefaultClusterAlone(t, func(t *testing.T, s *sandbox, c *testCluster) {
		c.createTopicOn("rolled", 2, "broker-a")
		c.mount("mnt")
		newestFile := func() layout.IndexHeader {
			s.bash(`cat mnt/topics/rolled/messages`) // which waits for the Index too
			header := s.bash(`files=("$1"/*); head -c 40 "${files[-1]}"`, c.file("broker-a/store/index"))
			return layout.ParseIndexHeader([]byte(header))
		}
		s.bash(`echo '{"body":"a","keys":["k"]}' > mnt/json/topics/rolled/append`)
		var id string
		c.eventually("a message is the first of an Index file", func() bool { // the broker may write one of its own meanwhile
			id += "A"
			for left := defaultIndexEntries - newestFile().Next; left > 0; left = defaultIndexEntries - newestFile().Next {
				s.bash(`jq -nc --argjson n "$1" '{body: "filler", keys: [range(1; $n) | tostring], properties: {UNIQ_KEY: "FILLER"}}' > mnt/json/topics/rolled/append`,
					fmt.Sprint(left))
			}
			// The pauses make the entry's time 3 s late, and so later than those of the messages that follow it.
			at := s.bash(`cd mnt/json/topics/rolled
				line='{"body":"%s","properties":{"UNIQ_KEY":"'$1'"}}\n'
				sleep 3; printf "$line" first > queues/broker-a.1/append
				sleep 1.2; printf "$line" $(seq 100) > queues/broker-a.0/append
				jq -j 'select(.body == "first" and .properties.UNIQ_KEY == $id) | .commitlog_offset' --arg id "$1" queues/broker-a.1/messages`, id)
			return at == fmt.Sprint(newestFile().FirstOffset)
		})
		c.prints("mnt", `cat ids/`+id, "first")
	})
}

func TestClusterFindsKeysInRocksDB(t *testing.T) {
	eachDefaultClusterAlone(t, func(t *testing.T, s *sandbox, c *testCluster) {
		c.startOtherCluster()
		c.createTopicOn("rocks", 2, "broker-x")
		c.createTopicOn("unindexed", 1, "broker-x")
		const key = "ada@example.org" // the Index separates its fields with @
		var receipts []sent
		for round, batch := range []bool{false, true, false} {
			request := producing{Batch: batch}
			for n := range 100 {
				request.Messages = append(request.Messages, outgoing{
					Topic: "rocks", Broker: "broker-x", Queue: round % 2, Body: fmt.Append(nil, 100*round+n), Keys: []string{key, fmt.Sprint("own-", 100*round+n)},
				})
			}
			receipts = append(receipts, c.produceWith(request)...)
		}
		setIndex := func(on string) {
			c.admin("updateBrokerConfig", "-b", c.addressOf("broker-x"), "-k", "messageIndexEnable", "-v", on)
		}
		setIndex("false")
		c.produce(outgoing{Topic: "unindexed", Broker: "broker-x", Body: []byte("before"), Keys: []string{"early"}})
		c.mount("--cluster", "OtherCluster", "off")
		s.bash(`until [[ $(cat off/topics/unindexed/messages) ]]; do sleep 0.1; done`)
		c.prints("off", `! cat topics/rocks/keys/own-7 2> /dev/null; grep -o -m 1 messageIndexEnable=false errors`, "messageIndexEnable=false")
		setIndex("true")

		c.mount("--cluster", "OtherCluster", "mnt")
		c.prints("mnt", `cat topics/rocks/keys/`+key, numbers(0, 299))
		c.prints("mnt", `cat keys/own-7 ids/`+receipts[150].UniqKey+`; [[ ! -e topics/rocks/keys/ada ]]`, "7 150")
		c.prints("mnt", `echo after > topics/unindexed/keys/early; cat topics/unindexed/keys/early`, "before after")
		// The Index lags behind the queues, and what is read at once must not.
		c.prints("mnt", `for n in 1 2 3; do seq ${n}00 ${n}99 > topics/rocks/keys/lines; wc -l < topics/rocks/keys/lines; done`, "100 200 300")
		c.prints("mnt", `cat topics/rocks/keys/lines`, numbers(100, 399))

		b, err := cluster.Open(t.Context(), cluster.Options{NameServers: c.nameServers(), Timeout: 30 * time.Second})
		c.check(err)
		defer func() { c.check(b.Close()) }()
		s.bash(`echo '{"body":"a","properties":{"UNIQ_KEY":"DRAFT"}}' > mnt/json/topics/rocks/append; cat mnt/topics/rocks/messages`)
		for id, want := range map[string]bool{"DRAFT": true, "UNSENT": false} {
			if found, err := b.HasKey(t.Context(), backend.KeyQuery{Topic: "rocks", Keys: []string{id}, Unique: true}); found != want || err != nil {
				t.Errorf("the search for %s gives %t and %v", id, found, err)
			}
		}
		before, _ := b.Traffic().Out.Totals()
		ids, err := b.Find(t.Context(), backend.KeyQuery{Topic: "rocks", Keys: []string{key}}, nil)
		if after, _ := b.Traffic().Out.Totals(); len(ids) != 300 || err != nil || after-before > 3000 {
			t.Errorf("%d matches took %d records, and gave %v", len(ids), after-before, err)
		}
	})
}

func TestClusterFindsMessagesThatWait(t *testing.T) {
	eachCluster(t, func(_ *testing.T, _ *sandbox, c *testCluster) { c.checkWaiting(false) })
}

func TestClusterFindsMessagesInTheTimer(t *testing.T) {
	eachDefaultCluster(t, func(_ *testing.T, _ *sandbox, c *testCluster) { c.checkWaiting(true) })
}

func TestClusterFindsTheRetryOfAPopConsumer(t *testing.T) {
	eachDefaultCluster(t, func(t *testing.T, s *sandbox, c *testCluster) {
		c.createTopicOn("revived", 1, "broker-a")
		c.mount("mnt")
		s.bash(`echo a > mnt/topics/revived/keys/revived; mkdir mnt/groups/reviver`)
		const await = `until [[ $(jq -r .topic mnt/json/keys/revived | xargs) == "$1" ]]; do sleep 0.2; done`
		c.pop("reviver", "revived", time.Second)
		s.bash(await, "revived %RETRY%reviver_revived")
		c.pop("reviver", "revived", time.Hour)
		s.bash(await, "revived")
	})
}

// checkWaiting sends messages whose body and key say what becomes of them, and looks for them on the cluster and in the broker's store.
func (c *testCluster) checkWaiting(timer bool) {
	const longestLevel = 18
	c.createTopicOn("waits", 1, "broker-a")
	c.createTopicOn("retries", 1, "broker-a")
	ids := map[string]sent{}
	send := func(name string, m outgoing) {
		m.Body, m.Keys = []byte(name), []string{name}
		ids[name] = c.produce(m)[0]
	}
	send("rolled-back", outgoing{Topic: "waits", Transaction: "rollback"})
	send("committed", outgoing{Topic: "waits", Transaction: "commit"})
	send("was-delayed", outgoing{Topic: "waits", DelayLevel: 1})
	send("is-delayed", outgoing{Topic: "waits", DelayLevel: longestLevel})
	arrived, waiting := []string{"committed", "was-delayed"}, map[string]string{"is-delayed": layout.ScheduleTopic}
	if timer {
		send("was-timed", outgoing{Topic: "waits", Properties: map[string]string{"TIMER_DELAY_SEC": "2"}})
		send("is-timed", outgoing{Topic: "waits", Properties: map[string]string{"TIMER_DELAY_SEC": "3600"}})
		arrived, waiting["is-timed"] = append(arrived, "was-timed"), layout.TimerTopic
	}
	send("retried", outgoing{Topic: "retries"})
	c.s.bash(`chmod o+x . ..`)
	c.mount("--group", "4000", "mnt")
	c.eventually("the message can be consumed", func() bool {
		return len(c.consume(consuming{Group: "slow", Topic: "retries", SendBack: longestLevel})) > 0
	})
	c.consume(consuming{Group: "quick", Topic: "retries", SendBack: 1})
	c.s.bash(`cd mnt; until [[ ! -e keys/rolled-back && $(wc -l < topics/waits/messages) == $1 && $(cat topics/%RETRY%quick/messages) ]]; do sleep 0.2; done`,
		fmt.Sprint(len(arrived)))
	send("open", outgoing{Topic: "waits", Transaction: "open"})
	waiting["open"] = layout.HalfTopic
	c.s.bash(`until [[ -e mnt/keys/open ]]; do sleep 0.1; done`)

	// On a slow machine, the broker may give up on the open transaction.
	const where = `jq -r '.topic | sub("TRANS_CHECK_MAX_TIME_TOPIC"; "` + layout.HalfTopic + `")' `
	c.s.mount("--store", c.file("broker-a/store"), "files")
	for name, topic := range waiting {
		id := ids[name].UniqKey
		for _, dir := range []string{"mnt", "files"} { // each check of the open transaction makes another copy
			c.prints(dir, fmt.Sprintf(`cat json/keys/%s json/ids/%s | tee "$HOME/found" | `+where+`| uniq
				jq -r '.body + " " + .properties.REAL_TOPIC' "$HOME/found" | uniq; [[ ! -e topics/waits/keys/%[1]s ]]`, name, id), topic+" "+name+" waits")
		}
	}
	c.prints("mnt", `cat keys/is-delayed ids/`+ids["is-delayed"].ID, "is-delayed is-delayed")
	for _, name := range arrived {
		c.prints("mnt", where+`json/keys/`+name, "waits")
		for _, dir := range []string{"mnt", "files"} {
			c.prints(dir, fmt.Sprintf(`cat topics/waits/keys/%s; `+where+`json/ids/%s`, name, ids[name].UniqKey), name+" waits")
		}
	}
	c.prints("mnt", `ls topics/waits/keys/rolled-back ids/`+ids["rolled-back"].UniqKey+` 2> /dev/null | wc -l || true`, "0")

	const retries = `jq -r 'if .topic == "` + layout.ScheduleTopic + `" then "for:" + .properties.REAL_TOPIC else .topic end' json/keys/retried`
	c.prints("files", retries, "retries for:%RETRY%slow for:%RETRY%quick %RETRY%quick")
	c.prints("mnt", retries+`; cat topics/retries/keys/retried`, "retries for:%RETRY%slow %RETRY%quick retried")
	c.consume(consuming{Group: "quick", Topic: "%RETRY%quick"})
	c.eventually("the retry that is done has gone", func() bool { return c.s.bash(`cd mnt; `+retries) == "retries\nfor:%RETRY%slow\n" })

	if os.Getuid() == 0 {
		const asMember = `setpriv --reuid 4001 --regid 4000 --clear-groups cat keys/is-delayed keys/retried 2> /dev/null || true`
		c.prints("mnt", asMember, "is-delayed retried retried")
		c.prints("mnt", `chmod 700 topics/{waits,retries}; `+asMember, "")
	}
	c.prints("mnt", `rm -r topics/waits; ls keys/{committed,was-delayed} 2> /dev/null || true`, "")
}

func TestClusterReadsACompactedTopic(t *testing.T) {
	eachDefaultCluster(t, func(t *testing.T, s *sandbox, c *testCluster) {
		c.createCompacted("thinned")
		c.mount("mnt")
		s.mount(append(c.flags(), "--exact-sizes", "exact")...)
		const queue = "topics/thinned/queues/broker-a.0"
		// A message without a key leaves a hole at once, here at both ends.
		c.produceKeyed("thinned", "", "old", "kept", "", "old", "")
		s.bash(`until [[ -e mnt/$1/at/4 ]]; do sleep 0.1; done`, queue)
		for _, dir := range []string{"mnt", "exact"} {
			c.prints(dir, `cat topics/thinned/messages `+queue+`/{messages,at/0..3,at/5..}; [[ ! -e `+queue+`/at/3 ]]`, "1 2 4 1 2 4 1 2")
		}
		c.prints("mnt", `ls "ids/$(jq -r .id json/`+queue+`/at/1)" 2> /dev/null || true`, "")

		// The broker compacts all its files but the last, which starts past message 600. Both open files have shown one that then goes.
		c.prints(".", `queue=mnt/`+queue+`
			exec 3< $queue/messages; cat <&3 > /dev/null
			tail -n +1 -s 0.1 -f $queue/messages > followed & trap "kill -9 $!" EXIT; disown
			until [[ -s followed ]]; do sleep 0.1; done
			kill -STOP $!; until [[ $(cut -d ' ' -f 3 /proc/$!/stat) == T ]]; do sleep 0.1; done
			seq 6 1005 > mnt/topics/thinned/keys/busy
			until [[ ! -e $queue/at/600 ]]; do sleep 0.1; done
			kill -CONT $!; echo last > mnt/topics/thinned/keys/last
			until grep -q last followed; do kill -0 $!; sleep 0.1; done
			perl -e 'sysseek STDIN, 0, 0; sysread STDIN, $_, 2 or $_ = "$!"; print' <&3 | sed 's/^1$/Stale file handle/'`, "Stale file handle")
		var want []string
		for _, m := range c.consume(consuming{Group: "thinned-java", Topic: "thinned", FromMinimum: true}) {
			want = append(want, string(m.Body))
		}
		all, busy := strings.Join(want, " "), strings.Join(want[2:len(want)-1], " ")
		for _, dir := range []string{"mnt", "exact"} {
			c.prints(dir, `cat topics/thinned/messages`, all)
			c.prints(dir, `cat `+queue+`/messages`, all)
			c.prints(dir, `cat topics/thinned/at/1h`, all)
			c.prints(dir, `cat `+queue+`/at/0..300 topics/thinned/keys/old; tail -n 2 `+queue+`/messages`, "2 4 4 1005 last")
		}
		c.prints("mnt", `cat topics/thinned/keys/busy`, busy)
		c.prints("exact", `stat -c %s `+queue+`/messages`, fmt.Sprint(len(all)+1))
		c.prints(".", `cat followed`, "1 "+all)
		c.prints("mnt", `tail -n 1 topics/thinned/status | cut -f 2-4`, fmt.Sprint("2 1007 ", len(want)))
	})
}

// Such a user may not ask whether the topic is compacted.
func TestClusterCompactedTopicIsReadByAUserWhoMayOnlySubscribe(t *testing.T) {
	eachGuardedCluster(t, func(t *testing.T, s *sandbox, c *testCluster) {
		if c.version == "4" {
			t.Skip("version 4 does not compact")
		}
		c.createCompacted("holes")
		c.produceKeyed("holes", "", "a", "", "b", "")
		s.mount(append(c.flags(), "--credentials", c.file("reader.credentials"), "mnt")...)
		s.bash(`until [[ -e mnt/topics/holes/queues/broker-a.0/at/3 ]]; do sleep 0.1; done`)
		c.prints("mnt", `cat topics/holes/{messages,keys/a}; tail -n 1 topics/holes/status | cut -f 2-4`, "1 3 1 1 4 2")
	})
}

func (c *testCluster) createCompacted(topic string) {
	c.admin("updateTopic", "-b", c.addressOf("broker-a"), "-t", topic, "-r", "1", "-w", "1", "-a", "+cleanup.policy=COMPACTION")
	c.awaitRouteTo(topic, "broker-a")
}

// produceKeyed numbers its messages from 0. It sends a batch, as only there does a compacted topic take one without a key.
func (c *testCluster) produceKeyed(topic string, keys ...string) {
	request := producing{Batch: true}
	for n, key := range keys {
		request.Messages = append(request.Messages, outgoing{Topic: topic, Body: fmt.Append(nil, n), Keys: strings.Fields(key)})
	}
	c.produceWith(request)
}
