package indextrim_test

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	"mqfs/backend"
	"mqfs/engine/internal/follower"
	"mqfs/engine/internal/freed"
	"mqfs/engine/internal/indextrim"
	"mqfs/engine/internal/inventory"
	"mqfs/engine/internal/parttest"
	"mqfs/engine/internal/reader"
	"mqfs/engine/internal/recovery"
	"mqfs/engine/internal/storedir"
	"mqfs/engine/internal/storetest"
	"mqfs/engine/internal/verify"
	"mqfs/internal/vfs"
	"mqfs/internal/vfs/memfs"
	"mqfs/layout"
)

// audit is kept, and jobs die.
var audit, jobs = storetest.A, storetest.B

type rig struct {
	*storetest.Rig
	trimmer *indextrim.Trimmer
}

func withTrimmer(r *storetest.Rig) rig {
	return rig{r, indextrim.New(indextrim.Config{
		Files: r.Files, Table: r.Table, Guard: r.Guard, Catalog: r.Catalog(), Appender: r.Appender(), Checkpointer: r.Checkpointer(),
	})}
}

// newRig has Index files of 24 entries, unless configured otherwise.
func newRig(t *testing.T, configure ...func(*backend.Settings)) rig {
	r := storetest.New(t, append(configure, func(s *backend.Settings) { s.SegmentSize = 1 << 20 })...)
	parttest.Must(t, errors.Join(r.Files.Index.Restore(nil, 0, true), vfs.ReplaceFile(r.FS, r.Files.Path(storedir.AbortFile), nil)))
	return withTrimmer(r)
}

// work appends an audit message and then some jobs, several times.
func (r rig) work(times, each int) {
	for range times {
		r.Put(audit, 1)
		r.Put(jobs, each)
	}
}

// finishJobs deletes every job, and notes its record as freed. The log keeps its bytes, which the trimmer never reads.
func (r rig) finishJobs() {
	var stretches []freed.Stretch
	for v, offset := r.View(jobs), r.View(jobs).First; offset < v.Next; offset++ {
		e := parttest.Get(v.Entry(offset))
		stretches = append(stretches, freed.Stretch{From: e.LogOffset, To: e.End()})
	}
	parttest.Must(r.T, errors.Join(r.Deleter().Purge(r.T.Context(), jobs), r.Files.Freed.Add(stretches)))
}

func (r rig) step() { r.T.Helper(); parttest.Must(r.T, r.trimmer.Step(r.T.Context())) }

// entries returns how many each file has, having checked that the disk has no other files.
func (r rig) entries() (counts []int32) {
	r.T.Helper()
	var names []string
	for _, f := range r.Files.Index.Files() {
		names, counts = append(names, f.Name), append(counts, f.Header.Next-1)
	}
	for _, dir := range []string{storedir.IndexDir, storedir.SumsDir} {
		var found []string
		for _, e := range parttest.Get(r.FS.ReadDir(r.Files.Path(dir))) {
			found = append(found, e.Name)
		}
		parttest.Equal(r.T, dir, found, names)
	}
	return counts
}

// findKey checks that a message's key leads to it.
func findKey(keys reader.Keys, q backend.Queue, offset layout.QueueOffset, at layout.LogOffset) error {
	query := backend.KeyQuery{Topic: q.Topic, Keys: []string{storetest.Body(q, offset)}}
	ids, err := keys.Find(query, nil)
	has, hasErr := keys.Has(query)
	if err = errors.Join(err, hasErr); err != nil || !has || !slices.Contains(ids, layout.ID{Offset: at}) {
		return fmt.Errorf("the key %s finds %v and %t, not %d: %w", query.Keys, ids, has, at, err)
	}
	return nil
}

// expectKeys looks up every live message.
func expectKeys(r *storetest.Rig, keys reader.Keys) {
	r.T.Helper()
	for _, q := range []backend.Queue{audit, jobs} {
		for v, offset := r.View(q), r.View(q).First; offset < v.Next; offset++ {
			parttest.Must(r.T, findKey(keys, q, offset, parttest.Get(v.Entry(offset)).LogOffset))
		}
	}
}

// follow opens the store on a disk read-only.
func (r rig) follow(disk *memfs.FS) (*storetest.Rig, *follower.Follower, reader.Keys) {
	ro := r.On(disk)
	f := parttest.Get(follower.New(ro.Files, ro.Table, follower.Options{}))
	return ro, f, reader.ForFollower(ro.Files, ro.Table, &ro.Traffic.Out, f.CatchUp).Keys()
}

// expectSound checks the store on a disk, and looks up its keys, without changing it.
func (r rig) expectSound(disk *memfs.FS) {
	r.T.Helper()
	ro, f, keys := r.follow(disk)
	expectKeys(r.Rig, keys)
	lost := func(q backend.Queue, from, _ layout.QueueOffset) { r.T.Fatalf("%v has lost %d", q, from) }
	parttest.Get(verify.Check(r.T.Context(), verify.Store{Files: ro.Files, State: ro.Table.Unlocked(), Inventory: f.Inventory()}, verify.Findings{
		Damage: func(d *backend.CorruptionError) { r.T.Fatal(d) }, Lost: lost, Skipped: lost, Progress: func(_, _ int64) {},
	}))
}

// restart recovers the store on a disk, which must need no rebuild.
func (r rig) restart(disk *memfs.FS) rig {
	r.T.Helper()
	next := r.On(disk)
	inv := parttest.Get(inventory.Take(next.Files))
	parttest.Must(r.T, inv.AdoptSizes())
	parttest.Get(recovery.Run(recovery.Config{
		Files: next.Files, Table: next.Table, Inventory: inv, Guard: next.Guard, Catalog: next.Catalog(), Deleter: next.Deleter(),
		StartSyncs: next.Syncer().Start, NewEpoch: next.Topics().NewEpoch, Progress: func(_, _ int64) {},
	}))
	if next.Noted("rebuilding") {
		r.T.Fatal(next.Files.Notes())
	}
	return withTrimmer(next)
}
