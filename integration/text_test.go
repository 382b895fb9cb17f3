package integration

import (
	"math/rand/v2"
	"os"
	"testing"
)

// Each input goes in by cat while tail follows, and must be the same after the daemon is killed.
func TestRealTextSurvivesACrash(t *testing.T) {
	t.Parallel()
	inputs := map[string]string{
		"package log": `cat /var/log/dpkg.log 2> /dev/null || cat /var/lib/dpkg/status 2> /dev/null || cat /etc/passwd`,
		"Go source":   `find "$(go env GOROOT)"/src/{net,unicode,text}/ -name '*.go' -exec cat {} +`,
		"Chinese":     `printf '\357\273\277'; seq -f '订单 %g：两杯茶，一块蛋糕 🍰' 5000`,
		"CRLF":        `seq -f $'line %g\r\n\r\n\n  ' 5000`,
		"binary":      `cat noise; echo`,
	}
	for name, produce := range inputs {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSandbox(t)
			noise := make([]byte, 1<<20)
			_, _ = rand.NewChaCha8([32]byte{1}).Read(noise) // it never fails
			if err := os.WriteFile(s.path("noise"), noise, 0o600); err != nil {
				t.Fatal(err)
			}
			s.bash(`{ ` + produce + `; } > input; test -s input`)
			s.mount("--segment-size", "256KiB", "mnt")
			s.bash(`mkdir mnt/topics/t
				tail -s 0.05 -n +1 -f mnt/topics/t/queues/0/messages > followed &
				trap 'kill $!' EXIT
				cat input > mnt/topics/t/append
				until cmp -s input followed; do sleep 0.05; done`)
			s.crash("mnt")
			s.mount("mnt")
			s.bash(`cmp input mnt/topics/t/queues/0/messages; cmp input mnt/topics/t/messages`)
			s.unmount("mnt")
		})
	}
}

func TestCrashWhileWritingKeepsWholeLines(t *testing.T) {
	t.Parallel()
	for _, flush := range []string{"sync", "async"} {
		t.Run(flush, func(t *testing.T) {
			t.Parallel()
			s := newSandbox(t)
			s.mount("--flush", flush, "--segment-size", "1MiB", "mnt")
			s.bash(`mkdir mnt/topics/t
				seq 50000000 > mnt/topics/t/append 2> /dev/null &
				until test -e mnt/topics/t/queues/0/at/50000; do sleep 0.01; done`)
			s.crash("mnt")
			s.mount("mnt")
			s.bash(`n=$(wc -l < mnt/topics/t/messages); test $n -gt 50000; seq $n | cmp - mnt/topics/t/messages`)
			s.unmount("mnt")
		})
	}
}
