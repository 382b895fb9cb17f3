package catalog

import (
	"cmp"
	"math"
	"slices"
	"strconv"

	"mqfs/backend"
	"mqfs/backend/render"
	"mqfs/engine/internal/queuetable"
	"mqfs/layout"
)

// Gap is the row of a queuetable.Gap.
type Gap struct {
	Epoch backend.Epoch      `json:"epoch"`
	From  layout.QueueOffset `json:"from"`
	To    layout.QueueOffset `json:"to"`
	Lines int64              `json:"lines"`
	JSON  int64              `json:"json"`
	Rows  int64              `json:"rows"`
	// LogOffset is that of its last record. The row is obsolete once the log starts after it.
	LogOffset layout.LogOffset `json:"log_offset"`
}

func gapKey(q *queuetable.Queue, from layout.QueueOffset) string {
	return gapPrefix + queueKey(q) + "/" + strconv.FormatInt(int64(from), 10)
}

// PutGap records that messages in the middle of a queue are deleted. The last one lies at that log offset.
func (c *Catalog) PutGap(q *queuetable.Queue, gap queuetable.Gap, last layout.LogOffset) error {
	return c.journal.Put(gapKey(q, gap.From), row{Gap: &Gap{
		Epoch: q.Topic.Epoch, From: gap.From, To: gap.To, Lines: gap.Lines, JSON: gap.JSON, Rows: gap.Rows, LogOffset: last,
	}})
}

// GapEnd returns the log offset that PutGap was given for a gap.
func (c *Catalog) GapEnd(q *queuetable.Queue, gap queuetable.Gap) layout.LogOffset {
	if r, ok := c.journal.Get(gapKey(q, gap.From)); ok && r.Gap != nil {
		return r.Gap.LogOffset
	}
	return math.MaxInt64
}

// ForgetGaps drops the rows of gaps that a durable floor covers, or that lie past the queue's end.
func (c *Catalog) ForgetGaps(q *queuetable.Queue, gaps []queuetable.Gap) error {
	for _, gap := range gaps {
		if err := c.journal.Delete(gapKey(q, gap.From)); err != nil {
			return err
		}
	}
	return nil
}

// Restore gives a queue its Front and its Gaps.
func (r Rows) Restore(q *queuetable.Queue) {
	floor := r.Floor(q)
	q.Front = queuetable.Front{Offset: floor.Offset, End: floor.Last().End()}
	if floor.Padded != nil {
		q.Front.Padded = *floor.Padded
	} else {
		q.Front.Padded = max(floor.Offset-queuetable.MaxPull, 0)
	}
	var gaps []queuetable.Gap
	if len(r.gaps) > 0 {
		for _, g := range r.gaps[queueKey(q)] {
			if g.Epoch == q.Topic.Epoch && g.To > floor.Offset {
				lengths := queuetable.Lengths{Lines: g.Lines, Sizes: render.Sizes{JSON: g.JSON, Rows: g.Rows}}
				gaps = append(gaps, queuetable.Gap{Gap: backend.Gap{From: g.From, To: g.To}, Lengths: lengths})
			}
		}
	}
	slices.SortFunc(gaps, func(a, b queuetable.Gap) int { return cmp.Compare(a.From, b.From) })
	var end layout.QueueOffset
	q.Gaps = (*queuetable.Gaps)(nil).With(slices.DeleteFunc(gaps, func(g queuetable.Gap) bool {
		within := g.To <= end // a crash came between joining gaps and deleting their rows
		end = max(end, g.To)
		return within
	}))
}

// Unswept is the row that says where deleted messages may still lie in the log.
type Unswept struct {
	// Losses is the store's count, with the deletions that the row knows of. End is where the log ended. If the
	// store has another count, or a later tombstone, a row was lost or an older mqfs has written: they may lie anywhere.
	Losses int64            `json:"losses"`
	End    layout.LogOffset `json:"end"`
	Ranges []Range          `json:"ranges,omitempty"`
	// Unfreed has the bytes of each segment that were overwritten on a file system that cannot make holes.
	Unfreed map[layout.LogOffset]int64 `json:"unfreed,omitempty"`
}

// A Range of the log starts and ends where records did.
type Range struct {
	From   layout.LogOffset `json:"from"`
	To     layout.LogOffset `json:"to"`
	Dead   int64            `json:"dead,omitzero"`   // about how many of its bytes are known to be of deleted messages
	Unsure bool             `json:"unsure,omitzero"` // any of the others may be too
}

// PutUnswept replaces that row.
func (c *Catalog) PutUnswept(u Unswept) error { return c.journal.Put(unsweptKey, row{Unswept: &u}) }
