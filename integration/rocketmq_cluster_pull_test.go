//go:build rocketmq

package integration

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

func TestClusterIsReadWhole(t *testing.T) {
	eachCluster(t, func(t *testing.T, s *sandbox, c *testCluster) {
		c.createTopicOn("pulled", 2, "broker-a", "broker-b")
		var receipts []sent
		n := 0
		send := func(broker string, queue, count, size int) {
			request := producing{Batch: true}
			for range count {
				request.Messages = append(request.Messages, outgoing{
					Topic: "pulled", Broker: broker, Queue: queue, Body: fmt.Appendf(nil, "%-*d", size, n),
					Tag: map[bool]string{true: "rare", false: "usual"}[n%997 == 0], Keys: []string{fmt.Sprint("third-", n%3), fmt.Sprint("own-", n)},
				})
				n++
			}
			receipts = append(receipts, c.produceWith(request)...)
		}
		for round := range 4 { // a batch has one store time, and more of each key than a broker lists
			send("broker-a", round%2, 400, 10)
			send("broker-b", 0, 300, 10)
			send("broker-b", 0, 12, 60_000) // past the cap on a pull's bytes
		}
		s.mount(append(c.flags(), "mnt")...)

		all := c.consume(consuming{Group: "pulled-java", Topic: "pulled"})
		slices.SortStableFunc(all, func(a, b received) int {
			if a.StoredMillis != b.StoredMillis {
				return int(a.StoredMillis - b.StoredMillis)
			}
			return strings.Compare(fmt.Sprint(a.Broker, a.Queue), fmt.Sprint(b.Broker, b.Queue))
		})
		if len(all) != n {
			t.Fatalf("the Java client read %d of %d", len(all), n)
		}
		expect := func(path string, wanted func(received) bool) {
			t.Helper()
			var want []string
			for _, m := range all {
				if wanted(m) {
					want = append(want, strings.TrimSpace(string(m.Body)))
				}
			}
			if diff := cmp.Diff(want, slices.Collect(strings.FieldsSeq(s.bash(`cat "mnt/$1"`, path)))); diff != "" {
				t.Errorf("%s:\n%.1000s", path, diff)
			}
		}
		expect("topics/pulled/messages", func(received) bool { return true })
		expect("topics/pulled/queues/broker-b.1/messages", func(received) bool { return false })
		expect("topics/pulled/queues/broker-b.0/at/290..700", func(m received) bool { return m.Broker == "broker-b" && m.Offset >= 290 && m.Offset <= 700 })
		for _, tag := range []string{"rare", "usual"} {
			expect("topics/pulled/tags/"+tag, func(m received) bool { return m.Properties["TAGS"] == tag })
		}
		for _, path := range []string{"topics/pulled/keys/third-1", "keys/third-2", "keys/own-7"} {
			key := path[strings.LastIndex(path, "/")+1:]
			expect(path, func(m received) bool { return slices.Contains(strings.Fields(m.Properties["KEYS"]), key) })
		}
		middle := all[n/2].StoredMillis
		for _, millis := range []int64{all[0].StoredMillis - 1, middle - 1, middle, middle + 1, all[n-1].StoredMillis + 1} {
			at := time.UnixMilli(millis).UTC().Format("2006-01-02T15:04:05.000Z")
			expect("topics/pulled/at/"+at+"..", func(m received) bool { return m.StoredMillis >= millis })
			expect("topics/pulled/at/.."+at, func(m received) bool { return m.StoredMillis < millis })
		}
		if got := s.bash(`cat "mnt/ids/$1" "mnt/ids/$2"`, receipts[5].ID, receipts[450].UniqKey); !slices.Equal(strings.Fields(got), []string{"5", "450"}) {
			t.Errorf("two ids give %q", got)
		}
		s.bash(`[[ ! -e mnt/topics/pulled/keys/absent && ! -e mnt/ids/$1 ]]`, receipts[0].ID[:16]+"00000FFFFFFFFFFF")
		// Version 5 notes where each pull ended, in a table after that of the committed offsets.
		s.bash(`! sed -s '/"pullOffsetTable"/,$d' "$@" | grep pulled@TOOLS`, c.file("broker-a/store/config/consumerOffset.json"), c.file("broker-b/store/config/consumerOffset.json"))
	})
}

func TestClusterReadsFollowWritesAndDeletions(t *testing.T) {
	eachCluster(t, func(t *testing.T, s *sandbox, c *testCluster) {
		c.mount("mnt")
		s.mount(append(c.flags(), "other")...)
		s.bash(`
			mkdir mnt/topics/renewed
			for i in 1 2 3; do
				seq "${i}0000" "${i}3000" | tee -a want > mnt/topics/renewed/keys/k
				cmp want other/topics/renewed/messages
			done
			cmp want other/topics/renewed/keys/k
			id=$(head -n 1 mnt/json/topics/renewed/messages | grep -oP '"id":"\K\w+')
			[[ $(cat "mnt/ids/$id") == 10000 ]]
			rm -r mnt/topics/renewed
			mkdir mnt/topics/renewed
			[[ ! -e mnt/topics/renewed/keys/k && ! -e mnt/ids/$id ]]
			echo new > mnt/topics/renewed/keys/k
			[[ $(cat mnt/topics/renewed/keys/k mnt/topics/renewed/messages) == $'new\nnew' ]]`)
	})
}

func TestClusterIsReadByAUserWhoMayOnlySubscribe(t *testing.T) {
	eachGuardedCluster(t, func(t *testing.T, s *sandbox, c *testCluster) {
		c.mount("operator")
		id := s.bash(`
			cd operator/json/topics
			mkdir subscribed
			echo '{"body":"tea","keys":["k"],"tag":"hot"}' > subscribed/append
			grep -oP '"id":"\K\w+' subscribed/keys/k | tr -d '\n'`)
		s.mount(append(c.flags(), "--credentials", c.file("reader.credentials"), "mnt")...)
		if got := s.bash(`cd mnt/topics/subscribed; cat messages at/1h tags/hot keys/k "../../ids/$1" || cat ../../errors`, id); got != "tea\ntea\ntea\ntea\ntea" {
			t.Errorf("got %q", got)
		}
	})
}
