package integration

import (
	"bufio"
	"bytes"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

var (
	jobDisk = flag.Int("job-queue.disk", 48, "the MB of TestAJobQueueOutgrowsItsDisk's image; the full size is 2000")
	jobLoad = flag.Int("job-queue.load", 60, "the MB of bodies that go through it; the full size is 20000")
	jobSize = flag.Int("job-queue.size", 1000, "the bytes of each job")
	jobKeys = flag.Bool("job-queue.keys", true, "give each job a key")
)

// jobLine is the line of job n, whose body starts with its number.
func jobLine(dst []byte, n int, padding []byte) []byte {
	if !*jobKeys {
		return append(append(fmt.Appendf(dst, "%012d", n), padding...), '\n')
	}
	return append(append(fmt.Appendf(dst, `{"keys":["job-%d"],"body":"%012[1]d`, n), padding...), "\"}\n"...)
}

// An audit topic that is kept for ever has a message in every segment, so only freeing within segments lets the jobs through.
// The producer knows nothing of the disk. It only stays within a tenth of its size of the consumer.
func TestAJobQueueOutgrowsItsDisk(t *testing.T) {
	s := newImageSandbox(t, fmt.Sprint(*jobDisk, "MB"))
	s.extraTime = time.Duration(*jobLoad) * time.Second / 10
	disk, jobs := int64(*jobDisk)*1e6, *jobLoad*1e6 / *jobSize
	conf := ""
	if *jobDisk < 1000 { // the Index's slots and a queue file would take most of it
		conf = "maxHashSlotNum=50000\nmaxIndexNum=200000\nmappedFileSizeConsumeQueue=200000\n"
	}
	s.must(writeText(s.path("broker.conf"), conf+"cleanFileForciblyEnable=false\n"))
	s.mount("--config", "broker.conf", "--store", "disk/store", "--retention", "forever", "--queues", "1", "mnt")
	s.bash(`cd mnt; mkdir -p topics/{jobs,audit} groups/workers/jobs
		echo unacknowledged > topics/jobs/settings/keep; echo forever > topics/audit/settings/retention`)

	var consumed, peak atomic.Int64
	var failed atomic.Bool
	var audits int
	var running sync.WaitGroup
	run := func(part func() error) {
		running.Go(func() {
			if err := part(); err != nil && !failed.Swap(true) {
				t.Errorf("after %d of %d jobs: %v", consumed.Load(), jobs, err)
			}
		})
	}
	going := func() bool { return !failed.Load() && consumed.Load() < int64(jobs) }
	began := time.Now()
	run(func() error {
		return produceJobs(s, jobs, func(n int) bool {
			for going() && (int64(n)-consumed.Load())*int64(*jobSize+150) > disk/10 {
				time.Sleep(time.Millisecond)
			}
			return going()
		})
	})
	run(func() error { return consumeJobs(s, &consumed, going) })
	run(func() error {
		for ; going(); time.Sleep(20 * time.Millisecond) {
			peak.Store(max(peak.Load(), usedBytes(s.path("disk"))))
			if time.Since(began) >= time.Duration(audits)*time.Second {
				if err := writeText(s.path(fmt.Sprint("mnt/topics/audit/keys/audit-", audits)), fmt.Sprintln(audits)); err != nil {
					return err
				}
				audits++
			}
		}
		return nil
	})
	running.Wait()
	if t.Failed() {
		t.Fatal(s.bash(`cat mnt/errors mnt/status; df disk; du -d2 disk/store`))
	}
	t.Logf("%d jobs took %v, and at most %d MB of the disk; the worker's %s", jobs, time.Since(began).Round(time.Millisecond), peak.Load()/1e6,
		strings.Join(strings.Fields(s.bash(`grep RssAnon /proc/$1/status`, strconv.Itoa(s.worker("mnt")))), " "))

	s.bash(`seq 0 $(($1 - 1)) > want; cmp want mnt/topics/audit/messages
		sed 's|^|mnt/topics/audit/keys/audit-|' want | xargs cat | cmp want -; cmp /dev/null mnt/errors`, strconv.Itoa(audits))
	s.unmount("mnt")
	s.bash(`mqfs check --store disk/store`)
	t.Logf("left, in KiB:\n%s", s.bash(`cd disk/store; du -s commitlog consumequeue index mqfs`))
}

func usedBytes(path string) int64 {
	var stat unix.Statfs_t
	_ = unix.Statfs(path, &stat) // it is only for the log
	return int64(stat.Blocks-stat.Bfree) * stat.Bsize
}

// produceJobs writes as cat would, and asks before each write whether to go on.
func produceJobs(s *sandbox, jobs int, ready func(n int) bool) error {
	name := "mnt/topics/jobs/append"
	if *jobKeys {
		name = "mnt/json/topics/jobs/append"
	}
	file, err := os.OpenFile(s.path(name), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	var lines []byte
	padding := bytes.Repeat([]byte{'.'}, *jobSize-12)
	for n := 0; n < jobs && err == nil && ready(n); {
		for lines = lines[:0]; n < jobs && len(lines) < 128<<10; n++ {
			lines = jobLine(lines, n, padding)
		}
		_, err = file.Write(lines)
	}
	return errors.Join(err, file.Close())
}

// consumeJobs acknowledges each job by reading past it, and checks their order.
func consumeJobs(s *sandbox, consumed *atomic.Int64, going func() bool) error {
	lines := bufio.NewReaderSize(nil, max(128<<10, 2**jobSize))
	for ; going(); time.Sleep(time.Millisecond) {
		file, err := os.Open(s.path("mnt/groups/workers/jobs/consume"))
		if err != nil {
			return err
		}
		for lines.Reset(file); err == nil; {
			var line []byte
			if line, err = lines.ReadSlice('\n'); len(line) == 0 {
				continue
			}
			if n, _ := strconv.ParseInt(string(line[:min(12, len(line))]), 10, 64); n != consumed.Add(1)-1 || len(line) != *jobSize+1 {
				err = errors.Join(fmt.Errorf("the consumer got %d bytes that start with %.20q", len(line), line), err)
			}
		}
		if closeErr := file.Close(); err != io.EOF || closeErr != nil { //nolint:errorlint // a wrapped EOF is a bad line
			return errors.Join(err, closeErr)
		}
	}
	return nil
}
