package tree

import (
	"strings"
	"testing"
	"unicode/utf8"

	"mqfs/backend"
	"mqfs/fusefs/internal/group"
)

func TestPendingNamesHoldAnyBroker(t *testing.T) {
	const likeAName = "b.1-00000000000000000007"
	for _, broker := range []string{"", "broker-a", "eu.west-1.2", "-", "0-1", "a-00000000000000000001-b"} {
		for _, key := range []string{"", likeAName} {
			m := group.Ref{Queue: backend.Queue{Topic: "t", Broker: broker, ID: 3}, Offset: 42}
			if back, ok := ParsePendingName("t", PendingName(m, key)); !ok || back != m {
				t.Errorf("%s is read as %v, %t", PendingName(m, key), back, ok)
			}
		}
	}
}

func FuzzPendingName(f *testing.F) {
	for _, key := range []string{"", "a/b\n", "\xff", strings.Repeat("語", 100), strings.Repeat("/", 300)} {
		f.Add(key)
	}
	f.Fuzz(func(t *testing.T, key string) {
		m := group.Ref{Queue: backend.Queue{Topic: "t", ID: 12}, Offset: 34}
		name := PendingName(m, key+".xml")
		if back, ok := ParsePendingName("t", name); !ok || back != m || len(name) > maxPendingName ||
			!utf8.ValidString(name) || strings.ContainsAny(name, "/\n\x00") || !strings.HasSuffix(name, ".xml") {
			t.Errorf("the key %q gives the name %q", key, name)
		}
	})
}
