package engine

import (
	"errors"
	"io"
	"time"

	"mqfs/backend"
	"mqfs/engine/internal/appender"
	"mqfs/engine/internal/catalog"
	"mqfs/engine/internal/checkpoint"
	"mqfs/engine/internal/indextrim"
	"mqfs/engine/internal/inventory"
	"mqfs/engine/internal/logsync"
	"mqfs/engine/internal/offsets"
	"mqfs/engine/internal/queuetable"
	"mqfs/engine/internal/reader"
	"mqfs/engine/internal/recovery"
	"mqfs/engine/internal/retention"
	"mqfs/engine/internal/sizes"
	"mqfs/engine/internal/storedir"
	"mqfs/engine/internal/storelock"
	"mqfs/engine/internal/sweep"
	"mqfs/engine/internal/topics"
	"mqfs/internal/vfs"
)

// openWriter locks a store, puts a writer's parts together, and recovers the store, from the log's start if rebuild is set.
func openWriter(p openPlan, table *queuetable.Table, traffic *backend.Traffic, rebuild bool) (*writer, *recovery.Damage, error) {
	if err := vfs.MkdirAll(p.FS, p.dir.Root); err != nil {
		return nil, nil, p.dir.ExplainFull(err)
	}
	lock, err := storelock.Acquire(p.dir)
	if err != nil {
		return nil, nil, p.dir.ExplainFull(err)
	}
	guard := storedir.NewGuard(p.dir)
	w := &writer{
		files: p.openFiles(guard.Spare), table: table, guard: guard, lock: lock,
		opened: []io.Closer{lock}, syncSoon: newSignal(), exportSoon: newSignal(),
	}
	var damage *recovery.Damage
	inv, err := inspect(w.files)
	if err == nil {
		err = w.assemble(p, inv, traffic)
	}
	if err == nil {
		damage, err = w.recover(p, inv, rebuild)
		guard.Reserve.ReleaseIfFull(err)
	}
	if err == nil {
		err = vfs.IgnoreShortage(guard.Reserve.Fill())
	}
	if err != nil {
		return nil, nil, errors.Join(p.dir.ExplainFull(err), w.release())
	}
	guard.Recall()
	return w, damage, nil
}

// inspect takes an inventory. Whatever can refuse a store is here, before the first change to it.
func inspect(files *storedir.Files) (*inventory.Inventory, error) {
	inv, err := inventory.Take(files)
	if err != nil {
		return nil, err
	}
	for _, step := range []func() error{inv.AdoptSizes, inv.AdoptIndexShape, inv.RefuseFeatures, inv.RefuseShortLog} {
		if err := step(); err != nil {
			return nil, err
		}
	}
	files.IndexTags, err = inv.BrokerIndexesTags()
	return inv, err
}

// assemble marks the store as being written, and makes each part from those below it.
func (w *writer) assemble(p openPlan, inv *inventory.Inventory, traffic *backend.Traffic) error {
	files, table, guard := w.files, w.table, w.guard
	rows, err := catalog.Open(p.dir, guard)
	if err != nil {
		return err
	}
	w.opened = append(w.opened, rows)
	err = rows.Commit(rows.UpdateStore(func(row *catalog.Store) {
		row.Version = max(row.Version, catalog.FirstVersion)
		row.Foreign, row.Settings, row.IndexTags = files.Foreign, files.Settings(), files.IndexTags
	}))
	if err != nil {
		return err
	}
	if w.syncer, err = logsync.Open(files, table, guard, &traffic.Syncs); err != nil {
		return err
	}
	w.opened = append(w.opened, w.syncer)
	if err := w.lock.MarkInUse(guard.Spare); err != nil {
		return err
	}
	w.appender, err = appender.New(appender.Config{
		Files: files, Table: table, Guard: guard, Host: p.Host, Appended: &traffic.In, StartSync: w.syncSoon.raise,
	})
	if err != nil {
		return err
	}
	w.reader = reader.ForWriter(files, table, &traffic.Out, w.appender.RewriteEntries)
	w.sizes = sizes.New(sizes.Config{Table: table, Guard: guard, Reader: w.reader, Pause: w.appender.Pause})
	w.checkpointer = &checkpoint.Checkpointer{Files: files, Table: table, Guard: guard, Flushed: w.appender.Flushed, SyncLog: w.syncer.Sync}
	w.topics = topics.New(topics.Config{
		Files: files, Table: table, Guard: guard, Catalog: rows, Appender: w.appender, Syncer: w.syncer, Changed: w.exportSoon.raise,
	}, inv.Catalog)
	ledger := &sweep.Ledger{Table: table, Catalog: rows}
	sweeper := &sweep.Sweeper{Files: files, Table: table, Guard: guard, Ledger: ledger, Checkpointer: w.checkpointer, SyncLog: w.syncer.Force}
	w.freer = &freer{sweeper: sweeper, began: time.Now()}
	w.trimmer = indextrim.New(indextrim.Config{Files: files, Table: table, Guard: guard, Catalog: rows, Appender: w.appender, Checkpointer: w.checkpointer})
	w.deleter = &retention.Deleter{
		Files: files, Table: table, Guard: guard, Catalog: rows, Reader: w.reader, Appender: w.appender,
		Checkpointer: w.checkpointer, SyncLog: w.syncer.Sync, PruneTopics: w.topics.Prune, Ledger: ledger, Measure: w.sizes.Measure,
	}
	w.cleaner = retention.NewCleaner(w.deleter, p.Uptime, sweeper.All)
	w.enforcer = retention.NewEnforcer(w.deleter, p.Uptime)
	if !p.Manual {
		w.relief = newRelief(w.freer, w.enforceNow, p.Uptime)
	}
	return nil
}

// recover fills the table, and then starts the parts that go by it.
func (w *writer) recover(p openPlan, inv *inventory.Inventory, rebuild bool) (*recovery.Damage, error) {
	if err := w.freer.sweeper.Redo(); err != nil {
		return nil, err
	}
	damage, err := recovery.Run(recovery.Config{
		Files: w.files, Table: w.table, Inventory: inv, Guard: w.guard, Catalog: w.deleter.Catalog, Deleter: w.deleter,
		StartSyncs: w.syncer.Start, NewEpoch: w.topics.NewEpoch, Progress: p.Progress, Rebuild: rebuild,
	})
	if err != nil {
		return nil, err
	}
	w.topics.Start(inv.Listed)
	if err := w.deleter.Ledger.Start(inv.Catalog, inv.BrokerWroteLast()); vfs.IgnoreShortage(err) != nil {
		return nil, err
	}
	if w.offsets, err = offsets.Open(p.dir, w.table, w.guard); err != nil {
		return nil, err
	}
	w.opened = append(w.opened, w.offsets)
	return damage, errors.Join(vfs.IgnoreShortage(w.checkpointer.Take()), vfs.IgnoreShortage(w.export()))
}
