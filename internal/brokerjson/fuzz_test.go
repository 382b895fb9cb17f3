package brokerjson

import (
	"maps"
	"testing"
	"time"

	"mqfs/internal/vfs"
	"mqfs/internal/vfs/memfs"
)

// Whatever loads can be saved, and then loads the same.
func FuzzLoad(f *testing.F) {
	f.Add(`{"offsetTable":{"t@g":{0:12,1:7}},"topicConfigTable":{"t":{"readQueueNums":4}}}`)
	f.Fuzz(func(t *testing.T, text string) {
		disk := memfs.New()
		check := func(err error) {
			if err != nil {
				t.Fatal(err)
			}
		}
		for _, name := range []string{topicsFile.name, offsetsFile.name} {
			check(vfs.ReplaceFile(disk, "/"+name, []byte(text)))
		}
		if topics, err := LoadTopics(disk, "/"); err == nil {
			check(topics.Save(disk, "/", time.Time{}))
			again, err := LoadTopics(disk, "/")
			if check(err); !maps.Equal(again.Queues, topics.Queues) {
				t.Fatalf("%v became %v", topics.Queues, again.Queues)
			}
		}
		if offsets, err := LoadOffsets(disk, "/"); err == nil {
			check(offsets.Save(disk, "/", time.Time{}))
			again, err := LoadOffsets(disk, "/")
			if check(err); !maps.EqualFunc(again.Table, offsets.Table, maps.Equal) {
				t.Fatalf("%v became %v", offsets.Table, again.Table)
			}
		}
	})
}
