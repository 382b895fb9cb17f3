package tree

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"

	"mqfs/backend"
	"mqfs/fusefs/internal/erase"
	"mqfs/fusefs/internal/refusal"
	"mqfs/fusefs/internal/view"
	"mqfs/layout"
)

// replacers are the programs that remove a name in order to put another file there. The kernel's request is the same as rm's.
var replacers = []string{"mv", "cp", "install", "ln", "tar", "gtar", "bsdtar", "cpio", "unzip", "rsync"}

// eraseByID returns the remove of a name in ids/. The eraser is nil if the back end cannot erase.
func eraseByID(b backend.Reader, e *erase.Eraser) func(context.Context, Caller, *Node) error {
	return func(ctx context.Context, who Caller, n *Node) error {
		if e == nil {
			return refusal.New(syscall.EPERM, "a broker cannot erase one message", "wait for it to expire, or rm -r the topic")
		}
		if program := programOf(who); slices.Contains(replacers, program) {
			return refusal.New(syscall.EPERM, program+" may only mean to replace the file, and removing it would erase the message", "to erase it, use rm")
		}
		if id, ok := layout.ParseID(n.Name); ok {
			if err := e.Erase(ctx, id); !errors.Is(err, backend.ErrNotFound) {
				return err
			}
		}
		if _, err := view.WholeSize(ctx, view.ID(b, n.Name), view.Body, view.Lines); err != nil { // it has gone since the lookup
			return err
		}
		return refusal.New(syscall.EPERM, "that is a UNIQ_KEY, which several messages may have, and only an offset id erases",
			"remove the name that the field id has in json/ids/"+n.Name)
	}
}

// programOf returns "" where /proc does not tell.
func programOf(who Caller) string {
	name, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", who.PID))
	return strings.TrimSpace(string(name))
}
