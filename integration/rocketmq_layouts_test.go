//go:build rocketmq

package integration

import (
	"fmt"
	"testing"
)

// eachLayout runs a test with a name server and a client of version 5, which has every layout.
func eachLayout(t *testing.T, test func(r *rocketMQ)) {
	t.Parallel()
	test(newRocketMQ(t, newSandbox(t), "5"))
}

var lightQueuesOn = []string{"enableLmq=true", "enableMultiDispatch=true"}

// sendLight sends two messages to light queues, and expects the mounts to show them after so many earlier pairs.
func (l *liveStore) sendLight(earlier int) {
	light := func(body, queues string) outgoing {
		return outgoing{Topic: "mqtt", Body: []byte(body), Keys: []string{body}, Properties: map[string]string{"INNER_MULTI_DISPATCH": queues}}
	}
	first, second := fmt.Sprint("first-", earlier), fmt.Sprint("second-", earlier)
	l.produce(light(first, "%LMQ%all"), light(second, "%LMQ%all,%LMQ%one"))
	l.shows(fmt.Sprintf("cat topics/%%LMQ%%all/queues/0/at/%d.. topics/%%LMQ%%one/{queues/0/at/%d..,keys/%s}", 2*earlier, earlier, second),
		first+"\n"+second+"\n"+second+"\n"+second+"\n")
}

func TestMountsFollowRocksDBQueues(t *testing.T) {
	eachLayout(t, func(r *rocketMQ) {
		l := newLiveStore(r, append(lightQueuesOn, "storeType=defaultRocksDB")...)
		l.shows(`grep -c 'derived from the log' status`, "1\n")
		l.createTopic("orders", 2) // as a queue with no messages does not show
		l.send("orders", 300, 3900)
		l.sendLight(0)
		l.addMount("late")
		l.send("orders", 20, 0)
		l.sendLight(1)
		l.agree()

		l.admin("deleteTopic", "-c", "DefaultCluster", "-t", "orders")
		l.createTopic("orders", 2)
		delete(l.bodies, "orders")
		l.send("orders", 14, 0)
		l.s.bash(`mqfs reload early`)
		l.agree()
		expectSaid(t, l.s.bash(`mqfs check`), `is sound: 18 sound messages`)
	})
}

// One broker has light queues, gets a batch queue while it is followed, and is then upgraded to DLedger.
func TestMountsFollowLightQueuesBatchesAndDLedger(t *testing.T) {
	eachLayout(t, func(r *rocketMQ) {
		l := newLiveStore(r, lightQueuesOn...)
		l.send("orders", 20, 0)
		l.sendLight(0)
		l.sendLight(1)
		l.consume(consuming{Group: "billing", Topic: "orders", Limit: 3})
		l.shows(`grep -c derived status; cat groups/billing/orders/lag`, "0\n14\n")

		l.admin("updateTopic", "-b", l.address, "-t", "packed", "-r", "1", "-w", "1", "-a", "+queue.type=BatchCQ")
		l.awaitRoute("packed")
		var batch sent
		for _, round := range []string{"1", "2"} {
			batch = l.produceWith(producing{Batch: true, Messages: []outgoing{
				{Topic: "packed", Body: []byte("tea" + round), Keys: []string{"drink"}, Tag: "new"},
				{Topic: "packed", Body: []byte("cake" + round), Keys: []string{"food"}, Tag: "paid"},
			}})[0]
			l.shows(`grep -c derived status; tail -n 1 topics/packed/keys/food`, "1\ncake"+round+"\n")
		}
		l.shows(`cat topics/packed/{messages,tags/new} keys/food ids/`+batch.UniqKey, "tea1\ncake1\ntea2\ncake2\ntea1\ntea2\ncake1\ncake2\ntea2\ncake2\n")
		l.sendLight(2)
		l.agree()

		l.admin("deleteTopic", "-c", "DefaultCluster", "-t", "packed")
		l.stop()
		l.s.bash(`rm -rf store/batchconsumequeue`)
		l.start("store", "enableDLegerCommitLog=true", "dLegerGroup=broker-a", "dLegerSelfId=n0", fmt.Sprint("dLegerPeers=n0-127.0.0.1:", l.port+9))
		l.eventually("the broker leads", func() bool { return len(adminRows(l.tryAdmin("topicStatus", "-t", "orders"), "broker-a")) > 0 })
		l.shows(`grep -c '^failure: .*upgraded to DLedger; run mqfs reload' status`, "1\n")
		l.s.bash(`mqfs reload early`)
		l.send("orders", 300, 3900)
		l.agree()
		expectSaid(t, l.s.bash(`ls store/{commitlog,dledger-n0/data}; mqfs check`), `(?s)commitlog:\n0{20}\n.*data:\n0+1048576\n0+2097152\n.*is sound: 326 sound messages`)
	})
}
