package fusefs

import (
	"context"
	"syscall"
)

// inboxRow is the inbox of a topic or a queue. It has its own remove.
func (t *tree) inboxRow() *row { return permanent(&row{mode: modeDir}) }

// dropInto publishes body as if it had been written to that name in dir.
func (t *tree) dropInto(ctx context.Context, dir *node, name string, body []byte) error {
	return refuse(syscall.EPERM, "this is not a folder of an inbox", "move it into topics/<topic>/inbox/")
}
