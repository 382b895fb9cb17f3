package fusefs

import (
	"strings"
	"testing"
	"unicode/utf8"

	"mqfs/engine"
	"mqfs/internal/group"
)

func FuzzPendingName(f *testing.F) {
	for _, key := range []string{"", "a/b\n", "\xff", strings.Repeat("語", 100), strings.Repeat("/", 300)} {
		f.Add(key)
	}
	f.Fuzz(func(t *testing.T, key string) {
		m := group.Ref{Queue: engine.Queue{Topic: "t", ID: 12}, Offset: 34}
		name := pendingName(m, key+".xml")
		if back, ok := parsePendingName("t", name); !ok || back != m || len(name) > maxPendingName ||
			!utf8.ValidString(name) || strings.ContainsAny(name, "/\n\x00") || !strings.HasSuffix(name, ".xml") {
			t.Errorf("the key %q gives the name %q", key, name)
		}
	})
}
