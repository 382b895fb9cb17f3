//go:build rocketmq

package integration

import (
	"bytes"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
)

var (
	benchStoreMB  = flag.Int("store-mb", 1000, "the megabytes in BenchmarkBrokerMount's smaller store; the larger has ten times as many")
	benchMessages = flag.Int("messages", 1_000_000, "how many 100-byte messages BenchmarkBrokerGrep searches")
)

// usualSizes undoes the harness's small files.
var usualSizes = []string{
	"mappedFileSizeCommitLog=1073741824", "mappedFileSizeConsumeQueue=6000000",
	"maxHashSlotNum=5000000", "maxIndexNum=20000000", "maxMessageSize=4194304",
}

func benchEachRocketMQ(b *testing.B, bench func(b *testing.B, s *sandbox, r *rocketMQ)) {
	b.Setenv("_JAVA_OPTIONS", "-XX:TieredStopAtLevel=4") // the tests trade the peer's speed for a quick start
	for _, version := range rocketMQVersions {
		b.Run("v"+version, func(b *testing.B) {
			s := newSandbox(b)
			bench(b, s, newRocketMQ(b, s, version))
		})
	}
}

// flood sends count numbered messages of a size, each with a key, in batches that go round a topic's queues.
func flood(r *rocketMQ, topic string, queues, count, size int) {
	r.createTopic(topic, queues)
	perBatch := min(1000, 1<<20/size)
	for from := 0; from < count; from += perBatch {
		batch := make([]outgoing, min(perBatch, count-from))
		for i := range batch {
			key := fmt.Sprint("order-", from+i)
			body := append([]byte(key), bytes.Repeat([]byte{'.'}, size-len(key))...)
			batch[i] = outgoing{Topic: topic, Queue: from / perBatch % queues, Body: body, Keys: []string{key}}
		}
		r.produceWith(producing{Messages: batch, Batch: true})
	}
}

// BenchmarkBrokerDelay measures from the Java client's acknowledgement until a reader of the mount has the message.
// The client's clock has whole milliseconds, and a message that shows before its acknowledgement counts as 0.
func BenchmarkBrokerDelay(b *testing.B) {
	benchEachRocketMQ(b, func(b *testing.B, s *sandbox, r *rocketMQ) {
		r.start("store", usualSizes...)
		r.createTopic("orders", 1)
		s.mount("--read-only", "mnt")
		file, err := os.Open(s.path("mnt/topics/orders/messages"))
		r.check(err)
		defer func() { _ = file.Close() }()
		messages := slices.Repeat([]outgoing{{Topic: "orders", Body: []byte("two teas")}}, 2000)
		var delays []int64
		for b.Loop() {
			arrivals := make(chan int64, len(messages))
			go noteArrivals(file, arrivals)
			for _, ack := range r.produceWith(producing{Messages: messages, PauseMillis: 3}) {
				shown, ok := <-arrivals
				if !ok {
					b.Fatalf("the mount did not show the message at offset %d", ack.Offset)
				}
				delays = append(delays, max(shown-ack.AckedMillis, 0))
			}
		}
		slices.Sort(delays)
		b.ReportMetric(0, "ns/op")
		b.ReportMetric(float64(delays[len(delays)/2]), "median-ms")
		b.ReportMetric(float64(delays[len(delays)*99/100]), "p99-ms")
		b.ReportMetric(float64(delays[len(delays)-1]), "max-ms")
	})
}

// noteArrivals polls a file, and sends the time of each new line, for as many as the channel holds.
func noteArrivals(file io.Reader, arrivals chan<- int64) {
	defer close(arrivals)
	buffer := make([]byte, 64<<10)
	for left := cap(arrivals); left > 0; time.Sleep(time.Millisecond) {
		n, err := file.Read(buffer)
		if err != nil && err != io.EOF {
			return
		}
		for range min(bytes.Count(buffer[:n], []byte("\n")), left) {
			arrivals <- time.Now().UnixMilli()
			left--
		}
	}
}

// BenchmarkBrokerMount times mounting and ls -lR on a store that RocketMQ wrote, against one a tenth of its size.
func BenchmarkBrokerMount(b *testing.B) {
	const size = 4000
	s := newSandbox(b)
	r := newRocketMQ(b, s, "4")
	stores := []struct {
		name     string
		messages int
		took     time.Duration
	}{{name: "small", messages: *benchStoreMB * 1e6 / size}, {name: "large", messages: *benchStoreMB * 1e7 / size}}
	for _, store := range stores {
		runJava(r, "testdata/FillStore.java", s.path(store.name), fmt.Sprint(store.messages), fmt.Sprint(size))
	}
	for b.Loop() {
		for i, store := range stores {
			start := time.Now()
			s.mount("--store", store.name, "mnt")
			s.bash(`ls -lR mnt/topics > /dev/null`)
			stores[i].took += time.Since(start)
			if held := s.bash(`awk '!/^#/ { n += $4 } END { print n }' mnt/topics/*/status`); held != fmt.Sprintln(store.messages) {
				b.Fatalf("the %s store shows %s messages of %d", store.name, held, store.messages)
			}
			s.unmount("mnt")
		}
	}
	b.ReportMetric(float64(stores[1].took)/float64(b.N), "ns/op")
	b.ReportMetric(float64(stores[0].took)/float64(b.N), "small-ns/op")
	b.ReportMetric(float64(stores[1].took)/float64(stores[0].took), "x-small")
}

// runJava runs a source file with the options and jars of the cluster's driver.
func runJava(r *rocketMQ, source string, args ...string) {
	r.admin("topicList") // by its answer, the run script has become that JVM
	line, err := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", r.driver.Process.Pid))
	r.check(err)
	words := strings.Split(string(line), "\x00")
	cmd := exec.Command(words[0], slices.Concat(words[1:slices.Index(words, "Driver")], []string{source}, args)...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if output, err := cmd.CombinedOutput(); err != nil {
		r.t.Fatalf("%s: %v\n%s", source, err, output)
	}
}

// BenchmarkBrokerGrep times grep in a fresh mount of a running broker's store against mqadmin printMsg | grep.
func BenchmarkBrokerGrep(b *testing.B) {
	benchEachRocketMQ(b, func(b *testing.B, s *sandbox, r *rocketMQ) {
		r.start("store", usualSizes...)
		flood(r, "orders", 4, *benchMessages, 100)
		const pattern = `777\.\.`
		want := fmt.Sprintln((*benchMessages + 222) / 1000)
		r.eventually("the broker has dispatched every message", func() bool {
			total := 0
			for _, queue := range adminRows(r.admin("topicStatus", "-t", "orders"), "broker-a") {
				total += number(r, queue[3])
			}
			return total == *benchMessages
		})
		var ours, theirs time.Duration
		for b.Loop() {
			s.mount("--read-only", "mnt")
			start := time.Now()
			found := s.bash(`grep -r "$1" mnt/topics/orders | wc -l`, pattern)
			ours += time.Since(start)
			s.unmount("mnt")

			mqadmin := r.command("mqadmin", "printMsg", "-t", "orders")
			peer := exec.Command("sh", append([]string{"-c", `"$@" | grep "$0" | wc -l`, pattern}, mqadmin.Args...)...)
			peer.Env = mqadmin.Env
			start = time.Now()
			printed, err := peer.Output()
			theirs += time.Since(start)
			if err != nil || found != want || string(printed) != want {
				b.Fatalf("want %s matches; the mount has %q and mqadmin %q (%v)", strings.TrimSpace(want), found, printed, err)
			}
		}
		b.ReportMetric(float64(ours)/float64(b.N), "ns/op")
		b.ReportMetric(float64(theirs)/float64(b.N), "mqadmin-ns/op")
		b.ReportMetric(float64(theirs)/float64(ours), "x-faster")
	})
}
