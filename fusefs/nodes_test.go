package fusefs

import (
	"fmt"
	"testing"

	"github.com/hanwen/go-fuse/v2/fuse"
)

func emptyTable() (*nodeTable, *node) {
	table := newNodeTable(&row{mode: modeDir})
	return table, table.get(fuse.FUSE_ROOT_ID)
}

func TestExclusiveNodeIsReusedOnlyAfterItsRelease(t *testing.T) {
	table, root := emptyTable()
	p := place{row: &row{mode: modeFile, exclusive: true}}
	first, second := table.bind(root, "f", p), table.bind(root, "f", p)
	if first == second || first.ino != second.ino {
		t.Fatalf("want two nodes with one st_ino, got %+v and %+v", first, second)
	}
	table.open(second, text("a"))
	table.release(second)
	if table.contentOf(second) != nil {
		t.Error("content outlived the last release")
	}
	if table.bind(root, "f", p) != second {
		t.Error("a released node was not reused")
	}
	if table.bind(root, "f", p) == second {
		t.Error("a node was handed to two openers")
	}
}

func TestSharedNodeLastsUntilItsPlaceChanges(t *testing.T) {
	table, root := emptyTable()
	p := place{row: &row{mode: modeFile}}
	n := table.bind(root, "f", p)
	table.open(n, text("first"))
	if again := table.bind(root, "f", p); again != n || string(table.open(again, text("second")).(text)) != "first" {
		t.Error("two opens do not share the node and its content")
	}
	p.generation++
	rotated := table.bind(root, "f", p)
	if rotated == n || rotated.ino == n.ino {
		t.Error("a new generation is not a new file")
	}
	table.unbind(rotated.entry)
	if again := table.bind(root, "f", p); again == rotated || again.ino != rotated.ino {
		t.Error("after a removal, want a new node with the same st_ino")
	}
}

func TestForgetCountsLookups(t *testing.T) {
	table, root := emptyTable()
	p := place{row: &row{mode: modeDir}}
	n := table.bind(root, "d", p)
	table.bind(root, "d", p)
	if table.forget(n.id, 1); table.get(n.id) != n {
		t.Fatal("forgotten with a lookup outstanding")
	}
	table.forget(n.id, 1)
	table.forget(root.id, 1)
	if len(table.byID) != 1 || len(table.latest) != 0 {
		t.Errorf("want only the root, got %v and %v", table.byID, table.latest)
	}
}

func TestCrowdedTableOffersItsUnusedFiles(t *testing.T) {
	table, root := emptyTable()
	p := place{row: &row{mode: modeFile}}
	table.open(table.bind(root, "open", p), nil)
	for i := range 2 * crowd {
		table.bind(root, fmt.Sprint(i), p)
	}
	if len(table.crowded) == 0 || len(table.unused()) != 2*crowd {
		t.Errorf("%d signals and %d unused files", len(table.crowded), len(table.unused()))
	}
}
