package integration

import (
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// keptStore unpacks a store of a format as ./store. It returns the directory that keeps those, with the script that made them.
func keptStore(s *sandbox, format int, name string) string {
	kept, err := filepath.Abs(fmt.Sprint("testdata/format", format))
	s.must(err)
	s.bash(`tar -xzf "$1" --no-same-owner`, filepath.Join(kept, name+".tar.gz"))
	return kept
}

func TestAKeptStoreOpensWhole(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"clean", "killed"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSandbox(t)
			kept := keptStore(s, 1, name)
			s.bash(`mqfs check`)
			s.mount("--retry-delay", "0", "--max-attempts", "3", "mnt")
			s.bash(`bash "$1/show" | diff "$1/$2.txt" -`, kept, name)
			for _, c := range []struct{ what, code, want string }{
				{"the unfinished line", `cat topics/notes/messages`, "finished\nunfinished\n"},
				{"deleted messages", `grep -rl -e gone -e expired topics keys commitlog consumequeue index || true`, ""},
				{"wrong sizes", `for f in {,json/}topics/*/messages consumequeue/*/*/*; do test $(stat -Lc %s $f) = $(cat $f | wc -c) || echo $f; done`, ""},
				{"an emptied queue", `echo next > topics/purged/append; cat topics/purged/queues/0/at/2`, "next"},
				{"held files", `cd topics/orders; mv inbox/may/small{.part,}; mv queues/1/inbox/large{.tmp,}
					cat keys/may%2Fsmall; cmp keys/large <(yes large | head -n 6000)`, "half\n"},
				{"the third attempt", `cd groups/billing/orders; mv pending/0-*04 claimed/job; mv claimed/job pending/
					cat ../../../topics/%DLQ%billing/messages`, "order 2\n"},
			} {
				if got := s.bash("cd mnt; " + c.code); got != c.want {
					t.Errorf("%s: got %q, want %q", c.what, got, c.want)
				}
			}
			s.unmount("mnt")
			s.bash(`mqfs check`)
		})
	}
}

func TestAKeptStoreOfFormat2OpensWhole(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"clean", "killed"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSandbox(t)
			kept := keptStore(s, 2, name)
			s.bash(`mqfs check`)
			for range 2 { // the second time after a rebuild
				s.mount("--group", s.bash(`printf %s $(id -g)`), "mnt")
				s.bash(`bash "$1/show" | diff "$1/$2.txt" -`, kept, name)
				s.unmount("mnt")
				if found := s.bash(`mqfs check > /dev/null; grep -rl secret store || true; rm -r store/consumequeue store/mqfs/state`); found != "" {
					t.Errorf("an erased message is in %s", found)
				}
			}
		})
	}
}

func TestAKeptStoreOfJobsOpensWhole(t *testing.T) {
	t.Parallel()
	s := newSandbox(t)
	keptStore(s, 2, "jobs")
	s.bash(`mqfs check`)
	s.mount("mnt")
	for _, c := range []struct{ what, code, want string }{
		{"waiting messages", `cd topics/jobs/scheduled; ls -tr | xargs tail -qn 1; echo; date -ur *-dated +%F`, "datedaged\n2200-01-01\n"},
		{"delivered and cancelled ones", `echo last > topics/jobs/after/0s; until grep -q last topics/jobs/messages; do sleep 0.05; done; cat topics/jobs/messages`,
			"dead\nretried\nskipped\ndelivered\nlast\n"},
		{"unique keys", `for key in deleted aged delivered; do echo again > topics/jobs/keys/$key; done; grep -c again topics/jobs/messages || true`, "0\n"},
		{"dead letters and tags", `cd groups/workers/jobs; cut -f 2,3 reasons; cat dead/* pending/* lag`, "reason\tattempts\nrejected\t0\ndeadretried1\n"},
	} {
		if got := s.bash("cd mnt; " + c.code); got != c.want {
			t.Errorf("%s: got %q, want %q", c.what, got, c.want)
		}
	}
}

func TestANewerFormatIsRefusedByName(t *testing.T) {
	t.Parallel()
	s := newSandbox(t)
	keptStore(s, 1, "killed") // which any writer would change
	const row = `{"n":1,"synced":0,"key":"store","value":{"store":{"version":1000,"novelty":true}}}`
	line := fmt.Sprintf("\n%08x %s\n", crc32.ChecksumIEEE([]byte(row)), row)
	s.must(os.WriteFile(s.path("store/mqfs/catalog"), []byte(line+line), 0o600))

	const describe = `find store -printf '%p %s %T@\n' -type f -exec cksum {} +`
	before := s.bash(describe)
	for _, command := range []string{"mount mnt", "mount --daemon mnt", "mount --read-only mnt", "mount --writable mnt", "check", "repair", "repair --writable"} {
		said := s.bash(`mqfs $1 2>&1 || echo "exit $?"`, command)
		if !strings.Contains(said, "has format version 1000") || !strings.HasSuffix(said, "use a newer mqfs\nexit 1\n") {
			t.Errorf("mqfs %s said %q", command, said)
		}
	}
	if after := s.bash(describe); after != before {
		t.Errorf("the store has changed from\n%s\nto\n%s", before, after)
	}
}
