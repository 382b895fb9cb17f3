package group

import (
	"errors"
	"maps"
	"slices"
	"syscall"
	"testing"

	"mqfs/layout"
)

func TestOffsetMovesOnceTheGapCloses(t *testing.T) {
	q := &queue{offset: 10}
	for _, step := range []struct {
		acked  span
		ahead  int64
		offset layout.QueueOffset
	}{{span{12, 14}, 2, 10}, {span{15, 16}, 1, 10}, {span{0, 11}, 0, 11}, {span{11, 12}, -2, 14}} {
		if ahead := q.markAcked(step.acked); ahead != step.ahead || q.offset != step.offset {
			t.Fatalf("after %v: %d more ahead, and the offset %d", step.acked, ahead, q.offset)
		}
	}
	if q.isPending(13) || !q.isPending(14) || q.isPending(15) || !q.isAcked(15) {
		t.Errorf("got %v", q.acked)
	}
}

// mapTable is a journal whose deletions can fail.
type mapTable struct {
	noTable
	rows    map[string]row
	failure error
}

func (m *mapTable) Put(key string, r row) error {
	put(&m.rows, key, r)
	return nil
}

func (m *mapTable) Delete(key string) error {
	if m.failure == nil {
		delete(m.rows, key)
	}
	return m.failure
}

func TestRowsAreKnownUntilTheyAreDeleted(t *testing.T) {
	table := &mapTable{}
	q := queueRows{table: table, owner: rowOwner{Group: "g", Topic: "t", Epoch: 1}, committed: 7}
	must(t, errors.Join(q.putPage(1, []span{{1030, 1032}}), q.putAttempts(1024, row{Attempts: 2}), q.deleteAttempts(1025)))
	page := table.rows["g/t/1//0/acked/1024"]
	if page.Base != 7 || !slices.Equal(slices.Collect(page.Acked.within(pageSpan(1))), []span{{1030, 1032}}) || table.rows["g/t/1//0/attempts/1024"].Attempts != 2 {
		t.Fatalf("got the rows %v", slices.Collect(maps.Keys(table.rows)))
	}
	table.failure = syscall.ENOSPC
	expectError(t, q.deleteAll(), syscall.ENOSPC)
	table.failure = nil
	if must(t, q.deleteAll()); len(table.rows)+len(q.pages)+len(q.attempts) > 0 || !q.dirtyPages[1] {
		t.Errorf("%d rows are left, and the dirty pages are %v", len(table.rows), q.dirtyPages)
	}
}
