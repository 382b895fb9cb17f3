package retention

import (
	"mqfs/engine/internal/queuetable"
	"mqfs/internal/vfs"
)

// worthJoining is how many gaps must touch the one before them, since joining costs a sync.
const worthJoining = 16

// joinGaps makes one gap of those that touch. Otherwise one message that stays would collect a row for each deletion behind it.
func (d *Deleter) joinGaps(q *queuetable.Queue) error {
	var v queuetable.View
	d.Table.Read(func(s *queuetable.State) { v = s.ViewOf(q) })
	// A replay and the measuring of sizes count a gap whole, so neither may start within the joined one.
	runs := v.Gaps.Touching(func(g queuetable.Gap) bool {
		return g.To <= v.Sizes.End.Offset && d.Catalog.GapEnd(q, g) < d.Checkpointer.Position()
	})
	var absorbed []queuetable.Gap
	for _, run := range runs {
		absorbed = append(absorbed, run[1:]...)
	}
	if len(absorbed) < worthJoining {
		return nil
	}
	// Until the other rows are gone they lie within the first, which Restore allows for.
	var failure error
	for i, run := range runs {
		if failure = d.Catalog.PutGap(q, queuetable.Join(run), d.Catalog.GapEnd(q, run[len(run)-1])); failure != nil {
			runs = runs[:i]
			break
		}
	}
	if err := d.Catalog.Commit(nil); err != nil {
		return err
	}
	joined := v.Gaps.Joined(runs)
	d.Table.Update(func(*queuetable.State) { q.Gaps = joined })
	for _, run := range runs {
		if failure == nil {
			failure = d.Catalog.ForgetGaps(q, run[1:])
		}
	}
	return vfs.IgnoreShortage(failure)
}
