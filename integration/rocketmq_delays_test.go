//go:build rocketmq

package integration

import "testing"

func TestRocketMQLeavesDelayedMessagesWaiting(t *testing.T) {
	eachRocketMQ(t, func(t *testing.T, s *sandbox, r *rocketMQ) {
		const await = `until grep -qx $1 mnt/topics/t/messages; do sleep 0.05; done`
		r.configure("store")
		s.mount("--config", "broker.conf", "mnt")
		s.bash(`mkdir mnt/topics/t; echo 1h > mnt/topics/t/settings/unique-keys; echo stays > mnt/topics/t/after/1h; echo cancelled > mnt/topics/t/after/1d
			rm mnt/topics/t/scheduled/*1; echo '{"body":"delivered","keys":["a"]}' > mnt/json/topics/t/after/0s; `+await, "delivered")
		s.crash("mnt") // so that only the message's mark says that it has been delivered

		r.start("store")
		r.awaitRoute("t")
		if got := r.consume(consuming{Group: "g", Topic: "t"}); len(got) != 1 || string(got[0].Body) != "delivered" {
			t.Errorf("the broker serves %v", got)
		}
		r.produce(outgoing{Topic: "t", Body: []byte("sent"), Keys: []string{"b"}})
		r.stop()

		s.mount("--config", "broker.conf", "mnt")
		got := s.bash(`echo again | tee mnt/topics/t/keys/{a,b} > /dev/null; echo last > mnt/topics/t/after/0s; `+await+`
			cat mnt/topics/t/messages mnt/topics/t/scheduled/*`, "last")
		if want := "delivered\nsent\nlast\nstays"; got != want {
			t.Errorf("after the broker, the mount has %q, want %q", got, want)
		}
	})
}
