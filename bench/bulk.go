package main

import (
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"os/exec"
	"strconv"

	"github.com/go-json-experiment/json"

	"mqfs/layout"
)

const (
	bulkTopic    = "topics/bench"
	bulkMessages = bulkTopic + "/queues/0/messages"
	serverShare  = 10 // Redis and NATS take one line in so many, or a round would last minutes
)

func bulkRows() []row {
	return []row{
		{"async-100", "`cat` of 100 B lines into `append`, async", perSecond, planSmall},
		{"async-1k", "`cat` of 1 KiB lines into `append`, async", perSecond, planLarge},
		{"sync-100", "`cat` of 100 B lines into `append`, synced", mbPerSecond, planSynced(100)},
		{"sync-1k", "`cat` of 1 KiB lines into `append`, synced", mbPerSecond, planSynced(1024)},
		{"keyed", "JSON lines with a 100 B body and a key each, async", perSecond, planKeyed},
		{"unique-keys", "the same JSON lines, with `unique-keys` at 1h", perSecond, planUniqueKeys},
		{"watched", "`cat` of 100 B lines into `append`, async, with inotify watches", perSecond, planWatched},
		{"read-100", "`cat messages`, 100 B, cached", perSecond, planRead(100)},
		{"read-1k", "`cat messages`, 1 KiB, cached", perSecond, planRead(1024)},
	}
}

// A load is a bulk run's lines, in files.
type load struct {
	lines
	plain, keyed string // keyed is empty if they have no keys
	logBytes     int64  // what they last took in mqfs's log
}

func (b *bench) newLoad(size int) (l *load, err error) {
	l = &load{lines: b.bulk(size)}
	l.plain, err = b.writeFile(l.writePlain)
	return l, err
}

func planSmall(b *bench) ([]side, error) {
	l, err := b.newLoad(100)
	share := lines{l.count / serverShare, l.size}
	b.note("A bulk run is as many lines as make `--size` bytes of mqfs's log without keys: here %d.", l.count)
	b.note("RocketMQ stores them from one thread, after a warm-up. Both are timed until the last line can be read.")
	b.note("Just before mqfs, RocketMQ or `dd` is timed, as much memory as it will fill is used and freed.")
	b.note("RocketMQ's queues are written through mmap, which is faster than its default.")
	b.note("Redis (`appendfsync everysec`) and NATS (file store, pipelined acknowledgements) take the first %d.", share.count)
	return []side{
		{name: "mqfs", measure: l.catAsync},
		{name: "RocketMQ", measure: l.rocketPuts},
		l.pageCache(),
		{name: "`redis-cli --pipe`", measure: func(b *bench) (float64, error) { return b.redisPipe(share) }},
		{name: "NATS JetStream", measure: func(b *bench) (float64, error) { return b.natsPublish(share) }},
	}, err
}

func planLarge(b *bench) ([]side, error) {
	l, err := b.newLoad(1024)
	var rate float64
	return []side{
		{name: "mqfs", measure: func(b *bench) (_ float64, err error) {
			rate, err = l.catAsync(b)
			return rate, err
		}},
		{name: "RocketMQ", measure: l.rocketPuts},
		l.pageCache(),
		{name: "the same, in bytes of mqfs's log", unit: mbPerSecond, measure: func(*bench) (float64, error) {
			return rate / float64(l.count) * float64(l.logBytes) / 1e6, nil
		}},
	}, err
}

func (b *bench) newKeyedLoad() (*load, error) {
	l, err := b.newLoad(100)
	if err == nil {
		l.keyed, err = b.writeFile(l.writeKeyed)
	}
	return l, err
}

func planKeyed(b *bench) ([]side, error) {
	l, err := b.newKeyedLoad()
	b.note("RocketMQ is handed the same bodies and keys, and parses no JSON.")
	return []side{
		{name: "mqfs", measure: l.catAsync},
		{name: "RocketMQ", measure: l.rocketPuts},
	}, err
}

func planSynced(size int) func(*bench) ([]side, error) {
	return func(b *bench) ([]side, error) {
		l, err := b.newLoad(size)
		return []side{
			{name: "mqfs", measure: func(b *bench) (float64, error) {
				_, took, err := l.cat(b, "sync")
				return float64(l.stored()) / 1e6 / took, err
			}},
			{name: "`dd conv=fsync`", measure: func(b *bench) (float64, error) { return l.dd(b, "fsync") }},
		}, err
	}
}

func planRead(size int) func(*bench) ([]side, error) {
	return func(b *bench) ([]side, error) {
		l, err := b.newLoad(size)
		if err != nil {
			return nil, err
		}
		d, _, err := l.cat(b, "sync")
		if err != nil {
			return nil, err
		}
		ours := side{name: "mqfs", measure: func(b *bench) (float64, error) {
			// A daemon of its own keeps the filling out of the profile. The check warms it up.
			d, err := b.mountStore(d.store)
			if err == nil {
				err = l.check(d)
			}
			if err != nil {
				return 0, err
			}
			return l.catOut(d.path(bulkMessages))
		}}
		if err := d.stop(); err != nil || b.comparing {
			return []side{ours}, err
		}
		null, err := b.mountNull()
		if err != nil {
			return nil, err
		}
		rocketStore, _, err := l.rocketPut(b, cleanly)
		b.note("RocketMQ copies the bodies into a buffer, 1,024 to a call, and neither decodes nor verifies them.")
		return []side{
			ours,
			{name: "null FUSE", measure: func(*bench) (float64, error) { return l.catOut(null.source(l.bytes())) }},
			{name: "RocketMQ", measure: func(b *bench) (float64, error) { return l.rocketRate(b.rocketMQ("read", rocketStore)) }},
		}, err
	}
}

func (l *load) catAsync(b *bench) (float64, error) {
	_, took, err := l.cat(b, "async")
	return l.rate(took), err
}

// stored is how many bytes the records and queue entries took.
func (l *load) stored() int64 { return l.logBytes + int64(l.count)*layout.EntrySize }

// pageCache is the rate that would be reached if storing a message cost only the room for its bytes.
func (l *load) pageCache() side {
	return side{name: "`dd` of as many bytes, unsynced", measure: func(b *bench) (float64, error) {
		speed, err := l.dd(b, "notrunc")
		return l.rate(float64(l.stored()) / 1e6 / speed), err
	}}
}

// cat times cat of the lines into a new store, and checks them.
func (l *load) cat(b *bench, flush string) (d *daemon, took float64, err error) {
	return l.catAfter(b, flush, func(*daemon) error { return nil })
}

// catAfter is cat that calls prepare once the topic exists.
func (l *load) catAfter(b *bench, flush string, prepare func(*daemon) error) (d *daemon, took float64, err error) {
	if d, err = b.mount("--flush", flush); err != nil {
		return nil, 0, err
	}
	from, to := l.plain, d.path(bulkTopic, "append")
	if l.keyed != "" {
		from, to = l.keyed, d.path("json", bulkTopic, "append")
	}
	if err := os.Mkdir(d.path(bulkTopic), 0o700); err != nil {
		return nil, 0, err
	}
	// The kernel may have dropped an idle input from the page cache.
	if _, err := timed(exec.Command("cat", from)); err != nil {
		return nil, 0, err
	}
	if err := errors.Join(prepare(d), b.warmMemory(int64(l.count*(l.size+recordOverhead+layout.EntrySize)))); err != nil {
		return nil, 0, err
	}
	if took, err = timed(bash(`exec cat "$1" > "$2"`, from, to)); err != nil {
		return nil, 0, err
	}
	d.endProfile()
	return d, took, l.check(d)
}

// check reads every body back and looks up the last key. It also learns the length of the log.
func (l *load) check(d *daemon) error {
	if err := l.matchFile(d.path(bulkMessages)); err != nil {
		return err
	}
	lastPath := d.path("json", bulkTopic, "queues/0/at", strconv.Itoa(l.count-1)+"..")
	if l.keyed != "" {
		lastPath = d.path("json", bulkTopic, "keys", "key-"+strconv.Itoa(l.count-1))
	}
	var last struct {
		Start int64 `json:"commitlog_offset"`
		Size  int64 `json:"size"`
	}
	text, err := os.ReadFile(lastPath)
	if err == nil {
		err = json.Unmarshal(text, &last)
	}
	if err != nil {
		return fmt.Errorf("cannot read the last message: %w", err)
	}
	l.logBytes = last.Start + last.Size
	return nil
}

// matchFile checks that a file holds just the lines.
func (l *load) matchFile(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	sum := crc32.NewIEEE()
	n, err := io.CopyBuffer(sum, struct{ io.Reader }{file}, make([]byte, 128<<10)) // File.WriteTo would read 32 KiB
	return errors.Join(err, file.Close(), l.match(n/int64(l.size+1), sum.Sum32()))
}

// catOut is the rate at which cat reads a file of the lines' size. A pipe would slow it, so the kernel's count of
// the bytes that this process and its children have read shows that it got them all.
func (l *load) catOut(path string) (float64, error) {
	bytesRead := func() int64 {
		n, _ := strconv.ParseInt(procField("/proc/self/io", "rchar"), 10, 64)
		return n
	}
	before := bytesRead()
	took, err := timed(exec.Command("cat", path))
	if got := bytesRead() - before; err == nil && got < l.bytes() {
		err = fmt.Errorf("cat read %d bytes of %d, by /proc/self/io", got, l.bytes())
	}
	return l.rate(took), err
}

func (l *load) rocketPuts(b *bench) (float64, error) {
	_, rate, err := l.rocketPut(b, killed)
	return rate, err
}

func (l *load) rocketPut(b *bench, end ending) (store string, rate float64, err error) {
	if store, err = b.tempDir(); err != nil {
		return "", 0, err
	}
	report, err := b.rocketMQ("put", store, l.plain, strconv.Itoa(l.size), strconv.FormatBool(l.keyed != ""), string(end))
	rate, err = l.rocketRate(report, err)
	return store, rate, err
}

func (l *load) rocketRate(report rocketReport, err error) (float64, error) {
	if err != nil {
		return 0, err
	}
	return l.rate(report.Seconds), l.match(report.Messages, report.Checksum)
}
