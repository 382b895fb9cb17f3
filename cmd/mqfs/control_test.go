package main

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/moby/sys/mountinfo"
)

func TestUnmountHearsHowTheStoreClosed(t *testing.T) {
	for want, end := range map[string]func(*controlServer){
		"<nil>":           func(s *controlServer) { s.report(nil) },
		"the disk failed": func(s *controlServer) { s.report(errors.New("the disk failed")) },
		"the daemon died": func(s *controlServer) { s.report(errors.New("")) }, // hangs up without a word
	} {
		m := &mountinfo.Info{Mountpoint: t.TempDir(), VFSOptions: fmt.Sprint("rw,user_id=", os.Geteuid())}
		server := newControlServer()
		if err := server.listen(controlAddress(m)); err != nil {
			t.Fatal(err)
		}
		client, err := dialControl(m)
		if err != nil {
			t.Fatal(err)
		}
		go func() {
			<-server.stop
			server.stopListening()
			end(server)
		}()
		if got := fmt.Sprint(client.awaitClose()); !strings.HasPrefix(got, want) {
			t.Errorf("heard %q, want %q", got, want)
		}
		client.close()
	}
}
