package tree

import (
	"slices"
	"syscall"
	"testing"

	"mqfs/backend"
	"mqfs/engine"
	"mqfs/fusefs/internal/monitor"
	"mqfs/fusefs/internal/refusal"
)

// newTree has no services, so its rows can be looked at but not used.
func newTree(t *testing.T) *Tree {
	store, err := engine.Open(t.TempDir(), engine.Options{Manual: true})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = store.Close() })
	return New(Config{Backend: store, Monitor: &monitor.Monitor{}})
}

func TestEveryKindThatARowNamesHasARow(t *testing.T) {
	rows := newTree(t).rows
	for kind, r := range rows {
		for _, c := range slices.Concat(r.fixed, r.unlisted) {
			if rows[c.kind] == nil {
				t.Errorf("%s has a child of the unknown kind %q", kind, c.kind)
			}
		}
		if (r.lookup != nil) != (rows[r.each] != nil) {
			t.Errorf("%s has a lookup but no kind for what it finds, or the reverse", kind)
		}
	}
}

func TestAuthorize(t *testing.T) {
	tree := newTree(t)
	for _, test := range []struct {
		role     Role
		kind     Kind
		op       Operation
		readOnly error
		want     syscall.Errno
	}{
		{RoleOutsider, "README", OpRead, nil, syscall.EACCES},
		{RoleUnknown, "README", OpRead, nil, syscall.EACCES},
		{"", "README", OpRead, nil, syscall.EACCES},
		{RoleOutsider, "topics", OpMkdir, backend.ErrReadOnly, syscall.EACCES},
		{RoleMember, "queue/messages", OpRead, backend.ErrReadOnly, 0},
		{RoleMember, "consume", OpConsume, backend.ErrReadOnly, syscall.EROFS},
		{RoleOwner, "README", OpRemove, backend.ErrReadOnly, syscall.EROFS},
		{RoleOwner, "README", OpRemove, nil, syscall.EPERM},
		{RoleOwner, "README", OpWrite, nil, syscall.EACCES},
		{RoleOwner, "topics", OpLink, nil, syscall.EPERM},
		{RoleMember, kindInbox, OpLink, nil, 0},
		{RoleOwner, "topics", OpMkdir, nil, 0},
		{RoleMember, "topics", OpMkdir, nil, syscall.EPERM},
		{RoleMember, "groups", OpMkdir, nil, 0},
		{RoleMember, "topic/append", OpWrite, nil, 0},
		{RoleMember, "queue/messages", OpRemove, nil, syscall.EPERM},
		{RoleMember, kindPendingFile, OpRemove, nil, 0},
		{RoleMember, kindInbox, OpRemove, nil, syscall.EPERM},
		{RoleMember, kindInboxFolder, OpRemove, nil, 0},
	} {
		var got syscall.Errno
		n := tree.rows.node(Descriptor{Place: Place{Kind: test.kind}})
		if err := (Policy{ReadOnly: test.readOnly}).Authorize(Caller{Role: test.role}, n, test.op); err != nil {
			got = refusal.Explain(err).Errno
		}
		if got != test.want {
			t.Errorf("%+v: got errno %d", test, got)
		}
	}
}

func TestAnInboxListingIsDescribedWithoutMakingNodes(t *testing.T) {
	dir := newTree(t).rows.node(Descriptor{Place: Place{Kind: kindInbox}, Path: "topics/t/inbox"})
	child := Child{Name: "file", kind: kindInboxFile, ino: 7}
	allocations := testing.AllocsPerRun(10, func() {
		if mode, ino := child.Describe(t.Context(), dir); mode != modeFile || ino != 7 {
			t.Errorf("mode %o and st_ino %d", mode, ino)
		}
	})
	if allocations > 0 {
		t.Errorf("%v allocations for each name", allocations)
	}
}
