package integration

import (
	"flag"
	"testing"

	"mqfs/internal/samples"
)

var everyName = flag.Int("every-name", 11, "of the offsets, ids, keys and tags in the other layouts' stores, try one in so many")

func TestOtherLayoutsAreReadAndLeftUnchanged(t *testing.T) {
	t.Parallel()
	for name, notes := range map[string]string{
		samples.RocksDB: `^note: .*RocksDB queues.* kept in .*/.cache/mqfs/queues-.*\nnote: .*groups are not shown.*\n$`,
		samples.Batch:   `^note: .*batch queues.* kept in .*\n$`,
		samples.DLedger: `^$`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			store, s := samples.Unpack(t, name), newSandbox(t)
			before := s.bash(fingerprint, store.Dir)
			expectSaid(t, s.mount("--store", store.Dir, "mnt"), `read-only because mqfs cannot write its layout`)
			expectMessages(t, s, store)
			s.unmount("mnt")

			s.mount("--config", store.Conf, "--store", store.Dir, "mnt") // from the cache
			expectFields(t, s, store)
			expectLookups(t, s, store, *everyName)
			if name != samples.RocksDB {
				expectGroups(t, s, store)
			}
			expectSaid(t, s.bash(`test ! -e mnt/keys/absent; grep '^note' mnt/status || true; grep -v '^#' mnt/errors || true`), notes)
			expectSaid(t, s.bash(`rows() { cat "$@" | grep -av '^#' | wc -l; }; rows mnt/commitlog/*; rows mnt/consumequeue/{orders,audit,app-logs}/*/*`),
				map[bool]string{false: `^1500\n1500\n$`, true: `^1203\n1203\n$`}[name == samples.Batch])
			expectSaid(t, s.bash(`mqfs check --store "$1"`, store.Dir), `is sound: 1,(500|203) sound messages`)
			s.unmount("mnt")
			expectSaid(t, s.bash(`! mqfs mount --daemon --writable --store "$1" mnt 2>&1; ! mqfs repair --writable --store "$1" 2>&1`, store.Dir),
				`(?s)cannot write.*cannot write`)
			if after := s.bash(fingerprint, store.Dir); after != before {
				t.Errorf("the store changed from\n%s\nto\n%s", before, after)
			}
		})
	}
}

func TestLightQueuesHaveTheirOwnOffsetsAndGroups(t *testing.T) {
	t.Parallel()
	const want = `%LMQ%$chat$session0 3
%LMQ%$chat$session1 3
%LMQ%all 12
%LMQ%dev0 4
%LMQ%dev1 4
%LMQ%dev2 4
chat 6
mqtt 12
prices 600
rmq_sys_wheel_timer 3
timers 1
0 1 2 3
8
0-00000000000000000004
`
	dir, s := samples.UnpackFiles(t, samples.LightQueues), newSandbox(t)
	for _, prepare := range []string{`:`, `rm -r "$1/consumequeue"`} {
		s.bash(prepare, dir)
		s.mount("--store", dir, "mnt")
		got := s.bash(`cd mnt/topics
			for t in %LMQ%* chat mqtt prices rmq_sys_wheel_timer timers; do echo "$t $(wc -l < "../json/topics/$t/messages")"; done
			grep -v '^#' ../consumequeue/%LMQ%dev1/0/* | cut -f 1 | paste -s -d ' '
			cmp %LMQ%dev1/queues/0/at/2 mqtt/queues/0/at/7
			cd ../groups/%LMQ%cid/%LMQ%all; cat lag; ls pending | sed -n 1p | cut -d - -f 1,2; grep -v '^#' ../../../errors || true`)
		if got != want {
			t.Errorf("after %s:\n%s\nwant\n%s", prepare, got, want)
		}
		s.unmount("mnt")
	}
}

func TestBareLogIsFoundByKey(t *testing.T) {
	t.Parallel()
	s, store := spoiled(t, samples.Expired, `rm -r consumequeue index config checkpoint`)
	for range 2 {
		s.mount("--cache", "elsewhere", "mnt")
		expectLookups(t, s, store, 37)
		s.unmount("mnt")
	}
	expectSaid(t, s.bash(`cat elsewhere/*/store; ! mqfs mount --daemon --cache store/c mnt 2>&1`), `/store\n.*inside the store`)
}
