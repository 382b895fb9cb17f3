package integration

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"
)

// BenchmarkDrop times dropping files of 1 KiB against write, fsync and rename into a plain folder on the same disk.
// The two take turns, so that both meet the same load. x-plain is the ratio of their rates.
func BenchmarkDrop(b *testing.B) {
	const round = 500
	body := bytes.Repeat([]byte("x"), 1024)
	for _, way := range []struct {
		name string
		drop func(path string) error
	}{
		{"close", func(path string) error { return os.WriteFile(path, body, 0o600) }},
		{"fsync and rename", func(path string) error { return writeAndRename(path, body) }},
	} {
		b.Run(way.name, func(b *testing.B) {
			s := newSandbox(b)
			s.mount("mnt")
			s.bash(`mkdir plain mnt/topics/t`)
			var inbox, plain time.Duration
			files := 0
			timed := func(dir string, drop func(string) error) time.Duration {
				start := time.Now()
				for i := range round {
					if err := drop(s.path(fmt.Sprint(dir, files+i))); err != nil {
						b.Fatal(err)
					}
				}
				return time.Since(start)
			}
			for b.Loop() {
				inbox += timed("mnt/topics/t/inbox/", way.drop)
				plain += timed("plain/", func(path string) error { return writeAndRename(path, body) })
				files += round
			}
			if got := strings.TrimSpace(s.bash(`wc -l < mnt/topics/t/messages`)); got != fmt.Sprint(files) {
				b.Fatalf("%d files made %s messages", files, got)
			}
			s.unmount("mnt")
			b.ReportMetric(float64(inbox)/float64(files), "ns/op")
			b.ReportMetric(float64(plain)/float64(files), "plain-ns/op")
			b.ReportMetric(float64(plain)/float64(inbox), "x-plain")
		})
	}
}

func writeAndRename(path string, body []byte) error {
	f, err := os.Create(path + ".tmp")
	if err != nil {
		return err
	}
	_, err = f.Write(body)
	if err := errors.Join(err, f.Sync(), f.Close()); err != nil {
		return err
	}
	return os.Rename(f.Name(), path)
}
