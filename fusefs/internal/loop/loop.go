// Package loop reads a mount's requests from /dev/fuse, has go-fuse decode each, and writes the answers.
//
// It differs from go-fuse's own server in three ways. Requests are taken one at a time, in the kernel's order, and
// only then served side by side. Each stays in shared memory until it is answered, so that a successor can
// serve what this process has not. And poll works.
//
// go-fuse calls its ProtocolServer experimental, so go.mod pins the version, and a test checks what is relied on.
package loop

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

// maxIdle is how many goroutines may wait for a request. Each takes a thread.
const maxIdle = 2

// Later, as a handler's status, leaves the request for a successor to serve. It may be returned only after Suspend.
const Later = fuse.Status(unix.ERESTART)

// Handlers serve the requests.
type Handlers struct {
	FS      fuse.RawFileSystem
	Options *fuse.MountOptions
	// Releasing hears of a RELEASE before any later request is served. It must not block.
	Releasing func(handle uint64)
	Poll      func(*PollIn) (events uint32, status fuse.Status)
}

// Loop serves one connection to the kernel.
type Loop struct {
	Notifier
	device    int
	handlers  Handlers
	protocol  *fuse.ProtocolServer
	slots     *slots
	turn      *turn
	inherited []Request

	// These belong to whoever has the turn.
	spinner spinner
	habit   habit

	idle    atomic.Int32
	running sync.WaitGroup
	ended   context.Context
	end     context.CancelCauseFunc
}

// New returns a loop on a mounted /dev/fuse. memory comes from NewMemory, in this process or an earlier one.
// The caller closes both descriptors after Close.
func New(device, memory int) (_ *Loop, err error) {
	l := &Loop{Notifier: Notifier(device), device: device}
	l.ended, l.end = context.WithCancelCause(context.Background())
	if l.slots, err = mapSlots(memory); err != nil {
		return nil, err
	}
	if l.turn, err = newTurn(device); err != nil {
		return nil, errors.Join(err, l.slots.unmap())
	}
	l.inherited = l.slots.reclaim(l.awaitsAnswer)
	return l, nil
}

// Inherited returns the requests that the last process read and did not answer, in the kernel's order.
// They are valid until Start.
func (l *Loop) Inherited() []Request { return l.inherited }

// Start serves the inherited requests, and then new ones. It tells answered of each of the former.
func (l *Loop) Start(h Handlers, answered func(unique uint64)) {
	l.handlers, l.protocol = h, fuse.NewProtocolServer(h.FS, h.Options)
	if init := l.slots.init(); init != nil { // go-fuse learns the protocol's version from it
		l.protocol.HandleRequest([][]byte{init}, [][]byte{make([]byte, maxFixedReply)})
	}
	for _, r := range l.inherited {
		l.announce(r)
	}
	for _, r := range l.inherited {
		l.running.Go(func() {
			unique := r.Header().Unique
			l.answer(r, l.serve(r))
			answered(unique)
		})
	}
	l.inherited = nil
	l.idle.Add(1)
	l.running.Go(l.work)
}

// work serves requests until enough others are idle. Its caller has counted it as idle.
func (l *Loop) work() {
	for l.turn.await() {
		l.idle.Add(-1)
		l.serveInTurn()
		if l.idle.Add(1) > maxIdle {
			if l.idle.Add(-1) > 0 {
				return
			}
			l.idle.Add(1) // the others have become busy meanwhile
		}
	}
}

// serveInTurn serves requests until none comes, or another goroutine has taken the turn.
func (l *Loop) serveInTurn() {
	for r, ok := l.next(false); ok; r, ok = l.next(true) {
		if l.idle.CompareAndSwap(0, 1) { // this request may be slow
			l.running.Go(l.work)
		}
		var reply *[]byte
		began, kept := time.Now(), false
		if serve := func() { reply = l.serve(r) }; l.habit.expectsQuick(r.Header()) {
			kept = l.turn.keepDuring(serve)
		} else {
			l.turn.pass()
			serve()
		}
		// The turn is taken before the answer goes out, or the caller's next request would wake another thread.
		if !kept && !l.turn.take() {
			l.answer(r, reply)
			return
		}
		l.habit.served(r.Header(), time.Since(began))
		l.answer(r, reply)
	}
	l.turn.pass()
}

// next reads a request, if one is there or comes during a spin.
func (l *Loop) next(maySpin bool) (r Request, ok bool) {
	began, spin := time.Now(), time.Duration(0)
	if maySpin {
		spin = l.spinner.budget(began)
	}
	if spin > 0 {
		defer func() { l.spinner.spun(ok) }()
	}
	for now := began; l.ended.Err() == nil; {
		switch r, err := l.slots.read(l.device); err {
		case nil:
			l.announce(r)
			return r, true
		case unix.EAGAIN:
			if now.Sub(began) >= spin {
				return r, false
			}
			now = l.spinner.yield(now)
		case unix.EINTR, unix.ENOENT: // the caller has given up
		case unix.ENODEV, unix.ECONNABORTED: // unmounted
			l.finish(nil)
		default:
			l.finish(fmt.Errorf("cannot read /dev/fuse: %w", err))
		}
	}
	return r, false
}

// announce does what has to happen in the kernel's order.
func (l *Loop) announce(r Request) {
	switch r.Header().Opcode {
	case OpRelease:
		l.handlers.Releasing(r.Handle())
	case opInit:
		l.slots.keepInit(r.bytes)
	}
}

// serve returns a buffer from newReply that starts with the answer, or nil if there is none.
func (l *Loop) serve(r Request) *[]byte {
	buffer := newReply(r.replySize())
	header := as[fuse.OutHeader](*buffer)
	size, status := int(unsafe.Sizeof(*header)), fuse.OK
	if r.Header().Opcode == opPoll {
		var out pollOut
		if out.Events, status = l.handlers.Poll(as[PollIn](r.bytes)); status.Ok() {
			size += copy((*buffer)[size:], bytesOf(&out))
		}
	} else if n, refusal := l.protocol.HandleRequest([][]byte{r.bytes}, [][]byte{*buffer}); !refusal.Ok() {
		status = refusal
	} else {
		size, status = n, fuse.Status(-header.Status)
	}
	if size == 0 || status == Later {
		freeReply(buffer)
		return nil
	}
	*header = fuse.OutHeader{Length: uint32(size), Status: -int32(status), Unique: r.Header().Unique}
	return buffer
}

// answer frees the request only once the answer is out, as a successor would need it until then.
func (l *Loop) answer(r Request, reply *[]byte) {
	if reply != nil {
		_, _ = unix.Write(l.device, (*reply)[:as[fuse.OutHeader](*reply).Length]) // it fails only if nobody waits any more
		freeReply(reply)
	} else if l.ended.Err() != nil { // it may be for Later, and a read that began before the end would overwrite it
		l.slots.abandon()
		return
	}
	l.slots.free(r)
}

// awaitsAnswer asks the kernel whether a request is unanswered, by answering an interrupt of it with "try again".
// If the last process had read a real interrupt, that also brings it back.
func (l *Loop) awaitsAnswer(unique uint64) bool {
	err := l.send(unique|interruptBit, -int32(unix.EAGAIN))
	return err == nil || err == unix.EINVAL // the latter if it has not been interrupted
}

func (l *Loop) finish(err error) {
	l.end(err)
	l.turn.end()
}

// Suspend stops the reading of requests. The kernel keeps them, and their callers wait.
func (l *Loop) Suspend() { l.finish(nil) }

// Ended is closed once no more requests are read: at Suspend, or when the mount has gone.
func (l *Loop) Ended() <-chan struct{} { return l.ended.Done() }

// Close waits for the handlers that are running. The loop must have ended, or not started.
func (l *Loop) Close() error {
	l.running.Wait()
	l.turn.close()
	if err := context.Cause(l.ended); err != context.Canceled {
		return errors.Join(err, l.slots.unmap())
	}
	return l.slots.unmap()
}

// as views the start of a message as one of the protocol's structures.
func as[T any](b []byte) *T {
	_ = b[unsafe.Sizeof(*new(T))-1]
	return (*T)(unsafe.Pointer(&b[0]))
}

func bytesOf[T any](value *T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(value)), unsafe.Sizeof(*value))
}
