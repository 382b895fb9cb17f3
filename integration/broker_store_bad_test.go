package integration

import (
	"regexp"
	"slices"
	"testing"

	"mqfs/internal/samples"
)

func expectSaid(t *testing.T, said, pattern string) {
	t.Helper()
	if !regexp.MustCompile(pattern).MatchString(said) {
		t.Errorf("want %q in:\n%.3000s", pattern, said)
	}
}

// spoiled returns a sandbox whose ./store is a sample, in which shell code has run.
func spoiled(t *testing.T, name, code string) (*sandbox, samples.Store) {
	t.Helper()
	store, s := samples.Unpack(t, name), newSandbox(t)
	s.bash(`mv "$1" store; cp "$2" broker.conf; cd store; z=00000000000000; `+code, store.Dir, store.Conf)
	store.Dir = s.path("store")
	return s, store
}

func TestBrokerStoreIsRefused(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ spoil, flags, want string }{
		{`rm -r *`, `--read-only`, `no store in .*/store`},
		{`rm -r *; touch notes.txt`, ``, `store is not a store.*notes.txt`},
		{`mkdir ../up; cp -r . ../up/broker-a`, `--store up`, `up is not a store.*did you mean .*/up/broker-a\?`},
		{`:`, `--store store/commitlog`, `commitlog is not a store.*did you mean .*/store\?`},
		{`:`, `--store store/checkpoint`, `checkpoint is a file`},
		{`rm -r commitlog`, ``, `commitlog has no segments`},
		{`truncate -s 1000 commitlog/*`, ``, `commitlog/0+131072 does not fit`},
		{`rm -r consumequeue/*; touch consumequeue/CURRENT`, `--writable`, `RocksDB queues.*consumequeue/CURRENT`},
		{`mkdir dledger-n0`, `--writable`, `DLedger.*dledger-n0/`},
		{`mkdir -p batchconsumequeue/t/0`, `--writable`, `batch queues.*batchconsumequeue/t`},
		{`mkdir dledger-n0 dledger-n1`, ``, `several DLedger nodes .dledger-n0, dledger-n1`},
		{`touch ../file; mkdir -p batchconsumequeue/t/0`, `--cache file`, `batch queues.*cannot be kept in .*/file.*--cache`},
		{`:`, `--cache mnt/c`, `inside the mount point`},
		{`mkdir config/topics; touch config/topics/CURRENT`, `--writable`, `RocksDB metadata.*config/topics/`},
		{`mkdir -p compaction/compactionLog/t`, `--writable`, `compacted topics.*compaction/compactionLog/`},
		{`mkdir consumequeue_rocksdb; touch consumequeue_rocksdb/CURRENT`, `--writable`, `RocksDB queues.*consumequeue_rocksdb/`},
		{`mkdir config/metadata; touch config/metadata/CURRENT`, `--writable`, `RocksDB metadata.*config/metadata/`},
		{`mkdir rocksdbstore; echo x > rocksdbstore/000012.sst`, `--writable`, `RocksDB index.*000012.sst`},
		{`touch epochFileCheckpoint`, `--writable`, `controller's epochs.*epochFileCheckpoint`},
		{`echo enableControllerMode=true > ../c.conf`, `--writable --config c.conf`, `enableControllerMode=true`},
		{`mkdir kvStore; touch kvStore/CURRENT`, `--writable`, `unknown to mqfs.*kvStore/`},
		{`sed -i 's/"topicName":"audit"/&,"attributes":{"queue.type":"BatchCQ"}/' config/topics.json`, `--writable`, `batch queues.*the topic audit`},
		{`rm commitlog/*524288`, `--writable`, `ends with .*0+393216 .*is the copy complete`},
		{`rm commitlog/*[^0]; truncate -s 60000 commitlog/*`, `--writable`, `commitlog/0+ .*is the copy complete`},
	} {
		t.Run(c.spoil+" "+c.flags, func(t *testing.T) {
			t.Parallel()
			s, store := spoiled(t, samples.Basic, c.spoil)
			before := s.bash(fingerprint, store.Dir)
			expectSaid(t, s.bash(`mqfs mount --daemon $1 mnt 2>&1 || echo "exit $?"`, c.flags), `(?s)`+c.want+`.*exit 1\n$`)
			if s.bash(fingerprint, store.Dir) != before {
				t.Error("the store changed")
			}
		})
	}
}

func TestBrokerStoreIsFlagged(t *testing.T) {
	t.Parallel()
	const (
		partial  = iota
		whole    // every message still shows
		mendable // every message shows after a writable mount
	)
	for _, c := range []struct {
		spoil, want string
		left        int
	}{
		{`rm -r commitlog/* consumequeue`, `commitlog has no segments`, partial},
		{`rm commitlog/${z}000000`, `commitlog/0{20} is missing`, partial},
		{`rm commitlog/${z}262144`, `commitlog/0+262144 is missing`, partial},
		{`rm commitlog/${z}524288`, `commitlog/0+524288 is missing`, partial},
		{`rm commitlog/${z}524288; touch abort`, `commitlog/0+524288 is missing`, partial},
		{`truncate -s 5000 commitlog/${z}000000`, `commitlog/0{20} has 5000 bytes of 131072`, partial},
		{`truncate -s 5000 commitlog/${z}262144`, `commitlog/0+262144 has 5000 bytes`, partial},
		{`truncate -s 5000 commitlog/${z}524288`, `commitlog/0+524288 has 5000 bytes`, partial},
		{`truncate -s 0 commitlog/${z}524288`, `commitlog/0+524288 has 0 bytes`, partial},
		{`rm commitlog/*[^0]; truncate -s 60000 commitlog/*`, `commitlog/0{20}.* cut short`, partial},
		{`rm commitlog/*[^0]; truncate -s 0 commitlog/*`, `commitlog/0{20} has 0 bytes`, partial},

		{`rm -r consumequeue`, `consumequeue/ is missing`, whole},
		{`rm -r consumequeue/audit`, `consumequeue/audit/0 lacks messages`, mendable},
		{`rm -r consumequeue/audit config`, `consumequeue/audit lacks messages`, mendable},
		{`rm -r consumequeue/orders/2`, `consumequeue/orders/2 lacks messages`, mendable},
		{`rm consumequeue/orders/0/${z}000000`, `orders/0/0{20} lacks messages`, mendable},
		{`rm consumequeue/orders/0/${z}002000`, `orders/0/0+2000 is missing`, whole},
		{`rm consumequeue/orders/0/${z}004000`, `orders/0/0+4000 lacks messages`, mendable},
		{`truncate -s 110 consumequeue/orders/0/${z}000000`, `orders/0/0{20} has 110 bytes of 2000`, whole},
		{`truncate -s 110 consumequeue/orders/0/${z}002000`, `orders/0/0+2000 has 110 bytes`, whole},
		{`truncate -s 110 consumequeue/orders/0/${z}004000`, `orders/0/0+4000 has 110 bytes`, mendable},
		{`echo '{"offsetTable":{"audit@g":{1:7}}}' > config/consumerOffset.json`, `consumequeue/audit/1 has no files, though a group`, whole},

		{`rm -r index`, `keys cannot be looked up.*index are missing`, mendable},
		{`set -- index/*; rm $1`, `missing or incomplete at the start of index/`, mendable},
		{`set -- index/*; rm $2`, `missing or incomplete after index/20261225113337432`, mendable},
		{`set -- index/*; rm $3`, `missing or incomplete after index/20261225113343137`, mendable},
		{`set -- index/*; truncate -s 9000 $2`, `index/20261225113343137 has 9000 bytes`, mendable},

		{`rm -r config`, `config/consumerOffset.json is missing`, whole},
		{`rm config/*.bak; echo '{' > config/consumerOffset.json`, `consumerOffset.json cannot be parsed`, whole},
		{`mkdir config/rdb; touch config/rdb/CURRENT`, `RocksDB metadata.*config/rdb/`, whole},
		{`mkdir -p compaction/compactionLog/t`, `compacted topics`, whole},
		{`sed -i s/131072/65536/ ../broker.conf`, `commitlog are 131072 bytes long, not the 65536 .*mappedFileSizeCommitLog`, whole},
		{`sed -i s/=2000/=4000/ ../broker.conf`, `consumequeue are 2000 bytes long, not the 4000 .*mappedFileSizeConsumeQueue`, whole},
		{`sed -i 's/=101/=106/; s/=1500/=1499/' ../broker.conf`, `index have 101 slots and 1500 entries, not .*maxHashSlotNum`, whole},
	} {
		t.Run(c.spoil, func(t *testing.T) {
			t.Parallel()
			s, store := spoiled(t, samples.Basic, c.spoil)
			expectSaid(t, s.bash(`mqfs mount --daemon --config broker.conf mnt 2>&1 > /dev/null`), c.want)
			expectSaid(t, s.bash(`cat mnt/status`), `note: .*`+c.want)
			if c.left == whole {
				expectMessages(t, s, store)
			}
			s.bash(`cat mnt/topics/*/messages mnt/{commitlog,index}/* mnt/groups/*/*/lag &> /dev/null || true; mqfs unmount mnt`)
			if c.left == mendable {
				s.mount("--writable", "mnt")
				expectMessages(t, s, store)
				want := wantedFiles{}
				for some := range slices.Chunk(store.Messages, 100) {
					want["ids/"+some[0].UniqueKey] = some[0].Body
				}
				want.check(t, s)
			}
		})
	}
}

func TestBrokerStoreWithoutAnIndexFileDeniesNoKey(t *testing.T) {
	t.Parallel()
	s, store := spoiled(t, samples.Basic, `:`)
	first := store.Messages[0]
	s.mount("mnt")
	expectSaid(t, s.bash(`! cat mnt/keys/absent 2>&1`), `No such file`)
	s.bash(`rm "$(ls store/index/* | head -n 1)"; until { cat "mnt/ids/$1" 2>&1 || true; } | grep 'No data available'; do sleep 0.05; done`, first.UniqueKey)
	expectSaid(t, s.bash(`! cat mnt/keys/absent 2>&1; cat mnt/errors`), `(?s)No data available.*missing or incomplete at the start of index/`)
}

func TestBrokerStoreAsksForTheShapeOfItsIndex(t *testing.T) {
	t.Parallel()
	s := newSandbox(t)
	// One entry in the first slot, for log offset 0, looks the same in many shapes.
	s.bash(`printf 'maxHashSlotNum=1\nmaxIndexNum=100\nmappedFileSizeCommitLog=65536\n' > broker.conf
		mqfs mount --daemon --config broker.conf --queues 1 --force-clean-ratio off mnt
		mkdir mnt/topics/t; echo keyed > mnt/topics/t/keys/k; echo plain > mnt/topics/t/append
		mqfs unmount mnt; rm -r store/mqfs`)
	expectSaid(t, s.bash(`mqfs mount --daemon mnt 2>&1; cat mnt/topics/t/messages; ! cat mnt/keys/k 2>&1; mqfs unmount mnt`),
		`(?s)index/\d+ does not show.*--config.*keyed\nplain\n.*No data available`)
	expectSaid(t, s.bash(`mqfs mount --daemon --config broker.conf mnt > /dev/null; cat mnt/keys/k; mqfs unmount mnt`), `^keyed\n$`)
}

func TestBrokerStoreFileShrinksWhileMapped(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ spoil, read, want string }{
		{`truncate -s 5000 commitlog/*262144`, `topics/orders/messages`, `commitlog/0+262144 .*short or missing`},
		{`rm commitlog/*262144`, `topics/orders/messages`, `commitlog/0+262144 .*short or missing`},
		{`truncate -s 0 commitlog/*524288`, `topics/app-logs/messages`, `commitlog/0+524288`},
		{`truncate -s 0 commitlog/*`, `topics/orders/messages`, `commitlog/0{20}`},
		{`truncate -s 100 index/*7432`, `index/*`, `index/20261225113337432 is cut short`},
	} {
		t.Run(c.spoil, func(t *testing.T) {
			t.Parallel()
			s, _ := spoiled(t, samples.Basic, `:`)
			s.mount("mnt")
			expectSaid(t, s.bash(`cat mnt/$1 > /dev/null; (cd store; `+c.spoil+`)
				while cat mnt/$1 > /dev/null; do sleep 0.05; done; cat mnt/errors`, c.read), c.want)
			s.unmount("mnt")
		})
	}
}

func TestNewStoreIsCalledEmpty(t *testing.T) {
	t.Parallel()
	expectSaid(t, newSandbox(t).bash(`mqfs mount --daemon --store mistyped mnt 2>&1; mqfs unmount mnt`), `the store .*/mistyped is empty`)
}
