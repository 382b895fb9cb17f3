package integration

import (
	"strings"
	"testing"

	"mqfs/internal/samples"
)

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
