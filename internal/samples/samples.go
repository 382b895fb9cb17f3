// Package samples gives tests the stores that real RocketMQ wrote, with the messages that it served from them.
// The archives lie in ../shared/rocketmq-stores, beside the repository. Where they are absent a test
// is skipped, or fails if CI is "true".
package samples

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/go-json-experiment/json"

	"mqfs/layout"
)

// The names of the stores. RocketMQ 4.9.8 wrote all but the last.
const (
	Basic    = "basic"
	Unusual  = "unusual" // compressed bodies, IPv6, odd keys, transactions, a delayed message
	Expired  = "expired" // cleaned twice, with filler entries
	Crashed  = "crashed" // queues and index lag, and the last record is torn
	Unusual5 = "unusual-5.3.3"
)

// The stores in layouts that mqfs only reads, which RocketMQ 5 wrote. Their Facts have only a MessageCount.
const (
	RocksDB     = "rocksdb"
	DLedger     = "dledger"
	Batch       = "batch"
	LightQueues = "light-queues" // it lists no messages, so it is for UnpackFiles
)

// Names lists the stores in the usual layout.
var Names = []string{Basic, Unusual, Expired, Crashed, Unusual5}

// Facts are the sizes that a store was made with, and what it holds.
type Facts struct {
	SegmentSize, QueueFileSize int64
	Index                      layout.IndexShape
	LogStart, LogEnd           layout.LogOffset
	MessageCount               int
}

var facts = map[string]Facts{
	Basic:    {131072, 2000, layout.IndexShape{Slots: 101, Entries: 1500}, 0, 531845, 2000},
	Unusual:  {65536, 1000, layout.IndexShape{Slots: 13, Entries: 600}, 0, 198484, 638},
	Expired:  {65536, 2000, layout.IndexShape{Slots: 53, Entries: 700}, 327680, 552465, 844},
	Crashed:  {65536, 2000, layout.IndexShape{Slots: 101, Entries: 1200}, 0, 468430, 1760},
	Unusual5: {65536, 1000, layout.IndexShape{Slots: 13, Entries: 600}, 0, 228295, 641},
	RocksDB:  {MessageCount: 1500},
	DLedger:  {MessageCount: 1500},
	Batch:    {MessageCount: 1203},
}

// Store is a private copy of a sample, whose files are all newly modified.
type Store struct {
	Facts
	Name     string
	Dir      string    // the store's root
	Conf     string    // the path of its broker.conf
	Messages []Message // by topic, queue and offset
}

// Message is a message as RocketMQ decoded it.
type Message struct {
	Topic      string             `json:"topic"`
	Queue      int32              `json:"queue"`
	Offset     layout.QueueOffset `json:"offset"`
	LogOffset  layout.LogOffset   `json:"commitlog_offset"`
	Size       int32              `json:"size"`
	ID         string             `json:"id"`
	UniqueKey  string             `json:"uniq_key"`
	Keys       []string           `json:"keys"`
	Tag        string             `json:"tag"`
	Properties map[string]string  `json:"properties"`
	Born       int64              `json:"born_ms"`
	Stored     int64              `json:"stored_ms"`
	Body       []byte             `json:"body_base64"` // inflated
	// BatchIndex is the place of a message among the BatchSize in its record, if that is a batch.
	BatchIndex int `json:"batch_index"`
	BatchSize  int `json:"batch_size"`
}

// Each runs a subtest on a copy of each store.
func Each(t *testing.T, test func(t *testing.T, s Store)) {
	t.Helper()
	for _, name := range Names {
		t.Run(name, func(t *testing.T) { test(t, Unpack(t, name)) })
	}
}

// UnpackFiles copies a store into a directory that lasts as long as the test, and returns the store's root.
func UnpackFiles(t testing.TB, name string) string {
	t.Helper()
	archives := filepath.Join(repository(t), "..", "shared", "rocketmq-stores")
	if _, err := os.Stat(archives); err != nil {
		if os.Getenv("CI") == "true" {
			t.Fatalf("CI needs the sample stores: %v", err)
		}
		t.Skipf("the sample stores are absent: %v", err)
	}
	dir := t.TempDir()
	if err := extract(filepath.Join(archives, name+".tar.gz"), dir); err != nil {
		t.Fatal(err)
	}
	return filepath.Join(dir, "store")
}

// Unpack is UnpackFiles for a store whose messages are listed.
func Unpack(t testing.TB, name string) Store {
	t.Helper()
	dir := filepath.Dir(UnpackFiles(t, name))
	s := Store{Facts: facts[name], Name: name, Dir: filepath.Join(dir, "store"), Conf: filepath.Join(dir, "broker.conf")}
	expected, err := os.ReadFile(filepath.Join(dir, "expected.jsonl"))
	if err != nil {
		t.Fatal(err)
	}
	for line := range bytes.Lines(expected) {
		var m Message
		if err := json.Unmarshal(line, &m, json.RejectUnknownMembers(true)); err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		s.Messages = append(s.Messages, m)
	}
	if len(s.Messages) != s.MessageCount {
		t.Fatalf("%s lists %d messages, want %d", name, len(s.Messages), s.MessageCount)
	}
	return s
}

// packageDir is where go test starts, noted before a test can leave it.
var packageDir, _ = os.Getwd()

func repository(t testing.TB) string {
	t.Helper()
	for dir := packageDir; ; dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return dir
		}
		if dir == filepath.Dir(dir) {
			t.Fatalf("there is no go.mod above %s; run the test with go test", packageDir)
		}
	}
}

func extract(archive, dir string) error {
	packed, err := os.ReadFile(archive)
	if err != nil {
		return err
	}
	unzipped, err := gzip.NewReader(bytes.NewReader(packed))
	if err != nil {
		return err
	}
	for files := tar.NewReader(unzipped); ; {
		header, err := files.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			err = extractOne(header, files, dir)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", archive, err)
		}
	}
}

func extractOne(header *tar.Header, contents io.Reader, dir string) error {
	if !filepath.IsLocal(header.Name) {
		return tar.ErrInsecurePath
	}
	path := filepath.Join(dir, header.Name)
	if header.Typeflag == tar.TypeDir {
		return os.MkdirAll(path, 0o755)
	}
	data, err := io.ReadAll(contents)
	if err != nil {
		return err
	}
	return os.WriteFile(path, data, 0o644)
}
