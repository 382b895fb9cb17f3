// Package remotingtest is a server on loopback for tests, which gives the replies that a real one will not.
// It shares no code with the client, so the two check each other's frames.
package remotingtest

import (
	"bytes"
	"encoding/binary"
	"io"
	"net"
	"sync"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"mqfs/cluster/internal/remoting"
)

// Request is one that awaits its reply. It need never get one.
type Request struct {
	remoting.Command
	Conn net.Conn
	id   uint32
}

// Frame returns the bytes of a reply.
func (r Request) Frame(reply remoting.Command) []byte {
	header, _ := json.Marshal(struct { // these types cannot fail
		Code    int               `json:"code"`
		ID      uint32            `json:"opaque"`
		Flag    int               `json:"flag"`
		Remark  string            `json:"remark"`
		Fields  map[string]string `json:"extFields"`
		Version int               `json:"version"`
	}{reply.Code, r.id, 1, reply.Remark, reply.Fields, reply.Version}, jsontext.AllowInvalidUTF8(true))
	b := binary.BigEndian.AppendUint32(nil, uint32(4+len(header)+len(reply.Body)))
	return append(append(binary.BigEndian.AppendUint32(b, uint32(len(header))), header...), reply.Body...)
}

// Reply answers, if the client is still there.
func (r Request) Reply(reply remoting.Command) { _, _ = r.Conn.Write(r.Frame(reply)) }

// Server runs until it is stopped or its test ends.
type Server struct {
	Address string
	stop    func()
}

// Start serves at a free port. The requests of one connection are handled in turn.
func Start(t testing.TB, handle func(Request)) *Server { return StartAt(t, "127.0.0.1:0", handle) }

// StartAt serves at an address, such as that of a server that was stopped.
func StartAt(t testing.TB, address string, handle func(Request)) *Server {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		t.Fatal(err)
	}
	return Serve(t, listener, handle)
}

// Serve serves on a listener, which it closes in the end.
func Serve(t testing.TB, listener net.Listener, handle func(Request)) *Server {
	var accepting, serving sync.WaitGroup
	var conns []net.Conn
	accepting.Go(func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			conns = append(conns, conn)
			serving.Go(func() {
				for r, ok := read(conn); ok; r, ok = read(conn) {
					handle(r)
				}
			})
		}
	})
	s := &Server{listener.Addr().String(), sync.OnceFunc(func() {
		_ = listener.Close()
		accepting.Wait()
		for _, conn := range conns {
			_ = conn.Close()
		}
		serving.Wait()
	})}
	t.Cleanup(s.stop)
	return s
}

// Stop closes the listener and every connection.
func (s *Server) Stop() { s.stop() }

func read(conn net.Conn) (r Request, ok bool) {
	var size uint32
	if binary.Read(conn, binary.BigEndian, &size) != nil {
		return r, false
	}
	var in bytes.Buffer
	if _, err := io.CopyN(&in, conn, int64(size)); err != nil {
		return r, false
	}
	number := func(width int) (n int) {
		for _, digit := range in.Next(width) {
			n = n<<8 | int(digit)
		}
		return n
	}
	in.Next(1)
	bodySize := int(size) - 4 - number(3)
	r.Conn, r.Code, r.Fields = conn, number(2), map[string]string{}
	in.Next(3)
	r.id = uint32(number(4))
	in.Next(4)
	r.Remark = string(in.Next(number(4)))
	for in.Next(4); in.Len() > bodySize; {
		name := string(in.Next(number(2)))
		r.Fields[name] = string(in.Next(number(4)))
	}
	r.Body = in.Bytes()
	return r, true
}
