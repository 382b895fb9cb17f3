package integration

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	gocmp "github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"mqfs/internal/samples"
	"mqfs/layout"
)

// wantedFiles is what names below mnt should read as.
type wantedFiles map[string][]byte

func (w wantedFiles) addLine(name string, body []byte) {
	w[name] = append(append(w[name], bytes.TrimSuffix(body, []byte("\n"))...), '\n')
}

func (w wantedFiles) check(t *testing.T, s *sandbox) {
	t.Helper()
	for name, body := range w {
		if got, err := os.ReadFile(s.path("mnt/" + name)); err != nil || !bytes.Equal(got, body) {
			t.Fatalf("%s: read %d bytes (%v) that differ from RocketMQ's %d", name, len(got), err, len(body))
		}
	}
}

func sampleQueue(m samples.Message) string {
	return fmt.Sprintf("topics/%s/queues/%d/", m.Topic, m.Queue)
}

// expectMessages compares every queue, and some single messages, with what RocketMQ served.
func expectMessages(t *testing.T, s *sandbox, store samples.Store) {
	t.Helper()
	want := wantedFiles{}
	for i, m := range store.Messages {
		want.addLine(sampleQueue(m)+"messages", m.Body)
		if i%20 == 0 {
			want[fmt.Sprint(sampleQueue(m), "at/", m.Offset)] = m.Body
		}
		if i%20 == 0 && m.BatchSize == 0 {
			want["ids/"+m.ID] = m.Body
		}
	}
	want.check(t, s)
}

// expectLookups finds every message by its offset, ids, keys and tag. It tries one in every so many of those names.
func expectLookups(t *testing.T, s *sandbox, store samples.Store, every int) {
	t.Helper()
	asName := strings.NewReplacer("/", "%2F", "..", "%2E%2E").Replace
	want := wantedFiles{}
	for _, m := range slices.SortedStableFunc(slices.Values(store.Messages), func(a, b samples.Message) int { return cmp.Compare(a.LogOffset, b.LogOffset) }) {
		topic := "topics/" + m.Topic + "/"
		want.addLine(topic+"messages", m.Body)
		want[fmt.Sprint(sampleQueue(m), "at/", m.Offset)] = m.Body
		if m.BatchSize > 1 {
			want.addLine("ids/"+m.ID, m.Body)
		} else {
			want["ids/"+m.ID] = m.Body
		}
		if _, older := want["ids/"+m.UniqueKey]; m.UniqueKey != "" && !older {
			want["ids/"+m.UniqueKey] = m.Body
		}
		for _, key := range slices.Compact(slices.Sorted(slices.Values(m.Keys))) {
			want.addLine(topic+"keys/"+asName(key), m.Body)
			want.addLine("keys/"+asName(key), m.Body)
		}
		if m.Tag != "" {
			want.addLine(topic+"tags/"+asName(m.Tag), m.Body)
		}
	}
	for i, name := range slices.Sorted(maps.Keys(want)) {
		if i%every != 0 {
			delete(want, name)
		}
	}
	want.check(t, s)
}

// expectFields compares all that json/ gives with what RocketMQ served, and so finds any message too many.
func expectFields(t *testing.T, s *sandbox, store samples.Store) {
	t.Helper()
	var got []samples.Message
	for line := range strings.Lines(s.bash(`cat mnt/json/topics/*/queues/*/messages`)) {
		var row struct {
			samples.Message
			BornAt    time.Time `json:"born"`
			StoredAt  time.Time `json:"stored"`
			StoreHost string    `json:"store_host"`
			Text      string    `json:"body"`
		}
		if err := json.Unmarshal([]byte(line), &row); err != nil {
			t.Fatalf("%.200s: %v", line, err)
		}
		m := row.Message
		if id, _ := layout.ParseID(m.ID); id.Host.String() != row.StoreHost {
			t.Fatalf("%s has the store host %s", m.ID, row.StoreHost)
		}
		m.Born, m.Stored, m.Body = row.BornAt.UnixMilli(), row.StoredAt.UnixMilli(), append(m.Body, row.Text...)
		m.UniqueKey = m.Properties[layout.PropUniqueKey]
		got = append(got, m)
	}
	slices.SortStableFunc(got, func(a, b samples.Message) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Queue, b.Queue))
	})
	if len(got) != len(store.Messages) {
		t.Fatalf("json/ has %d messages, want %d", len(got), len(store.Messages))
	}
	for i, want := range store.Messages {
		want.Properties, want.BatchIndex, want.BatchSize = maps.Clone(want.Properties), 0, 0
		for _, name := range []string{layout.PropKeys, layout.PropTags, layout.PropChecksum} {
			delete(want.Properties, name)
		}
		whole := gocmp.Comparer(bytes.Equal) // far quicker than byte by byte
		if len(want.Body)+len(got[i].Body) == 0 {
			want.Body, got[i].Body = nil, nil
		}
		if diff := gocmp.Diff(want, got[i], whole, gocmp.FilterPath(notBody, cmpopts.EquateEmpty())); diff != "" {
			t.Fatalf("json/ differs from what RocketMQ served:\n%.2000s", diff)
		}
	}
}

func notBody(p gocmp.Path) bool { return p.String() != "Body" }

// expectGroups works out each group's offsets and lag from consumerOffset.json.
func expectGroups(t *testing.T, s *sandbox, store samples.Store) {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(store.Dir, "config", "consumerOffset.json"))
	if err != nil {
		t.Fatal(err)
	}
	var file struct {
		OffsetTable map[string]map[int32]layout.QueueOffset
	}
	if err := json.Unmarshal(regexp.MustCompile(`([{,])(\d+):`).ReplaceAll(text, []byte(`$1"$2":`)), &file); err != nil || len(file.OffsetTable) == 0 {
		t.Fatalf("%d subscriptions, %v", len(file.OffsetTable), err)
	}
	var dirs []string
	for name, offsets := range file.OffsetTable {
		topic, group, _ := strings.Cut(name, "@")
		dir := "mnt/groups/" + group + "/" + topic
		dirs = append(dirs, dir)
		lag, stands := 0, map[int32]layout.QueueOffset{}
		for _, m := range slices.Backward(store.Messages) {
			if m.Topic != topic {
				continue
			}
			if m.Offset >= offsets[m.Queue] {
				lag, stands[m.Queue] = lag+1, m.Offset
			} else if _, unread := stands[m.Queue]; !unread {
				stands[m.Queue] = m.Offset + 1
			}
		}
		retries := 0 // which count in lag, but only a Java consumer would get
		for _, m := range store.Messages {
			if m.Topic == "%RETRY%"+group && m.Offset >= file.OffsetTable[m.Topic+"@"+group][m.Queue] {
				retries++
			}
		}
		want := fmt.Sprintf("%d\n%d\n", lag+retries, lag)
		for _, queue := range slices.Sorted(maps.Keys(stands)) {
			want += fmt.Sprintln(queue, stands[queue])
		}
		if got := s.bash(`cd "$1"; cat lag; ls pending | wc -l; cat offset`, dir); got != want {
			t.Errorf("%s: lag, pending and offset are\n%s\nwant\n%s", dir, got, want)
		}
	}
	slices.Sort(dirs)
	if got := strings.Fields(s.bash(`ls -d mnt/groups/*/*`)); !slices.Equal(got, dirs) {
		t.Errorf("the subscriptions are %q, want %q", got, dirs)
	}
}
