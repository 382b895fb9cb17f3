package brokerjson

import (
	"errors"
	"io/fs"
	"maps"
	"math/rand/v2"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/google/go-cmp/cmp"

	"mqfs/internal/samples"
	"mqfs/internal/vfs"
	"mqfs/internal/vfs/memfs"
)

const (
	file   = "/topics.json"
	backup = file + ".bak"
	good   = `{"topicConfigTable":{"a":{"readQueueNums":2,"writeQueueNums":1}}}`
)

var now = time.UnixMilli(1234)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func diskWith(files map[string]string) *memfs.FS {
	disk := memfs.New()
	for path, text := range files {
		must(0, vfs.ReplaceFile(disk, path, []byte(text)))
	}
	return disk
}

func canonical(text []byte) string {
	v := jsontext.Value(text).Clone()
	must(0, v.Canonicalize())
	return string(v)
}

func TestSamplesSurviveASave(t *testing.T) {
	samples.Each(t, func(t *testing.T, s samples.Store) {
		disk, dir := vfs.OS{}, s.Dir+"/config"
		before := must(LoadTopics(disk, dir))
		if before.Ours || before.Queues["orders"] == 0 || before.Queues["audit"] != 2 {
			t.Fatalf("%v, ours: %v", before.Queues, before.Ours)
		}
		must(0, must(LoadTopics(disk, dir)).Save(disk, dir, now))
		after := must(LoadTopics(disk, dir))
		for name, want := range before.top {
			if diff := cmp.Diff(canonical(want), canonical(after.top[name])); (diff != "") != (name == versionField) {
				t.Errorf("%s: %s", name, diff)
			}
		}
		var offsets struct {
			Table map[string]map[int]int64 `json:"offsetTable"`
		}
		must(0, json.Unmarshal(QuoteKeys(must(vfs.ReadFile(disk, dir+"/consumerOffset.json"))), &offsets))
		if !after.Ours || len(offsets.Table["orders@billing"]) == 0 {
			t.Fatalf("ours: %v; offsets: %v", after.Ours, offsets.Table)
		}
	})
}

func TestSaveChangesOnlyWhatItMust(t *testing.T) {
	old := "\uFEFF{\r\n" + `"other":{0:-1, -2 :"\"3:"},"dataVersion":{"counter":7,"stateVersion":1},"topicConfigTable":{
		"same":{"readQueueNums":4,"writeQueueNums":0,"perm":4},"grown":{"readQueueNums":1,"writeQueueNums":2,"x":[1]},"gone":{}}}`
	disk := diskWith(map[string]string{file: old})
	topics := must(LoadTopics(disk, "/"))
	if want := map[string]int{"same": 4, "grown": 2, "gone": 16}; !maps.Equal(topics.Queues, want) {
		t.Fatal(topics.Queues)
	}
	topics.Queues = map[string]int{"same": 4, "grown": 3, "new": 16}
	must(0, topics.Save(disk, "/", now))
	want := `{"writtenByMqfs":true,"other":{"0":-1,"-2":"\"3:"},"dataVersion":{"counter":8,"stateVersion":1,"timestamp":1234},"topicConfigTable":{
		"same":{"readQueueNums":4,"writeQueueNums":0,"perm":4},"grown":{"readQueueNums":3,"writeQueueNums":3,"x":[1],"topicName":"grown"},
		"new":{"order":false,"perm":6,"readQueueNums":16,"writeQueueNums":16,"topicFilterType":"SINGLE_TAG","topicName":"new","topicSysFlag":0}}}`
	if diff := cmp.Diff(canonical([]byte(want)), canonical(must(vfs.ReadFile(disk, file)))); diff != "" {
		t.Fatal(diff)
	}
	if got := string(must(vfs.ReadFile(disk, backup))); got != old {
		t.Fatalf("the backup is %q", got)
	}
}

func TestBadFileGivesWayToItsBackup(t *testing.T) {
	if _, err := LoadTopics(memfs.New(), "/config"); !errors.Is(err, fs.ErrNotExist) {
		t.Fatalf("no files give %v", err)
	}
	for _, bad := range []string{"", "\x00\x00", "null", "{}", `"\`, good[:30], strings.Replace(good, "2", `"2"`, 1)} {
		for _, files := range []map[string]string{{file: bad}, {backup: bad}, {file: bad, backup: bad}} {
			if _, err := LoadTopics(diskWith(files), "/"); err == nil || errors.Is(err, fs.ErrNotExist) || !strings.Contains(err.Error(), file) {
				t.Errorf("%q gives %v", files, err)
			}
		}
		disk := diskWith(map[string]string{file: bad, backup: good})
		topics := must(LoadTopics(disk, "/"))
		must(0, topics.Save(disk, "/", now))
		if got := string(must(vfs.ReadFile(disk, backup))); got != good || topics.Queues["a"] != 2 {
			t.Errorf("beside %q the backup becomes %q", bad, got)
		}
	}
}

func TestSaveSurvivesAFaultOrCrashAtEachCall(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 1))
	for failAt, calls := 1, 1; failAt <= calls; failAt++ {
		disk := memfs.New()
		topics := &Topics{Queues: map[string]int{"a": 1}}
		must(0, topics.Save(disk, "/config", now))
		survivor := func() int { return must(LoadTopics(disk.Crash(rng), "/config")).Queues["a"] }
		disk.SetFault(func(op memfs.Op) error {
			if calls = op.N; survivor() == 0 {
				t.Fatalf("a crash at %+v loses the topic", op)
			}
			return map[int]error{failAt: syscall.EIO}[op.N]
		})
		topics.Queues["a"] = 2
		if err := topics.Save(disk, "/config", now); err == nil && survivor() != 2 {
			t.Fatalf("with call %d failing, a save that succeeded is lost", failAt)
		}
	}
}

func FuzzQuoteKeys(f *testing.F) {
	f.Add([]byte(`{"a\\":[1,-2e-3],"4:":{"5":"\"6:"}}`))
	f.Fuzz(func(t *testing.T, text []byte) {
		if got := QuoteKeys(text); jsontext.Value(text).IsValid() && string(got) != string(text) {
			t.Fatalf("%s became %s", text, got)
		}
	})
}
