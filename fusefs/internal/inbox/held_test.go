package inbox

import (
	"os"
	"strings"
	"syscall"
	"testing"

	"mqfs/internal/vfs/memfs"

	. "mqfs/fusefs/internal/ingest/ingesttest"
)

// writeHeld opens a held file with bytes that go to a file.
func (r *rig) writeHeld() *Handle {
	r.T.Helper()
	h, err := owner.Create(r.node("."), "f.tmp", os.O_WRONLY, Attr{})
	Must(r.T, err)
	Must(r.T, h.Write(ctx, []byte(Spilled)))
	return h
}

// expectHeldWhole cuts the power, and then publishes the held file.
func (r *rig) expectHeldWhole() {
	r.T.Helper()
	r = r.restart(r.Disk.Crash(nil))
	file, err := r.node(".").Lookup("f.tmp")
	Must(r.T, err)
	Must(r.T, owner.Rename(file, r.node("."), "f"))
	r.Expect(Spilled)
}

func TestAsyncHeldFileIsNeverRestoredWithoutItsBytes(t *testing.T) {
	r := newRig(t, Mode{Async: true})
	Must(t, r.writeHeld().Flush(ctx))
	Must(t, r.Drafts.SyncJournal()) // as another writer's fsync would
	r.expectHeldWhole()
}

func TestFailedSyncOfDraftIsNotJustRepeated(t *testing.T) {
	r := newRig(t, Mode{})
	h := r.writeHeld()
	r.Disk.SetFault(func(op memfs.Op) error {
		if op.Kind == memfs.OpSync && strings.HasPrefix(op.Path, r.DraftDir()+"/") {
			return syscall.EIO
		}
		return nil
	})
	Refused(t, h.Flush(ctx), syscall.EIO)
	r.Disk.SetFault(nil)
	Must(t, h.Flush(ctx))
	r.expectHeldWhole()
}

func TestSettingTheTimesOfARestoredFileKeepsItsSavedBytes(t *testing.T) {
	r := newRig(t, Mode{})
	r.dropFile("a.tmp", "one")
	r = r.restart(r.Disk.Kill())
	h, err := owner.Open(r.node("a.tmp"), os.O_WRONLY)
	Must(t, err)
	Must(t, h.WriteAt([]byte("two"), 0))
	Must(t, owner.Touch(h.File(), r.now()))
	r = r.restart(r.Disk.Kill())
	r.rename("a.tmp", "a")
	r.Expect("one")
}

func TestTopicWithAHeldFileIsNotDeleted(t *testing.T) {
	r := newRig(t, Mode{})
	Must(t, r.node(".").Mkdir("d", Attr{}))
	r.dropFile("d/a.tmp", "one")
	remove := func() error { return r.Store.DeleteTopic(ctx, First.Topic) }
	Refused(t, r.set.DeleteTopic(First.Topic, remove), syscall.ENOTEMPTY)
	Must(t, r.node("d/a.tmp").Remove())
	Must(t, r.set.DeleteTopic(First.Topic, remove))
	Equal(t, []int{r.set.names.count, len(r.set.roots)}, []int{0, 0})
	r.ExpectTidy()
}

func TestGuestCannotMoveAFolderWithAnotherUsersFile(t *testing.T) {
	r, guest := newRig(t, Mode{}), User{Guest: true, UID: 7}
	Must(t, r.node(".").Mkdir("d.tmp", Attr{UID: guest.UID}))
	r.dropFile("d.tmp/a", "one")
	Refused(t, guest.Rename(r.node("d.tmp"), r.node("."), "d"), syscall.EPERM)
	Must(t, r.node("d.tmp/a").SetAttr(func(a *Attr) { a.UID = guest.UID }))
	Must(t, guest.Rename(r.node("d.tmp"), r.node("."), "d"))
	r.Expect("one")
}

func TestOwnersRightsAreCheckedWithoutTheSharedLock(t *testing.T) {
	root := newRig(t, Mode{}).node(".")
	Must(t, root.names.locked(func() error { return owner.MayChange(root) }))
}
