package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"mqfs/backend"
	"mqfs/engine/internal/catalog"
	"mqfs/engine/internal/follower"
	"mqfs/engine/internal/inventory"
	"mqfs/engine/internal/queuetable"
	"mqfs/engine/internal/recovery"
	"mqfs/engine/internal/repair"
	"mqfs/engine/internal/storelock"
	"mqfs/engine/internal/verify"
	"mqfs/layout"
)

// Check reads a whole store, changing nothing, and compares the queues and the Index with
// the log. Damage goes in the report; an error means that the check could not be made.
// What an unclean stop has left to be redone is no damage.
func Check(ctx context.Context, dir string, o Options) (*Report, error) {
	return check(ctx, dir, o, func(*inventory.Inventory) error { return nil })
}

// check lets accept refuse the store before the long read.
func check(ctx context.Context, dir string, o Options, accept func(*inventory.Inventory) error) (*Report, error) {
	o.Access = ReadOnly
	p, err := planOpen(dir, o)
	if err != nil {
		return nil, explainUnreadable(err)
	}
	r, err := openReadOnly(p, queuetable.New(), &backend.Traffic{}, follower.Options{CountOnly: true, Progress: p.progressUntil(ctx)})
	if err != nil {
		return nil, err
	}
	defer r.files.Close()
	store := r.loaded()
	if err := accept(store.Inventory); err != nil {
		return nil, err
	}
	report := &Report{Bytes: int64(store.State.End - store.State.Start)}
	addTo := func(losses *[]Loss) func(Queue, layout.QueueOffset, layout.QueueOffset) {
		return func(q Queue, from, to layout.QueueOffset) { *losses = append(*losses, Loss{q, from, to}) }
	}
	report.Messages, err = verify.Check(ctx, store, verify.Findings{
		Damage: report.addDamage, Lost: addTo(&report.Lost), Skipped: addTo(&report.Skipped), Progress: p.Progress,
	})
	report.Lost, report.Skipped, report.Notes = mergeLosses(report.Lost), mergeLosses(report.Skipped), p.dir.Notes()
	return report, err
}

// Repair rebuilds a store's queues and Index from its log. It copies damaged bytes of the log
// out, and puts placeholders there: readers skip them, offsets stay as they were, and RocketMQ
// can open the store. The report tells what was found, as Check does. It can be cut short and run again.
func Repair(ctx context.Context, dir string, o Options) (*Report, error) {
	p, err := planOpen(dir, o)
	if err = cmp.Or(err, p.refusal); err != nil {
		return nil, err
	}
	if running, _ := p.dir.InUse(); running {
		return nil, storelock.InUse(p.dir)
	}
	report, err := check(ctx, dir, o, (*inventory.Inventory).RefuseFeatures)
	if err != nil {
		return nil, err
	}
	// The second rebuild reads the placeholders. It patches too, if they have brought more damage to light.
	for range 3 {
		patched, err := rebuildAndPatch(p, report)
		if err = errors.Join(err, ctx.Err()); err != nil || !patched {
			return report, err
		}
	}
	return report, fmt.Errorf("%s is still damaged where it has just been patched; check the disk", dir)
}

func rebuildAndPatch(p openPlan, report *Report) (patched bool, err error) {
	w, damage, err := openWriter(p, queuetable.New(), &backend.Traffic{}, true)
	if err != nil {
		return false, err
	}
	if err := countRepairs(w.deleter.Catalog, damage); err != nil {
		return false, errors.Join(err, w.close())
	}
	copies, unmarked, err := repair.Patcher{Files: w.files, Table: w.table, Spare: w.guard.Spare}.Patch(damage)
	report.Copies = append(report.Copies, copies...)
	for _, m := range unmarked {
		report.Notes = append(report.Notes, fmt.Sprintf("there is no room to mark message %d of %s/%d, so reading it stays an error", m.Offset, m.Queue.Topic, m.Queue.ID))
	}
	return len(damage.Stretches) > 0, errors.Join(err, w.close())
}

// countRepairs tells later mounts that these queues' bytes have moved.
func countRepairs(rows *catalog.Catalog, damage *recovery.Damage) (err error) {
	counted := map[Queue]bool{}
	for _, m := range damage.Lost {
		if err == nil && !counted[m.Queue] {
			counted[m.Queue], err = true, rows.CountRepair(m.Queue)
		}
	}
	return rows.Commit(err)
}
