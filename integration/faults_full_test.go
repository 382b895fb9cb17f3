package integration

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
)

// spaceUsers are ways to use up a disk. Each use, if it succeeds, adds its text to what list prints.
var spaceUsers = []struct {
	name, list string
	use        func(s *sandbox, n int) (text string, err error)
}{
	{"log", `cat mnt/topics/t/messages`, func(s *sandbox, n int) (string, error) {
		line := fmt.Sprintf("%020000d\n", n)
		return line, writeText(s.path("mnt/topics/t/append"), line)
	}},
	{"index", `cat mnt/keys/k0 2>/dev/null || test ! -s mnt/topics/t/messages`, func(s *sandbox, n int) (string, error) {
		keys := make([]string, 2000)
		for i := range keys {
			keys[i] = fmt.Sprintf(`"k%d"`, i)
		}
		return fmt.Sprintln(n), writeText(s.path("mnt/json/topics/t/append"), fmt.Sprintf(`{"body":"%d","keys":[%s]}`+"\n", n, strings.Join(keys, ",")))
	}},
	{"queue", `cat mnt/topics/wide/messages`, func(s *sandbox, n int) (string, error) {
		return fmt.Sprintln(n), writeText(s.path(fmt.Sprintf("mnt/topics/wide/queues/%d/append", n)), fmt.Sprintln(n))
	}},
	{"small draft", `find mnt/topics/t/inbox -type f | sort | xargs -r cat`, func(s *sandbox, n int) (string, error) {
		text := fmt.Sprintf("%03000d", n)
		return text, writeText(s.path(fmt.Sprintf("mnt/topics/t/inbox/%06d.part", n)), text)
	}},
	{"large draft", `cat mnt/topics/t/messages`, func(s *sandbox, n int) (string, error) {
		line := fmt.Sprintf("%0400000d\n", n)
		return line, writeText(s.path(fmt.Sprint("mnt/topics/t/inbox/", n)), line)
	}},
	{"topics", `ls mnt/topics | sed -n /^0/p`, func(s *sandbox, n int) (string, error) {
		name := fmt.Sprintf("%0127d", n)
		return name + "\n", os.Mkdir(s.path("mnt/topics/"+name), 0o700)
	}},
	{"groups", `ls mnt/groups | sed -n /^0/p`, func(s *sandbox, n int) (string, error) {
		name := fmt.Sprintf("%0120d", n)
		return name + "\n", os.Mkdir(s.path("mnt/groups/"+name), 0o700)
	}},
}

func TestFullExt4(t *testing.T) {
	for _, user := range spaceUsers {
		t.Run(user.name, func(t *testing.T) {
			s := newImageSandbox(t, "32M")
			s.must(writeText(s.path("broker.conf"), "maxHashSlotNum=10000\nflushDiskType=SYNC_FLUSH\ncleanFileForciblyEnable=false\n"))
			mount := func() {
				s.mount("--config", "broker.conf", "--store", "disk/store", "--retention", "forever", "--queues", "1", "--segment-size", "1MiB", "mnt")
			}
			mount()
			s.bash(`cd mnt; mkdir -p topics/{old,t,wide/queues/999} groups/g/old; seq -f %010000g 800 > topics/old/append`)

			var stored strings.Builder
			uses := 0
			use := func() error {
				text, err := user.use(s, uses)
				if uses++; err == nil {
					stored.WriteString(text)
				}
				return err
			}
			expectStored := func(when string, lag int) {
				if got := s.bash(user.list); got != stored.String() {
					t.Fatalf("%s, %d bytes are there, want the %d that were accepted\n%s", when, len(got), stored.Len(), s.bash(`cat mnt/errors`))
				}
				if got := s.bash(`cat mnt/groups/g/old/lag`); got != fmt.Sprintln(lag) {
					t.Fatalf("%s, the lag is %s, want %d", when, got, lag)
				}
			}
			// ext4 hands back what it had set aside only at a sync, hence the rounds.
			const fill = `for _ in 1 2 3; do ! cat /dev/zero >> disk/ballast; ! dd if=/dev/zero bs=4k oflag=append conv=notrunc of=disk/ballast; sync -f disk; done`
			exhaust := func() {
				s.bash(fill)
				var err error
				for i := 0; err == nil && i < 4000; i++ {
					err = use()
				}
				if !errors.Is(err, syscall.ENOSPC) {
					t.Fatalf("use %d of a full disk gave %v, want ENOSPC\n%s", uses, err, s.bash(`cat mnt/errors`))
				}
				s.bash(`grep ENOSPC mnt/errors`)
			}
			const acknowledge = `set -- mnt/groups/g/old/pending/*; test $(wc -c < $2) = 10000; rm $2`

			exhaust()
			s.bash(acknowledge)
			expectStored("on the full disk", 799)

			s.unmount("mnt")
			s.bash(fill)
			mount()
			expectStored("after a restart", 799)
			exhaust()

			awaitWorker := s.watchWorker("mnt")
			s.cutPower()
			s.daemon("mnt").quiet = true
			s.crash("mnt")
			awaitWorker()
			s.restorePower()
			s.bash(fill)
			mount()
			expectStored("after a power cut", 799)
			s.bash(acknowledge)

			s.bash(`rm $(ls -d mnt/commitlog/* | sed -n 1,7p)`)
			if err := use(); err != nil {
				t.Fatalf("writing does not resume: %v\n%s", err, s.bash(`cat mnt/errors; df disk`))
			}
			s.bash(`rm mnt/topics/old/queues/0/messages`)
			expectStored("with room again", 0)
			s.unmount("mnt")
			s.bash(`mqfs check --store disk/store`)
		})
	}
}
