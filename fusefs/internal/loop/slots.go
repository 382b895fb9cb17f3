package loop

import (
	"cmp"
	"errors"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/edsrzf/mmap-go"
	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

// The shared memory has the INIT request, and then the slots of each class. Changing this needs a new handover.Version.
const initSize = 4096

// classSizes bound the requests being served. A request that finds no room in its class takes a larger slot.
// When none is left, callers wait in the kernel. A slot that the kernel has written
// takes all its memory, and any other only as much as its longest request.
var classSizes = [...]struct{ size, count int }{tiny: {256, 32 << 10}, short: {9 << 10, 1 << 10}, direct: {maxRequest, 4}, long: {maxRequest, 28}}

const (
	tiny = iota
	short
	direct
	long

	maxRequest = MaxWrite + 4096
	directWait = 200 * time.Millisecond
)

// slots hold the requests being served, in memory that outlives the process.
//
// The kernel copies a request straight into a direct slot, so there is no moment at which
// a request has been read and would be lost. Slots are never cleared: the kernel says which still matter.
type slots struct {
	memory  mmap.MMap
	mu      sync.Mutex
	freed   sync.Cond
	classes [len(classSizes)]class
	// abandoned means that some slots will never be freed, so nobody may wait for one.
	abandoned bool
}

type class struct {
	memory []byte
	size   int
	used   int   // how many slots, from the first, this process has used
	free   []int // among those; the last is reused first, as it is in the processor's cache

	populated uint64 // a bit for each slot
}

func (c *class) slot(i int) []byte { return c.memory[i*c.size:][:c.size] }

func (c *class) full() bool { return len(c.free) == 0 && c.used*c.size == len(c.memory) }

func (c *class) nextIsPopulated() bool {
	return len(c.free) > 0 && c.populated&(1<<c.free[len(c.free)-1]) != 0
}

// take needs slots.mu.
func (c *class) take() (slot int, ok bool) {
	if n := len(c.free) - 1; n >= 0 {
		slot, c.free = c.free[n], c.free[:n]
		return slot, true
	}
	if c.full() {
		return 0, false
	}
	c.used++
	return c.used - 1, true
}

// populate touches a slot's pages. If a kill came while the kernel was faulting one in, it would fail the request.
func (c *class) populate(slot int) {
	if c.populated&(1<<slot) == 0 {
		for i := c.size - 1; i >= 0; i -= 4096 {
			c.slot(slot)[i] = 0
		}
		c.populated |= 1 << slot
	}
}

func memorySize() (size int) {
	for _, c := range classSizes {
		size += c.size * c.count
	}
	return initSize + size
}

// NewMemory returns the descriptor of empty memory for a Loop.
func NewMemory() (int, error) {
	fd, err := unix.MemfdCreate("mqfs-requests", unix.MFD_CLOEXEC)
	if err != nil {
		return -1, err
	}
	if err := unix.Ftruncate(fd, int64(memorySize())); err != nil {
		return -1, errors.Join(err, unix.Close(fd))
	}
	return fd, nil
}

func mapSlots(fd int) (*slots, error) {
	fd, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(fd), "requests")
	defer func() { _ = file.Close() }() // the mapping stays
	s := new(slots)
	if s.memory, err = mmap.MapRegion(file, memorySize(), mmap.RDWR, 0, 0); err != nil {
		return nil, err
	}
	s.freed.L = &s.mu
	rest := s.memory[initSize:]
	for i, c := range classSizes {
		s.classes[i], rest = class{memory: rest[:c.size*c.count], size: c.size}, rest[c.size*c.count:]
	}
	return s, nil
}

func (s *slots) unmap() error { return s.memory.Unmap() }

func (s *slots) keepInit(request []byte) { copy(s.memory[:initSize], request) }

// init returns the INIT request, or nil if it has not come yet.
func (s *slots) init() []byte {
	if size := as[fuse.InHeader](s.memory).Length; size > 0 {
		return s.memory[:size]
	}
	return nil
}

// read reads one request. Only one goroutine may call it at a time.
func (s *slots) read(device int) (Request, error) {
	r, ok := s.takeWhole()
	if !ok {
		return r, unix.EINTR
	}
	n, err := unix.Read(device, r.class.slot(r.slot))
	if err != nil {
		s.free(r)
		return r, err
	}
	r.bytes = r.class.slot(r.slot)[:n]
	return s.shrink(r), nil
}

// takeWhole waits for a slot that fits any request, unless some have been abandoned.
// It gives a long slot all its memory only if the direct ones stay busy.
func (s *slots) takeWhole() (r Request, ok bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.classes[direct].full() && !s.classes[long].nextIsPopulated() {
		s.awaitDirect()
	}
	for ; ; s.freed.Wait() {
		for _, r.class = range [...]*class{&s.classes[direct], &s.classes[long]} {
			if r.slot, ok = r.class.take(); ok {
				r.class.populate(r.slot)
				return r, true
			}
		}
		if s.abandoned {
			return r, false
		}
	}
}

// awaitDirect waits up to directWait for a direct slot. It needs mu.
func (s *slots) awaitDirect() {
	deadline := time.Now().Add(directWait)
	defer time.AfterFunc(directWait, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.freed.Broadcast()
	}).Stop()
	for s.classes[direct].full() && !s.abandoned && time.Now().Before(deadline) {
		s.freed.Wait()
	}
}

// shrink moves a request to the smallest slot that it fits, as it may wait for long.
// One that fits no smaller slot moves only out of the last free direct slot.
func (s *slots) shrink(r Request) Request {
	s.mu.Lock()
	defer s.mu.Unlock()
	lastDirect := r.class == &s.classes[direct] && r.class.full()
	for i := range s.classes {
		if c := &s.classes[i]; len(r.bytes) <= c.size && c.size < r.class.size || i == long && lastDirect {
			if slot, ok := c.take(); ok {
				r.class.free = append(r.class.free, r.slot)
				return Request{append(c.slot(slot)[:0], r.bytes...), c, slot}
			}
		}
	}
	return r
}

func (s *slots) free(r Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	r.class.free = append(r.class.free, r.slot)
	s.freed.Signal()
}

// abandon is free for a request that has to stay for a successor.
func (s *slots) abandon() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.abandoned = true
	s.freed.Broadcast()
}

// reclaim returns the requests that an earlier process left in the slots, and that still wait for an answer.
func (s *slots) reclaim(awaitsAnswer func(unique uint64) bool) []Request {
	found := map[uint64]Request{}
	// A kill may have torn a copy. The original is then still whole, so its class goes first.
	for _, i := range []int{direct, long, short, tiny} {
		c := &s.classes[i]
		for ; c.used < classSizes[i].count; c.used++ {
			slot := c.slot(c.used)
			header := as[fuse.InHeader](slot)
			if header.Length == 0 { // never used, and so are those after it
				break
			}
			if _, twice := found[header.Unique]; !twice && header.Unique&interruptBit == 0 && awaitsAnswer(header.Unique) {
				found[header.Unique] = Request{slot[:header.Length], c, c.used}
				continue
			}
			header.Unique = interruptBit // a torn copy must not outlast its original
			c.free = append(c.free, c.used)
		}
	}
	for unique, r := range found {
		found[unique] = s.shrink(r)
	}
	return slices.SortedFunc(maps.Values(found), func(a, b Request) int { return cmp.Compare(a.Header().Unique, b.Header().Unique) })
}
