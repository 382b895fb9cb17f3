package engine

import (
	"errors"
	"strings"
	"syscall"
	"testing"

	"mqfs/internal/vfs/memfs"
)

func TestTopicStaysDeletedThoughItsFilesCouldNotBeRemoved(t *testing.T) {
	f, ctx := newFixture(t), t.Context()
	f.put(qa, 3)
	f.put(qb, 3)
	must(t, f.Purge(ctx, qa))
	f.fs.SetFault(func(op memfs.Op) error {
		if op.Kind == memfs.OpRemove && strings.HasPrefix(op.Path, f.path(queueDir, qa.Topic)) {
			return syscall.EIO
		}
		return nil
	})
	if err := f.DeleteTopic(ctx, qa.Topic); err == nil {
		t.Fatal("the failure was not reported")
	}
	f.fs.SetFault(nil)
	_ = f.Purge(ctx, qb) // if it is let through, the log moves past the deletion
	f.fs = f.fs.Kill()
	f.open()
	if _, err := f.Queue(ctx, qa); !errors.Is(err, ErrNotFound) {
		t.Fatalf("the topic is back: %v", err)
	}
}
