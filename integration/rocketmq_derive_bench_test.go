//go:build rocketmq

package integration

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

// BenchmarkBrokerDerive mounts one log of RocketMQ's three ways: with its queue files, for the first time without them,
// and again from the cache. Each starts with the log out of the page cache, as does the peer, a plain read of that log.
func BenchmarkBrokerDerive(b *testing.B) {
	for _, size := range []int{100, 1024} {
		b.Run(fmt.Sprint(size, "B"), func(b *testing.B) {
			s := newSandbox(b)
			r := newRocketMQ(b, s, "4")
			const overhead = 120 // a record's header, topic and key
			messages := *benchStoreMB * 1e6 / (size + overhead)
			runJava(r, "testdata/FillStore.java", s.path("store"), fmt.Sprint(messages), fmt.Sprint(size))
			for _, without := range []string{"consumequeue", "consumequeue index"} {
				b.Run("without "+strings.ReplaceAll(without, " ", " and "), func(b *testing.B) { benchDerive(b, r, messages, without) })
			}
		})
	}
}

func benchDerive(b *testing.B, r *rocketMQ, messages int, without string) {
	s := r.s
	var logBytes, peakKiB int
	evict := func() {
		s.bash(`sync; for f in store/commitlog/*; do dd if="$f" iflag=nocache count=0 status=none; done`)
	}
	mount := func() time.Duration {
		evict()
		start := time.Now()
		s.mount("mnt")
		took := time.Since(start)
		peakKiB = max(peakKiB, number(r, s.bash(`awk '/^VmHWM/ { printf "%d", $2 }' "/proc/$1/status"`, fmt.Sprint(s.worker("mnt")))))
		if held := s.bash(`awk '!/^#/ { n += $4 } END { print n }' mnt/topics/*/status; wc -l < mnt/keys/order-7`); held != fmt.Sprint(messages, "\n1\n") {
			b.Fatalf("the store shows %s messages of %d", held, messages)
		}
		logBytes = number(r, strings.TrimSpace(s.bash(`sed -n 's/^log: .* to //p' mnt/status`)))
		s.unmount("mnt")
		return took
	}
	var read, ordinary, first, second time.Duration
	for b.Loop() {
		evict()
		start := time.Now()
		s.bash(`left=$1; for f in store/commitlog/*; do ((left <= 0)) || dd if="$f" of=/dev/null bs=256K iflag=count_bytes count="$left" status=none; left=$((left - (1 << 30))); done`, fmt.Sprint(*benchStoreMB*1e6))
		read += time.Since(start)
		ordinary += mount()
		s.bash(`rm -rf .cache; mkdir -p aside; cd store; mv $1 ../aside`, without)
		first += mount()
		second += mount()
		s.bash(`mv aside/* store`)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(logBytes*b.N)/1e6/first.Seconds(), "MB/s")
	b.ReportMetric(float64(read)/float64(first), "x-dd")
	b.ReportMetric(float64(peakKiB)/1024, "peak-MiB")
	b.ReportMetric(second.Seconds()*1000/float64(b.N), "second-ms")
	b.ReportMetric(float64(second)/float64(ordinary), "second-x-ordinary")
}
