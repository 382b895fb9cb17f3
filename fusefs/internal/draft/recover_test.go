package draft_test

import (
	"strings"
	"syscall"
	"testing"

	"mqfs/backend"

	"math/rand/v2"

	"mqfs/fusefs/internal/draft"
	. "mqfs/fusefs/internal/ingest/ingesttest"
	"mqfs/internal/vfs"
	"mqfs/internal/vfs/memfs"
	"mqfs/layout"
)

func TestDraftIsFoundBelowWhereItWasSaved(t *testing.T) {
	r := newRig(t, Mode{NoIndex: true})
	other := backend.Message{Properties: layout.Properties(nil).With(layout.PropTags, "unsynced")}
	_, err := r.Store.Append(ctx, First, 0, []backend.Message{other, other, other})
	Must(t, err)
	r.saved("mine")
	second := openStore(t, r.Disk.Crash(nil), r.Mode)
	Equal(t, second.Bodies("unsynced"), nil)
	second.Crashes(rand.New(rand.NewPCG(4, 4)), func(disk *memfs.FS, _ bool, _ string) {
		third := r.restart(disk)
		defer third.Stop()
		third.Expect("mine")
	})
	second.start().Expect("mine")
}

func TestRestartPublishesInOrderOfSaving(t *testing.T) {
	r := newRig(t, Mode{})
	want := strings.Fields("a b c d e f g h")
	for _, text := range want {
		r.saved(text)
	}
	r.write(Spilled) // never saved
	r = r.restart(r.Disk.Kill())
	r.Expect(want...)
	Mentions(t, r.Notes, "published 8 of the 8")
	r.ExpectTidy()
}

func TestRetiredDraftStaysDeleted(t *testing.T) {
	r := newRig(t, Mode{})
	r.publish(r.saved("gone"))
	Must(t, r.Drafts.Maintain())
	Must(t, r.Store.Purge(ctx, First))
	r.restart(r.Disk.Crash(nil)).Expect()
}

func TestDamagedDraftIsSetAside(t *testing.T) {
	for name, damage := range map[string]func(vfs.File) error{
		"flipped": func(f vfs.File) error { _, err := f.WriteAt([]byte("!"), 100); return err },
		"cut":     func(f vfs.File) error { return f.Truncate(100) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, Mode{})
			r.saved(Spilled)
			r.saved("sound")
			file := r.DraftFiles()[0]
			disk := r.Disk.Kill()
			f, err := disk.Open(r.DraftDir()+"/"+file, vfs.Write)
			Must(t, err)
			Must(t, damage(f))
			Must(t, f.Close())

			r = r.restart(disk)
			Mentions(t, r.Reports, file+".unpublished")
			r = r.restart(disk.Crash(nil))
			r.Expect("sound")
			Mentions(t, r.Notes, file+".unpublished")
			Equal(t, r.DraftFiles(), []string{file + ".unpublished"})
			Equal(t, r.Rows(), 0)
		})
	}
}

// Its caller would go on to delete the message, which a restart would then publish again.
func TestMaintainFailsOnceItsJournalCannotDelete(t *testing.T) {
	r := newRig(t, Mode{})
	r.publish(r.saved("line"))
	r.Disk.SetFault(func(op memfs.Op) error {
		if op.Kind == memfs.OpSync && strings.HasSuffix(op.Path, "drafts.journal") {
			return syscall.ENOSPC
		}
		return nil
	})
	Refused(t, r.Drafts.Maintain(), syscall.ENOSPC)
}

func TestHeldDraftIsRestoredAndNotPublished(t *testing.T) {
	r := newRig(t, Mode{})
	d := r.write("half")
	d.Location = &draft.Location{Serial: 7, Name: []byte("a.tmp"), Holds: draft.Holds{ByName: true}}
	Must(t, r.Drafts.Save(d, &r.to, false, true))
	Must(t, r.Drafts.SaveAttr(d, draft.Attr{UID: 5}, 9))

	second := OpenRig(t, r.Disk.Kill(), r.Mode)
	second.OpenDrafts()
	var held []draft.Held
	second.Recover(func(found []draft.Held, _ func(string, error)) { held = found })
	second.Expect()
	Equal(t, len(held), 1)
	Equal(t, held[0].Location, draft.Location{Serial: 7, Name: []byte("a.tmp"), Holds: draft.Holds{ByName: true}, Attr: draft.Attr{UID: 5}, Since: 9})
	Equal(t, held[0].Draft.Size(), 4)
}

func TestADraftThatAPolicyHasDroppedStaysDeleted(t *testing.T) {
	r := newRig(t, Mode{})
	can := r.Store.Capabilities()
	can.BeforeExpiry(r.Drafts.Settle)
	Must(t, can.Deleter.SetPolicy(ctx, First.Topic, 0, func(p *backend.Policy) { p.MaxBytes = 1 }))
	r.publish(r.saved("gone"))
	Must(t, r.Store.Clean())
	r.Expect()
	r.restart(r.Disk.Crash(nil)).Expect()
}

func TestForgetRemovesWhatWasSetAsideOfADraft(t *testing.T) {
	r := newRig(t, Mode{})
	d := r.saved("front")
	id := d.Sent(&r.to).ID
	Must(t, d.WriteAt([]byte(" and more"), 5))
	d.Abandon("line", "append")
	r = r.restart(r.Disk.Kill())
	r.Expect("front")
	Must(t, r.Drafts.Forget([]string{"other"}))
	Equal(t, len(r.DraftFiles()), 1)
	Must(t, r.Drafts.Forget([]string{id}))
	r.ExpectTidy()
}

func TestOnAFullDiskADraftLetsADeletionMakeRoom(t *testing.T) {
	var r *rig
	waits := 0
	r = newRig(t, Mode{MakeRoom: func() bool {
		waits++
		r.Disk.SetFault(nil)
		return r.Drafts.Settle() == nil // as each deletion does
	}})
	fill := func() {
		r.Disk.SetFault(func(op memfs.Op) error {
			if op.Kind == memfs.OpWrite || op.Kind == memfs.OpAllocate {
				return syscall.ENOSPC
			}
			return nil
		})
	}
	fill()
	d := r.saved(Spilled)
	fill()
	r.publish(d)
	r.Expect(Spilled)
	Equal(t, waits, 2)
}
