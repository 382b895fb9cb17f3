package integration

import (
	"bufio"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"testing"
	"time"
)

var backlog = flag.Int("backlog", 10_000_000, "the larger backlog of BenchmarkGroupBacklog")

// BenchmarkGroupBacklog compares listing pending/ and acknowledging at a large backlog with the same at 10,000.
func BenchmarkGroupBacklog(b *testing.B) {
	const listed, removed = 10_000, 200
	s := newSandbox(b)
	s.mount("mnt")
	s.bash(`mkdir -p mnt/topics/{0,1} mnt/groups/g/{0,1}; seq $1 > mnt/topics/0/append; seq $2 > mnt/topics/1/append`,
		fmt.Sprint(listed), fmt.Sprint(*backlog))
	var listing, acknowledging [2]time.Duration
	for b.Loop() {
		for topic := range 2 {
			dir := s.path(fmt.Sprintf("mnt/groups/g/%d/pending", topic)) + "/"
			start := time.Now()
			entries, err := os.ReadDir(dir)
			listing[topic] += time.Since(start)
			if err != nil || len(entries) != listed {
				b.Fatalf("listed %d: %v", len(entries), err)
			}
			start = time.Now()
			for i := range removed {
				if err := os.Remove(dir + entries[2*i].Name()); err != nil {
					b.Fatal(err)
				}
			}
			acknowledging[topic] += time.Since(start)
			s.bash(`seq $1 > mnt/topics/$2/append`, fmt.Sprint(removed), fmt.Sprint(topic))
		}
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(listing[1].Seconds()*1e3/float64(b.N), "list-ms")
	b.ReportMetric(float64(listing[1])/float64(listing[0]), "list-x-small")
	b.ReportMetric(acknowledging[1].Seconds()*1e6/float64(b.N*removed), "ack-µs")
	b.ReportMetric(float64(acknowledging[1])/float64(acknowledging[0]), "ack-x-small")
}

// BenchmarkFollow times a line from its write to its arrival through cat follow, and through cat of a pipe.
func BenchmarkFollow(b *testing.B) {
	s := newSandbox(b)
	s.mount("mnt")
	s.bash(`mkdir -p mnt/topics/t mnt/groups/g/t; mkfifo pipe`)
	routes := []func() time.Duration{s.relay(b, "mnt/topics/t/append", "mnt/groups/g/t/follow"), s.relay(b, "pipe", "pipe")}
	var took [2][]time.Duration
	for b.Loop() {
		for i, send := range routes {
			time.Sleep(time.Millisecond) // the reader must be waiting again
			took[i] = append(took[i], send())
		}
	}
	slices.Sort(took[0])
	slices.Sort(took[1])
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(took[0][b.N/2].Seconds()*1e3, "median-ms")
	b.ReportMetric(took[0][b.N*99/100].Seconds()*1e3, "p99-ms")
	b.ReportMetric(float64(took[0][b.N/2])/float64(took[1][b.N/2]), "x-pipe")
}

// relay starts cat on one file, and returns a timed round trip of a line written to another.
func (s *sandbox) relay(b *testing.B, in, out string) func() time.Duration {
	check := func(err error) {
		if err != nil {
			b.Fatal(err)
		}
	}
	cat := exec.Command("cat", s.path(out))
	output, err := cat.StdoutPipe()
	check(err)
	check(cat.Start())
	input, err := os.OpenFile(s.path(in), os.O_WRONLY, 0)
	b.Cleanup(func() { _, _, _ = cat.Process.Kill(), cat.Wait(), input.Close() })
	check(err)
	lines := bufio.NewReader(output)
	return func() time.Duration {
		start := time.Now()
		_, err := input.WriteString("ping\n")
		check(err)
		_, err = lines.ReadString('\n')
		check(err)
		return time.Since(start)
	}
}
