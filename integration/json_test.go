package integration

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"mqfs/internal/samples"
	"mqfs/layout"
)

// kept is what an import keeps of a message.
type kept struct {
	Queue      int32             `json:"queue"`
	Born       time.Time         `json:"born"`
	Tag        string            `json:"tag"`
	Keys       []string          `json:"keys"`
	Properties map[string]string `json:"properties"`
	Text       string            `json:"body"`
	Body       []byte            `json:"body_base64"`
}

func TestSampleTopicsAreExportedAndImported(t *testing.T) {
	t.Parallel()
	samples.Each(t, func(t *testing.T, store samples.Store) {
		t.Parallel()
		s := newSandbox(t)
		// Only a writer recovers the store that crashed.
		s.mount("--store", store.Dir, "--config", store.Conf, "--retention", "forever", "--force-clean-ratio", "off", "--writable", "from")
		s.mount("--store", "copy", "to")
		want := map[string][]kept{}
		for _, m := range store.Messages {
			properties := maps.Clone(m.Properties)
			for _, name := range []string{layout.PropKeys, layout.PropTags, layout.PropChecksum} {
				delete(properties, name)
			}
			keys := slices.DeleteFunc(m.Keys, func(key string) bool { return key == "" })
			want[m.Topic] = append(want[m.Topic], kept{m.Queue, time.UnixMilli(m.Born), m.Tag, keys, properties, "", m.Body})
		}
		for topic, messages := range want {
			short := topic[:min(len(topic), layout.MaxTopicName)] // RocketMQ 5 has longer ones
			// The shell drops the last newline, so the last message goes by way of a draft.
			s.bash(`for q in $(ls "from/topics/$1/queues"); do mkdir -p "to/topics/$2/queues/$q"; done
				printf %s "$(jq -c . "from/json/topics/$1/messages")" | cat > "to/json/topics/$2/append"`, topic, short)
			for side, topic := range map[string]string{"from": topic, "to": short} {
				got := decodeLines(t, s.bash(`cd "$2/json/topics/$1/queues"; for q in $(ls | sort -n); do cat $q/messages; done`, topic, side))
				if diff := cmp.Diff(messages, got, cmpopts.EquateEmpty()); diff != "" {
					t.Errorf("%s/%s differs from what RocketMQ served:\n%.2000s", side, topic, diff)
				}
			}
		}
	})
}

func decodeLines(t *testing.T, text string) (messages []kept) {
	t.Helper()
	for line := range strings.Lines(text) {
		var m kept
		if err := json.Unmarshal([]byte(line), &m); err != nil {
			t.Fatalf("%.200s: %v", line, err)
		}
		m.Body, m.Text = append(m.Body, m.Text...), ""
		messages = append(messages, m)
	}
	return messages
}
