package integration

import (
	"bytes"
	"fmt"
	"os"
	"strings"
	"testing"

	"mqfs/internal/samples"
)

const fingerprint = `cd "$1"; find . -printf '%p %s %m %T@\n' | sort; find . -type f -exec sha256sum {} + | sort`

func TestForeignStoreIsReadAndLeftUnchanged(t *testing.T) {
	t.Parallel()
	samples.Each(t, func(t *testing.T, store samples.Store) {
		t.Parallel()
		s := newSandbox(t)
		before := s.bash(fingerprint, store.Dir)
		said := s.mount("--store", store.Dir, "--config", store.Conf, "--retention", "1s", "mnt")
		if !strings.Contains(said, "read-only because mqfs did not create") {
			t.Errorf("mount said %q", said)
		}
		if store.Name != samples.Crashed { // whose queues lag until a writer recovers it
			expectMessages(t, s, store)
		}
		refusals := s.bash(`grep -rc x mnt > /dev/null
			{ echo x > mnt/topics/orders/append || mkdir mnt/topics/new || rm mnt/topics/orders/queues/0/messages || true; } 2>&1`)
		if strings.Count(refusals, "Read-only file system") != 3 {
			t.Errorf("want EROFS three times, got:\n%s", refusals)
		}
		s.unmount("mnt")
		if after := s.bash(fingerprint, store.Dir); after != before {
			t.Errorf("the store changed from\n%s\nto\n%s", before, after)
		}
	})
}

func TestForeignStoreIsWrittenOnlyWhenAsked(t *testing.T) {
	t.Parallel()
	samples.Each(t, func(t *testing.T, store samples.Store) {
		t.Parallel()
		s := newSandbox(t)
		s.mount("--store", store.Dir, "--config", store.Conf, "--retention", "forever", "--force-clean-ratio", "off", "--writable", "mnt")
		expectMessages(t, s, store)
		s.bash(`echo ours > mnt/topics/orders/keys/from-mqfs`)
		s.unmount("mnt")

		if said := s.mount("--store", store.Dir, "mnt"); !strings.Contains(said, "read-only") {
			t.Errorf("one --writable made the store writable for good: %q", said)
		}
		if got := s.bash(`cat mnt/keys/from-mqfs`); got != "ours\n" {
			t.Errorf("read back %q", got)
		}
		s.unmount("mnt")
	})
}

// expectMessages compares every queue, and some single messages, with what RocketMQ served.
func expectMessages(t *testing.T, s *sandbox, store samples.Store) {
	t.Helper()
	want := map[string][]byte{}
	for i, m := range store.Messages {
		queue := fmt.Sprintf("topics/%s/queues/%d/", m.Topic, m.Queue)
		want[queue+"messages"] = append(append(want[queue+"messages"], bytes.TrimSuffix(m.Body, []byte("\n"))...), '\n')
		if i%20 == 0 {
			want[fmt.Sprint(queue, "at/", m.Offset)] = m.Body
			want["ids/"+m.ID] = m.Body
		}
	}
	for name, body := range want {
		if got, err := os.ReadFile(s.path("mnt/" + name)); err != nil || !bytes.Equal(got, body) {
			t.Errorf("%s: read %d bytes (%v) that differ from RocketMQ's %d", name, len(got), err, len(body))
		}
	}
}
