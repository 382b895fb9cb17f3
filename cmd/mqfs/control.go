package main

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// The control socket lets unmount learn when and how the daemon closed the store. It is an abstract
// Unix socket, so it needs no file in a read-only store and vanishes with the daemon. The daemon
// greets, the client says that it has detached the mount, and the daemon ends with its verdict.
const (
	greeting      = 'h'
	detachedWord  = 'd'
	cleanVerdict  = "closed"
	answerTimeout = 10 * time.Second
)

var errNoAnswer = errors.New("it does not answer")

// controlAddress names a mount's socket. The device tells apart the mounts that different namespaces have at one path.
func controlAddress(m *mountinfo.Info) *net.UnixAddr {
	return &net.UnixAddr{Net: "unix", Name: fmt.Sprintf("@mqfs/%d:%d/%x", m.Major, m.Minor, sha256.Sum256([]byte(m.Mountpoint)))}
}

// peerUID returns the user at the other end, or -1.
func peerUID(conn *net.UnixConn) int {
	uid := -1
	if raw, err := conn.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			if cred, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED); err == nil {
				uid = int(cred.Uid)
			}
		})
	}
	return uid
}

// controlServer is the daemon's end.
type controlServer struct {
	listener *net.UnixListener // nil if there is no socket
	stop     chan struct{}     // receives once a client has detached the mount

	mu      sync.Mutex
	clients map[*net.UnixConn]bool
}

func newControlServer() *controlServer {
	return &controlServer{stop: make(chan struct{}, 1), clients: map[*net.UnixConn]bool{}}
}

// listenControl opens the socket of the mount at dir. A mount is of use without one, so failure is only logged.
func listenControl(dir string, log *slog.Logger) *controlServer {
	s := newControlServer()
	m, err := mountAt(dir)
	if m != nil {
		err = s.listen(controlAddress(m))
	}
	if s.listener == nil {
		log.Warn("mqfs unmount will be unable to wait for this daemon", "cause", err)
	}
	return s
}

func (s *controlServer) listen(address *net.UnixAddr) (err error) {
	// The kernel reuses device numbers, so the previous daemon may hold the name a moment longer.
	for deadline := time.Now().Add(answerTimeout); ; time.Sleep(10 * time.Millisecond) {
		if s.listener, err = net.ListenUnix("unix", address); err == nil {
			go s.accept()
			return nil
		}
		if !errors.Is(err, unix.EADDRINUSE) || time.Now().After(deadline) {
			return err
		}
	}
}

func (s *controlServer) accept() {
	for {
		conn, err := s.listener.AcceptUnix()
		switch {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil:
			time.Sleep(100 * time.Millisecond) // out of descriptors, for now
		case !slices.Contains([]int{0, os.Geteuid()}, peerUID(conn)):
			_ = conn.Close()
		default:
			go s.attend(conn)
		}
	}
}

func (s *controlServer) attend(conn *net.UnixConn) {
	s.mu.Lock()
	s.clients[conn] = true
	s.mu.Unlock()
	_, _ = conn.Write([]byte{greeting}) // a client that has gone fails the read too
	if _, err := conn.Read(make([]byte, 1)); err == nil {
		select {
		case s.stop <- struct{}{}:
		default:
		}
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.clients, conn)
	_ = conn.Close()
}

// stopListening frees the socket's name. Clients that have been greeted stay.
func (s *controlServer) stopListening() {
	if s.listener != nil {
		_ = s.listener.Close()
	}
}

// report tells every client how the store closed.
func (s *controlServer) report(outcome error) {
	verdict := cleanVerdict
	if outcome != nil {
		verdict = outcome.Error()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for conn := range s.clients {
		_, _ = io.WriteString(conn, verdict)
		_ = conn.Close()
	}
}

// controlClient is unmount's end.
type controlClient struct {
	conn  *net.UnixConn
	store string
}

// dialControl returns once the daemon of a mount has undertaken to report.
func dialControl(m *mountinfo.Info) (*controlClient, error) {
	conn, err := net.DialUnix("unix", nil, controlAddress(m))
	if err != nil {
		return nil, err
	}
	c := &controlClient{conn, m.Source}
	if !slices.Contains(strings.Split(m.VFSOptions, ","), fmt.Sprint("user_id=", peerUID(conn))) {
		c.close()
		return nil, errors.New("its socket belongs to another user than the mount")
	}
	_ = conn.SetReadDeadline(time.Now().Add(answerTimeout))
	if _, err := conn.Read(make([]byte, 1)); err != nil {
		c.close()
		if errors.Is(err, os.ErrDeadlineExceeded) {
			return nil, errNoAnswer
		}
		return nil, err
	}
	_ = conn.SetReadDeadline(time.Time{}) // closing takes as long as the disk does
	return c, nil
}

// awaitClose says that the mount is detached, and returns the daemon's verdict.
func (c *controlClient) awaitClose() error {
	// The daemon may have finished unprompted, and then either call can fail with the verdict intact.
	_, _ = c.conn.Write([]byte{detachedWord})
	verdict, _ := io.ReadAll(c.conn)
	switch string(verdict) {
	case cleanVerdict:
		return nil
	case "":
		return fmt.Errorf("the daemon died before it had closed the store %s; the next mount will recover it", c.store)
	}
	return errors.New(string(verdict))
}

func (c *controlClient) close() { _ = c.conn.Close() }
