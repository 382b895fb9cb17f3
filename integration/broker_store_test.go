package integration

import (
	"bytes"
	"compress/zlib"
	endian "encoding/binary"
	"fmt"
	"hash/crc32"
	"os"
	"slices"
	"strings"
	"testing"

	"mqfs/internal/samples"
	"mqfs/layout"
)

const fingerprint = `cd "$1"; find . -printf '%p %s %m %T@\n' | sort; find . -type f -exec sha256sum {} + | sort`

func TestBrokerStoreIsReadAndLeftUnchanged(t *testing.T) {
	t.Parallel()
	samples.Each(t, func(t *testing.T, store samples.Store) {
		t.Parallel()
		s := newSandbox(t)
		before := s.bash(fingerprint, store.Dir)
		for _, flags := range [][]string{nil, {"--config", store.Conf, "--retention", "1s"}} {
			said := s.mount(slices.Concat(flags, []string{"--store", store.Dir, "mnt"})...)
			if !strings.Contains(said, "read-only because mqfs did not create") {
				t.Errorf("mount said %q", said)
			}
			expectMessages(t, s, store)
			expectGroups(t, s, store)
			if flags == nil {
				expectFields(t, s, store)
			}
			// Trying every name is slow, so it is for the stores that have the odd names and the gaps.
			if flags == nil && (store.Name == samples.Unusual5 || store.Name == samples.Expired) {
				expectLookups(t, s, store, 1)
				expectQuietWalks(t, s)
			} else {
				expectLookups(t, s, store, 17)
			}
			if trouble := s.bash(`grep '^note' mnt/status || true; grep -v '^#' mnt/errors || true`); trouble != "" {
				t.Errorf("a sound store gave:\n%s", trouble)
			}
			refusals := s.bash(`{ echo x > mnt/topics/orders/append || mkdir mnt/topics/new || rm mnt/topics/orders/queues/0/messages || true; } 2>&1`)
			if strings.Count(refusals, "Read-only file system") != 3 {
				t.Errorf("want EROFS three times, got:\n%s", refusals)
			}
			s.unmount("mnt")
		}
		if after := s.bash(fingerprint, store.Dir); after != before {
			t.Errorf("the store changed from\n%s\nto\n%s", before, after)
		}
	})
}

// expectQuietWalks leaves out the queues from 10 on, as a broker's BenchmarkTest has 1,024 empty ones.
func expectQuietWalks(t *testing.T, s *sandbox) {
	for _, walk := range []string{
		`grep -rc x mnt --exclude-dir={"$1","$1?","$1??"}`,
		`find mnt \( -name "$1" -o -name "$1?" -o -name "$1??" \) -prune -o -print`,
		`ls -lR -I "$1" -I "$1?" -I "$1??" mnt`,
	} {
		if said := s.bash(`{ `+walk+` || echo failed >&2; } 2>&1 > /dev/null`, "[1-9][0-9]"); said != "" {
			t.Errorf("%s: %.2000s", walk, said)
		}
	}
}

func TestBrokerStoreShowsTransactionRecordsOnlyInItsFiles(t *testing.T) {
	t.Parallel()
	store, s := samples.Unpack(t, samples.Unusual), newSandbox(t)
	s.mount("--store", store.Dir, "mnt")
	// Twelve records are prepared, and indexed. Four are rollbacks.
	got := s.bash(`column() { grep -hv '^#' -a "${@:2}" | cut -f "$1" | sort -u; }
		column 2 mnt/consumequeue/*/*/* > queued
		column 1 mnt/commitlog/* | comm -23 - queued | wc -l
		column 2 mnt/index/* | comm -23 - queued | wc -l`)
	if got != "16\n12\n" {
		t.Errorf("commitlog/ and index/ have %q records beyond the queues', want 16 and 12", got)
	}
	for _, at := range []layout.LogOffset{3709, 6831} {
		id, _ := layout.ParseID(store.Messages[0].ID)
		id.Offset = at
		if _, err := os.Stat(s.path("mnt/ids/" + id.String())); !os.IsNotExist(err) {
			t.Errorf("the id of the record at %d: %v", at, err)
		}
	}
}

func TestBrokerStoreWithLogInSeveralDirectories(t *testing.T) {
	t.Parallel()
	store, s := samples.Unpack(t, samples.Expired), newSandbox(t)
	s.bash(`mkdir 0 1 2; n=0; for f in "$1"/commitlog/*; do mv "$f" $((n++ % 3)); done; rmdir "$1/commitlog"
		printf '%s\n' "storePathRootDir=$1" "storePathCommitLog=$PWD/0,$PWD/1" "readOnlyCommitLogStorePaths=$PWD/2" > all.conf
		grep -v readOnly all.conf > some.conf`, store.Dir)
	s.mount("--config", "all.conf", "mnt")
	expectMessages(t, s, store)
	expectFields(t, s, store)
	s.unmount("mnt")
	expectSaid(t, s.bash(`! mqfs mount --daemon --store "$1" mnt 2>&1`, store.Dir), `commitlog has no segments.*storePathCommitLog`)
	expectSaid(t, s.bash(`mqfs mount --daemon --config some.conf mnt 2>&1; mqfs unmount mnt`), `00000000000000458752 is missing.*storePathCommitLog`)
}

func TestBrokerStoreCapsInflationForOneMessage(t *testing.T) {
	t.Parallel()
	var packed bytes.Buffer
	packer := zlib.NewWriter(&packed)
	if _, err := packer.Write(make([]byte, layout.MaxInflated+1)); err != nil || packer.Close() != nil {
		t.Fatal("cannot compress", err)
	}
	// A record is added to the log as a broker would write it, just before it dispatches.
	store, s := samples.Unpack(t, samples.Basic), newSandbox(t)
	var last samples.Message
	for _, m := range store.Messages {
		if m.Topic == "audit" {
			last = m
		}
	}
	var records []byte
	for i, body := range [][]byte{packed.Bytes(), []byte("after")} {
		r := make([]byte, 88)
		be := endian.BigEndian
		be.PutUint32(r, uint32(layout.RecordOverhead+len(body)+len("audit")))
		be.PutUint32(r[4:], layout.MagicV1)
		be.PutUint32(r[8:], crc32.ChecksumIEEE(body)&0x7FFFFFFF)
		be.PutUint64(r[20:], uint64(last.Offset)+1+uint64(i))
		be.PutUint64(r[28:], uint64(store.LogEnd)+uint64(len(records)))
		be.PutUint32(r[36:], uint32(1-i)) // compressed
		be.PutUint32(r[84:], uint32(len(body)))
		records = slices.Concat(records, r, body, []byte("\x05audit\x00\x00"))
	}
	if err := os.WriteFile(s.path("records"), records, 0o600); err != nil {
		t.Fatal(err)
	}
	s.bash(`dd if=records of="$1/commitlog/00000000000000524288" oflag=seek_bytes seek="$2" conv=notrunc`, store.Dir, fmt.Sprint(store.LogEnd-524288))
	s.mount("--store", store.Dir, "mnt")
	wantedFiles{
		fmt.Sprint(sampleQueue(last), "at/", last.Offset):   last.Body,
		fmt.Sprint(sampleQueue(last), "at/", last.Offset+2): []byte("after"),
	}.check(t, s)
	expectSaid(t, s.bash(`! cat mnt/topics/audit/queues/0/messages 2>&1 > before; wc -l < before; cat mnt/errors`),
		fmt.Sprintf(`(?s)Input/output error\n%d\n.*message %[1]d of audit/0 .*limit of 64 MiB; go on with at/%d\.\.`, last.Offset+1, last.Offset+2))
}

// asReader runs $2 as nobody, in a mount namespace where the store $1 is at /mnt/store on a read-only file system.
const asReader = `
	findmnt -ln -t fuse.mqfs -o TARGET | xargs -r -d '\n' umount -l -c 2> /dev/null || true # copies of other tests' mounts
	mkdir -p home; mount -t tmpfs -o mode=1777 tmpfs home
	cp "$(command -v mqfs)" home; cp -a "$1" home/store
	mount --bind home /mnt; cd /mnt
	mount --bind -o ro store store
	mknod -m 666 fuse c 10 229; mount --bind fuse /dev/fuse
	HOME=/mnt PATH=/mnt:/usr/bin:/bin setpriv --reuid 65534 --regid 65534 --clear-groups bash -e -c "$2" 2>&1`

func TestBrokerStoreNeedsOnlyReadPermission(t *testing.T) {
	t.Parallel()
	if os.Geteuid() != 0 {
		t.Skip("only root can make a mount namespace")
	}
	store, s := samples.Unpack(t, samples.Crashed), newSandbox(t)
	run := func(code string) string {
		return s.bash(`unshare --mount --pid --fork --kill-child --mount-proc bash -e -c "$1" bash "$2" "$3"`, asReader, store.Dir, code)
	}
	const read = `cat mq/json/topics/*/messages mq/groups/*/*/offset mq/index/* | sha256sum`
	s.mount("--store", store.Dir, "mq")
	want := s.bash(read)
	s.unmount("mq")
	if got := run(`mqfs mount --daemon mq > /dev/null; ` + read + `; mqfs unmount mq`); got != want {
		t.Errorf("nobody read %q, and root %q", got, want)
	}
	for _, name := range []string{".", "commitlog", "commitlog/00000000000000131072", "consumequeue", "consumequeue/orders", "consumequeue/orders/1",
		"consumequeue/app-logs/0/00000000000000002000", "index", "index/2*", "config", "config/topics.json", "config/consumerOffset.json", "checkpoint"} {
		s.bash(`chmod o= "$1"/$2`, store.Dir, name)
		expectSaid(t, run(`! mqfs mount --daemon mq || mqfs unmount mq`), `store/?`+strings.Trim(name, ".*")+`\S*: permission denied`)
		s.bash(`chmod o=rX "$1"/$2`, store.Dir, name)
	}
}
