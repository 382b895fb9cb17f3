package loop

import (
	"bytes"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"

	"mqfs/internal/mounting"
)

// The loop relies on this of go-fuse's ProtocolServer, which the tests below exercise:
//   - An INIT that is given to it again sets it up, and changes nothing in the kernel.
//   - It leaves a request's bytes as they are, and needs no more room for the reply than replySize.
//   - It closes a handler's cancel channel at an INTERRUPT, and puts any status in the reply as it is.
func TestGoFuseIsTheVersionThatWasChecked(t *testing.T) {
	const checked = "github.com/hanwen/go-fuse/v2 v2.12.1\n"
	if text, err := os.ReadFile("../../../go.mod"); !strings.Contains(string(text), checked) {
		t.Errorf("read the new protocol-server.go for the points above, and then change the version here (%v)", err)
	}
}

// fakeFS has a file of any name. A lookup of a name that starts with "slow" waits, and so does a write of such a text.
type fakeFS struct {
	fuse.RawFileSystem
	waiting chan string
	answer  chan fuse.Status

	mu     sync.Mutex
	events []string
}

func (f *fakeFS) note(event string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.events = append(f.events, event)
}

func (f *fakeFS) Lookup(cancel <-chan struct{}, _ *fuse.InHeader, name string, out *fuse.EntryOut) fuse.Status {
	if out.NodeId, out.Mode = 2+uint64(crc32.ChecksumIEEE([]byte(name))), syscall.S_IFREG; !strings.HasPrefix(name, "slow") {
		return fuse.OK
	}
	f.waiting <- name
	select {
	case status := <-f.answer:
		return status
	case <-cancel:
		return fuse.EINTR
	}
}

func (f *fakeFS) GetAttr(_ <-chan struct{}, in *fuse.GetAttrIn, out *fuse.AttrOut) fuse.Status {
	if out.Mode = syscall.S_IFREG; in.NodeId == fuse.FUSE_ROOT_ID {
		out.Mode = syscall.S_IFDIR
	}
	return fuse.OK
}

func (f *fakeFS) Open(_ <-chan struct{}, _ *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	f.note("open")
	out.OpenFlags = fuse.FOPEN_DIRECT_IO
	return fuse.OK
}

func (f *fakeFS) Read(_ <-chan struct{}, in *fuse.ReadIn, buf []byte) (fuse.ReadResult, fuse.Status) {
	return fuse.ReadResultData(buf[:in.Size]), fuse.OK
}

func (f *fakeFS) Write(_ <-chan struct{}, _ *fuse.WriteIn, data []byte) (uint32, fuse.Status) {
	if !bytes.HasPrefix(data, []byte("slow")) {
		return uint32(len(data)), fuse.OK
	}
	f.waiting <- string(data)
	return uint32(len(data)), <-f.answer
}

type rig struct {
	*fakeFS
	t              *testing.T
	dir            string
	device, memory int
	loop           *Loop
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newRig(t *testing.T) *rig {
	r := &rig{t: t, dir: t.TempDir(), fakeFS: &fakeFS{RawFileSystem: fuse.NewDefaultRawFileSystem(), waiting: make(chan string), answer: make(chan fuse.Status)}}
	var err error
	if r.device, err = mounting.Attach(mounting.Mount{Dir: r.dir, Type: "test"}); err != nil {
		t.Skip("cannot mount: ", err)
	}
	r.memory, err = NewMemory()
	must(t, err)
	t.Cleanup(func() {
		r.loop.Suspend()
		close(r.answer)
		must(t, errors.Join(r.loop.Close(), syscall.Close(r.device), syscall.Close(r.memory), mounting.Detach(r.dir, mounting.Lazily)))
	})
	r.start()
	return r
}

// start returns how many requests the new loop has inherited.
func (r *rig) start() int {
	l, err := New(r.device, r.memory)
	must(r.t, err)
	inherited := len(l.Inherited())
	l.Start(Handlers{
		FS: r.fakeFS, Options: &fuse.MountOptions{MaxWrite: MaxWrite, MaxBackground: 1024},
		Releasing: func(uint64) { r.note("release") },
		Poll:      func(*PollIn) (uint32, fuse.Status) { return 0, fuse.ENOSYS },
	}, func(uint64) {})
	r.loop = l
	return inherited
}

// shell starts a command, since a process should not use a mount that it serves.
func (r *rig) shell(code string) *exec.Cmd {
	cmd := exec.Command("bash", "-ec", `cd "$0"; `+code, r.dir)
	must(r.t, cmd.Start())
	return cmd
}

// block leaves that many lookups waiting.
func (r *rig) block(n int) (callers []*exec.Cmd) {
	for i := range n {
		callers = append(callers, r.shell(fmt.Sprint("test -e slow", i)))
		<-r.waiting
	}
	return callers
}

func TestAReleaseIsKnownBeforeTheNextOpen(t *testing.T) {
	r := newRig(t)
	must(t, r.shell(`for i in {1..2000}; do : < file; done`).Wait())
	r.mu.Lock()
	defer r.mu.Unlock()
	if want := slices.Repeat([]string{"open", "release"}, 2000)[:3999]; !slices.Equal(r.events[:3999], want) {
		t.Error("an open has overtaken a release")
	}
}

// longSlots is how many long requests can be under way.
var longSlots = classSizes[direct].count + classSizes[long].count

func TestLongWritesWaitWholeAndTakeOnlyTheirOwnMemory(t *testing.T) {
	r := newRig(t)
	const size = 20_000
	var callers []*exec.Cmd
	var want []string
	for i := range longSlots - 1 {
		callers = append(callers, r.shell(fmt.Sprintf(`printf slow%%%dd %d | dd of=file%[2]d bs=1M iflag=fullblock conv=notrunc status=none`, size, i)))
		if want = append(want, fmt.Sprintf("slow%*d", size, i)); <-r.waiting != want[i] {
			t.Fatalf("write %d has changed", i)
		}
	}
	must(t, r.shell(`test -e other`).Wait())
	var st syscall.Stat_t
	if must(t, syscall.Fstat(r.memory, &st)); st.Blocks*512 > 6*MaxWrite {
		t.Errorf("%d writes of %d bytes take %d", len(want), size, st.Blocks*512)
	}

	r.loop.Suspend()
	for range callers {
		r.answer <- Later
	}
	must(t, r.loop.Close())
	r.start()
	for range callers {
		got := <-r.waiting
		want = slices.DeleteFunc(want, func(text string) bool { return text == got })
		r.answer <- fuse.OK
	}
	for _, caller := range callers {
		must(t, caller.Wait())
	}
	if len(want) > 0 {
		t.Errorf("the successor has not got %d writes as they were", len(want))
	}
}

// fullSlots returns slots that have no room for another long request, and the requests in them.
func fullSlots(t *testing.T) (s *slots, held []Request) {
	memory, err := NewMemory()
	must(t, err)
	s, err = mapSlots(memory)
	must(t, errors.Join(err, syscall.Close(memory)))
	t.Cleanup(func() { must(t, s.unmap()) })
	s.abandon() // so that filling them never waits
	for r, ok := s.takeWhole(); ok; r, ok = s.takeWhole() {
		r.bytes = r.class.slot(r.slot)
		held = append(held, s.shrink(r))
	}
	if len(held) != longSlots {
		t.Fatalf("%d long requests fit", len(held))
	}
	s.abandoned = false
	return s, held
}

func TestAnyFreeLongSlotLetsReadingGoOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, held := fullSlots(t)
		for i, r := range held {
			s.free(r)
			began := time.Now()
			if _, ok := s.takeWhole(); !ok || time.Since(began) > directWait {
				t.Fatalf("nothing can be read after request %d has ended", i)
			}
		}
	})
}

func TestReadingPrefersADirectSlotThatIsSoonFree(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, held := fullSlots(t)
		heldIn := func(class int) Request {
			return held[slices.IndexFunc(held, func(r Request) bool { return r.class == &s.classes[class] })]
		}
		s.free(heldIn(long))
		time.AfterFunc(directWait/2, func() { s.free(heldIn(direct)) })
		if r, _ := s.takeWhole(); r.class != &s.classes[direct] {
			t.Error("a long slot was given all its memory")
		}
	})
}

func TestSlowRequestsHoldUpNoOther(t *testing.T) {
	r := newRig(t)
	callers := r.block(2 * longSlots)
	must(t, r.shell(`dd if=file of=file bs=1M count=3 conv=notrunc status=none`).Wait())
	for _, caller := range callers {
		must(t, caller.Process.Kill()) // which takes an interrupt
		_ = caller.Wait()
	}
}

func TestASlowRequestAfterManyQuickOnesHoldsUpNoOther(t *testing.T) {
	r := newRig(t)
	for range 5 {
		caller := r.shell(`for i in {1..200}; do test -e file$i; done; test -e slow`)
		<-r.waiting
		must(t, r.shell(`test -e other`).Wait())
		r.answer <- fuse.OK
		must(t, caller.Wait())
	}
}

func TestASuccessorServesWhatWasNotAnswered(t *testing.T) {
	r := newRig(t)
	const waiting = 40
	callers := r.block(waiting)
	for range 3 {
		must(t, r.shell(`test -e file`).Wait())
		r.loop.Suspend()
		for range waiting {
			r.answer <- Later
		}
		must(t, r.loop.Close())
		if inherited := r.start(); inherited != waiting {
			t.Fatalf("%d requests are inherited", inherited)
		}
		for range waiting {
			<-r.waiting
		}
	}
	must(t, callers[0].Process.Kill())
	_ = callers[0].Wait()
	for range callers[1:] {
		r.answer <- fuse.OK
	}
	for _, caller := range callers[1:] {
		must(t, caller.Wait())
	}
}
